//! One session in the database: queries, PL/SQL calls and LOB reads. It never commits.

use std::{collections::VecDeque, io::Read, sync::Arc, time::Duration};

use oracledb::{FromDbValue, ToDbValue};

use super::{
    driver::{Driver, Held},
    failure::{self, Attempt, refusal, unavailable},
};
use crate::{
    error::{Error, Reason, Result},
    lcr::Scn,
};

/// Before release 23 the driver parses a reply again at each packet, so replies are best kept near 64 KB.
const FETCH_ROWS: u32 = 500;

/// For an OUT bind, a value as large as the one that is wanted.
#[derive(Clone)]
pub enum Bind {
    Number(u64),
    Text(String),
    Bytes(Vec<u8>),
}

impl From<u64> for Bind {
    fn from(number: u64) -> Self {
        Self::Number(number)
    }
}

impl From<&str> for Bind {
    fn from(text: &str) -> Self {
        Self::Text(text.to_owned())
    }
}

impl From<String> for Bind {
    fn from(text: String) -> Self {
        Self::Text(text)
    }
}

impl Bind {
    fn value(&self) -> &dyn ToDbValue {
        match self {
            Self::Number(number) => number,
            Self::Text(text) => text,
            Self::Bytes(bytes) => bytes,
        }
    }
}

/// Clones share the session.
#[derive(Clone)]
pub struct Session {
    driver: Driver,
    user: Arc<str>,
    patience: Duration,
}

impl Session {
    pub(super) fn new(driver: Driver, user: &str, patience: Duration) -> Self {
        Self { driver, user: user.into(), patience }
    }

    /// Lets the database take longer over each round trip.
    pub fn multiply_patience(&mut self, factor: u32) {
        self.patience *= factor;
    }

    /// The connection was lost, fell silent, or made the driver fail.
    pub fn is_broken(&self) -> bool {
        self.driver.is_broken()
    }

    /// For the GRANT in a remedy.
    pub fn user(&self) -> &str {
        &self.user
    }

    pub fn current_scn(&self) -> Result<Scn> {
        self.row(super::sql::CURRENT_SCN, &[])?.get(0)
    }

    pub fn rows(&self, sql: &str, binds: &[Bind]) -> Result<Vec<Row>> {
        self.query(sql, binds, FETCH_ROWS)?.collect()
    }

    pub fn row(&self, sql: &str, binds: &[Bind]) -> Result<Row> {
        let first = self.rows(sql, binds)?.into_iter().next();
        first.ok_or_else(|| refusal(Reason::OracleError, format!("Oracle gave no row for {sql}")))
    }

    /// Holds `fetch_rows` rows at a time. It must select no LOB or vector.
    pub fn query(&self, sql: &str, binds: &[Bind], fetch_rows: u32) -> Result<Rows> {
        self.execute(sql, binds, fetch_rows, fetch_rows)
    }

    /// As [`Self::query`], with LOBs as locators.
    pub fn query_with_lobs(&self, sql: &str, binds: &[Bind], fetch_rows: u32) -> Result<Rows> {
        self.execute(sql, binds, 1, fetch_rows)
    }

    /// Oracle leaves out a value that repeats the row before. In the reply that has the first rows, the driver can
    /// restore it only if that reply also describes the columns. For a cached statement it does not, so none is cached.
    /// Nor does it for one with LOBs, whose `first_rows` must therefore be 1.
    fn execute(&self, sql: &str, binds: &[Bind], first_rows: u32, fetch_rows: u32) -> Result<Rows> {
        let sql: Arc<str> = sql.into();
        let fetch_rows = fetch_rows.max(1);
        let text = Arc::clone(&sql);
        let binds = binds.to_vec();
        let driver = self.driver.clone();
        let cursor = self.run(&sql, move |connection| {
            let builder = connection.statement(&text)?.exclude_from_cache().fetch_lobs();
            let statement = builder.prefetch_rows(first_rows.max(1)).fetch_array_size(fetch_rows).build()?;
            if !statement.is_query() {
                return Ok(None);
            }
            let cursor = statement.query(&binds.iter().map(Bind::value).collect::<Vec<_>>())?;
            Ok(Some(driver.hold(cursor)))
        })?;
        let cursor = cursor.ok_or_else(|| Error::internal(format!("this is not a query: {sql}")))?;
        Ok(Rows { session: self.clone(), sql, fetch_rows, cursor, fetched: VecDeque::new() })
    }

    /// Runs PL/SQL or ALTER SESSION, and returns the OUT binds. The text is fixed, so that none can be made to write.
    pub fn call(&self, sql: &'static str, binds: &[Bind]) -> Result<Row> {
        let binds = binds.to_vec();
        self.run(sql, move |connection| {
            let mut outcome = connection.execute(sql, &binds.iter().map(Bind::value).collect::<Vec<_>>())?;
            Ok(Row { values: outcome.out_bind_data(), lobs: Vec::new() })
        })
    }

    /// As [`Self::call`], for cleaning up: it neither waits nor fails.
    pub fn call_later(&self, sql: &'static str, binds: &[Bind]) {
        let binds = binds.to_vec();
        self.driver.run_later(move |connection| {
            let _ = connection.execute(sql, &binds.iter().map(Bind::value).collect::<Vec<_>>());
        });
    }

    /// The next bytes of a LOB, and none at its end. Text comes as UTF-8.
    pub fn read_lob(&self, lob: &mut Lob, max_bytes: usize) -> Result<Vec<u8>> {
        let mut locator = lob.0.value.take().ok_or_else(|| unavailable("the LOB's connection was lost"))?;
        let driver = self.driver.clone();
        let (locator, read) = self.run("", move |connection| {
            let mut bytes = vec![0; max_bytes];
            let read = locator.read(&mut bytes).map(|length| bytes.truncate(length));
            // The driver turns these errors into text, so only another call can tell whether the connection is lost.
            if read.is_err() {
                connection.ping()?;
            }
            Ok((driver.hold(locator), read.map(|()| bytes)))
        })?;
        lob.0 = locator;
        read.map_err(|error| {
            let message = error.to_string();
            let code = failure::codes_in(&message).next();
            match code {
                Some(code) => failure::from_server(code, &message, Attempt { user: &self.user, sql: "" }),
                None => refusal(Reason::OracleError, format!("cannot read a LOB: {message}")),
            }
        })
    }

    fn run<T: Send + 'static>(
        &self,
        sql: &str,
        job: impl FnOnce(&oracledb::Connection) -> Result<T, oracledb::Error> + Send + 'static,
    ) -> Result<T> {
        let user = Arc::clone(&self.user);
        let sql = sql.to_owned();
        // The caller has given up by then. This frees the thread, and tells the database to stop.
        let timeout = self.patience + Duration::from_secs(1);
        self.driver.run(self.patience, move |connection| {
            let outcome = connection.set_call_timeout(Some(timeout)).and_then(|()| job(connection));
            outcome.map_err(|error| failure::from_driver(&error, Attempt { user: &user, sql: &sql }))
        })
    }
}

/// The rows of a query. After an error there are no more.
pub struct Rows {
    session: Session,
    sql: Arc<str>,
    fetch_rows: u32,
    cursor: Held<oracledb::Cursor>,
    fetched: VecDeque<Row>,
}

impl Rows {
    fn fetch(&mut self) -> Result<()> {
        let Some(mut cursor) = self.cursor.value.take() else { return Ok(()) };
        let wanted = self.fetch_rows as usize;
        let driver = self.session.driver.clone();
        (self.fetched, self.cursor) = self.session.run(&self.sql, move |_| {
            let lob_types = [oracledb::DB_TYPE_BLOB, oracledb::DB_TYPE_CLOB, oracledb::DB_TYPE_NCLOB];
            let is_lob = |index: &usize| lob_types.contains(&cursor.columns()[*index].db_type());
            let lob_columns: Vec<usize> = (0..cursor.columns().len()).filter(is_lob).collect();
            let mut rows = VecDeque::new();
            for values in cursor.by_ref().take(wanted) {
                let mut row = Row { values: values?, lobs: Vec::new() };
                for &index in &lob_columns {
                    let lob: Option<oracledb::Lob> = row.values.take(index)?;
                    row.lobs.extend(lob.map(|lob| (index, Lob(driver.hold(lob)))));
                }
                rows.push_back(row);
            }
            let mut cursor = driver.hold(cursor);
            if rows.len() < wanted {
                cursor.value = None;
            }
            Ok((rows, cursor))
        })?;
        Ok(())
    }
}

impl Iterator for Rows {
    type Item = Result<Row>;

    fn next(&mut self) -> Option<Result<Row>> {
        if self.fetched.is_empty()
            && let Err(error) = self.fetch()
        {
            return Some(Err(error));
        }
        self.fetched.pop_front().map(Ok)
    }
}

pub struct Row {
    values: oracledb::Row,
    lobs: Vec<(usize, Lob)>,
}

impl Row {
    pub fn get<'a, T: FromDbValue<'a>>(&'a self, index: usize) -> Result<T> {
        self.values.get(index).map_err(|error| {
            let column = self.values.columns().get(index).map_or("a column", |column| column.name());
            refusal(Reason::OracleError, format!("cannot read {column} in Oracle's answer: {error}"))
        })
    }

    /// `None` for NULL.
    pub fn take_lob(&mut self, index: usize) -> Option<Lob> {
        let place = self.lobs.iter().position(|(column, _)| *column == index)?;
        Some(self.lobs.swap_remove(place).1)
    }

    pub fn column_names(&self) -> impl Iterator<Item = &str> {
        self.values.columns().iter().map(|column| column.name())
    }
}

/// For [`Session::read_lob`].
pub struct Lob(Held<oracledb::Lob>);
