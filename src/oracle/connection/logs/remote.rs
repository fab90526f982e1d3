//! A log that is read over the connection, ahead of the reader if it can no longer change.

use std::{
    collections::BTreeMap,
    ops::Range,
    path::{Path, PathBuf},
    sync::Arc,
};

use parking_lot::Mutex;

use super::{
    place::Remote,
    readers::{PIECE_BYTES, Pending, Readers},
};
use crate::{
    error::{Error, Result},
    oracle::logs::StoredLog,
};

/// For each reader, so that none is idle while a batch is prepared.
const PIECES_AHEAD: u64 = 4;

pub struct RemoteLog {
    file: Arc<Remote>,
    path: PathBuf,
    readers: Readers,
    /// `None` for an online log, of which nothing may be kept.
    archive_length: Option<u64>,
    /// By their numbers: the pieces of the last read, since the next overlaps it, and those ahead.
    pieces: Mutex<BTreeMap<u64, Slot>>,
}

enum Slot {
    Requested(Pending),
    Arrived(Vec<u8>),
}

impl Slot {
    fn bytes(&mut self) -> Result<&[u8]> {
        match self {
            Self::Arrived(bytes) => Ok(bytes),
            Self::Requested(pending) => {
                *self = Self::Arrived(pending.wait()?.bytes);
                self.bytes()
            }
        }
    }
}

impl RemoteLog {
    pub fn new(file: Remote, path: &Path, archive_length: Option<u64>, readers: Readers) -> Self {
        Self { file: Arc::new(file), path: path.to_owned(), readers, archive_length, pieces: Mutex::default() }
    }

    /// Asks for just these bytes.
    fn read_afresh(&self, wanted: Range<u64>, buffer: &mut [u8]) -> Result<usize> {
        let request = |number| {
            let piece = piece_range(number);
            self.readers.request(&self.file, piece.start.max(wanted.start)..piece.end.min(wanted.end))
        };
        let requests: Vec<Pending> = piece_numbers(&wanted).map(request).collect();
        let mut filled = 0;
        for request in requests {
            let piece = request.wait()?;
            buffer[filled..][..piece.bytes.len()].copy_from_slice(&piece.bytes);
            filled += piece.bytes.len();
            if wanted.start + filled as u64 >= piece.file_length {
                break;
            }
        }
        Ok(filled)
    }

    fn read_ahead(&self, wanted: Range<u64>, length: u64, buffer: &mut [u8]) -> Result<usize> {
        let numbers = piece_numbers(&wanted);
        let ahead = (numbers.end + PIECES_AHEAD * self.readers.count as u64).min(length.div_ceil(PIECE_BYTES));
        let kept = numbers.start..ahead.max(numbers.end);
        let mut pieces = self.pieces.lock();
        pieces.retain(|number, _| kept.contains(number));
        for number in kept {
            let request = || Slot::Requested(self.readers.request(&self.file, piece_range(number)));
            pieces.entry(number).or_insert_with(request);
        }

        let mut filled = 0;
        for (number, slot) in pieces.range_mut(numbers) {
            let bytes = slot.bytes()?;
            let start = wanted.start.saturating_sub(number * PIECE_BYTES) as usize;
            let rest = bytes.get(start..).unwrap_or_default();
            let count = rest.len().min(buffer.len() - filled);
            buffer[filled..][..count].copy_from_slice(&rest[..count]);
            filled += count;
            if (bytes.len() as u64) < PIECE_BYTES {
                break;
            }
        }
        Ok(filled)
    }

    fn failure(&self, error: Error) -> Error {
        self.pieces.lock().clear();
        error.at(format_args!("cannot read {}", self.path.display()))
    }
}

impl StoredLog for RemoteLog {
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        let wanted = offset..offset + buffer.len() as u64;
        let read = match self.archive_length {
            // A small read is of a header or a last block, and nothing follows it.
            Some(length) if buffer.len() as u64 >= PIECE_BYTES => self.read_ahead(wanted, length, buffer),
            _ => self.read_afresh(wanted, buffer),
        };
        read.map_err(|error| self.failure(error))
    }

    fn length(&self) -> Result<u64> {
        let piece = self.readers.request(&self.file, 0..1).wait();
        piece.map(|piece| piece.file_length).map_err(|error| self.failure(error))
    }
}

fn piece_numbers(bytes: &Range<u64>) -> Range<u64> {
    bytes.start / PIECE_BYTES..bytes.end.div_ceil(PIECE_BYTES)
}

fn piece_range(number: u64) -> Range<u64> {
    number * PIECE_BYTES..(number + 1) * PIECE_BYTES
}
