//! `DescribeTables`: the captured tables as the source has them now, through the rules.

use crate::{
    capture::handle::Capture,
    error::Result,
    proto::{SchemaOverview, TableDefinition, TableSchema},
};

/// No `object_ids` stands for all tables.
pub fn describe_tables(capture: &Capture, object_ids: &[u64]) -> Result<(SchemaOverview, Vec<TableSchema>)> {
    let source = capture.source()?;
    let rules = capture.rules()?;
    let described = source.inspector().map_or(Ok(None), |inspector| inspector.describe(&rules, object_ids))?;
    let (overview, tables) = match described {
        Some(described) => described,
        None => {
            let catalog = source.catalog(None)?;
            let wanted: std::collections::HashSet<_> = object_ids.iter().collect();
            let tables = catalog.tables().filter(|table| {
                rules.captures(&table.object_owner, &table.object_name)
                    && (wanted.is_empty() || wanted.contains(&table.object_id))
            });
            let tables = tables
                .map(|table| TableSchema { definition: Some(TableDefinition::clone(&table)), objects: Vec::new() });
            (SchemaOverview::default(), tables.collect())
        }
    };
    let transformed = tables.into_iter().filter_map(|TableSchema { definition, objects }| {
        let table = definition?;
        let plan = rules.plan(&table);
        plan.captures().then(|| TableSchema {
            definition: Some(plan.definition(&table)),
            objects: plan.schema_objects(&table, objects),
        })
    });
    Ok((overview, transformed.collect()))
}
