//! Stored column values as the value field of a `Column`.

use crate::error::{Error, Result};

/// A character set that Tailrace can decode.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Charset;

impl Charset {
    pub const UTF16: Self = Self;

    /// Appends the `text` field, or `undecodable_text` if `bytes` are not valid.
    pub fn write(self, _bytes: &[u8], _out: &mut Vec<u8>) {}

    /// For names and statements: what is not valid becomes U+FFFD.
    pub fn decode_lossy(self, bytes: &[u8]) -> String {
        String::from_utf8_lossy(bytes).into_owned()
    }

    /// `None` if `bytes` are not valid.
    pub fn decode(self, bytes: &[u8]) -> Option<String> {
        String::from_utf8(bytes.to_vec()).ok()
    }

    /// The length of `bytes` without a character that is cut at their end. They start at a character's start.
    pub fn whole_characters(self, bytes: &[u8]) -> usize {
        bytes.len()
    }

    pub fn name(self) -> &'static str {
        ""
    }
}

/// How a column's stored bytes are read.
#[derive(Clone, Debug, PartialEq)]
pub enum ValueType {
    Number,
    Text(Charset),
    Raw,
    /// The stored bytes are a locator. The character set is the one that the column declares; `None` for binary data.
    Lob(Option<Charset>),
    /// Its values cannot be captured.
    Unsupported,
}

impl ValueType {
    /// Appends the value field of a `Column` for stored bytes, which are not empty. Not for `Lob` or `Unsupported`.
    #[inline]
    pub fn write(&self, _stored: &[u8], _out: &mut Vec<u8>) -> Result<()> {
        Err(Error::internal("not built yet"))
    }
}

/// The address of a row's head piece.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RowId {
    pub data_object: u32,
    pub block: u32,
    pub slot: u16,
}

impl RowId {
    #[inline]
    pub fn text(self) -> [u8; 18] {
        [b'A'; 18]
    }
}
