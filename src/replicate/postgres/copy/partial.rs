//! Tables that a copy has begun and not finished, and the indexes that it has set aside until their last row.
//!
//! The record belongs to the table and not to a subscriber, so that `--start-over` does not forget an index.

use crate::{
    error::Result,
    replicate::postgres::{database::Database, failure::refused, target::Target},
};

const CREATE: &str = "
    CREATE TABLE IF NOT EXISTS tailrace_apply.partial_tables (
        table_id regclass PRIMARY KEY, lacks_keys boolean NOT NULL, indexes text[] NOT NULL)";

/// The statements that drop an index and make it again, with `%s` for the table, which may be renamed in between.
/// Only indexes that come back exactly as they were, and that nothing else needs.
const INDEXES: &str = "
    SELECT CASE WHEN k.oid IS NULL THEN format('DROP INDEX %s', x.oid::regclass)
            ELSE format('ALTER TABLE %s DROP CONSTRAINT %I', t.oid::regclass, k.conname) END,
        CASE WHEN k.oid IS NULL
            THEN replace(head, '%', '%%') || '%s'
                || replace(substr(pg_get_indexdef(x.oid), length(head || t.oid::regclass::text) + 1), '%', '%%')
            ELSE 'ALTER TABLE %s '
                || replace(format('ADD CONSTRAINT %I %s', k.conname, pg_get_constraintdef(k.oid)), '%', '%%') END
    FROM pg_index i JOIN pg_class x ON x.oid = i.indexrelid JOIN pg_class t ON t.oid = i.indrelid
        LEFT JOIN pg_constraint k ON k.conindid = x.oid AND k.contype IN ('p', 'u', 'x'),
        format('CREATE %sINDEX %I ON ', CASE WHEN i.indisunique THEN 'UNIQUE ' END, x.relname) head
    WHERE t.oid = $1 AND t.relkind = 'r' AND NOT t.relispartition
        AND pg_has_role(t.relowner, 'USAGE') AND has_schema_privilege(t.relnamespace, 'CREATE')
        AND i.indisvalid AND NOT i.indisreplident AND NOT i.indisclustered
        AND x.reltablespace = 0 AND current_setting('default_tablespace') = ''
        AND (k.oid IS NULL OR x.reloptions IS NULL)
        AND starts_with(pg_get_indexdef(x.oid), head || t.oid::regclass::text || ' ')
        AND obj_description(x.oid, 'pg_class') IS NULL AND obj_description(k.oid, 'pg_constraint') IS NULL
        AND NOT EXISTS (SELECT FROM pg_attribute WHERE attrelid = x.oid AND attstattarget >= 0)
        AND NOT EXISTS (SELECT FROM pg_depend WHERE refclassid = 'pg_class'::regclass AND refobjid = x.oid)
        AND NOT EXISTS (SELECT FROM pg_depend WHERE refclassid = 'pg_constraint'::regclass AND refobjid = k.oid
                                                AND deptype <> 'i')
        AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid IN (x.oid, t.oid)
                                                AND deptype IN ('e', 'x'))
    ORDER BY i.indisprimary DESC, x.oid";

/// Makes the record's table if need be, and forgets tables that have been dropped.
pub async fn prepare(database: &mut Database) -> Result<()> {
    if database.query("SELECT WHERE to_regclass('tailrace_apply.partial_tables') IS NOT NULL", &[]).await?.is_empty() {
        take_turn(database).await?;
        database.define(CREATE).await?;
    }
    let sql = "DELETE FROM tailrace_apply.partial_tables WHERE NOT EXISTS (SELECT FROM pg_class WHERE oid = table_id)";
    database.execute(sql, &[]).await.map(drop)
}

/// Until the commit. Two sessions that create one schema or type together would fail, whatever they checked first.
pub async fn take_turn(database: &mut Database) -> Result<()> {
    database.execute("SELECT pg_advisory_xact_lock(hashtextextended('tailrace apply', 0))", &[]).await.map(drop)
}

pub async fn is_partial(database: &mut Database, target: &Target) -> Result<bool> {
    let sql = "SELECT FROM tailrace_apply.partial_tables WHERE table_id = $1::oid";
    Ok(!database.query(sql, &[&target.oid]).await?.is_empty())
}

/// Records a table, which was just created without its keys if `lacks_keys`.
pub async fn begin(database: &mut Database, target: &Target, lacks_keys: bool) -> Result<()> {
    let sql = "INSERT INTO tailrace_apply.partial_tables VALUES ($1::oid, $2, '{}') ON CONFLICT DO NOTHING";
    database.execute(sql, &[&target.oid, &lacks_keys]).await.map(drop)
}

/// Building an index from all its rows is several times as quick as adding them one by one.
pub async fn set_indexes_aside(database: &mut Database, target: &Target) -> Result<()> {
    const KEEP: &str =
        "UPDATE tailrace_apply.partial_tables SET indexes = indexes || $2::text WHERE table_id = $1::oid";
    for row in database.query(INDEXES, &[&target.oid]).await? {
        database.define(row.try_get(0).map_err(refused)?).await?;
        database.execute(KEEP, &[&target.oid, &row.try_get::<_, &str>(1).map_err(refused)?]).await?;
    }
    Ok(())
}

pub async fn restore_indexes(database: &mut Database, target: &Target) -> Result<()> {
    const KEPT: &str =
        "SELECT format(unnest(indexes), table_id) FROM tailrace_apply.partial_tables WHERE table_id = $1::oid";
    const FORGET: &str = "UPDATE tailrace_apply.partial_tables SET indexes = '{}' WHERE table_id = $1::oid";
    let statements = database.query(KEPT, &[&target.oid]).await?;
    for row in &statements {
        database.define(row.try_get(0).map_err(refused)?).await?;
    }
    if statements.is_empty() { Ok(()) } else { database.execute(FORGET, &[&target.oid]).await.map(drop) }
}

/// Restores the table's indexes and forgets it. True if it has yet to be given its keys.
pub async fn end(database: &mut Database, target: &Target) -> Result<bool> {
    const FORGET: &str = "DELETE FROM tailrace_apply.partial_tables WHERE table_id = $1::oid AND lacks_keys = $2";
    restore_indexes(database, target).await?;
    database.execute(FORGET, &[&target.oid, &false]).await?;
    Ok(database.execute(FORGET, &[&target.oid, &true]).await? > 0)
}
