//! What apply keeps in the destination, written in the same transactions as the rows.

use std::{
    collections::{HashMap, HashSet},
    rc::Rc,
};

use prost::Message;
use rustc_hash::FxHashMap;
use tokio_postgres::Row;

use super::{database::Database, failure::refused, names::TableName, namesakes::Namesakes, target::Target};
use crate::{
    error::{Class, Error, Reason, Result},
    lcr::Scn,
    proto::TableDefinition,
    replicate::{
        Options, StreamName,
        destination::{Checkpoint, FirstCopy},
        failure::stop,
        stream_name,
    },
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
    /// `None` before the first run has begun.
    pub checkpoint: Option<Checkpoint>,
    /// The SCN at which the first copy, of all tables, began.
    pub copy_scn: Option<Scn>,
    pub first_copy: FirstCopy,
    pub namesakes: Namesakes,
    tables: FxHashMap<StreamName, Table>,
    /// Names that a table has left the capture from, so that the destination's rows under them are out of date.
    departed: HashSet<StreamName>,
    instantiations: HashMap<TableName, Scn>,
    /// The destination has a row for this subscriber that is not from before a start over.
    is_stored: bool,
    /// That of a connection which only copies tables, and so stores no position.
    pub is_worker: bool,
    unsaved_tables: HashSet<StreamName>,
    unsaved_instantiations: Vec<(TableName, Scn)>,
}

impl State {
    pub async fn load(database: &mut Database, options: &Options, starts_over: bool) -> Result<Self> {
        create_tables(database).await?;
        let mut state = Self {
            capture: options.capture.clone(),
            subscriber: options.subscriber.clone(),
            checkpoint: None,
            copy_scn: None,
            first_copy: FirstCopy::Due,
            namesakes: Namesakes::read(database).await?,
            tables: FxHashMap::default(),
            departed: HashSet::new(),
            instantiations: HashMap::new(),
            is_stored: false,
            is_worker: false,
            unsaved_tables: HashSet::new(),
            unsaved_instantiations: Vec::new(),
        };
        if starts_over {
            return Ok(state);
        }
        let mut select = async |columns: &str, table: &str| {
            let sql = format!("SELECT {columns} FROM {SCHEMA}.{table} WHERE {OURS}");
            database.query(&sql, &[&options.capture, &options.subscriber]).await
        };
        let Some(row) = select("format", "subscribers").await?.pop() else { return Ok(state) };
        if get::<i32>(&row, 0)? != FORMAT {
            let cause = format!("the state in the destination's schema {SCHEMA} is from a later version of Tailrace");
            return Err(stop(Reason::FormatUnsupported, cause).remedy("Run that version"));
        }
        for row in select("capture_id, epoch, position, copy_scn", "subscribers").await? {
            let epoch = get::<i64>(&row, 1)?.cast_unsigned();
            state.checkpoint = Some(Checkpoint { capture_id: get(&row, 0)?, epoch, position: get(&row, 2)? });
            state.end_first_copy(get::<Option<i64>>(&row, 3)?.map(i64::cast_unsigned));
            state.is_stored = true;
        }
        for row in select("definition, phase, copy_scn, object_owner, object_name", "tables").await? {
            let definition = TableDefinition::decode(get::<&[u8]>(&row, 0)?);
            let phase = get::<&str>(&row, 1)?;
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

    pub fn end_first_copy(&mut self, scn: Option<Scn>) {
        self.copy_scn = scn;
        self.first_copy = if scn.is_some() { FirstCopy::Made } else { FirstCopy::Declined };
    }

    pub fn tables(&self) -> &FxHashMap<StreamName, Table> {
        &self.tables
    }

    pub fn put(&mut self, table: Table) {
        let name = stream_name(&table.definition);
        self.remove(&name);
        self.tables.insert(name, Table { target: None, ..table });
    }

    pub fn remove(&mut self, name: &StreamName) {
        self.tables.remove(name);
        self.departed.remove(name);
        self.unsaved_tables.insert(name.clone());
    }

    pub fn set_target(&mut self, name: &StreamName, target: Rc<Target>) {
        if let Some(table) = self.tables.get_mut(name) {
            table.target = Some(target);
        }
    }

    /// After DDL that the definitions do not show.
    pub fn forget_target(&mut self, name: &StreamName) {
        if let Some(table) = self.tables.get_mut(name) {
            table.target = None;
        }
    }

    pub fn forget_targets(&mut self) {
        self.tables.values_mut().for_each(|table| table.target = None);
    }

    pub fn mark_departed(&mut self, name: StreamName) {
        self.remove(&name);
        self.departed.insert(name);
    }

    pub fn has_departed(&self, name: &StreamName) -> bool {
        self.departed.contains(name)
    }

    /// The empty name stands for every table.
    pub fn instantiate(&mut self, name: TableName, scn: Scn) {
        self.instantiations.insert(name.clone(), scn);
        self.unsaved_instantiations.push((name, scn));
    }

    /// The SCN as of which the user has loaded a table.
    pub fn instantiation_scn(&self, name: impl FnOnce() -> TableName) -> Option<Scn> {
        if self.instantiations.is_empty() {
            return None;
        }
        self.instantiations.get(&name()).or_else(|| self.instantiations.get(&TableName::default())).copied()
    }

    /// Writes a position, and all that has changed since the last call, in the open transaction.
    pub async fn save(&mut self, database: &mut Database, position: &str) -> Result<()> {
        if !self.is_worker {
            self.save_position(database, position).await?;
        }
        let Self { capture, subscriber, .. } = &*self;
        for name @ (owner, table) in &self.unsaved_tables {
            let sql = format!("DELETE FROM {SCHEMA}.tables WHERE {OURS} AND object_owner = $3 AND object_name = $4");
            database.execute(&sql, &[capture, subscriber, owner, table]).await?;
            let (phase, scn, definition) = match self.tables.get(name) {
                Some(table) => (table.phase.name(), table.copy_scn.cast_signed(), table.definition.encode_to_vec()),
                None if self.departed.contains(name) => (DEPARTED, 0, Vec::new()),
                None => continue,
            };
            let sql = format!("INSERT INTO {SCHEMA}.tables VALUES ($1, $2, $3, $4, $5, $6, $7)");
            database.execute(&sql, &[capture, subscriber, owner, table, &phase, &scn, &definition]).await?;
        }
        for (name, scn) in &self.unsaved_instantiations {
            let sql = format!(
                "INSERT INTO {SCHEMA}.instantiations VALUES ($1, $2, $3, $4, $5)
                 ON CONFLICT (capture, subscriber, schema_name, table_name) DO UPDATE SET scn = excluded.scn"
            );
            database.execute(&sql, &[capture, subscriber, &name.schema, &name.table, &scn.cast_signed()]).await?;
        }
        self.unsaved_tables.clear();
        self.unsaved_instantiations.clear();
        Ok(())
    }

    /// Fails if the stored position has moved. So even where the lock does not hold, as behind a pooler, two processes
    /// cannot both commit a change.
    async fn save_position(&mut self, database: &mut Database, position: &str) -> Result<()> {
        let Self { capture, subscriber, checkpoint, .. } = self;
        let checkpoint = checkpoint.as_mut().ok_or_else(|| Error::internal("a commit before the stream's start"))?;
        let earlier = std::mem::replace(&mut checkpoint.position, position.to_owned());
        if std::mem::replace(&mut self.is_stored, true) {
            let sql = format!(
                "UPDATE {SCHEMA}.subscribers SET position = $3, apply_time = now() WHERE {OURS} AND position = $4"
            );
            return match database.execute(&sql, &[capture, subscriber, &position, &earlier]).await? {
                1 => Ok(()),
                _ => Err(Error::new(
                    Class::Unavailable,
                    Reason::ApplyRunning,
                    "another process changed the stored position",
                )),
            };
        }
        for table in ["subscribers", "tables", "instantiations"] {
            database.execute(&format!("DELETE FROM {SCHEMA}.{table} WHERE {OURS}"), &[capture, subscriber]).await?;
        }
        let sql = format!("INSERT INTO {SCHEMA}.subscribers VALUES ($1, $2, {FORMAT}, $3, $4, $5, $6)");
        let epoch = checkpoint.epoch.cast_signed();
        let copy_scn = self.copy_scn.map(u64::cast_signed);
        database.execute(&sql, &[capture, subscriber, &checkpoint.capture_id, &epoch, &position, &copy_scn]).await?;
        Ok(())
    }
}

async fn create_tables(database: &mut Database) -> Result<()> {
    if !database.query("SELECT WHERE to_regclass('tailrace_apply.instantiations') IS NOT NULL", &[]).await?.is_empty() {
        return Ok(());
    }
    // IF NOT EXISTS alone fails when two processes start together.
    database.execute("SELECT pg_advisory_xact_lock(hashtextextended('tailrace apply', 0))", &[]).await?;
    if database.query("SELECT FROM pg_namespace WHERE nspname = 'tailrace_apply'", &[]).await?.is_empty() {
        database.define("CREATE SCHEMA tailrace_apply").await?;
    }
    for statement in CREATE {
        database.define(statement).await?;
    }
    database.commit().await
}

fn get<'a, T: tokio_postgres::types::FromSql<'a>>(row: &'a Row, index: usize) -> Result<T> {
    row.try_get(index).map_err(refused)
}
