//! What `--follow-schema` keeps in the destination: the source's objects that it has made there, and what it has not followed.

use std::collections::HashMap;

use prost::Message;

use super::sql::{Id, id};
use crate::{
    error::{Class, Error, Reason, Result},
    lcr::Scn,
    proto::{SchemaObject, TableSchema},
    replicate::{
        Options,
        postgres::{database::Database, failure::refused},
    },
};

const CREATE: [&str; 4] = [
    "CREATE TABLE IF NOT EXISTS tailrace_apply.shapes (
        capture text, subscriber text, object_id bigint, is_settled boolean NOT NULL, scn bigint NOT NULL DEFAULT 0,
        objects bytea NOT NULL DEFAULT '', referenced_ids bigint[] NOT NULL DEFAULT '{}',
        PRIMARY KEY (capture, subscriber, object_id))",
    "CREATE OR REPLACE VIEW tailrace_apply.unsettled AS
        SELECT capture, subscriber, object_id FROM tailrace_apply.shapes WHERE NOT is_settled",
    "CREATE TABLE IF NOT EXISTS tailrace_apply.unfollowed (
        capture text NOT NULL, subscriber text NOT NULL, list_time timestamptz NOT NULL DEFAULT clock_timestamp(),
        statement text NOT NULL, reason text NOT NULL)",
    "CREATE INDEX IF NOT EXISTS unfollowed_statement ON tailrace_apply.unfollowed USING hash (statement)",
];
const OURS: &str = "capture = $1 AND subscriber = $2";

/// The objects of one table, or the shared ones.
#[derive(Default)]
pub struct Record {
    /// As the source last described each, under the name that it has in the destination.
    pub objects: HashMap<Id, SchemaObject>,
    /// The description's.
    pub scn: Scn,
    /// Nothing is left to do until the source changes.
    pub is_settled: bool,
}

#[derive(Clone, Copy)]
pub struct Journal<'a>(pub &'a Options);

impl Journal<'_> {
    pub async fn create_tables(database: &mut Database) -> Result<()> {
        if database.query("SELECT WHERE to_regclass('tailrace_apply.unfollowed') IS NULL", &[]).await?.is_empty() {
            return Ok(());
        }
        // IF NOT EXISTS alone fails when two processes start together.
        database.execute("SELECT pg_advisory_xact_lock(hashtextextended('tailrace apply', 0))", &[]).await?;
        for statement in CREATE {
            database.define(statement).await?;
        }
        database.commit().await
    }

    pub async fn read(self, database: &mut Database, object_id: u64) -> Result<Option<Record>> {
        let sql = format!("SELECT objects, scn, is_settled FROM tailrace_apply.shapes WHERE {OURS} AND object_id = $3");
        let mut rows = database.query(&sql, &[&self.0.capture, &self.0.subscriber, &object_id.cast_signed()]).await?;
        let Some(row) = rows.pop() else { return Ok(None) };
        let stored = TableSchema::decode(row.try_get::<_, &[u8]>(0).map_err(refused)?).map_err(|_| {
            Error::new(Class::DataLoss, Reason::StateDamaged, "tailrace_apply.shapes is damaged").remedy("Empty it")
        })?;
        Ok(Some(Record {
            objects: stored.objects.into_iter().map(|object| (id(&object), object)).collect(),
            scn: row.try_get::<_, i64>(1).map_err(refused)?.cast_unsigned(),
            is_settled: row.try_get(2).map_err(refused)?,
        }))
    }

    pub async fn write(self, database: &mut Database, object_id: u64, record: &Record) -> Result<()> {
        const SQL: &str = "
            INSERT INTO tailrace_apply.shapes VALUES ($1, $2, $3, $4, $5, $6, $7)
            ON CONFLICT (capture, subscriber, object_id) DO UPDATE SET is_settled = $4, scn = $5, objects = $6, referenced_ids = $7";
        let referenced = record.objects.values().map(|object| object.referenced_object_id.cast_signed());
        let referenced: Vec<_> = referenced.filter(|id| *id != 0).collect();
        let objects =
            TableSchema { definition: None, objects: record.objects.values().cloned().collect() }.encode_to_vec();
        let Options { capture, subscriber, .. } = self.0;
        let object_id = object_id.cast_signed();
        let scn = record.scn.cast_signed();
        database
            .execute(SQL, &[capture, subscriber, &object_id, &record.is_settled, &scn, &objects, &referenced])
            .await?;
        Ok(())
    }

    pub async fn forget(self, database: &mut Database, object_id: u64) -> Result<()> {
        let sql = format!("DELETE FROM tailrace_apply.shapes WHERE {OURS} AND object_id = $3");
        database.execute(&sql, &[&self.0.capture, &self.0.subscriber, &object_id.cast_signed()]).await.map(drop)
    }

    pub async fn set_settled(self, database: &mut Database, object_id: u64, is_settled: bool) -> Result<()> {
        const SQL: &str = "
            INSERT INTO tailrace_apply.shapes VALUES ($1, $2, $3, $4)
            ON CONFLICT (capture, subscriber, object_id) DO UPDATE SET is_settled = $4";
        database
            .execute(SQL, &[&self.0.capture, &self.0.subscriber, &object_id.cast_signed(), &is_settled])
            .await
            .map(drop)
    }

    /// For the tables whose foreign keys a cascade may have dropped.
    pub async fn unsettle_referrers(self, database: &mut Database, object_id: u64) -> Result<()> {
        let sql = format!(
            "UPDATE tailrace_apply.shapes SET is_settled = false WHERE {OURS} AND is_settled AND $3 = ANY (referenced_ids)"
        );
        database.execute(&sql, &[&self.0.capture, &self.0.subscriber, &object_id.cast_signed()]).await.map(drop)
    }

    pub async fn unsettled(self, database: &mut Database) -> Result<Vec<u64>> {
        let sql = format!("SELECT object_id FROM tailrace_apply.unsettled WHERE {OURS} ORDER BY 1");
        let rows = database.query(&sql, &[&self.0.capture, &self.0.subscriber]).await?;
        rows.iter().map(|row| row.try_get(0).map(i64::cast_unsigned).map_err(refused)).collect()
    }

    /// Lists a statement as not followed, unless it is listed for this reason already.
    pub async fn list(self, database: &mut Database, statement: &str, reason: &str) -> Result<()> {
        let sql = format!(
            "INSERT INTO tailrace_apply.unfollowed (capture, subscriber, statement, reason) SELECT $1, $2, $3, $4
             WHERE NOT EXISTS (SELECT FROM tailrace_apply.unfollowed WHERE {OURS} AND statement = $3 AND reason = $4)"
        );
        let statement = statement.replace('\0', "\u{fffd}");
        if database.execute(&sql, &[&self.0.capture, &self.0.subscriber, &statement, &reason]).await? > 0 {
            tracing::warn!("not followed, since {reason}: {}", statement.replace(char::is_control, " "));
        }
        Ok(())
    }
}
