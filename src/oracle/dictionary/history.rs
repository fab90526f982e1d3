//! A source's dictionary versions in its store.
//!
//! A *base* is a whole version: a snapshot, or what pruning folded. It holds the commits up to its SCN, and the deltas
//! above that SCN lead on from it. Keys spell SCNs in hex, so that they sort.

use std::{collections::BTreeMap, io::Read, sync::Arc};

use parking_lot::Mutex;

use super::{Delta, Dictionary, Facts, Snapshot, TableChange, settings::Header, stored};
use crate::{
    error::{Class, Error, Reason, Result},
    lcr::Scn,
    oracle::{checkpoint, lineage::Lineage, value::Charset},
    pipeline::{SourceState, StateWrite},
    proto::DictionaryVersion,
};

const HEADERS: &str = "dictionary/header/";
const ROWS: &str = "dictionary/rows/";
/// The commit key follows the SCN.
const DELTAS: &str = "dictionary/delta/";
/// Absent until a RESETLOGS has been followed.
const LINEAGE: &[u8] = b"dictionary/lineage";
const SCN_DIGITS: usize = 16;

const MAX_LISTED_TABLES: usize = 100;
/// Folding rewrites the whole dictionary, so the larger that is, the more deltas it waits for.
pub const MIN_DELTAS_TO_FOLD: usize = 64;
const GROUPS_PER_DELTA_TO_FOLD: usize = 1000;

/// A stored version that follows the one that a capture starts with.
pub enum Later {
    /// Made by the transaction with this commit key and commit SCN.
    Delta(Vec<u8>, Scn, Delta),
    /// A fresh snapshot, in force above its SCN.
    Snapshot(Arc<Snapshot>),
}

/// A source's versions in its store, shared by its captures. Its keys start with `dictionary/`.
pub struct History {
    state: Arc<dyn SourceState>,
    charset_override: Option<Charset>,
    /// Held while the store is read or changed, so that pruning removes nothing from under a reader.
    cache: Mutex<Cache>,
    /// Of every base, and never empty. It has its own lock, so that asking for facts never waits for a load.
    headers: Mutex<BTreeMap<Scn, Header>>,
    lineage: Mutex<Lineage>,
}

#[derive(Default)]
struct Cache {
    bases: BTreeMap<Scn, Arc<Snapshot>>,
    /// The version last asked for: its base, the deltas in it, and itself.
    recent: Option<(Scn, Vec<DeltaKey>, Dictionary)>,
}

type DeltaKey = (Scn, Vec<u8>);

fn key(prefix: &str, scn: Scn) -> Vec<u8> {
    format!("{prefix}{scn:0SCN_DIGITS$x}").into_bytes()
}

/// Each key with its SCN, in order.
fn keys(state: &dyn SourceState, prefix: &str) -> Result<Vec<(Scn, Vec<u8>)>> {
    let scn =
        |key: &[u8]| Scn::from_str_radix(str::from_utf8(key.get(prefix.len()..)?.get(..SCN_DIGITS)?).ok()?, 16).ok();
    state.keys(prefix.as_bytes())?.into_iter().map(|key| Ok((scn(&key).ok_or_else(stored::damaged)?, key))).collect()
}

fn get(state: &dyn SourceState, key: &[u8]) -> Result<Vec<u8>> {
    state.get(key)?.ok_or_else(stored::damaged)
}

fn refuse(reason: Reason, cause: String) -> Error {
    Error::new(Class::FailedPrecondition, reason, cause)
}

impl History {
    pub fn create(state: Arc<dyn SourceState>, mut file: impl Read, character_set: &str) -> Result<Self> {
        let charset_override = Charset::parse_override(character_set)?;
        let snapshot = Snapshot::read(&mut file, charset_override)?;
        let leftovers = state.keys(b"dictionary/")?;
        let lineage = Mutex::new(Lineage::new(snapshot.facts.resetlogs_id));
        let history = Self { state, charset_override, cache: Mutex::default(), headers: Mutex::default(), lineage };
        history.store_base(&mut history.cache.lock(), snapshot, leftovers)?;
        Ok(history)
    }

    pub fn open(state: Arc<dyn SourceState>, character_set: &str) -> Result<Self> {
        let charset_override = Charset::parse_override(character_set)?;
        let read = |(scn, key): (Scn, Vec<u8>)| Ok((scn, stored::decode_header(&get(&*state, &key)?)?));
        let headers: BTreeMap<_, _> = keys(&*state, HEADERS)?.into_iter().map(read).collect::<Result<_>>()?;
        let first = headers.values().next().ok_or_else(stored::damaged)?;
        let lineage = state.get(LINEAGE)?.map(|stored| checkpoint::decode(&stored)).transpose()?;
        let lineage = Mutex::new(lineage.unwrap_or_else(|| Lineage::new(first.facts.resetlogs_id)));
        Ok(Self { state, charset_override, cache: Mutex::default(), headers: Mutex::new(headers), lineage })
    }

    pub fn lineage(&self) -> Lineage {
        self.lineage.lock().clone()
    }

    /// Takes up the incarnations that a lineage adds. The versions that they undo are left out from then on.
    pub fn follow(&self, lineage: &Lineage) -> Result<()> {
        let _no_change = self.cache.lock();
        let held = self.lineage();
        if held.starts_with(lineage) {
            return Ok(());
        }
        let snapshot_scn = self.facts(Scn::MAX).scn;
        if !lineage.starts_with(&held) || lineage.number_at(snapshot_scn) != held.number_at(snapshot_scn) {
            let cause = "the source changed while a RESETLOGS was being followed";
            return Err(Error::new(Class::Unavailable, Reason::NewIncarnation, cause));
        }
        self.state.write(vec![(LINEAGE.to_vec(), Some(checkpoint::encode(lineage)))])?;
        self.lineage.lock().clone_from(lineage);
        Ok(())
    }

    /// A capture that has not met a RESETLOGS yet can still store deltas that it undid, so they are not just removed.
    fn deltas(&self) -> Result<Vec<DeltaKey>> {
        let lineage = self.lineage();
        let mut deltas = keys(&*self.state, DELTAS)?;
        deltas.retain(|(scn, key)| lineage.undone_in(*scn, &key[DELTAS.len() + SCN_DIGITS..]).is_none());
        Ok(deltas)
    }

    /// The oldest SCN for which a version is held.
    pub fn first_scn(&self) -> Scn {
        self.facts(0).scn
    }

    /// The facts of the latest snapshot that was loaded at or below `scn`, or else of the first. Once versions are
    /// folded into a snapshot, it has the SCN of the last of them and no longer knows the oldest open transaction.
    pub fn facts(&self, scn: Scn) -> Facts {
        self.read_header(scn, |header| header.facts.clone())
    }

    fn header(&self, scn: Scn) -> Header {
        self.read_header(scn, Header::clone)
    }

    fn read_header<T: Default>(&self, scn: Scn, read: impl FnOnce(&Header) -> T) -> T {
        let headers = self.headers.lock();
        let base = headers.range(..=scn).next_back().or(headers.first_key_value());
        base.map(|(_, header)| read(header)).unwrap_or_default()
    }

    /// The version that holds the commits up to `scn`, or else the oldest.
    pub fn as_of(&self, scn: Scn) -> Result<Dictionary> {
        self.version(&mut self.cache.lock(), scn)
    }

    fn version(&self, cache: &mut Cache, scn: Scn) -> Result<Dictionary> {
        let base = self.facts(scn).scn;
        let mut deltas = self.deltas()?;
        deltas.retain(|delta| base < delta.0 && delta.0 <= scn);
        let (mut dictionary, applied) = match &cache.recent {
            Some((from, applied, recent)) if *from == base && deltas.starts_with(applied) => {
                (recent.clone(), applied.len())
            }
            _ => (self.base(cache, base)?.dictionary.clone(), 0),
        };
        for (_, key) in &deltas[applied..] {
            dictionary = dictionary.advance(&self.delta(key)?.0);
        }
        cache.recent = Some((base, deltas, dictionary.clone()));
        Ok(dictionary)
    }

    fn base(&self, cache: &mut Cache, scn: Scn) -> Result<Arc<Snapshot>> {
        if let Some(base) = cache.bases.get(&scn) {
            return Ok(base.clone());
        }
        let rows = stored::decode_rows(&get(&*self.state, &key(ROWS, scn))?)?;
        let base = Arc::new(Snapshot::new(self.header(scn), rows, self.charset_override));
        cache.bases.insert(scn, base.clone());
        Ok(base)
    }

    fn delta(&self, key: &[u8]) -> Result<(Delta, Vec<String>)> {
        stored::decode_delta(&get(&*self.state, key)?)
    }

    /// The versions above `scn` and above the first, in order: a delta's key, or `None` for a base.
    fn versions_above(&self, scn: Scn) -> Result<Vec<(Scn, Option<Vec<u8>>)>> {
        let floor = scn.max(self.first_scn());
        let mut versions: Vec<_> = self.deltas()?.into_iter().map(|(scn, key)| (scn, Some(key))).collect();
        versions.extend(self.headers.lock().keys().map(|scn| (*scn, None)));
        versions.retain(|version| version.0 > floor);
        // Stable, so a base comes after the deltas of its own SCN, which it holds.
        versions.sort_by_key(|version| version.0);
        Ok(versions)
    }

    /// The versions after `as_of(scn)`, in order.
    pub fn after(&self, scn: Scn) -> Result<Vec<Later>> {
        let mut cache = self.cache.lock();
        let read = |(scn, key): (Scn, Option<Vec<u8>>)| match key {
            Some(key) => Ok(Later::Delta(key[DELTAS.len() + SCN_DIGITS..].to_vec(), scn, self.delta(&key)?.0)),
            None => self.base(&mut cache, scn).map(Later::Snapshot),
        };
        self.versions_above(scn)?.into_iter().map(read).collect()
    }

    /// What to store, with a checkpoint, for a new version. Storing it twice is harmless.
    pub fn record(commit_key: &[u8], scn: Scn, delta: &Delta, changes: &[TableChange]) -> StateWrite {
        let tables = changes.iter().filter_map(|change| change.after.as_ref().or(change.before.as_ref()));
        let names = tables.map(|table| format!("{}.{}", table.definition.object_owner, table.definition.object_name));
        let names: Vec<_> = names.take(MAX_LISTED_TABLES).collect();
        ([&key(DELTAS, scn), commit_key].concat(), Some(stored::encode_delta(delta, &names)))
    }

    /// Adds a fresh snapshot of the same database, later than the first, and returns its SCN.
    pub fn add_snapshot(&self, mut file: impl Read) -> Result<Scn> {
        let snapshot = Snapshot::read(&mut file, self.charset_override)?;
        let new = &snapshot.dictionary.settings.header;
        let scn = snapshot.facts.scn;
        let mut cache = self.cache.lock();
        let lineage = self.lineage();
        let resetlogs_id = lineage.get(lineage.number_at(scn)).resetlogs_id;
        let check = |held: &Header| check_same_database(&Facts { resetlogs_id, ..held.facts.clone() }, &new.facts);
        self.headers.lock().values().try_for_each(check)?;

        let previous = self.header(scn);
        let newer = "Take a new snapshot and load that";
        // Two snapshots of one database with the same scope and SCN are the same.
        if previous == *new {
            return Ok(scn);
        }
        if previous.facts.scn >= scn {
            let cause =
                format!("the snapshot is as of SCN {scn}, and the source has one as of SCN {}", previous.facts.scn);
            return Err(refuse(Reason::SnapshotTooOld, cause).remedy(newer));
        }
        // Deltas that were made within a narrower scope lack changes that the new snapshot would need.
        if previous.scope.is_some()
            && previous.scope != new.scope
            && let Some((later, _)) = self.deltas()?.last().filter(|delta| delta.0 > scn)
        {
            let cause =
                format!("the snapshot has another scope and is as of SCN {scn}, before a change at SCN {later}");
            return Err(refuse(Reason::SnapshotTooOld, cause).remedy(newer));
        }
        let dictionary = snapshot.dictionary.with_column_ids_of(&self.version(&mut cache, scn)?);
        self.store_base(&mut cache, Snapshot { dictionary, ..snapshot }, Vec::new())?;
        Ok(scn)
    }

    /// Stores a base and removes `obsolete` keys, in one atomic write.
    fn store_base(&self, cache: &mut Cache, base: Snapshot, obsolete: Vec<Vec<u8>>) -> Result<()> {
        let header = base.dictionary.settings.header.clone();
        let scn = base.facts.scn;
        let mut writes = vec![
            (key(HEADERS, scn), Some(stored::encode_header(&header)?)),
            (key(ROWS, scn), Some(stored::encode_rows(&base.dictionary.rows))),
        ];
        let removals: Vec<_> = obsolete.into_iter().filter(|key| writes.iter().all(|write| write.0 != *key)).collect();
        writes.extend(removals.into_iter().map(|key| (key, None)));
        self.state.write(writes)?;
        cache.bases.insert(scn, Arc::new(base));
        self.headers.lock().insert(scn, header);
        Ok(())
    }

    pub fn versions(&self) -> Result<Vec<DictionaryVersion>> {
        let _no_pruning = self.cache.lock();
        let describe = |(scn, key): (Scn, Option<Vec<u8>>)| {
            let changed_tables = key.as_ref().map(|key| self.delta(key)).transpose()?.map(|delta| delta.1);
            Ok(DictionaryVersion { scn, snapshot: key.is_none(), changed_tables: changed_tables.unwrap_or_default() })
        };
        std::iter::once((self.first_scn(), None)).chain(self.versions_above(0)?).map(describe).collect()
    }

    /// Folds the versions up to `scn` into one, when there are enough of them to be worth it. Every version up to
    /// `scn` must be stored already.
    pub fn prune(&self, scn: Scn) -> Result<()> {
        let mut cache = self.cache.lock();
        let mut header = self.header(scn);
        let foldable: Vec<Scn> =
            self.deltas()?.iter().map(|delta| delta.0).filter(|at| header.facts.scn < *at && *at <= scn).collect();

        let mut folded = None;
        if let Some(&last) = foldable.last().filter(|_| foldable.len() >= MIN_DELTAS_TO_FOLD) {
            let base = self.base(&mut cache, header.facts.scn)?;
            if foldable.len() >= base.dictionary.rows.group_count() / GROUPS_PER_DELTA_TO_FOLD {
                let mut dictionary = self.version(&mut cache, last)?;
                (header.facts.scn, header.facts.oldest_open_scn) = (last, None);
                dictionary.settings = Arc::new(super::Settings::new(header.clone(), self.charset_override));
                folded = Some(Snapshot { facts: header.facts.clone(), dictionary });
            }
        }

        let first = header.facts.scn;
        let deltas = keys(&*self.state, DELTAS)?;
        let mut obsolete: Vec<_> = deltas.into_iter().filter(|delta| delta.0 <= first).map(|delta| delta.1).collect();
        obsolete.extend(self.headers.lock().range(..first).flat_map(|(scn, _)| [key(HEADERS, *scn), key(ROWS, *scn)]));
        match folded {
            Some(base) => self.store_base(&mut cache, base, obsolete)?,
            None if obsolete.is_empty() => return Ok(()),
            None => self.state.write(obsolete.into_iter().map(|key| (key, None)).collect())?,
        }
        self.headers.lock().retain(|scn, _| *scn >= first);
        cache.bases.retain(|scn, _| *scn >= first);
        cache.recent = None;
        Ok(())
    }
}

fn check_same_database(held: &Facts, new: &Facts) -> Result<()> {
    let describe = |facts: &Facts| {
        let dbid = facts.dbid.map(|dbid| format!("DBID {dbid}, ")).unwrap_or_default();
        let uid = facts.container_uid.map(|uid| format!("CON_UID {uid}, ")).unwrap_or_default();
        let Facts { source_database, database_name, container_id, resetlogs_id, .. } = facts;
        format!(
            "{source_database} (database {database_name}, {dbid}container {container_id}, {uid}RESETLOGS id {resetlogs_id})"
        )
    };
    let same = held.database_name.eq_ignore_ascii_case(&new.database_name)
        && held.source_database.eq_ignore_ascii_case(&new.source_database)
        && held.dbid.zip(new.dbid).is_none_or(|(held, new)| held == new)
        && held.container_uid.zip(new.container_uid).is_none_or(|(held, new)| held == new)
        && (held.container_id, held.resetlogs_id) == (new.container_id, new.resetlogs_id);
    if same {
        return Ok(());
    }
    Err(refuse(
        Reason::WrongDatabase,
        format!("the snapshot is of {}, and the source is {}", describe(new), describe(held)),
    )
    .remedy("Load a snapshot of the source's own database and incarnation, or create another source"))
}
