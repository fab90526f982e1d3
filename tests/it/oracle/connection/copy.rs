//! The initial copy, as `subscribe --copy` prints it.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use super::{Rig, scn};
use crate::{
    simulator::truth::fold,
    support::{Outcome, Process, wait_until},
};

/// Each row's ROWID and columns, by its table and its first column, which is the key.
type Rows = BTreeMap<(String, String), (Value, Map<String, Value>)>;

const COPY: [&str; 7] = ["subscribe", "c", "--subscriber", "copier", "--copy", "--idle-exit", "0"];

impl Rig {
    /// A capture `c` that has read all that the database has written since its snapshot. Gives its LCRs too.
    pub(super) fn caught_up(flags: &str, control: Value) -> (Self, Vec<Value>) {
        let mut rig = Self::finished(flags, control);
        rig.start("c", &[&rig.path_map()]);
        rig.oracle.set("scn", Value::Null);
        let lcrs = rig.assert_delivers_all("c");
        (rig, lcrs)
    }

    /// The SCNs as of which a table has been queried.
    pub(super) fn reads_of(&self, table: &str) -> Vec<u64> {
        let prefix = format!("READ {table} ");
        self.oracle.statements().iter().filter_map(|line| line.strip_prefix(&prefix)?.parse().ok()).collect()
    }
}

fn replay(lcrs: &[Value]) -> Rows {
    // A copy's LCRs have no positions.
    let numbered = lcrs.iter().enumerate().map(|(index, lcr)| {
        let mut lcr = lcr.clone();
        lcr["position"] = format!("{index:09}").into();
        lcr
    });
    let mut rows = Rows::new();
    for change in fold(&numbered.collect::<Vec<_>>()).unwrap() {
        let image = |side: &str| change[side].as_object().unwrap().clone();
        let key = |row: &Map<_, Value>| (change["table"].to_string(), row.values().next().unwrap().to_string());
        let mut row = if change["op"] == "INSERT" { Map::new() } else { rows.remove(&key(&image("old"))).unwrap().1 };
        row.extend(image("new").into_iter().filter(|(_, value)| value.get("unavailable").is_none()));
        if change["op"] != "DELETE" {
            assert!(rows.insert(key(&row), (change["rowid"].clone(), row)).is_none(), "a row came twice");
        }
    }
    rows
}

#[track_caller]
fn assert_same_rows(copy: &Outcome, stream: &[Value]) {
    let copied = replay(&copy.json_values());
    let streamed = replay(stream);
    assert!(streamed.len() > 10);
    assert_eq!(copied.keys().collect::<Vec<_>>(), streamed.keys().collect::<Vec<_>>());
    for ((key, (row_id, copied)), (wanted_row_id, streamed)) in copied.iter().zip(streamed.values()) {
        assert_eq!(row_id, wanted_row_id, "{key:?}");
        assert!(copied.keys().eq(streamed.keys()), "{key:?}");
        for (name, value) in copied {
            let value = value.to_string();
            // The truth, and so the stand-in, cannot tell this region from its offset.
            let wanted = streamed[name].to_string().replace("[Asia/Kolkata]", "");
            assert!(value == wanted, "{key:?} {name}: {value:.300}, not {wanted:.300}");
        }
    }
}

#[test]
fn every_scalar_is_spelled_as_from_redo() {
    for (database, release) in [("--release 23", 23), ("--character-set ZHS16GBK --cdb", 19)] {
        let flags = format!("--rows 200 --shape scalar-types,chained,partitioned,index-organized {database}");
        let (rig, stream) = Rig::caught_up(&flags, json!({"release": release}));
        assert_same_rows(&rig.server.cli(&COPY), &stream);
    }
}

#[test]
fn every_large_type_is_spelled_as_from_redo_and_a_huge_lob_comes_in_pieces() {
    let flags = "--rows 100 --workload lobs --release 23 --shape huge-lob,documents,longs --lob-size 700KiB";
    let (rig, stream) = Rig::caught_up(flags, json!({}));
    let copy = rig.server.cli(&COPY);
    assert!(copy.stdout.matches("COMMAND_TYPE_LOB_WRITE").count() > 2);
    assert_same_rows(&copy, &stream);
}

#[test]
fn a_table_that_is_too_old_is_read_at_a_later_scn_and_the_stream_goes_on_from_each() {
    let mut rig = Rig::live("--rate 40 --shape partitioned", json!({}));
    rig.start("c", &[&rig.path_map()]);
    rig.oracle.set("scn", Value::Null);
    rig.oracle.set(
        "copy_faults",
        json!([{"table": "SALES", "row": 0, "code": 1555}, {"table": "SALES", "row": 0, "code": 1466}]),
    );
    wait_until("some rows", || rig.show("c")["counters"]["enqueued"].as_str().is_some_and(|count| count.len() > 2));
    // The first subscriber holds the whole stream.
    rig.cli("subscriber create c s");
    let mut copier = Process::spawn(&mut rig.server.command(&COPY[..5]));
    wait_until("the copy to end", || copier.stdout().contains(r#""commit":{}"#));
    let stream = rig.assert_delivers_all("c");
    let last = stream.last().unwrap()["position"].as_str().unwrap();
    wait_until("the last commit", || copier.stdout().contains(last));

    let [orders] = rig.reads_of("ORDERS")[..] else { panic!("{:?}", rig.oracle.statements()) };
    let [first, _, sales] = rig.reads_of("SALES")[..] else { panic!("{:?}", rig.oracle.statements()) };
    assert!(orders == first && first < sales);
    // In the order of commits, as `replay` needs them.
    let mut lcrs = copier.terminate().succeeded().json_values();
    let commit = lcrs.iter().position(|lcr| lcr.get("commit").is_some()).unwrap();
    assert!(lcrs[..commit].iter().all(|lcr| [orders, sales].contains(&scn(&lcr["commitScn"]))));
    lcrs[..=commit].iter_mut().for_each(|lcr| lcr["commitScn"] = 0.into());
    assert_eq!(replay(&lcrs), replay(&stream));
}

#[test]
fn a_query_that_was_left_unfinished_gives_the_same_rows_when_it_is_run_again() {
    let (rig, stream) = Rig::caught_up("--rows 600 --workload wide", json!({}));
    // This comes after the table's first fetch.
    rig.oracle.set("fail", json!({"pattern": "name., owner#", "code": 1466, "times": 1}));
    assert_same_rows(&rig.server.cli(&COPY), &stream);
    assert_eq!(rig.reads_of("WIDE").len(), 2);
}

#[test]
fn a_copy_that_breaks_off_inside_a_table_fails_and_has_no_closing_commit() {
    let (rig, stream) = Rig::caught_up("--rows 600 --shape chained", json!({}));
    for (code, words) in [(1555, "raise UNDO_RETENTION"), (0, "cannot copy APP.CHAINED")] {
        rig.oracle.set("copy_faults", json!([{"table": "CHAINED", "row": 60, "code": code}]));
        let broken = rig.server.try_cli(&COPY).failed_with(words);
        assert!(broken.stdout.contains("COMMAND_TYPE_INSERT") && !broken.stdout.contains(r#""commit""#));
    }
    assert_same_rows(&rig.server.cli(&COPY), &stream);
}

#[test]
fn what_would_make_a_copy_wrong_is_refused_with_its_remedy() {
    let (rig, _) = Rig::caught_up("--rows 50", json!({}));
    rig.oracle.set("fail", json!({"pattern": "AS OF SCN :1", "code": 1031}));
    rig.server.try_cli(&COPY).failed_with(r#"GRANT SELECT, FLASHBACK ON "APP"."ORDERS" TO"#);
    rig.oracle.set("fail", Value::Null);

    let mut views = json!({"dba_policies": [["APP", "ORDERS", "YES", "YES"]]});
    rig.oracle.set("views", views.clone());
    rig.server.try_cli(&COPY).failed_with("GRANT EXEMPT ACCESS POLICY TO");
    views["session_privs"] = json!([["EXEMPT ACCESS POLICY"]]);
    rig.oracle.set("views", views);
    rig.server.cli(&COPY);
}

#[test]
fn it_waits_for_a_transaction_that_is_older_than_the_rules() {
    let (rig, _) = Rig::caught_up("--rows 50", json!({"open_transaction": 1}));
    rig.cli("rule add c --table APP.ORDERS");
    let mut copier = Process::spawn(&mut rig.server.command(&COPY));
    wait_until("a second look", || rig.count_statements("start_scn BETWEEN") > 1);
    assert_eq!(rig.reads_of("ORDERS").len(), 0);
    rig.oracle.set("open_transaction", Value::Null);
    copier.wait().succeeded();
}

#[test]
fn it_waits_for_the_capture_to_read_the_ddl_that_has_changed_a_table() {
    let rig = Rig::finished("--scenario changing-columns", json!({}));
    rig.create("c", &rig.oracle.url(), &[]);
    rig.cli("subscriber create c s");
    rig.oracle.set("scn", Value::Null);
    let mut copier = Process::spawn(&mut rig.server.command(&COPY));
    wait_until("a second try", || rig.server.log().contains("DDL has changed it"));
    rig.cli("capture start c");
    let mut copy = copier.wait().succeeded().json_values();
    copy.retain(|lcr| lcr["initialCopy"] == true);

    let stream = rig.cli("subscribe c --subscriber s --idle-exit 0").json_values();
    let columns = |lcrs: &[Value]| -> Vec<Value> {
        let definitions = lcrs.iter().map(|lcr| &lcr["table"]).filter(|table| table["objectName"] == "T");
        definitions.map(|table| table["columns"].clone()).collect()
    };
    let versions = columns(&stream);
    assert_ne!(versions.first(), versions.last());
    assert_eq!(columns(&copy), versions[versions.len() - 1..]);
}

#[test]
fn a_resetlogs_that_undoes_what_was_copied_aborts_the_capture() {
    let mut rig = Rig::finished("--rows 200 --shape resetlogs", json!({}));
    for name in ["early", "c"] {
        rig.create(name, &rig.oracle.url(), &[&rig.path_map()]);
    }
    rig.cli("subscribe early --subscriber copier --copy --idle-exit 0");
    // The stand-in says that it is in its first incarnation, whatever its SCN.
    rig.oracle.set("scn", Value::Null);
    rig.server.cli(&COPY);

    rig.cli("capture start early");
    rig.assert_delivers_all("early");
    rig.server.try_cli(&["capture", "start", "c"]);
    let capture = rig.wait_for_state("c", "tables were copied as of SCN");
    assert_eq!(capture["error"]["reason"], "NEW_INCARNATION");
    assert_eq!(scn(&capture["capturedScn"]), 0);
}

#[cfg(feature = "kafka")]
#[test]
fn kafka_gets_every_existing_row() {
    let broker = crate::kafka::broker::Broker::shared();
    let (rig, stream) = Rig::caught_up("--rows 150 --release 23 --shape documents,longs,index-organized", json!({}));
    let flags = "--topic-prefix flashback --format debezium3 --idle-exit 0";
    rig.cli(&format!("kafka c --brokers {} {flags}", broker.address));

    let mut wanted = BTreeMap::new();
    for (table, _) in replay(&stream).into_keys() {
        *wanted.entry(format!("flashback.APP.{}", table.trim_matches('"'))).or_insert(0) += 1;
    }
    assert!(wanted.len() > 2);
    for (topic, count) in wanted {
        let records = broker.read(&topic);
        assert_eq!(records.len(), count, "{topic}");
        for message in records.iter().map(|record| record.json()) {
            assert_eq!(message.get("payload").unwrap_or(&message)["op"], "r", "{topic}");
        }
    }
}
