//! Starting, stopping and dropping captures.

use std::time::Duration;

use super::{leftovers::Leftover, registry::Registry};
use crate::{
    capture::{guard::Admin, handle::Capture, live::Live, run, source::SourceEntry, subscribers::Closing},
    error::{Error, Result},
    proto::CaptureStatus,
};

pub fn start(capture: &Admin<'_, Capture>) -> Result<()> {
    if capture.durable().record.status() == CaptureStatus::Enabled && capture.is_running() {
        return Ok(());
    }
    capture.environment.check_unrestricted()?;
    // A thread that has just aborted or disabled the capture may not have ended yet.
    run::halt([&**capture], Duration::MAX);
    if capture.subscribers().is_err() {
        capture.open_queue();
    }
    capture.source()?;
    capture.subscribers()?;
    let mut edit = capture.edit();
    edit.record.change_status(CaptureStatus::Enabled);
    edit.commit()?;
    drop(edit);
    let mut live = capture.live.lock();
    *live = Live { progress: live.progress.take(), ..Live::default() };
    drop(live);
    run::resume(capture);
    Ok(())
}

pub fn stop(capture: &Admin<'_, Capture>) -> Result<()> {
    run::while_halted(&[capture], || {
        let mut edit = capture.edit();
        if edit.record.status() == CaptureStatus::Disabled {
            return Ok(());
        }
        edit.record.disable("stopped on request");
        edit.commit()
    })?;
    capture.tell_subscribers();
    Ok(())
}

/// Returns warnings.
pub fn delete(
    registry: &Registry,
    _source: &Admin<'_, SourceEntry>,
    mut capture: Admin<'_, Capture>,
    force: bool,
) -> Result<Vec<String>> {
    let warnings = run::while_halted(&[&capture], || withdraw(&capture, force))?;
    capture.mark_removed();
    registry.remove_capture(&capture.name);
    capture.close_queue(Closing::Dropped);
    registry.leftovers.discard(Leftover { capture_id: Some(capture.id.clone()), source: None });
    Ok(warnings)
}

/// Removes what the capture has in its source, and marks it for removal here. Returns warnings.
fn withdraw(capture: &Capture, force: bool) -> Result<Vec<String>> {
    let warnings = match capture.source.remove_capture(&capture.id) {
        Ok(()) => Vec::new(),
        Err(error) if force => vec![format!(
            "what the capture set up in the source is still there, under names that hold {}. A replication slot \
                 keeps WAL until it is dropped. {error}",
            capture.id
        )],
        Err(error) => {
            let remedy = error.advice().map_or("Fix that".to_owned(), str::to_owned);
            return Err(Error::new(error.class(), error.reason(), error.cause())
                .remedy(format!("{remedy}. To drop the capture and leave its slot behind, use force")));
        }
    };
    let mut edit = capture.edit();
    edit.record.disable("dropped");
    (edit.record.provisional, edit.record.source_id) = (true, String::new());
    edit.commit().map(|()| warnings)
}

pub fn idle_warning(capture: &Capture) -> Option<String> {
    let has_positive = capture.durable().rules.records().any(|record| !record.rule.negative);
    (!has_positive).then(|| format!("capture {} has no positive rule, so it captures nothing", capture.name))
}
