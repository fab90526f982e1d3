//! A row of an index-organized table, which is an entry of its primary key's index.
//!
//! | Redo | Its fields after the KTB and the header | The undo's, after the KTB, the KDILK and the key |
//! |---|---|---|
//! | 10.2, insert | The key, the non-key part | |
//! | 10.4, delete | | The non-key part |
//! | 10.30, update | The non-key part | The non-key part |
//! | 10.35, update | A list of positions in the non-key part, and a value for each | The same |
//!
//! Supplemental data ends the undo, as it does for a row piece.

use super::{
    change::{Cell, Image, RowChange},
    flag,
    kdo::SUPPLEMENT_BYTES,
    packed::{PackedRow, stored_row, take_column},
    piece::{read_supplemental, supplement},
};
use crate::{
    lcr::Operation,
    oracle::{
        dictionary::Table,
        redo::{
            Flaw, Parsed,
            bytes::{Bytes, TOO_SHORT},
            opcode::index,
            transaction::Undo,
            vector::{Fields, Vector},
        },
        value::RowId,
    },
};

/// The offset of the flags in the undo's KDILK, and the one that says that supplemental data follows.
const KDILK_FLAGS: usize = 2;
const HAS_SUPPLEMENT: u8 = 0x80;
/// The offset of the flags in the redo's header, and the one that marks an array operation.
const REDO_FLAGS: usize = 1;
const ARRAY: u8 = 0x20;
/// Length bytes of a key column. Those in between begin a length whose layout is not known.
pub const LONGEST_KEY_COLUMN: u8 = 0x7F;
const NULL_KEY_COLUMN: u8 = 0xFF;

const NO_SUPPLEMENT: Flaw = Flaw(
    "a change to an index-organized table has no supplemental data, so minimal supplemental logging was off \
     (ALTER DATABASE ADD SUPPLEMENTAL LOG DATA)",
);
const ARRAY_OPERATION: Flaw = Flaw("an array operation on an index-organized table has a layout that is not known");
const LONG_KEY: Flaw = Flaw("an index-organized table has a key column of over 127 bytes, whose layout is not known");
const OVERFLOW: Flaw = Flaw("a row of an index-organized table goes on in an overflow segment");
const REVIVED_ENTRY: Flaw =
    Flaw("an insert over a deleted row of an index-organized table (10.5) has a layout that is not known");
const UNKNOWN_OPERATION: Flaw = Flaw("an index-organized table is changed by an operation whose layout is not known");
const UNKNOWN_LAYOUT: Flaw = Flaw("a change to an index-organized table does not have the layout that is known");
const OTHER_KEY: Flaw = Flaw("a row of an index-organized table does not have the columns of its primary key");
pub const PIECE_IN_INDEX: Flaw =
    Flaw("an index-organized table has a row piece outside its index, as with an overflow segment");

/// Whether the undo of an index change has supplemental data, which only an index-organized table's has.
pub fn is_table_row(undo: &Undo<'_>) -> bool {
    let mut fields = undo.rest;
    fields.nth(1).is_some_and(|kdilk| kdilk.u8(KDILK_FLAGS).is_ok_and(|flags| flags & HAS_SUPPLEMENT != 0))
}

/// Reads a change to an index-organized table into `change`.
pub fn read_index_row<'a>(undo: &Undo<'a>, redo: &Vector<'a>, table: &Table, change: &mut RowChange<'a>) -> PackedRow {
    change.clear();
    change.row_id = RowId::default();
    change.pieces = 1;
    match read(undo, redo, table, change) {
        Ok(row) => row,
        Err(TOO_SHORT) => PackedRow::Unsupported(UNKNOWN_LAYOUT),
        Err(flaw) => PackedRow::Unsupported(flaw),
    }
}

fn read<'a>(undo: &Undo<'a>, redo: &Vector<'a>, table: &Table, change: &mut RowChange<'a>) -> Parsed<PackedRow> {
    let code = redo.opcode().1;
    let mut new = redo.fields();
    let mut old = undo.rest;
    match code {
        _ if !is_table_row(undo) => return Err(NO_SUPPLEMENT),
        index::INSERT | index::DELETE | index::UPDATE_NON_KEY | index::UPDATE_COLUMNS => {}
        index::RESTORE => return Err(REVIVED_ENTRY),
        _ => return Err(UNKNOWN_OPERATION),
    }
    if new.nth(1).ok_or(UNKNOWN_LAYOUT)?.u8(REDO_FLAGS)? & ARRAY != 0 {
        return Err(ARRAY_OPERATION);
    }
    let key = old.nth(2).ok_or(UNKNOWN_LAYOUT)?;
    let key_columns = read_key(key, table, &mut change.supplemental)?;
    let first = key_columns + 1;

    match code {
        index::INSERT => {
            if new.next().is_none_or(|own| own.data != key.data) {
                return Err(UNKNOWN_LAYOUT);
            }
            read_non_key(new.find(|field| !field.data.is_empty()), first, &mut change.new)?;
        }
        index::DELETE => read_non_key(take_non_key(&mut old), first, &mut change.old)?,
        index::UPDATE_NON_KEY => {
            read_non_key(take_non_key(&mut old), first, &mut change.old)?;
            read_non_key(Some(new.next().ok_or(UNKNOWN_LAYOUT)?), first, &mut change.new)?;
            // The whole old row is known, so Oracle logs none of it a second time.
            let unstored = change.old.end.unwrap_or(first)..=table.columns.len() as u16;
            change.old.cells.extend(unstored.map(|column| Cell::new(column, &[])));
        }
        _ => {
            read_listed(&mut old, first, &mut change.old)?;
            read_listed(&mut new, first, &mut change.new)?;
            add_unlisted(&mut change.old, &change.new)?;
        }
    }

    old.skip_empty();
    let header = old.next().filter(|field| field.data.len() >= SUPPLEMENT_BYTES).ok_or(UNKNOWN_LAYOUT)?;
    let flags = header.u8(supplement::FLAGS)?;
    // An update of the key removes one entry and adds another. Each is a whole row, and is delivered as that.
    change.operation = match (code, header.u8(supplement::OPERATION)?) {
        _ if flags & supplement::PARTITION_MOVE != 0 => return Ok(PackedRow::NoChange),
        (index::INSERT, supplement::INSERT | supplement::UPDATE) => Operation::Insert,
        (index::DELETE, supplement::DELETE | supplement::UPDATE) => Operation::Delete,
        (index::UPDATE_NON_KEY | index::UPDATE_COLUMNS, supplement::LOCK) => return Ok(PackedRow::NoChange),
        (index::UPDATE_NON_KEY | index::UPDATE_COLUMNS, supplement::UPDATE) => Operation::Update,
        _ => return Err(UNKNOWN_OPERATION),
    };
    const WHOLE_CHANGE: u8 = supplement::FIRST_VECTOR | supplement::LAST_VECTOR;
    if change.operation == Operation::Update && flags & WHOLE_CHANGE != WHOLE_CHANGE {
        return Err(OVERFLOW);
    }
    read_supplemental(header.u16(supplement::COLUMN_COUNT)?, flags, old, &mut change.supplemental)?;
    Ok(PackedRow::Decoded)
}

/// Adds a cell for each column of the key, and returns how many there are.
fn read_key<'a>(mut key: Bytes<'a>, table: &Table, cells: &mut Vec<Cell<'a>>) -> Parsed<u16> {
    let mut count = 0;
    while let Some(&length) = key.data.first() {
        if length > LONGEST_KEY_COLUMN && length != NULL_KEY_COLUMN {
            return Err(LONG_KEY);
        } else if usize::from(count) == table.columns.len() {
            return Err(OTHER_KEY);
        }
        count += 1;
        cells.push(Cell::new(count, take_column(&mut key)?));
    }
    let declared = table.definition.primary_key.len();
    if count > 0 && (declared == 0 || declared == usize::from(count)) { Ok(count) } else { Err(OTHER_KEY) }
}

/// An entry that is all key has no non-key part. No supplemental header starts with the flag that one does.
fn take_non_key<'a>(fields: &mut Fields<'a>) -> Option<Bytes<'a>> {
    fields.skip_empty();
    let mut rest = *fields;
    let part = rest.next().filter(|field| field.u8(stored_row::FLAGS).is_ok_and(|flags| flags & flag::HEAD != 0))?;
    *fields = rest;
    Some(part)
}

/// The non-key part is stored as a row is. `first` is the SEGCOL# of its first column.
fn read_non_key<'a>(part: Option<Bytes<'a>>, first: u16, image: &mut Image<'a>) -> Parsed<()> {
    image.end = Some(first);
    let Some(mut part) = part else { return Ok(()) };
    match part.u8(stored_row::FLAGS)? {
        flag::WHOLE => {}
        flags if flags & flag::LAST == 0 => return Err(OVERFLOW),
        _ => return Err(UNKNOWN_LAYOUT),
    }
    let end = first + u16::from(part.u8(stored_row::COLUMN_COUNT)?);
    part.data = &part.data[stored_row::COLUMNS..];
    for column in first..end {
        image.cells.push(Cell::new(column, take_column(&mut part)?));
    }
    image.end = Some(end);
    if part.data.is_empty() { Ok(()) } else { Err(UNKNOWN_LAYOUT) }
}

fn read_listed<'a>(fields: &mut Fields<'a>, first: u16, image: &mut Image<'a>) -> Parsed<()> {
    let list = fields.next().ok_or(UNKNOWN_LAYOUT)?;
    for position in list.data.as_chunks().0 {
        let column = first.checked_add(list.order.u16(*position)).ok_or(UNKNOWN_LAYOUT)?;
        image.cells.push(Cell::new(column, fields.next().ok_or(UNKNOWN_LAYOUT)?.data));
    }
    image.cells.sort_by_key(|cell| cell.column);
    Ok(())
}

/// The columns that only the redo lists were NULL. What it means if only the undo lists one is not known.
fn add_unlisted(old: &mut Image<'_>, new: &Image<'_>) -> Parsed<()> {
    if old.cells.iter().any(|cell| new.get(cell.column).is_none()) {
        return Err(UNKNOWN_LAYOUT);
    }
    let unlisted: Vec<u16> = new.cells.iter().map(|cell| cell.column).filter(|it| old.get(*it).is_none()).collect();
    // The row ended before those that follow all that the undo lists, so they can have had an added default.
    let last_listed = old.cells.last().map_or(0, |cell| cell.column);
    old.end = unlisted.iter().copied().find(|column| *column > last_listed);
    old.cells.extend(unlisted.into_iter().map(|column| Cell::new(column, &[])));
    Ok(())
}
