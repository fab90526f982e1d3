//! Takes a large batch to sled in slices, and keeps it atomic.
//!
//! sled copies a page for each key that it writes, and frees no copy before its batch ends: 5 to 10 KiB a key. So
//! each slice is a batch of its own, with records of what it replaced. The batch that completes the commit removes
//! those records, and any that are found when the store opens are played back.

use prost::Message;

use super::{Write, damaged, layout::PART_BYTES};
use crate::error::Result;

pub const PREFIX: &[u8] = b"undo\0";
pub const SLICE_WRITES: usize = 500;
/// A longer value is replaced by the last batch, so that deleting it needs no room for a copy.
const LONGEST_SAVED: usize = 1000;

#[derive(Message)]
struct Record {
    #[prost(message, repeated, tag = "1")]
    entries: Vec<Entry>,
}

#[derive(Message)]
struct Entry {
    #[prost(bytes = "vec", tag = "1")]
    key: Vec<u8>,
    #[prost(bytes = "vec", optional, tag = "2")]
    value: Option<Vec<u8>>,
}

/// One commit's writes, which have distinct keys.
pub struct Slices {
    waiting: std::vec::IntoIter<Write>,
    last: Vec<Write>,
    record_count: u64,
}

impl Slices {
    pub fn new(writes: Vec<Write>) -> Self {
        Self { waiting: writes.into_iter(), last: Vec::new(), record_count: 0 }
    }

    /// A slice with its records, or `None` once the rest fits in the last batch. `get` reads a present value.
    pub fn next(&mut self, mut get: impl FnMut(&[u8]) -> Result<Option<Vec<u8>>>) -> Result<Option<Vec<Write>>> {
        let mut slice = Vec::new();
        let mut record = Record::default();
        while slice.len() < SLICE_WRITES && self.waiting.len() > SLICE_WRITES {
            let Some((key, new)) = self.waiting.next() else { break };
            let value = get(&key)?;
            if value.as_ref().is_some_and(|value| value.len() > LONGEST_SAVED) {
                self.last.push((key, new));
                continue;
            }
            record.entries.push(Entry { key: key.clone(), value });
            slice.push((key, new));
            if record.encoded_len() >= PART_BYTES {
                slice.push(self.keep(&std::mem::take(&mut record)));
            }
        }
        if !record.entries.is_empty() {
            slice.push(self.keep(&record));
        }
        Ok(Some(slice).filter(|slice| !slice.is_empty()))
    }

    /// The batch that completes the commit.
    pub fn last(mut self) -> Vec<Write> {
        self.last.extend(self.waiting);
        self.last
    }

    fn keep(&mut self, record: &Record) -> Write {
        self.record_count += 1;
        let key = [PREFIX, &self.record_count.to_be_bytes()].concat();
        self.last.push((key.clone(), None));
        (key, Some(record.encode_to_vec()))
    }
}

/// The writes that put back what a record holds, and remove it.
pub fn reversal(key: &[u8], record: &[u8]) -> Result<Vec<Write>> {
    let record = Record::decode(record).map_err(|_| damaged("an undo record is invalid"))?;
    Ok(record.entries.into_iter().map(|entry| (entry.key, entry.value)).chain([(key.to_vec(), None)]).collect())
}
