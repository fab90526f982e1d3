//! Vector 19.1, which holds a whole block that was written past the buffer cache.

use super::{
    Parsed,
    bytes::{Bytes, TOO_SHORT},
    vector::Vector,
};

/// The block, less its cache header and its tail, and the block's type.
const BLOCK_FIELD: usize = 1;
const TYPE_FIELD: usize = 2;
/// The type of a table's or an index's block. Any other is a LOB's page.
const DATA_BLOCK: u8 = 6;

/// Offsets in the transaction header of a table's or an index's block, and their values.
mod ktbbh {
    pub const KIND: usize = 0;
    pub const DATA_OBJECT: usize = 4;
    pub const ITL_COUNT: usize = 16;
    pub const FLAGS: usize = 18;
    pub const ITLS: usize = 24;
    pub const ITL_BYTES: usize = 24;

    pub const TABLE: u8 = 1;
    /// A flag: this many more bytes lie before the data header.
    pub const EXTENDED: u8 = 0x20;
    pub const EXTENSION_BYTES: usize = 8;
}

const PAGE_DATA_OBJECT: usize = 0;

/// What an image is of, with the data object id of its segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Content {
    Table(u32),
    Index(u32),
    LobPage(u32),
}

pub fn content(vector: &Vector<'_>) -> Parsed<Content> {
    let block = vector.field(BLOCK_FIELD)?;
    Ok(if vector.field(TYPE_FIELD)?.u8(0)? != DATA_BLOCK {
        Content::LobPage(block.u32(PAGE_DATA_OBJECT)?)
    } else if block.u8(ktbbh::KIND)? == ktbbh::TABLE {
        Content::Table(block.u32(ktbbh::DATA_OBJECT)?)
    } else {
        Content::Index(vector.data_object())
    })
}

/// The data object id of a table's block, and its bytes from the data header on.
pub fn table_block<'a>(vector: &Vector<'a>) -> Parsed<(u32, Bytes<'a>)> {
    let block = vector.field(BLOCK_FIELD)?;
    let itl_count = usize::from(block.u16(ktbbh::ITL_COUNT)? & 0xFF);
    let extension = if block.u8(ktbbh::FLAGS)? & ktbbh::EXTENDED == 0 { 0 } else { ktbbh::EXTENSION_BYTES };
    let data = block.data.get(ktbbh::ITLS + ktbbh::ITL_BYTES * itl_count + extension..).ok_or(TOO_SHORT)?;
    Ok((block.u32(ktbbh::DATA_OBJECT)?, block.order.of(data)))
}
