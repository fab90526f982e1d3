//! The builder between batches: how far it is, and where a restart would begin.

use std::sync::Arc;

use super::{
    Builder,
    transaction::{Transaction, timestamp},
};
use crate::{
    error::Result,
    lcr::Scn,
    oracle::{
        checkpoint::{self, Restart, State},
        logs::{Batch, ThreadStatus},
        redo::key::RecordKey,
    },
    pipeline::{Checkpoint, Output, Progress},
    proto::{ReadProgress, ThreadProgress},
    rules::Catalog,
};

impl Builder {
    /// Moves past a batch that has been built.
    pub(super) fn pass_batch(&mut self, batch: &Batch, scn: Scn, output: &mut Output) -> Result<()> {
        let has_switched = self.position.leave(batch, scn);
        self.versions.apply_stored(RecordKey { scn, ..RecordKey::default() });
        self.faults.settle(scn, &self.pending, &self.versions, &self.position, output)?;
        self.committer.unknown.forget_before_snapshot(&self.versions.context.dictionary);
        if has_switched {
            let oldest_begin_scn = self.pending.oldest_begin_scn();
            self.pending.loose_lobs.on_log_switch(&mut self.pending.scratch, scn, oldest_begin_scn);
            // While the log is read again, transactions that ended before the checkpoint can be open and not known.
            if scn > self.bounds.complete_scn.max(self.bounds.replayed_scn) && oldest_begin_scn > 0 {
                let read_from = oldest_begin_scn.min(self.oldest_restart().scn + 1);
                self.versions
                    .store((checkpoint::mark_key(batch.end.incarnation, scn), Some(checkpoint::encode(&read_from))));
            }
        }
        let is_waiting = batch.caught_up || (batch.waiting_for.is_some() && !batch.held_back);
        if is_waiting { output.check_limits(self.scanned_scn() + 1) } else { Ok(()) }
    }

    fn oldest_restart(&self) -> &Restart {
        self.pending.oldest_restart().unwrap_or(&self.position.restart)
    }

    /// Those with changes to captured tables.
    pub fn open_transactions(&self) -> Vec<String> {
        let mut open: Vec<&Transaction> =
            self.pending.all().filter(|transaction| !transaction.spool.is_empty()).collect();
        open.sort_by_key(|transaction| transaction.begin_scn);
        open.into_iter().map(|transaction| transaction.xid.to_string()).collect()
    }
}

impl Progress for Builder {
    fn scanned_scn(&self) -> Scn {
        let first_held = self.pending.parallel.held().next();
        let passed = first_held.map_or(self.position.restart.scn, |held| held.commit.key.scn.saturating_sub(1));
        passed.max(self.bounds.replayed_scn)
    }

    fn report(&self) -> ReadProgress {
        let restart = self.oldest_restart();
        // A sequence of an earlier incarnation would be taken for one of the latest, and needed logs purged by it.
        let is_in_latest = self.versions.lineage.child_of(restart.cursor.incarnation).is_none();
        let thread = |status: &ThreadStatus| {
            let restart = restart.cursor.threads.iter().find(|next| next.thread == status.thread);
            let rebuild = self.rebuild_sequences.iter().find(|(thread, _)| *thread == status.thread);
            ThreadProgress {
                thread: status.thread.into(),
                sequence: status.sequence,
                restart_sequence: restart.filter(|_| is_in_latest).map_or(0, |next| next.sequence),
                rebuild_sequence: rebuild.map_or(0, |(_, sequence)| *sequence),
                online: status.online,
                holds_merge: status.holds_merge,
            }
        };
        let oldest = self.pending.all().min_by_key(|transaction| transaction.begin_scn);
        ReadProgress {
            scanned_scn: self.scanned_scn(),
            scanned_time: timestamp(self.position.last_commit_time),
            // Commits that wait for the children of a parallel statement are read, and not delivered.
            caught_up: self.position.caught_up && self.pending.parallel.held().next().is_none(),
            waiting_for: self.position.waiting_for.clone().unwrap_or_default(),
            open_transactions: self.pending.all().count() as u64,
            oldest_transaction: oldest.map(Transaction::describe),
            restart_holder: self.pending.restart_holder().map(Transaction::describe),
            threads: self.position.threads.iter().map(thread).collect(),
            unknown_objects: self.committer.unknown.report(),
            warnings: self.committer.unknown.warnings(),
            ..ReadProgress::default()
        }
    }

    fn catalog(&self) -> Result<Arc<dyn Catalog>> {
        Ok(self.versions.dictionary_at(self.scanned_scn()).catalog())
    }

    fn checkpoint(&mut self) -> Option<Checkpoint> {
        // While the log is read again, the stored checkpoint knows more than this builder does.
        if self.position.restart.cursor.threads.is_empty()
            || self.position.restart.scn < self.bounds.replayed_scn
            || self.faults.has_undecided()
            || self.pending.parallel.held().next().is_some()
        {
            return None;
        }
        let state = State {
            restart: self.oldest_restart().clone(),
            last_commit: self.position.last_commit.max(self.bounds.replayed_commit),
            scanned_scn: self.scanned_scn(),
            merged: self.position.restart.cursor.threads.clone(),
            incarnation: self.position.restart.cursor.incarnation,
            last_record_scn: Some(self.position.last_record_scn),
            open: self.pending.begun(),
            sessions: self.sessions.to_stored(),
            orphans: self.faults.orphans(),
            container_uid: self.container.uid,
            unknown_objects: self.committer.unknown.0.clone(),
            separate_children_scn: Some(self.pending.parallel.separate_children_scn),
            has_old_definitions: self.committer.has_old_definitions,
        };
        let oldest_begin_scn = state.open.first().map_or(Scn::MAX, |begun| begun.scn);
        Some(Checkpoint {
            state: checkpoint::encode(&state),
            scanned_scn: state.scanned_scn,
            needed_scn: state.restart.scn.saturating_sub(1).min(oldest_begin_scn),
            source_writes: self.versions.take_writes(),
            when_durable: None,
        })
    }
}
