//! The file that records the queue's durable end.
//!
//! It has two marks, in separate disk blocks, which are overwritten in turn: a torn write spoils only one.

use std::{io, sync::Arc};

use super::{
    End, Queue,
    disk::DiskFile,
    format::{self, BadMark, MARK_BYTES},
};
use crate::error::{Class, Error, Reason, Result};

pub const NAME: &str = "end";
const SLOT_BYTES: u64 = 4096;

pub struct EndFile {
    file: Arc<dyn DiskFile>,
    next_slot: u64,
}

pub struct Recorded {
    pub end: End,
    /// The other mark is unreadable, and may have been the later one.
    pub may_be_stale: bool,
}

impl EndFile {
    pub fn create(queue: &Queue, end: &End) -> Result<Self> {
        let create = || {
            let mut file = Self { file: queue.disk.create(NAME)?, next_slot: 0 };
            file.record(end)?;
            file.record(end)?;
            queue.disk.sync_names().map(|()| file)
        };
        queue.attempt("create", NAME, create())
    }

    /// `None` if the file is missing or neither mark can be read.
    pub fn open(queue: &Queue) -> Result<Option<(Self, Recorded)>> {
        let file = match queue.disk.open(NAME) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            other => queue.attempt("open", NAME, other)?,
        };
        let mut marks = Vec::new();
        for slot in 0..2 {
            marks.extend(read_mark(queue, NAME, &*file, slot * SLOT_BYTES)?.map(|end| (end, slot)));
        }
        let may_be_stale = marks.len() < 2;
        let latest = marks.into_iter().max_by_key(|(end, _)| end.offset);
        Ok(latest.map(|(end, slot)| (Self { file, next_slot: 1 - slot }, Recorded { end, may_be_stale })))
    }

    /// The segments must be durable up to `end` already.
    pub fn record(&mut self, end: &End) -> io::Result<()> {
        self.file.write(self.next_slot * SLOT_BYTES, &format::encode_mark(end))?;
        self.next_slot = 1 - self.next_slot;
        self.file.sync()
    }
}

/// `None` if the mark is cut or damaged.
pub fn read_mark(queue: &Queue, name: &str, file: &dyn DiskFile, at: u64) -> Result<Option<End>> {
    let mut mark = [0; MARK_BYTES];
    match file.read(at, &mut mark) {
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(None),
        other => queue.attempt("read", name, other)?,
    }
    match format::decode_mark(&mark) {
        Err(BadMark::Version(version)) => {
            let path = queue.disk.path(name);
            let known = format::VERSION;
            let cause = format!("{} has format {version}, and this Tailrace reads {known}", path.display());
            Err(Error::new(Class::FailedPrecondition, Reason::FormatUnsupported, cause)
                .remedy("Run the version of Tailrace that wrote it, or a later one"))
        }
        other => Ok(other.ok()),
    }
}
