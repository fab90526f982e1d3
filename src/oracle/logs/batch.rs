//! What the reader hands on: whole groups, and where in the log they are.

use std::{ops::Range, sync::Arc};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::LogFile;
use crate::{error::Error, lcr::Scn};

/// With its LCRs, a batch this size stays in a core's cache.
pub const BATCH_BYTES: usize = 256 << 10;

/// The start of an LWN group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Address {
    pub thread: u16,
    pub sequence: u32,
    pub block: u32,
}

/// An LWN group: what the log writer wrote in one flush.
#[derive(Clone)]
pub struct Group {
    pub log: Arc<LogFile>,
    pub block: u32,
    /// Where it is in the buffer that it was read into.
    pub bytes: Range<usize>,
}

#[derive(Clone, Copy, Debug)]
pub struct ThreadStatus {
    pub thread: u16,
    pub sequence: u32,
    pub online: bool,
    pub holds_merge: bool,
}

/// Where reading can begin again.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cursor {
    pub threads: Vec<Address>,
    /// Those of them whose last log ended with their being disabled.
    pub disabled: Vec<u16>,
    /// Those that joined late and have shown no change yet, each with the SCN that its first must be above.
    pub admitted_above: Vec<(u16, Scn)>,
    /// Records below this SCN are not to be read again.
    pub floor_scn: Scn,
    /// Its number in the source's lineage.
    #[serde(default)]
    pub incarnation: usize,
    /// For each thread where that is known, the SCN at which the log before ended.
    #[serde(default)]
    pub log_starts: Vec<(u16, Scn)>,
}

/// Buffers of batches that are done with. The latest is taken first, since it is still in its thread's cache.
pub(super) type Spares = Arc<Mutex<Vec<Vec<u8>>>>;
const MAX_SPARES: usize = 8;

pub struct Batch {
    pub(super) buffer: Vec<u8>,
    pub(super) spares: Spares,
    pub groups: Vec<Group>,
    /// With several threads: the groups are sorted together, and only records with these SCNs count.
    pub window: Option<Range<Scn>>,
    /// Another thread's logs end before this batch, so its commits cannot be put in order.
    pub held_back: bool,
    pub start: Arc<Cursor>,
    pub end: Arc<Cursor>,
    /// Every record below this SCN is in this batch or an earlier one.
    pub bound: Scn,
    pub threads: Vec<ThreadStatus>,
    pub waiting_for: Option<String>,
    /// All that the database is known to have written is in this batch or an earlier one.
    pub caught_up: bool,
    /// The next incarnation takes over at this SCN, so only records below it count.
    pub end_scn: Option<Scn>,
    /// An incarnation that this run does not follow branched off at this SCN, so nothing from there on ever happened.
    pub branch: Option<(Scn, Error)>,
}

impl Batch {
    pub fn bytes(&self, group: &Group) -> &[u8] {
        &self.buffer[group.bytes.clone()]
    }
}

impl Drop for Batch {
    fn drop(&mut self) {
        let mut spares = self.spares.lock();
        if self.buffer.capacity() <= 8 * BATCH_BYTES && spares.len() < MAX_SPARES {
            spares.push(std::mem::take(&mut self.buffer));
        }
    }
}
