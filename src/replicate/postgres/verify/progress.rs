//! How far apply is, by its state in the destination, and waiting for it to reach an SCN.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use super::{Sides, get};
use crate::{
    error::{Class, Error, Reason, Result},
    lcr::Scn,
    proto::{GetBacklogResponse, SubscriberState},
    replicate::{StreamName, destination::Checkpoint, failure::stop, postgres::names::TableName},
};

const POLL_INTERVAL: Duration = Duration::from_millis(25);
/// Apply is without a session for a moment when it starts, and when it connects again.
const RESTART_ALLOWANCE: Duration = Duration::from_secs(3);
/// A wait that is longer than this is explained.
const QUIET_WAIT: Duration = Duration::from_secs(2);

const OURS: &str = "capture = $1 AND subscriber = $2";
/// The key of the advisory lock that apply has while it runs.
const APPLY_LOCK: &str = "hashtextextended('tailrace apply ' || $1 || '/' || $2, 0)";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Until {
    /// For the stream alone, and not for an apply that is not running.
    Position,
    /// For copies and indexes too.
    Settled,
    /// As that, and for apply to be started.
    Timeout,
}

/// What apply has stored about its tables.
pub struct Loads {
    first_copy_scn: Scn,
    tables: HashMap<StreamName, Load>,
    instantiations: HashMap<TableName, Scn>,
}

#[derive(Clone, Copy)]
struct Load {
    is_whole: bool,
    copy_scn: Scn,
}

impl Loads {
    pub fn awaits_copy(&self, name: &StreamName) -> bool {
        self.tables.get(name).is_some_and(|table| !table.is_whole)
    }

    /// The table has the commits up to here, wherever the stream is.
    pub fn loaded_scn(&self, name: &StreamName, in_destination: &TableName) -> Scn {
        let instantiation = self.instantiations.get(in_destination).or(self.instantiations.get(&TableName::default()));
        let copy_scn = self.tables.get(name).map_or(0, |table| table.copy_scn);
        self.first_copy_scn.max(copy_scn).max(instantiation.copied().unwrap_or_default())
    }
}

impl Sides<'_> {
    /// Returns when apply has every commit up to `scn`, or is not running and `until` allows that.
    pub async fn wait_for_apply(&mut self, scn: Scn, until: Until) -> Result<()> {
        let began = Instant::now();
        let mut explained = String::new();
        loop {
            let is_running = self.is_apply_running().await?;
            if is_running {
                self.apply_seen = Instant::now();
            }
            let may_leave_apply = until != Until::Timeout && self.apply_seen.elapsed() > RESTART_ALLOWANCE;
            let cause = match self.position_and_backlog(scn).await? {
                None if may_leave_apply => return Err(self.never_applied()),
                None => "apply has not finished its first copy".to_owned(),
                Some(backlog) if !backlog.scanned => capture_cause(&backlog, &format!("up to SCN {scn}"))?,
                Some(_) if may_leave_apply => return Ok(()),
                Some(backlog) if backlog.pending => format!("apply has not reached SCN {scn}"),
                Some(_) if until == Until::Position => return Ok(()),
                Some(_) => match self.unfinished_work().await? {
                    Some(work) => work,
                    None => return Ok(()),
                },
            };
            if began.elapsed() > QUIET_WAIT.min(self.options.timeout) {
                let cause = cause + &self.apply_trouble(is_running).await?;
                if began.elapsed() > self.options.timeout {
                    return Err(timed_out(self.options.timeout, &cause));
                }
                if cause != explained {
                    tracing::info!("waiting: {cause}");
                    explained = cause;
                }
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    async fn position_and_backlog(&mut self, scn: Scn) -> Result<Option<GetBacklogResponse>> {
        loop {
            let Some(checkpoint) = self.checkpoint().await? else { return Ok(None) };
            let backlog = self.service.backlog(&checkpoint, scn, false).await;
            // Apply may have moved on meanwhile, and let the queue delete what followed that position.
            if backlog.is_ok() || self.checkpoint().await?.is_none_or(|now| now.position == checkpoint.position) {
                return backlog.map(Some);
            }
        }
    }

    /// `None` until apply has stored one.
    pub async fn checkpoint(&mut self) -> Result<Option<Checkpoint>> {
        let Some(row) = self.stored("capture_id, epoch, position", "subscribers", "true").await?.pop() else {
            return Ok(None);
        };
        let epoch = get::<i64>(&row, 1)?.cast_unsigned();
        Ok(Some(Checkpoint { capture_id: get(&row, 0)?, epoch, position: get(&row, 2)? }))
    }

    pub async fn loads(&mut self) -> Result<Loads> {
        let mut loads = Loads { first_copy_scn: 0, tables: HashMap::new(), instantiations: HashMap::new() };
        for row in self.stored("coalesce(copy_scn, 0)", "subscribers", "true").await? {
            loads.first_copy_scn = get::<i64>(&row, 0)?.cast_unsigned();
        }
        let columns = "object_owner, object_name, phase IN ('following', 'departed'), copy_scn";
        for row in self.stored(columns, "tables", "true").await? {
            let load = Load { is_whole: get(&row, 2)?, copy_scn: get::<i64>(&row, 3)?.cast_unsigned() };
            loads.tables.insert((get(&row, 0)?, get(&row, 1)?), load);
        }
        for row in self.stored("schema_name, table_name, scn", "instantiations", "true").await? {
            let name = TableName { schema: get(&row, 0)?, table: get(&row, 1)? };
            loads.instantiations.insert(name, get::<i64>(&row, 2)?.cast_unsigned());
        }
        Ok(loads)
    }

    /// Makes apply leave out a table's changes up to `scn`, as after a copy. False if apply does not know the table.
    pub async fn record_load(&mut self, (owner, name): &StreamName, scn: Scn) -> Result<bool> {
        let sql = format!(
            "UPDATE tailrace_apply.tables SET copy_scn = $5 WHERE {OURS} AND object_owner = $3 AND object_name = $4"
        );
        let options = self.options;
        let scn = scn.cast_signed();
        Ok(self.database.execute(&sql, &[&options.capture, &options.subscriber, owner, name, &scn]).await? == 1)
    }

    /// The rows of this subscriber in one of apply's tables, which need not exist.
    pub async fn stored(&mut self, columns: &str, table: &str, condition: &str) -> Result<Vec<tokio_postgres::Row>> {
        let table = format!("tailrace_apply.{table}");
        if self.database.query("SELECT WHERE to_regclass($1) IS NOT NULL", &[&table]).await?.is_empty() {
            return Ok(Vec::new());
        }
        let sql = format!("SELECT {columns} FROM {table} WHERE {OURS} AND {condition}");
        self.database.query(&sql, &[&self.options.capture, &self.options.subscriber]).await
    }

    pub async fn is_apply_running(&mut self) -> Result<bool> {
        let sql = format!(
            "SELECT FROM pg_locks WHERE locktype = 'advisory' AND granted AND objsubid = 1 AND pid <> pg_backend_pid()
                 AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
                 AND (classid::int8 << 32 | objid::int8) = {APPLY_LOCK}"
        );
        Ok(!self.database.query(&sql, &[&self.options.capture, &self.options.subscriber]).await?.is_empty())
    }

    /// Keeps apply from starting while this session lasts. False if it is running.
    pub async fn lock_apply_out(&mut self) -> Result<bool> {
        let sql = format!("SELECT WHERE pg_try_advisory_lock({APPLY_LOCK})");
        Ok(!self.database.query(&sql, &[&self.options.capture, &self.options.subscriber]).await?.is_empty())
    }

    /// What apply still has to do for commits that its position has passed.
    async fn unfinished_work(&mut self) -> Result<Option<String>> {
        let awaited = "phase NOT IN ('following', 'departed') LIMIT 1";
        if let Some(row) = self.stored("object_owner || '.' || object_name", "tables", awaited).await?.pop() {
            return Ok(Some(format!("apply has not finished copying {}", get::<&str>(&row, 0)?)));
        }
        let is_unsettled = !self.stored("", "unsettled", "true LIMIT 1").await?.is_empty();
        Ok(is_unsettled.then(|| "apply has yet to add indexes or constraints".to_owned()))
    }

    /// The rest of a sentence about apply; empty if all is well with it.
    pub async fn apply_trouble(&mut self, is_running: bool) -> Result<String> {
        let report = self.service.report().await?;
        let error = report.last_error.as_ref().map_or("", |error| error.message.trim_end_matches('.'));
        Ok(match report.state() {
            SubscriberState::Failed if !is_running => format!("; apply has failed: {error}"),
            SubscriberState::Retrying => format!("; apply is trying again: {error}"),
            SubscriberState::Blocked if is_running => format!("; apply is blocked: {}", report.message),
            _ if !is_running => "; apply is not running".to_owned(),
            _ => String::new(),
        })
    }

    pub fn never_applied(&self) -> Error {
        let super::Options { capture, subscriber, .. } = self.options;
        stop(Reason::NotCaughtUp, format!("the destination has no position in {capture} for subscriber {subscriber}"))
            .remedy("Run `tailrace apply` first, and give the same --to and --subscriber")
    }
}

/// Why the capture has not read as far as `goal` says. Fails if it will not without a person.
pub fn capture_cause(backlog: &GetBacklogResponse, goal: &str) -> Result<String> {
    let cause = format!("the capture has not read the source {goal}");
    match backlog.obstacle.as_str() {
        "" => Ok(cause),
        obstacle if backlog.capture_stopped => {
            Err(stop(Reason::NotCaughtUp, format!("{cause}: it is {obstacle}")).remedy("Start the capture"))
        }
        obstacle => Ok(format!("{cause}: it is {obstacle}")),
    }
}

pub fn timed_out(timeout: Duration, cause: &str) -> Error {
    let cause = cause.trim_end_matches('.');
    Error::new(Class::FailedPrecondition, Reason::NotCaughtUp, format!("timed out after {timeout:?}: {cause}"))
        .remedy("See to that, or give a longer --timeout")
}
