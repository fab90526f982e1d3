//! The settings of the service, and what all its sources and captures share.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use crate::{
    error::{Class, Error, IoContext, Reason, Result},
    pipeline::{AccessPolicy, Budget},
    queue::Queue,
    store::{self, Store},
};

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

/// Takes a capture's directory and an epoch.
type OpenQueue = dyn Fn(&Path, u64) -> Result<Arc<Queue>> + Send + Sync;

pub struct Environment {
    pub settings: Settings,
    pub store: Store,
    pub budget: Arc<Budget>,
    pub restricted: AtomicBool,
    pub closing: AtomicBool,
    // The fault simulation replaces these four.
    pub open_queue: Box<OpenQueue>,
    pub new_id: Box<dyn Fn() -> Result<String> + Send + Sync>,
    pub report_every: Duration,
    pub checkpoint_every: Duration,
}

impl Environment {
    pub fn new(settings: Settings, open_store: impl FnOnce(&Path) -> Result<Store>) -> Result<Self> {
        if !(1..=MAX_CAPTURES).contains(&settings.max_captures) {
            return Err(Error::invalid(format!("the ceiling on captures must be from 1 to {MAX_CAPTURES}")));
        }
        let spill_dir = settings.spill_dir.clone().unwrap_or_else(|| settings.data_dir.join("spill"));
        store::create_private_dir(&spill_dir)?;
        match tempfile::tempfile_in(&spill_dir).doing(|| format!("write to {}", spill_dir.display())) {
            Err(error) if error.class() != Class::DiskFull => return Err(error),
            _ => {}
        }
        Ok(Self {
            store: open_store(&settings.data_dir.join("store"))?,
            budget: Arc::new(Budget::new(settings.memory_bytes, spill_dir)),
            restricted: AtomicBool::new(settings.restricted),
            closing: AtomicBool::new(false),
            settings,
            open_queue: Box::new(open_queue),
            new_id: Box::new(new_id),
            report_every: Duration::from_millis(100),
            checkpoint_every: Duration::from_secs(1),
        })
    }

    pub fn queue_dir(&self, capture_id: &str) -> PathBuf {
        self.settings.data_dir.join("queues").join(capture_id)
    }

    pub fn check_unrestricted(&self) -> Result<()> {
        if self.restricted.load(Relaxed) {
            return Err(Error::new(
                Class::FailedPrecondition,
                Reason::Restricted,
                "no capture can start in restricted mode",
            )
            .remedy("Switch restricted mode off, or restart the server without it"));
        }
        Ok(())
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

/// Twenty lower-case letters and digits. All ids have one length, so none is a prefix of another.
fn new_id() -> Result<String> {
    let bytes: [u8; 10] = ring::rand::generate(&ring::rand::SystemRandom::new())
        .map_err(|_| Error::internal("the system gives no random numbers"))?
        .expose();
    Ok(hex::encode(bytes))
}
