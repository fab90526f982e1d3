//! Short values are read as a line of fixed size, with whatever follows them, so that no branch depends on their length.

use wide::u8x16;

pub const LINE_BYTES: usize = 32;
pub type Line = [u8; LINE_BYTES];

/// Bytes that values lie among.
#[derive(Clone, Copy)]
pub struct Window<'a>(&'a [u8]);

impl<'a> Window<'a> {
    /// It has no value in it.
    pub const EMPTY: Self = Self(&[0; LINE_BYTES]);

    #[inline(always)]
    pub fn new(bytes: &'a [u8]) -> Self {
        if bytes.len() < LINE_BYTES { Self::EMPTY } else { Self(bytes) }
    }

    /// The line that starts where `value` does; `None` unless all of it is in the window.
    #[inline(always)]
    pub fn line_at(self, value: &[u8]) -> Option<&'a Line> {
        let offset = value.as_ptr().addr().wrapping_sub(self.0.as_ptr().addr());
        if offset <= self.0.len().checked_sub(LINE_BYTES)? { self.0[offset..].first_chunk() } else { None }
    }
}

/// How many bytes precede the first whose high bit `mark` leaves set.
#[inline(always)]
pub fn unmarked_length(line: &Line, mark: impl Fn(u8x16) -> u8x16) -> usize {
    let ([first, second], _) = line.as_chunks() else { return 0 };
    let bits = |half: &[u8; 16]| mark(u8x16::new(*half)).move_mask() as u64;
    (bits(first) | (bits(second) << 16) | (1 << LINE_BYTES)).trailing_zeros() as usize
}
