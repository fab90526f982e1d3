//! Work that the log does not hold, or holds without naming its transaction. It takes effect where it stands.

use std::{collections::VecDeque, sync::Arc};

use super::{
    position::{Bounds, ReadPosition, place},
    stage::Stage,
    transactions::{Transaction, Transactions},
    versions::Versions,
};
use crate::{
    error::{Reason, Result},
    lcr::Scn,
    oracle::{
        dictionary::{Dictionary, Object, TableChange},
        fault::{Fault, FaultKind},
        logs::Batch,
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
        Self { bounds, orphans: orphans.into(), undecided: Vec::new(), reported: None }
    }

    pub fn orphans(&self) -> Vec<(u32, FaultKind)> {
        self.orphans.iter().copied().collect()
    }

    pub fn has_undecided(&self) -> bool {
        !self.undecided.is_empty()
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
            let is_its = |object: Object<'_>| object.owning_table().is_some_and(|it| it.object_id == table.object_id);
            let was_passed_over = transaction.passed_over.iter().any(|object| is_its(object.look_up(dictionary)));
            if let Some((_, kind)) = self.orphans.iter().find(|(segment, _)| is_its(dictionary.segment(*segment))) {
                if !stage.tolerance.skip_unsupported && !stage.leaves_out(&at, &format)? {
                    return Err(kind.error(&format.name()));
                }
                stage.counters.skipped_changes += 1;
                stage.add_notice(&at, &format, NoticeKind::UnloggedChanges, &kind.message(&format.name()))?;
            } else if was_passed_over && !stage.leaves_out(&at, &format)? {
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
        if batch.held_back || key.scn <= self.bounds.replayed_scn {
            return Ok(());
        }
        let table = match versions.context.dictionary.segment(data_object) {
            Object::Unknown => {
                self.add_orphan(data_object, kind);
                return Ok(());
            }
            // A rebuilt LOB index loses nothing.
            Object::LobIndex(_) if kind != FaultKind::Encrypted => return Ok(()),
            Object::System(_) | Object::Other => return Ok(()),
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
        open: &Transactions,
        versions: &Versions,
        position: &ReadPosition,
        output: &mut Output,
    ) -> Result<()> {
        if !self.has_undecided() {
            return Ok(());
        }
        let oldest_begin_scn = open.oldest_begin_scn();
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
        Ok(())
    }
}
