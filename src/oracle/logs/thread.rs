//! Follows one redo thread from log to log, online or archived, yielding whole groups.
//!
//! When a copy of a log cannot be read on, the thread turns to the next copy at the same block. When all have failed,
//! it waits and tries them in turn, each opened anew, since a stale handle stays stale and a file may be replaced.
//! Only damage ends it: bytes that were read and are wrong, or a hole that nobody fills.

use std::time::{Duration, Instant};

use super::{
    Address, Finder, Group,
    copy::{CopyPath, Hole, OpenCopy, Place, Reading},
    file::damaged,
    finder::missing_log,
};
use crate::{
    error::{Class, Error, Reason, Result},
    lcr::Scn,
    oracle::redo::{group::Damage, header::FIRST_DATA_BLOCK},
    threads,
};

/// Why there is nothing more for now. The texts complete "waiting for".
pub enum Wait {
    /// All that has been written has been read.
    Idle(String),
    /// The same for the thread that is furthest behind, but others have changes that must wait for it.
    HeldBack(String),
    /// More exists, or may, and cannot be read. A server waits for it; a run over given files fails.
    Stalled(Error),
}

/// A copy of the current log that could not be read on.
struct FailedCopy {
    source: CopyPath,
    /// The hole that it failed at, and when that was first met.
    hole: Option<(Hole, Instant)>,
}

pub struct Thread {
    pub place: Place,
    /// The last log that was read ended with the thread being disabled.
    pub disabled: bool,
    /// The SCN at which that log ended; 0 if it is not known.
    pub log_start_scn: Scn,
    /// How long a block may stay missing from an archive, or half written in an online log.
    patience: Duration,
    open: Option<OpenCopy>,
    /// The one that failed longest ago comes first.
    failed: Vec<FailedCopy>,
    torn_since: Option<Instant>,
}

impl Thread {
    pub fn new(next: Address, patience: Duration) -> Self {
        let place = Place { next, bound: 0 };
        Self { place, disabled: false, log_start_scn: 0, patience, open: None, failed: Vec::new(), torn_since: None }
    }

    pub fn number(&self) -> u16 {
        self.place.next.thread
    }

    pub fn is_online(&self) -> bool {
        self.open.as_ref().is_some_and(|open| open.source.is_online)
    }

    pub fn is_between_logs(&self) -> bool {
        self.open.is_none()
    }

    /// Reads about `wanted` bytes of one log to the start of `buffer`, which only ever grows. `None` means that there
    /// may be more at once.
    pub fn read(
        &mut self,
        finder: &mut Finder,
        wanted: usize,
        buffer: &mut Vec<u8>,
        groups: &mut Vec<Group>,
    ) -> Result<Option<Wait>> {
        let Address { thread, sequence, .. } = self.place.next;
        let mut copy = match self.open.take() {
            Some(copy) => copy,
            None => {
                let Some(source) = self.next_copy(finder) else { return Ok(Some(self.wait_for_log(finder))) };
                match finder.open(&source, thread, sequence) {
                    Ok(Some(copy)) => copy,
                    Ok(None) => return Ok(None),
                    Err(error) => return Ok(self.fail_over(finder, source, None, error)),
                }
            }
        };
        self.place.bound = self.place.bound.max(copy.header().first_scn);
        self.disabled = false;

        let reading = match copy.read(&mut self.place, wanted, buffer, groups) {
            Ok(reading) => reading,
            Err(error) if error.class() == Class::DataLoss => return Err(error),
            Err(error) => return Ok(self.fail_over(finder, copy.source, None, error)),
        };
        if !matches!(reading, Reading::Torn(_)) {
            self.torn_since = None;
        }
        match reading {
            Reading::Progress => {
                self.open = Some(copy);
                Ok(None)
            }
            Reading::Ended { next_scn, disables_thread } => {
                self.place.next = Address { thread, sequence: sequence.wrapping_add(1), block: FIRST_DATA_BLOCK };
                self.place.bound = self.place.bound.max(next_scn);
                self.log_start_scn = next_scn;
                self.disabled = disables_thread;
                self.failed.clear();
                finder.refresh_online();
                Ok(None)
            }
            Reading::Reused => {
                finder.refresh();
                Ok(None)
            }
            Reading::Torn(damage)
                if threads::since(*self.torn_since.get_or_insert_with(threads::now)) >= self.patience =>
            {
                let error = incomplete(&copy.source, damage);
                Ok(self.fail_over(finder, copy.source, None, error))
            }
            Reading::Idle | Reading::Torn(_) if finder.has_ended(thread, sequence) => {
                let error = stale_header(&copy.source, self.place.next);
                Ok(self.fail_over(finder, copy.source, None, error))
            }
            Reading::Idle | Reading::Torn(_) => {
                // A file in an archive directory may be replaced instead of finished.
                self.open = copy.source.is_online.then_some(copy);
                Ok(Some(Wait::Idle(format!("redo in thread {thread}, sequence {sequence}"))))
            }
            Reading::Incomplete(damage) => {
                let error = incomplete(&copy.source, damage);
                Ok(self.fail_over(finder, copy.source, None, error))
            }
            Reading::Hole(hole) => self.meet_hole(finder, copy.source, hole),
        }
    }

    /// The best copy that has not failed, or else the one that failed longest ago.
    fn next_copy(&self, finder: &Finder) -> Option<CopyPath> {
        let copies = finder.copies(self.number(), self.place.next.sequence);
        copies.into_iter().min_by_key(|copy| self.failure_rank(copy))
    }

    /// `None`, which sorts first, if it has not failed.
    fn failure_rank(&self, copy: &CopyPath) -> Option<usize> {
        self.failed.iter().position(|failed| failed.source == *copy)
    }

    /// Notes that a copy has failed. There is nothing to wait for while another is yet to be tried.
    fn fail_over(
        &mut self,
        finder: &Finder,
        source: CopyPath,
        hole: Option<(Hole, Instant)>,
        error: Error,
    ) -> Option<Wait> {
        self.failed.retain(|failed| failed.source != source);
        self.failed.push(FailedCopy { source, hole });
        let has_untried_copy = self.next_copy(finder).is_some_and(|copy| self.failure_rank(&copy).is_none());
        (!has_untried_copy).then_some(Wait::Stalled(error))
    }

    /// A copy that is written out of order fills its holes. One that stays is damage.
    fn meet_hole(&mut self, finder: &Finder, source: CopyPath, hole: Hole) -> Result<Option<Wait>> {
        let since = match self.failure_rank(&source).and_then(|rank| self.failed[rank].hole) {
            Some((earlier, since)) if earlier == hole => since,
            _ => threads::now(),
        };
        if threads::since(since) >= self.patience {
            return Err(damaged(&source.path, hole.damage));
        }
        let error = incomplete(&source, hole.damage);
        Ok(self.fail_over(finder, source, Some((hole, since)), error))
    }

    /// No copy of the current log is known.
    fn wait_for_log(&self, finder: &Finder) -> Wait {
        let Address { thread, sequence, block } = self.place.next;
        let name = format!("thread {thread}, sequence {sequence}");
        if let Some(error) = finder.unreadable().next() {
            return Wait::Stalled(error.clone().at(format_args!("{name} is missing")));
        }
        let later = finder.sequence_after(thread, sequence);
        let is_next = later.is_none() && block == FIRST_DATA_BLOCK;
        match finder.catalog().and_then(|catalog| catalog.explain_absence(thread, sequence)) {
            Some(error) if is_next && error.reason() == Reason::LogNotArchived => {
                return Wait::Idle(format!("the log of {name} to be archived"));
            }
            Some(error) => return Wait::Stalled(error),
            None if is_next => return Wait::Idle(format!("the log of {name}")),
            None => {}
        }
        let later = match later {
            None => String::new(),
            Some(later) => format!(", though sequence {later} is there"),
        };
        let places = finder.searched();
        let cause =
            format!("the log of {name} is missing from {places}{later}; reading stopped before its block {block}");
        Wait::Stalled(missing_log(cause))
    }
}

fn incomplete(source: &CopyPath, (block, flaw): Damage) -> Error {
    let cause = format!("{}, block {block}, is incomplete or corrupt: {}", source.path.display(), flaw.0);
    let remedy = if source.is_online {
        "Reading goes on in the archived copy, once there is one; nothing is lost"
    } else {
        "Restore the file from a backup or another archive destination, unless it is still being copied; nothing is lost"
    };
    Error::new(Class::DataLoss, Reason::CorruptLog, cause).remedy(remedy)
}

/// A cache serves old blocks of an online log, or the file is a copy that was taken before the switch.
fn stale_header(source: &CopyPath, next: Address) -> Error {
    let Address { thread, sequence, block } = next;
    missing_log(format!(
        "the log of thread {thread}, sequence {sequence} has ended, but {} has neither its end nor its block {block}",
        source.path.display()
    ))
}
