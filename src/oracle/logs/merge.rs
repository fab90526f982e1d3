//! Puts the redo threads of a RAC database in one order.
//!
//! Each thread has a *bound*, below which no record can still come from it. A batch is a window of SCNs below the
//! lowest bound, with every group that has a record in the window. The rest is held until the bounds have moved.

use std::{collections::VecDeque, ops::Range};

use super::{
    Address, Batch, Cursor, Finder, Group, ReaderSettings, ThreadStatus,
    batch::BATCH_BYTES,
    copy::Place,
    thread::{Thread, Wait},
};
use crate::{
    error::{Class, Error, Reason, Result},
    lcr::Scn,
    oracle::redo::{group::Records, header::FIRST_DATA_BLOCK},
};

/// The bit of a record's VLD flags that says that it has change vectors.
const HAS_CHANGES: u8 = 0x01;

/// A group that waits for the other threads to catch up with it.
struct HeldGroup {
    group: Group,
    bytes: Vec<u8>,
    scns: Range<Scn>,
}

/// A thread as one of several.
pub struct Member {
    pub thread: Thread,
    held: VecDeque<HeldGroup>,
    /// It joined late, and must have no record up to this SCN.
    admitted_above: Option<Scn>,
    /// It is disabled and has no further log, so it holds nothing back.
    retired: bool,
    /// In a run over given files, it has nothing more.
    ended: bool,
    /// Damage is kept until the other threads have been released up to it.
    failure: Option<Error>,
}

/// What reading a member needs.
struct MemberInput<'a> {
    finder: &'a mut Finder,
    buffer: &'a mut Vec<u8>,
    records: &'a mut Records,
    incarnation: usize,
    /// How far an earlier run had merged each thread, and in which incarnation.
    merged: (usize, &'a [Address]),
}

impl Member {
    pub fn new(thread: Thread, admitted_above: Option<Scn>) -> Self {
        Self { thread, held: VecDeque::new(), admitted_above, retired: false, ended: false, failure: None }
    }

    fn bound(&self) -> Scn {
        if self.retired { Scn::MAX } else { self.thread.place.bound }
    }

    fn restart(&self) -> Address {
        let next = self.thread.place.next;
        match self.held.front() {
            Some(HeldGroup { group, .. }) => {
                Address { sequence: group.log.header.sequence, block: group.block, ..next }
            }
            None => next,
        }
    }

    fn read(&mut self, input: &mut MemberInput) -> Option<Wait> {
        let start = self.thread.place;
        let mut groups = Vec::new();
        let outcome = self.thread.read(input.finder, BATCH_BYTES, input.buffer, &mut groups);

        let mut sound = start;
        let held = groups.into_iter().try_for_each(|group| {
            sound.next.block = group.block;
            let low_scn = self.hold(group, start, input)?;
            sound.bound = sound.bound.max(low_scn.unwrap_or(0));
            Ok(())
        });
        held.and(outcome).unwrap_or_else(|error| {
            // Back to the group that failed, or a checkpoint would lie past it.
            self.thread.place = sound;
            self.thread.disabled = false;
            self.failure = Some(error);
            None
        })
    }

    /// Keeps a group that has changes, and returns their lowest SCN. `start` is where the read that gave it began.
    fn hold(&mut self, group: Group, start: Place, input: &mut MemberInput) -> Result<Option<Scn>> {
        let log = &group.log;
        let bytes = &input.buffer[group.bytes.clone()];
        input.records.clear();
        (input.records.add(bytes, (log.header.thread, group.block), &log.blocks, log.header.layout))
            .map_err(|damage| log.damaged(damage))?;
        let changes = input.records.list.iter().filter(|record| record.flags & HAS_CHANGES != 0);
        let scns = changes.map(|record| record.key.scn);
        let Some((low, high)) = scns.clone().min().zip(scns.max()) else { return Ok(None) };

        let Address { thread, sequence, .. } = start.next;
        let (merged_incarnation, merged) = input.merged;
        let precedes = |end: &Address| {
            end.thread == thread
                && (input.incarnation, sequence, group.block) < (merged_incarnation, end.sequence, end.block)
        };
        let is_late = self.admitted_above.is_some_and(|scn| low <= scn) && !merged.iter().any(precedes);
        if is_late || low < start.bound {
            return Err(late_thread(&group, low));
        }
        self.admitted_above = None;
        self.held.push_back(HeldGroup { bytes: bytes.to_vec(), group, scns: low..high + 1 });
        Ok(Some(low))
    }
}

/// The threads that are being read.
#[derive(Default)]
pub struct Merge {
    pub members: Vec<Member>,
    /// The top of the last window, or with one thread its bound.
    pub released_scn: Scn,
    /// Its number in the source's lineage.
    pub incarnation: usize,
    records: Records,
}

impl Merge {
    /// Goes on from where [`Self::cursor`] was taken.
    pub fn resume(cursor: &Cursor, new_thread: impl Fn(Address) -> Thread) -> Self {
        let member = |next: &Address| {
            let mut thread = new_thread(*next);
            thread.disabled = cursor.disabled.contains(&next.thread);
            let start = cursor.log_starts.iter().find(|(thread, _)| *thread == next.thread);
            thread.log_start_scn = start.map_or(0, |(_, scn)| *scn);
            let late = cursor.admitted_above.iter().find(|(thread, _)| *thread == next.thread);
            Member::new(thread, late.map(|(_, scn)| *scn))
        };
        let members = cursor.threads.iter().map(member).collect();
        Self { members, released_scn: cursor.floor_scn, incarnation: cursor.incarnation, records: Records::default() }
    }

    pub fn cursor(&self) -> Cursor {
        let disabled = self.members.iter().filter(|member| member.thread.disabled && member.held.is_empty());
        let late = self.members.iter().filter_map(|member| Some((member.thread.number(), member.admitted_above?)));
        let unheld = self.members.iter().filter(|member| member.held.is_empty());
        Cursor {
            incarnation: self.incarnation,
            log_starts: unheld.map(|member| (member.thread.number(), member.thread.log_start_scn)).collect(),
            threads: self.members.iter().map(Member::restart).collect(),
            disabled: disabled.map(|member| member.thread.number()).collect(),
            admitted_above: late.collect(),
            floor_scn: if self.members.len() > 1 { self.released_scn } else { 0 },
        }
    }

    /// Whether every record below an SCN has been released.
    pub fn has_passed(&self, scn: Scn) -> bool {
        let is_short = |member: &Member| member.ended && member.bound() < scn;
        !self.members.is_empty() && self.released_scn >= scn && !self.members.iter().any(is_short)
    }

    /// The thread that is furthest behind.
    pub fn shortest(&self) -> Option<&Thread> {
        self.members.iter().min_by_key(|member| member.bound()).map(|member| &member.thread)
    }

    /// After a restart, a thread's bound comes from its next log, which the last log of an incarnation does not have.
    /// This takes it from the log before, and returns whether any has moved.
    pub fn recall_bounds(&mut self, finder: &Finder) -> bool {
        let mut has_moved = false;
        for Member { thread, .. } in &mut self.members {
            let next = thread.place.next;
            let earlier = finder.logs().filter(|log| log.thread == next.thread && log.sequence < next.sequence);
            let scn = earlier.filter_map(|log| Some(log.end?.next_scn)).fold(thread.log_start_scn, Scn::max);
            has_moved |= scn > thread.place.bound;
            thread.place.bound = thread.place.bound.max(scn);
        }
        has_moved
    }

    /// Where the next incarnation begins: each thread has its sequence 1 there.
    pub fn cursor_of_child(&self, first_scn: Scn) -> Cursor {
        let start = |thread: &Thread| Address { thread: thread.number(), sequence: 1, block: FIRST_DATA_BLOCK };
        Cursor {
            threads: self.threads().map(start).collect(),
            disabled: self.threads().filter(|thread| thread.disabled).map(Thread::number).collect(),
            floor_scn: first_scn,
            incarnation: self.incarnation + 1,
            ..Cursor::default()
        }
    }

    pub fn threads(&self) -> impl Iterator<Item = &Thread> {
        self.members.iter().map(|member| &member.thread)
    }

    pub fn status(&self, is_waiting: bool) -> Vec<ThreadStatus> {
        let lowest = self.members.iter().map(Member::bound).min();
        let status = |member: &Member| ThreadStatus {
            thread: member.thread.number(),
            sequence: member.thread.place.next.sequence,
            online: member.thread.is_online(),
            holds_merge: is_waiting && self.members.len() > 1 && Some(member.bound()) == lowest,
        };
        self.members.iter().map(status).collect()
    }

    /// Fills a batch. `None` means that there may be more at once.
    pub fn read(&mut self, finder: &mut Finder, settings: &ReaderSettings, batch: &mut Batch) -> Result<Option<Wait>> {
        if let [Member { thread, .. }] = &mut self.members[..] {
            // One thread is in order as it is, so a batch is a stretch of its log.
            let wait = thread.read(finder, BATCH_BYTES, &mut batch.buffer, &mut batch.groups)?;
            self.released_scn = thread.place.bound;
            return Ok(wait);
        }
        let merged = (settings.merged_incarnation, &settings.merged[..]);
        let mut input = MemberInput {
            finder,
            buffer: &mut batch.buffer,
            records: &mut self.records,
            incarnation: self.incarnation,
            merged,
        };

        let passed_scn = self.released_scn.saturating_sub(1).max(settings.delivered_scn);
        for member in self.members.iter_mut().filter(|member| member.thread.disabled && member.failure.is_none()) {
            // The others may have run ahead of it, so if it is enabled again it is a late thread.
            member.admitted_above = Some(passed_scn);
            let wait = member.read(&mut input);
            member.retired = member.thread.disabled && matches!(wait, Some(Wait::Idle(_)));
        }

        // The thread that is furthest behind is read, so that none holds more than about one batch. After a restart no
        // bound is known. A late thread then goes first, or a wait for another's next log would hide it.
        let rank = |member: &&mut Member| (member.bound(), member.admitted_above.is_none());
        let Some(behind) = self.members.iter_mut().filter(|member| !member.ended).min_by_key(rank) else {
            return Ok(Some(Wait::Idle(String::new())));
        };
        if let Some(error) = &behind.failure {
            return Err(error.clone());
        }
        let wait = behind.read(&mut input);
        let behind = behind.thread.number();
        let has_ended = !settings.follow && matches!(wait, Some(Wait::Idle(_)));

        let top = lowest_bound(&self.members);
        if top <= self.released_scn && !has_ended {
            return Ok(match wait {
                Some(Wait::Idle(what)) => look_ahead(&mut self.members, behind, what, self.released_scn, &mut input),
                other => other,
            });
        }
        self.release(top, batch);
        for member in &mut self.members {
            member.ended |= has_ended && member.thread.number() == behind;
        }
        Ok(None)
    }

    /// Puts the groups that have records below `top` in the batch.
    fn release(&mut self, top: Scn, batch: &mut Batch) {
        if let Some(short) = self.members.iter().find(|member| member.ended && !member.retired) {
            let Address { thread, sequence, .. } = short.thread.place.next;
            batch.held_back = true;
            batch.waiting_for = Some(format!("the log of thread {thread}, sequence {sequence}"));
        }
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
        }
        self.released_scn = window.end;
        batch.window = Some(window);
    }
}

/// If no thread can give more, it is the highest SCN that any has reached.
fn lowest_bound(members: &[Member]) -> Scn {
    match members.iter().filter(|member| !member.ended).map(Member::bound).min() {
        Some(Scn::MAX) | None => members.iter().map(|member| member.thread.place.bound).max().unwrap_or(0),
        Some(bound) => bound,
    }
}

/// The thread `idle` is furthest behind, and has nothing more. Capture has caught up only if no other has, either.
fn look_ahead(
    members: &mut [Member],
    idle: u16,
    what: String,
    released_scn: Scn,
    input: &mut MemberInput,
) -> Option<Wait> {
    let has_more =
        |member: &Member| member.failure.is_some() || member.held.iter().any(|held| held.scns.end > released_scn);
    if members.iter().any(has_more) {
        return Some(Wait::HeldBack(what));
    }
    for member in members.iter_mut().filter(|member| member.thread.number() != idle && !member.thread.disabled) {
        match member.read(input) {
            Some(Wait::Idle(_)) => {}
            other => return other,
        }
    }
    Some(Wait::Idle(what))
}

fn late_thread(group: &Group, scn: Scn) -> Error {
    let cause = format!(
        "{}, block {}: thread {} has a change at SCN {scn}, which capture has passed",
        group.log.path.display(),
        group.block,
        group.log.header.thread
    );
    Error::new(Class::FailedPrecondition, Reason::LateThread, cause)
        .remedy("Put the logs of every thread in place, then move the capture's start SCN back to before that SCN")
}
