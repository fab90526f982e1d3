//! A row of a direct-path load that is stored in several pieces: it has over 255 columns, or is larger than a block.
//!
//! After its column count, a piece has the address of its row's head if it has the first column and is not the head
//! itself, and then that of the next piece unless it is the last. Addresses are big-endian on every platform.

use std::ops::Range;

use super::{
    change::{Cell, RowChange},
    flag,
    packed::{stored_row, take_column},
};
use crate::{
    lcr::Operation,
    oracle::{
        redo::{
            Flaw, Parsed,
            bytes::{Bytes, Order, TOO_SHORT},
        },
        value::RowId,
    },
};

const ADDRESS_BYTES: usize = 6;
/// A row is held in memory while its pieces are joined.
const MAX_ROW_BYTES: usize = 64 << 20;
/// Oracle allows 4,096.
const MAX_COLUMNS: usize = 8191;

const MISMATCH: Flaw = Flaw("the pieces of a chained row of a direct-path load do not fit together");
const TOO_LARGE: Flaw = Flaw("a chained row of a direct-path load has over 64 MiB, the limit");

/// One piece, as its block holds it.
pub struct StoredPiece<'a> {
    pub address: RowId,
    pub(super) flags: u8,
    /// From its start to the end of the block.
    pub(super) bytes: Bytes<'a>,
}

impl StoredPiece<'_> {
    pub fn is_head(&self) -> bool {
        self.has(flag::HEAD)
    }

    fn has(&self, flag: u8) -> bool {
        self.flags & flag != 0
    }
}

/// The columns of the pieces that have been followed so far.
#[derive(Default)]
pub struct Chain {
    head: RowId,
    bytes: Vec<u8>,
    /// Of `bytes`.
    columns: Vec<Range<usize>>,
    has_first_column: bool,
    /// The last column goes on in the next piece.
    is_cut: bool,
}

impl Chain {
    /// Begins another row. Returns the address of its second piece.
    pub fn start(&mut self, head: &StoredPiece<'_>) -> Parsed<Option<RowId>> {
        self.head = head.address;
        self.bytes.clear();
        self.columns.clear();
        self.has_first_column = false;
        self.is_cut = false;
        self.add(head)
    }

    /// Returns the address of the piece that follows this one, unless it is the last.
    pub fn add(&mut self, piece: &StoredPiece<'_>) -> Parsed<Option<RowId>> {
        let count = piece.bytes.u8(stored_row::COLUMN_COUNT)?;
        let mut rest = piece.bytes;
        rest.data = &rest.data[stored_row::COLUMNS..];
        if piece.has(flag::FIRST) && !piece.is_head() && self.take_address(&mut rest)? != self.head {
            return Err(MISMATCH);
        }
        let next = if piece.has(flag::LAST) { None } else { Some(self.take_address(&mut rest)?) };

        // Only the head of a migrated row comes before the piece with the first column, and it has no column.
        let is_in_order = if piece.has(flag::FIRST) {
            !self.has_first_column
        } else {
            self.has_first_column || (count == 0 && next.is_some())
        };
        let cuts_nothing = piece.has(flag::CONTINUES) && (count == 0 || next.is_none());
        if !is_in_order || cuts_nothing || piece.has(flag::CONTINUED) != self.is_cut {
            return Err(MISMATCH);
        }
        self.has_first_column |= piece.has(flag::FIRST);
        for _ in 0..count {
            let start = self.bytes.len();
            self.bytes.extend_from_slice(take_column(&mut rest)?);
            match self.columns.last_mut() {
                Some(cut) if self.is_cut => cut.end = self.bytes.len(),
                _ => self.columns.push(start..self.bytes.len()),
            }
            self.is_cut = false;
        }
        if self.is_cut || self.columns.len() > MAX_COLUMNS {
            return Err(MISMATCH);
        }
        self.is_cut = piece.has(flag::CONTINUES);
        if self.bytes.len() > MAX_ROW_BYTES { Err(TOO_LARGE) } else { Ok(next) }
    }

    fn take_address(&self, bytes: &mut Bytes<'_>) -> Parsed<RowId> {
        let address = Order::Big.of(bytes.data.split_off(..ADDRESS_BYTES).ok_or(TOO_SHORT)?);
        Ok(RowId { block: address.u32(0)?, slot: address.u16(4)?, ..self.head })
    }

    /// The insert of the row, once its last piece is added.
    pub fn change(&self) -> RowChange<'_> {
        let mut change =
            RowChange { operation: Operation::Insert, row_id: self.head, pieces: 1, ..RowChange::default() };
        let cell = |(number, range): (u16, &Range<usize>)| Cell::new(number, &self.bytes[range.clone()]);
        change.new.cells.extend((1..).zip(&self.columns).map(cell));
        change.new.end = Some(self.columns.len() as u16 + 1);
        change
    }
}
