//! Errors as gRPC statuses: a canonical code, and in the details an `ErrorInfo` with the reason and the remedy.

use std::collections::HashMap;

use tonic::{Code, Status};
use tonic_types::{ErrorDetails, StatusExt};

use crate::error::{Class, Error};

/// The `domain` of every `ErrorInfo`.
const DOMAIN: &str = "tailrace";
/// The key in `ErrorInfo.metadata` that says what to do.
const REMEDY_KEY: &str = "remedy";

/// A status travels in HTTP trailers, which clients limit to 8 KiB. The text is in them twice, and escaped.
const MAX_CAUSE_BYTES: usize = 1400;
const MAX_REMEDY_BYTES: usize = 600;

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        let mut message = shorten(error.cause(), MAX_CAUSE_BYTES);
        let mut metadata = HashMap::new();
        if let Some(remedy) = error.advice() {
            let remedy = shorten(remedy, MAX_REMEDY_BYTES);
            message = format!("{message}. {remedy}.");
            metadata.insert(REMEDY_KEY.to_owned(), remedy);
        }
        let details = ErrorDetails::with_error_info(error.reason().to_string(), DOMAIN, metadata);
        Self::with_error_details(code(error.class()), message, details)
    }
}

fn code(class: Class) -> Code {
    match class {
        Class::InvalidArgument => Code::InvalidArgument,
        Class::NotFound => Code::NotFound,
        Class::AlreadyExists => Code::AlreadyExists,
        Class::FailedPrecondition => Code::FailedPrecondition,
        Class::OutOfRange => Code::OutOfRange,
        Class::LimitExceeded | Class::DiskFull => Code::ResourceExhausted,
        Class::Conflict => Code::Aborted,
        Class::PermissionDenied => Code::PermissionDenied,
        // A call is only ever halted by the server shutting down.
        Class::Unavailable | Class::Halted => Code::Unavailable,
        Class::DataLoss => Code::DataLoss,
        Class::Internal => Code::Internal,
    }
}

/// Leaves out the middle of a text that would take more than `limit` bytes once it is percent-encoded.
fn shorten(text: &str, limit: usize) -> String {
    let cost = |letter: char| if letter.is_ascii_alphanumeric() { 1 } else { 2 * letter.len_utf8() };
    if text.chars().map(cost).sum::<usize>() <= limit {
        return text.to_owned();
    }
    let half = |letters: &mut dyn Iterator<Item = char>| {
        let mut spent = 0;
        let fits = |letter: &char| {
            spent += cost(*letter);
            spent <= limit / 2
        };
        letters.take_while(fits).map(char::len_utf8).sum::<usize>()
    };
    let head = half(&mut text.chars());
    let tail = half(&mut text.chars().rev());
    format!("{} ... {}", &text[..head], &text[text.len() - tail..])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::Reason;

    #[test]
    fn the_details_hold_the_reason_and_the_remedy() {
        let status = Status::from(Error::new(Class::Conflict, Reason::StaleEtag, "it changed").remedy("Read it again"));
        assert_eq!((status.code(), status.message()), (Code::Aborted, "it changed. Read it again."));
        let info = status.get_details_error_info().unwrap();
        assert_eq!((info.reason.as_str(), info.metadata[REMEDY_KEY].as_str()), ("STALE_ETAG", "Read it again"));
    }

    #[test]
    fn a_long_message_keeps_both_ends_and_fits_in_trailers() {
        for filler in ["x", " ", "語"] {
            let text = format!("start{}end", filler.repeat(100_000));
            let status = Status::from(Error::invalid(text.clone()).remedy(text));
            assert!(status.message().starts_with("start") && status.message().ends_with("end."));
            let mut trailers = http::HeaderMap::new();
            status.add_header(&mut trailers).unwrap();
            assert!(trailers.values().map(http::HeaderValue::len).sum::<usize>() < 7000);
        }
    }
}
