//! Index-organized tables, in the forms that the simulator does not write.

use super::{
    capture::{Capture, assert_abort, assert_stream, skipping},
    script::{Script, T, Tx, Vector, field, supplement},
};
use crate::{
    oracle::dictionary::tests::{Sys, database::Database},
    pipeline::Source,
    rules::Rules,
};

const TX: Tx = Tx(1);
/// APP.K, with the NUMBER columns ID, V and W, and its index.
const K: u32 = 2000;
const INDEX: u32 = 2001;
const KEY: &[u8] = &[2, 0xC1, 2];
const OTHER_KEY: &[u8] = &[2, 0xC1, 3];
/// V is 5, and W is NULL.
const NON_KEY: &[u8] = &[0x2C, 0, 1, 2, 0xC1, 6];
const UPDATE: u8 = 1;
const INSERT: u8 = 2;
const DELETE: u8 = 4;

fn create(database: &mut Database) {
    database.create(100, K, "K", "ID V W").update(Sys::Tab, "OBJ#=2000", "PROPERTY=64");
    database.object(100, INDEX, 1, "K_PK").insert(Sys::Ind, "OBJ#=2001 DATAOBJ#=2001 BO#=2000 TYPE#=4");
}

fn script(vectors: impl IntoIterator<Item = Vector>) -> Script {
    let mut database = Database::new();
    create(&mut database);
    let mut script = Script::of(&mut database);
    script.transaction(TX, vectors);
    script
}

fn whole(operation: u8) -> Vec<u8> {
    supplement(operation, 0x0C, 0)
}

fn insert(key: &[u8], non_key: &[u8]) -> [Vector; 2] {
    TX.index(INDEX, 2, true, &[key, &whole(INSERT)], &[key, non_key])
}

#[test]
fn an_update_of_the_key_is_a_delete_and_an_insert() {
    for (first, second) in [(whole(DELETE), whole(INSERT)), (supplement(UPDATE, 0x08, 0), supplement(UPDATE, 0x04, 0))]
    {
        let delete = TX.index(INDEX, 4, true, &[KEY, NON_KEY, &first], &[]);
        let insert = TX.index(INDEX, 2, true, &[OTHER_KEY, &second], &[OTHER_KEY, NON_KEY]);
        assert_stream(&script([delete, insert].concat()), &["Delete K 1,5", "Insert K 2,5", "Commit 1.1.1"]);
    }
}

#[test]
fn a_reversal_cancels_the_newest_change_to_its_index_and_no_other() {
    let split = TX.index(INDEX, 6, false, &[], &[]);
    let ordinary = TX.index(4000, 2, false, &[KEY], &[KEY]);
    let vectors = [
        insert(KEY, NON_KEY),
        TX.insert(T, 9),
        insert(OTHER_KEY, NON_KEY),
        split,
        ordinary,
        TX.index_reversal(4000, 3),
        TX.index_reversal(INDEX, 7),
        TX.index_reversal(INDEX, 3),
    ];
    let capture = assert_stream(&script(vectors.concat()), &["Insert K 1,5", "Insert T 9", "Commit 1.1.1"]);
    assert_eq!(capture.counters.outcomes.unwrap().undone, 2);

    let out_of_turn = [insert(KEY, NON_KEY), TX.insert(T, 9), TX.index_reversal(INDEX, 3)];
    assert_abort(&script(out_of_turn.concat()), false, &[], "does not match");
}

#[test]
fn a_form_that_is_not_known_is_refused_by_name() {
    let long_key = [&[0x80, 0x80][..], &[1; 128]].concat();
    let mut array = insert(KEY, NON_KEY);
    array[1].fields[1][1] = 0x20;
    let value: &[u8] = &[0xC1, 2];
    let only_in_undo =
        TX.index(INDEX, 35, true, &[KEY, &[0, 0, 1, 0], value, value, &whole(UPDATE)], &[&[0, 0], value]);
    let first_of_several = TX.index(INDEX, 30, true, &[KEY, NON_KEY, &supplement(UPDATE, 0x08, 0)], &[NON_KEY]);
    let cases = [
        (TX.index(INDEX, 2, false, &[KEY], &[KEY, NON_KEY]), "minimal supplemental logging was off"),
        (insert(&long_key, NON_KEY), "over 127 bytes"),
        (insert(KEY, &[0x28, 0, 0, 0, 0, 0, 9, 0, 1]), "overflow"),
        (insert(KEY, &[0x2C, 0, 2, 2, 0xC1, 6]), "does not have the layout"),
        (array, "array operation"),
        (only_in_undo, "does not have the layout"),
        (first_of_several, "overflow"),
        (TX.index(INDEX, 5, true, &[KEY, &whole(INSERT)], &[]), "insert over a deleted row"),
        (TX.index(INDEX, 18, true, &[KEY, NON_KEY, &whole(UPDATE)], &[NON_KEY]), "operation whose layout"),
        (TX.index(INDEX, 40, true, &[KEY, &whole(UPDATE)], &[]), "operation whose layout"),
        (TX.insert(INDEX, 1), "outside its index"),
    ];
    for (vectors, words) in cases {
        let script = script(vectors.clone());
        assert_abort(&script, false, &[], words);
        assert_abort(&script, false, &[], "index-organized");
        assert_eq!(skipping(&script).stream(), ["ChangesSkipped K", "Commit 1.1.1"], "{words}");
    }
}

#[test]
fn rows_that_are_not_logged_one_by_one_are_never_passed_over() {
    let image = Vector::new((19, 1), INDEX, vec![field(48, &[(0, &[2])]), vec![6]]);
    assert_abort(&script([image]), false, &["UnloggedChanges K"], "index-organized");
    let [_, redo] = insert(KEY, NON_KEY);
    assert_abort(&script([redo]), false, &["UnloggedChanges K"], "no undo beside it");

    for (text, notices) in [("CREATE TABLE K (…) ORGANIZATION INDEX", 0), ("CREATE TABLE K (…) AS SELECT * FROM T", 1)]
    {
        let mut database = Database::new();
        let mut script = Script::of(&mut database);
        create(&mut database);
        script.record([TX.begin()]);
        for change in TX.system_changes(&mut database).chunks(2) {
            script.record(change.to_vec());
        }
        script.record([TX.ddl(1, K, "K", text)]);
        script.record([TX.commit()]);
        script.transaction(TX, insert(KEY, NON_KEY));
        let rest = ["Table K", "Commit 1.1.1", "Insert K 1,5", "Commit 1.1.1"];
        assert_stream(&script, &[&["CREATE TABLE on K"][..], &["TableRewritten K"][..notices], &rest].concat());
    }
}

#[test]
fn the_key_counts_as_logged_and_check_warns_if_it_can_be_too_long() {
    for (length, warnings) in [(127, 0), (128, 1)] {
        let mut database = Database::new();
        create(&mut database);
        database
            .insert(Sys::Cdef, "OBJ#=2000 CON#=50 TYPE#=2 ENABLED=1")
            .insert(Sys::Ccol, "OBJ#=2000 CON#=50 INTCOL#=1 POS#=1");
        database.update(Sys::Col, "OBJ#=2000 COL#=1", &format!("TYPE#=1 LENGTH={length}"));
        let source = Capture::new(&Script::of(&mut database)).source;
        let table = source.catalog(None).unwrap().table("APP", "K").unwrap();
        assert!(table.index_organized && table.log_groups[0].always && table.log_groups[0].columns == ["ID"]);
        let findings = source.check("", &Rules::everything()).unwrap();
        assert_eq!(findings.iter().filter(|finding| finding.object_name == "K").count(), warnings);
    }
}

#[test]
fn a_table_that_the_dictionary_does_not_explain_aborts_at_its_first_change() {
    type Change = fn(&mut Database) -> &mut Database;
    let cases: [(Change, &str); 3] = [
        (|it| it.update(Sys::Tab, "OBJ#=2000", "PROPERTY=192"), "overflow"),
        (|it| it.delete(Sys::Obj, "OBJ#=2001").delete(Sys::Ind, "OBJ#=2001"), "lacks its index"),
        (
            |it| {
                it.insert(Sys::Cdef, "OBJ#=2000 CON#=50 TYPE#=2 ENABLED=1")
                    .insert(Sys::Ccol, "OBJ#=2000 CON#=50 INTCOL#=2 POS#=1")
            },
            "not its first stored ones",
        ),
    ];
    for (change, words) in cases {
        let mut database = Database::new();
        create(&mut database);
        let mut script = Script::of(change(&mut database));
        script.transaction(TX, insert(KEY, NON_KEY));
        assert_abort(&script, false, &[], words);
    }
}
