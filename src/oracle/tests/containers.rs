use super::{
    capture::{Capture, assert_abort, assert_stream},
    script::{CONTAINER, Script, T, Tx, UID, Vector},
};

fn script(snapshot_has_uid: bool) -> Script {
    let mut script = Script::new();
    if snapshot_has_uid {
        script.add_to_snapshot(&format!("FACT|CONTAINER_UID|{UID}"));
    }
    script
}

/// With the undo in one container and the rows in another.
fn placed(undo: u16, rows: u16, vectors: impl IntoIterator<Item = Vector>) -> Vec<Vector> {
    let place = |mut vector: Vector| {
        vector.container = if vector.is_undo_layer() { undo } else { rows };
        vector
    };
    vectors.into_iter().map(place).collect()
}

#[test]
fn a_database_that_takes_the_container_id_aborts_the_capture_also_after_a_restart() {
    for snapshot_has_uid in [true, false] {
        let mut script = script(snapshot_has_uid);
        script.transaction(Tx(1), Tx(1).insert(T, 1));
        script.uid = 888;
        script.transaction(Tx(2), Tx(2).insert(T, 2));
        assert_abort(&script, true, &["Insert T 1", "Commit 1.1.1"], "another pluggable database");

        let mut capture = Capture::new(&script);
        capture.run(&script.logs[..3]).unwrap();
        assert!(capture.run(&script.logs).is_err());
    }
}

#[test]
fn a_database_that_had_the_container_id_before_the_snapshot_stops_nothing() {
    for snapshot_has_uid in [true, false] {
        let mut script = script(snapshot_has_uid);
        (script.scn, script.uid) = (96, 888);
        script.transaction(Tx(2), Tx(2).insert(T, 2));
        script.uid = UID;
        script.transaction(Tx(1), Tx(1).insert(T, 1));
        assert_stream(&script, &["Insert T 1", "Commit 1.1.1"]);
    }
}

#[test]
fn the_source_under_another_container_id_aborts_the_capture() {
    let mut script = script(true);
    script.record(placed(5, 5, [Tx(1).begin()]));
    assert_abort(&script, true, &[], "plugged in again");
}

#[test]
fn with_shared_undo_only_the_sources_transactions_are_captured() {
    for snapshot_has_uid in [true, false] {
        let mut script = script(snapshot_has_uid);
        let [own, neighbour, root] = [(Tx(1), CONTAINER, UID), (Tx(2), 4, 888), (Tx(3), 1, 1)];
        let steps: [fn(Tx) -> Vec<Vector>; 3] =
            [|it| vec![it.begin()], |it| it.insert(T, it.0 as u8).into(), |it| vec![it.commit()]];
        for step in steps {
            for (transaction, container, uid) in [neighbour, own, root] {
                script.uid = uid;
                script.record(placed(1, container, step(transaction)));
            }
        }
        let capture = assert_stream(&script, &["Insert T 1", "Commit 1.1.1"]);
        assert_eq!(capture.progress.open_transactions, 0);
        assert_eq!(capture.counters.outcomes.unwrap().not_ours, 2);
    }
}

#[test]
fn with_local_undo_the_roots_transaction_of_the_same_id_ends_nothing() {
    let mut script = script(false);
    script.record([Tx(1).begin()]);
    script.record(Tx(1).insert(T, 1));
    script.uid = 1;
    script.record(placed(1, 1, [Tx(1).commit()]));
    script.uid = UID;
    script.record([Tx(1).rollback()]);
    assert_stream(&script, &[]);
}
