//! Looks, on a connection of its own, for what the stream cannot show: retained WAL, tampering, and tables that no
//! trigger has seen.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::{Condvar, Mutex};
use postgres_protocol::escape::escape_literal;

use super::feedback::Feedback;
use crate::{
    error::{Error, Reason, Result},
    lcr::Scn,
    pgclient::{connection::Connection, failure::unavailable, silence::WaitingFor},
    pipeline::Run,
    postgres::{
        check,
        gap::{self, Gap},
        publication::Publications,
        retention::SlotReadings,
        schema::{self, Format},
        server::log_end,
        setup,
        slot::Slot,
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
    /// A table is waiting to be published.
    needs_survey: bool,
    is_over: bool,
}

pub struct Watch<'a> {
    run: &'a Run,
    publications: &'a Publications,
    readings: &'a SlotReadings,
    pub findings: Mutex<Findings>,
    pub stream_waits_for: WaitingFor,
    pub watch_waits_for: WaitingFor,
    /// The stream names the capture's pool of publications.
    pub reads_pool: bool,
    ended: Condvar,
}

impl<'a> Watch<'a> {
    pub fn new(run: &'a Run, publications: &'a Publications, readings: &'a SlotReadings) -> Self {
        Self {
            run,
            publications,
            readings,
            findings: Mutex::default(),
            stream_waits_for: WaitingFor::default(),
            watch_waits_for: WaitingFor::default(),
            reads_pool: true,
            ended: Condvar::new(),
        }
    }

    pub fn end(&self) {
        self.findings.lock().is_over = true;
        self.ended.notify_one();
    }

    pub fn ask_for_survey(&self) {
        self.findings.lock().needs_survey = true;
    }

    /// A warning, while the watch's own connection is silent.
    pub fn obstacle(&self) -> Option<String> {
        let waiting_for = self.watch_waits_for.lock();
        (!waiting_for.is_empty()).then(|| format!("the checks of the slot and the publications wait for {waiting_for}"))
    }

    pub fn keep_looking(&self, mut connection: Connection, feedback: &Feedback) {
        let mut last_survey = Instant::now();
        let mut survey_took = Duration::ZERO;
        let mut surveyed: Option<Arc<Rules>> = None;
        loop {
            let rules = self.run.rules.read_up_to(0).last().map(|version| Arc::clone(&version.rules));
            let are_new = rules.as_ref().map(Arc::as_ptr) != surveyed.as_ref().map(Arc::as_ptr);
            // A survey reads every table's catalog entry, so it gets a fixed small share of the server's time.
            let pause = match self.findings.lock().needs_survey {
                true => survey_took * 5,
                false => (survey_took * 100).clamp(2 * INTERVAL, 300 * INTERVAL),
            };
            let mut outcome = self.look(&mut connection).and_then(|()| self.await_pool(&mut connection, feedback));
            if let Some(rules) = rules
                && outcome.is_ok()
                && (are_new || last_survey.elapsed() >= pause)
            {
                let began = Instant::now();
                outcome = self.survey(&mut connection, &rules).or_else(|error| self.tolerate(error));
                survey_took = began.elapsed();
                last_survey = Instant::now();
                surveyed = Some(rules);
            }
            let mut findings = self.findings.lock();
            // The connection has reported the wait for a lock, and the stream is none the worse for it.
            if let Err(error) = outcome
                && error.reason() != Reason::PostgresLockTimeout
            {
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
        let slot = Slot::read(connection, &self.run.capture_id)?;
        let end = log_end(connection)?;
        self.readings.note(&self.run.capture_id, &slot);
        if check::was_disturbed(connection, &self.run.capture_id)? {
            if !self.run.tolerance.skip_unsupported {
                return Err(check::disturbance(check::DISTURBED));
            }
            connection.query(&format!("SELECT tailrace.reseal({})", escape_literal(&self.run.capture_id)))?;
        }
        self.findings.lock().log_end = end;
        Ok(())
    }

    /// After an upgrade of the schema, ends the run as soon as the next one can name the pool.
    fn await_pool(&self, connection: &mut Connection, feedback: &Feedback) -> Result<()> {
        if !self.reads_pool
            && let Some(since) = setup::pool_since(connection, &self.run.capture_id)?
            && feedback.confirmed() >= since
        {
            return Err(unavailable("the stream is opened again, to read the publications that the upgrade has added"));
        }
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
        self.findings.lock().needs_survey = false;
        if !self.publications.repair(connection, rules, &self.run.tolerance)? {
            self.ask_for_survey();
        }
        let gaps = gap::find(connection, rules, &self.run.tolerance)?;
        let mut warnings: Vec<_> = gaps.iter().take(MOST_WARNINGS).map(Gap::warning).collect();
        if gaps.len() > MOST_WARNINGS {
            warnings.push(format!(
                "{} more tables are like these; `tailrace check` lists them",
                gaps.len() - MOST_WARNINGS
            ));
        }
        match Format::read(connection)? {
            Format::WithoutPool => warnings.push(schema::OUTDATED.to_owned()),
            Format::Current => drop(connection.query("SELECT tailrace.drop_format_1()")?),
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
