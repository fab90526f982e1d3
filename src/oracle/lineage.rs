//! The incarnations of a database that a source has followed, each begun by a RESETLOGS in the one before.
//!
//! Recovery stops before the SCN below that of the RESETLOGS. What the parent's logs hold from there on never
//! happened, and the child uses those SCNs again. So each SCN belongs to one incarnation.

use serde::{Deserialize, Serialize};

use super::redo::key::{self, CommitKey, RecordKey};
use crate::lcr::Scn;

/// Stored as JSON, so the field names are permanent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Incarnation {
    pub resetlogs_id: u32,
    /// 0 for the one that the source was created in.
    pub resetlogs_scn: Scn,
    /// What its positions start with. That is its id, unless the id is not above its parent's rank: ids are the
    /// wall-clock times of different hosts.
    rank: u64,
}

impl Incarnation {
    /// The first SCN that is no longer its parent's.
    pub fn first_scn(&self) -> Scn {
        self.resetlogs_scn.saturating_sub(1)
    }
}

/// An incarnation is known by its number: 0 for `first`, and from 1 for the `later` ones.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lineage {
    first: Incarnation,
    later: Vec<Incarnation>,
}

impl Lineage {
    pub fn new(resetlogs_id: u32) -> Self {
        Self { first: Incarnation { resetlogs_id, resetlogs_scn: 0, rank: resetlogs_id.into() }, later: Vec::new() }
    }

    pub fn push(&mut self, resetlogs_id: u32, resetlogs_scn: Scn) {
        let rank = u64::from(resetlogs_id).max(self.last().rank + 1);
        self.later.push(Incarnation { resetlogs_id, resetlogs_scn, rank });
    }

    /// Forgets the incarnations after this one.
    pub fn end_with(&mut self, number: usize) {
        self.later.truncate(number);
    }

    pub fn starts_with(&self, other: &Self) -> bool {
        self.first == other.first && self.later.starts_with(&other.later)
    }

    pub fn all(&self) -> impl Iterator<Item = &Incarnation> {
        std::iter::once(&self.first).chain(&self.later)
    }

    pub fn contains(&self, resetlogs_id: u32) -> bool {
        self.all().any(|incarnation| incarnation.resetlogs_id == resetlogs_id)
    }

    pub fn last(&self) -> &Incarnation {
        self.later.last().unwrap_or(&self.first)
    }

    pub fn child_of(&self, number: usize) -> Option<&Incarnation> {
        self.later.get(number)
    }

    #[inline]
    pub fn number_at(&self, scn: Scn) -> usize {
        self.later.iter().take_while(|child| child.first_scn() <= scn).count()
    }

    #[inline]
    pub fn get(&self, number: usize) -> &Incarnation {
        number.checked_sub(1).and_then(|index| self.later.get(index)).unwrap_or(&self.first)
    }

    #[inline]
    pub fn commit_key(&self, commit: RecordKey) -> CommitKey {
        commit.commit_key(self.get(self.number_at(commit.scn)).rank)
    }

    /// If a RESETLOGS has undone the commit that has this SCN and this key or position: the number of its incarnation.
    pub fn undone_in(&self, scn: Scn, commit_key: &[u8]) -> Option<usize> {
        (0..self.number_at(scn)).find(|number| commit_key.starts_with(&key::incarnation(self.get(*number).rank)))
    }
}
