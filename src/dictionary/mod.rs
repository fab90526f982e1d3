//! Table definitions, as rules and administration see them whatever the source. No I/O.

use std::sync::Arc;

use crate::proto::TableDefinition;

/// One version of a source's dictionary.
pub trait Catalog: Send + Sync {
    fn table(&self, owner: &str, name: &str) -> Option<Arc<TableDefinition>>;

    /// Every table outside the database's own schemas, sorted by owner and name.
    fn tables(&self) -> Vec<Arc<TableDefinition>>;

    /// The only schemas that this dictionary describes, or `None` if it describes all.
    fn scope(&self) -> Option<Vec<String>>;
}
