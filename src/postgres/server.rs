//! The way to a source's database, and the check that it is still the same one.

use std::sync::{
    Arc,
    atomic::{AtomicU32, Ordering::Relaxed},
};

use serde::{Deserialize, Serialize};

use crate::{
    error::{Class, Error, Reason, Result},
    lcr::Scn,
    pgclient::{
        connection::{Connection, Mode},
        url::Url,
    },
};

/// Looks the source's password up, each time that it is needed.
pub type Password = Arc<dyn Fn() -> Result<Option<String>> + Send + Sync>;

/// This is also its stored form.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    pub system_id: String,
    /// The one on which the source was created.
    pub timeline: u32,
    pub database: String,
}

impl Identity {
    fn of(connection: &mut Connection) -> Result<Self> {
        let row = connection.row(
            "SELECT system_identifier, current_database(), \
               ('x' || left(pg_walfile_name(pg_current_wal_lsn()), 8))::bit(32)::int8 FROM pg_control_system()",
        )?;
        Ok(Self { system_id: row.text(0).to_owned(), database: row.text(1).to_owned(), timeline: row.parse(2)? })
    }

    pub fn check_database(&self, found: &Self) -> Result<()> {
        if found.system_id == self.system_id && found.database == self.database {
            return Ok(());
        }
        let cause = format!(
            "the URL leads to database {} of system {}, not to database {} of system {}",
            found.database, found.system_id, self.database, self.system_id
        );
        Err(Error::new(Class::FailedPrecondition, Reason::DatabaseChanged, cause)
            .remedy("Point the source at its own database, or create a new source and capture for this one"))
    }
}

pub struct Server {
    pub url: Url,
    password: Password,
    pub identity: Identity,
    /// The latest that a capture has followed the database to.
    timeline: AtomicU32,
}

impl Server {
    pub fn new(url: Url, password: Password, identity: Identity) -> Self {
        Self { url, password, timeline: identity.timeline.into(), identity }
    }

    /// Takes whichever database answers as the source's own.
    pub fn meet(url: Url, password: Password) -> Result<(Self, Connection)> {
        let mut connection = Connection::open(&url, password()?.as_deref(), Mode::Sql)?;
        let identity = Identity::of(&mut connection)?;
        Ok((Self::new(url, password, identity), connection))
    }

    pub fn timeline(&self) -> u32 {
        self.timeline.load(Relaxed)
    }

    pub fn follow(&self, timeline: u32) {
        self.timeline.fetch_max(timeline, Relaxed);
    }

    pub fn connect(&self, mode: Mode) -> Result<Connection> {
        let (connection, timeline) = self.connect_on_any_timeline(mode)?;
        if timeline != self.timeline() {
            return Err(timeline_changed(
                timeline,
                self.timeline(),
                "its log may not continue the one that was captured",
            ));
        }
        Ok(connection)
    }

    pub fn connect_on_any_timeline(&self, mode: Mode) -> Result<(Connection, u32)> {
        let (connection, found) = self.connect_to_any(mode)?;
        self.identity.check_database(&found)?;
        Ok((connection, found.timeline))
    }

    /// Connects to whichever database the URL leads to.
    pub fn connect_to_any(&self, mode: Mode) -> Result<(Connection, Identity)> {
        let mut connection = Connection::open(&self.url, (self.password)()?.as_deref(), mode)?;
        let found = Identity::of(&mut connection)?;
        Ok((connection, found))
    }
}

pub fn timeline_changed(found: u32, expected: u32, problem: &str) -> Error {
    let cause =
        format!("the server is on timeline {found}, not {expected}: it was promoted or restored, and {problem}");
    Error::new(Class::FailedPrecondition, Reason::TimelineChanged, cause)
        .remedy("Create a new source and capture, and copy the tables again")
}

/// Just past the last byte of log that a walsender may read.
pub fn log_end(connection: &mut Connection) -> Result<Scn> {
    connection.row("SELECT pg_current_wal_flush_lsn()")?.lsn(0)
}
