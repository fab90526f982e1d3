//! Checked reads of integers in a file's byte order.

use super::{Flaw, Parsed, or_flaw};
use crate::lcr::Scn;

pub const TOO_SHORT: Flaw = Flaw("a field is shorter than its layout");

/// A whole word, because copying the padding of the many small structs that hold one stalls the processor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(usize)]
pub enum Order {
    Little,
    Big,
}

/// What differs between platforms and releases.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    pub order: Order,
    /// The compatibility version of the log header.
    pub version: u32,
}

/// Compatibility versions, as log headers code them.
pub mod version {
    pub const V11_2: u32 = 0x0B20_0000;
    pub const V12_1: u32 = 0x0C10_0000;
    pub const V12_2: u32 = 0x0C20_0000;
    pub const V19: u32 = 0x1300_0000;
}

impl Layout {
    pub fn has_containers(self) -> bool {
        self.version >= version::V12_1
    }

    pub fn row_scn_bytes(self) -> usize {
        if self.version >= version::V12_2 { 8 } else { 6 }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Bytes<'a> {
    pub data: &'a [u8],
    pub order: Order,
}

impl Order {
    #[inline(always)]
    pub fn of(self, data: &[u8]) -> Bytes<'_> {
        Bytes { data, order: self }
    }

    #[inline(always)]
    pub fn u16(self, bytes: [u8; 2]) -> u16 {
        if self == Self::Little { u16::from_le_bytes(bytes) } else { u16::from_be_bytes(bytes) }
    }

    pub fn u16_bytes(self, value: u16) -> [u8; 2] {
        if self == Self::Little { value.to_le_bytes() } else { value.to_be_bytes() }
    }
}

impl<'a> Bytes<'a> {
    #[inline(always)]
    pub fn array<const N: usize>(self, at: usize) -> Parsed<[u8; N]> {
        or_flaw(self.data.get(at..).and_then(|rest| rest.first_chunk().copied()), TOO_SHORT)
    }

    #[inline(always)]
    pub fn slice(self, at: usize, length: usize) -> Parsed<&'a [u8]> {
        or_flaw(self.data.get(at..).and_then(|rest| rest.get(..length)), TOO_SHORT)
    }

    #[inline(always)]
    pub fn u8(self, at: usize) -> Parsed<u8> {
        or_flaw(self.data.get(at).copied(), TOO_SHORT)
    }

    #[inline(always)]
    pub fn u16(self, at: usize) -> Parsed<u16> {
        self.array(at).map(|bytes| self.order.u16(bytes))
    }

    #[inline(always)]
    pub fn u32(self, at: usize) -> Parsed<u32> {
        let bytes = self.array(at)?;
        Ok(if self.order == Order::Little { u32::from_le_bytes(bytes) } else { u32::from_be_bytes(bytes) })
    }

    /// An eight-byte SCN, in its narrow or its wide form. `None` is Oracle's "infinity".
    pub fn scn(self, at: usize) -> Parsed<Option<Scn>> {
        let low = u64::from(self.u32(at)?);
        let wrap = u64::from(self.u16(at + 4)?);
        let high = u64::from(self.u16(at + 6)?);
        Ok(match wrap {
            0xFFFF if low == 0xFFFF_FFFF => None,
            ..0x8000 => Some((wrap << 32) | low),
            _ => Some(((wrap & 0x7FFF) << 48) | (high << 32) | low),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_forms_of_an_scn_give_the_same_number() {
        let scn = |bytes: [u8; 8]| Order::Little.of(&bytes).scn(0).unwrap();
        assert_eq!(scn([4, 3, 2, 1, 0x00, 0x80, 0x06, 0x05]), Some(0x0506_0102_0304));
        assert_eq!(scn([4, 3, 2, 1, 0x06, 0x05, 0xAA, 0xAA]), Some(0x0506_0102_0304));
        assert_eq!(scn([0xFF, 0xFF, 0xFF, 0xFF, 0xFF, 0xFF, 0, 0]), None);
    }
}
