//! What a preparer hands the builder.

use std::{ops::Range, sync::Arc};

use crossbeam_channel::{Receiver, Sender};

use crate::{
    error::Error,
    lcr::Scn,
    oracle::{
        context::{Context, ObjectKey},
        entry::{Kind, Target},
        fault::Fault,
        lob::LobId,
        logs::Batch,
        redo::{
            key::RecordKey,
            transaction::{End, Slot, Xid},
        },
    },
    proto::Counters,
};

pub enum Event {
    Begin {
        xid: Xid,
        scn: Scn,
    },
    Session(SessionEvent),
    File(Filing),
    Reverse {
        slot: Slot,
        target: Target,
        is_row: bool,
        scope: Scope,
    },
    End {
        end: End,
        key: RecordKey,
        begin_scn: Scn,
    },
    /// LOB data that names no transaction.
    LooseLob {
        id: LobId,
        entry: Range<u32>,
    },
    Fault(Box<Fault>),
}

pub struct SessionEvent {
    pub xid: Xid,
    /// Thread and session number.
    pub session: (u16, u32),
    pub serial: u16,
    pub user: Range<u32>,
    pub transaction_name: Range<u32>,
    pub is_ddl: bool,
}

/// Entries for a transaction's stack.
pub struct Filing {
    pub xid: Xid,
    pub entries: Range<u32>,
    pub kind: Kind,
    pub scope: Scope,
}

/// What only the builder can decide about a change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    Captured,
    /// It is to a table that the dictionary follows.
    System,
    /// It counts only if the transaction's own version of the rules captures this object.
    Contested(ObjectKey),
    /// It counts only if the transaction may be creating this object.
    Unlisted(ObjectKey),
}

/// Names and defaults can make LCRs thousands of times the size of their redo. Beyond this, a batch's changes stay raw,
/// and are formatted within the memory budget.
pub const MAX_FORMATTED_BYTES: usize = 4 << 20;

type Buffers = (Vec<Event>, Vec<u8>);

/// Buffers on their way back from the builder.
pub struct Spares(Sender<Buffers>, Receiver<Buffers>);

impl Default for Spares {
    fn default() -> Self {
        let (sender, receiver) = crossbeam_channel::bounded(3);
        Self(sender, receiver)
    }
}

pub struct Prepared {
    pub batch: Arc<Batch>,
    pub context: Arc<Context>,
    pub events: Vec<Event>,
    /// What the events' ranges are of.
    pub bytes: Vec<u8>,
    /// Everything that was looked up in the dictionary.
    pub objects: Vec<ObjectKey>,
    pub high_scn: Scn,
    pub counters: Counters,
    /// Damage that comes right after the last event.
    pub failure: Option<Error>,
    recycle: Sender<Buffers>,
}

impl Prepared {
    pub fn new(batch: Arc<Batch>, context: Arc<Context>, spares: &Spares) -> Self {
        let (events, bytes) = spares.1.try_recv().unwrap_or_default();
        let (objects, high_scn, counters, failure) = Default::default();
        Self { batch, context, events, bytes, objects, high_scn, counters, failure, recycle: spares.0.clone() }
    }

    /// From `start` to the end of the bytes.
    #[inline]
    pub fn since(&self, start: usize) -> Range<u32> {
        start as u32..self.bytes.len() as u32
    }

    #[inline]
    pub fn slice(&self, range: &Range<u32>) -> &[u8] {
        &self.bytes[range.start as usize..range.end as usize]
    }
}

impl Drop for Prepared {
    fn drop(&mut self) {
        if self.bytes.capacity() <= MAX_FORMATTED_BYTES {
            self.events.clear();
            self.bytes.clear();
            let _ = self.recycle.try_send((std::mem::take(&mut self.events), std::mem::take(&mut self.bytes)));
        }
    }
}
