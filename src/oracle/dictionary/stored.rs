//! The stored forms of snapshots and deltas.
//!
//! Each is a version byte, a CRC-32 of the rest, and an LZ4 block with its length. Inside, a group is its SYS table's
//! number and its subject, then its packed rows (in a snapshot) or its edits (in a delta).

use std::{collections::BTreeMap, sync::Arc};

use super::{
    Delta,
    row::{Row, pack_row_id, take_varint, unpack_row_id},
    rows::{GroupKey, Rows},
    settings::Header,
    sys::Sys,
};
use crate::{
    error::{Class, Error, Reason, Result},
    lcr::wire::put_varint,
};

const VERSION: u8 = 1;

fn seal(content: &[u8]) -> Vec<u8> {
    let compressed = lz4_flex::compress_prepend_size(content);
    [&[VERSION][..], &crc32fast::hash(&compressed).to_le_bytes(), &compressed].concat()
}

fn unseal(stored: &[u8]) -> Result<Vec<u8>> {
    let (&[version, a, b, c, d], compressed) = stored.split_first_chunk().ok_or_else(damaged)?;
    if crc32fast::hash(compressed) != u32::from_le_bytes([a, b, c, d]) {
        return Err(damaged());
    }
    if version != VERSION {
        let cause = format!("the stored dictionary has format {version}, and this Tailrace reads format {VERSION}");
        return Err(Error::new(Class::FailedPrecondition, Reason::FormatUnsupported, cause)
            .remedy("Run the release that wrote the data directory, or a later one"));
    }
    lz4_flex::decompress_size_prepended(compressed).map_err(|_| damaged())
}

pub fn damaged() -> Error {
    Error::new(Class::DataLoss, Reason::SourceStateDamaged, "the stored dictionary is damaged or incomplete")
        .remedy("Restore the data directory, or create the source again from a snapshot")
}

fn put_key((sys, subject): GroupKey, out: &mut Vec<u8>) {
    out.push(sys as u8);
    put_varint(out, subject.into());
}

fn take_key(content: &mut &[u8]) -> Option<GroupKey> {
    Some((*Sys::ALL.get(usize::from(*content.split_off_first()?))?, take_varint(content)?))
}

fn put_bytes(bytes: &[u8], out: &mut Vec<u8>) {
    put_varint(out, bytes.len() as u64);
    out.extend_from_slice(bytes);
}

fn take_bytes<'a>(content: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length: usize = take_varint(content)?;
    content.split_off(..length)
}

pub fn encode_header(header: &Header) -> Result<Vec<u8>> {
    let json =
        serde_json::to_vec(header).map_err(|error| Error::internal(format!("cannot encode a header: {error}")))?;
    Ok(seal(&json))
}

pub fn decode_header(stored: &[u8]) -> Result<Header> {
    serde_json::from_slice(&unseal(stored)?).map_err(|_| damaged())
}

pub fn encode_rows(rows: &Rows) -> Vec<u8> {
    let mut content = Vec::new();
    for (key, packed) in rows.groups() {
        put_key(key, &mut content);
        put_bytes(packed, &mut content);
    }
    seal(&content)
}

pub fn decode_rows(stored: &[u8]) -> Result<Rows> {
    let content = unseal(stored)?;
    let mut rest = &content[..];
    let mut groups = Vec::new();
    while !rest.is_empty() {
        let (key, packed) = take_key(&mut rest).zip(take_bytes(&mut rest)).ok_or_else(damaged)?;
        groups.push((key, Arc::from(packed)));
    }
    drop(content);
    Ok(Rows::from_groups(groups))
}

/// `changed_tables` is only for listing versions.
pub fn encode_delta(delta: &Delta, changed_tables: &[String]) -> Vec<u8> {
    let mut content = Vec::new();
    put_varint(&mut content, changed_tables.len() as u64);
    changed_tables.iter().for_each(|name| put_bytes(name.as_bytes(), &mut content));
    for (key, edits) in delta.0.iter() {
        for (row_id, row) in edits {
            put_key(*key, &mut content);
            content.push(u8::from(row.is_some()));
            match row {
                Some(row) => row.pack(key.0, &mut content),
                None => pack_row_id(*row_id, &mut content),
            }
        }
    }
    seal(&content)
}

pub fn decode_delta(stored: &[u8]) -> Result<(Delta, Vec<String>)> {
    take_delta(&mut &unseal(stored)?[..]).ok_or_else(damaged)
}

fn take_delta(content: &mut &[u8]) -> Option<(Delta, Vec<String>)> {
    let names = 0..take_varint::<usize>(content)?;
    let names = names.map(|_| String::from_utf8(take_bytes(content)?.to_vec()).ok()).collect::<Option<_>>()?;
    let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
    while !content.is_empty() {
        let key = take_key(content)?;
        let edit = match content.split_off_first()? {
            0 => (unpack_row_id(content)?, None),
            _ => Row::unpack(key.0, content).map(|row| (row.row_id, Some(row.into_owned())))?,
        };
        groups.entry(key).or_default().push(edit);
    }
    Some((Delta(Arc::new(groups)), names))
}
