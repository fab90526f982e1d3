//! Making the destination's tables follow definitions. The source's DDL text is never run.

use super::{
    database::Database,
    failure::refused,
    names::{TableName, column_name, is_reserved_schema},
    target::{Index, Target, is_captured, source_keys},
    types,
    value::{Parameter, Storage, Substitutes},
    vector::is_vector,
};
use crate::{
    dialect::quote,
    error::{Reason, Result},
    proto::{ColumnDefinition, TableDefinition},
    replicate::failure::stop,
};

/// Creates a table without its keys, which are quicker to build after a copy: see [`add_keys`].
pub async fn create(database: &mut Database, definition: &TableDefinition, name: &TableName) -> Result<()> {
    let mut columns = Vec::new();
    for column in definition.columns.iter().filter(|column| is_captured(column)) {
        let type_name = choose_type(database, definition, column).await?;
        columns.push(column_clause(definition, column, &type_name));
    }
    for column in definition.columns.iter().filter(|column| !is_captured(column)) {
        tracing::warn!("{name} is created without column {:?}: {}", column.name, column.unsupported_reason);
    }
    create_schema(database, &name.schema).await?;
    database.define(&format!("CREATE TABLE {} ({})", name.sql(), columns.join(", "))).await
}

pub fn column_clause(definition: &TableDefinition, column: &ColumnDefinition, type_name: &str) -> String {
    format!("{} {type_name}{}", quote(&column_name(definition, &column.name)), not_null(column))
}

/// Adds the primary key if the table has none, and an index for the key that changes carry if that is another.
pub async fn add_keys(database: &mut Database, definition: &TableDefinition) -> Result<()> {
    let target = Target::require(database, definition).await?;
    let own_name = |name: &String| Some(target.columns[target.find(name)?].name.clone());
    for statement in missing_keys(definition, &target.name, own_name, &target.indexes) {
        database.define(&statement).await?;
    }
    Ok(())
}

/// What [`add_keys`] does to a table that [`create`] has made.
pub fn key_statements(definition: &TableDefinition, table: &TableName) -> Vec<String> {
    let own_name = |name: &String| {
        let is_there = definition.columns.iter().any(|column| column.name == *name && is_captured(column));
        is_there.then(|| column_name(definition, name))
    };
    missing_keys(definition, table, own_name, &[])
}

/// `own_name` gives the destination's name for a column, if it has that column.
fn missing_keys(
    definition: &TableDefinition,
    table: &TableName,
    own_name: impl Fn(&String) -> Option<String>,
    indexes: &[Index],
) -> Vec<String> {
    let own_names =
        |key: &Vec<String>| key.iter().map(&own_name).collect::<Option<Vec<_>>>().filter(|key| !key.is_empty());
    let list = |key: &[String]| key.iter().map(|name| quote(name)).collect::<Vec<_>>().join(", ");
    let lacks_primary_key = indexes.iter().all(|index| index.primary_key.is_none());
    let primary_key = own_names(&definition.primary_key).filter(|_| lacks_primary_key);
    let mut indexed = indexes.iter().map(|index| &index.columns).chain(&primary_key);
    let key = source_keys(definition).find_map(own_names).filter(|key| !indexed.any(|other| same_columns(key, other)));
    let primary_key =
        primary_key.iter().map(|key| format!("ALTER TABLE {} ADD PRIMARY KEY ({})", table.sql(), list(key)));
    // Not unique: one statement's rows, applied one by one, may pass through duplicates.
    primary_key.chain(key.map(|key| format!("CREATE INDEX ON {} ({})", table.sql(), list(&key)))).collect()
}

pub async fn drop(database: &mut Database, name: &TableName) -> Result<()> {
    database.forget_prepared();
    database.define(&format!("DROP TABLE IF EXISTS {}", name.sql())).await
}

pub async fn truncate(database: &mut Database, target: &Target) -> Result<()> {
    // TRUNCATE refuses a table that a foreign key refers to, unless one statement names both.
    let command = if target.is_referenced { "DELETE FROM" } else { "TRUNCATE" };
    database.define(&format!("{command} {}", target.only)).await
}

pub async fn rename(database: &mut Database, from: &TableName, to: &TableName) -> Result<()> {
    let mut present = from.clone();
    if from.schema != to.schema {
        create_schema(database, &to.schema).await?;
        database.define(&format!("ALTER TABLE {} SET SCHEMA {}", from.sql(), quote(&to.schema))).await?;
        present.schema.clone_from(&to.schema);
    }
    if from.table != to.table {
        database.define(&format!("ALTER TABLE {} RENAME TO {}", present.sql(), quote(&to.table))).await?;
    }
    database.forget_prepared();
    Ok(())
}

/// Changes the columns and keys of `new`'s table as the source changed them. What is already so is left alone, and so
/// is whatever only the destination has. An `old` without columns means that the earlier shape is not known.
pub async fn alter(
    database: &mut Database,
    (old, new): (&TableDefinition, &TableDefinition),
    substitutes: Substitutes,
) -> Result<()> {
    let pairs = pair_columns(old, new);
    if !old.columns.is_empty() {
        drop_and_rename_columns(database, old, new, &pairs).await?;
    }
    drop_changed_primary_key(database, (old, new), &pairs).await?;
    let target = Target::require(database, new).await?;
    for column in new.columns.iter().filter(|column| is_captured(column)) {
        let earlier = pairs.iter().find(|(_, later)| later.is_some_and(|later| later.name == column.name));
        match (target.find(&column.name), earlier) {
            (Some(place), Some((earlier, _))) => change_column(database, &target, place, new, earlier, column).await?,
            (Some(_), None) => {}
            // Rows that are there already have values in a column that the source could not capture until now.
            (None, None) if !old.columns.is_empty() && !was_uncaptured(old, column) => {
                add_column(database, &target, new, column, substitutes).await?
            }
            (None, _) if target.is_empty(database).await? => {
                add_column(database, &target, new, column, substitutes).await?
            }
            (None, _) => return target.place(&column.name).map(|_| ()),
        }
    }
    database.forget_prepared();
    let keys_changed = !source_keys(old).eq(source_keys(new));
    if keys_changed && !old.columns.is_empty() { add_keys(database, new).await } else { Ok(()) }
}

fn was_uncaptured(old: &TableDefinition, column: &ColumnDefinition) -> bool {
    old.columns.iter().any(|earlier| earlier.name == column.name && !is_captured(earlier))
}

/// As [`alter`], for a change that the destination may have made first: it only adds the new columns that are missing.
pub async fn extend(
    database: &mut Database,
    (old, new): (&TableDefinition, &TableDefinition),
    substitutes: Substitutes,
) -> Result<()> {
    let pairs = pair_columns(old, new);
    let target = Target::require(database, new).await?;
    for column in new.columns.iter().filter(|column| is_captured(column) && target.find(&column.name).is_none()) {
        let is_old = pairs.iter().any(|(_, later)| later.is_some_and(|later| later.name == column.name));
        if is_old || old.columns.is_empty() || was_uncaptured(old, column) {
            target.place(&column.name)?;
        } else {
            add_column(database, &target, new, column, substitutes).await?;
        }
    }
    database.forget_prepared();
    Ok(())
}

/// Whether a column's name has passed to another column.
pub fn reuses_names(old: &TableDefinition, new: &TableDefinition) -> bool {
    pair_columns(old, new).iter().any(|(earlier, later)| {
        later.is_none_or(|later| later.name != earlier.name) && new.columns.iter().any(|it| it.name == earlier.name)
    })
}

/// Each old column with what it has become, if it is still there.
type Pairs<'a> = Vec<(&'a ColumnDefinition, Option<&'a ColumnDefinition>)>;

/// PostgreSQL never reuses a column's number. Oracle closes the gap that a dropped column leaves, but one of its
/// statements cannot give one column's name to another, so there the name decides first.
fn pair_columns<'a>(old: &'a TableDefinition, new: &'a TableDefinition) -> Pairs<'a> {
    let named = |table: &'a TableDefinition, name: &str| table.columns.iter().find(|column| column.name == name);
    let numbered = |id| new.columns.iter().find(|column| column.column_id == id);
    let keeps_numbers = new.dialect().spec().tables.keeps_column_numbers && old.object_id == new.object_id;
    let later = |column: &ColumnDefinition| match column.column_id {
        0 => named(new, &column.name),
        id if keeps_numbers => numbered(id),
        id => named(new, &column.name).or_else(|| numbered(id).filter(|later| named(old, &later.name).is_none())),
    };
    old.columns.iter().filter(|column| is_captured(column)).map(|column| (column, later(column))).collect()
}

async fn drop_and_rename_columns(
    database: &mut Database,
    old: &TableDefinition,
    new: &TableDefinition,
    pairs: &Pairs<'_>,
) -> Result<()> {
    let target = Target::require(database, &TableDefinition { columns: old.columns.clone(), ..new.clone() }).await?;
    let table = target.name.sql();
    let mut renames = Vec::new();
    for (earlier, later) in pairs {
        let Some(present) = target.find(&earlier.name).map(|place| &target.columns[place].quoted) else { continue };
        match later.map(|later| column_name(new, &later.name)) {
            None => database.define(&format!("ALTER TABLE {table} DROP COLUMN {present}")).await?,
            Some(name) if name != column_name(old, &earlier.name) => renames.push((present, quote(&name))),
            Some(_) => {}
        }
    }
    // By way of spare names, since columns may have swapped theirs.
    for (number, (old, _)) in renames.iter().enumerate() {
        database.define(&format!("ALTER TABLE {table} RENAME {old} TO tailrace_renaming_{number}")).await?;
    }
    for (number, (_, new)) in renames.iter().enumerate() {
        database.define(&format!("ALTER TABLE {table} RENAME tailrace_renaming_{number} TO {new}")).await?;
    }
    Ok(())
}

async fn drop_changed_primary_key(
    database: &mut Database,
    (old, new): (&TableDefinition, &TableDefinition),
    pairs: &Pairs<'_>,
) -> Result<()> {
    let renamed = |name: &String| Some(pairs.iter().find(|(old, _)| old.name == *name)?.1?.name.clone());
    let old_key: Option<Vec<_>> = old.primary_key.iter().map(renamed).collect();
    let Some(old_key) = old_key.filter(|old_key| *old_key != new.primary_key) else { return Ok(()) };
    let target = Target::require(database, new).await?;
    let old_key: Vec<_> =
        old_key.iter().filter_map(|name| Some(target.columns[target.find(name)?].name.clone())).collect();
    let mut indexes = target.indexes.iter().filter(|index| same_columns(&old_key, &index.columns));
    let Some(constraint) = indexes.find_map(|index| index.primary_key.as_ref()) else { return Ok(()) };
    database.define(&format!("ALTER TABLE {} DROP CONSTRAINT {}", target.name.sql(), quote(constraint))).await
}

async fn change_column(
    database: &mut Database,
    target: &Target,
    place: usize,
    table: &TableDefinition,
    old: &ColumnDefinition,
    new: &ColumnDefinition,
) -> Result<()> {
    let column = &target.columns[place];
    let alter = format!("ALTER TABLE {} ALTER {}", target.name.sql(), column.quoted);
    let old_type = types::preferred(target.dialect, old);
    // A type that the user chose instead of ours stays.
    if old_type != types::preferred(target.dialect, new) && old_type == column.declared_type {
        let new_type = choose_type(database, table, new).await?;
        // Sources change the kind only of a column without values, or say that the table was rewritten.
        let using =
            if old.kind == new.kind { String::new() } else { format!(" USING {}::text::{new_type}", column.quoted) };
        database.define(&format!("{alter} TYPE {new_type}{using}")).await?;
    }
    if old.not_null && !new.not_null && !table.primary_key.contains(&new.name) {
        database.define(&format!("{alter} DROP NOT NULL")).await?;
    }
    Ok(())
}

async fn add_column(
    database: &mut Database,
    target: &Target,
    table: &TableDefinition,
    column: &ColumnDefinition,
    substitutes: Substitutes,
) -> Result<()> {
    let type_name = choose_type(database, table, column).await?;
    let alter = format!("ALTER TABLE {}", target.name.sql());
    let name = quote(&column_name(table, &column.name));
    let storage = match type_name.as_str() {
        "bytea" => Storage::Bytes,
        "text" => Storage::Text,
        _ => Storage::Parsed,
    };
    let default = column.added_default.as_ref().and_then(|default| default.value.as_ref());
    let default = default.map_or(Ok(Parameter::Null), |value| Parameter::new(value, storage, substitutes))?;
    let literal = default.literal();
    let not_null = not_null(column);
    database.define(&format!("{alter} ADD {name} {type_name} DEFAULT {literal}{not_null}")).await?;
    // It was only for the rows that are already there.
    database.define(&format!("{alter} ALTER {name} DROP DEFAULT")).await
}

async fn choose_type(database: &mut Database, table: &TableDefinition, column: &ColumnDefinition) -> Result<String> {
    const EXISTS: &str = "SELECT to_regtype($1) IS NOT NULL";
    const PGVECTOR: &str = "SELECT extnamespace::regnamespace || '.vector' FROM pg_extension WHERE extname = 'vector'";
    let preferred = types::preferred(table.dialect(), column);
    let name = TableName::of(table);
    if types::loses_digits(column) {
        let digits = types::MOST_FRACTIONAL_DIGITS;
        tracing::warn!("column {:?} of {name} is cut to {digits} fractional digits; as text it keeps all", column.name);
    }
    if is_vector(column)
        && let Some(row) = database.query(PGVECTOR, &[]).await?.pop()
    {
        return row.try_get(0).map_err(refused);
    } else if !table.dialect().spec().tables.has_postgres_types {
        return Ok(preferred);
    }
    let exists = database.query(EXISTS, &[&preferred]).await?.pop().map_or(Ok(false), |row| row.try_get(0));
    if exists.map_err(refused)? {
        return Ok(preferred);
    }
    let general = types::general(column);
    tracing::warn!("column {:?} of {name} is {general}, since the destination has no type {preferred:?}", column.name);
    Ok(general.to_owned())
}

pub async fn create_schema(database: &mut Database, schema: &str) -> Result<()> {
    if is_reserved_schema(schema) {
        let cause = format!("the schema {schema:?} is reserved in the destination");
        return Err(stop(Reason::SchemaReserved, cause).remedy("Rename it with a transformation"));
    }
    // IF NOT EXISTS would need the privilege to create one even where it exists.
    match database.query("SELECT FROM pg_namespace WHERE nspname = $1::text::name", &[&schema]).await?.is_empty() {
        true => database.define(&format!("CREATE SCHEMA {}", quote(schema))).await,
        false => Ok(()),
    }
}

fn not_null(column: &ColumnDefinition) -> &'static str {
    if column.not_null { " NOT NULL" } else { "" }
}

fn same_columns(these: &[String], those: &[String]) -> bool {
    these.len() == those.len() && these.iter().all(|name| those.contains(name))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::proto::{Dialect, ValueKind};

    fn fate(dialect: Dialect, old: &[(&str, u32)], new: &[(&str, u32)]) -> Vec<String> {
        let [old, new] = [old, new].map(|columns| {
            let column = |&(name, column_id): &(&str, u32)| ColumnDefinition {
                name: name.into(),
                column_id,
                kind: ValueKind::Text.into(),
                ..Default::default()
            };
            TableDefinition {
                dialect: dialect.into(),
                columns: columns.iter().map(column).collect(),
                ..Default::default()
            }
        });
        pair_columns(&old, &new).iter().map(|(_, new)| new.map_or("-", |new| &new.name).to_owned()).collect()
    }

    #[test]
    fn a_renumbered_column_is_not_taken_for_a_renamed_one() {
        let old = [("A", 1), ("B", 2), ("C", 3)];
        assert_eq!(fate(Dialect::Oracle, &old, &[("A", 1), ("C", 2)]), ["A", "-", "C"]);
        assert_eq!(fate(Dialect::Oracle, &old, &[("A", 1), ("X", 2), ("C", 3)]), ["A", "X", "C"]);
        assert_eq!(fate(Dialect::Postgresql, &old, &[("B", 1), ("A", 2), ("C", 4)]), ["B", "A", "-"]);
    }
}
