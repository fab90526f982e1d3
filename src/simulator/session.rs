//! One open transaction of a workload, and the random statements that it runs.

use std::sync::Arc;

use super::{
    database::Database,
    domain::Domain,
    options::Shape,
    table::{Logging, Row, Table},
    transaction::{Savepoint, Transaction},
    update::Assignments,
};
use crate::error::Result;

/// Rows beyond these numbers are forgotten and never changed again, which bounds memory.
const MAX_POOLED_VALUES: usize = 100_000;
const MAX_HELD_ROWS: usize = 64;

/// A table, and committed rows of it that no open transaction holds.
pub struct Pool {
    pub table: Arc<Table>,
    pub rows: Vec<Row>,
}

impl Pool {
    pub fn new(table: Arc<Table>) -> Self {
        Self { table, rows: Vec::new() }
    }

    pub fn give_back(&mut self, database: &mut Database, row: Row) {
        if self.rows.len() * self.table.columns.len() >= MAX_POOLED_VALUES {
            self.rows.swap_remove(database.rng.usize(..self.rows.len()));
        }
        self.rows.push(row);
    }
}

/// Rows, each with the index of its pool.
type Held = Vec<(usize, Row)>;

/// Work that is going to be undone.
struct Detour {
    savepoint: Savepoint,
    held: Held,
    left: u64,
    statements: u64,
}

pub struct Session {
    pub transaction: Transaction,
    /// Row changes still to make.
    left: u64,
    /// Present if the transaction is going to be rolled back.
    start: Option<Savepoint>,
    detours: Vec<Detour>,
    /// The `left` at which a long detour begins, until it has.
    deep_rollback: Option<u64>,
    held: Held,
    /// A bit for each pool that it has used.
    touched: u64,
}

impl Session {
    pub fn begin(database: &mut Database) -> Result<Self> {
        let average = database.settings.rows_per_transaction;
        // Large transactions are asked for by size, so they get that size.
        let size = if average > 1000 { average } else { database.rng.u64(1..2 * average) };
        let left = size.min(database.budget);
        let mut transaction = database.begin();
        let start = database.chance(2).then(|| transaction.savepoint()).transpose()?;
        database.budget -= if start.is_some() { 0 } else { left };
        let deep_rollback = database.has(Shape::DeepRollback).then_some(left.div_ceil(2));
        Ok(Self { transaction, left, start, detours: Vec::new(), deep_rollback, held: Vec::new(), touched: 0 })
    }

    pub fn is_done(&self) -> bool {
        self.left == 0 && self.detours.is_empty()
    }

    pub fn has_touched(&self, pool: usize) -> bool {
        self.touched & 1 << pool != 0
    }

    /// Commits or rolls back, early if need be.
    pub fn end(mut self, database: &mut Database, pools: &mut [Pool]) -> Result<()> {
        while !self.detours.is_empty() {
            self.undo_detour(database)?;
        }
        if let Some(start) = self.start {
            return database.roll_back(self.transaction, start);
        }
        database.budget += self.left;
        if database.sometimes(Shape::Neighbour, 20) {
            run_twin(database, &self.transaction, &pools[0].table)?;
        }
        for (pool, row) in self.held {
            pools[pool].give_back(database, row);
        }
        database.commit(self.transaction)
    }

    /// Runs one statement on a table, and returns how many rows it changed.
    pub fn step(&mut self, database: &mut Database, index: usize, pool: &mut Pool) -> Result<u64> {
        if self.detours.last().is_some_and(|detour| detour.statements == 0) {
            return self.undo_detour(database).map(|()| 0);
        }
        if let Some(half) = self.deep_rollback.take_if(|half| self.left <= *half) {
            self.begin_detour(half.div_ceil(5))?;
        } else if self.detours.len() < 3 && database.sometimes(Shape::Savepoints, 12) {
            let statements = database.rng.u8(1..5);
            self.begin_detour(statements.into())?;
            self.transaction.failing = statements == 1 && database.chance(50);
        }
        self.touched |= 1 << index;
        let rows = self.run_statement(database, index, pool)?;
        self.transaction.failing = false;
        if let Some((_, row)) = self.held.last().filter(|(held, _)| *held == index) {
            database.add_background_records(&mut self.transaction, &pool.table, row)?;
        }
        self.left -= rows;
        if let Some(detour) = self.detours.last_mut() {
            detour.statements -= 1;
        }
        self.held.drain(..self.held.len().saturating_sub(MAX_HELD_ROWS));
        Ok(rows)
    }

    fn begin_detour(&mut self, statements: u64) -> Result<()> {
        let savepoint = self.transaction.savepoint()?;
        self.detours.push(Detour { savepoint, held: self.held.clone(), left: self.left, statements });
        // A detour ends after its statements, however many rows they change.
        self.left = u64::MAX;
        Ok(())
    }

    fn undo_detour(&mut self, database: &mut Database) -> Result<()> {
        let Some(Detour { savepoint, held, left, .. }) = self.detours.pop() else { return Ok(()) };
        (self.held, self.left) = (held, left);
        database.roll_back_to(&mut self.transaction, savepoint)
    }

    fn run_statement(&mut self, database: &mut Database, index: usize, pool: &mut Pool) -> Result<u64> {
        let table = pool.table.clone();
        let kind = database.rng.u8(..100);
        let row = if kind < 50 { None } else { self.take_row(database, index, pool) };
        let transaction = &mut self.transaction;
        let Some(row) = row else {
            let rows = insert(database, transaction, &table, self.left.min(60) as usize)?;
            let count = rows.len() as u64;
            self.held.extend(rows.into_iter().map(|row| (index, row)));
            return Ok(count);
        };
        let is_all_key = table.columns.len() == table.index_key_columns();
        if !is_all_key && database.sometimes(Shape::Locks, 25) {
            database.lock(transaction, &table, &row)?;
            self.held.push((index, row));
            return Ok(0);
        }
        if kind < 85 && !is_all_key {
            let set = make_assignments(database, transaction, &table, &row)?;
            self.held.push((index, database.update(transaction, &table, &row, set)?));
            return Ok(1);
        }
        if database.sometimes(Shape::Arrays, 50) && table.takes_bulk() && row.is_plain() {
            let block = row.head().block;
            let most = self.left.min(20) as usize - 1;
            let neighbours = pool.rows.extract_if(.., |other| other.is_plain() && other.head().block == block);
            let rows: Vec<_> = [row].into_iter().chain(neighbours.take(most)).collect();
            return database.delete_array(transaction, &table, &rows).map(|()| rows.len() as u64);
        }
        database.delete(transaction, &table, &row).map(|()| 1)
    }

    /// A row that this transaction has changed already, or a committed one.
    fn take_row(&mut self, database: &mut Database, index: usize, pool: &mut Pool) -> Option<Row> {
        if (pool.rows.is_empty() || database.chance(10))
            && let Some(position) = self.held.iter().rposition(|(held, _)| *held == index)
        {
            return Some(self.held.remove(position).1);
        }
        (!pool.rows.is_empty()).then(|| pool.rows.swap_remove(database.rng.usize(..pool.rows.len())))
    }
}

/// Inserts at least one row and at most `limit`.
fn insert(database: &mut Database, transaction: &mut Transaction, table: &Table, limit: usize) -> Result<Vec<Row>> {
    let array = database.sometimes(Shape::Arrays, 25);
    // A direct-path load has no undo for a savepoint to apply.
    let direct = database.sometimes(Shape::DirectPath, 15) && !transaction.may_roll_back();
    if (array || direct) && table.takes_bulk() {
        let count = database.rng.usize(1..=limit);
        let rows = database.make_block_of_rows(table, count);
        return if direct {
            database.load(transaction, table, rows)
        } else {
            database.insert_array(transaction, table, rows)
        };
    }
    if database.sometimes(Shape::ChainedLoads, 25) && !transaction.may_roll_back() && table.takes_chained_load() {
        let rows = (0..database.rng.usize(1..=limit.min(8))).map(|_| database.make_row(table)).collect();
        return database.load_chained(transaction, table, rows);
    }
    let values = database.make_row(table);
    let lob_columns = table.columns.iter().enumerate().filter(|(_, column)| column.domain.is_lob());
    let lobs = lob_columns.filter_map(|(index, column)| Some((index, database.make_content(table, column)?))).collect();
    let in_two_steps = database.chance(50) && !transaction.failing;
    Ok(vec![database.insert_with_lobs(transaction, table, values, lobs, in_two_steps)?])
}

fn make_assignments(
    database: &mut Database,
    transaction: &mut Transaction,
    table: &Table,
    row: &Row,
) -> Result<Assignments> {
    // A row older than a column with a default would have to store that default to grow past it.
    let fixed =
        |column: &usize| !table.columns[*column].default.is_null() || table.columns[*column].domain == Domain::Guard;
    let end = (row.values.len()..table.columns.len()).find(fixed).unwrap_or(table.columns.len());
    // The first such column can be set itself, if it has no guard bit to keep.
    let is_unguarded = |&column: &usize| table.columns.get(column).is_some_and(|column| column.null_percent == 0);
    let unstored_default =
        Some(end).filter(is_unguarded).filter(|_| table.logging == Logging::All && database.has(Shape::AddedDefaults));
    let candidates = (table.first_stored().max(table.index_key_columns())..end).filter(|&index| {
        let column = &table.columns[index];
        column.is_visible() && column.domain != Domain::Key
    });
    let candidates: Vec<_> = candidates.collect();

    let status = table.columns.iter().position(|column| column.name == "STATUS").filter(|_| database.chance(70));
    let count = if status.is_some() { 0 } else { database.rng.usize(1..=3 + candidates.len() / 30) };
    let mut columns: Vec<_> = (0..count).filter_map(|_| database.rng.choice(&candidates).copied()).collect();
    columns.extend(status.into_iter().chain(table.columns.iter().position(|column| column.domain == Domain::Now)));
    columns.extend(unstored_default);
    columns.sort_unstable();
    columns.dedup();

    let mut set = Assignments::new();
    for index in columns {
        let column = &table.columns[index];
        let mut value = database.make_for(column);
        if value.stored() == row.value(table, index).stored() {
            value = database.make_for(column);
        }
        if column.domain.is_lob()
            && let Some(content) = database.make_content(table, column)
        {
            value = database.store_lob(transaction, table, index, content)?;
        }
        set.push((index, value));
    }
    Ok(set)
}

/// Another container commits or rolls back a transaction of the same id, on an object of the same id.
fn run_twin(database: &mut Database, of: &Transaction, table: &Table) -> Result<()> {
    let mut twin = database.begin_twin(of);
    let start = twin.savepoint()?;
    let values = database.make_row(table);
    database.insert(&mut twin, table, values)?;
    if database.chance(50) { database.commit(twin) } else { database.roll_back(twin, start) }
}
