//! PostgreSQL as a source, by logical replication with pgoutput.
//!
//! Rows come through publications that list each table and partition by itself. Event triggers (`sql/`) keep those
//! lists up to date, and write each DDL statement with the definitions that it changed into a table that is published
//! too. So the dictionary changes at the right place in the log, whenever that is read.

mod charset;
mod check;
mod copy;
mod dictionary;
mod inspect;
mod publication;
mod relation;
mod retention;
mod row;
mod scope;
mod script;
mod server;
mod settings;
mod setup;
mod source;
mod stored;
mod stream;
mod value;

pub use self::setup::script as setup_script;
#[cfg(any(test, fuzzing))]
pub use self::stream::replay;
use crate::error::Result;

/// Looks the source's password up, each time that it is needed.
type Password = std::sync::Arc<dyn Fn() -> Result<Option<String>> + Send + Sync>;
