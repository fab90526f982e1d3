//! Decodes an LCR as `prost` does, but quicker for the fields of which rows mostly consist. All others go to `prost`.

use prost::Message;

use super::{
    field::{column, lcr, row},
    wire::{self, Content, Field},
};
use crate::proto::{Column, Lcr, RowLcr, column::Value, lcr::Kind};

/// A recycled buffer is kept only up to this size, and only so many of them.
const KEPT_BYTES: usize = 256;
const KEPT_BUFFERS: usize = 4096;
const KEPT_COLUMNS: usize = 1024;

/// Holds the emptied buffers of LCRs that are done with. A row needs about two allocations for each column.
#[derive(Default)]
pub struct Decoder {
    strings: Vec<String>,
    /// At most one for each image of a row.
    lists: Vec<Vec<Column>>,
}

impl Decoder {
    /// `None` if the bytes are not an `Lcr`.
    pub fn decode(&mut self, bytes: &[u8]) -> Option<Lcr> {
        let mut lcr = Lcr::default();
        for field in wire::fields(bytes) {
            let Ok(Field { number, content, encoded }) = field else { return Lcr::decode(bytes).ok() };
            match (u8::try_from(number), content) {
                (Ok(lcr::POSITION), Content::Delimited(text)) => lcr.position = self.string(text)?,
                (Ok(lcr::SOURCE_DATABASE), Content::Delimited(text)) => lcr.source_database = self.string(text)?,
                (Ok(lcr::TRANSACTION_ID), Content::Delimited(text)) => lcr.transaction_id = self.string(text)?,
                (Ok(lcr::USER_NAME), Content::Delimited(text)) => lcr.user_name = self.string(text)?,
                (Ok(lcr::COMMIT_SCN), Content::Varint(scn)) => lcr.commit_scn = scn,
                (Ok(lcr::SCN), Content::Varint(scn)) => lcr.scn = scn,
                (Ok(lcr::COMMIT_TIME), Content::Delimited(time)) => {
                    lcr.commit_time.get_or_insert_default().merge(time).ok()?
                }
                (Ok(lcr::ROW), Content::Delimited(row)) if lcr.kind.is_none() => {
                    lcr.kind = Some(Kind::Row(self.row(row)?))
                }
                _ => lcr.merge(encoded).ok()?,
            }
        }
        Some(lcr)
    }

    #[inline(always)]
    fn row(&mut self, bytes: &[u8]) -> Option<RowLcr> {
        let mut row = RowLcr::default();
        let mut rest = bytes;
        while let [key, ..] = *rest {
            let columns = match key {
                _ if key == wire::delimited_key(row::OLD_VALUES) => Some(&mut row.old_values),
                _ if key == wire::delimited_key(row::NEW_VALUES) => Some(&mut row.new_values),
                _ => None,
            };
            if let Some(columns) = columns.filter(|_| split_short(key, rest).is_some()) {
                rest = self.add_short_columns(key, rest, columns)?;
                continue;
            }
            let mut fields = wire::fields(rest);
            let Some(Ok(Field { number, content, encoded })) = fields.next() else { return RowLcr::decode(bytes).ok() };
            match (u8::try_from(number), content) {
                (Ok(row::COMMAND_TYPE), Content::Varint(command)) => row.command_type = command as i32,
                (Ok(row::OBJECT_OWNER), Content::Delimited(text)) => row.object_owner = self.string(text)?,
                (Ok(row::OBJECT_NAME), Content::Delimited(text)) => row.object_name = self.string(text)?,
                (Ok(row::ROW_ID), Content::Delimited(text)) => row.row_id = self.string(text)?,
                _ => row.merge(encoded).ok()?,
            }
            rest = fields.rest();
        }
        Some(row)
    }

    /// Adds the columns of under 128 bytes that `bytes` start with, and returns the rest.
    #[inline(never)]
    fn add_short_columns<'a>(&mut self, key: u8, mut bytes: &'a [u8], columns: &mut Vec<Column>) -> Option<&'a [u8]> {
        if columns.is_empty() {
            let count = || std::iter::successors(split_short(key, bytes), |(_, rest)| split_short(key, rest)).count();
            *columns = self.lists.pop().unwrap_or_else(|| Vec::with_capacity(count()));
        }
        while let Some((column, rest)) = split_short(key, bytes) {
            columns.push(self.column(column)?);
            bytes = rest;
        }
        Some(bytes)
    }

    #[inline(always)]
    fn column(&mut self, bytes: &[u8]) -> Option<Column> {
        let Some((name, value @ [key, ..])) = split_short(wire::delimited_key(column::NAME), bytes) else {
            return Column::decode(bytes).ok();
        };
        let value = match (key >> 3, split_short(wire::delimited_key(key >> 3), value)) {
            (column::NUMBER, Some((text, []))) => Value::Number(self.string(text)?),
            (column::TEXT, Some((text, []))) => Value::Text(self.string(text)?),
            (column::TIMESTAMP, Some((text, []))) => Value::Timestamp(self.string(text)?),
            (column::RAW, Some((raw, []))) => Value::Raw(raw.to_vec()),
            _ if value == [column::NULL << 3, 1] => Value::Null(true),
            _ => return Column::decode(bytes).ok(),
        };
        Some(Column { name: self.string(name)?, value: Some(value) })
    }

    #[inline(always)]
    fn string(&mut self, bytes: &[u8]) -> Option<String> {
        let text = str::from_utf8(bytes).ok()?;
        let Some(mut string) = self.strings.pop() else { return Some(text.to_owned()) };
        string.push_str(text);
        Some(string)
    }

    pub fn recycle(&mut self, lcr: Lcr) {
        self.keep(lcr.position);
        self.keep(lcr.source_database);
        self.keep(lcr.transaction_id);
        self.keep(lcr.user_name);
        let Some(Kind::Row(row)) = lcr.kind else { return };
        self.keep(row.object_owner);
        self.keep(row.object_name);
        self.keep(row.row_id);
        for mut columns in [row.old_values, row.new_values] {
            while let Some(Column { name, value }) = columns.pop() {
                self.keep(name);
                if let Some(Value::Number(text) | Value::Text(text) | Value::Timestamp(text)) = value {
                    self.keep(text);
                }
            }
            if (1..=KEPT_COLUMNS).contains(&columns.capacity()) && self.lists.len() < 2 {
                self.lists.push(columns);
            }
        }
    }

    #[inline(always)]
    fn keep(&mut self, mut string: String) {
        if (1..=KEPT_BYTES).contains(&string.capacity()) && self.strings.len() < KEPT_BUFFERS {
            string.clear();
            self.strings.push(string);
        }
    }
}

/// The content of the first field and what follows it, if that has this key and under 128 bytes.
#[inline(always)]
fn split_short(key: u8, bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    match bytes {
        [first, length @ ..0x80, rest @ ..] if *first == key => rest.split_at_checked(usize::from(*length)),
        _ => None,
    }
}
