//! Whole rows as a block stores them, which is how array operations and direct-path loads log them.

use super::{
    chain::StoredPiece,
    change::{Cell, RowChange},
    compressed, flag,
};
use crate::{
    lcr::Operation,
    oracle::{
        dictionary::Table,
        redo::{
            Flaw, Parsed,
            bytes::{Bytes, TOO_SHORT},
            image,
            vector::Vector,
        },
        value::RowId,
    },
};

/// Length bytes that stand for NULL, and for a length in the next two bytes.
const NULL: u8 = 0xFF;
const LONG: u8 = 0xFE;

/// Offsets in a stored row. With ROWDEPENDENCIES, its SCN comes before the columns.
pub(super) mod stored_row {
    pub const FLAGS: usize = 0;
    pub const COLUMN_COUNT: usize = 2;
    pub const COLUMNS: usize = 3;
}

/// Offsets in a block's data header.
mod data_header {
    pub const FLAGS: usize = 0;
    pub const TABLE_COUNT: usize = 1;
    pub const ROW_COUNT: usize = 2;
    /// In a block of one table.
    pub const ROW_OFFSETS: usize = 18;

    /// A flag.
    pub const COMPRESSED: u8 = 0x40;
}

/// Positions have room for no more, and no block holds as many.
const MAX_ROWS: usize = 4095;

/// Takes a length and that many bytes.
#[inline]
pub fn take_column<'a>(bytes: &mut Bytes<'a>) -> Parsed<&'a [u8]> {
    let (start, length) = match bytes.u8(0)? {
        NULL => (1, 0),
        LONG => (3, bytes.u16(1)?.into()),
        length => (1, length.into()),
    };
    let value = bytes.slice(start, length)?;
    bytes.data = &bytes.data[start + length..];
    Ok(value)
}

pub const COMPRESSED_BLOCK: Flaw =
    Flaw("a direct-path load wrote a compressed or clustered block, which redo does not explain");
const COMPRESSED_ROW: Flaw = Flaw("an array operation has a compressed row, which redo does not explain");
const CHAINED_ROW: Flaw = Flaw(
    "an array operation has a chained row, or it or a direct-path load a clustered one, whose layout is not known",
);

pub enum Directory<'a> {
    /// A slot and a size for each row; the rows follow each other.
    Array { slots: &'a [u8], sizes: &'a [u8], is_compressed: bool },
    /// An offset for each slot.
    Block { offsets: &'a [u8] },
}

/// What reading a row gave.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PackedRow {
    Decoded,
    /// A lock, or a slot of a block that holds no row.
    NoChange,
    /// It is stored in a way that is known not to be readable.
    Unsupported(Flaw),
}

pub struct PackedRows<'a> {
    operation: Operation,
    block: RowId,
    directory: Directory<'a>,
    rows: Bytes<'a>,
    scn_bytes: usize,
    next: u16,
}

impl<'a> PackedRows<'a> {
    pub fn array(
        operation: Operation,
        block: RowId,
        directory: Directory<'a>,
        rows: Bytes<'a>,
        scn_bytes: usize,
    ) -> Self {
        Self { operation, block, directory, rows, scn_bytes, next: 0 }
    }

    /// How many slots the table's block in a 19.1 has.
    pub fn count_in_image(vector: &Vector<'_>) -> Parsed<u16> {
        image::table_block(vector)?.1.u16(data_header::ROW_COUNT)
    }

    /// The rows of such a 19.1.
    pub fn image(vector: &Vector<'a>, has_row_scn: bool) -> Parsed<Self> {
        let (data_object, rows) = image::table_block(vector)?;
        let count = usize::from(rows.u16(data_header::ROW_COUNT)?);
        let is_compressed = rows.u8(data_header::FLAGS)? & data_header::COMPRESSED != 0;
        if count > 0 && (is_compressed || rows.u8(data_header::TABLE_COUNT)? != 1 || count > MAX_ROWS) {
            return Err(COMPRESSED_BLOCK);
        }
        let block = RowId { data_object, block: vector.block(), slot: 0 };
        let directory = Directory::Block { offsets: rows.slice(data_header::ROW_OFFSETS, 2 * count)? };
        let scn_bytes = if has_row_scn { vector.layout.row_scn_bytes() } else { 0 };
        Ok(Self { operation: Operation::Insert, block, directory, rows, scn_bytes, next: 0 })
    }

    /// The piece in a slot of a block, if it is one of several of its row.
    pub fn chained_piece(&self, slot: u16) -> Parsed<Option<StoredPiece<'a>>> {
        let Directory::Block { offsets } = self.directory else { return Ok(None) };
        let Ok(offset) = self.rows.order.of(offsets).u16(2 * usize::from(slot)) else { return Ok(None) };
        let bytes = self.rows.order.of(self.rows.data.get(offset.into()..).ok_or(TOO_SHORT)?);
        let flags = bytes.u8(stored_row::FLAGS)?;
        let is_other = flags & (flag::DELETED | flag::CLUSTERED | flag::CLUSTER_KEY) != 0;
        let address = RowId { slot, ..self.block };
        Ok((!is_other && flags & flag::WHOLE != flag::WHOLE).then_some(StoredPiece { address, flags, bytes }))
    }

    /// Reads the next row into `change`, and returns its number within the vector too.
    pub fn read(&mut self, change: &mut RowChange<'a>, table: &Table) -> Parsed<Option<(u16, PackedRow)>> {
        let number = self.next;
        let Some((slot, mut row)) = self.locate_next()? else { return Ok(None) };
        let flags = row.u8(stored_row::FLAGS)?;
        if flags & flag::DELETED != 0 && matches!(self.directory, Directory::Block { .. }) {
            return Ok(Some((number, PackedRow::NoChange)));
        } else if flags & (flag::WHOLE | flag::CLUSTERED | flag::CLUSTER_KEY) != flag::WHOLE {
            return Ok(Some((number, PackedRow::Unsupported(CHAINED_ROW))));
        }
        let count = u16::from(row.u8(stored_row::COLUMN_COUNT)?);
        row.data = row.data.get(stored_row::COLUMNS + self.scn_bytes..).ok_or(TOO_SHORT)?;
        change.clear();
        change.operation = self.operation;
        change.row_id = RowId { slot, ..self.block };
        change.pieces = 1;
        let image = if self.operation == Operation::Insert { &mut change.new } else { &mut change.old };
        image.end = Some(count + 1);
        let entries = row.data;
        let read = (1..=count).try_for_each(|column| {
            // NULL has a length byte of its own, so no plain column has 0. A compressed row's first symbol has.
            let is_symbol = row.data.first() == Some(&0) && matches!(self.directory, Directory::Array { .. });
            image.cells.push(Cell::new(column, take_column(&mut row)?));
            if is_symbol { Err(COMPRESSED_ROW) } else { Ok(()) }
        });
        let is_plain = match self.directory {
            Directory::Block { .. } => read.map(|()| true)?,
            Directory::Array { is_compressed, .. } => {
                let is_parsed = read.is_ok() && row.data.is_empty();
                is_parsed && !is_compressed && !compressed::is_disguised(entries, &image.cells, table)
            }
        };
        Ok(Some((number, if is_plain { PackedRow::Decoded } else { PackedRow::Unsupported(COMPRESSED_ROW) })))
    }

    /// The slot of the next row, and the bytes from its start on.
    #[inline]
    fn locate_next(&mut self) -> Parsed<Option<(u16, Bytes<'a>)>> {
        let order = self.rows.order;
        let at = 2 * usize::from(self.next);
        let (slot, row) = match self.directory {
            Directory::Array { slots, .. } | Directory::Block { offsets: slots } if at >= slots.len() => {
                return Ok(None);
            }
            Directory::Array { slots, sizes, .. } => {
                let size = usize::from(order.of(sizes).u16(at)?);
                (order.of(slots).u16(at)?, self.rows.data.split_off(..size))
            }
            Directory::Block { offsets } => (self.next, self.rows.data.get(order.of(offsets).u16(at)?.into()..)),
        };
        self.next += 1;
        Ok(Some((slot, order.of(row.ok_or(TOO_SHORT)?))))
    }
}
