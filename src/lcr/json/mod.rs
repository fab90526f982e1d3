//! LCRs as protobuf's standard JSON, straight from their wire bytes.
//!
//! One pass, driven by the descriptor, writes fields in their wire order. Each value is followed by a comma, and the
//! closing bracket replaces the last one. The two things that make up most of the output have shortcuts: the header
//! that a transaction's LCRs share, and short columns.

mod columns;
mod shape;
#[cfg(test)]
mod tests;
mod text;

use std::{io::Write, ops::Range};

use base64::{Engine, prelude::BASE64_STANDARD};
use prost::Message;

use self::shape::{Kind, Member, Shape};
use super::{
    field,
    wire::{self, Content, Malformed},
};
use crate::proto::Lcr;

/// Appends one line for each LCR of `run`. After an error, `out` ends with the last whole line.
pub fn write_lines(run: &[u8], out: &mut Vec<u8>) -> Result<(), Malformed> {
    let shape = shape::lcr().ok_or(Malformed)?;
    let mut header = Header::default();
    for entry in wire::fields(run) {
        let entry = entry?;
        if entry.number != u32::from(field::RUN_LCR) {
            continue;
        }
        let Content::Delimited(lcr) = entry.content else { return Err(Malformed) };
        let start = out.len();
        if write_lcr(shape, lcr, &mut header, out).is_none() {
            out.truncate(start);
            header = Header::default();
            write_irregular(shape, lcr, out).inspect_err(|_| out.truncate(start))?;
        }
        out.push(b'\n');
    }
    Ok(())
}

/// Protobuf lets a field occur again, to replace or extend the earlier one. Decoding settles that.
#[cold]
fn write_irregular(shape: &Shape, lcr: &[u8], out: &mut Vec<u8>) -> Result<(), Malformed> {
    let regular = Lcr::decode(lcr).map_err(|_| Malformed)?.encode_to_vec();
    write_lcr(shape, &regular, &mut Header::default(), out).ok_or(Malformed)
}

/// The fields between the position and the SCN of the latest LCR, and where their text is in the output.
#[derive(Default)]
struct Header<'a> {
    encoded: &'a [u8],
    text: Range<usize>,
    seen: u64,
}

fn starts_with_header_field(bytes: &[u8]) -> bool {
    bytes.first().is_some_and(|key| (field::lcr::SOURCE_DATABASE..field::lcr::SCN).contains(&(key >> 3)))
}

/// Here and below, `None` means that the bytes are malformed or that a field occurs again.
fn write_lcr<'a>(shape: &Shape, lcr: &'a [u8], header: &mut Header<'a>, out: &mut Vec<u8>) -> Option<()> {
    out.push(b'{');
    let mut rest = lcr;
    let mut seen = 0;
    if rest.first() == Some(&wire::delimited_key(field::lcr::POSITION)) {
        rest = write_field(shape, rest, &mut seen, out)?;
    }
    match rest.strip_prefix(header.encoded).filter(|after| !starts_with_header_field(after)) {
        Some(after) => {
            if !header.text.is_empty() {
                // The last comma may have become a bracket since.
                out.extend_from_within(header.text.start..header.text.end - 1);
                out.push(b',');
            }
            rest = after;
        }
        None => {
            let whole = rest;
            let start = out.len();
            header.seen = 0;
            while starts_with_header_field(rest) {
                rest = write_field(shape, rest, &mut header.seen, out)?;
            }
            header.encoded = &whole[..whole.len() - rest.len()];
            header.text = start..out.len();
        }
    }
    finish_object(shape, rest, seen | header.seen, out)
}

fn finish_object(shape: &Shape, mut rest: &[u8], mut seen: u64, out: &mut Vec<u8>) -> Option<()> {
    while !rest.is_empty() {
        rest = write_field(shape, rest, &mut seen, out)?;
    }
    close(b'}', out);
    Some(())
}

#[inline]
fn close(bracket: u8, out: &mut Vec<u8>) {
    match out.last_mut() {
        Some(last @ b',') => *last = bracket,
        _ => out.push(bracket),
    }
}

/// Writes the first field of `bytes`, with the elements that follow it if it is repeated, and returns the rest.
#[inline]
fn write_field<'a>(shape: &Shape, bytes: &'a [u8], seen: &mut u64, out: &mut Vec<u8>) -> Option<&'a [u8]> {
    let mut fields = wire::fields(bytes);
    let field = fields.next()?.ok()?;
    let Some(member) = shape.member(field.number) else { return Some(fields.rest()) };
    if *seen & member.slot != 0 {
        return None;
    }
    *seen |= member.slot;
    if member.repeated {
        return write_list(member, field.number, bytes, out);
    }
    if let (Kind::String, Content::Delimited(text @ [_, ..])) = (&member.kind, field.content)
        && write_plain_member(member, &bytes[field.encoded.len() - text.len()..], text.len(), out)
    {
        return Some(fields.rest());
    }
    let start = out.len();
    member.key.write(out);
    if write_value(&member.kind, field.content, out)? && !member.keeps_default {
        out.truncate(start);
    } else {
        out.push(b',');
    }
    Some(fields.rest())
}

/// Writes nothing unless the string is ASCII with nothing to escape. In its caller, the compiler would take these short
/// copies for rare ones, and make each a call.
#[inline(never)]
fn write_plain_member(member: &Member, window: &[u8], length: usize, out: &mut Vec<u8>) -> bool {
    let start = out.len();
    member.key.write(out);
    out.push(b'"');
    let is_plain = text::copy_plain(window, length, out);
    out.extend_from_slice(b"\",");
    if !is_plain {
        out.truncate(start);
    }
    is_plain
}

fn write_list<'a>(member: &Member, number: u32, mut rest: &'a [u8], out: &mut Vec<u8>) -> Option<&'a [u8]> {
    member.key.write(out);
    out.push(b'[');
    let columns = match &member.kind {
        Kind::Message(shape) if shape.is_column && number < 16 => Some((shape, wire::delimited_key(number as u8))),
        _ => None,
    };
    loop {
        if let Some((shape, key)) = columns {
            rest = columns::write_short(shape, key, rest, out);
        }
        if rest.is_empty() {
            break;
        }
        let mut fields = wire::fields(rest);
        let element = fields.next()?.ok()?;
        if element.number != number {
            break;
        }
        write_value(&member.kind, element.content, out)?;
        out.push(b',');
        rest = fields.rest();
    }
    close(b']', out);
    out.push(b',');
    Some(rest)
}

/// Returns whether the value is its type's default.
#[inline]
fn write_value(kind: &Kind, content: Content<'_>, out: &mut Vec<u8>) -> Option<bool> {
    let mut digits = itoa::Buffer::new();
    match (kind, content) {
        (Kind::String, Content::Delimited(bytes)) => text::write_string(bytes, out).map(|()| bytes.is_empty()),
        (Kind::Message(shape), Content::Delimited(bytes)) => {
            out.push(b'{');
            finish_object(shape, bytes, 0, out).map(|()| false)
        }
        (Kind::Uint64, Content::Varint(value)) => {
            write_quoted(digits.format(value), out);
            Some(value == 0)
        }
        (Kind::Enum(names), Content::Varint(value)) => {
            let value = value as i32;
            match names.iter().find(|(number, _)| *number == value) {
                Some((_, name)) => write_quoted(name, out),
                None => out.extend_from_slice(digits.format(value).as_bytes()),
            }
            Some(value == 0)
        }
        _ => write_rare_value(kind, content, out),
    }
}

fn write_rare_value(kind: &Kind, content: Content<'_>, out: &mut Vec<u8>) -> Option<bool> {
    match (kind, content) {
        (Kind::Bool, Content::Varint(value)) => write!(out, "{}", value != 0).ok().map(|()| value == 0),
        (Kind::Uint32, Content::Varint(value)) => write!(out, "{}", value as u32).ok().map(|()| value as u32 == 0),
        (Kind::Int32, Content::Varint(value)) => write!(out, "{}", value as i32).ok().map(|()| value as i32 == 0),
        (Kind::Float, Content::Fixed32(bits)) => write_float(f32::from_bits(bits), out).map(|()| bits == 0),
        (Kind::Double, Content::Fixed64(bits)) => write_float(f64::from_bits(bits), out).map(|()| bits == 0),
        (Kind::Bytes, Content::Delimited(bytes)) => {
            out.push(b'"');
            write_base64(bytes, out)?;
            out.push(b'"');
            Some(bytes.is_empty())
        }
        (Kind::Timestamp, Content::Delimited(bytes)) => {
            write!(out, "\"{}\"", prost_types::Timestamp::decode(bytes).ok()?).ok().map(|()| false)
        }
        _ => None,
    }
}

fn write_base64(bytes: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let start = out.len();
    out.resize(start + base64::encoded_len(bytes.len(), true)?, 0);
    BASE64_STANDARD.encode_slice(bytes, &mut out[start..]).ok().map(drop)
}

fn write_float<F: Copy + Into<f64> + serde::Serialize>(value: F, out: &mut Vec<u8>) -> Option<()> {
    match value.into() {
        f64::INFINITY => write_quoted("Infinity", out),
        f64::NEG_INFINITY => write_quoted("-Infinity", out),
        wide if wide.is_nan() => write_quoted("NaN", out),
        _ => serde_json::to_writer(out, &value).ok()?,
    }
    Some(())
}

#[inline]
fn write_quoted(plain: &str, out: &mut Vec<u8>) {
    out.push(b'"');
    out.extend_from_slice(plain.as_bytes());
    out.push(b'"');
}
