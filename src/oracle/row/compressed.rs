//! Tells compressed rows from plain ones. They cannot be decoded: their columns are in an order of the block's own,
//! and can be references to a symbol table that the redo does not carry.

use super::change::{Cell, stored};
use crate::{
    lcr::{field::column, wire},
    oracle::dictionary::Table,
};

/// First bytes of a compressed row's entries. Those below `SHORT` are symbols.
const SHORT: u8 = 0xC8;
const LONG: u8 = 0xFA;
const NULL: u8 = 0xFF;

/// Whether a row whose `entries` read as these plain `cells` is more likely a compressed one. Nothing in an array
/// operation is known to say, and a few rows parse both ways.
#[inline]
pub fn is_disguised(entries: &[u8], cells: &[Cell<'_>], table: &Table) -> bool {
    length_as_compressed(entries, cells.len()) == Some(entries.len())
        && entries.iter().any(|byte| *byte != NULL)
        && (table.is_compressed || !fit(cells, table))
}

#[inline]
fn length_as_compressed(entries: &[u8], count: usize) -> Option<usize> {
    let mut at = 0;
    for _ in 0..count {
        at += match *entries.get(at)? {
            ..SHORT | NULL => 1,
            LONG => 3 + usize::from(u16::from_be_bytes(*entries.get(at + 1..)?.first_chunk()?)),
            first => 1 + usize::from(first - SHORT),
        };
    }
    Some(at)
}

/// Whether the table could hold these values.
#[cold]
fn fit(cells: &[Cell<'_>], table: &Table) -> bool {
    let is_valid = |cell: &Cell<'_>| match stored(table, cell.column).map(|column| &column.value_type) {
        None => false,
        Some(value_type) if !value_type.is_scalar() => true,
        Some(value_type) => {
            let mut field = Vec::new();
            let is_written = cell.value.is_empty() || value_type.write(cell.value, &mut field).is_ok();
            is_written && field.first() != Some(&wire::delimited_key(column::UNDECODABLE_TEXT))
        }
    };
    let lacks_required = table.columns.iter().enumerate().any(|(index, column)| {
        let definition = column.place.and_then(|place| table.definition.columns.get(usize::from(place)));
        let is_required = definition.is_some_and(|it| it.not_null) && column.added_default.is_none();
        is_required && cells.get(index).is_none_or(|cell| cell.value.is_empty())
    });
    !lacks_required && cells.iter().all(is_valid)
}
