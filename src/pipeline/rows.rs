//! The general way from a change to its LCRs: full evaluation, chunking of large values, and transformation.
//!
//! A source formats a row straight into its body when the prefilter says `True` and the row is small. Every other
//! row comes through here.

use prost::Message;

use crate::{
    error::{Class, Error, Reason, Result},
    lcr::{
        self, Scn, Session,
        chunks::{piece_length, size},
        field, position, wire,
    },
    proto::{Chunked, Column, CommandType, Counters, DdlLcr, RowLcr, TableDefinition, column::Value, lcr::Kind},
    rules::{TablePlan, Treatment},
};

/// An encoded row above this has its largest values chunked.
pub const MAX_ROW_BYTES: usize = 1 << 20;
/// The size of a piece, and so the largest LOB that travels in its row. Positions depend on it: it can never change.
pub const PIECE_BYTES: usize = 256 << 10;
/// Chunking a value smaller than this would not make its row smaller by much.
const SMALLEST_CHUNKED: usize = 128;

/// A new value that is `chunked` in its row and too large to hold.
pub trait LargeValue {
    fn column(&self) -> &str;

    /// The next piece, of about [`PIECE_BYTES`], and whether it is the last.
    fn next_piece(&mut self) -> Result<(Value, bool)>;
}

/// Evaluates an encoded `RowLcr`, and gives `emit` the piece number and body of each LCR that it becomes.
pub fn deliver_row(
    row: (Scn, &[u8]),
    large_values: &mut [&mut dyn LargeValue],
    table: (&TableDefinition, &TablePlan),
    session: &Session,
    counters: &mut Counters,
    emit: &mut dyn FnMut(u64, &[u8]) -> Result<()>,
) -> Result<()> {
    deliver_owned_row(row, large_values, table, session, counters, emit)
}

/// As [`deliver_row`]. A large row is dropped as soon as it is decoded, before its pieces are made.
pub fn deliver_owned_row(
    (scn, encoded): (Scn, impl AsRef<[u8]>),
    large_values: &mut [&mut dyn LargeValue],
    (table, plan): (&TableDefinition, &TablePlan),
    session: &Session,
    counters: &mut Counters,
    emit: &mut dyn FnMut(u64, &[u8]) -> Result<()>,
) -> Result<()> {
    let row = encoded.as_ref();
    counters.evaluated += 1;
    let Some(treatment) = plan.evaluate(row, session)? else {
        counters.discarded += 1;
        return Ok(());
    };
    let mut sender = Sender { scn, treatment, body: Vec::with_capacity(row.len().min(MAX_ROW_BYTES) + 64), emit };
    if row.len() <= MAX_ROW_BYTES && large_values.is_empty() {
        return sender.send(0, row);
    }
    let mut row = RowLcr::decode(row).map_err(|_| wire::Malformed)?;
    drop(encoded);
    let mut held = take_largest(&mut row, &table.primary_key)?;
    sender.send(0, &row.encode_to_vec())?;

    for (is_old, columns, others) in
        [(false, &row.new_values, &row.old_values), (true, &row.old_values, &row.new_values)]
    {
        let find = |name: &String| columns.iter().chain(others).find(|column| column.name == *name);
        let template = RowLcr {
            command_type: CommandType::LobWrite.into(),
            object_owner: row.object_owner.clone(),
            object_name: row.object_name.clone(),
            row_id: row.row_id.clone(),
            new_values: table.primary_key.iter().filter_map(find).cloned().collect(),
            ..Default::default()
        };
        for (index, column) in columns.iter().enumerate() {
            if let Some(value) = held.iter_mut().find(|value| (value.is_old, value.index) == (is_old, index)) {
                sender.send_pieces(&template, is_old, index, value)?;
            } else if let Some(value) = large_values.iter_mut().find(|value| !is_old && value.column() == column.name) {
                sender.send_pieces(&template, is_old, index, *value)?;
            }
        }
    }
    Ok(())
}

/// Gives `emit` the piece number, from 0, and body of each LCR of a statement that the rules keep.
pub fn deliver_ddl(scn: Scn, mut ddl: DdlLcr, emit: &mut dyn FnMut(u64, &[u8]) -> Result<()>) -> Result<()> {
    let text = std::mem::take(&mut ddl.ddl_text);
    let mut rest = text.as_str();
    for piece in 0.. {
        let (part, later) = rest.split_at(rest.floor_char_boundary(MAX_ROW_BYTES));
        let part = DdlLcr { ddl_text: part.to_owned(), continued: !later.is_empty(), ..ddl.clone() };
        emit(piece, &lcr::body(scn, Kind::Ddl(part)))?;
        rest = later;
        if rest.is_empty() {
            break;
        }
    }
    Ok(())
}

struct Sender<'a> {
    scn: Scn,
    treatment: Treatment<'a>,
    body: Vec<u8>,
    emit: &'a mut dyn FnMut(u64, &[u8]) -> Result<()>,
}

impl Sender<'_> {
    fn send(&mut self, piece: u64, row: &[u8]) -> Result<()> {
        self.body.clear();
        wire::put_uint(&mut self.body, field::lcr::SCN, self.scn);
        let start = wire::open_wide(&mut self.body, field::lcr::ROW);
        if self.treatment.changes_nothing() {
            self.body.extend_from_slice(row);
        } else if !self.treatment.apply(row, &mut self.body)? {
            return Ok(());
        }
        wire::close_wide(&mut self.body, start);
        (self.emit)(piece, &self.body)
    }

    fn send_pieces(&mut self, template: &RowLcr, is_old: bool, index: usize, value: &mut dyn LargeValue) -> Result<()> {
        let mut lob_offset = 1;
        for number in 0.. {
            let (piece, last_chunk) = value.next_piece()?;
            let length = piece_length(&piece).unwrap_or(0);
            let lob_column = value.column().to_owned();
            let mut write = RowLcr { lob_offset, last_chunk, old_value_chunk: is_old, ..template.clone() };
            write.new_values.push(Column { name: lob_column.clone(), value: Some(piece) });
            write.lob_column = lob_column;
            self.send(position::piece(is_old, index, number), &write.encode_to_vec())?;
            lob_offset += length;
            if last_chunk {
                break;
            }
        }
        Ok(())
    }
}

/// A value taken out of an oversized row.
struct Held {
    is_old: bool,
    index: usize,
    name: String,
    value: Value,
    sent: usize,
}

/// Replaces the largest values with `chunked` until the row fits. Keys stay, because each piece repeats them.
fn take_largest(row: &mut RowLcr, key: &[String]) -> Result<Vec<Held>> {
    let mut excess = row.encoded_len().saturating_sub(MAX_ROW_BYTES);
    let old = row.old_values.iter_mut().enumerate().map(|(index, column)| (true, index, column));
    let new = row.new_values.iter_mut().enumerate().map(|(index, column)| (false, index, column));
    let mut candidates: Vec<_> = old.chain(new).filter(|(.., column)| !key.contains(&column.name)).collect();
    candidates.sort_by_key(|(.., column)| std::cmp::Reverse(column.value.as_ref().map_or(0, size)));
    let mut held = Vec::new();
    for (is_old, index, column) in candidates {
        if let Some(value) = column.value.take_if(|value| excess > 0 && size(value) >= SMALLEST_CHUNKED) {
            excess = excess.saturating_sub(size(&value));
            column.value = Some(Value::Chunked(Chunked {}));
            held.push(Held { is_old, index, name: column.name.clone(), value, sent: 0 });
        }
    }
    if excess > MAX_ROW_BYTES {
        let cause = format!("a row of {}.{} has over 2 MiB that cannot be chunked", row.object_owner, row.object_name);
        return Err(
            Error::new(Class::LimitExceeded, Reason::RowTooLarge, cause).remedy("Skip the table or the transaction")
        );
    }
    Ok(held)
}

impl LargeValue for Held {
    fn column(&self) -> &str {
        &self.name
    }

    fn next_piece(&mut self) -> Result<(Value, bool)> {
        let start = self.sent;
        let text = |text: &str| text[start..text.floor_char_boundary(start + PIECE_BYTES)].to_owned();
        let bytes = |bytes: &[u8]| bytes[start..bytes.len().min(start + PIECE_BYTES)].to_vec();
        let piece = match &self.value {
            Value::Text(whole) => Value::Text(text(whole)),
            Value::Number(whole) => Value::Number(text(whole)),
            Value::Raw(whole) => Value::Raw(bytes(whole)),
            Value::Typed(whole) => {
                Value::Typed(crate::proto::TypedText { type_name: whole.type_name.clone(), text: text(&whole.text) })
            }
            Value::UndecodableText(whole) => Value::UndecodableText(crate::proto::UndecodableText {
                data: bytes(&whole.data),
                character_set: whole.character_set.clone(),
            }),
            other => other.clone(),
        };
        self.sent += size(&piece);
        Ok((piece, self.sent == size(&self.value)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_is_refused_only_for_what_cannot_be_chunked() {
        let take = |key_bytes: usize| {
            let column = |name: &str, bytes| Column { name: name.into(), value: Some(Value::Raw(vec![0; bytes])) };
            let mut row =
                RowLcr { new_values: vec![column("K", key_bytes), column("V", 3 << 20)], ..Default::default() };
            take_largest(&mut row, &["K".into()]).map(|held| held.into_iter().map(|held| held.name).collect::<Vec<_>>())
        };
        assert_eq!(take((2 << 20) - 100).unwrap(), ["V"]);
        assert_eq!(take(2 << 20).unwrap_err().reason(), Reason::RowTooLarge);
    }
}
