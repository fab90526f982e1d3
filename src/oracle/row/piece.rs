//! One row piece: an undo vector with the old state and supplemental data, and a redo vector with the new state.

use super::{
    change::{Cell, Image, RowChange},
    flag,
    kdo::{Columns, Kdo, Link, SUPPLEMENT_BYTES, take_cells},
    packed::{Directory, PackedRows},
};
use crate::{
    lcr::Operation,
    oracle::{
        redo::{
            Flaw, Parsed,
            bytes::{Bytes, Layout},
            opcode::row,
            transaction::Undo,
            vector::{Fields, Vector},
        },
        value::RowId,
    },
};

/// Offsets and values in the header of the supplemental data.
pub(super) mod supplement {
    pub const OPERATION: usize = 0;
    pub const FLAGS: usize = 1;
    pub const COLUMN_COUNT: usize = 2;
    /// The SEGCOL# of the first column that the undo lists, and that the redo does.
    pub const UNDO_START: usize = 6;
    pub const REDO_START: usize = 8;
    /// The address of the row's head, which only the longer form has.
    pub const BLOCK: usize = 20;
    pub const SLOT: usize = 24;

    /// Operations.
    pub const UPDATE: u8 = 0x01;
    pub const INSERT: u8 = 0x02;
    pub const DELETE: u8 = 0x04;
    pub const CLUSTER_KEY: u8 = 0x08;
    pub const LOCK: u8 = 0x10;

    /// Flags. The lowest two mark split columns, as those of a piece do.
    pub const LAST_VECTOR: u8 = 0x04;
    pub const FIRST_VECTOR: u8 = 0x08;
    pub const PARTITION_MOVE: u8 = 0x80;

    /// The length of a supplemental column that is NULL, if it is not 0.
    pub const NULL: u16 = 0xFFFF;

    #[inline(always)]
    pub fn head_address(header: super::Bytes<'_>) -> Option<(u32, u16)> {
        header.u32(BLOCK).ok().zip(header.u16(SLOT).ok())
    }
}

const NO_SUPPLEMENT: Flaw = Flaw(
    "the change has no supplemental data, so minimal supplemental logging was off \
     (ALTER DATABASE ADD SUPPLEMENTAL LOG DATA)",
);

/// A piece's part in a logical change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// It changes no table data: a lock, a cluster key, or a row that a partition move carried along.
    None,
    Part {
        first: bool,
        last: bool,
    },
}

/// The supplemental data at the end of an undo.
#[derive(Clone, Copy)]
struct Supplement<'a> {
    header: Bytes<'a>,
    operation: Operation,
    flags: u8,
    /// The fields after the header.
    rest: Fields<'a>,
}

impl Supplement<'_> {
    fn role(&self) -> Role {
        Role::Part {
            first: self.flags & supplement::FIRST_VECTOR != 0,
            last: self.flags & supplement::LAST_VECTOR != 0,
        }
    }
}

pub struct Piece<'a> {
    undo: Kdo<'a>,
    redo: Option<Kdo<'a>>,
    data_object: u32,
    layout: Layout,
}

impl<'a> Piece<'a> {
    #[inline(always)]
    pub fn parse(undo: &Undo<'a>, redo: Option<&Vector<'a>>, layout: Layout) -> Parsed<Self> {
        let data_object = undo.subject.data_object;
        let undo = Kdo::parse(undo.rest)?;
        let redo = redo.map(|vector| Kdo::parse(vector.fields())).transpose()?;
        match &redo {
            Some(redo) if redo.block()? != undo.block()? => Err(Flaw("its undo and redo are of different blocks")),
            _ => Ok(Self { undo, redo, data_object, layout }),
        }
    }

    #[inline(always)]
    pub fn is_cluster_key(&self) -> bool {
        matches!(self.undo.code(), row::CLUSTER_KEY_INDEX | row::CLUSTER_KEY_LINK)
            || (self.undo.flags() | self.redo.map_or(0, |redo| redo.flags())) & flag::CLUSTER_KEY != 0
    }

    /// Whether it changes no column itself. An undo without redo changed no block at all.
    pub fn has_no_columns(&self) -> bool {
        self.redo.is_none() || row::has_no_columns(self.undo.code())
    }

    /// Whether it deletes a piece that has all of the row's columns.
    pub fn deletes_whole_row(&self, operation: Operation) -> bool {
        const ALL_COLUMNS: u8 = flag::FIRST | flag::LAST;
        operation == Operation::Delete
            && self.undo.code() == row::INSERT
            && self.undo.flags() & ALL_COLUMNS == ALL_COLUMNS
    }

    /// Before the change, and after it.
    pub fn links(&self) -> Parsed<[Link; 2]> {
        Ok([self.undo.link()?, self.redo.unwrap_or(self.undo).link()?])
    }

    /// Whether it only points the piece at another next one.
    pub fn is_forward(&self) -> bool {
        self.undo.code() == row::FORWARD
    }

    /// Whether the piece keeps no column but those that the redo has.
    pub fn replaces_columns(&self) -> bool {
        self.redo.is_some_and(|redo| matches!(redo.code(), row::INSERT | row::OVERWRITE | row::DELETE))
    }

    /// The rows of an array insert or delete.
    #[inline(always)]
    pub fn array(&self) -> Parsed<Option<PackedRows<'a>>> {
        let (operation, mut kdo) = match (self.undo.code(), self.redo) {
            (row::ARRAY_DELETE, Some(redo)) if redo.code() == row::ARRAY_INSERT => (Operation::Insert, redo),
            (row::ARRAY_INSERT, Some(redo)) if redo.code() == row::ARRAY_DELETE => (Operation::Delete, self.undo),
            _ => return Ok(None),
        };
        let slots = kdo.array_slots()?;
        let sizes = kdo.data.required()?;
        let rows = kdo.data.required()?;
        let block = RowId { data_object: self.data_object, block: kdo.block()?, slot: 0 };
        let scn_bytes = if kdo.has_row_scn() { self.layout.row_scn_bytes() } else { 0 };
        let is_compressed = self.undo.is_marked_compressed() || self.redo.is_some_and(|it| it.is_marked_compressed());
        Ok(Some(PackedRows::array(
            operation,
            block,
            Directory::Array { slots, sizes: sizes.data, is_compressed },
            rows,
            scn_bytes,
        )))
    }

    /// The piece's role, at much less cost than adding it. `spare` is written to, and gets the operation.
    pub fn role(&self, spare: &mut RowChange<'a>) -> Parsed<Role> {
        let Some((_, supplement)) = self.read_undo(&mut spare.old)? else { return Ok(Role::None) };
        spare.operation = supplement.operation;
        Ok(supplement.role())
    }

    /// Adds the old columns to `image`, unless the piece has no role.
    #[inline(always)]
    fn read_undo(&self, image: &mut Image<'a>) -> Parsed<Option<(Columns, Supplement<'a>)>> {
        let is_carrier = matches!(self.undo.code(), row::SUPPLEMENT | row::LOCK);
        if self.is_cluster_key() || (self.redo.is_none() && !is_carrier) {
            return Ok(None);
        }
        let mut undo = self.undo;
        let from = image.cells.len();
        let old = undo.read_columns(image)?;
        let mut rest = undo.data;
        rest.skip_empty();
        // With ROWDEPENDENCIES, the row's SCN comes first.
        if rest.next_length() == Some(8) || (undo.has_row_scn() && rest.next_length() == Some(6)) {
            rest.next();
        }
        let header = match rest.next().filter(|field| field.data.len() >= SUPPLEMENT_BYTES) {
            Some(header) => header,
            None if self.has_no_columns() => return Ok(None),
            None => return Err(NO_SUPPLEMENT),
        };
        let flags = header.u8(supplement::FLAGS)?;
        let is_moved = flags & supplement::PARTITION_MOVE != 0;
        let operation = match header.u8(supplement::OPERATION)? {
            supplement::UPDATE if !is_moved => Operation::Update,
            supplement::INSERT if !is_moved => Operation::Insert,
            supplement::DELETE if !is_moved => Operation::Delete,
            supplement::UPDATE
            | supplement::INSERT
            | supplement::DELETE
            | supplement::CLUSTER_KEY
            | supplement::LOCK => {
                image.cells.truncate(from);
                return Ok(None);
            }
            _ if self.has_no_columns() => return Ok(None),
            _ => return Err(Flaw("its supplemental data names an operation that Tailrace does not know")),
        };
        Ok(Some((old, Supplement { header, operation, flags, rest })))
    }

    /// Adds what the piece logs to `change`.
    pub fn add_to(&self, change: &mut RowChange<'a>, cluster_columns: u16) -> Parsed<Role> {
        let undo = self.undo;
        let redo_flags = self.redo.map_or(0, |redo| redo.flags());
        let old_from = change.old.cells.len();
        let new_from = change.new.cells.len();
        let Some((old, supplement)) = self.read_undo(&mut change.old)? else { return Ok(Role::None) };
        let Supplement { header, operation, flags, rest } = supplement;
        if change.pieces > 0 && change.operation != operation {
            return Err(Flaw("the pieces of one change disagree on its operation"));
        }

        let mut redo = self.redo.unwrap_or(undo.without_columns());
        let new = redo.read_columns(&mut change.new)?;
        let old_base = undo.base(&old, header.u16(supplement::UNDO_START)?, cluster_columns);
        let new_base = redo.base(&new, header.u16(supplement::REDO_START)?, cluster_columns);
        // An update in place keeps the piece's first column, and one side may list nothing.
        let in_place = undo.code() == row::UPDATE;
        let old_end =
            undo.place(&old, old_base.or(new_base.filter(|_| in_place)), &mut change.old.cells[old_from..])?;
        let new_end =
            redo.place(&new, new_base.or(old_base.filter(|_| in_place)), &mut change.new.cells[new_from..])?;
        change.old.end = change.old.end.or(old_end);
        change.new.end = new_end.or(change.new.end);
        change.old.compressed |= old.compressed;
        change.new.compressed |= new.compressed;

        // Beside a compressed image they stand in for it, and are not common to both states.
        let cells = match (old.compressed, new.compressed && undo.code() == row::DELETE) {
            (true, _) => &mut change.old.cells,
            (_, true) => &mut change.new.cells,
            _ => &mut change.supplemental,
        };
        read_supplemental(header.u16(supplement::COLUMN_COUNT)?, flags, rest, cells)?;

        let (block, slot) = if redo_flags & flag::HEAD != 0 && operation == Operation::Insert {
            redo.address()?
        } else if change.pieces > 0 {
            (change.row_id.block, change.row_id.slot)
        } else if let Some(address) = supplement::head_address(header) {
            address
        } else {
            undo.address()?
        };
        change.row_id = RowId { data_object: self.data_object, block, slot };
        change.operation = operation;
        change.is_plain = false;
        change.pieces += 1;
        Ok(supplement.role())
    }
}

#[inline(always)]
pub(super) fn read_supplemental<'a>(
    count: u16,
    flags: u8,
    mut fields: Fields<'a>,
    cells: &mut Vec<Cell<'a>>,
) -> Parsed<()> {
    if count == 0 {
        return Ok(());
    }
    let numbers = fields.required()?;
    let lengths = fields.required()?;
    let from = cells.len();
    let list = |field: Bytes<'a>| field.slice(0, 2 * usize::from(count)).map(|list| list.as_chunks::<2>().0);
    let columns = list(numbers)?.iter().map(move |number| numbers.order.u16(*number));
    let lengths = list(lengths)?;
    let is_null = |length: &[u8; 2]| matches!(u16::from_ne_bytes(*length), 0 | supplement::NULL);
    let is_regular = fields.next_lengths(count.into()).is_some_and(|stored| {
        stored
            .iter()
            .zip(lengths)
            .fold(true, |so_far, (stored, listed)| so_far & ((*stored == [0, 0]) | !is_null(listed)))
    });
    take_cells(&mut fields, columns, is_regular, |place| is_null(&lengths[place]), cells)?;
    if flags & (flag::CONTINUED | flag::CONTINUES) != 0 {
        cells[from].split |= flags & flag::CONTINUED;
        cells[from + usize::from(count) - 1].split |= flags & flag::CONTINUES;
    }
    Ok(())
}
