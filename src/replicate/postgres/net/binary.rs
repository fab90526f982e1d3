//! The binary form of common values, which the destination reads several times as fast as their text.
//!
//! Only the plainest spelling is converted, where the type's input function is sure to give the same value. The caller
//! sends any other as text, so PostgreSQL alone decides what it means or why it is refused.

use std::{num::FpCategory, str::FromStr};

use jiff::civil::{self, Date, Time};
use tokio_postgres::types::Type;

/// Where PostgreSQL counts days and microseconds from.
const EPOCH: Date = civil::date(2000, 1, 1);
const MICROSECOND_DIGITS: usize = 6;
/// `numeric` is in base 10,000.
const GROUP_DIGITS: usize = 4;
const NUMERIC_NEGATIVE: u16 = 0x4000;
/// Far below what the fields of a `numeric` can count.
const LONGEST_NUMERIC: usize = 1000;
const NULL_LENGTH: i32 = -1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Binary {
    Text,
    Bytes,
    Boolean,
    Smallint,
    Integer,
    Bigint,
    Real,
    Double,
    Numeric,
    Uuid,
    Date,
    Timestamp,
    ZonedTimestamp,
}

impl Binary {
    pub fn of(base_type: &str) -> Option<Self> {
        Some(match base_type {
            "text" | "character varying" | "bpchar" => Self::Text,
            "bytea" => Self::Bytes,
            "boolean" => Self::Boolean,
            "smallint" => Self::Smallint,
            "integer" => Self::Integer,
            "bigint" => Self::Bigint,
            "real" => Self::Real,
            "double precision" => Self::Double,
            "numeric" => Self::Numeric,
            "uuid" => Self::Uuid,
            "date" => Self::Date,
            "timestamp without time zone" => Self::Timestamp,
            "timestamp with time zone" => Self::ZonedTimestamp,
            _ => return None,
        })
    }

    pub fn sql_type(self) -> Type {
        match self {
            Self::Text => Type::TEXT,
            Self::Bytes => Type::BYTEA,
            Self::Boolean => Type::BOOL,
            Self::Smallint => Type::INT2,
            Self::Integer => Type::INT4,
            Self::Bigint => Type::INT8,
            Self::Real => Type::FLOAT4,
            Self::Double => Type::FLOAT8,
            Self::Numeric => Type::NUMERIC,
            Self::Uuid => Type::UUID,
            Self::Date => Type::DATE,
            Self::Timestamp => Type::TIMESTAMP,
            Self::ZonedTimestamp => Type::TIMESTAMPTZ,
        }
    }

    /// Appends a value after its length, as arrays and COPY have it. After `None`, `out` is of no use.
    #[inline]
    pub fn put(self, out: &mut Vec<u8>, value: Option<&[u8]>) -> Option<()> {
        let Some(text) = value else {
            out.extend_from_slice(&NULL_LENGTH.to_be_bytes());
            return Some(());
        };
        match self {
            Self::Text | Self::Bytes => put_bytes(out, text),
            Self::Boolean => put_bytes(out, &[parse::<bool>(text)?.into()]),
            Self::Smallint => put_bytes(out, &parse::<i16>(text)?.to_be_bytes()),
            Self::Integer => put_bytes(out, &parse::<i32>(text)?.to_be_bytes()),
            Self::Bigint => put_bytes(out, &parse::<i64>(text)?.to_be_bytes()),
            Self::Real => put_bytes(out, &float(text, f32::classify)?.to_be_bytes()),
            Self::Double => put_bytes(out, &float(text, f64::classify)?.to_be_bytes()),
            Self::Numeric => put_numeric(out, text)?,
            Self::Uuid => put_bytes(out, &uuid(text)?),
            Self::Date => put_bytes(out, &(date(text)? - EPOCH).get_days().to_be_bytes()),
            Self::Timestamp => put_bytes(out, &microseconds(text)?.to_be_bytes()),
            Self::ZonedTimestamp => put_bytes(out, &microseconds(text.strip_suffix(b"Z")?)?.to_be_bytes()),
        }
        Some(())
    }
}

#[inline]
fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    out.extend_from_slice(&(bytes.len() as i32).to_be_bytes());
    out.extend_from_slice(bytes);
}

fn parse<T: FromStr>(text: &[u8]) -> Option<T> {
    str::from_utf8(text).ok()?.parse().ok()
}

/// Out of range, Rust gives zero or an infinity where PostgreSQL refuses.
fn float<T: FromStr + Copy>(text: &[u8], classify: fn(T) -> FpCategory) -> Option<T> {
    parse(text).filter(|number| match classify(*number) {
        FpCategory::Normal => true,
        FpCategory::Zero => text.iter().all(|byte| b"-0.".contains(byte)),
        _ => false,
    })
}

/// The value of at most nine digits.
#[inline]
fn decimal(digits: &[u8]) -> Option<i32> {
    digits.iter().try_fold(0, |sum, digit| digit.is_ascii_digit().then(|| 10 * sum + i32::from(digit - b'0')))
}

/// As [`decimal`], with zeros added at the end up to `width`.
#[inline]
fn padded_decimal(digits: &[u8], width: usize) -> Option<i32> {
    let zeros = width.checked_sub(digits.len())?;
    Some(decimal(digits)? * 10_i32.pow(zeros as u32))
}

/// The number of groups, the weight of the first, the sign, the scale, and the groups.
fn put_numeric(out: &mut Vec<u8>, text: &[u8]) -> Option<()> {
    let (sign, unsigned) = text.strip_prefix(b"-").map_or((0, text), |rest| (NUMERIC_NEGATIVE, rest));
    let mut parts = unsigned.splitn(2, |byte| *byte == b'.');
    let whole = parts.next().filter(|whole| !whole.is_empty() && text.len() <= LONGEST_NUMERIC)?;
    let fraction = parts.next().unwrap_or_default();
    let whole_groups = whole.rchunks(GROUP_DIGITS).rev();
    let fraction_groups = fraction.chunks(GROUP_DIGITS);
    let group_count = whole_groups.len() + fraction_groups.len();
    let header = [group_count as u16, whole_groups.len() as u16 - 1, sign, fraction.len() as u16];
    out.extend_from_slice(&(((header.len() + group_count) * size_of::<u16>()) as i32).to_be_bytes());
    out.extend_from_slice(header.map(u16::to_be_bytes).as_flattened());
    for group in whole_groups.map(decimal).chain(fraction_groups.map(|group| padded_decimal(group, GROUP_DIGITS))) {
        out.extend_from_slice(&(group? as u16).to_be_bytes());
    }
    Some(())
}

/// With its four hyphens, or with none.
fn uuid(text: &[u8]) -> Option<[u8; 16]> {
    const HYPHENS: [usize; 4] = [8, 13, 18, 23];
    let mut digits = text.to_vec();
    if HYPHENS.iter().all(|place| text.get(*place) == Some(&b'-')) {
        for place in HYPHENS.into_iter().rev() {
            digits.remove(place);
        }
    }
    hex::FromHex::from_hex(digits).ok()
}

/// `2024-03-01`, from the year 1 on.
#[inline]
fn date(text: &[u8]) -> Option<Date> {
    let [_, _, _, _, b'-', _, _, b'-', _, _] = text else { return None };
    let year = decimal(&text[..4]).filter(|year| *year > 0)?;
    Date::new(year as i16, decimal(&text[5..7])? as i8, decimal(&text[8..])? as i8).ok()
}

/// `2024-03-01T12:00:00`, with up to six fractional digits.
#[inline]
fn microseconds(text: &[u8]) -> Option<i64> {
    let (day, time) = text.split_at_checked("2024-03-01".len())?;
    let [b'T', _, _, b':', _, _, b':', _, _, rest @ ..] = time else { return None };
    let fraction = match rest {
        [] => 0,
        [b'.', digits @ ..] if !digits.is_empty() => padded_decimal(digits, MICROSECOND_DIGITS)?,
        _ => return None,
    };
    let part = |start: usize| decimal(&time[start..start + 2]).map(|part| part as i8);
    let moment = date(day)?.to_datetime(Time::new(part(1)?, part(4)?, part(7)?, 0).ok()?);
    Some(moment.duration_since(EPOCH.into()).as_secs() * 1_000_000 + i64::from(fraction))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_postgresql_may_refuse_or_read_otherwise_is_left_to_it() {
        let cases: [(Binary, &[&str]); 10] = [
            (Binary::Boolean, &["", "t", "1"]),
            (Binary::Smallint, &["32768", "1.0", "1e2", " 1", "0x1", ""]),
            (Binary::Bigint, &["9223372036854775808", "-9223372036854775809"]),
            (Binary::Real, &["1e39", "1e-50", "1e-45", "NaN", "-Infinity", "0x10", ""]),
            (Binary::Double, &["1e309", "1e-400", "5e-324", "inf"]),
            (Binary::Numeric, &["", "-", ".5", "1.2.3", "1e5", "+1", "--1", "NaN", "Infinity", &"9".repeat(1001)]),
            (Binary::Uuid, &["", "0123", "0123456-789ab-cdef-0123-456789abcdef", &"g".repeat(32)]),
            (Binary::Date, &["0000-01-01", "1500-02-29", "2024-13-01", "0044-03-15 BC", "12345-01-01", "infinity"]),
            (
                Binary::Timestamp,
                &[
                    "2024-03-01T24:00:00",
                    "2016-12-31T23:59:60",
                    "2024-03-01T12:00:00.",
                    "2024-03-01T12:00:00.1234567",
                    "2024-03-01T12:00:00Z",
                    "0044-03-15 12:00:00 BC",
                    "-infinity",
                ],
            ),
            (Binary::ZonedTimestamp, &["2024-03-01T12:00:00", "2024-03-01T12:00:00+01:00", "2024-03-01Z"]),
        ];
        for (binary, texts) in cases {
            for text in texts {
                assert_eq!(binary.put(&mut Vec::new(), Some(text.as_bytes())), None, "{binary:?} {text}");
            }
        }
    }
}
