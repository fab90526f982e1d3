//! The values of a SecureFile column with COMPRESS.

use miniz_oxide::deflate::compress_to_vec_zlib;

use super::{
    content::Content,
    database::Database,
    lob::{LobId, MAX_IN_ROW, locator, shortest},
    table::Table,
    transaction::Transaction,
    value::Value,
};
use crate::error::Result;

/// Oracle's are larger. These give a value of moderate size several of each.
const STREAM_BYTES: usize = 20_000;
const STREAMS_IN_UNIT: usize = 4;

impl Database {
    /// Logs what lies outside the row, and returns the column's value.
    pub fn fill_compressed_lob(
        &mut self,
        transaction: &mut Transaction,
        table: &Table,
        column: usize,
        id: LobId,
        content: Content,
    ) -> Result<Value> {
        // Oracle leaves a value as it is if compressing gains too little.
        let compressed = (content.size > 0 && self.chance(85)).then(|| compress(&content));
        let stored = compressed.as_ref().unwrap_or(&content);
        let in_row = stored.size <= MAX_IN_ROW;
        let extents = if in_row {
            None
        } else {
            let lob = self.write_pages(transaction, table, column, id, stored)?;
            Some(lob.extent_list(compressed.is_some().then_some(content.size)))
        };
        let inode = inode(&content, compressed.as_ref(), extents);
        Ok(Value::lob(locator(table, &table.columns[column], id, &content, &inode), content, in_row))
    }
}

/// The locator of compressed text of `size` bytes, and that data, as it would lie in one extent.
#[cfg(any(test, fuzzing))]
pub fn compressed(rng: &mut fastrand::Rng, size: usize) -> [Vec<u8>; 2] {
    let table = super::schema::compressed_documents("");
    let content = Content::random(rng, Some(super::charset::Charset::Al32Utf8), size);
    let stored = compress(&content);
    let extents = (stored.size > MAX_IN_ROW).then(|| vec![0, 0, 0, 0, 0, 1, 9, 0]);
    let inode = inode(&content, Some(&stored), extents);
    [
        locator(&table, &table.columns[2], LobId::default(), &content, &inode),
        stored.pages(stored.size).flatten().collect(),
    ]
}

fn compress(content: &Content) -> Content {
    let stored: Vec<u8> = if content.size <= STREAM_BYTES {
        content.pages(STREAM_BYTES).flat_map(|all| deflate(&all)).collect()
    } else {
        content.pages(STREAMS_IN_UNIT * STREAM_BYTES).flat_map(unit).collect()
    };
    Content::bytes(&stored)
}

/// Without `extents`, the data is in the row.
fn inode(content: &Content, compressed: Option<&Content>, extents: Option<Vec<u8>>) -> Vec<u8> {
    let part = compressed.map_or(vec![0x01], |stored| {
        let length = shortest(stored.size);
        let level = if stored.size.is_multiple_of(2) { 0x21 } else { 0x31 };
        let flags = u8::from(content.size <= STREAM_BYTES) << 7 | (length.len() as u8 - 1);
        [&[level, flags, 3 + length.len() as u8][..], &length].concat()
    });
    let features: &[u8] = if extents.is_some() { &[0x40, 0x92] } else { &[0x40, 0xD2, 0x80] };
    let length = shortest(content.size);
    let form = u8::from(extents.is_some()) << 5 | u8::from(compressed.is_some()) << 4 | (length.len() as u8 - 1);
    let mut body = [&[form, 0][..], &length, &[1]].concat();
    match (extents, compressed) {
        (Some(extents), _) => body.extend(extents),
        (None, None) => body.extend(content.pages(MAX_IN_ROW).flatten()),
        (None, Some(stored)) => {
            body.extend((stored.size as u16).to_be_bytes());
            body.extend(stored.pages(MAX_IN_ROW).flatten());
        }
    }
    let rest =
        [features, &(part.len() as u16).to_be_bytes(), &(body.len() as u16).to_be_bytes(), &part, &body].concat();
    [&(2 + rest.len() as u16).to_be_bytes()[..], &rest].concat()
}

fn deflate(plain: &[u8]) -> Vec<u8> {
    compress_to_vec_zlib(plain, 1)
}

fn unit(plain: Vec<u8>) -> Vec<u8> {
    let streams: Vec<_> = plain.chunks(STREAM_BYTES).map(|part| (part.len(), deflate(part))).collect();
    let header_bytes = 29 + 8 * (streams.len() + 1);
    let stored_bytes = header_bytes + streams.iter().map(|(_, stream)| stream.len()).sum::<usize>();
    let mut unit = vec![0xDE, 0xAD, 0xBE, 0xEF, 0x01];
    unit.extend([plain.len(), stored_bytes].iter().flat_map(|size| (*size as u64).to_be_bytes()));
    unit.extend([streams.len(), header_bytes, 0, 0].iter().flat_map(|number| (*number as u16).to_be_bytes()));
    for (plain_bytes, stream) in &streams {
        unit.extend([*plain_bytes, stream.len()].iter().flat_map(|size| (*size as u32).to_be_bytes()));
    }
    unit.resize(header_bytes, 0);
    unit.extend(streams.into_iter().flat_map(|(_, stream)| stream));
    unit
}
