//! One open log file.

use std::{
    fs::File,
    io,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use crate::{
    error::{Class, Error, IoContext, Reason, Result},
    oracle::redo::{
        self,
        block::Blocks,
        group::Damage,
        header::{self, Header},
    },
};

pub struct LogFile {
    pub path: PathBuf,
    pub header: Header,
    pub blocks: Blocks,
    file: File,
}

impl LogFile {
    /// `None` for an online log that has never been used.
    pub fn open(path: &Path, checksums: bool) -> Result<Option<Self>> {
        let file = File::open(path).doing(|| format!("open {}", path.display()))?;
        let mut start = [0; header::BYTES];
        let length = fill(&file, 0, &mut start).doing(|| format!("read {}", path.display()))?;
        let start = &start[..length];
        match Header::parse(start, checksums) {
            Ok(header) => Ok(header.map(|header| {
                let blocks = header.blocks(checksums);
                Self { path: path.to_owned(), header, blocks, file }
            })),
            Err(damage) if header::resembles_redo(start) || is_unfinished_copy(path, start) => {
                Err(damaged(path, damage))
            }
            Err(_) => Err(Error::new(
                Class::InvalidArgument,
                Reason::NotARedoLog,
                format!("{} is not a redo log", path.display()),
            )
            .remedy("Name archived or online redo logs, uncompressed and outside ASM, or a directory of them")),
        }
    }

    /// Reads from a block on until `buffer` is full or the file ends, and returns the bytes of the whole blocks.
    pub fn read(&self, block: u32, buffer: &mut [u8]) -> Result<usize> {
        let size = self.header.block_size;
        let length = fill(&self.file, u64::from(block) * size as u64, buffer);
        Ok(length.doing(|| format!("read block {block} of {}", self.path.display()))? / size * size)
    }

    /// The header as it is now; `None` while it is being rewritten.
    pub fn header_now(&self) -> Result<Option<Header>> {
        let start = &mut [0; header::BYTES][..2 * self.header.block_size];
        let length = self.read(0, start)?;
        Ok(Header::parse(&start[..length], self.blocks.checksums).ok().flatten())
    }

    /// Whether the log has ended and its last block is here. A copy may have its full size before it has its data.
    pub fn is_whole(&self) -> Result<bool> {
        let Some(last) = self.header.end.map(|end| end.blocks - 1) else { return Ok(false) };
        let mut block = vec![0; self.header.block_size];
        Ok(self.read(last, &mut block)? == block.len() && block.iter().any(|byte| *byte != 0))
    }

    pub fn length(&self) -> Result<u64> {
        Ok(self.file.metadata().doing(|| format!("read {}", self.path.display()))?.len())
    }

    pub fn damaged(&self, damage: Damage) -> Error {
        damaged(&self.path, damage)
    }
}

fn damaged(path: &Path, (block, flaw): Damage) -> Error {
    redo::corrupt(format_args!("{}, block {block},", path.display()), flaw)
}

/// Empty or all zero, under a name that archives have.
fn is_unfinished_copy(path: &Path, start: &[u8]) -> bool {
    let extension = path.extension().unwrap_or_default();
    start.iter().all(|byte| *byte == 0)
        && ["arc", "arch", "dbf"].iter().any(|usual| extension.eq_ignore_ascii_case(usual))
}

fn fill(file: &File, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
    let mut filled = 0;
    while filled < buffer.len() {
        match file.read_at(&mut buffer[filled..], offset + filled as u64) {
            Ok(0) => break,
            Ok(length) => filled += length,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(filled)
}
