//! Objects with committed rows that a dictionary of the whole database does not list. Nothing else shows that
//! following the dictionary has missed something.

use crate::{
    lcr::Scn,
    oracle::{
        checkpoint::UnknownObject,
        context::ObjectKey,
        dictionary::{Dictionary, Object, TableChange},
    },
    proto,
};

/// Room for the segments of a parallel statement that loads many partitions. The counter goes on beyond it.
const MAX_KEPT: usize = 1024;
const MAX_REPORTED: usize = 10;

/// In the order in which they were first met.
pub struct UnknownObjects(pub Vec<UnknownObject>);

impl UnknownObjects {
    pub fn add(&mut self, key: ObjectKey, changes: u64, commit_scn: Scn) {
        if let Some(known) = self.0.iter_mut().rfind(|known| known.key == key) {
            known.changes += changes;
            known.last_scn = commit_scn;
        } else if self.0.len() < MAX_KEPT {
            self.0.push(UnknownObject { key, changes, first_scn: commit_scn, last_scn: commit_scn });
        }
    }

    /// Forgets those that a commit's `changes` explain: a statement can have other transactions fill its segments
    /// before it lists them. Returns the ids of the new tables that were filled so, whose rows no subscriber has.
    pub fn explain(&mut self, changes: &[TableChange], dictionary: &Dictionary) -> Vec<u32> {
        let mut filled = Vec::new();
        self.0.retain(|unknown| {
            let table = match unknown.key.look_up(dictionary) {
                Object::Unknown => return true,
                Object::Table(table) => table.object_id,
                Object::System(_) | Object::LobSegment(_) | Object::LobIndex(_) | Object::Other => return false,
            };
            match changes.iter().find(|change| change.after.as_ref().is_some_and(|after| after.object_id == table)) {
                Some(change) if change.before.is_none() => {
                    filled.push(table);
                    false
                }
                Some(change) => !change.segments_replaced && !change.segments_swapped,
                None => true,
            }
        });
        filled
    }

    /// Loading a fresh snapshot is the remedy, so it ends the warnings about what came before.
    pub fn forget_before_snapshot(&mut self, dictionary: &Dictionary) {
        self.0.retain(|unknown| dictionary.snapshot_scn().is_none_or(|scn| unknown.last_scn > scn));
    }

    pub fn report(&self) -> Vec<proto::UnknownObject> {
        let describe = |unknown: &UnknownObject| {
            let (object_id, data_object_id) = match unknown.key {
                ObjectKey::Object(id) => (id, 0),
                ObjectKey::Segment(id) => (0, id),
            };
            proto::UnknownObject { object_id, data_object_id, changes: unknown.changes, first_scn: unknown.first_scn }
        };
        self.0.iter().take(MAX_REPORTED).map(describe).collect()
    }

    pub fn warnings(&self) -> Vec<String> {
        let warn = |UnknownObject { key, changes, first_scn, .. }: &UnknownObject| {
            let (column, id) = match key {
                ObjectKey::Object(id) => ("OBJECT_ID", id),
                ObjectKey::Segment(id) => ("DATA_OBJECT_ID", id),
            };
            format!(
                "the dictionary does not list the object with {column} {id}, so its committed changes are not captured \
                 ({changes} since SCN {first_scn}). Find it in DBA_OBJECTS, load a fresh snapshot, and copy its table \
                 again if a rule covers that"
            )
        };
        self.0.iter().take(MAX_REPORTED).map(warn).collect()
    }
}
