//! The commit of a transaction: the dictionary follows it, and its LCRs go to the output.

use std::{ops::Range, sync::Arc};

use super::{
    ddl::stage_ddl,
    faults::Faults,
    lob_release::release_lobs,
    pending::Pending,
    position::{Bounds, ReadPosition},
    route::Effects,
    rows::stage_rows,
    stage::{Stage, Staged},
    survey::{Survey, cannot_follow},
    transaction::{Commit, Transaction, timestamp},
    unknown::UnknownObjects,
    upgrade::announce_newly_captured,
    versions::Versions,
};
use crate::{
    error::{Class, Error, Reason, Result},
    lcr::Scn,
    oracle::{
        context::Context,
        dictionary::TableChange,
        entry::{Kind, Walk},
        outcome::{Outcome, outcomes},
        redo::{WAYS_OUT, key::RecordKey},
    },
    pipeline::{Budget, Header, Output, Scratch},
    proto::lcr::Kind as LcrKind,
};

/// Committed transactions that were not given to the output.
#[derive(Clone, Copy, Debug, Default)]
pub struct LeftOut {
    pub before_start: u64,
    pub without_begin: u64,
    pub held_back: u64,
    pub outside_period: u64,
    /// Not all left out: those that had to be judged against the period without a time of their own.
    pub untimed: u64,
}

/// What `mine` can ask for beyond what a capture does.
#[derive(Clone, Default)]
pub struct Selection {
    /// The commit times that are wanted, in Unix seconds.
    pub period: Option<Range<i64>>,
    /// Send the table definitions that a transaction changed even if it is left out, as a capture does.
    pub announces_definitions: bool,
}

/// The builder's other parts, as a commit needs them.
pub struct Parts<'a> {
    pub versions: &'a mut Versions,
    pub pending: &'a mut Pending,
    pub position: &'a mut ReadPosition,
    pub faults: &'a Faults,
    pub output: &'a mut Output,
}

/// What becomes of a committed transaction as a whole.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Disposition {
    /// The output has opened it. Each change has an outcome of its own.
    Wanted,
    /// All its changes have this outcome. The dictionary still follows it.
    Unwanted(Outcome),
}

pub struct Committer {
    bounds: Bounds,
    /// Leave out, and count, commits whose begin was not read, instead of failing.
    partial: bool,
    staged: Staged,
    /// The text of the id of the transaction in hand.
    transaction_id: String,
    pub selection: Selection,
    pub left_out: LeftOut,
    pub unknown: UnknownObjects,
    pub has_old_definitions: bool,
}

impl Committer {
    pub fn new(
        bounds: Bounds,
        partial: bool,
        unknown: UnknownObjects,
        has_old_definitions: bool,
        budget: Arc<Budget>,
    ) -> Self {
        Self {
            bounds,
            partial,
            staged: Staged::new(Scratch::new(budget)),
            transaction_id: String::new(),
            selection: Selection::default(),
            left_out: LeftOut::default(),
            unknown,
            has_old_definitions,
        }
    }

    /// `members` are the transaction that committed, and then its children if it ran a parallel statement. Counts the
    /// outcome of each of their changes, also when it fails.
    #[inline]
    pub fn commit(&mut self, members: &[Transaction], commit: &Commit, parts: &mut Parts<'_>) -> Result<()> {
        let changes = members.iter().map(|member| member.changes).sum();
        let result = self.try_commit(members, commit, parts);
        let outcomes = outcomes(&mut parts.output.counters);
        outcomes.open -= changes;
        match &result {
            Ok(Disposition::Wanted) => {}
            Ok(Disposition::Unwanted(outcome)) => outcome.count(changes, outcomes),
            Err(error) if aborts(error) => Outcome::Aborted.count(changes, outcomes),
            Err(_) => Outcome::OutsideStream.count(changes, outcomes),
        }
        result?;
        members.iter().try_for_each(|member| release_lobs(member, parts.pending, &parts.versions.context.dictionary))
    }

    #[inline(always)]
    fn try_commit(&mut self, members: &[Transaction], commit: &Commit, parts: &mut Parts<'_>) -> Result<Disposition> {
        let key = commit.key;
        let is_relevant = members.iter().any(Transaction::is_relevant);
        if key < parts.position.last_commit && key.scn > self.bounds.complete_scn && is_relevant {
            return Err(out_of_order(parts.position.last_commit));
        }
        parts.position.last_commit = parts.position.last_commit.max(key);
        parts.position.last_commit_time = commit.time.or(parts.position.last_commit_time);
        if key <= self.bounds.replayed_commit || !(is_relevant || self.is_incomplete(members, commit)) {
            parts.versions.apply_stored(key);
            return Ok(Disposition::Unwanted(Outcome::OutsideStream));
        }

        if self.has_old_definitions && parts.output.is_due(&parts.versions.commit_key(key), key.scn) {
            announce_newly_captured(parts.versions, key.scn, parts.output)?;
            self.has_old_definitions = false;
        }
        let disposition = self.open(members, commit, parts)?;
        match members {
            [only] if !only.needs_decoding && only.has_joined_whole() => {
                parts.versions.apply_stored(key);
                if disposition == Disposition::Wanted {
                    send_ready(only, parts)?;
                }
            }
            _ => self.commit_raw(members, commit, disposition, parts)?,
        }
        parts.output.commit()?;
        Ok(disposition)
    }

    /// Whether changes that matter may lie before the first log that was read.
    #[inline]
    fn is_incomplete(&self, members: &[Transaction], commit: &Commit) -> bool {
        lacks_begin(members) && commit.key.scn > self.bounds.complete_scn
    }

    /// Opens the transaction in the output, if it belongs there.
    #[inline(always)]
    fn open(&mut self, members: &[Transaction], commit: &Commit, parts: &mut Parts<'_>) -> Result<Disposition> {
        let transaction = &members[0];
        self.transaction_id.clear();
        transaction.xid.format(&mut self.transaction_id);
        // The clocks of RAC instances differ, so a later commit can still be within the period.
        if let Some(period) = &self.selection.period
            && commit.key.scn >= self.bounds.start_scn
        {
            let is_relevant = members.iter().any(Transaction::is_relevant);
            self.left_out.untimed += u64::from(is_relevant && commit.time.is_none());
            if parts.position.last_commit_time.is_some_and(|time| !period.contains(&time.into())) {
                parts.output.check_limits(commit.key.scn)?;
                self.left_out.outside_period += u64::from(is_relevant && !transaction.has_system_changes);
                return Ok(Disposition::Unwanted(Outcome::OutsideStream));
            }
        }
        let skipped_before = parts.output.counters.skipped_transactions;
        let is_opened = parts.output.begin(&Header {
            commit_key: &parts.versions.commit_key(commit.key),
            transaction_id: &self.transaction_id,
            commit_scn: commit.key.scn,
            commit_time: timestamp(commit.time),
            session: &transaction.session,
        })?;
        if !is_opened {
            let has_rows = members.iter().any(Transaction::is_relevant) && !transaction.has_system_changes;
            self.left_out.before_start += u64::from(commit.key.scn < self.bounds.start_scn && has_rows);
            let is_skipped = parts.output.counters.skipped_transactions > skipped_before;
            return Ok(Disposition::Unwanted(if is_skipped { Outcome::Skipped } else { Outcome::OutsideStream }));
        }
        if lacks_begin(members) {
            let is_incomplete = self.is_incomplete(members, commit);
            if is_incomplete && !self.partial {
                return Err(without_begin(commit.begin_scn));
            }
            self.left_out.without_begin += u64::from(is_incomplete);
            return Ok(Disposition::Unwanted(Outcome::OutsideStream));
        }
        match members.iter().find_map(|member| member.failure.as_ref()) {
            Some(failure) if failure.concerns_dictionary => Err(cannot_follow("the SYS tables", &failure.cause)),
            Some(failure) => {
                Err(Error::new(Class::FailedPrecondition, Reason::UndecodableChange, failure.cause.clone())
                    .remedy(WAYS_OUT))
            }
            None => Ok(Disposition::Wanted),
        }
    }

    /// Everything is decoded before the first LCR goes out, so a failure leaves no part of a transaction behind.
    #[inline(never)]
    fn commit_raw(
        &mut self,
        members: &[Transaction],
        commit: &Commit,
        disposition: Disposition,
        parts: &mut Parts<'_>,
    ) -> Result<()> {
        let key = commit.key;
        let before = Arc::clone(&parts.versions.context);
        let stored = parts.versions.apply_stored(key);
        let has_system_changes = members.iter().any(|member| member.has_system_changes);
        let must_follow = has_system_changes && stored.is_none() && key.scn > self.bounds.complete_scn;
        if must_follow {
            self.check_can_follow(members, commit, parts.faults)?;
        } else if disposition != Disposition::Wanted {
            return Ok(());
        }
        let mut survey = Survey::default();
        for member in members {
            survey.add(member, parts.pending.spools_of(member), must_follow)?;
        }
        let changes = match before.dictionary.delta(&survey.system_changes)? {
            Some(delta) => parts.versions.apply(&delta, key),
            None => stored.unwrap_or_default(),
        };
        if disposition == Disposition::Wanted {
            let counted = parts.output.counters.outcomes;
            let staged = self.stage(members, key.scn, &mut survey, &before, &changes, parts);
            let sent = staged.and_then(|()| self.staged.send(parts.pending.spools_of(&members[0]), parts.output));
            self.staged.clear();
            sent.inspect_err(|_| parts.output.counters.outcomes = counted)?;
        } else {
            self.announce_definitions(key.scn, &before, &changes, parts)?;
        }
        let Pending { loose_lobs, scratch, .. } = parts.pending;
        survey.lobs.iter().flat_map(|lobs| &lobs.claimed).for_each(|id| loose_lobs.release(scratch, id));
        Ok(())
    }

    /// Fails if some of a transaction's changes to the dictionary may be missing, whether or not it is wanted.
    fn check_can_follow(&self, members: &[Transaction], commit: &Commit, faults: &Faults) -> Result<()> {
        if self.is_incomplete(members, commit) {
            return if self.partial { Ok(()) } else { Err(without_begin(commit.begin_scn)) };
        }
        match members.iter().filter_map(|member| member.failure.as_ref()).find(|failure| failure.concerns_dictionary) {
            Some(failure) => Err(cannot_follow("the SYS tables", &failure.cause)),
            None => faults.check_system_faults(&members[0]),
        }
    }

    fn stage(
        &mut self,
        members: &[Transaction],
        commit_scn: Scn,
        survey: &mut Survey,
        before: &Context,
        changes: &[TableChange],
        parts: &mut Parts<'_>,
    ) -> Result<()> {
        let transaction = &members[0];
        let after = &parts.versions.context.dictionary;
        let effects = Effects {
            commit_scn,
            before: &before.dictionary,
            after,
            changes,
            statements: &survey.statements,
            is_ddl: transaction.is_ddl,
        };
        let mut stage = Stage::new(
            &mut self.staged,
            &mut parts.versions.formats,
            before.rules_at(transaction.begin_scn),
            &transaction.session,
            &before.tolerance,
            &mut parts.output.counters,
        );
        stage.has_children = members.len() > 1;
        for (id, flaw) in &survey.lob_flaws {
            let table = after.object(*id).owning_table().or_else(|| after.segment(*id).owning_table());
            if let Some(format) = table.and_then(|table| stage.format(table)).filter(|format| stage.decodes(format)) {
                return Err(Error::from(*flaw).at(format_args!("a LOB of {} cannot be captured", format.name())));
            }
        }
        if !changes.is_empty() || !survey.statements.is_empty() {
            stage_ddl(&mut stage, &effects, &self.unknown.explain(changes, after))?;
            parts.faults.check_created(&mut stage, members, &effects)?;
        }
        for (place, (member, lobs)) in members.iter().zip(&mut survey.lobs).enumerate() {
            if place > 0 {
                stage.start_child()?;
            }
            stage_rows(&mut stage, member, parts.pending.spools_of(member), lobs, &effects, &mut self.unknown)?;
        }
        Ok(())
    }

    /// The rows that follow a transaction that is left out have its definitions, which no prepare can have sent.
    fn announce_definitions(
        &self,
        scn: Scn,
        before: &Context,
        changes: &[TableChange],
        parts: &mut Parts<'_>,
    ) -> Result<()> {
        let Parts { versions, output, .. } = parts;
        // Before the start SCN or skipped, as opposed to queued by an earlier run.
        let is_left_out = scn > output.delivered_scn() || output.skips(&self.transaction_id);
        if !(versions.is_durable() || self.selection.announces_definitions) || !is_left_out || output.in_transaction() {
            return Ok(());
        }
        for table in changes.iter().filter_map(|change| change.after.as_ref()) {
            let format = versions.formats.get(table, before.rules_at(Some(scn)));
            if format.plan.captures() {
                output.announce(scn, LcrKind::Table(format.plan.definition(&table.definition)))?;
            }
        }
        Ok(())
    }
}

/// For a transaction whose changes the preparers have all finished.
#[inline(always)]
fn send_ready(transaction: &Transaction, parts: &mut Parts<'_>) -> Result<()> {
    let mut walk = Walk::default();
    let mut delivered = 0;
    let mut filtered = 0;
    while let Some((_, entry)) = walk.next(&parts.pending.scratch, &transaction.spool)? {
        if entry.kind() == Kind::Ready {
            parts.output.change(entry.key(), 0, entry.payload)?;
            delivered += 1;
        } else {
            filtered += u64::from(entry.kind() == Kind::Marker && entry.is_joined());
        }
    }
    let outcomes = outcomes(&mut parts.output.counters);
    Outcome::Delivered.count(delivered, outcomes);
    Outcome::Filtered.count(filtered, outcomes);
    // The further pieces of joined rows.
    Outcome::NoValueChanged.count(transaction.changes - delivered - filtered, outcomes);
    Ok(())
}

#[inline]
fn lacks_begin(members: &[Transaction]) -> bool {
    members.iter().any(|member| member.begin_scn.is_none())
}

/// Whether an error is about the transaction, and not a limit of the run or a failure of the machine.
pub fn aborts(error: &Error) -> bool {
    matches!(error.class(), Class::FailedPrecondition | Class::DataLoss | Class::InvalidArgument | Class::LimitExceeded)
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
