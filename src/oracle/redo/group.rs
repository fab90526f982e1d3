//! LWN groups, each one flush of the log writer, and the records in them.

use super::{
    Flaw, Parsed,
    block::{Blocks, HEADER_BYTES},
    bytes::{Bytes, Layout},
    key::RecordKey,
    vector::Vectors,
};
use crate::lcr::Scn;

/// Offsets in a record's header. In the first record of a part, the LWN header continues it.
mod header {
    pub const LENGTH: usize = 0;
    pub const VLD: usize = 4;
    pub const SCN_WRAP: usize = 6;
    pub const SCN_BASE: usize = 8;
    pub const SUB_SCN: usize = 12;
    pub const CONTAINER_UID: usize = 16;
    pub const LWN_PARTS: usize = 26;
    pub const LWN_PART_BLOCKS: usize = 28;
    pub const LWN_LOW_SCN: usize = 40;
}

const RECORD_HEADER_BYTES: usize = 24;
const PART_HEADER_BYTES: usize = 68;
/// Bits of VLD.
const HAS_CHANGES: u8 = 0x01;
const OPENS_PART: u8 = 0x04;
/// A group is held whole to be sorted. Oracle's are at most the size of its log buffer.
const MAX_GROUP_BYTES: usize = 1 << 30;

/// A flaw and the number of the block that has it.
pub type Damage = (u32, Flaw);

/// A group has a part for each redo strand, and each part starts a block.
struct Part {
    part_count: u16,
    block_count: u32,
    low_scn: Scn,
}

impl Part {
    fn parse(block: Bytes<'_>) -> Parsed<Self> {
        if block.u8(HEADER_BYTES + header::VLD)? & OPENS_PART == 0 {
            return Err(Flaw("no LWN header stands where one must"));
        }
        let part = Self {
            part_count: block.u16(HEADER_BYTES + header::LWN_PARTS)?.max(1),
            block_count: block.u32(HEADER_BYTES + header::LWN_PART_BLOCKS)?,
            low_scn: block.scn(HEADER_BYTES + header::LWN_LOW_SCN)?.unwrap_or(0),
        };
        if part.block_count == 0 { Err(Flaw("an LWN claims no blocks")) } else { Ok(part) }
    }
}

pub enum Extent {
    /// The group has this many bytes, and no record below this SCN.
    Whole { bytes: usize, low_scn: Scn, parts: u16 },
    /// At least this many bytes are needed to tell.
    Needs(usize),
}

/// Finds the end of the group that `data` starts with. Checks only the blocks whose lengths it follows.
pub fn measure(data: &[u8], first_block: u32, blocks: &Blocks) -> Result<Extent, Damage> {
    let mut bytes = 0;
    let mut low_scn = Scn::MAX;
    let mut parts = 1;
    let mut seen = 0;
    while seen < parts {
        let number = first_block.wrapping_add((bytes / blocks.size) as u32);
        let Some(block) = data.get(bytes..bytes + blocks.size) else { return Ok(Extent::Needs(bytes + blocks.size)) };
        let part = blocks.check(block, number).and_then(|()| Part::parse(blocks.order.of(block)));
        let part = part.map_err(|flaw| (number, flaw))?;
        if seen == 0 {
            parts = part.part_count;
        } else if part.part_count != parts {
            return Err((number, Flaw("the parts of an LWN disagree on their number")));
        }
        seen += 1;
        low_scn = low_scn.min(part.low_scn);
        bytes += part.block_count as usize * blocks.size;
        if bytes > MAX_GROUP_BYTES {
            return Err((number, Flaw("an LWN claims over 1 GiB, the limit")));
        }
    }
    Ok(if bytes <= data.len() { Extent::Whole { bytes, low_scn, parts } } else { Extent::Needs(bytes) })
}

#[derive(Clone, Copy)]
pub struct Record {
    pub key: RecordKey,
    pub flags: u8,
    /// Junk before release 12.1.
    pub container_uid: u32,
    pub layout: Layout,
    /// Where its vectors are in the payload.
    start: usize,
    end: usize,
}

/// The records of one or more groups, freed of block headers.
#[derive(Clone, Default)]
pub struct Records {
    /// It only ever grows, since room would have to be cleared before each use.
    buffer: Vec<u8>,
    /// How much of it is the payload of those groups.
    length: usize,
    pub list: Vec<Record>,
}

impl Records {
    pub fn clear(&mut self) {
        self.length = 0;
        self.list.clear();
    }

    /// Checks every block of a group that [`measure`] found whole, and adds its records in file order.
    pub fn add(&mut self, group: &[u8], first: (u16, u32), blocks: &Blocks, layout: Layout) -> Result<(), Damage> {
        let (thread, mut number) = first;
        let mut rest = group;
        while !rest.is_empty() {
            let part = Part::parse(blocks.order.of(rest)).map_err(|flaw| (number, flaw))?;
            let split = rest.split_at_checked(part.block_count as usize * blocks.size);
            let (data, later) = split.ok_or((number, Flaw("an LWN runs past its end")))?;
            let start = self.length;
            match blocks.size {
                512 => self.take_blocks::<512>(data, number, blocks)?,
                1024 => self.take_blocks::<1024>(data, number, blocks)?,
                _ => self.take_blocks::<4096>(data, number, blocks)?,
            }
            let key = RecordKey { thread, sequence: blocks.sequence, block: number, ..RecordKey::default() };
            self.split(start, key, blocks.size - HEADER_BYTES, layout)?;
            (rest, number) = (later, number.wrapping_add(part.block_count));
        }
        Ok(())
    }

    /// A constant size lets the checksum be unrolled.
    fn take_blocks<const SIZE: usize>(&mut self, data: &[u8], first: u32, blocks: &Blocks) -> Result<(), Damage> {
        let data = data.as_chunks::<SIZE>().0;
        let start = self.length;
        self.length += data.len() * (SIZE - HEADER_BYTES);
        if self.buffer.len() < self.length {
            self.buffer.resize(self.length, 0);
        }
        let payloads = self.buffer[start..self.length].chunks_exact_mut(SIZE - HEADER_BYTES);
        for (index, (block, payload)) in data.iter().zip(payloads).enumerate() {
            let number = first.wrapping_add(index as u32);
            blocks.copy_checked(block, number, payload).map_err(|flaw| (number, flaw))?;
        }
        Ok(())
    }

    /// Lists the records of the part that fills the payload from `at` on. `room` is the payload of one block.
    fn split(&mut self, mut at: usize, mut key: RecordKey, room: usize, layout: Layout) -> Result<(), Damage> {
        let mut within = 0;
        while at < self.length {
            let mut length = room - within;
            if length >= RECORD_HEADER_BYTES {
                key.offset = (HEADER_BYTES + within) as u16;
                let parsed = parse_record(layout.order.of(&self.payload()[at..]), at, key, layout);
                let Some(record) = parsed.map_err(|flaw| (key.block, flaw))? else {
                    // Only the part's last block may be cut short: anything else would drop records unseen.
                    let is_last = self.length - at <= room;
                    return if is_last { Ok(()) } else { Err((key.block, Flaw("an LWN ends before its last block"))) };
                };
                length = record.end - at;
                self.list.push(record);
            }
            at += length;
            within += length;
            while within >= room {
                within -= room;
                key.block = key.block.wrapping_add(1);
            }
        }
        Ok(())
    }

    /// Puts the records in the order in which their changes were made.
    pub fn sort(&mut self) {
        let lead = |record: &Record| (record.key.scn << 16) | u64::from(record.key.sub_scn);
        if !self.list.is_sorted_by(|a, b| lead(a) < lead(b) || a.key <= b.key) {
            self.list.sort_by_key(|record| record.key);
        }
    }

    /// The bytes that all vectors lie among.
    pub fn payload(&self) -> &[u8] {
        &self.buffer[..self.length]
    }

    #[inline]
    pub fn vectors(&self, record: &Record) -> Vectors<'_> {
        Vectors::new(&self.buffer[record.start..record.end], record.layout)
    }
}

/// The opcodes of the record that `payload`, which has no block headers, starts with.
#[cfg(feature = "oracle-connection")]
pub fn opcodes(payload: &[u8], layout: Layout) -> Parsed<Vec<super::opcode::Opcode>> {
    let record = parse_record(layout.order.of(payload), 0, RecordKey::default(), layout)?;
    let record = record.ok_or(Flaw("no record starts here"))?;
    let mut vectors = Vectors::new(&payload[record.start..record.end], layout);
    std::iter::from_fn(|| vectors.take().transpose()).map(|vector| Ok(vector?.opcode())).collect()
}

#[inline]
fn parse_record(bytes: Bytes<'_>, at: usize, mut key: RecordKey, layout: Layout) -> Parsed<Option<Record>> {
    let length = bytes.u32(header::LENGTH)? as usize;
    let flags = bytes.u8(header::VLD)?;
    let wrap = bytes.u16(header::SCN_WRAP)?;
    let header_bytes = if flags & OPENS_PART == 0 { RECORD_HEADER_BYTES } else { PART_HEADER_BYTES };
    if length == 0 {
        return Ok(None);
    } else if length < header_bytes || length > bytes.data.len() {
        return Err(Flaw("a record's length does not fit its LWN"));
    } else if wrap >= 0x8000 && flags & HAS_CHANGES != 0 {
        return Err(Flaw("a record has an SCN of 2^47 or more, whose layout is not known"));
    }
    key.scn = (u64::from(wrap & 0x7FFF) << 32) | u64::from(bytes.u32(header::SCN_BASE)?);
    key.sub_scn = bytes.u16(header::SUB_SCN)?;
    let end = at + length.next_multiple_of(4).min(bytes.data.len());
    let start = if flags & HAS_CHANGES == 0 { end } else { at + header_bytes };
    Ok(Some(Record { key, flags, container_uid: bytes.u32(header::CONTAINER_UID)?, layout, start, end }))
}
