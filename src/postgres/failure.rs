//! PostgreSQL's errors as ours: which of them pass by themselves, and what to do about the rest.

use crate::error::{Class, Error};

pub fn unavailable(cause: impl Into<String>) -> Error {
    Error::new(Class::Unavailable, "POSTGRES_UNAVAILABLE", cause)
}

/// `code` is an SQLSTATE.
pub fn from_server(code: &str, message: &str) -> Error {
    let cause = format!("{message} (SQLSTATE {code})");
    match (code.get(..2).unwrap_or_default(), code) {
        (_, "55P03" | "40P01") => Error::new(Class::Unavailable, "POSTGRES_LOCK_TIMEOUT", cause),
        (_, "53400") => Error::new(Class::LimitExceeded, "POSTGRES_LIMIT", cause)
            .remedy("Raise the setting that the message names, or drop what is no longer used"),
        ("08" | "40" | "53" | "57", _) | (_, "55006") => unavailable(cause),
        ("28", _) => Error::new(Class::FailedPrecondition, "POSTGRES_LOGIN_FAILED", cause)
            .remedy("Check the user, the password and pg_hba.conf"),
        (_, "42501") => Error::new(Class::FailedPrecondition, "POSTGRES_PRIVILEGE_MISSING", cause),
        _ => Error::new(Class::FailedPrecondition, "POSTGRES_ERROR", cause),
    }
}

pub fn scram_failed(error: &std::io::Error) -> Error {
    let failure = Error::new(Class::FailedPrecondition, "POSTGRES_LOGIN_FAILED", format!("SCRAM failed: {error}"));
    // postgres-protocol has a limit that libpq does not.
    match error.to_string().contains("iteration count") {
        true => failure.remedy("Set the user's password again, with scram_iterations at 100000 or less"),
        false => failure,
    }
}

/// Of the failures of several tries at connecting, keeps the first that is not just a server without TLS.
pub fn keep_most_telling(kept: &mut Option<Error>, error: Error) {
    if kept.as_ref().is_none_or(|kept| kept.reason() == "POSTGRES_CONNECTION_REFUSED" && kept.cause().contains("TLS")) {
        *kept = Some(error);
    }
}
