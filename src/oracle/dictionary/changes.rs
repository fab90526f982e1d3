//! Applies a delta, and tells what it did to users' tables.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{
    Appearance, Delta, Dictionary, TableChange,
    keys::schema_logging,
    objects::Part,
    sys::{Sys, obj, tab},
};

/// What happened to a table's segments.
#[derive(Default)]
struct Storage {
    changed: bool,
    replaced: bool,
    swapped: bool,
    has_segment: bool,
    /// A new segment gets the id of its object, or a higher one where object ids are reused.
    has_lower_segment_id: bool,
}

impl Dictionary {
    pub fn apply(&self, delta: &Delta) -> (Self, Vec<TableChange>) {
        let (mut next, touched) = self.edited(delta);
        let mut changes = Vec::new();
        for (id, storage) in touched {
            if let Some(slot) = self.tables.get(&id).filter(|_| self.built(id) == next.built(id)) {
                next.tables.insert(id, slot.clone());
            }
            let before = self.user_table(id).cloned();
            let after = next.user_table(id).cloned();
            let (differs, took_name) = match (&before, &after) {
                (None, None) => continue,
                (Some(before), Some(after)) => {
                    // A redefinition ends with two tables trading names.
                    let holder = self.table_named(&after.definition.object_owner, &after.definition.object_name);
                    (!Arc::ptr_eq(before, after), holder.is_some_and(|holder| holder.object_id != id))
                }
                _ => (true, false),
            };
            let stays = before.is_some() && after.is_some();
            if differs || storage.changed {
                let appearance = before.is_none().then(|| self.appearance(&next, id, &storage));
                changes.push(TableChange {
                    appearance,
                    before,
                    after,
                    segments_replaced: stays && storage.replaced,
                    segments_swapped: stays && (storage.swapped || took_name),
                });
            }
        }
        (next, changes)
    }

    fn appearance(&self, next: &Self, table: u32, storage: &Storage) -> Appearance {
        let was_listed = self.rows.is_table(table) && self.rows.one(Sys::Col, table).is_some();
        // A clustered table has its cluster's segment.
        let is_clustered = next.rows.one(Sys::Tab, table).is_some_and(|row| row.id(tab::CLUCOLS).is_some());
        if was_listed || (storage.has_lower_segment_id && !is_clustered) {
            Appearance::WithOlderSegments
        } else if storage.has_segment {
            Appearance::WithSegments
        } else {
            Appearance::WithoutSegment
        }
    }

    /// As [`Self::apply`], without building any table to compare it.
    pub(super) fn advance(&self, delta: &Delta) -> Self {
        self.edited(delta).0
    }

    /// The next version, and the tables that may differ in it.
    fn edited(&self, delta: &Delta) -> (Self, BTreeMap<u32, Storage>) {
        let mut next = self.clone();
        for (key, edits) in delta.0.iter() {
            next.rows.edit(*key, edits);
        }

        let mut touched: BTreeMap<u32, Storage> = BTreeMap::new();
        let objects: BTreeSet<u32> = delta.0.keys().filter(|key| key.0.describes_objects()).map(|key| key.1).collect();
        for id in objects {
            if self.rows.is_table(id) || next.rows.is_table(id) {
                touched.entry(id).or_default();
            }
            self.compare_storage(&next, id, &mut touched);
        }
        for (_, user) in delta.0.keys().filter(|key| key.0 == Sys::User) {
            let [before, after] = [self, &next].map(|version| {
                version.rows.one(Sys::User, *user).map(|row| (row.name().to_owned(), schema_logging(&row)))
            });
            if before != after {
                let is_owned =
                    |id: &&u32| self.rows.one(Sys::Obj, **id).is_some_and(|row| row.get(obj::OWNER) == Some(*user));
                for id in self.tables.keys().filter(is_owned) {
                    touched.entry(*id).or_default();
                }
            }
        }

        for id in touched.keys() {
            if next.rows.is_table(*id) {
                next.tables.insert(*id, Arc::default());
            } else {
                next.tables.remove(id);
            }
        }
        (next, touched)
    }

    /// Notes the tables that an object belongs to before and after, and what became of its segment.
    fn compare_storage(&self, next: &Self, id: u32, touched: &mut BTreeMap<u32, Storage>) {
        let old_home = self.rows.home(id);
        let new_home = next.rows.home(id);
        let old_segments = self.rows.segments_of(id);
        let new_segments = next.rows.segments_of(id);
        let moved = old_home != new_home;
        for (table, part) in old_home.into_iter().chain(new_home) {
            touched.entry(table).or_default().changed |= part != Part::Index && (moved || old_segments != new_segments);
        }
        if let Some((table, Part::Rows)) = old_home {
            let mut pairs = old_segments.iter().zip(&new_segments);
            touched.entry(table).or_default().replaced |=
                pairs.any(|(old, new)| old.is_some() && (moved || old != new));
        }
        if let Some((table, Part::Rows)) = new_home {
            let gained = new_segments.iter().filter(|segment| moved || !old_segments.contains(segment)).flatten();
            let mut old_homes = gained.flat_map(|segment| self.rows.objects_in(*segment)).map(|id| self.rows.home(id));
            let storage = touched.entry(table).or_default();
            storage.swapped |= old_homes.any(|home| home.is_some_and(|home| home.0 != table));
            storage.has_segment |= new_segments.iter().any(Option::is_some);
            storage.has_lower_segment_id |= new_segments.iter().flatten().any(|segment| *segment < id);
        }
    }
}
