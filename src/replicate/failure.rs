//! Why replication stops, in words that say how to go on.

use crate::{
    client,
    error::{Class, Error, Reason},
};

pub fn stop(reason: Reason, cause: impl Into<String>) -> Error {
    Error::new(Class::FailedPrecondition, reason, cause)
}

pub fn broken_stream(cause: &str) -> Error {
    Error::new(Class::DataLoss, Reason::BrokenStream, format!("the stream is broken: {cause}"))
}

pub fn gap(cause: &str) -> Error {
    let cause = format!("the stream does not continue the destination: {}", cause.trim_end_matches('.'));
    stop(Reason::ChangesLost, cause).remedy("Begin again with --start-over")
}

/// What the end of a subscription means for its destination.
pub fn stream_failure(error: client::Error) -> Error {
    match error.known_reason() {
        Some(Reason::EpochChanged | Reason::CaptureReplaced | Reason::PositionNotRetained) => gap(&error.to_string()),
        Some(Reason::StreamReplaced) => {
            Error::new(Class::Conflict, Reason::Fenced, "a newer reader has taken over this subscriber")
                .remedy("Run one process for each --subscriber")
        }
        _ => error.into(),
    }
}

/// Adds further ways on to an error's own remedy. An outage needs none.
pub fn or_else(error: Error, ways: &str) -> Error {
    let remedy = match error.advice() {
        _ if error.class() == Class::Unavailable => return error,
        Some(own) => format!("{own}; or {ways}"),
        None => format!("To go on, {ways}"),
    };
    error.remedy(remedy)
}

/// The ways past the LCR at a position, for [`or_else`].
pub fn ways_past(position: &str, transaction_id: &str, reload_advice: Option<String>) -> String {
    let mut ways = format!("skip it with --skip {position}");
    if !transaction_id.is_empty() {
        ways += &format!(", or its transaction with --skip-transaction {transaction_id}");
    }
    if let Some(advice) = reload_advice {
        ways += &format!("; or {advice}");
    }
    ways
}
