//! A logical row change: what its pieces log, put together into an old and a new image.

use super::flag::{CONTINUED, CONTINUES};
use crate::{
    lcr::{Operation, line::Window},
    oracle::{
        dictionary::{StoredColumn, Table},
        redo::{Flaw, Parsed},
        value::RowId,
    },
};

/// A column's stored bytes, which are empty for NULL.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cell<'a> {
    pub value: &'a [u8],
    /// The SEGCOL#.
    pub column: u16,
    /// The row predates the column, and has the default that it was added with.
    pub is_default: bool,
    /// For a fragment of a value: on which sides it goes on.
    pub(super) split: u8,
    /// For a fragment: short forms of its piece's address and of the next piece's.
    pub(super) link: [u16; 2],
}

impl<'a> Cell<'a> {
    #[inline]
    pub fn new(column: u16, value: &'a [u8]) -> Self {
        Self { value, column, ..Self::default() }
    }

    pub fn or_default(self, is_default: bool) -> Self {
        Self { is_default, ..self }
    }

    pub fn continues_previous(&self) -> bool {
        self.split & CONTINUED != 0
    }

    pub fn continues_in_next(&self) -> bool {
        self.split & CONTINUES != 0
    }
}

/// The pieces of one value lie in a few neighbouring blocks, so 16 bits tell them apart. Where they do not, the
/// chain is ambiguous and is not used.
pub(super) fn link(own: (u32, u16), next: (u32, u16)) -> [u16; 2] {
    [own, next].map(|(block, slot)| (block as u16) ^ ((block >> 16) as u16).rotate_left(5) ^ slot.rotate_left(9))
}

#[derive(Default)]
pub struct Image<'a> {
    pub cells: Vec<Cell<'a>>,
    /// The row stores no column from this SEGCOL# on. Known only if its last piece is logged.
    pub(super) end: Option<u16>,
    pub(super) compressed: bool,
}

/// The values of a LONG column that are too large for its cells. Only the builder sets them.
#[derive(Clone, Default)]
pub struct LargeLong {
    pub is_old_omitted: bool,
    /// Offsets and lengths in the transaction's spool. Empty if the cell has the value.
    pub new: Vec<(u64, u32)>,
}

pub struct RowChange<'a> {
    pub operation: Operation,
    pub row_id: RowId,
    pub old: Image<'a>,
    pub new: Image<'a>,
    pub long: LargeLong,
    /// Bytes that its values lie among, if they are known. That makes short ones quicker to write.
    pub window: Window<'a>,
    pub(super) supplemental: Vec<Cell<'a>>,
    pub(super) pieces: u32,
    /// Its cells are known to be whole values of rising columns.
    pub is_plain: bool,
}

impl Default for RowChange<'_> {
    fn default() -> Self {
        Self {
            operation: Operation::Insert,
            row_id: RowId::default(),
            old: Image::default(),
            new: Image::default(),
            long: LargeLong::default(),
            window: Window::EMPTY,
            supplemental: Vec::new(),
            pieces: 0,
            is_plain: false,
        }
    }
}

pub const COMPRESSED: Flaw = Flaw(
    "the row is compressed, and its values are not in supplemental columns \
     (ALTER TABLE … ADD SUPPLEMENTAL LOG DATA (ALL) COLUMNS)",
);

impl<'a> RowChange<'a> {
    #[inline(always)]
    pub fn clear(&mut self) {
        for image in [&mut self.old, &mut self.new] {
            image.cells.clear();
            (image.end, image.compressed) = (None, false);
        }
        self.supplemental.clear();
        self.pieces = 0;
        self.is_plain = false;
    }

    pub fn has_supplemental(&self) -> bool {
        !self.supplemental.is_empty()
    }

    /// An empty change that keeps this one's allocations, and borrows nothing.
    pub fn recycle<'b>(self) -> RowChange<'b> {
        // Collecting a vector's own iterator reuses its buffer.
        let recycle = |cells: Vec<Cell<'a>>| cells.into_iter().map_while(|_| None).collect();
        RowChange {
            old: Image { cells: recycle(self.old.cells), ..Image::default() },
            new: Image { cells: recycle(self.new.cells), ..Image::default() },
            supplemental: recycle(self.supplemental),
            ..RowChange::default()
        }
    }

    /// Leaves one cell for each column that several pieces log, and joins split values in `arena`.
    pub fn join(&mut self, arena: &'a mut Vec<u8>) -> Parsed<()> {
        let mut joined = Vec::new();
        self.is_plain = true;
        let lists = [&mut self.old.cells, &mut self.supplemental, &mut self.new.cells];
        for (list, cells) in lists.into_iter().enumerate() {
            if make_plain(cells) {
                continue;
            }
            self.is_plain = false;
            cells.sort_by_key(|cell| cell.column);
            let mut kept = Vec::with_capacity(cells.len());
            for same in cells.chunk_by(|a, b| a.column == b.column) {
                // A piece may be rewritten twice: the first undo has the old state, and the last redo the new.
                let mut whole = same.iter().filter(|cell| cell.split == 0);
                match if list == 2 { whole.next_back() } else { whole.next() } {
                    Some(cell) => kept.push(*cell),
                    None => {
                        let start = arena.len();
                        in_order(same)?.iter().for_each(|cell| arena.extend_from_slice(cell.value));
                        joined.push((list, kept.len(), start..arena.len()));
                        kept.push(Cell::new(same[0].column, &[]));
                    }
                }
            }
            *cells = kept;
        }
        let arena: &'a [u8] = arena;
        for (list, index, range) in joined {
            [&mut self.old.cells, &mut self.supplemental, &mut self.new.cells][list][index].value = &arena[range];
        }
        Ok(())
    }

    /// Completes the images with the supplemental columns and with what the row does not store, and sorts them.
    /// Returns false if nothing changed. A change of several pieces must be joined first.
    #[inline(always)]
    pub fn resolve(&mut self, table: &Table, has_defaults: bool) -> Parsed<bool> {
        let Self { old, new, supplemental, operation, .. } = self;
        for cells in [&mut old.cells, &mut new.cells, &mut *supplemental] {
            if !self.is_plain && !is_plain(cells) {
                sort(cells)?;
            }
        }
        let column_count = table.columns.len() as u16;
        match operation {
            Operation::Insert => {
                old.cells.clear();
                merge(&mut new.cells, supplemental);
                new.complete(column_count, table, has_defaults);
                if !new.has_every_column(table) {
                    return Err(if new.compressed {
                        COMPRESSED
                    } else {
                        Flaw("a piece of the inserted row is missing")
                    });
                }
            }
            Operation::Delete => {
                new.cells.clear();
                if old.compressed && old.cells.is_empty() && supplemental.is_empty() {
                    return Err(COMPRESSED);
                }
                if has_defaults {
                    old.apply_defaults(table);
                }
                old.prefer_logged(supplemental, has_defaults);
                merge(&mut old.cells, supplemental);
                old.complete(column_count, table, has_defaults);
            }
            Operation::Update => {
                // A row that grows or shrinks logs, on its shorter side, nothing for the columns that it lacks.
                old.add_unstored(&new.cells);
                new.add_unstored(&old.cells);
                if has_defaults {
                    old.apply_defaults(table);
                    new.apply_defaults(table);
                }
                old.prefer_logged(supplemental, has_defaults);
                merge_into_many(&mut old.cells, supplemental);
                if [&old, &new].iter().any(|image| image.compressed && !image.has_every_column(table)) {
                    return Err(COMPRESSED);
                }
                return Ok(!new.cells.is_empty());
            }
        }
        Ok(true)
    }
}

impl<'a> Image<'a> {
    pub fn get(&self, column: u16) -> Option<&Cell<'a>> {
        self.cells.binary_search_by_key(&column, |cell| cell.column).ok().map(|index| &self.cells[index])
    }

    /// Adds the trailing columns.
    #[inline(always)]
    fn complete(&mut self, column_count: u16, table: &Table, has_defaults: bool) {
        match self.end {
            Some(end) if self.cells.last().is_none_or(|last| last.column < end) => {
                for before in end.wrapping_sub(1)..column_count {
                    self.cells.push(Cell::new(before + 1, &[]));
                }
            }
            Some(end) => {
                merge(&mut self.cells, &(end..=column_count).map(|column| Cell::new(column, &[])).collect::<Vec<_>>())
            }
            None => {}
        }
        if has_defaults {
            self.apply_defaults(table);
        }
    }

    #[inline(always)]
    fn add_unstored(&mut self, others: &[Cell<'_>]) {
        if let Some(end) = self.end.filter(|end| others.last().is_some_and(|last| last.column >= *end)) {
            let unstored = others.iter().filter(|cell| cell.column >= end).map(|cell| Cell::new(cell.column, &[]));
            merge(&mut self.cells, &unstored.collect::<Vec<_>>());
        }
    }

    /// Replaces what was only inferred with what the supplemental columns say. A column that the row does not store
    /// is taken for NULL, but holds the default that it was added with, whether or not the dictionary shows one.
    #[inline]
    fn prefer_logged(&mut self, supplemental: &[Cell<'a>], has_defaults: bool) {
        let end = self.end.unwrap_or(u16::MAX);
        if !has_defaults && self.cells.last().is_none_or(|last| last.column < end) {
            return;
        }
        for cell in
            self.cells.iter_mut().filter(|cell| cell.value.is_empty() && (cell.is_default || cell.column >= end))
        {
            if let Ok(place) = supplemental.binary_search_by_key(&cell.column, |logged| logged.column)
                && !supplemental[place].value.is_empty()
            {
                *cell = supplemental[place];
            }
        }
    }

    /// A NULL in a column that was added with a default means that default, unless the column's guard bit says that
    /// the row has its own value. An update that does not log the guard found it set.
    fn apply_defaults(&mut self, table: &Table) {
        for index in 0..self.cells.len() {
            let Cell { column, value, .. } = self.cells[index];
            let Some(default) = stored(table, column).and_then(|column| column.added_default.as_ref()) else {
                continue;
            };
            self.cells[index].is_default = value.is_empty()
                && default.guard.is_none_or(|(guard, bit)| match self.get(guard) {
                    Some(guard) => {
                        guard.value.get(usize::from(bit / 8)).is_none_or(|byte| byte & (1 << (bit % 8)) == 0)
                    }
                    None => self.end.is_some_and(|end| guard >= end),
                });
        }
    }

    #[inline(always)]
    fn has_every_column(&self, table: &Table) -> bool {
        let count = table.columns.len();
        let is_dense = count > 0 && self.cells.get(count - 1).is_some_and(|last| usize::from(last.column) == count);
        is_dense || self.has_every_visible_column(table)
    }

    fn has_every_visible_column(&self, table: &Table) -> bool {
        (1..).zip(&table.columns).all(|(number, column)| column.place.is_none() || self.get(number).is_some())
    }
}

#[inline]
pub fn stored(table: &Table, column: u16) -> Option<&StoredColumn> {
    table.columns.get(usize::from(column).checked_sub(1)?)
}

/// Whether the cells are whole values of rising columns.
#[inline(always)]
fn is_plain(cells: &[Cell<'_>]) -> bool {
    plain_length(cells) == cells.len()
}

#[inline(always)]
fn plain_length(cells: &[Cell<'_>]) -> usize {
    let mut previous = 0;
    let is_odd = |cell: &Cell<'_>| std::mem::replace(&mut previous, cell.column) >= cell.column || cell.split != 0;
    cells.iter().position(is_odd).unwrap_or(cells.len())
}

/// Whether the cells are plain, or have been made so by putting two plain runs in order. Oracle inserts a row's last
/// piece first, and this is quicker than sorting.
fn make_plain(cells: &mut [Cell<'_>]) -> bool {
    let turn = plain_length(cells);
    let (first, second) = cells.split_at(turn);
    let can_turn = match (first.first(), second.last()) {
        (_, None) => return true,
        (Some(lowest), Some(last)) => last.column < lowest.column && is_plain(second),
        (None, _) => false,
    };
    if can_turn {
        cells.rotate_left(turn);
    }
    can_turn
}

#[cold]
fn sort(cells: &mut Vec<Cell<'_>>) -> Parsed<()> {
    if cells.iter().any(|cell| cell.split != 0 || cell.column == 0) {
        return Err(PARTLY_LOGGED);
    }
    cells.sort_by_key(|cell| cell.column);
    cells.dedup_by_key(|cell| cell.column);
    Ok(())
}

/// Adds the cells of `more` whose columns `cells` lacks. Both are sorted.
#[inline(always)]
fn merge<'a>(cells: &mut Vec<Cell<'a>>, more: &[Cell<'a>]) {
    if !more.is_empty() {
        merge_some(cells, more);
    }
}

/// The same, and leaves `more` with anything in it. An update changes a few columns, and may log all the others.
#[inline(always)]
fn merge_into_many<'a>(cells: &mut Vec<Cell<'a>>, more: &mut Vec<Cell<'a>>) {
    const FEW: usize = 16;
    if cells.len() > FEW.min(more.len()) {
        return merge(cells, more);
    }
    for cell in cells.iter() {
        match more.binary_search_by_key(&cell.column, |logged| logged.column) {
            Ok(place) => more[place] = *cell,
            Err(place) => more.insert(place, *cell),
        }
    }
    std::mem::swap(cells, more);
}

fn merge_some<'a>(cells: &mut Vec<Cell<'a>>, more: &[Cell<'a>]) {
    // From the back, in place. Each duplicate leaves one slot unused, and those are closed at the end.
    let mut own = cells.len();
    cells.extend_from_slice(more);
    let mut to = cells.len();
    for cell in more.iter().rev() {
        while own > 0 && cells[own - 1].column > cell.column {
            (own, to) = (own - 1, to - 1);
            cells[to] = cells[own];
        }
        if own == 0 || cells[own - 1].column < cell.column {
            to -= 1;
            cells[to] = *cell;
        }
    }
    cells.drain(own..to);
}

const PARTLY_LOGGED: Flaw = Flaw("a value that is split over row pieces is only partly logged");

/// The fragments of one value, given in log order, from first to last.
fn in_order<'a>(fragments: &[Cell<'a>]) -> Parsed<Vec<Cell<'a>>> {
    let only = |wanted: &dyn Fn(&Cell<'a>) -> bool| {
        let mut found = fragments.iter().filter(|cell| wanted(cell));
        found.next().filter(|_| found.next().is_none()).copied()
    };
    let first = only(&|cell| cell.split == CONTINUES).ok_or(PARTLY_LOGGED)?;
    only(&|cell| cell.split == CONTINUED).ok_or(PARTLY_LOGGED)?;
    let follow = |cell: &Cell<'a>| only(&|next| cell.split & CONTINUES != 0 && next.link[0] == cell.link[1]);
    let chain: Vec<Cell<'a>> = std::iter::successors(Some(first), follow).take(fragments.len() + 1).collect();
    if chain.len() == fragments.len() && chain.last().is_some_and(|last| last.split == CONTINUED) {
        return Ok(chain);
    }
    // Updates and supplemental columns name no next piece. Oracle works through a row from one end or the other.
    match (fragments.first().map(|cell| cell.split), fragments.last().map(|cell| cell.split)) {
        (Some(CONTINUES), Some(CONTINUED)) => Ok(fragments.to_vec()),
        (Some(CONTINUED), Some(CONTINUES)) => Ok(fragments.iter().rev().copied().collect()),
        _ => Err(Flaw("the order of a value's fragments cannot be told")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn merging_keeps_the_first_list_and_adds_what_it_lacks() {
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..2000 {
            let mut pick = |value| (1..12).filter(|_| random.bool()).map(|n| Cell::new(n, value)).collect::<Vec<_>>();
            let mut own = pick(&b"own"[..]);
            let more = pick(&b"more"[..]);
            let expected: std::collections::BTreeMap<_, _> =
                more.iter().chain(&own).map(|c| (c.column, c.value)).collect();
            if random.bool() {
                merge(&mut own, &more)
            } else {
                merge_into_many(&mut own, &mut more.clone())
            }
            assert_eq!(own.iter().map(|c| (c.column, c.value)).collect::<Vec<_>>(), Vec::from_iter(expected));
        }
    }

    #[test]
    fn fragments_follow_their_chain_whatever_their_log_order() {
        let fragment = |text: &'static str, split, own, next| Cell {
            split,
            link: link((own, 0), (next, 0)),
            ..Cell::new(2, text.as_bytes())
        };
        let both = CONTINUED | CONTINUES;
        let mut change = RowChange::default();
        change.new.cells = vec![
            fragment("c", both, 7, 9),
            fragment("a", CONTINUES, 5, 8),
            fragment("d", CONTINUED, 9, 0),
            fragment("b", both, 8, 7),
        ];
        let mut arena = Vec::new();
        change.join(&mut arena).unwrap();
        assert_eq!(change.new.cells[0].value, b"abcd");

        let mut change = RowChange::default();
        let mut arena = Vec::new();
        change.new.cells = vec![fragment("a", CONTINUES, 5, 8), fragment("b", both, 8, 7)];
        assert_eq!(change.join(&mut arena), Err(PARTLY_LOGGED));
    }
}
