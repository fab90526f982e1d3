//! The short way for the commonest change: an insert, update or delete of a row that is one plain piece.
//!
//! It gives what [`Piece::add_to`](super::Piece::add_to) does, and declines whatever would need a second look.

use super::{
    change::RowChange,
    flag,
    kdo::{Kdo, SUPPLEMENT_BYTES},
    piece::{read_supplemental, supplement},
};
use crate::{
    lcr::Operation,
    oracle::{
        redo::{
            bytes::{Bytes, Order},
            opcode::row,
            transaction::Undo,
            vector::{Fields, Vector},
        },
        value::RowId,
    },
};

/// For a table that is in no cluster. `None` leaves `change` with anything in it.
#[inline(never)]
pub fn read_plain<'a>(undo: &Undo<'a>, redo: &Vector<'a>, change: &mut RowChange<'a>) -> Option<()> {
    match redo.layout.order {
        Order::Little => read(undo, redo, Order::Little, change),
        Order::Big => read(undo, redo, Order::Big, change),
    }
}

#[inline(always)]
fn read<'a>(undo: &Undo<'a>, redo: &Vector<'a>, order: Order, change: &mut RowChange<'a>) -> Option<()> {
    let mut before = Kdo::parse(undo.rest.known_as(order)).ok()?;
    let mut after = Kdo::parse(redo.fields().known_as(order)).ok()?;
    if before.block().ok()? != after.block().ok()? {
        return None;
    }
    change.clear();
    let (block, slot) = match (before.code(), after.code()) {
        (row::DELETE, row::INSERT) => {
            let header = take_header(&mut before.data, supplement::INSERT)?;
            check_whole(header, supplement::REDO_START)?;
            after.read_plain_whole(&mut change.new)?;
            change.operation = Operation::Insert;
            change.is_plain = true;
            after.address().ok()?
        }
        (row::INSERT, row::DELETE) => {
            before.read_plain_whole(&mut change.old)?;
            let header = take_header(&mut before.data, supplement::DELETE)?;
            check_whole(header, supplement::UNDO_START)?;
            change.operation = Operation::Delete;
            change.is_plain = true;
            head_address(header, &before)?
        }
        (row::UPDATE, row::UPDATE) => {
            let first_old = before.read_plain_listed(&mut change.old)?;
            let first_new = after.read_plain_listed(&mut change.new)?;
            let header = take_header(&mut before.data, supplement::UPDATE)?;
            if header.u16(supplement::UNDO_START).ok()? > first_old
                || header.u16(supplement::REDO_START).ok()? > first_new
            {
                return None;
            }
            read_supplemental(header.u16(supplement::COLUMN_COUNT).ok()?, 0, before.data, &mut change.supplemental)
                .ok()?;
            change.operation = Operation::Update;
            head_address(header, &before)?
        }
        _ => return None,
    };
    change.row_id = RowId { data_object: undo.subject.data_object, block, slot };
    change.pieces = 1;
    Some(())
}

/// The header of the supplemental data, if it says that this piece is all of such an operation.
#[inline(always)]
fn take_header<'a>(fields: &mut Fields<'a>, operation: u8) -> Option<Bytes<'a>> {
    const ONLY_VECTOR: u8 = supplement::FIRST_VECTOR | supplement::LAST_VECTOR;
    const UNUSUAL: u8 = supplement::PARTITION_MOVE | flag::CONTINUED | flag::CONTINUES;
    fields.skip_empty();
    let header = fields.next()?;
    let bytes: &[u8; SUPPLEMENT_BYTES] = header.data.first_chunk()?;
    let is_plain =
        bytes[supplement::OPERATION] == operation && bytes[supplement::FLAGS] & (ONLY_VECTOR | UNUSUAL) == ONLY_VECTOR;
    is_plain.then_some(header)
}

/// Whether the piece starts with the first column, and no supplemental columns add to it.
#[inline(always)]
fn check_whole(header: Bytes<'_>, start: usize) -> Option<()> {
    (header.u16(start).ok()? <= 1 && header.u16(supplement::COLUMN_COUNT).ok()? == 0).then_some(())
}

#[inline(always)]
fn head_address(header: Bytes<'_>, undo: &Kdo<'_>) -> Option<(u32, u16)> {
    match supplement::head_address(header) {
        None => undo.address().ok(),
        known => known,
    }
}
