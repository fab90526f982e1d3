//! Keeps a virtual machine's host out of timed runs. It may take back memory that is free or idle, and getting a page
//! again is ten times as slow as copying it.

use std::{
    fs,
    io::{self, Write},
    path::Path,
};

use crate::Result;

/// Reads the logs in `redo`, and touches as much free memory as the files that a run makes of them.
pub fn warm(redo: &Path, scratch: &Path) -> Result<()> {
    let (mut room, zeros) = (tempfile::tempfile_in(scratch)?, vec![0; 1 << 20]);
    for log in fs::read_dir(redo)? {
        let bytes =
            io::copy(&mut io::BufReader::with_capacity(1 << 20, fs::File::open(log?.path())?), &mut io::sink())?;
        (0..(2 * bytes) >> 20).try_for_each(|_| room.write_all(&zeros))?;
    }
    Ok(())
}
