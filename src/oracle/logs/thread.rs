//! Follows one redo thread from log to log, online or archived, yielding whole groups.

use std::{ops::Range, sync::Arc};

use serde::{Deserialize, Serialize};

use super::{Finder, LogFile};
use crate::{
    error::{Class, Error, Reason, Result},
    lcr::Scn,
    oracle::redo::{
        Flaw,
        group::{self, Damage, Extent},
        header::{End, FIRST_DATA_BLOCK, TRUNCATED},
    },
};

/// What one look at a log that is being written reads first. It doubles while there is more.
const FIRST_LOOK_BYTES: usize = 4096;

/// The start of a group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Address {
    pub thread: u16,
    pub sequence: u32,
    pub block: u32,
}

#[derive(Clone)]
pub struct Group {
    pub log: Arc<LogFile>,
    pub block: u32,
    /// Where it is in the buffer that it was read into.
    pub bytes: Range<usize>,
}

#[derive(Clone, Copy, Debug)]
pub struct ThreadStatus {
    pub thread: u16,
    pub sequence: u32,
    pub online: bool,
    pub holds_merge: bool,
}

/// Why a thread has nothing more for now.
pub enum Lack {
    /// All that has been written has been read.
    Nothing(String),
    /// More exists and cannot be read. A server waits for it; a run over given files fails.
    Missing(Error),
}

struct Open {
    log: Arc<LogFile>,
    end: Option<End>,
    online: bool,
    /// Blocks may be missing or half written, so each is checked before it is believed.
    growing: bool,
}

pub struct Thread {
    pub next: Address,
    /// No record below this SCN can still come from the thread.
    pub bound: Scn,
    /// The last log that was read ended with the thread being disabled.
    pub disabled: bool,
    open: Option<Open>,
    look_bytes: usize,
}

impl Thread {
    pub fn new(next: Address) -> Self {
        Self { next, bound: 0, disabled: false, open: None, look_bytes: FIRST_LOOK_BYTES }
    }

    pub fn is_online(&self) -> bool {
        self.open.as_ref().is_some_and(|open| open.online)
    }

    pub fn is_between_logs(&self) -> bool {
        self.open.is_none()
    }

    /// Reads about `wanted` bytes of one log to the start of `buffer`, which only ever grows. `None` means progress:
    /// groups were added, or a log ended.
    pub fn read(
        &mut self,
        finder: &mut Finder,
        wanted: usize,
        buffer: &mut Vec<u8>,
        groups: &mut Vec<Group>,
    ) -> Result<Option<Lack>> {
        let Address { thread, sequence, .. } = self.next;
        // A whole archive replaces a copy that is still growing, or an online log that may be reused.
        if self.open.as_ref().is_some_and(|open| open.growing && finder.has_whole_archive(thread, sequence)) {
            self.open = None;
        }
        let mut open = match self.open.take() {
            Some(open) => open,
            None => match finder.open(thread, sequence)? {
                Some((log, online)) => {
                    (self.bound, self.disabled) = (self.bound.max(log.header.first_scn), false);
                    Open { end: log.header.end, online, growing: online || !log.is_whole()?, log: Arc::new(log) }
                }
                None => return Ok(Some(self.lack_of_log(finder))),
            },
        };
        let count = groups.len();
        let obstacle = self.read_groups(&open, wanted, buffer, groups)?;
        let mut disabled = open.log.header.disabled;
        if open.growing && groups.len() == count {
            match open.log.header_now()? {
                Some(now) if now.sequence != sequence || now.first_scn != open.log.header.first_scn => {
                    // The online log has been reused: go on at the same block of its archive.
                    finder.refresh()?;
                    return Ok(None);
                }
                Some(now) if now.end != open.end => {
                    // Blocks may have been added just before the switch, so look once more.
                    open.end = now.end;
                    self.open = Some(open);
                    return Ok(None);
                }
                Some(now) => disabled = now.disabled,
                None => {}
            }
        }
        if let Some(end) = open.end.filter(|end| self.next.block >= end.blocks) {
            self.next = Address { thread, sequence: sequence.wrapping_add(1), block: FIRST_DATA_BLOCK };
            (self.bound, self.disabled) = (self.bound.max(end.next_scn), disabled);
            finder.refresh_online();
            return Ok(None);
        }
        let lack = match obstacle.filter(|_| groups.len() == count) {
            None => None,
            Some(damage) if !open.growing => return Err(open.log.damaged(damage)),
            Some(_) if open.end.is_none() => {
                Some(Lack::Nothing(format!("redo in thread {thread}, sequence {sequence}")))
            }
            Some(damage) => Some(Lack::Missing(open.log.damaged(damage))),
        };
        // A copy that has stalled is opened anew each time, since it may be replaced instead of finished.
        self.open = Some(open).filter(|open| open.online || lack.is_none());
        Ok(lack)
    }

    /// Returns what kept it from reading another group, if anything did.
    fn read_groups(
        &mut self,
        open: &Open,
        wanted: usize,
        buffer: &mut Vec<u8>,
        groups: &mut Vec<Group>,
    ) -> Result<Option<Damage>> {
        let (log, first) = (&open.log, self.next.block);
        let size = log.blocks.size;
        let left = open.end.map_or(u32::MAX, |end| end.blocks).saturating_sub(first) as usize * size;
        let mut length = if open.growing { self.look_bytes } else { wanted }.min(left);
        while length > 0 {
            if buffer.len() < length {
                buffer.resize(length, 0);
            }
            let mut valid = log.read(first, &mut buffer[..length])?;
            let mut obstacle = (valid < length).then_some((first + (valid / size) as u32, TRUNCATED));
            if open.growing {
                let blocks = (first..).zip(buffer[..valid].chunks_exact(size));
                let mut flaws =
                    blocks.filter_map(|(number, block)| Some((number, log.blocks.check(block, number).err()?)));
                obstacle = flaws.next().or(obstacle);
                valid = obstacle.map_or(valid, |(number, _)| (number - first) as usize * size);
                self.look_bytes = (2 * valid).next_power_of_two().clamp(FIRST_LOOK_BYTES, wanted);
            }
            let mut at = 0;
            let needed = loop {
                match group::measure(&buffer[at..valid], self.next.block, &log.blocks) {
                    Ok(Extent::Whole { bytes, low_scn, .. }) => {
                        groups.push(Group { log: Arc::clone(log), block: self.next.block, bytes: at..at + bytes });
                        self.next.block += (bytes / size) as u32;
                        self.bound = self.bound.max(low_scn);
                        at += bytes;
                    }
                    Ok(Extent::Needs(bytes)) => break bytes,
                    Err(damage) if at == 0 => return Err(log.damaged(damage)),
                    Err(_) => return Ok(None),
                }
            };
            if at > 0 || obstacle.is_some() {
                return Ok(obstacle);
            } else if needed > left {
                return Err(log.damaged((first, Flaw("an LWN runs past the end of the log"))));
            }
            // Never more than a few times what has proved to be there, whatever the group claims.
            length = needed.max(2 * length).min(8 * length).min(left);
        }
        Ok(None)
    }

    fn lack_of_log(&self, finder: &Finder) -> Lack {
        let Address { thread, sequence, .. } = self.next;
        let later =
            finder.logs().filter(|log| log.thread == thread && log.sequence > sequence).map(|log| log.sequence).min();
        let name = format!("thread {thread}, sequence {sequence}");
        match (finder.unreadable(), later) {
            (Some(error), _) => Lack::Missing(error.clone().at(format_args!("{name} is missing"))),
            (None, None) if self.next.block == FIRST_DATA_BLOCK => Lack::Nothing(format!("the log of {name}")),
            (None, later) => {
                let later = later.map_or(String::new(), |later| format!(", though sequence {later} is there"));
                let cause = format!("the log of {name} is missing from {}{later}", finder.searched());
                Lack::Missing(missing_log(format!("{cause}; reading stopped before its block {}", self.next.block)))
            }
        }
    }
}

pub fn missing_log(cause: String) -> Error {
    Error::new(Class::FailedPrecondition, Reason::MissingLog, cause)
        .remedy("Restore it there (RMAN: RESTORE ARCHIVELOG); nothing past it is delivered until then")
}
