//! Reads a LOB through its locator, a piece at a time.

use crate::{
    error::{Class, Error, Reason, Result},
    lcr::{field::column, wire},
    oracle::{
        connection::{Session, ora_code, session::Lob},
        value::MAX_DOCUMENT_BYTES,
    },
    pipeline::{LargeValue, PIECE_BYTES},
    proto::column::Value,
};

/// Before release 23, the driver's cost grows with the square of a reply's size.
const READ_BYTES: usize = 64 << 10;
/// The driver asks for one UTF-16 unit of a CLOB for this many bytes of room.
const DRIVER_BYTES_PER_UNIT: usize = 3;
/// Redo holds a CLOB in UTF-16, unless the character set has single bytes.
const STORED_BYTES_PER_UNIT: u64 = 2;

pub struct LobReader<'a> {
    session: &'a Session,
    column: &'a str,
    lob: Option<Lob>,
    /// As the database counts: bytes, or for text UTF-16 units. The driver can end a LOB early without an error.
    unread: u64,
    is_text: bool,
}

impl<'a> LobReader<'a> {
    pub fn new(session: &'a Session, column: &'a str, lob: Option<Lob>, length: u64, is_text: bool) -> Self {
        Self { session, column, lob, unread: length, is_text }
    }

    /// Appends the value field. Gives itself back if that is `chunked`, and the pieces are still to be read.
    pub fn write_if_small(mut self, out: &mut Vec<u8>) -> Result<Option<Self>> {
        let stored_bytes = if self.is_text { self.unread.saturating_mul(STORED_BYTES_PER_UNIT) } else { self.unread };
        if stored_bytes > PIECE_BYTES as u64 {
            wire::put_bytes(out, column::CHUNKED, &[]);
            return Ok(Some(self));
        }
        wire::put_bytes(out, if self.is_text { column::TEXT } else { column::RAW }, &self.read(usize::MAX)?);
        Ok(None)
    }

    fn read(&mut self, most_bytes: usize) -> Result<Vec<u8>> {
        let mut data = Vec::new();
        while self.unread > 0 && data.len() + READ_BYTES <= most_bytes {
            let lob = self.lob.as_mut().ok_or_else(not_whole)?;
            let part = match self.session.read_lob(lob, READ_BYTES) {
                // The driver refuses a read that ends inside a surrogate pair. One unit less ends before the pair.
                Err(error) if self.is_text && error.reason() == Reason::OracleError && ora_code(&error).is_none() => {
                    self.session.read_lob(lob, READ_BYTES - DRIVER_BYTES_PER_UNIT)?
                }
                part => part?,
            };
            let units = match self.is_text {
                true => str::from_utf8(&part).map_err(|_| not_whole())?.encode_utf16().count(),
                false => part.len(),
            };
            if units == 0 {
                return Err(not_whole());
            }
            self.unread = self.unread.checked_sub(units as u64).ok_or_else(not_whole)?;
            data.extend_from_slice(&part);
        }
        Ok(data)
    }
}

impl LargeValue for LobReader<'_> {
    fn column(&self) -> &str {
        self.column
    }

    fn next_piece(&mut self) -> Result<(Value, bool)> {
        let data = self.read(PIECE_BYTES).map_err(|error| error.at(format_args!("column {}", self.column)))?;
        let value = match self.is_text {
            true => Value::Text(String::from_utf8(data).map_err(|_| not_whole())?),
            false => Value::Raw(data),
        };
        Ok((value, self.unread == 0))
    }
}

/// A JSON value's stored form, which tells by itself whether it is whole. Reading stops just past the limit.
pub fn read_document(session: &Session, lob: Option<Lob>) -> Result<Vec<u8>> {
    let mut lob = lob.ok_or_else(not_whole)?;
    let mut stored = Vec::new();
    loop {
        let part = session.read_lob(&mut lob, READ_BYTES)?;
        stored.extend_from_slice(&part);
        if part.is_empty() || stored.len() as u64 > MAX_DOCUMENT_BYTES {
            return Ok(stored);
        }
    }
}

fn not_whole() -> Error {
    Error::new(
        Class::DataLoss,
        Reason::MalformedValue,
        "a LOB that was read does not have the length that Oracle gives",
    )
    .remedy("Load this table with Data Pump instead, and please report it")
}
