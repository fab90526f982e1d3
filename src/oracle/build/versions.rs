//! The versions of the dictionary and of the rules that are in force where the builder stands.

use std::{collections::VecDeque, sync::Arc};

use parking_lot::Mutex;

use crate::{
    lcr::Scn,
    oracle::{
        context::{Container, Context, ObjectKey, SharedContext},
        dictionary::{Delta, Dictionary, Facts, History, Later, TableChange},
        lineage::Lineage,
        redo::key::{CommitKey, RecordKey},
        row::Formats,
    },
    pipeline::{RuleHistory, RuleVersion, Run, StateWrite},
};

pub struct Versions {
    pub context: Arc<Context>,
    pub formats: Formats,
    /// Where the preparers find the context.
    shared: SharedContext,
    rule_history: Arc<RuleHistory>,
    /// The list that the context's rules were taken from.
    rule_list: Arc<[RuleVersion]>,
    /// Versions of the dictionary that an earlier run or another capture has stored, and that lie ahead.
    stored: VecDeque<Later>,
    /// What the next checkpoint has to store with it; `None` if this run stores nothing.
    writes: Option<Vec<StateWrite>>,
    pub lineage: Lineage,
}

impl Versions {
    pub fn new(
        facts: &Facts,
        lineage: Lineage,
        dictionary: Dictionary,
        stored: Vec<Later>,
        is_durable: bool,
        run: &Run,
    ) -> Self {
        let rule_list = run.rules.read_up_to(0);
        let context = Arc::new(Context {
            dictionary,
            rules: Arc::clone(&rule_list),
            tolerance: Arc::new(run.tolerance.clone()),
            container: Container { id: facts.container_id, uid: facts.container_uid },
        });
        Self {
            shared: Arc::new(Mutex::new(Arc::clone(&context))),
            context,
            formats: Formats::default(),
            rule_history: Arc::clone(&run.rules),
            rule_list,
            stored: stored.into(),
            writes: is_durable.then(Vec::new),
            lineage,
        }
    }

    pub fn shared(&self) -> SharedContext {
        Arc::clone(&self.shared)
    }

    #[inline]
    pub fn commit_key(&self, commit: RecordKey) -> CommitKey {
        self.lineage.commit_key(commit)
    }

    fn publish(&mut self, dictionary: Dictionary, rules: Arc<[RuleVersion]>) {
        self.formats.sweep(&dictionary);
        let tolerance = Arc::clone(&self.context.tolerance);
        self.context = Arc::new(Context { dictionary, rules, tolerance, ..*self.context });
        *self.shared.lock() = Arc::clone(&self.context);
    }

    /// Takes up a new version of the rules, and drops those that no transaction can have any more. `oldest_scn` gives
    /// the lowest SCN at which an open or a future transaction can have begun.
    pub fn follow_rules(&mut self, high_scn: Scn, oldest_scn: impl FnOnce() -> Scn) {
        let list = self.rule_history.read_up_to(high_scn);
        let held = &self.context.rules;
        if Arc::ptr_eq(&list, &self.rule_list) && held.len() == 1 {
            return;
        }
        let live = &list[RuleVersion::index_at(&list, oldest_scn())..];
        let is_held = |(a, b): (&RuleVersion, &RuleVersion)| Arc::ptr_eq(&a.rules, &b.rules);
        if live.len() != held.len() || !live.iter().zip(held.iter()).all(is_held) {
            self.formats.clear();
            self.publish(self.context.dictionary.clone(), live.into());
        }
        self.rule_list = list;
    }

    /// Whether the rules of a transaction that began at `begin_scn` capture an object's table.
    pub fn captures(&mut self, object: ObjectKey, begin_scn: Option<Scn>) -> bool {
        let table = object.look_up(&self.context.dictionary).owning_table();
        table.is_some_and(|table| self.formats.get(table, self.context.rules_at(begin_scn)).plan.captures())
    }

    /// Applies what a commit changed in the SYS tables.
    pub fn apply(&mut self, delta: &Delta, commit: RecordKey) -> Vec<TableChange> {
        let (dictionary, changes) = self.context.dictionary.apply(delta);
        self.store(History::record(&self.commit_key(commit), commit.scn, delta, &changes));
        self.publish(dictionary, Arc::clone(&self.context.rules));
        changes
    }

    /// Applies the stored versions up to a commit. Returns what that very commit changed, if it is one of them.
    #[inline]
    pub fn apply_stored(&mut self, commit: RecordKey) -> Option<Vec<TableChange>> {
        let mut own = None;
        while let Some(next) = self.stored.front() {
            let commit_key = self.commit_key(commit);
            let dictionary = match next {
                Later::Delta(stored_key, _, delta) if stored_key.as_slice() <= commit_key.as_slice() => {
                    let (dictionary, changes) = self.context.dictionary.apply(delta);
                    own = (*stored_key == commit_key).then_some(changes);
                    dictionary
                }
                Later::Snapshot(snapshot) if snapshot.facts.scn < commit.scn => snapshot.dictionary.clone(),
                _ => break,
            };
            self.stored.pop_front();
            self.publish(dictionary, Arc::clone(&self.context.rules));
        }
        own
    }

    /// The dictionary at an SCN that may lie ahead, as it does while the log is read again after a restart.
    pub fn dictionary_at(&self, scn: Scn) -> Dictionary {
        self.stored.iter().fold(self.context.dictionary.clone(), |dictionary, later| match later {
            Later::Delta(_, commit_scn, delta) if *commit_scn <= scn => dictionary.apply(delta).0,
            Later::Snapshot(snapshot) if snapshot.facts.scn <= scn => snapshot.dictionary.clone(),
            _ => dictionary,
        })
    }

    pub fn is_durable(&self) -> bool {
        self.writes.is_some()
    }

    /// Has a value stored with the next checkpoint.
    pub fn store(&mut self, write: StateWrite) {
        if let Some(writes) = &mut self.writes {
            writes.push(write);
        }
    }

    pub fn take_writes(&mut self) -> Vec<StateWrite> {
        self.writes.as_mut().map(std::mem::take).unwrap_or_default()
    }
}
