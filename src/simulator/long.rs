//! Rows with a LONG or LONG RAW value, which can fill many pieces.

use super::{
    database::Database,
    domain::Domain,
    kdo,
    rows::Step,
    table::{Address, Row, Table},
    value::Value,
};
use crate::error::Result;

/// Where the KDO of an insert, and that of a forward, have the address of the next piece.
const NEXT_IN_INSERT: usize = 28;
const NEXT_IN_FORWARD: usize = 16;

impl Table {
    pub fn long_column(&self) -> Option<usize> {
        self.columns.iter().position(|column| column.domain.is_long())
    }
}

impl Database {
    /// An insert of a value that the client streams: the head comes first, and each piece is linked once it is there.
    pub fn steps_head_first<'a>(&mut self, table: &Table, row: &Row) -> Vec<Step<'a>> {
        let kdo = self.kdo(table);
        let mut order: Vec<usize> = (0..row.pieces.len()).collect();
        // So that a reader cannot get by with the order of the log.
        if let [_, middle @ .., _] = &mut order[..] {
            self.rng.shuffle(middle);
        }
        let mut steps = Vec::new();
        for &index in &order {
            let mut store = kdo.store(kdo::INSERT, row, index);
            store.fields.first().u32(NEXT_IN_INSERT, 0).u16(NEXT_IN_INSERT + 4, 0);
            steps.push(Step::new(store, kdo.at_slot(kdo::DELETE, row.pieces[index].address)));
        }
        for pair in row.pieces.windows(2) {
            let point_at = |next: Address| {
                let mut forward = kdo.forward(&Row {
                    forward: Some(pair[0].address),
                    pieces: vec![pair[1]],
                    values: Vec::new(),
                    ..*row
                });
                forward.fields.first().u32(NEXT_IN_FORWARD, next.block).u16(NEXT_IN_FORWARD + 4, next.slot);
                forward
            };
            steps.push(Step::new(point_at(pair[1].address), point_at(Address::default())));
        }
        steps
    }

    /// Inserts a value of `size` bytes, changes the column before it, replaces it and deletes its row.
    pub fn edit_huge_long(&mut self, table: &Table, size: usize) -> Result<()> {
        let Some(column) = table.long_column() else { return Ok(()) };
        let mut transaction = self.begin();
        let mut values = self.make_row(table);
        values[column] = self.make_long(table.columns[column].domain, size);
        let row = self.insert(&mut transaction, table, values)?;
        let other = self.make(table.columns[column - 1].domain);
        let row = self.update(&mut transaction, table, &row, vec![(column - 1, other)])?;
        let value = self.make_long(table.columns[column].domain, size);
        let row = self.update(&mut transaction, table, &row, vec![(column, value)])?;
        self.delete(&mut transaction, table, &row)?;
        let mut values = self.make_row(table);
        values[column] = self.make_long(table.columns[column].domain, size);
        self.insert(&mut transaction, table, values)?;
        self.commit(transaction)
    }

    fn make_long(&mut self, domain: Domain, size: usize) -> Value {
        domain.make_long(&mut self.rng, self.settings.charset, size)
    }
}
