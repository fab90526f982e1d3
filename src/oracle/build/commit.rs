//! The end of a transaction: the dictionary follows it, and its LCRs go to the output.

use std::sync::Arc;

use super::{
    Builder, ddl,
    finish::{self, Survey},
    progress::timestamp,
    rules_at,
    stage::Stage,
    transactions::Transaction,
};
use crate::{
    error::{Class, Error, Reason, Result},
    lcr::Scn,
    oracle::{
        dictionary::{History, Later, TableChange},
        entry::{Kind, Walk},
        lob::Spools,
        logs::Batch,
        redo::{key::RecordKey, transaction::End},
    },
    pipeline::{Header, Output},
    proto::lcr::Kind as LcrKind,
};

impl Builder {
    #[inline]
    pub(super) fn end(
        &mut self,
        end: &End,
        (key, begin_scn): (RecordKey, Scn),
        batch: &Batch,
        output: &mut Output,
    ) -> Result<()> {
        if let Some((_, error)) = batch.branch.as_ref().filter(|(scn, _)| key.scn >= *scn) {
            return Err(error.clone());
        }
        self.settle_doubts(key.scn, output)?;
        let mut transaction = self.transactions.remove(end.xid)?;
        if !end.rolled_back && key.scn > self.replayed_scn {
            self.transactions.note_commit_time(end.unix_time);
        }
        let result = if end.rolled_back {
            Ok(())
        } else if batch.held_back {
            self.left_out.held_back += u64::from(!transaction.spool.is_empty());
            Ok(())
        } else {
            self.commit(&mut transaction, (key, begin_scn), end.unix_time, output).and_then(|()| {
                match transaction.contexts.is_empty() {
                    true => Ok(()),
                    false => self.release_lobs_of(&transaction),
                }
            })
        };
        transaction.release(&mut self.scratch);
        result.map_err(|error| match error.class() {
            Class::FailedPrecondition | Class::DataLoss | Class::InvalidArgument | Class::LimitExceeded => {
                error.at(format_args!("transaction {}, committed at SCN {} ({})", end.xid, key.scn, place(batch, key)))
            }
            _ => error,
        })
    }

    #[inline]
    fn commit(
        &mut self,
        transaction: &mut Transaction,
        (key, begin_scn): (RecordKey, Scn),
        time: Option<u32>,
        output: &mut Output,
    ) -> Result<()> {
        let is_relevant = !transaction.spool.is_empty() || transaction.failure.is_some();
        let is_incomplete = transaction.begin_scn.is_none() && key.scn > self.complete_scn;
        if key < self.last_commit && key.scn > self.complete_scn && is_relevant {
            let cause =
                format!("its commit is logged after one at SCN {}, and would sort before it", self.last_commit.scn);
            return Err(
                Error::new(Class::DataLoss, Reason::LogOutOfOrder, cause).remedy("Restore the log from another copy")
            );
        }
        (self.last_commit, self.last_commit_time) = (self.last_commit.max(key), time);
        if key <= self.replayed_commit || !(is_relevant || is_incomplete) {
            self.apply_stored(key);
            return Ok(());
        }

        let commit_key = key.commit_key(self.facts.resetlogs_id);
        self.transaction_id.clear();
        transaction.xid.spell(&mut self.transaction_id);
        let (transaction_id, session) = (self.transaction_id.as_str(), &transaction.session);
        let header = Header {
            commit_key: &commit_key,
            transaction_id,
            commit_scn: key.scn,
            commit_time: timestamp(time),
            session,
        };
        let mut is_wanted = output.begin(&header)?;
        self.left_out.before_start +=
            u64::from(key.scn < self.start_scn && is_relevant && !transaction.has_system_changes);
        if transaction.begin_scn.is_none() && is_wanted {
            if is_incomplete && !self.partial {
                return Err(without_begin(begin_scn));
            }
            self.left_out.without_begin += u64::from(is_incomplete);
            is_wanted = false;
        }
        if let Some(failure) = transaction.failure.take().filter(|_| is_wanted) {
            return Err(failure);
        }
        if !transaction.contexts.is_empty() {
            self.commit_raw(transaction, key, (is_wanted, is_incomplete), begin_scn, output)?;
        } else {
            self.apply_stored(key);
            let mut walk = Walk::default();
            while let Some((_, entry)) = walk.next(&self.scratch, &transaction.spool)?.filter(|_| is_wanted) {
                if entry.kind() == Kind::Ready {
                    output.change(entry.key(), 0, entry.payload)?;
                }
            }
        }
        output.commit()
    }

    /// Everything is decoded before the first LCR goes out, so a failure leaves no part of a transaction behind.
    #[inline(never)]
    fn commit_raw(
        &mut self,
        transaction: &Transaction,
        key: RecordKey,
        (is_wanted, is_incomplete): (bool, bool),
        begin_scn: Scn,
        output: &mut Output,
    ) -> Result<()> {
        let before = Arc::clone(&self.context);
        let stored = self.apply_stored(key);
        let must_follow = stored.is_none() && transaction.has_system_changes && key.scn > self.complete_scn;
        if !is_wanted && !must_follow {
            return Ok(());
        } else if must_follow && is_incomplete && !self.partial {
            return Err(without_begin(begin_scn));
        }
        let spools = Spools { scratch: &self.scratch, own: &transaction.spool, loose: &self.loose };
        let mut survey = Survey::of(transaction, spools, must_follow)?;
        let changes = match before.dictionary.delta(&survey.system_changes)? {
            Some(delta) => {
                let (dictionary, changes) = self.context.dictionary.apply(&delta);
                if self.is_durable {
                    let commit_key = key.commit_key(self.facts.resetlogs_id);
                    self.source_writes.push(History::record(&commit_key, key.scn, &delta, &changes));
                }
                self.publish(dictionary, Arc::clone(&before.rules));
                changes
            }
            None => stored.unwrap_or_default(),
        };
        // Before the start SCN or skipped, as opposed to queued by an earlier run.
        let is_left_out = key.scn > output.delivered_scn() || output.skips(&self.transaction_id);
        if is_wanted {
            let (rules, session) = (rules_at(&before, transaction.begin_scn), &transaction.session);
            let mut stage = Stage::new(
                &mut self.staging,
                &mut self.formats,
                rules,
                session,
                &before.tolerance,
                &mut output.counters,
            );
            let spools = Spools { scratch: &self.scratch, own: &transaction.spool, loose: &self.loose };
            let dictionaries = (&before.dictionary, &self.context.dictionary);
            let staged = ddl::stage_ddl(&mut stage, &survey.statements, &changes, dictionaries, key.scn)
                .and_then(|()| self.faults.check_created(&mut stage, transaction, &changes, dictionaries.1, key.scn))
                .and_then(|()| {
                    finish::stage_rows(&mut stage, transaction, spools, &mut survey.lobs, &changes, dictionaries.1)
                });
            let spool = stage.into_spool();
            let sent = staged.and_then(|()| Stage::send(&self.staging, &spool, output));
            self.staging.release(spool);
            sent?;
        } else if self.is_durable && must_follow && is_left_out && !output.in_transaction() {
            // The transaction is left out, but the rows that follow have its definitions, which no prepare can have sent.
            let rules = rules_at(&before, Some(key.scn));
            for table in changes.iter().filter_map(|change| change.after.as_ref()) {
                let format = self.formats.get(table, rules);
                if format.plan.captures() {
                    output.announce(key.scn, LcrKind::Table(format.plan.definition(&table.definition)))?;
                }
            }
        }
        survey.lobs.claimed.iter().for_each(|id| self.loose.release(&mut self.scratch, id));
        Ok(())
    }

    /// Applies the stored versions up to a commit. Returns what that very commit changed, if it is one of them.
    #[inline]
    pub(super) fn apply_stored(&mut self, key: RecordKey) -> Option<Vec<TableChange>> {
        let mut own = None;
        while let Some(next) = self.later.front() {
            let commit_key = key.commit_key(self.facts.resetlogs_id);
            let dictionary = match next {
                Later::Delta(stored_key, _, delta) if stored_key.as_slice() <= commit_key.as_slice() => {
                    let (dictionary, changes) = self.context.dictionary.apply(delta);
                    own = (*stored_key == commit_key).then_some(changes);
                    dictionary
                }
                Later::Snapshot(snapshot) if snapshot.facts.scn < key.scn => snapshot.dictionary.clone(),
                _ => break,
            };
            self.later.pop_front();
            self.publish(dictionary, Arc::clone(&self.context.rules));
        }
        own
    }
}

/// The file and block of a record of this batch.
pub fn place(batch: &Batch, key: RecordKey) -> String {
    let log = batch
        .groups
        .iter()
        .map(|group| &group.log)
        .find(|log| (log.header.thread, log.header.sequence) == (key.thread, key.sequence));
    let file =
        log.map_or(format!("thread {}, sequence {}", key.thread, key.sequence), |log| log.path.display().to_string());
    format!("{file}, block {}", key.block)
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
