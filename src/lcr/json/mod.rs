//! LCRs as protobuf's standard JSON, straight from their wire bytes.
//!
//! One pass, driven by the descriptor, writes fields in their wire order. Each value is followed by a comma, and the
//! closing bracket replaces the last one. The two things that make up most of the output have shortcuts: the header
//! that a transaction's LCRs share, and short fields.

mod columns;
mod lines;
mod shape;
mod short;
#[cfg(test)]
mod tests;
mod text;

use std::{cell::RefCell, io::Write, ops::Range};

use base64::{Engine, prelude::BASE64_STANDARD};
use prost::Message;

use self::{
    columns::Heads,
    lines::Lines,
    shape::{Kind, Member, Shape},
};
use super::{
    field,
    line::Window,
    wire::{self, Content, Malformed},
};
use crate::proto::Lcr;

/// Appends one line for each LCR of `run`. After an error, `out` ends with the last whole line.
pub fn write_lines(run: &[u8], out: &mut Vec<u8>) -> Result<(), Malformed> {
    thread_local!(static HEADS: RefCell<Heads> = RefCell::default());
    HEADS.with_borrow_mut(|heads| write_run(run, Writer { window: Window::new(run), heads, out: Lines::onto(out) }))
}

fn write_run(run: &[u8], mut writer: Writer<'_>) -> Result<(), Malformed> {
    let shape = shape::lcr().ok_or(Malformed)?;
    let mut header = Header::default();
    for entry in wire::fields(run) {
        let entry = entry?;
        if entry.number != u32::from(field::RUN_LCR) {
            continue;
        }
        let Content::Delimited(lcr) = entry.content else { return Err(Malformed) };
        let start = writer.out.end;
        if writer.write_lcr(shape, lcr, &mut header).is_none() {
            writer.out.end = start;
            header = Header::default();
            writer.write_irregular(shape, lcr).inspect_err(|_| writer.out.end = start)?;
        }
        writer.out.push(b"\n");
    }
    Ok(())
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

/// In its methods, `None` means that the bytes are malformed or that a field occurs again.
struct Writer<'a> {
    window: Window<'a>,
    heads: &'a mut Heads,
    out: Lines<'a>,
}

impl Writer<'_> {
    /// Protobuf lets a field occur again, to replace or extend the earlier one. Decoding settles that.
    #[cold]
    fn write_irregular(&mut self, shape: &Shape, lcr: &[u8]) -> Result<(), Malformed> {
        let regular = Lcr::decode(lcr).map_err(|_| Malformed)?.encode_to_vec();
        self.write_lcr(shape, &regular, &mut Header::default()).ok_or(Malformed)
    }

    fn write_lcr<'a>(&mut self, shape: &Shape, lcr: &'a [u8], header: &mut Header<'a>) -> Option<()> {
        self.out.push(b"{");
        let mut rest = lcr;
        let mut seen = 0;
        if rest.first() == Some(&wire::delimited_key(field::lcr::POSITION)) {
            rest = self.write_field(shape, rest, &mut seen)?;
        }
        match rest.strip_prefix(header.encoded).filter(|after| !starts_with_header_field(after)) {
            Some(after) => {
                if !header.text.is_empty() {
                    // The last comma may have become a bracket since.
                    self.out.repeat(header.text.start..header.text.end - 1);
                    self.out.push(b",");
                }
                rest = after;
            }
            None => {
                let whole = rest;
                let start = self.out.end;
                header.seen = 0;
                while starts_with_header_field(rest) {
                    rest = self.write_field(shape, rest, &mut header.seen)?;
                }
                header.encoded = &whole[..whole.len() - rest.len()];
                header.text = start..self.out.end;
            }
        }
        self.finish_object(shape, rest, seen | header.seen)
    }

    fn finish_object(&mut self, shape: &Shape, mut rest: &[u8], mut seen: u64) -> Option<()> {
        while !rest.is_empty() {
            rest = self.write_field(shape, rest, &mut seen)?;
        }
        self.out.close(b'}');
        Some(())
    }

    /// Writes the first field of `bytes`, with the elements that follow it if it is repeated, and returns the rest.
    #[inline(always)]
    fn write_field<'a>(&mut self, shape: &Shape, bytes: &'a [u8], seen: &mut u64) -> Option<&'a [u8]> {
        if let Some((member, length, rest)) = short::fill_string(shape, bytes, self.window, *seen, self.out.slot()?) {
            *seen |= member.slot;
            self.out.end += length;
            return Some(rest);
        }
        let mut fields = wire::fields(bytes);
        let field = fields.next()?.ok()?;
        let Some(member) = shape.member(field.number) else { return Some(fields.rest()) };
        if *seen & member.slot != 0 {
            return None;
        }
        *seen |= member.slot;
        let start = self.out.end;
        member.key.write(&mut self.out);
        if member.repeated {
            return self.write_list(member, field.number, bytes);
        } else if self.write_value(&member.kind, field.content)? && !member.keeps_default {
            self.out.end = start;
        } else {
            self.out.push(b",");
        }
        Some(fields.rest())
    }

    fn write_list<'a>(&mut self, member: &Member, number: u32, mut rest: &'a [u8]) -> Option<&'a [u8]> {
        self.out.push(b"[");
        loop {
            if let Kind::Message(shape) = &member.kind
                && shape.is_column
                && number < 16
            {
                rest = self.heads.write(shape, wire::delimited_key(number as u8), rest, self.window, &mut self.out);
            }
            if rest.is_empty() {
                break;
            }
            let mut fields = wire::fields(rest);
            let element = fields.next()?.ok()?;
            if element.number != number {
                break;
            }
            self.write_value(&member.kind, element.content)?;
            self.out.push(b",");
            rest = fields.rest();
        }
        self.out.close(b']');
        self.out.push(b",");
        Some(rest)
    }

    /// Returns whether the value is its type's default.
    #[inline(always)]
    fn write_value(&mut self, kind: &Kind, content: Content<'_>) -> Option<bool> {
        let out = &mut self.out;
        match (kind, content) {
            (Kind::Message(shape), Content::Delimited(bytes)) => {
                out.push(b"{");
                self.finish_object(shape, bytes, 0).map(|()| false)
            }
            (Kind::Uint64, Content::Varint(value)) => {
                write_quoted(itoa::Buffer::new().format(value), out);
                Some(value == 0)
            }
            (Kind::Enum(names), Content::Varint(value)) => {
                let value = value as i32;
                match names.iter().find(|(number, _)| *number == value) {
                    Some((_, name)) => write_quoted(name, out),
                    None => write!(out, "{value}").ok()?,
                }
                Some(value == 0)
            }
            _ => write_rare_value(kind, content, out),
        }
    }
}

fn write_rare_value(kind: &Kind, content: Content<'_>, out: &mut Lines<'_>) -> Option<bool> {
    match (kind, content) {
        (Kind::String, Content::Delimited(bytes)) => text::write_string(bytes, out).map(|()| bytes.is_empty()),
        (Kind::Bool, Content::Varint(value)) => write!(out, "{}", value != 0).ok().map(|()| value == 0),
        (Kind::Uint32, Content::Varint(value)) => write!(out, "{}", value as u32).ok().map(|()| value as u32 == 0),
        (Kind::Int32, Content::Varint(value)) => write!(out, "{}", value as i32).ok().map(|()| value as i32 == 0),
        (Kind::Float, Content::Fixed32(bits)) => write_float(f32::from_bits(bits), out).map(|()| bits == 0),
        (Kind::Double, Content::Fixed64(bits)) => write_float(f64::from_bits(bits), out).map(|()| bits == 0),
        (Kind::Bytes, Content::Delimited(bytes)) => {
            out.push(b"\"");
            write_base64(bytes, out)?;
            out.push(b"\"");
            Some(bytes.is_empty())
        }
        (Kind::Timestamp, Content::Delimited(bytes)) => {
            write!(out, "\"{}\"", prost_types::Timestamp::decode(bytes).ok()?).ok().map(|()| false)
        }
        _ => None,
    }
}

fn write_base64(bytes: &[u8], out: &mut Lines<'_>) -> Option<()> {
    let room = out.room(base64::encoded_len(bytes.len(), true)?);
    out.end += BASE64_STANDARD.encode_slice(bytes, room).ok()?;
    Some(())
}

fn write_float<F: Copy + Into<f64> + serde::Serialize>(value: F, out: &mut Lines<'_>) -> Option<()> {
    match value.into() {
        f64::INFINITY => write_quoted("Infinity", out),
        f64::NEG_INFINITY => write_quoted("-Infinity", out),
        wide if wide.is_nan() => write_quoted("NaN", out),
        _ => serde_json::to_writer(out, &value).ok()?,
    }
    Some(())
}

#[inline(always)]
fn write_quoted(plain: &str, out: &mut Lines<'_>) {
    out.push(b"\"");
    out.push(plain.as_bytes());
    out.push(b"\"");
}
