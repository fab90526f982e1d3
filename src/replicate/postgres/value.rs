//! An LCR's value as PostgreSQL reads it.

use std::borrow::Cow;

use bytes::BytesMut;
use tokio_postgres::types::{Format, IsNull, ToSql, Type, to_sql_checked};

use super::{types::MOST_FRACTIONAL_DIGITS, vector::VectorType};
use crate::{
    error::{Class, Error, Reason, Result},
    proto::column::Value,
};

/// What the user allows to stand in for values that the destination cannot have.
#[derive(Clone, Copy, Default)]
pub struct Substitutes {
    pub nul: bool,
    pub unavailable: bool,
}

/// How a destination column takes its values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Storage {
    /// Keeps the stream's own spelling.
    Text,
    /// Keeps text as its bytes.
    Bytes,
    Parsed,
    /// Parses text, and takes 16 bytes as they are, which is how Oracle keeps a GUID.
    Uuid,
    /// Takes Oracle's VECTOR in a spelling of its own.
    Vector(VectorType),
}

/// Text is read by the input function of whatever type the statement gives the parameter.
#[derive(Debug, PartialEq, Eq)]
pub enum Parameter {
    Null,
    Text(String),
    /// Only for `bytea`.
    Bytes(Vec<u8>),
}

impl Parameter {
    /// `value` is not `chunked`.
    pub fn new(value: &Value, storage: Storage, substitutes: Substitutes) -> Result<Self> {
        let parsed = storage == Storage::Parsed;
        let text = match value {
            Value::Null(_) => return Ok(Self::Null),
            Value::Unavailable(_) if substitutes.unavailable => return Ok(Self::Null),
            Value::Raw(bytes) if storage == Storage::Bytes => return Ok(Self::Bytes(bytes.clone())),
            Value::Raw(bytes) if storage == Storage::Uuid => hex::encode(bytes),
            Value::UndecodableText(text) if storage == Storage::Bytes => return Ok(Self::Bytes(text.data.clone())),
            Value::Timestamp(text) | Value::ZonedTimestamp(text) if parsed => timestamp(&to_microseconds(text)),
            Value::Interval(text) if parsed => interval(&to_microseconds(text)),
            Value::Number(text) | Value::Text(text) => text.clone(),
            Value::Timestamp(text) | Value::ZonedTimestamp(text) | Value::Interval(text) => text.clone(),
            Value::Typed(typed) => match storage {
                Storage::Vector(vector_type) => vector_type.input(&typed.text)?,
                _ => typed.text.clone(),
            },
            Value::BinaryFloat(number) => format!("{number:?}").replace("inf", "Infinity"),
            Value::BinaryDouble(number) => format!("{number:?}").replace("inf", "Infinity"),
            Value::Boolean(truth) => truth.to_string(),
            Value::Raw(_) => return Err(unusable("is binary", "Make the column bytea")),
            Value::UndecodableText(text) => {
                return Err(unusable(&format!("is not valid {}", text.character_set), "Make the column bytea"));
            }
            Value::Unavailable(unavailable) => {
                let problem = format!("is not in the source's log ({})", unavailable.message);
                return Err(unusable(&problem, "Store NULL for such values with --unavailable-as-null"));
            }
            Value::Chunked(_) => return Err(Error::internal("a chunked value in place of a piece")),
        };
        match (storage, text.contains('\0')) {
            (Storage::Bytes, _) => Ok(Self::Bytes(text.into_bytes())),
            (_, false) => Ok(Self::Text(text)),
            (_, true) if substitutes.nul => Ok(Self::Text(text.replace('\0', "\u{fffd}"))),
            (_, true) => Err(unusable("holds a NUL character", "Store U+FFFD with --replace-nul, or make it bytea")),
        }
    }

    pub fn number(number: u64) -> Self {
        Self::Text(number.to_string())
    }

    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Null => &[],
            Self::Text(text) => text.as_bytes(),
            Self::Bytes(bytes) => bytes,
        }
    }

    /// For DDL, which takes no parameters. The session has `standard_conforming_strings` on.
    pub fn literal(&self) -> String {
        match self {
            Self::Null => "NULL".to_owned(),
            Self::Text(text) => format!("'{}'", text.replace('\'', "''")),
            Self::Bytes(bytes) => format!("'\\x{}'", hex::encode(bytes)),
        }
    }

    /// Appends one field in COPY's text format.
    pub fn write_field(&self, out: &mut Vec<u8>) {
        match self {
            Self::Null => write_field(out, None, Storage::Text),
            Self::Text(text) => write_field(out, Some(text.as_bytes()), Storage::Text),
            Self::Bytes(bytes) => write_field(out, Some(bytes), Storage::Bytes),
        }
    }
}

/// Appends the bytes of a [`Parameter`] as one field in COPY's text format.
pub fn write_field(out: &mut Vec<u8>, value: Option<&[u8]>, storage: Storage) {
    match value {
        None => out.extend_from_slice(b"\\N"),
        Some(bytes) if storage == Storage::Bytes => {
            out.extend_from_slice(b"\\\\x");
            let start = out.len();
            out.resize(start + 2 * bytes.len(), 0);
            // It fails only for a slice of another length.
            let _ = hex::encode_to_slice(bytes, &mut out[start..]);
        }
        // Without an early exit, the compiler tests many bytes at once.
        Some(text) if !text.iter().fold(false, |found, byte| found | (*byte < b' ') | (*byte == b'\\')) => {
            out.extend_from_slice(text);
        }
        Some(text) => text.iter().for_each(|byte| match byte {
            b'\\' => out.extend_from_slice(b"\\\\"),
            b'\t' => out.extend_from_slice(b"\\t"),
            b'\n' => out.extend_from_slice(b"\\n"),
            b'\r' => out.extend_from_slice(b"\\r"),
            other => out.push(*other),
        }),
    }
}

/// Whether PostgreSQL reads a timestamp as it is: its year is 1 to 9999, and it has no region and no nanoseconds.
pub fn is_plain_timestamp(text: &[u8]) -> bool {
    const FRACTION: usize = "2024-03-01T12:00:00.".len();
    let digits = text.iter().skip(FRACTION).take_while(|byte| byte.is_ascii_digit()).count();
    text.get(4) == Some(&b'-')
        && !text.starts_with(b"0000")
        && !text.ends_with(b"]")
        && digits <= MOST_FRACTIONAL_DIGITS as usize
}

impl ToSql for Parameter {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> Result<IsNull, Box<dyn std::error::Error + Sync + Send>> {
        out.extend_from_slice(self.bytes());
        Ok(if *self == Self::Null { IsNull::Yes } else { IsNull::No })
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    fn encode_format(&self, _: &Type) -> Format {
        if matches!(self, Self::Bytes(_)) { Format::Binary } else { Format::Text }
    }

    to_sql_checked!();
}

pub fn unusable(problem: &str, remedy: &str) -> Error {
    Error::new(Class::FailedPrecondition, Reason::ValueUnusable, format!("the value {problem}")).remedy(remedy)
}

/// PostgreSQL would round instead, which takes the last instant of a day, or of the year 9999, into the next.
fn to_microseconds(text: &str) -> Cow<'_, str> {
    let Some((whole, fraction)) = text.split_once('.') else { return Cow::Borrowed(text) };
    let digits = fraction.bytes().take_while(u8::is_ascii_digit).count();
    match MOST_FRACTIONAL_DIGITS as usize {
        most if digits > most => Cow::Owned(format!("{whole}.{}{}", &fraction[..most], &fraction[digits..])),
        _ => Cow::Borrowed(text),
    }
}

/// PostgreSQL has no year 0 and no signed years, and needs only the offset of a zone.
fn timestamp(text: &str) -> String {
    let text = text.split('[').next().unwrap_or(text);
    let unsigned = text.trim_start_matches(['+', '-']);
    let Some((Ok(year), rest)) = unsigned.split_once('-').map(|(year, rest)| (year.parse::<u32>(), rest)) else {
        return text.to_owned();
    };
    match year == 0 || text.starts_with('-') {
        true => format!("{:04}-{} BC", u64::from(year) + 1, rest.replacen('T', " ", 1)),
        false => unsigned.replacen('T', " ", 1),
    }
}

/// PostgreSQL takes a sign on each part, and none on the whole.
fn interval(text: &str) -> String {
    let Some(parts) = text.strip_prefix("-P") else { return text.to_owned() };
    let negated = parts.split_inclusive(|character: char| character.is_ascii_alphabetic()).map(|part| {
        match (part, part.strip_prefix('-')) {
            ("T", _) => part.to_owned(),
            (_, Some(positive)) => positive.to_owned(),
            (_, None) => format!("-{part}"),
        }
    });
    format!("P{}", negated.collect::<String>())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_spelled_as_postgresql_reads_them() {
        for (given, expected) in [
            ("2024-03-01T12:00:00.5", "2024-03-01 12:00:00.5"),
            ("0000-01-01T00:00:00", "0001-01-01 00:00:00 BC"),
            ("-0043-03-15T12:00:00Z", "0044-03-15 12:00:00Z BC"),
            ("+12345-01-01T00:00:00", "12345-01-01 00:00:00"),
            ("2024-06-15T12:30:00-04:00[US/Eastern]", "2024-06-15 12:30:00-04:00"),
            ("-infinity", "-infinity"),
        ] {
            assert_eq!(timestamp(given), expected);
        }
        assert_eq!(interval("-P1DT2H3M4.5S"), "P-1DT-2H-3M-4.5S");
        assert_eq!(interval("P-1Y2D"), "P-1Y2D");
    }
}
