//! One run of a capture: from the replication connection to the output.
//!
//! pgoutput sends whole transactions in commit order, so the reader follows the dictionary itself and gives each row
//! its layout. Preparers format the rows, and the builder only hands them on. Two more threads keep the connection
//! alive and watch over what the stream relies on.

mod batch;
mod builder;
mod coverage;
mod ddl;
mod decoder;
mod definitions;
mod effects;
mod event;
mod feedback;
mod overtaking;
mod plain;
mod reader;
#[cfg(any(test, fuzzing))]
pub mod replay;
mod routes;
mod run;
mod state;
mod tables;
mod transaction;
mod watch;

pub use self::{batch::POSITION_WIDTH, run::Stream};
