//! One capture: its durable state, and the one way of changing it.
//!
//! Locks are taken in this order: the source's `admin`, the capture's `admin`, an [`Edit`], the rule history. The
//! others are held for a moment only.

use std::{
    ops::{Deref, DerefMut},
    path::PathBuf,
    sync::Arc,
};

use parking_lot::{Mutex, MutexGuard};
use prost::Message;
use prost_types::Timestamp;

use super::{
    Shared,
    preparations::Preparations,
    records::{self, CAPTURES, CaptureRecord, PROGRESS},
    retention::Retention,
    rule_book::RuleBook,
    source_entry::SourceEntry,
    subscribers::{CaptureState, Closing, Subscribers},
    worker::Control,
};
use crate::{
    error::{Class, Error, Reason, Result},
    lcr::Scn,
    pipeline::{RuleHistory, Source},
    proto::{CaptureError, CaptureStatus, Counters, ReadProgress},
    rules::Rules,
    store::Batch,
};

pub struct Capture {
    pub(super) id: String,
    pub(super) name: String,
    pub(super) shared: Arc<Shared>,
    pub(super) source: Arc<SourceEntry>,
    /// Held for the whole of a call that changes the capture. True once it is dropped.
    admin: Mutex<bool>,
    /// Held while the durable state changes. It has the rule history of the run, while there is one.
    editing: Mutex<Option<Arc<RuleHistory>>>,
    durable: Mutex<Arc<Durable>>,
    subscribers: Mutex<Result<Arc<Subscribers>>>,
    pub(super) live: Mutex<Live>,
    pub(super) retention: Mutex<Retention>,
    /// Its thread, which may have ended.
    pub(super) worker: Mutex<Option<Arc<Control>>>,
}

/// What the store holds about a capture. Cheap to clone.
#[derive(Clone)]
pub struct Durable {
    pub record: CaptureRecord,
    pub rules: RuleBook,
    pub preparations: Preparations,
    pub checkpoint: Option<CheckpointSummary>,
}

#[derive(Clone)]
pub struct CheckpointSummary {
    pub scanned_scn: Scn,
    pub needed_scn: Scn,
    pub progress: ReadProgress,
}

/// What the capture's thread has reported. All that it counts is durable in the queue.
#[derive(Clone, Default)]
pub struct Live {
    pub progress: Option<ReadProgress>,
    pub counters: Counters,
    pub run_start_time: Option<Timestamp>,
    /// The present run has reported.
    pub is_reading: bool,
    /// What the thread is waiting out before it tries again.
    pub trouble: Option<(Class, CaptureError)>,
}

/// Shows that the caller alone administers a capture.
pub type Admin<'a> = MutexGuard<'a, bool>;

impl Capture {
    pub(super) fn load(shared: &Arc<Shared>, source: Arc<SourceEntry>, record: CaptureRecord) -> Result<Arc<Self>> {
        let (store, id, name) = (&shared.store, record.id.clone(), record.name.clone());
        let progress = records::load(store, PROGRESS, &id)?.pop().unwrap_or_default();
        let checkpoint = store.checkpoint(&id)?.map(|stored| CheckpointSummary {
            scanned_scn: stored.scanned_scn,
            needed_scn: stored.needed_scn,
            progress,
        });
        let needed_scn = checkpoint.as_ref().map_or(0, |checkpoint| checkpoint.needed_scn);
        let rules = RuleBook::load(store, &id, source.dialect(), needed_scn)?;
        let durable = Durable { rules, preparations: Preparations::load(store, &id)?, checkpoint, record };
        let capture = Arc::new(Self {
            id,
            name,
            shared: Arc::clone(shared),
            source,
            admin: Mutex::new(false),
            editing: Mutex::new(None),
            durable: Mutex::new(Arc::new(durable)),
            subscribers: Mutex::new(Err(Error::internal("the queue is not open"))),
            live: Mutex::default(),
            retention: Mutex::default(),
            worker: Mutex::new(None),
        });
        capture.open_queue();
        Ok(capture)
    }

    /// Its subscribers and queue in the present epoch.
    pub fn subscribers(&self) -> Result<Arc<Subscribers>> {
        self.subscribers.lock().clone()
    }

    pub fn source(&self) -> Result<Arc<dyn Source>> {
        self.source.get()
    }

    /// The latest version of its rules.
    pub fn rules(&self) -> Result<Arc<Rules>> {
        Ok(Arc::clone(self.durable().rules.compiled()))
    }

    pub(super) fn durable(&self) -> Arc<Durable> {
        Arc::clone(&self.durable.lock())
    }

    pub(super) fn administer(&self) -> Result<Admin<'_>> {
        let dropped = self.admin.lock();
        if *dropped {
            return Err(Error::new(
                Class::NotFound,
                Reason::CaptureNotFound,
                format!("capture {} was dropped", self.name),
            ));
        }
        Ok(dropped)
    }

    pub(super) fn edit(&self) -> Edit<'_> {
        let history = self.editing.lock();
        Edit { capture: self, history, next: Durable::clone(&self.durable()), batch: Batch::default() }
    }

    pub(super) fn queue_dir(&self) -> PathBuf {
        self.shared.queue_dir(&self.id)
    }

    /// A failure is kept for those who need the queue, so that it harms no other capture.
    pub(super) fn open_queue(&self) {
        let epoch = self.durable().record.epoch;
        let queue = (self.shared.footing.open_queue)(&self.queue_dir(), epoch);
        let opened = queue.and_then(|queue| Subscribers::open(&self.shared.store, queue, &self.id, epoch));
        if let Err(error) = &opened {
            tracing::error!(capture = self.name, "{error}");
        }
        *self.subscribers.lock() = opened;
        self.tell_subscribers();
    }

    pub(super) fn close_queue(&self, why: Closing) {
        if let Ok(subscribers) = self.subscribers() {
            subscribers.close(why);
        }
    }

    /// Lets heartbeats say whether more is to come.
    pub(super) fn tell_subscribers(&self) {
        let Ok(subscribers) = self.subscribers() else { return };
        let record = &self.durable().record;
        subscribers.set_state(match (record.status(), &record.error) {
            (CaptureStatus::Aborted, Some(error)) => CaptureState::Aborted(restore(error)),
            (CaptureStatus::Enabled, _) if self.is_running() => CaptureState::Running,
            _ => CaptureState::Stopped,
        });
    }

    /// The highest SCN that the store or the queue depends on. While no run is under way, new rules hold above it.
    pub(super) fn settled_scn(&self, durable: &Durable) -> Result<Scn> {
        // From the store, which may have a checkpoint whose commit reported a failure.
        let scanned_scn = self.shared.store.checkpoint(&self.id)?.map_or(0, |checkpoint| checkpoint.scanned_scn);
        Ok(self.subscribers()?.queue().highest_possible_scn().max(scanned_scn).max(durable.record.rules_above_scn))
    }
}

fn restore(stored: &CaptureError) -> Error {
    // Only a later version can have stored a reason that this one lacks.
    let reason = stored.reason.parse().unwrap_or(Reason::CaptureAborted);
    let error = Error::new(Class::FailedPrecondition, reason, &stored.message);
    if stored.remedy.is_empty() { error } else { error.remedy(&stored.remedy) }
}

/// A copy of the durable state and the writes that go with changing it. Dropping it changes nothing.
pub struct Edit<'a> {
    capture: &'a Capture,
    pub history: MutexGuard<'a, Option<Arc<RuleHistory>>>,
    pub next: Durable,
    pub batch: Batch,
}

impl Edit<'_> {
    pub fn commit(&mut self) -> Result<()> {
        if self.next.record != self.capture.durable().record {
            self.batch.put(CAPTURES, &self.capture.id, self.next.record.encode_to_vec());
        }
        self.capture.shared.store.commit(&std::mem::take(&mut self.batch))?;
        self.show();
        Ok(())
    }

    /// Makes the change visible without storing it.
    pub fn show(&self) {
        *self.capture.durable.lock() = Arc::new(self.next.clone());
    }
}

impl Deref for Edit<'_> {
    type Target = Durable;

    fn deref(&self) -> &Durable {
        &self.next
    }
}

impl DerefMut for Edit<'_> {
    fn deref_mut(&mut self) -> &mut Durable {
        &mut self.next
    }
}
