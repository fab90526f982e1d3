//! LOB data that names no transaction, held by LOB id until a committed row claims it.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::locator::LobId;
use crate::{
    error::Result,
    lcr::Scn,
    oracle::checkpoint::Restart,
    pipeline::{Parcel, Scratch, Spool},
};

pub struct Loose {
    pub spool: Spool,
    pub restart: Arc<Restart>,
    /// The log switches since its last page.
    switches: u8,
    /// No transaction that begins above this can own it.
    owner_scn: Scn,
}

#[derive(Default)]
pub struct LooseLobs(pub FxHashMap<LobId, Loose>);

impl LooseLobs {
    pub fn add(&mut self, scratch: &mut Scratch, id: LobId, entry: Parcel, restart: &Arc<Restart>) -> Result<()> {
        let new = || Loose { spool: Spool::default(), restart: Arc::clone(restart), switches: 0, owner_scn: Scn::MAX };
        let loose = self.0.entry(id).or_insert_with(new);
        (loose.switches, loose.owner_scn) = (0, Scn::MAX);
        scratch.adopt(&mut loose.spool, entry)
    }

    pub fn release(&mut self, scratch: &mut Scratch, id: &LobId) {
        if let Some(loose) = self.0.remove(id) {
            scratch.release(loose.spool);
        }
    }

    /// Drops what was rolled back or discarded. Pages can precede their transaction's begin, but not by a whole log.
    pub fn on_log_switch(&mut self, scratch: &mut Scratch, scn: Scn, oldest_begin_scn: Scn) {
        for loose in self.0.values_mut().filter(|loose| loose.switches < 2) {
            loose.switches += 1;
            if loose.switches == 2 {
                loose.owner_scn = scn;
            }
        }
        for (_, loose) in self.0.extract_if(|_, loose| loose.owner_scn < oldest_begin_scn) {
            scratch.release(loose.spool);
        }
    }
}
