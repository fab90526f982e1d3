//! JSON strings, scanned many bytes at a time.

const ONES: u64 = u64::from_ne_bytes([1; 8]);
const HIGH_BITS: u64 = ONES * 0x80;

/// Sets the high bit of the first byte that must be escaped, of no byte before it, and perhaps of bytes after it.
#[inline]
fn escapes(word: u64) -> u64 {
    let below = |word: u64, limit: u8| word.wrapping_sub(ONES * u64::from(limit)) & !word;
    let equal = |byte: u8| below(word ^ (ONES * u64::from(byte)), 1);
    (below(word, b' ') | equal(b'"') | equal(b'\\')) & HIGH_BITS
}

pub const LINE: usize = 32;

/// Whether the first `length` bytes are ASCII with nothing to escape. Written so that it compiles to vector instructions.
#[inline(always)]
fn is_plain(line: &[u8; LINE], length: usize) -> bool {
    static MASKS: [[u8; LINE]; 2] = [[0xFF; LINE], [0; LINE]];
    let mask = &MASKS.as_flattened()[LINE - length.min(LINE)..][..LINE];
    let special =
        |byte: u8| 0_u8.wrapping_sub(u8::from((byte.cast_signed() < 0x20) | (byte == b'"') | (byte == b'\\')));
    let mut found = 0;
    for index in 0..LINE {
        found |= mask[index] & special(line[index]);
    }
    found == 0
}

/// Appends the first `length` bytes of `window`, and says whether they are all ASCII with nothing to escape. If not,
/// what was appended is to be cut off. Reading past `length` spares short strings a call to copy them.
#[inline(always)]
pub fn copy_plain(window: &[u8], length: usize, out: &mut Vec<u8>) -> bool {
    let Some(line) = window.first_chunk().filter(|_| length <= LINE) else {
        return window.get(..length).is_some_and(|text| copy_all_plain(text, out));
    };
    let end = out.len() + length;
    out.extend_from_slice(line);
    out.truncate(end);
    is_plain(line, length)
}

/// Copies the first `length` bytes of `window` to `room`, and returns `length`, if they are UTF-8 with nothing to escape.
/// It may write past them.
#[inline(always)]
pub fn copy_unescaped(window: &[u8], length: usize, room: &mut [u8]) -> Option<usize> {
    match window.first_chunk() {
        Some(line) if length <= LINE && is_plain(line, length) => *room.first_chunk_mut()? = *line,
        _ => copy_padded(window.get(..length)?, room.first_chunk_mut()?)?,
    }
    Some(length)
}

/// A fixed size lets the search be vector instructions, and simdutf8 takes anything under 64 bytes one at a time.
#[inline(never)]
fn copy_padded(text: &[u8], room: &mut [u8; 128]) -> Option<()> {
    room.fill(b' ');
    room.get_mut(..text.len())?.copy_from_slice(text);
    let mut escapes = 0;
    let mut bits = 0;
    for byte in *room {
        escapes |= u8::from((byte < b' ') | (byte == b'"') | (byte == b'\\'));
        bits |= byte;
    }
    (escapes == 0 && (bits.is_ascii() || simdutf8::basic::from_utf8(room).is_ok())).then_some(())
}

fn copy_all_plain(text: &[u8], out: &mut Vec<u8>) -> bool {
    out.extend_from_slice(text);
    match text.last_chunk() {
        Some(last) => {
            text.as_chunks().0.iter().fold(is_plain(last, LINE), |so_far, line| so_far & is_plain(line, LINE))
        }
        None => text.is_ascii() && plain_length(text) == text.len(),
    }
}

/// `None` if `text` is not UTF-8.
#[inline]
pub fn write_string(mut text: &[u8], out: &mut Vec<u8>) -> Option<()> {
    if !text.is_ascii() {
        simdutf8::basic::from_utf8(text).ok()?;
    }
    out.push(b'"');
    loop {
        let (plain, rest) = text.split_at(plain_length(text));
        out.extend_from_slice(plain);
        let Some((byte, rest)) = rest.split_first() else { break };
        write_escape(*byte, out);
        text = rest;
    }
    out.push(b'"');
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

fn write_escape(byte: u8, out: &mut Vec<u8>) {
    let hex = |digit: u8| b"0123456789abcdef"[usize::from(digit & 15)];
    match byte {
        b'"' | b'\\' => out.extend_from_slice(&[b'\\', byte]),
        b'\n' => out.extend_from_slice(b"\\n"),
        b'\r' => out.extend_from_slice(b"\\r"),
        b'\t' => out.extend_from_slice(b"\\t"),
        _ => out.extend_from_slice(&[b'\\', b'u', b'0', b'0', hex(byte >> 4), hex(byte)]),
    }
}
