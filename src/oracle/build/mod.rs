//! The pipeline's builder: files changes under their transactions, cancels undone ones, and finishes each at its commit.

mod commit;
mod ddl;
mod faults;
mod finish;
mod lob_release;
mod lob_rows;
mod pieces;
mod piecewise;
mod progress;
mod stage;
mod transactions;

use std::{collections::VecDeque, sync::Arc};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use self::{faults::Faults, transactions::Transactions};
use super::{
    checkpoint::{Restart, State},
    context::{Context, ObjectKey, SharedContext},
    dictionary::{Dictionary, Facts, Later, Object},
    lob::LooseLobs,
    logs::{Batch, ThreadStatus},
    prepare::{Event, Filing, Prepared, Preparer, Scope, SessionEvent},
    redo::key::RecordKey,
    row::Formats,
};
use crate::{
    error::Result,
    lcr::Scn,
    pipeline::{self, Output, RuleHistory, RuleVersion, Run, Scratch, Spool, StateWrite},
    rules::Rules,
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

/// Committed transactions that were not given to the output.
#[derive(Clone, Copy, Debug, Default)]
pub struct LeftOut {
    pub before_start: u64,
    pub without_begin: u64,
    pub held_back: u64,
}

pub struct Builder {
    facts: Facts,
    context: Arc<Context>,
    shared: SharedContext,
    history: Arc<RuleHistory>,
    /// The list that the context's versions were taken from.
    versions: Arc<[RuleVersion]>,
    formats: Formats,
    later: VecDeque<Later>,
    preparer: Preparer,

    transactions: Transactions,
    sessions: FxHashMap<(u16, u32), (u16, String)>,
    loose: LooseLobs,
    faults: Faults,
    scratch: Scratch,
    staging: Scratch,

    start_scn: Scn,
    complete_scn: Scn,
    partial: bool,
    is_durable: bool,
    /// The last commit of the checkpoint that this run began with; reading it again changes nothing.
    replayed_commit: RecordKey,
    replayed_scn: Scn,
    last_commit: RecordKey,
    last_commit_time: Option<u32>,
    /// The start of the batch in hand; between batches, of the next one.
    restart: Arc<Restart>,
    source_writes: Vec<StateWrite>,
    threads: Vec<ThreadStatus>,
    waiting_for: Option<String>,
    caught_up: bool,
    /// The sequence at which each thread is read for a capture that starts at the oldest dictionary.
    pub rebuild_sequences: Vec<(u16, u32)>,
    pub left_out: LeftOut,
    transaction_id: String,
}

impl Builder {
    pub fn new(start: Start, run: &Run) -> Self {
        let Start { facts, state, dictionary, later, complete_scn, partial, is_durable } = start;
        let (versions, tolerance) = (run.rules.read_up_to(0), Arc::new(run.tolerance.clone()));
        let context =
            Arc::new(Context { dictionary, rules: Arc::clone(&versions), tolerance, container_id: facts.container_id });
        let shared = Arc::new(Mutex::new(Arc::clone(&context)));
        let mut builder = Self {
            facts,
            context,
            preparer: Preparer::new(Arc::clone(&shared)),
            shared,
            history: Arc::clone(&run.rules),
            versions,
            formats: Formats::default(),
            later: later.into(),
            transactions: Transactions::restore(state.open),
            sessions: state.sessions.into_iter().map(|(session, serial, user)| (session, (serial, user))).collect(),
            loose: LooseLobs::default(),
            faults: Faults::restore(state.orphans),
            scratch: Scratch::new(Arc::clone(&run.budget)),
            staging: Scratch::new(Arc::clone(&run.budget)),
            start_scn: run.start_scn,
            complete_scn,
            partial,
            is_durable,
            replayed_commit: state.last_commit,
            replayed_scn: state.scanned_scn,
            last_commit: state.restart.commit,
            last_commit_time: None,
            restart: Arc::new(state.restart),
            source_writes: Vec::new(),
            threads: Vec::new(),
            waiting_for: None,
            caught_up: false,
            rebuild_sequences: Vec::new(),
            left_out: LeftOut::default(),
            transaction_id: String::new(),
        };
        builder.apply_stored(builder.last_commit);
        builder
    }

    pub fn preparer(&self) -> Preparer {
        self.preparer.clone()
    }

    fn publish(&mut self, dictionary: Dictionary, rules: Arc<[RuleVersion]>) {
        self.formats.sweep(&dictionary);
        let tolerance = Arc::clone(&self.context.tolerance);
        self.context = Arc::new(Context { dictionary, rules, tolerance, container_id: self.facts.container_id });
        *self.shared.lock() = Arc::clone(&self.context);
    }

    /// Takes up a new version of the rules, and lets go of those that no transaction can have any more.
    fn follow_rules(&mut self, high_scn: Scn) {
        let versions = self.history.read_up_to(high_scn);
        let is_same = Arc::ptr_eq(&versions, &self.versions);
        if is_same && self.context.rules.len() == 1 {
            return;
        }
        let oldest_scn = self.transactions.oldest_begin_scn().min(self.restart.scn + 1);
        let live = &versions[RuleVersion::index_at(&versions, oldest_scn)..];
        let is_held = |(a, b): (&RuleVersion, &RuleVersion)| Arc::ptr_eq(&a.rules, &b.rules);
        if live.len() != self.context.rules.len() || !live.iter().zip(self.context.rules.iter()).all(is_held) {
            self.formats.clear();
            self.publish(self.context.dictionary.clone(), live.into());
        }
        self.versions = versions;
    }

    /// Returns early, with the number of ends that it has handled, when the rest has to be prepared again.
    fn handle(&mut self, prepared: &Prepared, ends_done: usize, output: &mut Output) -> Result<Option<usize>> {
        let mut events = prepared.events.iter();
        if let Some(last) = ends_done.checked_sub(1) {
            events.by_ref().filter(|event| matches!(event, Event::End { .. })).nth(last);
        }
        let (mut ends, mut agreed) = (ends_done, Arc::clone(&self.context));
        for event in events {
            match event {
                Event::File(filing) => self.file(prepared, filing, output)?,
                Event::Begin { xid, scn } => {
                    self.transactions.get(*xid)?.begin_scn = Some(*scn);
                    // The checkpoint has the times of those that are read again.
                    if *scn > self.replayed_scn {
                        self.transactions.time_at_next_commit(*xid);
                    }
                }
                Event::Session(session) => self.note_session(prepared, session)?,
                Event::Reverse { slot, target, is_row, scope } => {
                    let Some(transaction) = self.transactions.in_slot(*slot) else { continue };
                    let is_certain = match scope {
                        Scope::Contested(object)
                            if !captures(&self.context, &mut self.formats, *object, transaction.begin_scn) =>
                        {
                            continue;
                        }
                        Scope::Unlisted(_) => false,
                        _ => true,
                    };
                    transaction.reverse(&mut self.scratch, *target, *is_row, is_certain)?;
                }
                Event::LooseLob { id, entry } => {
                    self.loose.add(&mut self.scratch, *id, prepared.slice(entry), &self.restart)?
                }
                Event::Fault(fault) => self.on_fault(fault, &prepared.batch, output)?,
                Event::End { end, key, begin_scn } => {
                    self.end(end, (*key, *begin_scn), &prepared.batch, output)?;
                    ends += 1;
                    if !Arc::ptr_eq(&agreed, &self.context) {
                        if !self.context.agrees_with(&prepared.context, &prepared.objects) {
                            return Ok(Some(ends));
                        }
                        agreed = Arc::clone(&self.context);
                    }
                }
            }
        }
        Ok(None)
    }

    #[inline]
    fn file(&mut self, prepared: &Prepared, filing: &Filing, output: &mut Output) -> Result<()> {
        let transaction = self.transactions.get(filing.xid)?;
        match filing.scope {
            Scope::Captured => {}
            Scope::System => transaction.has_system_changes = true,
            Scope::Contested(object) if captures(&self.context, &mut self.formats, object, transaction.begin_scn) => {}
            Scope::Contested(_) => return Ok(()),
            Scope::Unlisted(object @ (ObjectKey::Object(id) | ObjectKey::Segment(id))) => {
                if !(transaction.is_ddl || transaction.has_system_changes || self.context.dictionary.may_be_new(id)) {
                    transaction.pass_over(object);
                    output.counters.out_of_scope += 1;
                    return Ok(());
                }
            }
        }
        transaction.file(&mut self.scratch, filing.kind, prepared.slice(&filing.entries), &self.context, &self.restart)
    }

    fn note_session(&mut self, prepared: &Prepared, event: &SessionEvent) -> Result<()> {
        let (transaction, charset) = (self.transactions.get(event.xid)?, self.context.dictionary.charset());
        let (user, name) = (prepared.slice(&event.user), prepared.slice(&event.transaction_name));
        let known = self.sessions.entry(event.session).or_default();
        if known.0 != event.serial || (!user.is_empty() && known.1.as_bytes() != user) {
            *known = (event.serial, charset.decode_lossy(user));
        }
        transaction.session.user_name.clone_from(&known.1);
        if !name.is_empty() {
            transaction.session.transaction_name = charset.decode_lossy(name);
        }
        transaction.is_ddl |= event.is_ddl;
        Ok(())
    }

    /// Spills the largest spools first, since they free the most for one write.
    fn keep_to_budget(&mut self) -> Result<()> {
        if !self.scratch.is_over_budget() {
            return Ok(());
        }
        let loose = self.loose.0.values_mut().map(|loose| &mut loose.spool);
        let mut spools: Vec<&mut Spool> =
            self.transactions.spools().chain(loose).filter(|spool| spool.memory() > 0).collect();
        spools.sort_unstable_by_key(|spool| std::cmp::Reverse(spool.memory()));
        // A quarter at a time, so that this is not needed again for every batch.
        let mut wanted = spools.iter().map(|spool| spool.memory()).sum::<usize>() / 4;
        for spool in spools {
            if wanted == 0 && !self.scratch.is_over_budget() {
                break;
            }
            wanted = wanted.saturating_sub(spool.memory());
            self.scratch.spill(spool)?;
        }
        Ok(())
    }
}

impl pipeline::Builder<Prepared> for Builder {
    fn build(&mut self, mut prepared: Prepared, output: &mut Output) -> Result<()> {
        let batch: Arc<Batch> = Arc::clone(&prepared.batch);
        if self.restart.cursor != *batch.start {
            Arc::make_mut(&mut self.restart).cursor = (*batch.start).clone();
        }
        let high_scn = match prepared.failure {
            None if batch.held_back => self.restart.scn,
            None => prepared.high_scn.max(batch.bound.saturating_sub(1)).max(self.restart.scn),
            Some(_) => prepared.high_scn,
        };
        self.follow_rules(high_scn);
        let mut ends_done = (!self.context.agrees_with(&prepared.context, &prepared.objects)).then_some(0);
        if ends_done.is_none() {
            pipeline::add_counters(&mut output.counters, &prepared.counters);
            ends_done = self.handle(&prepared, 0, output)?;
        }
        while let Some(done) = ends_done {
            prepared = self.preparer.prepare_again(&prepared, Arc::clone(&self.context));
            if done == 0 {
                pipeline::add_counters(&mut output.counters, &prepared.counters);
            }
            ends_done = self.handle(&prepared, done, output)?;
        }
        if let Some(failure) = prepared.failure.take() {
            return Err(failure);
        }
        self.keep_to_budget()?;
        output.counters.spilled_bytes = self.scratch.spilled_bytes();
        self.pass_batch(&batch, high_scn, output)
    }
}

fn rules_at(context: &Context, begin_scn: Option<Scn>) -> &Arc<Rules> {
    &context.rules[RuleVersion::index_at(&context.rules, begin_scn.unwrap_or(0))].rules
}

fn captures(context: &Context, formats: &mut Formats, object: ObjectKey, begin_scn: Option<Scn>) -> bool {
    match context.look_up(object) {
        Object::Table(table) | Object::LobSegment(table) | Object::LobIndex(table) => {
            formats.get(table, rules_at(context, begin_scn)).plan.captures()
        }
        _ => false,
    }
}
