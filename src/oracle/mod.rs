//! Oracle as a source: finds redo logs, decodes them and keeps the dictionary.

pub mod dictionary;
pub mod value;

use std::sync::Arc;

use crate::{
    error::{Error, Result},
    pipeline::{Source, SourceState},
    proto,
};

/// Stores a new source's first dictionary, from a snapshot file in either format.
pub fn create(
    _settings: &proto::OracleSource,
    _snapshot: &[u8],
    _state: Arc<dyn SourceState>,
) -> Result<Arc<dyn Source>> {
    Err(Error::internal("not built yet"))
}

/// Opens a source that [`create`] made. It touches no log until a capture runs.
pub fn open(_settings: &proto::OracleSource, _state: Arc<dyn SourceState>) -> Result<Arc<dyn Source>> {
    Err(Error::internal("not built yet"))
}
