//! Changing a capture's parameters and its start SCN.

use crate::{
    capture::{
        guard::Admin,
        handle::Capture,
        live::Live,
        run,
        source::SourceEntry,
        state::{CaptureRecord, Durable, PROGRESS, parameters},
        subscribers::Closing,
    },
    error::{Class, Error, Reason, Result},
    lcr::Scn,
    proto::{CaptureParameters, CaptureStatus},
};

struct Alteration {
    parameters: CaptureParameters,
    start_scn: Scn,
    is_new_epoch: bool,
}

/// Returns warnings. The source is held too, so that its dictionary is not pruned while the start moves back.
pub fn alter(
    _source: &Admin<'_, SourceEntry>,
    capture: &Admin<'_, Capture>,
    parameters: CaptureParameters,
    start_scn: Scn,
    replay: bool,
) -> Result<Vec<String>> {
    let before = &capture.durable().record;
    let change = &Alteration {
        parameters: parameters::checked(parameters)?,
        start_scn,
        is_new_epoch: replay || start_scn < before.start_scn,
    };
    if !change.is_new_epoch && start_scn == before.start_scn && change.parameters == before.parameters {
        return Ok(Vec::new());
    }
    let mut warnings = check_start(capture, before, change)?;
    // What a source admits depends on what it may skip.
    let admit =
        |parameters| capture.source.admit_rules(&capture.id, &*capture.rules()?, &parameters::tolerance(parameters));
    let must_admit = parameters::tolerance(&before.parameters) != parameters::tolerance(&change.parameters);
    if must_admit {
        warnings.extend(admit(&change.parameters)?);
    }
    let outcome = run::while_halted(&[capture], || store_alteration(capture, change));
    if outcome.is_err()
        && must_admit
        && let Err(error) = admit(&before.parameters)
    {
        tracing::warn!(capture = capture.name, "the source could not be set back to the old parameters: {error}");
    }
    outcome.map(|()| warnings)
}

fn check_start(capture: &Capture, before: &CaptureRecord, change: &Alteration) -> Result<Vec<String>> {
    let wanted = change.start_scn;
    if change.is_new_epoch {
        // To the source, a replay is a move back from wherever the capture stands.
        capture.source()?.check_start(before.start_scn.max(wanted.saturating_add(1)), wanted)?;
        if before.status() == CaptureStatus::Enabled && capture.is_running() {
            let cause = "the start SCN of a running capture cannot be moved back";
            return Err(Error::new(Class::FailedPrecondition, Reason::CaptureRunning, cause).remedy("Stop it first"));
        }
    } else if wanted != before.start_scn {
        capture.source()?.check_start(before.start_scn, wanted)?;
        let captured_scn = capture.subscribers()?.queue().end().commit_scn;
        if wanted <= captured_scn {
            return Ok(vec![format!(
                "commits up to SCN {captured_scn} are in the queue already, so none is skipped or sent again. To \
                     capture them again from SCN {wanted}, ask for a replay"
            )]);
        }
    }
    Ok(Vec::new())
}

/// The earlier start, if an epoch that begins at `start_scn` may leave a subscriber without commits from there on.
fn gap_before(capture: &Capture, durable: &Durable, start_scn: Scn) -> Option<Scn> {
    let record = &durable.record;
    let earliest = record.earliest_start_scn.or(record.start_moved_from).unwrap_or(record.start_scn);
    let summary = capture.subscribers().map(|subscribers| subscribers.summary()).unwrap_or_default();
    let scanned_scn = durable.checkpoint.as_ref().map_or(0, |checkpoint| checkpoint.scanned_scn);
    let all_have_passed = summary.applied_scn.is_some_and(|applied_scn| {
        // Transactions can share an SCN, so having the one just below the start does not suffice.
        applied_scn >= start_scn || (summary.slowest.is_none() && scanned_scn.saturating_add(1) >= start_scn)
    });
    (earliest < start_scn && (record.start_moved_from.is_some() || !all_have_passed)).then_some(earliest)
}

fn store_alteration(capture: &Admin<'_, Capture>, change: &Alteration) -> Result<()> {
    let mut edit = capture.edit();
    if change.is_new_epoch {
        let moved_from = gap_before(capture, &edit, change.start_scn);
        let record = &mut edit.next.record;
        record.epoch += 1;
        record.rules_above_scn = 0;
        (record.start_moved_from, record.earliest_start_scn) = (moved_from, moved_from);
        edit.next.rules.rewind(&mut edit.batch);
        edit.next.preparations.rewind(&mut edit.batch);
        edit.next.checkpoint = None;
        edit.batch.delete_checkpoint(&capture.id).delete(PROGRESS, &capture.id);
    } else if change.start_scn != edit.record.start_scn {
        let record = &mut edit.next.record;
        record.start_moved_from.get_or_insert(record.start_scn);
        record.earliest_start_scn.get_or_insert(record.start_scn);
        if change.start_scn > capture.subscribers()?.queue().end().commit_scn {
            edit.next.preparations.renew_at(change.start_scn, &mut edit.batch);
        }
    }
    let record = &mut edit.record;
    (record.start_scn, record.parameters) = (change.start_scn, change.parameters.clone());
    record.revision += 1;
    edit.commit()?;
    if change.is_new_epoch {
        // The epoch in the record names the queue, so a crash from here on finds a new and empty one.
        capture.close_queue(Closing::NewEpoch);
        capture.open_queue();
        *capture.live.lock() = Live::default();
    }
    Ok(())
}
