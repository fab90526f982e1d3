//! `tailrace verify` and `tailrace cutover`: they compare a destination with its source, and finish a migration.
//!
//! Rows are compared at one SCN. The server holds apply's stream while the source gives a snapshot, and then lets it
//! run up to that snapshot's SCN. A snapshot of the destination that is taken there must equal the source's, however
//! often a row changes, and apply goes on as soon as it is taken.

mod compare;
mod cutover;
mod load;
mod names;
mod progress;
mod round;
mod schema;
mod sequences;
mod service;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use serde::Serialize;

pub use self::{
    compare::{Differences, RowDifference},
    cutover::{Cutover, cut_over},
    schema::SchemaDifference,
};
use self::{progress::Until, round::Round, service::Service};
use super::{database::Database, names::TableName, namesakes::Namesakes};
use crate::{
    client::Connection,
    error::{Class, Reason, Result},
    proto::{Dialect, InspectSourceRequest},
    replicate::StreamName,
};

/// Rounds in a row that may compare no table, because of DDL, a copy or an outage.
const MOST_VAIN_ROUNDS: u32 = 5;
const PAUSE_AFTER_VAIN_ROUND: Duration = Duration::from_secs(1);
/// A destination that is not at work on a statement, and does not answer for this long, is given up.
const SILENCE_LIMIT: Duration = Duration::from_secs(60);

/// The two sides, and how long to wait for apply.
pub struct Options {
    pub connection: Connection,
    pub capture: String,
    pub subscriber: String,
    pub url: String,
    pub password: Option<String>,
    pub timeout: Duration,
}

pub struct Checks {
    pub repairs: bool,
    pub compares_schema: bool,
    /// For each table.
    pub most_rows_named: u32,
}

#[derive(Serialize)]
pub struct Verification {
    pub tables: Vec<TableResult>,
    pub schema: Vec<SchemaDifference>,
}

#[derive(Serialize)]
pub struct TableResult {
    pub table: String,
    #[serde(flatten)]
    pub outcome: Outcome,
}

#[derive(Serialize)]
#[serde(tag = "result", rename_all = "snake_case")]
pub enum Outcome {
    Equal {
        rows: u64,
    },
    Different(Differences),
    Repaired(Differences),
    /// Apply is not running, and has yet to write changes to it.
    Behind {
        cause: String,
    },
    NotCompared {
        cause: String,
    },
}

pub async fn verify(options: &Options, checks: &Checks) -> Result<Verification> {
    let mut results = BTreeMap::new();
    run_rounds(options, checks, None, &mut results).await?;
    if checks.repairs {
        let is_unequal =
            |result: &TableResult| matches!(result.outcome, Outcome::Different(_) | Outcome::Behind { .. });
        let unequal: BTreeSet<_> =
            results.extract_if(.., |_, result| is_unequal(result)).map(|(name, _)| name).collect();
        if !unequal.is_empty() {
            run_rounds(options, checks, Some(&unequal), &mut results).await?;
        }
    }
    let schema = match checks.compares_schema {
        true => schema::compare_settled(&mut Sides::open(options).await?).await?,
        false => Vec::new(),
    };
    Ok(Verification { tables: results.into_values().collect(), schema })
}

/// Gives every table a result: by comparing it, or by repairing those in `to_repair`.
async fn run_rounds(
    options: &Options,
    checks: &Checks,
    to_repair: Option<&BTreeSet<StreamName>>,
    results: &mut BTreeMap<StreamName, TableResult>,
) -> Result<()> {
    let mut vain_rounds = 0;
    let mut has_reached = false;
    loop {
        let result_count = results.len();
        let is_last = vain_rounds == MOST_VAIN_ROUNDS;
        let round = async {
            let mut sides = Sides::open(options).await?;
            let source = sides.service.inspect(InspectSourceRequest { schema: true, ..Default::default() }).await?;
            has_reached = true;
            let mut tables = source.tables();
            tables.retain(|name| !results.contains_key(name) && to_repair.is_none_or(|chosen| chosen.contains(name)));
            if tables.is_empty() {
                return Ok(true);
            }
            // Apply is held for less time, and the source's snapshot too, if it has caught up before.
            sides.wait_for_apply(source.activity.scn, Until::Settled).await?;
            let dialect = source.activity.dialect();
            let repairs = to_repair.is_some();
            Round { sides, checks, dialect, tables, repairs, is_last, results }.run().await
        };
        match round.await {
            Ok(true) => return Ok(()),
            Ok(false) => {}
            Err(error) => {
                let may_pass = error.class() == Class::Unavailable
                    || matches!(error.reason(), Reason::HoldEnded | Reason::SubscriberHeld);
                if !may_pass || !has_reached || is_last {
                    return Err(error);
                }
                tracing::warn!("trying again: {error}");
            }
        }
        if results.len() > result_count {
            vain_rounds = 0;
        } else {
            vain_rounds += 1;
            tokio::time::sleep(PAUSE_AFTER_VAIN_ROUND * vain_rounds).await;
        }
    }
}

/// A connection to the server, and one to the destination.
struct Sides<'a> {
    options: &'a Options,
    service: Service,
    database: Database,
    namesakes: Namesakes,
    /// When apply was last found running, or else when the connections were opened.
    apply_seen: Instant,
}

impl<'a> Sides<'a> {
    async fn open(options: &'a Options) -> Result<Self> {
        let service = Service::connect(options).await?;
        let mut database = Database::connect(&options.url, options.password.as_deref(), SILENCE_LIMIT).await?;
        let namesakes = Namesakes::read(&mut database).await?;
        Ok(Self { options, service, database, namesakes, apply_seen: Instant::now() })
    }

    fn destination_name(&self, dialect: Dialect, (owner, name): &StreamName) -> TableName {
        self.namesakes.name(dialect, owner, name)
    }

    async fn set(&mut self, setting: &str, value: &str) -> Result<()> {
        self.database.query("SELECT set_config($1, $2, false)", &[&setting, &value]).await.map(drop)
    }
}

fn get<'a, T: tokio_postgres::types::FromSql<'a>>(row: &'a tokio_postgres::Row, index: usize) -> Result<T> {
    row.try_get(index).map_err(super::failure::refused)
}
