//! The vectors that carry LOB data, LOB index entries and LOB markers.

use super::LobId;
use crate::oracle::redo::{
    Parsed,
    bytes::{Bytes, Order, TOO_SHORT},
    transaction::Xid,
    vector::{Opcode, Vector},
};

pub const MARKER: Opcode = (11, 17);
pub const NEW_INDEX_LEAF: Opcode = (10, 8);
pub const SECUREFILE_CHANGE: Opcode = (26, 2);
pub const SECUREFILE_BLOCK: Opcode = (26, 6);

/// Types of marker.
const STARTS: u8 = 1;
const ENDS: u8 = 3;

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

/// The LOB segment of a 19.1 that holds a BasicFile's page.
pub fn segment_of_page(vector: &Vector<'_>) -> Parsed<Option<u32>> {
    if vector.field(2)?.u8(0)? == 6 { Ok(None) } else { vector.field(1)?.u32(0).map(Some) }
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
        match item.data.first() {
            Some(11) => return Ok(Some((Xid::read(item, 16)?, item.u32(24)?))),
            Some(9) => return Ok(Some((Xid::read(item, 4)?, vector.data_object()))),
            Some(4) if vector.opcode() == SECUREFILE_BLOCK => break,
            _ => {}
        }
    }
    Ok(None)
}

/// The transaction and table of a marker that starts or ends an operation.
pub fn owner_of_marker(vector: &Vector<'_>) -> Parsed<Option<(Xid, u32)>> {
    let (xid, object) = match vector.field(2)?.u8(0)? {
        STARTS => (4, 36),
        ENDS => (0, 8),
        _ => return Ok(None),
    };
    let body = vector.field(3)?;
    Ok(Some((Xid::read(body, xid)?, body.u32(object)?)))
}

/// `vectors` are an undo and its redo, or one vector that has no undo.
pub fn read_facts<'a>(vectors: (&Vector<'a>, Option<&Vector<'a>>), add: &mut dyn FnMut(Fact<'a>)) -> Parsed<()> {
    let vector = vectors.1.unwrap_or(vectors.0);
    let mut leaf = |key: Parsed<&[u8]>, data: Parsed<[u8; 32]>| {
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
        (10, 2) => leaf(bytes(vector, 3), array(4, 0)),
        (10, 18) => leaf(bytes(vectors.0, 5), array(3, 0)),
        NEW_INDEX_LEAF => leaf(bytes(vector, 4).map(|entry| entry.get(34..).unwrap_or_default()), array(4, 2)),
        (19, 1) => {
            let page = vector.field(1)?;
            let (id, data) = (Some(page.array(4)?), page.data.get(36..).ok_or(TOO_SHORT)?);
            add(Fact::Data { block: vector.block(), id, page: Some(page.u32(24)?), at: 0, data, whole: true });
        }
        SECUREFILE_BLOCK | SECUREFILE_CHANGE => read_items(vector, add)?,
        MARKER if vector.field(2)?.u8(0)? == ENDS => {
            add(Fact::Done { column: vector.field(3)?.u16(34)?, size: vector.field(3)?.u32(12)? });
        }
        MARKER => {
            let body = vector.field(3)?;
            let operation = match body.u8(0)? {
                0x66 | 0x67 => LobOperation::Trim,
                0x68 => LobOperation::Erase,
                _ => LobOperation::Write,
            };
            add(Fact::Operation {
                id: body.array(12)?,
                column: body.u16(22)?,
                operation,
                offset: body.u32(24)?,
                amount: body.u32(32)?,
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
    let (block, mut id) = (fields.required()?.u32(8)?, None);
    while let Some(item) = fields.next() {
        match item.data.first() {
            Some(1) => id = Some(item.array(1)?),
            Some(4) => {
                id = Some(item.array(12)?);
                let data = if is_image { fields.required()?.data } else { &[] };
                if is_image {
                    add(Fact::Data { block, id, page: None, at: 0, data, whole: true });
                }
            }
            Some(5) => add(Fact::Zeros { block, at: item.u16(2)?, length: item.u16(4)? }),
            Some(6) => {
                let data = item.slice(8, item.u16(6)?.into())?;
                add(Fact::Data { block, id, page: None, at: item.u16(2)?, data, whole: false });
            }
            Some(7) => add(Fact::Extents { block, first: 0, extents: extents(item, 8, 8)? }),
            Some(8) => add(Fact::Extents { block, first: 0, extents: extents(item, 8, 16)? }),
            Some(13) => add(Fact::Extents { block, first: item.u32(8)? as usize, extents: extents(item, 12, 8)? }),
            Some(12) => {
                let more: Parsed<Vec<u32>> = (0..4).map(|index| item.u32(64 + 4 * index)).collect();
                add(Fact::MapBlocks { block, more: more?.into_iter().filter(|block| *block != 0).collect() });
            }
            _ => {}
        }
    }
    Ok(())
}

fn extents(item: Bytes<'_>, start: usize, entry_bytes: usize) -> Parsed<Vec<(u32, u16)>> {
    let entries = item.slice(start, item.u32(4)? as usize * entry_bytes)?.chunks_exact(entry_bytes);
    entries.map(|entry| Ok((item.order.of(entry).u32(4)?, item.order.of(entry).u16(2)?))).collect()
}

/// The size that the index entry of page 0 gives: full pages, and bytes after them.
pub fn size_in_leaf(data: &[u8; 32]) -> Parsed<(u32, u16)> {
    Ok((Order::Big.of(data).u32(4)?, Order::Big.of(data).u16(8)?))
}
