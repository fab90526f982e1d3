//! Why apply stops, in words that say how to go on.

use std::io;

use tokio_postgres::error::SqlState;

use super::{names::TableName, target::Target};
use crate::{
    dialect::quote,
    error::{Class, Error, Reason},
    replicate::failure::stop,
};

/// As an error's `file` field names it, in any language.
const LOCK_MANAGER: &str = "lock.c";

pub fn conflict(cause: &str) -> Error {
    Error::new(Class::Conflict, Reason::ApplyConflict, format!("conflict: {cause}"))
        .remedy("Make the destination's row what the source had before this change")
}

/// The end of a sentence about a conflict.
pub fn name_columns(names: &[String]) -> String {
    let quoted =
        names.iter().map(|name| quote(&name.replace(char::is_control, "\u{fffd}"))).collect::<Vec<_>>().join(", ");
    match names.len() {
        0 => String::new(),
        1 => format!(" in column {quoted}"),
        _ => format!(" in columns {quoted}"),
    }
}

/// As [`refused`], naming the columns of a table's key that a row has violated.
pub fn refused_row(error: tokio_postgres::Error, target: &Target) -> Error {
    let constraint = error.as_db_error().and_then(|refusal| refusal.constraint());
    let index = target.indexes.iter().find(|index| Some(index.name.as_str()) == constraint);
    describe(&error, index.map_or(&[], |index| &index.columns))
}

/// What the destination answered. `Class::Unavailable` may pass by itself.
pub fn refused(error: tokio_postgres::Error) -> Error {
    describe(&error, &[])
}

fn describe(error: &tokio_postgres::Error, key: &[String]) -> Error {
    let Some(refusal) = error.as_db_error() else {
        let source = std::error::Error::source(error);
        let cause = source.map_or_else(|| error.to_string(), |source| format!("{error}: {source}"));
        // What cannot be encoded or parsed is an I/O error too, and would be the same on every try.
        let io = source.and_then(|source| source.downcast_ref::<io::Error>());
        return match error.is_closed() || io.is_some_and(|io| io.kind() != io::ErrorKind::InvalidInput) {
            true => Error::new(Class::Unavailable, Reason::DestinationUnavailable, format!("the destination: {cause}")),
            false => stop(Reason::DestinationRefused, cause),
        };
    };
    let code = refusal.code().code();
    let mut message = refusal.message().to_owned();
    // Complaints about data quote the value.
    if let (true, Some(first), Some(last)) = (code.starts_with("22"), message.find('"'), message.rfind('"')) {
        message.replace_range(first..=last, "\"…\"");
    }
    let cause = format!("the destination says: {message} (SQLSTATE {code})");
    let error = match (code.get(..2).unwrap_or_default(), code) {
        _ if *refusal.code() == SqlState::UNIQUE_VIOLATION => {
            conflict(&format!("duplicate key{}; {cause}", name_columns(key)))
        }
        // The code is also that of a lack of memory, and only the module that raised it tells them apart.
        (_, "53200") if refusal.file() == Some(LOCK_MANAGER) => {
            stop(Reason::DestinationRefused, cause).remedy("Raise the destination's max_locks_per_transaction")
        }
        ("08" | "40" | "53" | "57", _) | (_, "55P03" | "25006") => {
            Error::new(Class::Unavailable, Reason::DestinationUnavailable, cause)
        }
        (_, "42501") => {
            stop(Reason::DestinationRefused, cause).remedy("Grant that to the user in the destination's URL")
        }
        _ => stop(Reason::DestinationRefused, cause).remedy("Fix the destination and run apply again"),
    };
    error.with_sqlstate(code)
}

/// How to bring a table level with its source again.
pub fn reload_advice(can_copy: bool, table: &TableName) -> String {
    match can_copy {
        true => format!("copy the table again with --recopy {table}"),
        false => format!("load the table again as of a later SCN and give --instantiation-scn {table}=SCN"),
    }
}
