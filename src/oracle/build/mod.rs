//! The pipeline's builder: files changes under their transactions, cancels undone ones, and finishes each at its commit.

mod commit;
mod ddl;
mod faults;
mod finish;
mod lob_release;
mod lob_rows;
mod pending;
mod pieces;
mod piecewise;
mod position;
mod progress;
mod sessions;
mod stage;
mod transactions;
mod versions;

use std::sync::Arc;

pub use self::commit::LeftOut;
use self::{
    commit::{Commit, Committer},
    faults::Faults,
    pending::Pending,
    position::{Bounds, ReadPosition, place},
    sessions::Sessions,
    versions::Versions,
};
use super::{
    checkpoint::State,
    context::ObjectKey,
    dictionary::{Dictionary, Facts, Later},
    logs::Batch,
    prepare::{Event, Filing, Prepared, Preparer, Scope, SessionEvent},
    redo::{key::RecordKey, transaction::End},
};
use crate::{
    error::{Class, Result},
    lcr::Scn,
    pipeline::{self, Output, Run},
};

/// Where a builder begins.
pub struct Start {
    pub facts: Facts,
    pub state: State,
    /// The dictionary at the restart point, and the stored versions that follow it.
    pub dictionary: Dictionary,
    pub later: Vec<Later>,
    /// The dictionary has every commit up to this SCN already, and their begins need not be readable.
    pub complete_scn: Scn,
    /// Leave out, and count, commits whose begin was not read, instead of failing.
    pub partial: bool,
    /// Whether new versions of the dictionary are to be stored.
    pub is_durable: bool,
}

pub struct Builder {
    bounds: Bounds,
    position: ReadPosition,
    versions: Versions,
    pending: Pending,
    sessions: Sessions,
    faults: Faults,
    committer: Committer,
    /// For batches that have to be prepared again.
    preparer: Preparer,
    /// The sequence at which each thread is read for a capture that starts at the oldest dictionary.
    pub rebuild_sequences: Vec<(u16, u32)>,
}

impl Builder {
    pub fn new(start: Start, run: &Run) -> Self {
        let Start { facts, state, dictionary, later, complete_scn, partial, is_durable } = start;
        let bounds = Bounds::new(run.start_scn, complete_scn, &state);
        let mut versions = Versions::new(&facts, dictionary, later, is_durable, run);
        versions.apply_stored(state.restart.commit);
        Self {
            bounds,
            position: ReadPosition::new(state.restart),
            preparer: Preparer::new(versions.shared()),
            versions,
            pending: Pending::restore(state.open, Arc::clone(&run.budget)),
            sessions: Sessions::restore(state.sessions),
            faults: Faults::restore(state.orphans, bounds),
            committer: Committer::new(bounds, partial, Arc::clone(&run.budget)),
            rebuild_sequences: Vec::new(),
        }
    }

    pub fn preparer(&self) -> Preparer {
        self.preparer.clone()
    }

    pub fn left_out(&self) -> LeftOut {
        self.committer.left_out
    }

    /// Returns early, with the number of ends that it has handled, when the rest has to be prepared again.
    fn handle(&mut self, prepared: &Prepared, ends_done: usize, output: &mut Output) -> Result<Option<usize>> {
        let mut events = prepared.events.iter();
        if let Some(last) = ends_done.checked_sub(1) {
            events.by_ref().filter(|event| matches!(event, Event::End { .. })).nth(last);
        }
        let mut ends = ends_done;
        let mut agreed = Arc::clone(&self.versions.context);
        for event in events {
            match event {
                Event::File(filing) => self.file(prepared, filing, output)?,
                Event::Begin { xid, scn } => {
                    self.pending.transactions.get(*xid)?.begin_scn = Some(*scn);
                    // The checkpoint has the times of those that are read again.
                    if *scn > self.bounds.replayed_scn {
                        self.pending.transactions.time_at_next_commit(*xid);
                    }
                }
                Event::Session(session) => self.note_session(prepared, session)?,
                Event::Reverse { slot, target, is_row, scope } => {
                    let Some(transaction) = self.pending.transactions.in_slot(*slot) else { continue };
                    let is_certain = match scope {
                        Scope::Contested(object) if !self.versions.captures(*object, transaction.begin_scn) => continue,
                        Scope::Unlisted(_) => false,
                        _ => true,
                    };
                    transaction.reverse(&mut self.pending.scratch, *target, *is_row, is_certain)?;
                }
                Event::LooseLob { id, entry } => {
                    let Pending { loose_lobs, scratch, .. } = &mut self.pending;
                    loose_lobs.add(scratch, *id, prepared.slice(entry), &self.position.restart)?;
                }
                Event::Fault(fault) => {
                    self.faults.add(fault, &prepared.batch, &mut self.versions, &self.position, output)?;
                }
                Event::End { end, key, begin_scn } => {
                    self.end(end, *key, *begin_scn, &prepared.batch, output)?;
                    ends += 1;
                    if !Arc::ptr_eq(&agreed, &self.versions.context) {
                        if !self.versions.context.agrees_with(&prepared.context, &prepared.objects) {
                            return Ok(Some(ends));
                        }
                        agreed = Arc::clone(&self.versions.context);
                    }
                }
            }
        }
        Ok(None)
    }

    #[inline]
    fn file(&mut self, prepared: &Prepared, filing: &Filing, output: &mut Output) -> Result<()> {
        let transaction = self.pending.transactions.get(filing.xid)?;
        match filing.scope {
            Scope::Captured => {}
            Scope::System => transaction.has_system_changes = true,
            Scope::Contested(object) if self.versions.captures(object, transaction.begin_scn) => {}
            Scope::Contested(_) => return Ok(()),
            Scope::Unlisted(object @ (ObjectKey::Object(id) | ObjectKey::Segment(id))) => {
                let may_create = transaction.is_ddl || transaction.has_system_changes;
                if !may_create && !self.versions.context.dictionary.may_be_new(id) {
                    transaction.pass_over(object);
                    output.counters.out_of_scope += 1;
                    return Ok(());
                }
            }
        }
        let entries = prepared.slice(&filing.entries);
        transaction.file(
            &mut self.pending.scratch,
            filing.kind,
            entries,
            &self.versions.context,
            &self.position.restart,
        )
    }

    fn note_session(&mut self, prepared: &Prepared, event: &SessionEvent) -> Result<()> {
        let transaction = self.pending.transactions.get(event.xid)?;
        let charset = self.versions.context.dictionary.charset();
        transaction.session.user_name.clone_from(self.sessions.user(event, prepared.slice(&event.user), charset));
        let name = prepared.slice(&event.transaction_name);
        if !name.is_empty() {
            transaction.session.transaction_name = charset.decode_lossy(name);
        }
        transaction.is_ddl |= event.is_ddl;
        Ok(())
    }

    #[inline]
    fn end(&mut self, end: &End, key: RecordKey, begin_scn: Scn, batch: &Batch, output: &mut Output) -> Result<()> {
        if let Some((resetlogs_scn, error)) = &batch.branch
            && key.scn >= *resetlogs_scn
        {
            return Err(error.clone());
        }
        self.faults.settle(key.scn, &self.pending.transactions, &self.versions, &self.position, output)?;
        let mut transaction = self.pending.transactions.remove(end.xid)?;
        if !end.rolled_back && key.scn > self.bounds.replayed_scn {
            self.pending.transactions.note_commit_time(end.unix_time);
        }
        let result = if end.rolled_back {
            Ok(())
        } else if batch.held_back {
            self.committer.left_out.held_back += u64::from(!transaction.spool.is_empty());
            Ok(())
        } else {
            let commit = Commit { key, time: end.unix_time, begin_scn };
            let Self { committer, versions, pending, position, faults, .. } = self;
            committer.commit(&mut transaction, &commit, versions, pending, position, faults, output)
        };
        transaction.release(&mut self.pending.scratch);
        result.map_err(|error| match error.class() {
            Class::FailedPrecondition | Class::DataLoss | Class::InvalidArgument | Class::LimitExceeded => {
                error.at(format_args!("transaction {}, committed at SCN {} ({})", end.xid, key.scn, place(batch, key)))
            }
            _ => error,
        })
    }
}

impl pipeline::Builder<Prepared> for Builder {
    fn build(&mut self, mut prepared: Prepared, output: &mut Output) -> Result<()> {
        let batch: Arc<Batch> = Arc::clone(&prepared.batch);
        self.position.enter(&batch);
        let passed_scn = self.position.restart.scn;
        let high_scn = match prepared.failure {
            None if batch.held_back => passed_scn,
            None => prepared.high_scn.max(batch.bound.saturating_sub(1)).max(passed_scn),
            Some(_) => prepared.high_scn,
        };
        self.versions.follow_rules(high_scn, || self.pending.transactions.oldest_begin_scn().min(passed_scn + 1));
        let mut ends_done = (!self.versions.context.agrees_with(&prepared.context, &prepared.objects)).then_some(0);
        if ends_done.is_none() {
            pipeline::add_counters(&mut output.counters, &prepared.counters);
            ends_done = self.handle(&prepared, 0, output)?;
        }
        while let Some(done) = ends_done {
            prepared = self.preparer.prepare_again(&prepared, Arc::clone(&self.versions.context));
            if done == 0 {
                pipeline::add_counters(&mut output.counters, &prepared.counters);
            }
            ends_done = self.handle(&prepared, done, output)?;
        }
        if let Some(failure) = prepared.failure.take() {
            return Err(failure);
        }
        self.pending.keep_to_budget()?;
        output.counters.spilled_bytes = self.pending.scratch.spilled_bytes();
        self.pass_batch(&batch, high_scn, output)
    }
}
