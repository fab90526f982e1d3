//! Putting a row's chunked values together, as far as one message can hold them.

use prost::Message;

use super::failure::too_large;
use crate::{
    error::Result,
    lcr::chunks::chunked_values,
    proto::{Lcr, RowLcr, column::Value},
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

    pub fn add(&mut self, write: RowLcr, limit: usize) -> Result<()> {
        let image = if write.old_value_chunk { &mut self.row.old_values } else { &mut self.row.new_values };
        let whole = image.iter_mut().find(|column| column.name == write.lob_column);
        let piece = write.new_values.into_iter().rfind(|column| column.name == write.lob_column);
        self.bytes += piece.as_ref().map_or(0, Message::encoded_len);
        if self.bytes > limit {
            return Err(too_large(limit));
        }
        let (whole, piece) = (whole.and_then(|column| column.value.as_mut()), piece.and_then(|column| column.value));
        match (whole.zip(piece), write.lob_offset) {
            (Some((whole @ Value::Chunked(_), first)), 1) => *whole = first,
            (Some((Value::Text(text), Value::Text(more)) | (Value::Number(text), Value::Number(more))), 2..) => {
                text.push_str(&more);
            }
            (Some((Value::Typed(typed), Value::Typed(more))), 2..) => typed.text.push_str(&more.text),
            (Some((Value::Raw(bytes), Value::Raw(more))), 2..) => bytes.extend(more),
            (Some((Value::UndecodableText(text), Value::UndecodableText(more))), 2..) => text.data.extend(more.data),
            _ => return Err(broken_stream("a piece does not continue a value of its row")),
        }
        self.unfinished -= usize::from(write.last_chunk);
        Ok(())
    }
}
