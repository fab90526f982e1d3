//! What passes from stage to stage, and the preparer that turns its rows into bodies.

use std::{ops::Range, sync::Arc};

use prost_types::Timestamp;

use super::state::DecoderState;
use crate::{
    error::Error,
    lcr::{Scn, Session, position},
    pipeline::{MAX_ROW_BYTES, Preparer},
    postgres::{
        charset::Charset,
        dictionary::Dictionary,
        row::{Form, Formatter, Layout, Row},
        stored::Change,
    },
    proto::Counters,
    rules::Truth,
};

pub const LSN_WIDTH: usize = 11;
const ORDINAL_WIDTH: usize = 6;
pub const POSITION_WIDTH: usize = 2 * LSN_WIDTH + ORDINAL_WIDTH + position::PIECE_WIDTH;

/// The order of the LCRs about one row or one table that have the same LSN. Positions depend on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Step {
    Ddl,
    Deferred,
    Emptied,
    Renamed,
    Definition,
    Rewritten,
    Skipped,
    Unlogged,
    Row,
}

/// A change's place in its transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub lsn: Scn,
    /// A row's number among those with its LSN, or the id of the table that a DDL statement changed.
    pub subject: u32,
    pub step: Step,
}

impl Key {
    pub fn at(self, step: Step) -> Self {
        Self { step, ..self }
    }

    #[inline]
    pub fn digits(self) -> [u8; LSN_WIDTH + ORDINAL_WIDTH] {
        let mut digits = [0; LSN_WIDTH + ORDINAL_WIDTH];
        position::write_digits(&mut digits[..LSN_WIDTH], self.lsn);
        position::write_digits(&mut digits[LSN_WIDTH..], u64::from(self.subject) << 4 | self.step as u64);
        digits
    }
}

#[derive(Clone, Default)]
pub struct Begin {
    pub xid: u32,
    pub commit_lsn: Scn,
    pub commit_time: Timestamp,
    pub session: Arc<Session>,
}

/// The decoder's state after a transaction that changed it.
pub struct Outcome {
    pub dictionary: Dictionary,
    pub change: Change,
    pub state: DecoderState,
}

pub enum Item {
    /// Sent only for a transaction that has other items.
    Begin(Begin),
    /// Not yet formatted. The range is of the batch's `log`.
    Row {
        key: Key,
        form: Form,
        bytes: Range<usize>,
        layout: Arc<Layout>,
        verdict: Truth,
    },
    /// The range is of the batch's `bodies`.
    Body {
        key: Key,
        piece: u64,
        bytes: Range<usize>,
    },
    /// Changes that a parameter leaves out.
    Skipped,
    /// Ends the run, unless the transaction does not belong in the stream anyway.
    Fault(Error),
    Commit {
        commit_lsn: Scn,
        commit_time: Timestamp,
        outcome: Option<Box<Outcome>>,
    },
    /// Every commit below this LSN has been sent.
    Reached(Scn),
}

#[derive(Default)]
pub struct StreamBatch {
    pub log: Vec<u8>,
    pub bodies: Vec<u8>,
    pub items: Vec<Item>,
    /// Of the transaction that the batch starts in.
    pub session: Arc<Session>,
    pub counters: Counters,
    /// A trigger has left a captured table for the service to publish.
    pub needs_repair: bool,
}

#[derive(Clone)]
pub struct RowPreparer(Formatter);

impl RowPreparer {
    pub fn new(charset: Arc<Charset>) -> Self {
        Self(Formatter::new(charset))
    }
}

impl Preparer<StreamBatch> for RowPreparer {
    type Prepared = StreamBatch;

    fn prepare(&mut self, mut batch: StreamBatch) -> StreamBatch {
        let mut log = std::mem::take(&mut batch.log);
        let mut freed = 0;
        let mut items = Vec::with_capacity(batch.items.len());
        batch.bodies.reserve(log.len() + log.len() / 4);
        for item in batch.items {
            let Item::Row { key, form, bytes, layout, verdict } = item else {
                if let Item::Begin(begin) = &item {
                    batch.session = Arc::clone(&begin.session);
                }
                items.push(item);
                continue;
            };
            let bytes = bytes.start - freed..bytes.end - freed;
            let session = &batch.session;
            let row = Row { scn: key.lsn, form, bytes: &log[bytes.clone()], layout: &layout, verdict, session };
            let done = &mut |piece, start, bodies: &mut Vec<u8>| {
                items.push(Item::Body { key, piece, bytes: start..bodies.len() });
                Ok(())
            };
            let formatted = if bytes.len() <= MAX_ROW_BYTES {
                self.0.format(&row, &mut batch.counters, &mut batch.bodies, done)
            } else {
                // Each form of a large row is freed once the next is made, so that only two are held at a time.
                self.0.encode(&row, &mut batch.counters).and_then(|encoded| {
                    log = log.split_off(bytes.end);
                    freed += bytes.end;
                    layout.deliver(key.lsn, encoded, session, &mut batch.counters, &mut batch.bodies, done)
                })
            };
            items.extend(formatted.err().map(Item::Fault));
        }
        StreamBatch { items, ..batch }
    }
}
