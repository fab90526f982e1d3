//! Running captures: starting and stopping their threads, and reporting on them.

pub mod retention;
pub mod status;
mod supervisor;
mod worker;

use std::{
    ops::Deref,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use self::worker::Worker;
use super::{guard::Admin, handle::Capture, live::Control};
use crate::{proto::CaptureStatus, threads};

/// How long a run has to stop between batches, with a checkpoint, before it is stopped wherever it is.
const GRACE: Duration = Duration::from_secs(1);

/// Starts the capture's thread, if it is enabled and has none.
pub fn resume(capture: &Admin<'_, Capture>) {
    if capture.durable().record.status() != CaptureStatus::Enabled || capture.is_running() {
        return;
    }
    let control = Arc::new(Control::default());
    {
        // Under this lock, a shutdown either finds the new thread or has been seen.
        let mut worker = capture.worker.lock();
        if capture.environment.closing.load(Relaxed) {
            return;
        }
        *worker = Some(Arc::clone(&control));
    }
    capture.tell_subscribers();
    Worker { capture: Arc::clone(capture), control }.spawn();
}

/// Stops captures all at once without changing their status, and waits for them, for no longer than `patience`.
pub fn halt<'a>(captures: impl IntoIterator<Item = &'a Arc<Capture>>, patience: Duration) {
    let began = threads::now();
    let mut controls = Vec::new();
    for capture in captures {
        let Some(control) = capture.worker.lock().clone() else { continue };
        control.ask();
        // A run that is paused, or has not found its place, may never finish a batch, so no checkpoint is lost.
        let is_paused = capture.subscribers().is_ok_and(|subscribers| subscribers.queue().pause().is_some());
        if is_paused || !capture.live.lock().is_reading {
            control.forced.store(true, Relaxed);
        }
        controls.push(control);
    }
    for control in &controls {
        control.await_end(GRACE.saturating_sub(threads::since(began)));
        control.forced.store(true, Relaxed);
    }
    for control in &controls {
        control.await_end(patience.saturating_sub(threads::since(began)));
    }
}

/// Runs `change` while none of `captures` is running, and then resumes those that were.
pub fn while_halted<T>(captures: &[&Admin<'_, Capture>], change: impl FnOnce() -> T) -> T {
    let running: Vec<_> = captures.iter().copied().filter(|capture| capture.is_running()).collect();
    halt(running.iter().copied().map(Admin::deref), Duration::MAX);
    let outcome = change();
    running.into_iter().for_each(resume);
    outcome
}
