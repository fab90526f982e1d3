//! Where a service keeps its state, and how often. The fault simulation gives it another.

use std::{fs, path::Path, sync::Arc, time::Duration};

use crate::{
    error::{IoContext, Result},
    queue::Queue,
    store::Store,
};

/// Takes a capture's directory and an epoch.
type OpenQueue = dyn Fn(&Path, u64) -> Result<Arc<Queue>> + Send + Sync;

pub struct Footing {
    pub store: Store,
    pub open_queue: Box<OpenQueue>,
    pub report_every: Duration,
    pub checkpoint_every: Duration,
}

impl Footing {
    pub fn in_directory(data_dir: &Path) -> Result<Self> {
        Ok(Self {
            store: Store::open(&data_dir.join("store"))?,
            open_queue: Box::new(open_queue),
            report_every: Duration::from_millis(100),
            checkpoint_every: Duration::from_secs(1),
        })
    }
}

/// What earlier epochs left is discarded.
fn open_queue(dir: &Path, epoch: u64) -> Result<Arc<Queue>> {
    let queue = Queue::open(&dir.join(epoch.to_string()))?;
    for entry in fs::read_dir(dir).doing(|| format!("list {}", dir.display()))?.flatten() {
        if entry.file_name().to_string_lossy().parse().is_ok_and(|earlier: u64| earlier < epoch) {
            fs::remove_dir_all(entry.path()).doing(|| format!("remove {}", entry.path().display()))?;
        }
    }
    Ok(queue)
}
