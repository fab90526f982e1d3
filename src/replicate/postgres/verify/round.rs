//! One snapshot of the source, and the tables that are compared or repaired at its SCN.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use bytes::Bytes;
use tokio::time::timeout;

use super::{
    Checks, Outcome, Sides, TableResult,
    compare::Comparison,
    get,
    load::Loader,
    progress::{Loads, Until, timed_out},
    service::{Hold, failure},
};
use crate::{
    client::{self, CopyFrame, TableCopy},
    error::{Class, Error, Reason, Result},
    lcr::Scn,
    proto::{CopyTablesRequest, Dialect, PendingTable, TableDefinition, TableName, lcr::Kind},
    replicate::{
        StreamName,
        postgres::target::{Target, is_captured},
        row::EncodedRow,
        stream_name,
    },
};

/// Apply waits while verify does, so verify does not wait long.
const LOCK_TIMEOUT: &str = "10s";

pub struct Round<'a> {
    pub sides: Sides<'a>,
    pub checks: &'a Checks,
    pub dialect: Dialect,
    pub tables: BTreeSet<StreamName>,
    pub repairs: bool,
    /// No table is left for a later round.
    pub is_last: bool,
    pub results: &'a mut BTreeMap<StreamName, TableResult>,
}

/// Where the destination stands, beside the source's snapshot.
struct Standing {
    scn: Scn,
    loads: Loads,
    /// The tables with changes up to `scn` that apply has not written.
    pending: HashMap<StreamName, PendingTable>,
    is_apply_running: bool,
    /// The end of a sentence about apply.
    trouble: String,
}

enum Plan {
    Compare,
    /// The repair also makes the changes that apply has not, and tells it to leave them out.
    RepairAhead,
    Defer(&'static str),
    Behind,
}

impl Round<'_> {
    /// False if tables are left for another round.
    pub async fn run(mut self) -> Result<bool> {
        let mut hold = self.sides.service.hold().await?;
        let outcome = self.run_held(&mut hold).await;
        // It would also end by itself, but only after some seconds.
        let _ = hold.release().await;
        outcome
    }

    async fn run_held(&mut self, hold: &mut Hold) -> Result<bool> {
        let mut copy = self.begin_copy().await?;
        let Some((mut definition, scn)) = copy.next_table().await? else { return Ok(true) };
        let mut table_scn = scn;
        hold.move_to(scn).await?;
        self.sides.wait_for_apply(scn, Until::Position).await?;
        let standing = self.take_standing(scn).await?;
        if self.repairs {
            hold.confirm().await?
        } else {
            hold.release().await?
        }

        let mut is_complete = true;
        loop {
            let name = stream_name(&definition);
            let outcome = match self.plan(&name, table_scn, &standing) {
                Plan::Defer(_) if !self.is_last => None,
                Plan::Defer(cause) => Some(Outcome::NotCompared { cause: cause.to_owned() }),
                Plan::Behind => Some(Outcome::Behind { cause: format!("it has changes to apply{}", standing.trouble) }),
                Plan::Compare => Some(self.table(&definition, &mut copy, hold, None).await?),
                Plan::RepairAhead => Some(self.table(&definition, &mut copy, hold, Some(scn)).await?),
            };
            match outcome {
                Some(outcome) => {
                    let table = self.sides.destination_name(self.dialect, &name).to_string();
                    self.results.insert(name, TableResult { table, outcome });
                }
                None => is_complete = false,
            }
            let Some(next) = copy.next_table().await? else { return Ok(is_complete) };
            (definition, table_scn) = next;
        }
    }

    async fn begin_copy(&mut self) -> Result<Copy> {
        let options = self.sides.options;
        let is_all = self.results.is_empty() && !self.repairs;
        let named = self.tables.iter().filter(|_| !is_all).cloned();
        let request = CopyTablesRequest {
            capture: options.capture.clone(),
            subscriber: options.subscriber.clone(),
            tables: named.map(|(object_owner, object_name)| TableName { object_owner, object_name }).collect(),
            detached: true,
            ..Default::default()
        };
        let begun = async {
            let responses = options.connection.copy_tables(request).await.map_err(failure)?;
            let mut copy = Copy { responses, run: Bytes::new() };
            copy.fill().await?;
            Ok(copy)
        };
        let cause = "the source gives no snapshot until the transactions that were open in it have ended";
        timeout(options.timeout, begun).await.map_err(|_| timed_out(options.timeout, cause))?
    }

    /// For a comparison, this begins the transaction whose snapshot it reads.
    async fn take_standing(&mut self, scn: Scn) -> Result<Standing> {
        let sides = &mut self.sides;
        sides.set("lock_timeout", LOCK_TIMEOUT).await?;
        let is_apply_running =
            if self.repairs { !sides.lock_apply_out().await? } else { sides.is_apply_running().await? };
        if self.repairs {
            if sides.set("session_replication_role", "replica").await.is_err() {
                tracing::warn!(
                    "the destination's triggers and foreign keys will fire on repaired rows, as on applied ones"
                );
            }
        } else {
            sides.set("default_transaction_isolation", "repeatable read").await?;
            // TRUNCATE and a rewrite would empty a table for this snapshot too.
            let names =
                self.tables.iter().map(|name| sides.destination_name(self.dialect, name).sql()).collect::<Vec<_>>();
            let sql = "SELECT name FROM unnest($1::text[]) name JOIN pg_class c ON c.oid = to_regclass(name)
                       WHERE relkind IN ('r', 'p')";
            let existing = sides.database.query(sql, &[&names]).await?;
            let existing = existing.iter().map(|row| get(row, 0)).collect::<Result<Vec<&str>>>()?;
            if !existing.is_empty() {
                sides.database.define(&format!("LOCK TABLE {} IN ACCESS SHARE MODE", existing.join(", "))).await?;
            }
        }
        let checkpoint = sides.checkpoint().await?.ok_or_else(|| sides.never_applied())?;
        let backlog = sides.service.backlog(&checkpoint, scn, true).await?;
        if !backlog.scanned {
            return Err(Error::new(Class::Unavailable, Reason::NotCaughtUp, "the capture has gone back in the log"));
        }
        let by_name = |table: PendingTable| {
            let name = table.table.clone().unwrap_or_default();
            ((name.object_owner, name.object_name), table)
        };
        Ok(Standing {
            scn,
            loads: sides.loads().await?,
            pending: backlog.tables.into_iter().map(by_name).collect(),
            is_apply_running,
            trouble: sides.apply_trouble(is_apply_running).await?,
        })
    }

    fn plan(&self, name: &StreamName, table_scn: Scn, standing: &Standing) -> Plan {
        let loaded_scn = standing.loads.loaded_scn(name, &self.sides.destination_name(self.dialect, name));
        let pending = standing.pending.get(name).filter(|table| table.commit_scn > loaded_scn);
        let awaits_copy = standing.loads.awaits_copy(name);
        if table_scn != standing.scn || !self.tables.contains(name) {
            Plan::Defer("the source keeps changing it")
        } else if loaded_scn > standing.scn {
            Plan::Defer("apply has it as of a later SCN than the source's")
        } else if pending.is_none() && !awaits_copy {
            Plan::Compare
        } else if standing.is_apply_running {
            Plan::Defer("apply has not caught up with it")
        } else if self.repairs && !awaits_copy && pending.is_some_and(|table| table.redefinition_scn <= loaded_scn) {
            Plan::RepairAhead
        } else {
            Plan::Behind
        }
    }

    /// A table that the destination refuses is that table's result, and does not end the round.
    async fn table(
        &mut self,
        definition: &TableDefinition,
        copy: &mut Copy,
        hold: &Hold,
        ahead_scn: Option<Scn>,
    ) -> Result<Outcome> {
        self.sides.database.define("SAVEPOINT verified").await?;
        let outcome = match self.compare(definition, copy, ahead_scn).await {
            Ok(outcome) => outcome,
            Err(error) if is_about_table(&error) => Outcome::NotCompared { cause: error.cause().to_owned() },
            Err(error) => return Err(error),
        };
        // This also removes the temporary tables, and frees their space.
        if !matches!(outcome, Outcome::Repaired(_)) {
            self.sides.database.define("ROLLBACK TO verified").await?;
        }
        self.sides.database.define("RELEASE verified").await?;
        if self.repairs {
            hold.confirm().await?;
            self.sides.database.commit().await?;
        }
        Ok(outcome)
    }

    async fn compare(
        &mut self,
        definition: &TableDefinition,
        copy: &mut Copy,
        ahead_scn: Option<Scn>,
    ) -> Result<Outcome> {
        let database = &mut self.sides.database;
        let target = Target::require(database, definition).await?;
        let comparison = Comparison::new(&target, definition, self.repairs);
        comparison.create_table(database).await?;
        let mut loader = Loader::begin(database, &comparison).await?;
        while let Some(lcr) = copy.next_row().await? {
            if let Some(row) = EncodedRow::read(&lcr)? {
                loader.add(&row).await?;
            }
        }
        let rows = loader.finish().await?;
        let differences = comparison.differences(database, rows, self.checks.most_rows_named).await?;
        tracing::info!("compared {rows} rows of {}", target.name);
        if differences.is_none() && ahead_scn.is_none() {
            return Ok(Outcome::Equal { rows });
        }
        if !self.repairs {
            return Ok(Outcome::Different(differences.unwrap_or_default()));
        }
        // Rows that are written without a column would look whole.
        for column in definition.columns.iter().filter(|column| is_captured(column)) {
            target.place(&column.name).map_err(|error| error.at("it cannot be repaired"))?;
        }
        if differences.is_some() {
            comparison.repair(database).await.map_err(|error| error.at("it cannot be repaired"))?;
        }
        comparison.drop_tables(database).await?;
        if let Some(scn) = ahead_scn
            && !self.sides.record_load(&stream_name(definition), scn).await?
        {
            return Ok(Outcome::Behind { cause: "apply has yet to write its first changes".to_owned() });
        }
        Ok(Outcome::Repaired(differences.unwrap_or_else(|| super::Differences { rows, ..Default::default() })))
    }
}

fn is_about_table(error: &Error) -> bool {
    matches!(
        error.reason(),
        Reason::TableMissing
            | Reason::ColumnMissing
            | Reason::DestinationRefused
            | Reason::ValueUnusable
            | Reason::ApplyConflict
            | Reason::DestinationDiffers
    )
}

/// The source's tables, each a definition and then its rows.
struct Copy {
    responses: TableCopy,
    /// What is left of the latest response.
    run: Bytes,
}

impl Copy {
    /// False at the end of the copy.
    async fn fill(&mut self) -> Result<bool> {
        while self.run.is_empty() {
            match self.responses.next_frame().await.map_err(failure)? {
                CopyFrame::Lcrs(run) => self.run = run,
                CopyFrame::Complete(_) => return Ok(false),
            }
        }
        Ok(true)
    }

    /// The next LCR, unless it is a definition.
    async fn next_row(&mut self) -> Result<Option<Bytes>> {
        if !self.fill().await? {
            return Ok(None);
        }
        let mut rest = self.run.clone();
        let lcr = client::split_lcr(&mut rest)?;
        if is_definition(&lcr) {
            return Ok(None);
        }
        self.run = rest;
        Ok(Some(lcr))
    }

    /// Passes over the rest of a table. Gives the next one's definition, and the SCN as of which it is copied.
    async fn next_table(&mut self) -> Result<Option<(TableDefinition, Scn)>> {
        while self.next_row().await?.is_some() {}
        if !self.fill().await? {
            return Ok(None);
        }
        let lcr = client::decode_lcr(&client::split_lcr(&mut self.run)?)?;
        match lcr.kind {
            Some(Kind::Table(definition)) => Ok(Some((definition, lcr.commit_scn))),
            _ => Err(crate::replicate::failure::broken_stream("an LCR has two kinds")),
        }
    }
}

fn is_definition(lcr: &[u8]) -> bool {
    const TABLE_FIELD: u32 = 15;
    crate::lcr::wire::fields(lcr).flatten().any(|field| field.number == TABLE_FIELD)
}
