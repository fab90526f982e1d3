//! Which columns key a table's messages, and their values in a change.

use serde_json::Map;

use super::failure::stop;
use crate::{
    error::{Error, Result},
    proto::{Column, Dialect, RowLcr, TableDefinition, column::Value},
};

/// Empty for a keyless table.
pub fn columns(table: &TableDefinition) -> &[String] {
    let primary = &table.primary_key;
    // A replica identity that is another index is all that a delete carries.
    let identity = table.log_groups.iter().map(|group| &group.columns).find(|identity| {
        let has_primary = !primary.is_empty() && primary.iter().all(|column| identity.contains(column));
        table.dialect() == Dialect::Postgresql && identity.len() < table.columns.len() && !has_primary
    });
    let is_required = |name: &String| table.columns.iter().any(|column| column.name == *name && column.not_null);
    let unique = table.unique_keys.iter().map(|key| &key.columns).filter(|key| key.iter().all(is_required));
    identity.into_iter().chain([primary]).chain(unique).find(|key| !key.is_empty()).map_or(&[], Vec::as_slice)
}

pub fn is_usable(value: &Value) -> bool {
    !matches!(value, Value::Null(_) | Value::Chunked(_) | Value::Unavailable(_))
}

pub fn missing(column: &str) -> Error {
    stop("KEY_NOT_LOGGED", format!("the change lacks the key column {column:?}"))
        .remedy("`tailrace check` gives the log group that later changes need")
}

/// The key of `--format lcr`: a JSON object of the key that the row had, or for an insert has, with texts as values.
pub fn plain(key: &[String], row: &RowLcr) -> Result<Option<Vec<u8>>> {
    let mut object = Map::new();
    for name in key {
        let column = row.old_values.iter().chain(&row.new_values).find(|column| column.name == *name);
        let Some(Column { value: Some(value), .. }) = column else { return Err(missing(name)) };
        object.insert(name.clone(), text(value).ok_or_else(|| missing(name))?.into());
    }
    Ok((!key.is_empty()).then(|| serde_json::Value::Object(object).to_string().into_bytes()))
}

/// A value in the stream's own spelling, with bytes in hexadecimal.
pub fn text(value: &Value) -> Option<String> {
    Some(match value {
        Value::Number(text) | Value::Text(text) => text.clone(),
        Value::Timestamp(text) | Value::ZonedTimestamp(text) | Value::Interval(text) => text.clone(),
        Value::Typed(typed) => typed.text.clone(),
        Value::Raw(bytes) => hex::encode(bytes),
        Value::UndecodableText(text) => hex::encode(&text.data),
        Value::BinaryFloat(number) => format!("{number:?}").replace("inf", "Infinity"),
        Value::BinaryDouble(number) => format!("{number:?}").replace("inf", "Infinity"),
        Value::Boolean(truth) => truth.to_string(),
        Value::Null(_) | Value::Chunked(_) | Value::Unavailable(_) => return None,
    })
}
