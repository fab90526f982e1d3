//! Hands finished bodies to the output, and knows how far that has got.

use std::sync::Arc;

use prost_types::Timestamp;

use super::{
    batch::{Begin, Item, LSN_WIDTH, StreamBatch},
    feedback::Feedback,
    state::CheckpointState,
    watch::Watch,
};
use crate::{
    error::{Error, Result},
    lcr::{Scn, position},
    pgclient::connection::spell_lsn,
    pipeline::{Builder, Checkpoint, Header, Output, Progress, StateWrite, add_counters},
    postgres::{dictionary::Dictionary, stored},
    proto::ReadProgress,
    rules::Catalog,
};

pub struct StreamBuilder<'a> {
    state: CheckpointState,
    dictionary: Dictionary,
    /// Dictionary versions that the next checkpoint stores.
    writes: Vec<StateWrite>,
    open: Option<Open>,
    scanned_time: Option<Timestamp>,
    feedback: Arc<Feedback>,
    watch: &'a Watch<'a>,
}

struct Open {
    xid: u32,
    commit_lsn: Scn,
    /// It belongs in the stream.
    is_wanted: bool,
}

impl<'a> StreamBuilder<'a> {
    pub fn new(state: CheckpointState, dictionary: Dictionary, feedback: Arc<Feedback>, watch: &'a Watch<'a>) -> Self {
        Self { state, dictionary, writes: Vec::new(), open: None, scanned_time: None, feedback, watch }
    }

    fn begin(&mut self, begin: &Begin, output: &mut Output) -> Result<()> {
        let mut commit_key = [0; LSN_WIDTH];
        let mut xid = itoa::Buffer::new();
        position::write_digits(&mut commit_key, begin.commit_lsn);
        let is_wanted = output.begin(&Header {
            commit_key: &commit_key,
            transaction_id: xid.format(begin.xid),
            commit_scn: begin.commit_lsn,
            commit_time: Some(begin.commit_time),
            session: &begin.session,
        })?;
        self.open = Some(Open { xid: begin.xid, commit_lsn: begin.commit_lsn, is_wanted });
        Ok(())
    }
}

impl Builder<StreamBatch> for StreamBuilder<'_> {
    fn build(&mut self, batch: StreamBatch, output: &mut Output) -> Result<()> {
        add_counters(&mut output.counters, &batch.counters);
        if batch.needs_repair {
            self.watch.ask_for_survey();
        }
        for item in batch.items {
            match (item, self.open.as_ref().filter(|open| open.is_wanted)) {
                (Item::Body { key, piece, bytes }, Some(_)) => {
                    output.change(&key.digits(), piece, &batch.bodies[bytes])?
                }
                (Item::Skipped, Some(_)) => output.counters.skipped_changes += 1,
                (Item::Fault(error), Some(Open { xid, commit_lsn, .. })) => {
                    return Err(
                        error.at(format_args!("transaction {xid}, committed at LSN {}", spell_lsn(*commit_lsn)))
                    );
                }
                (Item::Begin(begin), _) => self.begin(&begin, output)?,
                (Item::Commit { commit_lsn, commit_time, outcome }, _) => {
                    output.commit()?;
                    self.open = None;
                    self.scanned_time = Some(commit_time);
                    if let Some(outcome) = outcome {
                        if !outcome.change.relations.is_empty() {
                            self.writes.push(outcome.change.write(commit_lsn)?);
                        }
                        self.dictionary = outcome.dictionary;
                        self.state.decoder = outcome.state;
                    }
                }
                (Item::Reached(lsn), _) => self.state.resume = lsn,
                // Of a transaction that does not belong in the stream.
                (Item::Body { .. } | Item::Skipped | Item::Fault(_), None) => {}
                (Item::Row { .. }, _) => return Err(Error::internal("a row was not formatted")),
            }
        }
        Ok(())
    }
}

impl Progress for StreamBuilder<'_> {
    fn scanned_scn(&self) -> Scn {
        self.state.resume.saturating_sub(1)
    }

    fn report(&self) -> ReadProgress {
        let findings = self.watch.findings.lock();
        let waiting_for = self.watch.stream_waits_for.lock().clone();
        let mut warnings = findings.table_warnings.clone();
        warnings.extend(self.watch.obstacle());
        ReadProgress {
            scanned_scn: self.scanned_scn(),
            scanned_time: self.scanned_time,
            caught_up: self.open.is_none() && self.state.resume >= findings.log_end && waiting_for.is_empty(),
            waiting_for,
            warnings,
            ..Default::default()
        }
    }

    fn catalog(&self) -> Result<Arc<dyn Catalog>> {
        Ok(Arc::new(self.dictionary.clone()))
    }

    fn checkpoint(&mut self) -> Option<Checkpoint> {
        if self.open.is_some() {
            return None;
        }
        let feedback = Arc::clone(&self.feedback);
        let resume = self.state.resume;
        Some(Checkpoint {
            state: stored::encode(&self.state).ok()?,
            scanned_scn: self.scanned_scn(),
            needed_scn: self.scanned_scn(),
            source_writes: std::mem::take(&mut self.writes),
            when_durable: Some(Box::new(move || feedback.confirm(resume))),
        })
    }
}
