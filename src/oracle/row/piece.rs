//! One row piece: an undo vector with the old state and supplemental data, and a redo vector with the new state.

use super::{
    change::{Cell, Image, RowChange},
    packed::{PackedRows, take_column},
};
use crate::{
    lcr::Operation,
    oracle::{
        redo::{
            Flaw, Parsed,
            bytes::{Bytes, Layout},
            transaction::Undo,
            vector::{Fields, Vector},
        },
        value::RowId,
    },
};

/// KDO kinds, numbered as the opcodes of layer 11 are.
mod kind {
    pub const INSERT: usize = 2;
    pub const DELETE: usize = 3;
    pub const LOCK: usize = 4;
    pub const UPDATE: usize = 5;
    pub const OVERWRITE: usize = 6;
    pub const FORWARD: usize = 8;
    pub const CLUSTER_KEY_INDEX: usize = 9;
    pub const CLUSTER_KEY_LINK: usize = 10;
    pub const ARRAY_INSERT: usize = 11;
    pub const ARRAY_DELETE: usize = 12;
    pub const SUPPLEMENT: usize = 16;
    pub const COMPRESSION: usize = 22;
}

pub mod flag {
    pub const CLUSTER_KEY: u8 = 0x80;
    pub const CLUSTERED: u8 = 0x40;
    pub const HEAD: u8 = 0x20;
    pub const DELETED: u8 = 0x10;
    pub const FIRST: u8 = 0x08;
    pub const LAST: u8 = 0x04;
    /// The first column goes on from the previous piece.
    pub const CONTINUED: u8 = 0x02;
    /// The last column goes on in the next piece.
    pub const CONTINUES: u8 = 0x01;
}

const NO_SUPPLEMENT: Flaw = Flaw(
    "the change has no supplemental data, so minimal supplemental logging was off \
     (ALTER DATABASE ADD SUPPLEMENTAL LOG DATA)",
);

/// The field that says what is done to which row.
#[derive(Clone, Copy)]
struct Kdo<'a> {
    bytes: Bytes<'a>,
    /// A whole word, as `Order` is.
    kind: usize,
    data: Fields<'a>,
}

impl<'a> Kdo<'a> {
    #[inline(always)]
    fn parse(mut fields: Fields<'a>) -> Parsed<Self> {
        fields.required()?;
        let bytes = fields.required()?;
        Ok(Self { bytes, kind: usize::from(bytes.u8(10)? & 0x1F), data: fields })
    }

    #[inline(always)]
    fn address(&self) -> Parsed<(u32, u16)> {
        let slot = match self.kind {
            kind::INSERT | kind::OVERWRITE => self.bytes.u16(42)?,
            kind::UPDATE => self.bytes.u16(20)?,
            kind::DELETE | kind::LOCK => self.bytes.u16(16)?,
            kind::FORWARD => self.bytes.u16(24)?,
            _ => 0,
        };
        Ok((self.bytes.u32(0)?, slot))
    }

    #[inline(always)]
    fn flags(&self) -> u8 {
        match self.kind {
            kind::INSERT | kind::OVERWRITE | kind::UPDATE => self.bytes.u8(16).unwrap_or(0),
            _ => 0,
        }
    }

    fn has_row_scn(&self) -> bool {
        self.bytes.u8(10).is_ok_and(|byte| byte & 0x40 != 0)
    }

    /// Adds the columns to `image`, numbered within the piece, and leaves `data` after them.
    #[inline(always)]
    fn read_columns(&mut self, image: &mut Image<'a>) -> Parsed<Columns> {
        match self.kind {
            kind::INSERT | kind::OVERWRITE => self.read_whole(image),
            kind::UPDATE => self.read_listed(image),
            kind::DELETE | kind::LOCK | kind::FORWARD | kind::SUPPLEMENT | kind::COMPRESSION => Ok(Columns::default()),
            _ => Err(Flaw("its row operation is not one that Tailrace knows")),
        }
    }

    #[inline(always)]
    fn read_whole(&mut self, image: &mut Image<'a>) -> Parsed<Columns> {
        let (count, size) = (self.bytes.u8(18)?, usize::from(self.bytes.u16(40)?));
        let may_be_compressed = size > 0 && (count != 1 || self.bytes.u8(11)? & 0x08 != 0);
        if may_be_compressed && self.data.next_length() == Some(size) {
            self.data.next();
            return Ok(Columns { compressed: true, ..Columns::default() });
        }
        let nulls = self.bytes.slice(45, usize::from(count).div_ceil(8))?;
        let columns = (0..u16::from(count)).map(|index| (index, is_set(nulls, index.into())));
        take_cells(&mut self.data, columns, &mut image.cells)?;
        Ok(Columns { first: Some(0), stored: Some(count.into()), compressed: false })
    }

    #[inline(always)]
    fn read_listed(&mut self, image: &mut Image<'a>) -> Parsed<Columns> {
        let (stored, count) = (Some(self.bytes.u8(22)?.into()), usize::from(self.bytes.u8(23)?));
        if count == 0 && self.data.next_length().is_none_or(|length| length >= 20) {
            return Ok(Columns { stored, ..Columns::default() });
        }
        let list = self.data.required()?;
        if self.bytes.u8(11)? & 0x80 != 0 {
            let (first, mut packed) = (list.u16(0)?, self.data.required()?);
            for index in 0..count as u16 {
                image.cells.push(Cell::new(first.saturating_add(index), take_column(&mut packed)?));
            }
            return Ok(Columns { first: Some(first), stored, compressed: false });
        }
        // The list can be longer than the count, and the bitmap shorter.
        let nulls = self.bytes.data.get(26..).unwrap_or_default();
        let indexes = list.data.as_chunks().0;
        if indexes.len() < count {
            return Err(Flaw("an update lists fewer columns than it counts"));
        }
        let column =
            |(place, index): (usize, &[u8; 2])| (list.order.u16(*index), (place >= count) | is_set(nulls, place));
        take_cells(&mut self.data, indexes.iter().enumerate().map(column), &mut image.cells)?;
        Ok(Columns { first: list.u16(0).ok(), stored, compressed: false })
    }

    /// Numbers the cells from `from` on by SEGCOL#, given that of the piece's first column, and marks split ones.
    #[inline(always)]
    fn place(&self, columns: &Columns, base: Option<u16>, cells: &mut [Cell<'a>]) -> Parsed<Option<u16>> {
        let Some(base) = base else { return if cells.is_empty() { Ok(None) } else { Err(UNPLACED) } };
        let flags = self.flags();
        if flags & (flag::CONTINUED | flag::CONTINUES) != 0 {
            let next = if self.kind == kind::UPDATE { (0, 0) } else { (self.bytes.u32(28)?, self.bytes.u16(32)?) };
            let link = super::change::link(self.address()?, next);
            for cell in cells.iter_mut() {
                let (is_first, is_last) = (cell.column == 0, Some(cell.column.saturating_add(1)) == columns.stored);
                cell.split = flags & ((u8::from(is_first) * flag::CONTINUED) | (u8::from(is_last) * flag::CONTINUES));
                cell.link = link;
            }
        }
        cells.iter_mut().for_each(|cell| cell.column = cell.column.saturating_add(base));
        Ok(columns.stored.filter(|_| flags & flag::LAST != 0).map(|stored| base.saturating_add(stored)))
    }

    /// The SEGCOL# of the piece's first column, from that of the first one listed.
    #[inline(always)]
    fn base(&self, columns: &Columns, start: u16, cluster_columns: u16) -> Option<u16> {
        match columns.first {
            Some(first) if start > first => Some(start - first),
            _ if self.flags() & flag::FIRST != 0 && !columns.compressed => Some(cluster_columns + 1),
            _ => None,
        }
    }
}

const UNPLACED: Flaw = Flaw("the supplemental data does not say which columns the change has");

#[derive(Default)]
struct Columns {
    /// The index of the first one listed.
    first: Option<u16>,
    /// How many the piece has in this state.
    stored: Option<u16>,
    compressed: bool,
}

#[inline(always)]
fn is_set(bitmap: &[u8], bit: usize) -> bool {
    bitmap.get(bit / 8).is_some_and(|byte| byte & (1 << (bit % 8)) != 0)
}

/// Adds a cell for each column, given as its number and whether it is NULL.
#[inline(always)]
fn take_cells<'a>(
    fields: &mut Fields<'a>,
    columns: impl ExactSizeIterator<Item = (u16, bool)> + Clone,
    cells: &mut Vec<Cell<'a>>,
) -> Parsed<()> {
    // A NULL usually has an empty field. Assuming so spares a branch that cannot be predicted.
    let (mut rest, from, mut null_bytes) = (*fields, cells.len(), 0);
    if let Some(values) = rest.take_many(columns.len()) {
        cells.extend(values.zip(columns.clone()).map(|(value, (column, is_null))| {
            null_bytes |= usize::from(is_null) * value.len();
            Cell::new(column, value)
        }));
    }
    if null_bytes == 0 && cells.len() == from + columns.len() {
        *fields = rest;
        return Ok(());
    }
    cells.truncate(from);
    for (column, is_null) in columns {
        let has_no_field = is_null && fields.next_length() != Some(0);
        cells.push(Cell::new(column, if has_no_field { &[] } else { fields.required()?.data }));
    }
    Ok(())
}

/// The block and slot that a row vector, or the fields of its undo, are about.
#[inline(always)]
pub fn address(fields: Fields<'_>) -> Option<(u32, u16)> {
    Kdo::parse(fields).and_then(|kdo| kdo.address()).ok()
}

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
        Role::Part { first: self.flags & flag::FIRST != 0, last: self.flags & flag::LAST != 0 }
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
        let (data_object, undo) = (undo.subject.data_object, Kdo::parse(undo.rest)?);
        let redo = redo.map(|vector| Kdo::parse(vector.fields())).transpose()?;
        match &redo {
            Some(redo) if redo.bytes.u32(0)? != undo.bytes.u32(0)? => {
                Err(Flaw("its undo and redo are of different blocks"))
            }
            None if !matches!(undo.kind, kind::SUPPLEMENT | kind::LOCK) => Err(Flaw("its undo has no redo beside it")),
            _ => Ok(Self { undo, redo, data_object, layout }),
        }
    }

    #[inline(always)]
    pub fn is_cluster_key(&self) -> bool {
        matches!(self.undo.kind, kind::CLUSTER_KEY_INDEX | kind::CLUSTER_KEY_LINK)
            || (self.undo.flags() | self.redo.map_or(0, |redo| redo.flags())) & flag::CLUSTER_KEY != 0
    }

    pub fn is_lock(&self) -> bool {
        self.undo.kind == kind::LOCK
    }

    /// The rows of an array insert or delete.
    #[inline]
    pub fn array(&self) -> Parsed<Option<PackedRows<'a>>> {
        let (operation, mut kdo) = match (self.undo.kind, self.redo) {
            (kind::ARRAY_DELETE, Some(redo @ Kdo { kind: kind::ARRAY_INSERT, .. })) => (Operation::Insert, redo),
            (kind::ARRAY_INSERT, Some(Kdo { kind: kind::ARRAY_DELETE, .. })) => (Operation::Delete, self.undo),
            _ => return Ok(None),
        };
        let slots = kdo.bytes.slice(20, 2 * usize::from(kdo.bytes.u8(18)?))?;
        let (sizes, rows) = (kdo.data.required()?, kdo.data.required()?);
        let block = RowId { data_object: self.data_object, block: kdo.bytes.u32(0)?, slot: 0 };
        let scn_bytes = if kdo.has_row_scn() { self.layout.row_scn_bytes() } else { 0 };
        Ok(Some(PackedRows::array(operation, block, slots, sizes.data, rows, scn_bytes)))
    }

    /// The piece's role, at much less cost than adding it. `spare` is written to.
    pub fn role(&self, spare: &mut RowChange<'a>) -> Parsed<Role> {
        Ok(self.read_undo(&mut spare.old)?.map_or(Role::None, |(_, supplement)| supplement.role()))
    }

    /// Adds the old columns to `image`, unless the piece has no role.
    #[inline(always)]
    fn read_undo(&self, image: &mut Image<'a>) -> Parsed<Option<(Columns, Supplement<'a>)>> {
        if self.is_cluster_key() {
            return Ok(None);
        }
        let (mut undo, from) = (self.undo, image.cells.len());
        let old = undo.read_columns(image)?;
        let mut rest = undo.data;
        rest.skip_empty();
        if rest.next_length() == Some(8) || (undo.has_row_scn() && rest.next_length() == Some(6)) {
            rest.next();
        }
        let header = match rest.next().filter(|field| field.data.len() >= 20) {
            Some(header) => header,
            None if undo.kind == kind::LOCK => return Ok(None),
            None => return Err(NO_SUPPLEMENT),
        };
        let (code, flags) = (header.u8(0)?, header.u8(1)?);
        let operation = match code {
            1 if flags & 0x80 == 0 => Operation::Update,
            2 if flags & 0x80 == 0 => Operation::Insert,
            4 if flags & 0x80 == 0 => Operation::Delete,
            1 | 2 | 4 | 8 | 0x10 => {
                image.cells.truncate(from);
                return Ok(None);
            }
            _ if undo.kind == kind::LOCK => return Ok(None),
            _ => return Err(Flaw("its supplemental data names an operation that Tailrace does not know")),
        };
        Ok(Some((old, Supplement { header, operation, flags, rest })))
    }

    /// Adds what the piece logs to `change`.
    #[inline]
    pub fn add_to(&self, change: &mut RowChange<'a>, cluster_columns: u16) -> Parsed<Role> {
        let (undo, redo_flags) = (self.undo, self.redo.map_or(0, |redo| redo.flags()));
        let (old_from, new_from) = (change.old.cells.len(), change.new.cells.len());
        let Some((old, supplement)) = self.read_undo(&mut change.old)? else { return Ok(Role::None) };
        let Supplement { header, operation, flags, rest } = supplement;
        if change.pieces > 0 && change.operation != operation {
            return Err(Flaw("the pieces of one change disagree on its operation"));
        }

        let mut redo = self.redo.unwrap_or(Kdo { kind: kind::SUPPLEMENT, ..undo });
        let new = redo.read_columns(&mut change.new)?;
        let old_base = undo.base(&old, header.u16(6)?, cluster_columns);
        let new_base = redo.base(&new, header.u16(8)?, cluster_columns);
        // An update in place keeps the piece's first column, and one side may list nothing.
        let in_place = undo.kind == kind::UPDATE;
        let old_end =
            undo.place(&old, old_base.or(new_base.filter(|_| in_place)), &mut change.old.cells[old_from..])?;
        let new_end =
            redo.place(&new, new_base.or(old_base.filter(|_| in_place)), &mut change.new.cells[new_from..])?;
        change.old.end = change.old.end.or(old_end);
        change.new.end = new_end.or(change.new.end);
        change.old.compressed |= old.compressed;
        change.new.compressed |= new.compressed;

        // Beside a compressed image they stand in for it, and are not common to both states.
        let cells = match (old.compressed, new.compressed && undo.kind == kind::DELETE) {
            (true, _) => &mut change.old.cells,
            (_, true) => &mut change.new.cells,
            _ => &mut change.supplemental,
        };
        read_supplemental(header.u16(2)?, flags, rest, cells)?;

        let (block, slot) = if redo_flags & flag::HEAD != 0 && operation == Operation::Insert {
            redo.address()?
        } else if change.pieces > 0 {
            (change.row_id.block, change.row_id.slot)
        } else if header.data.len() >= 26 {
            (header.u32(20)?, header.u16(24)?)
        } else {
            undo.address()?
        };
        change.row_id = RowId { data_object: self.data_object, block, slot };
        change.operation = operation;
        change.pieces += 1;
        Ok(supplement.role())
    }
}

#[inline(always)]
fn read_supplemental<'a>(count: u16, flags: u8, mut fields: Fields<'a>, cells: &mut Vec<Cell<'a>>) -> Parsed<()> {
    if count == 0 {
        return Ok(());
    }
    let (numbers, lengths, from) = (fields.required()?, fields.required()?, cells.len());
    let list = |field: Bytes<'a>| field.slice(0, 2 * usize::from(count)).map(|list| list.as_chunks().0.iter());
    let columns = list(numbers)?.zip(list(lengths)?);
    let columns =
        columns.map(|(number, length)| (numbers.order.u16(*number), matches!(u16::from_ne_bytes(*length), 0 | 0xFFFF)));
    take_cells(&mut fields, columns, cells)?;
    if flags & (flag::CONTINUED | flag::CONTINUES) != 0 {
        cells[from].split |= flags & flag::CONTINUED;
        cells[from + usize::from(count) - 1].split |= flags & flag::CONTINUES;
    }
    Ok(())
}
