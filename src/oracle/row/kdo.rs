//! The KDO of a row vector or of its undo: what is done to which row, and the columns that follow it.

use super::{
    change::{self, Cell, Image},
    flag,
    packed::take_column,
};
use crate::oracle::redo::{Flaw, Parsed, bytes::Bytes, opcode::row, vector::Fields};

/// Offsets that every KDO has, and their bits.
mod common {
    pub const BLOCK: usize = 0;
    pub const OPERATION: usize = 10;
    pub const MODE: usize = 11;
    /// Only where there are columns.
    pub const PIECE_FLAGS: usize = 16;

    /// Of the operation.
    pub const CODE: u8 = 0x1F;
    pub const ROW_DEPENDENCIES: u8 = 0x40;
    /// Of the mode.
    pub const COMPRESSED: u8 = 0x08;
    pub const PACKED: u8 = 0x80;
}

/// Offsets for an insert or an overwrite, which log a whole piece.
mod whole {
    pub const COLUMN_COUNT: usize = 18;
    pub const NEXT_BLOCK: usize = 28;
    pub const NEXT_SLOT: usize = 32;
    pub const STORED_SIZE: usize = 40;
    pub const SLOT: usize = 42;
    pub const NULLS: usize = 45;
}

/// Offsets for an update, which logs a list of columns.
mod listed {
    pub const SLOT: usize = 20;
    pub const STORED_COUNT: usize = 22;
    pub const LISTED_COUNT: usize = 23;
    pub const NULLS: usize = 26;
}

/// Offsets for an array insert or delete.
mod array {
    pub const ROW_COUNT: usize = 18;
    pub const SLOTS: usize = 20;
}

const DELETE_OR_LOCK_SLOT: usize = 16;
const FORWARD_NEXT_BLOCK: usize = 16;
const FORWARD_NEXT_SLOT: usize = 20;
const FORWARD_SLOT: usize = 24;
/// The least that a supplemental header has.
pub const SUPPLEMENT_BYTES: usize = 20;

/// A block and a slot.
pub type Address = (u32, u16);

/// A piece's place in its row.
#[derive(Clone, Copy)]
pub struct Link {
    pub own: Address,
    /// `None` unless the operation logs it.
    pub next: Option<Address>,
}

/// The field that says what is done to which row.
#[derive(Clone, Copy)]
pub struct Kdo<'a> {
    bytes: Bytes<'a>,
    /// A whole word, as `Order` is.
    code: usize,
    /// The fields after it.
    pub data: Fields<'a>,
}

impl<'a> Kdo<'a> {
    #[inline(always)]
    pub fn parse(mut fields: Fields<'a>) -> Parsed<Self> {
        fields.required()?;
        let bytes = fields.required()?;
        Ok(Self { bytes, code: usize::from(bytes.u8(common::OPERATION)? & common::CODE), data: fields })
    }

    /// Stands in for the redo of an undo that has none.
    #[inline(always)]
    pub fn without_columns(self) -> Self {
        Self { code: row::SUPPLEMENT.into(), ..self }
    }

    /// One of [`row`].
    #[inline(always)]
    pub fn code(&self) -> u8 {
        self.code as u8
    }

    #[inline(always)]
    pub fn block(&self) -> Parsed<u32> {
        self.bytes.u32(common::BLOCK)
    }

    /// The slot of each row of an array operation, in two bytes.
    pub fn array_slots(&self) -> Parsed<&'a [u8]> {
        self.bytes.slice(array::SLOTS, 2 * usize::from(self.bytes.u8(array::ROW_COUNT)?))
    }

    #[inline(always)]
    pub fn address(&self) -> Parsed<(u32, u16)> {
        let slot = match self.code() {
            row::INSERT | row::OVERWRITE => self.bytes.u16(whole::SLOT)?,
            row::UPDATE => self.bytes.u16(listed::SLOT)?,
            row::DELETE | row::LOCK => self.bytes.u16(DELETE_OR_LOCK_SLOT)?,
            row::FORWARD => self.bytes.u16(FORWARD_SLOT)?,
            _ => 0,
        };
        Ok((self.block()?, slot))
    }

    pub fn link(&self) -> Parsed<Link> {
        let next = match self.code() {
            row::INSERT | row::OVERWRITE => {
                Some((self.bytes.u32(whole::NEXT_BLOCK)?, self.bytes.u16(whole::NEXT_SLOT)?))
            }
            row::FORWARD => Some((self.bytes.u32(FORWARD_NEXT_BLOCK)?, self.bytes.u16(FORWARD_NEXT_SLOT)?)),
            _ => None,
        };
        Ok(Link { own: self.address()?, next })
    }

    #[inline(always)]
    pub fn flags(&self) -> u8 {
        match self.code() {
            row::INSERT | row::OVERWRITE | row::UPDATE => self.bytes.u8(common::PIECE_FLAGS).unwrap_or(0),
            _ => 0,
        }
    }

    pub fn has_row_scn(&self) -> bool {
        self.bytes.u8(common::OPERATION).is_ok_and(|byte| byte & common::ROW_DEPENDENCIES != 0)
    }

    pub fn is_marked_compressed(&self) -> bool {
        self.bytes.u8(common::MODE).is_ok_and(|mode| mode & common::COMPRESSED != 0)
    }

    /// Adds the columns to `image`, numbered within the piece, and leaves `data` after them.
    #[inline(always)]
    pub fn read_columns(&mut self, image: &mut Image<'a>) -> Parsed<Columns> {
        match self.code() {
            row::INSERT | row::OVERWRITE => self.read_whole(image, 0),
            row::UPDATE => self.read_listed(image, 0),
            row::DELETE | row::LOCK | row::FORWARD | row::SUPPLEMENT => Ok(Columns::default()),
            _ => Err(Flaw("its row operation is not one that Tailrace knows")),
        }
    }

    /// As [`Self::read_columns`] and [`Self::place`] for an insert, if its piece is a whole row and is not compressed.
    #[inline(always)]
    pub fn read_plain_whole(&mut self, image: &mut Image<'a>) -> Option<()> {
        self.check_whole_row()?;
        image.end = Some(self.read_whole(image, 1).ok()?.stored? + 1);
        Some(())
    }

    /// The same for an update. Returns the SEGCOL# of the first column that it lists.
    #[inline(always)]
    pub fn read_plain_listed(&mut self, image: &mut Image<'a>) -> Option<u16> {
        self.check_whole_row()?;
        let columns = self.read_listed(image, 1).ok()?;
        image.end = Some(columns.stored? + 1);
        columns.first?.checked_add(1)
    }

    #[inline(always)]
    fn check_whole_row(&self) -> Option<()> {
        (self.bytes.u8(common::PIECE_FLAGS) == Ok(flag::WHOLE)).then_some(())
    }

    /// Here and below, the piece's first column gets the number `base`.
    #[inline(always)]
    fn read_whole(&mut self, image: &mut Image<'a>, base: u16) -> Parsed<Columns> {
        let count = self.bytes.u8(whole::COLUMN_COUNT)?;
        let size = usize::from(self.bytes.u16(whole::STORED_SIZE)?);
        // No column is as long as the piece that stores it, so such a field is the image of a compressed piece.
        if size > 0 && self.data.next_length() == Some(size) {
            self.data.next();
            // The head of a migrated row has an image too, with no column in it.
            if count > 0 {
                return Ok(Columns { compressed: true, ..Columns::default() });
            }
        }
        let nulls = self.bytes.slice(whole::NULLS, usize::from(count).div_ceil(8))?;
        let is_regular = marks_only_empty(nulls, &self.data, count.into());
        take_cells(
            &mut self.data,
            base..base + u16::from(count),
            is_regular,
            |place| is_set(nulls, place),
            &mut image.cells,
        )?;
        Ok(Columns { first: Some(0), stored: Some(count.into()), compressed: false })
    }

    #[inline(always)]
    fn read_listed(&mut self, image: &mut Image<'a>, base: u16) -> Parsed<Columns> {
        let stored = Some(self.bytes.u8(listed::STORED_COUNT)?.into());
        let count = usize::from(self.bytes.u8(listed::LISTED_COUNT)?);
        if count == 0 && self.data.next_length().is_none_or(|length| length >= SUPPLEMENT_BYTES) {
            return Ok(Columns { stored, ..Columns::default() });
        }
        let list = self.data.required()?;
        if self.bytes.u8(common::MODE)? & common::PACKED != 0 {
            let first = list.u16(0)?;
            let mut packed = self.data.required()?;
            for index in 0..count as u16 {
                image.cells.push(Cell::new(first.saturating_add(base + index), take_column(&mut packed)?));
            }
            return Ok(Columns { first: Some(first), stored, compressed: false });
        }
        // The list can be longer than the count, and the bitmap shorter.
        let nulls = self.bytes.data.get(listed::NULLS..).unwrap_or_default();
        let indexes = list.data.as_chunks().0;
        if indexes.len() < count {
            return Err(Flaw("an update lists fewer columns than it counts"));
        }
        let columns = indexes.iter().map(move |index| list.order.u16(*index).saturating_add(base));
        let is_regular = indexes.len() == count && marks_only_empty(nulls, &self.data, count);
        let is_null = |place| place >= count || is_set(nulls, place);
        take_cells(&mut self.data, columns, is_regular, is_null, &mut image.cells)?;
        Ok(Columns { first: list.u16(0).ok(), stored, compressed: false })
    }

    /// Numbers the cells by SEGCOL#, given that of the piece's first column, and marks split ones. For a row's last
    /// piece, returns the first SEGCOL# that the row does not store.
    #[inline(always)]
    pub fn place(&self, columns: &Columns, base: Option<u16>, cells: &mut [Cell<'a>]) -> Parsed<Option<u16>> {
        let Some(base) = base else { return if cells.is_empty() { Ok(None) } else { Err(UNPLACED) } };
        let flags = self.flags();
        if flags & (flag::CONTINUED | flag::CONTINUES) != 0 {
            let Link { own, next } = self.link()?;
            let link = change::link(own, next.unwrap_or_default());
            for cell in cells.iter_mut() {
                let is_first = cell.column == 0;
                let is_last = Some(cell.column.saturating_add(1)) == columns.stored;
                cell.split = flags & ((u8::from(is_first) * flag::CONTINUED) | (u8::from(is_last) * flag::CONTINUES));
                cell.link = link;
            }
        }
        cells.iter_mut().for_each(|cell| cell.column = cell.column.saturating_add(base));
        Ok(columns.stored.filter(|_| flags & flag::LAST != 0).map(|stored| base.saturating_add(stored)))
    }

    /// The SEGCOL# of the piece's first column, from that of the first one listed.
    #[inline(always)]
    pub fn base(&self, columns: &Columns, start: u16, cluster_columns: u16) -> Option<u16> {
        match columns.first {
            Some(first) if start > first => Some(start - first),
            _ if self.flags() & flag::FIRST != 0 && !columns.compressed => Some(cluster_columns + 1),
            _ => None,
        }
    }
}

const UNPLACED: Flaw = Flaw("the supplemental data does not say which columns the change has");

#[derive(Default)]
pub struct Columns {
    /// The index of the first one listed.
    first: Option<u16>,
    /// How many the piece has in this state.
    stored: Option<u16>,
    pub compressed: bool,
}

#[inline(always)]
fn is_set(bitmap: &[u8], bit: usize) -> bool {
    bitmap.get(bit / 8).is_some_and(|byte| byte & (1 << (bit % 8)) != 0)
}

/// Whether there are `count` fields, and those that the bitmap marks are empty.
#[inline(always)]
fn marks_only_empty(bitmap: &[u8], fields: &Fields<'_>, count: usize) -> bool {
    let Some(lengths) = fields.next_lengths(count) else { return false };
    for (first, byte) in (0..count).step_by(8).zip(bitmap) {
        let mut bits = u32::from(*byte) & ((1 << (count - first).min(8)) - 1);
        while bits != 0 {
            if lengths.get(first + bits.trailing_zeros() as usize) != Some(&[0, 0]) {
                return false;
            }
            bits &= bits - 1;
        }
    }
    true
}

/// Adds a cell for each of `columns`. A NULL usually has an empty field. If each has, the fields are `is_regular`, and
/// there is no need to ask `is_null`, whose answers cannot be predicted.
#[inline(always)]
pub fn take_cells<'a>(
    fields: &mut Fields<'a>,
    columns: impl ExactSizeIterator<Item = u16>,
    is_regular: bool,
    is_null: impl Fn(usize) -> bool,
    cells: &mut Vec<Cell<'a>>,
) -> Parsed<()> {
    if is_regular {
        let values = fields.take_many(columns.len());
        cells.extend(values.zip(columns).map(|(value, column)| Cell::new(column, value)));
        return Ok(());
    }
    for (place, column) in columns.enumerate() {
        let has_no_field = is_null(place) && fields.next_length() != Some(0);
        cells.push(Cell::new(column, if has_no_field { &[] } else { fields.required()?.data }));
    }
    Ok(())
}

/// The block and slot that a row vector, or the fields of its undo, are about.
#[inline(always)]
pub fn address(fields: Fields<'_>) -> Option<(u32, u16)> {
    Kdo::parse(fields).and_then(|kdo| kdo.address()).ok()
}

/// Whether a row vector has a part of a value that goes on in another piece.
pub fn splits_value(fields: Fields<'_>) -> bool {
    Kdo::parse(fields).is_ok_and(|kdo| kdo.flags() & (flag::CONTINUED | flag::CONTINUES) != 0)
}

/// How many rows an array insert or delete has.
pub fn array_rows(fields: Fields<'_>) -> Option<u8> {
    Kdo::parse(fields).and_then(|kdo| kdo.bytes.u8(array::ROW_COUNT)).ok()
}
