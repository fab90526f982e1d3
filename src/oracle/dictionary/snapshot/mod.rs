//! Reads a dictionary snapshot in either format.

mod checkpoint;
mod spool;

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Read},
    path::Path,
};

use bytesize::ByteSize;
use encoding_rs_io::DecodeReaderBytesBuilder;

use super::{
    Dictionary, Facts,
    objects::Part,
    rows::Rows,
    settings::{Header, Settings},
    sys::Sys,
};
use crate::{
    error::{Class, Error, IoContext, Reason, Result},
    oracle::value::Charset,
};

const BUFFER_BYTES: usize = 64 << 10;
/// Far above the longest record, which is a checkpoint's list of users.
const MAX_RECORD_BYTES: usize = 32 << 20;

pub struct Snapshot {
    pub facts: Facts,
    pub dictionary: Dictionary,
}

impl Snapshot {
    /// Reads a file in either format. `character_set` overrides the database's, unless it is empty.
    pub fn open(path: &Path, character_set: &str) -> Result<Self> {
        let charset_override = Charset::parse_override(character_set)?;
        let mut file = File::open(path).doing(|| format!("read {}", path.display()))?;
        Self::read(&mut file, charset_override).map_err(|error| error.at(path.display()))
    }

    #[cfg(any(test, fuzzing))]
    pub fn parse(mut file: &[u8], character_set: &str) -> Result<Self> {
        Self::read(&mut file, Charset::parse_override(character_set)?)
    }

    /// The file is read in pieces, because it is several times the size of the rows that are kept of it.
    pub(super) fn read(file: &mut dyn Read, charset_override: Option<Charset>) -> Result<Self> {
        // Windows tools add a byte order mark, and PowerShell's redirection writes UTF-16.
        let mut text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(file);
        let mut start = Vec::new();
        text.by_ref().take(BUFFER_BYTES as u64).read_to_end(&mut start).map_err(unreadable)?;
        let text = start.as_slice().chain(text);
        let (mut header, rows) = if start.trim_ascii_start().starts_with(b"{") {
            checkpoint::read(Records::buffered(text, b'}'))?
        } else {
            let line_end = if start.contains(&b'\n') { b'\n' } else { b'\r' };
            spool::read(Records::buffered(text, line_end).split(line_end), charset_override)?
        };
        header.highest_object_id = rows.subjects(Sys::Obj).next_back().unwrap_or(0);
        // The file marks segments, which can be those of partitions, indexes and LOBs.
        let deferred = rows.subjects(Sys::DeferredStg).filter(|id| rows.awaits_compressed_segment(*id));
        let homes = header.compressed_tables.iter().copied().chain(deferred).filter_map(|id| rows.home(id));
        header.compressed_tables = homes.filter(|(_, part)| *part == Part::Rows).map(|(table, _)| table).collect();
        Ok(Self::new(header, rows, charset_override))
    }

    pub(super) fn new(header: Header, rows: Rows, charset_override: Option<Charset>) -> Self {
        Self { facts: header.facts.clone(), dictionary: Dictionary::new(Settings::new(header, charset_override), rows) }
    }
}

/// Fails at a record that does not end. Both parsers hold a record whole, so a wrong file could take all memory.
struct Records<R> {
    text: R,
    end: u8,
    unended_bytes: usize,
}

impl<R: Read> Records<R> {
    fn buffered(text: R, end: u8) -> BufReader<Self> {
        BufReader::with_capacity(BUFFER_BYTES, Self { text, end, unended_bytes: 0 })
    }
}

impl<R: Read> Read for Records<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.text.read(buffer)?;
        let after_last_end = buffer[..length].iter().rev().position(|byte| *byte == self.end);
        self.unended_bytes = after_last_end.unwrap_or(self.unended_bytes + length);
        if self.unended_bytes > MAX_RECORD_BYTES {
            return Err(io::ErrorKind::InvalidData.into());
        }
        Ok(length)
    }
}

fn unreadable(error: io::Error) -> Error {
    if error.kind() == io::ErrorKind::InvalidData {
        let limit = ByteSize(MAX_RECORD_BYTES as u64);
        return invalid(format!("the file is not a dictionary: it has a line or record of over {limit}"));
    }
    Error::io("read the dictionary", &error)
}

fn invalid(cause: impl Into<String>) -> Error {
    Error::new(Class::InvalidArgument, Reason::InvalidSnapshot, cause)
        .remedy("Take a snapshot with the script that `tailrace oracle-script snapshot` prints, and copy the file whole and unchanged")
}

/// From the value of DB_BLOCK_CHECKSUM.
fn checksums_are_on(setting: &str) -> Option<bool> {
    (!setting.is_empty()).then(|| !["OFF", "FALSE"].iter().any(|off| off.eq_ignore_ascii_case(setting)))
}
