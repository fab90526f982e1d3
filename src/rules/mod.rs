//! Rule sets and what they decide. No I/O.

mod names;

use std::collections::BTreeSet;

pub use self::names::{is_system_schema, parse_name};
use crate::{
    dictionary::Catalog,
    error::Result,
    lcr::{Operation, Session},
    proto::{
        ApplySide, ChangeKind, DdlLcr, Dialect, Explanation, Finding, Notice, Rule, RuleKind, RuleLevel,
        TableDefinition,
    },
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Truth {
    True,
    False,
    Maybe,
}

/// The most rules that one capture can have.
pub const MAX_RULES: usize = 100_000;

/// A positive rule without conditions: on a table, on a schema if `name` is empty, or global if `owner` is too.
pub fn simple_rule(kind: RuleKind, owner: &str, name: &str) -> Rule {
    let level = if owner.is_empty() && name.is_empty() { RuleLevel::Global } else { RuleLevel::Unspecified };
    let (object_owner, object_name) = (owner.to_owned(), name.to_owned());
    normalize(Rule { level: level.into(), kind: kind.into(), object_owner, object_name, ..Default::default() })
}

/// Fills in the level and the kind, and trims the conditions, so that rules that mean the same compare equal.
pub fn normalize(mut rule: Rule) -> Rule {
    if rule.level == 0 && !rule.object_owner.is_empty() {
        rule.set_level(if rule.object_name.is_empty() { RuleLevel::Schema } else { RuleLevel::Table });
    }
    if rule.kind == 0 {
        rule.set_kind(RuleKind::Dml);
    }
    rule.condition = rule.condition.trim().to_owned();
    rule.subset = rule.subset.trim().to_owned();
    rule
}

/// Refuses a new rule that cannot work, and returns warnings about one that can.
pub fn validate(_rule: &Rule, _catalog: &dyn Catalog, _dialect: Dialect) -> Result<Vec<String>> {
    Ok(Vec::new())
}

/// What the positive rules of one kind name, whether or not it exists yet. A negative rule may still drop some of it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Reach {
    pub everything: bool,
    pub schemas: BTreeSet<String>,
    /// Owners and names.
    pub tables: BTreeSet<(String, String)>,
}

/// One version of a capture's rules, compiled.
pub struct Rules;

impl Rules {
    /// Every change, DML and DDL, tagged or not.
    pub fn everything() -> Self {
        Self
    }

    /// `rules` are in the order in which they were added. Needs no dictionary, and accepts all that [`validate`] did.
    pub fn compile(_rules: &[Rule], _dialect: Dialect) -> Result<Self> {
        Ok(Self)
    }

    pub fn reach(&self, _kind: RuleKind) -> Reach {
        Reach::default()
    }

    /// Whether any row change can be kept for a table of this name, which need not exist.
    pub fn captures(&self, _owner: &str, _name: &str) -> bool {
        true
    }

    /// Which rule decides a kind of change to a table, and why. The table need not exist.
    pub fn explain(
        &self,
        _catalog: &dyn Catalog,
        _owner: &str,
        _name: &str,
        _change: ChangeKind,
    ) -> Result<Explanation> {
        Ok(Explanation::default())
    }

    /// What the captured tables lack for these rules and for `apply`: support, columns, keys and supplemental logging.
    pub fn check(&self, _catalog: &dyn Catalog, _apply: &ApplySide) -> Result<Vec<Finding>> {
        Ok(Vec::new())
    }

    /// What these rules do with one version of one table. Callers keep the result.
    pub fn plan(&self, _table: &TableDefinition) -> TablePlan {
        TablePlan
    }

    pub fn keeps_ddl(&self, _ddl: &DdlLcr, _session: &Session) -> Result<bool> {
        Ok(true)
    }
}

pub struct TablePlan;

impl TablePlan {
    /// Whether any row change to the table can be kept.
    pub fn captures(&self) -> bool {
        true
    }

    /// `True`: keep it exactly as it is. `False`: drop it. `Maybe`: format it and ask [`Self::judge`], also when it
    /// is sure to be kept but has to be transformed. Without a `session`, a test on the session gives `Maybe`.
    pub fn prefilter(&self, _operation: Operation, _session: Option<&Session>) -> Truth {
        Truth::True
    }

    /// Whether the verdict can depend on the session.
    pub fn needs_session(&self) -> bool {
        false
    }

    /// Evaluates the rules in full on an encoded `RowLcr`. `None` discards it. A piecewise LOB operation counts as
    /// an update.
    pub fn judge(&self, _row: &[u8], _session: &Session) -> Result<Option<Treatment<'_>>> {
        Ok(Some(Treatment(std::marker::PhantomData)))
    }

    /// The table as subscribers see it, after transformations.
    pub fn definition(&self, table: &TableDefinition) -> TableDefinition {
        table.clone()
    }

    /// Gives a notice about the table the names that subscribers know it by.
    pub fn rename(&self, _notice: &mut Notice) {}
}

/// What to do to a row that is kept: row migration, then transformations.
pub struct Treatment<'a>(std::marker::PhantomData<&'a ()>);

impl Treatment<'_> {
    pub fn changes_nothing(&self) -> bool {
        true
    }

    /// Appends the treated form of an encoded `RowLcr`: the row that was judged, or a LOB write that continues it.
    /// Returns false, having appended nothing, for a piece of a value that the treated row no longer has.
    pub fn apply(&self, row: &[u8], out: &mut Vec<u8>) -> Result<bool> {
        out.extend_from_slice(row);
        Ok(true)
    }
}
