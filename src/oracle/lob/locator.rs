//! The locator that a row stores for a LOB. Its integers are big-endian on every platform.

use super::LobId;
use crate::oracle::{
    redo::{
        Flaw, Parsed,
        bytes::{Bytes, Order, TOO_SHORT},
    },
    value::Charset,
};

pub struct Locator<'a> {
    pub id: LobId,
    /// Its text is UTF-16, whatever the column's character set.
    pub is_utf16: bool,
    pub storage: Storage<'a>,
}

pub enum Storage<'a> {
    InRow(&'a [u8]),
    /// A BasicFile. `size` is its full pages and the bytes after them, unless only the LOB index knows. That also
    /// has the addresses of the pages that are not listed.
    Pages {
        size: Option<(u32, u16)>,
        listed: Vec<u32>,
    },
    /// A SecureFile: runs of blocks, each an address and a count.
    Extents {
        length: u64,
        extents: Vec<(u32, u16)>,
    },
    /// A SecureFile whose extents are in this block.
    Map {
        length: u64,
        block: u32,
    },
}

impl<'a> Locator<'a> {
    pub fn id_of(stored: &[u8]) -> Option<LobId> {
        stored.get(10..)?.first_chunk().copied()
    }

    pub fn parse(stored: &'a [u8]) -> Parsed<Self> {
        let bytes = Order::Big.of(stored);
        let (id, is_utf16) = (bytes.array(10)?, bytes.u16(8)? == 2);
        let storage = if stored.len() == 20 {
            Storage::Pages { size: None, listed: Vec::new() }
        } else if usize::from(bytes.u16(20)?) + 20 != stored.len() {
            return Err(Flaw("a LOB locator's length is not the one that it states"));
        } else if bytes.u8(7)? & 0x80 == 0 {
            basicfile(bytes)?
        } else {
            securefile(bytes)?
        };
        Ok(Self { id, is_utf16, storage })
    }

    /// The character set of the LOB's data, given that of its column.
    pub fn charset(&self, declared: Option<Charset>) -> Option<Charset> {
        declared.map(|declared| if self.is_utf16 { Charset::UTF16 } else { declared })
    }

    pub fn is_empty(&self) -> bool {
        matches!(self.storage, Storage::InRow([]))
    }
}

const UNKNOWN: Flaw =
    Flaw("a LOB is compressed, deduplicated, encrypted or otherwise stored in a way that is not known");

fn basicfile(bytes: Bytes<'_>) -> Parsed<Storage<'_>> {
    let (pages, rest, data) = (bytes.u32(24)?, bytes.u16(28)?, bytes.data.get(36..).ok_or(TOO_SHORT)?);
    match bytes.u8(22)? & 0x0C {
        0x08 if pages == 0 && data.len() == usize::from(rest) => Ok(Storage::InRow(data)),
        0x04 => {
            let listed = data.as_chunks().0.iter().map(|address| u32::from_be_bytes(*address)).collect();
            Ok(Storage::Pages { size: Some((pages, rest)), listed })
        }
        _ => Err(UNKNOWN),
    }
}

fn securefile(bytes: Bytes<'_>) -> Parsed<Storage<'_>> {
    if bytes.u8(23)? & 0x07 != 0 {
        return Err(UNKNOWN);
    }
    let (form, version) = (bytes.u8(26)?, bytes.u8(27)?);
    let length = bytes.slice(28, usize::from(form & 3) + 1)?;
    let mut at = 28 + length.len() + usize::from(version & 15) + 1;
    let length = length.iter().fold(0, |length, byte| (length << 8) | u64::from(*byte));
    match form >> 4 {
        _ if length == 0 => Ok(Storage::InRow(&[])),
        0 => bytes.data.get(at..).filter(|data| data.len() as u64 == length).map(Storage::InRow).ok_or(UNKNOWN),
        2 => {
            let mut extents = Vec::new();
            let count = usize::from(bytes.u8(at)?) + 1;
            at += 1;
            for _ in 0..count {
                let is_wide = bytes.u8(at)? & 0x20 != 0;
                extents.push((bytes.u32(at + 1)?, if is_wide { bytes.u16(at + 5)? } else { bytes.u8(at + 5)?.into() }));
                at += 6 + usize::from(is_wide);
            }
            Ok(Storage::Extents { length, extents })
        }
        4 => Ok(Storage::Map { length, block: bytes.u32(at)? }),
        _ => Err(UNKNOWN),
    }
}
