//! From PostgreSQL's text, under the pinned settings, to the value of a `Column`.

use std::{io::Write, str::FromStr};

use super::charset::Charset;
use crate::{
    error::Result,
    lcr::{field::column, wire},
    pgclient::message::malformed,
    proto::ValueKind,
};

pub mod type_id {
    pub const BOOL: u32 = 16;
    pub const BYTEA: u32 = 17;
    pub const NAME: u32 = 19;
    pub const INT8: u32 = 20;
    pub const INT2: u32 = 21;
    pub const INT4: u32 = 23;
    pub const TEXT: u32 = 25;
    pub const FLOAT4: u32 = 700;
    pub const FLOAT8: u32 = 701;
    pub const BPCHAR: u32 = 1042;
    pub const VARCHAR: u32 = 1043;
    pub const TIME: u32 = 1083;
    pub const TIMESTAMP: u32 = 1114;
    pub const TIMESTAMPTZ: u32 = 1184;
    pub const INTERVAL: u32 = 1186;
    pub const TIMETZ: u32 = 1266;
    pub const NUMERIC: u32 = 1700;
}

pub fn kind_of(base_type: u32) -> ValueKind {
    match base_type {
        type_id::INT2 | type_id::INT4 | type_id::INT8 | type_id::NUMERIC => ValueKind::Number,
        type_id::TEXT | type_id::VARCHAR | type_id::BPCHAR | type_id::NAME => ValueKind::Text,
        type_id::BYTEA => ValueKind::Raw,
        type_id::TIMESTAMP => ValueKind::Timestamp,
        type_id::TIMESTAMPTZ => ValueKind::ZonedTimestamp,
        type_id::INTERVAL => ValueKind::Interval,
        type_id::FLOAT4 => ValueKind::BinaryFloat,
        type_id::FLOAT8 => ValueKind::BinaryDouble,
        type_id::BOOL => ValueKind::Boolean,
        _ => ValueKind::Typed,
    }
}

/// Appends the one field of a `Column` that holds the value.
#[inline]
pub fn put(out: &mut Vec<u8>, kind: ValueKind, type_name: &str, text: &[u8], charset: &Charset) -> Result<()> {
    match kind {
        // These are passed on as text, and a subscriber cannot decode an LCR whose text is not UTF-8.
        ValueKind::Number | ValueKind::Timestamp | ValueKind::ZonedTimestamp | ValueKind::Interval
            if !text.is_ascii() =>
        {
            return Err(malformed("a number or a time that is not ASCII"));
        }
        ValueKind::Number => wire::put_bytes(out, column::NUMBER, text),
        ValueKind::Boolean => wire::put_uint(out, column::BOOLEAN, u64::from(text == b"t")),
        ValueKind::BinaryFloat => wire::put_float(out, column::BINARY_FLOAT, parse(text)?),
        ValueKind::BinaryDouble => wire::put_double(out, column::BINARY_DOUBLE, parse(text)?),
        ValueKind::Raw => put_raw(out, text)?,
        ValueKind::Timestamp => put_timestamp(out, column::TIMESTAMP, text)?,
        ValueKind::ZonedTimestamp => put_timestamp(out, column::ZONED_TIMESTAMP, text)?,
        ValueKind::Interval => put_interval(out, text),
        ValueKind::Text | ValueKind::Typed | ValueKind::Unspecified => match charset.decode(text) {
            Some(text) if kind == ValueKind::Text => wire::put_bytes(out, column::TEXT, &text),
            Some(text) => put_pair(out, column::TYPED, type_name.as_bytes(), &text),
            None => put_pair(out, column::UNDECODABLE_TEXT, text, charset.name.as_bytes()),
        },
    }
    Ok(())
}

/// A message whose fields 1 and 2 are both strings or bytes.
fn put_pair(out: &mut Vec<u8>, field: u8, first: &[u8], second: &[u8]) {
    let start = wire::open(out, field);
    wire::put_bytes(out, 1, first);
    wire::put_bytes(out, 2, second);
    wire::close(out, start);
}

fn parse<T: FromStr>(text: &[u8]) -> Result<T> {
    str::from_utf8(text).ok().and_then(|text| text.parse().ok()).ok_or_else(|| malformed("a number that is not one"))
}

fn put_raw(out: &mut Vec<u8>, text: &[u8]) -> Result<()> {
    let not_hex = || malformed("a bytea value that is not in hexadecimal");
    let digits = text.strip_prefix(b"\\x").ok_or_else(not_hex)?;
    out.push(wire::delimited_key(column::RAW));
    wire::put_varint(out, digits.len() as u64 / 2);
    let start = out.len();
    out.resize(start + digits.len() / 2, 0);
    hex::decode_to_slice(digits, &mut out[start..]).map_err(|_| not_hex())
}

/// `0044-03-15 12:00:00+00 BC` becomes `-0043-03-15T12:00:00Z`.
fn put_timestamp(out: &mut Vec<u8>, field: u8, text: &[u8]) -> Result<()> {
    if text.ends_with(b"infinity") {
        wire::put_bytes(out, field, text);
        return Ok(());
    }
    let not_iso = || malformed("a timestamp that is not in the ISO style and in UTC");
    let (text, is_bc) = text.strip_suffix(b" BC").map_or((text, false), |text| (text, true));
    let (text, zone) = match field {
        column::TIMESTAMP => (text, ""),
        _ => (text.strip_suffix(b"+00").ok_or_else(not_iso)?, "Z"),
    };
    let (year, rest) = text.split_at(text.iter().position(|byte| *byte == b'-').ok_or_else(not_iso)?);
    let Some((month_and_day, [b' ', time @ ..])) = rest.split_at_checked(6) else { return Err(not_iso()) };
    let start = wire::open(out, field);
    if is_bc {
        let before_zero = parse::<u32>(year)?.saturating_sub(1);
        let _ = write!(out, "{}{before_zero:04}", if before_zero > 0 { "-" } else { "" });
    } else {
        out.extend((year.len() > 4).then_some(b'+'));
        out.extend_from_slice(year);
    }
    for part in [month_and_day, b"T", time, zone.as_bytes()] {
        out.extend_from_slice(part);
    }
    wire::close(out, start);
    Ok(())
}

/// PostgreSQL signs each part. Where all are negative the sign goes in front, as ISO 8601 has it.
fn put_interval(out: &mut Vec<u8>, text: &[u8]) {
    let signs = text.iter().filter(|byte| **byte == b'-').count();
    let parts = text.iter().filter(|byte| matches!(byte, b'Y' | b'M' | b'D' | b'H' | b'S')).count();
    if signs == 0 || signs != parts {
        return wire::put_bytes(out, column::INTERVAL, text);
    }
    let start = wire::open(out, column::INTERVAL);
    out.push(b'-');
    out.extend(text.iter().filter(|byte| **byte != b'-'));
    wire::close(out, start);
}
