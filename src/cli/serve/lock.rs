//! The data directory's lock. Whoever holds it owns the queues and runs the captures.

use std::{
    fs::{self, DirBuilder, File, TryLockError},
    os::unix::fs::{DirBuilderExt, FileExt, MetadataExt},
    path::{Path, PathBuf},
};

use crate::error::{Error, IoContext, Result};

/// The kernel releases the lock when the process ends, however it ends. The file only says who has it.
pub struct Lock {
    path: PathBuf,
}

impl Lock {
    pub fn of(data_dir: &Path) -> Result<Self> {
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(data_dir)
            .doing(|| format!("create the data directory {}", data_dir.display()))?;
        Ok(Self { path: data_dir.join("owner.lock") })
    }

    /// `None` while another process has it.
    pub fn try_take(&self) -> Result<Option<Ownership>> {
        let locking = || format!("lock {}", self.path.display());
        let file = File::options().create(true).truncate(false).write(true).open(&self.path).doing(locking)?;
        match file.try_lock() {
            Ok(()) => {
                // A file that was replaced meanwhile, as by a restore, guards nothing.
                let same = file.metadata().doing(locking)?.ino() == fs::metadata(&self.path).doing(locking)?.ino();
                Ok(same.then(|| Ownership(Box::leak(Box::new(file)))))
            }
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => {
                Err(Error::io(locking(), &error).remedy("Keep the data directory on a file system that has locks"))
            }
        }
    }

    /// The owner's own description of itself.
    pub fn owner(&self) -> String {
        let text = fs::read_to_string(&self.path).unwrap_or_default();
        text.lines().next().unwrap_or("another process").to_owned()
    }
}

/// Never released, because a thread may be writing to the directory until the very end of the process.
pub struct Ownership(&'static File);

impl Ownership {
    pub fn sign(&self, endpoint: &str) {
        let since = jiff::Timestamp::now().strftime("%FT%TZ");
        let line = format!("{endpoint} (process {} on {}, since {since})\n", std::process::id(), host_name());
        // A full disk must not keep the server from starting, since acknowledgements are what makes room.
        if let Err(error) = self.0.write_all_at(line.as_bytes(), 0).and_then(|()| self.0.set_len(line.len() as u64)) {
            tracing::warn!(%error, "cannot record this server as the data directory's owner");
        }
    }
}

pub fn host_name() -> String {
    let name = fs::read_to_string("/proc/sys/kernel/hostname").or_else(|_| std::env::var("HOSTNAME"));
    name.map_or("localhost".to_owned(), |name| name.trim().to_owned())
}
