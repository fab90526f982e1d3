//! Captured tables whose changes are not all in the log: keyless ones and unlogged ones.

use super::{
    dictionary::Dictionary,
    relation::{self, Relation},
};
use crate::{
    error::{Class, Error, Reason, Result},
    lcr::Operation,
    pgclient::connection::Connection,
    pipeline::Tolerance,
    rules::{Rules, TablePlan, Truth},
};

pub fn needs_identity(plan: &TablePlan) -> bool {
    [Operation::Update, Operation::Delete].iter().any(|operation| plan.prefilter(*operation, None) != Truth::False)
}

/// A captured table, or a partition of one, whose changes are not all in the log.
pub struct Gap {
    pub table: Relation,
    pub leaf: Relation,
}

impl Gap {
    pub fn is_keyless(&self) -> bool {
        !self.leaf.unlogged
    }

    pub fn cause(&self) -> String {
        let Self { table, leaf } = self;
        let what = if leaf.id == table.id { format!("table {table}") } else { format!("partition {leaf} of {table}") };
        match self.is_keyless() {
            true => format!("{what} has no usable replica identity, so its updates and deletes are not captured"),
            false => format!("{what} is unlogged or foreign, so its changes are not captured"),
        }
    }

    /// Whether REPLICA IDENTITY FULL would close it.
    pub fn can_be_full(&self) -> bool {
        self.is_keyless() && !self.leaf.has_virtual_column
    }

    /// `None` if it takes a decision of the user's.
    pub fn sql(&self) -> Option<String> {
        let action = match self.is_keyless() {
            false => "SET LOGGED",
            true if self.can_be_full() => "REPLICA IDENTITY FULL",
            true if self.table.keys.iter().any(|key| key.kind == 'p' && !key.deferrable) => "REPLICA IDENTITY DEFAULT",
            true => return None,
        };
        Some(format!("ALTER TABLE {} {action}", self.leaf.quoted()))
    }

    fn remedy(&self) -> String {
        const VIRTUAL: &str = "PostgreSQL cannot publish all columns of a table with a virtual generated column";
        let Some(sql) = self.sql() else {
            return format!(
                "{VIRTUAL}. Give it a primary key and REPLICA IDENTITY DEFAULT, or make that column a stored one"
            );
        };
        if !self.is_keyless() {
            format!("Run {sql}")
        } else if !self.can_be_full() {
            format!("{VIRTUAL}. Run {sql}")
        } else if self.table.keys.iter().any(|key| key.kind == 'p') {
            format!("A primary key serves only under REPLICA IDENTITY DEFAULT, and not if it is deferrable. Run {sql}")
        } else {
            format!("Give it a primary key, or run {sql}")
        }
    }

    pub fn warning(&self) -> String {
        format!("{}. {}", self.cause(), self.remedy())
    }

    /// For a table that is not captured yet.
    pub fn refusal(&self) -> Error {
        let full = if self.can_be_full() { "; or set keyless_full_identity to have Tailrace do that" } else { "" };
        Error::new(Class::FailedPrecondition, Reason::KeylessTable, self.cause())
            .remedy(format!("{}{full}; or set keyless_inserts_only to capture only its inserts", self.remedy()))
    }

    /// For a table whose changes are already being missed.
    pub fn abort(&self) -> Error {
        let (reason, parameter) = match self.is_keyless() {
            true => (Reason::KeylessTable, "keyless_inserts_only"),
            false => (Reason::UnloggedTable, "skip_unsupported"),
        };
        Error::new(Class::FailedPrecondition, reason, self.cause()).remedy(format!(
            "Set {parameter} to go on with a notice. To capture it in full: {}; then copy it again",
            self.remedy()
        ))
    }
}

pub fn find(connection: &mut Connection, rules: &Rules, tolerance: &Tolerance) -> Result<Vec<Gap>> {
    let has_gap = "NOT r.partitioned AND (r.unlogged OR r.identity IS NULL)";
    let ids = format!("SELECT unnest(ARRAY[r.relid, r.root::oid]) FROM ({}) r WHERE {has_gap}", relation::QUERY);
    let dictionary: Dictionary =
        Relation::load(connection, &format!("r.relid = ANY (ARRAY({ids}))"))?.into_iter().collect();
    let mut gaps = Vec::new();
    for table in dictionary.roots().filter(|table| !tolerance.skips_table(&table.owner, &table.name)) {
        let plan = rules.plan(&dictionary.definition(table));
        let leaves =
            dictionary.leaves(table.id).filter(|leaf| plan.captures() && (leaf.unlogged || needs_identity(&plan)));
        gaps.extend(leaves.map(|leaf| Gap { table: table.clone(), leaf: leaf.clone() }));
    }
    Ok(gaps)
}
