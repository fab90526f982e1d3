use std::sync::Arc;

use super::{
    capture::{Capture, assert_abort, assert_stream},
    script::{Script, T, Tx},
};
use crate::{
    oracle::dictionary::tests::{Sys, database::Database},
    pipeline::{RuleHistory, Source},
    proto::{Dialect, RuleKind},
    rules::{Rules, simple_rule},
};

const TX: Tx = Tx(1);
const NEW: u32 = 2000;

fn rules(owner: &str, name: &str) -> Rules {
    Rules::compile(&[RuleKind::Dml, RuleKind::Ddl].map(|kind| simple_rule(kind, owner, name)), Dialect::Oracle).unwrap()
}

#[test]
fn committed_rows_of_an_unknown_object_are_counted_and_named_until_a_fresh_snapshot() {
    let mut script = Script::new();
    script.transaction(TX, [TX.insert(4242, 1), TX.insert(T, 2), TX.insert(4242, 3)].concat());
    script.record([Tx(2).begin()]);
    script.record(Tx(2).insert(4343, 4));
    script.record([Tx(2).rollback()]);
    let mut capture = assert_stream(&script, &["Insert T 2", "Commit 1.1.1"]);
    assert_eq!(capture.counters.outcomes.unwrap().unknown_object, 2);

    capture.run(&script.logs).unwrap();
    let [unknown] = capture.progress.unknown_objects[..] else { panic!("{:?}", capture.progress) };
    assert_eq!((unknown.object_id, unknown.changes, unknown.first_scn), (4242, 2, 103));
    assert!(capture.progress.warnings[0].contains("OBJECT_ID 4242"));

    let fresh = script.snapshot.replace("SCN|100|", "SCN|106|").replace("END|100|", "END|106|");
    capture.source.history.add_snapshot(fresh.as_bytes()).unwrap();
    script.transaction(Tx(3), Tx(3).insert(T, 5));
    capture.run(&script.logs).unwrap();
    assert!(capture.progress.warnings.is_empty());
}

#[test]
fn rows_of_an_object_that_another_transaction_lists_before_their_commit_are_delivered() {
    let mut database = Database::new();
    let mut script = Script::of(&mut database);
    script.record([TX.begin()]);
    script.record(TX.insert(NEW, 1));
    database.object(100, NEW, 19, "T").insert(Sys::TabPart, "OBJ#=2000 DATAOBJ#=2000 BO#=1000");
    script.transaction(Tx(2), Tx(2).system_changes(&mut database));
    script.record([TX.commit()]);
    assert_stream(&script, &["Insert T 1", "Commit 1.1.1"]);
}

#[test]
fn a_table_that_appears_is_rewritten_unless_a_statement_creates_it_empty() {
    let create = "create table n (id number)";
    let plug_in = "CREATE TABLE N (ID NUMBER) OBJNO_REUSE 7 STORAGE(SEG_FILE 5 SEG_BLOCK 9 SEG_OBJD 2100)";
    // Object ids can be reused, and data object ids cannot, so a new segment's can be the higher.
    let cases = [
        (Some(create), 2000, false),
        (Some(create), 2100, false),
        (Some(create), 1500, true),
        (Some(plug_in), 2100, true),
        (None, 2000, true),
    ];
    for (text, segment, is_rewritten) in cases {
        let mut database = Database::new();
        let mut script = Script::of(&mut database);
        database.create(100, NEW, "N", "ID");
        for sys in [Sys::Obj, Sys::Tab] {
            database.update(sys, "OBJ#=2000", &format!("DATAOBJ#={segment}"));
        }
        script.transaction(
            TX,
            text.map(|text| TX.ddl(1, NEW, "N", text)).into_iter().chain(TX.system_changes(&mut database)),
        );
        let lines = [
            text.map(|_| "CREATE TABLE on N"),
            is_rewritten.then_some("TableRewritten N"),
            Some("Table N"),
            Some("Commit 1.1.1"),
        ];
        assert_stream(&script, &lines.into_iter().flatten().collect::<Vec<_>>());
    }
}

#[test]
fn a_table_that_other_transactions_filled_before_it_was_listed_is_rewritten() {
    let mut database = Database::new();
    let mut script = Script::of(&mut database);
    script.transaction(Tx(2), Tx(2).load(NEW, 0, &[&[0x2C, 0, 1, 2, 0xC1, 8]]));
    database.create(100, NEW, "N", "ID");
    let statement = TX.ddl(1, NEW, "N", "create table n parallel as select id from t");
    script.transaction(TX, [statement].into_iter().chain(TX.system_changes(&mut database)));
    let mut capture = Capture::new(&script);
    capture.run(&script.logs[..3]).unwrap();
    assert!(capture.progress.warnings[0].contains("DATA_OBJECT_ID 2000"));
    capture.run(&script.logs).unwrap();
    assert_eq!(capture.stream(), ["CREATE TABLE on N", "TableRewritten N", "Table N", "Commit 1.1.1"]);
    assert!(capture.progress.warnings.is_empty());
}

#[test]
fn rows_that_ddl_moves_are_counted_and_not_delivered() {
    let mut database = Database::new();
    let mut script = Script::of(&mut database);
    database.update(Sys::Obj, "OBJ#=1000", "DATAOBJ#=2000").update(Sys::Tab, "OBJ#=1000", "DATAOBJ#=2000");
    let load = TX.load(NEW, 0x40, &[&[0x2C, 0, 1, 0], &[0x2C, 0, 1, 0]]);
    let statement = TX.ddl(15, T, "T", "alter table t move compress");
    script.transaction(TX, [load.into(), vec![statement], TX.system_changes(&mut database)].concat());
    let capture = assert_stream(&script, &["ALTER TABLE on T", "Commit 1.1.1"]);
    assert_eq!(capture.counters.outcomes.unwrap().moved, 2);
}

#[test]
fn an_unreadable_change_to_a_followed_table_aborts_the_capture_whatever_is_skipped() {
    for (shape, words) in
        [("encrypted redo", "encrypted"), ("encrypted", "encrypted"), ("in memory", "no undo"), ("no undo", "no undo")]
    {
        let mut database = Database::new();
        let mut script = Script::of(&mut database);
        let mut vectors = TX.system_changes(database.update(Sys::Col, "OBJ#=1000 NAME=W", "NAME=X"));
        match shape {
            "encrypted redo" => vectors[1].is_encrypted = true,
            "encrypted" => vectors.iter_mut().for_each(|vector| vector.is_encrypted = true),
            "in memory" => vectors.reverse(),
            _ => drop(vectors.remove(0)),
        }
        script.transaction(TX, vectors);
        let error = assert_abort(&script, true, &[], words).run(&script.logs).unwrap_err();
        assert!(error.to_string().contains("the dictionary cannot follow"), "{shape}: {error}");
    }
}

#[test]
fn only_a_table_rule_captures_a_table_that_oracle_made_for_itself() {
    let mut database = Database::new();
    database.create(100, 2000, "MLOG$_T", "ID").create(100, 3000, "WORDS", "ID").create(100, 4000, "JOBS", "ID");
    database.update(Sys::Obj, "OBJ#=3000", "FLAGS=16").update(Sys::Tab, "OBJ#=4000", "PROPERTY=131072");
    let tables = [(2000, "MLOG$_T"), (3000, "WORDS"), (4000, "JOBS"), (T, "T")];
    let mut script = Script::of(&mut database);
    script.transaction(
        TX,
        tables.iter().flat_map(|(id, name)| [vec![TX.ddl(15, *id, name, "alter")], TX.insert(*id, 1).into()].concat()),
    );
    let named = tables.map(|(_, name)| (rules("APP", name), name));
    for (rules, name) in named.into_iter().chain([(rules("APP", ""), "T"), (rules("", ""), "T")]) {
        let mut capture = Capture::new(&script);
        capture.rules = Arc::new(RuleHistory::fixed(rules));
        capture.run(&script.logs).unwrap();
        assert_eq!(
            capture.stream(),
            [format!("ALTER TABLE on {name}"), format!("Insert {name} 1"), "Commit 1.1.1".into()]
        );
    }
}

#[test]
fn a_statement_that_lacks_a_part_aborts_only_a_capture_that_it_concerns() {
    for (owner, is_ours) in [("SYSTEM", false), ("APP", true)] {
        let mut statement = TX.ddl(24, 9999, "P", "create procedure p");
        statement.fields[0][20] = 2;
        statement.fields[8] = owner.into();
        let mut script = Script::new();
        script.transaction(TX, [statement]);
        assert_eq!(Capture::new(&script).run(&script.logs).is_err(), is_ours);
    }
}

#[test]
fn check_warns_of_a_compressed_table_that_the_rules_capture() {
    let mut script = Script::new();
    script.add_to_snapshot("COMPRESSED|1000|2048");
    let capture = Capture::new(&script);
    let warnings = |rules| {
        let findings = capture.source.check("c", &rules).unwrap().into_iter();
        findings.filter(|finding| finding.reason == "COMPRESSED_TABLE").map(|finding| finding.sql).collect::<Vec<_>>()
    };
    assert_eq!(warnings(rules("APP", "")), [r#"ALTER TABLE "APP"."T" ADD SUPPLEMENTAL LOG DATA (ALL) COLUMNS;"#]);
    assert!(warnings(rules("OTHER", "")).is_empty());
}
