//! The statements that make, rename and drop a schema object. No I/O.

use crate::{
    dialect::quote,
    proto::{Dialect, SchemaObject, SchemaObjectKind as Kind, TableName as ParentName},
    replicate::postgres::names::TableName,
};

/// Identifies an object in the source, whatever its name.
pub type Id = (i32, u64);
/// Identifies an object by name: its kind, its parent's schema and name, and its own.
pub type Key = (i32, [String; 4]);

pub fn id(object: &SchemaObject) -> Id {
    (object.kind, object.id)
}

pub fn key(object: &SchemaObject) -> Key {
    let parent = object.parent.clone().filter(|_| object.kind() != Kind::Partition).unwrap_or_default();
    // A domain and a type cannot have one name.
    let kind = if object.kind() == Kind::Domain { Kind::Type.into() } else { object.kind };
    (kind, [parent.object_owner, parent.object_name, object.schema.clone(), object.name.clone()])
}

pub fn as_parent(object: &SchemaObject) -> ParentName {
    ParentName { object_owner: object.schema.clone(), object_name: object.name.clone() }
}

pub fn is_primary_key(object: &SchemaObject) -> bool {
    object.kind() == Kind::Constraint && object.definition.starts_with("PRIMARY KEY")
}

pub fn is_foreign_key(object: &SchemaObject) -> bool {
    object.referenced_object_id != 0
}

pub fn is_unique(object: &SchemaObject) -> bool {
    object.unique || (object.kind() == Kind::Constraint && object.definition.starts_with("UNIQUE"))
}

pub fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

pub fn qualified(object: &SchemaObject) -> String {
    format!("{}.{}", quote(&object.schema), quote(&object.name))
}

/// The table, partition or type that an object belongs to.
pub fn parent(table: &TableName, object: &SchemaObject) -> String {
    match &object.parent {
        Some(parent) => format!("{}.{}", quote(&parent.object_owner), quote(&parent.object_name)),
        None => table.sql(),
    }
}

/// `tail` is what other objects add to this one's statement: an enum's labels, a partition's own key, or a generated
/// column's type.
pub fn create(table: &TableName, object: &SchemaObject, tail: &str) -> String {
    let parent = parent(table, object);
    let name = quote(&object.name);
    let definition = &object.definition;
    let qualified = qualified(object);
    match object.kind() {
        Kind::Extension => format!("CREATE EXTENSION IF NOT EXISTS {name} SCHEMA {}", quote(&object.schema)),
        Kind::Collation => format!("CREATE COLLATION IF NOT EXISTS {qualified} {definition}"),
        Kind::Type if is_enum(object) => format!("CREATE TYPE {qualified} AS ENUM ({tail})"),
        Kind::Type => format!("CREATE TYPE {qualified} {definition}"),
        Kind::Domain => format!("CREATE DOMAIN {qualified} {definition}"),
        Kind::Label => format!("ALTER TYPE {parent} ADD VALUE IF NOT EXISTS {} {tail}", literal(&object.name)),
        Kind::DomainClause if is_domain_check(object) => {
            format!("ALTER DOMAIN {parent} ADD CONSTRAINT {name} {definition}")
        }
        Kind::DomainClause => format!("ALTER DOMAIN {parent} SET {definition}"),
        Kind::Sequence => format!("CREATE SEQUENCE IF NOT EXISTS {qualified} {definition}"),
        Kind::Column => format!("ALTER TABLE {parent} ALTER {name} TYPE {definition} {tail}"),
        Kind::Default => format!("ALTER TABLE {} ALTER {name} SET DEFAULT {definition}", table.sql()),
        Kind::Identity => format!("ALTER TABLE {parent} ALTER {name} ADD {definition}"),
        Kind::Generated => format!("ALTER TABLE {parent} ADD {name} {tail} GENERATED ALWAYS AS {definition}"),
        Kind::PartitionKey | Kind::Unspecified => format!("CREATE TABLE {parent} (…) PARTITION BY {definition}"),
        Kind::Partition => format!("CREATE TABLE {qualified} PARTITION OF {parent} {definition} {tail}"),
        Kind::Constraint => format!("ALTER TABLE {parent} ADD CONSTRAINT {name} {definition}"),
        Kind::Index => {
            format!("CREATE {}INDEX {name} ON {parent} {definition}", if object.unique { "UNIQUE " } else { "" })
        }
    }
    .trim_end()
    .to_owned()
}

/// A foreign key with the destination's name for the table that it refers to.
pub fn referring_to(foreign_key: &SchemaObject, table: &str) -> SchemaObject {
    let mut tokens = Dialect::Postgresql.spec().syntax.tokens(&foreign_key.definition);
    let start = tokens.find(|token| token.text == "REFERENCES").map_or(0, |token| token.end());
    let (head, rest) = foreign_key.definition.split_at(start);
    let columns = rest.trim_start().strip_prefix(&foreign_key.sql_name);
    let definition =
        columns.map_or_else(|| foreign_key.definition.clone(), |columns| format!("{head} {table}{columns}"));
    SchemaObject { definition, ..foreign_key.clone() }
}

pub fn own_sequence(table: &TableName, sequence: &SchemaObject) -> String {
    format!("ALTER SEQUENCE {} OWNED BY {}.{}", qualified(sequence), table.sql(), quote(&sequence.owning_column))
}

/// `None` for what is never dropped by itself.
pub fn remove(table: &TableName, object: &SchemaObject) -> Option<String> {
    let parent = parent(table, object);
    let name = quote(&object.name);
    Some(match object.kind() {
        Kind::Type | Kind::Domain => format!("DROP TYPE {}", qualified(object)),
        Kind::DomainClause if is_domain_check(object) => format!("ALTER DOMAIN {parent} DROP CONSTRAINT {name}"),
        Kind::DomainClause if object.definition == "NOT NULL" => format!("ALTER DOMAIN {parent} DROP NOT NULL"),
        Kind::DomainClause => format!("ALTER DOMAIN {parent} DROP DEFAULT"),
        Kind::Sequence => format!("DROP SEQUENCE {}", qualified(object)),
        Kind::Default => format!("ALTER TABLE {parent} ALTER {name} DROP DEFAULT"),
        Kind::Identity => format!("ALTER TABLE {parent} ALTER {name} DROP IDENTITY"),
        Kind::Generated => format!("ALTER TABLE {parent} DROP COLUMN {name}"),
        Kind::Partition => format!("DROP TABLE {}", qualified(object)),
        // Only foreign keys can depend on these.
        Kind::Constraint => format!("ALTER TABLE {parent} DROP CONSTRAINT {name} CASCADE"),
        Kind::Index => format!("DROP INDEX {} CASCADE", index(table, object)),
        Kind::Extension | Kind::Collation | Kind::Label | Kind::Column | Kind::PartitionKey | Kind::Unspecified => {
            return None;
        }
    })
}

/// No statements for what has no name of its own.
pub fn rename(table: &TableName, from: &SchemaObject, to: &SchemaObject) -> Vec<String> {
    let parent = parent(table, from);
    let old = quote(&from.name);
    let new = quote(&to.name);
    let command = match from.kind() {
        Kind::Type | Kind::Domain => "TYPE",
        Kind::Collation => "COLLATION",
        Kind::Sequence => "SEQUENCE",
        Kind::Partition => "TABLE",
        Kind::Label => {
            return vec![format!("ALTER TYPE {parent} RENAME VALUE {} TO {}", literal(&from.name), literal(&to.name))];
        }
        Kind::DomainClause => return vec![format!("ALTER DOMAIN {parent} RENAME CONSTRAINT {old} TO {new}")],
        Kind::Constraint => return vec![format!("ALTER TABLE {parent} RENAME CONSTRAINT {old} TO {new}")],
        Kind::Index => return vec![format!("ALTER INDEX {} RENAME TO {new}", index(table, from))],
        _ => return Vec::new(),
    };
    let mut statements = Vec::new();
    if from.name != to.name {
        statements.push(format!("ALTER {command} {} RENAME TO {new}", qualified(from)));
    }
    if from.schema != to.schema {
        statements.push(format!("ALTER {command} {}.{new} SET SCHEMA {}", quote(&from.schema), quote(&to.schema)));
    }
    statements
}

pub fn is_enum(object: &SchemaObject) -> bool {
    object.kind() == Kind::Type && object.definition.starts_with("AS ENUM")
}

fn is_domain_check(clause: &SchemaObject) -> bool {
    clause.definition.starts_with("CHECK")
}

/// An index is in its table's schema.
fn index(table: &TableName, index: &SchemaObject) -> String {
    let schema = index.parent.as_ref().map_or(&table.schema, |parent| &parent.object_owner);
    format!("{}.{}", quote(schema), quote(&index.name))
}
