//! Rows that are far larger than their redo, because the table has gained columns that they do not store.

use std::fs;

use serde_json::Value;

use super::Simulated;
use crate::support::{run, tailrace};

const SNAPSHOT_TABLES: &str =
    "USER OBJ TAB COL CDEF CCOL TS LOB ECOL DEFERRED_STG TABPART TABCOMPART TABSUBPART LOBFRAG LOBCOMPPART IND";

/// The row LCRs of a case's orders table, given one more text column for each name, with `default` unless it is empty.
fn mine_widened(case: &Simulated, names: &[String], default: &str) -> Vec<Value> {
    let json: Value = serde_json::from_slice(&fs::read(case.dir.join("dictionary.json")).unwrap()).unwrap();
    let list = |name: &str| json[name].as_array().unwrap().iter();
    let orders = list("sys-obj").find(|object| object["name"] == "ORDERS").unwrap();
    let (id, scn) = (&orders["obj"], &json["scn"]);
    let mut lines = vec![
        "TAILRACE_SNAPSHOT|1".to_owned(),
        format!("FACT|SCN|{scn}"),
        "THREAD|1".to_owned(),
        format!("FACT|OLDEST_OPEN_SCN|{scn}"),
        format!("FACT|RESETLOGS_ID|{}", json["resetlogs"]),
    ];
    let facts = "DATABASE_NAME|ORCL DBID|1718190417 CONTAINER_ID|0 CHARACTER_SET|AL32UTF8 TIME_ZONE|+00:00 \
                 NATIONAL_CHARACTER_SET|AL16UTF16 LOG_MODE|ARCHIVELOG FORCE_LOGGING|YES CONTAINER_NAME| \
                 SUPPLEMENTAL_LOGGING|YES,NO,NO,NO,YES CONTAINER_SUPPLEMENTAL_LOGGING| ARCHIVE_LAG_TARGET|0 \
                 DB_BLOCK_CHECKSUM|TYPICAL";
    lines.extend(facts.split(' ').map(|fact| format!("FACT|{fact}")));
    let mut add = |table: &str, fields: String| {
        let row_id = format!("AAAAACAAAAA{:04}AAA", lines.len());
        lines.push(format!("{table}$|{row_id}|{fields}"));
        if table == "ECOL" {
            lines.push(format!("DEFAULT|{row_id}|1|{}", hex::encode_upper(default)));
        }
    };
    add("USER", format!("0|0|{}", hex::encode_upper("SYS")));
    add("USER", format!("112|0|{}", hex::encode_upper("APP")));
    add("OBJ", format!("{id}|{id}|112|2|0|{}", hex::encode_upper("ORDERS")));
    add("TAB", format!("{id}|{id}|||1|0"));
    for column in list("sys-col").filter(|column| column["obj"] == *id) {
        let [n, kind, length, set, form] =
            ["col", "type", "length", "charset-id", "charset-form"].map(|key| &column[key]);
        let name = hex::encode_upper(column["name"].as_str().unwrap());
        add("COL", format!("{id}|{n}|{n}|{n}|{kind}|{length}|||0|0|{set}|{form}|0|{name}"));
    }
    for (name, n) in names.iter().zip(11..) {
        let (is_required, property) = if default.is_empty() { (0, 0) } else { (1, 1 << 30) };
        add("COL", format!("{id}|{n}|{n}|{n}|1|4000|||{is_required}|{property}|873|1|0|{}", hex::encode_upper(name)));
        if !default.is_empty() {
            add("ECOL", format!("{id}|{n}||{}", default.len()));
        }
    }
    for table in SNAPSHOT_TABLES.split(' ') {
        let count = lines.iter().filter(|line| line.starts_with(&format!("{table}$|"))).count();
        lines.push(format!("COUNT|{table}$|{count}"));
    }
    lines.push(format!("END|{scn}|;\n"));
    let snapshot = case.dir.join("snapshot.txt");
    fs::write(&snapshot, lines.join("|;\n")).unwrap();
    let mined = run(tailrace().arg("mine").arg("--dictionary").arg(snapshot).arg(case.dir.join("redo"))).succeeded();
    mined.json_values().into_iter().filter(|lcr| lcr["row"].is_object()).collect()
}

#[test]
fn a_batch_whose_lcrs_outgrow_it_gives_the_same_rows() {
    let case = Simulated::new("--rows 250");
    // On both sides of the longest name that the short way of writing a column takes.
    let names: Vec<_> = (0..600).map(|number| format!("X{number:0>width$}", width = 40 + number % 8)).collect();
    let mut widened = mine_widened(&case, &names, "");
    let mut added_bytes = 0;
    for lcr in &mut widened {
        let is_insert = lcr["row"]["commandType"] == "COMMAND_TYPE_INSERT";
        for side in ["oldValues", "newValues"] {
            let Some(Value::Array(columns)) = lcr["row"].get_mut(side) else { continue };
            let added: Vec<_> = columns.extract_if(.., |column| column["name"].as_str().unwrap().len() > 40).collect();
            assert!(added.iter().all(|column| column["null"] == true), "{}", added[0]);
            assert!(!is_insert || added.iter().map(|column| &column["name"]).eq(&names));
            added_bytes += 44 * added.len();
        }
    }
    assert!(added_bytes > 4 << 20, "{added_bytes}");
    assert_eq!(widened.len(), 250);
    assert!(widened == mine_widened(&case, &[], ""));
}

#[test]
fn a_row_that_its_defaults_make_too_large_is_chunked() {
    let case = Simulated::new("--rows 3 --open-transactions 1");
    let (names, default): (Vec<_>, _) = ((0..300).map(|number| format!("X{number}")).collect(), "d".repeat(4000));
    let lcrs = mine_widened(&case, &names, &default);
    let insert = lcrs.iter().position(|lcr| lcr["row"]["commandType"] == "COMMAND_TYPE_INSERT").unwrap();
    let columns = &lcrs[insert]["row"]["newValues"].as_array().unwrap()[10..];
    let (chunked, whole): (Vec<_>, Vec<_>) = columns.iter().partition(|column| column["chunked"].is_object());
    assert!(columns.len() == 300 && whole.len() * default.len() <= 1 << 20, "{} are whole", whole.len());
    assert!(whole.iter().all(|column| column["text"] == default));
    for (column, piece) in chunked.iter().zip(&lcrs[insert + 1..]) {
        assert_eq!(piece["row"]["lobColumn"], column["name"]);
        assert_eq!(piece["row"]["newValues"].as_array().unwrap().last().unwrap()["text"], default);
    }
    assert!(lcrs.len() > insert + chunked.len());
}
