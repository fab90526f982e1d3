//! The way to a source's database, and the check that it is still the same one.

use super::{Password, stored::Identity};
use crate::{
    error::{Class, Error, Reason, Result},
    lcr::Scn,
    pgclient::{
        connection::{Connection, Mode},
        url::Url,
    },
};

pub struct Server {
    pub url: Url,
    password: Password,
    pub identity: Identity,
}

impl Server {
    pub fn new(url: Url, password: Password, identity: Identity) -> Self {
        Self { url, password, identity }
    }

    /// Takes whichever database answers as the source's own.
    pub fn meet(url: Url, password: Password) -> Result<(Self, Connection)> {
        let mut connection = Connection::open(&url, password()?.as_deref(), Mode::Sql)?;
        let identity = identify(&mut connection)?;
        Ok((Self { url, password, identity }, connection))
    }

    pub fn connect(&self, mode: Mode) -> Result<Connection> {
        let (connection, timeline) = self.connect_on_any_timeline(mode)?;
        if timeline != self.identity.timeline {
            let cause = format!(
                "the server is on timeline {timeline}, not {}: it was promoted or restored, so its log may not \
                 continue the one that was captured",
                self.identity.timeline
            );
            return Err(Error::new(Class::FailedPrecondition, Reason::TimelineChanged, cause)
                .remedy("Create a new source and capture, and copy the tables again"));
        }
        Ok(connection)
    }

    pub fn connect_on_any_timeline(&self, mode: Mode) -> Result<(Connection, u32)> {
        let mut connection = Connection::open(&self.url, (self.password)()?.as_deref(), mode)?;
        let (found, own) = (identify(&mut connection)?, &self.identity);
        if (&found.system_id, &found.database) != (&own.system_id, &own.database) {
            let cause = format!(
                "the URL leads to database {} of system {}, not to database {} of system {}",
                found.database, found.system_id, own.database, own.system_id
            );
            return Err(Error::new(Class::FailedPrecondition, Reason::DatabaseChanged, cause)
                .remedy("Point the source at its own database, or create a new source and capture for this one"));
        }
        Ok((connection, found.timeline))
    }
}

fn identify(connection: &mut Connection) -> Result<Identity> {
    let row = connection.row(
        "SELECT system_identifier, current_database(), ('x' || left(pg_walfile_name(pg_current_wal_lsn()), 8))::bit(32)::int8 \
         FROM pg_control_system()",
    )?;
    Ok(Identity { system_id: row.text(0).to_owned(), database: row.text(1).to_owned(), timeline: row.parse(2)? })
}

/// Just past the last byte of log that a walsender may read.
pub fn log_end(connection: &mut Connection) -> Result<Scn> {
    connection.row("SELECT pg_current_wal_flush_lsn()")?.lsn(0)
}
