//! A capture's LCRs on disk: append-only segment files of checksummed frames.
//!
//! The appender writes without waiting. The syncer syncs what was written, records the end of the last whole
//! transaction in the end file, syncs that, and only then shows it to readers. So what lies below the recorded end
//! may have been seen and must be intact, and what lies above it was seen by nobody and is cut after a crash.

mod appender;
mod cursor;
mod disk;
mod end_file;
#[cfg(test)]
pub mod faulty;
mod format;
mod recovery;
mod retention;
mod syncer;
#[cfg(test)]
pub mod tests;

use std::{
    collections::{BTreeSet, VecDeque},
    fmt, io,
    ops::Range,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
};

use parking_lot::Mutex;
use tokio::sync::watch;

#[cfg(any(test, fuzzing))]
pub use self::disk::DiskFile;
pub use self::{cursor::Cursor, disk::Disk, format::Frame, syncer::Syncer};
use crate::{
    error::{Class, Error, IoContext, Reason, Result},
    lcr::{Position, Scn},
    pipeline::Sink,
    store, threads,
};

/// A place between two transactions.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct End {
    pub offset: u64,
    /// That of the last LCR before it.
    pub position: Position,
    /// That of the last transaction before it.
    pub commit_scn: Scn,
}

/// What readers may see.
#[derive(Clone, Debug, Default)]
pub struct Visible {
    pub end: End,
    /// Every captured commit up to this SCN lies below `end`.
    pub scanned_scn: Scn,
}

/// Why the appender is waiting.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pause {
    QueueFull,
    DiskFull,
}

pub struct Queue {
    disk: Arc<dyn Disk>,
    /// The first offset of each durable segment, which is all the index there is. Never empty.
    bases: Mutex<VecDeque<u64>>,
    visible: watch::Sender<Visible>,
    /// Nobody needs what is below this offset. Held while segments are deleted.
    released: threads::Mutex<u64>,
    /// The commit SCN of the latest transaction that this process has begun to write whole.
    written_scn: AtomicU64,
    max_bytes: AtomicU64,
    pause: Mutex<Option<Pause>>,
    /// Damage that a reader has met, and the segment that it is in.
    damage: Mutex<Option<(u64, Error)>>,
    has_writer: AtomicBool,
    /// `None` until this process writes.
    contents: Mutex<Option<Contents>>,
}

/// What this process knows of the frames that it has written.
struct Contents {
    first_offset: u64,
    /// The offsets of those that may hold more than rows and commits.
    mixed: BTreeSet<u64>,
}

impl Queue {
    /// Opens the queue in `dir` for reading, or makes an empty one.
    pub fn open(dir: &Path) -> Result<Arc<Self>> {
        store::create_private_dir(dir)?;
        Self::on_disk(Arc::new(disk::Directory(dir.to_owned())))
    }

    pub fn on_disk(disk: Arc<dyn Disk>) -> Result<Arc<Self>> {
        let queue = Arc::new(Self {
            disk,
            bases: Mutex::default(),
            visible: watch::Sender::default(),
            released: threads::Mutex::new(0),
            written_scn: AtomicU64::new(0),
            max_bytes: AtomicU64::new(0),
            pause: Mutex::new(None),
            damage: Mutex::new(None),
            has_writer: AtomicBool::new(false),
            contents: Mutex::new(None),
        });
        match recovery::load(&queue) {
            // Kept for those who use this queue, so that the service and its other captures still start.
            Err(error) if error.class() == Class::DataLoss => *queue.damage.lock() = Some((0, error)),
            other => other.map(drop)?,
        }
        Ok(queue)
    }

    /// Checks the queue, cuts what a crash left above its end, and starts the syncer. `checkpoint_end` is the offset
    /// in the capture's checkpoint, or 0. `stop` ends a pause.
    pub fn start_writing(
        self: &Arc<Self>,
        checkpoint_end: u64,
        stop: Arc<AtomicBool>,
    ) -> Result<(Box<dyn Sink>, Syncer)> {
        self.start_writing_as(checkpoint_end, stop, format::COMPRESS)
    }

    fn start_writing_as(
        self: &Arc<Self>,
        checkpoint_end: u64,
        stop: Arc<AtomicBool>,
        compress: bool,
    ) -> Result<(Box<dyn Sink>, Syncer)> {
        let lease = syncer::Lease::take(self)?;
        let (end_file, active) = recovery::prepare_for_writing(self, checkpoint_end)?;
        let syncer = Syncer::start(lease, end_file, Arc::clone(&active.file), stop)?;
        Ok((Box::new(appender::Appender::new(syncer.shared(), active, compress)), syncer))
    }

    /// The durable end.
    pub fn end(&self) -> End {
        self.visible.borrow().end.clone()
    }

    /// No recovery finds a later commit, and no heartbeat names a later SCN. After a failed write or sync, a recovery
    /// may find commits beyond the [`end`](Self::end).
    pub fn highest_possible_scn(&self) -> Scn {
        let visible = self.visible.borrow();
        visible.end.commit_scn.max(visible.scanned_scn).max(self.written_scn.load(Relaxed))
    }

    /// Signals when the end moves. A rise of `scanned_scn` alone is silent.
    pub fn watch(&self) -> watch::Receiver<Visible> {
        self.visible.subscribe()
    }

    /// The place before the oldest LCR retained.
    pub fn start(&self) -> Result<End> {
        let _no_deletion = self.released.lock();
        let start = cursor::Segment::open(self, self.first_base()?)?.start;
        Ok(End { offset: start.offset + format::MARK_BYTES as u64, ..start })
    }

    /// The durable bytes retained.
    pub fn bytes(&self) -> u64 {
        let first = self.bases.lock().front().copied().unwrap_or(0);
        self.visible.borrow().end.offset.saturating_sub(first)
    }

    /// The durable bytes from `offset` on, without the marks that begin segments.
    pub fn bytes_from(&self, offset: u64) -> u64 {
        let end = self.visible.borrow().end.offset;
        let bases = self.bases.lock();
        let marks =
            bases.partition_point(|base| *base < end).saturating_sub(bases.partition_point(|base| *base < offset));
        end.saturating_sub(offset).saturating_sub((marks * format::MARK_BYTES) as u64)
    }

    /// Whether the frames that begin at these offsets are known to hold only rows and commits.
    pub fn has_only_rows(&self, offsets: Range<u64>) -> bool {
        let contents = self.contents.lock();
        contents.as_ref().is_some_and(|it| it.first_offset <= offsets.start && it.mixed.range(offsets).next().is_none())
    }

    fn note_frame(&self, offset: u64, only_rows: bool) {
        let mut contents = self.contents.lock();
        let contents = contents.get_or_insert_with(|| Contents { first_offset: offset, mixed: BTreeSet::new() });
        if !only_rows {
            contents.mixed.insert(offset);
        }
    }

    /// 0 is no limit.
    pub fn set_max_bytes(&self, bytes: u64) {
        self.max_bytes.store(bytes, Relaxed);
    }

    pub fn pause(&self) -> Option<Pause> {
        *self.pause.lock()
    }

    fn first_base(&self) -> Result<u64> {
        let first = self.bases.lock().front().copied();
        first.ok_or_else(|| self.known_damage().unwrap_or_else(|| Error::internal("the queue has no segment")))
    }

    fn known_damage(&self) -> Option<Error> {
        self.damage.lock().as_ref().map(|(_, error)| error.clone())
    }

    fn damaged(&self, name: &str, what: impl fmt::Display) -> Error {
        let cause = format!("the queue is damaged: {} {what}", self.disk.path(name).display());
        Error::new(Class::DataLoss, Reason::QueueDamaged, cause).remedy(
            "Restore the file or the data directory from a backup, or rebuild the queue by moving the capture's \
             start SCN back or creating the capture again",
        )
    }

    fn attempt<T>(&self, verb: &str, name: &str, result: io::Result<T>) -> Result<T> {
        result.doing(|| format!("{verb} {}", self.disk.path(name).display()))
    }
}
