//! sled, with what it lacks: a real sync, a way through a full disk, and an error when it has lost commits.

use std::{
    collections::BTreeSet,
    fs::{self, File, OpenOptions, Permissions},
    io,
    os::unix::fs::{FileExt, OpenOptionsExt, PermissionsExt},
    path::{Path, PathBuf},
    time::Duration,
};

use backon::{BlockingRetryable, ConstantBuilder};

use super::{
    damaged, free_bytes, sync_path,
    undo::{self, Slices},
};
use crate::error::{Class, Error, IoContext, Reason, Result};

/// A key, and its new value or `None` to remove it.
pub type Write = (Vec<u8>, Option<Vec<u8>>);

/// An ordered map on disk. Tests put a faulty one under the store.
pub trait Engine: Send {
    fn get(&mut self, key: &[u8]) -> Result<Option<Vec<u8>>>;

    fn keys(&mut self, prefix: &[u8]) -> Result<Vec<Vec<u8>>>;

    /// Atomic, and not yet durable. No key comes twice.
    fn apply(&mut self, writes: Vec<Write>) -> Result<()>;

    fn sync(&mut self) -> Result<()>;
}

const CACHE_BYTES: u64 = 4 << 20;
/// The size of a file that is given up when the disk is full, since only a stored acknowledgement frees the queue.
const RESERVE_BYTES: u64 = 4 << 20;
/// What sled may write beside a batch itself: two of its segments.
const MARGIN_BYTES: u64 = 1 << 20;
/// An eighth of a segment.
const MOST_UNSYNCED_BYTES: u64 = 64 << 10;
const COMMITS_KEY: &[u8] = b"commits";

pub struct Sled {
    dir: PathBuf,
    /// `None` after a failed write: sled then refuses everything until it is opened again.
    open: Option<Open>,
    /// After a failed fsync the page cache may show what the disk lacks, and another fsync would not say so.
    sync_failure: Option<Error>,
    has_reserve: bool,
}

struct Open {
    db: sled::Db,
    log: File,
    /// sled takes damage for the end of its log, and silently forgets what follows. A count kept outside shows that.
    commits_file: File,
    commits: u64,
    synced_commits: u64,
    unsynced_bytes: u64,
    synced_blobs: BTreeSet<PathBuf>,
}

impl Sled {
    pub fn open(dir: &Path) -> Result<Self> {
        let mut sled = Self { dir: dir.to_owned(), open: None, sync_failure: None, has_reserve: false };
        sled.opened()?;
        Ok(sled)
    }

    fn opened(&mut self) -> Result<&mut Open> {
        if let Some(failure) = &self.sync_failure {
            return Err(failure.clone());
        }
        let open = match self.open.take() {
            Some(open) => open,
            None => {
                // Opening writes too, so it may need the reserve.
                self.make_room(0)?;
                Open::new(&self.dir)?
            }
        };
        Ok(self.open.insert(open))
    }

    fn run<T>(&mut self, work: impl FnOnce(&sled::Db) -> sled::Result<T>) -> Result<T> {
        work(&self.opened()?.db).map_err(|error| {
            self.open = None;
            translate(&self.dir, error)
        })
    }

    /// One batch of sled's.
    pub(super) fn write(&mut self, writes: Vec<Write>) -> Result<()> {
        // sled writes over a segment once its flush has covered the pages that moved out, and that is no fsync.
        if self.opened()?.unsynced_bytes > MOST_UNSYNCED_BYTES {
            self.sync()?;
        }
        let open = self.opened()?;
        open.commits += 1;
        open.unsynced_bytes += log_bytes(&writes);
        let mut batch = to_batch(writes);
        batch.insert(COMMITS_KEY, &open.commits.to_be_bytes());
        // Flushed at once, so that a later batch's failure cannot take this one with it.
        self.run(|db| db.apply_batch(batch).and_then(|()| db.flush()).map(drop))
    }

    /// Refuses a write that may not fit, before sled fails in the middle of it.
    fn make_room(&mut self, bytes: u64) -> Result<()> {
        let free = || free_bytes(&self.dir).doing(|| format!("measure the free space in {}", self.dir.display()));
        let needed = bytes + MARGIN_BYTES;
        let reserve = self.dir.join("reserve");
        let available = free()?;
        if !self.has_reserve && available >= needed + 2 * RESERVE_BYTES {
            self.has_reserve = fill_reserve(&reserve).is_ok();
        } else if available < needed {
            self.has_reserve = false;
            if fs::remove_file(reserve).is_err() || free()? < needed {
                return Err(translate(&self.dir, io::Error::from(io::ErrorKind::StorageFull).into()));
            }
        }
        Ok(())
    }
}

impl Engine for Sled {
    fn get(&mut self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        self.run(|db| Ok(db.get(key)?.map(|value| value.to_vec())))
    }

    fn keys(&mut self, prefix: &[u8]) -> Result<Vec<Vec<u8>>> {
        self.run(|db| db.scan_prefix(prefix).keys().map(|key| Ok(key?.to_vec())).collect())
    }

    fn apply(&mut self, writes: Vec<Write>) -> Result<()> {
        self.make_room(log_bytes(&writes))?;
        let mut slices = Slices::new(writes);
        let mut write_all = || {
            while let Some(slice) = slices.next(|key| self.get(key))? {
                self.write(slice)?;
            }
            Ok(())
        };
        // Whatever fails, nothing more is read before the store is opened again, which undoes the slices.
        write_all().and_then(|()| self.write(slices.last()))
    }

    fn sync(&mut self) -> Result<()> {
        let dir = self.dir.clone();
        let open = self.opened()?;
        if open.synced_commits == open.commits {
            return Ok(());
        }
        open.sync(&dir).map_err(|error| {
            let cause = format!("cannot sync the store in {}: {error}", dir.display());
            let failure = Error::new(Class::FailedPrecondition, Reason::SyncFailed, cause)
                .remedy("Repair the disk, mount it again and restart the service");
            self.sync_failure.insert(failure).clone()
        })
    }
}

impl Open {
    fn new(dir: &Path) -> Result<Self> {
        let db = start(dir).map_err(|error| translate(dir, error))?;
        let count = |bytes: &[u8]| bytes.try_into().map_or(0, u64::from_be_bytes);
        let commits = db.get(COMMITS_KEY).map_err(|error| translate(dir, error))?.map_or(0, |bytes| count(&bytes));
        let expected = fs::read(dir.join("commits")).map_or(0, |bytes| count(&bytes));
        if commits < expected {
            return Err(damaged(format_args!("{} holds {commits} of its {expected} commits", dir.display())));
        }
        undo_slices(&db, dir)?;
        let finish = || {
            let log = File::open(dir.join("db"))?;
            let commits_file = private_file(&dir.join("commits"))?;
            fs::set_permissions(dir.join("blobs"), Permissions::from_mode(0o700))?;
            secure_new_files(dir, &mut BTreeSet::new())?;
            let mut open = Self {
                db,
                log,
                commits_file,
                commits,
                synced_commits: 0,
                unsynced_bytes: 0,
                synced_blobs: BTreeSet::new(),
            };
            open.sync(dir).map(|()| open)
        };
        finish().doing(|| format!("open the store in {}", dir.display()))
    }

    /// sled's `flush` only hands its log to the disk's cache, and leaves its blob files in memory.
    fn sync(&mut self, dir: &Path) -> io::Result<()> {
        secure_new_files(&dir.join("blobs"), &mut self.synced_blobs)?;
        self.log.sync_data()?;
        (self.synced_commits, self.unsynced_bytes) = (self.commits, 0);
        // Only ever a lower bound, so it needs no sync and may fail.
        let _ = self.commits_file.write_all_at(&self.commits.to_be_bytes(), 0);
        Ok(())
    }
}

/// About what sled's log grows by. It holds each write, and every few writes the whole page again.
fn log_bytes(writes: &[Write]) -> u64 {
    writes.iter().map(|(key, value)| 3 * (400 + key.len() + value.as_ref().map_or(0, Vec::len)) as u64).sum()
}

fn to_batch(writes: Vec<Write>) -> sled::Batch {
    let mut batch = sled::Batch::default();
    for (key, value) in writes {
        match value {
            Some(value) => batch.insert(key, value),
            None => batch.remove(key),
        }
    }
    batch
}

/// Takes back a commit that was cut short between its slices.
fn undo_slices(db: &sled::Db, dir: &Path) -> Result<()> {
    let failed = |error| translate(dir, error);
    while let Some((key, record)) = db.scan_prefix(undo::PREFIX).next().transpose().map_err(failed)? {
        let batch = to_batch(undo::reversal(&key, &record)?);
        db.apply_batch(batch)
            .and_then(|()| db.flush())
            .and_then(|_| Ok(sync_path(&dir.join("db"))?))
            .map_err(failed)?;
    }
    Ok(())
}

fn start(dir: &Path) -> sled::Result<sled::Db> {
    // Every batch is flushed by its writer, so sled's flusher thread would only burn idle CPU.
    let open = || sled::Config::new().path(dir).cache_capacity(CACHE_BYTES).flush_every_ms(None).open();
    // sled's own threads hold the lock for a moment after it is dropped. Only the error's text tells that case.
    let is_locked = |error: &sled::Error| matches!(error, sled::Error::Io(error) if error.to_string().contains("could not acquire lock"));
    open.retry(ConstantBuilder::new().with_delay(Duration::from_millis(10)).with_max_times(200)).when(is_locked).call()
}

/// Makes the files of `dir` that are not in `known` private and durable.
fn secure_new_files(dir: &Path, known: &mut BTreeSet<PathBuf>) -> io::Result<()> {
    let mut present: BTreeSet<PathBuf> =
        fs::read_dir(dir)?.map(|entry| Ok(entry?.path())).collect::<io::Result<_>>()?;
    present.retain(|path| path.is_file());
    for path in present.difference(known) {
        match fs::set_permissions(path, Permissions::from_mode(0o600)).and_then(|()| sync_path(path)) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            _ => {}
        }
    }
    if !present.is_subset(known) {
        sync_path(dir)?;
    }
    *known = present;
    Ok(())
}

fn private_file(path: &Path) -> io::Result<File> {
    OpenOptions::new().write(true).create(true).truncate(false).mode(0o600).open(path)
}

fn fill_reserve(path: &Path) -> io::Result<()> {
    let file = private_file(path)?;
    if file.metadata()?.len() < RESERVE_BYTES {
        // Random, so that a file system that compresses still sets the space aside.
        let mut bytes = vec![0; RESERVE_BYTES as usize];
        fastrand::fill(&mut bytes);
        file.write_all_at(&bytes, 0)?;
    }
    Ok(())
}

fn translate(dir: &Path, error: sled::Error) -> Error {
    match error {
        sled::Error::Io(error) => {
            let error = Error::io(format_args!("use the store in {}", dir.display()), &error);
            // sled rebuilds some I/O errors without their kind.
            if error.class() == Class::DiskFull || free_bytes(dir).is_ok_and(|free| free < MARGIN_BYTES) {
                Error::new(Class::DiskFull, Reason::DiskFull, error.cause()).remedy("Free some space on that disk")
            } else {
                error
            }
        }
        other => damaged(format_args!("{}: {other}", dir.display())),
    }
}
