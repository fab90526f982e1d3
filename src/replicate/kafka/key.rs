//! Which columns key a table's messages, and their values in a change.

use serde_json::Map;

use crate::{
    error::{Error, Reason, Result},
    proto::{Column, RowLcr, TableDefinition, column::Value},
    replicate::failure::stop,
};

#[derive(Clone, Copy, Default)]
pub struct Key<'a> {
    /// Empty for a keyless table.
    pub columns: &'a [String],
    pub is_deferrable: bool,
}

/// Those whose columns refuse NULL, the primary one first.
fn all(table: &TableDefinition) -> impl Iterator<Item = Key<'_>> {
    let primary = Key { columns: &table.primary_key, is_deferrable: table.primary_key_deferrable };
    let is_required = |name: &String| table.columns.iter().any(|column| column.name == *name && column.not_null);
    let unique = table.unique_keys.iter().filter(move |key| key.columns.iter().all(is_required));
    let unique = unique.map(|key| Key { columns: &key.columns, is_deferrable: key.deferrable });
    [primary].into_iter().chain(unique).filter(|key| !key.columns.is_empty())
}

/// The keys within the replica identity, which is all that a delete carries.
pub fn carried(table: &TableDefinition) -> impl Iterator<Item = Key<'_>> {
    all(table).filter(|key| key.columns.iter().all(|name| replica_identity(table).contains(name)))
}

pub fn of(table: &TableDefinition) -> Key<'_> {
    carried(table).chain(all(table)).next().unwrap_or_default()
}

/// Empty for Oracle.
pub fn replica_identity(table: &TableDefinition) -> &[String] {
    let group = table.log_groups.first().filter(|_| table.dialect().spec().logging.has_replica_identity);
    group.map_or(&[], |group| &group.columns)
}

pub fn is_usable(value: &Value) -> bool {
    !matches!(value, Value::Null(_) | Value::Chunked(_) | Value::Unavailable(_))
}

pub fn missing(column: &str) -> Error {
    stop(Reason::KeyNotLogged, format!("the change lacks the key column {column:?}"))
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

/// Where Kafka's Java client puts a key. It is worked out here because librdkafka would follow a topic that grows.
pub fn partition(key: &[u8], partitions: i32) -> i32 {
    (murmur2(key) & 0x7fff_ffff).cast_signed() % partitions.max(1)
}

fn murmur2(bytes: &[u8]) -> u32 {
    const SEED: u32 = 0x9747_b28c;
    const FACTOR: u32 = 0x5bd1_e995;
    let mut hash = SEED ^ bytes.len() as u32;
    for chunk in bytes.chunks(4) {
        let word = chunk.iter().rfold(0, |word, byte| word << 8 | u32::from(*byte));
        hash = if chunk.len() == 4 {
            let word = word.wrapping_mul(FACTOR);
            hash.wrapping_mul(FACTOR) ^ (word ^ word >> 24).wrapping_mul(FACTOR)
        } else {
            (hash ^ word).wrapping_mul(FACTOR)
        };
    }
    hash = (hash ^ hash >> 13).wrapping_mul(FACTOR);
    hash ^ hash >> 15
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hash_is_that_of_kafkas_java_client() {
        let hashes = ["", "1", "21", "abc", "four", "a-little-bit-longer-string"]
            .map(|key| murmur2(key.as_bytes()).cast_signed());
        assert_eq!(hashes, [275646681, -1993445489, -973932308, 479470107, 299630654, -1486304829]);
    }
}
