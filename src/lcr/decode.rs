//! Decodes an LCR as `prost` does, but quicker for the fields of which rows mostly consist. All others go to `prost`.

use prost::Message;

use super::{
    field::{column, lcr, row},
    wire::{self, Content, Field},
};
use crate::proto::{Column, Lcr, RowLcr, column::Value, lcr::Kind};

/// `None` if the bytes are not an `Lcr`.
pub fn decode(bytes: &[u8]) -> Option<Lcr> {
    let mut lcr = Lcr::default();
    for field in wire::fields(bytes) {
        let Ok(Field { number, content, encoded }) = field else { return Lcr::decode(bytes).ok() };
        match (u8::try_from(number), content) {
            (Ok(lcr::POSITION), Content::Delimited(text)) => lcr.position = string(text)?,
            (Ok(lcr::SOURCE_DATABASE), Content::Delimited(text)) => lcr.source_database = string(text)?,
            (Ok(lcr::TRANSACTION_ID), Content::Delimited(text)) => lcr.transaction_id = string(text)?,
            (Ok(lcr::USER_NAME), Content::Delimited(text)) => lcr.user_name = string(text)?,
            (Ok(lcr::COMMIT_SCN), Content::Varint(scn)) => lcr.commit_scn = scn,
            (Ok(lcr::SCN), Content::Varint(scn)) => lcr.scn = scn,
            (Ok(lcr::ROW), Content::Delimited(row)) if lcr.kind.is_none() => {
                lcr.kind = Some(Kind::Row(decode_row(row)?))
            }
            _ => lcr.merge(encoded).ok()?,
        }
    }
    Some(lcr)
}

#[inline(always)]
fn decode_row(bytes: &[u8]) -> Option<RowLcr> {
    let mut row = RowLcr::default();
    let mut rest = bytes;
    while let [key, ..] = *rest {
        let columns = match key {
            _ if key == wire::delimited_key(row::OLD_VALUES) => Some(&mut row.old_values),
            _ if key == wire::delimited_key(row::NEW_VALUES) => Some(&mut row.new_values),
            _ => None,
        };
        if let Some(columns) = columns
            && let later = add_short_columns(key, rest, columns)?
            && later.len() < rest.len()
        {
            rest = later;
            continue;
        }
        let mut fields = wire::fields(rest);
        let Some(Ok(Field { number, content, encoded })) = fields.next() else { return RowLcr::decode(bytes).ok() };
        match (u8::try_from(number), content) {
            (Ok(row::COMMAND_TYPE), Content::Varint(command)) => row.command_type = command as i32,
            (Ok(row::OBJECT_OWNER), Content::Delimited(text)) => row.object_owner = string(text)?,
            (Ok(row::OBJECT_NAME), Content::Delimited(text)) => row.object_name = string(text)?,
            (Ok(row::ROW_ID), Content::Delimited(text)) => row.row_id = string(text)?,
            _ => row.merge(encoded).ok()?,
        }
        rest = fields.rest();
    }
    Some(row)
}

/// Adds the columns of under 128 bytes that `bytes` start with, and returns the rest.
#[inline(always)]
fn add_short_columns<'a>(key: u8, mut bytes: &'a [u8], columns: &mut Vec<Column>) -> Option<&'a [u8]> {
    columns.reserve(std::iter::successors(split_short(key, bytes), |(_, rest)| split_short(key, rest)).count());
    while let Some((column, rest)) = split_short(key, bytes) {
        columns.push(decode_column(column)?);
        bytes = rest;
    }
    Some(bytes)
}

#[inline(always)]
fn decode_column(bytes: &[u8]) -> Option<Column> {
    if let Some((name, value @ [key, ..])) = split_short(wire::delimited_key(column::NAME), bytes) {
        let value = match (key >> 3, split_short(wire::delimited_key(key >> 3), value)) {
            (column::NUMBER, Some((text, []))) => Value::Number(string(text)?),
            (column::TEXT, Some((text, []))) => Value::Text(string(text)?),
            (column::TIMESTAMP, Some((text, []))) => Value::Timestamp(string(text)?),
            (column::RAW, Some((raw, []))) => Value::Raw(raw.to_vec()),
            _ if value == [column::NULL << 3, 1] => Value::Null(true),
            _ => return Column::decode(bytes).ok(),
        };
        return Some(Column { name: string(name)?, value: Some(value) });
    }
    Column::decode(bytes).ok()
}

/// The content of the first field and what follows it, if that has this key and under 128 bytes.
#[inline(always)]
fn split_short(key: u8, bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    match bytes {
        [first, length @ ..0x80, rest @ ..] if *first == key => rest.split_at_checked(usize::from(*length)),
        _ => None,
    }
}

#[inline(always)]
fn string(bytes: &[u8]) -> Option<String> {
    str::from_utf8(bytes).ok().map(str::to_owned)
}
