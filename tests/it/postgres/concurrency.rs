//! The application never waits for, or fails because of, anything of ours that another transaction holds.

use super::{
    cluster::{Cluster, Session},
    rig::{PUBLIC, Rig, TABLE_T},
};
use crate::support::{Process, wait_until};

const TABLE_U: &str = "CREATE TABLE u (id int PRIMARY KEY, v text)";
const LANES: usize = 32;

/// An open transaction. Those that it could wait for stay open, so any wait ends in an error.
fn transaction(rig: &Rig, statements: &str) -> Session {
    let session = rig.cluster.session();
    session.sql(&format!("SET lock_timeout = '5s'; SET statement_timeout = '20s'; BEGIN; {statements}"));
    session
}

fn sorted(mut lines: Vec<String>) -> Vec<String> {
    lines.sort();
    lines
}

#[test]
fn transactions_that_create_tables_and_share_a_row_do_not_deadlock() {
    let rig = Rig::new(&[TABLE_T, "INSERT INTO t VALUES (1, '')"], PUBLIC);
    let first = transaction(&rig, "CREATE TABLE x (id int PRIMARY KEY)");
    let second = transaction(&rig, "UPDATE t SET v = 'second'");
    let first = std::thread::spawn(move || first.sql("SET lock_timeout = 0; UPDATE t SET v = 'first'; COMMIT"));
    rig.db.wait_for("SELECT count(*) FROM pg_locks WHERE NOT granted", "1");
    second.sql("CREATE TABLE y (id int PRIMARY KEY); COMMIT");
    first.join().unwrap();
    assert_eq!(
        rig.changes(),
        ["UPDATE t id=1 -> id=1 v=second", "TABLE y id", "TABLE x id", "UPDATE t id=1 -> id=1 v=first"]
    );
}

#[test]
fn tables_with_and_without_keys_are_created_side_by_side() {
    let rig = Rig::new(&[], PUBLIC);
    let keyed = |number| format!("CREATE TABLE k{number} (id int PRIMARY KEY); INSERT INTO k{number} VALUES (1)");
    let keyless = |number| format!("CREATE TABLE n{number} (id int); INSERT INTO n{number} VALUES (1)");
    let sessions = [keyed(0), keyless(1), keyed(2), keyless(3)].map(|sql| transaction(&rig, &sql));
    for (session, sql) in sessions.iter().zip([keyless(0), keyed(1), keyless(2), keyed(3)]) {
        session.sql(&sql);
    }
    let mut expected = Vec::new();
    for (number, session) in sessions.iter().enumerate() {
        session.sql(&format!("DELETE FROM k{number}; COMMIT"));
        let lines =
            ["TABLE k# id", "INSERT k# id=1", "DELETE k# id=1", "TABLE n# id", "INSERT n# id=1", "CHANGES_SKIPPED n#"];
        expected.extend(lines.map(|line| line.replace('#', &number.to_string())));
    }
    assert_eq!(sorted(rig.changes()), sorted(expected));
}

#[test]
fn keys_are_dropped_beside_open_transactions_that_hold_the_same_publications() {
    for version in [15, 18] {
        let rig = Rig::on(Cluster::start_version(version, &[]), "postgres");
        rig.db.each(&[TABLE_T, TABLE_U, "INSERT INTO t VALUES (1, 'a')", "INSERT INTO u VALUES (1, 'a')"]);
        rig.capture(&rig.cluster.url(), &["--keyless-inserts-only", "--skip-unsupported"], PUBLIC);
        rig.changes_from(&["CREATE TABLE pooled (id int PRIMARY KEY)", "CREATE TABLE fast (id int PRIMARY KEY)"]);

        // These take the lane of `pooled` and `fast`, and that of `t` and `u`.
        let creating = transaction(&rig, "CREATE TABLE x (id int PRIMARY KEY)");
        let dropping = transaction(&rig, "ALTER TABLE u DROP CONSTRAINT u_pkey");
        for statements in [
            "ALTER TABLE t DROP CONSTRAINT t_pkey; UPDATE t SET v = 'b'; INSERT INTO t VALUES (2)",
            "ALTER TABLE pooled DROP CONSTRAINT pooled_pkey; DELETE FROM pooled; ALTER TABLE pooled ADD PRIMARY KEY (id)",
            "ALTER TABLE fast SET UNLOGGED",
        ] {
            transaction(&rig, statements).sql("COMMIT");
        }
        rig.db.each(&["UPDATE t SET v = 'c'", "INSERT INTO pooled VALUES (1)", "DELETE FROM pooled"]);
        creating.sql("ROLLBACK");
        dropping.sql("ROLLBACK");
        #[rustfmt::skip]
        assert_eq!(rig.changes_from(&["DELETE FROM u"]), [
            "TABLE t id v", "INSERT t id=2 v=NULL", "CHANGES_SKIPPED t",
            "TABLE pooled id", "TABLE pooled id",
            "TABLE fast id", "UNLOGGED_CHANGES fast",
            "INSERT pooled id=1", "DELETE pooled id=1",
            "DELETE u id=1",
        ]);
        let dangling = "SELECT count(*) FROM pg_depend \
            WHERE classid = 'pg_publication_rel'::regclass AND objid NOT IN (SELECT oid FROM pg_publication_rel)";
        assert_eq!(rig.db.sql(dangling), ["0"]);
    }
}

#[test]
fn adding_a_rule_stops_no_writer_and_captures_no_transaction_in_part() {
    let rig = Rig::new(&[TABLE_T, TABLE_U], &["--table", "public.t"]);
    // The rule then judges all that follows, the transactions that began before it too.
    rig.stop();
    let writer = transaction(&rig, "INSERT INTO u VALUES (1)");
    let mut adding = Process::spawn(&mut rig.server.command(&["rule", "add", "c", "--table", "public.u"]));
    rig.db.wait_for("SELECT count(*) FROM tailrace.settling WHERE horizon IS NOT NULL", "1");
    rig.db.sql("SET lock_timeout = '1ms'; INSERT INTO u VALUES (2); RESET lock_timeout");
    writer.each(&["INSERT INTO u VALUES (3)", "ANALYZE u", "CREATE INDEX ON u (v)"]);
    assert!(adding.is_running());
    writer.sql("COMMIT");
    adding.wait().succeeded();
    rig.db.sql("INSERT INTO u VALUES (4)");
    rig.start();
    let rows: Vec<_> = rig.changes().into_iter().filter(|line| line != "TABLE u id v").collect();
    assert_eq!(rows, ["INSERT u id=4 v=NULL"]);
}

#[test]
fn a_writer_can_truncate_the_table_that_a_rule_is_waiting_for() {
    let rig = Rig::new(&[TABLE_T, TABLE_U], &["--table", "public.t"]);
    let writer = transaction(&rig, "INSERT INTO u VALUES (1)");
    let mut adding = Process::spawn(&mut rig.server.command(&["rule", "add", "c", "--table", "public.u"]));
    rig.db.wait_for("SELECT count(*) FROM tailrace.settling", "1");
    writer.sql("TRUNCATE u; COMMIT");
    adding.wait().succeeded();
    rig.lcrs();
    assert_eq!(rig.changes_from(&["INSERT INTO u VALUES (2)"]), ["INSERT u id=2 v=NULL"]);
}

#[test]
fn a_table_that_finds_no_free_lane_is_published_later_with_a_notice() {
    let rig = Rig::new(&[], PUBLIC);
    let create = |number| transaction(&rig, &format!("CREATE TABLE t{number} (id int PRIMARY KEY)"));
    let _holders: Vec<_> = (0..LANES).map(create).collect();
    transaction(&rig, "CREATE TABLE late (id int PRIMARY KEY); INSERT INTO late VALUES (1)").sql("COMMIT");
    let mut changes = Vec::new();
    wait_until("a notice", || {
        changes.extend(rig.changes());
        changes.len() > 1
    });
    assert_eq!(changes, ["TABLE late id", "TABLE_REWRITTEN late"]);
    assert_eq!(rig.changes_from(&["DELETE FROM late"]), ["DELETE late id=1"]);
}

#[test]
fn renaming_a_schema_into_the_rules_locks_none_of_its_tables() {
    let setup = [
        "CREATE SCHEMA staging",
        "CREATE TABLE staging.a (id int PRIMARY KEY)",
        "CREATE TABLE staging.b (id int PRIMARY KEY)",
    ];
    let rig = Rig::new(&setup, &["--schema", "live"]);
    let locking = transaction(&rig, "LOCK TABLE staging.a");
    let renaming = transaction(&rig, "ALTER SCHEMA staging RENAME TO live");
    locking.sql("INSERT INTO staging.b VALUES (1); ANALYZE staging.b; COMMIT");
    renaming.sql("COMMIT");
    rig.db.wait_for("SELECT count(*), (SELECT count(*) FROM tailrace.settling) FROM pg_publication_tables WHERE schemaname = 'live'", "2|0");
    assert!(rig.changes().contains(&"TABLE_REWRITTEN b".to_owned()));
    assert_eq!(rig.changes_from(&["DELETE FROM live.b"]), ["DELETE b id=1"]);
}

#[test]
fn dropping_a_capture_gives_way_to_ddl_and_leaves_nothing() {
    let rig = Rig::new(&[TABLE_T, TABLE_U], PUBLIC);
    let application = transaction(&rig, "CREATE TABLE x (id int PRIMARY KEY); DROP TABLE u");
    let mut dropping = Process::spawn(&mut rig.server.command(&["capture", "drop", "c"]));
    rig.db.wait_for("SELECT count(*) FROM pg_publication", "6");
    application.each(&["CREATE TABLE y (id int)", "ALTER TABLE t DROP CONSTRAINT t_pkey", "UPDATE t SET v = 'a'"]);
    let older = transaction(&rig, "SELECT 1");
    application.sql("COMMIT");
    rig.db.wait_for("SELECT count(*) FROM pg_event_trigger", "0");
    older.sql("ALTER TABLE t ADD PRIMARY KEY (id); DROP TABLE y; COMMIT");
    dropping.wait().succeeded();
    assert_eq!(rig.db.sql("SELECT count(*), to_regnamespace('tailrace') FROM pg_publication"), ["0|NULL"]);
}

#[test]
fn what_an_interrupted_drop_leaves_does_not_block_the_next_capture() {
    let rig = Rig::on(Cluster::start(), "postgres");
    rig.db.each(&[
        "CREATE ROLE cdc",
        TABLE_T,
        include_str!("../../fixtures/postgres-setup-0.1.0.sql"),
        "DROP EVENT TRIGGER tailrace_start, tailrace_rewrite, tailrace_drop, tailrace_end",
    ]);
    rig.capture(&rig.cluster.url(), &[], PUBLIC);
    assert_eq!(rig.changes_from(&["ALTER TABLE t DROP v"]), ["TABLE t id"]);
}

#[test]
fn the_log_of_a_script_grows_with_its_length() {
    let rig = Rig::new(&[TABLE_T, "CREATE TABLE whole (id int PRIMARY KEY) PARTITION BY LIST (id)"], PUBLIC);
    let log_bytes = |numbers: std::ops::Range<u32>| {
        let statements = "ALTER TABLE t ALTER v SET DEFAULT '#'; CREATE TABLE p# (id int NOT NULL); \
            ALTER TABLE whole ATTACH PARTITION p# FOR VALUES IN (#);";
        let before = rig.scn();
        rig.db.sql(&numbers.map(|number| statements.replace('#', &number.to_string())).collect::<String>());
        rig.scn() - before
    };
    let short = log_bytes(0..40);
    let long = log_bytes(40..200);
    assert!(long < 5 * short, "{short} bytes for 40, and {long} for 160");
    rig.lcrs();
    assert_eq!(
        rig.changes_from(&["ALTER TABLE whole ADD v int", "INSERT INTO p199 VALUES (199, 1)"]),
        ["TABLE whole id v", "INSERT whole id=199 v=1"]
    );
}
