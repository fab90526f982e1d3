//! How a value that is too large for its row follows it in pieces.

use crate::proto::{CommandType, RowLcr, column::Value};

/// Whether a row LCR continues a chunked value of the one before.
pub fn is_chunk(row: &RowLcr) -> bool {
    row.command_type() == CommandType::LobWrite && !row.piecewise
}

/// How many of a row's values follow it.
pub fn chunked_values(row: &RowLcr) -> usize {
    let values = row.old_values.iter().chain(&row.new_values);
    values.filter(|column| matches!(column.value, Some(Value::Chunked(_)))).count()
}

/// How far a piece moves `lob_offset`; `None` for a kind of value that is never cut.
pub fn piece_length(piece: &Value) -> Option<u64> {
    let length = match piece {
        Value::Text(text) | Value::Number(text) => text.chars().count(),
        Value::Typed(typed) => typed.text.chars().count(),
        Value::Raw(bytes) => bytes.len(),
        Value::UndecodableText(text) => text.data.len(),
        _ => return None,
    };
    Some(length as u64)
}
