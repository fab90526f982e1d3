//! Keeps a capture's publications in step with its rules.
//!
//! They are widened before new rules are stored and narrowed only afterwards, by the running capture, so the log
//! always holds at least what the stored rules need.
//!
//! A table is published without stopping its writers, so a transaction that is writing it then would be decoded in part.
//! The table is therefore *settling*, and the stream leaves out its rows, until all such transactions have ended.

use std::{
    thread,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use postgres_protocol::escape::escape_literal;

use super::{
    check, gap,
    schema::{self, Format},
    scope::{Scope, Tables},
};
use crate::{
    error::{Class, Error, Reason, Result},
    pgclient::connection::Connection,
    pipeline::Tolerance,
    rules::Rules,
};

/// How long adding a rule waits for each transaction in its way.
const PATIENCE: Duration = Duration::from_secs(60);
const RETRY: Duration = Duration::from_millis(25);

pub struct Publications {
    pub capture_id: String,
    /// The scope of the rules last admitted, which may not have been stored yet. Held while tables are being placed.
    admitted: Mutex<Option<Scope>>,
}

impl Publications {
    pub fn new(capture_id: &str) -> Self {
        Self { capture_id: capture_id.to_owned(), admitted: Mutex::default() }
    }

    /// Returns warnings.
    pub fn admit(&self, connection: &mut Connection, rules: &Rules, tolerance: &Tolerance) -> Result<Vec<String>> {
        let mut admitted = self.admitted.lock();
        let format = schema::upgrade(connection)?;
        if format == Format::WithoutPool && tolerance.keyless_full_identity {
            let cause = format!("keyless_full_identity cannot be set yet: {}", schema::OUTDATED);
            return Err(Error::new(Class::FailedPrecondition, Reason::SetupMissing, cause));
        }
        let before = self.scope(connection, None)?;
        let tables = tables(connection)?;
        let wanted = Scope::of(rules, &tables, tolerance);
        refuse_partitions(connection, &before, &wanted)?;
        let mut warnings = Vec::new();
        for gap in gap::find(connection, rules, tolerance)? {
            if wanted.full_identity && gap.can_be_full() {
                warnings.push(format!("{} has no replica identity, and is given REPLICA IDENTITY FULL", gap.leaf));
                continue;
            }
            if before.dml.covers(&gap.table.owner, &gap.table.name) {
                continue;
            }
            if gap.is_keyless() && !tolerance.keyless_inserts_only {
                return Err(gap.refusal());
            }
            warnings.push(gap.warning());
        }
        let is_new = |owner: &str, name: &str| wanted.dml.covers(owner, name) && !before.dml.covers(owner, name);
        warnings.extend(check::unsent_columns(connection, is_new)?.into_iter().map(|finding| finding.message));

        let mut widened = before.union(&wanted);
        widened.departed.retain(|id| tables.contains_key(id));
        widened.departed.extend(&before.captured(&tables) - &wanted.captured(&tables));
        self.scope(connection, Some(&widened))?;
        let placed = wait_for_ddl(connection).and_then(|()| self.place_all(connection, format, &before));
        if placed.is_err() {
            // Otherwise a second try would take these tables for old ones. The first error is the one to report.
            let _ = self.scope(connection, Some(&before));
        }
        placed?;
        *admitted = Some(wanted);
        Ok(warnings)
    }

    /// Publishes what `rules` need and is missing, and withdraws the rest. False if something is left for next time.
    pub fn repair(&self, connection: &mut Connection, rules: &Rules, tolerance: &Tolerance) -> Result<bool> {
        let Some(admitted) = self.admitted.try_lock() else { return Ok(false) };
        let format = Format::read(connection)?;
        let departed = self.scope(connection, None)?.departed;
        let tables = tables(connection)?;
        let stored = Scope::of(rules, &tables, tolerance);
        let admitted = admitted.as_ref().unwrap_or(&stored);
        // Told only now that the rules are in force, so that a copy made after the notice lacks nothing.
        let returned = &departed & &(&stored.captured(&tables) & &admitted.captured(&tables));
        if !returned.is_empty() {
            let id = escape_literal(&self.capture_id);
            let list = Vec::from_iter(&returned);
            connection.query(&format!("SELECT tailrace.returned({id}, ARRAY{list:?})"))?;
        }
        let mut wanted = stored.union(admitted);
        wanted.departed = &departed - &returned;
        self.scope(connection, Some(&wanted))?;
        let mut is_done = true;
        for (relation, _) in self.unplaced(connection)? {
            is_done &= self.place(connection, format, relation, true)?;
        }
        Ok(self.settle(connection, format)?.is_none() && is_done)
    }

    fn scope(&self, connection: &mut Connection, wanted: Option<&Scope>) -> Result<Scope> {
        let wanted = wanted.map(serde_json::to_string).transpose().map_err(|e| Error::internal(e.to_string()))?;
        let wanted = wanted.map_or_else(|| "NULL".to_owned(), |json| escape_literal(&json));
        let id = escape_literal(&self.capture_id);
        connection.row(&format!("SELECT coalesce(tailrace.scope({id}, {wanted}), '{{}}')"))?.json(0)
    }

    /// Each relation that is not where the scope wants it, with the table whose name it goes by.
    fn unplaced(&self, connection: &mut Connection) -> Result<Vec<(u32, u32)>> {
        let rows = connection.query(&format!(
            "SELECT relid, coalesce(pg_partition_root(relid)::oid, relid) FROM tailrace.unplaced({}) relid",
            escape_literal(&self.capture_id)
        ))?;
        rows.iter().map(|row| Ok((row.parse(0)?, row.parse(1)?))).collect()
    }

    /// False if the table is busy. `is_repair`: it should have been published already, so subscribers get a notice.
    fn place(&self, connection: &mut Connection, format: Format, relation: u32, is_repair: bool) -> Result<bool> {
        let arguments = format!("{}, {relation}, {is_repair}", escape_literal(&self.capture_id));
        let sql = match format {
            Format::WithoutPool => format!("SELECT true FROM tailrace.place({arguments})"),
            Format::Current => format!("SELECT tailrace.try_place({arguments})"),
        };
        match connection.row(&sql) {
            Err(error) if error.reason() == Reason::PostgresLockTimeout => Ok(false),
            outcome => Ok(outcome?.is_true(0)),
        }
    }

    /// Returns what keeps a table from settling, if anything does.
    fn settle(&self, connection: &mut Connection, format: Format) -> Result<Option<String>> {
        if format == Format::WithoutPool {
            return Ok(None);
        }
        let rows = connection.query(&format!("SELECT * FROM tailrace.settle({})", escape_literal(&self.capture_id)))?;
        Ok(rows.first().map(|row| format!("table {} is being written by backend {}", row.text(0), row.text(1))))
    }

    fn place_all(&self, connection: &mut Connection, format: Format, before: &Scope) -> Result<()> {
        let unplaced = self.unplaced(connection)?;
        let captured_before = before.captured(&tables(connection)?);
        for (relation, root) in unplaced {
            let deadline = Instant::now() + PATIENCE;
            while !self.place(connection, format, relation, captured_before.contains(&root))? {
                if Instant::now() > deadline {
                    let row = connection.row(&format!(
                        "SELECT {relation}::regclass, string_agg(DISTINCT pid::text, ', ') FROM pg_locks \
                         WHERE relation = {relation} AND granted"
                    ))?;
                    return Err(busy(format!("table {} is being used by backend {}", row.text(0), row.text(1))));
                }
                // Format 1 waits in the lock's queue, and has to let the writers behind it pass.
                thread::sleep(if format == Format::WithoutPool { Duration::from_millis(300) } else { RETRY });
            }
        }
        let deadline = Instant::now() + PATIENCE;
        while let Some(obstacle) = self.settle(connection, format)? {
            if Instant::now() > deadline {
                return Err(busy(obstacle));
            }
            thread::sleep(RETRY);
        }
        Ok(())
    }
}

fn busy(cause: String) -> Error {
    Error::new(
        Class::Unavailable,
        Reason::OpenTransaction,
        format!("{cause}, and has been for {} s", PATIENCE.as_secs()),
    )
    .remedy("Add the rule again when that transaction has ended")
}

fn tables(connection: &mut Connection) -> Result<Tables> {
    let tables = connection.query(
        "SELECT c.oid, nspname, relname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace \
         WHERE relkind IN ('r', 'p') AND NOT relispartition AND c.oid >= 16384 AND relpersistence <> 't'",
    )?;
    tables.iter().map(|row| Ok((row.parse(0)?, (row.text(1).to_owned(), row.text(2).to_owned())))).collect()
}

/// A rule on something that has no row changes of its own would capture nothing, in silence.
fn refuse_partitions(connection: &mut Connection, before: &Scope, wanted: &Scope) -> Result<()> {
    let others = connection.query(
        "SELECT nspname, relname, pg_partition_root(c.oid) FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace \
         WHERE relkind IN ('v', 'm', 'f') OR relkind IN ('r', 'p') AND relispartition",
    )?;
    let named = wanted.dml.named_tables().filter(|table| !before.dml.named_tables().any(|old| old == *table));
    for (owner, name) in named {
        let Some(other) = others.iter().find(|row| row.text(0) == owner && row.text(1) == name) else { continue };
        let (what, remedy) = match other.text(2) {
            "" => ("a view or a foreign table", "Add rules for the tables that hold its rows".to_owned()),
            root => ("a partition", format!("Add the rule for {root}, under whose name its changes are captured")),
        };
        return Err(Error::new(Class::FailedPrecondition, Reason::NotATable, format!("{owner}.{name} is {what}"))
            .remedy(remedy));
    }
    Ok(())
}

/// A transaction that is creating a table under the old scope has to commit before that table can be seen.
fn wait_for_ddl(connection: &mut Connection) -> Result<()> {
    const HOLDERS: &str = "SELECT virtualtransaction, pid FROM pg_locks WHERE relation = 'tailrace.events'::regclass \
        AND mode = 'RowExclusiveLock' AND database = (SELECT oid FROM pg_database WHERE datname = current_database())";
    let holders = connection.query(HOLDERS)?;
    let deadline = Instant::now() + PATIENCE;
    for holder in holders {
        while connection.query(HOLDERS)?.iter().any(|row| row.text(0) == holder.text(0)) {
            if Instant::now() > deadline {
                return Err(busy(format!("backend {} is in a transaction with DDL", holder.text(1))));
            }
            thread::sleep(RETRY);
        }
    }
    Ok(())
}
