//! PostgreSQL's errors as ours: which of them pass by themselves, and what to do about the rest.

use crate::error::{Class, Error, Reason};

// Classes of SQLSTATE: the first two characters.
const CONNECTION_EXCEPTION: &str = "08";
const INVALID_AUTHORIZATION: &str = "28";
const TRANSACTION_ROLLBACK: &str = "40";
const INSUFFICIENT_RESOURCES: &str = "53";
const OPERATOR_INTERVENTION: &str = "57";

const DEADLOCK_DETECTED: &str = "40P01";
const INSUFFICIENT_PRIVILEGE: &str = "42501";
const CONFIGURATION_LIMIT_EXCEEDED: &str = "53400";
pub const OBJECT_IN_USE: &str = "55006";
const LOCK_NOT_AVAILABLE: &str = "55P03";

pub fn unavailable(cause: impl Into<String>) -> Error {
    Error::new(Class::Unavailable, Reason::PostgresUnavailable, cause)
}

/// `code` is an SQLSTATE.
pub fn from_server(code: &str, message: &str) -> Error {
    let cause = format!("{message} (SQLSTATE {code})");
    let error = match (code.get(..2).unwrap_or_default(), code) {
        (_, LOCK_NOT_AVAILABLE | DEADLOCK_DETECTED) => {
            Error::new(Class::Unavailable, Reason::PostgresLockTimeout, cause)
        }
        (_, CONFIGURATION_LIMIT_EXCEEDED) => Error::new(Class::LimitExceeded, Reason::PostgresLimit, cause)
            .remedy("Raise the setting that the message names, or drop what is no longer used"),
        (CONNECTION_EXCEPTION | TRANSACTION_ROLLBACK | INSUFFICIENT_RESOURCES | OPERATOR_INTERVENTION, _)
        | (_, OBJECT_IN_USE) => unavailable(cause),
        (INVALID_AUTHORIZATION, _) => Error::new(Class::FailedPrecondition, Reason::PostgresLoginFailed, cause)
            .remedy("Check the user, the password and pg_hba.conf"),
        (_, INSUFFICIENT_PRIVILEGE) => Error::new(Class::FailedPrecondition, Reason::PostgresPrivilegeMissing, cause),
        _ => Error::new(Class::FailedPrecondition, Reason::PostgresError, cause),
    };
    error.with_sqlstate(code)
}

pub fn scram_failed(error: &std::io::Error) -> Error {
    // postgres-protocol has a limit on iterations that libpq does not.
    Error::new(Class::FailedPrecondition, Reason::PostgresLoginFailed, format!("the login failed: {error}"))
        .remedy("Check the password, which must have been set with scram_iterations at 100000 or less")
}

/// Of the failures of several tries at connecting, keeps the first that got past TLS.
pub fn keep_most_telling(kept: &mut Option<Error>, error: Error) {
    if kept.as_ref().is_none_or(|kept| kept.reason() == Reason::PostgresConnectionRefused) {
        *kept = Some(error);
    }
}
