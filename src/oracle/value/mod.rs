//! Stored column values as the value field of a `Column`.

mod charset;
mod document;
mod interval;
mod number;
mod oson;
mod row_id;
mod short;
#[cfg(test)]
mod tests;
mod time;
pub mod utf16;
mod vector;
mod zone;

pub use self::{
    charset::Charset,
    document::{DOCUMENT_TOO_LARGE, Document, MAX_DOCUMENT_BYTES},
    number::integer,
    row_id::RowId,
    short::{Room, Short},
    zone::DatabaseZone,
};
use crate::{
    error::{Class, Error, Reason, Result},
    lcr::{field::column, wire},
};

/// How a column's stored bytes are read.
#[derive(Clone, Debug, PartialEq)]
pub enum ValueType {
    Number,
    Text(Charset),
    Raw,
    Date,
    Timestamp,
    ZonedTimestamp,
    /// TIMESTAMP WITH LOCAL TIME ZONE, which is stored as the database's wall-clock time.
    LocalTimestamp(DatabaseZone),
    YearToMonth,
    DayToSecond,
    BinaryFloat,
    BinaryDouble,
    Boolean,
    RowId,
    UniversalRowId,
    /// The stored bytes are a locator. The character set is the one that the column declares; `None` for binary data.
    Lob(Option<Charset>),
    /// XMLType: the locator of a CLOB with the document's text.
    Xml(Charset),
    /// The locator of a BLOB.
    Document(Document),
    /// LONG, or without a character set LONG RAW. A value can fill any number of row pieces.
    Long(Option<Charset>),
    /// Its values cannot be captured.
    Unsupported,
}

impl ValueType {
    pub fn has_locator(&self) -> bool {
        matches!(self, Self::Lob(_) | Self::Xml(_) | Self::Document(_))
    }

    /// Whether a value can be far larger than a row piece. No supplemental log group holds such a column.
    #[inline]
    pub fn is_large(&self) -> bool {
        self.has_locator() || matches!(self, Self::Long(_))
    }

    /// Whether [`Self::write`] gives its values.
    #[inline]
    pub fn is_scalar(&self) -> bool {
        !self.is_large() && !matches!(self, Self::Unsupported)
    }

    pub fn short(&self) -> Short {
        match self {
            Self::Number => Short::Number,
            Self::Text(charset) if charset.is_utf8() => Short::Utf8,
            Self::Text(charset) if charset.has_ascii() => Short::Ascii,
            Self::Raw => Short::Raw,
            Self::Date | Self::Timestamp => Short::Time,
            _ => Short::Never,
        }
    }

    /// Appends the value field of a `Column` for stored bytes, which are not empty. Only for scalars.
    /// After an error `out` is as it was.
    #[inline]
    pub fn write(&self, stored: &[u8], out: &mut Vec<u8>) -> Result<()> {
        let written = match self {
            Self::Number => number::write(stored, out),
            Self::Text(charset) => {
                charset.write(stored, out);
                Some(())
            }
            Self::Date | Self::Timestamp => time::write_zoneless(stored, self.name(), out),
            _ => self.write_rarer(stored, out),
        };
        written.ok_or_else(|| self.malformed(stored.len()))
    }

    fn write_rarer(&self, stored: &[u8], out: &mut Vec<u8>) -> Option<()> {
        match (self, stored) {
            (Self::Raw, _) => wire::put_bytes(out, column::RAW, stored),
            (Self::ZonedTimestamp, _) => time::write_zoned(stored, self.name(), out)?,
            (Self::LocalTimestamp(zone), _) => time::write_local(stored, zone, self.name(), out)?,
            (Self::YearToMonth, _) => interval::write_year_to_month(stored, out)?,
            (Self::DayToSecond, _) => interval::write_day_to_second(stored, out)?,
            (Self::BinaryFloat, _) => wire::put_float(out, column::BINARY_FLOAT, f32::from_be_bytes(ieee(stored)?)),
            (Self::BinaryDouble, _) => wire::put_double(out, column::BINARY_DOUBLE, f64::from_be_bytes(ieee(stored)?)),
            (Self::Boolean, [truth @ (0 | 1)]) => wire::put_uint(out, column::BOOLEAN, u64::from(*truth)),
            (Self::RowId, _) => write_typed(self.name(), &RowId::from_stored(stored)?.text(), out),
            (Self::UniversalRowId, _) => write_typed(self.name(), &row_id::universal_text(stored)?, out),
            _ => return None,
        }
        Some(())
    }

    #[inline]
    fn name(&self) -> &'static str {
        match self {
            Self::Number => "NUMBER",
            Self::Text(_) => "VARCHAR2",
            Self::Raw => "RAW",
            Self::Date => "DATE",
            Self::Timestamp => "TIMESTAMP",
            Self::ZonedTimestamp => "TIMESTAMP WITH TIME ZONE",
            Self::LocalTimestamp(_) => "TIMESTAMP WITH LOCAL TIME ZONE",
            Self::YearToMonth => "INTERVAL YEAR TO MONTH",
            Self::DayToSecond => "INTERVAL DAY TO SECOND",
            Self::BinaryFloat => "BINARY_FLOAT",
            Self::BinaryDouble => "BINARY_DOUBLE",
            Self::Boolean => "BOOLEAN",
            Self::RowId => "ROWID",
            Self::UniversalRowId => "UROWID",
            Self::Lob(_) | Self::Xml(_) | Self::Document(_) => "LOB",
            Self::Long(_) => "LONG",
            Self::Unsupported => "unsupported",
        }
    }

    #[cold]
    fn malformed(&self, length: usize) -> Error {
        if !self.is_scalar() {
            return Error::internal(format!("a value of the kind {} cannot be formatted from its row", self.name()));
        }
        let cause = format!("a stored value of {length} bytes is not a valid {}", self.name());
        Error::new(Class::DataLoss, Reason::MalformedValue, cause).remedy(
            "If the table's definition differs from the dictionary's, load a fresh dictionary; \
             if the value is damaged in the database, mend it and skip this transaction",
        )
    }
}

/// Undoes the change that makes a float sort as bytes.
fn ieee<const N: usize>(stored: &[u8]) -> Option<[u8; N]> {
    let mut bytes: [u8; N] = stored.try_into().ok()?;
    if bytes[0] & 0x80 == 0 {
        return Some(bytes.map(|byte| !byte));
    }
    bytes[0] &= 0x7F;
    Some(bytes)
}

fn write_typed(type_name: &str, text: &[u8], out: &mut Vec<u8>) {
    let start = wire::open(out, column::TYPED);
    wire::put_bytes(out, 1, type_name.as_bytes());
    wire::put_bytes(out, 2, text);
    wire::close(out, start);
}

/// The two decimal digits of 0 to 99. Longer than that, so that a byte indexes it without a check.
static PAIRS: [[u8; 2]; 256] = {
    let mut pairs = [[0; 2]; 256];
    let mut value = 0;
    while value < 100 {
        pairs[value as usize] = [b'0' + value / 10, b'0' + value % 10];
        value += 1;
    }
    pairs
};

#[inline]
fn pair(value: u8) -> [u8; 2] {
    PAIRS[usize::from(value)]
}

/// Appends a point and the digits of a fraction of a second, without trailing zeros; nothing for zero.
#[inline]
fn push_fraction(nanoseconds: u32, out: &mut Vec<u8>) {
    if nanoseconds == 0 {
        return;
    }
    let [[a, b], [c, d], [e, f], [g, h]] =
        [10_000_000, 100_000, 1000, 10].map(|unit| pair((nanoseconds / unit % 100) as u8));
    let text = [b'.', a, b, c, d, e, f, g, h, b'0' + (nanoseconds % 10) as u8];
    let zeros = text.iter().rev().take_while(|digit| **digit == b'0').count();
    out.extend_from_slice(&text);
    out.truncate(out.len() - zeros);
}
