//! Blocks: the unit that is written, numbered and checksummed.

use wide::u8x16;

use super::{
    Flaw, Parsed,
    bytes::{Order, TOO_SHORT},
};

pub const HEADER_BYTES: usize = 16;
/// Offsets in a block's header.
pub const FORMAT: usize = 0;
const NUMBER: usize = 4;
pub const SEQUENCE: usize = 8;
/// The format of every block that has been written.
pub const WRITTEN: u8 = 1;

pub const BAD_CHECKSUM: Flaw = Flaw("the block's checksum is wrong");

/// What each block of one log must look like.
#[derive(Clone, Copy, Debug)]
pub struct Blocks {
    pub size: usize,
    pub order: Order,
    pub sequence: u32,
    pub checksums: bool,
}

impl Blocks {
    /// An all-zero block has a right checksum, and so has one left from an earlier log, so the header counts too.
    #[inline(always)]
    pub fn check(&self, block: &[u8], number: u32) -> Parsed<()> {
        if self.checksums && !checksum_holds(block) { Err(BAD_CHECKSUM) } else { self.check_header(block, number) }
    }

    /// As [`Self::check`], and copies what follows the header to `payload` in the same pass.
    #[inline(always)]
    pub fn copy_checked(&self, block: &[u8], number: u32, payload: &mut [u8]) -> Parsed<()> {
        let [header, first, rest @ ..] = block.as_chunks::<HEADER_BYTES>().0 else { return Err(TOO_SHORT) };
        let [first_copy, copies @ ..] = payload.as_chunks_mut().0 else { return Err(TOO_SHORT) };
        let copy = |from: &[u8; 16], to: &mut [u8; 16]| {
            let bytes = u8x16::new(*from);
            *to = bytes.to_array();
            bytes
        };
        let mut sum = u8x16::new(*header) ^ copy(first, first_copy);
        // Two at a time, or the compiler makes a second pass of the copy.
        for (from, to) in rest.as_chunks::<2>().0.iter().zip(copies.as_chunks_mut::<2>().0) {
            sum ^= copy(&from[0], &mut to[0]) ^ copy(&from[1], &mut to[1]);
        }
        let sum = u128::from_ne_bytes(sum.to_array());
        if self.checksums && !folds_to_zero(sum as u64 ^ (sum >> 64) as u64) {
            return Err(BAD_CHECKSUM);
        }
        self.check_header(block, number)
    }

    #[inline(always)]
    pub fn check_header(&self, block: &[u8], number: u32) -> Parsed<()> {
        let header = self.order.of(block);
        if header.u8(FORMAT)? != WRITTEN {
            Err(Flaw("the block was never written"))
        } else if header.u32(SEQUENCE)? != self.sequence {
            Err(Flaw("the block belongs to another log"))
        } else if header.u32(NUMBER)? != number {
            Err(Flaw("the block has the wrong number"))
        } else {
            Ok(())
        }
    }
}

/// The XOR of all 16-bit words is zero. Written over wide lanes, so that it compiles to vector instructions.
#[inline(always)]
pub fn checksum_holds(block: &[u8]) -> bool {
    let mut lanes = [0_u64; 8];
    for line in block.as_chunks::<64>().0 {
        for (lane, word) in lanes.iter_mut().zip(line.as_chunks::<8>().0) {
            *lane ^= u64::from_ne_bytes(*word);
        }
    }
    folds_to_zero(lanes.iter().fold(0, |sum, lane| sum ^ lane))
}

#[inline(always)]
fn folds_to_zero(sum: u64) -> bool {
    let sum = sum ^ (sum >> 32);
    (sum ^ (sum >> 16)) as u16 == 0
}
