use std::{
    fs,
    panic::{AssertUnwindSafe, catch_unwind},
    path::Path,
};

use fastrand::Rng;

use super::{CONDITION, DICTIONARY, PGOUTPUT, QUEUE, REDO, Target, VALUE, split};
use crate::error::Reason;

fn edit(rng: &mut Rng, bytes: &mut Vec<u8>) {
    let at = rng.usize(..=bytes.len());
    match rng.u8(..4) {
        0 => bytes.insert(at, rng.u8(..)),
        1 => drop(bytes.drain(at..bytes.len().min(at + 4))),
        2 => bytes.iter_mut().skip(at).take(1).for_each(|byte| *byte ^= 1 << rng.u8(..8)),
        _ => bytes.iter_mut().skip(at).take(2).for_each(|byte| *byte = rng.u8(..)),
    }
}

/// Checks that the seeds are valid, so that mutations reach past the first check, and then mutates each of them.
fn survives(target: &Target, mutations: u64) {
    let seeds = target.seeds();
    let outcomes = seeds.iter().map(|seed| (target.decode)(&split(seed)));
    let invalid: Vec<_> = outcomes.enumerate().filter(|(_, outcome)| !matches!(outcome, Ok(1..))).collect();
    assert!(invalid.is_empty(), "{invalid:?}");

    for number in 0..mutations {
        let mut rng = Rng::with_seed(number);
        let mut input = seeds[number as usize % seeds.len()].clone();
        for _ in 0..rng.u8(1..4) {
            input = target.mutate(&input, rng.u64(..), &mut |bytes| edit(&mut rng, bytes));
        }
        assert!(catch_unwind(AssertUnwindSafe(|| target.run(&input))).is_ok(), "mutation {number}");
    }
}

#[test]
fn mutated_redo() {
    survives(&REDO, 300);
}

#[test]
fn mutated_dictionaries() {
    survives(&DICTIONARY, 200);
}

#[test]
fn mutated_pgoutput() {
    survives(&PGOUTPUT, 600);
}

#[test]
fn mutated_queues() {
    survives(&QUEUE, 1000);
}

#[test]
fn mutated_conditions() {
    survives(&CONDITION, 2000);
}

#[test]
fn mutated_values() {
    survives(&VALUE, 5000);
}

/// Otherwise the rows of the first would be delivered without their commit.
#[test]
fn a_transaction_inside_another_is_refused() {
    let seeds = PGOUTPUT.seeds();
    let mut messages = split(&seeds[0]);
    messages.remove(messages.iter().position(|message| message[8] == b'C').unwrap());
    assert_eq!((PGOUTPUT.decode)(&messages).unwrap_err().reason(), Reason::PostgresProtocol);
}

#[test]
fn a_truncate_that_names_no_partition_gives_its_statement_and_a_notice() {
    let seeds = PGOUTPUT.seeds();
    let mut messages = split(seeds.iter().find(|seed| seed.windows(10).any(|text| text == b"TABLE part")).unwrap());
    let without = (PGOUTPUT.decode)(&messages).unwrap();
    let truncate = [&60_000_u64.to_be_bytes()[..], b"T\0\0\0\x01\0", &super::pgoutput::TABLE.to_be_bytes()].concat();
    messages.insert(messages.len() - 1, &truncate);
    assert_eq!((PGOUTPUT.decode)(&messages).unwrap(), without + 2);
}

/// `findings/` holds the inputs that once failed, each deflated and named after its target and its fault.
#[test]
fn findings_stay_fixed() {
    let findings = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("src/fuzzing/findings")).unwrap();
    let failing = findings.map(|entry| entry.unwrap().path()).filter(|path| {
        let name = path.file_name().unwrap().to_str().unwrap();
        let targets = [REDO, DICTIONARY, PGOUTPUT, QUEUE, CONDITION, VALUE];
        let target = targets.iter().find(|target| name.starts_with(target.name)).unwrap();
        let input = miniz_oxide::inflate::decompress_to_vec_zlib(&fs::read(path).unwrap()).unwrap();
        catch_unwind(AssertUnwindSafe(|| target.run(&input))).is_err()
    });
    assert_eq!(failing.collect::<Vec<_>>(), [] as [&Path; 0]);
}
