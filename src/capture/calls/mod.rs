//! The calls of `CaptureService`, as methods of the service.

mod alter;
mod check;
mod create;
mod dictionaries;
mod instantiation;
mod life;
mod rules;
mod server;
mod sources;
mod subscribers;

use crate::error::{Class, Result};

/// Turns "not found" into `None` if that is allowed.
fn unless_missing<T>(found: Result<T>, allow_missing: bool) -> Result<Option<T>> {
    match found {
        Err(error) if allow_missing && error.class() == Class::NotFound => Ok(None),
        found => found.map(Some),
    }
}
