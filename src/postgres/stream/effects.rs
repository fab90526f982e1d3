//! What an event that changes the dictionary means to subscribers: new definitions, notices, or the end of the capture.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::{
    coverage::{Coverage, LeafChange, published_late},
    definitions::{Definitions, Wording},
    event::{Ddl, Placed},
    state::DecoderState,
    tables::{Captured, Tables},
    transaction::{EventLcrs, Transaction},
};
use crate::postgres::{dictionary::Dictionary, relation::Published};

pub struct Effects {
    pub definitions: Definitions,
    pub coverage: Coverage,
}

impl Effects {
    pub fn new(state: &DecoderState) -> Self {
        Self {
            definitions: Definitions { undefined: state.undefined.clone(), rewrites: HashMap::new() },
            coverage: Coverage::new(state.known_keyless.clone(), state.settling.clone()),
        }
    }

    /// `before` is the dictionary before the statement, and `tables` has the one after it.
    pub fn of_ddl(
        &mut self,
        ddl: &Ddl,
        wording: &Wording,
        before: &Dictionary,
        tables: &Tables<'_>,
        out: &mut Transaction,
    ) -> EventLcrs {
        let after = tables.dictionary();
        let mut lcrs = EventLcrs::default();
        for id in &ddl.dropped {
            self.definitions.undefined.remove(id);
            self.coverage.forget(*id);
        }

        let described = ddl.tables.iter().map(|table| &table.relation.id);
        let relations = ddl.dropped.iter().chain(&ddl.outdated).chain(described);
        let versions = relations.flat_map(|id| [before.get(*id), after.get(*id)]).flatten();
        let roots: BTreeSet<u32> = versions.map(|relation| relation.root).collect();
        let captured_in = |dictionary| -> BTreeMap<u32, Captured<'_>> {
            roots.iter().filter_map(|id| Some((*id, tables.captured(dictionary, *id, out.session())?))).collect()
        };
        let old_tables = captured_in(before);
        let new_tables = captured_in(after);
        for id in &roots {
            self.definitions.compare(old_tables.get(id), new_tables.get(id), after.get(*id), &mut lcrs);
        }

        for partition in ddl.dropped.iter().filter_map(|id| before.get(*id)).filter(|relation| !relation.partitioned) {
            if let Some(table) = new_tables.get(&partition.root) {
                table.notify_rewritten(&mut lcrs, &format!("partition {partition} was dropped"));
            }
        }
        for table in ddl.outdated.iter().filter_map(|id| new_tables.get(&after.get(*id)?.root)) {
            let cause = "the table was altered by a transaction whose snapshot is older than its last DDL";
            table.notify_rewritten(&mut lcrs, cause);
        }
        for new in ddl.tables.iter().filter(|table| !table.relation.partitioned) {
            let leaf = &new.relation;
            let old = before.get(leaf.id);
            let rewrite = self.definitions.rewrites.remove(&leaf.id).unwrap_or_default();
            if let Some(old) = old
                && old.root != leaf.root
                && !new.empty
                && let Some(table) = new_tables.get(&old.root)
            {
                table.notify_rewritten(&mut lcrs, &format!("partition {leaf} was detached"));
            }
            let Some(table) = new_tables.get(&leaf.root) else { continue };
            let published = tables.published(leaf);
            let is_behind =
                published == Published::Nothing || (published == Published::Inserts && leaf.identity.is_some());
            out.batch.needs_repair |= is_behind && !leaf.unlogged;

            // Its past counts only if its rows were captured under this same table.
            let past = old.filter(|old| old.root == leaf.root).zip(old_tables.get(&leaf.root));
            let cause = match past {
                _ if new.empty || leaf.unlogged || wording.logs_its_rows => None,
                None => Some(format!("{leaf} has come under this name with rows in it")),
                Some((old, _)) if old.unlogged => Some(format!("{leaf} is logged again")),
                Some((old, _)) if tables.published(old) == Published::Nothing && published != Published::Nothing => {
                    Some(published_late(leaf))
                }
                Some((_, earlier)) => wording.change_of_values(rewrite, earlier.table, table.table).map(str::to_owned),
            };
            if let Some(cause) = cause {
                table.notify_rewritten(&mut lcrs, &cause);
            }
            self.coverage.follow(&LeafChange { table, old: past.map(|(old, _)| old), new }, tables, &mut lcrs, out);
        }
        lcrs
    }

    /// The relations may have been placed for another capture, whose event still brings their definitions.
    pub fn of_placing(
        &mut self,
        placed: &Placed,
        before: &Dictionary,
        tables: &Tables<'_>,
        out: &mut Transaction,
    ) -> EventLcrs {
        let mut lcrs = EventLcrs::default();
        let is_ours = placed.capture == tables.run.capture_id;
        if is_ours && placed.settling {
            self.coverage.begin_settling(placed);
        }
        for new in &placed.tables {
            let Some(table) = tables.captured_root(new.relation.id, out.session()) else { continue };
            let earlier = tables.captured(before, new.relation.root, out.session());
            self.definitions.compare(earlier.as_ref(), Some(&table), Some(table.table), &mut lcrs);
            let change = LeafChange { table: &table, old: before.get(new.relation.id), new };
            if is_ours {
                self.coverage.follow_placing(placed, &change, tables, &mut lcrs, out);
            } else {
                self.coverage.follow(&change, tables, &mut lcrs, out);
            }
        }
        lcrs
    }
}
