use super::{
    capture::{assert_abort, assert_stream, skipping},
    script::{BLOCK, Script, T, Tx, Vector, kdo, number, row, supplement},
};

const TX: Tx = Tx(1);
const PLAIN_ROW: &[u8] = &[0x2C, 0, 1, 2, 0xC1, 8];

/// A transaction that inserts row 1, and then logs these vectors.
fn after_an_insert(vectors: impl IntoIterator<Item = Vector>) -> Script {
    let mut script = Script::new();
    script.transaction(TX, TX.insert(T, 1).into_iter().chain(vectors));
    script
}

#[test]
fn what_changes_no_column_stops_nothing() {
    let mut vectors = Vec::new();
    for code in [4, 7, 8, 14, 16, 20, 22, 23, 24] {
        vectors.extend([TX.undo(T, vec![kdo(code, BLOCK, &[])]), row(code, T, vec![kdo(code, BLOCK, &[])])]);
    }
    // An undo without redo, and a lock that opens a change which never comes.
    vectors.push(TX.undo(T, vec![kdo(5, BLOCK, &[])]));
    vectors.extend([TX.undo(T, vec![kdo(4, BLOCK, &[]), supplement(1, 0x08, 0)]), row(4, T, vec![kdo(4, BLOCK, &[])])]);
    let capture = assert_stream(&after_an_insert(vectors), &["Insert T 1", "Commit 1.1.1"]);
    assert_eq!(capture.counters.outcomes.unwrap().no_value_changed, 11);
}

#[test]
fn an_operation_that_is_not_known_aborts_the_capture() {
    let script = after_an_insert([TX.undo(T, vec![kdo(30, BLOCK, &[])]), row(30, T, vec![kdo(30, BLOCK, &[])])]);
    assert_eq!(assert_abort(&script, true, &[], "row operation").counters.outcomes.unwrap().aborted, 2);
}

#[test]
fn a_short_vector_stops_nothing_unless_it_changes_a_captured_block() {
    let opcodes =
        [(5, 1), (5, 2), (5, 6), (5, 12), (5, 19), (5, 20), (11, 17), (19, 1), (24, 1), (24, 4), (24, 6), (26, 6)];
    let short =
        opcodes.iter().flat_map(|opcode| [vec![], vec![vec![1, 1]]].map(|fields| Vector::new(*opcode, 55, fields)));
    assert_stream(&after_an_insert(short), &["Insert T 1", "Commit 1.1.1"]);

    let image = Vector::new((19, 1), T, vec![vec![1]]);
    assert_abort(&after_an_insert([image]), false, &["UnloggedChanges T"], "shorter than its layout");
    let mut insert = TX.insert(T, 2);
    insert[0].fields.truncate(1);
    assert_abort(&after_an_insert(insert), false, &["UnloggedChanges T"], "no undo beside it");
}

#[test]
fn a_bare_reversal_cancels_only_a_change_that_has_no_other() {
    assert_stream(&after_an_insert([TX.reversal(T)]), &["Insert T 1", "Commit 1.1.1"]);

    let carrier = [TX.undo(T, vec![kdo(16, BLOCK, &[])]), row(16, T, vec![kdo(16, BLOCK, &[])])];
    let undo_insert = [row(3, T, vec![kdo(3, BLOCK, &[(16, &[1])])]), TX.reversal(T)];
    for bare in [vec![TX.reversal(T)], vec![]] {
        let capture = assert_stream(&after_an_insert([&carrier[..], &bare, &undo_insert].concat()), &[]);
        assert_eq!(capture.counters.outcomes.unwrap().undone, 2);
    }
}

#[test]
fn in_memory_undo_counts_only_if_its_transaction_commits_after_the_snapshot() {
    let in_memory = |end: Vector| {
        let [undo, redo] = Tx(2).insert(T, 2);
        [redo, Tx(2).begin(), end, undo]
    };
    let mut script = Script::new();
    script.scn = 98;
    script.record([TX.begin()]);
    script.record(in_memory(Tx(2).commit()));
    script.record(TX.insert(T, 1));
    script.record(in_memory(Tx(2).rollback()));
    script.record([TX.commit()]);
    let stream = ["Insert T 1", "Commit 1.1.1"];
    assert_eq!(assert_stream(&script, &stream).progress.open_transactions, 0);

    script.record(in_memory(Tx(2).commit()));
    assert_abort(&script, false, &stream, "no undo beside it");
    assert_eq!(skipping(&script).stream()[2..], ["ChangesSkipped T", "Commit 2.1.1"]);
}

#[test]
fn compressed_and_chained_rows_abort_the_capture_or_are_skipped_with_a_notice() {
    // Two entries, a symbol and three bytes, which also read as two columns that are no numbers.
    let disguised: &[u8] = &[0x2C, 0, 2, 2, 0xCB, 0x61, 1, 0x62];
    let cases = [
        (TX.insert_array(T, &[PLAIN_ROW, &[0x2C, 0, 1, 0]]), "compressed", true),
        (TX.insert_array(T, &[PLAIN_ROW, &[0x2C, 0, 2, 5, 0xCA, 0xC1, 2]]), "compressed", true),
        (TX.insert_array(T, &[PLAIN_ROW, disguised]), "compressed", true),
        (TX.load(T, 0, &[PLAIN_ROW, &[0x28, 0, 1, 0, 0, 0, 9, 0, 1, 2, 0xC1, 2]]), "chained", true),
        (TX.load(T, 0x40, &[PLAIN_ROW]), "compressed", false),
    ];
    for (vectors, word, has_plain_row) in cases {
        let script = after_an_insert(vectors);
        assert_abort(&script, false, &[], word);
        let capture = skipping(&script);
        let rows = if has_plain_row { &["Insert T 1", "Insert T 7"][..] } else { &["Insert T 1"] };
        assert_eq!(capture.stream(), [rows, &["ChangesSkipped T", "Commit 1.1.1"]].concat());
        assert_eq!(capture.counters.outcomes.unwrap().skipped, 1);
    }
}

#[test]
fn an_array_row_that_is_valid_both_ways_goes_by_the_snapshots_flag() {
    // As compressed entries: symbol 2, then three bytes.
    let mut script = Script::new();
    script.transaction(TX, TX.insert_array(T, &[&[0x2C, 0, 2, 2, 0xCB, 2, 1, 0x80]]));
    assert_stream(&script, &["Insert T 100000000000000000000,0", "Commit 1.1.1"]);
    script.add_to_snapshot("COMPRESSED|1000|2048");
    assert_abort(&script, false, &[], "compressed");
}

#[test]
fn a_supplemental_value_replaces_a_null_that_is_only_inferred() {
    for (stored_columns, expected) in [(2, "Update T 7,9"), (3, "Update T 9")] {
        let update = |stored: u8, nulls: u8| kdo(5, BLOCK, &[(16, &[0x2C]), (22, &[stored, 1]), (26, &[nulls])]);
        let mut header = supplement(1, 0x0C, 3);
        header[2] = 1;
        let undo = vec![update(stored_columns, 1), vec![2, 0], vec![], header, vec![3, 0], vec![2, 0], number(7)];
        let mut script = Script::new();
        script.transaction(TX, [TX.undo(T, undo), row(5, T, vec![update(3, 0), vec![2, 0], number(9)])]);
        assert_stream(&script, &[expected, "Commit 1.1.1"]);
    }
}
