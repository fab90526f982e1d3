//! The layout of redo, from blocks down to the fields of a change vector. No I/O, and no dictionary.

pub mod block;
pub mod bytes;
pub mod ddl;
pub mod group;
pub mod header;
pub mod image;
pub mod key;
pub mod opcode;
pub mod transaction;
pub mod vector;

use std::fmt;

use crate::error::{Class, Error, Reason};

/// What is wrong with some bytes. Whoever knows where they are makes an [`Error`] of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Flaw(pub &'static str);

pub type Parsed<T> = Result<T, Flaw>;

/// As `ok_or`. Told that a flaw is rare, the compiler keeps its registers and its inlining for the other way.
#[inline(always)]
pub fn or_flaw<T>(found: Option<T>, flaw: Flaw) -> Parsed<T> {
    let Some(found) = found else {
        std::hint::cold_path();
        return Err(flaw);
    };
    Ok(found)
}

impl From<Flaw> for Error {
    fn from(flaw: Flaw) -> Self {
        Self::new(Class::FailedPrecondition, Reason::UndecodableChange, flaw.0).remedy(WAYS_OUT)
    }
}

pub const WAYS_OUT: &str = "To go on without the change, skip the transaction or the table, then copy the table again";

pub fn corrupt(place: impl fmt::Display, flaw: Flaw) -> Error {
    Error::new(Class::DataLoss, Reason::CorruptLog, format!("{place} is corrupt: {}", flaw.0))
        .remedy("Restore the file from a backup or another archive destination, and start again; nothing is lost")
}
