//! Where the builder stands in the log, and which commits concern it.

use std::sync::Arc;

use crate::{
    lcr::Scn,
    oracle::{
        checkpoint::{Restart, State},
        logs::{Batch, Cursor, ThreadStatus},
        redo::key::RecordKey,
    },
};

/// The SCNs that are fixed for a run.
#[derive(Clone, Copy)]
pub struct Bounds {
    /// Commits from this SCN on are captured.
    pub start_scn: Scn,
    /// The dictionary has every commit up to this SCN already, and their begins need not be readable.
    pub complete_scn: Scn,
    /// The last commit of the checkpoint that the run began with. Reading it again changes nothing.
    pub replayed_commit: RecordKey,
    /// How far that checkpoint had scanned.
    pub replayed_scn: Scn,
}

impl Bounds {
    pub fn new(start_scn: Scn, complete_scn: Scn, checkpoint: &State) -> Self {
        Self { start_scn, complete_scn, replayed_commit: checkpoint.last_commit, replayed_scn: checkpoint.scanned_scn }
    }
}

pub struct ReadPosition {
    /// The start of the batch in hand; between batches, of the next one.
    pub restart: Arc<Restart>,
    pub last_commit: RecordKey,
    pub last_record_scn: Scn,
    /// In Unix seconds.
    pub last_commit_time: Option<u32>,
    pub threads: Vec<ThreadStatus>,
    pub waiting_for: Option<String>,
    pub caught_up: bool,
}

impl ReadPosition {
    pub fn new(restart: Restart, last_record_scn: Scn) -> Self {
        Self {
            last_record_scn,
            last_commit: restart.commit,
            restart: Arc::new(restart),
            last_commit_time: None,
            threads: Vec::new(),
            waiting_for: None,
            caught_up: false,
        }
    }

    pub fn enter(&mut self, batch: &Batch) {
        if self.restart.cursor != *batch.start {
            Arc::make_mut(&mut self.restart).cursor = (*batch.start).clone();
        }
    }

    /// Moves past a batch whose records reach `scn`. Returns whether a thread switched logs in it.
    pub fn leave(&mut self, batch: &Batch, scn: Scn) -> bool {
        self.restart = Arc::new(Restart { cursor: (*batch.end).clone(), commit: self.last_commit, scn });
        self.threads.clone_from(&batch.threads);
        self.waiting_for.clone_from(&batch.waiting_for);
        self.caught_up = batch.caught_up;
        let sequences = |cursor: &Cursor| cursor.threads.iter().map(|next| u64::from(next.sequence)).sum::<u64>();
        sequences(&batch.end) > sequences(&batch.start) && !batch.start.threads.is_empty()
    }
}

/// The file and block of a record of this batch, for messages.
pub fn place(batch: &Batch, key: RecordKey) -> String {
    let mut logs = batch.groups.iter().map(|group| &group.log);
    match logs.find(|log| (log.header.thread, log.header.sequence) == (key.thread, key.sequence)) {
        Some(log) => format!("{}, block {}", log.path.display(), key.block),
        None => format!("thread {}, sequence {}, block {}", key.thread, key.sequence, key.block),
    }
}
