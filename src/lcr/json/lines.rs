//! The text that is being written.

use std::io;

/// Room for any field of under 128 bytes, in base64 too, and for the padding of what is copied into it.
pub type Slot = [u8; 512];
/// The vector grows by this much at a time.
const STRETCH_BYTES: usize = 2 << 10;

/// A vector that is kept longer than its text, so that short pieces are written at a fixed size and with no call.
pub struct Lines<'a> {
    bytes: &'a mut Vec<u8>,
    /// Where the text ends.
    pub end: usize,
}

impl<'a> Lines<'a> {
    pub fn onto(bytes: &'a mut Vec<u8>) -> Self {
        Self { end: bytes.len(), bytes }
    }

    /// What follows the text. Add to `end` to keep some of it.
    #[inline(always)]
    pub fn room(&mut self, length: usize) -> &mut [u8] {
        if self.bytes.len() < self.end + length {
            self.grow(length);
        }
        &mut self.bytes[self.end..self.end + length]
    }

    #[inline(always)]
    pub fn slot(&mut self) -> Option<&mut Slot> {
        self.room(size_of::<Slot>()).first_chunk_mut()
    }

    #[cold]
    fn grow(&mut self, length: usize) {
        self.bytes.resize(self.end + length.max(STRETCH_BYTES), 0);
    }

    #[inline(always)]
    pub fn push(&mut self, text: &[u8]) {
        self.room(text.len()).copy_from_slice(text);
        self.end += text.len();
    }

    /// Appends a part of the text again.
    pub fn repeat(&mut self, part: std::ops::Range<usize>) {
        self.room(part.len());
        self.bytes.copy_within(part.clone(), self.end);
        self.end += part.len();
    }

    /// Puts a bracket in place of the last comma, or else after the text.
    #[inline(always)]
    pub fn close(&mut self, bracket: u8) {
        self.end -= usize::from(self.bytes.get(self.end.wrapping_sub(1)) == Some(&b','));
        self.push(&[bracket]);
    }
}

impl io::Write for Lines<'_> {
    fn write(&mut self, text: &[u8]) -> io::Result<usize> {
        self.push(text);
        Ok(text.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Lines<'_> {
    fn drop(&mut self) {
        self.bytes.truncate(self.end);
    }
}
