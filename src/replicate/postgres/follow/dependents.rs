//! The destination's views, triggers, rules, policies and foreign keys that stand in the way of a change to a table.
//!
//! The source has dropped its own before the change, or with it. Apply sets them aside, and puts back those that still fit.

use tokio_postgres::error::SqlState;

use super::{journal::Journal, savepoint};
use crate::{
    error::{Error, Result},
    replicate::postgres::{database::Database, failure::refused, names::TableName},
};

const CHILDREN: &str = "
    SELECT format('ALTER TABLE %s NO INHERIT %s', inhrelid::regclass, inhparent::regclass)
    FROM pg_inherits JOIN pg_class c ON c.oid = inhrelid WHERE inhparent = to_regclass($1) AND NOT relispartition";

pub struct Dependent {
    drop: String,
    create: Vec<String>,
    /// What is left to the operator, since it would run the view's query.
    refresh: Option<String>,
}

/// A table of the destination, with the source's number for it.
#[derive(Clone, Copy)]
pub struct Dependents<'a> {
    pub journal: Journal<'a>,
    pub table: &'a TableName,
    pub object_id: u64,
}

impl Dependents<'_> {
    /// Makes a change, if need be with the dependents out of the way. The inner error is the destination's refusal,
    /// after which nothing has changed.
    pub async fn around(
        self,
        database: &mut Database,
        change: impl AsyncFn(&mut Database) -> Result<()>,
    ) -> Result<Result<()>> {
        match savepoint::attempt(database, &change).await? {
            Err(error) if is_in_the_way(&error) => {}
            outcome => return Ok(outcome),
        }
        let set_aside = async |database: &mut Database| {
            let dependents = self.remove(database).await?;
            change(database).await?;
            self.restore(database, dependents).await
        };
        savepoint::attempt(database, set_aside).await
    }

    /// As DROP TABLE CASCADE, but tables that inherit from it stay: the stream says which of those went.
    pub async fn drop_table(self, database: &mut Database) -> Result<Vec<Dependent>> {
        let name = self.table.sql();
        if database.query("SELECT WHERE to_regclass($1) IS NOT NULL", &[&name]).await?.is_empty() {
            return Ok(Vec::new());
        }
        for row in database.query(CHILDREN, &[&name]).await? {
            database.define(row.try_get(0).map_err(refused)?).await?;
        }
        let dependents = self.remove(database).await?;
        database.define(&format!("DROP TABLE {name} CASCADE")).await?;
        database.forget_prepared();
        Ok(dependents)
    }

    async fn remove(self, database: &mut Database) -> Result<Vec<Dependent>> {
        let rows = database.query(include_str!("dependents.sql"), &[&self.table.sql()]).await?;
        let read = |row: &tokio_postgres::Row| {
            Ok(Dependent { drop: row.try_get(1)?, create: row.try_get(2)?, refresh: row.try_get(3)? })
        };
        let dependents: Vec<_> = rows.iter().map(read).collect::<Result<_, _>>().map_err(refused)?;
        for dependent in dependents.iter().rev() {
            database.define(&dependent.drop).await?;
        }
        self.journal.unsettle_referrers(database, self.object_id).await?;
        Ok(dependents)
    }

    /// Lists those that cannot be made again.
    pub async fn restore(self, database: &mut Database, dependents: Vec<Dependent>) -> Result<()> {
        for Dependent { drop, create, refresh } in dependents {
            match (savepoint::run(database, &create).await?, refresh) {
                (Ok(()), None) => {}
                (Ok(()), Some(refresh)) => {
                    let reason = format!("the view was made again, empty, for a change to {}", self.table);
                    self.journal.list(database, &refresh, &reason).await?;
                }
                // The source's description says whether a foreign key is to come back.
                (Err(_), _) if drop.starts_with("ALTER TABLE") => {}
                (Err(error), _) => {
                    let reason = format!("it was dropped for a change to {}, and now {}", self.table, error.cause());
                    self.journal.list(database, &create.join("; "), &reason).await?;
                }
            }
        }
        Ok(())
    }

    /// Says what went with a dropped table.
    pub fn report_dropped(self, dependents: &[Dependent]) {
        for statement in dependents.iter().filter_map(|dependent| dependent.create.first()) {
            tracing::warn!("dropped with {}: {}", self.table, statement.replace(char::is_control, " "));
        }
    }
}

fn is_in_the_way(error: &Error) -> bool {
    let codes = [SqlState::DEPENDENT_OBJECTS_STILL_EXIST, SqlState::FEATURE_NOT_SUPPORTED, SqlState::DATATYPE_MISMATCH];
    codes.iter().any(|code| error.sqlstate() == Some(code.code()))
}
