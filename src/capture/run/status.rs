//! A capture as its users see it.

use std::{
    sync::atomic::Ordering::Relaxed,
    time::{Duration, SystemTime},
};

use crate::{
    capture::{
        handle::Capture,
        live::Live,
        state::{Durable, parameters},
    },
    error::Class,
    proto::{self, CaptureState, CaptureStatus, ReadProgress},
    queue::Pause,
    threads,
};

const LONGEST_SILENCE: Duration = Duration::from_secs(10);

/// All but the etag, which is the API's. Does not block.
pub fn status(capture: &Capture) -> proto::Capture {
    // The queue is read last, so that "stopped" or "caught up" never comes with an older end of the queue.
    let durable = capture.durable();
    let mut live = capture.live.lock().clone();
    note_silence(&mut live);
    let subscribers = capture.subscribers().ok();
    let queue = subscribers.as_ref().map(|subscribers| subscribers.queue());
    let summary = subscribers.as_ref().map(|subscribers| subscribers.summary()).unwrap_or_default();
    let database = capture.source.database();

    let record = &durable.record;
    let mut progress = progress(&durable, &live);
    capture.retention.lock().add_to(&mut progress);
    let pause = queue.and_then(|queue| queue.pause());
    let (state, state_message) = state(capture, &durable, &live, pause, summary.slowest.as_deref());
    proto::Capture {
        name: capture.name.clone(),
        source: capture.source.name.clone(),
        start_scn: record.start_scn,
        parameters: Some(parameters::with_defaults(&record.parameters)),
        etag: String::new(),
        process_name: record.process_name(),
        status: record.status,
        status_time: record.status_time,
        error: record.error.clone().or(live.trouble.map(|(_, error)| error)),
        state: state.into(),
        state_message,
        epoch: record.epoch,
        first_scn: database.as_ref().map_or(0, |database| database.first_scn),
        database_name: database.map(|database| database.name).unwrap_or_default(),
        captured_scn: queue.map_or(0, |queue| queue.end().commit_scn),
        applied_scn: summary.applied_scn.unwrap_or(0),
        required_checkpoint_scn: durable.checkpoint.as_ref().map_or(0, |checkpoint| checkpoint.needed_scn),
        lag_seconds: lag_seconds(&progress),
        progress: Some(progress),
        counters: Some(live.counters),
        queue_bytes: queue.map_or(0, |queue| queue.bytes()),
        queue_holder: summary.slowest.unwrap_or_default(),
        subscriber_count: summary.count as u32,
        rule_count: durable.rules.len() as u32,
        pending_prepares: durable.preparations.pending().filter(|record| !record.from_start).count() as u32,
        create_time: record.create_time,
        run_start_time: live.run_start_time,
    }
}

fn state(
    capture: &Capture,
    durable: &Durable,
    live: &Live,
    pause: Option<Pause>,
    slowest: Option<&str>,
) -> (CaptureState, String) {
    let record = &durable.record;
    match (record.status(), &record.error) {
        (CaptureStatus::Enabled, _) => {}
        (_, Some(error)) => return (CaptureState::Stopped, format!("aborted: {}", error.message)),
        (_, None) => return (CaptureState::Stopped, record.disabled_because.clone()),
    }
    if !capture.is_running() && capture.environment.restricted.load(Relaxed) {
        return (CaptureState::Restricted, "waiting for restricted mode to be lifted".to_owned());
    }
    let progress = live.progress.as_ref().filter(|_| live.is_reading);
    match (pause, &live.trouble, progress) {
        (Some(Pause::QueueFull), ..) => {
            let whom = slowest.map_or("a subscriber to be added".to_owned(), |name| format!("subscriber {name}"));
            (CaptureState::PausedForSubscriber, format!("paused for {whom}: the queue has reached max_queue_bytes"))
        }
        (Some(Pause::DiskFull), ..) => (CaptureState::PausedForDisk, "paused: the queue's disk is full".to_owned()),
        (_, Some((Class::DiskFull, error)), _) => (CaptureState::PausedForDisk, format!("paused: {}", error.message)),
        (_, Some((_, error)), _) => (CaptureState::Reconnecting, format!("trying again: {}", error.message)),
        (.., None) => (CaptureState::Initializing, "finding its place in the log".to_owned()),
        (.., Some(progress)) if !progress.waiting_for.is_empty() => {
            (CaptureState::WaitingForLog, format!("waiting for {}", progress.waiting_for))
        }
        (.., Some(progress)) if progress.caught_up => (CaptureState::WaitingForLog, "waiting for changes".to_owned()),
        (.., Some(_)) => (CaptureState::Capturing, "capturing changes".to_owned()),
    }
}

/// The latest report, with the sequences to purge by taken from the durable checkpoint.
fn progress(durable: &Durable, live: &Live) -> ReadProgress {
    let stored = durable.checkpoint.as_ref().map(|checkpoint| &checkpoint.progress);
    let mut progress = live.progress.as_ref().or(stored).cloned().unwrap_or_default();
    for thread in &mut progress.threads {
        let safe = stored.and_then(|stored| stored.threads.iter().find(|safe| safe.thread == thread.thread));
        (thread.restart_sequence, thread.rebuild_sequence) =
            safe.map_or((0, 0), |safe| (safe.restart_sequence, safe.rebuild_sequence));
    }
    if !live.is_reading {
        (progress.caught_up, progress.waiting_for) = (false, String::new());
    }
    progress
}

/// A run that hangs in a read, as on a hard NFS mount, cannot take back its last report of having caught up.
fn note_silence(live: &mut Live) {
    let silence = live.last_batch.map(threads::since).unwrap_or_default();
    if let Some(progress) = &mut live.progress
        && progress.caught_up
        && silence >= LONGEST_SILENCE
    {
        progress.caught_up = false;
        progress.waiting_for = format!("a read of the log or a large commit, for {} s", silence.as_secs());
    }
}

fn lag_seconds(progress: &ReadProgress) -> Option<f64> {
    if progress.caught_up && progress.behind_since.is_none() {
        return Some(0.0);
    }
    let time = SystemTime::try_from(progress.behind_since.or(progress.scanned_time)?).ok()?;
    Some(time.elapsed().unwrap_or_default().as_secs_f64())
}
