//! PostgreSQL as a source, by logical replication with pgoutput.

pub mod connect;
mod failure;
mod tls;
mod url;

use std::sync::Arc;

use crate::{
    error::{Error, Result},
    pipeline::{Source, SourceState},
    proto,
};

/// Looks the source's password up, each time that it is needed.
pub type Password = Arc<dyn Fn() -> Result<Option<String>> + Send + Sync>;

/// Every host that `url` names; a Unix socket's is its directory. Refuses a URL that holds a password.
pub fn hosts(url: &str) -> Result<Vec<String>> {
    Ok(parse_url(url)?.addresses.into_iter().map(|address| address.host).collect())
}

fn parse_url(text: &str) -> Result<url::Url> {
    let url = url::Url::parse(text)?;
    if url.password.is_some() {
        return Err(Error::invalid("the PostgreSQL URL holds a password")
            .remedy("Take it out, keep it in a secret on the server, and name that as the password secret"));
    }
    Ok(url)
}

/// Connects, and stores the identity of a new source.
pub fn create(
    _settings: &proto::PostgresSource,
    _password: Password,
    _state: Arc<dyn SourceState>,
) -> Result<Arc<dyn Source>> {
    Err(Error::internal("not built yet"))
}

/// Opens a source that [`create`] made, without connecting.
pub fn open(
    _settings: &proto::PostgresSource,
    _password: Password,
    _state: Arc<dyn SourceState>,
) -> Result<Arc<dyn Source>> {
    Err(Error::internal("not built yet"))
}
