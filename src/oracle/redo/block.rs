//! Blocks: the unit that is written, numbered and checksummed.

use super::{Flaw, Parsed, bytes::Order};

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
        let header = self.order.of(block);
        if self.checksums && !checksum_holds(block) {
            Err(BAD_CHECKSUM)
        } else if header.u8(FORMAT)? != WRITTEN {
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
    let sum = lanes.iter().fold(0, |sum, lane| sum ^ lane);
    let sum = sum ^ (sum >> 32);
    (sum ^ (sum >> 16)) as u16 == 0
}
