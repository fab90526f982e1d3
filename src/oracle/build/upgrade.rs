//! The definitions that release 0.1.0 sent of what it could not capture.
//!
//! They say that a table or a column has no values, and a subscriber that went on by them would drop those that come
//! now. So a capture from that release sends them again, before the first commit that it has not queued yet.

use super::versions::Versions;
use crate::{
    error::Result,
    lcr::Scn,
    pipeline::Output,
    proto::{TableDefinition, lcr::Kind},
    rules::Catalog,
};

const NEW_TYPES: [&str; 5] = ["JSON", "VECTOR", "XMLTYPE", "LONG", "LONG RAW"];

/// `scn` is that of the commit.
#[cold]
pub fn announce_newly_captured(versions: &Versions, scn: Scn, output: &mut Output) -> Result<()> {
    let catalog: &dyn Catalog = &versions.context.dictionary;
    let rules = versions.context.rules_at(Some(scn));
    let prepared_scn = scn.saturating_sub(1);
    for table in catalog.tables().filter(|table| has_changed(table)) {
        let plan = rules.plan(&table);
        if plan.captures() {
            output.announce(prepared_scn, Kind::Table(TableDefinition { prepared_scn, ..plan.definition(&table) }))?;
        }
    }
    Ok(())
}

fn has_changed(table: &TableDefinition) -> bool {
    let mut captured = table.columns.iter().filter(|column| column.unsupported_reason.is_empty());
    let has_new_type = captured.any(|column| NEW_TYPES.contains(&column.type_name.as_str()));
    table.unsupported_reason.is_empty() && (table.index_organized || has_new_type)
}
