//! What a source keeps in the store: its identity, its captures, and the versions of its dictionary.
//!
//! A version is a whole snapshot or what one transaction changed. Each capture begins at a snapshot of its own and
//! stores every change that it reads, so all that lies between that snapshot and its checkpoint is always there.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{dictionary::Dictionary, relation::Relation, server::Identity};
use crate::{
    error::{Class, Error, Reason, Result},
    lcr::Scn,
    pipeline::{SourceState, StateWrite},
    proto::DictionaryVersion,
};

const FORMAT: u8 = 1;
const IDENTITY: &[u8] = b"identity";
const TIMELINE: &[u8] = b"timeline";
const SNAPSHOT: &[u8] = b"snapshot/";
const CHANGE: &[u8] = b"change/";
/// Changes that nothing needs are kept for reading back until there are this many.
const KEPT_CHANGES: usize = 256;

/// Where a capture's log comes from.
#[derive(Clone, Serialize, Deserialize)]
pub struct Origin {
    /// Where its slot began.
    pub lsn: Scn,
    /// Known by number, so that no table that takes its name is believed.
    pub events_table: u32,
    /// The one that it reads. `None` stands for the one on which the source was created.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timeline: Option<u32>,
    /// That of its latest copy, whose rows subscribers may have.
    #[serde(default)]
    pub copied_scn: Scn,
}

/// What one transaction did to the dictionary.
#[derive(Default, Serialize, Deserialize)]
pub struct Change {
    /// `None` for one that was dropped.
    pub relations: BTreeMap<u32, Option<Relation>>,
    pub names: BTreeSet<String>,
}

impl Change {
    pub fn write(&self, commit_scn: Scn) -> Result<StateWrite> {
        Ok((key(CHANGE, commit_scn), Some(encode(self)?)))
    }
}

pub fn encode(value: &impl Serialize) -> Result<Vec<u8>> {
    let mut bytes = vec![FORMAT];
    serde_json::to_writer(&mut bytes, value).map_err(|error| Error::internal(error.to_string()))?;
    Ok(bytes)
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    if bytes.first().is_some_and(|format| *format > FORMAT) {
        let cause = "a later release of Tailrace wrote this source's state";
        return Err(Error::new(Class::FailedPrecondition, Reason::FormatUnsupported, cause)
            .remedy("Run that release, or a later one"));
    }
    bytes.strip_prefix(&[FORMAT]).and_then(|json| serde_json::from_slice(json).ok()).ok_or_else(damaged)
}

fn damaged() -> Error {
    Error::new(
        Class::DataLoss,
        Reason::SourceStateDamaged,
        "the PostgreSQL source's stored state is missing or unreadable",
    )
    .remedy("Restore the data directory from a backup")
}

fn key(kind: &[u8], scn: Scn) -> Vec<u8> {
    [kind, &scn.to_be_bytes()].concat()
}

fn origin_key(capture_id: &str) -> Vec<u8> {
    format!("capture/{capture_id}").into_bytes()
}

fn snapshot(scn: Scn, dictionary: &Dictionary) -> Result<StateWrite> {
    Ok((key(SNAPSHOT, scn), Some(encode(&dictionary.relations().collect::<Vec<_>>())?)))
}

pub struct Stored {
    state: Arc<dyn SourceState>,
    /// Pruning must not take a version from under a reader.
    pruning: parking_lot::RwLock<()>,
    /// Held from reading an origin until it is written back.
    origins: parking_lot::Mutex<()>,
}

impl Stored {
    pub fn new(state: Arc<dyn SourceState>) -> Self {
        Self { state, pruning: Default::default(), origins: Default::default() }
    }

    fn get<T: DeserializeOwned>(&self, key: &[u8]) -> Result<T> {
        decode(&self.state.get(key)?.ok_or_else(damaged)?)
    }

    fn scns(&self, kind: &[u8]) -> Result<Vec<Scn>> {
        let scn = |key: &Vec<u8>| key.last_chunk().copied().map(Scn::from_be_bytes);
        Ok(self.state.keys(kind)?.iter().filter_map(scn).collect())
    }

    pub fn identity(&self) -> Result<Identity> {
        self.get(IDENTITY)
    }

    pub fn initialize(&self, identity: &Identity, scn: Scn, dictionary: &Dictionary) -> Result<()> {
        self.state.write(vec![(IDENTITY.to_vec(), Some(encode(identity)?)), snapshot(scn, dictionary)?])
    }

    pub fn origin(&self, capture_id: &str) -> Result<Origin> {
        self.get(&origin_key(capture_id))
    }

    pub fn add_capture(&self, capture_id: &str, origin: &Origin, dictionary: &Dictionary) -> Result<()> {
        let record = (origin_key(capture_id), Some(encode(origin)?));
        self.state.write(vec![record, snapshot(origin.lsn.saturating_sub(1), dictionary)?])
    }

    /// The latest that a capture has followed the database to, or 0.
    pub fn followed_timeline(&self) -> Result<u32> {
        self.state.get(TIMELINE)?.map_or(Ok(0), |bytes| decode(&bytes))
    }

    pub fn follow(&self, capture_id: &str, timeline: u32) -> Result<()> {
        let _changing = self.origins.lock();
        let origin = Origin { timeline: Some(timeline), ..self.origin(capture_id)? };
        let followed = (TIMELINE.to_vec(), Some(encode(&timeline)?));
        self.state.write(vec![(origin_key(capture_id), Some(encode(&origin)?)), followed])
    }

    pub fn note_copy(&self, capture_id: &str, scn: Scn) -> Result<()> {
        let _changing = self.origins.lock();
        let mut origin = self.origin(capture_id)?;
        origin.copied_scn = origin.copied_scn.max(scn);
        self.state.write(vec![(origin_key(capture_id), Some(encode(&origin)?))])
    }

    /// That of the latest version of the dictionary.
    pub fn last_scn(&self) -> Result<Scn> {
        Ok(self.scns(SNAPSHOT)?.into_iter().chain(self.scns(CHANGE)?).max().unwrap_or_default())
    }

    pub fn remove_capture(&self, capture_id: &str) -> Result<()> {
        let _changing = self.origins.lock();
        self.state.write(vec![(origin_key(capture_id), None)])
    }

    pub fn first_scn(&self) -> Result<Scn> {
        self.scns(SNAPSHOT)?.first().copied().ok_or_else(damaged)
    }

    /// The dictionary after every commit up to `scn`, or the oldest one held if that is later.
    pub fn as_of(&self, scn: Scn) -> Result<Dictionary> {
        let _reading = self.pruning.read();
        let snapshots = self.scns(SNAPSHOT)?;
        let base = *snapshots.iter().rfind(|at| **at <= scn).or(snapshots.first()).ok_or_else(damaged)?;
        let mut dictionary: Dictionary = self.get::<Vec<Relation>>(&key(SNAPSHOT, base))?.into_iter().collect();
        for at in self.scns(CHANGE)?.into_iter().filter(|at| base < *at && *at <= scn) {
            let change: Change = self.get(&key(CHANGE, at))?;
            for (id, relation) in change.relations {
                match relation {
                    Some(relation) => dictionary.insert(relation),
                    None => dictionary.remove(id),
                }
            }
        }
        Ok(dictionary)
    }

    pub fn versions(&self) -> Result<Vec<DictionaryVersion>> {
        let _reading = self.pruning.read();
        let whole = |scn| DictionaryVersion { scn, snapshot: true, changed_tables: Vec::new() };
        let mut versions: Vec<_> = self.scns(SNAPSHOT)?.into_iter().map(whole).collect();
        for scn in self.scns(CHANGE)? {
            let changed_tables: Vec<_> = self.get::<Change>(&key(CHANGE, scn))?.names.into_iter().take(100).collect();
            if !changed_tables.is_empty() {
                versions.push(DictionaryVersion { scn, snapshot: false, changed_tables });
            }
        }
        versions.sort_by_key(|version| version.scn);
        Ok(versions)
    }

    pub fn prune(&self, needed: Scn) -> Result<()> {
        let mut writes = Vec::new();
        let changes = self.scns(CHANGE)?;
        let old_changes = &changes[..changes.partition_point(|at| *at <= needed)];
        let snapshots = self.scns(SNAPSHOT)?;
        let Some(mut base) = snapshots.iter().copied().rfind(|at| *at <= needed) else { return Ok(()) };
        if let Some(last) = old_changes.last().filter(|last| **last > base && old_changes.len() > KEPT_CHANGES) {
            base = *last;
            writes.push(snapshot(base, &self.as_of(base)?)?);
        }
        writes.extend(snapshots.iter().filter(|at| **at < base).map(|at| (key(SNAPSHOT, *at), None)));
        writes.extend(old_changes.iter().filter(|at| **at <= base).map(|at| (key(CHANGE, *at), None)));
        let _writing = self.pruning.write();
        if writes.is_empty() { Ok(()) } else { self.state.write(writes) }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::store::released::assert_still_read;

    #[test]
    fn state_of_format_1_is_still_read() {
        assert_still_read::<Identity>(json!({"system_id": "7", "timeline": 1, "database": "shop"}));
        assert_still_read::<Origin>(json!({"lsn": 9, "events_table": 5}));
        let column = json!({
            "id": 1, "name": "c", "not_null": true, "sent": true, "declared_type": 23, "base_type": 23, "modifier": -1,
            "type_name": "integer", "bare_type_name": "integer", "added_default": "7", "fields": "f",
        });
        let relation = json!({
            "id": 2, "owner": "public", "name": "t", "root": 2, "partitioned": true, "unlogged": true, "file": 3,
            "full_identity": true, "identity": ["c"], "publications": ["p"], "indexes": [4], "columns": [column],
            "keys": [{"kind": "p", "columns": ["c"]}],
        });
        assert_still_read::<Change>(json!({"relations": {"2": relation, "6": null}, "names": ["public.t"]}));
    }

    #[test]
    fn what_release_0_2_0_added_is_still_read() {
        assert_still_read::<Origin>(json!({"lsn": 9, "events_table": 5, "timeline": 2, "copied_scn": 10}));
        assert_still_read::<Relation>(json!({
            "id": 2, "owner": "public", "name": "t", "root": 2, "partitioned": false, "unlogged": false, "file": 3,
            "full_identity": false, "has_virtual_column": true, "publications": [], "indexes": [], "columns": [],
            "keys": [{"kind": "p", "columns": ["c"], "deferrable": true}], "schema_id": 5,
        }));
    }

    #[test]
    fn a_later_format_is_not_taken_for_damage() {
        let reason = |bytes: &[u8]| decode::<Origin>(bytes).err().unwrap().reason();
        assert_eq!([reason(&[FORMAT + 1]), reason(&[FORMAT])], [Reason::FormatUnsupported, Reason::SourceStateDamaged]);
    }
}
