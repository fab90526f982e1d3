//! What a LOB can hold: JSON, a vector, or compressed data. The first part says which, and the second is the value.
//! For compressed data that is a locator, and a third part has what lies outside the row.

use fastrand::Rng;

use super::{Mutator, Parts, Target};
use crate::{
    error::Result,
    oracle::{
        lob::{Inflater, Locator, Progress, Storage},
        redo::bytes::TOO_SHORT,
        value::Document,
    },
    pipeline::PIECE_BYTES,
    simulator::samples,
};

pub const VALUE: Target = Target { name: "value", decode, seeds, mutate };

const JSON: &[u8] = b"json";
const VECTOR: &[u8] = b"vector";
const COMPRESSED: &[u8] = b"compressed";

fn decode(parts: &[&[u8]]) -> Result<usize> {
    match parts {
        [JSON, stored] => {
            let text = Document::Json.text(stored)?;
            // Its nesting may be deeper than a full parse allows.
            serde_json::from_str::<serde::de::IgnoredAny>(&text).unwrap();
            Ok(text.len())
        }
        [VECTOR, stored] => Ok(Document::Vector.text(stored)?.len()),
        [COMPRESSED, locator, outside] => inflate(&Locator::parse(locator)?, outside),
        _ => Ok(0),
    }
}

fn inflate(locator: &Locator<'_>, outside: &[u8]) -> Result<usize> {
    let (stored, length) = match locator.storage {
        Storage::InRow(data) => (data, data.len() as u64),
        Storage::Extents { length, .. } | Storage::Map { length, .. } => (outside, length),
        Storage::Pages { .. } => return Ok(0),
    };
    let Some(compression) = locator.compression else { return Ok(stored.len()) };
    let mut inflater = Inflater::new(compression, length);
    // Short parts, so that headers and streams are cut anywhere.
    let mut input = stored.chunks(61);
    let mut total = 0;
    loop {
        let mut piece = Vec::new();
        let progress = inflater.inflate(PIECE_BYTES / 16, &mut piece)?;
        total += piece.len();
        assert!(total as u64 <= compression.plain_length);
        match progress {
            Progress::Full => {}
            Progress::NeedsInput => inflater.input().extend(input.next().ok_or(TOO_SHORT)?),
            Progress::Done => break,
        }
    }
    assert_eq!(total as u64, compression.plain_length);
    Ok(total)
}

fn mutate(parts: &mut Parts, mutator: &mut Mutator<'_>) {
    let first = usize::from(parts.len() > 1);
    let part = mutator.pick(&mut parts[first..]);
    if mutator.one_in(8) {
        mutator.edit(part);
    } else if mutator.one_in(3) {
        let header = part.len().min(64);
        mutator.overwrite(&mut part[..header]);
    } else {
        mutator.overwrite(part);
    }
}

fn seeds() -> Vec<Parts> {
    let rng = &mut Rng::with_seed(1);
    let mut seeds = Vec::new();
    for size in [10, 100, 1500].repeat(10) {
        seeds.push(vec![JSON.to_vec(), samples::json(rng, size).stored]);
        seeds.push(vec![VECTOR.to_vec(), samples::vector(rng, size / 10).stored]);
    }
    for size in [100, 3000, 30_000, 90_000].repeat(3) {
        let [locator, outside] = samples::compressed(rng, size);
        seeds.push(vec![COMPRESSED.to_vec(), locator, outside]);
    }
    seeds
}
