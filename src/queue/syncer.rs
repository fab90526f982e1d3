//! The threads behind the appender. One syncs what has been written, in groups, and then shows it to readers. The
//! other runs the jobs that waited for that, so that storing a checkpoint delays no LCR. Both sleep while idle.

use std::{
    collections::VecDeque,
    io,
    sync::{
        Arc,
        atomic::{
            AtomicBool,
            Ordering::{Acquire, Relaxed, Release},
        },
    },
    thread::JoinHandle,
    time::Duration,
};

use super::{End, Queue, Visible, appender::Active, disk::DiskFile, end_file::EndFile};
use crate::{
    error::{Class, Error, Reason, Result, contain},
    lcr::Scn,
    threads::{self, Condvar, Mutex},
};

/// A long transaction is synced in steps of this size, so that its commit has little left to wait for.
const EARLY_SYNC_BYTES: u64 = 16 << 20;
/// The appender waits when it is this far ahead of the disk, which bounds the time that stopping takes.
const MAX_UNSYNCED_BYTES: u64 = 128 << 20;
const MAX_UNSYNCED_SEGMENTS: usize = 16;
/// If this much is written during one sync, the capture has a backlog, where CPU time matters more than delay. The next
/// sync then waits a moment, to take a larger group.
const BUSY_BYTES: u64 = 128 << 10;
const BUSY_PAUSE: Duration = Duration::from_millis(5);
const FULL_DISK_RETRY: Duration = Duration::from_millis(100);

type Job = Box<dyn FnMut(&End) -> Result<()> + Send>;

/// The right to write a queue, which one run has at a time.
pub(super) struct Lease(Arc<Queue>);

impl Lease {
    pub fn take(queue: &Arc<Queue>) -> Result<Self> {
        match queue.has_writer.swap(true, Acquire) {
            true => Err(Error::internal("the queue has a writer already")),
            false => Ok(Self(Arc::clone(queue))),
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.0.has_writer.store(false, Release);
    }
}

/// The supervisor's handle on a queue that is being written.
pub struct Syncer {
    shared: Arc<Shared>,
    threads: Vec<JoinHandle<()>>,
    _lease: Lease,
}

pub(super) struct Shared {
    pub queue: Arc<Queue>,
    pub stop: Arc<AtomicBool>,
    state: Mutex<State>,
    sync_wanted: Condvar,
    sync_done: Condvar,
    job_ready: Condvar,
}

struct State {
    /// What readers will see after the next sync.
    written: Visible,
    durable_offset: u64,
    unsynced_bytes: u64,
    /// The segment that was active at the last sync, then those begun since.
    files: Vec<Arc<dyn DiskFile>>,
    new_bases: Vec<u64>,
    /// The appender is waiting for a sync that begins from now on.
    sync_requested: bool,
    syncing: bool,
    /// Each with the end that it waits for.
    jobs: VecDeque<(End, Job)>,
    job_running: bool,
    /// Once set, nothing more is accepted. What was accepted before is still made durable.
    failure: Option<Error>,
    finishing: bool,
    syncs_ended: bool,
}

impl Syncer {
    pub(super) fn start(
        lease: Lease,
        end_file: EndFile,
        active: Arc<dyn DiskFile>,
        stop: Arc<AtomicBool>,
    ) -> Result<Self> {
        let written = lease.0.visible.borrow().clone();
        let state = Mutex::new(State {
            durable_offset: written.end.offset,
            written,
            unsynced_bytes: 0,
            files: vec![active],
            new_bases: Vec::new(),
            sync_requested: false,
            syncing: false,
            jobs: VecDeque::new(),
            job_running: false,
            failure: None,
            finishing: false,
            syncs_ended: false,
        });
        let queue = Arc::clone(&lease.0);
        let [sync_wanted, sync_done, job_ready] = Default::default();
        let shared = Arc::new(Shared { queue, stop, state, sync_wanted, sync_done, job_ready });
        let mut syncer = Self { shared, threads: Vec::new(), _lease: lease };
        syncer.spawn("syncer", |shared| shared.run_syncs(end_file))?;
        syncer.spawn("checkpointer", Shared::run_jobs)?;
        Ok(syncer)
    }

    fn spawn(&mut self, name: &str, work: impl FnOnce(&Shared) + Send + 'static) -> Result<()> {
        let shared = self.shared();
        self.threads.push(threads::spawn(name, move || work(&shared))?);
        Ok(())
    }

    pub(super) fn shared(&self) -> Arc<Shared> {
        Arc::clone(&self.shared)
    }

    /// Says that every commit up to `scn` has been written. Returns any failure of the queue or of a job.
    pub fn scanned(&self, scn: Scn) -> Result<()> {
        self.shared.check()?;
        let mut state = self.shared.state.lock();
        state.written.scanned_scn = state.written.scanned_scn.max(scn);
        self.shared.show_scanned(&state);
        Ok(())
    }

    /// Runs `job`, after earlier ones, once every whole transaction written so far is durable. It is given their end,
    /// and is run again while it finds the disk full. After it fails otherwise, no later job runs.
    pub fn when_durable(&self, job: impl FnMut(&End) -> Result<()> + Send + 'static) -> Result<()> {
        self.shared.check()?;
        let mut state = self.shared.state.lock();
        let end = state.written.end.clone();
        state.jobs.push_back((end, Box::new(job)));
        self.shared.job_ready.notify_one();
        Ok(())
    }

    pub fn pending_jobs(&self) -> usize {
        let state = self.shared.state.lock();
        state.jobs.len() + usize::from(state.job_running)
    }

    /// Waits for the last sync and the last job. Being stopped in a pause is no failure.
    pub fn finish(mut self) -> Result<()> {
        self.join();
        let failure = self.shared.state.lock().failure.clone();
        failure.filter(|error| error.class() != Class::Halted).map_or(Ok(()), Err)
    }

    fn join(&mut self) {
        self.shared.state.lock().finishing = true;
        self.shared.sync_wanted.notify_one();
        self.threads.drain(..).for_each(threads::join);
    }
}

impl Drop for Syncer {
    fn drop(&mut self) {
        self.join();
    }
}

impl State {
    fn needs_sync(&self) -> bool {
        self.written.end.offset > self.durable_offset || self.unsynced_bytes >= EARLY_SYNC_BYTES || self.sync_requested
    }

    fn fail(&mut self, error: Error) {
        if self.failure.as_ref().is_none_or(|earlier| earlier.class() == Class::Halted) {
            self.failure = Some(error);
        }
    }
}

impl Shared {
    pub fn check(&self) -> Result<()> {
        let state = self.state.lock();
        let ended = || state.finishing.then(Error::stopped);
        state.failure.clone().or_else(|| self.queue.known_damage()).or_else(ended).map_or(Ok(()), Err)
    }

    pub fn refuse_more(&self, error: &Error) {
        self.state.lock().fail(error.clone());
    }

    pub fn wait_for_disk(&self) -> Result<()> {
        self.wait_while(|state| {
            state.unsynced_bytes >= MAX_UNSYNCED_BYTES || state.new_bases.len() >= MAX_UNSYNCED_SEGMENTS
        })
    }

    /// Only the syncer's thread syncs, because the kernel reports a failure just once.
    pub fn sync_now(&self) -> Result<()> {
        self.state.lock().sync_requested = true;
        self.sync_wanted.notify_one();
        self.wait_while(|state| state.sync_requested || state.syncing)
    }

    fn wait_while(&self, condition: impl Fn(&State) -> bool) -> Result<()> {
        self.sync_done.wait_while(&mut self.state.lock(), |state| condition(state) && !state.syncs_ended);
        self.check()
    }

    pub fn written(&self, bytes: u64, sealed: Option<&End>) {
        let mut state = self.state.lock();
        state.unsynced_bytes += bytes;
        if let Some(end) = sealed {
            state.written.end.clone_from(end);
        }
        if state.needs_sync() {
            self.sync_wanted.notify_one();
        }
    }

    pub fn began(&self, segment: &Active, end: &End) {
        let mut state = self.state.lock();
        state.files.push(Arc::clone(&segment.file));
        state.new_bases.push(segment.base);
        state.written.end.clone_from(end);
        self.sync_wanted.notify_one();
    }

    fn show_scanned(&self, state: &State) {
        if state.written.end.offset == state.durable_offset {
            self.queue.visible.send_if_modified(|visible| {
                visible.scanned_scn = state.written.scanned_scn;
                false
            });
        }
    }

    fn run_syncs(&self, mut end_file: EndFile) {
        // A failed sync is final: the kernel may have dropped the pages, and would let another sync succeed.
        let outcome = contain(|| {
            while self.sync_group(&mut end_file).map_err(|error| self.sync_failed(&error))? {}
            Ok(())
        });
        let mut state = self.state.lock();
        if let Err(error) = outcome {
            state.fail(error);
        }
        state.syncs_ended = true;
        self.sync_done.notify_all();
        self.job_ready.notify_one();
    }

    /// Waits for something to sync and syncs it. False when there will be nothing more.
    fn sync_group(&self, end_file: &mut EndFile) -> io::Result<bool> {
        let mut state = self.state.lock();
        self.sync_wanted.wait_while(&mut state, |state| !state.needs_sync() && !state.finishing);
        if !state.needs_sync() {
            return Ok(false);
        }
        let group = state.written.clone();
        let bytes = state.unsynced_bytes;
        let files = state.files.clone();
        let new_bases = std::mem::take(&mut state.new_bases);
        let has_moved = group.end.offset > state.durable_offset;
        state.files.drain(..files.len() - 1);
        (state.sync_requested, state.syncing) = (false, true);
        drop(state);

        files.into_iter().try_for_each(|file| file.sync())?;
        if !new_bases.is_empty() {
            self.queue.disk.sync_names()?;
        }
        let offset = group.end.offset;
        if has_moved {
            end_file.record(&group.end)?;
            self.queue.bases.lock().extend(&new_bases);
            self.queue.visible.send_replace(group);
        }

        let mut state = self.state.lock();
        (state.durable_offset, state.syncing) = (offset, false);
        state.unsynced_bytes -= bytes;
        self.show_scanned(&state);
        self.sync_done.notify_all();
        if !state.jobs.is_empty() {
            self.job_ready.notify_one();
        }
        let is_busy = (BUSY_BYTES..EARLY_SYNC_BYTES).contains(&state.unsynced_bytes);
        drop(state);
        if !new_bases.is_empty() {
            self.queue.delete_released();
        }
        if is_busy {
            threads::sleep(BUSY_PAUSE);
        }
        Ok(true)
    }

    fn sync_failed(&self, error: &io::Error) -> Error {
        let cause = format!("cannot sync the queue in {}: {error}", self.queue.disk.path("").display());
        Error::new(Class::FailedPrecondition, Reason::SyncFailed, cause)
            .remedy("Repair the disk or free some space, then start the capture: it writes the lost part again")
    }

    fn run_jobs(&self) {
        let is_ready = |state: &State| state.jobs.front().is_some_and(|(end, _)| end.offset <= state.durable_offset);
        loop {
            let mut state = self.state.lock();
            state.job_running = false;
            self.job_ready.wait_while(&mut state, |state| !is_ready(state) && !state.syncs_ended);
            let ready = is_ready(&state);
            let Some((end, mut job)) = state.jobs.pop_front_if(|_| ready) else { return };
            state.job_running = true;
            drop(state);
            if let Err(error) = self.run_job(&end, &mut job) {
                return self.refuse_more(&error);
            }
        }
    }

    fn run_job(&self, end: &End, job: &mut Job) -> Result<()> {
        loop {
            match contain(|| job(end)) {
                Err(error) if error.class() == Class::DiskFull => {}
                other => return other,
            }
            // The next run starts from an earlier checkpoint, which loses nothing.
            if self.stop.load(Relaxed) || self.state.lock().finishing {
                return Err(Error::stopped());
            }
            threads::sleep(FULL_DISK_RETRY);
        }
    }
}
