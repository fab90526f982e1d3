//! The commit of a transaction: the dictionary follows it, and its LCRs go to the output.

use std::sync::Arc;

use super::{
    ddl,
    faults::Faults,
    finish::{self, Survey},
    lob_release::release_lobs,
    pending::Pending,
    position::{Bounds, ReadPosition},
    stage::Stage,
    transactions::{Transaction, timestamp},
    versions::Versions,
};
use crate::{
    error::{Class, Error, Reason, Result},
    lcr::Scn,
    oracle::{
        entry::{Kind, Walk},
        redo::key::RecordKey,
    },
    pipeline::{Budget, Header, Output, Scratch},
    proto::lcr::Kind as LcrKind,
};

/// What the record of a commit says.
#[derive(Clone, Copy)]
pub struct Commit {
    pub key: RecordKey,
    /// In Unix seconds.
    pub time: Option<u32>,
    /// Where the transaction began; 0 if the record does not say.
    pub begin_scn: Scn,
}

/// Committed transactions that were not given to the output.
#[derive(Clone, Copy, Debug, Default)]
pub struct LeftOut {
    pub before_start: u64,
    pub without_begin: u64,
    pub held_back: u64,
}

pub struct Committer {
    bounds: Bounds,
    /// Leave out, and count, commits whose begin was not read, instead of failing.
    partial: bool,
    /// Holds the LCRs of a transaction until all of it is decoded.
    staging: Scratch,
    /// The text of the id of the transaction in hand.
    transaction_id: String,
    pub left_out: LeftOut,
}

impl Committer {
    pub fn new(bounds: Bounds, partial: bool, budget: Arc<Budget>) -> Self {
        Self {
            bounds,
            partial,
            staging: Scratch::new(budget),
            transaction_id: String::new(),
            left_out: LeftOut::default(),
        }
    }

    #[inline]
    #[expect(clippy::too_many_arguments, reason = "a commit concerns every part of the builder")]
    pub fn commit(
        &mut self,
        transaction: &mut Transaction,
        commit: &Commit,
        versions: &mut Versions,
        pending: &mut Pending,
        position: &mut ReadPosition,
        faults: &Faults,
        output: &mut Output,
    ) -> Result<()> {
        let key = commit.key;
        let is_relevant = !transaction.spool.is_empty() || transaction.failure.is_some();
        let is_incomplete = self.is_incomplete(transaction, commit);
        if key < position.last_commit && key.scn > self.bounds.complete_scn && is_relevant {
            return Err(out_of_order(position.last_commit));
        }
        position.last_commit = position.last_commit.max(key);
        position.last_commit_time = commit.time;
        if key <= self.bounds.replayed_commit || !(is_relevant || is_incomplete) {
            versions.apply_stored(key);
            return release_lobs(transaction, pending, &versions.context.dictionary);
        }

        self.transaction_id.clear();
        transaction.xid.format(&mut self.transaction_id);
        let mut is_wanted = output.begin(&Header {
            commit_key: &versions.commit_key(key),
            transaction_id: &self.transaction_id,
            commit_scn: key.scn,
            commit_time: timestamp(commit.time),
            session: &transaction.session,
        })?;
        self.left_out.before_start +=
            u64::from(key.scn < self.bounds.start_scn && is_relevant && !transaction.has_system_changes);
        if transaction.begin_scn.is_none() && is_wanted {
            if is_incomplete && !self.partial {
                return Err(without_begin(commit.begin_scn));
            }
            self.left_out.without_begin += u64::from(is_incomplete);
            is_wanted = false;
        }
        if is_wanted && let Some(failure) = transaction.failure.take() {
            return Err(failure);
        }
        if !transaction.contexts.is_empty() {
            self.commit_raw(transaction, commit, is_wanted, versions, pending, faults, output)?;
        } else {
            versions.apply_stored(key);
            let mut walk = Walk::default();
            while is_wanted && let Some((_, entry)) = walk.next(&pending.scratch, &transaction.spool)? {
                if entry.kind() == Kind::Ready {
                    output.change(entry.key(), 0, entry.payload)?;
                }
            }
        }
        output.commit()?;
        release_lobs(transaction, pending, &versions.context.dictionary)
    }

    /// Whether changes that matter may lie before the first log that was read.
    fn is_incomplete(&self, transaction: &Transaction, commit: &Commit) -> bool {
        transaction.begin_scn.is_none() && commit.key.scn > self.bounds.complete_scn
    }

    /// Everything is decoded before the first LCR goes out, so a failure leaves no part of a transaction behind.
    #[inline(never)]
    #[expect(clippy::too_many_arguments, reason = "a commit concerns every part of the builder")]
    fn commit_raw(
        &mut self,
        transaction: &Transaction,
        commit: &Commit,
        is_wanted: bool,
        versions: &mut Versions,
        pending: &mut Pending,
        faults: &Faults,
        output: &mut Output,
    ) -> Result<()> {
        let key = commit.key;
        let before = Arc::clone(&versions.context);
        let stored = versions.apply_stored(key);
        let must_follow = stored.is_none() && transaction.has_system_changes && key.scn > self.bounds.complete_scn;
        if !is_wanted && !must_follow {
            return Ok(());
        } else if must_follow && self.is_incomplete(transaction, commit) && !self.partial {
            return Err(without_begin(commit.begin_scn));
        }
        let spools = pending.spools_of(transaction);
        let mut survey = Survey::of(transaction, spools, must_follow)?;
        let changes = match before.dictionary.delta(&survey.system_changes)? {
            Some(delta) => versions.apply(&delta, key),
            None => stored.unwrap_or_default(),
        };
        // Before the start SCN or skipped, as opposed to queued by an earlier run.
        let is_left_out = key.scn > output.delivered_scn() || output.skips(&self.transaction_id);
        if is_wanted {
            let after = &versions.context.dictionary;
            let mut stage = Stage::new(
                &mut self.staging,
                &mut versions.formats,
                before.rules_at(transaction.begin_scn),
                &transaction.session,
                &before.tolerance,
                &mut output.counters,
            );
            let staged = ddl::stage_ddl(&mut stage, &survey.statements, &changes, (&before.dictionary, after), key.scn)
                .and_then(|()| faults.check_created(&mut stage, transaction, &changes, after, key.scn))
                .and_then(|()| finish::stage_rows(&mut stage, transaction, spools, &mut survey.lobs, &changes, after));
            let spool = stage.into_spool();
            let sent = staged.and_then(|()| Stage::send(&self.staging, &spool, output));
            self.staging.release(spool);
            sent?;
        } else if versions.is_durable() && must_follow && is_left_out && !output.in_transaction() {
            // The transaction is left out, but the rows that follow have its definitions, which no prepare can have sent.
            let rules = before.rules_at(Some(key.scn));
            for table in changes.iter().filter_map(|change| change.after.as_ref()) {
                let format = versions.formats.get(table, rules);
                if format.plan.captures() {
                    output.announce(key.scn, LcrKind::Table(format.plan.definition(&table.definition)))?;
                }
            }
        }
        survey.lobs.claimed.iter().for_each(|id| pending.loose_lobs.release(&mut pending.scratch, id));
        Ok(())
    }
}

#[cold]
fn out_of_order(last_commit: RecordKey) -> Error {
    let cause = format!("its commit is logged after one at SCN {}, and would sort before it", last_commit.scn);
    Error::new(Class::DataLoss, Reason::LogOutOfOrder, cause).remedy("Restore the log from another copy")
}

#[cold]
fn without_begin(begin_scn: Scn) -> Error {
    let needed = if begin_scn == 0 { "its begin".to_owned() } else { format!("SCN {begin_scn}") };
    Error::new(
        Class::FailedPrecondition,
        Reason::IncompleteTransaction,
        "it began before the first log that was read, so some of its changes may be missing",
    )
    .remedy(format!("Restore the logs from {needed} on and start again, or skip the transaction (mine: --partial)"))
}
