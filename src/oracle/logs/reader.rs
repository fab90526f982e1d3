//! The pipeline's reader: cuts the redo of all threads into one sequence of batches, and waits when there is none.

use std::{
    collections::BTreeSet,
    ops::Range,
    sync::Arc,
    time::{Duration, Instant},
};

use super::{
    Address, Finder, Identity, Origin,
    batch::{Batch, Cursor, Spares},
    finder::missing_log,
    merge::{Member, Merge},
    origin::{self, Joining},
    thread::{Thread, Wait},
};
use crate::{
    error::{Class, Error, Reason, Result},
    lcr::Scn,
    oracle::{lineage::Incarnation, redo::header::FIRST_DATA_BLOCK},
    pipeline::{Cut, Reader},
    threads,
};

const IDLE_BATCH_EVERY: Duration = Duration::from_millis(200);
const SCAN_EVERY: Duration = Duration::from_millis(200);
/// How often an online log is looked at, just after it had news and when it has been quiet.
const POLL: Range<Duration> = Duration::from_millis(1)..Duration::from_millis(16);

type OnIdentity = Box<dyn FnMut(&Identity) -> Result<()> + Send>;

pub struct ReaderSettings {
    pub origin: Origin,
    /// The threads known to be enabled. Others join when a log of theirs is seen.
    pub threads: Option<Vec<u16>>,
    pub start_scn: Scn,
    /// Commits up to this SCN have been passed on already, so a thread that joins must have none.
    pub delivered_scn: Scn,
    /// How far an earlier run had merged each thread. What lies before is read again, and is not late.
    pub merged: Vec<Address>,
    pub merged_incarnation: usize,
    /// Wait for more redo, instead of ending with what there is.
    pub follow: bool,
    /// Told the DBID and name when the first log sets them.
    pub on_identity: OnIdentity,
}

/// How long a fault may last before it is no longer taken for a passing one.
#[derive(Clone, Copy)]
pub(super) struct Patience {
    /// A block that is missing from an archive that does not change, or half written in an online log.
    pub block: Duration,
    /// Storage that fails, in a run over given files. A server waits for as long as it takes.
    pub storage: Duration,
}

const PATIENCE: Patience = Patience { block: Duration::from_secs(60), storage: Duration::from_secs(10) };

pub struct LogReader {
    finder: Finder,
    settings: ReaderSettings,
    patience: Patience,
    merge: Merge,
    cursor: Arc<Cursor>,
    scanned_at: Option<Instant>,
    /// When the reader last stalled, if it has not moved since.
    stalled_at: Option<Instant>,
    /// The reason of the stall, once it has been logged.
    logged_stall: Option<Reason>,
    pause: Duration,
    spares: Spares,
}

impl Reader for LogReader {
    type Batch = Batch;

    fn cut(&mut self) -> Result<Cut<Batch>> {
        let began = threads::now();
        loop {
            let may_find_more = self.settings.follow || self.stalled_at.is_some();
            if self.scanned_at.is_none_or(|at| may_find_more && threads::since(at) >= SCAN_EVERY) {
                self.finder.refresh();
                self.scanned_at = Some(threads::now());
            }
            self.follow_resetlogs();
            let enrolment = self.enrol()?;
            let mut batch = self.empty_batch();
            let wait = match enrolment {
                Some(wait) => Some(wait),
                None => self.merge.read(&mut self.finder, &self.settings, &mut batch)?,
            };
            let Some(wait) = wait else {
                self.end_stall();
                self.pause = POLL.start;
                return Ok(Cut::Batch(self.seal(batch)));
            };

            let wait = match batch.end_scn {
                Some(end) if self.merge.has_passed(end) || self.merge.recall_bounds(&self.finder) => continue,
                Some(end) => self.wait_for_end(wait, end),
                None => wait,
            };

            self.finder.check_foreign_logs()?;
            let is_due = threads::since(began) >= IDLE_BATCH_EVERY;
            match wait {
                Wait::Idle(_) | Wait::HeldBack(_) if !self.settings.follow => return Ok(Cut::End),
                Wait::Idle(what) => {
                    self.end_stall();
                    batch.caught_up = true;
                    batch.waiting_for = Some(what);
                }
                Wait::HeldBack(what) => {
                    self.end_stall();
                    batch.waiting_for = Some(format!("{what}, before later changes can be put in order"));
                }
                Wait::Stalled(error) => {
                    self.endure(&error)?;
                    if is_due {
                        self.log_stall(&error);
                    }
                    batch.waiting_for = Some(format!("a log: {error}"));
                }
            }
            if is_due {
                return Ok(Cut::Batch(self.seal(batch)));
            }
            self.rest();
        }
    }
}

impl LogReader {
    pub fn new(finder: Finder, settings: ReaderSettings) -> Self {
        Self::with_patience(finder, settings, PATIENCE)
    }

    pub(super) fn with_patience(mut finder: Finder, settings: ReaderSettings, patience: Patience) -> Self {
        let incarnation = settings.origin.incarnation(&finder);
        finder.enter(incarnation);
        let cursor = match &settings.origin {
            Origin::Cursor(cursor) => cursor.clone(),
            _ => Cursor { incarnation, ..Cursor::default() },
        };
        Self {
            finder,
            settings,
            patience,
            merge: Merge::resume(&cursor, |next| Thread::new(next, patience.block)),
            cursor: Arc::new(cursor),
            scanned_at: None,
            stalled_at: None,
            logged_stall: None,
            pause: POLL.start,
            spares: Arc::default(),
        }
    }

    /// Where the incarnation that is being read ends, if it has a child.
    fn end_scn(&self) -> Option<Scn> {
        self.finder.lineage().child_of(self.merge.incarnation).map(Incarnation::first_scn)
    }

    /// Turns to the next incarnation once all of this one that counts has been read.
    fn follow_resetlogs(&mut self) {
        if let Some(end_scn) = self.end_scn().filter(|scn| self.merge.has_passed(*scn)) {
            let cursor = self.merge.cursor_of_child(end_scn);
            self.finder.enter(cursor.incarnation);
            self.merge = Merge::resume(&cursor, |next| Thread::new(next, self.patience.block));
            self.cursor = Arc::new(cursor);
        }
    }

    /// An incarnation that has a child is not written any more, so what it lacks up to its end is missing.
    fn wait_for_end(&self, wait: Wait, end_scn: Scn) -> Wait {
        let Some(thread) = self.merge.shortest().filter(|_| !matches!(wait, Wait::Stalled(_))) else { return wait };
        let Address { thread, sequence, block } = thread.place.next;
        Wait::Stalled(missing_log(format!(
            "a RESETLOGS ended the incarnation {} at SCN {end_scn}, and its logs in {} do not reach that far: thread \
             {thread}, sequence {sequence} is missing from its block {block} on. After a failover, the former standby \
             has that log",
            self.finder.identity.resetlogs_id,
            self.finder.searched(),
        )))
    }

    /// Fails if a stall is not to be waited out. A run over given files waits only for storage, and not for long.
    fn endure(&mut self, stall: &Error) -> Result<()> {
        let lasted = threads::since(*self.stalled_at.get_or_insert_with(threads::now));
        let may_pass = self.passing_fault().is_some() || stall.class() == Class::Unavailable;
        if self.settings.follow || (may_pass && lasted < self.patience.storage) { Ok(()) } else { Err(stall.clone()) }
    }

    /// A fault of the storage that hides a file or directory for now.
    fn passing_fault(&self) -> Option<&Error> {
        self.finder.unreadable().find(|error| error.class() == Class::Unavailable)
    }

    /// Logs a stall once, and again only if its reason changes.
    fn log_stall(&mut self, stall: &Error) {
        let reason = stall.reason();
        if self.logged_stall != Some(reason) {
            tracing::warn!(%reason, "waiting for a log: {stall}");
            self.logged_stall = Some(reason);
        }
    }

    fn end_stall(&mut self) {
        let stalled_at = self.stalled_at.take();
        if let (Some(_), Some(stalled_at)) = (self.logged_stall.take(), stalled_at) {
            tracing::info!("reading logs again, after {:.1?}", threads::since(stalled_at));
        }
    }

    fn rest(&mut self) {
        let is_online = self.merge.threads().any(Thread::is_online);
        let pause = if is_online { self.pause } else { 4 * self.pause };
        threads::sleep(self.finder.catalog().map_or(pause, |catalog| pause.max(catalog.poll_pause())));
        self.pause = (self.pause + self.pause / 4).min(POLL.end);
        if self.merge.threads().any(Thread::is_between_logs) {
            self.finder.refresh_online();
        }
    }

    fn empty_batch(&self) -> Batch {
        Batch {
            buffer: self.spares.lock().pop().unwrap_or_default(),
            spares: Arc::clone(&self.spares),
            groups: Vec::new(),
            window: None,
            held_back: false,
            start: Arc::clone(&self.cursor),
            end: Arc::clone(&self.cursor),
            bound: 0,
            threads: Vec::new(),
            waiting_for: None,
            caught_up: false,
            end_scn: self.end_scn(),
            branch: self.finder.branch(),
        }
    }

    fn seal(&mut self, mut batch: Batch) -> Batch {
        self.cursor = Arc::new(self.merge.cursor());
        batch.end = Arc::clone(&self.cursor);
        batch.bound = self.merge.released_scn.min(batch.end_scn.unwrap_or(Scn::MAX));
        batch.threads = self.merge.status(batch.waiting_for.is_some());
        batch
    }

    /// Finds where each thread begins: all of them before anything is read, and later any that is new.
    fn enrol(&mut self) -> Result<Option<Wait>> {
        let joining = if self.merge.members.is_empty() { Joining::AtStart } else { Joining::Late };
        // Looking for new threads walks every log, so it is done only when one has been finished or is awaited.
        if joining == Joining::Late && !self.merge.threads().any(Thread::is_between_logs) {
            return Ok(None);
        }
        // Where a thread begins is decided once, so not from a list of logs that a passing fault has cut short.
        let passing_fault = self.passing_fault().cloned();
        if let (Joining::AtStart, Some(fault)) = (joining, &passing_fault) {
            return Ok(Some(Wait::Stalled(fault.clone())));
        }
        self.learn_identity()?;

        let mut threads: BTreeSet<u16> = self.finder.logs().map(|log| log.thread).collect();
        if joining == Joining::AtStart {
            threads.extend(self.settings.threads.iter().flatten());
            if threads.is_empty() {
                let none = missing_log(format!("there is no redo log of this database in {}", self.finder.searched()));
                return Ok(Some(Wait::Stalled(self.finder.unreadable().next().cloned().unwrap_or(none))));
            }
        }
        threads.retain(|number| self.merge.threads().all(|thread| thread.number() != *number));

        let passed_scn = self.merge.released_scn.max(self.settings.delivered_scn);
        let mut members = Vec::new();
        for thread in threads {
            let sequence = match origin::first_sequence(&self.finder, &self.settings, thread, joining) {
                Ok(Some(sequence)) => sequence,
                Ok(None) => continue,
                Err(missing) => return Ok(Some(Wait::Stalled(missing))),
            };
            if let Some(fault) = passing_fault {
                return Ok(Some(Wait::Stalled(fault)));
            }
            let thread = Thread::new(Address { thread, sequence, block: FIRST_DATA_BLOCK }, self.patience.block);
            members.push(Member::new(thread, (joining == Joining::Late).then_some(passed_scn)));
        }
        if !members.is_empty() {
            self.merge.members.extend(members);
            self.cursor = Arc::new(self.merge.cursor());
        }
        if !self.merge.members.is_empty() {
            return Ok(None);
        }
        Ok(Some(match self.finder.unreadable().next() {
            Some(error) => Wait::Stalled(error.clone()),
            None => Wait::Idle("the first log of an enabled thread".to_owned()),
        }))
    }

    /// A snapshot that has no DBID takes that of the oldest log.
    fn learn_identity(&mut self) -> Result<()> {
        if self.finder.identity.database.is_none()
            && let Some(oldest) = self.finder.logs().min_by_key(|log| (log.first_scn, log.thread)).cloned()
        {
            self.finder.adopt(&oldest);
            (self.settings.on_identity)(&self.finder.identity)?;
        }
        Ok(())
    }
}
