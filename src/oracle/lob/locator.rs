//! The locator that a row stores for a LOB. Its integers are big-endian on every platform.

use crate::oracle::{
    redo::{
        Flaw, Parsed,
        bytes::{Bytes, Order, TOO_SHORT},
    },
    value::Charset,
};

pub type LobId = [u8; 10];

/// How the id of every value starts. The LOB index lists free space under other ids.
pub const VALUE_ID_PREFIX: &[u8] = &[0, 0, 0, 1];

/// Whatever in these bytes could be a LOB's id.
pub fn possible_ids(bytes: &[u8]) -> impl Iterator<Item = &LobId> {
    bytes.array_windows().filter(|id: &&LobId| id.starts_with(VALUE_ID_PREFIX))
}

/// Offsets that every locator has.
const FLAGS: usize = 7;
const BYTES_PER_CHARACTER: usize = 8;
const ID: usize = 10;
/// The inode starts with its length. A BasicFile with DISABLE STORAGE IN ROW has none.
const INODE: usize = 20;
/// A bit of the flags.
const SECUREFILE: u8 = 0x80;

/// Offsets and values in a BasicFile's inode.
mod basic {
    pub const FORM: usize = 22;
    pub const FULL_PAGES: usize = 24;
    pub const LAST_PAGE_BYTES: usize = 28;
    pub const CONTENT: usize = 36;

    pub const IN_ROW: u8 = 0x08;
    pub const PAGE_LIST: u8 = 0x04;
}

/// Offsets and values in a SecureFile's inode. The length and the version vary in size, and the content follows them.
mod secure {
    pub const FEATURES: usize = 23;
    /// The form in the high half, and the size of the length, less one, in the low two bits.
    pub const FORM: usize = 26;
    /// In the low half, and less one.
    pub const VERSION_SIZE: usize = 27;
    pub const LENGTH: usize = 28;

    /// Compression, deduplication and encryption.
    pub const TRANSFORMED: u8 = 0x07;
    pub const IN_ROW: u8 = 0;
    pub const EXTENT_LIST: u8 = 2;
    pub const MAP_BLOCK: u8 = 4;
    /// A flag of an extent: its count of blocks takes two bytes.
    pub const WIDE_COUNT: u8 = 0x20;
}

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
        stored.get(ID..)?.first_chunk().copied()
    }

    pub fn parse(stored: &'a [u8]) -> Parsed<Self> {
        let bytes = Order::Big.of(stored);
        let id = bytes.array(ID)?;
        let is_utf16 = bytes.u16(BYTES_PER_CHARACTER)? == 2;
        let storage = if stored.len() == INODE {
            Storage::Pages { size: None, listed: Vec::new() }
        } else if usize::from(bytes.u16(INODE)?) + INODE != stored.len() {
            return Err(Flaw("a LOB locator's length is not the one that it states"));
        } else if bytes.u8(FLAGS)? & SECUREFILE == 0 {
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
    let pages = bytes.u32(basic::FULL_PAGES)?;
    let rest = bytes.u16(basic::LAST_PAGE_BYTES)?;
    let data = bytes.data.get(basic::CONTENT..).ok_or(TOO_SHORT)?;
    match bytes.u8(basic::FORM)? & (basic::IN_ROW | basic::PAGE_LIST) {
        basic::IN_ROW if pages == 0 && data.len() == usize::from(rest) => Ok(Storage::InRow(data)),
        basic::PAGE_LIST => {
            let listed = data.as_chunks().0.iter().map(|address| u32::from_be_bytes(*address)).collect();
            Ok(Storage::Pages { size: Some((pages, rest)), listed })
        }
        _ => Err(UNKNOWN),
    }
}

fn securefile(bytes: Bytes<'_>) -> Parsed<Storage<'_>> {
    if bytes.u8(secure::FEATURES)? & secure::TRANSFORMED != 0 {
        return Err(UNKNOWN);
    }
    let form = bytes.u8(secure::FORM)?;
    let version_bytes = usize::from(bytes.u8(secure::VERSION_SIZE)? & 0x0F) + 1;
    let length = bytes.slice(secure::LENGTH, usize::from(form & 3) + 1)?;
    let mut at = secure::LENGTH + length.len() + version_bytes;
    let length = length.iter().fold(0, |length, byte| (length << 8) | u64::from(*byte));
    match form >> 4 {
        _ if length == 0 => Ok(Storage::InRow(&[])),
        secure::IN_ROW => {
            bytes.data.get(at..).filter(|data| data.len() as u64 == length).map(Storage::InRow).ok_or(UNKNOWN)
        }
        secure::EXTENT_LIST => {
            let mut extents = Vec::new();
            let count = usize::from(bytes.u8(at)?) + 1;
            at += 1;
            for _ in 0..count {
                // A flag byte, an address and a count.
                let is_wide = bytes.u8(at)? & secure::WIDE_COUNT != 0;
                extents.push((bytes.u32(at + 1)?, if is_wide { bytes.u16(at + 5)? } else { bytes.u8(at + 5)?.into() }));
                at += 6 + usize::from(is_wide);
            }
            Ok(Storage::Extents { length, extents })
        }
        secure::MAP_BLOCK => Ok(Storage::Map { length, block: bytes.u32(at)? }),
        _ => Err(UNKNOWN),
    }
}
