//! What a preparer hands the builder.

use std::{cell::Cell, ops::Range, sync::Arc};

use crossbeam_channel::{Receiver, Sender};

use crate::{
    error::Error,
    lcr::Scn,
    oracle::{
        context::{Context, ObjectKey},
        entry::{Kind, Reversal},
        fault::Fault,
        lob::LobId,
        logs::Batch,
        outcome::Found,
        redo::{
            key::RecordKey,
            transaction::{End, ParallelStep, Slot, Xid},
        },
    },
    pipeline::Parcel,
    proto::Counters,
};

pub enum Event {
    Begin(Begin),
    Session(SessionEvent),
    File(Filing),
    /// LOB data, whose entry the builder takes, so as not to copy it.
    FileLob {
        filing: Filing,
        entry: Cell<Parcel>,
    },
    Reverse {
        slot: Slot,
        reversal: Reversal,
        scope: Scope,
    },
    Parallel(ParallelStep),
    End(EndEvent),
    /// LOB data that names no transaction.
    LooseLob {
        id: LobId,
        entry: Cell<Parcel>,
    },
    Fault(Box<Fault>),
    /// A record in which the source's container id, or its UID, stands with this other.
    Container {
        id: u16,
        uid: u32,
        key: RecordKey,
    },
}

pub struct Begin {
    pub xid: Xid,
    pub scn: Scn,
    /// The transaction of the parallel statement that it works for.
    pub parent: Option<Xid>,
    /// A pluggable database's transaction, in the undo of the root.
    pub has_shared_undo: bool,
}

pub struct EndEvent {
    pub end: End,
    pub key: RecordKey,
    /// Where the transaction began; 0 if the record does not say.
    pub begin_scn: Scn,
    /// It is in the root's undo, and counts only if it ends a transaction that the source has there.
    pub may_be_foreign: bool,
    /// Since the end before it. Counting from end to end stays exact when the rest of a batch is prepared again.
    pub found: Found,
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
    /// How many of the changes that were found they stand for.
    pub changes: u16,
    pub scope: Scope,
    /// They are a piece of a change that a later entry has finished.
    pub is_joined: bool,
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
    /// Since the last end.
    pub found: Found,
    /// Damage that comes right after the last event.
    pub failure: Option<Error>,
    recycle: Sender<Buffers>,
}

impl Prepared {
    pub fn new(batch: Arc<Batch>, context: Arc<Context>, spares: &Spares) -> Self {
        let (events, bytes) = spares.1.try_recv().unwrap_or_default();
        Self {
            batch,
            context,
            events,
            bytes,
            objects: Vec::new(),
            high_scn: 0,
            counters: Counters::default(),
            found: Found::default(),
            failure: None,
            recycle: spares.0.clone(),
        }
    }

    /// Files the finished entries from `start` on. By itself, it builds the event in place.
    #[inline(never)]
    pub fn file_ready(&mut self, xid: Xid, start: usize, changes: u16, scope: Scope) {
        let entries = self.since(start);
        self.events.push(Event::File(Filing { xid, entries, kind: Kind::Ready, changes, scope, is_joined: false }));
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
