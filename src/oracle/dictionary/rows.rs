//! All SYS rows of one version, in persistent maps.
//!
//! The rows of one SYS table about one subject (say, a table's COL$ rows) are a *group*, packed into one allocation.
//! *Links* lead from a value, a name or a ROWID to the groups that may hold it.

use std::sync::Arc;

use imbl::{OrdMap, OrdSet};
use rustc_hash::FxHashMap;

use super::{
    row::{Row, unpack_all},
    sys::{Sys, obj},
};
use crate::oracle::value::RowId;

/// A SYS table and a subject.
pub type GroupKey = (Sys, u32);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Link {
    sys: Sys,
    /// The place of an indexed number, `BY_NAME`, or `BY_ADDRESS` and up.
    by: u16,
    value: u32,
    subject: u32,
}

const BY_NAME: u16 = 99;
const BY_ADDRESS: u16 = 100;
/// Rows that are near each other share a link, which makes far fewer links than rows.
const SLOTS_PER_LINK: u16 = 64;

fn address(row_id: RowId) -> (u16, u32) {
    (BY_ADDRESS + row_id.slot / SLOTS_PER_LINK, row_id.block)
}

fn name_hash(owner: u32, name: &str) -> u32 {
    crc32fast::hash(name.as_bytes()) ^ owner
}

fn links_of((sys, subject): GroupKey, packed: &[u8]) -> Vec<Link> {
    let mut links = Vec::new();
    for row in unpack_all(sys, packed) {
        let mut link = |(by, value)| links.push(Link { sys, by, value, subject });
        link(address(row.row_id));
        for (place, _) in sys.layout().numbers.iter().enumerate().filter(|(_, number)| number.indexed) {
            row.id(place).into_iter().for_each(|id| link((place as u16, id)));
        }
        if sys == Sys::Obj && matches!(row.get(obj::TYPE), Some(1u8 | 2)) {
            link((BY_NAME, name_hash(row.get(obj::OWNER).unwrap_or(0), row.name())));
        } else if sys == Sys::User {
            link((BY_NAME, name_hash(0, row.name())));
        }
    }
    links.sort_unstable();
    links.dedup();
    links
}

#[derive(Clone, Default)]
pub struct Rows {
    groups: OrdMap<GroupKey, Arc<[u8]>>,
    links: OrdSet<Link>,
}

impl Rows {
    pub fn from_groups(groups: Vec<(GroupKey, Arc<[u8]>)>) -> Self {
        let mut links: Vec<Link> = groups.iter().flat_map(|(key, packed)| links_of(*key, packed)).collect();
        links.sort_unstable();
        Self { groups: groups.into_iter().collect(), links: links.into_iter().collect() }
    }

    pub fn groups(&self) -> impl Iterator<Item = (GroupKey, &[u8])> {
        self.groups.iter().map(|(key, packed)| (*key, &**packed))
    }

    pub fn group_count(&self) -> usize {
        self.groups.len()
    }

    pub fn subjects(&self, sys: Sys) -> impl DoubleEndedIterator<Item = u32> {
        self.groups.range((sys, 0)..=(sys, u32::MAX)).map(|(key, _)| key.1)
    }

    pub fn of(&self, sys: Sys, subject: u32) -> impl Iterator<Item = Row<'_>> {
        unpack_all(sys, self.groups.get(&(sys, subject)).map_or(&[][..], |packed| &**packed))
    }

    pub fn one(&self, sys: Sys, subject: u32) -> Option<Row<'_>> {
        self.of(sys, subject).next()
    }

    fn linked(&self, sys: Sys, (by, value): (u16, u32)) -> impl Iterator<Item = Row<'_>> {
        let link = |subject| Link { sys, by, value, subject };
        self.links.range(link(0)..=link(u32::MAX)).flat_map(move |link| self.of(sys, link.subject))
    }

    /// The rows with this value in an indexed column.
    pub fn having(&self, sys: Sys, place: usize, value: u32) -> impl Iterator<Item = Row<'_>> {
        self.linked(sys, (place as u16, value)).filter(move |row| row.id(place) == Some(value))
    }

    pub fn at(&self, sys: Sys, row_id: RowId) -> Option<Row<'_>> {
        self.linked(sys, address(row_id)).find(|row| row.row_id == row_id)
    }

    pub fn user_named(&self, name: &str) -> Option<u32> {
        self.linked(Sys::User, (BY_NAME, name_hash(0, name))).find(|row| row.name() == name).map(|row| row.subject())
    }

    /// The OBJ$ rows of tables and indexes.
    pub fn objects_named(&self, owner: u32, name: &str) -> impl Iterator<Item = Row<'_>> {
        let rows = self.linked(Sys::Obj, (BY_NAME, name_hash(owner, name)));
        rows.filter(move |row| row.get(obj::OWNER) == Some(owner) && row.name() == name)
    }

    /// Puts rows into a group in place of those with their ROWIDs, and takes out those given as `None`.
    pub fn edit(&mut self, key: GroupKey, edits: &[(RowId, Option<Row>)]) {
        let old = self.groups.remove(&key).unwrap_or_default();
        let edited: FxHashMap<_, _> = edits.iter().map(|(row_id, row)| (*row_id, row)).collect();
        let mut new = Vec::new();
        unpack_all(key.0, &old)
            .filter(|row| !edited.contains_key(&row.row_id))
            .for_each(|row| row.pack(key.0, &mut new));
        edits.iter().flat_map(|(_, row)| row).for_each(|row| row.pack(key.0, &mut new));

        let old_links = links_of(key, &old);
        let new_links = links_of(key, &new);
        for link in old_links.iter().filter(|link| new_links.binary_search(link).is_err()) {
            self.links.remove(link);
        }
        for link in new_links.iter().filter(|link| old_links.binary_search(link).is_err()) {
            self.links.insert(*link);
        }
        if !new.is_empty() {
            self.groups.insert(key, new.into());
        }
    }
}

/// Gathers a snapshot's rows. They come in any order, but mostly those of one group together.
#[derive(Default)]
pub struct Loader {
    /// Runs of rows that came together, each in an allocation of just its size.
    runs: Vec<(GroupKey, Arc<[u8]>)>,
    current_key: Option<GroupKey>,
    current_run: Vec<u8>,
}

impl Loader {
    pub fn add(&mut self, sys: Sys, row: &Row) -> Result<(), String> {
        if let Some(column) = row.missing(sys) {
            return Err(format!("a row of {} has no valid {column}", sys.layout().name));
        }
        let key = Some((sys, row.subject()));
        if key != self.current_key {
            self.end_run();
            self.current_key = key;
        }
        row.pack(sys, &mut self.current_run);
        Ok(())
    }

    fn end_run(&mut self) {
        self.runs.extend(self.current_key.map(|key| (key, Arc::from(&self.current_run[..]))));
        self.current_run.clear();
    }

    pub fn finish(mut self) -> Rows {
        self.end_run();
        self.runs.sort_by_key(|(key, _)| *key);
        let join = |runs: &[(GroupKey, Arc<[u8]>)]| match runs {
            [only] => only.clone(),
            _ => (runs[0].0, runs.iter().flat_map(|(_, packed)| packed.iter().copied()).collect()),
        };
        let groups = self.runs.chunk_by(|one, next| one.0 == next.0).map(join).collect();
        drop(self);
        Rows::from_groups(groups)
    }
}
