//! Describes captured tables from the live catalog. It runs in a session of ours, so it costs the application's DDL nothing.

use std::collections::HashSet;

use super::{
    dictionary::Dictionary,
    relation::Relation,
    server::{Server, log_end},
};
use crate::{
    dialect::schema_objects::{self, SHARED},
    error::{Class, Error, Reason, Result},
    pgclient::connection::{Connection, Mode},
    proto::{SchemaOverview, TableSchema},
    rules::Rules,
};

/// DDL that commits during the query can make it fail.
const ATTEMPTS: usize = 5;

const OPEN_TRANSACTIONS: &str = "SELECT transactionid FROM pg_locks WHERE locktype = 'transactionid' AND granted";

/// Tables as `r`, sequences that no column owns as `S`, and types as `t`.
const NAMES: &str = "
    SELECT kind, o.oid, nspname, name FROM (
      SELECT CASE relkind WHEN 'S' THEN 'S' ELSE 'r' END, oid, relnamespace, relname FROM pg_class c
      WHERE relpersistence <> 't' AND (relkind IN ('r', 'p') AND NOT relispartition AND {wanted} OR relkind = 'S' AND NOT EXISTS (
        SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = c.oid AND deptype IN ('a', 'i')))
      UNION ALL
      SELECT 't', oid, typnamespace, typname FROM pg_type
      WHERE typtype IN ('d', 'e', 'r') OR typrelid IN (SELECT oid FROM pg_class WHERE relkind = 'c')
    ) o(kind, oid, namespace, name) JOIN pg_namespace n ON n.oid = namespace WHERE o.oid >= 16384";

/// DDL on a table reaches those that inherit from it, without naming them.
const WITH_HEIRS: &str = "oid IN (
    WITH RECURSIVE tree(oid) AS (
      SELECT oid FROM pg_class WHERE oid::int8 = ANY ({ids})
      UNION SELECT inhrelid FROM tree JOIN pg_inherits ON inhparent = tree.oid)
    TABLE tree)";

/// Printing an expression takes a lock on its table for an instant, and we do not queue for one.
const LOCKED: &str = "
    SELECT coalesce(pg_partition_root(relation)::oid, relation) FROM pg_locks
    WHERE mode = 'AccessExclusiveLock' AND locktype = 'relation'
      AND database = (SELECT oid FROM pg_database WHERE datname = current_database())";

/// No `object_ids` stands for all tables.
pub fn describe(server: &Server, rules: &Rules, object_ids: &[u64]) -> Result<(SchemaOverview, Vec<TableSchema>)> {
    let mut connection = server.connect(Mode::Sql)?;
    connection.query("SET lock_timeout = '50ms'")?;
    let mut cause = String::new();
    for _ in 0..ATTEMPTS {
        match attempt(&mut connection, rules, object_ids) {
            Ok(description) => return Ok(description),
            Err(error) => cause = error.cause().to_owned(),
        }
        connection.query("ROLLBACK")?;
    }
    Err(Error::new(Class::Unavailable, Reason::TablesChanging, format!("cannot read the source's schema: {cause}"))
        .remedy("Try again later"))
}

fn attempt(
    connection: &mut Connection,
    rules: &Rules,
    object_ids: &[u64],
) -> Result<(SchemaOverview, Vec<TableSchema>)> {
    // A commit is in the log a moment before other sessions see it, and holds its lock until they do.
    let begin_scn = log_end(connection)?.saturating_sub(1);
    let open_transaction_ids = connection.query(OPEN_TRANSACTIONS)?.iter().map(|row| row.text(0).to_owned()).collect();
    connection.query("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")?;

    let wanted =
        if object_ids.is_empty() { "true".to_owned() } else { WITH_HEIRS.replace("{ids}", &array(object_ids)) };
    let mut tables = Vec::new();
    let mut types = Vec::new();
    let mut sequences = Vec::new();
    for row in connection.query(&NAMES.replace("{wanted}", &wanted))? {
        let list = match row.text(0) {
            "r" => &mut tables,
            "S" => &mut sequences,
            _ => &mut types,
        };
        if rules.captures(row.text(2), row.text(3)) {
            list.push(row.parse::<u64>(1)?);
        }
    }
    let locked = connection.query(LOCKED)?.iter().map(|row| row.parse(0)).collect::<Result<HashSet<u64>>>()?;
    let (locked_object_ids, tables): (Vec<_>, Vec<_>) = tables.into_iter().partition(|id| locked.contains(id));

    let condition = format!("r.root = ANY ({})", array(&tables));
    let dictionary: Dictionary = Relation::load(connection, &condition)?.into_iter().collect();
    let query = schema_objects::query()
        .replace("$1", &array(&tables))
        .replace("$2", &array(&types))
        .replace("$3", &array(&sequences));
    let rows = connection.query(&query)?;
    let mut objects = schema_objects::parse(rows.iter().map(|row| row.text(0)))
        .map_err(|_| Error::internal("an object was dropped while it was being described"))?;
    connection.query("COMMIT")?;

    let overview = SchemaOverview {
        begin_scn,
        end_scn: log_end(connection)?.saturating_sub(1),
        open_transaction_ids,
        objects: objects.remove(&SHARED).unwrap_or_default(),
        locked_object_ids,
    };
    let tables = dictionary.roots().map(|root| TableSchema {
        definition: Some(dictionary.definition(root)),
        objects: objects.remove(&root.id.into()).unwrap_or_default(),
    });
    Ok((overview, tables.collect()))
}

fn array(ids: &[u64]) -> String {
    format!("'{{{}}}'", ids.iter().map(u64::to_string).collect::<Vec<_>>().join(","))
}
