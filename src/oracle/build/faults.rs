//! Work that the log does not hold, or holds without naming its transaction. It takes effect where it stands.

use std::{collections::VecDeque, sync::Arc};

use super::{
    ddl::FIRST_FAULT_RANK,
    pending::Pending,
    position::{Bounds, ReadPosition, place},
    route::Effects,
    stage::{At, Stage},
    survey::cannot_follow,
    transaction::Transaction,
    versions::Versions,
};
use crate::{
    error::{Error, Reason, Result},
    lcr::Scn,
    oracle::{
        dictionary::Object,
        fault::{Fault, FaultKind},
        logs::Batch,
        outcome::{Outcome, outcomes},
        redo::key,
        row::Format,
    },
    pipeline::Output,
    proto::NoticeKind,
};

/// Far more segments than can be in the making at once.
const MAX_ORPHANS: usize = 4096;

pub struct Faults {
    bounds: Bounds,
    /// Faults in segments that are not listed, which may turn out to be those of a new table.
    orphans: VecDeque<(u32, FaultKind)>,
    /// Faults before the start SCN, which count only if a transaction of their time is still open there.
    undecided: Vec<TableFault>,
    /// The latest fault in a followed SYS table before the dictionary's SCN. It counts if DDL of its time commits later.
    early_system_fault: Option<(Scn, Error)>,
    /// The table, kind and preceding commit of the last one that was reported, since a load leaves thousands alike.
    reported: Option<(u32, FaultKind, Scn)>,
}

/// A fault in a captured table.
struct TableFault {
    scn: Scn,
    format: Arc<Format>,
    kind: FaultKind,
    /// Its file and block.
    place: String,
}

impl Faults {
    pub fn restore(orphans: Vec<(u32, FaultKind)>, bounds: Bounds) -> Self {
        Self { bounds, orphans: orphans.into(), undecided: Vec::new(), early_system_fault: None, reported: None }
    }

    pub fn orphans(&self) -> Vec<(u32, FaultKind)> {
        self.orphans.iter().copied().collect()
    }

    pub fn has_undecided(&self) -> bool {
        !self.undecided.is_empty()
    }

    /// Reports what a transaction did to the tables that it has created, and could not be kept at the time.
    pub fn check_created(&self, stage: &mut Stage<'_>, members: &[Transaction], effects: &Effects<'_>) -> Result<()> {
        let Effects { changes, after: dictionary, commit_scn: scn, .. } = *effects;
        let created =
            changes.iter().filter(|change| change.before.is_none()).filter_map(|change| change.after.as_ref());
        for (rank, table) in (FIRST_FAULT_RANK..=u16::MAX).zip(created) {
            let Some(format) = stage.format(table) else { continue };
            let at = At { scn, key: key::before_rows(rank) };
            let is_its = |object: Object<'_>| object.owning_table().is_some_and(|it| it.object_id == table.object_id);
            let was_unlisted =
                members.iter().flat_map(|member| &member.unlisted).any(|object| is_its(object.look_up(dictionary)));
            if let Some((_, kind)) = self.orphans.iter().find(|(segment, _)| is_its(dictionary.segment(*segment))) {
                if !stage.tolerance.skip_unsupported && !stage.leaves_out(&at, &format)? {
                    return Err(kind.error(&format.name()));
                }
                stage.counters.skipped_changes += 1;
                stage.add_notice(&at, &format, NoticeKind::UnloggedChanges, &kind.message(&format.name()))?;
            } else if was_unlisted && !stage.leaves_out(&at, &format)? {
                let why = "its first rows were logged before anything showed that it was being created";
                stage.tolerate(&format, Reason::UndecodableChange, why)?;
                stage.skip(&at, &format, why)?;
            }
        }
        Ok(())
    }

    #[cold]
    pub fn add(
        &mut self,
        &Fault { kind, data_object, key }: &Fault,
        batch: &Batch,
        versions: &mut Versions,
        position: &ReadPosition,
        output: &mut Output,
    ) -> Result<()> {
        let table = match versions.context.dictionary.segment(data_object) {
            _ if batch.held_back => return Ok(()),
            // Its segment can be that of a cluster of them.
            Object::System(_) => {
                let error = cannot_follow("the SYS tables", kind.cause());
                return self.add_system_fault(
                    key.scn,
                    error.at(format_args!("SCN {} ({})", key.scn, place(batch, key))),
                    output,
                );
            }
            _ if key.scn <= self.bounds.replayed_scn => return Ok(()),
            Object::Unknown => {
                self.add_orphan(data_object, kind);
                return Ok(());
            }
            // A rebuilt LOB index loses nothing.
            Object::LobIndex(_) if kind != FaultKind::Encrypted => return Ok(()),
            Object::Other => return Ok(()),
            Object::Table(table) | Object::LobSegment(table) | Object::LobIndex(table) => table,
        };
        let formats = versions.context.rules.iter().map(|version| versions.formats.get(table, &version.rules));
        let Some(format) = formats.filter(|format| format.plan.captures()).last() else { return Ok(()) };
        let fault = TableFault { scn: key.scn, format, kind, place: place(batch, key) };
        if key.scn >= self.bounds.start_scn {
            return self.report(&fault, versions, position, output);
        }
        self.undecided.retain(|earlier| earlier.format.table.object_id != table.object_id);
        self.undecided.push(fault);
        Ok(())
    }

    fn add_system_fault(&mut self, scn: Scn, error: Error, output: &Output) -> Result<()> {
        if scn > self.bounds.complete_scn.max(self.bounds.replayed_scn) {
            output.check_limits(scn)?;
            return Err(error);
        }
        self.early_system_fault = Some((scn, error));
        Ok(())
    }

    /// For a transaction that changes the dictionary.
    pub fn check_system_faults(&self, transaction: &Transaction) -> Result<()> {
        match &self.early_system_fault {
            Some((scn, error)) if transaction.begin_scn.is_none_or(|begin| begin <= *scn) => Err(error.clone()),
            _ => Ok(()),
        }
    }

    fn add_orphan(&mut self, segment: u32, kind: FaultKind) {
        if !self.orphans.contains(&(segment, kind)) {
            if self.orphans.len() == MAX_ORPHANS {
                self.orphans.pop_front();
            }
            self.orphans.push_back((segment, kind));
        }
    }

    /// Decides the faults before the start SCN, once the log is read up to `scn`. Called before each commit, and after
    /// each batch.
    #[inline]
    pub fn settle(
        &mut self,
        scn: Scn,
        pending: &Pending,
        versions: &Versions,
        position: &ReadPosition,
        output: &mut Output,
    ) -> Result<()> {
        if !self.has_undecided() {
            return Ok(());
        }
        let oldest_begin_scn = pending.oldest_begin_scn();
        self.undecided.retain(|fault| oldest_begin_scn <= fault.scn);
        while scn >= self.bounds.start_scn
            && let Some(fault) = self.undecided.pop()
        {
            self.report(&fault, versions, position, output)?;
        }
        Ok(())
    }

    #[cold]
    fn report(
        &mut self,
        fault: &TableFault,
        versions: &Versions,
        position: &ReadPosition,
        output: &mut Output,
    ) -> Result<()> {
        let TableFault { scn, format, kind, place } = fault;
        output.check_limits(*scn)?;
        let report = Some((format.table.object_id, *kind, position.last_commit.scn));
        if std::mem::replace(&mut self.reported, report) != report {
            output.announce(*scn, format.plan.notice(NoticeKind::UnloggedChanges, &kind.message(&format.name())))?;
        }
        let tolerance = &versions.context.tolerance;
        let definition = &format.table.definition;
        if !tolerance.skip_unsupported && !tolerance.skips_table(&definition.object_owner, &definition.object_name) {
            return Err(kind.error(&format.name()).at(format_args!("SCN {scn} ({place})")));
        }
        output.counters.skipped_changes += 1;
        output.counters.found += 1;
        Outcome::Skipped.count(1, outcomes(&mut output.counters));
        Ok(())
    }
}
