//! Rule sets and what they decide. No I/O.

use crate::{
    error::Result,
    lcr::{Operation, Session},
    proto::{DdlLcr, Notice, TableDefinition},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Truth {
    True,
    False,
    Maybe,
}

/// One version of a capture's rules, compiled.
pub struct Rules;

impl Rules {
    /// Every change, DML and DDL, tagged or not.
    pub fn everything() -> Self {
        Self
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
