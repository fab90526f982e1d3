//! What the service is given by the server that runs it.

use std::{path::PathBuf, sync::Arc};

use crate::pipeline::AccessPolicy;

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
