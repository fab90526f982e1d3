//! What the envelope says of changes that the log does not hold whole, from a scripted stream.

use std::{collections::BTreeSet, process::Command};

use serde_json::{Value as Json, json};
use tailrace::proto::{
    CommandType, Dialect, LogGroup, NoticeKind, RowLcr, TableDefinition, Unavailable, ValueKind, column::Value,
    lcr::Kind,
};

use super::broker::{Broker, Record};
use crate::{
    apply::script::*,
    support::{Outcome, run},
};

pub const PLACEHOLDER: &str = "__debezium_unavailable_value";

/// A scripted capture, whose name is also its topics' prefix.
pub struct Play {
    pub broker: &'static Broker,
    pub stage: Stage,
    name: &'static str,
}

impl Play {
    pub fn new(name: &'static str) -> Self {
        Self { broker: Broker::shared(), stage: Stage::start(), name }
    }

    pub fn command(&self, flags: &[&str]) -> Command {
        self.stage.command(&[&["kafka", self.name, "--brokers", &self.broker.address], flags].concat())
    }

    /// Publishes all that the script holds.
    #[track_caller]
    pub fn publish(&self, flags: &[&str]) -> Outcome {
        run(self.command(flags).args(["--idle-exit", "0"]))
    }

    pub fn topic(&self) -> String {
        format!("{}.APP.T", self.name)
    }

    pub fn records(&self) -> Vec<Record> {
        self.broker.read(&self.topic())
    }

    pub fn changes(&self) -> Vec<Json> {
        self.records().iter().map(outline).collect()
    }
}

/// The key, the operation and the two images; for a tombstone, the key alone.
pub fn outline(record: &Record) -> Json {
    let (key, value) = (&record.key_json()["payload"], record.json());
    let [op, before, after] = ["op", "before", "after"].map(|part| &value["payload"][part]);
    for (image, schema) in [before, after].into_iter().zip(value["schema"]["fields"].as_array().into_iter().flatten()) {
        // The converter reads a field that only the schema has as null.
        let listed = schema["fields"].as_array().unwrap().iter().map(|field| field["field"].as_str().unwrap());
        assert!(image.as_object().is_none_or(|image| image.keys().eq(listed)), "{value}");
    }
    if value.is_null() { json!([key]) } else { json!([key, op, before, after]) }
}

pub fn acknowledged(play: &Play) -> String {
    play.stage.script().acknowledged.last().cloned().unwrap_or_default()
}

/// With an integer `ID` and `N`, and a text `V`.
pub fn definition() -> TableDefinition {
    let mut table = table(&[("ID", ValueKind::Number), ("N", ValueKind::Number), ("V", ValueKind::Text)]);
    table.columns[..2].iter_mut().for_each(|column| (column.precision, column.scale) = (Some(9), Some(0)));
    table
}

fn n(number: u32) -> (&'static str, Value) {
    ("N", Value::Number(number.to_string()))
}

pub fn row(key: u32, value: &str) -> Kind {
    insert(&[id(key), n(0), text("V", value)])
}

#[test]
fn a_column_that_was_not_logged_is_never_null() {
    let play = Play::new("absent");
    play.stage.commit([
        Kind::Table(definition()),
        update(&[id(1), n(1)], &[n(2)]),
        update(&[id(1), text("V", "a")], &[("V", Value::Null(true))]),
        delete(&[id(1)]),
    ]);
    play.publish(&[]).succeeded();
    play.stage.commit([update(&[id(2), n(1)], &[n(2)])]);
    play.publish(&["--omit-unlogged"]).succeeded();
    let expected = [
        json!([{"ID": 1}, "u", {"ID": 1, "N": 1}, {"ID": 1, "N": 2, "V": PLACEHOLDER}]),
        json!([{"ID": 1}, "u", {"ID": 1, "V": "a"}, {"ID": 1, "V": null}]),
        json!([{"ID": 1}, "d", {"ID": 1}, null]),
        json!([{"ID": 1}]),
        json!([{"ID": 2}, "u", {"ID": 2, "N": 1}, {"ID": 2, "N": 2}]),
    ];
    assert_eq!(play.changes(), expected);
}

#[test]
fn a_new_key_is_a_delete_and_a_create_which_needs_the_whole_row() {
    let play = Play::new("rekey");
    play.stage.commit([Kind::Table(definition()), update(&[id(1), n(5), text("V", "a")], &[id(2)])]);
    let partial = play.stage.commit([update(&[id(2)], &[id(3)])]);
    let keyless = play.stage.commit([update(&[n(5)], &[n(6)])]);
    play.publish(&[]).failed_with("the log lacks \"N\"").failed_with(&format!("--skip {partial}"));
    play.publish(&["--skip", &partial]).failed_with("lacks the key column \"ID\"").failed_with(&keyless);
    let expected = [
        json!([{"ID": 1}, "d", {"ID": 1, "N": 5, "V": "a"}, null]),
        json!([{"ID": 1}]),
        json!([{"ID": 2}, "c", null, {"ID": 2, "N": 5, "V": "a"}]),
    ];
    assert_eq!(play.changes(), expected);
    let records = play.records();
    assert_eq!(records[0].headers["__debezium.newkey"], r#"{"ID":2}"#);
    assert_eq!(records[2].headers["__debezium.oldkey"], r#"{"ID":1}"#);
}

/// A change of the row whose ROWID and `V` are `name`. The key 0 is none, before an insert or after a delete.
fn moved(name: &str, from: u32, to: u32) -> Kind {
    let image = |key| [id(key), n(0), text("V", name)];
    let row = match (from, to) {
        (0, _) => change(CommandType::Insert, &[], &image(to)),
        (_, 0) => change(CommandType::Delete, &image(from), &[]),
        _ => change(CommandType::Update, &image(from), &[id(to)]),
    };
    Kind::Row(RowLcr { row_id: name.into(), ..row })
}

/// Each message's key, operation and new `V`, with `-` for what it lacks.
fn moves(play: &Play) -> String {
    let part = |part: &Json| part.as_str().unwrap_or("-").to_owned();
    let words = play.changes().into_iter().map(|it| format!("{}{}{}", it[0]["ID"], part(&it[1]), part(&it[3]["V"])));
    words.collect::<Vec<_>>().join(" ")
}

#[test]
fn keys_that_move_past_each_other_leave_no_tombstone_on_a_row() {
    let play = Play::new("shift");
    play.stage.commit([Kind::Table(definition()), moved("A", 1, 2), moved("B", 2, 3), moved("B", 3, 4)]);
    // A row that moves to another partition is deleted and inserted.
    play.stage.commit([moved("A", 2, 0), moved("C", 0, 4), moved("B", 4, 0)]);
    let shared = play.stage.commit([moved("D", 0, 7), moved("E", 0, 7), moved("E", 7, 0)]);
    let stopped = play.publish(&[]).failed_with("two rows have had one key");
    assert!(acknowledged(&play) < shared, "{}", stopped.stderr);
    assert_eq!(moves(&play), "1d- 1-- 2cA 3cB 3d- 3-- 4cB 2d- 2-- 4cC");
}

#[test]
fn under_a_deferrable_key_the_row_that_keeps_it_is_the_last_one_shown() {
    let play = Play::new("deferred");
    let table = Kind::Table(TableDefinition { primary_key_deferrable: true, ..definition() });
    // The log never shows the row that has 1 all along.
    play.stage.commit([table, moved("A", 0, 1), moved("A", 1, 1), moved("A", 1, 2)]);
    play.stage.commit([moved("B", 0, 2), moved("B", 2, 2), moved("A", 2, 2), moved("A", 2, 0)]);
    play.stage.commit([moved("C", 0, 3), moved("D", 0, 3), moved("D", 3, 0)]);
    play.stage.commit([moved("E", 0, 4), moved("F", 0, 4)]);
    play.publish(&[]).failed_with("two rows with one key").failed_with("--skip-transaction 4");
    assert_eq!(moves(&play), "2cA 2uA 2d- 2-- 2cB 2uB 3cC");
    assert!(play.records().is_sorted_by_key(|record| record.headers["tailrace.position"].clone()));
}

#[test]
fn rows_under_a_deferrable_key_that_cannot_be_told_apart_are_a_stop() {
    let play = Play::new("vague");
    let identity = LogGroup { columns: vec!["ID".into()], ..Default::default() };
    let (dialect, log_groups) = (Dialect::Postgresql.into(), vec![identity]);
    let table = Kind::Table(TableDefinition { primary_key_deferrable: true, dialect, log_groups, ..definition() });
    play.stage.commit([table, row(1, "a"), update(&[id(1)], &[id(1), n(0), text("V", "old")]), delete(&[id(2)])]);
    play.stage.commit([row(1, "new"), delete(&[id(1)])]);
    play.publish(&[]).failed_with("do not say which is meant").failed_with("--skip-transaction 2");
    play.stage.commit([row(3, "b"), notice(NoticeKind::TableRenamed)]);
    play.publish(&["--skip-transaction", "2"]).failed_with("cannot be followed past its DDL");
    assert_eq!(moves(&play), "2d- 2-- 1ca 1uold");
}

#[test]
fn a_key_stays_in_its_partition_when_the_topic_grows() {
    let play = Play::new("grown");
    let rows = || (1..=20).map(|key| update(&[id(key), n(0), text("V", "a")], &[n(1)]));
    let partitions = || play.records().iter().map(|record| record.partition).collect::<BTreeSet<_>>().len();
    play.stage.commit([Kind::Table(definition())].into_iter().chain(rows()));
    play.publish(&[]).succeeded();
    play.broker.grow_topic(&play.topic(), 3);
    play.stage.commit(rows());
    assert!(play.publish(&[]).succeeded().stderr.contains("only 1 of the 3 partitions"));
    assert_eq!((play.records().len(), partitions()), (40, 1));
    play.stage.commit(rows());
    play.publish(&["--use-added-partitions"]).succeeded();
    assert_eq!((play.records().len(), partitions()), (60, 3));
}

#[test]
fn a_new_value_that_the_log_lacks_is_not_passed_off_as_unchanged() {
    let play = Play::new("lost");
    let lost = ("V", Value::Unavailable(Unavailable { message: "cached".into() }));
    play.stage.commit([Kind::Table(definition()), update(&[id(1)], &[lost])]);
    let write = RowLcr { piecewise: true, ..piece(1, text("V", "x"), 7, true) };
    let trim = RowLcr { piecewise: true, lob_column: "V".into(), ..change(CommandType::LobTrim, &[], &[id(1)]) };
    play.stage.commit([write, trim].map(Kind::Row));
    play.publish(&[]).failed_with("(cached)").failed_with("--unavailable-as-placeholder");
    play.publish(&["--skip-transaction", "1"]).failed_with("changed in part");
    play.publish(&["--unavailable-as-placeholder"]).succeeded();
    assert_eq!(play.changes(), vec![json!([{"ID": 1}, "u", {"ID": 1}, {"ID": 1, "V": PLACEHOLDER}]); 2]);
}

#[test]
fn a_keyless_table_keeps_its_order_and_has_no_tombstones() {
    let play = Play::new("keyless");
    let rows = (0..50).map(|number| insert(&[text("V", &number.to_string())]));
    let table = Kind::Table(table(&[("V", ValueKind::Text)]));
    play.stage.commit([table].into_iter().chain(rows).chain([delete(&[text("V", "7")])]));
    play.publish(&["--partitions", "4"]).succeeded();
    let inserts = (0..50).map(|number| json!([null, "c", null, {"V": number.to_string()}]));
    assert_eq!(play.changes(), inserts.chain([json!([null, "d", {"V": "7"}, null])]).collect::<Vec<_>>());

    play.stage.commit([notice(NoticeKind::TableTruncated)]);
    play.publish(&[]).failed_with("several partitions");
    play.publish(&["--ignore-notice", "table-truncated"]).succeeded();
    let events = play.broker.read("keyless-events");
    assert_eq!(events.last().unwrap().json()["notice"]["kind"], "NOTICE_KIND_TABLE_TRUNCATED");
}

#[test]
fn tables_whose_names_collide_in_kafka_get_a_topic_each() {
    let play = Play::new("names");
    for round in 0..2 {
        for (owner, name, object_id) in [("A_B", "C", 1), ("A", "B_C", 2), ("A.B", "C", 3)] {
            let (object_owner, object_name) = (owner.to_owned(), name.to_owned());
            let row = change(CommandType::Insert, &[], &[id(round), n(0), text("V", owner)]);
            let row = RowLcr { object_owner: object_owner.clone(), object_name: object_name.clone(), ..row };
            play.stage.commit([
                Kind::Table(TableDefinition { object_owner, object_name, object_id, ..definition() }),
                Kind::Row(row),
            ]);
        }
        play.publish(&[]).succeeded();
    }
    let owners =
        |topic: &String| play.broker.read(topic).iter().map(|record| outline(record)[3]["V"].clone()).collect();
    let owners: Vec<Vec<Json>> = play.broker.topics("names.").iter().map(owners).collect();
    assert_eq!(owners, [["A.B"; 2], ["A"; 2], ["A_B"; 2]]);
}

#[test]
fn messages_have_the_bytes_that_version_0_1_0_wrote() {
    let play = Play::new("bytes");
    let odd = insert(&[id(2), ("N", Value::Number("NaN".into())), text("V", "\"\\\n\u{1}é😀")]);
    let moved = update(&[id(1), ("N", Value::Null(true))], &[id(3)]);
    play.stage.commit([Kind::Table(definition()), row(1, "a"), odd, update(&[id(2)], &[text("V", "b")]), moved]);
    play.stage.commit([delete(&[id(2)]), notice(NoticeKind::TableTruncated)]);
    play.publish(&[]).succeeded();
    let line = |record: &Record| {
        let [key, value] = [&record.key, &record.value].map(|part| String::from_utf8(part.clone().unwrap_or_default()));
        let now = record.json()["payload"]["ts_ms"].to_string();
        let value = value.unwrap().replace(&format!("\"ts_ms\":{now}"), "\"ts_ms\":0");
        let value = value.replace(concat!("\"version\":\"", env!("CARGO_PKG_VERSION")), "\"version\":\"0.1.0");
        format!("{} {value} {:?}\n", key.unwrap(), record.headers)
    };
    let lines: String = play.records().iter().map(line).collect();
    assert_eq!(
        lines,
        std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/envelope-0.1.0.txt")).unwrap()
    );
}
