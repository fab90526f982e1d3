//! Reads a dictionary snapshot in either format.

mod checkpoint;
mod spool;

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Read},
    path::Path,
};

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
        let mut text = in_utf8(file).map_err(unreadable)?;
        let (mut header, rows) = match text.fill_buf().map_err(unreadable)?.trim_ascii_start() {
            [b'{', ..] => checkpoint::read(text)?,
            _ => spool::read(text, charset_override)?,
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

/// Windows tools add a byte order mark, and PowerShell's redirection writes UTF-16.
fn in_utf8(file: &mut dyn Read) -> io::Result<BufReader<Box<dyn Read + '_>>> {
    // Read ahead, since a pipe may give the mark, or the spaces before the first record, a byte at a time.
    let mut start = Vec::new();
    file.take(BUFFER_BYTES as u64).read_to_end(&mut start)?;
    let text: Box<dyn Read> = match encoding_rs::Encoding::for_bom(&start) {
        Some((encoding, _)) if encoding != encoding_rs::UTF_8 => {
            file.read_to_end(&mut start)?;
            Box::new(io::Cursor::new(encoding.decode(&start).0.into_owned()))
        }
        mark => Box::new(io::Cursor::new(start.split_off(mark.map_or(0, |(_, length)| length))).chain(file)),
    };
    Ok(BufReader::with_capacity(BUFFER_BYTES, text))
}

fn unreadable(error: io::Error) -> Error {
    Error::io("read the dictionary", &error)
}

fn invalid(cause: impl Into<String>) -> Error {
    Error::new(Class::InvalidArgument, Reason::InvalidSnapshot, cause)
        .remedy("Take a snapshot with scripts/oracle/snapshot.sql, and copy the file whole and unchanged")
}

/// From the value of DB_BLOCK_CHECKSUM.
fn checksums_are_on(setting: &str) -> Option<bool> {
    (!setting.is_empty()).then(|| !["OFF", "FALSE"].iter().any(|off| off.eq_ignore_ascii_case(setting)))
}
