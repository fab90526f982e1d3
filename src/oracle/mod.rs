//! Oracle as a source: finds redo logs, decodes them and keeps the dictionary.
//!
//! `logs` is the pipeline's reader, `prepare` its preparer and `build` its builder. `redo`, `row`, `lob` and `value`
//! know the format.

mod build;
pub mod census;
mod check;
mod checkpoint;
#[cfg_attr(not(feature = "oracle-connection"), path = "no_connection.rs")]
mod connection;
mod context;
pub mod dictionary;
mod entry;
mod fault;
mod lineage;
pub mod lob;
mod logs;
pub mod mining;
mod outcome;
mod prepare;
#[cfg(test)]
mod real_bytes;
pub mod redo;
mod resetlogs;
mod row;
mod settings;
mod source;
mod statement;
#[cfg(test)]
mod tests;
pub mod value;
