//! How tables and large values map onto the engine's one key space.
//!
//! `v TABLE 0 KEY` holds a value's number of further parts (4 bytes), then its first part. Further part `n`, from 0,
//! is under `p TABLE 0 KEY_LENGTH KEY n`. Numbers are big-endian.

use std::collections::BTreeMap;

use super::{Engine, Write, WriteBatch, batch::Change, damaged};
use crate::error::Result;

/// sled keeps up to 17 values in a page, and moves a large page to a file of its own.
pub const PART_BYTES: usize = 4000;

fn head_key(table: &str, key: &[u8]) -> Vec<u8> {
    [b"v", table.as_bytes(), b"\0", key].concat()
}

fn part_key(table: &str, key: &[u8], number: u32) -> Vec<u8> {
    [b"p", table.as_bytes(), b"\0", &(key.len() as u32).to_be_bytes(), key, &number.to_be_bytes()].concat()
}

/// The number of further parts, and the first part.
fn head(engine: &mut dyn Engine, table: &str, key: &[u8]) -> Result<Option<(u32, Vec<u8>)>> {
    let Some(head) = engine.get(&head_key(table, key))? else { return Ok(None) };
    let (count, first) = head.split_first_chunk().ok_or_else(|| damaged(format_args!("a value in {table} is cut")))?;
    Ok(Some((u32::from_be_bytes(*count), first.to_vec())))
}

pub fn get(engine: &mut dyn Engine, table: &str, key: &[u8]) -> Result<Option<Vec<u8>>> {
    let Some((further, mut value)) = head(engine, table, key)? else { return Ok(None) };
    for number in 0..further {
        let part = engine.get(&part_key(table, key, number))?;
        value.extend(part.ok_or_else(|| damaged(format_args!("a value in {table} lacks a part")))?);
    }
    Ok(Some(value))
}

pub fn keys(engine: &mut dyn Engine, table: &str, prefix: &[u8]) -> Result<Vec<Vec<u8>>> {
    let skipped = head_key(table, b"").len();
    Ok(engine.keys(&head_key(table, prefix))?.into_iter().map(|mut key| key.split_off(skipped)).collect())
}

pub fn writes(engine: &mut dyn Engine, batch: &WriteBatch) -> Result<Vec<Write>> {
    let mut outcome: BTreeMap<(&str, Vec<u8>), Option<&[u8]>> = BTreeMap::new();
    for (table, key, change) in &batch.changes {
        match change {
            Change::Put(value) => drop(outcome.insert((table, key.clone()), Some(value))),
            Change::Delete => drop(outcome.insert((table, key.clone()), None)),
            Change::DeletePrefix => {
                outcome.retain(|(other, longer), _| other != table || !longer.starts_with(key));
                outcome.extend(keys(engine, table, key)?.into_iter().map(|key| ((table.as_str(), key), None)));
            }
        }
    }
    let mut writes = Vec::new();
    for ((table, key), value) in outcome {
        let before = head(engine, table, &key)?.map_or(0, |(further, _)| further);
        let mut parts = value.unwrap_or_default().chunks(PART_BYTES);
        let first = parts.next().unwrap_or_default();
        let further = parts.len() as u32;
        writes.push((head_key(table, &key), value.map(|_| [&further.to_be_bytes(), first].concat())));
        for number in 0..further.max(before) {
            writes.push((part_key(table, &key, number), parts.next().map(<[u8]>::to_vec)));
        }
    }
    Ok(writes)
}
