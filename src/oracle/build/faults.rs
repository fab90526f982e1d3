//! Work that the log does not hold, or holds without naming its transaction. It takes effect where it stands.

use std::{collections::VecDeque, sync::Arc};

use super::{Builder, commit::place, stage::Stage, transactions::Transaction};
use crate::{
    error::{Class, Error, Reason, Result},
    lcr::Scn,
    oracle::{
        context::ObjectKey,
        dictionary::{Dictionary, Object, Table, TableChange},
        logs::Batch,
        prepare::{Fault, FaultKind},
        redo::key,
        row::Format,
    },
    pipeline::Output,
    proto::NoticeKind,
};

/// Far more segments than can be in the making at once.
const MAX_ORPHANS: usize = 4096;

#[derive(Default)]
pub struct Faults {
    /// Faults in segments that are not listed, which may turn out to be those of a new table.
    orphans: VecDeque<(u32, FaultKind)>,
    /// Faults before the start SCN, which count only if a transaction of their time is still open there.
    doubts: Vec<(Scn, Arc<Format>, FaultKind, String)>,
    /// The last one that was reported, since a load leaves thousands alike.
    reported: Option<(u32, FaultKind, Scn)>,
}

impl FaultKind {
    fn explain(self) -> (Reason, &'static str, &'static str) {
        match self {
            Self::Nologging => (
                Reason::Nologging,
                "it was loaded with NOLOGGING, so the data is not in the redo",
                "Run ALTER DATABASE FORCE LOGGING",
            ),
            Self::Encrypted => (
                Reason::EncryptedRedo,
                "its redo is encrypted (TDE)",
                "Move the table to a tablespace that is not encrypted",
            ),
            Self::UnpairedRedo => (
                Reason::UndecodableChange,
                "its redo has no undo beside it, as happens without supplemental logging",
                "Run ALTER DATABASE ADD SUPPLEMENTAL LOG DATA",
            ),
            Self::UnownedImage => (
                Reason::UndecodableChange,
                "a direct-path load names no transaction, as happens without supplemental logging",
                "Run ALTER DATABASE ADD SUPPLEMENTAL LOG DATA",
            ),
        }
    }

    fn message(self, format: &Format) -> String {
        let (_, why, remedy) = self.explain();
        format!("changes to {} are missing from the stream: {why}. {remedy}, and copy the table again", format.name())
    }

    pub fn error(self, format: &Format) -> Error {
        let (reason, why, remedy) = self.explain();
        Error::new(
            Class::FailedPrecondition,
            reason,
            format!("a change to {} cannot be captured: {why}", format.name()),
        )
        .remedy(format!(
            "{remedy}, use --skip-unsupported (skip_unsupported) to go on with a notice, and copy the table again"
        ))
    }
}

impl Faults {
    pub fn restore(orphans: Vec<(u32, FaultKind)>) -> Self {
        Self { orphans: orphans.into(), ..Self::default() }
    }

    pub fn orphans(&self) -> Vec<(u32, FaultKind)> {
        self.orphans.iter().copied().collect()
    }

    pub fn has_doubts(&self) -> bool {
        !self.doubts.is_empty()
    }

    /// Reports what a transaction did to the tables that it has created, and could not be kept at the time.
    pub fn check_created(
        &self,
        stage: &mut Stage<'_>,
        transaction: &Transaction,
        changes: &[TableChange],
        dictionary: &Dictionary,
        scn: Scn,
    ) -> Result<()> {
        let created =
            changes.iter().filter(|change| change.before.is_none()).filter_map(|change| change.after.as_ref());
        for (rank, table) in (0x8000..).zip(created) {
            let Some(format) = stage.format(table) else { continue };
            let at = (scn, key::before_rows(rank));
            let is_its = |object: Object<'_>| owner(object).is_some_and(|owner| owner.object_id == table.object_id);
            let was_passed_over = transaction.passed_over.iter().any(|object| match object {
                ObjectKey::Object(id) => is_its(dictionary.object(*id)),
                ObjectKey::Segment(id) => is_its(dictionary.segment(*id)),
            });
            if let Some((_, kind)) = self.orphans.iter().find(|(segment, _)| is_its(dictionary.segment(*segment))) {
                if !stage.tolerance.skip_unsupported && !stage.leaves_out(&at, &format)? {
                    return Err(kind.error(&format));
                }
                stage.counters.skipped_changes += 1;
                stage.add_notice(&at, &format, NoticeKind::UnloggedChanges, &kind.message(&format))?;
            } else if was_passed_over && !stage.leaves_out(&at, &format)? {
                let why = "its first rows were logged before anything showed that it was being created";
                stage.tolerate(&format, Reason::UndecodableChange, why)?;
                stage.skip(&at, &format, why)?;
            }
        }
        Ok(())
    }
}

fn owner(object: Object<'_>) -> Option<&Arc<Table>> {
    match object {
        Object::Table(table) | Object::LobSegment(table) | Object::LobIndex(table) => Some(table),
        _ => None,
    }
}

impl Builder {
    #[cold]
    pub(super) fn on_fault(&mut self, fault: &Fault, batch: &Batch, output: &mut Output) -> Result<()> {
        let (&Fault { kind, data_object, key }, context) = (fault, Arc::clone(&self.context));
        let table = match context.dictionary.segment(data_object) {
            _ if batch.held_back || key.scn <= self.replayed_scn => return Ok(()),
            Object::Unknown if !self.faults.orphans.contains(&(data_object, kind)) => {
                if self.faults.orphans.len() == MAX_ORPHANS {
                    self.faults.orphans.pop_front();
                }
                self.faults.orphans.push_back((data_object, kind));
                return Ok(());
            }
            // A rebuilt LOB index loses nothing.
            Object::LobIndex(_) if kind != FaultKind::Encrypted => return Ok(()),
            object => owner(object),
        };
        let Some(table) = table else { return Ok(()) };
        let formats = context.rules.iter().map(|version| self.formats.get(table, &version.rules));
        let Some(format) = formats.filter(|format| format.plan.captures()).last() else { return Ok(()) };
        if key.scn >= self.start_scn {
            return self.report_fault(key.scn, &format, kind, &place(batch, key), output);
        }
        self.faults.doubts.retain(|doubt| doubt.1.table.object_id != table.object_id);
        self.faults.doubts.push((key.scn, format, kind, place(batch, key)));
        Ok(())
    }

    /// Called before the first commit at or above the start SCN, and after each batch.
    pub(super) fn settle_doubts(&mut self, scn: Scn, output: &mut Output) -> Result<()> {
        if !self.faults.has_doubts() {
            return Ok(());
        }
        let oldest_begin_scn = self.transactions.oldest_begin_scn();
        self.faults.doubts.retain(|doubt| oldest_begin_scn <= doubt.0);
        while let Some((scn, format, kind, place)) = self.faults.doubts.pop_if(|_| scn >= self.start_scn) {
            self.report_fault(scn, &format, kind, &place, output)?;
        }
        Ok(())
    }

    fn report_fault(
        &mut self,
        scn: Scn,
        format: &Format,
        kind: FaultKind,
        place: &str,
        output: &mut Output,
    ) -> Result<()> {
        output.check_limits(scn)?;
        let report = Some((format.table.object_id, kind, self.last_commit.scn));
        if std::mem::replace(&mut self.faults.reported, report) != report {
            output.announce(scn, format.plan.notice(NoticeKind::UnloggedChanges, &kind.message(format)))?;
        }
        let (tolerance, definition) = (&self.context.tolerance, &format.table.definition);
        if !tolerance.skip_unsupported && !tolerance.skips_table(&definition.object_owner, &definition.object_name) {
            return Err(kind.error(format).at(format_args!("SCN {scn} ({place})")));
        }
        output.counters.skipped_changes += 1;
        Ok(())
    }
}
