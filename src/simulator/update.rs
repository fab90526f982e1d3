//! Updates: in place, piece by piece, or by writing the row anew somewhere else.

use super::{
    database::Database,
    kdo::{self, piece_size},
    options::Shape,
    rows::{Statement, Step},
    table::{MAX_PIECE_COLUMNS, Row, Table, stored_count},
    transaction::Transaction,
    truth::RowChange,
    value::Value,
};
use crate::error::Result;

/// Columns, in ascending order, and their new values.
pub type Assignments = Vec<(usize, Value)>;

/// An update as it was logged.
pub struct Updated {
    pub row: Row,
    scn: Option<u64>,
    /// Both whole rows are in the redo.
    rewritten: bool,
}

impl Database {
    pub fn update(&mut self, transaction: &mut Transaction, table: &Table, old: &Row, set: Assignments) -> Result<Row> {
        let Updated { row, scn, rewritten } = self.log_update(transaction, table, old, &set)?;
        transaction.expect(|| {
            let mut change = RowChange::new("UPDATE", table, old, scn);
            for column in 0..table.columns.len() {
                let before = old.value(table, column);
                let after = set.iter().find(|(assigned, _)| *assigned == column).map(|(_, value)| value);
                let required = table.always_logs(column) || after.is_some_and(|new| new.stored() != before.stored());
                if required || rewritten || after.is_some() {
                    change.old.push((column, before));
                    change.new.extend(after.or(before.is_out_of_row().then_some(before)).map(|value| (column, value)));
                    change.optional.extend((!required).then_some(column));
                }
            }
            change
        })?;
        Ok(row)
    }

    pub fn log_update(
        &mut self,
        transaction: &mut Transaction,
        table: &Table,
        old: &Row,
        set: &Assignments,
    ) -> Result<Updated> {
        let mut new = old.clone();
        for (column, value) in set {
            new.values.resize(new.values.len().max(column + 1), Value::NULL);
            new.values[*column] = value.clone();
        }
        let columns: Vec<_> = set.iter().map(|(column, _)| *column).collect();
        if table.index_organized {
            let rewritten = self.chance(40);
            let scn = if rewritten {
                self.replace_non_key(transaction, table, old, &new, Statement::Update)?
            } else {
                self.update_non_key(transaction, table, old, &new, &columns)?
            };
            return Ok(Updated { row: new, scn, rewritten });
        }
        if !fit_in_place(table, &mut new, &columns) || self.sometimes(Shape::Migrated, 25) {
            let migrate = old.compressed || self.chance(if old.forward.is_some() { 60 } else { 80 });
            let (row, scn) = self.log_rewrite(transaction, table, old, new.values, migrate)?;
            return Ok(Updated { row, scn, rewritten: true });
        }
        // The piece in which a LONG begins is logged whole, and so with a part of that value.
        let is_long_cut = table.long_column().is_some_and(|column| old.pieces[0].continues_in_next(column));
        let overwrites = is_long_cut && self.chance(50);
        let steps = self.steps_in_place(table, old, &new, &columns, overwrites);
        let scn = self.log_steps(transaction, table, old, Statement::Update, steps)?;
        Ok(Updated { row: new, scn, rewritten: overwrites })
    }

    /// An 11.5 for each piece that changes, and an 11.16 for each other one that has columns to log.
    fn steps_in_place<'a>(
        &mut self,
        table: &'a Table,
        old: &'a Row,
        new: &Row,
        columns: &[usize],
        overwrites_first: bool,
    ) -> Vec<Step<'a>> {
        let kdo = self.kdo(table);
        let mut steps = Vec::new();
        let head_changes = old.forward.is_none() && (old.pieces.len() == 1 || columns[0] < old.pieces[0].columns().end);
        if !head_changes && self.chance(50) {
            steps.push(self.lock_step(table, old.head()));
        }
        for (index, piece) in old.pieces.iter().enumerate() {
            let end = if index + 1 == old.pieces.len() { table.columns.len() } else { piece.columns().end };
            let span = if index == 0 { 0 } else { piece.first }..end;
            let changed: Vec<_> = columns.iter().copied().filter(|column| span.contains(column)).collect();
            let mut step = if changed.is_empty() {
                Step::new(kdo.supplement(piece.address), kdo.supplement(piece.address))
            } else if index == 0 && overwrites_first {
                Step::new(kdo.store(kdo::OVERWRITE, new, 0), kdo.store(kdo::OVERWRITE, old, 0))
            } else {
                // Oracle leaves columns past the row's old end out of the undo, and does not count those past its new.
                let past = |end: usize| changed.iter().filter(|&&column| column >= end).count();
                let irregular = self.has(Shape::TrailingNulls);
                let grown = Some(past(piece.columns().end)).filter(|&count| irregular && count < changed.len());
                let dropped = if irregular { past(new.pieces[index].columns().end) } else { 0 };
                let undone = &changed[..changed.len() - grown.unwrap_or(0)];
                // The undo has a NULL for a default that the row never stored. The supplemental data has the default.
                let mut stored = old.clone();
                stored.values.resize(table.columns.len(), Value::NULL);
                let is_default =
                    |&column: &usize| stored.values[column].is_null() && !old.value(table, column).is_null();
                let mut step =
                    Step::new(kdo.update(new, index, &changed, dropped), kdo.update(&stored, index, undone, 0));
                step.log(table, old, changed.iter().copied().filter(is_default));
                step
            };
            for column in span.filter(|&column| table.always_logs(column) && !changed.contains(&column)) {
                step.logged.push((column, piece.fragment(column, old.value(table, column))));
                step.cut |= u8::from(piece.continues_previous(column)) << 1 | u8::from(piece.continues_in_next(column));
            }
            step.logged.sort_by_key(|(column, _)| *column);
            if !changed.is_empty() || !step.logged.is_empty() {
                steps.push(step);
            }
        }
        steps
    }

    /// Replaces every piece. The head keeps its address; if the row is to `migrate`, it keeps only a pointer.
    pub fn log_rewrite(
        &mut self,
        transaction: &mut Transaction,
        table: &Table,
        old: &Row,
        values: Vec<Value>,
        migrate: bool,
    ) -> Result<(Row, Option<u64>)> {
        let mut pieces = self.lay_out(table, old.segment, &values);
        if !migrate {
            pieces[0].address = old.head();
        }
        let new = Row { segment: old.segment, values, pieces, forward: migrate.then(|| old.head()), compressed: false };
        let kdo = self.kdo(table);
        let head_of = |row: &Row| match row.forward {
            Some(_) => kdo.store_head(kdo::OVERWRITE, row),
            None => kdo.store(kdo::OVERWRITE, row, 0),
        };
        let apart = |row: &Row| usize::from(row.forward.is_none())..row.pieces.len();

        let inserts = apart(&new).rev().map(|index| {
            Step::new(kdo.store(kdo::INSERT, &new, index), kdo.at_slot(kdo::DELETE, new.pieces[index].address))
        });
        let deletes = apart(old).map(|index| {
            Step::new(kdo.at_slot(kdo::DELETE, old.pieces[index].address), kdo.store(kdo::INSERT, old, index))
        });
        let mut steps: Vec<_> = inserts.collect();
        if migrate && old.forward.is_some() {
            steps.extend(deletes);
            steps.push(Step::new(kdo.forward(&new), kdo.forward(old)));
        } else {
            steps.push(Step::new(head_of(&new), head_of(old)));
            steps.extend(deletes);
        }

        let all = 0..table.columns.len();
        let last = steps.len() - 1;
        let stored = |row: &Row| table.first_stored()..row.pieces[row.pieces.len() - 1].columns().end;
        if old.compressed {
            steps[0].log(table, &new, stored(&new).end..all.end);
            steps[last].log(table, old, all);
        } else {
            let in_neither = |column: &usize| !stored(old).contains(column) && !stored(&new).contains(column);
            steps[last].log(table, old, all.filter(in_neither).filter(|&column| table.always_logs(column)));
        }
        let scn = self.log_steps(transaction, table, old, Statement::Update, steps)?;
        Ok((new, scn))
    }
}

/// Adjusts the row's last piece to its new values, and says whether all pieces can stay where they are.
fn fit_in_place(table: &Table, row: &mut Row, columns: &[usize]) -> bool {
    let Some(last) = row.pieces.last_mut() else { return false };
    last.count = stored_count(&row.values).saturating_sub(last.first);
    let reach = columns.iter().map(|column| (column + 1).saturating_sub(last.first)).max().unwrap_or(0);
    let countable = last.count > 0 && last.count.max(reach) <= MAX_PIECE_COLUMNS;
    let cut = |&column: &usize| row.pieces.iter().any(|piece| piece.continues_previous(column));
    countable
        && !row.compressed
        && !columns.iter().any(cut)
        && row.pieces.iter().all(|piece| piece_size(piece, &row.values) <= table.room() + 3)
}
