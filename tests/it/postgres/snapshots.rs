//! DDL in transactions above READ COMMITTED, whose snapshots show the triggers an old catalog.

use super::{
    cluster::{Cluster, Session},
    rig::{PUBLIC, Rig, TABLE_T},
};

fn old_snapshot(rig: &Rig) -> Session {
    let session = rig.cluster.session();
    session.sql("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
    session
}

#[test]
fn a_snapshot_older_than_a_rule_or_its_capture_hides_nothing() {
    let rig = Rig::on(Cluster::start(), "postgres");
    rig.db.each(&[TABLE_T, "INSERT INTO t VALUES (1, 'a')", "CREATE TABLE u (id int PRIMARY KEY)"]);
    let before_capture = old_snapshot(&rig);
    rig.capture(&rig.cluster.url(), &[], &["--table", "public.t"]);
    let before_rule = old_snapshot(&rig);
    rig.add_rule(&["--table", "public.u"]).succeeded();
    rig.lcrs();

    before_capture.sql("ALTER TABLE t ALTER v TYPE text USING upper(v); UPDATE t SET id = 2; COMMIT");
    assert_eq!(rig.changes(), ["TABLE_REWRITTEN t", "UPDATE t id=1 -> id=2 v=A"]);
    before_rule.sql("INSERT INTO u VALUES (1); ALTER TABLE u ADD a int; UPDATE u SET a = 2; COMMIT");
    assert_eq!(rig.changes(), ["INSERT u id=1", "TABLE u id a", "UPDATE u id=1 -> id=1 a=2"]);
}

#[test]
fn dropping_a_key_under_a_snapshot_older_than_the_rule_does_not_fail_the_application() {
    let rig = Rig::new(&[TABLE_T, "CREATE TABLE u (id int PRIMARY KEY)"], &["--table", "public.u"]);
    let old = old_snapshot(&rig);
    rig.add_rule(&["--table", "public.t"]).succeeded();
    old.sql("ALTER TABLE t DROP CONSTRAINT t_pkey; UPDATE t SET v = 'a'; COMMIT");
    rig.db.sql("DELETE FROM t");
    assert_eq!(rig.abort_reason(), "KEYLESS_TABLE");
}

#[test]
fn a_table_created_under_a_snapshot_older_than_its_rule_is_found_and_reported() {
    let rig = Rig::new(&[TABLE_T], &["--table", "public.t"]);
    let old = old_snapshot(&rig);
    rig.add_rule(PUBLIC).succeeded();
    rig.lcrs();
    old.sql("CREATE TABLE u (id int PRIMARY KEY); INSERT INTO u VALUES (1); COMMIT");
    rig.db.wait_for("SELECT count(*) FROM pg_publication_tables WHERE tablename = 'u'", "1");
    assert_eq!(rig.changes_from(&["DELETE FROM u"]), ["TABLE u id", "TABLE_REWRITTEN u", "DELETE u id=1"]);
}

#[test]
fn a_snapshot_older_than_other_ddl_gives_a_notice_and_never_a_wrong_definition() {
    let rig = Rig::new(&[TABLE_T, "INSERT INTO t VALUES (0, 'a')"], PUBLIC);
    let overtaken = |other: &str, own: &str| {
        let old = old_snapshot(&rig);
        rig.db.sql(other);
        old.each(&[own, "COMMIT"]);
        rig.changes()
    };
    assert_eq!(
        overtaken("ALTER TABLE t ADD a int", "ALTER TABLE t ADD b int; INSERT INTO t VALUES (1, 'v', 2, 3)"),
        ["TABLE t id v a", "TABLE_REWRITTEN t", "TABLE t id v a b", "TABLE_REWRITTEN t", "INSERT t id=1 v=v a=2 b=3"]
    );
    // No later row shows this one.
    let convert = "ALTER TABLE t ALTER v TYPE text USING upper(v)";
    assert_eq!(overtaken("GRANT SELECT ON t TO PUBLIC", convert), ["TABLE_REWRITTEN t"]);
    let changes = overtaken("ALTER TABLE t RENAME a TO c", "ALTER TABLE t ALTER b SET DEFAULT 1");
    assert_eq!(changes, ["TABLE t id v c b", "TABLE_REWRITTEN t"]);
    assert_eq!(overtaken("BEGIN; ALTER TABLE t DROP c; ROLLBACK", "ALTER TABLE t DROP b"), ["TABLE t id v c"]);
}
