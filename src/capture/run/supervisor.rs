//! What happens between a run's batches: limits, prepares, reports and checkpoints.
//!
//! Nothing here waits for the disk. Whatever has to be stored or shown is handed to the queue's syncer, which does it
//! once the LCRs before it are durable.

use std::{sync::Arc, time::Instant};

use prost::Message;

use crate::{
    capture::{
        handle::Capture,
        live::Control,
        state::{CheckpointSummary, Durable, PROGRESS, PreparationRecord, parameters},
    },
    error::{Class, Error, Reason, Result},
    lcr::{self, Scn},
    pipeline::{Checkpoint, Output, Progress, Run, Source, Supervisor, add_counters},
    proto::{CaptureParameters, Counters, NoticeKind, PreparationState, ReadProgress, TableDefinition, lcr::Kind},
    queue::{End, Syncer},
    rules::Catalog,
    threads,
};

/// What counts against `time_limit` and `message_limit`. It carries over when a run is retried.
#[derive(Clone, Copy)]
pub struct LimitUsage {
    since: Instant,
    pub enqueued: u64,
}

impl LimitUsage {
    pub fn new() -> Self {
        Self { since: threads::now(), enqueued: 0 }
    }

    /// Halts at either limit. `enqueued` is what the present run adds.
    pub fn check(&self, parameters: &CaptureParameters, enqueued: u64) -> Result<()> {
        if let Some(limit) = parameters::time_limit(parameters).filter(|limit| threads::since(self.since) >= *limit) {
            return Err(Error::new(Class::Halted, Reason::TimeLimit, format!("reached time_limit {limit:?}")));
        }
        match parameters::limit(parameters.message_limit).filter(|limit| self.enqueued + enqueued >= *limit) {
            Some(limit) => {
                Err(Error::new(Class::Halted, Reason::MessageLimit, format!("reached message_limit {limit}")))
            }
            None => Ok(()),
        }
    }
}

pub fn is_run_limit(error: &Error) -> bool {
    matches!(error.reason(), Reason::TimeLimit | Reason::MessageLimit)
}

pub struct RunSupervisor<'a> {
    capture: &'a Arc<Capture>,
    control: &'a Control,
    syncer: &'a Syncer,
    parameters: CaptureParameters,
    usage: LimitUsage,
    earlier_counters: Counters,
    /// The commit SCN at the queue's end when the run began. Below it, the run is only reading again.
    queued_scn: Scn,
    /// The checkpoint's SCN when the run began.
    resumed_scn: Scn,
    /// The state and the SCN of the latest checkpoint.
    stored: Option<(Vec<u8>, Scn)>,
    next_report: Instant,
    next_checkpoint: Instant,
}

/// What is to be stored and shown once the LCRs before it are durable.
#[derive(Default)]
struct Milestone {
    report: Option<(ReadProgress, Counters)>,
    checkpoint: Option<Checkpoint>,
    when_durable: Option<Box<dyn FnOnce() + Send>>,
    prepared: Vec<PreparationRecord>,
    start_announced: bool,
}

impl<'a> RunSupervisor<'a> {
    pub fn new(
        capture: &'a Arc<Capture>,
        control: &'a Control,
        syncer: &'a Syncer,
        usage: LimitUsage,
        run: &Run,
        queued_scn: Scn,
    ) -> Self {
        let durable = capture.durable();
        let now = threads::now();
        let resumed_scn = durable.checkpoint.as_ref().map_or(0, |checkpoint| checkpoint.scanned_scn);
        Self {
            capture,
            control,
            syncer,
            parameters: durable.record.parameters.clone(),
            usage,
            earlier_counters: capture.live.lock().counters,
            queued_scn,
            resumed_scn,
            stored: run.checkpoint.clone().map(|state| (state, resumed_scn)),
            next_report: now,
            next_checkpoint: now,
        }
    }

    /// Sends what has to come before any change of this run.
    pub fn open_stream(&self, source: &dyn Source, durable: &Durable, output: &mut Output) -> Result<()> {
        let start_scn = durable.record.start_scn;
        let mut milestone = Milestone::default();
        if let Some(before) = durable.record.start_moved_from {
            let message = format!(
                "the start SCN was moved from {before} to {start_scn}: commits below it that have not been sent by \
                 now never will be. If any matter, copy the tables again"
            );
            output.announce(start_scn, lcr::notice(NoticeKind::StartMoved, "", "", message))?;
            milestone.start_announced = true;
        }
        let due: Vec<_> = durable.preparations.pending().filter(|record| record.from_start).collect();
        if !due.is_empty() {
            milestone.prepared = announce(&due, start_scn, &*source.catalog(Some(start_scn))?, durable, output)?;
        }
        output.flush()?;
        self.hand_over(milestone)
    }

    /// The counters since the capture was started.
    pub fn totals(&self, output: &Output) -> Counters {
        let mut totals = output.counters;
        add_counters(&mut totals, &self.earlier_counters);
        totals
    }

    /// Why the run should end here, if it should.
    fn check_end(&self, scanned_scn: Scn, output: &Output) -> Result<()> {
        if self.control.is_asked() {
            return Err(Error::stopped());
        }
        output.check_limits(scanned_scn.saturating_add(1))?;
        // A run that restarts at its limit must pass the checkpoint that it resumed from, or the capture would not advance.
        if self.parameters.disable_on_limit || scanned_scn > self.resumed_scn {
            self.usage.check(&self.parameters, output.counters.enqueued)?;
        }
        Ok(())
    }

    /// The prepares that no older transaction holds up any more.
    fn due<'d>(&self, durable: &'d Durable, report: &ReadProgress, scanned_scn: Scn) -> Vec<&'d PreparationRecord> {
        let oldest_begin = report.oldest_transaction.as_ref().map(|oldest| oldest.begin_scn);
        let is_due = |record: &&PreparationRecord| {
            scanned_scn >= record.request_scn.max(self.queued_scn)
                && oldest_begin.is_none_or(|begin| begin > record.request_scn)
        };
        durable.preparations.pending().filter(is_due).collect()
    }

    /// Adds a checkpoint to `milestone`, unless nothing has moved since the last. False if the source has none.
    fn take_checkpoint(&mut self, progress: &mut dyn Progress, milestone: &mut Milestone) -> bool {
        let Some(mut checkpoint) = progress.checkpoint() else { return false };
        self.next_checkpoint = threads::now() + self.capture.environment.checkpoint_every;
        milestone.when_durable = checkpoint.when_durable.take();
        let is_same = |(state, scn): &(Vec<u8>, Scn)| *state == checkpoint.state && *scn == checkpoint.scanned_scn;
        if !self.stored.as_ref().is_some_and(is_same) || !checkpoint.source_writes.is_empty() {
            self.stored = Some((checkpoint.state.clone(), checkpoint.scanned_scn));
            milestone.checkpoint = Some(checkpoint);
        }
        true
    }

    fn hand_over(&self, mut milestone: Milestone) -> Result<()> {
        let capture = Arc::clone(self.capture);
        self.syncer.when_durable(move |end| milestone.reach(&capture, end))
    }
}

impl Supervisor for RunSupervisor<'_> {
    fn between_batches(&mut self, progress: &mut dyn Progress, output: &mut Output) -> Result<()> {
        output.flush()?;
        let scanned_scn = progress.scanned_scn();
        let now = threads::now();
        let is_between_transactions = !output.in_transaction();
        self.capture.live.lock().last_batch = Some(now);
        self.syncer.scanned(scanned_scn)?;
        let end = if is_between_transactions { self.check_end(scanned_scn, output) } else { Ok(()) };
        if end.is_ok() && (now < self.next_report || self.syncer.pending_jobs() > 0) {
            return Ok(());
        }
        self.next_report = now + self.capture.environment.report_every;
        // A pending job may hold prepares that are announced and not yet stored, which must not be announced twice.
        let may_prepare = is_between_transactions && self.syncer.pending_jobs() == 0;
        let durable = self.capture.durable();
        let report = progress.report();
        let mut milestone = Milestone::default();
        let due = if may_prepare { self.due(&durable, &report, scanned_scn) } else { Vec::new() };
        let wants_checkpoint = end.is_err() || now >= self.next_checkpoint || !due.is_empty();
        let has_checkpoint = wants_checkpoint && self.take_checkpoint(progress, &mut milestone);
        // A source without a checkpoint to give is reading its log again, and its dictionary is behind its SCN.
        let start_scn = durable.record.start_scn;
        if !due.is_empty() && (has_checkpoint || scanned_scn < start_scn) {
            let catalog = match scanned_scn < start_scn {
                true => self.capture.source()?.catalog(Some(start_scn))?,
                false => progress.catalog()?,
            };
            milestone.prepared = announce(&due, scanned_scn.max(start_scn), &*catalog, &durable, output)?;
            output.flush()?;
        }
        milestone.report = Some((report, self.totals(output)));
        self.hand_over(milestone)?;
        end
    }
}

impl Milestone {
    /// Runs again if it finds the disk full.
    fn reach(&mut self, capture: &Capture, end: &End) -> Result<()> {
        if self.checkpoint.is_some() || !self.prepared.is_empty() || self.start_announced {
            self.store(capture, end)?;
        }
        if let Some(release_log) = self.when_durable.take() {
            release_log();
        }
        if let Some((progress, counters)) = self.report.take() {
            let mut live = capture.live.lock();
            live.progress = Some(progress);
            live.counters = counters;
            live.is_reading = true;
            live.trouble = None;
        }
        Ok(())
    }

    fn store(&self, capture: &Capture, end: &End) -> Result<()> {
        let mut edit = capture.edit();
        for record in &self.prepared {
            edit.next.preparations.finish(record, &mut edit.batch);
        }
        if self.start_announced {
            edit.record.start_moved_from = None;
        }
        let (Some(checkpoint), Some((progress, _))) = (&self.checkpoint, &self.report) else { return edit.commit() };
        let Checkpoint { scanned_scn, needed_scn, .. } = *checkpoint;
        edit.batch.put_checkpoint(&capture.id, &capture.source.id, checkpoint, end.offset);
        edit.batch.put(PROGRESS, &capture.id, progress.encode_to_vec());
        edit.next.rules.forget_below(needed_scn, &mut edit.batch);
        edit.checkpoint = Some(CheckpointSummary { scanned_scn, needed_scn, progress: progress.clone() });
        edit.commit()?;
        if let Some(history) = &*edit.history {
            history.forget_below(needed_scn);
        }
        Ok(())
    }
}

/// Sends the definitions of the captured tables that `due` cover, and returns them as ready at `scn`.
fn announce(
    due: &[&PreparationRecord],
    scn: Scn,
    catalog: &dyn Catalog,
    durable: &Durable,
    output: &mut Output,
) -> Result<Vec<PreparationRecord>> {
    let mut ready = Vec::new();
    for &record in due {
        let prepared_scn = record.prepared_scn.max(scn);
        for table in catalog.definitions(record.scope().names(catalog)) {
            let covering = durable.preparations.covering(&table.object_owner, &table.object_name);
            let plan = durable.rules.compiled().plan(&table);
            if covering.is_some_and(|covering| covering.serial == record.serial) && plan.captures() {
                output.announce(scn, Kind::Table(TableDefinition { prepared_scn, ..plan.definition(&table) }))?;
            }
        }
        ready.push(PreparationRecord { state: PreparationState::Ready.into(), prepared_scn, ..record.clone() });
    }
    Ok(ready)
}
