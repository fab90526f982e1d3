//! The short way for most columns. The same names come again and again, so the text that precedes a value is kept.

use super::{
    lines::{Lines, Slot},
    shape::{Kind, Shape},
    short::{put, put_key},
    text,
};
use crate::lcr::{
    field::column,
    line::{LINE_BYTES, Line, Window},
    position::digit_pairs,
    wire,
};

const KEPT_HEADS: usize = 1024;
const TEXT_BYTES: usize = 64;

/// A column's bytes up to the key of its value, and then zeros.
type Encoded = [u64; LINE_BYTES / 8];

/// It would have a name that is longer than itself.
const NO_HEAD: Encoded = [u64::MAX; _];

#[derive(Clone, Copy)]
enum Value {
    String,
    Bytes,
    Null,
}

#[derive(Clone, Copy)]
struct Head {
    encoded: Encoded,
    text: [u8; TEXT_BYTES],
    length: u8,
    value: Value,
}

/// By a hash of their bytes. A head takes the place of another with the same hash.
pub struct Heads(Box<[Head]>);

impl Default for Heads {
    fn default() -> Self {
        Self(vec![Head { encoded: NO_HEAD, text: [0; _], length: 0, value: Value::Null }; KEPT_HEADS].into())
    }
}

impl Heads {
    /// Writes the columns that `bytes` start with, as far as they are short ones, and returns the rest.
    #[inline(never)]
    pub fn write<'a>(
        &mut self,
        shape: &Shape,
        list_key: u8,
        mut bytes: &'a [u8],
        window: Window<'_>,
        out: &mut Lines<'_>,
    ) -> &'a [u8] {
        let Some(heads) = self.0.first_chunk_mut() else { return bytes };
        while let &[key, length @ ..0x80, ref rest @ ..] = bytes
            && key == list_key
            && let Some((column, rest)) = rest.split_at_checked(length.into())
            && let Some(slot) = out.slot()
            && let Some(written) = fill(heads, shape, column, window, slot)
        {
            out.end += written;
            bytes = rest;
        }
        bytes
    }
}

/// Takes a short name and then NULL, bytes or a string, with nothing to escape. Returns the length of the text.
#[inline(always)]
fn fill(
    heads: &mut [Head; KEPT_HEADS],
    shape: &Shape,
    column: &[u8],
    window: Window<'_>,
    slot: &mut Slot,
) -> Option<usize> {
    let line = window.line_at(column)?;
    // The key of the name, its length, the name, and the key of the value.
    let head_length = usize::from(line[1]) + 3;
    let (encoded, [value_length, value @ ..]) = column.split_at_checked(head_length)? else { return None };
    let mut unkept;
    let head = match cut_line(line, head_length) {
        Some(words) => {
            let head = &mut heads[hash(words)];
            if differ(head.encoded, words) {
                *head = Head { encoded: words, ..spell_head(shape, encoded, window)? };
            }
            head
        }
        None => {
            unkept = spell_head(shape, encoded, window)?;
            &mut unkept
        }
    };
    put(slot, 0, &head.text)?;
    let at = usize::from(head.length);
    let written = match head.value {
        Value::Null => return (*value_length == 1 && value.is_empty()).then_some(at),
        _ if usize::from(*value_length) != value.len() => return None,
        Value::String => text::copy_unescaped(value, window, slot[at..].first_chunk_mut()?).map(|()| value.len())?,
        Value::Bytes => base64(value, &mut slot[at..])?,
    };
    put(slot, at + written, b"\"},")
}

/// `None` if the line is shorter than `length`.
#[inline(always)]
fn cut_line(line: &Line, length: usize) -> Option<Encoded> {
    static MASKS: [Line; 2] = [[0xFF; LINE_BYTES], [0; LINE_BYTES]];
    let mask: &Line = MASKS.as_flattened()[LINE_BYTES.checked_sub(length)?..].first_chunk()?;
    let word = |bytes: &Line, index: usize| u64::from_ne_bytes(bytes.as_chunks().0[index]);
    Some(std::array::from_fn(|index| word(line, index) & word(mask, index)))
}

#[inline(always)]
fn hash([a, b, c, d]: Encoded) -> usize {
    const SPREAD: u64 = 0x9E37_79B9_7F4A_7C15;
    ((a ^ (b ^ d).rotate_left(29) ^ c.rotate_left(7)).wrapping_mul(SPREAD) >> (64 - KEPT_HEADS.ilog2())) as usize
}

#[inline(always)]
fn differ(one: Encoded, other: Encoded) -> bool {
    one.iter().zip(other).fold(0, |bits, (one, other)| bits | (one ^ other)) != 0
}

#[cold]
fn spell_head(shape: &Shape, encoded: &[u8], window: Window<'_>) -> Option<Head> {
    const NAME_KEY: u8 = wire::delimited_key(column::NAME);
    let &[NAME_KEY, 1..0x80, ref name @ .., value_key] = encoded else { return None };
    let slot = &mut [0; size_of::<Slot>()];
    let at = put(slot, 0, b"{\"name\":\"")?;
    text::copy_unescaped(name, window, slot[at..].first_chunk_mut()?)?;
    let at = put(slot, at + name.len(), b"\",")?;
    let (length, value) = match shape.short_member(value_key).filter(|member| member.keeps_default) {
        Some(member) if matches!(member.kind, Kind::String) => (put_key(slot, at, member)?, Value::String),
        Some(member) => (put_key(slot, at, member)?, Value::Bytes),
        None if value_key == column::NULL << 3 => (put(slot, at, b"\"null\":true},")?, Value::Null),
        None => return None,
    };
    (length <= TEXT_BYTES).then_some(Head { encoded: NO_HEAD, text: *slot.first_chunk()?, length: length as u8, value })
}

/// For a few bytes, on which the library spends several times as long in setting out.
#[inline(never)]
fn base64(bytes: &[u8], room: &mut [u8]) -> Option<usize> {
    static PAIRS: [[u8; 2]; 4096] = digit_pairs(b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/");
    let spell = |[a, b, c]: [u8; 3]| {
        let bits = u32::from_be_bytes([0, a, b, c]) as usize;
        let [[a, b], [c, d]] = [PAIRS[bits >> 12], PAIRS[bits & 4095]];
        [a, b, c, d]
    };
    let groups = room.as_chunks_mut().0.get_mut(..bytes.len().div_ceil(3))?;
    let (whole, rest) = bytes.as_chunks();
    groups.iter_mut().zip(whole).for_each(|(text, group)| *text = spell(*group));
    if let (Some(text), [first, later @ ..]) = (groups.last_mut(), rest) {
        *text = spell([*first, later.first().copied().unwrap_or(0), 0]);
        text[3] = b'=';
        text[2] = if later.is_empty() { b'=' } else { text[2] };
    }
    Some(4 * groups.len())
}
