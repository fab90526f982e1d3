//! What a capture's threads share with its other users. None of it is stored.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use prost_types::Timestamp;

use crate::{
    error::{Class, Error},
    pipeline::RetainedLog,
    proto::{CaptureError, Counters, ReadProgress},
    threads::{Condvar, Mutex},
};

/// What the capture's thread has reported. All that it counts is durable in the queue.
#[derive(Clone, Default)]
pub struct Live {
    pub progress: Option<ReadProgress>,
    pub counters: Counters,
    pub run_start_time: Option<Timestamp>,
    /// The present run has reported.
    pub is_reading: bool,
    /// When the run last finished a batch, which an idle one does several times a second.
    pub last_batch: Option<Instant>,
    /// What the thread is waiting out before it tries again.
    pub trouble: Option<(Class, CaptureError)>,
}

/// The log that the database keeps for a capture.
#[derive(Default)]
pub struct Retention {
    pub latest: RetainedLog,
    /// Why the latest attempt to measure failed.
    pub failure: Option<Error>,
    pub is_measuring: bool,
    pub not_before: Option<Instant>,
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
}

/// How others tell a capture's thread to stop, and learn that it has.
#[derive(Default)]
pub struct Control {
    asked: AtomicBool,
    /// Stops the source and the queue wherever they are, without a checkpoint.
    pub forced: Arc<AtomicBool>,
    ended: Mutex<bool>,
    changed: Condvar,
}

impl Control {
    pub fn is_asked(&self) -> bool {
        self.asked.load(Relaxed)
    }

    /// Asks the thread to stop after its present batch.
    pub fn ask(&self) {
        let _no_missed_wake_up = self.ended.lock();
        self.asked.store(true, Relaxed);
        self.changed.notify_all();
    }

    /// Sleeps, unless the thread is asked to stop.
    pub fn sleep(&self, time: Duration) {
        self.changed.wait_while_for(&mut self.ended.lock(), |_| !self.is_asked(), time);
    }

    pub fn end(&self) {
        *self.ended.lock() = true;
        self.changed.notify_all();
    }

    pub fn has_ended(&self) -> bool {
        *self.ended.lock()
    }

    pub fn await_end(&self, limit: Duration) {
        self.changed.wait_while_for(&mut self.ended.lock(), |ended| !*ended, limit);
    }
}
