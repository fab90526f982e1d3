//! The table definitions that a queue holds or has held, so that a stream can give the one in force at any row.
//!
//! They are copied from the queue to the store before an acknowledgement lets the queue delete them.

use std::{
    collections::BTreeMap,
    ops::Bound::{Excluded, Unbounded},
    sync::Arc,
};

use prost::Message;
use rustc_hash::FxHashMap;

use super::filter::{self, Body, LcrHeader, Names};
use crate::{
    error::{Class, Result},
    lcr::wire::Malformed,
    proto::{Notice, NoticeKind, TableDefinition},
    queue::{Cursor, Queue},
    store::{self, Store, WriteBatch},
};

/// The key is `CAPTURE_ID/EPOCH/POSITION`, and the value is the LCR as it is in a run.
const TABLE: &str = "stream_definition";

pub struct Definitions {
    store: Store,
    queue: Arc<Queue>,
    capture_prefix: String,
    epoch_prefix: String,
    /// The store has the definitions below this offset of the queue.
    scanned: u64,
    /// By [`table_key`]. `None` until it is first needed, since most streams ask for no definitions.
    tables: Option<FxHashMap<Vec<u8>, History>>,
}

/// What the stream says of one table name, by position.
type History = BTreeMap<Vec<u8>, Entry>;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Entry {
    /// Sent with DDL, so earlier rows may have had another shape.
    Altered,
    /// Sent by a prepare, some time after the rules that it shows came into force.
    Prepared,
    /// A drop or a rename, after which the name's definitions need not be kept.
    Gone,
}

impl Definitions {
    pub fn new(store: &Store, queue: &Arc<Queue>, capture_id: &str, epoch: u64, scanned: u64) -> Self {
        Self {
            store: store.clone(),
            queue: Arc::clone(queue),
            capture_prefix: format!("{capture_id}/"),
            epoch_prefix: format!("{capture_id}/{epoch}/"),
            scanned,
            tables: None,
        }
    }

    pub fn delete_all(batch: &mut WriteBatch, capture_id: &str) {
        batch.delete_prefix(TABLE, format!("{capture_id}/"));
    }

    /// Makes it safe to delete the queue below `offset`.
    pub fn keep_below(&mut self, offset: u64) -> Result<()> {
        match self.scan(offset) {
            // An acknowledgement is the way to free a full disk, and to leave damage behind.
            Err(error) if matches!(error.class(), Class::DiskFull | Class::DataLoss) => {
                tracing::warn!("with_definitions needs a new `tailrace prepare`, since definitions are lost: {error}");
                // A later definition may be among the lost, so the earlier ones cannot be trusted.
                self.tables = None;
                self.store.commit(WriteBatch::default().delete_prefix(TABLE, &self.capture_prefix))?;
                self.scanned = offset;
                Ok(())
            }
            other => other,
        }
    }

    /// Stores the definitions in the frames that begin below `offset`.
    pub fn scan(&mut self, offset: u64) -> Result<()> {
        let end = self.queue.end().offset;
        if self.scanned >= offset.min(end) {
            return Ok(());
        }
        if self.queue.has_only_rows(self.scanned..end) {
            self.scanned = end;
            return Ok(());
        }
        let mut cursor = Cursor::at(&self.queue, self.scanned)?;
        let mut run = Vec::new();
        let mut found = Vec::new();
        while cursor.offset() < offset
            && let Some(frame) = cursor.peek(end)?
        {
            if self.queue.has_only_rows(cursor.offset()..cursor.offset() + 1) {
                cursor.skip(&frame);
                continue;
            }
            run.clear();
            cursor.read(&frame, &mut run)?;
            for lcr in filter::lcrs(&run) {
                let lcr = lcr?;
                if Entry::of(&lcr)?.is_some() {
                    found.extend_from_slice(lcr.encoded);
                }
            }
        }
        if !found.is_empty() {
            // After a failure, memory would be ahead of the store.
            self.add(&found).inspect_err(|_| self.tables = None)?;
        }
        self.scanned = cursor.offset();
        Ok(())
    }

    /// The position of a table's last definition before `position`, as far as the queue has been scanned.
    pub fn last_before(&mut self, table: &[u8], position: &[u8]) -> Result<Option<&[u8]>> {
        let Some(history) = self.tables()?.get(table) else { return Ok(None) };
        let mut earlier = history.range::<[u8], _>((Unbounded, Excluded(position)));
        Ok(earlier.rfind(|(_, entry)| **entry != Entry::Gone).map(|(position, _)| position.as_slice()))
    }

    /// A table's next definition after `position`, if it is from a prepare, and so may describe earlier rows too.
    pub fn prepared_after(&mut self, table: &[u8], position: &[u8]) -> Result<Option<TableDefinition>> {
        self.scan(u64::MAX)?;
        let Some(history) = self.tables()?.get(table) else { return Ok(None) };
        let Some((next, Entry::Prepared)) = history.range::<[u8], _>((Excluded(position), Unbounded)).next() else {
            return Ok(None);
        };
        let next = next.clone();
        self.read(&next).map(Some)
    }

    /// The definition at a position that [`Self::last_before`] gave.
    pub fn read(&self, position: &[u8]) -> Result<TableDefinition> {
        let run = self.store.get(TABLE, &self.store_key(position))?.unwrap_or_default();
        let definition = match filter::lcrs(&run).next() {
            Some(Ok(LcrHeader { body: Body::Table(definition), .. })) => TableDefinition::decode(definition).ok(),
            _ => None,
        };
        definition.ok_or_else(|| store::damaged("a table's definition is missing"))
    }

    /// Also forgets what no row in the queue can need any more.
    fn add(&mut self, run: &[u8]) -> Result<()> {
        let start = self.queue.start()?.position;
        let tables = self.tables()?;
        note(tables, run)?;
        let mut outdated = Vec::new();
        tables.retain(|_, history| {
            while let Some(position) = take_outdated(history, start.as_bytes()) {
                outdated.push(position);
            }
            !history.is_empty()
        });
        let mut batch = WriteBatch::default();
        for lcr in filter::lcrs(run) {
            let lcr = lcr?;
            batch.put(TABLE, self.store_key(lcr.position), lcr.encoded);
        }
        for position in outdated {
            batch.delete(TABLE, self.store_key(&position));
        }
        self.store.commit(&batch)
    }

    fn tables(&mut self) -> Result<&mut FxHashMap<Vec<u8>, History>> {
        let tables = match self.tables.take() {
            Some(tables) => tables,
            None => self.load()?,
        };
        Ok(self.tables.insert(tables))
    }

    fn load(&self) -> Result<FxHashMap<Vec<u8>, History>> {
        let mut tables = FxHashMap::default();
        let mut of_other_epochs = None;
        for key in self.store.keys(TABLE, self.capture_prefix.as_bytes())? {
            if key.starts_with(self.epoch_prefix.as_bytes()) {
                let run = self.store.get(TABLE, &key)?.unwrap_or_default();
                note(&mut tables, &run).map_err(|_| store::damaged("a table's definition is invalid"))?;
            } else {
                of_other_epochs.get_or_insert_with(WriteBatch::default).delete(TABLE, key);
            }
        }
        if let Some(batch) = of_other_epochs {
            self.store.commit(&batch)?;
        }
        Ok(tables)
    }

    fn store_key(&self, position: &[u8]) -> Vec<u8> {
        [self.epoch_prefix.as_bytes(), position].concat()
    }
}

impl Entry {
    fn of(lcr: &LcrHeader<'_>) -> Result<Option<Self>, Malformed> {
        Ok(match lcr.body {
            Body::Table(_) if lcr.in_transaction => Some(Self::Altered),
            Body::Table(_) => Some(Self::Prepared),
            Body::Notice(notice) => {
                let kind = Notice::decode(notice).map_err(|_| Malformed)?.kind();
                matches!(kind, NoticeKind::TableDropped | NoticeKind::TableRenamed).then_some(Self::Gone)
            }
            _ => None,
        })
    }
}

/// No name holds a NUL.
pub fn table_key((owner, name): Names<'_>) -> Vec<u8> {
    [owner, b"\0", name].concat()
}

fn note(tables: &mut FxHashMap<Vec<u8>, History>, run: &[u8]) -> Result<(), Malformed> {
    for lcr in filter::lcrs(run) {
        let lcr = lcr?;
        if let Some((entry, table)) = Entry::of(&lcr)?.zip(lcr.table()?) {
            tables.entry(table_key(table)).or_default().insert(lcr.position.to_vec(), entry);
        }
    }
    Ok(())
}

/// Removes the oldest entry, unless it is a definition in force at `start` or comes after that.
fn take_outdated(history: &mut History, start: &[u8]) -> Option<Vec<u8>> {
    let mut deleted = history.iter().take_while(|(position, _)| position.as_slice() <= start);
    let (_, oldest) = deleted.next()?;
    let is_outdated = *oldest == Entry::Gone || deleted.next().is_some();
    if is_outdated { history.pop_first().map(|(position, _)| position) } else { None }
}
