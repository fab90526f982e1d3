//! `--format debezium3`, held to Debezium's embedded engine on the same PostgreSQL changes.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
};

use serde_json::{Value as Json, json};
use tailrace::proto::{TableDefinition, column::Value, lcr::Kind};

use super::{
    broker::{Broker, Record, java_with},
    crashes::{Captured, records},
    envelope::{PLACEHOLDER, Play, definition},
    postgres::Setup,
};
use crate::{
    apply::{replica::capture, script::*},
    support::{Process, run},
};

const DIRECTORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/kafka/debezium");
const FORMAT: [&str; 2] = ["--format", "debezium3"];

/// The differences that docs/consuming.md lists, as patterns for `TABLE/OP/ID/PATH`. Each must occur, and no other.
const DIFFERENCES: &[&str] = &[
    // Who wrote the message, and when.
    "*/*/*/value/payload/ts_*",
    "*/*/*/value/payload/source/version",
    "*/*/*/headers/__debezium.context.*",
    "*/*/*/value/payload/source/sequence/0",
    // Each takes its own snapshot, and copies the tables in its own order.
    "*/r/*/value/payload/source/ts_*",
    "*/r/*/value/payload/source/sequence/1",
    "*/r/*/value/payload/source/lsn",
    "*/r/*/value/payload/source/txId",
    // A definition has neither an enum's labels nor defaults.
    "*/*/*/value/schema/fields/*/fields/feeling/*",
    "*/*/*/value/schema/fields/*/fields/feelings/items/*",
    "defaulted/*/*/key/bytes",
    "defaulted/*/*/*/schema/fields/id/default",
    "defaulted/*/*/value/schema/fields/*/fields/*/default",
    // Debezium's converter puts the default in place of NULL, and of an old value that the log lacks.
    "defaulted/c/2/value/payload/after/n",
    "defaulted/d/1/value/payload/before/n",
    "defaulted/d/1/value/payload/before/state",
    // Debezium's infinite dates overflow.
    "times/*/3/value/payload/after/day",
    "times/*/4/value/payload/after/day",
    // Debezium's snapshot differs from its own stream: Julian dates, and money by way of a double.
    "times/r/2/value/payload/after/moment0",
    "times/r/5/value/payload/after/*",
    "numbers/r/3/value/payload/after/cash",
];

#[test]
fn messages_are_debeziums_field_for_field_but_for_the_listed_differences() {
    let setup = Setup::start("peer", include_str!("schema.sql"));
    let mut engine = java_with("debezium");
    engine.args([&format!("{DIRECTORY}/Engine.java"), &setup.source.port().to_string(), "peer"]);
    let mut engine = Process::spawn(&mut engine);
    capture(&setup.server, "peer", &setup.source.url());
    let flags = [FORMAT[0], FORMAT[1], "--unrepresentable-as-null"];
    setup.catch_up(&flags);
    engine.wait_for_line(r#"\"snapshot\":\"last\""#);
    let changes = include_str!("changes.sql").lines().filter(|line| !line.starts_with("--"));
    setup.source.session().each(&Vec::from_iter(changes));
    engine.wait_for_line(r#"\"op\":\"t\""#);
    let printed = engine.kill();
    setup.catch_up(&flags);

    let mut theirs = BTreeMap::<String, Vec<Record>>::new();
    for line in printed.json_values() {
        let Some(table) = line["topic"].as_str().unwrap().strip_prefix("peer.public.") else { continue };
        let [key, value] = ["key", "value"].map(|part| line[part].as_str().map(Vec::from));
        if key.is_none() && value.is_none() {
            // A keyless table's tombstone, which says nothing.
            continue;
        }
        let headers = serde_json::from_value(line["headers"].clone()).unwrap();
        theirs.entry(table.to_owned()).or_default().push(Record { partition: 0, key, value, headers });
    }
    assert_eq!(theirs.len(), 10);
    let mut differences = BTreeMap::new();
    let mut all = Vec::new();
    for (table, theirs) in &theirs {
        let ours = setup.broker.read(&format!("peer.public.{table}"));
        assert_eq!(ours.len(), theirs.len(), "{table}");
        for (ours, theirs) in ours.iter().zip(theirs) {
            let op = ours.json()["payload"]["op"].as_str().unwrap_or("tombstone").to_owned();
            let path = format!("{table}/{op}/{}", ours.key_json()["payload"]["id"]);
            compare(&path, Some(&comparable(ours)), Some(&comparable(theirs)), &mut differences);
        }
        all.extend(ours);
    }
    let mut unseen = BTreeSet::from_iter(DIFFERENCES.iter().copied());
    differences.retain(|path, _| {
        let pattern = DIFFERENCES.iter().find(|pattern| matches(pattern, path));
        unseen.retain(|other| Some(other) != pattern);
        pattern.is_none()
    });
    assert!(differences.is_empty() && unseen.is_empty(), "{differences:#?}\nunseen: {unseen:#?}");

    let markers = setup.broker.read("peer.public.marker");
    let payloads: Vec<_> = all.iter().map(|record| record.json()["payload"].take()).collect();
    let with = |op: &'static str| payloads.iter().filter(move |payload| payload["op"] == op);
    assert!(with("r").all(|copied| with("c").any(|logged| logged["after"] == copied["after"])));
    let copied = all.iter().chain(&markers).map(|record| record.json()["payload"]["source"]["snapshot"].take());
    let marks: Vec<_> = copied.filter(|mark| mark == "first" || mark == "last").collect();
    assert!(marks.len() == 2 && marks[0] != marks[1], "{marks:?}");
    let unwrapped = unwrap(&all, "op,transaction.id,source.lsn");
    let first_change = with("c").next().unwrap();
    let (xid, lsn) = (&first_change["source"]["txId"], &first_change["source"]["lsn"]);
    assert!(unwrapped.contains(&format!("c {xid}:{lsn} {lsn}")), "{unwrapped:?}");
}

/// A message as one tree, without what only Tailrace has, and without orders that mean nothing.
fn comparable(record: &Record) -> Json {
    let mut headers = record.headers.clone();
    headers.remove("tailrace.position");
    let mut key = record.key_json();
    if let Some(bytes) = &record.key {
        key["bytes"] = String::from_utf8_lossy(bytes).into();
    }
    let mut value = record.json();
    if let Some(source) = value.pointer_mut("/payload/source") {
        source["sequence"] = source["sequence"].as_str().unwrap().parse().unwrap();
        source["snapshot"] = source["snapshot"].as_str().unwrap().trim_end_matches("_in_data_collection").into();
    }
    // Debezium gives an hstore's keys in the order of a hash table.
    if let Some(pairs) = value.pointer_mut("/payload/after/pairs").filter(|pairs| pairs.is_string()) {
        *pairs = pairs.as_str().unwrap().parse().unwrap();
    }
    json!({"key": key, "value": value, "headers": headers})
}

fn compare(path: &str, ours: Option<&Json>, theirs: Option<&Json>, differences: &mut BTreeMap<String, String>) {
    match (ours, theirs) {
        (Some(Json::Object(ours)), Some(Json::Object(theirs))) => {
            for name in BTreeSet::from_iter(ours.keys().chain(theirs.keys())) {
                compare(&format!("{path}/{name}"), ours.get(name), theirs.get(name), differences);
            }
        }
        (Some(Json::Array(ours)), Some(Json::Array(theirs))) if ours.len() == theirs.len() => {
            for (index, (ours, theirs)) in ours.iter().zip(theirs).enumerate() {
                let name = ours["field"].as_str().map_or(index.to_string(), str::to_owned);
                compare(&format!("{path}/{name}"), Some(ours), Some(theirs), differences);
            }
        }
        _ if ours == theirs => {}
        _ => drop(differences.insert(path.to_owned(), format!("{} for {}", json!(ours), json!(theirs)))),
    }
}

/// A `*` stands for the rest of one segment.
fn matches(pattern: &str, path: &str) -> bool {
    let fits = |(pattern, segment): (&str, &str)| {
        pattern.strip_suffix('*').map_or(pattern == segment, |start| segment.starts_with(start))
    };
    pattern.split('/').count() == path.split('/').count() && pattern.split('/').zip(path.split('/')).all(fits)
}

/// What Debezium's `ExtractNewRecordState` adds to each row.
fn unwrap(records: &[Record], fields: &str) -> Vec<String> {
    let rows = records.iter().filter(|record| record.value.is_some() && record.json()["payload"]["op"] != "t");
    let lines: Vec<_> = rows.map(|record| record.value.clone().unwrap()).collect();
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, lines.join(&b'\n')).unwrap();
    let printed = run(java_with("debezium").arg(format!("{DIRECTORY}/Unwrap.java")).arg(file.path()).arg(fields));
    let unwrapped: Vec<_> = printed.succeeded().stdout.lines().map(str::to_owned).collect();
    assert_eq!(unwrapped.len(), lines.len());
    unwrapped
}

#[test]
fn a_new_key_without_its_toast_value_and_a_nan_are_stops() {
    let setup = Setup::start(
        "unlogged",
        "CREATE TABLE t (id int PRIMARY KEY, n numeric, big text);
         INSERT INTO t SELECT 1, 1, string_agg(md5(g::text), '') FROM generate_series(1, 500) g",
    );
    capture(&setup.server, "unlogged", &setup.source.url());
    setup.catch_up(&FORMAT);
    setup.source.sql("UPDATE t SET id = 2");
    setup.publisher(&FORMAT).wait().failed_with("the log lacks \"big\"").failed_with("--recopy");
    assert_eq!(setup.changes("t").len(), 1);

    setup.catch_up(&[FORMAT[0], FORMAT[1], "--recopy", "public.t"]);
    let copied = setup.broker.read("unlogged.public.t").pop().unwrap().json()["payload"].take();
    assert_eq!((&copied["after"]["id"], &copied["source"]["snapshot"]), (&json!(2), &json!("last")));
    assert_eq!(copied["after"]["big"].as_str().unwrap().len(), 16_000);

    setup.source.sql("UPDATE t SET n = 'NaN'");
    setup.publisher(&FORMAT).wait().failed_with("\"n\" cannot hold").failed_with("--unrepresentable-as-null");
}

#[test]
fn an_oracle_update_has_a_before_only_if_the_whole_row_was_logged() {
    let play = Play::new("oracle3");
    let mut table: TableDefinition = definition();
    table.columns[2].lob = true;
    let n = |number: u32| ("N", Value::Number(number.to_string()));
    play.stage.commit([
        Kind::Table(table),
        update(&[id(1), n(1)], &[n(2)]),
        update(&[id(1)], &[text("V", "a")]),
        delete(&[id(1), n(2)]),
    ]);
    play.publish(&FORMAT).succeeded();
    let row = |number: u32| json!({"ID": 1, "N": number, "V": PLACEHOLDER});
    let expected = [
        json!([{"ID": 1}, "u", row(1), row(2)]),
        json!([{"ID": 1}, "u", null, {"ID": 1, "V": "a"}]),
        json!([{"ID": 1}, "d", row(2), null]),
        json!([{"ID": 1}]),
    ];
    assert_eq!(play.changes(), expected);
    play.publish(&[]).failed_with("--format debezium3");
}

#[test]
fn debeziums_transform_reads_every_oracle_type() {
    let broker = Broker::shared();
    let captured = Captured::new("oracle-types", "--rows 300 --release 23 --shape scalar-types");
    let flags = [FORMAT[0], FORMAT[1], "--unrepresentable-as-null", "--idle-exit", "0"];
    run(&mut captured.publisher(broker, &flags)).succeeded();
    let unwrapped = unwrap(&records(broker, "oracle-types", None), "transaction.id,source.commit_scn,source.row_id");
    for change in &captured.case.changes {
        let xid: Vec<u32> = change["xid"].as_str().unwrap().split('.').map(|part| part.parse().unwrap()).collect();
        let id =
            format!("{:04x}{:04x}{:08x}", xid[0].swap_bytes() >> 16, xid[1].swap_bytes() >> 16, xid[2].swap_bytes());
        let line = format!("{id} {} {}", change["commit_scn"], change["rowid"].as_str().unwrap());
        assert!(unwrapped.contains(&line), "{line}");
    }
}
