//! Situations in which change capture is known to go wrong. Each result is spelled out here, and not only taken
//! from the simulator.

use std::fs;

use serde_json::{Value, json};

use super::{
    Simulated,
    truth::{fold, text},
};
use crate::support::{run, tailrace};

fn mined(scenario: &str) -> Vec<Value> {
    Simulated::new(&format!("--scenario {scenario}")).assert_mined(&[])
}

/// Each change as its operation, its table, and its new values or its text.
pub fn outline(changes: &[Value]) -> Vec<String> {
    let describe = |change: &Value| {
        if change["op"] == "DDL" {
            return text(&change["ddl"]).to_owned();
        }
        let value = |value: &Value| value.as_object().unwrap().values().map(text).collect::<String>();
        let values = change["new"].as_object().unwrap().iter().map(|(name, new)| format!(" {name}={}", value(new)));
        format!("{} {}{}", text(&change["op"]), text(&change["table"]), values.collect::<String>())
    };
    changes.iter().map(describe).collect()
}

#[test]
fn a_transaction_larger_than_memory_arrives_whole_and_its_rolled_back_twin_not_at_all() {
    let case = Simulated::new("--scenario large-transaction --rows 15000");
    let spill = tempfile::tempdir().unwrap();
    let mut mine = tailrace();
    mine.args(["mine", "--memory", "1MiB", "--dictionary", "dictionary.json", "redo", "--spill-dir"]);
    let outcome = run(mine.arg(spill.path()).current_dir(&case.dir));
    let changes = case.judge(&outcome).unwrap();
    assert_eq!(changes.len(), 15_000);
    assert_eq!(changes[0]["xid"], changes[14_999]["xid"]);
    assert_eq!(changes[14_999]["new"]["ID"], json!({"number": "15000"}));
    assert_eq!(fs::read_dir(spill.path()).unwrap().count(), 0, "spill files were left behind");
}

#[test]
fn undone_work_is_left_out() {
    assert_eq!(outline(&mined("undone-work")), ["INSERT T ID=1 V=kept", "INSERT T ID=3 V=kept"]);
}

#[test]
fn mining_never_jumps_a_missing_log() {
    let case = Simulated::new("--scenario row-per-log");
    fs::remove_file(case.log(1, 2)).unwrap();
    let outcome = case.mine(&[]).failed_with("sequence 2");
    assert_eq!(outline(&fold(&outcome.json_values()).unwrap()), ["INSERT T ID=1 V=a"]);
}

#[test]
fn a_transaction_spans_log_switches() {
    let changes = mined("across-switches");
    assert_eq!(outline(&changes), ["INSERT T ID=1 V=before", "INSERT T ID=2 V=after"]);
    assert_eq!(changes[0]["xid"], changes[1]["xid"]);
}

#[test]
fn a_commit_waits_for_every_thread() {
    let case = Simulated::new("--scenario rac-overlap");
    let values = |changes: &[Value]| changes.iter().map(|change| text(&change["new"]["V"]["text"])).collect::<String>();
    assert_eq!(values(&case.assert_mined(&[])), "abc");

    fs::remove_file(case.log(2, 2)).unwrap();
    let outcome = case.mine(&[]).failed_with("held back");
    assert_eq!(values(&fold(&outcome.json_values()).unwrap()), "a");
}

#[test]
fn a_lob_is_whole_then_not_sent_then_empty_then_null() {
    let states: Vec<_> = mined("lob-states").iter().map(|change| change["new"]["C"].clone()).collect();
    let whole = "a".repeat(4000) + &"b".repeat(4000);
    assert_eq!(states, [json!({"text": whole}), Value::Null, json!({"text": ""}), json!({"null": true})]);
}

#[test]
fn text_is_read_in_its_own_character_set() {
    for (charset, word) in [("ZHS16GBK", "中文"), ("AL32UTF8", "中文"), ("WE8MSWIN1252", "café")] {
        let changes = mined(&format!("character-sets --character-set {charset}"));
        assert_eq!(outline(&changes), [format!("INSERT CS ID=1 V={word} N=中文 C=plain text")]);
    }
}

#[test]
fn partition_maintenance_passes_through_with_its_text() {
    let expected = [
        "CREATE TABLE P (ID NUMBER) PARTITION BY RANGE (ID) (PARTITION P1 VALUES LESS THAN (100))",
        "ALTER TABLE P MODIFY PARTITION P1 REBUILD UNUSABLE LOCAL INDEXES",
        "ALTER TABLE P SPLIT PARTITION P1 AT (50) INTO (PARTITION P0, PARTITION P1) UPDATE INDEXES",
        "INSERT P ID=7",
    ];
    assert_eq!(outline(&mined("partition-ddl")), expected);
}

#[test]
fn each_row_is_read_with_the_definition_of_its_time() {
    let expected = [
        "INSERT T ID=1 V=a",
        "ALTER TABLE T ADD (W NUMBER)",
        "INSERT T ID=2 V=b W=5",
        "ALTER TABLE T DROP COLUMN V",
        "INSERT T ID=3 W=6",
    ];
    assert_eq!(outline(&mined("changing-columns")), expected);
}

#[test]
fn columns_that_were_not_logged_are_absent() {
    let update = &mined("unlogged-columns")[1];
    assert_eq!((&update["old"], &update["new"]), (&json!({"B": {"number": "3"}}), &json!({"B": {"number": "4"}})));
}

#[test]
fn an_update_across_pieces_is_one_update() {
    let changes = mined("wide-update");
    assert_eq!(changes.iter().map(|change| text(&change["op"])).collect::<Vec<_>>(), ["INSERT", "UPDATE"]);
    for (column, letter) in [("C1", "b"), ("C2", "c"), ("C300", "y")] {
        assert_eq!(changes[1]["new"][column], json!({"text": letter.repeat(4000)}));
    }
}

#[test]
fn a_direct_path_load_is_captured_and_an_index_organized_table_refused_by_name() {
    let case = Simulated::new("--scenario direct-path-and-iot");
    assert_eq!(outline(&case.assert_mined(&[])), [1, 2, 3].map(|id| format!("INSERT T ID={id} V=x")));
    case.mine(&[]).failed_with("APP.K");
}

#[test]
fn times_keep_their_wall_clock_whatever_the_zone_of_the_host() {
    let case = Simulated::new("--scenario timestamps");
    for zone in ["UTC0", "EST5", "JST-9"] {
        let mut mine = tailrace();
        let outcome =
            run(mine.args(["mine", "--dictionary", "dictionary.json", "redo"]).current_dir(&case.dir).env("TZ", zone));
        let expected = "INSERT Z D=2024-03-01T00:00:00 TS=2024-03-01T12:00:00.123456789 TZ=2024-03-01T12:00:00+03:00";
        assert_eq!(outline(&case.judge(&outcome).unwrap()), [expected]);
    }
}
