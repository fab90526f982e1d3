//! `tailrace subscribe` and the examples in Python and Go.

use std::{
    collections::{BTreeSet, HashMap},
    fs,
    path::PathBuf,
    process::Command,
};

use serde_json::Value;

use super::{replica::Replication, script::*};
use crate::{
    stream::rig::files,
    support::{Process, Proxy, Server, arg, run, simulate, tailrace, tool, wait_until},
};

const SUBSCRIBE: [&str; 4] = ["subscribe", "play", "--subscriber", "me"];

fn inserted_ids(lcrs: &[Value]) -> Vec<u32> {
    lcrs.iter().filter_map(|lcr| lcr["row"]["newValues"][0]["number"].as_str()?.parse().ok()).collect()
}

#[test]
fn it_prints_each_lcr_once_and_acknowledges_only_whole_transactions() {
    let stage = Stage::start();
    let commits: BTreeSet<_> = (1..=4).map(|number| format!("{:06}", number * 7)).collect();
    for first in [0, 6, 12, 18] {
        stage.commit((first..first + 6).map(|key| insert(&[id(key)])));
    }
    stage.script().cut_after = Some(9);
    let read = |flags: &[&str]| run(stage.command(&SUBSCRIBE).args(["--idle-exit", "100ms"]).args(flags)).succeeded();

    assert_eq!(inserted_ids(&read(&["--no-ack", "--after", "000021"]).json_values()), Vec::from_iter(18..24));
    assert!(stage.script().acknowledged.is_empty());
    assert_eq!(inserted_ids(&read(&[]).json_values()), Vec::from_iter(0..24));
    let acknowledged = stage.script().acknowledged.clone();
    assert!(acknowledged.iter().all(|position| commits.contains(position)), "{acknowledged:?}");
    assert_eq!(read(&[]).stdout, "");
}

#[test]
fn an_aborted_capture_fails_once_its_queue_is_printed() {
    let stage = Stage::start();
    stage.commit([insert(&[id(1)])]);
    stage.script().abort_message = "sequence 7 is missing".into();
    let outcome = run(stage.command(&SUBSCRIBE).args(["--idle-exit", "0"])).failed_with("sequence 7 is missing");
    assert_eq!(inserted_ids(&outcome.json_values()), [1]);
    assert_eq!(stage.script().acknowledged, ["000002"]);
}

#[test]
fn a_server_that_is_down_fails_at_once_unless_another_endpoint_answers() {
    let mut down = crate::support::Server::start();
    down.kill();
    run(tailrace().args(SUBSCRIBE).args(["--endpoint", down.endpoint()])).failed_with("cannot reach");

    let stage = Stage::start();
    stage.commit([insert(&[id(1)])]);
    let endpoints = format!("{},{}", down.endpoint(), stage.endpoint);
    let outcome = run(tailrace().args(SUBSCRIBE).args(["--idle-exit", "0", "--endpoint", &endpoints])).succeeded();
    assert_eq!(inserted_ids(&outcome.json_values()), [1]);
}

#[test]
fn a_copy_is_followed_by_the_later_changes_through_a_failover() {
    let mut setup = Replication::start("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)");
    setup.source.sql("INSERT INTO t VALUES (2)");
    let standby = setup.server.standby();
    let endpoints = format!("{},{}", standby.endpoint(), setup.server.endpoint());
    let args = ["subscribe", "shop", "--subscriber", "me", "--copy", "--endpoint", &endpoints];
    let mut subscriber = Process::spawn(tailrace().args(args));
    subscriber.wait_for_line(r#""commit":{}"#);
    setup.source.sql("INSERT INTO t VALUES (3)");
    subscriber.wait_for_line(r#""number":"3""#);
    setup.server.kill();
    setup.source.sql("INSERT INTO t VALUES (4)");
    subscriber.wait_for_line(r#""number":"4""#);

    let lcrs = subscriber.terminate().succeeded().json_values();
    assert_eq!(inserted_ids(&lcrs), [1, 2, 3, 4]);
    let copied: Vec<_> = lcrs.iter().filter(|lcr| lcr["initialCopy"] == true).cloned().collect();
    assert_eq!(inserted_ids(&copied), [1, 2]);
    assert!(copied.last().unwrap().get("commit").is_some());
}

#[test]
fn a_late_subscriber_gets_the_definition_of_each_row_and_whole_values() {
    let mut setup = Replication::start("CREATE TABLE t (id int PRIMARY KEY, v text)");
    setup.server.cli(&["capture", "alter", "shop", "--max-queue-bytes", "1MiB"]);
    let subscribe = ["subscribe", "shop", "--subscriber"];
    let mut early = Process::spawn(setup.server.command(&subscribe).arg("early"));
    early.wait_for_line(r#""table":"#);
    setup.source.sql("ALTER TABLE t ADD w int");
    for id in 1..=4 {
        setup.source.sql(&format!("INSERT INTO t VALUES ({id}, repeat('x', 600000))"));
    }
    early.wait_for_line(r#""number":"4""#);
    early.terminate().succeeded();
    setup.server.kill();
    setup.server.restart();
    setup.source.sql(
        "INSERT INTO t VALUES (5, repeat('é', 3000000)); ALTER TABLE t DROP w; INSERT INTO t VALUES (6);
         CREATE SCHEMA other; ALTER TABLE t SET SCHEMA other",
    );
    let read = |flags: &[&str]| {
        let mut late = Process::spawn(setup.server.command(&subscribe).args(["late", "--no-ack"]).args(flags));
        late.wait_for_line(r#""newObjectOwner":"other","newObjectName":"t""#);
        late.terminate().succeeded().json_values()
    };
    let widths =
        |lcrs: &[Value]| Vec::from_iter(lcrs.iter().filter_map(|lcr| Some(lcr["table"]["columns"].as_array()?.len())));
    let length = |lcr: &Value| lcr["row"]["newValues"][1]["text"].as_str().map(str::len);

    let plain = read(&[]);
    assert!(widths(&plain)[0] == 2 && !plain.iter().any(|lcr| length(lcr) == Some(6_000_000)));
    let lcrs = read(&["--with-definitions", "--join-values", "6MB"]);
    assert_eq!(widths(&lcrs)[..2], [3, 2]);
    assert!(lcrs.iter().take_while(|lcr| lcr["table"].is_null()).all(|lcr| lcr["row"].is_null()));
    assert!(lcrs.iter().any(|lcr| length(lcr) == Some(6_000_000)));
    assert!(lcrs.iter().all(|lcr| lcr["row"]["lobColumn"].is_null()));

    let copy = ["copier", "--copy", "--join-values", "6MB", "--idle-exit", "0"];
    let copied = run(setup.server.command(&subscribe).args(copy)).succeeded().json_values();
    assert!(copied.iter().any(|lcr| lcr["initialCopy"] == true && length(lcr) == Some(6_000_000)));
}

#[test]
fn the_definition_follows_a_change_of_the_rules_without_a_prepare() {
    let setup = Replication::start("CREATE TABLE t (id int PRIMARY KEY, v text)");
    let subscribe = ["subscribe", "shop", "--subscriber", "me", "--with-definitions"];
    let mut subscriber = Process::spawn(&mut setup.server.command(&subscribe));
    subscriber.wait_for_line(r#""table":"#);
    setup.server.cli(&["rule", "add", "shop", "--table", "public.t", "--rename-column", "v=w", "--skip-prepare"]);
    setup.source.sql("INSERT INTO t VALUES (1, 'renamed')");
    subscriber.wait_for_line(r#"{"name":"w","text":"renamed"}"#);
    let lcrs = subscriber.terminate().succeeded().json_values();
    let row = lcrs.iter().position(|lcr| lcr["row"].is_object()).unwrap();
    assert_eq!(lcrs[row - 1]["table"]["columns"][1]["name"], "w");
}

#[test]
fn an_oracle_rename_notice_has_the_name_of_the_definition_that_follows() {
    let dir = tempfile::tempdir().unwrap();
    simulate(dir.path(), &["--rows", "2000", "--shape", "ddl", "--ddl-every", "20"]);
    let mined = run(tailrace().args(["mine", "--dictionary", "dictionary.json", "redo"]).current_dir(&dir));
    let lcrs = mined.succeeded().json_values();
    let renames = Vec::from_iter(lcrs.windows(2).filter(|it| it[0]["notice"]["kind"] == "NOTICE_KIND_TABLE_RENAMED"));
    assert!(!renames.is_empty());
    for pair in renames {
        assert_eq!(pair[0]["notice"]["newObjectOwner"], pair[1]["table"]["objectOwner"]);
        assert_eq!(pair[0]["notice"]["newObjectName"], pair[1]["table"]["objectName"]);
        assert_ne!(pair[0]["notice"]["newObjectName"], pair[0]["notice"]["objectName"]);
    }
}

#[test]
fn rows_that_come_before_their_prepare_get_a_definition_too() {
    let server = Server::start();
    let (case, archive) = (server.dir().join("case"), server.dir().join("archive"));
    simulate(&case, &["--rows", "3000", "--log-size", "128KiB", "--shape", "ddl"]);
    let mut logs = files(&case.join("redo"));
    logs.sort_by_key(|path| (path.as_os_str().len(), path.clone()));
    let archive_logs = |logs: &[PathBuf]| {
        logs.iter().for_each(|log| fs::rename(log, archive.join(log.file_name().unwrap())).unwrap());
    };
    fs::create_dir(&archive).unwrap();
    archive_logs(&logs[..3]);
    let dictionary = arg(case.join("dictionary.json"));
    server.cli(&["capture", "create", "c", "--dictionary", &dictionary, "--archive-dir", &arg(&archive)]);
    server.cli(&["capture", "start", "c"]);
    wait_until("the first three logs", || {
        let shown = server.grpcurl("tailrace.v1.CaptureService/GetCapture", r#"{"name":"c"}"#).json();
        let progress = &shown["capture"]["progress"];
        progress["caughtUp"] == true && progress["threads"][0]["sequence"] == 4
    });
    server.cli(&["rule", "add", "c", "--schema", "app"]);
    archive_logs(&logs[3..]);

    // The rows, and how many of them have a column that their reader has no definition of.
    let read = |flags: &[&str]| {
        let subscribe = ["subscribe", "c", "--subscriber", "me", "--no-ack", "--idle-exit", "0"];
        let lcrs = server.cli(&[&subscribe, flags].concat()).json_values();
        let names = |columns: &Value| {
            BTreeSet::from_iter(columns.as_array().into_iter().flatten().map(|column| column["name"].to_string()))
        };
        let mut tables = HashMap::new();
        let (mut rows, mut undefined) = (0, 0);
        for lcr in &lcrs {
            if let Some(table) = lcr.get("table") {
                tables.insert(table["objectName"].clone(), names(&table["columns"]));
            } else if let Some(row) = lcr.get("row") {
                let defined = tables.get(&row["objectName"]);
                rows += 1;
                undefined +=
                    usize::from(!defined.is_some_and(|defined| defined.is_superset(&names(&row["newValues"]))));
            }
        }
        (rows, undefined)
    };
    wait_until("the rows", || read(&[]).0 > 2000);
    assert!(read(&[]).1 > 0);
    let (rows, undefined) = read(&["--with-definitions"]);
    assert!(rows > 2000 && undefined == 0, "{undefined} of {rows}");
}

#[test]
fn the_python_example_prints_and_acknowledges() {
    let setup = Replication::start("CREATE TABLE t (id int PRIMARY KEY, v text)");
    setup.source.sql("INSERT INTO t VALUES (1, 'hello')");
    let example = arg(concat!(env!("CARGO_MANIFEST_DIR"), "/examples/subscribe.py"));
    let read = || run(tool("python3").args([&example, setup.server.address(), "shop", "python"])).succeeded().stdout;
    wait_until("the row from Python", || read().contains("{'name': 'v', 'text': 'hello'}"));
    assert!(!read().contains("hello"));
}

#[test]
fn the_go_example_applies_each_transaction_once_through_kills_and_a_silent_connection() {
    const STEPS: usize = 600;
    let mut setup = Replication::start("CREATE TABLE t (id int PRIMARY KEY, n int, v text)");
    let program = setup.server.dir().join("replica");
    run(tool("buf").arg("generate").current_dir(env!("CARGO_MANIFEST_DIR"))).succeeded();
    let example = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/go");
    run(tool("go").args(["build", "-buildvcs=false", "-o"]).arg(&program).current_dir(example)).succeeded();
    let file = arg(setup.server.dir().join("replica.db"));
    let proxy = Proxy::to(setup.server.address());
    let address = format!("127.0.0.1:{}", proxy.port());
    let start = || Process::spawn(Command::new(&program).args([&address, "shop", "go", &file]));
    let query = |sql: &str| {
        let script = "import sqlite3, sys; print(*sqlite3.connect(sys.argv[1]).execute(sys.argv[2]).fetchone())";
        run(tool("python3").args(["-c", script, &file, sql])).stdout.trim().to_owned()
    };

    // The keyless table would take a repeated transaction without an error.
    let source = setup.source.session();
    source.sql("CREATE TABLE log (step int); ALTER TABLE log REPLICA IDENTITY FULL");
    let mut replica = start();
    for step in 1..=STEPS {
        source.sql(&format!(
            "INSERT INTO log SELECT {step} FROM generate_series(1, 20); INSERT INTO t VALUES ({step}, 0, repeat('é', 50));
             UPDATE t SET n = n + 1 WHERE id = {step} / 2; DELETE FROM t WHERE id = {step} - 7 AND id % 3 = 0"
        ));
        if step % 100 == 0 {
            let applied = || query(r#"SELECT max(step) FROM "public.log""#).parse().unwrap_or(0);
            wait_until("a part of the rows", || applied() > step - 100 || !replica.is_running());
            let killed = replica.kill();
            assert_eq!(killed.status.code(), None, "{}", killed.stderr);
            replica = start();
        }
    }
    setup.server.kill();
    setup.server.restart();
    source.sql("INSERT INTO log VALUES (-1)");
    wait_until("the example to come back", || query(r#"SELECT min(step) FROM "public.log""#) == "-1");
    proxy.swallow_open_connections();
    source.sql("UPDATE t SET v = repeat('x', 5000000) WHERE id = 1; UPDATE t SET id = 0 WHERE id = 1; ALTER TABLE t RENAME TO u");
    let totals =
        "SELECT count(*), sum(id * n), sum(length(v)), (SELECT count(*) FROM LOG), (SELECT sum(step) FROM LOG) FROM U";
    let expected = source.sql(totals).remove(0).replace('|', " ");
    let totals = totals.replace("LOG", r#""public.log""#).replace("FROM U", r#"FROM "public.u""#);
    wait_until("the rename", || !query(&totals).is_empty() || !replica.is_running());
    assert_eq!(query(&totals), expected, "{}", replica.stderr());

    // A rename that 0.1.0 queued has no new name.
    let stage = Stage::start();
    stage.commit([plain_table(), notice(tailrace::proto::NoticeKind::TableRenamed)]);
    let file = arg(setup.server.dir().join("other.db"));
    let args = [stage.endpoint.trim_start_matches("http://"), "play", "go", &file];
    run(Command::new(&program).args(args)).failed_with("without the new name");
}
