//! A real PostgreSQL source: copies, types, TOAST and DDL.

use std::collections::BTreeMap;

use rustix::process::Signal;
use serde_json::{Value, json};

use super::{
    broker::Broker,
    envelope::{PLACEHOLDER, outline},
};
use crate::{
    apply::replica::capture,
    postgres::cluster::Cluster,
    support::{Process, Server, wait_until},
};

pub struct Setup {
    pub broker: &'static Broker,
    pub server: Server,
    pub source: Cluster,
    name: &'static str,
}

impl Setup {
    pub fn start(name: &'static str, schema: &str) -> Self {
        let (broker, server, source) = (Broker::shared(), Server::start(), Cluster::start());
        source.session().each(&["CREATE TABLE marker (id serial PRIMARY KEY)", schema]);
        Self { broker, server, source, name }
    }

    pub fn publisher(&self, flags: &[&str]) -> Process {
        Process::spawn(self.server.command(&["kafka", self.name, "--brokers", &self.broker.address]).args(flags))
    }

    /// Publishes all that the source has committed.
    pub fn catch_up(&self, flags: &[&str]) {
        let mut publisher = self.publisher(flags);
        // The first marker may arrive by a copy, or just before one.
        for _ in 0..2 {
            let id = self.source.sql("INSERT INTO marker DEFAULT VALUES RETURNING id").remove(0);
            wait_until("the marker", || {
                assert!(publisher.is_running(), "{}", publisher.stderr());
                self.changes("marker").iter().any(|change| change[0]["id"] == json!(id.parse::<u32>().unwrap()))
            });
        }
        publisher.terminate().succeeded();
    }

    pub fn changes(&self, table: &str) -> Vec<Value> {
        self.broker.read(&format!("{}.public.{table}", self.name)).iter().map(outline).collect()
    }

    #[track_caller]
    fn assert_equal(&self, table: &str) {
        assert_replay_gives(&self.changes(table), &self.source, table);
    }
}

/// Replays a topic, in which no row may come twice or be changed before it has come, and compares with the table.
#[track_caller]
pub fn assert_replay_gives(changes: &[Value], source: &Cluster, table: &str) {
    let mut rows = BTreeMap::new();
    for change in changes {
        let key = change[0]["id"].as_i64();
        match change[1].as_str() {
            Some("r" | "c") => assert_eq!(rows.insert(key, change[3].clone()), None),
            Some("u") => assert!(rows.insert(key, change[3].clone()).is_some()),
            Some("d") => assert!(rows.remove(&key).is_some()),
            Some(_) => rows.clear(),
            None => assert!(!rows.contains_key(&key)),
        }
    }
    let truth = source.sql(&format!("SELECT to_json(whole) FROM {table} whole ORDER BY id"));
    let truth: Vec<Value> = truth.iter().map(|row| serde_json::from_str(row).unwrap()).collect();
    assert!(rows.values().eq(&truth), "{table}: {} rows for {}", rows.len(), truth.len());
}

#[test]
fn types_are_debeziums_and_an_unchanged_toast_value_is_its_placeholder() {
    let setup = Setup::start(
        "types",
        "CREATE TABLE t (id bigint PRIMARY KEY, price numeric(9,2), free numeric, f float8, at timestamp,
             zoned timestamptz, day date, clock time(3), doc jsonb, bytes bytea, list int[], big text);
         INSERT INTO t SELECT 9007199254740993, -1.28, 1.50, 'NaN', '1970-01-01 00:00:01.000002', '2024-06-01 12:00+02',
             '1969-12-31', '00:00:01.5', '{\"a\":1}', '\\xff', '{1,2}', string_agg(md5(g::text), '')
         FROM generate_series(1, 20000) g;
         CREATE TABLE indexed (id int PRIMARY KEY, code text NOT NULL UNIQUE);
         ALTER TABLE indexed REPLICA IDENTITY USING INDEX indexed_code_key; INSERT INTO indexed VALUES (1, 'a')",
    );
    capture(&setup.server, "types", &setup.source.url());
    setup.catch_up(&[]);
    setup.source.sql("UPDATE t SET f = 0.1; DELETE FROM indexed");
    setup.catch_up(&[]);

    let (key, big) = (json!({"id": 9_007_199_254_740_993_i64}), setup.source.sql("SELECT big FROM t").remove(0));
    let row = |f: Value, big: &str| {
        json!({
            "id": key["id"], "price": "gA==", "free": {"scale": 2, "value": "AJY="}, "f": f, "at": 1_000_002,
            "zoned": "2024-06-01T10:00:00Z", "day": -1, "clock": 1_500_000, "doc": "{\"a\": 1}", "bytes": "/w==",
            "list": "{1,2}", "big": big,
        })
    };
    let changes = setup.changes("t");
    assert_eq!(changes[1..], [json!([key, "u", key, row(json!(0.1), PLACEHOLDER)])]);
    assert!(changes[0] == json!([key, "r", null, row(json!("NaN"), &big)]));
    assert_eq!(
        setup.changes("indexed").iter().map(|change| &change[0]).collect::<Vec<_>>(),
        [&json!({"code": "a"}); 3]
    );
}

#[test]
fn rows_that_share_a_deferrable_key_for_a_time_end_as_in_the_source() {
    let setup = Setup::start(
        "sharing",
        "CREATE TABLE t (id int PRIMARY KEY DEFERRABLE INITIALLY DEFERRED, v text); ALTER TABLE t REPLICA IDENTITY FULL;
         INSERT INTO t SELECT g, 'old' || g FROM generate_series(1, 9) g",
    );
    capture(&setup.server, "sharing", &setup.source.url());
    setup.catch_up(&[]);
    setup.source.session().each(&[
        "UPDATE t SET id = id + 1",
        "INSERT INTO t VALUES (2, 'visitor'); DELETE FROM t WHERE v = 'visitor'",
        "INSERT INTO t VALUES (3, NULL); UPDATE t SET v = v || '!' WHERE id = 3; DELETE FROM t WHERE v = 'old2!'",
        "UPDATE t SET id = 5 WHERE v = 'old3'; UPDATE t SET id = 4 WHERE v = 'old3'",
        "INSERT INTO t VALUES (6, 'old5'), (6, 'old5'); DELETE FROM t WHERE ctid IN (SELECT ctid FROM t WHERE id = 6 LIMIT 2)",
        // PostgreSQL allows a rename while two rows have one key.
        "UPDATE t SET id = 8 WHERE v = 'old6'; ALTER TABLE t RENAME v TO w; UPDATE t SET id = 7 WHERE w = 'old7'",
        "ALTER TABLE t RENAME w TO v; UPDATE t SET v = v WHERE id = 7",
        // More than is kept in memory.
        "INSERT INTO t SELECT g, repeat('x', 3000) FROM generate_series(100, 999) g; DELETE FROM t WHERE id % 100 = 0",
    ]);
    setup.catch_up(&[]);
    setup.assert_equal("t");
    setup.source.sql("INSERT INTO t VALUES (20, 'gone'); TRUNCATE t; INSERT INTO t VALUES (21, 'kept')");
    setup.source.sql("INSERT INTO t VALUES (22, 'a'); ALTER TABLE t ADD n int; UPDATE t SET n = 1");
    setup.catch_up(&[]);
    setup.assert_equal("t");

    setup.source.sql(
        "INSERT INTO t VALUES (21, 'new'); ALTER TABLE t RENAME id TO k; DELETE FROM t WHERE v = 'kept';
         ALTER TABLE t RENAME k TO id",
    );
    setup.publisher(&[]).wait().failed_with("cannot be followed past its DDL");
    setup.catch_up(&["--recopy", "public.t"]);
    setup.assert_equal("t");
}

#[test]
fn a_table_whose_changes_come_before_its_definition_is_copied() {
    let setup = Setup::start("eager", "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)");
    let Setup { server, source, .. } = &setup;
    server.cli(&["capture", "create", "eager", "--postgres", &source.url()]);
    server.cli(&["rule", "add", "eager", "--table", "public.marker"]);
    server.cli(&["capture", "start", "eager"]);
    setup.catch_up(&[]);
    server.cli(&["rule", "add", "eager", "--table", "public.t", "--skip-prepare"]);
    source.sql("INSERT INTO t VALUES (2)");
    server.cli(&["prepare", "eager"]);
    setup.catch_up(&[]);
    setup.assert_equal("t");
}

#[test]
fn only_what_is_unique_becomes_a_key() {
    let setup = Setup::start(
        "unique",
        "CREATE TABLE cut (a int, b int, c int, PRIMARY KEY (a, b)); INSERT INTO cut VALUES (1, 1, 1);
         CREATE TABLE indexed (a int NOT NULL, b int); CREATE UNIQUE INDEX by_a ON indexed (a);
         ALTER TABLE indexed REPLICA IDENTITY USING INDEX by_a; INSERT INTO indexed VALUES (1, 1)",
    );
    let Setup { server, source, .. } = &setup;
    server.cli(&["capture", "create", "unique", "--postgres", &source.url()]);
    server.cli(&["rule", "add", "unique", "--table", "public.cut", "--delete-column", "b"]);
    server.cli(&["rule", "add", "unique", "--schema", "public"]);
    server.cli(&["capture", "start", "unique"]);
    setup.catch_up(&[]);
    assert_eq!(["cut", "indexed"].map(|table| setup.changes(table)[0][0].clone()), [json!(null), json!({"a": 1})]);
}

#[test]
fn a_killed_copy_goes_on_with_the_tables_that_it_has_not_published() {
    let mut schema = String::new();
    for (name, rows) in [("large", 1000), ("locked", 300), ("renamed", 2)] {
        schema += &format!(
            "CREATE TABLE {name} (id int PRIMARY KEY, n int); INSERT INTO {name} SELECT generate_series(1, {rows}), 0;"
        );
    }
    let setup = Setup::start("resumed", &schema);
    capture(&setup.server, "resumed", &setup.source.url());
    let mut interrupted = setup.publisher(&[]);
    wait_until("the copy", || interrupted.stderr().contains("copying 4 tables"));
    interrupted.signal(Signal::STOP);
    let locker = setup.source.session();
    locker.sql("BEGIN; LOCK locked, renamed");
    interrupted.signal(Signal::CONT);
    wait_until("the copy", || interrupted.stderr().contains("copied 1000 rows"));
    interrupted.kill();
    locker.each(&[
        "UPDATE large SET n = 1 WHERE id < 9; DELETE FROM locked WHERE id < 9; COMMIT",
        "ALTER TABLE renamed RENAME TO moved; INSERT INTO moved VALUES (3, 3)",
    ]);
    setup.catch_up(&[]);
    // The first run may end between reading the rename and copying the table. The second copies before it streams.
    setup.catch_up(&[]);
    // A table that was published again would have its rows twice.
    ["large", "locked", "moved"].into_iter().for_each(|table| setup.assert_equal(table));
}

#[test]
fn copies_join_the_stream_without_gap_or_overlap() {
    let columns = "(id int PRIMARY KEY, n int)";
    let setup = Setup::start(
        "copies",
        &format!(
            "CREATE TABLE t {columns}; INSERT INTO t SELECT g, 0 FROM generate_series(1, 10000) g;
             CREATE TABLE late {columns}; INSERT INTO late VALUES (1, 1)"
        ),
    );
    let Setup { server, source, .. } = &setup;
    server.cli(&["capture", "create", "copies", "--postgres", &source.url()]);
    for table in ["public.t", "public.marker"] {
        server.cli(&["rule", "add", "copies", "--table", table]);
    }
    server.cli(&["capture", "start", "copies"]);
    source.sql("INSERT INTO t VALUES (0, 0); DELETE FROM t WHERE id = 1");
    let mut interrupted = setup.publisher(&[]);
    wait_until("the copy to begin", || interrupted.stderr().contains("copies.public.t"));
    source.sql("UPDATE t SET n = 1 WHERE id < 9");
    interrupted.kill();
    setup.catch_up(&[]);
    setup.assert_equal("t");

    server.cli(&["rule", "add", "copies", "--schema", "public"]);
    source.session().each(&[
        "INSERT INTO late VALUES (2, 2); TRUNCATE t; INSERT INTO t VALUES (5, 5); UPDATE t SET id = 6",
        &format!("CREATE TABLE born {columns}; INSERT INTO born VALUES (1, 1)"),
    ]);
    setup.catch_up(&[]);
    ["t", "late", "born"].into_iter().for_each(|table| setup.assert_equal(table));

    source.session().each(&[
        "ALTER TABLE t RENAME TO x; ALTER TABLE late RENAME TO t; ALTER TABLE x RENAME TO late; DELETE FROM t WHERE id = 1",
        "ALTER TABLE born RENAME TO moved; INSERT INTO moved VALUES (2, 2)",
    ]);
    setup.catch_up(&[]);
    ["t", "late", "moved"].into_iter().for_each(|table| setup.assert_equal(table));

    source.session().each(&[
        "ALTER TABLE t RENAME TO away; INSERT INTO away VALUES (7, 7); ALTER TABLE away RENAME TO t",
        // No rule captures it there, and it returns without rows to give notice of.
        "CREATE SCHEMA aside; ALTER TABLE moved SET SCHEMA aside",
        "TRUNCATE aside.moved",
        "ALTER TABLE aside.moved SET SCHEMA public",
        "INSERT INTO moved VALUES (1, 3)",
    ]);
    setup.catch_up(&[]);
    ["t", "moved"].into_iter().for_each(|table| setup.assert_equal(table));

    // The copy finds the name's next table, before the stream has told where the first one went.
    source.session().each(&[
        "ALTER TABLE late RENAME TO kept",
        &format!("CREATE TABLE late {columns}; INSERT INTO late VALUES (8, 8)"),
    ]);
    setup.catch_up(&["--recopy", "public.late"]);
    ["late", "kept"].into_iter().for_each(|table| setup.assert_equal(table));

    source.sql("ALTER TABLE t ADD extra serial");
    setup.publisher(&[]).wait().failed_with("--recopy '\"public\".\"t\"'");
    setup.publisher(&["--recopy", "public.typo"]).wait().failed_with("typo");
    setup.catch_up(&["--recopy", "public.t"]);
    setup.assert_equal("t");

    server.cli(&["capture", "stop", "copies"]);
    server.cli(&["capture", "drop", "copies", "--with-source"]);
    source.sql("DELETE FROM moved WHERE id = 1");
    capture(server, "copies", &source.url());
    setup.publisher(&[]).wait().failed_with("--start-over");
    setup.catch_up(&["--start-over"]);
    ["t", "late", "moved"].into_iter().for_each(|table| setup.assert_equal(table));
}
