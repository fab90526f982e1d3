//! Which incarnations the logs lead on to, and why one cannot be followed.

use std::path::{Path, PathBuf};

use super::Finder;
use crate::{
    error::{Class, Error, Reason},
    lcr::Scn,
    oracle::{lineage::Lineage, redo::header::Header},
};

/// What becomes of an incarnation that follows the lineage.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum LaterIncarnations {
    Refused,
    Followed { snapshot_scn: Scn },
    Ignored,
}

impl Finder {
    pub fn lineage(&self) -> &Lineage {
        &self.lineage
    }

    /// From now on, the logs of this incarnation of the lineage are the source's own.
    pub fn enter(&mut self, incarnation: usize) {
        self.identity.resetlogs_id = self.lineage.get(incarnation).resetlogs_id;
        self.index();
    }

    /// Adds to a lineage the incarnations that the known logs lead on to, and enters the last. No RESETLOGS can be
    /// followed that undoes a commit up to `snapshot_scn`.
    pub fn follow(&mut self, lineage: Lineage, snapshot_scn: Scn) {
        self.lineage = lineage;
        self.later = LaterIncarnations::Followed { snapshot_scn };
        while let Some((id, scn)) = self.child().map(|child| (child.resetlogs_id, child.resetlogs_scn)) {
            self.lineage.push(id, scn);
        }
        self.enter(self.lineage.number_at(Scn::MAX));
    }

    /// Has the logs of an incarnation read to their end, as if no RESETLOGS had undone a part of them.
    pub fn end_with(&mut self, incarnation: usize) {
        self.lineage.end_with(incarnation);
        self.later = LaterIncarnations::Ignored;
    }

    /// The logs of every incarnation of the lineage.
    pub fn lineage_logs(&self) -> impl Iterator<Item = &Header> {
        let earlier = self.foreign.iter().map(|(_, log)| log).filter(|log| self.identity.is_same_database(log));
        earlier.filter(|log| self.lineage.contains(log.resetlogs_id)).chain(self.logs())
    }

    pub fn first_incarnation_with_logs(&self) -> usize {
        let has_logs = |id| self.lineage_logs().any(|log| log.resetlogs_id == id);
        self.lineage.all().position(|incarnation| has_logs(incarnation.resetlogs_id)).unwrap_or(0)
    }

    /// The logs of the database, of any incarnation.
    fn all_logs(&self) -> impl Iterator<Item = (&PathBuf, &Header)> {
        let own = self.archives.values().flatten().map(|archive| (&archive.path, &archive.header));
        self.other_logs().chain(own)
    }

    /// The same without the archives of the incarnation that is being read.
    fn other_logs(&self) -> impl Iterator<Item = (&PathBuf, &Header)> {
        let logs = self.foreign.iter().chain(&self.online).map(|(path, header)| (path, header));
        logs.filter(|(_, header)| self.identity.is_same_database(header))
    }

    /// The first log of the incarnation that the last one of the lineage leads on to. If it has several children,
    /// nothing says which of them lives.
    fn child(&self) -> Option<&Header> {
        let LaterIncarnations::Followed { snapshot_scn } = self.later else { return None };
        let last = self.lineage.last();
        let mut children = self.other_logs().map(|(_, log)| log).filter(|log| self.branches_off(log));
        let child = children.next()?;
        let is_only_child = children.all(|other| other.resetlogs_id == child.resetlogs_id);
        let is_its_parent = match self.all_logs().find(|(_, log)| log.resetlogs_id == last.resetlogs_id) {
            Some((_, parent)) => (parent.dbid, parent.resetlogs_scn) == (child.dbid, child.parent_resetlogs_scn),
            // A copy of the database has the same parent, and only its DBID tells it apart.
            None => self.identity.database.is_some(),
        };
        let keeps_enough = child.resetlogs_scn > last.resetlogs_scn.max(snapshot_scn.saturating_add(1));
        (is_only_child && child.parent_resetlogs_id == last.resetlogs_id && is_its_parent && keeps_enough)
            .then_some(child)
    }

    fn branches_off(&self, log: &Header) -> bool {
        !self.lineage.contains(log.resetlogs_id) && self.lineage.contains(log.parent_resetlogs_id)
    }

    /// The SCN at which an incarnation outside the lineage branched off, and the error for reading on from there.
    pub fn branch(&self) -> Option<(Scn, Error)> {
        let highest_id = self.lineage.all().map(|incarnation| incarnation.resetlogs_id).max()?;
        let first_id = self.lineage.get(0).resetlogs_id;
        let is_ancestor =
            |id| self.all_logs().any(|(_, log)| log.resetlogs_id == first_id && log.parent_resetlogs_id == id);
        let is_later =
            |log: &Header| self.branches_off(log) || (log.resetlogs_id > highest_id && !is_ancestor(log.resetlogs_id));
        let later = self.other_logs().filter(|(_, log)| self.later != LaterIncarnations::Ignored && is_later(log));
        let (path, header) = later.min_by_key(|(_, header)| header.resetlogs_scn)?;
        Some((header.resetlogs_scn, self.new_incarnation(path, header)))
    }

    fn new_incarnation(&self, path: &Path, header: &Header) -> Error {
        let Header { resetlogs_id: id, resetlogs_scn: scn, .. } = *header;
        if self.child().is_some() {
            // The run may have read past the branch, and the next one finds out how far to go back.
            let cause = format!("the database was opened with RESETLOGS at SCN {scn}, and is followed from there");
            return Error::new(Class::Unavailable, Reason::NewIncarnation, cause);
        }
        let mut others = self.other_logs().filter(|(_, log)| self.branches_off(log) && log.resetlogs_id != id);
        let has_sibling = header.parent_resetlogs_id == self.lineage.last().resetlogs_id && others.next().is_some();
        let is_too_early =
            matches!(self.later, LaterIncarnations::Followed { snapshot_scn } if scn <= snapshot_scn.saturating_add(1));
        let mut remedy = "Take a new dictionary snapshot, create a new source from it, and copy the tables again";
        let why = if has_sibling {
            remedy = "Move away the logs of the incarnations that V$DATABASE_INCARNATION shows as ORPHAN";
            "another incarnation has the same parent"
        } else if is_too_early {
            "it undoes commits that the dictionary snapshot holds"
        } else {
            "it is not a child of that one"
        };
        let cause = format!(
            "{}, block 1, is from another incarnation: its resetlogs id is {id} (RESETLOGS at SCN {scn}), not {}. It \
             cannot be followed, since {why}",
            path.display(),
            self.lineage.last().resetlogs_id
        );
        Error::new(Class::FailedPrecondition, Reason::NewIncarnation, cause).remedy(remedy)
    }
}
