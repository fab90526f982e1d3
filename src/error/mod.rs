//! The one error type: what went wrong, where, and what to do about it.

mod reason;

use std::{
    fmt, io,
    panic::{AssertUnwindSafe, catch_unwind},
};

pub use self::reason::Reason;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// How a caller should react. The gRPC layer maps each class to a status code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    InvalidArgument,
    NotFound,
    AlreadyExists,
    /// The request is fine, but not in the present state; or the source holds something that cannot be captured.
    FailedPrecondition,
    OutOfRange,
    LimitExceeded,
    /// Someone else changed or took over the resource.
    Conflict,
    PermissionDenied,
    /// Trying again later may work.
    Unavailable,
    DiskFull,
    /// A log or stored data is damaged.
    DataLoss,
    /// Not a fault: the work was told to stop, or reached a limit that was set for it.
    Halted,
    Internal,
}

/// Boxed, so that a `Result` on a hot path stays one word wide.
#[derive(Clone, Debug)]
pub struct Error(Box<Details>);

#[derive(Clone, Debug)]
struct Details {
    class: Class,
    reason: Reason,
    cause: String,
    remedy: Option<String>,
    sqlstate: Option<String>,
}

impl Error {
    #[cold]
    pub fn new(class: Class, reason: Reason, cause: impl Into<String>) -> Self {
        Self(Box::new(Details { class, reason, cause: cause.into(), remedy: None, sqlstate: None }))
    }

    pub fn invalid(cause: impl Into<String>) -> Self {
        Self::new(Class::InvalidArgument, Reason::InvalidArgument, cause)
    }

    pub fn internal(cause: impl Into<String>) -> Self {
        Self::new(Class::Internal, Reason::Internal, cause)
    }

    pub fn stopped() -> Self {
        Self::new(Class::Halted, Reason::Stopped, "stopped on request")
    }

    /// `doing` completes "cannot …", as in `read /logs/a.arc`.
    pub fn io(doing: impl fmt::Display, error: &io::Error) -> Self {
        let (class, reason) = match error.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => (Class::DiskFull, Reason::DiskFull),
            io::ErrorKind::NotFound => (Class::NotFound, Reason::FileNotFound),
            io::ErrorKind::BrokenPipe => (Class::Unavailable, Reason::BrokenPipe),
            _ => (Class::FailedPrecondition, Reason::IoError),
        };
        Self::new(class, reason, format!("cannot {doing}: {error}"))
    }

    /// Says what to do about it, as a sentence without its full stop.
    #[must_use]
    pub fn remedy(mut self, remedy: impl Into<String>) -> Self {
        self.0.remedy = Some(remedy.into());
        self
    }

    /// Puts the place in front of the cause.
    #[must_use]
    pub fn at(mut self, place: impl fmt::Display) -> Self {
        self.0.cause = format!("{place}: {}", self.0.cause);
        self
    }

    /// Keeps the code of a database's refusal, for callers that expect a particular one.
    #[must_use]
    pub fn with_sqlstate(mut self, code: &str) -> Self {
        self.0.sqlstate = Some(code.to_owned());
        self
    }

    pub fn sqlstate(&self) -> Option<&str> {
        self.0.sqlstate.as_deref()
    }

    pub fn class(&self) -> Class {
        self.0.class
    }

    pub fn reason(&self) -> Reason {
        self.0.reason
    }

    pub fn cause(&self) -> &str {
        &self.0.cause
    }

    pub fn advice(&self) -> Option<&str> {
        self.0.remedy.as_deref()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0.remedy {
            Some(remedy) => write!(formatter, "{}. {remedy}.", self.0.cause),
            None => formatter.write_str(&self.0.cause),
        }
    }
}

impl std::error::Error for Error {}

/// Adds to an I/O error what was being done.
pub trait IoContext<T> {
    fn doing<D: fmt::Display>(self, what: impl FnOnce() -> D) -> Result<T>;
}

impl<T> IoContext<T> for io::Result<T> {
    fn doing<D: fmt::Display>(self, what: impl FnOnce() -> D) -> Result<T> {
        self.map_err(|error| Error::io(what(), &error))
    }
}

/// Turns a panic into an error, so that it ends one capture and leaves none of its threads waiting for another.
pub fn contain<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Err(Error::internal(format!("the capture panicked: {}", message.unwrap_or("no message")))
            .remedy("This is a bug in Tailrace, and nothing was lost. Please report it"))
    })
}
