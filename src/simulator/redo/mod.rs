//! The container format: fields, change vectors, log writes and files. Nothing here knows what a row is.

mod file;
mod thread;
mod vector;

pub use file::{ACTIVATION_ID, DATABASE_NAME, DBID, Incarnation, RESETLOGS_ID, RESETLOGS_SCN};
pub use thread::{Stamp, Thread};
pub use vector::{Container, Fields, Opcode, Put, Record, Target, Xid};

/// Stands where Oracle leaves uninitialised memory. It is not zero, so that a reader cannot come to rely on it.
const JUNK: u8 = 0xA5;
