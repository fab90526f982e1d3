//! The net effect of a run of changes on one table.
//!
//! It follows rows and not keys, so a row keeps the columns that the log does not mention when its key changes. An old
//! value is compared here if the run has already seen that column, and otherwise becomes a check of the stored row.

use std::{hash::BuildHasher, rc::Rc};

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::cells::{Buffer, Cell};
use crate::{
    error::Result,
    lcr::field::column as kind,
    proto::CommandType,
    replicate::{
        postgres::{
            target::{Batching, Target},
            value::{Storage, Substitutes},
        },
        row::EncodedRow,
    },
};

/// The rows that can have one key at a time. A change to one of them looks at them all.
const MOST_HOLDERS: usize = 100;

pub struct NetEffect {
    pub target: Rc<Target>,
    pub buffer: Buffer,
    /// In the order of their first changes.
    pub rows: Vec<Row>,
    /// For each row, a check for each column, and then a value for each column.
    cells: Vec<Cell>,
    keys: Vec<Key>,
    /// By the hash of [`Key::encoded`].
    key_numbers: FxHashMap<u64, usize>,
    /// The keys that guests of the open transaction have taken.
    visited: Vec<usize>,
    pub change_count: usize,
    /// The change that is being added.
    old: Vec<Cell>,
    new: Vec<Cell>,
    encoded_key: Vec<u8>,
    places: Places,
}

pub struct Row {
    /// The key under which the destination has it. `None` if the run has inserted it.
    pub origin: Option<usize>,
    pub is_deleted: bool,
    key: Option<usize>,
    /// The transaction in which it took its key, if another row may have had that key then. Until that transaction
    /// ends, the row is a *guest* there.
    guest_in: Option<u32>,
    row_id: Cell,
    /// Another row with the same key.
    next: Option<usize>,
}

struct Key {
    /// Its values, each after its length.
    encoded: Cell,
    /// The first of the run's rows that have it now.
    holder: Option<usize>,
    stored: Stored,
}

/// What the destination has under a key.
#[derive(Clone, PartialEq)]
enum Stored {
    Unknown,
    /// One of the run's rows.
    Row,
    /// Nothing, or a change of the run would have been a duplicate. With the key's values.
    Nothing(Vec<Cell>),
}

/// The row that an update or a delete is about.
enum Found {
    Stored,
    /// `is_certain` is false if a stored row with the same key could be meant instead.
    Followed {
        row: usize,
        is_certain: bool,
    },
}

impl NetEffect {
    pub fn new(target: Rc<Target>) -> Self {
        let unknown = vec![Cell::UNKNOWN; target.columns.len()];
        Self {
            target,
            buffer: Buffer::default(),
            rows: Vec::new(),
            cells: Vec::new(),
            keys: Vec::new(),
            key_numbers: FxHashMap::default(),
            visited: Vec::new(),
            change_count: 0,
            old: unknown.clone(),
            new: unknown,
            encoded_key: Vec::new(),
            places: Places::default(),
        }
    }

    pub fn clear(&mut self) {
        if self.rows.is_empty() && self.keys.is_empty() {
            self.buffer.clear();
        } else {
            *self = Self::new(self.target.clone());
        }
    }

    pub fn bytes(&self) -> usize {
        let index = self.keys.len() * 2 * size_of::<(u64, usize)>();
        self.buffer.len() + size_of_val(&*self.cells) + size_of_val(&*self.rows) + size_of_val(&*self.keys) + index
    }

    /// The old values that the stored row must have.
    pub fn checks(&self, row: usize) -> &[Cell] {
        &self.cells[2 * row * self.old.len()..][..self.old.len()]
    }

    /// The values that the run has given the row.
    pub fn values(&self, row: usize) -> &[Cell] {
        &self.cells[(2 * row + 1) * self.old.len()..][..self.old.len()]
    }

    /// The value to write to a stored row, unless it is checked to have that already.
    pub fn changed_value(&self, row: usize, place: usize) -> Cell {
        let value = self.values(row)[place];
        if self.buffer.are_identical(value, self.checks(row)[place]) { Cell::UNKNOWN } else { value }
    }

    /// Whether a stored row ends up under a key that another stored row has had.
    pub fn displaces(&self, row: &Row) -> bool {
        row.key != row.origin && row.key.is_some_and(|key| self.keys[key].stored == Stored::Row)
    }

    pub fn has_moved(&self, row: &Row) -> bool {
        row.key != row.origin
    }

    /// The values of keys that rows have only passed through, and that the destination must not have.
    pub fn vacant_keys(&self) -> impl Iterator<Item = &[Cell]> {
        self.keys.iter().filter_map(|key| match &key.stored {
            Stored::Nothing(cells) if key.holder.is_none() => Some(cells.as_slice()),
            _ => None,
        })
    }

    pub fn is_unsettled(&self) -> bool {
        !self.visited.is_empty()
    }

    /// At the end of a transaction. False if two rows still have one key.
    pub fn settle_keys(&mut self) -> bool {
        let mut holders = self.visited.drain(..).filter_map(|key| self.keys[key].holder);
        holders.all(|holder| self.rows[holder].next.is_none())
    }

    /// `None` if the change has to be written by itself. The effect is then as it was.
    pub fn add(&mut self, change: &EncodedRow<'_>, transaction: u32, substitutes: Substitutes) -> Option<()> {
        let follows_keys = self.target.batching == Batching::NetEffect;
        match change.command {
            CommandType::Insert => {
                self.read(change, substitutes)?;
                self.insert(change, transaction)?;
            }
            CommandType::Update | CommandType::Delete if follows_keys => {
                self.read(change, substitutes)?;
                self.update_or_delete(change, transaction)?;
            }
            _ => return None,
        }
        self.change_count += 1;
        Some(())
    }

    fn read(&mut self, change: &EncodedRow<'_>, substitutes: Substitutes) -> Option<()> {
        self.old.fill(Cell::UNKNOWN);
        self.new.fill(Cell::UNKNOWN);
        for value in change.columns() {
            let value = value.ok()?;
            let Some(place) = self.places.find(&self.target, value.name).ok()? else { continue };
            let column = &self.target.columns[place];
            if !value.is_old {
                self.new[place] = self.buffer.push_value(&value, column, substitutes)?;
                continue;
            }
            let is_comparable = match value.kind {
                kind::CHUNKED => return None,
                kind::UNAVAILABLE => false,
                kind::UNDECODABLE_TEXT => column.storage == Storage::Bytes,
                _ => true,
            };
            if is_comparable && !column.is_lob() {
                self.old[place] = self.buffer.push_value(&value, column, substitutes)?;
            }
        }
        Some(())
    }

    fn insert(&mut self, change: &EncodedRow<'_>, transaction: u32) -> Option<()> {
        let is_guest = self.target.source_key_deferrable;
        let mut key = None;
        if self.target.batching == Batching::NetEffect {
            self.old.fill(Cell::UNKNOWN);
            key = Some(self.free_key(is_guest)?);
        }
        let row = self.new_row(None);
        self.record(row, change);
        if let Some(key) = key {
            self.arrive(row, key, is_guest.then_some(transaction));
        }
        Some(())
    }

    fn update_or_delete(&mut self, change: &EncodedRow<'_>, transaction: u32) -> Option<()> {
        let key = self.key_number(|effect, place| effect.old[place])?;
        let found = self.find(key, change, transaction)?;
        let is_delete = change.command == CommandType::Delete;
        let is_changed =
            |&place: &usize| self.new[place].is_known() && !self.buffer.are_identical(self.new[place], self.old[place]);
        let is_guest =
            self.target.source_key_deferrable || self.target.dialect.spec().tables.checks_keys_at_statement_end;
        let new_key = if !is_delete && self.target.keys[0].iter().any(is_changed) {
            Some(self.free_key(is_guest)?)
        } else {
            None
        };
        let leaves = is_delete || new_key.is_some();

        let row = match found {
            Found::Stored => {
                self.keys[key].stored = Stored::Row;
                let row = self.new_row(Some(key));
                self.arrive(row, key, None);
                row
            }
            Found::Followed { row, is_certain } => {
                let may_have_shared = self.target.source_key_deferrable && self.rows[row].guest_in == Some(transaction);
                if self.keys[key].stored == Stored::Unknown && (!is_certain || (leaves && !may_have_shared)) {
                    self.keys[key].stored =
                        Stored::Nothing(self.target.keys[0].iter().map(|place| self.old[*place]).collect());
                }
                row
            }
        };
        self.record(row, change);
        if leaves {
            self.leave(row, key);
        }
        if let Some(new_key) = new_key {
            self.arrive(row, new_key, is_guest.then_some(transaction));
        }
        self.rows[row].is_deleted = is_delete;
        Some(())
    }

    /// `None` if the change does not fit what the run has seen, or could be about either of two rows that differ.
    fn find(&self, key: usize, change: &EncodedRow<'_>, transaction: u32) -> Option<Found> {
        let holders = || std::iter::successors(self.keys[key].holder, |row| self.rows[*row].next);
        let is_guest = |row: usize| self.rows[row].guest_in == Some(transaction);
        let may_be_shared = holders().any(is_guest);
        let has_row_id = |row: usize| self.buffer.get(self.rows[row].row_id).unwrap_or_default() == change.row_id;
        let mut candidates = holders().filter(|row| self.fits(*row) && (!may_be_shared || has_row_id(*row)));
        let Some(row) = candidates.next() else {
            return (self.keys[key].stored == Stored::Unknown && holders().all(is_guest)).then_some(Found::Stored);
        };
        // Of rows that are alike in every column, any one will do.
        let is_whole = |row: usize| {
            let mut logged = self.target.columns.iter().enumerate().filter(|(_, column)| column.source.is_some());
            logged.all(|(place, _)| self.old[place].is_known() && self.latest(row, place).is_known())
        };
        let is_certain = !may_be_shared || !change.row_id.is_empty() || is_whole(row);
        (is_certain || candidates.next().is_none()).then_some(Found::Followed { row, is_certain })
    }

    /// Whether a row can have the change's old values.
    fn fits(&self, row: usize) -> bool {
        self.old.iter().enumerate().filter(|(_, old)| old.is_known()).all(|(place, old)| {
            match self.latest(row, place) {
                // An insert that left the column out has given it a default, which only the destination knows.
                Cell::UNKNOWN => self.rows[row].origin.is_some(),
                latest => self.buffer.are_identical(latest, *old),
            }
        })
    }

    fn latest(&self, row: usize, place: usize) -> Cell {
        self.values(row)[place].or(self.checks(row)[place])
    }

    fn record(&mut self, row: usize, change: &EncodedRow<'_>) {
        let width = self.old.len();
        let (checks, values) = self.cells[2 * row * width..][..2 * width].split_at_mut(width);
        for place in 0..width {
            if !values[place].is_known() {
                checks[place] = checks[place].or(self.old[place]);
            }
            values[place] = self.new[place].or(values[place]);
        }
        self.rows[row].row_id = self.buffer.push(change.row_id);
    }

    fn new_row(&mut self, origin: Option<usize>) -> usize {
        self.cells.resize(self.cells.len() + 2 * self.old.len(), Cell::UNKNOWN);
        self.rows.push(Row { origin, is_deleted: false, key: None, guest_in: None, row_id: Cell::UNKNOWN, next: None });
        self.rows.len() - 1
    }

    /// The key that the change gives its row. `None` if another row has it, and they cannot share it.
    fn free_key(&mut self, is_guest: bool) -> Option<usize> {
        let key = self.key_number(|effect, place| effect.new[place].or(effect.old[place]))?;
        let holders = std::iter::successors(self.keys[key].holder, |row| self.rows[*row].next);
        (holders.count() < if is_guest { MOST_HOLDERS } else { 1 }).then_some(key)
    }

    /// `None` if a part of the key is NULL or not logged, or another key has its hash.
    fn key_number(&mut self, cell: impl Fn(&Self, usize) -> Cell) -> Option<usize> {
        self.encoded_key.clear();
        for &place in &self.target.keys[0] {
            let bytes = self.buffer.get(cell(self, place))?;
            self.encoded_key.extend_from_slice(&(bytes.len() as u32).to_le_bytes());
            self.encoded_key.extend_from_slice(bytes);
        }
        let number = *self.key_numbers.entry(FxBuildHasher.hash_one(&self.encoded_key)).or_insert(self.keys.len());
        if number == self.keys.len() {
            self.keys.push(Key { encoded: self.buffer.push(&self.encoded_key), holder: None, stored: Stored::Unknown });
        }
        (self.buffer.get(self.keys[number].encoded)? == self.encoded_key).then_some(number)
    }

    fn arrive(&mut self, row: usize, key: usize, guest_in: Option<u32>) {
        let arriving = &mut self.rows[row];
        arriving.next = self.keys[key].holder.replace(row);
        arriving.key = Some(key);
        arriving.guest_in = guest_in;
        if guest_in.is_some() {
            self.visited.push(key);
        }
    }

    fn leave(&mut self, row: usize, key: usize) {
        let next = self.rows[row].next.take();
        self.rows[row].key = None;
        let mut holders = std::iter::successors(self.keys[key].holder, |holder| self.rows[*holder].next);
        match holders.find(|holder| self.rows[*holder].next == Some(row)) {
            Some(earlier) => self.rows[earlier].next = next,
            None => self.keys[key].holder = next,
        }
    }
}

/// The destination's column for each name that changes have had. Changes list their columns in one order, so the search
/// starts after the last match.
#[derive(Default)]
struct Places {
    known: Vec<(Box<[u8]>, Option<usize>)>,
    next: usize,
}

impl Places {
    /// As [`Target::place`].
    #[inline]
    fn find(&mut self, target: &Target, name: &[u8]) -> Result<Option<usize>> {
        let mut indexes = (self.next..self.known.len()).chain(0..self.next);
        let index = match indexes.find(|index| *self.known[*index].0 == *name) {
            Some(index) => index,
            None => {
                self.known.push((name.into(), target.place(&String::from_utf8_lossy(name))?));
                self.known.len() - 1
            }
        };
        self.next = index + 1;
        Ok(self.known[index].1)
    }
}
