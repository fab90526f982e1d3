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
    memchr::memmem::find_iter(bytes, VALUE_ID_PREFIX).filter_map(|at| bytes[at..].first_chunk())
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

/// Offsets and values in a SecureFile's inode.
mod secure {
    pub const FEATURES: usize = 23;
    pub const BODY: usize = 26;
    /// In a compressed column, the lengths of a compression part and of the body come first, and then the two.
    pub const PART_LENGTHS: usize = 24;

    /// Features.
    pub const COMPRESSED_COLUMN: u8 = 0x02;
    pub const DEDUPLICATED_OR_ENCRYPTED: u8 = 0x05;
    /// One more byte follows the features.
    pub const MORE_FEATURES: u8 = 0x40;
}

/// Offsets and values in the body of that inode. The length and the version vary in size, and the content follows them.
mod body {
    /// The form in the high half, and the size of the length, less one, in the low two bits.
    pub const FORM: usize = 0;
    /// In the low half, and less one.
    pub const VERSION_SIZE: usize = 1;
    pub const LENGTH: usize = 2;

    /// Forms.
    pub const IN_ROW: u8 = 0;
    pub const EXTENT_LIST: u8 = 2;
    pub const MAP_BLOCK: u8 = 4;
    /// Added to the form.
    pub const COMPRESSED: u8 = 1;
    /// A flag of an extent: its count of blocks takes two bytes.
    pub const WIDE_COUNT: u8 = 0x20;
}

/// Offsets and values in its compression part.
mod compression {
    pub const LEVEL: usize = 0;
    /// With the size of the stored length, less one, in the low two bits.
    pub const FLAGS: usize = 1;
    pub const STORED_LENGTH: usize = 3;

    /// The whole part, for a value that is stored as it is.
    pub const NONE: &[u8] = &[0x01];
    pub const MEDIUM: u8 = 0x21;
    pub const HIGH: u8 = 0x31;
    pub const ONE_STREAM: u8 = 0x80;
}

#[derive(Clone, Copy)]
pub struct Compression {
    pub plain_length: u64,
    /// As opposed to one zlib stream.
    pub has_units: bool,
}

pub struct Locator<'a> {
    pub id: LobId,
    /// Its text is UTF-16, whatever the column's character set.
    pub is_utf16: bool,
    /// Its data and lengths are those of the compressed bytes, if there is a `compression`.
    pub storage: Storage<'a>,
    pub compression: Option<Compression>,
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
        let (storage, compression) = if stored.len() == INODE {
            (Storage::Pages { size: None, listed: Vec::new() }, None)
        } else if usize::from(bytes.u16(INODE)?) + INODE != stored.len() {
            return Err(Flaw("a LOB locator's length is not the one that it states"));
        } else if bytes.u8(FLAGS)? & SECUREFILE == 0 {
            (basicfile(bytes)?, None)
        } else {
            securefile(bytes)?
        };
        Ok(Self { id, is_utf16, storage, compression })
    }

    /// The character set of the LOB's data, given that of its column.
    pub fn charset(&self, declared: Option<Charset>) -> Option<Charset> {
        declared.map(|declared| if self.is_utf16 { Charset::UTF16 } else { declared })
    }

    pub fn is_empty(&self) -> bool {
        matches!(self.storage, Storage::InRow([]))
    }
}

const UNKNOWN: Flaw = Flaw("a LOB is deduplicated, encrypted or otherwise stored in a way that is not known");
const UNKNOWN_LEVEL: Flaw = Flaw("a LOB is compressed at a level other than MEDIUM or HIGH, such as COMPRESS LOW");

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

fn securefile(bytes: Bytes<'_>) -> Parsed<(Storage<'_>, Option<Compression>)> {
    let features = bytes.u8(secure::FEATURES)?;
    if features & secure::DEDUPLICATED_OR_ENCRYPTED != 0 {
        return Err(UNKNOWN);
    } else if features & secure::COMPRESSED_COLUMN == 0 {
        return Ok((secure_body(bytes.data.get(secure::BODY..).ok_or(TOO_SHORT)?, None)?.0, None));
    }
    let at = secure::PART_LENGTHS + usize::from(features & secure::MORE_FEATURES != 0);
    let part = Order::Big.of(bytes.slice(at + 4, bytes.u16(at)?.into())?);
    let body = bytes.slice(at + 4 + part.data.len(), bytes.u16(at + 2)?.into())?;
    if part.data == compression::NONE {
        return Ok((secure_body(body, None)?.0, None));
    } else if !matches!(part.u8(compression::LEVEL)?, compression::MEDIUM | compression::HIGH) {
        return Err(UNKNOWN_LEVEL);
    }
    let flags = part.u8(compression::FLAGS)?;
    let stored_length = number(part.slice(compression::STORED_LENGTH, width(flags))?);
    let (storage, plain_length) = secure_body(body, Some(stored_length))?;
    let has_units = flags & compression::ONE_STREAM == 0;
    Ok((storage, (plain_length > 0).then_some(Compression { plain_length, has_units })))
}

/// Also returns the plain length. `stored_length` is given for a value that is compressed.
fn secure_body(body: &[u8], stored_length: Option<u64>) -> Parsed<(Storage<'_>, u64)> {
    let bytes = Order::Big.of(body);
    let is_compressed = stored_length.is_some();
    let form = bytes.u8(body::FORM)?;
    let version_bytes = usize::from(bytes.u8(body::VERSION_SIZE)? & 0x0F) + 1;
    let plain_length = number(bytes.slice(body::LENGTH, width(form))?);
    let length = stored_length.unwrap_or(plain_length);
    let mut at = body::LENGTH + width(form) + version_bytes;
    let storage = match (form >> 4) ^ if is_compressed { body::COMPRESSED } else { 0 } {
        _ if plain_length == 0 => Storage::InRow(&[]),
        _ if length == 0 => return Err(UNKNOWN),
        body::IN_ROW => {
            // Compressed data follows its length again.
            let data = body.get(at + if is_compressed { 2 } else { 0 }..);
            Storage::InRow(data.filter(|data| data.len() as u64 == length).ok_or(UNKNOWN)?)
        }
        body::EXTENT_LIST => {
            let mut extents = Vec::new();
            let count = usize::from(bytes.u8(at)?) + 1;
            at += 1;
            for _ in 0..count {
                // A flag byte, an address and a count; if compressed, then the plain bytes that they cover.
                let flags = bytes.u8(at)?;
                let is_wide = flags & body::WIDE_COUNT != 0;
                extents.push((bytes.u32(at + 1)?, if is_wide { bytes.u16(at + 5)? } else { bytes.u8(at + 5)?.into() }));
                at += 6 + usize::from(is_wide) + if is_compressed { width(flags) } else { 0 };
            }
            Storage::Extents { length, extents }
        }
        body::MAP_BLOCK => Storage::Map { length, block: bytes.u32(at)? },
        _ => return Err(UNKNOWN),
    };
    Ok((storage, plain_length))
}

/// The size of a length, which the low two bits of a flag byte give.
fn width(flags: u8) -> usize {
    usize::from(flags & 3) + 1
}

fn number(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |number, byte| (number << 8) | u64::from(*byte))
}
