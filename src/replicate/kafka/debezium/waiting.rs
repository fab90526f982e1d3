//! The messages of rows that have taken a deferrable key, kept until the table's keys are unique again.
//!
//! The log does not say whether another row has that key, nor what its values are. So the topic goes on showing any
//! such row until it leaves, and a newcomer that leaves first is never shown.

use std::io::{self, BufReader, Read, Seek, Write};

use prost::Message as _;
use tempfile::SpooledTempFile;

use super::{
    OLD_KEY_HEADER,
    ledger::{Digest, Ledger},
    overlaps::{Holder, Move, no_room},
};
use crate::{
    error::{Reason, Result},
    replicate::{failure::stop, kafka::producer::Message},
};

/// For the messages, and as much again for the ledger.
const MEMORY_BYTES: usize = 2 << 20;
const ENDED: u64 = u64::MAX;

/// A visit is one row's time under one key. They are numbered from 1.
#[derive(prost::Message)]
struct Record {
    #[prost(uint64, tag = "1")]
    visit: u64,
    #[prost(string, tag = "2")]
    position: String,
    #[prost(bytes = "vec", tag = "3")]
    key: Vec<u8>,
    #[prost(bytes = "vec", optional, tag = "4")]
    value: Option<Vec<u8>>,
    #[prost(bytes = "vec", optional, tag = "5")]
    old_key: Option<Vec<u8>>,
}

/// For one table.
pub struct Waiting {
    file: SpooledTempFile,
    records: u64,
    /// The visits that have not ended.
    newcomers: u64,
    /// A stack of visits for each key and row, since rows can be alike: the row has the top one, and each visit the
    /// one below it or `ENDED`.
    ledger: Ledger,
}

impl Default for Waiting {
    fn default() -> Self {
        Self { file: SpooledTempFile::new(MEMORY_BYTES), records: 0, newcomers: 0, ledger: Ledger::new(MEMORY_BYTES) }
    }
}

impl Waiting {
    /// False if the message is about a row that had its key before the transaction, and so need not wait.
    pub fn take(&mut self, position: &str, message: &Message, movement: &Move) -> io::Result<bool> {
        let key = message.key.as_deref().unwrap_or_default();
        let stack = |holder: &Holder| match holder {
            Holder::UntilCommit(row) | Holder::UntilStatementEnds(row) => Digest::of(&[key, row.as_bytes()]),
            Holder::Sole => Digest::of(&[key, &[]]),
        };
        let (visit, holder) = match movement {
            Move::Arrives(holder) => (Some(self.records + 1), holder),
            Move::Stays { before, after } => (self.pop(stack(before))?, after),
            Move::Leaves(holder) => return Ok(self.pop(stack(holder))?.is_some()),
        };
        let Some(visit) = visit else { return Ok(false) };
        let below = self.ledger.set(stack(holder), visit)?;
        self.ledger.set(of_visit(visit), below)?;

        let value = message.value.clone();
        let old_key = message.header.as_ref().map(|(_, key)| key.clone());
        let record = Record { visit, position: position.to_owned(), key: key.to_vec(), value, old_key }.encode_to_vec();
        self.file.write_all(&record.len().to_le_bytes())?;
        self.file.write_all(&record)?;
        self.records += 1;
        self.newcomers += 1;
        Ok(true)
    }

    pub fn has_newcomers(&self) -> bool {
        self.newcomers > 0
    }

    fn pop(&mut self, stack: Digest) -> io::Result<Option<u64>> {
        let visit @ 1.. = self.ledger.get(stack)? else { return Ok(None) };
        let below = self.ledger.set(of_visit(visit), ENDED)?;
        self.ledger.set(stack, below)?;
        self.newcomers -= 1;
        Ok(Some(visit))
    }

    pub fn release(mut self) -> io::Result<Released> {
        self.file.rewind()?;
        Ok(Released { file: BufReader::new(self.file), records: self.records, ledger: self.ledger })
    }
}

fn of_visit(visit: u64) -> Digest {
    Digest::of(&[b"visit", &[], &visit.to_le_bytes()])
}

/// The messages of the rows that have stayed, in their order.
pub struct Released {
    file: BufReader<SpooledTempFile>,
    records: u64,
    ledger: Ledger,
}

impl Released {
    /// The position of a change, and its message or why it can have none.
    pub fn next(&mut self) -> Result<Option<(String, Result<Message>)>> {
        let Some(Record { visit, position, key, value, old_key }) = self.read().map_err(no_room)? else {
            return Ok(None);
        };
        let rival = self.ledger.set(Digest::of(&[&key]), visit).map_err(no_room)?;
        let message = match rival == 0 || rival == visit {
            true => Ok(Message { key: Some(key), value, header: old_key.map(|key| (OLD_KEY_HEADER, key)) }),
            false => Err(stop(
                Reason::KeyShared,
                "the transaction leaves two rows with one key, and a topic can show only one",
            )),
        };
        Ok(Some((position, message)))
    }

    fn read(&mut self) -> io::Result<Option<Record>> {
        while self.records > 0 {
            self.records -= 1;
            let mut length = [0; size_of::<usize>()];
            self.file.read_exact(&mut length)?;
            let mut bytes = vec![0; usize::from_le_bytes(length)];
            self.file.read_exact(&mut bytes)?;
            let record = Record::decode(bytes.as_slice())?;
            if self.ledger.get(of_visit(record.visit))? != ENDED {
                return Ok(Some(record));
            }
        }
        Ok(None)
    }
}
