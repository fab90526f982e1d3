//! Rows of index-organized tables, which are entries of their primary key's index.

use super::{
    database::Database,
    index::Entry,
    redo::Fields,
    rows::Statement,
    table::{Row, Segment, Table, stored_count},
    transaction::Transaction,
    undo::Change,
    value::Value,
};
use crate::error::Result;

/// Codes of layer 10.
const LOCK_BLOCK: u8 = 6;
const UNLOCK_BLOCK: u8 = 7;
const UPDATE_NON_KEY: u8 = 30;
const UPDATE_COLUMNS: u8 = 35;
/// The flags of the KDILK, as in real updates. The top one says that supplemental data follows.
const WITH_SUPPLEMENT: u8 = 0x95;
/// Flags of the supplemental header: the first and the last vector of its change.
const ONLY_VECTOR: u8 = 0x0C;

impl Database {
    pub fn insert_entry(
        &mut self,
        transaction: &mut Transaction,
        table: &Table,
        values: Vec<Value>,
    ) -> Result<(Row, Option<u64>)> {
        if self.chance(10) {
            self.lock_leaf(transaction, table)?;
        }
        let segment = Segment { object: table.indexes[0], data_object: table.indexes[0] };
        let pieces = self.lay_out(table, segment, &values);
        let row = Row { segment, values, pieces, forward: None, compressed: false };
        let change = self.entry_change(table, &row, Entry::Insert(&self.non_key(table, &row)));
        let scn = self.log_entry(transaction, change, Statement::Insert, &[])?;
        Ok((row, scn))
    }

    pub fn delete_entry(&mut self, transaction: &mut Transaction, table: &Table, row: &Row) -> Result<Option<u64>> {
        let mut change = self.entry_change(table, row, Entry::Delete);
        if table.columns.len() > table.index_key_columns() {
            change.undo.push(&self.non_key(table, row));
        }
        self.log_entry(transaction, change, Statement::Delete, &[])
    }

    /// Logs the whole non-key part before and after.
    pub fn replace_non_key(
        &mut self,
        transaction: &mut Transaction,
        table: &Table,
        old: &Row,
        new: &Row,
        statement: Statement,
    ) -> Result<Option<u64>> {
        let mut change = self.update_change(table, old, UPDATE_NON_KEY);
        change.undo.push(&self.non_key(table, old));
        change.redo.push(&self.non_key(table, new));
        self.log_entry(transaction, change, statement, &[])
    }

    /// Logs only `columns`. The undo leaves out those that the old row did not store.
    pub fn update_non_key(
        &mut self,
        transaction: &mut Transaction,
        table: &Table,
        old: &Row,
        new: &Row,
        columns: &[usize],
    ) -> Result<Option<u64>> {
        let first = table.index_key_columns();
        let add_list = |fields: &mut Fields, row: &Row, columns: &[usize]| {
            fields.push_u16s(columns.iter().map(|column| (column - first) as u16));
            columns.iter().for_each(|column| fields.push(row.value(table, *column).stored()));
        };
        let stored = columns.partition_point(|column| *column < stored_count(&old.values));
        let mut change = self.update_change(table, old, UPDATE_COLUMNS);
        add_list(&mut change.undo, old, &columns[..stored]);
        add_list(&mut change.redo, new, columns);
        let others = (first..table.columns.len()).filter(|it| table.always_logs(*it) && !columns.contains(it));
        let logged: Vec<_> = others.map(|column| (column, old.value(table, column).stored())).collect();
        self.log_entry(transaction, change, Statement::Update, &logged)
    }

    /// A step of a block split, which has undo and changes no row.
    fn lock_leaf(&mut self, transaction: &mut Transaction, table: &Table) -> Result<()> {
        let change = self.index_change(table.indexes[0], &[], Entry::Delete);
        let change = Change { opcode: (10, LOCK_BLOCK), reversal: Some((10, UNLOCK_BLOCK)), ..change };
        self.change(transaction, change).map(drop)
    }

    /// Empty if every column is in the key.
    fn non_key(&self, table: &Table, row: &Row) -> Vec<u8> {
        match &row.values[table.index_key_columns()..] {
            [] => Vec::new(),
            values => self.kdo(table).packed(values),
        }
    }

    fn entry_change(&mut self, table: &Table, row: &Row, entry: Entry) -> Change {
        let mut key = Vec::new();
        for bytes in row.values[..table.index_key_columns()].iter().map(Value::stored) {
            key.push(bytes.len() as u8);
            key.extend_from_slice(bytes);
        }
        let mut change = self.index_change(table.indexes[0], &key, entry);
        change.undo.first().u8(2, WITH_SUPPLEMENT);
        change
    }

    /// Both sides end where their values begin.
    fn update_change(&mut self, table: &Table, row: &Row, code: u8) -> Change {
        let mut change = self.entry_change(table, row, Entry::Delete);
        change.undo.first().u8(0, code);
        change.redo.first().u8(1, 0x10);
        Change { opcode: (10, code), reversal: Some((10, code)), ..change }
    }

    /// Adds the supplemental data. Its address is zero, and a NULL has the length 0.
    fn log_entry(
        &mut self,
        transaction: &mut Transaction,
        mut change: Change,
        statement: Statement,
        logged: &[(usize, &[u8])],
    ) -> Result<Option<u64>> {
        change.undo.add(28).u8(0, statement as u8).u8(1, ONLY_VECTOR).u16(2, logged.len() as u16).u16(4, 1).u16(6, 1);
        if !logged.is_empty() {
            change.undo.push_u16s(logged.iter().map(|(column, _)| *column as u16 + 1));
            change.undo.push_u16s(logged.iter().map(|(_, bytes)| bytes.len() as u16));
            logged.iter().for_each(|(_, bytes)| change.undo.push(bytes));
        }
        self.change(transaction, change)
    }
}
