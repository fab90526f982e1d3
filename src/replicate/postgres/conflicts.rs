//! Changes that do not fit the destination's rows: what is wrong, and what `--on-conflict` does about it.

use serde_json::Map;
use tokio_postgres::error::SqlState;

use super::{
    Options,
    database::Database,
    failure::{conflict, name_columns},
    statement::{Change, Sql, text},
    value::Parameter,
};
use crate::{
    error::{Error, Reason, Result},
    proto::{Column, CommandType, column::Value},
    replicate::destination::Care,
};

const CREATE: &str = "CREATE TABLE IF NOT EXISTS tailrace_apply.conflicts (
    capture text NOT NULL, subscriber text NOT NULL, conflict_time timestamptz NOT NULL DEFAULT clock_timestamp(),
    position text NOT NULL, transaction_id text NOT NULL, table_name text NOT NULL, command text NOT NULL,
    conflict text NOT NULL, columns text[] NOT NULL, resolution text NOT NULL,
    old_values jsonb, new_values jsonb, destination_row jsonb)";

#[derive(clap::ValueEnum, Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum OnConflict {
    /// Exit, after committing every earlier transaction
    Stop,
    /// Make the row what the source has
    Overwrite,
    /// Leave the destination's row as it is
    Skip,
}

/// Why a change's statement did not count one row.
#[derive(strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Conflict {
    DuplicateKey,
    RowMissing,
    /// With the columns that do.
    ValuesDiffer(Vec<String>),
}

impl Conflict {
    /// Looks at the row of a change that has a key, and has found none.
    pub async fn diagnose(database: &mut Database, change: &Change) -> Result<Self> {
        let (probe, columns) = change.probe()?;
        let Some(row) = database.query_sql(probe).await?.pop() else { return Ok(Self::RowMissing) };
        let differs = |(index, _): &(usize, String)| !row.try_get(*index).unwrap_or(false);
        Ok(Self::ValuesDiffer(columns.into_iter().enumerate().filter(differs).map(|(_, name)| name).collect()))
    }

    pub fn error(&self) -> Error {
        match self {
            Self::DuplicateKey => conflict("duplicate key"),
            Self::RowMissing => conflict("the row is missing"),
            Self::ValuesDiffer(columns) => {
                conflict(&format!("the row's values differ from the old values in the source{}", name_columns(columns)))
            }
        }
    }
}

pub async fn create_table(database: &mut Database) -> Result<()> {
    if database.query("SELECT WHERE to_regclass('tailrace_apply.conflicts') IS NULL", &[]).await?.is_empty() {
        return Ok(());
    }
    // IF NOT EXISTS alone fails when two processes start together.
    database.execute("SELECT pg_advisory_xact_lock(hashtextextended('tailrace apply', 0))", &[]).await?;
    database.define(CREATE).await?;
    database.commit().await
}

/// Writes changes one at a time, and resolves their conflicts.
pub struct Resolver {
    capture: String,
    subscriber: String,
    policy: OnConflict,
    /// The transaction has failed as a batch, so a key that is taken is not merely one that its holder has yet to leave.
    is_last_resort: bool,
}

impl Resolver {
    /// `None` where a conflict is to be an error. That of a batch has its changes written again, with more care.
    pub fn new(options: &Options, care: Care) -> Option<Self> {
        (options.on_conflict != OnConflict::Stop && care > Care::Normal).then(|| Self {
            capture: options.stream.capture.clone(),
            subscriber: options.stream.subscriber.clone(),
            policy: options.on_conflict,
            is_last_resort: care == Care::Pinpoint,
        })
    }

    pub async fn write(&self, database: &mut Database, change: Change) -> Result<()> {
        database.settle().await?;
        self.resolve(database, &change).await.map_err(|error| change.blame(error))
    }

    async fn resolve(&self, database: &mut Database, change: &Change) -> Result<()> {
        let command = change.row.command_type();
        let (conflict, error) = match database.try_change(change.statement()?, change).await? {
            Ok(1) => return Ok(()),
            Ok(0) if command != CommandType::Insert && change.has_key() => {
                let conflict = Conflict::diagnose(database, change).await?;
                let error = conflict.error();
                (conflict, error)
            }
            Ok(0) if command != CommandType::Insert => (Conflict::RowMissing, miscount(change, 0)),
            Ok(count) => return Err(miscount(change, count)),
            Err(error) if is_duplicate(&error) && (command == CommandType::Insert || self.is_last_resort) => {
                (Conflict::DuplicateKey, error)
            }
            Err(error) => return Err(error),
        };
        self.record(database, change, &conflict).await?;
        if self.policy == OnConflict::Overwrite && !overwrite(database, change, &conflict).await? {
            return Err(
                error.at("cannot overwrite, since the log lacks a part of the row, or another row is in the way")
            );
        }
        tracing::warn!(
            "{} at position {}: {}; recorded, and resolved by {}",
            change.place(),
            change.position,
            error.cause(),
            self.policy
        );
        Ok(())
    }

    async fn record(&self, database: &mut Database, change: &Change, conflict: &Conflict) -> Result<()> {
        let mut sql = Sql::default();
        let stored_row = match change.key_condition(&mut sql)? {
            Some(key) => format!("(SELECT to_jsonb(t.*) FROM {} t WHERE {key} LIMIT 1)", change.target.only),
            None => "NULL".to_owned(),
        };
        let columns = if let Conflict::ValuesDiffer(columns) = conflict { columns.as_slice() } else { &[] };
        let columns: Vec<_> = columns.iter().map(|name| sql.bind(Parameter::Text(name.clone())) + "::text").collect();
        let texts = [
            self.capture.clone(),
            self.subscriber.clone(),
            change.position.clone(),
            change.transaction_id.clone(),
            change.target.name.to_string(),
            change.command().to_owned(),
            <&str>::from(conflict).to_owned(),
            self.policy.to_string(),
            to_json(&change.row.old_values),
            to_json(&change.row.new_values),
        ];
        let values = texts.map(|text| sql.bind(Parameter::Text(text))).join(", ");
        sql.text = format!(
            "INSERT INTO tailrace_apply.conflicts (capture, subscriber, position, transaction_id, table_name, command,
                conflict, resolution, old_values, new_values, columns, destination_row)
             VALUES ({values}, ARRAY[{}]::text[], {stored_row})",
            columns.join(", ")
        );
        database.send_set(sql, 1).await?;
        database.settle().await
    }
}

/// False if that would take a guess, or the removal of another row.
async fn overwrite(database: &mut Database, change: &Change, conflict: &Conflict) -> Result<bool> {
    let remedy = match (conflict, change.row.command_type()) {
        // Without a key, it may be one of several rows that cannot be told apart.
        (Conflict::RowMissing, _)
            if !change.has_key() && database.query_sql(change.look_alikes()?).await?.pop().is_some() =>
        {
            None
        }
        (Conflict::RowMissing, CommandType::Delete) => return Ok(true),
        (Conflict::RowMissing, CommandType::Update) => change.as_insert()?,
        (Conflict::DuplicateKey, CommandType::Insert) | (Conflict::ValuesDiffer(_), _) => change.by_key_alone()?,
        _ => None,
    };
    let Some(remedy) = remedy else { return Ok(false) };
    Ok(database.try_change(remedy, change).await?? == 1)
}

/// Why a statement has counted another number of rows than one, without a look at them.
pub fn miscount(change: &Change, count: u64) -> Error {
    conflict(match change.row.command_type() {
        _ if count > 0 => "more than one row has this key",
        CommandType::Insert => "a trigger or rule of the destination dropped the row",
        _ if change.has_key() => "the row is missing, or its values differ from the old values in the source",
        _ => "the row is missing: no row has its old values, or several that differ in other columns do",
    })
}

fn is_duplicate(error: &Error) -> bool {
    error.reason() == Reason::ApplyConflict && error.sqlstate() == Some(SqlState::UNIQUE_VIOLATION.code())
}

/// Large values, which are not in their row, are left out.
fn to_json(image: &[Column]) -> String {
    let values = image.iter().filter_map(|column| match column.value.as_ref()? {
        Value::Chunked(_) | Value::Unavailable(_) => None,
        value => Some((column.name.clone(), text(value).into())),
    });
    serde_json::Value::Object(Map::from_iter(values)).to_string()
}
