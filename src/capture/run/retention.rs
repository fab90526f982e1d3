//! Measures the log that each capture keeps in its database, whether or not the capture is running.
//!
//! Each measurement has a thread of its own, so a database that hangs holds up no status and no other capture.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use crate::{
    capture::handle::Capture,
    error::{Class, Result, contain},
    pipeline::RetainedLog,
    threads,
};

const INTERVAL: Duration = Duration::from_secs(5);
/// A refused login is a line in the database's log each time.
const INTERVAL_AFTER_REFUSAL: Duration = Duration::from_secs(60);

pub fn measure_if_due(capture: &Arc<Capture>) {
    let mut retention = capture.retention.lock();
    let is_early = retention.not_before.is_some_and(|time| Instant::now() < time);
    if !capture.source.dialect().spec().retains_log || retention.is_measuring || is_early {
        return;
    }
    retention.is_measuring = true;
    drop(retention);
    let measured = Arc::clone(capture);
    if let Err(error) = threads::spawn("retention", move || record(&measured, contain(|| measure(&measured)))) {
        record(capture, Err(error));
    }
}

fn measure(capture: &Capture) -> Result<RetainedLog> {
    capture.source()?.slots().map_or(Ok(RetainedLog::default()), |slots| slots.retained_log(&capture.id))
}

fn record(capture: &Capture, outcome: Result<RetainedLog>) {
    let mut retention = capture.retention.lock();
    let is_refused = outcome.as_ref().is_err_and(|error| error.class() != Class::Unavailable);
    retention.not_before = Some(Instant::now() + if is_refused { INTERVAL_AFTER_REFUSAL } else { INTERVAL });
    retention.is_measuring = false;
    retention.failure = outcome.as_ref().err().cloned();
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
