//! The pipeline's builder: files changes under their transactions, cancels undone ones, and finishes each at its commit.

mod commit;
mod container;
mod ddl;
mod faults;
mod loads;
mod lob_release;
mod lob_rows;
mod lob_values;
mod long;
mod parallel;
mod pending;
mod pieces;
mod piecewise;
mod position;
mod progress;
mod route;
mod rows;
mod sessions;
mod stage;
mod survey;
mod transaction;
mod transactions;
mod unknown;
mod upgrade;
mod versions;

use std::sync::Arc;

pub use self::commit::{LeftOut, Selection};
use self::{
    commit::{Committer, Parts, aborts},
    container::ContainerWatch,
    faults::Faults,
    pending::Pending,
    position::{Bounds, ReadPosition, place},
    sessions::Sessions,
    transaction::{Commit, Transaction},
    unknown::UnknownObjects,
    versions::Versions,
};
use super::{
    checkpoint::{self, State},
    context::ObjectKey,
    dictionary::{Dictionary, Facts, Later},
    entry::Reversal,
    lineage::Lineage,
    logs::Batch,
    outcome::{Outcome, outcomes},
    prepare::{Begin, EndEvent, Event, Filing, Prepared, Preparer, Scope, SessionEvent},
    redo::transaction::{Ending, Slot},
};
use crate::{
    error::Result,
    lcr::Scn,
    pipeline::{self, Output, Run, Scratch, Spool},
};

/// Where a builder begins.
pub struct Start {
    pub facts: Facts,
    pub lineage: Lineage,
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
    container: ContainerWatch,
    committer: Committer,
    /// Changes filed since the last end. Their preparer's count of them comes with the next one.
    filed_since_end: u64,
    /// For batches that have to be prepared again.
    preparer: Preparer,
    /// The sequence at which each thread is read for a capture that starts at the oldest dictionary.
    pub rebuild_sequences: Vec<(u16, u32)>,
}

impl Builder {
    pub fn new(start: Start, run: &Run) -> Self {
        let Start { facts, lineage, state, dictionary, later, complete_scn, partial, is_durable } = start;
        let bounds = Bounds::new(run.start_scn, complete_scn, &state);
        let mut versions = Versions::new(&facts, lineage, dictionary, later, is_durable, run);
        versions.apply_stored(state.restart.commit);
        // From the first checkpoint on, that holds them.
        versions.store((checkpoint::separate_children_key(&run.capture_id), None));
        versions.store((checkpoint::old_definitions_key(&run.capture_id), None));
        let separate_children_scn = state.separate_children_scn.unwrap_or(0);
        let unknown = UnknownObjects(state.unknown_objects);
        Self {
            bounds,
            position: ReadPosition::new(state.restart, state.last_record_scn.unwrap_or(state.scanned_scn)),
            preparer: Preparer::new(versions.shared()),
            versions,
            pending: Pending::restore(state.open, separate_children_scn, Arc::clone(&run.budget)),
            sessions: Sessions::restore(state.sessions),
            faults: Faults::restore(state.orphans, bounds),
            container: ContainerWatch::new(&facts, state.container_uid),
            committer: Committer::new(bounds, partial, unknown, state.has_old_definitions, Arc::clone(&run.budget)),
            filed_since_end: 0,
            rebuild_sequences: Vec::new(),
        }
    }

    pub fn select(&mut self, selection: Selection) {
        self.committer.selection = selection;
    }

    pub fn preparer(&self) -> Preparer {
        self.preparer.clone()
    }

    pub fn left_out(&self) -> LeftOut {
        let mut left_out = self.committer.left_out;
        // Commits that wait for the children of a parallel statement.
        left_out.held_back += self.pending.parallel.held().count() as u64;
        left_out
    }

    /// Returns early, with the number of ends that it has handled, when the rest has to be prepared again.
    fn handle(&mut self, prepared: &Prepared, ends_done: usize, output: &mut Output) -> Result<Option<usize>> {
        let mut events = prepared.events.iter();
        if let Some(last) = ends_done.checked_sub(1) {
            events.by_ref().filter(|event| matches!(event, Event::End(_))).nth(last);
        }
        let mut ends = ends_done;
        let mut agreed = Arc::clone(&self.versions.context);
        for event in events {
            match event {
                Event::File(filing) => {
                    self.file(filing, output, |scratch, spool| scratch.append(spool, prepared.slice(&filing.entries)))?;
                }
                Event::FileLob { filing, entry } => {
                    self.file(filing, output, |scratch, spool| scratch.adopt(spool, entry.take()))?;
                }
                Event::Begin(begin) => self.begin(begin)?,
                Event::Session(session) => self.note_session(prepared, session)?,
                Event::Reverse { slot, reversal, scope } => self.reverse(*slot, *reversal, *scope, output)?,
                Event::Parallel(step) => {
                    self.pending.parallel.note(*step, &mut self.pending.transactions);
                    self.release_held(output)?;
                }
                // The checkpoint has what the records that are read again said.
                Event::Container { key, .. } if key.scn <= self.bounds.replayed_scn && self.container.uid.is_some() => {
                }
                Event::Container { id, uid, key } => {
                    if let Err(error) = self.container.check(*id, *uid, key.scn) {
                        output.check_limits(key.scn)?;
                        return Err(error.at(format_args!("SCN {} ({})", key.scn, place(&prepared.batch, *key))));
                    }
                }
                Event::LooseLob { id, entry } => {
                    let Pending { loose_lobs, scratch, .. } = &mut self.pending;
                    loose_lobs.add(scratch, *id, entry.take(), &self.position.restart)?;
                }
                Event::Fault(fault) => {
                    self.faults.add(fault, &prepared.batch, &mut self.versions, &self.position, output)?;
                }
                Event::End(end) => {
                    end.found.add_to(&mut output.counters);
                    self.filed_since_end = 0;
                    self.end(end, &prepared.batch, output)?;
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

    /// `add` puts the entries on their stack, if they count.
    #[inline(always)]
    fn file(
        &mut self,
        filing: &Filing,
        output: &mut Output,
        add: impl FnOnce(&mut Scratch, &mut Spool) -> Result<()>,
    ) -> Result<()> {
        let transaction = self.pending.transactions.get(filing.xid)?;
        let changes = u64::from(filing.changes);
        self.filed_since_end += changes;
        match filing.scope {
            Scope::Captured => {}
            Scope::System => transaction.has_system_changes = true,
            Scope::Contested(object) if self.versions.captures(object, transaction.begin_scn) => {}
            Scope::Contested(_) => {
                Outcome::Filtered.count(changes, outcomes(&mut output.counters));
                return Ok(());
            }
            Scope::Unlisted(object @ (ObjectKey::Object(id) | ObjectKey::Segment(id))) => {
                let may_create = transaction.is_ddl || transaction.has_system_changes;
                let dictionary = &self.versions.context.dictionary;
                if !may_create && !dictionary.is_full() && !dictionary.may_be_new(id) {
                    transaction.note_unlisted(object);
                    Outcome::NotOurs.count(changes, outcomes(&mut output.counters));
                    output.counters.out_of_scope += 1;
                    return Ok(());
                }
            }
        }
        outcomes(&mut output.counters).open += changes;
        transaction.note_filing(filing, &self.versions.context, &self.position.restart);
        add(&mut self.pending.scratch, &mut transaction.spool)
    }

    #[inline]
    fn begin(&mut self, begin: &Begin) -> Result<()> {
        let Pending { transactions, parallel, .. } = &mut self.pending;
        // A child is treated as its parent is, by the rules and as DDL.
        let mut inherited = None;
        if let Some(parent) = begin.parent {
            parallel.add_child(begin.xid, parent);
            inherited = transactions.find(parent).and_then(|parent| Some((parent.begin_scn?, parent.is_ddl)));
        }
        let (scn, is_ddl) = inherited.unwrap_or((begin.scn, false));
        let transaction = transactions.get(begin.xid)?;
        transaction.begin_scn = Some(scn);
        transaction.is_ddl |= is_ddl;
        transaction.has_shared_undo = begin.has_shared_undo;
        // The checkpoint has the times of those that are read again.
        if begin.scn > self.bounds.replayed_scn {
            transactions.time_at_next_commit(begin.xid);
        }
        Ok(())
    }

    fn reverse(&mut self, slot: Slot, reversal: Reversal, scope: Scope, output: &mut Output) -> Result<()> {
        let Some(transaction) = self.pending.transactions.in_slot(slot) else { return Ok(()) };
        let was_filed = match scope {
            // Nearly always an ordinary index, whose changes were not filed.
            Scope::Unlisted(_) if reversal.is_index_row && !transaction.has_index_rows => return Ok(()),
            Scope::Contested(object) if !self.versions.captures(object, transaction.begin_scn) => return Ok(()),
            Scope::Captured | Scope::Contested(_) | Scope::System => reversal.is_row && !reversal.is_bare,
            Scope::Unlisted(_) => false,
        };
        match transaction.reverse(&mut self.pending.scratch, reversal)? {
            Some(changes) => settle(Outcome::Undone, changes, output),
            None if was_filed => {
                let object = reversal.target.object;
                let cause = format!("a partial rollback of object {object} does not match the change before it");
                transaction.fail(cause, scope == Scope::System && transaction.has_system_changes);
            }
            None => {}
        }
        Ok(())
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
    fn end(&mut self, event: &EndEvent, batch: &Batch, output: &mut Output) -> Result<()> {
        let EndEvent { end, key, begin_scn, .. } = *event;
        if event.may_be_foreign && !self.is_own_end(event, output)? {
            return Ok(());
        }
        // Recovery stops before the SCN below that of the RESETLOGS, so what has that SCN never happened either.
        if let Some((resetlogs_scn, error)) = &batch.branch
            && key.scn + 1 >= *resetlogs_scn
        {
            return Err(error.clone());
        }
        self.faults.settle(key.scn, &self.pending, &self.versions, &self.position, output)?;
        let mut transaction = self.pending.transactions.remove(end.xid)?;
        let is_parallel = !self.pending.parallel.is_idle();
        if is_parallel {
            self.pending.parallel.end_child(&mut transaction, end.ending);
        }
        if end.ending == Ending::Rollback {
            self.discard(transaction, Outcome::Undone, output);
            return self.release_held(output);
        } else if end.ending == Ending::Unreadable
            && (transaction.is_relevant()
                || self.pending.parallel.has_relevant_child(end.xid, &mut self.pending.transactions))
        {
            transaction.fail("its end does not say whether it committed".to_owned(), transaction.has_system_changes);
        }
        if key.scn > self.bounds.replayed_scn && end.unix_time.is_some() {
            self.pending.transactions.note_commit_time(end.unix_time);
        }
        let commit = Commit { key, time: end.unix_time, begin_scn };
        if batch.held_back {
            self.committer.left_out.held_back += u64::from(!transaction.spool.is_empty());
            self.discard(transaction, Outcome::OutsideStream, output);
            Ok(())
        } else if is_parallel {
            let Pending { parallel, transactions, .. } = &mut self.pending;
            parallel.add_commit(
                transaction,
                commit,
                end.ending == Ending::ParentCommit,
                place(batch, key),
                transactions,
            );
            self.release_held(output)
        } else {
            let committed = self.commit(std::slice::from_ref(&transaction), &commit, || place(batch, key), output);
            transaction.release(&mut self.pending.scratch);
            committed
        }
    }

    /// For an end in the root's undo. Only a transaction that began there can be the one that it ends.
    #[inline(never)]
    fn is_own_end(&mut self, event: &EndEvent, output: &mut Output) -> Result<bool> {
        match self.pending.transactions.find(event.end.xid) {
            Some(transaction) if transaction.has_shared_undo => Ok(true),
            // Its begin was not read. Without a row of the source's, it is another's whose undo was taken for one.
            Some(transaction)
                if transaction.begin_scn.is_none() && !transaction.has_row_vectors(&self.pending.scratch)? =>
            {
                let transaction = self.pending.transactions.remove(event.end.xid)?;
                self.discard(transaction, Outcome::NotOurs, output);
                Ok(false)
            }
            Some(transaction) => Ok(transaction.begin_scn.is_none()),
            None => Ok(false),
        }
    }

    fn discard(&mut self, transaction: Transaction, outcome: Outcome, output: &mut Output) {
        settle(outcome, transaction.changes, output);
        transaction.release(&mut self.pending.scratch);
    }

    /// Commits what parallel statements no longer hold up.
    #[inline(never)]
    fn release_held(&mut self, output: &mut Output) -> Result<()> {
        while let Some(held) = self.pending.parallel.pop_ready() {
            let committed = self.commit(&held.members, &held.commit, || held.place, output);
            held.members.into_iter().for_each(|member| member.release(&mut self.pending.scratch));
            committed?;
        }
        Ok(())
    }

    #[inline(always)]
    fn commit(
        &mut self,
        members: &[Transaction],
        commit: &Commit,
        place: impl FnOnce() -> String,
        output: &mut Output,
    ) -> Result<()> {
        let Self { committer, versions, pending, position, faults, .. } = self;
        committer.commit(members, commit, &mut Parts { versions, pending, position, faults, output }).map_err(|error| {
            if !aborts(&error) {
                return error;
            }
            error.at(format_args!("transaction {}, committed at SCN {} ({})", members[0].xid, commit.key.scn, place()))
        })
    }
}

/// Gives changes that were open their outcome.
fn settle(outcome: Outcome, changes: u64, output: &mut Output) {
    let outcomes = outcomes(&mut output.counters);
    outcomes.open -= changes;
    outcome.count(changes, outcomes);
}

impl pipeline::Builder<Prepared> for Builder {
    fn build(&mut self, mut prepared: Prepared, output: &mut Output) -> Result<()> {
        let batch: Arc<Batch> = Arc::clone(&prepared.batch);
        self.position.enter(&batch);
        self.position.last_record_scn = self.position.last_record_scn.max(prepared.high_scn);
        let passed_scn = self.position.restart.scn;
        let high_scn = match prepared.failure {
            None if batch.held_back => passed_scn,
            None => prepared.high_scn.max(batch.bound.saturating_sub(1)).max(passed_scn),
            Some(_) => prepared.high_scn,
        };
        self.versions.follow_rules(high_scn, || self.pending.oldest_begin_scn().min(passed_scn + 1));
        let mut ends_done = (!self.versions.context.agrees_with(&prepared.context, &prepared.objects)).then_some(0);
        if ends_done.is_none() {
            pipeline::add_counters(&mut output.counters, &prepared.counters);
            ends_done =
                self.handle(&prepared, 0, output).inspect_err(|_| output.counters.found += self.filed_since_end)?;
        }
        while let Some(done) = ends_done {
            prepared = self.preparer.prepare_again(&prepared, Arc::clone(&self.versions.context));
            if done == 0 {
                pipeline::add_counters(&mut output.counters, &prepared.counters);
            }
            ends_done =
                self.handle(&prepared, done, output).inspect_err(|_| output.counters.found += self.filed_since_end)?;
        }
        prepared.found.add_to(&mut output.counters);
        self.filed_since_end = 0;
        if let Some(failure) = prepared.failure.take() {
            return Err(failure);
        }
        self.pending.keep_to_budget()?;
        output.counters.spilled_bytes = self.pending.scratch.spilled_bytes();
        self.pass_batch(&batch, high_scn, output)
    }
}
