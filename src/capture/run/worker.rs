//! The thread of an enabled capture: runs the source again and again until it is stopped, disabled or aborted.

use std::{sync::Arc, time::Duration};

use backon::{BackoffBuilder, ExponentialBuilder};

use super::supervisor::{self, LimitUsage, RunSupervisor};
use crate::{
    capture::{
        handle::Capture,
        live::Control,
        state::{capture_error, parameters, records},
    },
    error::{Class, Error, Reason, Result, contain},
    pipeline::{Output, Run, Window},
    proto::{CaptureStatus, Counters},
    threads,
};

const FIRST_RETRY: Duration = Duration::from_millis(250);
const LONGEST_RETRY: Duration = Duration::from_secs(10);
/// After a run that lasted this long, the retries begin again with the shortest wait.
const HEALTHY_RUN: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Worker {
    pub capture: Arc<Capture>,
    pub control: Arc<Control>,
}

impl Worker {
    pub fn spawn(self) {
        let worker = self.clone();
        let spawned = threads::spawn(&self.capture.durable().record.process_name(), move || {
            let _span = tracing::info_span!("run", capture = worker.capture.name).entered();
            worker.finish(contain(|| worker.work()));
        });
        if let Err(error) = spawned {
            self.finish(Err(error));
        }
    }

    fn finish(&self, outcome: Result<()>) {
        if let Err(error) = outcome {
            self.retire(&error);
        }
        self.control.end();
    }

    /// Returns when asked to, or with what ends the capture: a limit or a fault.
    fn work(&self) -> Result<()> {
        let Self { capture, control } = self;
        let mut usage = LimitUsage::new();
        let backoff =
            ExponentialBuilder::new().with_min_delay(FIRST_RETRY).with_max_delay(LONGEST_RETRY).without_max_times();
        let mut delays = backoff.build();
        tracing::info!("started");
        while !control.is_asked() {
            let began = threads::now();
            let outcome = contain(|| self.run(&mut usage));
            *capture.edit().history = None;
            capture.live.lock().is_reading = false;
            let error =
                outcome.err().unwrap_or_else(|| Error::new(Class::Unavailable, Reason::LogEnded, "the log ended"));
            let parameters = capture.durable().record.parameters.clone();
            match error.class() {
                Class::Halted if error.reason() == Reason::MaximumScn => return Err(error),
                Class::Halted if supervisor::is_run_limit(&error) && parameters.disable_on_limit => return Err(error),
                Class::Halted if supervisor::is_run_limit(&error) => usage = LimitUsage::new(),
                Class::Halted if control.is_asked() => {}
                Class::Halted | Class::Unavailable | Class::DiskFull => {
                    if parameters.disable_on_limit {
                        usage.check(&parameters, 0)?;
                    }
                    if threads::since(began) > HEALTHY_RUN {
                        delays = backoff.build();
                    }
                    let retry = delays.next().unwrap_or(LONGEST_RETRY);
                    tracing::warn!(reason = %error.reason(), "trying again in {retry:?}: {error}");
                    capture.live.lock().trouble = Some((error.class(), capture_error(&error)));
                    control.sleep(retry);
                }
                _ => return Err(error),
            }
        }
        capture.live.lock().trouble = None;
        tracing::info!("stopped");
        Ok(())
    }

    /// One call of the source. Whatever its outcome, all that it enqueued is durable when this returns.
    fn run(&self, usage: &mut LimitUsage) -> Result<()> {
        let Self { capture, control } = self;
        // What kept the queue from opening, such as a full disk, may have passed.
        if capture.subscribers().is_err() {
            capture.open_queue();
        }
        let source = capture.source()?;
        let subscribers = capture.subscribers()?;
        let queue = subscribers.queue();
        let checkpoint = capture.environment.store.checkpoint(&capture.id)?;
        let (durable, rules) = {
            let mut edit = capture.edit();
            let history = Arc::new(edit.rules.history(capture.settled_scn(&edit)?));
            *edit.history = Some(Arc::clone(&history));
            (capture.durable(), history)
        };
        let start_scn = durable.record.start_scn;
        let parameters = parameters::with_defaults(&durable.record.parameters);
        queue.set_max_bytes(parameters.max_queue_bytes);
        let checkpoint_end = checkpoint.as_ref().map_or(0, |checkpoint| checkpoint.queue_end);
        let (sink, syncer) = queue.start_writing(checkpoint_end, Arc::clone(&control.forced))?;

        let end = queue.end();
        let database = source.database();
        // Without disable_on_limit another run follows at once, so this one may pass the limit until a checkpoint.
        let message_limit = parameters::limit(parameters.message_limit).filter(|_| parameters.disable_on_limit);
        let window = Window {
            after: end.position,
            after_scn: end.commit_scn,
            prepared_scn: durable.preparations.latest_scn(),
            start_scn,
            maximum_scn: parameters::limit(parameters.maximum_scn),
            message_limit: message_limit.map(|limit| limit.saturating_sub(usage.enqueued)),
            skipped_transactions: parameters.skipped_transactions.iter().cloned().collect(),
        };
        let mut output = Output::new(sink, &database.name, database.position_width, window);
        let run = Run {
            capture_id: capture.id.clone(),
            parallelism: parameters.parallelism as usize,
            start_scn,
            checkpoint: checkpoint.map(|checkpoint| checkpoint.state),
            rules,
            tolerance: parameters::tolerance(&parameters),
            budget: Arc::clone(&capture.environment.budget),
            stop: Arc::clone(&control.forced),
        };
        capture.live.lock().run_start_time = Some(records::now());

        let mut supervisor = RunSupervisor::new(capture, control, &syncer, *usage, &run, end.commit_scn);
        let outcome = contain(|| {
            supervisor.open_stream(&*source, &durable, &mut output)?;
            source.run(run, &mut output, &mut supervisor)
        });
        let counters = supervisor.totals(&output);
        let flushed = output.abandon().and_then(|()| output.flush());
        usage.enqueued += output.counters.enqueued;
        drop(output);
        let finished = syncer.finish();
        capture.live.lock().counters = Counters { spilled_bytes: 0, ..counters };
        // A fault matters more than the halt that it came with, and a limit is not reached until it is durable.
        let errors = [flushed, finished, outcome].into_iter().filter_map(Result::err);
        errors.min_by_key(|error| error.class() == Class::Halted).map_or(Ok(()), Err)
    }

    /// Disables the capture at a limit, or aborts it.
    fn retire(&self, error: &Error) {
        let Self { capture, .. } = self;
        let mut edit = capture.edit();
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
        capture.live.lock().trouble = None;
        capture.tell_subscribers();
    }
}
