//! Simulated redo through `tailrace mine` and a server, judged by the simulator's truth.

mod command;
mod comparer;
mod scenarios;
mod served;
mod shapes;
mod sql;
mod sqlplus;
pub mod truth;
mod values;
mod widened;

use std::ops::Deref;

use tempfile::TempDir;

use self::truth::Case;
use crate::support::simulate;

/// A simulated case in a directory of its own.
struct Simulated {
    case: Case,
    _dir: TempDir,
}

impl Simulated {
    /// `flags` are those of `tailrace simulate`, separated by spaces.
    #[track_caller]
    fn new(flags: &str) -> Self {
        let dir = TempDir::new().unwrap();
        simulate(dir.path(), &flags.split(' ').collect::<Vec<_>>());
        Self { case: Case::open(dir.path()), _dir: dir }
    }
}

impl Deref for Simulated {
    type Target = Case;

    fn deref(&self) -> &Case {
        &self.case
    }
}
