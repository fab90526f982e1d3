//! What becomes of a change. Each one that is found ends in exactly one outcome, so none can vanish uncounted.
//!
//! A change is a row vector, a row of an array operation or of a loaded block, or a DDL statement. A preparer settles
//! those that no commit could make a difference to. The builder holds the others until their transaction ends, and
//! `build::route` decides then.

use crate::proto::{Counters, Outcomes};

#[must_use]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Delivered,
    /// By a rollback, whole or partial.
    Undone,
    /// No rule keeps it.
    Filtered,
    /// DDL carried the row to another place, and changed none of its values.
    Moved,
    /// In another container, in Oracle's own tables, or outside the snapshot's scope.
    NotOurs,
    /// In an object that the dictionary should know and does not.
    UnknownObject,
    /// A lock, a cluster key, a hidden column, or a further piece of a row that is counted by itself.
    NoValueChanged,
    /// Left out as a parameter allows, with a notice.
    Skipped,
    /// Its commit is before the start SCN, in the queue already, or beyond where the run ends.
    OutsideStream,
    /// Its transaction aborted the capture.
    Aborted,
}

impl Outcome {
    #[inline(always)]
    pub fn count(self, changes: u64, outcomes: &mut Outcomes) {
        *match self {
            Self::Delivered => &mut outcomes.delivered,
            Self::Undone => &mut outcomes.undone,
            Self::Filtered => &mut outcomes.filtered,
            Self::Moved => &mut outcomes.moved,
            Self::NotOurs => &mut outcomes.not_ours,
            Self::UnknownObject => &mut outcomes.unknown_object,
            Self::NoValueChanged => &mut outcomes.no_value_changed,
            Self::Skipped => &mut outcomes.skipped,
            Self::OutsideStream => &mut outcomes.outside_stream,
            Self::Aborted => &mut outcomes.aborted,
        } += changes;
    }
}

#[inline(always)]
pub fn outcomes(counters: &mut Counters) -> &mut Outcomes {
    counters.outcomes.get_or_insert_default()
}

/// What a preparer has found in a stretch of the log, and the outcomes that it could settle itself.
#[derive(Clone, Copy, Default)]
pub struct Found {
    pub changes: u32,
    pub filtered: u32,
    pub not_ours: u32,
    pub no_value_changed: u32,
}

impl Found {
    #[inline(always)]
    pub fn add_to(self, counters: &mut Counters) {
        counters.found += u64::from(self.changes);
        let outcomes = outcomes(counters);
        Outcome::Filtered.count(self.filtered.into(), outcomes);
        Outcome::NotOurs.count(self.not_ours.into(), outcomes);
        Outcome::NoValueChanged.count(self.no_value_changed.into(), outcomes);
    }
}
