//! The file operations that the queue uses, so that tests can put a faulty disk under it.

use std::{
    fs::{self, File, OpenOptions},
    io,
    os::unix::fs::{FileExt, OpenOptionsExt},
    path::{Path, PathBuf},
    sync::Arc,
};

use crate::store;

/// One directory. Creating and removing files is durable only after [`Disk::sync_names`].
pub trait Disk: Send + Sync {
    /// For messages.
    fn path(&self, name: &str) -> PathBuf;

    fn names(&self) -> io::Result<Vec<String>>;

    /// Makes an empty file, in place of any with that name.
    fn create(&self, name: &str) -> io::Result<Arc<dyn DiskFile>>;

    fn open(&self, name: &str) -> io::Result<Arc<dyn DiskFile>>;

    fn remove(&self, name: &str) -> io::Result<()>;

    fn sync_names(&self) -> io::Result<()>;

    fn free_bytes(&self) -> io::Result<u64>;
}

pub trait DiskFile: Send + Sync {
    fn length(&self) -> io::Result<u64>;

    /// Fills `bytes`, or fails with `UnexpectedEof`.
    fn read(&self, offset: u64, bytes: &mut [u8]) -> io::Result<()>;

    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()>;

    fn truncate(&self, length: u64) -> io::Result<()>;

    fn sync(&self) -> io::Result<()>;
}

pub struct Directory(pub PathBuf);

impl Disk for Directory {
    fn path(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }

    fn names(&self) -> io::Result<Vec<String>> {
        fs::read_dir(&self.0)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
    }

    fn create(&self, name: &str) -> io::Result<Arc<dyn DiskFile>> {
        open(OpenOptions::new().create(true).truncate(true).mode(0o600), &self.path(name))
    }

    fn open(&self, name: &str) -> io::Result<Arc<dyn DiskFile>> {
        open(&mut OpenOptions::new(), &self.path(name))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        fs::remove_file(self.path(name))
    }

    fn sync_names(&self) -> io::Result<()> {
        store::sync_path(&self.0)
    }

    fn free_bytes(&self) -> io::Result<u64> {
        store::free_bytes(&self.0)
    }
}

fn open(options: &mut OpenOptions, path: &Path) -> io::Result<Arc<dyn DiskFile>> {
    Ok(Arc::new(options.read(true).write(true).open(path)?))
}

impl DiskFile for File {
    fn length(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn read(&self, offset: u64, bytes: &mut [u8]) -> io::Result<()> {
        self.read_exact_at(bytes, offset)
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.write_all_at(bytes, offset)
    }

    fn truncate(&self, length: u64) -> io::Result<()> {
        self.set_len(length)
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }
}
