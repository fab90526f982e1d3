//! The memory that open transactions may use, shared by every capture of a process.

use std::{
    path::{Path, PathBuf},
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

pub struct Budget {
    limit: usize,
    used: AtomicUsize,
    spill_dir: PathBuf,
}

impl Budget {
    /// Spill files are created in `spill_dir` without a name, so none outlives the process.
    pub fn new(bytes: usize, spill_dir: PathBuf) -> Self {
        // The rest is for batches in flight, dictionaries and the allocator's own waste.
        Self { limit: bytes / 3, used: AtomicUsize::new(0), spill_dir }
    }

    pub fn spill_dir(&self) -> &Path {
        &self.spill_dir
    }

    /// What one transaction may hold before it spills, however much is free.
    pub fn share(&self) -> usize {
        (self.limit / 8).min(8 << 20)
    }

    pub fn is_exceeded(&self) -> bool {
        self.used.load(Relaxed) > self.limit
    }

    /// Whether there is enough left for buffers that are only kept for reuse.
    pub fn is_roomy(&self) -> bool {
        self.used.load(Relaxed) < self.limit / 4
    }

    /// Replaces a charge of `before` bytes with one of `after`.
    pub fn recharge(&self, before: usize, after: usize) {
        self.used.fetch_add(after.wrapping_sub(before), Relaxed);
    }
}
