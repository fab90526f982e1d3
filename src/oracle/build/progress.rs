//! The builder between batches: how far it is, and where a restart would begin.

use std::sync::Arc;

use prost_types::Timestamp;

use super::{Builder, transactions::Transaction};
use crate::{
    error::Result,
    lcr::Scn,
    oracle::{
        checkpoint::{self, Restart, State},
        dictionary::Later,
        logs::{Batch, Cursor},
        redo::key::RecordKey,
    },
    pipeline::{Checkpoint, Output, Progress},
    proto::{ReadProgress, ThreadProgress},
    rules::Catalog,
};

pub fn timestamp(unix_time: Option<u32>) -> Option<Timestamp> {
    unix_time.map(|seconds| Timestamp { seconds: seconds.into(), nanos: 0 })
}

impl Builder {
    /// Moves past a batch that has been built.
    pub(super) fn pass_batch(&mut self, batch: &Batch, scn: Scn, output: &mut Output) -> Result<()> {
        let sequences = |cursor: &Cursor| cursor.threads.iter().map(|next| u64::from(next.sequence)).sum::<u64>();
        let has_switched = sequences(&batch.end) > sequences(&batch.start) && !batch.start.threads.is_empty();
        self.restart = Arc::new(Restart { cursor: (*batch.end).clone(), commit: self.last_commit, scn });
        self.threads.clone_from(&batch.threads);
        self.waiting_for.clone_from(&batch.waiting_for);
        self.caught_up = batch.caught_up;
        self.apply_stored(RecordKey { scn, ..RecordKey::default() });
        self.settle_doubts(scn, output)?;
        if has_switched {
            let oldest_begin_scn = self.transactions.oldest_begin_scn();
            self.loose.on_log_switch(&mut self.scratch, scn, oldest_begin_scn);
            // While the log is read again, transactions that ended before the checkpoint can be open and not known.
            if self.is_durable && scn > self.complete_scn.max(self.replayed_scn) && oldest_begin_scn > 0 {
                let read_from = oldest_begin_scn.min(self.oldest_restart().scn + 1);
                self.source_writes.push((checkpoint::mark_key(scn), Some(checkpoint::encode(&read_from))));
            }
        }
        if batch.caught_up { output.check_limits(scn + 1) } else { Ok(()) }
    }

    fn holder(&self) -> Option<&Transaction> {
        let holders = self.transactions.all().filter(|transaction| transaction.restart.is_some());
        holders.min_by_key(|transaction| transaction.restart.as_deref().map(age))
    }

    fn oldest_restart(&self) -> &Restart {
        let held = self.holder().and_then(|transaction| transaction.restart.as_deref());
        let loose = self.loose.0.values().map(|loose| &*loose.restart);
        loose.chain(held).min_by_key(|restart| age(restart)).unwrap_or(&self.restart)
    }

    /// Those with changes to captured tables.
    pub fn open_transactions(&self) -> Vec<String> {
        let mut open: Vec<&Transaction> =
            self.transactions.all().filter(|transaction| !transaction.spool.is_empty()).collect();
        open.sort_by_key(|transaction| transaction.begin_scn);
        open.into_iter().map(|transaction| transaction.xid.to_string()).collect()
    }
}

/// Sorts restart points as the log does.
fn age(restart: &Restart) -> (Scn, u128) {
    let addresses =
        restart.cursor.threads.iter().map(|next| (u128::from(next.sequence) << 32) + u128::from(next.block));
    (restart.scn, addresses.sum())
}

impl Progress for Builder {
    fn scanned_scn(&self) -> Scn {
        self.restart.scn.max(self.replayed_scn)
    }

    fn report(&self) -> ReadProgress {
        let restart = self.oldest_restart();
        let thread = |status: &crate::oracle::logs::ThreadStatus| {
            let restart = restart.cursor.threads.iter().find(|next| next.thread == status.thread);
            let rebuild = self.rebuild_sequences.iter().find(|(thread, _)| *thread == status.thread);
            ThreadProgress {
                thread: status.thread.into(),
                sequence: status.sequence,
                restart_sequence: restart.map_or(0, |next| next.sequence),
                rebuild_sequence: rebuild.map_or(0, |(_, sequence)| *sequence),
                online: status.online,
                holds_merge: status.holds_merge,
            }
        };
        let oldest = self.transactions.all().min_by_key(|transaction| transaction.begin_scn);
        ReadProgress {
            scanned_scn: self.scanned_scn(),
            scanned_time: timestamp(self.last_commit_time),
            caught_up: self.caught_up,
            waiting_for: self.waiting_for.clone().unwrap_or_default(),
            open_transactions: self.transactions.all().count() as u64,
            oldest_transaction: oldest.map(Transaction::describe),
            restart_holder: self.holder().map(Transaction::describe),
            threads: self.threads.iter().map(thread).collect(),
            ..ReadProgress::default()
        }
    }

    fn catalog(&self) -> Result<Arc<dyn Catalog>> {
        // While the log is read again, the dictionary in hand is behind what was scanned before.
        let dictionary = self.later.iter().fold(self.context.dictionary.clone(), |dictionary, later| match later {
            Later::Delta(_, scn, delta) if *scn <= self.scanned_scn() => dictionary.apply(delta).0,
            Later::Snapshot(snapshot) if snapshot.facts.scn <= self.scanned_scn() => snapshot.dictionary.clone(),
            _ => dictionary,
        });
        Ok(dictionary.catalog())
    }

    fn checkpoint(&mut self) -> Option<Checkpoint> {
        // While the log is read again, the stored checkpoint knows more than this builder does.
        if self.restart.cursor.threads.is_empty() || self.restart.scn < self.replayed_scn || self.faults.has_doubts() {
            return None;
        }
        let mut sessions: Vec<_> =
            self.sessions.iter().map(|(session, (serial, user))| (*session, *serial, user.clone())).collect();
        sessions.sort();
        let state = State {
            restart: self.oldest_restart().clone(),
            last_commit: self.last_commit.max(self.replayed_commit),
            scanned_scn: self.scanned_scn(),
            merged: self.restart.cursor.threads.clone(),
            open: self.transactions.begun(),
            sessions,
            orphans: self.faults.orphans(),
        };
        let oldest_begin_scn = state.open.first().map_or(Scn::MAX, |begun| begun.scn);
        Some(Checkpoint {
            state: checkpoint::encode(&state),
            scanned_scn: state.scanned_scn,
            needed_scn: state.restart.scn.saturating_sub(1).min(oldest_begin_scn),
            source_writes: std::mem::take(&mut self.source_writes),
            when_durable: None,
        })
    }
}
