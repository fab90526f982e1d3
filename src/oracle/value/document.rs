//! JSON and VECTOR: the values that a BLOB holds in a binary form, and that travel as text.

use super::{oson, vector, write_typed};
use crate::oracle::redo::{Flaw, Parsed};

/// Oracle's own limit for a JSON value. A document is held in memory, because its nodes point anywhere in it.
pub const MAX_DOCUMENT_BYTES: u64 = 32 << 20;
pub const DOCUMENT_TOO_LARGE: Flaw = Flaw("a JSON or VECTOR value is stored in more than 32 MiB");

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Document {
    Json,
    Vector,
}

impl Document {
    pub fn type_name(self) -> &'static str {
        match self {
            Self::Json => "JSON",
            Self::Vector => "VECTOR",
        }
    }

    /// `stored` is the content of the LOB, which is also what Oracle sends to a client.
    pub fn text(self, stored: &[u8]) -> Parsed<String> {
        match self {
            _ if stored.len() as u64 > MAX_DOCUMENT_BYTES => Err(DOCUMENT_TOO_LARGE),
            Self::Json => oson::text(stored),
            Self::Vector => vector::text(stored),
        }
    }

    /// Appends the `typed` field of a `Column`. After an error `out` is as it was.
    pub fn write(self, stored: &[u8], out: &mut Vec<u8>) -> Parsed<()> {
        write_typed(self.type_name(), self.text(stored)?.as_bytes(), out);
        Ok(())
    }
}

/// Reads big-endian fields one after the other.
#[derive(Clone, Copy)]
pub(super) struct Cursor<'a> {
    pub rest: &'a [u8],
    /// What it means if the bytes run out.
    pub flaw: Flaw,
}

impl<'a> Cursor<'a> {
    pub fn bytes(&mut self, length: usize) -> Parsed<&'a [u8]> {
        self.rest.split_off(..length).ok_or(self.flaw)
    }

    /// An unsigned integer of 1 to 4 bytes.
    pub fn number(&mut self, width: usize) -> Parsed<usize> {
        Ok(self.bytes(width)?.iter().fold(0, |number, byte| (number << 8) | usize::from(*byte)))
    }

    /// Bytes that follow their length.
    pub fn counted(&mut self, width: usize) -> Parsed<&'a [u8]> {
        let length = self.number(width)?;
        self.bytes(length)
    }

    /// Takes the next `length` bytes as a cursor of their own.
    pub fn part(&mut self, length: usize) -> Parsed<Self> {
        Ok(Self { rest: self.bytes(length)?, ..*self })
    }

    /// A cursor that is further on.
    pub fn at(mut self, offset: usize) -> Parsed<Self> {
        self.bytes(offset)?;
        Ok(self)
    }
}
