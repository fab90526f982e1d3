//! What the service is given by the server that runs it.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use crate::error::Result;

/// Captures are numbered CP01 to CP99.
pub const MAX_CAPTURES: usize = 99;

pub struct Settings {
    /// The caller holds its lock.
    pub data_dir: PathBuf,
    /// By default `spill` in the data directory.
    pub spill_dir: Option<PathBuf>,
    pub memory_bytes: usize,
    /// At most [`MAX_CAPTURES`].
    pub max_captures: usize,
    pub restricted: bool,
    pub access: Arc<dyn AccessPolicy>,
}

/// What an administrator may point the server at. Asked whenever a source is created, changed or opened.
pub trait AccessPolicy: Send + Sync {
    /// Refuses a log file or directory. The path is absolute, and need not exist yet. Asked again
    /// for each log and subdirectory that is read.
    fn check_path(&self, path: &Path) -> Result<()>;

    /// Refuses a database host, or the directory of a Unix socket.
    fn check_host(&self, host: &str) -> Result<()>;

    /// The password kept under a name, if it may be sent to all of `hosts`. Asked again for every connection.
    fn password(&self, secret: &str, hosts: &[String]) -> Result<String>;
}
