//! The tables that a capture's rules reach, in the form in which the triggers read it.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::{
    pipeline::Tolerance,
    proto::RuleKind,
    rules::{Reach, Rules},
};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Scope {
    pub dml: Cover,
    ddl: Cover,
    /// Tables that the rules have ceased to capture. Subscribers are owed a notice if they come back.
    pub departed: BTreeSet<u32>,
    /// A table under `dml` that has no replica identity is given REPLICA IDENTITY FULL.
    pub full_identity: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Cover {
    everything: bool,
    schemas: BTreeSet<String>,
    tables: Names,
    /// Tables that a negative rule drops entirely, which the server then need not send.
    excluded: Names,
}

/// The owner and name of every table, by its id.
pub type Tables = BTreeMap<u32, (String, String)>;

/// Tables by schema.
type Names = BTreeMap<String, BTreeSet<String>>;

fn names<'a>(tables: impl Iterator<Item = (&'a String, &'a String)>) -> Names {
    let mut names = Names::new();
    for (owner, name) in tables {
        names.entry(owner.clone()).or_default().insert(name.clone());
    }
    names
}

fn pairs(names: &Names) -> impl Iterator<Item = (&String, &String)> {
    names.iter().flat_map(|(owner, tables)| tables.iter().map(move |name| (owner, name)))
}

impl From<Reach> for Cover {
    fn from(reach: Reach) -> Self {
        let tables = names(reach.tables.iter().map(|(owner, name)| (owner, name)));
        Self { everything: reach.everything, schemas: reach.schemas, tables, excluded: Names::new() }
    }
}

impl Cover {
    pub fn covers(&self, owner: &str, name: &str) -> bool {
        let lists = |names: &Names| names.get(owner).is_some_and(|tables| tables.contains(name));
        (self.everything || self.schemas.contains(owner) || lists(&self.tables)) && !lists(&self.excluded)
    }

    pub fn named_tables(&self) -> impl Iterator<Item = (&String, &String)> {
        pairs(&self.tables)
    }

    fn union(&self, other: &Self) -> Self {
        let excluded = pairs(&self.excluded).chain(pairs(&other.excluded));
        Self {
            everything: self.everything || other.everything,
            schemas: &self.schemas | &other.schemas,
            tables: names(pairs(&self.tables).chain(pairs(&other.tables))),
            excluded: names(excluded.filter(|(owner, name)| !self.covers(owner, name) && !other.covers(owner, name))),
        }
    }
}

impl Scope {
    pub fn of(rules: &Rules, existing: &Tables, tolerance: &Tolerance) -> Self {
        let mut dml = Cover::from(rules.reach(RuleKind::Dml));
        let existing = existing.values().map(|(owner, name)| (owner, name));
        dml.excluded = names(existing.filter(|(owner, name)| dml.covers(owner, name) && !rules.captures(owner, name)));
        Self {
            dml,
            ddl: rules.reach(RuleKind::Ddl).into(),
            departed: BTreeSet::new(),
            full_identity: tolerance.keyless_full_identity,
        }
    }

    /// The ids of the tables whose rows it reaches.
    pub fn captured(&self, existing: &Tables) -> BTreeSet<u32> {
        existing.iter().filter(|(_, (owner, name))| self.dml.covers(owner, name)).map(|(id, _)| *id).collect()
    }

    /// Takes `full_identity` from `other`.
    #[must_use]
    pub fn union(&self, other: &Self) -> Self {
        Self {
            dml: self.dml.union(&other.dml),
            ddl: self.ddl.union(&other.ddl),
            departed: &self.departed | &other.departed,
            full_identity: other.full_identity,
        }
    }
}
