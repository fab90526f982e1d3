//! The thread of an enabled capture: runs the source again and again until it is stopped, disabled or aborted.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread,
    time::{Duration, Instant},
};

use parking_lot::{Condvar, Mutex};

use super::{
    parameters,
    process::Capture,
    records::{self, capture_error},
    supervisor::{self, RunSupervisor, Tally},
};
use crate::{
    error::{Class, Error, IoContext, Reason, Result, contain},
    pipeline::{Output, Run, Window},
    proto::{CaptureStatus, Counters},
};

/// How long a run has to stop between batches, with a checkpoint, before it is stopped wherever it is.
const GRACE: Duration = Duration::from_secs(1);
const FIRST_RETRY: Duration = Duration::from_millis(250);
const LONGEST_RETRY: Duration = Duration::from_secs(10);

/// How others tell a capture's thread to stop, and learn that it has.
#[derive(Default)]
pub struct Control {
    asked: AtomicBool,
    /// The flag that the source and the queue watch.
    forced: Arc<AtomicBool>,
    ended: Mutex<bool>,
    changed: Condvar,
}

impl Control {
    pub fn is_asked(&self) -> bool {
        self.asked.load(Relaxed)
    }

    fn ask(&self) {
        let _no_missed_wake_up = self.ended.lock();
        self.asked.store(true, Relaxed);
        self.changed.notify_all();
    }

    fn wait_until(&self, deadline: Instant) {
        self.changed.wait_while_until(&mut self.ended.lock(), |ended| !*ended, deadline);
    }

    fn rest(&self, time: Duration) {
        self.changed.wait_while_for(&mut self.ended.lock(), |_| !self.is_asked(), time);
    }

    fn end(&self) {
        *self.ended.lock() = true;
        self.changed.notify_all();
    }
}

/// Stops captures all at once without changing their status, and waits for them, for no longer than `patience`.
pub fn halt(captures: &[Arc<Capture>], patience: Option<Duration>) {
    let began = Instant::now();
    let workers: Vec<_> =
        captures.iter().filter_map(|capture| Some((capture, capture.worker.lock().clone()?))).collect();
    for (capture, control) in &workers {
        control.ask();
        // Such a run will not come to the end of a batch by itself, and has nothing new for a checkpoint.
        let is_paused = capture.subscribers().is_ok_and(|subscribers| subscribers.queue().pause().is_some());
        if is_paused || !capture.live.lock().is_reading {
            control.forced.store(true, Relaxed);
        }
    }
    for (_, control) in &workers {
        control.wait_until(began + GRACE);
        control.forced.store(true, Relaxed);
    }
    for (_, control) in &workers {
        match patience {
            Some(patience) => control.wait_until(began + patience),
            None => control.changed.wait_while(&mut control.ended.lock(), |ended| !*ended),
        }
    }
}

impl Capture {
    pub(super) fn is_running(&self) -> bool {
        self.worker.lock().as_ref().is_some_and(|control| !*control.ended.lock())
    }

    /// Stops the thread without changing the status, and says whether there was one. The caller administers.
    pub(super) fn halt(self: &Arc<Self>) -> bool {
        let was_running = self.is_running();
        halt(std::slice::from_ref(self), None);
        was_running
    }

    /// Starts the thread if the capture is enabled and has none. The caller administers.
    pub(super) fn resume(self: &Arc<Self>) {
        if self.durable().record.status() != CaptureStatus::Enabled || self.is_running() {
            return;
        }
        let control = Arc::new(Control::default());
        {
            // Under this lock, a shutdown either finds the new thread or has been seen.
            let mut worker = self.worker.lock();
            if self.shared.closing.load(Relaxed) {
                return;
            }
            *worker = Some(Arc::clone(&control));
        }
        self.tell_subscribers();
        let (capture, theirs) = (Arc::clone(self), Arc::clone(&control));
        let spawned = thread::Builder::new().name(format!("CP{:02}", self.durable().record.number)).spawn(move || {
            let _span = tracing::info_span!("run", capture = capture.name).entered();
            if let Err(error) = contain(|| capture.work(&theirs)) {
                capture.retire(&error);
            }
            theirs.end();
        });
        if let Err(error) = spawned.doing(|| "start the capture's thread") {
            self.retire(&error);
            control.end();
        }
    }

    /// Runs `change` while the capture is not running, and goes on afterwards if it was. The caller administers.
    pub(super) fn while_halted<T>(self: &Arc<Self>, change: impl FnOnce() -> T) -> T {
        let was_running = self.halt();
        let outcome = change();
        if was_running {
            self.resume();
        }
        outcome
    }

    /// Returns when asked to, or with what ends the capture: a limit or a fault.
    fn work(self: &Arc<Self>, control: &Arc<Control>) -> Result<()> {
        let (mut tally, mut retry) = (Tally::new(), FIRST_RETRY);
        tracing::info!("started");
        while !control.is_asked() {
            let began = Instant::now();
            let outcome = contain(|| self.run(control, &mut tally));
            *self.edit().history = None;
            self.live.lock().is_reading = false;
            let error =
                outcome.err().unwrap_or_else(|| Error::new(Class::Unavailable, Reason::LogEnded, "the log ended"));
            let parameters = self.durable().record.parameters.clone();
            match error.class() {
                Class::Halted if error.reason() == Reason::MaximumScn => return Err(error),
                Class::Halted if supervisor::is_run_limit(&error) && parameters.disable_on_limit => return Err(error),
                Class::Halted if supervisor::is_run_limit(&error) => tally = Tally::new(),
                Class::Halted if control.is_asked() => {}
                Class::Halted | Class::Unavailable | Class::DiskFull => {
                    if parameters.disable_on_limit {
                        tally.check(&parameters, 0)?;
                    }
                    retry = if began.elapsed() > LONGEST_RETRY * 3 { FIRST_RETRY } else { retry };
                    tracing::warn!(reason = %error.reason(), "trying again in {retry:?}: {error}");
                    self.live.lock().trouble = Some((error.class(), capture_error(&error)));
                    control.rest(retry);
                    retry = (retry * 2).min(LONGEST_RETRY);
                }
                _ => return Err(error),
            }
        }
        self.live.lock().trouble = None;
        tracing::info!("stopped");
        Ok(())
    }

    /// One call of the source. Whatever its outcome, all that it enqueued is durable when this returns.
    fn run(self: &Arc<Self>, control: &Arc<Control>, tally: &mut Tally) -> Result<()> {
        // What kept the queue from opening, such as a full disk, may have passed.
        if self.subscribers().is_err() {
            self.open_queue();
        }
        let (source, subscribers) = (self.source()?, self.subscribers()?);
        let (queue, checkpoint) = (subscribers.queue(), self.shared.store.checkpoint(&self.id)?);
        let (durable, rules) = {
            let mut edit = self.edit();
            let history = Arc::new(edit.rules.history(self.settled_scn(&edit)?));
            *edit.history = Some(Arc::clone(&history));
            (self.durable(), history)
        };
        let (start_scn, parameters) = (durable.record.start_scn, parameters::with_defaults(&durable.record.parameters));
        queue.set_max_bytes(parameters.max_queue_bytes);
        let checkpoint_end = checkpoint.as_ref().map_or(0, |checkpoint| checkpoint.queue_end);
        let (sink, syncer) = queue.start_writing(checkpoint_end, Arc::clone(&control.forced))?;

        let (end, database) = (queue.end(), source.database());
        // A run that another follows at once may as well end at a checkpoint, so the output need not watch it.
        let message_limit = parameters::limit(parameters.message_limit).filter(|_| parameters.disable_on_limit);
        let window = Window {
            after: end.position,
            after_scn: end.commit_scn,
            start_scn,
            maximum_scn: parameters::limit(parameters.maximum_scn),
            message_limit: message_limit.map(|limit| limit.saturating_sub(tally.enqueued)),
            skipped_transactions: parameters.skipped_transactions.iter().cloned().collect(),
        };
        let mut output = Output::new(sink, &database.name, database.position_width, window);
        let run = Run {
            capture_id: self.id.clone(),
            parallelism: parameters.parallelism as usize,
            start_scn,
            checkpoint: checkpoint.map(|checkpoint| checkpoint.state),
            rules,
            tolerance: parameters::tolerance(&parameters),
            budget: Arc::clone(&self.shared.budget),
            stop: Arc::clone(&control.forced),
        };
        self.live.lock().run_start_time = Some(records::now());

        let mut supervisor = RunSupervisor::new(self, control, &syncer, *tally, &run, end.commit_scn);
        let outcome = contain(|| {
            supervisor.open_stream(&*source, &durable, &mut output)?;
            source.run(run, &mut output, &mut supervisor)
        });
        let counters = supervisor.totals(&output);
        let flushed = output.abandon().and_then(|()| output.flush());
        tally.enqueued += output.counters.enqueued;
        drop(output);
        let finished = syncer.finish();
        self.live.lock().counters = Counters { spilled_bytes: 0, ..counters };
        // A fault matters more than the halt that it came with, and a limit is not reached until it is durable.
        let errors = [flushed, finished, outcome].into_iter().filter_map(Result::err);
        errors.min_by_key(|error| error.class() == Class::Halted).map_or(Ok(()), Err)
    }

    /// Disables the capture at a limit, or aborts it.
    fn retire(&self, error: &Error) {
        let mut edit = self.edit();
        *edit.history = None;
        if error.class() == Class::Halted {
            tracing::info!(reason = %error.reason(), "disabled: {error}");
            edit.record.disable(error.cause());
        } else {
            tracing::error!(reason = %error.reason(), "aborted: {error}");
            edit.record.change_status(CaptureStatus::Aborted);
            edit.record.error = Some(capture_error(error));
        }
        if let Err(failure) = edit.commit() {
            // After a restart it runs again, and comes to the same end.
            tracing::error!("its status could not be stored: {failure}");
            edit.show();
        }
        drop(edit);
        self.live.lock().trouble = None;
        self.tell_subscribers();
    }
}
