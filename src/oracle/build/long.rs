//! Joins the value of a LONG or LONG RAW column, which can fill any number of row pieces.
//!
//! The pieces are put in order by their next addresses, since a client that streams a value may have it written head
//! first. A large value is not copied: its parts are read from the transaction's spool as it is sent.

use rustc_hash::FxHashMap;

use crate::{
    oracle::{
        redo::{Flaw, Parsed},
        row::{Address, Cell, Image, Link, Piece, RowChange},
    },
    pipeline::MAX_ROW_BYTES,
};

const PARTLY_LOGGED: Flaw = Flaw("a LONG value is only partly logged, or the order of its row pieces cannot be told");
/// Stands in a cell for a value that is not in memory.
const ELSEWHERE: &[u8] = &[0];

/// The part of the value that one piece holds.
struct Fragment {
    /// `None` if the change does not log it.
    next: Option<Address>,
    is_first: bool,
    is_last: bool,
    /// Where it is in the side's `bytes`, as long as those are kept.
    start: usize,
    length: u32,
    /// Where a part of a new value is in the spool.
    offset: u64,
}

/// The old or the new value.
#[derive(Default)]
struct Side {
    fragments: FxHashMap<Address, Fragment>,
    bytes: Vec<u8>,
    is_large: bool,
}

/// What the change in hand has logged of its table's LONG column.
#[derive(Default)]
pub struct LongPieces {
    old: Side,
    new: Side,
    /// The old next addresses of pieces that were pointed elsewhere.
    old_links: FxHashMap<Address, Option<Address>>,
}

impl LongPieces {
    /// `logged` is what the piece adds to a change, and `offset_of` finds its new bytes in the spool. Returns whether
    /// the piece has nothing else, and need not be kept.
    pub fn add(
        &mut self,
        column: u16,
        piece: &Piece<'_>,
        logged: &RowChange<'_>,
        offset_of: impl Fn(&[u8]) -> u64,
    ) -> Parsed<bool> {
        let [old, new] = piece.links()?;
        let old_cell = logged.old.cells.iter().find(|cell| cell.column == column);
        let new_cell = logged.new.cells.iter().find(|cell| cell.column == column);
        // A piece may be rewritten twice: the first undo has the old state, and the last redo the new.
        if let Some(cell) = old_cell
            && !self.old.fragments.contains_key(&old.own)
            && !self.new.fragments.contains_key(&old.own)
        {
            self.old.add(Link { next: self.old_links.remove(&old.own).unwrap_or(old.next), ..old }, cell, 0);
        }
        if let Some(cell) = new_cell {
            let next = new.next.or_else(|| self.new.fragments.get(&new.own)?.next);
            self.new.add(Link { next, ..new }, cell, if cell.value.is_empty() { 0 } else { offset_of(cell.value) });
        } else if piece.is_forward() {
            match self.new.fragments.get_mut(&new.own) {
                Some(fragment) => fragment.next = new.next,
                None => drop(self.old_links.entry(old.own).or_insert(old.next)),
            }
        } else if piece.replaces_columns() {
            self.new.fragments.remove(&new.own);
        }
        let mut cells = logged.old.cells.iter().chain(&logged.new.cells).peekable();
        let has_only_middle = cells.peek().is_some()
            && cells.all(|cell| cell.column == column && cell.continues_previous() && cell.continues_in_next());
        Ok((has_only_middle || piece.is_forward()) && !logged.has_supplemental())
    }

    /// Replaces the column's fragments in a change with its values.
    pub fn finish<'a>(&self, column: u16, change: &mut RowChange<'a>, arena: &'a mut Vec<u8>) -> Parsed<()> {
        let old = self.old.in_order()?;
        let new = self.new.in_order()?;
        change.is_plain = false;
        for image in [&mut change.old, &mut change.new] {
            image.cells.retain(|cell| cell.column != column);
        }
        self.old.join(&old, arena);
        let old_length = arena.len();
        self.new.join(&new, arena);
        let (old_bytes, new_bytes) = arena.split_at(old_length);
        if !(is_whole(&old) && is_whole(&new)) {
            // An update of other columns can rewrite the pieces that they share with the value.
            let is_same =
                ends(&old) == ends(&new) && old_bytes == new_bytes && !self.old.is_large && !self.new.is_large;
            return if is_same { Ok(()) } else { Err(PARTLY_LOGGED) };
        }
        self.old.put(column, old_bytes, &mut change.old);
        self.new.put(column, new_bytes, &mut change.new);
        change.long.is_old_omitted = self.old.is_large;
        if self.new.is_large {
            change.long.new = new.iter().flatten().map(|fragment| (fragment.offset, fragment.length)).collect();
        }
        Ok(())
    }
}

/// Fragments that follow each other.
type Run<'a> = Vec<&'a Fragment>;

/// Whether each run has the value's start, and its end.
fn ends(runs: &[Run<'_>]) -> Vec<(bool, bool)> {
    runs.iter().map(|run| (run.iter().any(|it| it.is_first), run.iter().any(|it| it.is_last))).collect()
}

/// Or not logged at all.
fn is_whole(runs: &[Run<'_>]) -> bool {
    matches!(ends(runs)[..], [] | [(true, true)])
}

impl Side {
    fn add(&mut self, link: Link, cell: &Cell<'_>, offset: u64) {
        let fragment = Fragment {
            next: link.next,
            is_first: !cell.continues_previous(),
            is_last: !cell.continues_in_next(),
            start: self.bytes.len(),
            length: cell.value.len() as u32,
            offset,
        };
        self.fragments.insert(link.own, fragment);
        self.is_large |= self.bytes.len() + cell.value.len() > MAX_ROW_BYTES;
        if !self.is_large {
            self.bytes.extend_from_slice(cell.value);
        }
    }

    /// At most two runs: one from the value's start, and one to its end.
    fn in_order(&self) -> Parsed<Vec<Run<'_>>> {
        let linked = self.fragments.iter().filter(|(_, fragment)| !fragment.is_last);
        let previous: FxHashMap<Address, Address> =
            linked.filter_map(|(own, fragment)| Some((fragment.next?, *own))).collect();
        let mut runs: Vec<Run<'_>> = Vec::new();
        for (_, start) in self.fragments.iter().filter(|(own, _)| !previous.contains_key(own)) {
            if runs.len() == 2 {
                return Err(PARTLY_LOGGED);
            }
            let follow = |fragment: &&Fragment| {
                if fragment.is_last {
                    return None;
                }
                self.fragments.get(&fragment.next?).filter(|next| !next.is_first)
            };
            runs.push(std::iter::successors(Some(start), follow).take(self.fragments.len() + 1).collect());
        }
        runs.sort_by_key(|run| !run[0].is_first);
        let is_possible = matches!(ends(&runs)[..], [] | [(true, _) | (_, true)] | [(true, false), (false, true)]);
        if !is_possible || runs.iter().map(Vec::len).sum::<usize>() != self.fragments.len() {
            return Err(PARTLY_LOGGED);
        }
        // An update in place names no next piece. It sets the whole value, so the rest is what follows.
        if let [start, _] = &runs[..]
            && start.last().is_some_and(|fragment| fragment.next.is_none())
        {
            return Ok(vec![runs.concat()]);
        }
        Ok(runs)
    }

    fn join(&self, runs: &[Run<'_>], out: &mut Vec<u8>) {
        if !self.is_large {
            for fragment in runs.iter().flatten() {
                out.extend_from_slice(&self.bytes[fragment.start..][..fragment.length as usize]);
            }
        }
    }

    fn put<'a>(&self, column: u16, bytes: &'a [u8], image: &mut Image<'a>) {
        if !self.fragments.is_empty() {
            image.cells.push(Cell::new(column, if self.is_large { ELSEWHERE } else { bytes }));
        }
    }
}
