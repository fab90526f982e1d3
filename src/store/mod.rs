//! The service's metadata: named tables of bytes, changed by atomic batches that are on disk when they return.

mod batch;
mod checkpoint;
mod engine;
mod layout;
#[cfg(test)]
pub mod released;
#[cfg(test)]
mod tests;
mod undo;

use std::{
    fs::{DirBuilder, File},
    io,
    os::unix::fs::DirBuilderExt,
    path::Path,
    sync::{Arc, OnceLock},
};

use parking_lot::Mutex;

pub use self::{
    batch::WriteBatch,
    engine::{Engine, Write},
};
use crate::error::{Class, Error, IoContext, Reason, Result};

const FORMAT_VERSION: u32 = 1;
const FORMAT_KEY: &[u8] = b"format";

#[derive(Clone)]
pub struct Store(Arc<Shared>);

struct Shared {
    /// Held across a sync, so that nobody reads what is not on disk.
    engine: Mutex<Box<dyn Engine>>,
    /// Batches that arrived during a sync. They share the next one.
    waiting: Mutex<Vec<(WriteBatch, Outcome)>>,
}

type Outcome = Arc<OnceLock<Result<()>>>;

impl Store {
    pub fn open(dir: &Path) -> Result<Self> {
        create_private_dir(dir)?;
        Self::with_engine(Box::new(engine::Sled::open(dir)?))
    }

    pub fn with_engine(mut engine: Box<dyn Engine>) -> Result<Self> {
        let current = FORMAT_VERSION.to_string().into_bytes();
        match engine.get(FORMAT_KEY)? {
            Some(version) if version == current => {}
            Some(version) => {
                let version = String::from_utf8_lossy(&version);
                let cause = format!("the store has format {version}, and this Tailrace reads {FORMAT_VERSION}");
                return Err(Error::new(Class::FailedPrecondition, Reason::FormatUnsupported, cause)
                    .remedy("Run the version of Tailrace that wrote it, or a later one"));
            }
            None => engine.apply(vec![(FORMAT_KEY.to_vec(), Some(current))])?,
        }
        // A killed process may have left a batch that can be read and is not yet on disk.
        engine.sync()?;
        Ok(Self(Arc::new(Shared { engine: Mutex::new(engine), waiting: Mutex::default() })))
    }

    pub fn get(&self, table: &str, key: &[u8]) -> Result<Option<Vec<u8>>> {
        layout::get(&mut **self.0.engine.lock(), table, key)
    }

    /// The keys that start with `prefix`, in order.
    pub fn keys(&self, table: &str, prefix: &[u8]) -> Result<Vec<Vec<u8>>> {
        layout::keys(&mut **self.0.engine.lock(), table, prefix)
    }

    /// The keys that start with `prefix` and their values, in order.
    pub fn scan(&self, table: &str, prefix: &[u8]) -> Result<Vec<(Vec<u8>, Vec<u8>)>> {
        let engine = &mut **self.0.engine.lock();
        let mut entries = Vec::new();
        for key in layout::keys(engine, table, prefix)? {
            entries.extend(layout::get(engine, table, &key)?.map(|value| (key, value)));
        }
        Ok(entries)
    }

    /// Makes all of `batch` durable. After a failure or a crash, all of it is there or none.
    pub fn commit(&self, batch: &WriteBatch) -> Result<()> {
        let outcome = Outcome::default();
        self.0.waiting.lock().push((batch.clone(), Arc::clone(&outcome)));
        let engine = &mut **self.0.engine.lock();
        if outcome.get().is_none() {
            let group = std::mem::take(&mut *self.0.waiting.lock());
            let mut apply = |batch| layout::writes(engine, batch).and_then(|writes| engine.apply(writes));
            let applied: Vec<_> = group.iter().map(|(batch, _)| apply(batch)).collect();
            let synced = engine.sync();
            for ((_, outcome), applied) in group.iter().zip(applied) {
                outcome.get_or_init(|| applied.and(synced.clone()));
            }
        }
        outcome.get().cloned().unwrap_or_else(|| Err(Error::internal("the store's commit was interrupted")))
    }
}

/// Creates `dir` and its missing parents for the owner alone, so that they survive a power cut.
pub fn create_private_dir(dir: &Path) -> Result<()> {
    create_synced_dir(dir).doing(|| format!("create the directory {}", dir.display()))
}

fn create_synced_dir(dir: &Path) -> io::Result<()> {
    let missing = dir.ancestors().take_while(|path| !path.as_os_str().is_empty() && !path.exists()).count();
    DirBuilder::new().recursive(true).mode(0o700).create(dir)?;
    dir.ancestors().skip(1).take(missing).try_for_each(sync_path)
}

/// Syncs a file or a directory.
pub fn sync_path(path: &Path) -> io::Result<()> {
    File::open(if path.as_os_str().is_empty() { Path::new(".") } else { path })?.sync_all()
}

/// The bytes that an ordinary user can still write to the file system that holds `path`.
pub fn free_bytes(path: &Path) -> io::Result<u64> {
    let space = rustix::fs::statvfs(path)?;
    // Some network and FUSE file systems report no size at all.
    Ok(if space.f_blocks == 0 { u64::MAX } else { space.f_bavail.saturating_mul(space.f_frsize) })
}

pub fn damaged(what: impl std::fmt::Display) -> Error {
    Error::new(Class::DataLoss, Reason::StoreDamaged, format!("the store is damaged: {what}"))
        .remedy("Restore the data directory from a backup")
}
