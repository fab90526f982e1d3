//! Where logs are kept: the one interface through which they are listed and read.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::{FileExt, MetadataExt},
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, SystemTime},
};

use rustix::fs::Advice;

use super::Address;
use crate::{
    error::{Class, Error, Reason, Result},
    lcr::Scn,
    threads,
};

/// A file changed this recently may still be in the middle of being written, and may change again without its time
/// moving.
const SETTLING: Duration = Duration::from_secs(3);

/// The class of an error tells the reader what to do:
///
/// - `NotFound`: there is nothing at that path.
/// - `Unavailable`: the fault may pass by itself.
/// - Any other: someone has to act. It is never `DataLoss`, which stands for damage to what was read.
pub trait LogStorage: Send + Sync {
    /// Follows links.
    fn metadata(&self, path: &Path) -> Result<Metadata>;

    /// The paths of a directory's entries.
    fn list(&self, directory: &Path) -> Result<Vec<PathBuf>>;

    fn open(&self, path: &Path) -> Result<Box<dyn StoredLog>>;

    fn catalog(&self) -> Option<&dyn LogCatalog> {
        None
    }
}

/// What the database itself has last said of its logs. No method waits for it.
pub trait LogCatalog {
    /// Those that are enabled, and have begun a log.
    fn threads(&self) -> Vec<u16>;

    /// Those to read, besides the ones that the source names.
    fn online_logs(&self) -> Vec<PathBuf>;

    /// The thread, the sequence and the first SCN of each archive, also of those that are left out.
    fn first_scns(&self) -> Vec<(u16, u32, Scn)>;

    /// Lists no more archives that end below `scn`, unless one of `addresses` is in or before them.
    fn leave_out_before(&self, scn: Scn, addresses: &[Address]);

    /// What became of a log that cannot be found. `None` if the database has not finished writing it.
    fn explain_absence(&self, thread: u16, sequence: u32) -> Option<Error>;

    /// The least time between two looks at an online log.
    fn poll_pause(&self) -> Duration;
}

/// An open log. After an error the reader drops it, and opens the path again.
pub trait StoredLog: Send + Sync {
    /// May read fewer bytes than there is room for. Reads none at the end of the file.
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<usize>;

    fn length(&self) -> Result<u64>;

    /// Says that the log has ended and will be read to its end, so that reading ahead wastes nothing.
    fn read_ahead(&self) {}
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Metadata {
    pub kind: Kind,
    /// The same for every path that leads to one file: its device and inode.
    pub id: (u64, u64),
    pub length: u64,
    /// When its content or its permissions last changed.
    pub changed: SystemTime,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    File,
    Directory,
    /// Like a directory, but its entries lie elsewhere. It is then the only root.
    Listing,
    /// A socket, a pipe or a device.
    Special,
}

impl Metadata {
    pub fn is_recent(&self) -> bool {
        threads::age(self.changed).is_some_and(|age| age < SETTLING)
    }
}

/// Refuses a file or directory that may not be read. A link below an allowed directory can lead anywhere.
type PathCheck = Arc<dyn Fn(&Path) -> Result<()> + Send + Sync>;

/// Logs that are files here, on a local or a mounted volume.
#[derive(Default)]
pub struct FileSystem {
    pub check: Option<PathCheck>,
}

impl FileSystem {
    fn allow(&self, path: &Path) -> Result<()> {
        self.check.as_ref().map_or(Ok(()), |check| check(path))
    }
}

impl LogStorage for FileSystem {
    fn metadata(&self, path: &Path) -> Result<Metadata> {
        let metadata = fs::metadata(path).map_err(|error| match error.kind() {
            io::ErrorKind::NotFound if is_numbered(path) && path.is_symlink() => dangling_link(path),
            _ => failure("read", path, &error),
        })?;
        let kind = match metadata.file_type() {
            kind if kind.is_file() => Kind::File,
            kind if kind.is_dir() => Kind::Directory,
            _ => Kind::Special,
        };
        // Copying tools set the modification time as they like, but not this one.
        let since_epoch = Duration::new(metadata.ctime().max(0) as u64, metadata.ctime_nsec() as u32);
        Ok(Metadata {
            kind,
            id: (metadata.dev(), metadata.ino()),
            length: metadata.len(),
            changed: SystemTime::UNIX_EPOCH + since_epoch,
        })
    }

    fn list(&self, directory: &Path) -> Result<Vec<PathBuf>> {
        self.allow(directory)?;
        fs::read_dir(directory)
            .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect())
            .map_err(|error| failure("list", directory, &error))
    }

    fn open(&self, path: &Path) -> Result<Box<dyn StoredLog>> {
        self.allow(path)?;
        let file = File::open(path).map_err(|error| failure("open", path, &error))?;
        // Beyond what is asked for, an online log holds old blocks, which the database's next writes replace.
        advise(&file, Advice::Random);
        Ok(Box::new(OpenFile { file, path: path.to_owned() }))
    }
}

struct OpenFile {
    file: File,
    path: PathBuf,
}

impl StoredLog for OpenFile {
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        self.file.read_at(buffer, offset).map_err(|error| failure("read", &self.path, &error))
    }

    fn length(&self) -> Result<u64> {
        let metadata = self.file.metadata().map_err(|error| failure("read", &self.path, &error))?;
        Ok(metadata.len())
    }

    fn read_ahead(&self) {
        advise(&self.file, Advice::Sequential);
    }
}

/// A file system that takes no advice is read all the same.
fn advise(file: &File, advice: Advice) {
    let _ = rustix::fs::fadvise(file, 0, None, advice);
}

/// The names of logs and of dated folders have digits. A link with any other name hides no redo.
fn is_numbered(path: &Path) -> bool {
    path.file_name().unwrap_or_default().as_encoded_bytes().iter().any(u8::is_ascii_digit)
}

fn dangling_link(path: &Path) -> Error {
    Error::new(Class::FailedPrecondition, Reason::IoError, format!("{} is a link to nothing", path.display()))
        .remedy("Mount or restore what it leads to, or remove it")
}

fn failure(verb: &str, path: &Path, error: &io::Error) -> Error {
    let described = Error::io(format_args!("{verb} {}", path.display()), error);
    match error.kind() {
        io::ErrorKind::NotFound | io::ErrorKind::NotADirectory | io::ErrorKind::IsADirectory => described,
        io::ErrorKind::PermissionDenied => {
            described.remedy("Let Tailrace's user read it, or move it out of the archive directory")
        }
        // ESTALE, EIO, a time-out, too many open files and the like.
        _ => passing_fault(described.cause()),
    }
}

pub fn passing_fault(cause: impl Into<String>) -> Error {
    Error::new(Class::Unavailable, Reason::IoError, cause).remedy("If this lasts, check the volume and its mount")
}
