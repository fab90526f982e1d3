//! A thread as one of several: what it has read and the others have not yet reached.

use std::{collections::VecDeque, ops::Range};

use super::{
    Address, Finder, Group,
    batch::BATCH_BYTES,
    thread::{Lack, Thread},
};
use crate::{
    error::{Class, Error, Reason},
    lcr::Scn,
    oracle::redo::group::Records,
};

/// A group that waits for the other threads to catch up with it.
pub struct Held {
    pub group: Group,
    pub bytes: Vec<u8>,
    pub scns: Range<Scn>,
}

pub struct Member {
    pub thread: Thread,
    pub held: VecDeque<Held>,
    /// It joined late, and must have no record up to this SCN.
    pub admitted_above: Option<Scn>,
    /// It is disabled and has no further log, so it holds nothing back.
    pub retired: bool,
    /// It has nothing more, or cannot be read any further.
    pub ended: bool,
    pub failure: Option<Error>,
}

impl Member {
    pub fn new(next: Address, admitted_above: Option<Scn>) -> Self {
        Self {
            thread: Thread::new(next),
            held: VecDeque::new(),
            admitted_above,
            retired: false,
            ended: false,
            failure: None,
        }
    }

    pub fn bound(&self) -> Scn {
        if self.retired { Scn::MAX } else { self.thread.bound }
    }

    pub fn restart(&self) -> Address {
        self.held.front().map_or(self.thread.next, |Held { group, .. }| Address {
            sequence: group.log.header.sequence,
            block: group.block,
            ..self.thread.next
        })
    }

    /// A failure is kept until the other threads have been released up to it.
    pub fn read(
        &mut self,
        finder: &mut Finder,
        buffer: &mut Vec<u8>,
        records: &mut Records,
        merged: &[Address],
    ) -> Option<Lack> {
        let (bound, mut next, mut groups) = (self.thread.bound, self.thread.next, Vec::new());
        let lack = self.thread.read(finder, BATCH_BYTES, buffer, &mut groups);
        let mut sound_scn = bound;
        let held = groups.into_iter().try_for_each(|group| {
            let (log, bytes) = (&group.log, buffer[group.bytes.clone()].to_vec());
            next.block = group.block;
            records.clear();
            let added = records.add(&bytes, (log.header.thread, group.block), &log.blocks, log.header.layout);
            added.map_err(|damage| log.damaged(damage))?;
            let scns = || records.list.iter().filter(|record| record.flags & 1 != 0).map(|record| record.key.scn);
            let Some((low, high)) = scns().min().zip(scns().max()) else { return Ok(()) };
            let is_again =
                |end: &Address| end.thread == next.thread && (next.sequence, next.block) < (end.sequence, end.block);
            if low < bound || (self.admitted_above.is_some_and(|scn| low <= scn) && !merged.iter().any(is_again)) {
                return Err(late_thread(&group, low));
            }
            (sound_scn, self.admitted_above) = (sound_scn.max(low), None);
            self.held.push_back(Held { group, bytes, scns: low..high + 1 });
            Ok(())
        });
        held.and(lack).unwrap_or_else(|error| {
            // Back to the group that failed, or a checkpoint would lie past it.
            (self.thread.next, self.thread.bound, self.thread.disabled) = (next, sound_scn, false);
            self.failure = Some(error);
            None
        })
    }
}

fn late_thread(group: &Group, scn: Scn) -> Error {
    let (path, block, thread) = (group.log.path.display(), group.block, group.log.header.thread);
    let cause = format!("{path}, block {block}: thread {thread} has a change at SCN {scn}, which capture has passed");
    Error::new(Class::FailedPrecondition, Reason::LateThread, cause)
        .remedy("Put the logs of every thread in place, then move the capture's start SCN back to before that SCN")
}
