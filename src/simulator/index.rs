//! Index changes, and the other redo that says nothing about rows.

use super::{
    database::Database,
    redo::Target,
    rows::Statement,
    table::{Row, Segment, Table},
    transaction::Transaction,
    undo::Change,
};
use crate::error::Result;

#[derive(Clone, Copy)]
pub enum Entry<'a> {
    /// With the entry's data, if it has any.
    Insert(&'a [u8]),
    Delete,
    Update {
        old: &'a [u8],
        new: &'a [u8],
    },
}

impl Database {
    /// An update is taken to change the key of one index, if there is one beside the primary key's.
    pub fn maintain_indexes(
        &mut self,
        transaction: &mut Transaction,
        table: &Table,
        row: &Row,
        statement: Statement,
    ) -> Result<()> {
        let (indexes, entries): (_, &[Entry]) = match statement {
            Statement::Insert => (&table.indexes[..], &[Entry::Insert(&[])]),
            Statement::Delete => (&table.indexes[..], &[Entry::Delete]),
            Statement::Update => (table.indexes.get(1..2).unwrap_or(&[]), &[Entry::Delete, Entry::Insert(&[])]),
            Statement::ClusterKey | Statement::Lock => return Ok(()),
        };
        let head = row.head();
        let address = [&head.block.to_be_bytes()[..], &head.slot.to_be_bytes()].concat();
        for (&index, value) in indexes.iter().zip(&row.values) {
            let prefix = &value.stored()[..value.stored().len().min(100)];
            let key = [&[prefix.len() as u8], prefix, &[6], &address].concat();
            for &entry in entries {
                let change = self.index_change(index, &key, entry);
                self.change(transaction, change)?;
            }
        }
        if self.chance(15) { self.keep_house(transaction, row) } else { Ok(()) }
    }

    pub fn index_change(&mut self, index: u32, key: &[u8], entry: Entry) -> Change {
        let (code, undo_code, reversal) = match entry {
            Entry::Insert(_) => (2, 3, 3),
            Entry::Delete => (4, 5, 5),
            Entry::Update { .. } => (18, 18, 18),
        };
        let root = 8 << 22 | (index % 0x8000) << 7;
        let block = root + self.rng.u32(1..128);
        let mut redo = self.fields();
        let mut undo = self.fields();
        redo.add(6).u8(0, 2).u16(2, self.rng.u16(..400)).u16(4, key.len() as u16 + 2);
        undo.add(20).u8(0, undo_code).u8(1, 2).u8(2, 1).u32(4, root).u32(8, block);
        undo.push(key);
        match entry {
            Entry::Insert(data) => {
                redo.push(key);
                redo.push(data);
            }
            Entry::Delete => {}
            Entry::Update { old, new } => {
                redo.push(new);
                undo.push(old);
            }
        }
        let segment = Segment { object: index, data_object: index };
        Change { segment, block, opcode: (10, code), redo, undo, reversal: Some((10, reversal)) }
    }

    /// A block cleanout, a space bitmap change or a note that blocks were written.
    fn keep_house(&mut self, transaction: &Transaction, row: &Row) -> Result<()> {
        let Some(opcode) = self.rng.choice([Some((4, 1)), Some((13, 22)), None]).flatten() else {
            self.add_note(transaction.thread);
            return Ok(());
        };
        let mut fields = self.fields();
        self.rng.fill(fields.add(24).0);
        let target = Target::Data { block: row.head().block, data_object: row.segment.data_object };
        let mut record = self.record(transaction.container);
        self.log(transaction.thread, record.vector(opcode, target, &fields)).map(drop)
    }
}
