//! Finds the log at which each redo thread begins to be read.

use super::{Cursor, Finder, ReaderSettings, finder::missing_log};
use crate::{error::Result, lcr::Scn, oracle::redo::header::Header};

pub enum Origin {
    Cursor(Cursor),
    /// In each thread, the log that holds this SCN.
    Scn(Scn),
    /// As far back from the log that holds this SCN as the logs go without a gap.
    EarliestBefore(Scn),
    /// The first log of each thread, whatever it is.
    Earliest,
}

impl Origin {
    /// The number of the incarnation that it is in.
    pub fn incarnation(&self, finder: &Finder) -> usize {
        match self {
            Self::Cursor(cursor) => cursor.incarnation,
            Self::Scn(scn) | Self::EarliestBefore(scn) => finder.lineage().number_at(*scn),
            Self::Earliest => finder.first_incarnation_with_logs(),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Joining {
    /// Nothing has been read yet.
    AtStart,
    /// Its logs have appeared while other threads are being read.
    Late,
}

/// The sequence at which a thread begins, or `None` if it was disabled before anything that is wanted.
/// The error says which log is missing.
pub fn first_sequence(
    finder: &Finder,
    settings: &ReaderSettings,
    thread: u16,
    joining: Joining,
) -> Result<Option<u32>> {
    let mut logs: Vec<&Header> = finder.logs().filter(|log| log.thread == thread).collect();
    logs.sort_by_key(|log| log.sequence);
    logs.dedup_by_key(|log| log.sequence);
    let is_enabled = match &settings.threads {
        Some(enabled) => enabled.contains(&thread),
        None => !logs.last().is_some_and(|log| log.disabled),
    };
    let was_disabled_by = |scn: Scn| !is_enabled && logs.iter().all(|log| ends_by(log, scn));
    let oldest = logs.first().map(|log| log.sequence);

    let (scn, sequence) = match (&settings.origin, joining) {
        (Origin::Earliest, _) => (0, oldest),
        (Origin::Scn(scn) | Origin::EarliestBefore(scn), Joining::AtStart) if was_disabled_by(*scn) => return Ok(None),
        (Origin::Scn(scn), Joining::AtStart) => (*scn, holding(&logs, *scn).map(|at| logs[at].sequence)),
        (Origin::EarliestBefore(scn), Joining::AtStart) => {
            (*scn, holding(&logs, *scn).map(|at| start_of_unbroken_run(&logs[..=at])))
        }
        _ if was_disabled_by(settings.start_scn) => return Ok(None),
        _ => (0, oldest),
    };
    if sequence.is_some() {
        return Ok(sequence);
    }

    let mut cause = format!("the log of thread {thread} that holds SCN {scn} is missing from {}", finder.searched());
    if let Some(log) = logs.iter().find(|log| log.first_scn > scn) {
        cause += &format!(": the next one there is sequence {}, which starts at SCN {}", log.sequence, log.first_scn);
    }
    Err(match finder.unreadable().next() {
        Some(error) => error.clone().at(cause),
        None => missing_log(cause),
    })
}

fn ends_by(log: &Header, scn: Scn) -> bool {
    log.end.is_some_and(|end| end.next_scn <= scn)
}

/// The index of the log that holds an SCN. `logs` are those of one thread, in order.
fn holding(logs: &[&Header], scn: Scn) -> Option<usize> {
    let Some(at) = logs.iter().rposition(|log| log.first_scn <= scn) else {
        let first = logs.first()?;
        let begins_thread = first.sequence == 1 || first.enabled_scn == first.first_scn;
        // What commits at `scn` itself is in the snapshot, so a log that starts right above it will do.
        return (begins_thread || first.first_scn == scn + 1).then_some(0);
    };
    let precedes_gap = logs.get(at + 1).is_some_and(|next| next.sequence != logs[at].sequence + 1);
    (!(ends_by(logs[at], scn) && precedes_gap)).then_some(at)
}

/// The lowest sequence from which the logs lead to the last one without a gap.
fn start_of_unbroken_run(logs: &[&Header]) -> u32 {
    let unbroken = logs.windows(2).rev().take_while(|pair| pair[0].sequence + 1 == pair[1].sequence).count();
    logs[logs.len() - 1 - unbroken].sequence
}
