//! Measures the log that each capture keeps in its database, whether or not the capture is running.
//!
//! Each measurement has a thread of its own, so a database that hangs holds up no status and no other capture.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    thread,
    time::{Duration, Instant},
};

use super::{Capture, Service};
use crate::{
    error::{Class, Error, IoContext, Result, contain},
    pipeline::RetainedLog,
    proto::ReadProgress,
};

const TICK: Duration = Duration::from_secs(1);
const INTERVAL: Duration = Duration::from_secs(5);
/// A refused login is a line in the database's log each time.
const INTERVAL_AFTER_REFUSAL: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Retention {
    latest: RetainedLog,
    /// Why the latest attempt to measure failed.
    failure: Option<Error>,
    is_measuring: bool,
    not_before: Option<Instant>,
}

impl Retention {
    pub fn add_to(&self, progress: &mut ReadProgress) {
        progress.retained_log_bytes = self.latest.bytes;
        let failure = self.failure.as_ref().map(|error| match error.class() {
            Class::DataLoss => error.to_string(),
            _ => format!("the WAL that the capture's slot keeps cannot be measured, and may be growing: {error}"),
        });
        progress.warnings.splice(..0, self.latest.warning.clone().into_iter().chain(failure));
    }

    /// True if a measurement is due, which the caller then owes.
    fn claim(&mut self) -> bool {
        let is_due = !self.is_measuring && self.not_before.is_none_or(|time| time <= Instant::now());
        self.is_measuring |= is_due;
        is_due
    }
}

pub fn start(service: &Arc<Service>) -> Result<()> {
    let service = Arc::downgrade(service);
    let work = move || {
        while let Some(service) = service.upgrade().filter(|service| !service.shared.closing.load(Relaxed)) {
            for capture in service.registry.captures() {
                if capture.source.dialect().spec().retains_log && capture.retention.lock().claim() {
                    measure(&capture);
                }
            }
            drop(service);
            thread::sleep(TICK);
        }
    };
    spawn(work)
}

fn spawn(work: impl FnOnce() + Send + 'static) -> Result<()> {
    thread::Builder::new().name("retention".to_owned()).spawn(work).map(drop).doing(|| "start a thread")
}

fn measure(capture: &Arc<Capture>) {
    let theirs = Arc::clone(capture);
    let retained_log = |capture: &Capture| {
        capture.source()?.slots().map_or(Ok(RetainedLog::default()), |slots| slots.retained_log(&capture.id))
    };
    if let Err(error) = spawn(move || record(&theirs, contain(|| retained_log(&theirs)))) {
        record(capture, Err(error));
    }
}

fn record(capture: &Capture, outcome: Result<RetainedLog>) {
    let mut retention = capture.retention.lock();
    let is_refused = outcome.as_ref().is_err_and(|error| error.class() != Class::Unavailable);
    retention.not_before = Some(Instant::now() + if is_refused { INTERVAL_AFTER_REFUSAL } else { INTERVAL });
    (retention.is_measuring, retention.failure) = (false, outcome.as_ref().err().cloned());
    let was_warned = retention.latest.warning.is_some();
    match outcome {
        Ok(measured) => retention.latest = measured,
        // The slot is lost, so it keeps nothing.
        Err(error) if error.class() == Class::DataLoss => retention.latest = RetainedLog::default(),
        // The last figure stands, so that an alert on it does not end because the database is out of reach.
        Err(_) => {}
    }
    let news = retention.latest.warning.clone().filter(|_| !was_warned);
    drop(retention);
    if let Some(warning) = news {
        tracing::warn!(capture = capture.name, "{warning}");
    }
}
