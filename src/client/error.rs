//! The client's error type.

use std::fmt;

use tonic::{Code, Status};
use tonic_types::StatusExt;

use crate::error::{Class, Reason};

/// What kind of thing went wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An endpoint, certificate, token or option is not usable.
    InvalidSettings,
    /// No endpoint answered as the owner of the captures. Trying again later may work.
    Unreachable,
    /// The server refused the request. [`Error::status`] has its code and details.
    Refused,
    /// The capture has aborted, and everything that it captured before has been received.
    CaptureAborted,
    /// The stream holds a kind of LCR, command or value that this version of the client does not know.
    UnknownKind,
    /// The stream breaks its own rules, for instance with a position that does not increase.
    BrokenStream,
    /// A transaction is larger than the limit set for holding one in memory.
    TooLarge,
}

/// Why a call failed, in words that name the remedy where there is one.
#[derive(Clone, Debug)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    status: Option<Status>,
}

impl Error {
    pub(super) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), status: None }
    }

    pub(super) fn broken(what: impl fmt::Display) -> Self {
        Self::new(ErrorKind::BrokenStream, format!("the stream is broken: {what}. Please report it."))
    }

    pub(super) fn unknown(what: &str, position: &str) -> Self {
        let message = format!("the LCR at position {position:?} has {what} that this client does not know");
        Self::new(ErrorKind::UnknownKind, message + ". Upgrade the client.")
    }

    pub(super) fn ended() -> Self {
        Self::new(ErrorKind::Unreachable, "the server ended the stream")
    }

    /// What kind of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The gRPC status, if a call ended with one.
    pub fn status(&self) -> Option<&Status> {
        self.status.as_ref()
    }

    /// The server's stable name for the cause, such as `EPOCH_CHANGED`, if it gave one.
    pub fn reason(&self) -> Option<String> {
        Some(self.status.as_ref()?.get_details_error_info()?.reason)
    }

    /// `None` also for a reason that only a later version knows.
    pub(crate) fn known_reason(&self) -> Option<crate::error::Reason> {
        self.reason()?.parse().ok()
    }
}

impl From<Status> for Error {
    fn from(status: Status) -> Self {
        // A status with a source was made on this side, from a failure of the transport.
        let transport = std::error::Error::source(&status).map(root_cause);
        let (kind, message) = match (transport, status.code()) {
            (Some(cause), _) => (ErrorKind::Unreachable, format!("the connection to the server failed: {cause}")),
            (None, Code::Unavailable | Code::Cancelled) => (ErrorKind::Unreachable, status.message().to_owned()),
            // The server gives details with each of its own errors, so this is a stream cut short, or a proxy's word.
            (None, Code::Unknown | Code::Internal | Code::DeadlineExceeded) if status.details().is_empty() => {
                (ErrorKind::Unreachable, format!("the connection to the server failed: {}", status.message()))
            }
            (None, code) if status.message().is_empty() => (ErrorKind::Refused, code.description().to_owned()),
            (None, _) => (ErrorKind::Refused, status.message().to_owned()),
        };
        Self { kind, message, status: Some(status) }
    }
}

/// The innermost error, which is the one that says something: the outer ones only say "transport error".
pub(super) fn root_cause(mut error: &(dyn std::error::Error + 'static)) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    error.to_string()
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

impl From<Error> for crate::error::Error {
    fn from(error: Error) -> Self {
        let (class, reason) = match error.kind {
            ErrorKind::InvalidSettings => (Class::InvalidArgument, Reason::InvalidArgument),
            ErrorKind::Unreachable => (Class::Unavailable, Reason::ServerUnreachable),
            ErrorKind::Refused => (Class::FailedPrecondition, Reason::Refused),
            ErrorKind::CaptureAborted => (Class::FailedPrecondition, Reason::CaptureAborted),
            ErrorKind::UnknownKind => (Class::FailedPrecondition, Reason::UnknownKind),
            ErrorKind::BrokenStream => (Class::DataLoss, Reason::BrokenStream),
            ErrorKind::TooLarge => (Class::LimitExceeded, Reason::TransactionTooLarge),
        };
        Self::new(class, reason, error.message)
    }
}
