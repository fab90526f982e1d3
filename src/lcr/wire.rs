//! Writing and walking protobuf bytes without building messages. Field numbers below 16 only, when writing.

const VARINT: u8 = 0;
const FIXED64: u8 = 1;
const DELIMITED: u8 = 2;
const FIXED32: u8 = 5;

/// The key byte of a string, bytes or message field.
pub const fn delimited_key(field: u8) -> u8 {
    (field << 3) | DELIMITED
}

/// The key byte of an integer, enum or bool field.
pub const fn varint_key(field: u8) -> u8 {
    (field << 3) | VARINT
}

#[inline]
pub fn put_varint(out: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

#[inline(always)]
pub fn put_uint(out: &mut Vec<u8>, field: u8, value: u64) {
    out.push(varint_key(field));
    put_varint(out, value);
}

/// As [`put_uint`], for a value of several bytes, such as an SCN. All its groups of seven bits are spread at once.
#[inline(always)]
pub fn put_large_uint(out: &mut Vec<u8>, field: u8, value: u64) {
    if value >> 49 != 0 {
        std::hint::cold_path();
        return put_uint(out, field, value);
    }
    let spread = |bits: u64, low: u64, shift: u32| (bits & low) | ((bits & !low) << shift);
    let groups = spread(spread(spread(value, 0xFFF_FFFF, 4), 0x3FFF_0000_3FFF, 2), 0x007F_007F_007F_007F, 1);
    let further = (groups | 1).ilog2() as usize / 8;
    let varint = groups | (0x8080_8080_8080_8080 & ((1 << (8 * further)) - 1));
    let end = out.len() + further + 2;
    out.extend_from_slice(&((varint << 8) | u64::from(field << 3)).to_le_bytes());
    out.truncate(end);
}

#[inline]
pub fn put_bytes(out: &mut Vec<u8>, field: u8, bytes: &[u8]) {
    out.push(delimited_key(field));
    put_varint(out, bytes.len() as u64);
    out.extend_from_slice(bytes);
}

pub fn put_float(out: &mut Vec<u8>, field: u8, value: f32) {
    out.push((field << 3) | FIXED32);
    out.extend_from_slice(&value.to_le_bytes());
}

pub fn put_double(out: &mut Vec<u8>, field: u8, value: f64) {
    out.push((field << 3) | FIXED64);
    out.extend_from_slice(&value.to_le_bytes());
}

/// Starts a delimited field whose length is not known yet. Give the result to [`close`].
#[inline]
#[must_use]
pub fn open(out: &mut Vec<u8>, field: u8) -> usize {
    out.extend_from_slice(&[delimited_key(field), 0]);
    out.len()
}

/// Ends the field whose content starts at `start`, after a key and one byte left for the length.
#[inline]
pub fn close(out: &mut Vec<u8>, start: usize) {
    match out.len() - start {
        length @ ..0x80 => out[start - 1] = length as u8,
        length => widen(out, start - 1..start, length),
    }
}

/// As [`open`], for content that usually has 128 bytes or more, which [`close`] would have to move.
#[inline(always)]
#[must_use]
pub fn open_wide(out: &mut Vec<u8>, field: u8) -> usize {
    out.extend_from_slice(&[delimited_key(field), 0, 0]);
    out.len()
}

#[inline(always)]
pub fn close_wide(out: &mut Vec<u8>, start: usize) {
    match out.len() - start {
        length @ 0x80..0x4000 => out[start - 2..start].copy_from_slice(&[length as u8 | 0x80, (length >> 7) as u8]),
        length => widen(out, start - 2..start, length),
    }
}

/// As [`open`], for content of about `expected` bytes. Give both to [`close_for`].
#[must_use]
pub fn open_for(out: &mut Vec<u8>, field: u8, expected: usize) -> usize {
    out.push(delimited_key(field));
    put_varint(out, expected as u64);
    out.len()
}

pub fn close_for(out: &mut Vec<u8>, start: usize, expected: usize) {
    widen(out, start - prost::length_delimiter_len(expected)..start, out.len() - start);
}

#[inline(never)]
fn widen(out: &mut Vec<u8>, room: std::ops::Range<usize>, length: usize) {
    let width = prost::length_delimiter_len(length);
    if width != room.len() {
        let end = room.start + width + length;
        out.resize(out.len().max(end), 0);
        out.copy_within(room.end..room.end + length, room.start + width);
        out.truncate(end);
    }
    for (index, byte) in out[room.start..room.start + width].iter_mut().enumerate() {
        *byte = ((length >> (7 * index)) as u8 & 0x7F) | if index + 1 < width { 0x80 } else { 0 };
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Content<'a> {
    Varint(u64),
    Fixed64(u64),
    Delimited(&'a [u8]),
    Fixed32(u32),
}

#[derive(Clone, Copy, Debug)]
pub struct Field<'a> {
    pub number: u32,
    pub content: Content<'a>,
    /// The whole field, key included, for copying it on.
    pub encoded: &'a [u8],
}

/// The bytes are not a protobuf message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Malformed;

impl From<Malformed> for crate::error::Error {
    fn from(_: Malformed) -> Self {
        Self::internal("an LCR's bytes are not valid protobuf")
    }
}

/// The fields of a message, in their order on the wire.
pub fn fields(message: &[u8]) -> Fields<'_> {
    Fields(message)
}

#[derive(Clone)]
pub struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    /// The fields not yet returned.
    pub fn rest(&self) -> &'a [u8] {
        self.0
    }

    #[inline(always)]
    fn read(&mut self) -> Option<Field<'a>> {
        let whole = self.0;
        let (key, rest) = take_varint(whole)?;
        let (content, rest) = match key as u8 & 7 {
            VARINT => take_varint(rest).map(|(value, rest)| (Content::Varint(value), rest))?,
            DELIMITED => {
                let (length, rest) = take_varint(rest)?;
                let (bytes, rest) = rest.split_at_checked(usize::try_from(length).ok()?)?;
                (Content::Delimited(bytes), rest)
            }
            FIXED64 => rest.split_first_chunk().map(|(b, rest)| (Content::Fixed64(u64::from_le_bytes(*b)), rest))?,
            FIXED32 => rest.split_first_chunk().map(|(b, rest)| (Content::Fixed32(u32::from_le_bytes(*b)), rest))?,
            _ => return None,
        };
        self.0 = rest;
        Some(Field { number: u32::try_from(key >> 3).ok()?, content, encoded: &whole[..whole.len() - rest.len()] })
    }
}

impl<'a> Iterator for Fields<'a> {
    type Item = Result<Field<'a>, Malformed>;

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        if self.0.is_empty() {
            return None;
        }
        let field = self.read().ok_or(Malformed);
        if field.is_err() {
            self.0 = &[];
        }
        Some(field)
    }
}

/// A varint and what follows it.
#[inline(always)]
pub fn take_varint(bytes: &[u8]) -> Option<(u64, &[u8])> {
    match bytes {
        [only @ ..0x80, rest @ ..] => Some((u64::from(*only), rest)),
        [low, high @ ..0x80, rest @ ..] => Some((u64::from(low & 0x7F) | (u64::from(*high) << 7), rest)),
        _ => take_long_varint(bytes),
    }
}

/// Up to eight groups of seven bits are gathered at once, as [`put_large_uint`] spreads them.
#[inline(never)]
fn take_long_varint(bytes: &[u8]) -> Option<(u64, &[u8])> {
    let Some(word) = bytes.first_chunk().map(|word| u64::from_le_bytes(*word)) else { return take_any_varint(bytes) };
    let ends = !word & 0x8080_8080_8080_8080;
    if ends == 0 {
        return take_any_varint(bytes);
    }
    let groups = word & (ends ^ (ends - 1)) & 0x7F7F_7F7F_7F7F_7F7F;
    let gather = |bits: u64, low: u64, shift: u32| (bits & low) | ((bits & !low) >> shift);
    let value = gather(gather(gather(groups, 0x00FF_00FF_00FF_00FF, 1), 0xFFFF_0000_FFFF, 2), 0xFFFF_FFFF, 4);
    Some((value, &bytes[ends.trailing_zeros() as usize / 8 + 1..]))
}

#[cold]
fn take_any_varint(mut bytes: &[u8]) -> Option<(u64, &[u8])> {
    prost::encoding::decode_varint(&mut bytes).ok().map(|value| (value, bytes))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_field_closed_later_equals_one_written_at_once() {
        for length in [0, 1, 127, 128, 129, 16_383, 16_384, 3_000_000] {
            let content: Vec<u8> = (0..length).map(|index| index as u8).collect();
            let mut expected = vec![9];
            put_bytes(&mut expected, 5, &content);

            let mut narrow = vec![9];
            let mut wide = vec![9];
            let narrow_start = open(&mut narrow, 5);
            let wide_start = open_wide(&mut wide, 5);
            narrow.extend(&content);
            wide.extend(&content);
            close(&mut narrow, narrow_start);
            close_wide(&mut wide, wide_start);
            assert!(narrow == expected && wide == expected, "{length}");
            assert_eq!(fields(&expected[1..]).next().unwrap().unwrap().content, Content::Delimited(&content));
        }
    }

    #[test]
    fn a_large_number_is_written_and_read_as_any_other() {
        for value in (0..64).flat_map(|bit| [(1 << bit) - 1, 1 << bit, 0xA5C3_96E1_7B2D_F048 >> bit]) {
            let mut expected = Vec::new();
            let mut found = Vec::new();
            put_uint(&mut expected, 9, value);
            put_large_uint(&mut found, 9, value);
            assert_eq!(found, expected, "{value}");
            for following in [&[][..], &[0xFF; 8], &[1; 8]] {
                assert_eq!(take_varint(&[&found[1..], following].concat()), Some((value, following)), "{value}");
            }
        }
    }

    #[test]
    fn a_cut_field_is_malformed() {
        assert_eq!(fields(&[0x0A, 5, 1]).map(|field| field.err()).collect::<Vec<_>>(), [Some(Malformed)]);
    }
}
