//! What a RESETLOGS means for a capture that had read past it before the new incarnation appeared.
//!
//! If the capture has queued none of what was undone, it goes back and reads the end of the old incarnation again.
//! Otherwise, or if a copy may hold some of it, its subscribers have changes that the database lacks, and it aborts.

use std::{
    ops::Range,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use parking_lot::Mutex;
use prost::Message;

use super::{
    build::{Builder, Start},
    checkpoint::{self, State},
    dictionary::Later,
    lineage::Incarnation,
    logs::{Locations, LogReader, Origin, ReaderSettings},
    redo::key::{POSITION_WIDTH, RecordKey},
    source::Oracle,
};
use crate::{
    error::{Class, Error, Reason, Result},
    lcr::{Scn, wire::Malformed},
    pipeline::{Chunk, Output, Progress, Run, Sink, SourceState, Supervisor, Window, run_stages},
    proto::{SubscribeResponse, lcr::Kind},
};

const MAX_NAMED_TRANSACTIONS: usize = 100;

/// Called before a table is read as of `scn`, so that a RESETLOGS below that SCN is known to have spoilt the copy.
pub fn record_copy(stored: &dyn SourceState, capture_id: &str, resetlogs_id: u32, scn: Scn) -> Result<()> {
    let prefix = checkpoint::copied_prefix(capture_id, resetlogs_id);
    let earlier = stored.keys(&prefix)?;
    if earlier.iter().any(|key| checkpoint::mark_scn(key) >= scn) {
        return Ok(());
    }
    let mut writes: Vec<_> = earlier.into_iter().map(|key| (key, None)).collect();
    writes.push(([prefix.as_slice(), &scn.to_be_bytes()].concat(), Some(Vec::new())));
    stored.write(writes)
}

impl Oracle {
    /// Fails if tables were copied as of an SCN that a RESETLOGS has undone. If the capture has read up to that SCN,
    /// the copy is sound: [`Self::refuse_undone_commits`] has shown that no undone commit changed those tables.
    pub(super) fn refuse_undone_copies(&self, capture_id: &str, state: &State) -> Result<()> {
        let lineage = self.history.lineage();
        for (number, (parent, child)) in lineage.all().zip(lineage.all().skip(1)).enumerate() {
            let keys = self.state.keys(&checkpoint::copied_prefix(capture_id, parent.resetlogs_id))?;
            let Some(scn) = keys.iter().map(|key| checkpoint::mark_scn(key)).max() else { continue };
            let has_read_it = state.incarnation == number && state.scanned_scn >= scn;
            if scn >= child.first_scn() && !has_read_it {
                return Err(diverged(
                    child,
                    &format!("tables were copied as of SCN {scn}, which lies in what it undid"),
                ));
            }
            self.state.write(keys.into_iter().map(|key| (key, None)).collect())?;
        }
        Ok(())
    }

    /// Takes a checkpoint back to before what was undone. If that takes reading again, returns the SCN up to which the
    /// dictionary is complete for it, and where to read from.
    pub(super) fn forget_undone(
        &self,
        state: &mut State,
        start_scn: Scn,
        prepared_scn: Scn,
    ) -> Result<Option<(Scn, Origin)>> {
        let lineage = self.history.lineage();
        let Some(child) = lineage.child_of(state.incarnation).filter(|child| child.first_scn() <= state.scanned_scn)
        else {
            return Ok(None);
        };
        let end_scn = child.first_scn();
        if (end_scn + 1..=state.scanned_scn).contains(&start_scn) {
            return Err(diverged(child, &format!("the capture's start SCN, {start_scn}, lies in what it undid")));
        }
        let has_read_undone = state.last_record_scn.is_none_or(|scn| scn >= end_scn);
        // Subscribers would keep a definition that undone DDL has shaped, and a copy of undone rows.
        if has_read_undone && prepared_scn >= end_scn && prepared_scn > start_scn {
            return Err(diverged(child, &format!("a table was prepared at SCN {prepared_scn}, in what it undid")));
        }
        tracing::warn!(
            "following a RESETLOGS at SCN {}. Nothing that it undid was queued, but a table that another tool copied \
             before it, as of SCN {end_scn} or later, must be copied again",
            child.resetlogs_scn
        );
        state.scanned_scn = end_scn - 1;
        state.last_record_scn = Some(state.scanned_scn);
        if !has_read_undone {
            state.restart.scn = state.restart.scn.min(state.scanned_scn);
            return Ok(None);
        }
        // The checkpoint's transactions are as undone records left them, so a mark has to do.
        let (mark_scn, origin) = self.beginning(end_scn)?;
        state.restart = State::at(&origin).restart;
        state.last_commit = state.last_commit.min(RecordKey { scn: end_scn, ..RecordKey::default() });
        state.open.clear();
        state.sessions.clear();
        Ok(Some((mark_scn, origin)))
    }

    /// Fails if the stream ends with a commit that a RESETLOGS has undone.
    pub(super) fn refuse_undone_commits(&self, locations: &Locations, run: &Run, output: &Output) -> Result<()> {
        let lineage = self.history.lineage();
        let last_scn = output.delivered_scn();
        let Some(incarnation) = lineage.undone_in(last_scn, output.delivered_position()) else { return Ok(()) };
        let child = lineage.get(incarnation + 1);
        let first_scn = child.first_scn().max(run.start_scn);
        let lost = Lost::default();
        // It ends with an error in any case, at its last SCN or where the logs do. What it has found shows which.
        let _ = self.read_undone(locations, incarnation, child.first_scn(), first_scn..last_scn + 1, run, lost.clone());
        if run.stop.load(Relaxed) {
            return Err(Error::stopped());
        }

        let LostList { mut named, count, last_scn: listed_scn } = std::mem::take(&mut *lost.0.lock());
        if count > named.len() {
            named.push(format!("{} more", count - named.len()));
        }
        if listed_scn < last_scn {
            named.push("any that the logs at hand no longer show".to_owned());
        }
        let what = format!(
            "it undid transactions that this capture has delivered. Lost are all with a commit SCN from {first_scn} to \
             {last_scn}: {}",
            named.join(", ")
        );
        Err(diverged(child, &what))
    }

    /// Captures the commits of an incarnation that have these SCNs once more, and stores nothing.
    fn read_undone(
        &self,
        locations: &Locations,
        incarnation: usize,
        end_scn: Scn,
        commits: Range<Scn>,
        run: &Run,
        sink: Lost,
    ) -> Result<()> {
        let (complete_scn, origin) = self.beginning(end_scn)?;
        let state = State::at(&origin);
        let facts = self.history.facts(complete_scn);
        let as_of = state.restart.commit.scn.saturating_sub(1).max(facts.scn);
        let dictionary = self.history.as_of(as_of)?;
        let mut later = self.history.after(as_of)?;
        later.retain(|version| matches!(version, Later::Delta(_, scn, _) if *scn < end_scn));

        let mut finder = self.finder_from(locations, &origin, 0)?;
        finder.end_with(incarnation);
        let lineage = finder.lineage().clone();
        let settings = ReaderSettings {
            origin,
            threads: None,
            start_scn: commits.start,
            delivered_scn: 0,
            merged: Vec::new(),
            merged_incarnation: 0,
            follow: false,
            on_identity: Box::new(|_| Ok(())),
        };
        let start = Start { facts, lineage, state, dictionary, later, complete_scn, partial: true, is_durable: false };
        let mut builder = Builder::new(start, run);
        let window = Window { start_scn: commits.start, maximum_scn: Some(commits.end), ..Window::default() };
        let mut output = Output::new(Box::new(sink), "", POSITION_WIDTH, window);
        let reader = LogReader::new(finder, settings);
        let ended = run_stages(1, reader, builder.preparer(), &mut builder, &mut output, &mut Unsupervised, &run.stop);
        output.flush().and(ended)
    }
}

fn diverged(child: &Incarnation, what: &str) -> Error {
    let Incarnation { resetlogs_id, resetlogs_scn, .. } = child;
    let cause = format!("a RESETLOGS at SCN {resetlogs_scn} began the incarnation {resetlogs_id}, and {what}");
    Error::new(Class::FailedPrecondition, Reason::NewIncarnation, cause).remedy(format!(
        "Create another capture of this source with a start SCN of {resetlogs_scn} or later, and copy the tables again"
    ))
}

/// A sink that keeps only the ids of transactions.
#[derive(Clone, Default)]
struct Lost(Arc<Mutex<LostList>>);

#[derive(Default)]
struct LostList {
    named: Vec<String>,
    count: usize,
    last_scn: Scn,
}

impl Sink for Lost {
    fn write(&mut self, chunk: &mut Chunk) -> Result<()> {
        let lcrs = SubscribeResponse::decode(chunk.run.as_slice()).map_err(|_| Malformed)?.lcrs;
        let mut list = self.0.lock();
        for commit in lcrs.iter().filter(|lcr| matches!(lcr.kind, Some(Kind::Commit(_)))) {
            if list.named.len() < MAX_NAMED_TRANSACTIONS {
                list.named.push(format!("{} at SCN {}", commit.transaction_id, commit.commit_scn));
            }
            list.count += 1;
            list.last_scn = commit.commit_scn;
        }
        Ok(())
    }

    fn discard_unsealed(&mut self) -> Result<()> {
        Ok(())
    }
}

struct Unsupervised;

impl Supervisor for Unsupervised {
    fn between_batches(&mut self, _: &mut dyn Progress, _: &mut Output) -> Result<()> {
        Ok(())
    }
}
