//! The queue's bytes on disk. Numbers are little-endian and checksums are CRC-32.
//!
//! An *offset* counts the bytes of all segments since the queue was made, headers included. A segment is named after
//! its first offset, and holds a mark and then frames. It begins and ends between transactions.

use bytes::Buf;

use super::End;
use crate::{
    lcr::{Position, Scn},
    pipeline::Chunk,
};

/// Whether new frames are compressed. Both kinds are always read.
pub const COMPRESS: bool = false;

pub const VERSION: u32 = 1;
const MAGIC: &[u8; 8] = b"TAILRACE";
pub const MARK_BYTES: usize = 288;
pub const MAX_RUN_BYTES: usize = 3 << 20;
const FIXED_HEADER_BYTES: usize = 26;
pub const MAX_POSITION_BYTES: usize = 255;
pub const MAX_HEADER_BYTES: usize = FIXED_HEADER_BYTES + MAX_POSITION_BYTES;
const SEALED: u8 = 1;
const LZ4: u8 = 2;
/// No queue gets this far, and adding a file's length to it cannot overflow.
const MAX_OFFSET: u64 = 1 << 62;

pub fn segment_name(base: u64) -> String {
    format!("{base:020}.lcr")
}

pub fn segment_base(name: &str) -> Option<u64> {
    name.strip_suffix(".lcr")?.parse().ok().filter(|base| segment_name(*base) == name)
}

#[derive(Debug, PartialEq, Eq)]
pub enum BadMark {
    Damaged,
    Version(u32),
}

/// A place between transactions: magic (8), version (4), offset (8), commit SCN (8), the length of the position (1),
/// the position padded with zeros (255), and a checksum of all that (4).
pub fn encode_mark(end: &End) -> Vec<u8> {
    let position = end.position.as_bytes();
    let numbers = [end.offset.to_le_bytes(), end.commit_scn.to_le_bytes()].concat();
    let mut mark = [MAGIC.as_slice(), &VERSION.to_le_bytes(), &numbers, &[position.len() as u8], position].concat();
    mark.resize(MARK_BYTES - 4, 0);
    mark.extend(crc32fast::hash(&mark).to_le_bytes());
    mark
}

pub fn decode_mark(mark: &[u8; MARK_BYTES]) -> Result<End, BadMark> {
    let (content, checksum) = mark.split_at(MARK_BYTES - 4);
    let intact = crc32fast::hash(content).to_le_bytes() == checksum;
    let mut rest = content.strip_prefix(MAGIC).filter(|_| intact).ok_or(BadMark::Damaged)?;
    match rest.get_u32_le() {
        VERSION => {}
        other => return Err(BadMark::Version(other)),
    }
    let offset = rest.get_u64_le();
    let commit_scn = rest.get_u64_le();
    let length = rest.get_u8();
    let position = rest.get(..length.into()).and_then(Position::parse).ok_or(BadMark::Damaged)?;
    if offset <= MAX_OFFSET { Ok(End { offset, position, commit_scn }) } else { Err(BadMark::Damaged) }
}

/// A frame's header: a checksum of the frame's offset and the rest of the header (4), the payload's checksum (4), the
/// payload's length (4), the run's length (4), commit SCN (8), flags (1), the length of the last position (1), and that
/// position. The flags are 1 if it ends between transactions, and 2 if the payload is an LZ4 block.
#[derive(Clone, Debug)]
pub struct Frame {
    pub last_position: Position,
    pub commit_scn: Scn,
    /// It ends between transactions.
    pub sealed: bool,
    pub(super) compressed: bool,
    pub(super) payload_checksum: u32,
    pub(super) payload_bytes: usize,
    pub(super) run_bytes: usize,
}

impl Frame {
    /// Returns the frame and its payload, which is in `scratch` if compressing it was asked for and paid.
    pub(super) fn pack<'a>(chunk: &'a Chunk, compress: bool, scratch: &'a mut Vec<u8>) -> (Self, &'a [u8]) {
        let mut payload = chunk.run.as_slice();
        if compress {
            scratch.resize(scratch.len().max(lz4_flex::block::get_maximum_output_size(payload.len())), 0);
            match lz4_flex::block::compress_into(payload, scratch) {
                Ok(length) if length < payload.len() => payload = &scratch[..length],
                _ => {}
            }
        }
        let frame = Self {
            last_position: chunk.last_position.clone(),
            commit_scn: chunk.commit_scn,
            sealed: chunk.sealed,
            compressed: payload.len() < chunk.run.len(),
            payload_checksum: crc32fast::hash(payload),
            payload_bytes: payload.len(),
            run_bytes: chunk.run.len(),
        };
        (frame, payload)
    }

    pub(super) fn header_bytes(&self) -> usize {
        FIXED_HEADER_BYTES + self.last_position.as_bytes().len()
    }

    pub(super) fn bytes(&self) -> u64 {
        (self.header_bytes() + self.payload_bytes) as u64
    }

    pub(super) fn encode(&self, offset: u64, header: &mut Vec<u8>) {
        let flags = (u8::from(self.sealed) * SEALED) | (u8::from(self.compressed) * LZ4);
        header.clear();
        for number in [0, self.payload_checksum, self.payload_bytes as u32, self.run_bytes as u32] {
            header.extend(number.to_le_bytes());
        }
        header.extend(self.commit_scn.to_le_bytes());
        header.extend([flags, self.last_position.as_bytes().len() as u8]);
        header.extend(self.last_position.as_bytes());
        let checksum = header_checksum(offset, &header[4..]);
        header[..4].copy_from_slice(&checksum.to_le_bytes());
    }

    /// Reads the header at the start of `bytes`, which were found at `offset`.
    pub(super) fn decode(offset: u64, bytes: &[u8]) -> Option<Self> {
        let position_bytes = usize::from(*bytes.get(FIXED_HEADER_BYTES - 1)?);
        let mut rest = bytes.get(..FIXED_HEADER_BYTES + position_bytes)?;
        if rest.get_u32_le() != header_checksum(offset, rest) {
            return None;
        }
        let payload_checksum = rest.get_u32_le();
        let payload_bytes = rest.get_u32_le() as usize;
        let run_bytes = rest.get_u32_le() as usize;
        let commit_scn = rest.get_u64_le();
        let flags = rest.get_u8();
        let sealed = flags & SEALED != 0;
        let compressed = flags & LZ4 != 0;
        let sizes_agree = if compressed { payload_bytes < run_bytes } else { payload_bytes == run_bytes };
        let last_position = Position::parse(rest.get(1..)?)?;
        (sizes_agree && run_bytes <= MAX_RUN_BYTES && flags & !(SEALED | LZ4) == 0).then_some(Self {
            last_position,
            commit_scn,
            sealed,
            compressed,
            payload_checksum,
            payload_bytes,
            run_bytes,
        })
    }

    /// Checks the payload at `out[start..]`, and replaces it with the run.
    pub(super) fn unpack(&self, out: &mut Vec<u8>, start: usize) -> bool {
        if crc32fast::hash(&out[start..]) != self.payload_checksum {
            return false;
        }
        if !self.compressed {
            return true;
        }
        let payload = out[start..].to_vec();
        out.resize(start + self.run_bytes, 0);
        lz4_flex::block::decompress_into(&payload, &mut out[start..]).is_ok_and(|length| length == self.run_bytes)
    }
}

/// Covers the offset too, so that a frame in the wrong place is not taken for the right one.
fn header_checksum(offset: u64, rest: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(&offset.to_le_bytes());
    hasher.update(rest);
    hasher.finalize()
}
