//! Real Oracle bytes, and logs that were written independently of the simulator.

use std::{collections::BTreeMap, fs, path::Path};

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};

use crate::{
    simulator::truth::Case,
    support::{arg, corpus, run, tailrace},
};

fn read_json(path: impl AsRef<Path>) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

#[test]
#[cfg_attr(not(corpus), ignore = "no corpus in ../shared/corpus")]
fn every_case_gives_its_expected_changes() {
    let corpus = corpus();
    let cases = ["real", "written", "field"].iter().flat_map(|folder| fs::read_dir(corpus.join(folder)).unwrap());
    let cases: Vec<_> = cases.map(|entry| entry.unwrap().path()).chain([corpus.join("oracle-23-free")]).collect();
    assert!(cases.len() >= 48);
    for dir in cases {
        let case = Case::open(&dir);
        let (alone, together) = (case.mine(&["--parallelism", "1"]), case.mine(&["--parallelism", "4"]));
        case.judge(&alone).unwrap_or_else(|difference| panic!("{}: {difference}", dir.display()));
        assert!(alone.stdout == together.stdout, "{} depends on parallelism", dir.display());
    }
}

/// Their expectations name only the operation, and would let a refusal pass.
#[test]
#[cfg_attr(not(corpus), ignore = "no corpus in ../shared/corpus")]
fn real_updates_of_an_index_organized_table_give_their_values() {
    let show = |columns: &Value| {
        let value = |column: &Value| match column["raw"].as_str().map(|raw| STANDARD.decode(raw).unwrap()) {
            Some(bytes) if bytes.is_ascii() => String::from_utf8(bytes).unwrap(),
            Some(bytes) => hex::encode(bytes),
            None => "NULL".to_owned(),
        };
        let shown =
            columns.as_array().unwrap().iter().map(|it| format!("{}={}", it["name"].as_str().unwrap(), value(it)));
        shown.collect::<Vec<_>>().join(" ")
    };
    let rows = |name: &str| {
        let lcrs = Case::open(&corpus().join("real").join(name)).mine(&[]).succeeded().json_values();
        let rows = lcrs.iter().filter_map(|lcr| lcr.get("row"));
        rows.flat_map(|row| [show(&row["oldValues"]), show(&row["newValues"])]).collect::<Vec<_>>()
    };
    let third = "C4=descr1-03-U C5=descr22-03-U C6=descr333-03-U C7=descr4444-03-U";
    assert_eq!(rows("iot-update-non-key"), ["C1=c104 C2=name1-03 C3=name22-03 C4=NULL C5=NULL C6=NULL C7=NULL", third]);
    assert_eq!(
        rows("iot-update-columns"),
        [
            "C1=c103 C2=name1-02 C3=name22-02 C4=NULL C5=NULL C6=descr333-02 C7=NULL",
            "C4=descr1-02-U C5=descr22-02-U C6=descr333-02-U C7=descr4444-02-U",
            &format!("C1=c104 C2=name1-03 C3=name22-03 {third}"),
            "C4=descr1-03-UU C5=descr22-03-UUU C6=descr333-03-UUUU",
        ]
    );
}

#[test]
#[cfg_attr(not(corpus), ignore = "no corpus in ../shared/corpus")]
fn inspect_agrees_with_the_census() {
    let case = corpus().join("oracle-23-free");
    let census = read_json(case.join("census.json"));
    for (name, expected) in census["files"].as_object().unwrap() {
        let (dictionary, log) = (arg(case.join("dictionary.json")), arg(case.join("redo").join(name)));
        let found = run(tailrace().args(["inspect", "--json", "--dictionary", &dictionary, &log])).succeeded().json();
        for (key, value) in expected.as_object().unwrap() {
            assert_eq!(&found[key], value, "{name}: {key}");
        }
        let text = run(tailrace().args(["inspect", &log])).succeeded().stdout;
        assert!(text.contains("FREE, DBID 1497016494, release 23.6") && text.contains("2026-03-07T01:44"), "{text}");
    }
}

/// The peer printed every row of every object without a dictionary, so each gets one of RAW columns here.
#[test]
#[cfg_attr(not(corpus), ignore = "no corpus in ../shared/corpus")]
fn every_row_change_agrees_with_the_peer() {
    let case = corpus().join("oracle-23-free");
    let mut expected = Vec::new();
    for line in fs::read_to_string(case.join("peer-all-rows.jsonl")).unwrap().lines() {
        let message: Value = serde_json::from_str(line).unwrap();
        let rows = message["payload"].as_array().unwrap().iter().filter(|change| change.get("rid").is_some());
        expected.extend(rows.map(|change| (message["xid"].clone(), message["scn"].to_string(), change.clone())));
    }
    assert_eq!(expected.len(), 14);

    let dir = tempfile::tempdir().unwrap();
    let mut found = Vec::new();
    for (container, objects) in [(1, &[273][..]), (3, &[4, 14, 19, 22, 81, 72726])] {
        let dictionary = dir.path().join("dictionary.json");
        fs::write(&dictionary, raw_dictionary(&case, container, objects).to_string()).unwrap();
        let mined =
            run(tailrace().args(["mine", "--dictionary", &arg(dictionary), &arg(case.join("redo"))])).succeeded();
        found.extend(mined.json_values().into_iter().filter(|lcr| lcr.get("row").is_some()));
    }
    found.sort_by_key(|lcr| lcr["position"].as_str().unwrap().to_owned());
    assert_eq!(found.len(), expected.len());

    for (lcr, (xid, scn, change)) in found.iter().zip(expected) {
        let row = &lcr["row"];
        let command =
            BTreeMap::from([("c", "INSERT"), ("u", "UPDATE"), ("d", "DELETE")])[change["op"].as_str().unwrap()];
        assert_eq!((&lcr["transactionId"], &lcr["scn"], &row["rowId"]), (&xid, &json!(scn), &change["rid"]));
        assert_eq!(
            (&row["objectName"], &row["commandType"]),
            (&change["schema"]["table"], &json!(format!("COMMAND_TYPE_{command}")))
        );
        let (old, mut new) = (hex_values(&row["oldValues"]), hex_values(&row["newValues"]));
        if command == "UPDATE" {
            new = old.clone().into_iter().chain(new).collect();
        }
        for (ours, theirs) in [(old, &change["before"]), (new, &change["after"])] {
            // The peer cannot know of trailing NULLs.
            let mut theirs: BTreeMap<_, _> = theirs.as_object().cloned().unwrap_or_default().into_iter().collect();
            for (name, _) in ours.iter().filter(|(_, value)| value.is_null() && command != "UPDATE") {
                theirs.entry(name.clone()).or_insert(Value::Null);
            }
            assert_eq!(ours, theirs, "{}", change["rid"]);
        }
    }
}

fn hex_values(columns: &Value) -> BTreeMap<String, Value> {
    let value = |column: &Value| {
        column["raw"].as_str().map_or(Value::Null, |raw| json!(hex::encode(STANDARD.decode(raw).unwrap())))
    };
    columns
        .as_array()
        .into_iter()
        .flatten()
        .map(|column| (column["name"].as_str().unwrap().to_owned(), value(column)))
        .collect()
}

fn raw_dictionary(case: &Path, container: u16, objects: &[u32]) -> Value {
    let mut dictionary = read_json(case.join("dictionary.json"));
    let mut number = 0;
    let mut row = |template: &Value, fields: Value| {
        let mut row = template.clone();
        number += 1;
        row["row-id"] = json!(format!("AAAAACAAAAA{number:04}AAA"));
        row.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        row
    };
    let (mut object_rows, mut tables, mut columns) = (Vec::new(), Vec::new(), Vec::new());
    for id in objects {
        object_rows
            .push(row(&dictionary["sys-obj"][0], json!({"obj": id, "data-obj": id, "name": format!("OBJ_{id}")})));
        tables.push(row(&dictionary["sys-tab"][0], json!({"obj": id, "data-obj": id})));
        for n in 1..=80 {
            let fields =
                json!({"obj": id, "col": n, "seg-col": n, "int-col": n, "name": format!("COL_{}", n - 1), "type": 23});
            columns.push(row(&dictionary["sys-col"][0], fields));
        }
    }
    let replaced = json!({
        "scn": 2_266_630, "schema-scn": 2_266_630, "con-id": container, "sys-obj": object_rows, "sys-tab": tables, "sys-col": columns,
        "sys-ccol": [], "sys-cdef": [], "sys-lob": [], "sys-deferredstg": [],
    });
    dictionary.as_object_mut().unwrap().extend(replaced.as_object().unwrap().clone());
    dictionary
}
