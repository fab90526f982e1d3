//! Changing a capture's parameters and its start SCN.

use std::sync::Arc;

use crate::{
    capture::{
        Capture, Service,
        conventions::{brief, check_etag},
        field_mask::apply_mask,
        parameters,
        process::{Durable, Live},
        records::{CaptureRecord, PROGRESS},
        subscribers::Closing,
    },
    error::{Class, Error, Reason, Result},
    lcr::Scn,
    proto::{self, CaptureParameters, CaptureStatus, UpdateCaptureRequest, UpdateCaptureResponse},
};

struct Alteration {
    parameters: CaptureParameters,
    start_scn: Scn,
    is_new_epoch: bool,
}

impl Service {
    pub fn update_capture(&self, request: UpdateCaptureRequest) -> Result<UpdateCaptureResponse> {
        let patch = request.capture.ok_or_else(|| Error::invalid("the request has no `capture`"))?;
        let capture = self.lookup(&patch.name)?;
        let (_source_admin, _admin) = (capture.source.administer()?, capture.administer()?);
        let before = capture.durable().record.clone();
        check_etag(&patch.etag, &before.id, before.revision)?;
        if !patch.source.is_empty() && patch.source != capture.source.name {
            return Err(Error::invalid("a capture's source cannot be changed").remedy("Create another capture"));
        }
        let (start_scn, parameters) = (before.start_scn, Some(before.parameters.clone()));
        let current = proto::Capture { start_scn, parameters, ..Default::default() };
        let wanted =
            apply_mask("tailrace.v1.Capture", &["start_scn", "parameters"], &current, &patch, request.update_mask)?;
        if wanted.start_scn == 0 && start_scn != 0 {
            return Err(
                Error::invalid("start_scn cannot be cleared").remedy("Give an SCN, or leave it out of the mask")
            );
        }
        let change = Alteration {
            parameters: parameters::checked(wanted.parameters.unwrap_or_default())?,
            start_scn: wanted.start_scn,
            is_new_epoch: request.replay || wanted.start_scn < start_scn,
        };
        let mut warnings = Vec::new();
        if change.is_new_epoch || change.start_scn != start_scn || change.parameters != before.parameters {
            warnings = capture.alter(&before, &change)?;
        }
        Ok(UpdateCaptureResponse { capture: Some(capture.status()), warnings: brief(warnings) })
    }
}

impl Capture {
    /// Returns warnings.
    fn alter(self: &Arc<Self>, before: &CaptureRecord, change: &Alteration) -> Result<Vec<String>> {
        let mut warnings = self.check_start(before, change)?;
        // What a source admits depends on what it may skip.
        let admit = |parameters| self.source.admit_rules(&self.id, &*self.rules()?, &parameters::tolerance(parameters));
        let must_admit = before.parameters.keyless_inserts_only != change.parameters.keyless_inserts_only
            || before.parameters.skip_unsupported != change.parameters.skip_unsupported
            || before.parameters.skipped_tables != change.parameters.skipped_tables;
        if must_admit {
            warnings.extend(admit(&change.parameters)?);
        }
        let outcome = self.while_halted(|| self.store_alteration(change));
        if outcome.is_err()
            && must_admit
            && let Err(error) = admit(&before.parameters)
        {
            tracing::warn!(capture = self.name, "the source could not be set back to the old parameters: {error}");
        }
        outcome.map(|()| warnings)
    }

    fn check_start(&self, before: &CaptureRecord, change: &Alteration) -> Result<Vec<String>> {
        let wanted = change.start_scn;
        if change.is_new_epoch {
            // To the source, a replay is a move back from wherever the capture stands.
            self.source()?.check_start(before.start_scn.max(wanted.saturating_add(1)), wanted)?;
            if before.status() == CaptureStatus::Enabled && self.is_running() {
                let cause = "the start SCN of a running capture cannot be moved back";
                return Err(
                    Error::new(Class::FailedPrecondition, Reason::CaptureRunning, cause).remedy("Stop it first")
                );
            }
        } else if wanted != before.start_scn {
            self.source()?.check_start(before.start_scn, wanted)?;
            let captured_scn = self.subscribers()?.queue().end().commit_scn;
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
    fn gap_before(&self, durable: &Durable, start_scn: Scn) -> Option<Scn> {
        let record = &durable.record;
        let earliest = record.earliest_start_scn.or(record.start_moved_from).unwrap_or(record.start_scn);
        let summary = self.subscribers().map(|subscribers| subscribers.summary()).unwrap_or_default();
        let scanned_scn = durable.checkpoint.as_ref().map_or(0, |checkpoint| checkpoint.scanned_scn);
        let all_have_passed = summary.applied_scn.is_some_and(|applied_scn| {
            // Transactions can share an SCN, so having the one just below the start does not suffice.
            applied_scn >= start_scn || (summary.slowest.is_none() && scanned_scn.saturating_add(1) >= start_scn)
        });
        (earliest < start_scn && (record.start_moved_from.is_some() || !all_have_passed)).then_some(earliest)
    }

    fn store_alteration(&self, change: &Alteration) -> Result<()> {
        let mut edit = self.edit();
        if change.is_new_epoch {
            let moved_from = self.gap_before(&edit, change.start_scn);
            let record = &mut edit.next.record;
            (record.epoch, record.rules_above_scn) = (record.epoch + 1, 0);
            (record.start_moved_from, record.earliest_start_scn) = (moved_from, moved_from);
            edit.next.rules.rewind(&mut edit.batch);
            edit.next.preparations.rewind(&mut edit.batch);
            edit.next.checkpoint = None;
            edit.batch.delete_checkpoint(&self.id).delete(PROGRESS, &self.id);
        } else if change.start_scn != edit.record.start_scn {
            let record = &mut edit.next.record;
            record.start_moved_from.get_or_insert(record.start_scn);
            record.earliest_start_scn.get_or_insert(record.start_scn);
            if change.start_scn > self.subscribers()?.queue().end().commit_scn {
                edit.next.preparations.renew_at(change.start_scn, &mut edit.batch);
            }
        }
        let record = &mut edit.record;
        (record.start_scn, record.parameters) = (change.start_scn, change.parameters.clone());
        record.revision += 1;
        edit.commit()?;
        if change.is_new_epoch {
            // The epoch in the record names the queue, so a crash from here on finds a new and empty one.
            self.close_queue(Closing::NewEpoch);
            self.open_queue();
            *self.live.lock() = Live::default();
        }
        Ok(())
    }
}
