//! Whole rows as a block stores them, which is how array operations and direct-path loads log them.

use super::{
    change::{Cell, RowChange},
    flag,
};
use crate::{
    lcr::Operation,
    oracle::{
        redo::{
            Flaw, Parsed,
            bytes::{Bytes, TOO_SHORT},
            image,
            vector::Vector,
        },
        value::RowId,
    },
};

const WHOLE: u8 = flag::HEAD | flag::FIRST | flag::LAST;

/// Length bytes that stand for NULL, and for a length in the next two bytes.
const NULL: u8 = 0xFF;
const LONG: u8 = 0xFE;

/// Offsets in a stored row. With ROWDEPENDENCIES, its SCN comes before the columns.
mod stored_row {
    pub const FLAGS: usize = 0;
    pub const COLUMN_COUNT: usize = 2;
    pub const COLUMNS: usize = 3;
}

/// Offsets in a block's data header.
mod data_header {
    pub const TABLE_COUNT: usize = 1;
    pub const ROW_COUNT: usize = 2;
    /// In a block of one table.
    pub const ROW_OFFSETS: usize = 18;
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

enum Directory<'a> {
    /// A slot and a size for each row; the rows follow each other.
    Array { slots: &'a [u8], sizes: &'a [u8] },
    /// An offset for each slot.
    Block { offsets: &'a [u8] },
}

pub struct PackedRows<'a> {
    pub operation: Operation,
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
        slots: &'a [u8],
        sizes: &'a [u8],
        rows: Bytes<'a>,
        scn_bytes: usize,
    ) -> Self {
        Self { operation, block, directory: Directory::Array { slots, sizes }, rows, scn_bytes, next: 0 }
    }

    /// The rows of a 19.1 that holds a table's block.
    pub fn image(vector: &Vector<'a>, has_row_scn: bool) -> Parsed<Self> {
        let (data_object, rows) = image::table_block(vector)?;
        let count = usize::from(rows.u16(data_header::ROW_COUNT)?);
        if count > 0 && (rows.u8(data_header::TABLE_COUNT)? != 1 || count > MAX_ROWS) {
            return Err(Flaw("a direct-path load wrote a compressed or clustered block, which redo does not explain"));
        }
        let block = RowId { data_object, block: vector.block(), slot: 0 };
        let directory = Directory::Block { offsets: rows.slice(data_header::ROW_OFFSETS, 2 * count)? };
        let scn_bytes = if has_row_scn { vector.layout.row_scn_bytes() } else { 0 };
        Ok(Self { operation: Operation::Insert, block, directory, rows, scn_bytes, next: 0 })
    }

    /// Makes `change` the next row, and returns its number within the vector.
    pub fn read(&mut self, change: &mut RowChange<'a>) -> Parsed<Option<u16>> {
        let order = self.rows.order;
        loop {
            let number = self.next;
            let at = 2 * usize::from(number);
            let (slot, mut row) = match self.directory {
                Directory::Array { slots, .. } | Directory::Block { offsets: slots } if at >= slots.len() => {
                    return Ok(None);
                }
                Directory::Array { slots, sizes } => {
                    let size = order.of(sizes).u16(at)?.into();
                    let (row, rest) = self.rows.data.split_at_checked(size).ok_or(TOO_SHORT)?;
                    self.rows.data = rest;
                    (order.of(slots).u16(at)?, order.of(row))
                }
                Directory::Block { offsets } => {
                    let row = self.rows.data.get(order.of(offsets).u16(at)?.into()..).ok_or(TOO_SHORT)?;
                    (number, order.of(row))
                }
            };
            self.next += 1;
            let flags = row.u8(stored_row::FLAGS)?;
            if flags & flag::DELETED != 0 && matches!(self.directory, Directory::Block { .. }) {
                continue;
            } else if flags & (WHOLE | flag::CLUSTERED | flag::CLUSTER_KEY) != WHOLE {
                return Err(Flaw(
                    "an array operation or direct-path load has a chained or clustered row, whose layout is not known",
                ));
            }
            let count = u16::from(row.u8(stored_row::COLUMN_COUNT)?);
            row.data = row.data.get(stored_row::COLUMNS + self.scn_bytes..).ok_or(TOO_SHORT)?;
            change.clear();
            change.operation = self.operation;
            change.row_id = RowId { slot, ..self.block };
            change.pieces = 1;
            let image = if self.operation == Operation::Insert { &mut change.new } else { &mut change.old };
            for column in 1..=count {
                image.cells.push(Cell::new(column, take_column(&mut row)?));
            }
            image.end = Some(count + 1);
            if matches!(self.directory, Directory::Array { .. }) && !row.data.is_empty() {
                return Err(Flaw("a row of an array operation is longer than its columns"));
            }
            return Ok(Some(number));
        }
    }
}
