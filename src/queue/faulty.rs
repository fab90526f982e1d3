//! A seeded disk in memory, for under the real queue and store. It crashes after a chosen number of operations,
//! loses or tears what was not synced, fills up, and fails reads and syncs.

use std::{
    collections::BTreeMap,
    io::{self, ErrorKind},
    path::PathBuf,
    sync::Arc,
};

use parking_lot::{Mutex, MutexGuard};

use super::disk::{Disk, DiskFile};
use crate::{
    error::{IoContext, Result},
    store::{Engine, Write},
    threads,
};

#[derive(Clone, Debug, Default)]
pub struct Faults {
    /// Every operation after this many fails, until the next boot.
    pub crash_after: Option<u64>,
    /// Likewise, counting only changes of one kind, such as `sync lcr`; or all changes, if that is empty.
    pub crash_at_change: Option<(&'static str, u64)>,
    /// Chances in a thousand, for each operation.
    pub full: u32,
    pub bad_read: u32,
    pub bad_sync: u32,
    /// Syncs of files whose names end so, or of the `directory` or the `store`, do nothing. Tests must notice.
    pub ignored_syncs: Option<&'static str>,
}

#[derive(Clone)]
pub struct FaultyDisk {
    machine: Arc<Mutex<Machine>>,
    /// What the names in this directory begin with.
    prefix: String,
}

struct Machine {
    random: fastrand::Rng,
    faults: Faults,
    operations: u64,
    changes: u64,
    /// The change that `crash_at_change` kept from happening.
    crashed_at: Option<String>,
    /// Every change that was asked for, in order.
    history: Vec<String>,
    /// A name and its place in `files`.
    names: Cached<BTreeMap<String, usize>, (String, Option<usize>)>,
    files: Vec<Cached<Vec<u8>, Edit>>,
    store: Cached<BTreeMap<Vec<u8>, Vec<u8>>, Vec<Write>>,
}

#[derive(Default)]
struct Cached<T, C> {
    /// What reads see.
    cache: T,
    durable: T,
    unsynced: Vec<C>,
}

trait Change<T> {
    fn apply(&self, target: &mut T);
}

impl<T: Clone, C: Change<T>> Cached<T, C> {
    fn change(&mut self, change: C) {
        change.apply(&mut self.cache);
        self.unsynced.push(change);
    }

    fn sync(&mut self) {
        self.unsynced.drain(..).for_each(|change| change.apply(&mut self.durable));
    }

    fn lose_power(&mut self, survives: impl FnMut(&mut C) -> bool) {
        self.unsynced.retain_mut(survives);
        self.sync();
        self.cache = self.durable.clone();
    }
}

enum Edit {
    Write(usize, Vec<u8>),
    Truncate(usize),
}

impl Change<Vec<u8>> for Edit {
    fn apply(&self, file: &mut Vec<u8>) {
        match self {
            Self::Write(offset, bytes) => {
                file.resize(file.len().max(offset + bytes.len()), 0);
                file[*offset..offset + bytes.len()].copy_from_slice(bytes);
            }
            Self::Truncate(length) => file.resize(*length, 0),
        }
    }
}

impl<K: Ord + Clone, V: Clone> Change<BTreeMap<K, V>> for (K, Option<V>) {
    fn apply(&self, map: &mut BTreeMap<K, V>) {
        match &self.1 {
            Some(value) => map.insert(self.0.clone(), value.clone()),
            None => map.remove(&self.0),
        };
    }
}

impl<T, C: Change<T>> Change<T> for Vec<C> {
    fn apply(&self, target: &mut T) {
        self.iter().for_each(|change| change.apply(target));
    }
}

impl FaultyDisk {
    pub fn new(seed: u64) -> Self {
        let random = fastrand::Rng::with_seed(seed);
        let faults = Faults::default();
        let (operations, changes, crashed_at, history, names, files, store) = Default::default();
        let machine = Machine { random, faults, operations, changes, crashed_at, history, names, files, store };
        Self { machine: Arc::new(Mutex::new(machine)), prefix: String::new() }
    }

    /// Another directory of the same disk.
    pub fn directory(&self, name: &str) -> Self {
        Self { machine: Arc::clone(&self.machine), prefix: format!("{name}/") }
    }

    /// Also ends a crash, as after `kill -9`: the cache is kept.
    pub fn set_faults(&self, faults: Faults) {
        let machine = &mut *self.machine.lock();
        (machine.faults, machine.operations, machine.changes, machine.crashed_at) = (faults, 0, 0, None);
    }

    /// A verb and the kind of file, such as `sync lcr`.
    pub fn crashed_at(&self) -> Option<String> {
        self.machine.lock().crashed_at.clone()
    }

    pub fn history(&self) -> Vec<String> {
        self.machine.lock().history.clone()
    }

    pub fn has_crashed(&self) -> bool {
        self.machine.lock().has_crashed()
    }

    /// Each unsynced change to a file or a name is kept, lost or torn by itself. The store keeps a prefix of its batches.
    pub fn lose_power(&self) {
        let Machine { random, names, files, store, .. } = &mut *self.machine.lock();
        names.lose_power(|_| random.bool());
        for file in files {
            file.lose_power(|edit| {
                if let (Edit::Write(_, bytes), 0) = (edit, random.u8(..3)) {
                    let from = random.usize(..=bytes.len());
                    if random.bool() { bytes.truncate(from) } else { random.fill(&mut bytes[from..]) }
                }
                random.u8(..3) > 0
            });
        }
        store.unsynced.truncate(random.usize(..=store.unsynced.len()));
        store.lose_power(|_| true);
    }

    fn full_name(&self, name: &str) -> String {
        format!("{}{name}", self.prefix)
    }

    fn modify(&self, verb: &str, name: &str) -> io::Result<MutexGuard<'_, Machine>> {
        // The store holds a plain lock around its engine.
        if name != "store" {
            threads::preempt();
        }
        let mut machine = self.machine.lock();
        machine.history.push(format!("{verb} {}", self.full_name(name)));
        let change = format!("{verb} {}", name.rsplit('.').next().unwrap_or(name));
        if let Some((_, spared)) = machine.faults.crash_at_change.filter(|(kind, _)| change.starts_with(kind)) {
            if machine.changes == spared {
                machine.crashed_at = Some(change);
            }
            machine.changes += 1;
        }
        drop(machine);
        self.operate()
    }

    fn operate(&self) -> io::Result<MutexGuard<'_, Machine>> {
        let mut machine = self.machine.lock();
        machine.operations += 1;
        if machine.has_crashed() { Err(io::Error::other("the machine has crashed")) } else { Ok(machine) }
    }
}

impl Machine {
    fn has_crashed(&self) -> bool {
        self.crashed_at.is_some() || self.faults.crash_after.is_some_and(|limit| self.operations > limit)
    }

    fn risk(&mut self, chance: fn(&Faults) -> u32, kind: ErrorKind) -> io::Result<()> {
        if self.random.u32(..1000) < chance(&self.faults) { Err(kind.into()) } else { Ok(()) }
    }

    fn honours_sync(&self, name: &str) -> bool {
        !self.faults.ignored_syncs.is_some_and(|ending| name.ends_with(ending))
    }
}

impl Disk for FaultyDisk {
    fn path(&self, name: &str) -> PathBuf {
        PathBuf::from("faulty").join(name)
    }

    fn names(&self) -> io::Result<Vec<String>> {
        let own = |name: &String| name.strip_prefix(&self.prefix).map(str::to_owned);
        Ok(self.operate()?.names.cache.keys().filter_map(own).collect())
    }

    fn create(&self, name: &str) -> io::Result<Arc<dyn DiskFile>> {
        let mut machine = self.modify("create", name)?;
        machine.risk(|faults| faults.full, ErrorKind::StorageFull)?;
        let index = machine.files.len();
        machine.files.push(Cached { cache: Vec::new(), durable: Vec::new(), unsynced: Vec::new() });
        machine.names.change((self.full_name(name), Some(index)));
        Ok(Arc::new(FaultyFile { disk: self.clone(), name: name.to_owned(), index }))
    }

    fn open(&self, name: &str) -> io::Result<Arc<dyn DiskFile>> {
        let index = *self.operate()?.names.cache.get(&self.full_name(name)).ok_or(ErrorKind::NotFound)?;
        Ok(Arc::new(FaultyFile { disk: self.clone(), name: name.to_owned(), index }))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.modify("remove", name).map(|mut machine| machine.names.change((self.full_name(name), None)))
    }

    fn sync_names(&self) -> io::Result<()> {
        let mut machine = self.modify("sync", "directory")?;
        machine.risk(|faults| faults.bad_sync, ErrorKind::Other)?;
        if machine.honours_sync("directory") {
            let Cached { durable, unsynced, .. } = &mut machine.names;
            let own = unsynced.extract_if(.., |(name, _)| name.starts_with(&self.prefix));
            own.for_each(|change| change.apply(durable));
        }
        Ok(())
    }

    fn free_bytes(&self) -> io::Result<u64> {
        Ok(self.operate()?.risk(|faults| faults.full, ErrorKind::StorageFull).map_or(0, |()| u64::MAX))
    }
}

struct FaultyFile {
    disk: FaultyDisk,
    name: String,
    index: usize,
}

impl DiskFile for FaultyFile {
    fn length(&self) -> io::Result<u64> {
        Ok(self.disk.operate()?.files[self.index].cache.len() as u64)
    }

    fn read(&self, offset: u64, bytes: &mut [u8]) -> io::Result<()> {
        let mut machine = self.disk.operate()?;
        machine.risk(|faults| faults.bad_read, ErrorKind::Other)?;
        let range = offset as usize..offset as usize + bytes.len();
        bytes.copy_from_slice(machine.files[self.index].cache.get(range).ok_or(ErrorKind::UnexpectedEof)?);
        Ok(())
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let mut machine = self.disk.modify("write", &self.name)?;
        let grows = offset as usize + bytes.len() > machine.files[self.index].cache.len();
        let room = if grows { machine.risk(|faults| faults.full, ErrorKind::StorageFull) } else { Ok(()) };
        let length = if room.is_ok() { bytes.len() } else { machine.random.usize(..bytes.len()) };
        machine.files[self.index].change(Edit::Write(offset as usize, bytes[..length].to_vec()));
        room
    }

    fn truncate(&self, length: u64) -> io::Result<()> {
        let mut machine = self.disk.modify("cut", &self.name)?;
        machine.files[self.index].change(Edit::Truncate(length as usize));
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        let mut machine = self.disk.modify("sync", &self.name)?;
        let synced = machine.risk(|faults| faults.bad_sync, ErrorKind::Other);
        if synced.is_err() {
            // As Linux does: the pages stay readable, are never written, and the next sync succeeds.
            machine.files[self.index].unsynced.clear();
        } else if machine.honours_sync(&self.name) {
            machine.files[self.index].sync();
        }
        synced
    }
}

impl Engine for FaultyDisk {
    fn get(&mut self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        let mut machine = self.operate().doing(|| "read the store")?;
        machine.risk(|faults| faults.bad_read, ErrorKind::Other).doing(|| "read the store")?;
        Ok(machine.store.cache.get(key).cloned())
    }

    fn keys(&mut self, prefix: &[u8]) -> Result<Vec<Vec<u8>>> {
        let machine = self.operate().doing(|| "read the store")?;
        Ok(machine.store.cache.keys().filter(|key| key.starts_with(prefix)).cloned().collect())
    }

    fn apply(&mut self, writes: Vec<Write>) -> Result<()> {
        let mut machine = self.modify("write", "store").doing(|| "write the store")?;
        machine.risk(|faults| faults.full, ErrorKind::StorageFull).doing(|| "write the store")?;
        machine.store.change(writes);
        Ok(())
    }

    fn sync(&mut self) -> Result<()> {
        let mut machine = self.modify("sync", "store").doing(|| "sync the store")?;
        if machine.honours_sync("store") {
            machine.store.sync();
        }
        Ok(())
    }
}
