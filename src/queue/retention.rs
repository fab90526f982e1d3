//! Deleting segments, and telling that from losing them.
//!
//! The start file holds one mark, whose offset is how far the queue has been deleted on purpose.

use std::io;

use super::{End, Queue, end_file, format};
use crate::error::Result;

const START_FILE: &str = "start";

impl Queue {
    /// Deletes the segments that lie wholly below `offset`, now and as later ones begin. A lower offset than before
    /// keeps what is still there.
    pub fn release(&self, offset: u64) {
        let mut released = self.released.lock();
        *released = offset;
        self.delete_below(*released);
    }

    pub(super) fn delete_released(&self) {
        // Never waits for a deletion that is under way: a paused appender asks again.
        if let Some(released) = self.released.try_lock() {
            self.delete_below(*released);
        }
    }

    fn delete_below(&self, offset: u64) {
        if let Err(error) = self.try_delete_below(offset) {
            tracing::warn!("cannot delete acknowledged segments in {}: {error}", self.disk.path("").display());
        }
    }

    fn try_delete_below(&self, offset: u64) -> io::Result<()> {
        let kept = self.bases.lock().iter().skip(1).copied().take_while(|base| *base <= offset).last();
        let Some(kept) = kept else { return Ok(()) };
        self.record_start(kept)?;
        if let Some(contents) = &mut *self.contents.lock() {
            contents.mixed = contents.mixed.split_off(&kept);
        }
        loop {
            let Some(base) = self.bases.lock().pop_front_if(|base| *base < kept) else { return Ok(()) };
            let removed = match self.disk.remove(&format::segment_name(base)) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
                other => other,
            };
            // One at a time, so that a crash cannot leave a hole.
            removed.and_then(|()| self.disk.sync_names()).inspect_err(|_| self.bases.lock().push_front(base))?;
        }
    }

    /// Overwrites in place, which a full disk still allows.
    fn record_start(&self, offset: u64) -> io::Result<()> {
        let file = match self.disk.open(START_FILE) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => self.disk.create(START_FILE)?,
            other => other?,
        };
        file.write(0, &format::encode_mark(&End { offset, ..End::default() }))?;
        file.sync()
    }

    /// Fails if the oldest segment is gone although nobody released it.
    pub(super) fn check_start(&self) -> Result<()> {
        let recorded = match self.disk.open(START_FILE) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            other => end_file::read_mark(self, START_FILE, &*self.attempt("open", START_FILE, other)?, 0)?,
        };
        let first = self.first_base()?;
        match recorded {
            Some(start) if start.offset < first => Err(self.damaged(&format::segment_name(start.offset), "is missing")),
            Some(_) => Ok(()),
            // The queue is new, or a crash tore the mark.
            None => self.attempt("write", START_FILE, self.record_start(first)),
        }
    }
}
