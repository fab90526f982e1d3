//! What an open transaction holds: a stack of entries, as bytes, so that filing is a copy and spilling a write.
//!
//! An entry is a header, a payload, and its length again, by which the stack is walked from the top.

use super::context::ObjectKey;
use super::redo::{
    Parsed,
    bytes::{Layout, Order},
    key::{CHANGE_WIDTH, ChangeKey},
    vector::{Vector, Vectors},
};
use crate::{
    error::{Error, Result},
    lcr::Scn,
    pipeline::{Scratch, Spool},
};

/// Offsets in an entry's header, which starts with the entry's length.
mod header {
    pub const KIND: usize = 4;
    pub const FLAGS: usize = 5;
    pub const SLOT: usize = 6;
    pub const BLOCK: usize = 8;
    pub const OBJECT: usize = 12;
    pub const CHANGES: usize = 16;
    pub const KEY: usize = 18;

    /// It is one change with the entry before it.
    pub const CONTINUES: u8 = 0x01;
    pub const BARE: u8 = 0x02;
    /// See [`super::Entry::is_joined`].
    pub const JOINED: u8 = 0x04;
}

/// Offsets in a raw entry's payload.
mod raw {
    pub const SCN: usize = 0;
    pub const VERSION: usize = 8;
    pub const IS_BIG_ENDIAN: usize = 12;
    pub const VECTORS: usize = 13;
}

const HEADER_BYTES: usize = header::KEY + CHANGE_WIDTH;
const TRAILER_BYTES: usize = 4;
const WINDOW_BYTES: u64 = 256 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// The finished body of an LCR.
    Ready,
    /// A change that gives no LCR. It is here so that its reversal cancels nothing else.
    Marker,
    /// Undo and redo of a row piece.
    Piece,
    /// The middle or tail of a split undo record.
    Fragment,
    /// A change whose vectors cannot be read.
    Encrypted,
    /// The undo of a row change whose redo stands apart from it, as with in-memory undo.
    Unpaired,
    /// Undo and redo of a row of an index-organized table.
    IndexRow,
    /// Undo and redo of a LOB index or SecureFile change.
    LobChange,
    /// LOB data or a LOB marker, which have no undo.
    LobData,
    /// A block of a direct-path load; its `object` is a data object id.
    Image,
    Ddl,
}

const KINDS: [Kind; 11] = {
    use Kind::*;
    [Ready, Marker, Piece, Fragment, Encrypted, Unpaired, IndexRow, LobChange, LobData, Image, Ddl]
};

impl Kind {
    /// Oracle reverses each of these with a record of its own. The others go with the row change before them.
    fn is_row_change(self) -> bool {
        matches!(self, Self::Ready | Self::Marker | Self::Piece | Self::Encrypted | Self::Unpaired | Self::IndexRow)
    }
}

/// Which change an entry or a reversal is about.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Target {
    pub object: u32,
    /// Block and slot; (0, 0) if not known.
    pub address: (u32, u16),
}

impl Target {
    pub fn object(object: u32) -> Self {
        Self { object, address: (0, 0) }
    }
}

/// What a 5.6 or a 5.11 says of the change that it undoes.
#[derive(Clone, Copy)]
pub struct Reversal {
    pub target: Target,
    /// As opposed to a change to a LOB's data or index.
    pub is_row: bool,
    /// It is a change to an index, which has a row only if its table is index-organized.
    pub is_index_row: bool,
    /// It changes no block, as when it undoes an 11.16 or an undo without redo. It can undo nothing else.
    pub is_bare: bool,
}

/// The header of a raw entry.
#[derive(Clone, Copy)]
pub struct Raw {
    pub kind: Kind,
    pub target: Target,
    /// How many of the changes that were found it stands for.
    pub changes: u16,
    /// Only a bare reversal undoes it.
    pub is_bare: bool,
}

impl Raw {
    pub fn new(kind: Kind, target: Target, changes: u16) -> Self {
        Self { kind, target, changes, is_bare: false }
    }
}

#[derive(Clone, Copy)]
pub struct Entry<'a> {
    header: &'a [u8; HEADER_BYTES],
    pub payload: &'a [u8],
}

/// Starts an entry; give the result to [`close`]. `continues` makes it one change with the entry before it.
#[inline(always)]
pub fn open(out: &mut Vec<u8>, kind: Kind, continues: bool, target: Target, key: &ChangeKey) -> usize {
    let flags = if continues { header::CONTINUES } else { 0 };
    write_header(out, kind, flags, (kind == Kind::Ready).into(), target, key)
}

#[inline(always)]
fn write_header(out: &mut Vec<u8>, kind: Kind, flags: u8, changes: u16, target: Target, key: &ChangeKey) -> usize {
    let start = out.len();
    out.extend_from_slice(&[0; HEADER_BYTES]);
    fill_header(&mut out[start..start + HEADER_BYTES], kind, flags, changes, target, key);
    start
}

/// All but the entry's length.
#[inline(always)]
fn fill_header(bytes: &mut [u8], kind: Kind, flags: u8, changes: u16, target: Target, key: &ChangeKey) {
    bytes[header::KIND] = kind as u8;
    bytes[header::FLAGS] = flags;
    bytes[header::SLOT..header::BLOCK].copy_from_slice(&target.address.1.to_ne_bytes());
    bytes[header::BLOCK..header::OBJECT].copy_from_slice(&target.address.0.to_ne_bytes());
    bytes[header::OBJECT..header::CHANGES].copy_from_slice(&target.object.to_ne_bytes());
    bytes[header::CHANGES..header::KEY].copy_from_slice(&changes.to_ne_bytes());
    bytes[header::KEY..].copy_from_slice(key);
}

/// Adds an entry whose payload is `parts` straight to a spool.
pub fn append(scratch: &mut Scratch, spool: &mut Spool, kind: Kind, key: &ChangeKey, parts: &[&[u8]]) -> Result<()> {
    let payload_bytes: usize = parts.iter().map(|part| part.len()).sum();
    let length = HEADER_BYTES + payload_bytes + TRAILER_BYTES;
    let encoded_length = (length as u32).to_ne_bytes();
    let mut header = [0; HEADER_BYTES];
    fill_header(&mut header, kind, 0, 0, Target::default(), key);
    header[..header::KIND].copy_from_slice(&encoded_length);
    // An entry is all on disk or all in memory.
    scratch.reserve(spool, length)?;
    scratch.append(spool, &header)?;
    parts.iter().try_for_each(|part| scratch.append(spool, part))?;
    scratch.append(spool, &encoded_length)
}

#[inline(always)]
pub fn close(out: &mut Vec<u8>, start: usize) {
    let length = ((out.len() + TRAILER_BYTES - start) as u32).to_ne_bytes();
    out[start..start + 4].copy_from_slice(&length);
    out.extend_from_slice(&length);
}

/// For the entry at `start`, which is a piece, or the row that a preparer has made of the pieces before it.
pub fn mark_joined(out: &mut [u8], start: usize) {
    let bytes = &mut out[start..start + HEADER_BYTES];
    bytes[header::FLAGS] |= header::JOINED;
    // The pieces keep their counts, since they can be undone one by one.
    if bytes[header::KIND] != Kind::Piece as u8 {
        bytes[header::CHANGES..header::KEY].fill(0);
    }
}

/// As [`write_raw`], in a buffer of its own that a spool can adopt.
pub fn raw_apart(raw: Raw, scn: Scn, key: &ChangeKey, first: &Vector<'_>, second: Option<&Vector<'_>>) -> Vec<u8> {
    let vector_bytes = first.encoded.len() + second.map_or(0, |vector| vector.encoded.len());
    let mut entry = Vec::with_capacity(HEADER_BYTES + raw::VECTORS + vector_bytes + TRAILER_BYTES);
    write_raw(&mut entry, raw, scn, key, first, second);
    entry
}

/// An entry that keeps vectors as they are, to be decoded at commit.
pub fn write_raw(
    out: &mut Vec<u8>,
    raw: Raw,
    scn: Scn,
    key: &ChangeKey,
    first: &Vector<'_>,
    second: Option<&Vector<'_>>,
) {
    let flags = if raw.is_bare { header::BARE } else { 0 };
    let start = write_header(out, raw.kind, flags, raw.changes, raw.target, key);
    out.extend_from_slice(&scn.to_ne_bytes());
    out.extend_from_slice(&first.layout.version.to_ne_bytes());
    out.push((first.layout.order == Order::Big).into());
    out.extend_from_slice(first.encoded);
    out.extend_from_slice(second.map_or(&[], |vector| vector.encoded));
    close(out, start);
}

fn number<const N: usize>(bytes: &[u8], at: usize) -> [u8; N] {
    bytes.get(at..).and_then(|rest| rest.first_chunk().copied()).unwrap_or([0; N])
}

impl<'a> Entry<'a> {
    /// The entry that `bytes` start with, and its length.
    #[inline]
    pub fn first(bytes: &'a [u8]) -> Option<(Self, usize)> {
        let length = u32::from_ne_bytes(*bytes.first_chunk()?) as usize;
        let (header, rest) = bytes.get(..length)?.split_first_chunk()?;
        Some((Self { header, payload: rest.split_last_chunk::<TRAILER_BYTES>()?.0 }, length))
    }

    #[inline]
    pub fn kind(&self) -> Kind {
        KINDS.get(usize::from(self.header[header::KIND])).copied().unwrap_or(Kind::Marker)
    }

    /// How many of the changes that were found it stands for.
    #[inline]
    pub fn changes(&self) -> u64 {
        u16::from_ne_bytes(number(self.header, header::CHANGES)).into()
    }

    /// A change that a preparer has joined is filed twice: as its pieces, and then as a `Ready` or, if the rules drop
    /// it, a `Marker`. Only one of the two may be used.
    #[inline]
    pub fn is_joined(&self) -> bool {
        self.has_flag(header::JOINED)
    }

    #[inline]
    fn has_flag(&self, flag: u8) -> bool {
        self.header[header::FLAGS] & flag != 0
    }

    pub fn target(&self) -> Target {
        let address = (
            u32::from_ne_bytes(number(self.header, header::BLOCK)),
            u16::from_ne_bytes(number(self.header, header::SLOT)),
        );
        Target { object: u32::from_ne_bytes(number(self.header, header::OBJECT)), address }
    }

    pub fn object_key(&self) -> ObjectKey {
        let id = self.target().object;
        if self.kind() == Kind::Image { ObjectKey::Segment(id) } else { ObjectKey::Object(id) }
    }

    #[inline]
    pub fn key(&self) -> &'a ChangeKey {
        self.header.last_chunk().unwrap_or(&[0; CHANGE_WIDTH])
    }

    /// Of a raw entry.
    pub fn scn(&self) -> Scn {
        u64::from_ne_bytes(number(self.payload, raw::SCN))
    }

    /// Of a raw entry.
    pub fn vectors(&self) -> Parsed<(Vector<'a>, Option<Vector<'a>>)> {
        let order = if number(self.payload, raw::IS_BIG_ENDIAN) == [1] { Order::Big } else { Order::Little };
        let layout = Layout { order, version: u32::from_ne_bytes(number(self.payload, raw::VERSION)) };
        let bytes = self.payload.get(raw::VECTORS..).unwrap_or_default();
        let first = Vector::parse(bytes, layout)?;
        Ok((first, Vectors::new(&bytes[first.encoded.len()..], layout).take()?))
    }

    /// Where a part of its payload is in the spool, given where the entry is.
    pub fn offset_of(&self, part: &[u8], entry_offset: u64) -> u64 {
        entry_offset + (part.as_ptr().addr() - self.header.as_ptr().addr()) as u64
    }
}

/// Walks a spool's entries from the bottom. It borrows the scratch space only while it reads from it.
#[derive(Default)]
pub struct Walk {
    offset: u64,
    window: Vec<u8>,
    window_offset: u64,
}

impl Walk {
    /// The next entry and its offset.
    #[inline]
    pub fn next<'a>(&'a mut self, scratch: &Scratch, spool: &'a Spool) -> Result<Option<(u64, Entry<'a>)>> {
        self.take(scratch, spool, WINDOW_BYTES)
    }

    /// The entry that starts at an offset, in any order.
    pub fn entry_at<'a>(&'a mut self, scratch: &Scratch, spool: &'a Spool, offset: u64) -> Result<Entry<'a>> {
        if offset < self.window_offset {
            self.window.clear();
            self.window_offset = 0;
        }
        self.offset = offset;
        Ok(self.take(scratch, spool, 0)?.ok_or_else(damaged)?.1)
    }

    /// The entry that starts at an offset beyond the last one.
    pub fn skip_to<'a>(&'a mut self, scratch: &Scratch, spool: &'a Spool, offset: u64) -> Result<Entry<'a>> {
        self.offset = offset;
        Ok(self.next(scratch, spool)?.ok_or_else(damaged)?.1)
    }

    /// Reads at least `ahead` bytes if it has to read at all.
    #[inline(always)]
    fn take<'a>(&'a mut self, scratch: &Scratch, spool: &'a Spool, ahead: u64) -> Result<Option<(u64, Entry<'a>)>> {
        let offset = self.offset;
        if offset >= spool.len() {
            return Ok(None);
        }
        let bytes = match spool.in_memory(offset) {
            Some(bytes) => bytes,
            None => {
                let rest = self.window.get((offset - self.window_offset) as usize..).unwrap_or_default();
                if Entry::first(rest).is_none() {
                    let mut length = [0; 4];
                    scratch.read(spool, offset, &mut length)?;
                    let length = u64::from(u32::from_ne_bytes(length)).max(ahead).min(spool.len() - offset);
                    self.window.resize(length as usize, 0);
                    scratch.read(spool, offset, &mut self.window)?;
                    self.window_offset = offset;
                }
                &self.window[(offset - self.window_offset) as usize..]
            }
        };
        let (entry, length) = Entry::first(bytes).ok_or_else(damaged)?;
        self.offset += length as u64;
        Ok(Some((offset, entry)))
    }
}

fn damaged() -> Error {
    Error::internal("a spilled transaction did not read back as it was written")
        .remedy("Check the spill directory's disk")
}

/// What a reversal takes off the stack.
pub struct Undone {
    /// How long the stack is afterwards.
    pub length: u64,
    pub changes: u64,
    /// What is left ends with some of the pieces of a joined change.
    pub cuts_joined: bool,
}

/// `None` if the stack does not hold the change that is reversed. Oracle undoes newest first, so whatever lies above
/// that change has been undone as well.
pub fn find_undone(scratch: &Scratch, spool: &Spool, reversal: Reversal) -> Result<Option<Undone>> {
    let below = |end: u64| -> Result<(u64, [u8; HEADER_BYTES])> {
        let mut length = [0; TRAILER_BYTES];
        let mut header = [0; HEADER_BYTES];
        scratch.read(spool, end - TRAILER_BYTES as u64, &mut length)?;
        let start =
            end.checked_sub(u32::from_ne_bytes(length).into()).filter(|start| *start < end).ok_or_else(damaged)?;
        scratch.read(spool, start, &mut header)?;
        Ok((start, header))
    };
    let mut undone = Undone { length: spool.len(), changes: 0, cuts_joined: false };
    let mut is_found = false;
    while undone.length > 0 {
        let (start, bytes) = below(undone.length)?;
        let entry = Entry { header: &bytes, payload: &[] };
        let kind = entry.kind();
        // The fragments of a split undo lie below its head, and go with it.
        if is_found && kind != Kind::Fragment {
            undone.cuts_joined = kind == Kind::Piece && entry.is_joined();
            break;
        }
        let is_bare = entry.has_flag(header::BARE);
        let has_own_reversal = kind.is_row_change() || (!reversal.is_row && kind == Kind::LobChange);
        if !is_found && has_own_reversal && !entry.has_flag(header::CONTINUES) && (reversal.is_bare || !is_bare) {
            let filed = entry.target();
            let reversed = reversal.target;
            let is_same_place = filed.address == reversed.address || filed.address.0 == 0 || reversed.address.0 == 0;
            let is_same_kind = kind.is_row_change() == reversal.is_row && is_bare == reversal.is_bare;
            if !is_same_kind || filed.object != reversed.object || !is_same_place {
                return Ok(None);
            }
            is_found = true;
        }
        undone.length = start;
        undone.changes += entry.changes();
    }
    Ok(is_found.then_some(undone))
}
