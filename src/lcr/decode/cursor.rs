//! Reads the fields of a message in an order that is known beforehand.

use std::ops::Range;

use crate::lcr::{
    line::{LINE_BYTES, Line, unmarked_length},
    wire::{delimited_key, take_varint, varint_key},
};

/// Under 64 bytes the check for UTF-8 goes byte by byte, which is quicker than padding only for a few.
const PADDED_LENGTHS: Range<usize> = 9..64;

/// What is left of a run, so that a short value can be read as a line with whatever follows it.
///
/// A field that does not come next, or is cut short, is taken to be absent. One past the end of its message is taken
/// to be there. So nothing that was read counts until [`Self::leave`] has found the cursor at that end.
#[derive(Clone, Copy)]
pub struct Cursor<'a>(pub &'a [u8]);

/// Where a message ends, as the number of bytes that follow it.
#[derive(Clone, Copy)]
pub struct End(pub usize);

impl<'a> Cursor<'a> {
    /// Goes into a delimited field, if that comes next.
    #[inline(always)]
    pub fn enter(&mut self, field: u8) -> Option<End> {
        let (length, rest) = take_varint(self.0.strip_prefix(&[delimited_key(field)])?)?;
        let end = End(rest.len().checked_sub(usize::try_from(length).ok()?)?);
        self.0 = rest;
        Some(end)
    }

    #[inline(always)]
    pub fn leave(self, end: End) -> Option<()> {
        (self.0.len() == end.0).then_some(())
    }

    /// The content of a delimited field, if that comes next.
    #[inline(always)]
    pub fn take(&mut self, field: u8) -> Option<&'a [u8]> {
        let end = self.enter(field)?;
        let content;
        (content, self.0) = self.0.split_at(self.0.len() - end.0);
        Some(content)
    }

    /// Zero if it is absent.
    #[inline(always)]
    pub fn uint(&mut self, field: u8) -> u64 {
        let Some((value, rest)) = self.0.strip_prefix(&[varint_key(field)]).and_then(take_varint) else { return 0 };
        self.0 = rest;
        value
    }

    /// Makes `string` the text of a field, or empty if that is absent. `None` unless it is UTF-8.
    #[inline(always)]
    pub fn text(&mut self, field: u8, string: &mut String) -> Option<()> {
        if self.0.first() != Some(&delimited_key(field)) {
            string.clear();
        } else if let Some([_, length, line @ ..]) = self.0.first_chunk::<{ 2 + LINE_BYTES }>()
            && set_line(string, line, usize::from(*length)).is_some()
        {
            self.0 = &self.0[2 + usize::from(*length)..];
        } else {
            *self = self.any_text(field, string)?;
        }
        Some(())
    }

    #[inline(never)]
    fn any_text(mut self, field: u8, string: &mut String) -> Option<Self> {
        set_text(string, self.take(field)?).map(|()| self)
    }
}

/// `None` unless `text` is UTF-8.
pub fn set_text(string: &mut String, text: &[u8]) -> Option<()> {
    string.clear();
    // One that is used a second time will be used again. A new one may be kept, and gets no more than it needs.
    if string.capacity() > 0 {
        string.reserve(LINE_BYTES);
    }
    if PADDED_LENGTHS.contains(&text.len()) {
        let mut padded = [0; PADDED_LENGTHS.end];
        padded[..text.len()].copy_from_slice(text);
        string.push_str(simdutf8::basic::from_utf8(&padded).ok()?.get(..text.len())?);
    } else {
        string.push_str(simdutf8::basic::from_utf8(text).ok()?);
    }
    Some(())
}

/// Makes `string` the first `length` bytes of `line`. Declines unless they are ASCII, and it has room for a line.
#[inline(always)]
pub fn set_line(string: &mut String, line: &Line, length: usize) -> Option<()> {
    if string.capacity() < LINE_BYTES || length > unmarked_length(line, |bytes| bytes) {
        return None;
    }
    // SAFETY: the vector ends up with `length` bytes, which are at most the line that was written to it. They have no
    // high bit, so they are UTF-8. Until then it is empty.
    #[expect(unsafe_code, reason = "an order row is decoded in 240 ns, against 460 if `from_utf8` checks each line")]
    unsafe {
        let bytes = string.as_mut_vec();
        bytes.clear();
        bytes.spare_capacity_mut()[..LINE_BYTES].write_copy_of_slice(line);
        bytes.set_len(length);
    }
    Some(())
}
