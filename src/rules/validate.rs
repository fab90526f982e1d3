//! Checks a new rule against the dictionary.

use std::{collections::BTreeSet, sync::Arc};

use super::{
    Catalog, check,
    condition::{Facts, Obstacle, Variable},
    ddl_facts,
    logging::Need,
    names,
    plan::BoundRule,
    reshape,
    rule::CompiledRule,
};
use crate::{
    dialect::quote,
    error::{Class, Error, Reason, Result},
    lcr::{Operation, Session},
    proto::{Dialect, Finding, Rule, RuleKind, RuleLevel, TableDefinition, TableName},
};

const MAX_WARNINGS: usize = 20;

/// Refuses a new rule that cannot work, and returns warnings about one that can.
pub fn validate(rule: &Rule, catalog: &dyn Catalog, dialect: Dialect) -> Result<Vec<String>> {
    let compiled = Arc::new(CompiledRule::new(rule, dialect)?);
    let rule = &compiled.source;
    if (dialect.spec().is_system_schema)(&rule.object_owner) {
        return Ok(vec![format!("the rule is not needed: changes in {} are never captured", rule.object_owner)]);
    }
    let mut warnings = Vec::from_iter(check_scope(rule, catalog)?);
    let names = covered_tables(rule, catalog, dialect);
    let only_table =
        names.first().filter(|_| rule.level() == RuleLevel::Table).and_then(|name| catalog.definition(name));
    warnings.extend(null_traps(&BoundRule::new(&compiled, dialect, only_table.as_deref())));
    let covers_nothing = match rule.level() {
        RuleLevel::Table => only_table.is_none(),
        RuleLevel::Global => false,
        _ => names.is_empty(),
    };
    if covers_nothing {
        warnings.push(names_nothing(&rule.object_owner, &rule.object_name, catalog));
    }
    let with_rows = if rule.kind() == RuleKind::Dml { names } else { Vec::new() };
    for table in catalog.definitions(with_rows) {
        let findings = check_table(&BoundRule::new(&compiled, dialect, Some(&table)), dialect, &table)?;
        warnings.extend(findings.into_iter().map(|finding| match finding.sql.as_str() {
            "" => finding.message,
            sql => format!("{}. Run: {sql}", finding.message),
        }));
    }
    if warnings.len() > MAX_WARNINGS {
        let more = warnings.len() - MAX_WARNINGS;
        warnings.truncate(MAX_WARNINGS);
        warnings.push(format!("there are {more} more warnings, which `tailrace check` lists"));
    }
    Ok(warnings)
}

fn check_scope(rule: &Rule, catalog: &dyn Catalog) -> Result<Option<String>> {
    let Some(scope) = catalog.scope().filter(|_| !rule.negative) else { return Ok(None) };
    let described = format!("the dictionary describes only the schemas [{}]", scope.join(", "));
    if rule.level() == RuleLevel::Global {
        return Ok(Some(format!("{described}, so a global rule captures nothing outside them")));
    }
    if scope.contains(&rule.object_owner) {
        return Ok(None);
    }
    let load = "load a dictionary snapshot that includes it";
    let remedy = match names::nearest(&rule.object_owner, scope.iter().map(String::as_str)) {
        Some(nearest) => format!("Try {nearest}, or {load}"),
        None => format!("Check the schema's name, or {load}"),
    };
    let cause = format!("{described}, and not {}", rule.object_owner);
    Err(Error::new(Class::FailedPrecondition, Reason::OutsideDictionaryScope, cause).remedy(remedy))
}

/// The table of a table rule may not exist.
fn covered_tables(rule: &Rule, catalog: &dyn Catalog, dialect: Dialect) -> Vec<TableName> {
    if rule.level() == RuleLevel::Table {
        return vec![TableName::new(&rule.object_owner, &rule.object_name)];
    }
    let covers = |owner: &str| match rule.level() {
        RuleLevel::Schema => owner == rule.object_owner,
        _ => !(dialect.spec().is_system_schema)(owner) && !dialect.spec().component_schemas.contains(&owner),
    };
    catalog.names().into_iter().filter(|table| covers(&table.object_owner)).collect()
}

/// Says that a table, or with an empty `name` a schema, is not there, and what may have been meant.
pub(super) fn names_nothing(owner: &str, name: &str, catalog: &dyn Catalog) -> String {
    let tables = catalog.names();
    let owners: BTreeSet<&str> = tables.iter().map(|table| table.object_owner.as_str()).collect();
    let nearest_owner = if owners.contains(owner) { Some(owner) } else { names::nearest(owner, owners) };
    let (missing, nearest) = if name.is_empty() {
        (format!("the schema {owner} has no table yet"), nearest_owner.map(str::to_owned))
    } else {
        let neighbours = tables.iter().filter(|table| Some(&*table.object_owner) == nearest_owner);
        let neighbour = names::nearest(name, neighbours.map(|table| table.object_name.as_str()));
        let namesake = || tables.iter().find(|table| table.object_name.eq_ignore_ascii_case(name));
        let nearest = nearest_owner.zip(neighbour).map(|(owner, name)| format!("{owner}.{name}"));
        let missing = format!("there is no table {owner}.{name} yet");
        (
            missing,
            nearest
                .or_else(|| namesake().and_then(|name| catalog.definition(name)).map(|table| names::of_table(&table))),
        )
    };
    nearest.map_or(missing.clone(), |nearest| format!("{missing}; did you mean {nearest}?"))
}

/// SQL's NULL logic can make a condition drop far more than its author meant.
fn null_traps(rule: &BoundRule) -> Vec<String> {
    let source = rule.source();
    let can_match = |session: Option<&Session>| {
        let facts = |operation| match source.kind() {
            RuleKind::Ddl => ddl_facts(&source.object_owner, &source.object_name, session),
            _ => Facts::of_row_change(&source.object_owner, &source.object_name, operation, session),
        };
        Operation::ALL.map(facts).iter().any(|facts| rule.evaluate(facts, facts.image).may_be_true)
    };
    let names = |variable| rule.compiled.condition.as_ref().is_some_and(|condition| condition.names(variable));
    if names(Variable::ObjectOwner) || names(Variable::ObjectName) {
        return Vec::new();
    }
    if !can_match(None) {
        return vec![
            "the rule can never match. Note that a comparison with NULL is never true: use IS NULL".to_owned(),
        ];
    }
    let other = "\u{1}".to_owned();
    let stranger = Session { user_name: other.clone(), transaction_name: other.clone(), tag: other.into_bytes() };
    let unset = [
        (Variable::UserName, Session { user_name: String::new(), ..stranger.clone() }),
        (Variable::TransactionName, Session { transaction_name: String::new(), ..stranger.clone() }),
        (Variable::Tag, Session { tag: Vec::new(), ..stranger.clone() }),
    ];
    let is_trap = |(variable, session): &(Variable, Session)| {
        !source.negative && names(*variable) && can_match(Some(&stranger)) && !can_match(Some(session))
    };
    let warn = |name| {
        format!(
            "{name} is NULL for a transaction that has none in the log, and the rule does not match those. To keep \
             them, add OR {name} IS NULL, or use a negative rule"
        )
    };
    unset.into_iter().filter(is_trap).map(|(variable, _)| warn(variable.name())).collect()
}

/// The first reason why a rule does not fit a table. In a rule on many tables, a part that `:object_name` keeps from
/// being evaluated does not count.
pub(super) fn fault(rule: &BoundRule, table: &TableDefinition) -> Option<Error> {
    for (what, test) in [("condition", &rule.condition), ("subset", &rule.subset)] {
        let Some(test) = test else { continue };
        let mut obstacles = Vec::new();
        if rule.source().level() == RuleLevel::Table {
            obstacles.extend(test.faults().into_iter().map(Obstacle::Broken));
        }
        for operation in Operation::ALL {
            test.obstacles(
                &Facts::of_row_change(&table.object_owner, &table.object_name, operation, None),
                &mut obstacles,
            );
        }
        if let Some(Obstacle::Broken(fault)) =
            obstacles.into_iter().find(|obstacle| matches!(obstacle, Obstacle::Broken(_)))
        {
            return Some(fault.clone().at(what));
        }
    }
    if let Some(lob) = table.columns.iter().find(|column| column.lob && rule.subset.is_some()) {
        let table = names::of_table(table);
        let lob = quote(&lob.name);
        let cause = format!("{table} cannot have a subset: an update does not log its LOB column {lob}");
        return Some(Error::new(Class::FailedPrecondition, Reason::SubsetOnLobTable, cause).remedy(
            "If rows never move in or out of the subset, use a condition instead; otherwise capture the whole table",
        ));
    }
    rule.rewrite.as_ref()?.as_ref().err().cloned()
}

fn check_table(rule: &BoundRule, dialect: Dialect, table: &TableDefinition) -> Result<Vec<Finding>> {
    let can_match = Operation::ALL.into_iter().any(|operation| {
        let facts = Facts::of_row_change(&table.object_owner, &table.object_name, operation, None);
        rule.evaluate(&facts, facts.image).may_be_true
    });
    if rule.source().level() == RuleLevel::Table {
        reshape::require_columns(&rule.compiled.steps, table)?;
    } else if !can_match {
        return Ok(Vec::new());
    }
    if let Some(fault) = fault(rule, table) {
        return Err(fault);
    }
    let mut findings = Vec::new();
    if !rule.source().negative {
        findings = check::unsupported(table);
        if !table.unsupported_reason.is_empty() {
            return Ok(findings);
        }
        if !dialect.spec().logging.is_read_live {
            findings
                .extend(Need::of_primary_key(table).finding(dialect, table).or_else(|| check::keyless(dialect, table)));
        }
    }
    for need in Need::of_rule(rule, dialect, table) {
        match need.finding(dialect, table) {
            // A dictionary from a snapshot may be older than the log group, so only a live one is proof.
            Some(finding) if dialect.spec().logging.is_read_live => {
                return Err(Error::new(Class::FailedPrecondition, Reason::ReplicaIdentityTooNarrow, finding.message)
                    .remedy(format!("Run `{}` first", finding.sql)));
            }
            finding => findings.extend(finding.into_iter().chain(need.lob_finding(table))),
        }
    }
    Ok(findings)
}
