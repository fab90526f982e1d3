//! The transaction that is being decoded, and the items that it adds to the batch.

use std::{collections::BTreeMap, sync::Arc};

use super::batch::{Begin, Item, Key, Step, StreamBatch};
use crate::{
    error::Error,
    lcr::{self, DEFERRED_TAG, Scn, Session, field, wire},
    proto::lcr::Kind,
};

/// As in Oracle. A longer tag is cut, since every LCR of its transaction repeats it.
const LONGEST_TAG: usize = 2000;

#[derive(Default)]
pub struct Transaction {
    /// The batch that is being filled. A transaction may span several.
    pub batch: StreamBatch,
    pub header: Begin,
    pub is_open: bool,
    /// Its `Begin` item has been sent, so its tag is settled.
    has_items: bool,
    /// The decoder's state may no longer be as it was before.
    pub changes_state: bool,
    last_row: Option<Key>,
}

impl Transaction {
    pub fn begin(&mut self, header: Begin) {
        self.header = header;
        self.is_open = true;
        self.has_items = false;
        self.changes_state = false;
        self.last_row = None;
    }

    pub fn session(&self) -> &Session {
        &self.header.session
    }

    pub fn set_tag(&mut self, tag: &[u8]) {
        if self.has_items {
            tracing::warn!(transaction = self.header.xid, "a tag was ignored, because it came after a change");
            return;
        }
        let tag = tag[..tag.len().min(LONGEST_TAG)].to_vec();
        self.header.session = Arc::new(Session { tag, ..Default::default() });
    }

    /// The rows of a COPY share an LSN, so they are numbered.
    #[inline]
    pub fn next_row(&mut self, lsn: Scn) -> Key {
        let subject = match self.last_row {
            Some(last) if last.lsn == lsn => last.subject + 1,
            _ => 0,
        };
        *self.last_row.insert(Key { lsn, subject, step: Step::Row })
    }

    #[inline]
    fn send_begin(&mut self) {
        if !std::mem::replace(&mut self.has_items, true) {
            self.batch.items.push(Item::Begin(self.header.clone()));
        }
    }

    #[inline]
    pub fn push(&mut self, item: Item) {
        self.send_begin();
        self.batch.items.push(item);
    }

    pub fn push_body(&mut self, key: Key, piece: u64, body: &[u8]) {
        let start = self.batch.bodies.len();
        self.batch.bodies.extend_from_slice(body);
        self.push(Item::Body { key, piece, bytes: start..start + body.len() });
    }

    /// Sends a definition or a notice.
    pub fn send(&mut self, key: Key, kind: Kind) {
        let mut body = lcr::body(key.lsn, kind);
        if key.step == Step::Deferred {
            // It comes after the transaction's own tag, and so takes its place.
            wire::put_bytes(&mut body, field::lcr::TAG, DEFERRED_TAG);
        }
        self.push_body(key, 0, &body);
        self.changes_state = true;
    }

    pub fn send_all(&mut self, lsn: Scn, lcrs: EventLcrs) {
        for ((subject, step), kind) in lcrs.0 {
            self.send(Key { lsn, subject, step }, kind);
        }
    }

    /// Ends the capture unless a parameter allows the loss, which is then counted.
    pub fn lose_changes(&mut self, is_allowed: bool, error: Error) {
        self.push(if is_allowed { Item::Skipped } else { Item::Fault(error) });
    }
}

/// The LCRs for one event, by table and step, which is their order.
#[derive(Default)]
pub struct EventLcrs(BTreeMap<(u32, Step), Kind>);

impl EventLcrs {
    /// A table gets only the first LCR of each step.
    pub fn add(&mut self, table: u32, step: Step, kind: Kind) {
        self.0.entry((table, step)).or_insert(kind);
    }
}
