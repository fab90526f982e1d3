//! JSON strings, scanned eight bytes at a time.

const ONES: u64 = u64::from_ne_bytes([1; 8]);
const HIGH_BITS: u64 = ONES * 0x80;

/// Sets the high bit of the first byte that must be escaped, of no byte before it, and perhaps of bytes after it.
#[inline]
fn escapes(word: u64) -> u64 {
    let below = |word: u64, limit: u8| word.wrapping_sub(ONES * u64::from(limit)) & !word;
    let equal = |byte: u8| below(word ^ (ONES * u64::from(byte)), 1);
    (below(word, b' ') | equal(b'"') | equal(b'\\')) & HIGH_BITS
}

/// Appends the first `length` bytes of `window`, and says whether they are all ASCII with nothing to escape. If not,
/// what was appended is to be cut off. Reading whole words past `length` spares short strings a call to copy them.
#[inline]
pub fn copy_plain(window: &[u8], length: usize, out: &mut Vec<u8>) -> bool {
    let Some(padded) = window.get(..length.next_multiple_of(8)) else { return false };
    let Some((last, whole)) = padded.as_chunks::<8>().0.split_last() else { return true };
    let special = |word: &[u8; 8]| escapes(u64::from_le_bytes(*word)) | (u64::from_le_bytes(*word) & HIGH_BITS);
    let end = out.len() + length;
    let mut found = special(last) << (8 * (padded.len() - length));
    for word in whole {
        found |= special(word);
        out.extend_from_slice(word);
    }
    out.extend_from_slice(last);
    out.truncate(end);
    found == 0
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
