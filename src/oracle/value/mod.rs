//! Stored column values as the value field of a `Column`.

mod charset;
mod interval;
mod number;
mod row_id;
#[cfg(test)]
mod tests;
mod time;
mod zone;

pub use self::{charset::Charset, number::integer, row_id::RowId, zone::DatabaseZone};
use crate::{
    error::{Class, Error, Result},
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
    /// Its values cannot be captured.
    Unsupported,
}

impl ValueType {
    /// Writes the same field as [`Self::write`] into `room`, which is full of `0`, and returns its length. Only for
    /// the short values of the commonest types, which so need no call and no growing of a vector.
    #[inline(always)]
    pub fn write_short(&self, stored: &[u8], room: &mut Room) -> Option<usize> {
        match self {
            Self::Number => number::write_short(stored, room),
            Self::Text(charset) if charset.is_utf8() => {
                copy_short(column::TEXT, stored, room).filter(|(_, is_ascii)| *is_ascii).map(|it| it.0)
            }
            Self::Raw => copy_short(column::RAW, stored, room).map(|(length, _)| length),
            Self::Date | Self::Timestamp => time::write_short(stored, room),
            _ => None,
        }
    }

    /// Appends the value field of a `Column` for stored bytes, which are not empty. Not for `Lob` or `Unsupported`.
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
            Self::Lob(_) => "LOB",
            Self::Unsupported => "unsupported",
        }
    }

    #[cold]
    fn malformed(&self, length: usize) -> Error {
        if matches!(self, Self::Lob(_) | Self::Unsupported) {
            return Error::internal(format!("a value of the kind {} cannot be formatted from its row", self.name()));
        }
        let cause = format!("a stored value of {length} bytes is not a valid {}", self.name());
        Error::new(Class::DataLoss, "MALFORMED_VALUE", cause).remedy(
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

pub const ROOM: usize = 40;
pub type Room = [u8; ROOM];

/// Copies 4 to 32 bytes as words that may overlap. Returns the length of the field, and whether they are ASCII.
#[inline(always)]
fn copy_short(field: u8, bytes: &[u8], room: &mut Room) -> Option<(usize, bool)> {
    #[inline(always)]
    fn word<const N: usize>(bytes: &[u8], at: usize, room: &mut Room) -> Option<[u8; N]> {
        let word = *bytes.get(at..)?.first_chunk()?;
        *room.get_mut(2 + at..)?.first_chunk_mut()? = word;
        Some(word)
    }
    let bits = match bytes.len() {
        length @ 4..8 => {
            u64::from(u32::from_ne_bytes(word(bytes, 0, room)?) | u32::from_ne_bytes(word(bytes, length - 4, room)?))
        }
        length @ 8..=32 => {
            let mut copy = |at: usize| word(bytes, at.min(length - 8), room).map(u64::from_ne_bytes);
            copy(0)? | copy(8)? | copy(16)? | copy(24)?
        }
        _ => return None,
    };
    room[..2].copy_from_slice(&[wire::delimited_key(field), bytes.len() as u8]);
    Some((2 + bytes.len(), bits & 0x8080_8080_8080_8080 == 0))
}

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

#[cfg(test)]
#[test]
fn the_short_way_writes_what_the_general_one_does() {
    let (mut random, mut taken) = (fastrand::Rng::with_seed(5), [0; 4]);
    let types =
        [ValueType::Number, ValueType::Timestamp, ValueType::Text(Charset::from_name("AL32UTF8")), ValueType::Raw];
    for _ in 0..200_000 {
        let kind = random.usize(..4);
        let stored: Vec<u8> = match kind {
            0 => [random.u8(190..212)].into_iter().chain((0..random.usize(..21)).map(|_| random.u8(0..=102))).collect(),
            1 => {
                let fraction = {
                    let (value, unit) = (random.u32(..1_100_000_000), 10_u32.pow(random.u32(..10)));
                    value / unit * unit
                };
                let fields = [99..202, 99..202, 0..14, 0..33, 0..26, 0..62, 0..62].map(|range| random.u8(range));
                fields.into_iter().chain(fraction.to_be_bytes()).take(if random.bool() { 7 } else { 11 }).collect()
            }
            _ => (0..random.usize(1..40)).map(|_| random.u8(30..130)).collect(),
        };
        let (mut room, mut general) = ([b'0'; ROOM], Vec::new());
        if let Some(length) = types[kind].write_short(&stored, &mut room) {
            types[kind].write(&stored, &mut general).unwrap();
            assert_eq!(room[..length], general, "{stored:?}");
            taken[kind] += 1;
        }
    }
    assert!(taken.iter().all(|count| *count > 10_000), "{taken:?}");
}
