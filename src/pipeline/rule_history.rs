//! Which version of the rules applies to which transaction.

use std::sync::Arc;

use crate::{error::Result, lcr::Scn, rules::Rules, threads::Mutex};

#[derive(Clone)]
pub struct RuleVersion {
    /// It applies to transactions that begin (PostgreSQL: commit) above this SCN, until a later version does.
    pub above_scn: Scn,
    pub rules: Arc<Rules>,
}

impl RuleVersion {
    /// The place in `versions`, which is never empty, of the one in force at `scn`.
    pub fn index_at(versions: &[Self], scn: Scn) -> usize {
        versions.partition_point(|version| version.above_scn < scn).saturating_sub(1)
    }
}

/// Shared by a running capture and those who change its rules. Its lock orders the two: a new version takes effect
/// above everything that the capture has read, so a restart evaluates every transaction as this run did.
pub struct RuleHistory(Mutex<State>);

struct State {
    versions: Arc<[RuleVersion]>,
    read_scn: Scn,
}

impl RuleHistory {
    /// `later` is in order. `read_scn` is the highest SCN in the capture's checkpoint or queue; 0 if it has neither.
    pub fn new(first: RuleVersion, later: Vec<RuleVersion>, read_scn: Scn) -> Self {
        let versions: Arc<[RuleVersion]> = std::iter::once(first).chain(later).collect();
        let read_scn = versions.iter().fold(read_scn, |scn, version| scn.max(version.above_scn));
        Self(Mutex::new(State { versions, read_scn }))
    }

    pub fn fixed(rules: Rules) -> Self {
        Self::new(RuleVersion { above_scn: 0, rules: Arc::new(rules) }, Vec::new(), 0)
    }

    /// Says that the log is about to be evaluated up to `scn`, and returns the versions to do it with.
    pub fn read_up_to(&self, scn: Scn) -> Arc<[RuleVersion]> {
        let mut state = self.0.lock();
        state.read_scn = state.read_scn.max(scn);
        Arc::clone(&state.versions)
    }

    /// Adds a version once `store` has made it durable with the SCN above which it holds, and returns that SCN. It
    /// replaces a version with the same SCN, which has applied to nothing.
    pub fn publish(&self, rules: Arc<Rules>, store: impl FnOnce(Scn) -> Result<()>) -> Result<Scn> {
        let mut state = self.0.lock();
        let above_scn = state.read_scn;
        store(above_scn)?;
        let earlier = state.versions.iter().filter(|version| version.above_scn < above_scn).cloned();
        state.versions = earlier.chain([RuleVersion { above_scn, rules }]).collect();
        Ok(above_scn)
    }

    /// Drops the versions that apply to nothing from `scn` on.
    pub fn forget_below(&self, scn: Scn) {
        let mut state = self.0.lock();
        let first = RuleVersion::index_at(&state.versions, scn);
        if first > 0 {
            state.versions = state.versions[first..].into();
        }
    }
}
