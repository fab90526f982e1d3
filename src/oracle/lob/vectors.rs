//! The vectors that carry LOB data, LOB index entries and LOB markers.

use super::locator::LobId;
use crate::oracle::redo::{
    Parsed,
    bytes::{Bytes, Order, TOO_SHORT},
    opcode::{
        BLOCK_IMAGE, INDEX_INSERT, INDEX_UPDATE, LOB_MARKER, NEW_INDEX_LEAF, SECUREFILE_BLOCK, SECUREFILE_CHANGE,
    },
    transaction::Xid,
    vector::Vector,
};

/// Offsets in a BasicFile's page.
mod page {
    pub const ID: usize = 4;
    pub const NUMBER: usize = 24;
    pub const DATA: usize = 36;
}

/// Where the LOB index logs an entry, and offsets in the entry's data.
mod leaf {
    pub const INSERTED_KEY_FIELD: usize = 3;
    pub const INSERTED_DATA_FIELD: usize = 4;
    /// In the undo.
    pub const UPDATED_KEY_FIELD: usize = 5;
    pub const UPDATED_DATA_FIELD: usize = 3;
    /// The one entry of a new leaf block has its data before its key.
    pub const NEW_ENTRY_FIELD: usize = 4;
    pub const NEW_ENTRY_DATA: usize = 2;
    pub const NEW_ENTRY_KEY: usize = 34;

    /// Only the entry for page 0 has these. The others are all addresses.
    pub const FULL_PAGES: usize = 4;
    pub const LAST_PAGE_BYTES: usize = 8;
    pub const FIRST_ADDRESSES: usize = 16;
}

/// The fields of an 11.17, its types, and offsets in the body of each.
mod marker {
    pub const TYPE_FIELD: usize = 2;
    pub const BODY_FIELD: usize = 3;

    pub const START: u8 = 1;
    pub const START_OPERATION: usize = 0;
    pub const START_XID: usize = 4;
    pub const START_ID: usize = 12;
    pub const START_COLUMN: usize = 22;
    pub const START_OFFSET: usize = 24;
    pub const START_AMOUNT: usize = 32;
    pub const START_OBJECT: usize = 36;

    pub const END: u8 = 3;
    pub const END_XID: usize = 0;
    pub const END_OBJECT: usize = 8;
    pub const END_SIZE: usize = 12;
    pub const END_COLUMN: usize = 34;

    /// Operations. Any other is a write.
    pub const TRIM: u8 = 0x66;
    pub const OTHER_TRIM: u8 = 0x67;
    pub const ERASE: u8 = 0x68;
}

/// A SecureFile vector has a KDLI header, then items: fields that start with their type. Here is each type, followed
/// by its offsets.
mod kdli {
    pub const HEADER_BLOCK: usize = 8;

    pub const INFO: u8 = 1;
    pub const INFO_ID: usize = 1;

    /// In a whole block, the data is the next field.
    pub const DATA_HEADER: u8 = 4;
    pub const DATA_HEADER_ID: usize = 12;

    pub const ZERO: u8 = 5;
    pub const ZERO_OFFSET: usize = 2;
    pub const ZERO_LENGTH: usize = 4;

    pub const WRITE: u8 = 6;
    pub const WRITE_OFFSET: usize = 2;
    pub const WRITE_LENGTH: usize = 6;
    pub const WRITE_DATA: usize = 8;

    pub const MAP: u8 = 7;
    pub const WIDE_MAP: u8 = 8;
    pub const MAP_COUNT: usize = 4;
    pub const MAP_EXTENTS: usize = 8;

    pub const SUPPLEMENT: u8 = 9;
    pub const SUPPLEMENT_XID: usize = 4;

    pub const DIRECT_WRITE: u8 = 11;
    pub const DIRECT_WRITE_BLOCK_SIZE: usize = 4;
    pub const DIRECT_WRITE_XID: usize = 16;
    pub const DIRECT_WRITE_DATA_OBJECT: usize = 24;

    pub const LOB_HEADER: u8 = 12;
    pub const LOB_HEADER_MAP_BLOCKS: usize = 64;

    pub const MAP_ADDITION: u8 = 13;
    pub const MAP_ADDITION_FIRST: usize = 8;
    pub const MAP_ADDITION_EXTENTS: usize = 12;

    pub const EXTENT_BLOCKS: usize = 2;
    pub const EXTENT_ADDRESS: usize = 4;
    pub const EXTENT_BYTES: usize = 8;
    pub const WIDE_EXTENT_BYTES: usize = 16;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LobOperation {
    Write,
    Trim,
    Erase,
}

/// One thing that a vector says about a LOB.
pub enum Fact<'a> {
    /// `page` is a BasicFile's page number. `whole` drops what the block held before.
    Data {
        block: u32,
        id: Option<LobId>,
        page: Option<u32>,
        at: u16,
        data: &'a [u8],
        whole: bool,
    },
    Zeros {
        block: u32,
        at: u16,
        length: u16,
    },
    /// The size of a SecureFile's blocks.
    BlockSize {
        id: LobId,
        bytes: u32,
    },
    /// An entry of the LOB index.
    Leaf {
        id: LobId,
        first_page: u32,
        data: [u8; 32],
    },
    /// Extents of a map block, from the `first` on.
    Extents {
        block: u32,
        first: usize,
        extents: Vec<(u32, u16)>,
    },
    /// The map blocks that follow a LOB's first.
    MapBlocks {
        block: u32,
        more: Vec<u32>,
    },
    /// Offset and amount are in the LOB's own units; the amount is 0 if it is not known yet.
    Operation {
        id: LobId,
        column: u16,
        operation: LobOperation,
        offset: u32,
        amount: u32,
    },
    /// The end of the latest operation on a column.
    Done {
        column: u16,
        size: u32,
    },
}

/// The LOB of a page or of a new index leaf.
pub fn id_of_loose(vector: &Vector<'_>) -> Option<LobId> {
    let mut found = None;
    let read = read_facts((vector, None), &mut |fact| match fact {
        Fact::Data { id, .. } => found = id,
        Fact::Leaf { id, .. } => found = Some(id),
        _ => {}
    });
    read.ok().and(found)
}

/// The transaction and segment of a SecureFile block that is written without undo.
pub fn owner_of_block(vector: &Vector<'_>) -> Parsed<Option<(Xid, u32)>> {
    for item in vector.fields().skip(if vector.opcode() == SECUREFILE_BLOCK { 1 } else { 2 }) {
        match item.data.first().copied() {
            Some(kdli::DIRECT_WRITE) => {
                return Ok(Some((Xid::read(item, kdli::DIRECT_WRITE_XID)?, item.u32(kdli::DIRECT_WRITE_DATA_OBJECT)?)));
            }
            Some(kdli::SUPPLEMENT) => return Ok(Some((Xid::read(item, kdli::SUPPLEMENT_XID)?, vector.data_object()))),
            Some(kdli::DATA_HEADER) if vector.opcode() == SECUREFILE_BLOCK => break,
            _ => {}
        }
    }
    Ok(None)
}

/// The transaction and table of a marker that starts or ends an operation.
pub fn owner_of_marker(vector: &Vector<'_>) -> Option<(Xid, u32)> {
    let (xid, object) = match vector.field(marker::TYPE_FIELD).ok()?.u8(0).ok()? {
        marker::START => (marker::START_XID, marker::START_OBJECT),
        marker::END => (marker::END_XID, marker::END_OBJECT),
        _ => return None,
    };
    let body = vector.field(marker::BODY_FIELD).ok()?;
    Xid::read(body, xid).ok().zip(body.u32(object).ok())
}

/// `vectors` are an undo and its redo, or one vector that has no undo.
pub fn read_facts<'a>(vectors: (&Vector<'a>, Option<&Vector<'a>>), add: &mut dyn FnMut(Fact<'a>)) -> Parsed<()> {
    let vector = vectors.1.unwrap_or(vectors.0);
    let mut add_leaf = |key: Parsed<&[u8]>, data: Parsed<[u8; 32]>| {
        // A key is the id and the first page, each after its length.
        // The same index also lists free space, under keys of another shape.
        if let (Ok([0x0A, id @ .., 4, a, b, c, d]), Ok(data)) = (key, data)
            && let Ok(id) = LobId::try_from(id)
        {
            add(Fact::Leaf { id, first_page: u32::from_be_bytes([*a, *b, *c, *d]), data });
        }
    };
    let bytes = |vector: &Vector<'a>, number| vector.field(number).map(|field| field.data);
    let array = |number, at| vector.field(number).and_then(|field| field.array(at));
    match vector.opcode() {
        INDEX_INSERT => add_leaf(bytes(vector, leaf::INSERTED_KEY_FIELD), array(leaf::INSERTED_DATA_FIELD, 0)),
        INDEX_UPDATE => add_leaf(bytes(vectors.0, leaf::UPDATED_KEY_FIELD), array(leaf::UPDATED_DATA_FIELD, 0)),
        NEW_INDEX_LEAF => {
            let key =
                bytes(vector, leaf::NEW_ENTRY_FIELD).map(|entry| entry.get(leaf::NEW_ENTRY_KEY..).unwrap_or_default());
            add_leaf(key, array(leaf::NEW_ENTRY_FIELD, leaf::NEW_ENTRY_DATA));
        }
        BLOCK_IMAGE => {
            let page = vector.field(1)?;
            let id = Some(page.array(page::ID)?);
            let data = page.data.get(page::DATA..).ok_or(TOO_SHORT)?;
            add(Fact::Data {
                block: vector.block(),
                id,
                page: Some(page.u32(page::NUMBER)?),
                at: 0,
                data,
                whole: true,
            });
        }
        SECUREFILE_BLOCK | SECUREFILE_CHANGE => read_items(vector, add)?,
        LOB_MARKER if vector.field(marker::TYPE_FIELD)?.u8(0)? == marker::END => {
            let body = vector.field(marker::BODY_FIELD)?;
            // It can stop short of both, which only narrow a write down.
            if let (Ok(column), Ok(size)) = (body.u16(marker::END_COLUMN), body.u32(marker::END_SIZE)) {
                add(Fact::Done { column, size });
            }
        }
        LOB_MARKER => {
            let body = vector.field(marker::BODY_FIELD)?;
            let operation = match body.u8(marker::START_OPERATION)? {
                marker::TRIM | marker::OTHER_TRIM => LobOperation::Trim,
                marker::ERASE => LobOperation::Erase,
                _ => LobOperation::Write,
            };
            add(Fact::Operation {
                id: body.array(marker::START_ID)?,
                column: body.u16(marker::START_COLUMN)?,
                operation,
                offset: body.u32(marker::START_OFFSET)?,
                amount: body.u32(marker::START_AMOUNT)?,
            });
        }
        _ => {}
    }
    Ok(())
}

fn read_items<'a>(vector: &Vector<'a>, add: &mut dyn FnMut(Fact<'a>)) -> Parsed<()> {
    let is_image = vector.opcode() == SECUREFILE_BLOCK;
    let mut fields = vector.fields();
    if !is_image {
        fields.required()?;
    }
    let block = fields.required()?.u32(kdli::HEADER_BLOCK)?;
    let mut id = None;
    let mut block_size = None;
    while let Some(item) = fields.next() {
        match item.data.first().copied() {
            Some(kdli::INFO) => id = Some(item.array(kdli::INFO_ID)?),
            Some(kdli::DIRECT_WRITE) => block_size = item.u32(kdli::DIRECT_WRITE_BLOCK_SIZE).ok(),
            Some(kdli::DATA_HEADER) => {
                id = Some(item.array(kdli::DATA_HEADER_ID)?);
                if is_image {
                    add(Fact::Data { block, id, page: None, at: 0, data: fields.required()?.data, whole: true });
                }
            }
            Some(kdli::ZERO) => {
                add(Fact::Zeros { block, at: item.u16(kdli::ZERO_OFFSET)?, length: item.u16(kdli::ZERO_LENGTH)? })
            }
            Some(kdli::WRITE) => {
                let data = item.slice(kdli::WRITE_DATA, item.u16(kdli::WRITE_LENGTH)?.into())?;
                add(Fact::Data { block, id, page: None, at: item.u16(kdli::WRITE_OFFSET)?, data, whole: false });
            }
            Some(kind @ (kdli::MAP | kdli::WIDE_MAP)) => {
                let entry_bytes = if kind == kdli::MAP { kdli::EXTENT_BYTES } else { kdli::WIDE_EXTENT_BYTES };
                add(Fact::Extents { block, first: 0, extents: extents(item, kdli::MAP_EXTENTS, entry_bytes)? });
            }
            Some(kdli::MAP_ADDITION) => {
                let first = item.u32(kdli::MAP_ADDITION_FIRST)? as usize;
                add(Fact::Extents {
                    block,
                    first,
                    extents: extents(item, kdli::MAP_ADDITION_EXTENTS, kdli::EXTENT_BYTES)?,
                });
            }
            Some(kdli::LOB_HEADER) => {
                let more: Parsed<Vec<u32>> =
                    (0..4).map(|index| item.u32(kdli::LOB_HEADER_MAP_BLOCKS + 4 * index)).collect();
                add(Fact::MapBlocks { block, more: more?.into_iter().filter(|block| *block != 0).collect() });
            }
            _ => {}
        }
    }
    if let Some((id, bytes)) = id.zip(block_size) {
        add(Fact::BlockSize { id, bytes });
    }
    Ok(())
}

fn extents(item: Bytes<'_>, start: usize, entry_bytes: usize) -> Parsed<Vec<(u32, u16)>> {
    let entries = item.slice(start, item.u32(kdli::MAP_COUNT)? as usize * entry_bytes)?.chunks_exact(entry_bytes);
    let extent = |entry: Bytes<'_>| Ok((entry.u32(kdli::EXTENT_ADDRESS)?, entry.u16(kdli::EXTENT_BLOCKS)?));
    entries.map(|entry| extent(item.order.of(entry))).collect()
}

/// The size that the index entry of page 0 gives: full pages, and bytes after them.
pub fn size_in_leaf(data: &[u8; 32]) -> Parsed<(u32, u16)> {
    let data = Order::Big.of(data);
    Ok((data.u32(leaf::FULL_PAGES)?, data.u16(leaf::LAST_PAGE_BYTES)?))
}

/// The addresses of the pages that an index entry lists.
pub fn addresses_in_leaf(data: &[u8; 32], first_page: u32) -> impl Iterator<Item = u32> {
    let addresses = data[if first_page == 0 { leaf::FIRST_ADDRESSES } else { 0 }..].as_chunks().0.iter();
    addresses.map(|address| u32::from_be_bytes(*address)).take_while(|address| *address != 0)
}
