//! JSON strings, scanned many bytes at a time.

use wide::u8x16;

use super::lines::Lines;
use crate::lcr::line::{LINE_BYTES, Window, unmarked_length};

const ONES: u64 = u64::from_ne_bytes([1; 8]);
const HIGH_BITS: u64 = ONES * 0x80;

/// Sets the high bit of the first byte that must be escaped, of no byte before it, and perhaps of bytes after it.
#[inline]
fn escapes(word: u64) -> u64 {
    let below = |word: u64, limit: u8| word.wrapping_sub(ONES * u64::from(limit)) & !word;
    let equal = |byte: u8| below(word ^ (ONES * u64::from(byte)), 1);
    (below(word, b' ') | equal(b'"') | equal(b'\\')) & HIGH_BITS
}

type Room = [u8; 128];

/// Sets the high bit of each byte that must be escaped.
#[inline(always)]
fn mark_escapes(bytes: u8x16) -> u8x16 {
    let equals = |byte: u8| bytes.cmp_eq(u8x16::splat(byte));
    bytes.cmp_eq(bytes.min(u8x16::splat(0x1F))) | equals(b'"') | equals(b'\\')
}

/// The same, and of each that is not ASCII. One flipped bit puts the quote right after the control characters.
#[inline(always)]
fn mark_special(bytes: u8x16) -> u8x16 {
    let flipped = bytes ^ u8x16::splat(b'"' ^ b' ');
    bytes | (flipped - u8x16::splat(b' ' + 1)) | bytes.cmp_eq(u8x16::splat(b'\\'))
}

/// Copies `text` to `room` if it is UTF-8 with nothing to escape. It may write past it.
#[inline(always)]
pub fn copy_unescaped(text: &[u8], window: Window<'_>, room: &mut Room) -> Option<()> {
    match window.line_at(text) {
        Some(line) if text.len() <= unmarked_length(line, mark_special) => {
            room[..LINE_BYTES].copy_from_slice(line);
            Some(())
        }
        _ => copy_lines(text, window, room),
    }
}

#[inline(never)]
fn copy_lines(text: &[u8], window: Window<'_>, room: &mut Room) -> Option<()> {
    let mut is_plain = true;
    let copies = room.as_chunks_mut().0.get_mut(..text.len().div_ceil(LINE_BYTES))?;
    for (part, copy) in text.chunks(LINE_BYTES).zip(copies) {
        *copy = *window.line_at(part)?;
        if unmarked_length(copy, mark_special) < part.len() {
            is_plain = false;
            (unmarked_length(copy, mark_escapes) >= part.len()).then_some(())?;
        }
    }
    if is_plain {
        return Some(());
    }
    // simdutf8 takes anything under 64 bytes one at a time.
    room[text.len()..].fill(b' ');
    simdutf8::basic::from_utf8(room).ok().map(drop)
}

/// `None` if `text` is not UTF-8.
#[inline]
pub fn write_string(mut text: &[u8], out: &mut Lines<'_>) -> Option<()> {
    if !text.is_ascii() {
        simdutf8::basic::from_utf8(text).ok()?;
    }
    out.push(b"\"");
    loop {
        let (plain, rest) = text.split_at(plain_length(text));
        out.push(plain);
        let Some((byte, rest)) = rest.split_first() else { break };
        write_escape(*byte, out);
        text = rest;
    }
    out.push(b"\"");
    Some(())
}

#[inline]
fn plain_length(text: &[u8]) -> usize {
    let (words, tail) = text.as_chunks::<8>();
    for (index, word) in words.iter().enumerate() {
        let found = escapes(u64::from_le_bytes(*word));
        if found != 0 {
            return 8 * index + found.trailing_zeros() as usize / 8;
        }
    }
    if text.last_chunk().is_some_and(|word| escapes(u64::from_le_bytes(*word)) == 0) {
        return text.len();
    }
    8 * words.len() + tail.iter().take_while(|byte| !matches!(byte, ..b' ' | b'"' | b'\\')).count()
}

fn write_escape(byte: u8, out: &mut Lines<'_>) {
    let hex = |digit: u8| b"0123456789abcdef"[usize::from(digit & 15)];
    match byte {
        b'"' | b'\\' => out.push(&[b'\\', byte]),
        b'\n' => out.push(b"\\n"),
        b'\r' => out.push(b"\\r"),
        b'\t' => out.push(b"\\t"),
        _ => out.push(&[b'\\', b'u', b'0', b'0', hex(byte >> 4), hex(byte)]),
    }
}
