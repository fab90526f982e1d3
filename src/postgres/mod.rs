//! PostgreSQL as a source, by logical replication with pgoutput.
//!
//! Rows come through publications that list each table and partition by itself. Event triggers (`sql/`) keep those
//! lists up to date, and write each DDL statement with the definitions that it changed into a table that is published
//! too. So the dictionary changes at the right place in the log, whenever that is read.

mod charset;
mod check;
mod copy;
mod dictionary;
mod publication;
mod relation;
mod retention;
mod row;
mod scope;
mod script;
mod server;
mod setup;
mod source;
mod stored;
mod stream;
mod value;

use std::sync::Arc;

pub use self::setup::script as setup_script;
#[cfg(any(test, fuzzing))]
pub use self::stream::replay;
use self::{relation::Relation, server::Server, source::Postgres, stored::Stored};
use crate::{
    error::{Error, Result},
    pgclient::url::Url,
    pipeline::{Source, SourceState},
    proto,
};

/// Looks the source's password up, each time that it is needed.
pub type Password = Arc<dyn Fn() -> Result<Option<String>> + Send + Sync>;

/// Every host that `url` names; a Unix socket's is its directory. Refuses a URL that holds a password.
pub fn hosts(url: &str) -> Result<Vec<String>> {
    Ok(parse_url(url)?.addresses.into_iter().map(|address| address.host).collect())
}

fn parse_url(text: &str) -> Result<Url> {
    let url = Url::parse(text)?;
    if url.password.is_some() {
        return Err(Error::invalid("the PostgreSQL URL holds a password")
            .remedy("Take it out, keep it in a secret on the server, and name that as the password secret"));
    }
    Ok(url)
}

/// Connects, and stores the identity of a new source.
pub fn create(
    settings: &proto::PostgresSource,
    password: Password,
    state: Arc<dyn SourceState>,
) -> Result<Arc<dyn Source>> {
    let (server, mut connection) = Server::meet(parse_url(&settings.url)?, password)?;
    let scn = server::log_end(&mut connection)?.saturating_sub(1);
    let stored = Stored::new(state);
    stored.initialize(&server.identity, scn, &Relation::load(&mut connection, "true")?.into_iter().collect())?;
    Ok(Arc::new(Postgres::new(server, stored)))
}

/// Opens a source that [`create`] made, without connecting.
pub fn open(
    settings: &proto::PostgresSource,
    password: Password,
    state: Arc<dyn SourceState>,
) -> Result<Arc<dyn Source>> {
    let stored = Stored::new(state);
    let server = Server::new(parse_url(&settings.url)?, password, stored.identity()?);
    Ok(Arc::new(Postgres::new(server, stored)))
}
