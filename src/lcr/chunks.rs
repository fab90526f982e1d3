//! How a value that is too large for its row follows it in pieces.

use crate::proto::{CommandType, RowLcr, column::Value};

/// The highest `max_joined_bytes`.
pub const MAX_JOINED_BYTES: u64 = 256 << 20;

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

/// Moves a piece to the end of its value in `row`, and gives its length. `None` if it does not belong there.
pub fn append(row: &mut RowLcr, write: &mut RowLcr) -> Option<u64> {
    let piece = write.new_values.iter_mut().rfind(|column| column.name == write.lob_column)?.value.take()?;
    let image = if write.old_value_chunk { &mut row.old_values } else { &mut row.new_values };
    let whole = image.iter_mut().find(|column| column.name == write.lob_column)?.value.as_mut()?;
    let length = piece_length(&piece).unwrap_or(0);
    match (whole, piece) {
        (whole @ Value::Chunked(_), piece) if write.lob_offset == 1 => *whole = piece,
        _ if write.lob_offset == 1 => return None,
        (Value::Text(whole), Value::Text(piece)) | (Value::Number(whole), Value::Number(piece)) => *whole += &piece,
        (Value::Typed(whole), Value::Typed(piece)) => whole.text += &piece.text,
        (Value::Raw(whole), Value::Raw(piece)) => whole.extend(piece),
        (Value::UndecodableText(whole), Value::UndecodableText(piece)) => whole.data.extend(piece.data),
        _ => return None,
    }
    Some(length)
}

/// The bytes that a piece adds to its value.
pub fn piece_bytes(write: &RowLcr) -> usize {
    let piece = write.new_values.iter().rfind(|column| column.name == write.lob_column);
    piece.and_then(|column| column.value.as_ref()).map_or(0, size)
}

/// The bytes of a value that can be cut; 0 for any other.
pub fn size(value: &Value) -> usize {
    match value {
        Value::Text(text) | Value::Number(text) => text.len(),
        Value::Raw(bytes) => bytes.len(),
        Value::Typed(typed) => typed.text.len(),
        Value::UndecodableText(text) => text.data.len(),
        _ => 0,
    }
}
