//! Tailrace's side: a run of the source as a capture would make it, into a file instead of a queue.

use std::{
    collections::BTreeSet,
    ops::RangeInclusive,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use prost::Message;

use super::{
    change::{Change, Changes, Xid},
    tables::Tables,
    value::of_tailrace,
};
use crate::{
    error::{Class, Error, Reason, Result},
    lcr::{Scn, wire},
    oracle::{redo::key::RecordKey, source::Oracle},
    pipeline::{Chunk, Crosscheck, Output, Progress, RuleHistory, Run, Sink, Source, Supervisor, Tolerance, Window},
    proto::{Column, CommandType, Dialect, Lcr, NoticeKind, RowLcr, Rule, RuleKind, SubscribeResponse, lcr::Kind},
    rules::{Rules, simple_rule},
};

/// No capture has it, since theirs are generated.
const RUN_ID: &str = "crosscheck";
/// How long the log may stay short of the last SCN without growing.
const PATIENCE: Duration = Duration::from_secs(30);

pub struct Mined {
    pub changes: Changes,
    /// The names of tables that have had DDL.
    pub redefined: BTreeSet<String>,
}

pub fn mine(oracle: &Oracle, request: &Crosscheck, tables: &Arc<Tables>, range: &RangeInclusive<Scn>) -> Result<Mined> {
    let rules = tables.list.iter().map(|table| Rule {
        include_tagged: true,
        ..simple_rule(RuleKind::Dml, &table.definition.object_owner, &table.definition.object_name)
    });
    let run = Run {
        capture_id: RUN_ID.to_owned(),
        parallelism: 1,
        start_scn: *range.start(),
        checkpoint: None,
        rules: Arc::new(RuleHistory::fixed(Rules::compile(&rules.collect::<Vec<_>>(), Dialect::Oracle)?)),
        // What is skipped shows as a change that only LogMiner has.
        tolerance: Tolerance { skip_unsupported: true, ..Default::default() },
        budget: Arc::clone(&request.budget),
        stop: Arc::clone(&request.stop),
    };
    let mined = Arc::new(Mutex::new(Mined { changes: Changes::new(&request.budget)?, redefined: BTreeSet::new() }));
    let sink = Collector { tables: Arc::clone(tables), mined: Arc::clone(&mined) };
    let window = Window { start_scn: *range.start(), maximum_scn: Some(range.end() + 1), ..Default::default() };
    let database = oracle.database();
    let mut output = Output::new(Box::new(sink), &database.name, database.position_width, window);
    match oracle.run(run, &mut output, &mut UntilEnd { scanned_scn: 0, last_progress: Instant::now() }) {
        Err(error) if error.reason() == Reason::MaximumScn => output.flush()?,
        Err(error) => return Err(error),
        Ok(()) => return Err(Error::new(Class::Unavailable, Reason::LogEnded, "the log ended before the last SCN")),
    }
    drop(output);
    Arc::into_inner(mined).map(Mutex::into_inner).ok_or_else(|| Error::internal("the run has kept its output"))
}

struct UntilEnd {
    scanned_scn: Scn,
    last_progress: Instant,
}

impl Supervisor for UntilEnd {
    fn between_batches(&mut self, progress: &mut dyn Progress, output: &mut Output) -> Result<()> {
        let scanned_scn = progress.scanned_scn();
        if !output.in_transaction() {
            output.check_limits(scanned_scn.saturating_add(1))?;
        }
        if std::mem::replace(&mut self.scanned_scn, scanned_scn) != scanned_scn {
            self.last_progress = Instant::now();
        } else if self.last_progress.elapsed() > PATIENCE {
            let waiting_for = progress.report().waiting_for;
            let cause = format!("the logs can be read only up to SCN {scanned_scn}; waiting for {waiting_for}");
            return Err(Error::new(Class::FailedPrecondition, Reason::LogEnded, cause)
                .remedy("Give an --end-scn up to that one"));
        }
        Ok(())
    }
}

struct Collector {
    tables: Arc<Tables>,
    mined: Arc<Mutex<Mined>>,
}

impl Sink for Collector {
    fn write(&mut self, chunk: &mut Chunk) -> Result<()> {
        let mut mined = self.mined.lock();
        // A run is encoded as the LCRs of a response are.
        for lcr in SubscribeResponse::decode(&*chunk.run).map_err(|_| wire::Malformed)?.lcrs {
            match &lcr.kind {
                Some(Kind::Row(row)) => self.add_row(&lcr, row, &mut mined.changes)?,
                Some(Kind::Table(table)) => {
                    mined.redefined.insert(format!("{}.{}", table.object_owner, table.object_name));
                }
                Some(Kind::Notice(notice)) if is_of_ddl(notice.kind()) => {
                    mined.redefined.insert(format!("{}.{}", notice.object_owner, notice.object_name));
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn discard_unsealed(&mut self) -> Result<()> {
        Err(Error::internal("a transaction was abandoned in a crosscheck"))
    }
}

impl Collector {
    fn add_row(&self, lcr: &Lcr, row: &RowLcr, changes: &mut Changes) -> Result<()> {
        let command = row.command_type();
        if !matches!(command, CommandType::Insert | CommandType::Update | CommandType::Delete) {
            return Ok(());
        }
        let Some(table) = self.tables.find(&row.object_owner, &row.object_name) else {
            return Ok(());
        };
        let image = |columns: &[Column]| {
            table.image(columns.iter().filter_map(|column| Some((&column.name, column.value.as_ref()?))), of_tailrace)
        };
        let record = RecordKey::of_change(lcr.position.as_bytes()).ok_or(wire::Malformed)?;
        let change = Change::new(record, &row.row_id, image(&row.old_values), image(&row.new_values));
        changes.add(xid(&lcr.transaction_id).ok_or(wire::Malformed)?, table, command, &change)
    }
}

fn is_of_ddl(notice: NoticeKind) -> bool {
    use NoticeKind::{TableDropped, TableRenamed, TableRewritten, TableTruncated};
    matches!(notice, TableDropped | TableRenamed | TableRewritten | TableTruncated)
}

fn xid(text: &str) -> Option<Xid> {
    text.split('.').map(|part| part.parse().ok()).collect::<Option<Vec<_>>>()?.try_into().ok()
}
