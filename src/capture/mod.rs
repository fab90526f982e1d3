//! A capture's life: status, parameters, limits, SCNs and instantiation.
//!
//! [`Service`] has a method for each call of `CaptureService`, in `calls`. A call checks everything first and then
//! makes one atomic write to the store, so one that fails has changed nothing. What takes several steps, creating and
//! dropping, is marked provisional in the store, and `housekeeping` clears it away after a failure or a crash.

mod calls;
mod conventions;
mod field_mask;
mod footing;
mod housekeeping;
mod page;
mod parameters;
mod preparations;
mod process;
mod records;
mod registry;
mod retention;
mod rule_book;
mod rule_plan;
mod settings;
#[cfg(test)]
mod simulation;
mod source_entry;
mod status;
pub mod subscribers;
mod supervisor;
#[cfg(test)]
mod tests;
mod uploads;
mod worker;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;
use prost_types::Timestamp;

use self::{
    footing::Footing,
    housekeeping::Leftover,
    records::{CAPTURES, CaptureRecord, SOURCES, SourceRecord},
    registry::Registry,
    source_entry::SourceEntry,
    subscribers::Closing,
    uploads::Uploads,
};
pub use self::{
    process::Capture,
    settings::{MAX_CAPTURES, Settings},
};
pub use crate::pipeline::AccessPolicy;
use crate::{
    error::{Class, Error, IoContext, Result},
    pipeline::Budget,
    store::{self, Store},
};

/// A capture that takes longer to stop is left behind, which is no worse than a crash.
const SHUTDOWN_PATIENCE: Duration = Duration::from_secs(3);

/// Every source and capture of one data directory. Its methods may block unless they say otherwise.
pub struct Service {
    shared: Arc<Shared>,
    registry: Registry,
    uploads: Uploads,
    leftovers: Mutex<Vec<Leftover>>,
    memory_bytes: usize,
    start_time: Timestamp,
}

/// What sources and captures need of the service.
struct Shared {
    data_dir: PathBuf,
    store: Store,
    footing: Footing,
    budget: Arc<Budget>,
    access: Arc<dyn AccessPolicy>,
    restricted: AtomicBool,
    closing: AtomicBool,
}

impl Shared {
    fn queue_dir(&self, capture_id: &str) -> PathBuf {
        self.data_dir.join("queues").join(capture_id)
    }
}

impl Service {
    /// Opens the data directory and, unless restricted, starts the enabled captures.
    pub fn open(settings: Settings) -> Result<Arc<Self>> {
        let service = Self::on(Footing::in_directory, settings)?;
        housekeeping::start(&service)?;
        retention::start(&service)?;
        service.resume_enabled();
        Ok(service)
    }

    /// Loads every source and capture, and starts no thread.
    fn on(footing: impl FnOnce(&Path) -> Result<Footing>, settings: Settings) -> Result<Arc<Self>> {
        let Settings { data_dir, spill_dir, memory_bytes, max_captures, restricted, access } = settings;
        if !(1..=MAX_CAPTURES).contains(&max_captures) {
            return Err(Error::invalid(format!("the ceiling on captures must be from 1 to {MAX_CAPTURES}")));
        }
        let spill_dir = spill_dir.unwrap_or_else(|| data_dir.join("spill"));
        store::create_private_dir(&spill_dir)?;
        match tempfile::tempfile_in(&spill_dir).doing(|| format!("write to {}", spill_dir.display())) {
            Err(error) if error.class() != Class::DiskFull => return Err(error),
            _ => {}
        }
        let footing = footing(&data_dir)?;
        let shared = Arc::new(Shared {
            store: footing.store.clone(),
            footing,
            data_dir,
            budget: Arc::new(Budget::new(memory_bytes, spill_dir)),
            access,
            restricted: AtomicBool::new(restricted),
            closing: AtomicBool::new(false),
        });
        let service = Arc::new(Self {
            shared,
            registry: Registry::new(max_captures),
            uploads: Uploads::default(),
            leftovers: Mutex::default(),
            memory_bytes,
            start_time: records::now(),
        });
        service.load()?;
        Ok(service)
    }

    fn load(&self) -> Result<()> {
        let mut sources = BTreeMap::new();
        for record in records::load::<SourceRecord>(&self.shared.store, SOURCES, "")? {
            sources.insert(record.id.clone(), SourceEntry::load(&self.shared, record));
        }
        let mut leftovers = Vec::new();
        for record in records::load::<CaptureRecord>(&self.shared.store, CAPTURES, "")? {
            match sources.get(&record.source_id).cloned() {
                source if record.provisional => leftovers.push(Leftover { capture_id: Some(record.id), source }),
                Some(source) => self.registry.add(None, Some(&Capture::load(&self.shared, source, record)?)),
                None => return Err(store::damaged(format_args!("the source of capture {} is missing", record.name))),
            }
        }
        for source in sources.into_values() {
            if !source.record().provisional {
                self.registry.add(Some(&source), None);
            } else if !leftovers.iter().any(|leftover| leftover.is_of(&source)) {
                leftovers.push(Leftover { capture_id: None, source: Some(source) });
            }
        }
        *self.leftovers.lock() = leftovers;
        Ok(())
    }

    fn resume_enabled(&self) {
        for capture in self.registry.captures() {
            if let Ok(_admin) = capture.administer()
                && !self.shared.restricted.load(Relaxed)
            {
                capture.resume();
            }
        }
    }

    /// Stops every capture without changing its status, and ends every stream. Returns within a few seconds.
    pub fn shut_down(&self) {
        self.shared.closing.store(true, Relaxed);
        let captures = self.registry.captures();
        worker::halt(&captures, Some(SHUTDOWN_PATIENCE));
        for capture in captures {
            capture.close_queue(Closing::Shutdown);
        }
    }

    /// Does not block.
    pub fn lookup(&self, name: &str) -> Result<Arc<Capture>> {
        self.registry.capture(name)
    }

    /// The status of every capture, by name. Does not block.
    #[cfg(test)]
    pub fn statuses(&self) -> Vec<crate::proto::Capture> {
        self.registry.captures().iter().map(|capture| capture.status()).collect()
    }
}
