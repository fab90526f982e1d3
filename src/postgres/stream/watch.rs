//! Looks, on a connection of its own, for what the stream cannot show: retained WAL, tampering, and tables that no
//! trigger has seen.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::{Condvar, Mutex};
use postgres_protocol::escape::escape_literal;

use crate::{
    error::{Error, Reason, Result},
    lcr::Scn,
    pgclient::connection::Connection,
    pipeline::Run,
    postgres::{
        check::{self, Gap, Slot},
        publication::Publications,
        retention::Sightings,
        server::log_end,
    },
    rules::Rules,
};

const INTERVAL: Duration = Duration::from_secs(1);
const MOST_WARNINGS: usize = 20;

#[derive(Default)]
pub struct Findings {
    pub log_end: Scn,
    pub table_warnings: Vec<String>,
    /// Ends the run, once the log has been read up to the LSN.
    pub verdict: Option<(Scn, Error)>,
    is_over: bool,
}

pub struct Watch<'a> {
    run: &'a Run,
    publications: &'a Publications,
    sightings: &'a Sightings,
    pub findings: Mutex<Findings>,
    ended: Condvar,
}

impl<'a> Watch<'a> {
    pub fn new(run: &'a Run, publications: &'a Publications, sightings: &'a Sightings) -> Self {
        Self { run, publications, sightings, findings: Mutex::default(), ended: Condvar::new() }
    }

    pub fn end(&self) {
        self.findings.lock().is_over = true;
        self.ended.notify_one();
    }

    pub fn keep_looking(&self, mut connection: Connection) {
        let mut next_survey = Instant::now();
        let mut surveyed: Option<Arc<Rules>> = None;
        loop {
            let rules = self.run.rules.read_up_to(0).last().map(|version| Arc::clone(&version.rules));
            let are_new = rules.as_ref().map(Arc::as_ptr) != surveyed.as_ref().map(Arc::as_ptr);
            let mut outcome = self.look(&mut connection);
            if let Some(rules) = rules.filter(|_| outcome.is_ok() && (are_new || Instant::now() >= next_survey)) {
                let began = Instant::now();
                outcome = self.survey(&mut connection, &rules).or_else(|error| self.tolerate(error));
                // It reads every table's catalog entry, so it gets a fixed small share of the server's time.
                next_survey = Instant::now() + (began.elapsed() * 100).clamp(2 * INTERVAL, 300 * INTERVAL);
                surveyed = Some(rules);
            }
            let mut findings = self.findings.lock();
            if let Err(error) = outcome {
                findings.verdict = Some((0, error));
                return;
            }
            if !findings.is_over {
                self.ended.wait_for(&mut findings, INTERVAL);
            }
            if findings.is_over {
                return;
            }
        }
    }

    pub fn look(&self, connection: &mut Connection) -> Result<()> {
        let (slot, end) = (Slot::read(connection, &self.run.capture_id)?, log_end(connection)?);
        self.sightings.note(&self.run.capture_id, &slot);
        if check::was_disturbed(connection, &self.run.capture_id)? {
            if !self.run.tolerance.skip_unsupported {
                return Err(check::disturbance(check::DISTURBED));
            }
            connection.query(&format!("SELECT tailrace.reseal({})", escape_literal(&self.run.capture_id)))?;
        }
        self.findings.lock().log_end = end;
        Ok(())
    }

    /// DDL at the wrong moment can fail a survey, and the next one will do as well.
    fn tolerate(&self, error: Error) -> Result<()> {
        if error.reason() == Reason::PostgresUnavailable {
            return Err(error);
        }
        self.findings.lock().table_warnings = vec![format!("the publications could not be checked: {error}")];
        Ok(())
    }

    fn survey(&self, connection: &mut Connection, rules: &Rules) -> Result<()> {
        self.publications.repair(connection, rules)?;
        let gaps = check::gaps(connection, rules, &self.run.tolerance)?;
        let mut warnings: Vec<_> = gaps.iter().take(MOST_WARNINGS).map(Gap::warning).collect();
        if gaps.len() > MOST_WARNINGS {
            warnings.push(format!(
                "{} more tables are like these; `tailrace check` lists them",
                gaps.len() - MOST_WARNINGS
            ));
        }
        self.findings.lock().table_warnings = warnings;

        // Only the server's statistics tell that changes which the log lacks have really been made.
        for gap in gaps.iter().filter(|gap| gap.is_keyless() && !self.run.tolerance.keyless_inserts_only) {
            let changes =
                format!("SELECT pg_stat_get_tuples_updated({0}) + pg_stat_get_tuples_deleted({0}) > 0", gap.leaf.id);
            if connection.row(&changes)?.is_true(0) {
                let end = log_end(connection)?;
                self.findings.lock().verdict.get_or_insert((end, gap.abort()));
            }
        }
        Ok(())
    }
}
