//! Reads a dictionary snapshot in either format.

mod checkpoint;
mod spool;

use std::borrow::Cow;

use super::{
    Dictionary, Facts,
    objects::Part,
    rows::Rows,
    settings::{Header, Settings},
    sys::Sys,
};
use crate::{
    error::{Class, Error, Reason, Result},
    oracle::value::Charset,
};

pub struct Snapshot {
    pub facts: Facts,
    pub dictionary: Dictionary,
}

impl Snapshot {
    /// Reads either format. `character_set` overrides the database's, unless it is empty.
    pub fn parse(file: &[u8], character_set: &str) -> Result<Self> {
        Self::read(file, Charset::parse_override(character_set)?)
    }

    pub(super) fn read(file: &[u8], charset_override: Option<Charset>) -> Result<Self> {
        // Windows tools add a byte order mark, and PowerShell's redirection writes UTF-16.
        let file = match encoding_rs::Encoding::for_bom(file) {
            Some((encoding, mark)) if encoding == encoding_rs::UTF_8 => Cow::Borrowed(&file[mark..]),
            Some((encoding, _)) => Cow::Owned(encoding.decode(file).0.into_owned().into_bytes()),
            None => Cow::Borrowed(file),
        };
        let (mut header, rows) = match file.trim_ascii_start() {
            [b'{', ..] => checkpoint::read(&file)?,
            _ => spool::read(&file, charset_override)?,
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

fn invalid(cause: impl Into<String>) -> Error {
    Error::new(Class::InvalidArgument, Reason::InvalidSnapshot, cause)
        .remedy("Take a snapshot with scripts/oracle/snapshot.sql, and copy the file whole and unchanged")
}

/// From the value of DB_BLOCK_CHECKSUM.
fn checksums_are_on(setting: &str) -> Option<bool> {
    (!setting.is_empty()).then(|| !["OFF", "FALSE"].iter().any(|off| off.eq_ignore_ascii_case(setting)))
}
