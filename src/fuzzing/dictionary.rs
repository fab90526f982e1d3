//! Dictionary snapshots in both formats. The one part is the file.

use std::collections::BTreeSet;

use super::{Mutator, Parts, Target, redo};
use crate::{error::Result, oracle::dictionary::Snapshot, rules::Rules};

pub const DICTIONARY: Target = Target { name: "dictionary", decode, seeds, mutate };

const SPOOL: &str = include_str!("seeds/snapshot.txt");

fn decode(parts: &[&[u8]]) -> Result<usize> {
    let file = parts.first().copied().unwrap_or_default();
    let dictionary = Snapshot::parse(file, "")?.dictionary;
    // Tables are built when they are first asked for, and any number of the file may be an id.
    let numbers = file.split(|byte| !byte.is_ascii_digit()).filter(|digits| !digits.is_empty());
    let ids: BTreeSet<u32> = numbers.filter_map(|digits| str::from_utf8(digits).ok()?.parse().ok()).collect();
    for id in ids {
        dictionary.object(id);
        dictionary.segment(id);
        dictionary.describe(id);
    }
    let rules = Rules::everything();
    Ok(dictionary.catalog().tables().filter(|table| rules.plan(table).captures()).count())
}

fn mutate(parts: &mut Parts, mutator: &mut Mutator<'_>) {
    match mutator.rng.u8(..8) {
        0..5 => mutator.renumber(&mut parts[0]),
        5..7 => mutator.edit(&mut parts[0]),
        _ => {
            let mut lines = parts[0].split(|byte| *byte == b'\n').map(<[u8]>::to_vec).collect();
            mutator.rearrange(&mut lines);
            parts[0] = lines.join(&b'\n');
        }
    }
}

fn seeds() -> Vec<Parts> {
    let shapes = ["clustered,partitioned,compressed", "scalar-types,inline-lobs,index-noise", "ddl --cdb"];
    let checkpoints = shapes.map(|shapes| redo::simulate(&format!("--rows 1 --shape {shapes}")).swap_remove(0));
    let from_windows = format!("\u{FEFF}{}", SPOOL.replace('\n', "\r\n"));
    let spools = [SPOOL.into(), from_windows.encode_utf16().flat_map(u16::to_le_bytes).collect(), from_windows.into()];
    checkpoints.into_iter().chain(spools).map(|file| vec![file]).collect()
}
