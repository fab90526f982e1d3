//! Says in words which rule decides a kind of change.

use super::{
    Catalog, Rules,
    condition::{Facts, Outcomes, Variable},
    ddl_facts, names,
    plan::{self, BoundRule, Decision},
    reshape, validate,
};
use crate::{
    error::{Error, Result},
    lcr::{Operation, Session},
    proto::{ChangeKind, Explanation, RuleKind, RuleLevel, Verdict},
};

impl Rules {
    /// Which rule decides a kind of change to a table, and why. The table need not exist.
    pub fn explain(&self, catalog: &dyn Catalog, owner: &str, name: &str, change: ChangeKind) -> Result<Explanation> {
        names::require_name("object_owner", owner)?;
        names::require_name("object_name", name)?;
        let (kind, operation) = match change {
            ChangeKind::Insert => (RuleKind::Dml, Some(Operation::Insert)),
            ChangeKind::Update => (RuleKind::Dml, Some(Operation::Update)),
            ChangeKind::Delete => (RuleKind::Dml, Some(Operation::Delete)),
            ChangeKind::Ddl => (RuleKind::Ddl, None),
            ChangeKind::Unspecified => return Err(Error::invalid("the kind of change is missing")),
        };
        let table = catalog.table(owner, name);
        let mut rules = self.bind(kind, owner, name, table.as_deref());
        rules.sort_by_key(|rule| !rule.source().negative);

        let untagged = Session::default();
        let tests_session = rules.iter().flat_map(|rule| &rule.compiled.condition).any(|test| test.needs_session());
        let session = (!tests_session).then_some(&untagged);
        let facts = operation
            .map_or(ddl_facts(owner, name, session), |operation| Facts::of_row_change(owner, name, operation, session));
        let (verdict, decider, mut reason) = match plan::decide(&rules, &facts) {
            Decision::Discard(None) => (Verdict::Discarded, None, self.why_none(&rules, kind, owner)),
            Decision::Discard(Some(rule)) => (Verdict::Discarded, Some(rule), describe(rule, &facts)),
            Decision::Keep(rule, _) => (Verdict::Captured, Some(rule), describe(rule, &facts)),
            Decision::Undecided(rule) | Decision::Torn(rule, _) => {
                (Verdict::Depends, Some(rule), describe(rule, &facts))
            }
        };
        match &table {
            _ if (self.dialect.spec().is_system_schema)(owner) => {}
            None => reason += &format!(". Note that {}", validate::names_nothing(owner, name, catalog)),
            Some(_) if verdict == Verdict::Discarded || kind == RuleKind::Ddl => {}
            Some(table) if !table.unsupported_reason.is_empty() => {
                reason += &format!(". But its changes cannot be captured: {}", table.unsupported_reason);
            }
            Some(table) => {
                if let Some(fault) = decider.and_then(|rule| validate::fault(rule, table)) {
                    reason += &format!(". But the rule does not fit the table: {}", fault.cause());
                }
            }
        }
        Ok(Explanation {
            change: change.into(),
            verdict: verdict.into(),
            rule: decider.map(|rule| rule.source().name.clone()).unwrap_or_default(),
            message: reason,
            steps: rules.iter().map(|rule| describe(rule, &facts)).collect(),
        })
    }

    fn why_none(&self, covering: &[BoundRule], kind: RuleKind, owner: &str) -> String {
        let kind_name = if kind == RuleKind::Ddl { "DDL" } else { "DML" };
        if (self.dialect.spec().is_system_schema)(owner) {
            format!("changes in the schema {owner} are never captured")
        } else if covering.iter().any(|rule| !rule.source().negative) {
            "no positive rule matches such a change".to_owned()
        } else if self.dialect.spec().component_schemas.contains(&owner) {
            let product = self.dialect.spec().name;
            format!("the schema {owner} is {product}'s own, and is captured only by a {kind_name} rule that names it")
        } else {
            format!("no positive {kind_name} rule covers the table")
        }
    }
}

fn describe(rule: &BoundRule, facts: &Facts<'_>) -> String {
    let source = rule.source();
    let steps = &rule.compiled.steps;
    let level = match source.level() {
        RuleLevel::Table => "table",
        RuleLevel::Schema => "schema",
        _ => "global",
    };
    let (sign, verb) = if source.negative { ("negative", "drops") } else { ("positive", "keeps") };
    let who = format!("{} ({sign}, {level})", rule.label());
    let outcomes = rule.evaluate(facts, facts.image);
    if !outcomes.may_be_true {
        return format!("{who} never matches such a change");
    }
    let mut text = format!("{who} {verb} it");
    if rule.condition.as_ref().is_some_and(|condition| condition.evaluate(facts) != Outcomes::TRUE) {
        text += &format!(" if {}", source.condition.trim());
    }
    if rule.subset.is_some() {
        text += &format!(" for rows where {}", source.subset.trim());
        if facts.operation == Some(Operation::Update) {
            text += ", as an insert if the row enters that subset and as a delete if it leaves";
        }
    }
    if rule.compiled.untagged_only {
        text += ", unless it is tagged";
    } else if source.include_tagged && rule.compiled.condition.as_ref().is_none_or(|test| !test.names(Variable::Tag)) {
        text += ", tagged or not";
    }
    if !steps.is_empty() {
        let (owner, name) = reshape::table_name(steps, facts.owner, facts.name);
        text += &format!(", and sends it transformed as {owner}.{name}");
    }
    text
}
