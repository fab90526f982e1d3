//! A row change as either side reports it, and the file in which a side's changes wait to be compared.
//!
//! The two sides order transactions of one SCN, and the parts of a parallel one, differently. So both are sorted by
//! what identifies a change. The file holds digests, and no values.

use std::collections::BTreeMap;

use prost::Message;

use super::{
    sorter::{RUN_BYTES, Sorted, Sorter},
    tables::ComparedTable,
    value::digest,
};
use crate::{
    error::{Error, IoContext, Result},
    oracle::{redo::key::RecordKey, value::RowId},
    pipeline::Budget,
    proto::CommandType,
};

/// Undo segment, slot and sequence.
pub type Xid = [u32; 3];

/// Digests, by the place of the column in the definition.
pub type Image = BTreeMap<u32, u64>;
pub const NOT_COMPARED: u64 = u64::MAX;

/// Pairs a change with the other side's. Changes with the same key are paired in their order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub xid: Xid,
    pub table: u32,
    /// `Unspecified`, which sorts first, for a change that LogMiner cannot describe.
    pub command: CommandType,
    /// Of the primary key, or else of the ROWID.
    row: u64,
}

/// The numbers of a key, and the change's ordinal.
const SORT_WORDS: usize = 7;

#[derive(Message)]
pub struct Change {
    #[prost(btree_map = "uint32, fixed64", tag = "1")]
    pub old: Image,
    #[prost(btree_map = "uint32, fixed64", tag = "2")]
    pub new: Image,
    #[prost(fixed64, optional, tag = "3")]
    pub row_id: Option<u64>,
    #[prost(uint64, tag = "4")]
    pub scn: u64,
    #[prost(uint32, tag = "5")]
    pub thread: u32,
    #[prost(uint32, tag = "6")]
    pub sequence: u32,
    #[prost(uint32, tag = "7")]
    pub block: u32,
    #[prost(uint32, tag = "8")]
    pub offset: u32,
}

impl Change {
    /// LogMiner gives a ROWID of zeros for the insert of a row with a LOB.
    pub fn new(record: RecordKey, row_id: &str, old: Image, new: Image) -> Self {
        Self {
            old,
            new,
            row_id: RowId::parse(row_id.as_bytes()).filter(|row_id| row_id.block != 0).map(digest),
            scn: record.scn,
            thread: record.thread.into(),
            sequence: record.sequence,
            block: record.block,
            offset: record.offset.into(),
        }
    }

    /// An update need not repeat in its new image what it leaves alone.
    pub fn value_after(&self, place: u32) -> Option<u64> {
        self.new.get(&place).or(self.old.get(&place)).copied()
    }

    pub fn changes(&self, place: u32) -> bool {
        self.new.get(&place).is_some_and(|new| *new != NOT_COMPARED && self.old.get(&place) != Some(new))
    }

    fn row(&self, table: &ComparedTable, command: CommandType) -> u64 {
        let image = if command == CommandType::Insert { &self.new } else { &self.old };
        let key: Option<Vec<_>> =
            table.key.iter().map(|place| image.get(place).filter(|value| **value != NOT_COMPARED)).collect();
        match key {
            Some(key) if !key.is_empty() => digest(key),
            _ if command == CommandType::Insert && !table.is_wholly_compared => 0,
            _ => self.row_id.unwrap_or(0),
        }
    }
}

pub struct Changes {
    sorter: Sorter,
    count: u64,
}

fn sorting() -> &'static str {
    "sort the changes in a temporary file"
}

impl Changes {
    pub fn new(budget: &Budget) -> Result<Self> {
        let file = tempfile::tempfile_in(budget.spill_dir()).doing(sorting)?;
        Ok(Self { sorter: Sorter::new(file, RUN_BYTES), count: 0 })
    }

    pub fn add(&mut self, xid: Xid, table: &ComparedTable, command: CommandType, change: &Change) -> Result<()> {
        // LogMiner fills a new row's LOBs by an update, which Tailrace folds into the insert.
        let changes_nothing_compared = !change.new.keys().any(|place| change.changes(*place));
        if command == CommandType::Update && !table.is_wholly_compared && changes_nothing_compared {
            return Ok(());
        }
        self.count += 1;
        let [segment, slot, sequence] = xid.map(u64::from);
        let words: [u64; SORT_WORDS] =
            [segment, slot, sequence, table.number.into(), command as u64, change.row(table, command), self.count];
        let record = [words.map(u64::to_be_bytes).as_flattened(), &change.encode_to_vec()].concat();
        self.sorter.add(record).doing(sorting)
    }

    pub fn sorted(self) -> Result<SortedChanges> {
        let mut changes = SortedChanges { sorted: self.sorter.finish().doing(sorting)?, next: None };
        changes.take()?;
        Ok(changes)
    }
}

pub struct SortedChanges {
    sorted: Sorted,
    next: Option<(Key, Change)>,
}

impl SortedChanges {
    pub fn next_key(&self) -> Option<Key> {
        self.next.as_ref().map(|(key, _)| *key)
    }

    /// The next change, if it has this key.
    pub fn take_if(&mut self, key: Key) -> Result<Option<Change>> {
        if self.next_key() == Some(key) { self.take() } else { Ok(None) }
    }

    fn take(&mut self) -> Result<Option<Change>> {
        let record = self.sorted.take().doing(sorting)?;
        let later = record.map(|record| decode(&record).ok_or_else(|| Error::internal("a sorted change is damaged")));
        Ok(std::mem::replace(&mut self.next, later.transpose()?).map(|(_, change)| change))
    }
}

fn decode(record: &[u8]) -> Option<(Key, Change)> {
    let (words, change) = record.split_at_checked(SORT_WORDS * size_of::<u64>())?;
    let words: [[u8; 8]; SORT_WORDS] = words.as_chunks().0.try_into().ok()?;
    let [segment, slot, sequence, table, command, row, _] = words.map(u64::from_be_bytes);
    let xid = [segment, slot, sequence].map(|part| part as u32);
    let key = Key { xid, table: table as u32, command: CommandType::try_from(command as i32).ok()?, row };
    Some((key, Change::decode(change).ok()?))
}
