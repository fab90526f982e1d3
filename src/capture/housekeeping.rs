//! What the service does by itself now and then: clears away half-made things and forgets what nobody can use.

use std::{
    fs, io,
    sync::{Arc, atomic::Ordering::Relaxed},
    thread,
    time::Duration,
};

use super::{
    Service,
    records::{CAPTURES, PREPARATIONS, PROGRESS, RULES, SOURCES},
    source_entry::SourceEntry,
    subscribers::Subscribers,
};
use crate::{
    error::{IoContext, Result},
    store::Batch,
};

const ROUND: Duration = Duration::from_secs(60);
const ROUNDS_BETWEEN_PRUNES: u64 = 60;

/// What a creation that failed, or a drop, has left in the store, on disk and in a database.
pub struct Leftover {
    /// Of a provisional capture.
    pub capture_id: Option<String>,
    /// Where the capture may have set something up. It goes too if it is provisional.
    pub source: Option<Arc<SourceEntry>>,
}

impl Leftover {
    pub fn is_of(&self, source: &SourceEntry) -> bool {
        self.source.as_ref().is_some_and(|own| own.id == source.id)
    }
}

pub fn start(service: &Arc<Service>) -> Result<()> {
    let service = Arc::downgrade(service);
    let work = move || {
        for round in 1.. {
            let Some(service) = service.upgrade().filter(|service| !service.shared.closing.load(Relaxed)) else {
                return;
            };
            service.clear_leftovers();
            service.uploads.expire();
            if round % ROUNDS_BETWEEN_PRUNES == 0 {
                service.prune_dictionaries();
            }
            drop(service);
            thread::sleep(ROUND);
        }
    };
    thread::Builder::new().name("housekeeping".to_owned()).spawn(work).map(drop).doing(|| "start a thread")
}

impl Service {
    /// Clears it away now or, failing that, later.
    pub(super) fn discard(&self, leftover: Leftover) {
        if let Err(error) = self.clear(&leftover) {
            tracing::warn!("what an unfinished or dropped capture left cannot be removed yet: {error}");
            self.leftovers.lock().push(leftover);
        }
    }

    pub(super) fn clear_leftovers(&self) {
        let leftovers = std::mem::take(&mut *self.leftovers.lock());
        leftovers.into_iter().for_each(|leftover| self.discard(leftover));
    }

    fn clear(&self, Leftover { capture_id, source }: &Leftover) -> Result<()> {
        let mut batch = Batch::default();
        if let Some(id) = capture_id {
            if let Some(source) = source {
                source.remove_capture(id)?;
            }
            let dir = self.shared.queue_dir(id);
            match fs::remove_dir_all(&dir) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                other => other.doing(|| format!("remove {}", dir.display()))?,
            }
            Subscribers::delete_records(&mut batch, id);
            batch.delete_checkpoint(id).delete(PROGRESS, id).delete(CAPTURES, id);
            batch.delete_prefix(RULES, id).delete_prefix(PREPARATIONS, id);
        }
        if let Some(source) = source.as_ref().filter(|source| source.record().provisional) {
            batch.delete_source_state(&source.id).delete(SOURCES, &source.id);
        }
        self.shared.store.commit(&batch)
    }

    /// A source without a capture is left alone: its first may start at any of its versions.
    fn prune_dictionaries(&self) {
        for source in self.registry.sources().iter().filter(|source| !self.registry.captures_of(source).is_empty()) {
            if let Err(error) = self.prune(source, None) {
                tracing::warn!(source = source.name, "its dictionary cannot be pruned: {error}");
            }
        }
    }
}
