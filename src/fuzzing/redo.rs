//! Redo, through the whole pipeline. The first part is a dictionary snapshot, and each other part a log.

use std::{cell::RefCell, collections::HashMap, fs, iter};

use clap::{Parser, ValueEnum};

use super::{Mutator, Parts, Target, harness, tolerate};
use crate::{
    error::Result,
    oracle::{census, dictionary::Snapshot, mining::Mining},
    pipeline::Window,
    rules::Rules,
    simulator::{Fault, Live, Options, Scenario, Shape},
};

pub const REDO: Target = Target { name: "redo", decode, seeds, mutate };

const BLOCK_HEADER_BYTES: usize = 16;
const CHECKSUM_AT: usize = 14;
const KEPT_SNAPSHOTS: usize = 256;
/// Larger seeds would take most of the time.
const MAX_SEED_BYTES: usize = 256 << 10;

thread_local! {
    /// By checksum, since parsing one takes longer than mining its logs.
    static SNAPSHOTS: RefCell<HashMap<u32, Snapshot>> = RefCell::default();
}

fn decode(parts: &[&[u8]]) -> Result<usize> {
    let Some((dictionary, logs)) = parts.split_first() else { return Ok(0) };
    let directory = tempfile::tempdir().unwrap();
    let mut paths = Vec::new();
    for (number, log) in logs.iter().enumerate() {
        paths.push(directory.path().join(format!("{number}.arc")));
        fs::write(&paths[number], with_checksums(log)).unwrap();
    }
    let mine = |lenient| {
        let mining = Mining::new(snapshot(dictionary)?, paths.clone(), true)?;
        let output = (Box::new(harness::Subscriber::default()) as _, Window::default());
        let run = harness::run(Rules::everything(), lenient);
        Ok(mining.run(&run, lenient, output, &mut harness::Checkpointer)?.counters.enqueued as usize)
    };
    tolerate(mine(false)).map(Ok).unwrap_or_else(|| {
        // What a user tries next.
        paths.iter().for_each(|path| drop(tolerate(census::take(path, true))));
        mine(true)
    })
}

fn snapshot(file: &[u8]) -> Result<Snapshot> {
    SNAPSHOTS.with_borrow_mut(|kept| {
        let key = crc32fast::hash(file);
        if !kept.contains_key(&key) {
            if kept.len() == KEPT_SNAPSHOTS {
                kept.clear();
            }
            kept.insert(key, Snapshot::parse(file, "")?);
        }
        Ok(Snapshot { facts: kept[&key].facts.clone(), dictionary: kept[&key].dictionary.clone() })
    })
}

fn block_size(log: &[u8]) -> usize {
    match log.get(20..24) {
        Some([0, 4, 0, 0] | [0, 0, 4, 0]) => 1024,
        Some([0, 16, 0, 0] | [0, 0, 16, 0]) => 4096,
        _ => 512,
    }
}

fn with_checksums(log: &[u8]) -> Vec<u8> {
    let mut repaired = log.to_vec();
    for block in repaired.chunks_exact_mut(block_size(log)) {
        let sum = block.as_chunks::<16>().0.iter().fold(0, |sum, words| sum ^ u128::from_le_bytes(*words));
        let sum = [64, 32, 16].iter().fold(sum, |sum, half| sum ^ sum >> half);
        block[CHECKSUM_AT] ^= sum as u8;
        block[CHECKSUM_AT + 1] ^= (sum >> 8) as u8;
    }
    repaired
}

fn mutate(parts: &mut Parts, mutator: &mut Mutator<'_>) {
    if parts.len() == 1 || mutator.one_in(40) {
        return mutator.renumber(&mut parts[0]);
    }
    let log = mutator.pick(&mut parts[1..]);
    let size = block_size(log);
    let blocks = log.len() / size;
    if blocks < 3 || mutator.one_in(40) {
        let headers = log.len().min(2 * size);
        return mutator.overwrite(&mut log[..headers]);
    }
    // A block's padding is not worth changing.
    let mut used = || {
        let start = mutator.rng.usize(2..blocks) * size;
        let last = log[start..start + size].iter().rposition(|byte| *byte != 0).unwrap_or(0);
        start + BLOCK_HEADER_BYTES..start + (last + 8).clamp(2 * BLOCK_HEADER_BYTES, size)
    };
    let place = used();
    let other = used();
    if mutator.one_in(8) {
        // Fields start at multiples of four.
        let [to, from] = [&place, &other].map(|range| mutator.rng.usize(range.clone()) & !3);
        let length = mutator.rng.usize(1..=64).min(place.end - to).min(other.end - from);
        log.copy_within(from..from + length, to);
    } else {
        mutator.overwrite(&mut log[place]);
    }
}

fn names<T: ValueEnum + 'static>() -> impl Iterator<Item = String> {
    T::value_variants().iter().map(|choice| choice.to_possible_value().unwrap().get_name().to_owned())
}

fn seeds() -> Vec<Parts> {
    let shapes = names::<Shape>().map(|shape| format!("--rows 6 --ddl-every 1 --shape {shape}"));
    let scenarios = names::<Scenario>().map(|scenario| format!("--rows 3 --scenario {scenario}"));
    // A seed must give LCRs, and no flag gets a capture past these.
    let fatal = ["encrypted-dictionary", "replaced-container", "resetlogs"];
    let faults = names::<Fault>()
        .filter(|fault| !fatal.contains(&fault.as_str()))
        .map(|fault| format!("--rows 1 --fault {fault}"));
    let mixes = (1..=12).map(|seed| format!("--rows 6 --workload mixed --seed {seed}"));
    let statements = (2..=7).map(|seed| format!("--rows 8 --ddl-every 1 --shape ddl --seed {seed}"));
    // These need more rows before each kind of change has come up.
    let rare = ["index-organized,savepoints", "chained-loads,split-values", "resetlogs"];
    let rare =
        rare.into_iter().flat_map(|shape| (1..=3).map(move |seed| format!("--rows 30 --shape {shape} --seed {seed}")));
    let cases =
        shapes.chain(scenarios).chain(faults).chain(mixes).chain(statements).chain(rare).map(|flags| simulate(&flags));
    cases.filter(|parts| parts[1..].iter().map(Vec::len).sum::<usize>() <= MAX_SEED_BYTES).collect()
}

/// A dictionary and its logs.
pub fn simulate(flags: &str) -> Parts {
    let line = format!("simulate --no-truth --rows-per-transaction 2 --open-transactions 2 --lob-size 20KiB {flags}");
    let directory = tempfile::tempdir().unwrap();
    let live = Live::start_unpaced(directory.path(), &Options::parse_from(line.split(' '))).unwrap();
    while !live.is_finished() {
        std::thread::sleep(std::time::Duration::from_millis(1));
    }
    let dictionary = live.checkpoint();
    let archives = live.archive_dir();
    live.stop().unwrap();
    let mut logs: Vec<_> = fs::read_dir(archives).unwrap().map(|entry| entry.unwrap().path()).collect();
    logs.sort();
    iter::once(dictionary).chain(logs).map(|path| fs::read(path).unwrap()).collect()
}
