//! A first copy by a user who may not set `session_replication_role`, so that the destination checks foreign keys.
//!
//! Tables of different SCNs would then fail those checks, so they are all loaded in one transaction.

use crate::{
    error::{Reason, Result},
    replicate::{
        failure::stop,
        postgres::{database::Database, failure::refused, target::Target},
    },
};

const CHECKED: &str = "
    FROM pg_constraint k JOIN pg_class t ON t.oid = conrelid
    WHERE contype = 'f' AND conparentid = 0 AND coalesce(pg_partition_root(conrelid)::oid, conrelid) = ANY ($1)
        AND current_setting('session_replication_role') <> 'replica'";

const STATEMENTS: &str = "
    SELECT format('ALTER TABLE %s DROP CONSTRAINT %I', conrelid::regclass, conname),
        format('ALTER TABLE %s ADD CONSTRAINT %I %s', conrelid::regclass, conname, pg_get_constraintdef(k.oid)),
        format('COMMENT ON CONSTRAINT %I ON %s IS %L', conname, conrelid::regclass,
               obj_description(k.oid, 'pg_constraint'))";

/// Those by which a delete from a table would change the rows of another.
const CASCADING: &str = "
    SELECT format('%I of %s', conname, conrelid::regclass) FROM pg_constraint
    WHERE contype = 'f' AND confrelid = $1::oid AND confdeltype IN ('c', 'n', 'd')
        AND coalesce(pg_partition_root(conrelid)::oid, conrelid) <> confrelid
        AND current_setting('session_replication_role') <> 'replica'
    ORDER BY conparentid, oid LIMIT 1";

/// Fails if emptying a table would change other tables, which its copy would not put right.
pub async fn refuse_cascade(database: &mut Database, target: &Target) -> Result<()> {
    let Some(row) = database.query(CASCADING, &[&target.oid]).await?.pop() else { return Ok(()) };
    let key: String = row.try_get(0).map_err(refused)?;
    let cause = format!("deleting its rows would change another table, through the foreign key {key}");
    Err(stop(Reason::DestinationRefused, cause).remedy(
        "GRANT SET ON PARAMETER session_replication_role TO the user; or drop the foreign key until the copy is done",
    ))
}

#[derive(Default)]
pub struct ForeignKeys {
    /// The tables that have them.
    tables: Vec<u32>,
    restoring: Vec<String>,
}

impl ForeignKeys {
    /// `None` if none of these tables has a foreign key that is checked.
    pub async fn find(database: &mut Database, tables: Vec<u32>) -> Result<Option<Self>> {
        let is_checked = !database.query(&format!("SELECT {CHECKED} LIMIT 1"), &[&tables]).await?.is_empty();
        Ok(is_checked.then_some(Self { tables, restoring: Vec::new() }))
    }

    /// Drops those that it can make again, so that the order of the tables does not matter.
    pub async fn set_aside(&mut self, database: &mut Database) -> Result<()> {
        let sql = format!(
            "{STATEMENTS} {CHECKED} AND pg_has_role(t.relowner, 'USAGE') AND has_table_privilege(confrelid, 'REFERENCES')"
        );
        for row in database.query(&sql, &[&self.tables]).await? {
            database.define(row.try_get(0).map_err(refused)?).await?;
            self.restoring.extend([row.try_get(1).map_err(refused)?, row.try_get(2).map_err(refused)?]);
        }
        Ok(())
    }

    pub async fn restore(self, database: &mut Database) -> Result<()> {
        for statement in self.restoring {
            database.define(&statement).await.map_err(|error| error.at("cannot check the copy's foreign keys"))?;
        }
        Ok(())
    }
}
