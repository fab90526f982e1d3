//! Which columns have to be logged, whether they are, and the SQL that makes it so.

use super::{
    condition::{Facts, Obstacle},
    names,
    plan::BoundRule,
    row::Image,
};
use crate::{
    dialect::quote,
    error::Reason,
    lcr::Operation,
    proto::{Dialect, Finding, LogGroup, Severity, TableDefinition},
};

pub fn alter_table(owner: &str, name: &str, clause: &str) -> String {
    format!("ALTER TABLE {}.{} {clause};", quote(owner), quote(name))
}

/// Columns whose old values a change has to carry.
pub struct Need<'a> {
    /// The `reason` of its finding.
    pub reason: Reason,
    /// Completes "needed …".
    pub purpose: String,
    pub columns: Vec<&'a str>,
    /// In every update, and not only in one that changes one of them.
    pub always: bool,
    pub severity: Severity,
}

impl<'a> Need<'a> {
    pub fn new(reason: Reason, purpose: impl Into<String>, columns: impl IntoIterator<Item = &'a str>) -> Self {
        let mut seen = rustc_hash::FxHashSet::default();
        let columns = columns.into_iter().filter(|column| seen.insert(*column)).collect();
        Self { reason, purpose: purpose.into(), columns, always: true, severity: Severity::Error }
    }

    pub fn of_primary_key(table: &'a TableDefinition) -> Self {
        Self::new(
            Reason::KeyNotLogged,
            "to find a row by its primary key",
            table.primary_key.iter().map(String::as_str),
        )
    }

    /// What a rule needs in order to be decided, and then to make a migrated insert whole.
    pub fn of_rule(rule: &'a BoundRule, dialect: Dialect, table: &TableDefinition) -> [Self; 2] {
        let logging = &dialect.spec().logging;
        let mut tested = Vec::new();
        for operation in [Operation::Update, Operation::Delete] {
            for obstacle in
                rule.obstacles(&Facts::of_row_change(&table.object_owner, &table.object_name, operation, None))
            {
                let Obstacle::Column(name, image) = obstacle else { continue };
                let is_always_logged = (image == Image::New && logging.has_whole_new_row)
                    || (operation == Operation::Delete && logging.has_whole_deleted_row);
                if !is_always_logged {
                    tested.push(name);
                }
            }
        }
        let whole_row = match &rule.rewrite {
            Some(Ok(rewrite)) if rule.subset.is_some() => rewrite.whole_row.as_slice(),
            _ => &[],
        };
        let into_subset = format!("to turn an update into an insert for the subset of {}", rule.label());
        [
            Self::new(Reason::RuleColumnsNotLogged, format!("to evaluate {}", rule.label()), tested),
            Self::new(Reason::SubsetColumnsNotLogged, into_subset, whole_row.iter().map(String::as_str)),
        ]
    }

    /// What the table's log groups leave out; with `own_groups`, if its database-level ones were gone.
    fn missing(&self, table: &TableDefinition, own_groups: bool) -> Vec<&'a str> {
        let groups = || table.log_groups.iter().filter(|group| !(own_groups && group.database_level));
        let has = |group: &LogGroup, name: &str| group.columns.iter().any(|column| column == name);
        let wanted: Vec<_> = self.columns.iter().copied().filter(|name| !is_lob(table, name)).collect();
        let mut missing = wanted.clone();
        missing.retain(|name| !groups().any(|group| group.always && has(group, name)));
        if self.always || missing.is_empty() {
            return missing;
        }
        // A change to any of them has to bring the others along, so one group must hold them all.
        if groups().any(|group| wanted.iter().all(|name| has(group, name))) { Vec::new() } else { wanted }
    }

    /// `None` if the need is met.
    pub fn finding(&self, dialect: Dialect, table: &TableDefinition) -> Option<Finding> {
        let missing = Some(self.missing(table, false)).filter(|missing| !missing.is_empty())?;
        let logging = &dialect.spec().logging;
        let when = if self.always { logging.always_logged } else { logging.logged_together };
        let message =
            format!("{} does not have {} {when}, as needed {}", names::of_table(table), list(&missing), self.purpose);
        Some(Finding { sql: self.sql(dialect, table, &missing), ..finding(self.severity, self.reason, table, message) })
    }

    /// `None` unless the need is met only by logging that export and import do not carry over.
    pub fn finding_after_import(&self, dialect: Dialect, table: &TableDefinition) -> Option<Finding> {
        let missing = Some(self.missing(table, true)).filter(|missing| !missing.is_empty())?;
        let message = format!(
            "{} logs {}, as needed {}, only by a database-level setting, which export and import do not carry over",
            names::of_table(table),
            list(&missing),
            self.purpose,
        );
        let found = finding(Severity::Warning, Reason::DatabaseLevelLogging, table, message);
        Some(Finding { sql: self.sql(dialect, table, &missing), ..found })
    }

    fn sql(&self, dialect: Dialect, table: &TableDefinition, missing: &[&str]) -> String {
        let logging = &dialect.spec().logging;
        let owner = &table.object_owner;
        let name = &table.object_name;
        match self.reason {
            Reason::KeyNotLogged => alter_table(owner, name, (logging.log_key)(has_unconditional_group(table))),
            Reason::SubsetColumnsNotLogged => alter_table(owner, name, logging.log_all),
            _ => alter_table(owner, name, &(logging.log_columns)(name, missing, self.always)),
        }
    }

    /// No log group can hold a LOB.
    pub fn lob_finding(&self, table: &TableDefinition) -> Option<Finding> {
        let lobs: Vec<_> = self.columns.iter().copied().filter(|name| is_lob(table, name)).collect();
        (!lobs.is_empty()).then(|| {
            let table_name = names::of_table(table);
            let purpose = &self.purpose;
            let message =
                format!("{} of {table_name} is needed {purpose}, but a LOB is logged only when it is set", list(&lobs));
            finding(self.severity, Reason::LobNotLogged, table, message)
        })
    }
}

fn is_lob(table: &TableDefinition, name: &str) -> bool {
    table.columns.iter().any(|column| column.lob && column.name == name)
}

pub fn has_unconditional_group(table: &TableDefinition) -> bool {
    table.log_groups.iter().any(|group| group.always && !group.columns.is_empty())
}

fn list(columns: &[&str]) -> String {
    const SHOWN: usize = 10;
    let shown = columns.iter().take(SHOWN).map(|column| quote(column)).collect::<Vec<_>>().join(", ");
    if columns.len() > SHOWN { format!("{shown} and {} more", columns.len() - SHOWN) } else { shown }
}

pub fn finding(severity: Severity, reason: Reason, table: &TableDefinition, message: String) -> Finding {
    Finding {
        severity: severity.into(),
        reason: reason.to_string(),
        message,
        sql: String::new(),
        object_owner: table.object_owner.clone(),
        object_name: table.object_name.clone(),
    }
}
