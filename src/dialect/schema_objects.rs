//! The query that describes a PostgreSQL schema, and its rows. The same query reads a source and a destination.

use std::collections::HashMap;

use serde::Deserialize;

use crate::proto::{SchemaObject, SchemaObjectKind, TableName};

/// An array of names, for the expression tree in the column `code`.
pub const UNTRUSTED_FUNCTIONS: &str = include_str!("untrusted_functions.sql");

/// In place of a table's id, for the objects that belong to no one table.
pub const SHARED: u64 = 0;

const SEQUENCE_OPTIONS: &str = "format('INCREMENT %s MINVALUE %s MAXVALUE %s START %s CACHE %s %s', seqincrement, \
    seqmin, seqmax, seqstart, seqcache, CASE WHEN seqcycle THEN 'CYCLE' ELSE 'NO CYCLE' END)";

/// What `format_type` prints. It reads the catalog as it is now, and not in the query's snapshot.
const DROPPED_TYPE: &str = "???";

/// Its parameters are the oids of tables, types and sequences. Each row is one text for [`parse`].
pub fn query() -> String {
    include_str!("schema_objects.sql")
        .replace("{sequence options}", SEQUENCE_OPTIONS)
        .replace("{untrusted functions}", UNTRUSTED_FUNCTIONS)
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Row {
    root: u64,
    kind: String,
    id: u64,
    schema: String,
    name: String,
    parent: Option<(String, String)>,
    definition: String,
    transaction_id: String,
    not_null: bool,
    unique: bool,
    owning_column: String,
    referenced_object_id: u64,
    sql_name: String,
    needed_types: Vec<String>,
    needed_collations: Vec<String>,
    needed_extensions: Vec<(String, String)>,
    untrusted_functions: Vec<String>,
}

/// The objects by their table's oid, or under [`SHARED`]. Fails for an object that was dropped during the query,
/// whose definition is then null, and for one whose type was.
pub fn parse<'a>(rows: impl Iterator<Item = &'a str>) -> serde_json::Result<HashMap<u64, Vec<SchemaObject>>> {
    let table_name = |(object_owner, object_name)| TableName { object_owner, object_name };
    let mut objects: HashMap<_, Vec<_>> = HashMap::new();
    for text in rows {
        let row: Row = serde_json::from_str(text)?;
        if row.needed_types.iter().any(|name| name == DROPPED_TYPE) {
            return Err(serde::de::Error::custom("a type has been dropped"));
        }
        let kind = SchemaObjectKind::from_str_name(&format!("SCHEMA_OBJECT_KIND_{}", row.kind));
        objects.entry(row.root).or_default().push(SchemaObject {
            kind: kind.unwrap_or_default().into(),
            id: row.id,
            schema: row.schema,
            name: row.name,
            parent: row.parent.map(table_name),
            definition: row.definition,
            transaction_id: row.transaction_id,
            not_null: row.not_null,
            unique: row.unique,
            owning_column: row.owning_column,
            referenced_object_id: row.referenced_object_id,
            sql_name: row.sql_name,
            needed_types: row.needed_types,
            needed_collations: row.needed_collations,
            needed_extensions: row.needed_extensions.into_iter().map(table_name).collect(),
            untrusted_functions: row.untrusted_functions,
            transformed: false,
        });
    }
    Ok(objects)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_was_dropped_during_the_query_fails_it() {
        let parses = |row: &str| parse([row].into_iter()).is_ok();
        assert!(parses(r#"{"definition": "public.a", "needed_types": ["public.a"]}"#));
        assert!(!parses(r#"{"definition": "???", "needed_types": ["???"]}"#));
        assert!(!parses(r#"{"definition": null}"#));
    }
}
