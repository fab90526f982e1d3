use super::{
    capture::{Capture, Queue, assert_abort, assert_stream},
    script::{Script, T, Tx},
};
use crate::{
    fuzzing::harness,
    oracle::{
        checkpoint::{self, State},
        dictionary::Snapshot,
        mining::Mining,
    },
    pipeline::Window,
    rules::Rules,
};

const PARENT: Tx = Tx(1);
const CHILDREN: [Tx; 2] = [Tx(2), Tx(3)];
const OTHER: Tx = Tx(4);

/// The rows 1 to 5, in turns by the children and the parent. Another transaction commits before the children end.
fn statement(names_parent: bool) -> Script {
    let mut script = Script::new();
    script.record([PARENT.begin()]);
    script.record(CHILDREN.map(|child| if names_parent { child.begin_under(PARENT) } else { child.begin() }));
    for (id, transaction) in (1..).zip([CHILDREN[1], CHILDREN[0], PARENT, CHILDREN[1], CHILDREN[0]]) {
        script.record(transaction.insert(T, id));
    }
    script.record(CHILDREN.map(|child| child.state(11)));
    let scn = script.record([PARENT.commit_as_parent()]);
    script.transaction(OTHER, OTHER.insert(T, 9));
    script.record([CHILDREN[0].commit_as_child(scn)]);
    script.record([CHILDREN[1].commit_as_child(scn)]);
    script.record([PARENT.state(9)]);
    script
}

#[test]
fn a_parallel_statement_is_one_transaction_whether_or_not_its_children_name_their_parent() {
    let rows = ["Insert T 1", "Insert T 2", "Insert T 3", "Insert T 4", "Insert T 5"];
    for names_parent in [true, false] {
        let capture = assert_stream(
            &statement(names_parent),
            &[&rows[..], &["Commit 1.1.1", "Insert T 9", "Commit 4.1.1"]].concat(),
        );
        assert_eq!(capture.progress.open_transactions, 0);
    }
}

#[test]
fn the_children_of_two_statements_that_commit_together_are_told_apart() {
    let [first, second, first_child, second_child] = [Tx(1), Tx(2), Tx(3), Tx(4)];
    let mut script = Script::new();
    script.record([first, second, first_child, second_child].map(Tx::begin));
    script.record([second_child.insert(T, 2), first_child.insert(T, 1)].concat());
    script.record([first_child.state(11), second_child.state(11)]);
    let scns = [first, second].map(|parent| script.record([parent.commit_as_parent()]));
    script.record([second_child.commit_as_child(scns[1])]);
    script.record([first_child.commit_as_child(scns[0])]);
    assert_stream(&script, &["Insert T 1", "Commit 1.1.1", "Insert T 2", "Commit 2.1.1"]);
}

#[test]
fn a_child_that_is_rolled_back_gives_nothing() {
    let mut script = Script::new();
    script.record([PARENT.begin(), CHILDREN[0].begin_under(PARENT), CHILDREN[1].begin_under(PARENT)]);
    script.record([CHILDREN[0].insert(T, 1), CHILDREN[1].insert(T, 2)].concat());
    script.record([CHILDREN[0].rollback()]);
    let scn = script.record([PARENT.commit_as_parent()]);
    script.record([CHILDREN[1].commit_as_child(scn)]);
    let capture = assert_stream(&script, &["Insert T 2", "Commit 1.1.1"]);
    assert_eq!(capture.counters.outcomes.unwrap().undone, 1);
}

#[test]
fn a_parent_whose_end_is_unreadable_does_not_commit_its_children() {
    let mut script = Script::new();
    script.record([PARENT.begin(), CHILDREN[0].begin_under(PARENT)]);
    script.record(CHILDREN[0].insert(T, 1));
    let mut end = PARENT.rollback();
    end.fields[0].truncate(16);
    script.record([end]);
    script.record([CHILDREN[0].rollback()]);
    assert_abort(&script, false, &[], "does not say whether it committed");
}

#[test]
fn a_capture_is_not_caught_up_while_it_holds_commits_back() {
    let script = statement(false);
    let mut capture = Capture::new(&script);
    // Up to the first child's end.
    capture.run(&script.logs[..script.logs.len() - 3]).unwrap();
    assert!(capture.stream().is_empty() && !capture.progress.caught_up);
    capture.run(&script.logs).unwrap();
    assert!(capture.progress.caught_up);
}

#[test]
fn mining_counts_the_commits_that_it_holds_back() {
    let script = statement(false);
    let held_back = |logs: &[Vec<u8>]| {
        let directory = tempfile::tempdir().unwrap();
        for (index, log) in logs.iter().enumerate() {
            std::fs::write(directory.path().join(format!("{index}.arc")), log).unwrap();
        }
        let snapshot = Snapshot::parse(script.snapshot.as_bytes(), "").unwrap();
        let mining = Mining::new(snapshot, vec![directory.path().into()], false).unwrap();
        let output = (Box::new(Queue::default()) as _, Window::default());
        let run = harness::run(Rules::everything(), false);
        mining.run(&run, true, output, &mut harness::Checkpointer).unwrap().left_out.held_back
    };
    // Up to the first child's end.
    assert!(held_back(&script.logs[..script.logs.len() - 3]) > 0);
    assert_eq!(held_back(&script.logs), 0);
}

#[test]
fn an_upgrade_anywhere_in_a_parallel_statement_loses_no_row_and_repeats_none() {
    let script = statement(true);
    for (count, has_checkpoint) in (1..script.logs.len()).flat_map(|count| [(count, true), (count, false)]) {
        // As release 0.1.0 did, it keeps all children apart, and its checkpoint knows nothing of them.
        let mut capture = Capture::new(&script);
        let key = checkpoint::separate_children_key("fuzz");
        capture.source.state.write(vec![(key, Some(checkpoint::encode(&u64::MAX)))]).unwrap();
        capture.run(&script.logs[..count]).unwrap();
        let mut state: State = checkpoint::decode(&capture.checkpoint.take().unwrap()).unwrap();
        state.separate_children_scn = None;
        state.open.iter_mut().for_each(|begun| begun.parent = None);
        capture.checkpoint = has_checkpoint.then(|| checkpoint::encode(&state));

        capture.crashes = true;
        (count..=script.logs.len()).for_each(|count| capture.run(&script.logs[..count]).unwrap());
        let mut rows = capture.stream();
        rows.retain(|line| line.starts_with("Insert"));
        rows.sort();
        assert_eq!(rows, [1, 2, 3, 4, 5, 9].map(|id| format!("Insert T {id}")), "after {count} records");
    }
}
