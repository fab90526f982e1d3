//! One capture: its state, the locks on it, and the one way of changing what is stored.
//!
//! docs/architecture.md gives the order of the locks.

use std::{
    ops::{Deref, DerefMut},
    sync::Arc,
};

use parking_lot::{Mutex, MutexGuard};
use prost::Message;

use super::{
    environment::Environment,
    guard::{Admin, AdminLock},
    live::{Control, Live, Retention},
    source::SourceEntry,
    state::{CAPTURES, CaptureRecord, Durable, parameters},
    subscribers::{Closing, RunState, Subscribers},
};
use crate::{
    error::{Class, Error, Reason, Result},
    lcr::Scn,
    pipeline::{CopyRequest, RuleHistory, Source},
    proto::{CaptureError, CaptureStatus},
    rules::Rules,
    store::WriteBatch,
    threads,
};

pub struct Capture {
    pub id: String,
    pub name: String,
    pub(super) environment: Arc<Environment>,
    pub source: Arc<SourceEntry>,
    /// Held for the whole of a call that changes the capture.
    admin: AdminLock,
    /// Held while the durable state changes. It has the rule history of the run, while there is one.
    editing: threads::Mutex<Option<Arc<RuleHistory>>>,
    durable: threads::Mutex<Arc<Durable>>,
    subscribers: Mutex<Result<Arc<Subscribers>>>,
    pub(super) live: Mutex<Live>,
    pub(super) retention: Mutex<Retention>,
    /// The control of its latest thread, which may have ended.
    pub(super) worker: Mutex<Option<Arc<Control>>>,
}

impl Capture {
    pub(super) fn load(
        environment: &Arc<Environment>,
        source: Arc<SourceEntry>,
        record: CaptureRecord,
    ) -> Result<Arc<Self>> {
        let durable = Durable::load(&environment.store, record, source.dialect())?;
        let capture = Arc::new(Self {
            id: durable.record.id.clone(),
            name: durable.record.name.clone(),
            environment: Arc::clone(environment),
            source,
            admin: AdminLock::default(),
            editing: threads::Mutex::new(None),
            durable: threads::Mutex::new(Arc::new(durable)),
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

    /// For a copy that begins now, and has yet to choose its tables.
    pub fn copy_request(&self) -> CopyRequest {
        let durable = self.durable();
        // A dictionary that follows the log is stored with each checkpoint, and the queue runs ahead of that.
        let stored_scn = durable.checkpoint.as_ref().map_or(0, |checkpoint| checkpoint.scanned_scn);
        CopyRequest {
            capture_id: self.id.clone(),
            rules: Arc::clone(durable.rules.compiled()),
            tables: Vec::new(),
            tolerance: parameters::tolerance(&durable.record.parameters),
            start_scn: durable.record.start_scn,
            rules_scn: durable.record.rules_above_scn,
            dictionary_scn: if self.source.dialect().spec().logging.is_read_live { Scn::MAX } else { stored_scn },
        }
    }

    pub fn durable(&self) -> Arc<Durable> {
        Arc::clone(&self.durable.lock())
    }

    pub fn administer(self: &Arc<Self>) -> Result<Admin<'_, Self>> {
        let dropped =
            || Error::new(Class::NotFound, Reason::CaptureNotFound, format!("capture {} was dropped", self.name));
        self.admin.take(self).ok_or_else(dropped)
    }

    pub(super) fn is_running(&self) -> bool {
        let control = self.worker.lock().clone();
        control.is_some_and(|control| !control.has_ended())
    }

    pub(super) fn edit(&self) -> Edit<'_> {
        let history = self.editing.lock();
        Edit { capture: self, history, next: Durable::clone(&self.durable()), batch: WriteBatch::default() }
    }

    /// A failure is kept for those who need the queue, so that it harms no other capture.
    pub(super) fn open_queue(&self) {
        let epoch = self.durable().record.epoch;
        let queue = (self.environment.open_queue)(&self.environment.queue_dir(&self.id), epoch);
        let opened = queue.and_then(|queue| Subscribers::open(&self.environment.store, queue, &self.id, epoch));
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
            (CaptureStatus::Aborted, Some(error)) => RunState::Aborted(stored_error(error)),
            (CaptureStatus::Enabled, _) if self.is_running() => RunState::Running,
            _ => RunState::Stopped,
        });
    }

    /// The highest SCN that the store or the queue depends on. While no run is under way, new rules hold above it.
    pub(super) fn settled_scn(&self, durable: &Durable) -> Result<Scn> {
        // From the store, which may have a checkpoint whose commit reported a failure.
        let scanned_scn = self.environment.store.checkpoint(&self.id)?.map_or(0, |checkpoint| checkpoint.scanned_scn);
        Ok(self.subscribers()?.queue().highest_possible_scn().max(scanned_scn).max(durable.record.rules_above_scn))
    }
}

fn stored_error(stored: &CaptureError) -> Error {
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
    pub batch: WriteBatch,
}

impl Edit<'_> {
    pub fn commit(&mut self) -> Result<()> {
        if self.next.record != self.capture.durable().record {
            self.batch.put(CAPTURES, &self.capture.id, self.next.record.encode_to_vec());
        }
        self.capture.environment.store.commit(&std::mem::take(&mut self.batch))?;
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
