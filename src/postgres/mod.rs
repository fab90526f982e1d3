//! PostgreSQL as a source, by logical replication with pgoutput.

use std::sync::Arc;

use crate::{
    error::{Error, Result},
    pipeline::{Source, SourceState},
    proto,
};

/// Looks the source's password up, each time that it is needed.
pub type Password = Arc<dyn Fn() -> Result<Option<String>> + Send + Sync>;

/// Every host that `url` names; a Unix socket's is its directory. Refuses a URL that holds a password.
pub fn hosts(_url: &str) -> Result<Vec<String>> {
    Err(Error::internal("not built yet"))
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
