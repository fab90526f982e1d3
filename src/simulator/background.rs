//! Redo that a production database writes beside the application's, and of which a reader must deliver nothing.

use std::sync::Arc;

use super::{
    database::Database,
    ddl::Command,
    kdo,
    options::Shape,
    redo::Target,
    schema,
    table::{Row, Table},
    transaction::Transaction,
    undo::Change,
};
use crate::error::Result;

/// The kind of a 24.1 that is neither a statement nor the continuation of one.
const UNKNOWN_DDL_KIND: u16 = 7;

/// The tables that such work is done on.
#[derive(Default)]
pub struct Background {
    /// A materialized view log, which the application's own transactions write to.
    pub view_log: Option<Arc<Table>>,
    /// It is in no snapshot, and no DDL creates it.
    unknown: Option<Arc<Table>>,
}

impl Background {
    pub fn prepare(database: &mut Database, master: &Table) -> Self {
        let mut table_for = |shape, name: &str| database.has(shape).then(|| database.identify(unreported(name)));
        Self {
            view_log: table_for(Shape::InternalTables, &format!("MLOG$_{}", master.name)),
            unknown: table_for(Shape::UnknownObjects, "UNKNOWN"),
        }
    }
}

fn unreported(name: &str) -> Table {
    Table { unreported: true, ..schema::people(name) }
}

impl Database {
    /// Now and then adds to a transaction what changes no value. `row` is one that it has changed.
    pub fn add_background_records(&mut self, transaction: &mut Transaction, table: &Table, row: &Row) -> Result<()> {
        if self.sometimes(Shape::BareReversals, 15) {
            // Without the flag that says "applied", it cancels nothing.
            self.log_bare_reversal(transaction, row.segment, false)?;
        }
        if self.sometimes(Shape::BareReversals, 15) {
            let undo = self.kdo(table).at_slot(kdo::LOCK, row.head()).fields;
            self.log_undo_alone(transaction, row.segment, &undo)?;
            self.log_bare_reversal(transaction, row.segment, true)?;
        }
        if self.sometimes(Shape::ShortRecords, 15) {
            self.log_undo_header_alone(transaction)?;
        }
        if self.sometimes(Shape::BlockUpkeep, 15) {
            let kind = if self.chance(50) { kdo::SHRINK } else { kdo::COMPRESS };
            let fields = self.kdo(table).on_block(kind, row.head()).fields;
            let opcode = (11, kind);
            let segment = row.segment;
            let block = row.head().block;
            let change = Change { segment, block, opcode, redo: fields.clone(), undo: fields, reversal: Some(opcode) };
            self.change(transaction, change)?;
        }
        for table in [self.background.view_log.clone(), self.background.unknown.clone()].into_iter().flatten() {
            if self.chance(15) {
                let values = self.make_row(&table);
                self.log_insert(transaction, &table, values)?;
            }
        }
        Ok(())
    }

    /// Now and then runs a transaction of Oracle's own.
    pub fn run_background_work(&mut self) -> Result<()> {
        if self.sometimes(Shape::InternalTables, 10) {
            self.run_compression_advisor()?;
        }
        if self.sometimes(Shape::ShortRecords, 20) {
            self.log_short_ddl()?;
        }
        Ok(())
    }

    /// The advisor copies rows into scratch tables in the application's schema, compressed in the second.
    fn run_compression_advisor(&mut self) -> Result<()> {
        let number = self.new_object();
        let plain = self.identify(unreported(&format!("CMP3${number}")));
        let compressed = self.identify(Table { compressed: true, ..unreported(&format!("CMP4${number}")) });
        for table in [&plain, &compressed] {
            let rows = self.make_block_of_rows(table, 5);
            let load = |database: &mut Self, transaction: &mut Transaction| database.load(transaction, table, rows);
            self.run_ddl(Command::Create, None, Some(table), "AS SELECT * FROM ORDERS", load)?;
        }
        for table in [&plain, &compressed] {
            self.run_ddl(Command::Drop, Some(table), None, "PURGE", |_, _| Ok(()))?;
        }
        Ok(())
    }

    /// A 24.1 of three fields, which has no text and names no object.
    fn log_short_ddl(&mut self) -> Result<()> {
        let mut transaction = self.begin();
        self.ensure_begun(&mut transaction)?;
        let mut fields = self.fields();
        let mut header = fields.add(24);
        header.u32(0, 10_000).xid(4, transaction.xid).u16(12, Command::Alter as u16);
        header.u16(16, UNKNOWN_DDL_KIND).u16(18, 1).u16(20, 1);
        fields.add(8);
        fields.add(8);
        let mut record = self.record(transaction.container);
        self.log(transaction.thread, record.vector((24, 1), Target::Marker, &fields))?;
        self.commit(transaction)
    }

    /// Commits inserts as a database does before supplemental logging is turned on. It must precede the snapshot.
    pub fn run_in_memory_transactions(&mut self, table: &Table) -> Result<()> {
        for _ in 0..3 {
            let mut changes = Vec::new();
            for _ in 0..self.rng.u8(1..4) {
                let values = self.make_row(table);
                let segment = self.segment_for(table);
                let pieces = self.lay_out(table, segment, &values);
                let row = Row { segment, values, pieces, forward: None, compressed: false };
                changes.extend(row.pieces.iter().enumerate().rev().map(|(index, piece)| Change {
                    segment,
                    block: piece.address.block,
                    opcode: (11, kdo::INSERT),
                    redo: self.kdo(table).store(kdo::INSERT, &row, index).fields,
                    undo: self.kdo(table).at_slot(kdo::DELETE, piece.address).fields,
                    reversal: None,
                }));
            }
            let transaction = self.begin();
            self.commit_in_memory(transaction, &changes)?;
        }
        self.flush_all(true)
    }
}
