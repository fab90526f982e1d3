//! What captured tables lack, for the rules and for the side that applies their changes.

use std::collections::BTreeSet;

use super::{
    Catalog, Rules,
    condition::{Scope, Value},
    logging::{self, Need, finding},
    names,
    plan::{BoundRule, TablePlan, Truth},
    reshape::{self, Step},
    rule, validate,
};
use crate::{
    dialect::quote,
    error::{Class, Error, Reason, Result},
    lcr::Operation,
    proto::{
        ApplySide, ApplyTable, Dialect, Finding, RuleKind, RuleLevel, Severity, TableDefinition, TableName, ValueKind,
    },
};

/// Looking for a similar name reads the whole dictionary, so it is done for the first few only.
const MAX_SUGGESTIONS: usize = 20;

impl Rules {
    /// What the captured tables lack for these rules and for `apply`: support, columns, keys and supplemental logging.
    pub fn check(&self, catalog: &dyn Catalog, apply: &ApplySide) -> Result<Vec<Finding>> {
        let names = catalog.names();
        let mut findings = self.check_names(catalog, &names);
        findings.extend(self.shadows(|_| true));
        let mut described = rustc_hash::FxHashMap::<_, Vec<_>>::default();
        for entry in &apply.tables {
            let owner = &entry.object_owner;
            let name = &entry.object_name;
            let Some(table) = catalog.table(owner, name) else {
                return Err(Error::invalid(validate::names_nothing(owner, name, catalog)).at("apply side"));
            };
            if !self.plan(&table).captures() {
                let message = format!("the apply side describes {owner}.{name}, but no rule captures its rows");
                findings.push(finding(Severity::Warning, Reason::TableNotCaptured, &table, message));
            }
            described.entry((owner, name)).or_default().push(entry);
        }
        for table in catalog.definitions(names) {
            let plan = self.plan(&table);
            if plan.captures() {
                let entries = described.get(&(&table.object_owner, &table.object_name)).map_or(&[][..], Vec::as_slice);
                findings.extend(self.check_table(&table, &plan, apply, entries)?);
            }
        }
        Ok(findings)
    }

    /// Rules that name nothing.
    fn check_names(&self, catalog: &dyn Catalog, tables: &[TableName]) -> Vec<Finding> {
        let positive = || self.rules.iter().map(|rule| &rule.source).filter(|rule| !rule.negative);
        let warning = |reason: Reason, message| Finding {
            severity: Severity::Warning.into(),
            reason: reason.to_string(),
            message,
            ..Default::default()
        };
        if positive().next().is_none() {
            return vec![warning(
                Reason::NoRules,
                "the capture has no positive rule, so it captures nothing".to_owned(),
            )];
        }
        let owners: BTreeSet<&str> = tables.iter().map(|table| table.object_owner.as_str()).collect();
        let idle = positive().filter(|rule| match rule.level() {
            RuleLevel::Table => catalog.table(&rule.object_owner, &rule.object_name).is_none(),
            level => level == RuleLevel::Schema && !owners.contains(&*rule.object_owner),
        });
        let report = |(index, rule): (usize, &crate::proto::Rule)| {
            let object_owner = rule.object_owner.clone();
            let object_name = rule.object_name.clone();
            let cause = match index {
                ..MAX_SUGGESTIONS => validate::names_nothing(&object_owner, &object_name, catalog),
                _ => "it covers no table yet".to_owned(),
            };
            Finding {
                object_owner,
                object_name,
                ..warning(Reason::NoSuchTable, format!("{}: {cause}", rule::label(rule)))
            }
        };
        idle.enumerate().map(report).collect()
    }

    fn check_table(
        &self,
        table: &TableDefinition,
        plan: &TablePlan,
        apply: &ApplySide,
        entries: &[&ApplyTable],
    ) -> Result<Vec<Finding>> {
        let mut findings = unsupported(table);
        if !table.unsupported_reason.is_empty() {
            return Ok(findings);
        }
        findings.extend(check_rules(table, plan));
        let mut needs = vec![Need::of_primary_key(table)];
        for rule in &plan.rules {
            needs.extend(Need::of_rule(rule, self.dialect, table));
            needs.push(transformed_columns(rule, table));
        }
        for entry in entries {
            let place = |error: Error| error.at(format!("apply side, {}", names::of_table(table)));
            needs.extend(apply_needs(entry, self.dialect, table).map_err(place)?);
        }
        if apply.parallel {
            let keys =
                [(Reason::UniqueKeyNotLogged, &table.unique_keys), (Reason::ForeignKeyNotLogged, &table.foreign_keys)];
            for (reason, groups) in keys {
                let purpose = "to order transactions that are applied in parallel";
                needs.extend(groups.iter().filter_map(|group| conditional(reason, purpose, &group.columns)));
            }
        }
        // Inserts are always logged whole.
        if [Operation::Update, Operation::Delete].iter().all(|change| plan.prefilter(*change, None) == Truth::False) {
            return Ok(findings);
        }
        if entries.iter().all(|entry| entry.substitute_key.is_empty()) {
            findings.extend(keyless(self.dialect, table));
        }
        for need in needs {
            let after_import = || need.finding_after_import(self.dialect, table).filter(|_| apply.export_import);
            findings.extend(need.finding(self.dialect, table).or_else(after_import));
            findings.extend(need.lob_finding(table));
        }
        Ok(findings)
    }
}

pub(super) fn unsupported(table: &TableDefinition) -> Vec<Finding> {
    let name = names::of_table(table);
    let consequence = "The capture aborts when it meets such a change, unless it is set to skip what is unsupported";
    if !table.unsupported_reason.is_empty() {
        let message = format!("changes to {name} cannot be captured: {}. {consequence}", table.unsupported_reason);
        return vec![finding(Severity::Error, Reason::UnsupportedTable, table, message)];
    }
    let columns = table.columns.iter().filter(|column| !column.unsupported_reason.is_empty());
    columns
        .map(|column| {
            let (column, reason) = (quote(&column.name), &column.unsupported_reason);
            let message = format!("the values of {column} of {name} cannot be captured: {reason}. {consequence}");
            finding(Severity::Error, Reason::UnsupportedColumn, table, message)
        })
        .collect()
}

pub(super) fn keyless(dialect: Dialect, table: &TableDefinition) -> Option<Finding> {
    (table.primary_key.is_empty() && !logging::has_unconditional_group(table)).then(|| {
        let name = names::of_table(table);
        let message =
            format!("{name} has no primary key and logs no other columns that say which row an update is for");
        let sql = logging::alter_table(&table.object_owner, &table.object_name, dialect.spec().logging.log_all);
        Finding { sql, ..finding(Severity::Warning, Reason::NoKey, table, message) }
    })
}

/// Rules that no longer fit the table, or that get in each other's way.
fn check_rules(table: &TableDefinition, plan: &TablePlan) -> Vec<Finding> {
    let mut findings = Vec::new();
    for rule in &plan.rules {
        let is_table_rule = rule.source().level() == RuleLevel::Table;
        let idle_step = || reshape::require_columns(&rule.compiled.steps, table).err().filter(|_| is_table_rule);
        let fault = validate::fault(rule, table).map(|fault| (Severity::Error, fault));
        if let Some((severity, fault)) = fault.or_else(|| Some((Severity::Warning, idle_step()?))) {
            findings.push(finding(severity, Reason::RuleDoesNotFit, table, fault.at(rule.label()).to_string()));
        }
    }
    let positive = || plan.rules.iter().filter(|rule| rule.source().kind() == RuleKind::Dml && !rule.source().negative);
    let Some(subset) = positive().find(|rule| rule.subset.is_some()) else { return findings };
    let name = names::of_table(table);
    let label = subset.label();
    if let Some(other) = positive().find(|rule| rule.compiled.steps != subset.compiled.steps) {
        let message = format!(
            "{label} and {} transform {name} differently, so the capture aborts if an update moves a row between them",
            other.label(),
        );
        findings.push(finding(Severity::Warning, Reason::SubsetsConflict, table, message));
    }
    findings
}

/// A transformation copes with an absent column, but whoever keeps or renames one by name expects to see it.
fn transformed_columns<'a>(rule: &'a BoundRule, table: &TableDefinition) -> Need<'a> {
    let steps = rule.compiled.steps.iter().filter(|step| !matches!(step, Step::DeleteColumn(_)));
    let is_loggable = |name: &&String| table.columns.iter().any(|column| column.name == **name && !column.lob);
    let columns = steps.flat_map(reshape::named_columns).filter(is_loggable).map(String::as_str);
    let purpose = format!("for every update to carry what {} transforms", rule.label());
    Need { severity: Severity::Warning, ..Need::new(Reason::TransformedColumnsNotLogged, purpose, columns) }
}

/// A single column needs no group: an update that changes it logs its old value.
fn conditional<'a>(reason: Reason, purpose: &str, columns: &'a [String]) -> Option<Need<'a>> {
    let need = Need { always: false, ..Need::new(reason, purpose, columns.iter().map(String::as_str)) };
    (need.columns.len() > 1).then_some(need)
}

fn apply_needs<'a>(entry: &'a ApplyTable, dialect: Dialect, table: &'a TableDefinition) -> Result<Vec<Need<'a>>> {
    let always =
        |reason, purpose, columns: &'a [String]| Need::new(reason, purpose, columns.iter().map(String::as_str));
    let mut needs = vec![
        always(Reason::SubstituteKeyNotLogged, "to find a row by its substitute key", &entry.substitute_key),
        always(Reason::HandlerColumnsNotLogged, "by a handler", &entry.handler_columns),
        always(Reason::RuleColumnsNotLogged, "by the apply side's rules", &entry.rule_columns),
    ];
    let conflicts = || entry.conflict_columns.iter().map(|list| list.columns.as_slice());
    needs.extend(
        conflicts().filter_map(|list| conditional(Reason::ConflictColumnsNotLogged, "to resolve conflicts", list)),
    );
    if let Some(subset) = rule::parse_subset(&entry.subset, dialect)? {
        if let Some(fault) = subset.bind(Scope { dialect, kind: RuleKind::Dml, table: Some(table) }).faults().first() {
            return Err((*fault).clone().at("subset"));
        }
        let is_tested = |name: &str| {
            subset.references.iter().any(|operand| matches!(&operand.value, Value::Column(tested, _) if tested == name))
        };
        let is_wanted =
            |name: &String| entry.destination_columns.is_empty() || entry.destination_columns.contains(name);
        let captured = table.columns.iter().filter(|column| column.kind() != ValueKind::Unspecified);
        let columns = captured.map(|column| &column.name).filter(|name| is_wanted(name) || is_tested(name));
        needs.push(Need::new(
            Reason::SubsetColumnsNotLogged,
            "for the apply side's subset",
            columns.map(String::as_str),
        ));
    }
    let lists = [&entry.substitute_key, &entry.handler_columns, &entry.rule_columns, &entry.destination_columns];
    let known = || table.columns.iter().map(|column| column.name.as_str());
    match lists.into_iter().flatten().chain(conflicts().flatten()).find(|name| known().all(|column| column != *name)) {
        None => Ok(needs),
        Some(name) => {
            let cause = format!("there is no column {}", quote(name));
            Err(Error::new(Class::InvalidArgument, Reason::UnknownColumn, cause).remedy(
                names::nearest(name, known())
                    .map_or("Give its exact name in the source".to_owned(), |name| format!("Try {}", quote(name))),
            ))
        }
    }
}
