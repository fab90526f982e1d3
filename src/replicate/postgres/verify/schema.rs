//! Compares the inventories of the two schemas.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::{Sides, get, names, progress::Until, service::Inspection};
use crate::{
    error::Result,
    pgclient::inventory,
    proto::{InspectSourceRequest, InventoryItem},
    replicate::postgres::names::TableName,
};

/// How often the schemas are compared while DDL keeps changing the source's.
const MOST_ATTEMPTS: u32 = 3;

/// What apply never creates. A destination can have good reasons to lack it.
const OPTIONAL_KINDS: [&str; 12] = [
    "view",
    "materialized view",
    "function",
    "trigger",
    "rule",
    "policy",
    "row security",
    "grant",
    "owner",
    "extension",
    "domain",
    "sequence",
];
/// What is not worth a note where only the destination has it.
const UNREMARKABLE_KINDS: [&str; 4] = ["table", "grant", "owner", UNLOGGED];
const UNLOGGED: &str = "unlogged";
/// What makes the destination refuse a row that the source would take.
const RESTRICTING_KINDS: [&str; 3] = ["constraint", "not null", "generation"];
/// What is the same thing under another name.
const NAMELESS_KINDS: [&str; 2] = ["constraint", "index"];
/// What says more about a column, and goes by its name.
const COLUMN_KINDS: [&str; 7] = ["domain", "not null", "default", "generation", "identity", "collation", "enum labels"];
const LARGE_OBJECT_CONTENTS: &str = "large object contents";

#[derive(Serialize)]
pub struct SchemaDifference {
    pub message: String,
    /// It is listed, but does not make the two unequal.
    pub is_note: bool,
}

/// Kind, schema, table, and the name or the definition.
type Key = (String, String, String, String);

/// Compares when apply has followed all DDL that the source's inventory shows.
pub async fn compare_settled(sides: &mut Sides<'_>) -> Result<Vec<SchemaDifference>> {
    let request = InspectSourceRequest { schema: true, large_object_contents: true, ..Default::default() };
    let mut source = sides.service.inspect(request.clone()).await?;
    let mut attempts = 1;
    loop {
        // The SCN of an inspection is taken before its inventory.
        let scn = sides.service.inspect(InspectSourceRequest::default()).await?.activity.scn;
        sides.wait_for_apply(scn, Until::Settled).await?;
        let differences = compare(sides, &source).await?;
        if differences.iter().all(|difference| difference.is_note) || attempts == MOST_ATTEMPTS {
            return Ok(differences);
        }
        let later = sides.service.inspect(request.clone()).await?;
        if index(&later.objects) == index(&source.objects) {
            return Ok(differences);
        }
        source = later;
        attempts += 1;
    }
}

pub async fn compare(sides: &mut Sides<'_>, source: &Inspection) -> Result<Vec<SchemaDifference>> {
    let database = &mut sides.database;
    let mut rows = database.query(inventory::OBJECTS, &[]).await?;
    let mut wanted = source.objects.clone();
    let mut notes = Vec::new();
    if wanted.iter().any(|item| item.kind == LARGE_OBJECT_CONTENTS) {
        let may_read = database.query(inventory::MAY_READ_LARGE_OBJECTS, &[]).await?;
        if may_read.iter().any(|row| get(row, 0).unwrap_or(false)) {
            rows.extend(database.query(inventory::LARGE_OBJECT_CONTENTS, &[]).await?);
        } else {
            wanted.retain(|item| item.kind != LARGE_OBJECT_CONTENTS);
            notes.push("large object contents are not compared: the user may not read pg_largeobject".to_owned());
        }
    }
    let mut found = Vec::new();
    for row in &rows {
        found.push(InventoryItem {
            kind: get(row, 0)?,
            object_owner: get(row, 1)?,
            table: get(row, 2)?,
            name: get(row, 3)?,
            definition: get(row, 4)?,
        });
    }
    for row in sides.stored("statement, reason", "unfollowed", "true").await? {
        notes.push(format!("apply did not follow {} ({})", get::<&str>(&row, 0)?, get::<&str>(&row, 1)?));
    }
    names::translate(source.activity.dialect(), &sides.namesakes, &mut wanted, &found);
    let mut differences = differences(&wanted, &found);
    differences.extend(notes.into_iter().map(|message| SchemaDifference { message, is_note: true }));
    Ok(differences)
}

fn differences(source: &[InventoryItem], destination: &[InventoryItem]) -> Vec<SchemaDifference> {
    let wanted = index(source);
    let found = index(destination);
    let mut differences = Vec::new();
    for (key, item) in &wanted {
        let message = match (found.get(key), &item.definition) {
            _ if item.kind == UNLOGGED => {
                let table = TableName { schema: item.object_owner.clone(), table: item.table.clone() };
                let message = format!("{table} is unlogged in the source, so its changes are not replicated");
                differences.push(SchemaDifference { message, is_note: true });
                continue;
            }
            // What is missing is named once, and not with each of its parts.
            (None, _) if wholes(item).iter().any(|whole| !found.contains_key(whole)) => continue,
            (None, _) => format!("{} is missing{}", label(item), detail(item)),
            (Some(other), Some(definition)) if !is_same(item, other) => {
                format!("{} differs: {definition} in the source, {} here", label(item), other.definition())
            }
            (Some(_), _) => continue,
        };
        differences.push(SchemaDifference { message, is_note: OPTIONAL_KINDS.contains(&item.kind.as_str()) });
    }

    let described: BTreeSet<_> =
        wanted.iter().filter(|(_, item)| item.definition.is_some()).map(|(key, _)| key).collect();
    for (key, item) in &found {
        let is_in_scope = !item.table.is_empty() && wholes(item).iter().all(|whole| described.contains(whole));
        if is_in_scope && !UNREMARKABLE_KINDS.contains(&item.kind.as_str()) && !wanted.contains_key(key) {
            let is_unique_index = item.kind == "index" && item.definition().contains("UNIQUE USING");
            let is_note = !RESTRICTING_KINDS.contains(&item.kind.as_str()) && !is_unique_index;
            let message = format!("{} is not in the source{}", label(item), detail(item));
            differences.push(SchemaDifference { message, is_note });
        }
    }
    differences.sort_by_key(|difference| difference.is_note);
    differences
}

fn index(items: &[InventoryItem]) -> BTreeMap<Key, &InventoryItem> {
    let key = |item: &InventoryItem| {
        let is_nameless = NAMELESS_KINDS.contains(&item.kind.as_str());
        let identity = if is_nameless { normalized(item.definition()) } else { item.name.clone() };
        (item.kind.clone(), item.object_owner.clone(), item.table.clone(), identity)
    };
    items.iter().map(|item| (key(item), item)).collect()
}

/// The table and the column that an item is a part of.
fn wholes(item: &InventoryItem) -> Vec<Key> {
    let key =
        |kind: &str, name: &str| (kind.to_owned(), item.object_owner.clone(), item.table.clone(), name.to_owned());
    let mut wholes = Vec::new();
    if !item.table.is_empty() && item.kind != "table" {
        wholes.push(key("table", ""));
    }
    if COLUMN_KINDS.contains(&item.kind.as_str()) {
        wholes.push(key("column", &item.name));
    }
    wholes
}

fn is_same(item: &InventoryItem, other: &InventoryItem) -> bool {
    normalized(item.definition()) == normalized(other.definition())
}

/// PostgreSQL prints two things otherwise once it has read its own text back, as after pg_dump: the cast of a list of
/// `varchar` moves to its elements, and nested ANDs become one. Other parentheses count.
fn normalized(definition: &str) -> String {
    let has_list = definition.contains("ARRAY[") && definition.contains("::character varying");
    if !has_list && !definition.contains(") AND (") {
        return definition.to_owned();
    }
    definition.replace("::text[]", "").replace("::text", "").replace(['(', ')'], "")
}

fn label(item: &InventoryItem) -> String {
    let InventoryItem { kind, object_owner, table, name, .. } = item;
    let table_name = TableName { schema: object_owner.clone(), table: table.clone() };
    match (table.as_str(), name.as_str()) {
        ("", "") => format!("the set of {kind}"),
        ("", _) => format!("{kind} {object_owner}.{name}"),
        (_, "") if kind != "table" => format!("{kind} of {table_name}"),
        (_, "") => format!("{kind} {table_name}"),
        _ if COLUMN_KINDS.contains(&kind.as_str()) => format!("{kind} of {table_name}.{name}"),
        _ => format!("{kind} {name} of {table_name}"),
    }
}

fn detail(item: &InventoryItem) -> String {
    match item.definition() {
        _ if matches!(item.kind.as_str(), "table" | "view" | "materialized view" | "function") => String::new(),
        "" => String::new(),
        definition => format!(": {definition}"),
    }
}
