//! One open log file.

use std::path::{Path, PathBuf};

use super::storage::{LogStorage, StoredLog, passing_fault};
use crate::{
    error::{Class, Error, Reason, Result},
    oracle::redo::{
        self,
        block::Blocks,
        group::Damage,
        header::{self, Header},
    },
};

const ARCHIVE_EXTENSIONS: [&str; 3] = ["arc", "arch", "dbf"];

pub struct LogFile {
    pub path: PathBuf,
    pub header: Header,
    pub blocks: Blocks,
    stored: Box<dyn StoredLog>,
}

impl LogFile {
    /// `None` for an online log that has never been used.
    pub fn open(storage: &dyn LogStorage, path: &Path, checksums: bool) -> Result<Option<Self>> {
        let stored = storage.open(path)?;
        let mut start = [0; header::BYTES];
        let length = fill(&*stored, path, 0, &mut start)?;
        let start = &start[..length];
        match Header::parse(start, checksums) {
            Ok(None) => Ok(None),
            Ok(Some(header)) => {
                let blocks = header.blocks(checksums);
                Ok(Some(Self { path: path.to_owned(), header, blocks, stored }))
            }
            Err(damage) if header::resembles_redo(start) || is_unfinished_copy(path, start) => {
                Err(damaged(path, damage))
            }
            Err(_) => Err(not_a_redo_log(path)),
        }
    }

    /// Reads from a block on until `buffer` is full or the file ends, and returns the bytes of the whole blocks.
    pub fn read(&self, block: u32, buffer: &mut [u8]) -> Result<usize> {
        let size = self.header.block_size;
        let length = fill(&*self.stored, &self.path, u64::from(block) * size as u64, buffer)?;
        Ok(length / size * size)
    }

    /// The header as it is now; `None` while it is being rewritten.
    pub fn header_now(&self) -> Result<Option<Header>> {
        let start = &mut [0; header::BYTES][..2 * self.header.block_size];
        let length = self.read(0, start)?;
        Ok(Header::parse(&start[..length], self.blocks.checksums).ok().flatten())
    }

    /// Whether the log has ended and its last block is here. A copy may have its full size before it has its data.
    pub fn has_last_block(&self) -> Result<bool> {
        let Some(end) = self.header.end else { return Ok(false) };
        let mut block = vec![0; self.header.block_size];
        let length = self.read(end.blocks - 1, &mut block)?;
        Ok(length == block.len() && block.iter().any(|byte| *byte != 0))
    }

    pub fn read_ahead(&self) {
        self.stored.read_ahead();
    }

    pub fn length(&self) -> Result<u64> {
        self.stored.length()
    }

    pub fn damaged(&self, damage: Damage) -> Error {
        damaged(&self.path, damage)
    }
}

pub fn not_a_redo_log(path: &Path) -> Error {
    Error::new(Class::InvalidArgument, Reason::NotARedoLog, format!("{} is not a redo log", path.display()))
        .remedy("Name archived or online redo logs, uncompressed and outside ASM, or a directory of them")
}

pub fn damaged(path: &Path, (block, flaw): Damage) -> Error {
    redo::corrupt(format_args!("{}, block {block},", path.display()), flaw)
}

/// Empty or all zero, under a name that archives have.
fn is_unfinished_copy(path: &Path, start: &[u8]) -> bool {
    let extension = path.extension().unwrap_or_default();
    let is_named_as_archive = ARCHIVE_EXTENSIONS.iter().any(|usual| extension.eq_ignore_ascii_case(usual));
    is_named_as_archive && start.iter().all(|byte| *byte == 0)
}

/// Reads until `buffer` is full or the file ends. A network file system can report an end that is none, so an end
/// counts only if the file's length agrees.
fn fill(stored: &dyn StoredLog, path: &Path, offset: u64, buffer: &mut [u8]) -> Result<usize> {
    let mut filled = 0;
    let mut known_length = 0;
    while filled < buffer.len() {
        let at = offset + filled as u64;
        let count = stored.read_at(at, &mut buffer[filled..])?;
        filled += count;
        if count > 0 {
            continue;
        }
        if at < known_length {
            let path = path.display();
            return Err(passing_fault(format!("cannot read {path}: a read ends at byte {at} of {known_length}")));
        }
        // If the file is longer, it may only have grown since the read, so the read is repeated once.
        known_length = stored.length()?;
        if at >= known_length {
            break;
        }
    }
    Ok(filled)
}
