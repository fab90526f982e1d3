//! PostgreSQL as a source, by logical replication with pgoutput.
//!
//! Rows come through publications that list each table and partition by itself. Event triggers (`sql/`) keep those
//! lists up to date, and write each DDL statement with the definitions that it changed into a table that is published
//! too. So the dictionary changes at the right place in the log, whenever that is read.

mod charset;
mod check;
mod copy;
mod describe;
mod dictionary;
mod failover;
mod gap;
mod inspect;
mod publication;
mod relation;
mod retention;
mod row;
mod schema;
mod scope;
mod script;
mod server;
mod settings;
mod setup;
mod slot;
mod source;
mod stored;
mod stream;
mod value;

pub use self::schema::script as setup_script;
#[cfg(any(test, fuzzing))]
pub use self::stream::replay;
