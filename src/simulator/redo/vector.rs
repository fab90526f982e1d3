//! Change vectors and their fields.

use std::fmt;

use super::JUNK;
use crate::simulator::options::{ByteOrder, Layout, Release};

/// Layer and code.
pub type Opcode = (u8, u8);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Xid {
    pub segment: u16,
    pub slot: u16,
    pub sequence: u32,
}

impl fmt::Display for Xid {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}.{}.{}", self.segment, self.slot, self.sequence)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Container {
    pub id: u16,
    pub uid: u32,
}

impl Container {
    pub const NONE: Self = Self { id: 0, uid: 0 };
    pub const PLUGGABLE: Self = Self { id: 3, uid: 1_807_245_113 };
    pub const NEIGHBOUR: Self = Self { id: 4, uid: 2_914_006_771 };
    /// Takes the id of [`Self::PLUGGABLE`] once that is dropped.
    pub const CLONE: Self = Self { uid: 3_320_571_804, ..Self::PLUGGABLE };
    const ROOT_ID: u16 = 1;
}

/// Sets values at offsets of a structure, in the file's byte order.
pub struct Put<'a>(pub &'a mut [u8], pub ByteOrder);

impl Put<'_> {
    pub fn bytes(&mut self, at: usize, bytes: &[u8]) -> &mut Self {
        self.0[at..at + bytes.len()].copy_from_slice(bytes);
        self
    }

    pub fn u8(&mut self, at: usize, value: u8) -> &mut Self {
        self.0[at] = value;
        self
    }

    pub fn u16(&mut self, at: usize, value: u16) -> &mut Self {
        self.bytes(at, &if self.1 == ByteOrder::Big { value.to_be_bytes() } else { value.to_le_bytes() })
    }

    pub fn u32(&mut self, at: usize, value: u32) -> &mut Self {
        self.bytes(at, &if self.1 == ByteOrder::Big { value.to_be_bytes() } else { value.to_le_bytes() })
    }

    pub fn xid(&mut self, at: usize, xid: Xid) -> &mut Self {
        self.u16(at, xid.segment).u16(at + 2, xid.slot).u32(at + 4, xid.sequence)
    }

    pub fn narrow_scn(&mut self, at: usize, scn: u64) -> &mut Self {
        self.u32(at, scn as u32).u16(at + 4, (scn >> 32) as u16)
    }

    pub fn wide_scn(&mut self, at: usize, scn: u64) -> &mut Self {
        self.u32(at, scn as u32).u16(at + 4, 0x8000 | (scn >> 48) as u16).u16(at + 6, (scn >> 32) as u16)
    }
}

/// The fields of a vector, each padded to four bytes.
#[derive(Clone)]
pub struct Fields {
    order: ByteOrder,
    lengths: Vec<u16>,
    data: Vec<u8>,
}

impl Fields {
    pub fn new(layout: Layout) -> Self {
        Self { order: layout.order, lengths: Vec::with_capacity(24), data: Vec::with_capacity(320) }
    }

    /// Adds a field of zeroes, to be filled in.
    pub fn add(&mut self, length: usize) -> Put<'_> {
        let start = self.data.len();
        self.data.resize(start + length, 0);
        self.close(length);
        Put(&mut self.data[start..start + length], self.order)
    }

    pub fn push(&mut self, bytes: &[u8]) {
        self.data.extend_from_slice(bytes);
        self.close(bytes.len());
    }

    pub fn push_u16s(&mut self, values: impl ExactSizeIterator<Item = u16>) {
        let mut field = self.add(2 * values.len());
        for (index, value) in values.enumerate() {
            field.u16(2 * index, value);
        }
    }

    fn close(&mut self, length: usize) {
        debug_assert!(length <= usize::from(u16::MAX));
        self.lengths.push(length as u16);
        self.data.resize(self.data.len().next_multiple_of(4), JUNK);
    }

    pub fn append(&mut self, other: &Self) {
        self.lengths.extend_from_slice(&other.lengths);
        self.data.extend_from_slice(&other.data);
    }

    /// The first field, and whatever follows it.
    pub fn first(&mut self) -> Put<'_> {
        Put(&mut self.data, self.order)
    }

    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        self.lengths.iter().scan(0, |start, &length| {
            let field = &self.data[*start..*start + usize::from(length)];
            *start += field.len().next_multiple_of(4);
            Some(field)
        })
    }

    /// The bytes that the fields and their length array take.
    pub fn size(&self) -> usize {
        (2 + 2 * self.lengths.len()).next_multiple_of(4) + self.data.len()
    }
}

/// The block that a vector changes.
#[derive(Clone, Copy)]
pub enum Target {
    Data { block: u32, data_object: u32 },
    UndoHeader { segment: u16 },
    UndoBlock { segment: u16, block: u32 },
    Marker,
}

/// The vectors of one record. Its header is added when the log is written.
pub struct Record {
    layout: Layout,
    pub container: Container,
    /// The SCN that the blocks had before.
    block_scn: u64,
    /// Flags the vectors added from now on as encrypted, and makes their fields unreadable.
    pub encrypted: bool,
    /// Undo lies in the root, so the vectors of layer 5 carry the root's container id.
    pub shared_undo: bool,
    /// It holds a whole transaction.
    pub in_memory_undo: bool,
    pub bytes: Vec<u8>,
}

impl Record {
    pub fn new(layout: Layout, container: Container, block_scn: u64) -> Self {
        let bytes = Vec::with_capacity(768);
        Self { layout, container, block_scn, encrypted: false, shared_undo: false, in_memory_undo: false, bytes }
    }

    pub fn vector(&mut self, opcode: Opcode, target: Target, fields: &Fields) -> &mut Self {
        const UNDO_FILE: u32 = 4 << 22;
        let (class, block, data_object) = match target {
            Target::Data { block, data_object } => (1, block, data_object),
            Target::UndoHeader { segment } => (15 + 2 * segment, UNDO_FILE | (u32::from(segment) * 16), u32::MAX),
            Target::UndoBlock { segment, block } => (16 + 2 * segment, block, u32::MAX),
            Target::Marker => (0, 0, 0),
        };
        let header_size = if self.layout.release == Release::V11 { 24 } else { 32 };
        let start = self.bytes.len();
        self.bytes.resize(start + header_size + fields.size() - fields.data.len(), 0);
        let mut put = Put(&mut self.bytes[start..], self.layout.order);
        put.u8(0, opcode.0).u8(1, opcode.1).u16(2, class).u16(4, (block >> 22) as u16).u32(8, block);
        put.u16(6, (data_object >> 16) as u16).u16(22, data_object as u16);
        match target {
            Target::Marker => put.u8(21, 6),
            _ => put.narrow_scn(12, self.block_scn).u8(20, 1).u8(21, if self.encrypted { 0x80 } else { 0 }),
        };
        if header_size == 32 {
            put.u16(24, if self.shared_undo && opcode.0 == 5 { Container::ROOT_ID } else { self.container.id });
        }
        put.u16(header_size, 2 + 2 * fields.lengths.len() as u16);
        for (index, &length) in fields.lengths.iter().enumerate() {
            put.u16(header_size + 2 + 2 * index, length);
        }
        let data_start = self.bytes.len();
        self.bytes.extend_from_slice(&fields.data);
        if self.encrypted && !matches!(target, Target::Marker) {
            // An undo record keeps the two fields that name its transaction and object.
            let clear = if opcode == (5, 1) { fields.iter().take(2).map(<[u8]>::len).sum() } else { 0 };
            fastrand::Rng::with_seed(self.block_scn).fill(&mut self.bytes[data_start + clear..]);
        }
        self
    }
}
