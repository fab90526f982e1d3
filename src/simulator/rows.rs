//! Inserts, deletes and locks of single rows, and the logging of any row change piece by piece.

use super::{
    database::Database,
    kdo::{self, Kdo, Operation, piece_size},
    options::Shape,
    table::{Address, Logging, Piece, Row, Segment, Table},
    transaction::Transaction,
    truth::RowChange,
    undo::Change,
    value::Value,
};
use crate::error::Result;

/// What the statement did, as the supplemental header has it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Statement {
    Update = 0x01,
    Insert = 0x02,
    Delete = 0x04,
    ClusterKey = 0x08,
    Lock = 0x10,
}

/// One vector of a row change.
pub struct Step<'a> {
    redo: Operation,
    undo: Operation,
    /// Supplementally logged columns and their bytes.
    pub logged: Vec<(usize, &'a [u8])>,
    /// Bit 1 if the first of them began in the previous piece, bit 0 if the last goes on in the next.
    pub cut: u8,
}

impl<'a> Step<'a> {
    pub fn new(redo: Operation, undo: Operation) -> Self {
        Self { redo, undo, logged: Vec::new(), cut: 0 }
    }

    pub fn log(&mut self, table: &'a Table, row: &'a Row, columns: impl Iterator<Item = usize>) {
        self.logged.extend(columns.map(|column| (column, row.value(table, column).stored())));
    }

    /// Logs what a stored piece does not show: the cluster key, or all of a compressed row.
    pub fn log_unstored(mut self, table: &'a Table, row: &'a Row, index: usize) -> Self {
        let unstored = if row.compressed { table.columns.len() } else { table.first_stored() };
        self.log(table, row, (0..unstored).filter(|_| index == 0));
        self
    }
}

impl Database {
    pub fn kdo<'a>(&self, table: &'a Table) -> Kdo<'a> {
        Kdo { layout: self.layout, table }
    }

    pub fn segment_for(&mut self, table: &Table) -> Segment {
        self.rng.choice(&table.partitions).map_or(table.segment, |(_, segment)| *segment)
    }

    pub fn lay_out(&mut self, table: &Table, segment: Segment, values: &[Value]) -> Vec<Piece> {
        let mut pieces = table.cut(values);
        for piece in pieces.iter_mut().rev() {
            piece.address = self.place(segment, 1, piece_size(piece, values));
        }
        pieces
    }

    pub fn insert(&mut self, transaction: &mut Transaction, table: &Table, values: Vec<Value>) -> Result<Row> {
        let (row, scn) = self.log_insert(transaction, table, values)?;
        transaction.expect(|| RowChange::insert(table, &row, scn))?;
        Ok(row)
    }

    /// Like the other `log_` methods, adds nothing to the truth.
    pub fn log_insert(
        &mut self,
        transaction: &mut Transaction,
        table: &Table,
        values: Vec<Value>,
    ) -> Result<(Row, Option<u64>)> {
        if table.index_organized {
            return self.insert_entry(transaction, table, values);
        }
        let segment = self.segment_for(table);
        let pieces = self.lay_out(table, segment, &values);
        let compressed = table.compressed && pieces.len() == 1 && pieces[0].count > 1 && self.chance(70);
        let row = Row { segment, values, pieces, forward: None, compressed };
        if table.cluster_number.is_some() && self.chance(20) {
            self.log_cluster_key(transaction, table, &row)?;
        }
        let kdo = self.kdo(table);
        let steps = row.pieces.iter().enumerate().rev().map(|(index, piece)| {
            let step = Step::new(kdo.store(kdo::INSERT, &row, index), kdo.at_slot(kdo::DELETE, piece.address));
            step.log_unstored(table, &row, index)
        });
        let is_streamed = table.long_column().is_some() && row.pieces.len() > 1 && self.chance(50);
        let steps = if is_streamed { self.steps_head_first(table, &row) } else { steps.collect() };
        let scn = self.log_steps(transaction, table, &row, Statement::Insert, steps)?;
        Ok((row, scn))
    }

    fn log_cluster_key(&mut self, transaction: &mut Transaction, table: &Table, row: &Row) -> Result<()> {
        let address = self.place(row.segment, 1, 24);
        let plain = Table::default();
        let kdo = self.kdo(&plain);
        let step = Step::new(kdo.store_cluster_key(address, row.value(table, 0)), kdo.at_slot(kdo::DELETE, address));
        self.log_steps(transaction, &plain, row, Statement::ClusterKey, vec![step]).map(drop)
    }

    pub fn delete(&mut self, transaction: &mut Transaction, table: &Table, row: &Row) -> Result<()> {
        let scn = self.log_delete(transaction, table, row)?;
        transaction.expect(|| RowChange::delete(table, row, scn))
    }

    pub fn log_delete(&mut self, transaction: &mut Transaction, table: &Table, row: &Row) -> Result<Option<u64>> {
        if table.index_organized {
            return self.delete_entry(transaction, table, row);
        }
        let kdo = self.kdo(table);
        let head = row.forward.map(|head| Step::new(kdo.at_slot(kdo::DELETE, head), kdo.store_head(kdo::INSERT, row)));
        let pieces = row.pieces.iter().enumerate().map(|(index, piece)| {
            let step = Step::new(kdo.at_slot(kdo::DELETE, piece.address), kdo.store(kdo::INSERT, row, index));
            step.log_unstored(table, row, index)
        });
        let mut steps: Vec<_> = head.into_iter().chain(pieces).collect();
        let last = row.pieces[row.pieces.len() - 1];
        let mut unstored =
            (last.columns().end..table.columns.len()).filter(|&column| table.always_logs(column)).peekable();
        if !row.compressed && unstored.peek().is_some() && self.sometimes(Shape::TrailingNulls, 50) {
            let mut step = Step::new(kdo.supplement(last.address), kdo.supplement(last.address));
            step.log(table, row, unstored);
            steps.push(step);
        }
        self.log_steps(transaction, table, row, Statement::Delete, steps)
    }

    /// SELECT FOR UPDATE, which changes nothing.
    pub fn lock(&mut self, transaction: &mut Transaction, table: &Table, row: &Row) -> Result<()> {
        if table.index_organized {
            return self.replace_non_key(transaction, table, row, row, Statement::Lock).map(drop);
        }
        let step = self.lock_step(table, row.head());
        self.log_steps(transaction, table, row, Statement::Lock, vec![step]).map(drop)
    }

    pub fn lock_step<'a>(&self, table: &Table, address: Address) -> Step<'a> {
        Step::new(self.kdo(table).at_slot(kdo::LOCK, address), self.kdo(table).at_slot(kdo::LOCK, address))
    }

    /// Logs the vectors of one row change and returns the SCN of the first.
    pub fn log_steps(
        &mut self,
        transaction: &mut Transaction,
        table: &Table,
        row: &Row,
        statement: Statement,
        steps: Vec<Step>,
    ) -> Result<Option<u64>> {
        // An insert's header names the piece that is written first, which is the row's last.
        let named = if statement == Statement::Insert { row.pieces[row.pieces.len() - 1].address } else { row.head() };
        let short_header = steps.len() == 1 && row.forward.is_none() && row.pieces.len() == 1;
        let last = steps.len() - 1;
        let mut first_scn = None;
        for (index, step) in steps.into_iter().enumerate() {
            if index > 0 {
                if std::mem::take(&mut transaction.failing) {
                    return Ok(None);
                }
                self.let_others_in(transaction)?;
                if self.sometimes(Shape::IndexNoise, 10) {
                    self.maintain_indexes(transaction, table, row, statement)?;
                }
            }
            let complete = index == last && table.logging == Logging::All && statement == Statement::Update;
            let flags = [(index == 0, 0x08), (index == last, 0x04), (short_header, 0x10), (complete, 0x40)];
            let flags = flags.iter().filter(|(set, _)| *set).fold(step.cut, |all, (_, flag)| all | flag);
            let is_whole_delete = statement == Statement::Delete && short_header;
            let flags = if is_whole_delete && self.sometimes(Shape::UnflaggedDeletes, 50) { 0 } else { flags };
            let change =
                self.finish_step(table, row.segment, step, (statement, flags), (!short_header).then_some(named));
            let scn = self.change(transaction, change)?;
            first_scn = if index == 0 { scn } else { first_scn };
        }
        if self.has(Shape::IndexNoise) {
            self.maintain_indexes(transaction, table, row, statement)?;
        }
        Ok(first_scn)
    }

    /// Adds the supplemental data to a step's undo.
    fn finish_step(
        &self,
        table: &Table,
        segment: Segment,
        step: Step,
        (statement, flags): (Statement, u8),
        row_address: Option<Address>,
    ) -> Change {
        let Step { mut redo, mut undo, logged, .. } = step;
        let kdo = undo.fields.first();
        kdo.0[10] |= 0x20;
        if table.symbol_rows {
            kdo.0[11] &= !kdo::COMPRESSED_IMAGE;
        }
        if kdo.0[10] & 0x40 != 0 {
            undo.fields.add(8).narrow_scn(0, self.scn() - 1);
        }
        let starts = (undo.first_column, redo.first_column);
        let add_header = |operation: &mut Operation, count: usize| {
            let mut put = operation.fields.add(if row_address.is_some() { 28 } else { 20 });
            put.u8(0, statement as u8).u8(1, flags).u16(2, count as u16).u16(4, 1).u16(6, starts.0).u16(8, starts.1);
            if let Some(address) = row_address {
                put.u32(20, address.block).u16(24, address.slot).u16(26, table.cluster_number.unwrap_or(0).into());
            }
        };
        add_header(&mut undo, logged.len());
        if redo.kind == kdo::SUPPLEMENT {
            add_header(&mut redo, 0);
        }
        if !logged.is_empty() {
            let length = |bytes: &[u8]| if bytes.is_empty() { u16::MAX } else { bytes.len() as u16 };
            undo.fields.push_u16s(logged.iter().map(|(column, _)| *column as u16 + 1));
            undo.fields.push_u16s(logged.iter().map(|(_, bytes)| length(bytes)));
            logged.iter().for_each(|(_, bytes)| undo.fields.push(bytes));
        }
        let reversal = (undo.kind != kdo::SUPPLEMENT).then_some((11, undo.kind));
        Change { segment, block: redo.block, opcode: (11, redo.kind), redo: redo.fields, undo: undo.fields, reversal }
    }
}
