//! Pairs the two sides' sorted changes, and counts what agrees.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    change::{Change, Key, NOT_COMPARED, SortedChanges, Xid},
    tables::{ComparedTable, Tables},
};
use crate::{
    error::Result,
    proto::{
        CommandType, CrosscheckCaptureResponse, CrosscheckDifference, CrosscheckedChanges, CrosscheckedValues,
        TableName,
    },
};

/// Stands in the list of types for the ROWIDs of changes.
const ROW_ADDRESS: &str = "row address";
/// These two keep a reply within its size.
const MAX_NAMED_COLUMNS: usize = 20;
const MAX_NAMED_TABLES: usize = 20;

#[derive(Clone, Copy, PartialEq)]
enum Verdict {
    Agreed,
    Different,
    NotCompared,
}

pub struct Comparison<'a> {
    tables: &'a Tables,
    max_differences: usize,
    response: CrosscheckCaptureResponse,
    changes: BTreeMap<(u32, CommandType), CrosscheckedChanges>,
    values: BTreeMap<&'a str, CrosscheckedValues>,
    last_counted: Option<Xid>,
    last_different: Option<Xid>,
}

impl<'a> Comparison<'a> {
    pub fn new(tables: &'a Tables, max_differences: usize) -> Self {
        Self {
            tables,
            max_differences,
            response: CrosscheckCaptureResponse::default(),
            changes: BTreeMap::new(),
            values: BTreeMap::new(),
            last_counted: None,
            last_different: None,
        }
    }

    /// `redefined` names the tables whose rows LogMiner cannot describe by today's dictionary.
    pub fn run(
        mut self,
        mut ours: SortedChanges,
        mut theirs: SortedChanges,
        redefined: &BTreeSet<String>,
    ) -> Result<CrosscheckCaptureResponse> {
        let is_redefined: Vec<_> = self.tables.list.iter().map(|table| redefined.contains(&table.name())).collect();
        let mut undescribed = None;
        let mut with_undescribed = BTreeSet::new();
        while let Some(key) = ours.next_key().into_iter().chain(theirs.next_key()).min() {
            let pair = (ours.take_if(key)?, theirs.take_if(key)?);
            let table = &self.tables.list[key.table as usize];
            if is_redefined[key.table as usize] {
                continue;
            } else if key.command == CommandType::Unspecified {
                // Any of the transaction's changes to the table could be its counterpart.
                undescribed = Some((key.xid, key.table));
                with_undescribed.insert(table.name());
            } else if undescribed != Some((key.xid, key.table)) {
                self.add(key, table, pair.0.as_ref(), pair.1.as_ref());
            }
        }
        self.note("tables that have had DDL since the first SCN", redefined);
        self.note("tables with a name of over 30 characters, which LogMiner ignores", &self.tables.with_long_names);
        self.note("a transaction's changes to these tables, if LogMiner cannot describe one", &with_undescribed);
        self.response.changes = self.changes.into_values().collect();
        self.response.values = self.values.into_values().collect();
        Ok(self.response)
    }

    fn note(&mut self, what: &str, tables: &BTreeSet<String>) {
        let mut names: Vec<_> = tables.iter().take(MAX_NAMED_TABLES).cloned().collect();
        if tables.len() > names.len() {
            names.push(format!("and {} more", tables.len() - names.len()));
        }
        if !names.is_empty() {
            self.response.notes.push(format!("not compared are {what}: {}", names.join(", ")));
        }
    }

    fn add(&mut self, key: Key, table: &'a ComparedTable, ours: Option<&Change>, theirs: Option<&Change>) {
        let columns = ours.zip(theirs).map(|(ours, theirs)| self.differing_columns(table, ours, theirs));
        let name = || Some(TableName::new(&table.definition.object_owner, &table.definition.object_name));
        let counts = self.changes.entry((key.table, key.command)).or_insert_with(|| CrosscheckedChanges {
            table: name(),
            command_type: key.command.into(),
            ..Default::default()
        });
        self.response.transactions += u64::from(self.last_counted.replace(key.xid) != Some(key.xid));
        if columns.as_ref().is_some_and(Vec::is_empty) {
            counts.agreed += 1;
            return;
        }
        counts.different += 1;
        self.response.difference_count += 1;
        self.response.different_transactions += u64::from(self.last_different.replace(key.xid) != Some(key.xid));
        if self.response.differences.len() >= self.max_differences {
            return;
        }
        let Some(located) = ours.or(theirs) else { return };
        self.response.differences.push(CrosscheckDifference {
            transaction_id: key.xid.map(|part| part.to_string()).join("."),
            table: name(),
            command_type: key.command.into(),
            in_tailrace: ours.is_some(),
            in_logminer: theirs.is_some(),
            columns: columns.into_iter().flatten().take(MAX_NAMED_COLUMNS).collect(),
            scn: located.scn,
            thread: located.thread,
            sequence: located.sequence,
            block: located.block,
            offset: located.offset,
            opcodes: Vec::new(),
        });
    }

    /// The sides may list different unchanged columns. One that a side changes has to be on both.
    fn differing_columns(&mut self, table: &'a ComparedTable, ours: &Change, theirs: &Change) -> Vec<String> {
        let mut differing = Vec::new();
        if self.count(ROW_ADDRESS, verdict(ours.row_id, theirs.row_id)) {
            differing.push(ROW_ADDRESS.to_owned());
        }
        for (column, place) in table.definition.columns.iter().zip(0..) {
            let old = [ours, theirs].map(|change| change.old.get(&place).copied());
            if old != [None, None] && self.count(&column.type_name, verdict(old[0], old[1])) {
                differing.push(format!("old {} ({})", column.name, column.type_name));
            }
            if !ours.new.contains_key(&place) && !theirs.new.contains_key(&place) {
                continue;
            }
            let verdict = match (ours.value_after(place), theirs.value_after(place)) {
                (None, _) | (_, None) if ours.changes(place) || theirs.changes(place) => Verdict::Different,
                (ours, theirs) => verdict(ours, theirs),
            };
            if self.count(&column.type_name, verdict) {
                differing.push(format!("new {} ({})", column.name, column.type_name));
            }
        }
        differing
    }

    /// Returns whether it is a difference.
    fn count(&mut self, type_name: &'a str, verdict: Verdict) -> bool {
        let new = || CrosscheckedValues { type_name: type_name.to_owned(), ..Default::default() };
        let counts = self.values.entry(type_name).or_insert_with(new);
        match verdict {
            Verdict::Agreed => counts.agreed += 1,
            Verdict::Different => counts.different += 1,
            Verdict::NotCompared => counts.not_compared += 1,
        }
        verdict == Verdict::Different
    }
}

fn verdict(ours: Option<u64>, theirs: Option<u64>) -> Verdict {
    match ours.zip(theirs) {
        None | Some((NOT_COMPARED, _) | (_, NOT_COMPARED)) => Verdict::NotCompared,
        Some((ours, theirs)) if ours == theirs => Verdict::Agreed,
        Some(_) => Verdict::Different,
    }
}
