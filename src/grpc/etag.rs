//! Etags, which let a caller change only what it has read.

use crate::error::{Class, Error, Reason, Result};

pub fn etag(id: &str, revision: u64) -> String {
    format!("{}-{revision}", &id[..id.floor_char_boundary(8)])
}

pub fn check_etag(given: &str, id: &str, revision: u64) -> Result<()> {
    if given.is_empty() || given == etag(id, revision) {
        return Ok(());
    }
    Err(Error::new(Class::Conflict, Reason::StaleEtag, "it has been changed since that etag was read")
        .remedy("Read it again, and repeat the call with the new etag"))
}
