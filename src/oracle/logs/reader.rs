//! The pipeline's reader: cuts the redo of all threads into one sequence of batches.
//!
//! With one thread, a batch is a stretch of its log. With several, it is a window of SCNs below the lowest bound of
//! them all, with every group that has a record in the window. Later stages so see one ordered log either way.

use std::{
    collections::BTreeSet,
    ops::Range,
    sync::Arc,
    time::{Duration, Instant},
};

use super::{
    Address, Finder, Group, Identity, ThreadStatus,
    batch::Spares,
    batch::{BATCH_BYTES, Batch, Cursor},
    member::Member,
    thread::{Lack, missing_log},
};
use crate::{
    error::Result,
    lcr::Scn,
    oracle::redo::{
        group::Records,
        header::{FIRST_DATA_BLOCK, Header},
    },
    pipeline::{Cut, Reader},
};

const IDLE_BATCH_EVERY: Duration = Duration::from_millis(200);
const SCAN_EVERY: Duration = Duration::from_millis(200);
/// How often an online log is looked at, just after it had news and when it has been quiet.
const POLL: Range<Duration> = Duration::from_millis(1)..Duration::from_millis(16);

pub enum Origin {
    Cursor(Cursor),
    /// In each thread, the log that holds this SCN.
    Scn(Scn),
    /// As far back from the log that holds this SCN as the logs go without a gap.
    EarliestBefore(Scn),
    /// The first log of each thread, whatever it is.
    Earliest,
}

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
    /// Wait for more redo, instead of ending with what there is.
    pub follow: bool,
    /// Told the DBID and name when the first log sets them.
    pub on_identity: OnIdentity,
}

pub struct LogReader {
    finder: Finder,
    settings: ReaderSettings,
    members: Vec<Member>,
    cursor: Arc<Cursor>,
    /// The top of the last window, or with one thread its bound.
    released_scn: Scn,
    scanned_at: Option<Instant>,
    pause: Duration,
    spares: Spares,
    records: Records,
}

impl Reader for LogReader {
    type Batch = Batch;

    fn cut(&mut self) -> Result<Cut<Batch>> {
        let began = Instant::now();
        loop {
            if self.scanned_at.is_none_or(|at| self.settings.follow && at.elapsed() >= SCAN_EVERY) {
                self.finder.refresh()?;
                self.scanned_at = Some(Instant::now());
            }
            let mut batch = self.empty_batch();
            let lack = match self.enrol()? {
                Some(lack) => Some(lack),
                None if self.members.len() == 1 => self.read_alone(&mut batch)?,
                None => self.read_merged(&mut batch)?,
            };
            let Some(lack) = lack else {
                self.pause = POLL.start;
                return Ok(Cut::Batch(self.seal(batch)));
            };
            self.finder.check_strangers()?;
            (batch.caught_up, batch.waiting_for) = match lack {
                Lack::Nothing(_) if !self.settings.follow => return Ok(Cut::End),
                Lack::Missing(error) if !self.settings.follow => return Err(error),
                Lack::Nothing(what) => (true, Some(what)),
                Lack::Missing(error) => (false, Some(format!("a log: {error}"))),
            };
            if began.elapsed() >= IDLE_BATCH_EVERY {
                return Ok(Cut::Batch(self.seal(batch)));
            }
            let is_online = self.members.iter().any(|member| member.thread.is_online());
            std::thread::sleep(if is_online { self.pause } else { 4 * self.pause });
            self.pause = (self.pause + self.pause / 4).min(POLL.end);
            if self.members.iter().any(|member| member.thread.is_between_logs()) {
                self.finder.refresh_online();
            }
        }
    }
}

impl LogReader {
    pub fn new(finder: Finder, settings: ReaderSettings) -> Self {
        let cursor = if let Origin::Cursor(cursor) = &settings.origin { cursor.clone() } else { Cursor::default() };
        let admitted_above = |thread| cursor.admitted_above.iter().find(|late| late.0 == thread).map(|late| late.1);
        let mut members: Vec<Member> =
            cursor.threads.iter().map(|next| Member::new(*next, admitted_above(next.thread))).collect();
        members
            .iter_mut()
            .for_each(|member| member.thread.disabled = cursor.disabled.contains(&member.thread.next.thread));
        Self {
            finder,
            settings,
            members,
            released_scn: cursor.floor_scn,
            cursor: Arc::new(cursor),
            scanned_at: None,
            pause: POLL.start,
            spares: Arc::default(),
            records: Records::default(),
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
            branch: self.finder.branch(),
        }
    }

    fn seal(&mut self, mut batch: Batch) -> Batch {
        let is_merged = self.members.len() > 1;
        let lowest = self.members.iter().map(Member::bound).min();
        batch.threads = (self.members.iter())
            .map(|member| ThreadStatus {
                thread: member.thread.next.thread,
                sequence: member.thread.next.sequence,
                online: member.thread.is_online(),
                holds_merge: is_merged && batch.waiting_for.is_some() && Some(member.bound()) == lowest,
            })
            .collect();
        self.mark();
        (batch.end, batch.bound) = (Arc::clone(&self.cursor), self.released_scn);
        batch
    }

    fn mark(&mut self) {
        let is_disabled = |member: &&Member| member.thread.disabled && member.held.is_empty();
        self.cursor = Arc::new(Cursor {
            threads: self.members.iter().map(Member::restart).collect(),
            disabled: self.members.iter().filter(is_disabled).map(|member| member.thread.next.thread).collect(),
            admitted_above: self
                .members
                .iter()
                .filter_map(|member| Some((member.thread.next.thread, member.admitted_above?)))
                .collect(),
            floor_scn: if self.members.len() > 1 { self.released_scn } else { 0 },
        });
    }

    /// Finds where each thread begins: all of them before anything is read, and later any that is new.
    fn enrol(&mut self) -> Result<Option<Lack>> {
        let is_first = self.members.is_empty();
        // Looking for new threads walks every log, so it is done only when one has been finished or is awaited.
        if !is_first && !self.members.iter().any(|member| member.thread.is_between_logs()) {
            return Ok(None);
        }
        if self.finder.identity.database.is_none()
            && let Some(first) = self.finder.logs().min_by_key(|log| (log.first_scn, log.thread)).cloned()
        {
            self.finder.adopt(&first);
            (self.settings.on_identity)(&self.finder.identity)?;
        }
        let enabled = self.settings.threads.as_deref();
        let mut threads: BTreeSet<u16> = self.finder.logs().map(|log| log.thread).collect();
        threads.extend(enabled.filter(|_| is_first).into_iter().flatten());
        threads.retain(|thread| self.members.iter().all(|member| member.thread.next.thread != *thread));
        if is_first && threads.is_empty() {
            let error = missing_log(format!("there is no redo log of this database in {}", self.finder.searched()));
            return Ok(Some(Lack::Missing(self.finder.unreadable().cloned().unwrap_or(error))));
        }
        let passed_scn = self.released_scn.max(self.settings.delivered_scn);
        let mut joining = Vec::new();
        for thread in threads {
            let mut logs: Vec<&Header> = self.finder.logs().filter(|log| log.thread == thread).collect();
            logs.sort_by_key(|log| log.sequence);
            logs.dedup_by_key(|log| log.sequence);
            let is_enabled = enabled.map_or(!logs.last().is_some_and(|log| log.disabled), |all| all.contains(&thread));
            let ends_by = |scn: Scn| logs.iter().all(|log| log.end.is_some_and(|end| end.next_scn <= scn));
            let sequence = match (&self.settings.origin, is_first) {
                (Origin::Earliest, _) => logs.first().map(|log| log.sequence),
                (Origin::Scn(scn) | Origin::EarliestBefore(scn), true) => {
                    if !is_enabled && ends_by(*scn) {
                        continue;
                    }
                    let reach_back = matches!(self.settings.origin, Origin::EarliestBefore(_));
                    first_sequence(&logs, *scn, reach_back)
                }
                _ if !is_enabled && ends_by(self.settings.start_scn) => continue,
                _ => logs.first().map(|log| log.sequence),
            };
            let Some(sequence) = sequence else { return Ok(Some(self.lack_of_origin(thread, &logs))) };
            let admitted_above = (!is_first).then_some(passed_scn);
            joining.push(Member::new(Address { thread, sequence, block: FIRST_DATA_BLOCK }, admitted_above));
        }
        if !joining.is_empty() {
            self.members.extend(joining);
            self.mark();
        }
        Ok(self.members.is_empty().then(|| Lack::Nothing("the first log of an enabled thread".to_owned())))
    }

    fn lack_of_origin(&self, thread: u16, logs: &[&Header]) -> Lack {
        let scn = match self.settings.origin {
            Origin::Scn(scn) | Origin::EarliestBefore(scn) => scn,
            _ => 0,
        };
        let found = logs.iter().find(|log| log.first_scn > scn).map_or(String::new(), |log| {
            format!(": the next one there is sequence {}, which starts at SCN {}", log.sequence, log.first_scn)
        });
        let cause = format!(
            "the log of thread {thread} that holds SCN {scn} is missing from {}{found}",
            self.finder.searched()
        );
        Lack::Missing(self.finder.unreadable().map_or(missing_log(cause.clone()), |error| error.clone().at(&cause)))
    }

    fn read_alone(&mut self, batch: &mut Batch) -> Result<Option<Lack>> {
        batch.start = Arc::clone(&self.cursor);
        let Some(Member { thread, .. }) = self.members.first_mut() else { return Ok(None) };
        let lack = thread.read(&mut self.finder, BATCH_BYTES, &mut batch.buffer, &mut batch.groups)?;
        self.released_scn = thread.bound;
        Ok(lack)
    }

    /// Reads the thread that is furthest behind, so that none holds more than about one batch.
    fn read_merged(&mut self, batch: &mut Batch) -> Result<Option<Lack>> {
        batch.start = Arc::clone(&self.cursor);
        let passed_scn = self.released_scn.saturating_sub(1).max(self.settings.delivered_scn);
        for member in self.members.iter_mut().filter(|member| member.thread.disabled && member.failure.is_none()) {
            // The others may have run ahead of it, so if it is enabled again it is a late thread.
            member.admitted_above = Some(passed_scn);
            let lack = member.read(&mut self.finder, &mut batch.buffer, &mut self.records, &self.settings.merged);
            member.retired = member.thread.disabled && matches!(lack, Some(Lack::Nothing(_)));
        }
        // After a restart no bound is known. A late thread goes first, or a wait for another's next log would hide it.
        let rank = |member: &&mut Member| (member.bound(), member.admitted_above.is_none());
        let Some(behind) = self.members.iter_mut().filter(|member| !member.ended).min_by_key(rank) else {
            return Ok(Some(Lack::Nothing(String::new())));
        };
        if let Some(error) = &behind.failure {
            return Err(error.clone());
        }
        let lack = behind.read(&mut self.finder, &mut batch.buffer, &mut self.records, &self.settings.merged);
        let done = (matches!(lack, Some(Lack::Nothing(_))) && !self.settings.follow).then_some(behind.thread.next);
        let reached = self.members.iter().map(|member| member.thread.bound).max().unwrap_or(0);
        let top = match self.members.iter().filter(|member| !member.ended).map(Member::bound).min() {
            Some(Scn::MAX) | None => reached,
            Some(bound) => bound,
        };
        if top <= self.released_scn && done.is_none() {
            return Ok(lack);
        }
        let short = self.members.iter().find(|member| member.ended && !member.retired).map(|member| member.thread.next);
        batch.held_back = short.is_some();
        batch.waiting_for = short.map(|next| format!("the log of thread {}, sequence {}", next.thread, next.sequence));
        let window = self.released_scn..top.max(self.released_scn);
        let mut length = 0;
        for member in &mut self.members {
            for held in member.held.iter().filter(|held| held.scns.start < window.end) {
                batch.buffer.truncate(length);
                batch.buffer.extend_from_slice(&held.bytes);
                batch.groups.push(Group { bytes: length..batch.buffer.len(), ..held.group.clone() });
                length = batch.buffer.len();
            }
            member.held.retain(|held| held.scns.end > window.end);
            member.ended |= Some(member.thread.next) == done;
        }
        self.released_scn = window.end;
        batch.window = Some(window);
        Ok(None)
    }
}

/// `logs` are those of one thread, in order.
fn first_sequence(logs: &[&Header], scn: Scn, reach_back: bool) -> Option<u32> {
    // What commits at `scn` itself is in the snapshot, so a log that starts right above it will do.
    let begins_thread = |log: &Header| log.sequence == 1 || log.enabled_scn == log.first_scn;
    let at = (logs.iter().rposition(|log| log.first_scn <= scn))
        .or_else(|| logs.first().filter(|log| log.first_scn == scn + 1 || begins_thread(log)).map(|_| 0))?;
    let ends_before = logs[at].end.is_some_and(|end| end.next_scn <= scn);
    if ends_before && logs.get(at + 1).is_some_and(|next| next.sequence != logs[at].sequence + 1) {
        return None;
    }
    let earlier =
        logs[..=at].windows(2).rev().take_while(|pair| reach_back && pair[0].sequence + 1 == pair[1].sequence);
    Some(logs[at - earlier.count()].sequence)
}
