//! Rule sets and what they decide. No I/O.
//!
//! A rule is parsed once ([`Rules::compile`]), and bound once to each version of each table it covers
//! ([`Rules::plan`]). Only the resulting [`TablePlan`] is used for each row.

mod catalog;
mod check;
mod condition;
mod explain;
mod logging;
mod names;
mod plan;
mod reshape;
mod row;
mod rule;
mod schema;
mod shadow;
#[cfg(test)]
mod tests;
mod treatment;
mod validate;

use std::{collections::BTreeSet, sync::Arc};

use rustc_hash::FxHashMap;

pub use self::{
    catalog::Catalog,
    names::parse_name,
    plan::{TablePlan, Truth},
    rule::{normalize, simple_rule},
    treatment::Treatment,
    validate::validate,
};
use self::{
    condition::{Facts, Outcomes},
    plan::BoundRule,
    row::Image,
    rule::CompiledRule,
};
use crate::{
    error::{Class, Error, Reason, Result},
    lcr::Session,
    proto::{DdlLcr, Dialect, Rule, RuleKind, RuleLevel, TableDefinition},
};

/// The most rules that one capture can have.
pub const MAX_RULES: usize = 100_000;

/// What the positive rules of one kind name, whether or not it exists yet. A negative rule may still drop some of it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Reach {
    pub everything: bool,
    pub schemas: BTreeSet<String>,
    /// Owners and names.
    pub tables: BTreeSet<(String, String)>,
}

/// One version of a capture's rules, compiled.
pub struct Rules {
    dialect: Dialect,
    /// Oldest first. The other fields hold places in this list.
    rules: Vec<Arc<CompiledRule>>,
    global: Vec<usize>,
    schemas: FxHashMap<String, SchemaRules>,
}

#[derive(Default)]
struct SchemaRules {
    whole: Vec<usize>,
    tables: FxHashMap<String, Vec<usize>>,
}

impl Rules {
    /// Every change to the users' objects in an Oracle database, DML and DDL, tagged or not.
    pub fn everything() -> Self {
        let rule = |kind| CompiledRule::plain(Rule { include_tagged: true, ..simple_rule(kind, "", "") });
        Self::index(vec![rule(RuleKind::Dml), rule(RuleKind::Ddl)], Dialect::Oracle)
    }

    /// `rules` are in the order in which they were added. Needs no dictionary, and accepts all that [`validate`] did.
    pub fn compile(rules: &[Rule], dialect: Dialect) -> Result<Self> {
        if rules.len() > MAX_RULES {
            let cause = format!("a capture can have at most {MAX_RULES} rules");
            return Err(Error::new(Class::LimitExceeded, Reason::TooManyRules, cause).remedy("Use schema rules"));
        }
        let compile = |rule| CompiledRule::new(rule, dialect).map_err(|error| error.at(rule::label(rule)));
        Ok(Self::index(rules.iter().map(compile).collect::<Result<_>>()?, dialect))
    }

    fn index(rules: Vec<CompiledRule>, dialect: Dialect) -> Self {
        let mut global = Vec::new();
        let mut schemas = FxHashMap::<String, SchemaRules>::default();
        for (place, CompiledRule { source, .. }) in rules.iter().enumerate() {
            if source.level() == RuleLevel::Global {
                global.push(place);
                continue;
            }
            let schema = schemas.entry(source.object_owner.clone()).or_default();
            match source.level() {
                RuleLevel::Table => schema.tables.entry(source.object_name.clone()).or_default().push(place),
                _ => schema.whole.push(place),
            }
        }
        Self { dialect, rules: rules.into_iter().map(Arc::new).collect(), global, schemas }
    }

    pub fn reach(&self, kind: RuleKind) -> Reach {
        let mut reach = Reach::default();
        for rule in self.rules.iter().map(|rule| &rule.source).filter(|rule| !rule.negative && rule.kind() == kind) {
            match rule.level() {
                RuleLevel::Table => drop(reach.tables.insert((rule.object_owner.clone(), rule.object_name.clone()))),
                RuleLevel::Schema => drop(reach.schemas.insert(rule.object_owner.clone())),
                _ => reach.everything = true,
            }
        }
        reach
    }

    /// Whether any row change can be kept for a table of this name, which need not exist.
    pub fn captures(&self, owner: &str, name: &str) -> bool {
        self.plan_by_name(owner, name, None).captures()
    }

    /// What these rules do with one version of one table. Callers keep the result.
    pub fn plan(&self, table: &TableDefinition) -> TablePlan {
        self.plan_by_name(&table.object_owner, &table.object_name, Some(table))
    }

    fn plan_by_name(&self, owner: &str, name: &str, table: Option<&TableDefinition>) -> TablePlan {
        TablePlan::new(self.dialect, owner, name, self.bind(RuleKind::Dml, owner, name, table))
    }

    fn bind(&self, kind: RuleKind, owner: &str, name: &str, table: Option<&TableDefinition>) -> Vec<BoundRule> {
        let is_left_out = table.is_some_and(|table| table.database_owned) && !self.names_table(kind, owner, name);
        let rules = self.covering(kind, owner, name).filter(|_| !is_left_out);
        rules.map(|rule| BoundRule::new(rule, self.dialect, table)).collect()
    }

    /// Whether a positive table rule names a table. One that the database made for its own use needs such a rule.
    pub fn names_table(&self, kind: RuleKind, owner: &str, name: &str) -> bool {
        self.covering(kind, owner, name).any(|rule| rule.source.level() == RuleLevel::Table && !rule.source.negative)
    }

    /// The rules that cover an object: the most specific first, and then the oldest.
    fn covering(&self, kind: RuleKind, owner: &str, name: &str) -> impl Iterator<Item = &Arc<CompiledRule>> {
        let schema = self.schemas.get(owner);
        let table = schema.and_then(|schema| schema.tables.get(name));
        let is_system = (self.dialect.spec().is_system_schema)(owner);
        let is_component = self.dialect.spec().component_schemas.contains(&owner);
        let places = [table, schema.map(|schema| &schema.whole), Some(&self.global)].into_iter().flatten().flatten();
        places.map(|place| &self.rules[*place]).filter(move |rule| {
            let rule = &rule.source;
            let passes_over = is_component && !rule.negative && rule.level() == RuleLevel::Global;
            rule.kind() == kind && !is_system && !passes_over
        })
    }

    /// A rule covers a statement through its object or through that object's base table.
    pub fn keeps_ddl(&self, ddl: &DdlLcr, session: &Session) -> Result<bool> {
        let is_schema = ddl.object_owner.is_empty() && matches!(ddl.object_type.as_str(), "SCHEMA" | "USER");
        let object = if is_schema { (&*ddl.object_name, "") } else { (&*ddl.object_owner, &*ddl.object_name) };
        let base = Some((&*ddl.base_table_owner, &*ddl.base_table_name)).filter(|(owner, _)| !owner.is_empty());
        let objects = || std::iter::once(object).chain(base);
        if objects().any(|(owner, _)| (self.dialect.spec().is_system_schema)(owner)) {
            return Ok(false);
        }
        let user_name = if session.user_name.is_empty() { &ddl.logon_user } else { &session.user_name };
        let session = Session { user_name: user_name.clone(), ..session.clone() };
        let facts = Facts {
            command_type: Some(&ddl.command_type),
            object_type: Some(&ddl.object_type),
            ..ddl_facts(&ddl.object_owner, &ddl.object_name, Some(&session))
        };
        let mut kept = false;
        for rule in objects().flat_map(|(owner, name)| self.bind(RuleKind::Ddl, owner, name, None)) {
            match rule.evaluate(&facts, facts.image) {
                Outcomes::TRUE if rule.source().negative => return Ok(false),
                Outcomes::TRUE => kept = true,
                open if open.is_undecided() => return Err(Error::internal("a DDL rule cannot be decided")),
                _ => {}
            }
        }
        Ok(kept)
    }
}

fn ddl_facts<'a>(owner: &'a str, name: &'a str, session: Option<&'a Session>) -> Facts<'a> {
    Facts { owner, name, command_type: None, object_type: None, session, operation: None, row: None, image: Image::New }
}
