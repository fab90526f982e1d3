//! The initial copy.

use std::{
    collections::BTreeMap,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
};

use serde_json::Value;

use super::{
    cluster::Cluster,
    rig::{PUBLIC, Rig, TABLE_T, lines, text},
};
use crate::support::Process;

/// Fails on a change that does not fit the rows before it, which is how a gap or an overlap shows.
fn replay(lcrs: &[Value]) -> Vec<String> {
    let mut table = BTreeMap::new();
    for row in lcrs.iter().filter_map(|lcr| lcr.get("row")) {
        let id = |image: &Value| text(&image[0]["number"]).parse::<i32>().unwrap();
        if let Some(old) = row.get("oldValues") {
            assert_eq!(table.remove(&id(old)).as_deref(), Some(text(&old[1]["text"])), "{row}");
        }
        if let Some(new) = row.get("newValues") {
            assert_eq!(table.insert(id(new), text(&new[1]["text"]).to_owned()), None, "{row}");
        }
    }
    table.iter().map(|(id, v)| format!("{id}|{v}")).collect()
}

#[test]
fn copy_and_stream_meet_exactly_while_writes_go_on() {
    let setup = [
        TABLE_T,
        "ALTER TABLE t REPLICA IDENTITY FULL",
        "INSERT INTO t SELECT g, 'old' FROM generate_series(1, 3000) g",
    ];
    let rig = Rig::new(&setup, PUBLIC);
    let (writer, is_done) = (rig.cluster.session(), AtomicBool::new(false));
    let arguments = ["subscribe", "c", "--subscriber", "copier", "--copy"];
    let copier = Process::spawn(&mut rig.server.command(&arguments));
    thread::scope(|scope| {
        scope.spawn(|| {
            for n in (1..3000).take_while(|_| !is_done.load(Relaxed)) {
                writer.sql(&format!("UPDATE t SET v = '{n}' WHERE id = 3000; DELETE FROM t WHERE id = {n}; INSERT INTO t VALUES (-{n}, 'new')"));
                thread::sleep(std::time::Duration::from_millis(2));
            }
        });
        crate::support::wait_until("the copy", || copier.stdout().matches("initialCopy").count() > 3000);
        is_done.store(true, Relaxed);
    });
    rig.db.sql("INSERT INTO t VALUES (0, 'the last')");
    let output = crate::support::wait_for("the last row", || {
        Some(copier.stdout()).filter(|output| output.contains("the last") && output.ends_with('\n'))
    });
    let lcrs: Vec<Value> = output.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(replay(&lcrs), rig.db.sql("TABLE t ORDER BY id"));
}

#[test]
fn a_copy_goes_through_the_rules() {
    let setup = [
        "CREATE TABLE p (id int PRIMARY KEY, v text, secret text) PARTITION BY HASH (id)",
        "CREATE TABLE p0 PARTITION OF p FOR VALUES WITH (MODULUS 1, REMAINDER 0)",
        "INSERT INTO p VALUES (1, 'a', 's'), (2, 'b', 's')",
    ];
    let rig = Rig::new(
        &setup,
        &["--table", "public.p", "--condition", "id > 1", "--delete-column", "secret", "--rename-table", "q"],
    );
    assert_eq!(
        lines(&rig.subscribe("copier", &["--copy"]).succeeded().json_values())[..2],
        ["TABLE q id v", "INSERT q id=2 v=b"]
    );
}

#[test]
fn a_rewrite_between_snapshot_and_lock_does_not_empty_the_copy() {
    let rig = Rig::new(&[TABLE_T, "INSERT INTO t VALUES (1, 'a')"], PUBLIC);
    let [first, second, rewriter] = [(); 3].map(|()| rig.cluster.session());
    let waits_for = |xid: &[String]| {
        rig.db.wait_for(
            &format!("SELECT count(*) FROM pg_locks WHERE transactionid = '{}' AND NOT granted", xid[0]),
            "1",
        );
    };
    // A new slot waits out two generations of transactions. One that begins after those is not in its snapshot.
    let xid = first.sql("BEGIN; SELECT pg_current_xact_id()");
    let mut copier = Process::spawn(&mut rig.server.command(&[
        "subscribe",
        "c",
        "--subscriber",
        "copier",
        "--copy",
        "--idle-exit",
        "50ms",
    ]));
    waits_for(&xid);
    let xid = second.sql("BEGIN; SELECT pg_current_xact_id()");
    first.sql("COMMIT");
    waits_for(&xid);
    rewriter.sql("BEGIN; ALTER TABLE t ALTER v TYPE text USING v || 'b'");
    second.sql("COMMIT");
    rig.db.wait_for(
        "SELECT count(*) > 0 FROM pg_stat_activity WHERE backend_type = 'walsender' AND wait_event_type = 'Lock'",
        "t",
    );
    rewriter.sql("COMMIT");
    assert_eq!(lines(&copier.wait().succeeded().json_values())[1], "INSERT t id=1 v=ab");
}

#[test]
fn a_copy_beyond_the_limit_is_refused_until_the_others_end() {
    let rig = Rig::on(Cluster::start_with(&["max_wal_senders = 20", "max_replication_slots = 20"]), "postgres");
    rig.db.each(&[TABLE_T, "INSERT INTO t VALUES (1, 'a')"]);
    rig.capture(&rig.cluster.url(), &[], PUBLIC);
    // Each copy's slot waits for this transaction.
    let older = rig.cluster.session();
    older.sql("BEGIN; SELECT pg_current_xact_id()");
    let copy = |number| {
        let who = format!("s{number}");
        Process::spawn(&mut rig.server.command(&["subscribe", "c", "--subscriber", &who, "--copy", "--idle-exit=50ms"]))
    };
    let copiers: Vec<_> = (0..16).map(copy).collect();
    rig.db.wait_for("SELECT count(*) FROM pg_replication_slots WHERE temporary", "16");
    copy(16).wait().failed_with("16 copies open");
    older.sql("COMMIT");
    let assert_whole =
        |mut copier: Process| assert_eq!(lines(&copier.wait().succeeded().json_values())[1], "INSERT t id=1 v=a");
    copiers.into_iter().for_each(assert_whole);
    assert_whole(copy(16));
}

#[test]
fn a_table_whose_index_relies_on_the_search_path_is_copied() {
    let rig = Rig::on(Cluster::start_version(15, &[]), "postgres");
    rig.db.each(&[
        "CREATE EXTENSION unaccent",
        "CREATE FUNCTION plain(text) RETURNS text LANGUAGE sql IMMUTABLE AS 'SELECT unaccent($1)'",
        "CREATE TABLE t (id int PRIMARY KEY, v text); CREATE INDEX ON t (plain(v))",
        r"INSERT INTO t VALUES (1, E'é\t\n\r\b\f\013\\N'), (2, NULL), (3, '\N'), (4, '')",
        "CREATE TABLE whole (id int PRIMARY KEY, v text) PARTITION BY LIST (id); CREATE INDEX ON whole (plain(v))",
        "CREATE TABLE part (v text, id int NOT NULL); ALTER TABLE whole ATTACH PARTITION part DEFAULT",
        "INSERT INTO whole VALUES (5, 'a')",
    ]);
    rig.capture(&rig.cluster.url(), &[], PUBLIC);
    let mut copied = lines(&rig.subscribe("copier", &["--copy"]).succeeded().json_values());
    copied.retain(|line| line.starts_with("INSERT"));
    let escapes = "INSERT t id=1 v=é\t\n\r\x08\x0c\x0b\\N";
    let others = ["INSERT t id=2 v=NULL", r"INSERT t id=3 v=\N", "INSERT t id=4 v=", "INSERT whole id=5 v=a"];
    assert_eq!(copied, [&[escapes][..], &others].concat());
}
