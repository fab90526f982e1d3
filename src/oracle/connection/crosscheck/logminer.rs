//! LogMiner's side.

use std::{collections::BTreeMap, ops::RangeInclusive, sync::atomic::Ordering::Relaxed};

use super::{
    change::{Change, Changes, Xid},
    sql::{self, change as column},
    statement::{self, Literal},
    tables::Tables,
    value::of_logminer,
};
use crate::{
    error::{Error, Result},
    lcr::Scn,
    oracle::{
        connection::{Login, Row, Session, copy, ora_code, sql as log_sql},
        dictionary::Facts,
        redo::key::RecordKey,
    },
    pipeline::Crosscheck,
    proto::CommandType,
};

/// LogMiner is silent while it reads redo that holds no change to a user's table.
const TIMEOUT_FACTOR: u32 = 30;
const FETCH_ROWS: u32 = 100;
/// The root container has the id 1, and the seed 2.
const FIRST_PLUGGABLE_ID: u16 = 3;
const MISSING_LOG_FILE: u32 = 1291;
const INSUFFICIENT_PRIVILEGES: u32 = 1031;

/// Values of OPERATION_CODE.
const INSERT: u32 = 1;
const DELETE: u32 = 2;
const UPDATE: u32 = 3;

pub struct ArchivedLog {
    thread: u32,
    sequence: u32,
    pub first_scn: Scn,
    name: String,
}

/// Those with any of the SCNs, a row for each copy.
pub fn archived_logs(session: &Session, facts: &Facts, scns: &RangeInclusive<Scn>) -> Result<Vec<ArchivedLog>> {
    let mut logs = Vec::new();
    for row in session.rows(log_sql::ARCHIVED_LOGS, &[(*scns.start()).into(), u64::from(facts.resetlogs_id).into()])? {
        let log = ArchivedLog { thread: row.get(0)?, sequence: row.get(1)?, first_scn: row.get(3)?, name: row.get(7)? };
        if row.get::<u32>(2)? == facts.resetlogs_id && log.first_scn <= *scns.end() {
            logs.push(log);
        }
    }
    Ok(logs)
}

pub struct LogMiner {
    session: Session,
    /// For `sql::CHANGES`.
    container: String,
}

impl LogMiner {
    /// `scns` has to reach back to the begin of every transaction that is wanted.
    pub fn start(login: &Login, facts: &Facts, scns: &RangeInclusive<Scn>) -> Result<Self> {
        let mut session = login.connect()?;
        session.multiply_patience(TIMEOUT_FACTOR);
        let is_pluggable = facts.container_id >= FIRST_PLUGGABLE_ID;
        let container = if is_pluggable { facts.source_database.clone() } else { "-".to_owned() };
        let miner = Self { session, container };
        miner.prepare(is_pluggable, facts, scns).map_err(|error| miner.explain(error))?;
        Ok(miner)
    }

    fn prepare(&self, is_pluggable: bool, facts: &Facts, scns: &RangeInclusive<Scn>) -> Result<()> {
        let session = &self.session;
        // In the pluggable database, whose zone may not be the root's.
        session.call(copy::sql::USE_DATABASE_ZONE, &[])?;
        if !is_pluggable {
            self.add_logs(facts, scns)?;
        } else if session.row(sql::IS_COMMON_USER, &[])?.get::<&str>(0)? == "YES" {
            session.call(sql::GO_TO_ROOT, &[])?;
            self.add_logs(facts, scns)?;
        }
        session.call(sql::FIX_FORMATS, &[])?;
        session.call(sql::START, &[(*scns.start()).into(), (*scns.end()).into()]).map(drop)
    }

    /// The online logs are listed first, so that a switch between the two lists hides none.
    fn add_logs(&self, facts: &Facts, scns: &RangeInclusive<Scn>) -> Result<()> {
        let mut names = BTreeMap::<(u32, u32), String>::new();
        for row in self.session.rows(log_sql::ONLINE_LOGS, &[])? {
            if let ("NO", Some(member)) = (row.get::<&str>(2)?, row.get(3)?) {
                names.insert((row.get(0)?, row.get(1)?), member);
            }
        }
        let archived = archived_logs(&self.session, facts, scns)?;
        names.extend(archived.into_iter().rev().map(|log| ((log.thread, log.sequence), log.name)));
        names.into_values().try_for_each(|name| self.session.call(sql::ADD_LOG, &[name.into()]).map(drop))
    }

    pub fn read(self, request: &Crosscheck, tables: &Tables, commits: &RangeInclusive<Scn>) -> Result<Changes> {
        let mut changes = Changes::new(&request.budget)?;
        let binds = [(*commits.start()).into(), (*commits.end()).into(), self.container.as_str().into()];
        let mut statement = String::new();
        for row in self.session.query(sql::CHANGES, &binds, FETCH_ROWS).map_err(|error| self.explain(error))? {
            if request.stop.load(Relaxed) {
                return Err(Error::stopped());
            }
            let row = row.map_err(|error| self.explain(error))?;
            statement.push_str(text(&row, column::SQL)?);
            if number(&row, column::CONTINUES)? == 0 {
                add_change(&row, &statement, tables, &mut changes)?;
                statement.clear();
            }
        }
        self.session.call(sql::END, &[])?;
        Ok(changes)
    }

    fn explain(&self, error: Error) -> Error {
        let user = self.session.user();
        match ora_code(&error) {
            Some(MISSING_LOG_FILE) => error.remedy("Give a later --start-scn, or restore the archived logs"),
            Some(INSUFFICIENT_PRIVILEGES) => error.remedy(format!(
                "Run GRANT LOGMINING, EXECUTE_CATALOG_ROLE TO {user}. A common user needs them in the root too, and \
                 SET CONTAINER"
            )),
            _ => error,
        }
        .at("LogMiner")
    }
}

fn add_change(row: &Row, statement: &str, tables: &Tables, changes: &mut Changes) -> Result<()> {
    let Some(table) = tables.find(text(row, column::OWNER)?, text(row, column::TABLE)?) else { return Ok(()) };
    let command = match number(row, column::OPERATION)? {
        INSERT => CommandType::Insert,
        DELETE => CommandType::Delete,
        UPDATE => CommandType::Update,
        _ => CommandType::Unspecified,
    };
    // Any other status says that the statement is not made from the table's definition.
    let is_described = number(row, column::STATUS)? == 0;
    let (command, images) = match statement::parse(statement) {
        Some(images) if is_described => (command, images),
        _ => (CommandType::Unspecified, statement::Images::default()),
    };
    let image =
        |values: &[(String, Literal)]| table.image(values.iter().map(|(name, value)| (name, value)), of_logminer);
    let record = RecordKey {
        scn: row.get(column::SCN)?,
        sub_scn: 0,
        thread: number(row, column::THREAD)? as u16,
        sequence: number(row, column::SEQUENCE)?,
        block: number(row, column::BLOCK)?,
        offset: number(row, column::OFFSET)? as u16,
    };
    let change = Change::new(record, text(row, column::ROW_ID)?, image(&images.old), image(&images.new));
    // Tailrace gives the work of parallel servers under the transaction that they serve.
    let parent = xid(row, column::PARENT_XID)?;
    changes.add(if parent == Xid::default() { xid(row, column::XID)? } else { parent }, table, command, &change)
}

fn xid(row: &Row, first: usize) -> Result<Xid> {
    Ok([number(row, first)?, number(row, first + 1)?, number(row, first + 2)?])
}

fn number(row: &Row, place: usize) -> Result<u32> {
    Ok(row.get::<Option<u32>>(place)?.unwrap_or(0))
}

fn text(row: &Row, place: usize) -> Result<&str> {
    Ok(row.get::<Option<&str>>(place)?.unwrap_or(""))
}
