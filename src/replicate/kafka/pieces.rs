//! Putting a row's chunked values together, as far as one message can hold them.

use super::failure::too_large;
use crate::{
    error::Result,
    lcr::chunks::{append, chunked_values, piece_bytes},
    proto::{Lcr, RowLcr},
    replicate::failure::broken_stream,
};

/// A change whose pieces may still be coming.
pub struct Gathering {
    /// Without its `kind`.
    pub lcr: Lcr,
    pub row: RowLcr,
    unfinished: usize,
    bytes: usize,
}

impl Gathering {
    pub fn new(lcr: Lcr, row: RowLcr) -> Self {
        Self { lcr, unfinished: chunked_values(&row), row, bytes: 0 }
    }

    pub fn is_whole(&self) -> bool {
        self.unfinished == 0
    }

    pub fn add(&mut self, mut write: RowLcr, limit: usize) -> Result<()> {
        self.bytes += piece_bytes(&write);
        if self.bytes > limit {
            return Err(too_large(limit));
        }
        append(&mut self.row, &mut write)
            .ok_or_else(|| broken_stream("a piece does not continue a value of its row"))?;
        self.unfinished -= usize::from(write.last_chunk);
        Ok(())
    }
}
