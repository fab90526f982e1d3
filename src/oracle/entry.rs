//! What an open transaction holds: a stack of entries, as bytes, so that filing is a copy and spilling a write.
//!
//! An entry is a header, a payload, and its length again, by which the stack is walked from the top.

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

const HEADER_BYTES: usize = 16 + CHANGE_WIDTH;
const TRAILER_BYTES: usize = 4;
/// The SCN and the layout, in front of a raw entry's vectors.
const RAW_PREFIX_BYTES: usize = 13;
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
    /// A change to an index-organized table's index.
    Refused,
    /// Undo and redo of a LOB index or SecureFile change.
    LobChange,
    /// LOB data or a LOB marker, which have no undo.
    LobData,
    /// A block of a direct-path load; its `object` is a data object id.
    Image,
    Ddl,
}

const KINDS: [Kind; 10] = {
    use Kind::*;
    [Ready, Marker, Piece, Fragment, Encrypted, Refused, LobChange, LobData, Image, Ddl]
};

impl Kind {
    /// Oracle reverses each of these with a record of its own. The others go with the row change before them.
    fn is_row_change(self) -> bool {
        matches!(self, Self::Ready | Self::Marker | Self::Piece | Self::Encrypted | Self::Refused)
    }
}

/// Which change an entry or a reversal is about.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Target {
    pub object: u32,
    /// Block and slot; (0, 0) if not known.
    pub address: (u32, u16),
}

#[derive(Clone, Copy)]
pub struct Entry<'a> {
    header: &'a [u8; HEADER_BYTES],
    pub payload: &'a [u8],
}

/// Starts an entry; give the result to [`close`]. `continues` makes it one change with the entry before it.
#[inline(always)]
pub fn open(out: &mut Vec<u8>, kind: Kind, continues: bool, target: Target, key: &ChangeKey) -> usize {
    let start = out.len();
    out.extend_from_slice(&[0; HEADER_BYTES]);
    let header = &mut out[start..start + HEADER_BYTES];
    (header[4], header[5]) = (kind as u8, continues.into());
    header[6..8].copy_from_slice(&target.address.1.to_ne_bytes());
    header[8..12].copy_from_slice(&target.address.0.to_ne_bytes());
    header[12..16].copy_from_slice(&target.object.to_ne_bytes());
    header[16..].copy_from_slice(key);
    start
}

#[inline]
pub fn close(out: &mut Vec<u8>, start: usize) {
    let length = ((out.len() + TRAILER_BYTES - start) as u32).to_ne_bytes();
    out[start..start + 4].copy_from_slice(&length);
    out.extend_from_slice(&length);
}

/// An entry that keeps vectors as they are, to be decoded at commit.
pub fn write_raw(
    out: &mut Vec<u8>,
    kind: Kind,
    target: Target,
    at: (Scn, &ChangeKey),
    vectors: (&Vector<'_>, Option<&Vector<'_>>),
) {
    let (start, layout) = (open(out, kind, false, target, at.1), vectors.0.layout);
    out.extend_from_slice(&at.0.to_ne_bytes());
    out.extend_from_slice(&layout.version.to_ne_bytes());
    out.push((layout.order == Order::Big).into());
    out.extend_from_slice(vectors.0.encoded);
    out.extend_from_slice(vectors.1.map_or(&[], |vector| vector.encoded));
    close(out, start);
}

fn number<const N: usize>(bytes: &[u8], at: usize) -> [u8; N] {
    bytes.get(at..).and_then(|rest| rest.first_chunk().copied()).unwrap_or([0; N])
}

impl<'a> Entry<'a> {
    #[inline]
    fn first(bytes: &'a [u8]) -> Option<(Self, usize)> {
        let length = u32::from_ne_bytes(*bytes.first_chunk()?) as usize;
        let (header, rest) = bytes.get(..length)?.split_first_chunk()?;
        Some((Self { header, payload: rest.split_last_chunk::<TRAILER_BYTES>()?.0 }, length))
    }

    #[inline]
    pub fn kind(&self) -> Kind {
        KINDS[usize::from(self.header[4]) % KINDS.len()]
    }

    pub fn target(&self) -> Target {
        let address = (u32::from_ne_bytes(number(self.header, 8)), u16::from_ne_bytes(number(self.header, 6)));
        Target { object: u32::from_ne_bytes(number(self.header, 12)), address }
    }

    #[inline]
    pub fn key(&self) -> &'a ChangeKey {
        self.header.last_chunk().unwrap_or(&[0; CHANGE_WIDTH])
    }

    /// Of a raw entry.
    pub fn scn(&self) -> Scn {
        u64::from_ne_bytes(number(self.payload, 0))
    }

    /// Of a raw entry.
    pub fn vectors(&self) -> Parsed<(Vector<'a>, Option<Vector<'a>>)> {
        let order = if number(self.payload, 12) == [1] { Order::Big } else { Order::Little };
        let layout = Layout { order, version: u32::from_ne_bytes(number(self.payload, 8)) };
        let bytes = self.payload.get(RAW_PREFIX_BYTES..).unwrap_or_default();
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
                    let length = u64::from(u32::from_ne_bytes(length)).max(WINDOW_BYTES).min(spool.len() - offset);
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

/// How long the stack is once a reversal has been applied; `None` if it does not hold the change that is reversed.
/// Oracle undoes newest first, so whatever lies above that change has been undone as well.
pub fn length_after_reversal(scratch: &Scratch, spool: &Spool, reversed: Target, is_row: bool) -> Result<Option<u64>> {
    let below = |end: u64| -> Result<(u64, [u8; HEADER_BYTES])> {
        let (mut length, mut header) = ([0; TRAILER_BYTES], [0; HEADER_BYTES]);
        scratch.read(spool, end - TRAILER_BYTES as u64, &mut length)?;
        let start =
            end.checked_sub(u32::from_ne_bytes(length).into()).filter(|start| *start < end).ok_or_else(damaged)?;
        scratch.read(spool, start, &mut header)?;
        Ok((start, header))
    };
    let (mut end, mut found) = (spool.len(), false);
    while end > 0 {
        let (start, header) = below(end)?;
        let entry = Entry { header: &header, payload: &[] };
        let (kind, Target { object, address }, continues) = (entry.kind(), entry.target(), header[5] != 0);
        if found && kind != Kind::Fragment {
            break;
        }
        if !found && !continues && (kind.is_row_change() || (!is_row && kind == Kind::LobChange)) {
            let is_same_place = address == reversed.address || address.0 == 0 || reversed.address.0 == 0;
            if kind.is_row_change() != is_row || object != reversed.object || !is_same_place {
                return Ok(None);
            }
            found = true;
        }
        end = start;
    }
    Ok(found.then_some(end))
}
