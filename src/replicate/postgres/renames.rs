//! Tells a rename within the capture from a table's departure. One statement gives a notice and a definition for the
//! first, and a notice alone for the second.

use crate::{lcr::Scn, replicate::StreamName};

pub struct Renamed {
    pub name: StreamName,
    /// Its object id is on record, so that a definition under another name can be traced to it.
    pub is_known: bool,
}

#[derive(Default)]
pub struct Renames {
    /// The statement's.
    scn: Scn,
    /// Old names that no definition has taken up since.
    left: Vec<Renamed>,
}

impl Renames {
    /// Returns what an earlier statement has left, since none of its definitions can come any more.
    pub fn advance(&mut self, scn: Scn) -> Vec<Renamed> {
        if std::mem::replace(&mut self.scn, scn) == scn { Vec::new() } else { self.finish() }
    }

    pub fn finish(&mut self) -> Vec<Renamed> {
        std::mem::take(&mut self.left)
    }

    pub fn notice(&mut self, renamed: Renamed) {
        self.left.push(renamed);
    }

    /// A table of the stream has this name now, or had it before it was given a new one.
    pub fn account_for(&mut self, name: &StreamName) {
        self.left.retain(|renamed| renamed.name != *name);
    }

    /// An old name that any unknown definition of this statement could be the sequel of.
    pub fn untraceable(&self) -> Option<&StreamName> {
        self.left.iter().find(|renamed| !renamed.is_known).map(|renamed| &renamed.name)
    }
}
