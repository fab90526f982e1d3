//! Following a RESETLOGS. The snapshot's incarnation has the id 7.

use super::{
    capture::{Capture, assert_abort, assert_stream},
    script::{Script, T, Tx},
};
use crate::{
    error::Reason,
    oracle::dictionary::tests::{Sys, database::Database},
    pipeline::Source,
};

fn commit_row(script: &mut Script, id: u8) {
    let transaction = Tx(id.into());
    script.transaction(transaction, transaction.insert(T, id));
}

fn assert_positions_rise(capture: &Capture) {
    assert!(capture.queue.0.lock().is_sorted_by(|a, b| a.position < b.position));
}

#[test]
fn open_transactions_go_on_without_what_was_undone_whichever_way_the_ids_go() {
    for ids in [[8, 9], [3, 2], [9, 8]] {
        let mut script = Script::new();
        commit_row(&mut script, 1);
        script.record([Tx(2).begin(), Tx(3).begin()]);
        script.record([Tx(2).insert(T, 2), Tx(3).insert(T, 3)].concat());
        let undone = script.record(Tx(2).insert(T, 20));
        script.record([Tx(3).rollback()]);
        script.record([Tx(4).begin()]);
        script.record(Tx(4).insert(T, 40));
        script.resetlogs(ids[0], undone);
        script.record([Tx(2).commit()]);
        let undone = script.record(Tx(3).insert(T, 30));
        script.resetlogs(ids[1], undone);
        script.record([Tx(3).commit()]);
        commit_row(&mut script, 4);
        let expected =
            (1..=4).flat_map(|id| [format!("Insert T {id}"), format!("Commit {id}.1.1")]).collect::<Vec<_>>();
        let capture = assert_stream(&script, &expected.iter().map(String::as_str).collect::<Vec<_>>());
        assert_positions_rise(&capture);
        assert_eq!(capture.progress.open_transactions, 0);
    }
}

#[test]
fn a_source_that_is_created_in_the_child_gives_the_same_positions() {
    let mut script = Script::new();
    let undone = script.record([Tx(1).begin()]);
    script.resetlogs(8, undone);
    commit_row(&mut script, 2);
    let followed = assert_stream(&script, &["Insert T 2", "Commit 2.1.1"]);
    script.snapshot = script.snapshot.replace("RESETLOGS_ID|7", "RESETLOGS_ID|8");
    let fresh = assert_stream(&script, &["Insert T 2", "Commit 2.1.1"]);
    assert_eq!(*followed.queue.0.lock(), *fresh.queue.0.lock());
}

#[test]
fn undone_commits_are_left_out_unless_they_were_delivered_and_are_named_then() {
    let mut script = Script::new();
    commit_row(&mut script, 1);
    commit_row(&mut script, 2);
    let undone = script.scn - 1;
    commit_row(&mut script, 3);
    let old_logs = script.logs.len();
    script.resetlogs(8, undone);
    commit_row(&mut script, 4);

    let mut late = Capture::new(&script);
    late.run(&script.logs).unwrap();
    assert_eq!(late.stream(), ["Insert T 1", "Commit 1.1.1", "Insert T 4", "Commit 4.1.1"]);

    for crashes in [false, true] {
        let mut early = Capture::new(&script);
        early.crashes = crashes;
        early.run(&script.logs[..old_logs]).unwrap();
        let delivered = early.stream();
        let error = early.run(&script.logs).unwrap_err();
        assert_eq!(error.reason(), Reason::NewIncarnation);
        assert!(error.cause().ends_with("from 106 to 109: 2.1.1 at SCN 106, 3.1.1 at SCN 109"), "{error}");

        let mut purged = script.logs.clone();
        purged[old_logs - 1].clear();
        let error = early.run(&purged).unwrap_err();
        assert!(error.cause().ends_with("2.1.1 at SCN 106, any that the logs at hand no longer show"), "{error}");
        assert_eq!(early.stream(), delivered);
    }
}

#[test]
fn a_table_that_was_prepared_in_what_was_undone_aborts_the_capture() {
    let mut script = Script::new();
    commit_row(&mut script, 1);
    let undone = script.record([Tx(2).begin()]);
    script.record([Tx(2).rollback()]);
    let old_logs = script.logs.len();
    script.resetlogs(8, undone);
    commit_row(&mut script, 3);

    let mut capture = Capture::new(&script);
    capture.run(&script.logs[..old_logs]).unwrap();
    capture.prepared_scn = undone;
    let error = capture.run(&script.logs).unwrap_err();
    assert!(error.cause().contains(&format!("prepared at SCN {undone}")), "{error}");
    capture.prepared_scn = undone - 1;
    capture.run(&script.logs).unwrap();
    assert_eq!(capture.stream(), ["Insert T 1", "Commit 1.1.1", "Insert T 3", "Commit 3.1.1"]);
}

#[test]
fn the_dictionary_forgets_undone_ddl_that_another_capture_has_stored() {
    let mut database = Database::new();
    let mut script = Script::of(&mut database);
    database.delete(Sys::Col, "OBJ#=1000 COL#=3");
    database.update(Sys::Obj, "OBJ#=1000", "NAME=RENAMED");
    script.transaction(Tx(1), Tx(1).system_changes(&mut database));
    let mut capture = Capture::new(&script);
    capture.run(&script.logs).unwrap();
    assert!(capture.source.catalog(None).unwrap().table("APP", "T").is_none());

    script.resetlogs(8, script.scn - 1);
    commit_row(&mut script, 2);
    capture.queue = Default::default();
    capture.checkpoint = None;
    capture.run(&script.logs).unwrap();
    assert_eq!(capture.stream(), ["Insert T 2", "Commit 2.1.1"]);
    assert_eq!(capture.source.catalog(None).unwrap().table("APP", "T").unwrap().columns.len(), 3);
}

#[test]
fn logs_that_were_read_to_the_branch_are_not_needed_again() {
    // The last log ends at the SCN at which recovery stopped, or at that of the RESETLOGS.
    for beyond in [0, 1] {
        let mut script = Script::new();
        commit_row(&mut script, 1);
        script.logs[2][512 + 192] += beyond;
        let mut capture = Capture::new(&script);
        capture.run(&script.logs).unwrap();
        script.logs.iter_mut().for_each(Vec::clear);
        script.resetlogs(8, script.scn);
        commit_row(&mut script, 2);
        capture.run(&script.logs).unwrap();
        assert_eq!(capture.stream(), ["Insert T 1", "Commit 1.1.1", "Insert T 2", "Commit 2.1.1"]);
    }
}

#[test]
fn the_child_waits_for_the_last_log_of_its_parent() {
    let mut script = Script::new();
    commit_row(&mut script, 1);
    script.resetlogs(8, script.scn);
    commit_row(&mut script, 2);
    let mut lacking = script.logs.clone();
    lacking[2].clear();
    let mut capture = Capture::new(&script);
    capture.run(&lacking).unwrap();
    assert!(capture.stream().is_empty() && !capture.progress.caught_up);
    assert!(capture.progress.waiting_for.contains("thread 1, sequence 3 is missing"));
    assert_eq!(capture.progress.threads[0].restart_sequence, 0);
    capture.run(&script.logs).unwrap();
    assert_eq!(capture.stream(), ["Insert T 1", "Commit 1.1.1", "Insert T 2", "Commit 2.1.1"]);
}

#[test]
fn a_resetlogs_that_cannot_be_followed_says_why() {
    let before = ["Insert T 1", "Commit 1.1.1"];
    let mut script = Script::new();
    commit_row(&mut script, 1);
    for id in [3, 4] {
        script.incarnation = [7, 0, 0, 0];
        script.resetlogs(id, 104);
        commit_row(&mut script, id);
    }
    assert_abort(&script, true, &before, "another incarnation has the same parent");

    let mut script = Script::new();
    commit_row(&mut script, 1);
    script.resetlogs(8, 100);
    commit_row(&mut script, 2);
    assert_abort(&script, true, &[], "it undoes commits that the dictionary snapshot holds");
}
