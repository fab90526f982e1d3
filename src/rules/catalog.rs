//! A source's dictionary, as rules and administration see it.

use std::sync::Arc;

use crate::proto::{TableDefinition, TableName};

/// One version of a source's dictionary.
///
/// A definition is many times the size of what a source keeps of a table, so nothing lists them all at once.
pub trait Catalog: Send + Sync {
    fn table(&self, owner: &str, name: &str) -> Option<Arc<TableDefinition>>;

    /// Every table outside the database's own schemas, sorted by owner and name.
    fn names(&self) -> Vec<TableName>;

    /// The only schemas that this dictionary describes, or `None` if it describes all.
    fn scope(&self) -> Option<Vec<String>>;
}

impl dyn Catalog + '_ {
    pub fn definition(&self, name: &TableName) -> Option<Arc<TableDefinition>> {
        self.table(&name.object_owner, &name.object_name)
    }

    /// Those of the tables that exist, one at a time.
    pub fn definitions(&self, names: Vec<TableName>) -> impl Iterator<Item = Arc<TableDefinition>> {
        names.into_iter().filter_map(|name| self.definition(&name))
    }

    /// The definitions of [`Catalog::names`].
    pub fn tables(&self) -> impl Iterator<Item = Arc<TableDefinition>> {
        self.definitions(self.names())
    }
}

impl TableName {
    pub(crate) fn new(owner: &str, name: &str) -> Self {
        Self { object_owner: owner.to_owned(), object_name: name.to_owned() }
    }
}
