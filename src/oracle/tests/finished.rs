//! A row that a preparer finishes, from one piece or from several, is the row that the builder would have made.

use std::fs;

use fastrand::Rng;

use super::{
    capture::{Queue, assert_abort, assert_stream},
    outcomes::Auditor,
    script::{BLOCK, Script, T, Tx, Vector, kdo, number, row, supplement},
};
use crate::{
    fuzzing::harness,
    oracle::{dictionary::Snapshot, mining::Mining},
    pipeline::Window,
    proto::{Dialect, Lcr, Rule, RuleKind},
    rules::{Rules, simple_rule},
};

const INSERT: u8 = 2;
const DELETE: u8 = 3;
const UPDATE: u8 = 5;
const CARRIER: u8 = 16;

/// Of a piece.
const HEAD_AND_FIRST: u8 = 0x28;
const LAST: u8 = 0x04;
/// Of its supplemental data.
const FIRST_VECTOR: u8 = 0x08;
const LAST_VECTOR: u8 = 0x04;

/// The vectors that make a piece, and those that undo it.
#[derive(Clone)]
struct Step {
    made: Vec<Vector>,
    undone: Vec<Vector>,
}

/// A change to the columns ID, V and W, with the first columns of its pieces at `starts`, in the order of the log.
fn change(tx: Tx, code: u8, values: [u8; 3], starts: &[u8]) -> Vec<Step> {
    let step = |(place, &start): (usize, &u8)| {
        let end = starts.iter().copied().filter(|later| *later > start).min().unwrap_or(4);
        let flags = if start == 1 { HEAD_AND_FIRST } else { 0 } | if end == 4 { LAST } else { 0 };
        let role = if place == 0 { FIRST_VECTOR } else { 0 } | if place + 1 == starts.len() { LAST_VECTOR } else { 0 };
        let stored =
            |add: u8| values[start as usize - 1..end as usize - 1].iter().map(move |value| number(value + add));
        let whole =
            [kdo(INSERT, BLOCK, &[(16, &[flags, 0, end - start]), (42, &[start])])].into_iter().chain(stored(0));
        let gone = vec![kdo(DELETE, BLOCK, &[(16, &[start])])];
        let listed = |add| {
            let kdo = kdo(UPDATE, BLOCK, &[(16, &[flags]), (20, &[start]), (22, &[end - start, end - start])]);
            [kdo, (0..end - start).flat_map(|index| [index, 0]).collect()].into_iter().chain(stored(add)).collect()
        };
        let (operation, opposite, before, after): (u8, u8, Vec<_>, Vec<_>) = match code {
            INSERT => (2, DELETE, gone, whole.collect()),
            DELETE => (4, INSERT, whole.collect(), gone),
            _ => (1, UPDATE, listed(0), listed(1)),
        };
        if code == UPDATE && start == 1 && starts.len() > 1 && values[1].is_multiple_of(2) {
            // The head is not changed, and only carries the key.
            let mut header = supplement(operation, role, 0);
            header[2] = 1;
            let carrier = kdo(CARRIER, BLOCK, &[]);
            let undo = tx.undo(T, vec![carrier.clone(), header, vec![1, 0], vec![2, 0], number(values[0])]);
            return Step { made: vec![undo, row(CARRIER, T, vec![carrier])], undone: vec![tx.reversal(T)] };
        }
        let undo = tx.undo(T, [before.clone(), vec![supplement(operation, role, start)]].concat());
        Step { made: vec![undo, row(code, T, after)], undone: vec![row(opposite, T, before), tx.reversal(T)] }
    };
    starts.iter().enumerate().map(step).collect()
}

fn in_one_record(vectors: &[&[Vector]]) -> Script {
    let mut script = Script::new();
    script.transaction(Tx(1), vectors.concat());
    script
}

#[test]
fn a_joined_row_is_undone_piece_by_piece() {
    let [tail, head] = &change(Tx(1), INSERT, [1, 2, 3], &[2, 1])[..] else { panic!() };
    let [_, other_head] = &change(Tx(1), INSERT, [7, 2, 3], &[2, 1])[..] else { panic!() };

    let capture = assert_stream(&in_one_record(&[&tail.made, &head.made]), &["Insert T 1,2,3", "Commit 1.1.1"]);
    assert_eq!(capture.counters.outcomes.unwrap().no_value_changed, 1);
    let capture = assert_stream(&in_one_record(&[&tail.made, &head.made, &head.undone, &tail.undone]), &[]);
    assert_eq!(capture.counters.outcomes.unwrap().undone, 2);
    let made_again = in_one_record(&[&tail.made, &head.made, &head.undone, &other_head.made]);
    assert_stream(&made_again, &["Insert T 7,2,3", "Commit 1.1.1"]);
    assert_abort(&in_one_record(&[&tail.made, &head.made, &head.undone]), false, &[], "lacks its last one");
    assert_abort(&in_one_record(&[&tail.made, &tail.made, &head.made]), false, &[], "a change to APP.T at SCN");
}

/// The work of one transaction, a piece or a reversal at a time.
fn any_work(random: &mut Rng, tx: Tx) -> Vec<Vec<Vector>> {
    let mut work = vec![vec![tx.begin()]];
    for _ in 0..random.usize(1..5) {
        let starts: &[u8] = [&[1][..], &[1], &[1, 2], &[3, 1], &[1, 2, 3], &[3, 2, 1]][random.usize(..6)];
        let values = [(); 3].map(|()| random.u8(1..5));
        let steps = change(tx, [INSERT, UPDATE, DELETE][random.usize(..3)], values, starts);
        work.extend(steps.iter().map(|step| step.made.clone()));
        if random.u8(..4) == 0 {
            let kept = random.usize(..steps.len());
            work.extend(steps[kept..].iter().rev().map(|step| step.undone.clone()));
            work.extend(steps[kept..].iter().filter(|_| kept > 0).map(|step| step.made.clone()));
        }
    }
    work.push(vec![if random.u8(..8) == 0 { tx.rollback() } else { tx.commit() }]);
    work
}

/// Three transactions by turns, and often with one bit changed in a row's fields.
fn any_script(random: &mut Rng) -> Script {
    let mut works: Vec<_> = (1..=3).map(|number| any_work(random, Tx(number)).into_iter()).collect();
    let mut steps = Vec::new();
    while let Some(turn) = random.choice(0..works.len()) {
        steps.extend(works[turn].by_ref().take(random.usize(1..6)));
        works.retain(|work| work.len() > 0);
    }
    let damaged = random.usize(..steps.len());
    if let [undo, redo] = &mut steps[damaged][..]
        && undo.is_undo_layer()
    {
        let fields = if random.bool() { &mut undo.fields[3..] } else { &mut redo.fields[1..] };
        let field = &mut fields[random.usize(..fields.len())];
        let telling = [0, 1, 2, 6, 8, 10, 11, 16, 18, 22, 23, 26, 40, 45][random.usize(..14)];
        let at = telling % field.len();
        field[at] ^= 1 << random.u8(..8);
    }
    let mut script = Script::new();
    let mut record = Vec::new();
    for step in steps {
        // An end that shares its record with later undo is taken for in-memory undo.
        let is_alone = step.len() == 1 && step[0].fields[0].len() == 20;
        record.extend(step);
        if is_alone || random.u8(..10) == 0 {
            script.record(std::mem::take(&mut record));
        }
    }
    script
}

/// The stream, and whether it ends without an error.
fn mine(script: &Script, condition: &str) -> (Vec<Lcr>, bool) {
    let rule = Rule { condition: condition.into(), ..simple_rule(RuleKind::Dml, "APP", "T") };
    let run = harness::run(Rules::compile(&[rule], Dialect::Oracle).unwrap(), false);
    let directory = tempfile::tempdir().unwrap();
    for (index, log) in script.logs.iter().enumerate() {
        fs::write(directory.path().join(format!("{index}.arc")), log).unwrap();
    }
    let snapshot = Snapshot::parse(script.snapshot.as_bytes(), "").unwrap();
    let queue = Queue::default();
    let mining = Mining::new(snapshot, vec![directory.path().into()], false).unwrap();
    let mined = mining.run(&run, false, (Box::new(queue.clone()), Window::default()), &mut Auditor);
    (queue.0.lock().clone(), mined.is_ok())
}

#[test]
fn preparers_and_the_builder_make_the_same_of_any_pieces() {
    // A preparer does not know the session, so it leaves every row to the builder.
    const BY_BUILDER: &str = "(:user_name IS NULL OR :user_name <> 'NOBODY')";
    let mut whole = 0;
    for seed in 0..600 {
        let script = any_script(&mut Rng::with_seed(seed));
        let (condition, same) = match seed % 3 {
            0 => ("ID <> 3", format!("{BY_BUILDER} AND ID <> 3")),
            _ => ("", BY_BUILDER.to_owned()),
        };
        let by_preparers = mine(&script, condition);
        assert_eq!(by_preparers, mine(&script, &same), "seed {seed}");
        whole += usize::from(by_preparers.1 && by_preparers.0.len() > 3);
    }
    assert!((300..590).contains(&whole), "{whole}");
}
