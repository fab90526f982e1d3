//! The service as a whole: opening it, its periodic work, and shutting it down.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use prost_types::Timestamp;

use super::{
    admin::{registry::Registry, sources, uploads::Uploads},
    environment::{Environment, Settings},
    run::{self, retention::measure_if_due},
    state::records,
    subscribers::Closing,
};
use crate::{error::Result, proto::ServerInfo, store::Store, threads};

/// A capture that takes longer to stop is left behind, which is no worse than a crash.
const SHUTDOWN_PATIENCE: Duration = Duration::from_secs(3);
const RETENTION_TICK: Duration = Duration::from_secs(1);
const HOUSEKEEPING_ROUND: Duration = Duration::from_secs(60);
const ROUNDS_BETWEEN_PRUNES: u64 = 60;

/// Every source and capture of one data directory.
pub struct Service {
    pub registry: Registry,
    pub uploads: Uploads,
    start_time: Timestamp,
}

impl Service {
    /// Opens the data directory and, unless restricted, starts the enabled captures.
    pub fn open(settings: Settings) -> Result<Arc<Self>> {
        let service = Arc::new(Self::load(Environment::new(settings, Store::open)?)?);
        service.every(HOUSEKEEPING_ROUND, "housekeeping", Self::keep_house)?;
        service.every(RETENTION_TICK, "retention", |service, _| {
            service.registry.captures().iter().for_each(measure_if_due)
        })?;
        service.resume_enabled();
        Ok(service)
    }

    /// Starts no thread.
    pub(super) fn load(environment: Environment) -> Result<Self> {
        let environment = Arc::new(environment);
        Ok(Self {
            uploads: Uploads::new(Arc::clone(&environment)),
            registry: Registry::load(environment)?,
            start_time: records::now(),
        })
    }

    /// Calls `work` with the number of the round, on a thread that ends with the service.
    fn every(self: &Arc<Self>, interval: Duration, name: &str, work: fn(&Self, u64)) -> Result<()> {
        let service = Arc::downgrade(self);
        let rounds = move || {
            for round in 1.. {
                match service.upgrade() {
                    Some(service) if !service.registry.environment.closing.load(Relaxed) => work(&service, round),
                    _ => return,
                }
                threads::sleep(interval);
            }
        };
        threads::spawn(name, rounds).map(drop)
    }

    fn keep_house(&self, round: u64) {
        let registry = &self.registry;
        registry.leftovers.retry();
        self.uploads.expire();
        if !round.is_multiple_of(ROUNDS_BETWEEN_PRUNES) {
            return;
        }
        // A source without a capture is left alone: its first may start at any of its versions.
        for source in registry.sources().iter().filter(|source| !registry.captures_of(source).is_empty()) {
            if let Err(error) = source.administer().and_then(|source| sources::prune(registry, &source, None)) {
                tracing::warn!(source = source.name, "its dictionary cannot be pruned: {error}");
            }
        }
    }

    pub fn set_restricted(&self, restricted: bool) {
        self.registry.environment.restricted.store(restricted, Relaxed);
        if !restricted {
            self.resume_enabled();
        }
    }

    pub(super) fn resume_enabled(&self) {
        for capture in self.registry.captures() {
            if let Ok(capture) = capture.administer()
                && !capture.environment.restricted.load(Relaxed)
            {
                run::resume(&capture);
            }
        }
    }

    /// Stops every capture without changing its status, and ends every stream. Returns within a few seconds.
    pub fn shut_down(&self) {
        self.registry.environment.closing.store(true, Relaxed);
        let captures = self.registry.captures();
        run::halt(&captures, SHUTDOWN_PATIENCE);
        for capture in captures {
            capture.close_queue(Closing::Shutdown);
        }
    }

    pub fn info(&self) -> ServerInfo {
        let environment = &self.registry.environment;
        ServerInfo {
            version: env!("CARGO_PKG_VERSION").to_owned(),
            start_time: Some(self.start_time),
            restricted: environment.restricted.load(Relaxed),
            capture_count: self.registry.captures().len() as u32,
            max_captures: environment.settings.max_captures as u32,
            memory_bytes: environment.settings.memory_bytes as u64,
            data_dir: environment.settings.data_dir.display().to_string(),
            spill_dir: environment.budget.spill_dir().display().to_string(),
        }
    }
}
