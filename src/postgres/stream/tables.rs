//! The dictionary as the decoder has followed it, and its tables as the rules see them.

use std::{collections::BTreeMap, sync::Arc};

use super::{batch::Step, event::Described, transaction::EventLcrs};
use crate::{
    lcr::{self, Operation, Session},
    pipeline::Run,
    postgres::{
        dictionary::Dictionary,
        gap::Gap,
        relation::{Published, Relation},
        stored::Change,
    },
    proto::{NoticeKind, TableDefinition, lcr::Kind},
    rules::{Rules, TablePlan, Truth},
};

pub struct Tables<'a> {
    pub run: &'a Run,
    dictionary: Dictionary,
    /// Those in force at the open transaction's commit.
    rules: Arc<Rules>,
    /// What the open transaction has done to the dictionary.
    change: Change,
    /// Rises whenever the dictionary or the rules change.
    version: u64,
}

impl<'a> Tables<'a> {
    pub fn new(run: &'a Run, dictionary: Dictionary) -> Self {
        let rules = Arc::clone(&run.rules.read_up_to(0)[0].rules);
        Self { run, dictionary, rules, change: Change::default(), version: 0 }
    }

    pub fn dictionary(&self) -> &Dictionary {
        &self.dictionary
    }

    pub fn rules(&self) -> &Rules {
        &self.rules
    }

    pub fn version(&self) -> u64 {
        self.version
    }

    pub fn use_rules(&mut self, rules: &Arc<Rules>) {
        if !Arc::ptr_eq(rules, &self.rules) {
            self.rules = Arc::clone(rules);
            self.version += 1;
        }
    }

    pub fn take_change(&mut self) -> Change {
        std::mem::take(&mut self.change)
    }

    pub fn published(&self, relation: &Relation) -> Published {
        relation.published(&self.run.capture_id)
    }

    /// `None` unless `id` is a table, not a partition, whose rows are captured.
    pub fn captured<'d>(&self, dictionary: &'d Dictionary, id: u32, session: &Session) -> Option<Captured<'d>> {
        let table = dictionary.get(id)?;
        let is_skipped = self.run.tolerance.skips_table(&table.owner, &table.name);
        if table.root != id || is_skipped || !self.rules.captures(&table.owner, &table.name) {
            return None;
        }
        let definition = dictionary.definition(table);
        let plan = self.rules.plan(&definition);
        let drops = |operation: &Operation| plan.prefilter(*operation, Some(session)) == Truth::False;
        let is_hidden = !session.tag.is_empty() && Operation::ALL.iter().all(drops);
        plan.captures().then_some(Captured { table, definition, plan, is_hidden })
    }

    /// The captured table that a relation's rows go by now.
    pub fn captured_root(&self, relation: u32, session: &Session) -> Option<Captured<'_>> {
        self.captured(&self.dictionary, self.dictionary.get(relation)?.root, session)
    }

    /// A notice about the table that a relation's rows go by, whether or not it is captured.
    pub fn notice(&self, relation: u32, kind: NoticeKind, message: &str) -> Kind {
        match self.dictionary.root_of(relation) {
            Some(table) => self.rules.plan(&self.dictionary.definition(table)).notice(kind, message),
            None => lcr::notice(kind, "", "", message),
        }
    }

    pub fn apply(&mut self, dropped: &[u32], tables: &[Described]) {
        for id in dropped {
            self.record(*id, None);
        }
        for table in tables {
            self.record(table.relation.id, Some(table.relation.clone()));
        }
    }

    /// Gives `tables` their publications. A statement describes tables that it has not locked too, and the service may
    /// move one of those before the statement commits. So only what the statement itself moved is taken from it.
    pub fn follow_moves(&mut self, moved: Vec<(u32, Vec<String>)>, tables: &mut [Described]) {
        let mut moved = BTreeMap::from_iter(moved);
        for Described { relation, .. } in tables {
            if let Some(publications) = moved.remove(&relation.id).or_else(|| self.publications_of(relation.id)) {
                relation.publications = publications;
            }
        }
        for (id, publications) in moved {
            if let Some(outdated) = self.dictionary.get(id) {
                self.record(id, Some(Relation { publications, ..outdated.clone() }));
            }
        }
    }

    /// Takes the database's present word for relations, except that publications are followed from the log alone.
    pub fn adopt(&mut self, present: Vec<Relation>) {
        for relation in present {
            let publications = self.publications_of(relation.id).unwrap_or_default();
            self.record(relation.id, Some(Relation { publications, ..relation }));
        }
    }

    fn publications_of(&self, id: u32) -> Option<Vec<String>> {
        Some(self.dictionary.get(id)?.publications.clone())
    }

    fn record(&mut self, id: u32, relation: Option<Relation>) {
        let old = self.dictionary.get(id);
        if old == relation.as_ref() {
            return;
        }
        let has_only_moved = match (old, &relation) {
            (Some(old), Some(new)) => Relation { publications: old.publications.clone(), ..new.clone() } == *old,
            _ => false,
        };
        if !has_only_moved {
            self.change.names.extend(relation.as_ref().or(old).map(ToString::to_string));
        }
        self.change.relations.insert(id, relation.clone());
        match relation {
            Some(relation) => self.dictionary.insert(relation),
            None => self.dictionary.remove(id),
        }
        self.version += 1;
    }
}

/// A captured table in one version of the dictionary.
pub struct Captured<'a> {
    pub table: &'a Relation,
    pub definition: TableDefinition,
    pub plan: TablePlan,
    /// The rules leave this transaction out for its tag. A notice would then go back to where the change came from.
    pub is_hidden: bool,
}

impl Captured<'_> {
    pub fn definition_lcr(&self) -> Kind {
        Kind::Table(self.plan.definition(&self.definition))
    }

    pub fn notify(&self, lcrs: &mut EventLcrs, step: Step, kind: NoticeKind, message: &str) {
        lcrs.add(self.table.id, step, self.plan.notice(kind, message));
    }

    pub fn notify_rewritten(&self, lcrs: &mut EventLcrs, cause: &str) {
        if !self.is_hidden {
            self.notify(lcrs, Step::Rewritten, NoticeKind::TableRewritten, &format!("{cause}. Copy the table again"));
        }
    }

    pub fn gap(&self, leaf: &Relation) -> Gap {
        Gap { table: self.table.clone(), leaf: leaf.clone() }
    }
}
