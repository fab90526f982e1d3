//! Sets the page cache up for a timed run.

use std::{
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
};

use rustix::fs::{Advice, fadvise, syncfs};

use crate::Result;

/// Reads the logs in `redo`, and touches as much free memory as the files that a run makes of them. A virtual
/// machine's host may take back memory that is free or idle, and getting a page again is ten times as slow as copying it.
pub fn warm(redo: &Path, scratch: &Path) -> Result<()> {
    let mut room = tempfile::tempfile_in(scratch)?;
    let zeros = vec![0; 1 << 20];
    // Or the run's first syncs wait while the disk discards the files of the run before.
    syncfs(&room)?;
    for log in fs::read_dir(redo)? {
        let bytes =
            io::copy(&mut io::BufReader::with_capacity(1 << 20, fs::File::open(log?.path())?), &mut io::sink())?;
        (0..(2 * bytes) >> 20).try_for_each(|_| room.write_all(&zeros))?;
    }
    Ok(())
}

/// The logs have been synced, so the kernel can drop all their pages.
pub fn evict(logs: &[PathBuf]) -> Result<()> {
    logs.iter().try_for_each(|log| Ok(fadvise(fs::File::open(log)?, 0, None, Advice::DontNeed)?))
}
