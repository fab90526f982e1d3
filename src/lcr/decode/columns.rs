//! Decodes the columns of a row image over those of an earlier one.

use prost::Message;

use super::cursor::{Cursor, set_line, set_text};
use crate::{
    lcr::{
        field::column,
        line::LINE_BYTES,
        wire::{delimited_key, varint_key},
    },
    proto::{Column, column::Value},
};

/// A column's key and length, then those of its name and of its value, each followed by at most a line.
const SHORT_BYTES: usize = 2 + 2 * (2 + LINE_BYTES);

const NAME: u8 = delimited_key(column::NAME);
const NULL: u8 = varint_key(column::NULL);
const NUMBER: u8 = delimited_key(column::NUMBER);
const TEXT: u8 = delimited_key(column::TEXT);
const RAW: u8 = delimited_key(column::RAW);
const TIMESTAMP: u8 = delimited_key(column::TIMESTAMP);

/// Holds what earlier images had, and the latest does not need.
#[derive(Default)]
pub struct Columns {
    spare: Vec<Column>,
    strings: Vec<String>,
    /// The size of what was left to `prost`.
    pub long_bytes: usize,
}

impl Columns {
    /// Makes `columns` the fields with this number that come next, and returns what follows them.
    #[inline(never)]
    pub fn decode<'a>(&mut self, mut fields: Cursor<'a>, field: u8, columns: &mut Vec<Column>) -> Option<Cursor<'a>> {
        if columns.capacity() == 0 {
            let mut ahead = fields;
            columns.reserve_exact(std::iter::from_fn(|| ahead.take(field)).count());
        }
        let mut count = 0;
        loop {
            for column in &mut columns[count..] {
                let short = fields.0.first_chunk().and_then(|bytes| overwrite(bytes, delimited_key(field), column));
                let Some(length) = short else { break };
                fields.0 = &fields.0[length..];
                count += 1;
            }
            let Some(bytes) = fields.take(field) else { break };
            self.decode_any(bytes, columns, count)?;
            count += 1;
        }
        // The last goes first, so that each comes back to its place, where its kind of value is likely to be wanted.
        while columns.len() > count {
            self.spare.extend(columns.pop());
        }
        Some(fields)
    }

    #[inline(never)]
    fn decode_any(&mut self, bytes: &[u8], columns: &mut Vec<Column>, place: usize) -> Option<()> {
        if place == columns.len() {
            columns.push(self.spare.pop().unwrap_or_default());
        }
        if self.decode_usual(bytes, &mut columns[place]).is_none() {
            self.long_bytes += bytes.len();
            columns[place] = Column::decode(bytes).ok()?;
        }
        Some(())
    }

    /// Declines all but the usual kinds of value, of under 128 bytes.
    #[inline(always)]
    fn decode_usual(&mut self, bytes: &[u8], column: &mut Column) -> Option<()> {
        let mut fields = Cursor(bytes);
        let name = fields.take(column::NAME)?;
        if column.name.as_bytes() != name || column.name.capacity() < LINE_BYTES {
            set_text(&mut column.name, name)?;
        }
        let mut string = match column.value.take() {
            Some(Value::Number(text) | Value::Text(text) | Value::Timestamp(text)) => text,
            _ => self.strings.pop().unwrap_or_default(),
        };
        let (key, content) = match *fields.0 {
            [NULL, 1] => (NULL, &[][..]),
            [key, length @ ..0x80, ref content @ ..] if key != NULL && content.len() == usize::from(length) => {
                (key, content)
            }
            _ => return None,
        };
        if matches!(key, NULL | RAW) {
            self.strings.extend((string.capacity() > 0).then_some(string));
            column.value = Some(if key == NULL { Value::Null(true) } else { Value::Raw(content.to_vec()) });
            return Some(());
        }
        set_text(&mut string, content)?;
        column.value = Some(match key {
            NUMBER => Value::Number(string),
            TEXT => Value::Text(string),
            TIMESTAMP => Value::Timestamp(string),
            _ => return None,
        });
        Some(())
    }
}

/// For a short column that has the kind of value that `column` has already. Returns the length of its field.
#[inline(always)]
fn overwrite(bytes: &[u8; SHORT_BYTES], key: u8, column: &mut Column) -> Option<usize> {
    let [first, length, NAME, name_length, ref rest @ ..] = *bytes else { return None };
    let name_length = usize::from(name_length);
    if first != key {
        return None;
    }
    set_line(&mut column.name, rest.first_chunk()?, name_length)?;
    let [value_key, second, ref line @ ..] = *rest.get(name_length..)?.first_chunk::<{ 2 + LINE_BYTES }>()?;
    let mut value_length = usize::from(second);
    match (&mut column.value, value_key) {
        (Some(Value::Number(text)), NUMBER)
        | (Some(Value::Text(text)), TEXT)
        | (Some(Value::Timestamp(text)), TIMESTAMP) => set_line(text, line, value_length)?,
        (Some(Value::Raw(raw)), RAW) => line.get(..value_length)?.clone_into(raw),
        (Some(Value::Null(true)), NULL) if second == 1 => value_length = 0,
        _ => return None,
    }
    let length = usize::from(length);
    (length == 2 + name_length + 2 + value_length).then_some(2 + length)
}
