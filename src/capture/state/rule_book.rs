//! A capture's rules: those in force, and the earlier versions that open transactions or a restart still need.
//!
//! Each rule is stored once, with the SCNs above which it came and went, so a change writes only what it changes.

use std::{collections::BTreeSet, sync::Arc};

use prost::Message;

use super::records::{self, RULES, RuleRecord, serial_key};
use crate::{
    error::{Class, Error, Reason, Result},
    lcr::Scn,
    pipeline::{RuleHistory, RuleVersion},
    proto::{Dialect, Rule},
    rules::Rules,
    store::{Store, WriteBatch},
};

/// Each version is a compiled copy of all the rules.
const MAX_VERSIONS: usize = 1000;

/// Cheap to clone.
#[derive(Clone)]
pub struct RuleBook {
    capture_id: String,
    /// By `order`.
    current: imbl::OrdMap<u64, Arc<RuleRecord>>,
    order_of: imbl::HashMap<String, u64>,
    retired: imbl::Vector<Arc<RuleRecord>>,
    earlier: Vec<RuleVersion>,
    latest: RuleVersion,
}

/// A new version of the rules, compiled and not yet stored.
pub struct RuleChange {
    pub added: Vec<RuleRecord>,
    pub removed: Vec<Arc<RuleRecord>>,
    pub compiled: Arc<Rules>,
}

impl RuleBook {
    pub fn load(store: &Store, capture_id: &str, dialect: Dialect, needed_scn: Scn) -> Result<Self> {
        let mut all: Vec<RuleRecord> = records::load(store, RULES, capture_id)?;
        all.sort_by_key(|record| record.order);
        let version = |above_scn: Scn| {
            let holds = |record: &&RuleRecord| {
                record.added_above_scn <= above_scn && record.removed_above_scn.is_none_or(|scn| scn > above_scn)
            };
            let rules: Vec<Rule> = all.iter().filter(holds).map(|record| record.rule.clone()).collect();
            Ok::<_, Error>(RuleVersion { above_scn, rules: Arc::new(Rules::compile(&rules, dialect)?) })
        };
        let changes = all.iter().flat_map(|record| [Some(record.added_above_scn), record.removed_above_scn]).flatten();
        let changes: BTreeSet<Scn> = changes.collect();
        let first = changes.range(..needed_scn).next_back().copied().unwrap_or(0);
        let mut earlier = Vec::new();
        let mut latest = version(first)?;
        for &scn in changes.iter().filter(|scn| **scn > first) {
            earlier.push(std::mem::replace(&mut latest, version(scn)?));
        }
        let (current, order_of, retired) = Default::default();
        let mut book = Self { capture_id: capture_id.to_owned(), current, order_of, retired, earlier, latest };
        for record in all {
            book.index(record);
        }
        Ok(book)
    }

    pub fn len(&self) -> usize {
        self.current.len()
    }

    /// Oldest first.
    pub fn records(&self) -> impl Iterator<Item = &Arc<RuleRecord>> {
        self.current.values()
    }

    pub fn named(&self, name: &str) -> Option<&Arc<RuleRecord>> {
        self.current.get(self.order_of.get(name)?)
    }

    pub fn compiled(&self) -> &Arc<Rules> {
        &self.latest.rules
    }

    pub fn history(&self, read_scn: Scn) -> RuleHistory {
        let mut versions = self.earlier.iter().chain([&self.latest]).cloned();
        let first = versions.next().unwrap_or_else(|| self.latest.clone());
        RuleHistory::new(first, versions.collect(), read_scn)
    }

    /// The rules as they would be without `removed` and with `added`, in order.
    pub fn with(&self, added: &[RuleRecord], removed: &[Arc<RuleRecord>]) -> Vec<Rule> {
        let gone: BTreeSet<u64> = removed.iter().map(|record| record.order).collect();
        let kept = self.records().map(|record| &**record).filter(|record| !gone.contains(&record.order));
        let mut records: Vec<&RuleRecord> = kept.chain(added).collect();
        records.sort_by_key(|record| record.order);
        records.into_iter().map(|record| record.rule.clone()).collect()
    }

    /// Makes `change` the version above `above_scn`, which is never below that of the latest.
    pub fn apply(&mut self, change: &RuleChange, above_scn: Scn, batch: &mut WriteBatch) -> Result<()> {
        let replaced = std::mem::replace(&mut self.latest, RuleVersion { above_scn, rules: change.compiled.clone() });
        if replaced.above_scn < above_scn {
            self.earlier.push(replaced);
        }
        if self.earlier.len() >= MAX_VERSIONS {
            let cause = format!("the rules have changed {MAX_VERSIONS} times since the capture's restart point");
            return Err(Error::new(Class::LimitExceeded, Reason::TooManyRuleVersions, cause)
                .remedy("Wait for the oldest open transaction to end, and add many rules in one call"));
        }
        for record in &change.removed {
            self.current.remove(&record.order);
            self.order_of.remove(&record.rule.name);
            if record.added_above_scn == above_scn {
                batch.delete(RULES, serial_key(&self.capture_id, record.serial));
            } else {
                self.store(RuleRecord { removed_above_scn: Some(above_scn), ..RuleRecord::clone(record) }, batch);
            }
        }
        for record in &change.added {
            self.store(RuleRecord { added_above_scn: above_scn, ..record.clone() }, batch);
        }
        Ok(())
    }

    /// Drops the versions that apply to nothing from `scn` on.
    pub fn forget_below(&mut self, scn: Scn, batch: &mut WriteBatch) {
        let superseded = match self.latest.above_scn < scn {
            true => self.earlier.len(),
            false => RuleVersion::index_at(&self.earlier, scn),
        };
        self.earlier.drain(..superseded);
        self.retired.retain(|record| {
            let is_needed = record.removed_above_scn.is_some_and(|removed| removed >= scn);
            if !is_needed {
                batch.delete(RULES, serial_key(&self.capture_id, record.serial));
            }
            is_needed
        });
    }

    /// Lets the rules in force apply to the whole log, for a new epoch.
    pub fn rewind(&mut self, batch: &mut WriteBatch) {
        self.forget_below(Scn::MAX, batch);
        self.latest.above_scn = 0;
        for record in self.current.clone().values().filter(|record| record.added_above_scn != 0) {
            self.store(RuleRecord { added_above_scn: 0, ..RuleRecord::clone(record) }, batch);
        }
    }

    fn store(&mut self, record: RuleRecord, batch: &mut WriteBatch) {
        batch.put(RULES, serial_key(&self.capture_id, record.serial), record.encode_to_vec());
        self.index(record);
    }

    fn index(&mut self, record: RuleRecord) {
        if record.removed_above_scn.is_some() {
            return self.retired.push_back(Arc::new(record));
        }
        self.order_of.insert(record.rule.name.clone(), record.order);
        self.current.insert(record.order, Arc::new(record));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{proto::RuleKind, rules::simple_rule};

    const TABLES: [&str; 4] = ["A", "B", "C", "D"];

    fn captured_at(book: &RuleBook, scn: Scn) -> [bool; 4] {
        let versions = book.history(0).read_up_to(0);
        TABLES.map(|table| versions[RuleVersion::index_at(&versions, scn)].rules.captures("S", table))
    }

    #[test]
    fn a_reloaded_book_has_the_same_rules_at_every_needed_scn() {
        let dir = tempfile::tempdir().unwrap();
        let store = Store::open(dir.path()).unwrap();
        let mut book = RuleBook::load(&store, "id", Dialect::Oracle, 0).unwrap();
        let mut random = fastrand::Rng::with_seed(4);
        let mut read_scn = 0;
        let mut needed_scn = 0;
        // The tables that were captured at each SCN from 1, when it was read.
        let mut wanted = [false; 4];
        let mut captured = Vec::new();
        for serial in 1..60 {
            let index = random.usize(..TABLES.len());
            let rule = Rule { name: TABLES[index].to_owned(), ..simple_rule(RuleKind::Dml, "S", TABLES[index]) };
            let removed: Vec<_> = book.named(&rule.name).cloned().into_iter().collect();
            wanted[index] = removed.is_empty();
            let record = RuleRecord { serial, order: serial, rule, ..Default::default() };
            let added: Vec<_> = wanted[index].then_some(record).into_iter().collect();
            let compiled = Arc::new(Rules::compile(&book.with(&added, &removed), Dialect::Oracle).unwrap());
            let mut batch = WriteBatch::default();
            book.apply(&RuleChange { added, removed, compiled }, read_scn, &mut batch).unwrap();
            read_scn += random.u64(..3);
            captured.resize(read_scn as usize, wanted);
            needed_scn = (needed_scn + random.u64(..2)).min(read_scn + 1);
            book.forget_below(needed_scn, &mut batch);
            store.commit(&batch).unwrap();

            let reloaded = RuleBook::load(&store, "id", Dialect::Oracle, needed_scn).unwrap();
            for scn in needed_scn.max(1)..=read_scn + 1 {
                let expected = captured.get(scn as usize - 1).copied().unwrap_or(wanted);
                assert_eq!((captured_at(&book, scn), captured_at(&reloaded, scn)), (expected, expected), "{scn}");
            }
        }
        let mut batch = WriteBatch::default();
        book.rewind(&mut batch);
        store.commit(&batch).unwrap();
        assert_eq!(captured_at(&RuleBook::load(&store, "id", Dialect::Oracle, 0).unwrap(), 1), wanted);
        assert_eq!(store.keys(RULES, b"").unwrap().len(), book.len());
    }

    #[test]
    fn versions_are_limited_until_old_ones_are_forgotten() {
        let dir = tempfile::tempdir().unwrap();
        let mut book = RuleBook::load(&Store::open(dir.path()).unwrap(), "id", Dialect::Oracle, 0).unwrap();
        let change = RuleChange { added: Vec::new(), removed: Vec::new(), compiled: book.compiled().clone() };
        let mut batch = WriteBatch::default();
        (0..1000).for_each(|scn| book.apply(&change, scn, &mut batch).unwrap());
        assert_eq!(book.clone().apply(&change, 1000, &mut batch).unwrap_err().reason(), Reason::TooManyRuleVersions);
        book.forget_below(2, &mut batch);
        book.apply(&change, 1000, &mut batch).unwrap();
    }
}
