//! What apply keeps in the destination, written in the same transactions as the rows.

use std::{
    collections::{HashMap, HashSet},
    rc::Rc,
};

use prost::Message;
use tokio_postgres::Row;

use super::{
    Options,
    destination::Destination,
    failure::{refused, stop},
    names::TableName,
    target::Target,
};
use crate::{
    error::{Class, Error, Reason, Result},
    proto::TableDefinition,
};

/// No capture ever takes changes from this schema.
pub const SCHEMA: &str = "tailrace_apply";
const FORMAT: i32 = 1;
/// Stands in a table's row in place of a phase.
const DEPARTED: &str = "departed";

const CREATE: [&str; 3] = [
    "CREATE TABLE IF NOT EXISTS tailrace_apply.subscribers (
        capture text, subscriber text, format integer NOT NULL, capture_id text NOT NULL, epoch bigint NOT NULL,
        position text NOT NULL, copy_scn bigint, apply_time timestamptz NOT NULL DEFAULT now(),
        PRIMARY KEY (capture, subscriber))",
    "CREATE TABLE IF NOT EXISTS tailrace_apply.tables (
        capture text, subscriber text, object_owner text, object_name text, phase text NOT NULL,
        copy_scn bigint NOT NULL, definition bytea NOT NULL,
        PRIMARY KEY (capture, subscriber, object_owner, object_name))",
    "CREATE TABLE IF NOT EXISTS tailrace_apply.instantiations (
        capture text, subscriber text, schema_name text, table_name text, scn bigint NOT NULL,
        PRIMARY KEY (capture, subscriber, schema_name, table_name))",
];
const OURS: &str = "capture = $1 AND subscriber = $2";

/// A table's owner and name in the stream.
pub type StreamName = (String, String);

pub fn stream_name(definition: &TableDefinition) -> StreamName {
    (definition.object_owner.clone(), definition.object_name.clone())
}

#[derive(Clone, Default)]
pub struct Progress {
    pub capture_id: String,
    pub epoch: u64,
    pub position: String,
    /// The SCN of the initial copy of all tables. Tables that appear later are copied only if there was one.
    pub copy_scn: Option<u64>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    Following,
    /// Its changes are passed over until it is copied.
    Uncopied,
    /// Likewise, and the copy replaces the rows that the destination has.
    Stale,
}

impl Phase {
    fn name(self) -> &'static str {
        match self {
            Self::Following => "following",
            Self::Uncopied => "uncopied",
            Self::Stale => "stale",
        }
    }
}

#[derive(Clone)]
pub struct Table {
    /// The shape that the destination was last given, under the name that the stream now uses. Only names, if the
    /// stream has sent no definition.
    pub definition: TableDefinition,
    pub phase: Phase,
    /// The table's own copy holds the commits up to here; 0 if there was none.
    pub copy_scn: u64,
    /// Read from the catalog when first needed.
    pub target: Option<Rc<Target>>,
}

impl Table {
    pub fn new(definition: TableDefinition, phase: Phase) -> Self {
        Self { definition, phase, copy_scn: 0, target: None }
    }
}

pub struct State {
    capture: String,
    subscriber: String,
    /// `None` before the first run has committed anything.
    pub progress: Option<Progress>,
    pub tables: HashMap<StreamName, Table>,
    /// Names that a table has left the capture from, so that the destination's rows under them are out of date.
    departed: HashSet<StreamName>,
    instantiations: HashMap<TableName, u64>,
}

impl State {
    pub fn empty(options: &Options) -> Self {
        let (capture, subscriber) = (options.capture.clone(), options.subscriber.clone());
        let (tables, departed, instantiations) = Default::default();
        Self { capture, subscriber, progress: None, tables, departed, instantiations }
    }

    pub async fn load(destination: &mut Destination, options: &Options) -> Result<Self> {
        create_tables(destination).await?;
        let mut state = Self::empty(options);
        let mut select = async |columns: &str, table: &str| {
            let sql = format!("SELECT {columns} FROM {SCHEMA}.{table} WHERE {OURS}");
            destination.query(&sql, &[&options.capture, &options.subscriber]).await
        };
        let Some(row) = select("format", "subscribers").await?.pop() else { return Ok(state) };
        if get::<i32>(&row, 0)? != FORMAT {
            let cause = format!("the state in the destination's schema {SCHEMA} is from a later version of Tailrace");
            return Err(stop(Reason::FormatUnsupported, cause).remedy("Run that version"));
        }
        for row in select("capture_id, epoch, position, copy_scn", "subscribers").await? {
            state.progress = Some(Progress {
                capture_id: get(&row, 0)?,
                epoch: get::<i64>(&row, 1)?.cast_unsigned(),
                position: get(&row, 2)?,
                copy_scn: get::<Option<i64>>(&row, 3)?.map(i64::cast_unsigned),
            });
        }
        for row in select("definition, phase, copy_scn, object_owner, object_name", "tables").await? {
            let (definition, phase) = (TableDefinition::decode(get::<&[u8]>(&row, 0)?), get::<&str>(&row, 1)?);
            if phase == DEPARTED {
                state.departed.insert((get(&row, 3)?, get(&row, 4)?));
                continue;
            }
            let phase = [Phase::Following, Phase::Uncopied, Phase::Stale].into_iter().find(|it| it.name() == phase);
            let (Ok(definition), Some(phase)) = (definition, phase) else {
                let error = Error::new(Class::DataLoss, Reason::StateDamaged, format!("{SCHEMA}.tables is damaged"));
                return Err(error.remedy("Begin again with --start-over"));
            };
            let table = Table { copy_scn: get::<i64>(&row, 2)?.cast_unsigned(), ..Table::new(definition, phase) };
            state.tables.insert(stream_name(&table.definition), table);
        }
        for row in select("schema_name, table_name, scn", "instantiations").await? {
            let name = TableName { schema: get(&row, 0)?, table: get(&row, 1)? };
            state.instantiations.insert(name, get::<i64>(&row, 2)?.cast_unsigned());
        }
        Ok(state)
    }

    /// Deletes whatever an earlier run stored. Called on an empty state, before its first write.
    pub async fn clear(&self, destination: &mut Destination) -> Result<()> {
        create_tables(destination).await?;
        for table in ["subscribers", "tables", "instantiations"] {
            let sql = format!("DELETE FROM {SCHEMA}.{table} WHERE {OURS}");
            destination.execute(&sql, &[&self.capture, &self.subscriber]).await?;
        }
        Ok(())
    }

    pub async fn begin(&mut self, destination: &mut Destination, progress: Progress) -> Result<()> {
        let sql = format!("INSERT INTO {SCHEMA}.subscribers VALUES ($1, $2, {FORMAT}, $3, $4, $5, $6)");
        let (epoch, copy_scn) = (progress.epoch.cast_signed(), progress.copy_scn.map(u64::cast_signed));
        let Progress { capture_id, position, .. } = &progress;
        destination.execute(&sql, &[&self.capture, &self.subscriber, capture_id, &epoch, position, &copy_scn]).await?;
        self.progress = Some(progress);
        Ok(())
    }

    pub fn position(&self) -> &str {
        self.progress.as_ref().map_or("", |progress| &progress.position)
    }

    pub fn copy_scn(&self) -> Option<u64> {
        self.progress.as_ref()?.copy_scn
    }

    /// Stores a position, unless the stored one has moved. So even where the lock does not hold, as behind a pooler,
    /// two processes cannot both commit a change.
    pub async fn advance(&mut self, destination: &mut Destination, position: &str) -> Result<()> {
        let sql =
            format!("UPDATE {SCHEMA}.subscribers SET position = $3, apply_time = now() WHERE {OURS} AND position = $4");
        let moved = destination.execute(&sql, &[&self.capture, &self.subscriber, &position, &self.position()]).await?;
        let Some(progress) = self.progress.as_mut().filter(|_| moved == 1) else {
            return Err(Error::new(
                Class::Unavailable,
                Reason::ApplyRunning,
                "another process changed the stored position",
            ));
        };
        position.clone_into(&mut progress.position);
        Ok(())
    }

    pub async fn put(&mut self, destination: &mut Destination, table: Table) -> Result<()> {
        let name = stream_name(&table.definition);
        self.remove(destination, &name).await?;
        let sql = format!("INSERT INTO {SCHEMA}.tables VALUES ($1, $2, $3, $4, $5, $6, $7)");
        let (phase, scn, definition) =
            (table.phase.name(), table.copy_scn.cast_signed(), table.definition.encode_to_vec());
        destination
            .execute(&sql, &[&self.capture, &self.subscriber, &name.0, &name.1, &phase, &scn, &definition])
            .await?;
        self.tables.insert(name, Table { target: None, ..table });
        Ok(())
    }

    pub async fn mark_departed(&mut self, destination: &mut Destination, name: StreamName) -> Result<()> {
        self.remove(destination, &name).await?;
        let sql = format!("INSERT INTO {SCHEMA}.tables VALUES ($1, $2, $3, $4, '{DEPARTED}', 0, '')");
        destination.execute(&sql, &[&self.capture, &self.subscriber, &name.0, &name.1]).await?;
        self.departed.insert(name);
        Ok(())
    }

    pub fn has_departed(&self, name: &StreamName) -> bool {
        self.departed.contains(name)
    }

    pub async fn remove(&mut self, destination: &mut Destination, name: &StreamName) -> Result<()> {
        if self.tables.remove(name).is_some() || self.departed.remove(name) {
            let sql = format!("DELETE FROM {SCHEMA}.tables WHERE {OURS} AND object_owner = $3 AND object_name = $4");
            destination.execute(&sql, &[&self.capture, &self.subscriber, &name.0, &name.1]).await?;
        }
        Ok(())
    }

    pub async fn instantiate(&mut self, destination: &mut Destination, name: &TableName, scn: u64) -> Result<()> {
        let sql = format!(
            "INSERT INTO {SCHEMA}.instantiations VALUES ($1, $2, $3, $4, $5)
             ON CONFLICT (capture, subscriber, schema_name, table_name) DO UPDATE SET scn = excluded.scn"
        );
        let stored = scn.cast_signed();
        destination.execute(&sql, &[&self.capture, &self.subscriber, &name.schema, &name.table, &stored]).await?;
        self.instantiations.insert(name.clone(), scn);
        Ok(())
    }

    /// Whether the user has loaded a table as of `scn` or later. The empty name asks about every table.
    pub fn is_instantiated(&self, name: impl FnOnce() -> TableName, scn: u64) -> bool {
        let every_table = || self.instantiations.get(&TableName::default());
        !self.instantiations.is_empty() && self.instantiations.get(&name()).or_else(every_table) >= Some(&scn)
    }
}

async fn create_tables(destination: &mut Destination) -> Result<()> {
    if !destination
        .query("SELECT WHERE to_regclass('tailrace_apply.instantiations') IS NOT NULL", &[])
        .await?
        .is_empty()
    {
        return Ok(());
    }
    // IF NOT EXISTS alone fails when two processes start together.
    destination.execute("SELECT pg_advisory_xact_lock(hashtextextended('tailrace apply', 0))", &[]).await?;
    if destination.query("SELECT FROM pg_namespace WHERE nspname = 'tailrace_apply'", &[]).await?.is_empty() {
        destination.define("CREATE SCHEMA tailrace_apply").await?;
    }
    for statement in CREATE {
        destination.define(statement).await?;
    }
    destination.commit().await
}

fn get<'a, T: tokio_postgres::types::FromSql<'a>>(row: &'a Row, index: usize) -> Result<T> {
    row.try_get(index).map_err(refused)
}
