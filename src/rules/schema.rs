//! What transformations do to the schema objects of a table.

use std::collections::{HashMap, HashSet};

use super::{
    reshape::{self, Step},
    row::Image,
};
use crate::{
    dialect::{lexer::Token, quote},
    proto::{SchemaObject, SchemaObjectKind as Kind, TableDefinition},
};

/// Partitions and sequences move to another schema with their table. SQL that names a changed column is withheld.
pub fn objects(steps: &[Step], table: &TableDefinition, mut objects: Vec<SchemaObject>) -> Vec<SchemaObject> {
    let traced = |name: &str| reshape::trace(steps, Image::New, name).map(str::to_owned);
    let columns = objects.iter().filter(|object| object.kind() == Kind::Column).map(|column| column.name.clone());
    let changed: HashSet<_> = columns.filter(|name| traced(name).as_ref() != Some(name)).collect();
    let (new_schema, _) = reshape::table_name(steps, &table.object_owner, &table.object_name);
    let is_moved = |schema: &str| schema == table.object_owner && schema != new_schema;
    let syntax = &table.dialect().spec().syntax;

    let mut sequences = HashMap::new();
    objects.retain_mut(|object| {
        let column = match object.kind() {
            Kind::Column | Kind::Default | Kind::Identity | Kind::Generated => Some(&mut object.name),
            Kind::Sequence => Some(&mut object.owning_column),
            _ => None,
        };
        if let Some(column) = column {
            let Some(name) = traced(column) else { return false };
            *column = name;
        }
        if let Some(parent) = object.parent.as_mut().filter(|parent| is_moved(&parent.object_owner)) {
            new_schema.clone_into(&mut parent.object_owner);
        }
        if is_moved(&object.schema) {
            new_schema.clone_into(&mut object.schema);
        }
        match object.kind() {
            Kind::Sequence | Kind::Identity if is_moved(&table.object_owner) => {
                let bare = syntax.tokens(&object.sql_name).last().map_or("", |token| token.text);
                let moved = format!("{}.{bare}", quote(new_schema));
                object.definition = object.definition.replacen(&object.sql_name, &moved, 1);
                sequences.insert(regclass(&object.sql_name), regclass(&moved));
                object.sql_name = moved;
            }
            Kind::Generated | Kind::PartitionKey | Kind::Constraint | Kind::Index => {
                let is_changed = |token: Token<'_>| changed.contains(token.unquoted().as_deref().unwrap_or(token.text));
                let names_changed_column = syntax.tokens(&object.definition).any(is_changed);
                object.transformed = names_changed_column;
                if object.transformed {
                    object.definition.clear();
                }
            }
            _ => {}
        }
        true
    });
    for default in objects.iter_mut().filter(|object| object.kind() == Kind::Default) {
        let tokens = syntax.tokens(&default.definition);
        let moved: Vec<_> = tokens.filter_map(|it| Some((it.start..it.end(), sequences.get(it.text)?))).collect();
        for (place, name) in moved.into_iter().rev() {
            default.definition.replace_range(place, name);
        }
    }
    objects
}

/// A sequence's name as a default spells it.
fn regclass(sql_name: &str) -> String {
    format!("'{}'", sql_name.replace('\'', "''"))
}
