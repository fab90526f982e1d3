//! Random work: many transactions at once, with DDL between them and perhaps a fault at the end.

use std::sync::Arc;

use super::{
    background::Background,
    database::Database,
    domain::Domain,
    options::{Fault, Shape, Workload},
    pace::Pace,
    parallel::ParallelDml,
    schema,
    session::{Pool, Session},
    table::Table,
};
use crate::error::Result;

/// How many transactions have ended before each RESETLOGS.
const RESETLOGS_AFTER: [u64; 2] = [3, 12];

pub struct Mix {
    pools: Vec<Pool>,
    /// The pools from here on are those whose tables DDL changes.
    first_evolving: usize,
    /// The tables for the LOB shapes that are scripted.
    scripted: Vec<Arc<Table>>,
    faulty: Option<(Fault, Arc<Table>)>,
    sessions: Vec<Session>,
    /// It works on the first pool.
    parallel: Option<ParallelDml>,
}

impl Mix {
    /// Defines the tables and writes the dictionary.
    pub fn prepare(database: &mut Database) -> Result<Self> {
        let mut tables = database.workload_tables();
        let first_evolving = tables.len();
        if database.has(Shape::Ddl) {
            let partitioned = database.partitioned(schema::people("LEDGER"));
            tables.extend([schema::people("CONTACTS"), partitioned].map(|table| database.with_traits(table)));
        }
        let pools = tables.iter().cloned().map(Pool::new).collect();
        let mut scripted = Vec::new();
        if database.has(Shape::HugeLob) || database.has(Shape::PiecewiseLobs) {
            let both = [schema::documents("BASIC_FILES", false), schema::documents("SECURE_FILES", true)];
            scripted.extend(both.map(|table| database.identify(table)));
        }
        if database.has(Shape::HugeLob) && database.has(Shape::CompressedLobs) {
            scripted.push(database.identify(schema::compressed_documents("COMPRESSED_FILES")));
        }
        if database.has(Shape::HugeLob) && database.has(Shape::Longs) {
            scripted.extend(schema::longs("HUGE_").map(|table| database.identify(table)));
        }
        if database.has(Shape::Interleaved) {
            database.bystander = Some(database.with_traits(schema::people("VISITORS")));
        }
        let faulty = database.settings.options.fault.map(|fault| (fault, database.identify(fault.table())));
        tables.extend(scripted.iter().chain(&database.bystander).chain(faulty.as_ref().map(|pair| &pair.1)).cloned());
        database.background = Background::prepare(database, &tables[0]);
        tables.extend(database.background.view_log.clone());
        if database.has(Shape::InMemoryUndo) {
            database.run_in_memory_transactions(&tables[0])?;
        }
        database.write_snapshot(&tables)?;
        Ok(Self { pools, first_evolving, scripted, faulty, sessions: Vec::new(), parallel: None })
    }

    pub fn run(mut self, database: &mut Database, pace: &mut Pace) -> Result<()> {
        self.run_scripted_lobs(database)?;
        let options = database.settings.options.clone();
        let mostly_orders = options.workload == Workload::Ddl;
        let ddl_every = options.ddl_every.unwrap_or(if mostly_orders { 1000 } else { 4 });
        let mut ended = 0;
        while !pace.is_stopped() {
            while self.sessions.len() < options.open_transactions as usize && database.budget > 0 {
                self.sessions.push(Session::begin(database)?);
            }
            let Some(session) = database.rng.choice(0..self.sessions.len()) else { break };
            let pool = if mostly_orders && database.chance(95) { 0 } else { database.rng.usize(..self.pools.len()) };
            let rows = self.sessions[session].step(database, pool, &mut self.pools[pool])?;
            if self.sessions[session].is_done() {
                self.sessions.swap_remove(session).end(database, &mut self.pools)?;
                ended += 1;
                if ended % ddl_every == 0 && database.has(Shape::Ddl) {
                    self.run_ddl(database)?;
                }
                database.run_background_work()?;
                if database.has(Shape::Resetlogs) && RESETLOGS_AFTER.contains(&ended) {
                    database.recover(self.sessions.iter().map(|session| &session.transaction), &self.pools[0].table)?;
                }
            }
            self.step_parallel_dml(database)?;
            pace.after(database, rows)?;
        }
        while let Some(parallel) = self.parallel.as_mut().filter(|parallel| !parallel.is_done()) {
            parallel.step(database, &mut self.pools[0])?;
        }
        self.sessions.drain(..).try_for_each(|session| session.end(database, &mut self.pools))?;
        let Some((fault, table)) = &self.faulty else { return Ok(()) };
        database.commit_fault(*fault, table)?;
        // A reader that passed over the fault would deliver this.
        let mut transaction = database.begin();
        let table = &self.pools[0].table;
        let values = database.make_row(table);
        database.insert(&mut transaction, table, values)?;
        database.commit(transaction)
    }

    fn step_parallel_dml(&mut self, database: &mut Database) -> Result<()> {
        match &mut self.parallel {
            Some(parallel) if !parallel.is_done() => parallel.step(database, &mut self.pools[0])?,
            _ if database.budget > 0 && database.sometimes(Shape::ParallelDml, 10) => {
                self.parallel = Some(ParallelDml::begin(database)?);
            }
            _ => {}
        }
        Ok(())
    }

    fn run_scripted_lobs(&self, database: &mut Database) -> Result<()> {
        for table in &self.scripted {
            let size = database.settings.options.lob_size.as_u64() as usize;
            if table.long_column().is_some() {
                database.edit_huge_long(table, size)?;
                continue;
            }
            if database.has(Shape::HugeLob) && database.budget > 0 {
                database.budget -= 1;
                // Text in one kind of LOB and bytes in the other, by turns with the seed.
                let column = 2 + usize::from(table.securefile == database.settings.options.seed.is_multiple_of(2));
                let mut transaction = database.begin();
                let values = database.make_row(table);
                let json = table.columns.iter().position(|column| column.domain == Domain::Json);
                let columns = [column].into_iter().chain(json);
                let lobs = columns.map(|column| (column, database.content_for(&table.columns[column], size))).collect();
                database.insert_with_lobs(&mut transaction, table, values, lobs, true)?;
                database.commit(transaction)?;
            }
            if database.has(Shape::PiecewiseLobs) && !table.compressed_lobs {
                database.edit_lob(table, 3)?;
            }
        }
        Ok(())
    }

    /// DDL locks its table, so the transactions that have used it end first.
    fn run_ddl(&mut self, database: &mut Database) -> Result<()> {
        let pool = database.rng.usize(self.first_evolving..self.pools.len());
        for session in self.sessions.extract_if(.., |session| session.has_touched(pool)) {
            session.end(database, &mut self.pools)?;
        }
        let parent = self.pools[0].table.clone();
        database.evolve(&mut self.pools[pool], &parent)
    }
}
