//! Publications follow the rules without ever failing the application's statements, and without silent loss.

use super::{
    cluster::Cluster,
    rig::{PUBLIC, Rig, TABLE_T},
};
use crate::support::{Process, wait_until};

const PUBLISHED: &str =
    "SELECT string_agg(tablename, ' ' ORDER BY tablename) FROM pg_publication_tables WHERE schemaname = 'public'";

#[test]
fn a_keyless_table_is_refused_unless_its_inserts_will_do() {
    let setup = [TABLE_T, "CREATE TABLE nokey (a int)", "CREATE TABLE deferred (a int PRIMARY KEY DEFERRABLE)"];
    let rig = Rig::new(&setup, &["--table", "public.t"]);
    rig.add_rule(&["--table", "public.nokey"]).failed_with("REPLICA IDENTITY FULL");
    rig.add_rule(&["--table", "public.deferred"]).failed_with("deferrable").failed_with("keyless_inserts_only");
    assert_eq!(rig.db.sql(PUBLISHED), ["t"]);

    rig.server.cli(&["capture", "alter", "c", "--keyless-inserts-only"]);
    assert!(
        rig.add_rule(&[PUBLIC, &["--json"]].concat())
            .succeeded()
            .stdout
            .contains("updates and deletes are not captured")
    );
    rig.lcrs();
    let changes = rig.changes_from(&[
        "INSERT INTO nokey VALUES (1), (1)",
        "UPDATE nokey SET a = 2",
        "DELETE FROM nokey",
        "UPDATE deferred SET a = 1",
    ]);
    assert_eq!(changes, ["CHANGES_SKIPPED nokey", "INSERT nokey a=1", "INSERT nokey a=1"]);
    assert!(
        rig.server.try_cli(&["check", "c"]).stdout.contains("ALTER TABLE \"public\".\"nokey\" REPLICA IDENTITY FULL")
    );
}

#[test]
fn a_table_made_without_a_key_is_followed_until_a_change_is_missed() {
    let rig = Rig::new(&[], PUBLIC);
    let changes = rig.changes_from(&[
        "CREATE TABLE late (a int)",
        "ALTER TABLE late ADD PRIMARY KEY (a)",
        "INSERT INTO late VALUES (1)",
        "DELETE FROM late",
    ]);
    assert_eq!(changes, ["TABLE late a", "TABLE late a", "INSERT late a=1", "DELETE late a=1"]);

    let changes = rig.changes_from(&["CREATE TABLE nokey (a int)", "INSERT INTO nokey VALUES (1)"]);
    assert_eq!(changes, ["TABLE nokey a", "CHANGES_SKIPPED nokey", "INSERT nokey a=1"]);
    wait_until("a warning", || rig.status()["progress"]["warnings"].to_string().contains("public.nokey"));
    rig.cluster.sql("UPDATE nokey SET a = 2");
    assert_eq!(rig.abort_reason(), "KEYLESS_TABLE");
}

#[test]
fn a_key_that_comes_after_rows_brings_a_notice_whatever_the_statistics_say() {
    let rig = Rig::new(&[], PUBLIC);
    // As if the session had yet to report them.
    rig.db.each(&["SET track_counts = off", "CREATE TABLE late (a int)", "INSERT INTO late VALUES (1), (2)"]);
    rig.lcrs();
    let changes = rig.changes_from(&["DELETE FROM late WHERE a = 1", "ALTER TABLE late ADD PRIMARY KEY (a)"]);
    assert_eq!(changes, ["TABLE late a", "TABLE_REWRITTEN late"]);
}

#[test]
fn dropping_a_key_stops_the_capture_and_not_the_application() {
    let rig = Rig::new(
        &[
            TABLE_T,
            "CREATE TABLE u (a int NOT NULL); CREATE UNIQUE INDEX i ON u (a); ALTER TABLE u REPLICA IDENTITY USING INDEX i",
        ],
        PUBLIC,
    );
    let swapped = rig.changes_from(&[
        "ALTER TABLE t DROP CONSTRAINT t_pkey; ALTER TABLE t ADD PRIMARY KEY (id); INSERT INTO t VALUES (1)",
    ]);
    assert_eq!(swapped, ["TABLE t id v", "TABLE t id v", "INSERT t id=1 v=NULL"]);

    rig.db.each(&[
        "UPDATE t SET v = 'a'",
        "ALTER TABLE t DROP CONSTRAINT t_pkey",
        "UPDATE t SET v = 'b'",
        "INSERT INTO t VALUES (2)",
    ]);
    rig.db.each(&["DROP INDEX i", "DELETE FROM u"]);
    assert_eq!(rig.abort_reason(), "KEYLESS_TABLE");
    assert_eq!(rig.changes_before_abort(), ["UPDATE t id=1 -> id=1 v=a"]);
    rig.go_on("--keyless-inserts-only");
    assert_eq!(
        rig.changes(),
        ["TABLE t id v", "CHANGES_SKIPPED t", "INSERT t id=2 v=NULL", "TABLE u a", "CHANGES_SKIPPED u"]
    );
}

#[test]
fn set_unlogged_works_and_is_reported() {
    let rig = Rig::new(&[TABLE_T], PUBLIC);
    assert_eq!(rig.changes_from(&["CREATE UNLOGGED TABLE n (a int PRIMARY KEY)"]), ["TABLE n a", "UNLOGGED_CHANGES n"]);
    rig.db
        .each(&["alter table if exists only public . \"t\" /* for speed */ set\nunlogged", "INSERT INTO t VALUES (1)"]);
    assert_eq!(rig.abort_reason(), "UNLOGGED_TABLE");
    rig.go_on("--skip-unsupported");
    let changes = rig.changes_from(&["ALTER TABLE t SET LOGGED", "DELETE FROM t"]);
    assert_eq!(changes, ["TABLE t id v", "UNLOGGED_CHANGES t", "TABLE t id v", "TABLE_REWRITTEN t", "DELETE t id=1"]);
}

#[test]
fn adding_a_table_waits_out_its_writers_and_removing_it_withdraws_it() {
    let rig = Rig::new(&[TABLE_T, "CREATE TABLE u (id int PRIMARY KEY)"], &["--table", "public.t"]);
    let writer = rig.cluster.session();
    writer.sql("BEGIN; INSERT INTO u VALUES (1)");
    let mut adding =
        Process::spawn(&mut rig.server.command(&["rule", "add", "c", "--table", "public.u", "--name", "u"]));
    rig.db.wait_for("SELECT count(*) FROM tailrace.settling", "1");
    // Other writers get past it meanwhile.
    rig.db.sql("INSERT INTO u VALUES (2)");
    assert!(adding.is_running());
    writer.sql("INSERT INTO u VALUES (3); COMMIT");
    adding.wait().succeeded();
    assert_eq!(rig.changes(), ["TABLE u id"]);
    assert_eq!(rig.changes_from(&["INSERT INTO u VALUES (4)"]), ["INSERT u id=4"]);

    rig.server.cli(&["rule", "remove", "c", "u"]);
    rig.db.wait_for(PUBLISHED, "t");
    assert_eq!(rig.changes_from(&["INSERT INTO u VALUES (5)", "INSERT INTO t VALUES (1)"]), ["INSERT t id=1 v=NULL"]);
}

#[test]
fn a_table_that_no_trigger_saw_is_found_and_reported() {
    let rig = Rig::new(&[], PUBLIC);
    rig.db.sql("EXPLAIN ANALYZE CREATE TABLE unseen AS SELECT 1 AS a");
    rig.db.wait_for(PUBLISHED, "unseen");
    assert_eq!(rig.changes()[..2], ["TABLE unseen a", "TABLE_REWRITTEN unseen"]);
}

#[test]
fn tampering_with_a_publication_or_a_trigger_aborts() {
    let rig = Rig::new(&[TABLE_T], PUBLIC);
    rig.stop();
    let alter = |action| format!("ALTER PUBLICATION {}_all {action} TABLE t", rig.slot());
    rig.db.each(&[
        "INSERT INTO t VALUES (1)",
        &alter("DROP"),
        "INSERT INTO t VALUES (2)",
        &alter("ADD"),
        "INSERT INTO t VALUES (3)",
    ]);
    rig.start();
    assert_eq!(rig.abort_reason(), "SETUP_CHANGED");
    assert_eq!(rig.changes_before_abort(), ["INSERT t id=1 v=NULL"]);
    rig.go_on("--skip-unsupported");
    assert_eq!(rig.changes(), ["CHANGES_SKIPPED", "CHANGES_SKIPPED", "INSERT t id=3 v=NULL"]);

    rig.server.cli(&["capture", "alter", "c", "--skip-unsupported=false"]);
    rig.db.sql("ALTER EVENT TRIGGER tailrace_end DISABLE; ALTER TABLE t ADD w int; ALTER EVENT TRIGGER tailrace_end ENABLE ALWAYS");
    assert_eq!(rig.abort_reason(), "SETUP_CHANGED");
    rig.db.sql("INSERT INTO t VALUES (4)");
    rig.go_on("--skip-unsupported");
    assert_eq!(rig.changes()[..3], ["TABLE t id v w", "TABLE_REWRITTEN t", "INSERT t id=4 v=NULL w=NULL"]);

    rig.db.sql(&format!("ALTER PUBLICATION {}_all SET (publish = 'insert')", rig.slot()));
    assert_eq!(rig.abort_reason(), "SETUP_CHANGED");
}

#[test]
fn turning_event_triggers_off_aborts() {
    let rig = Rig::new(&[TABLE_T], PUBLIC);
    if rig.cluster.major_version() < 17 {
        return eprintln!("skipped: the setting came with PostgreSQL 17");
    }
    rig.db.each(&["ALTER SYSTEM SET event_triggers = off", "SELECT pg_reload_conf()"]);
    assert_eq!(rig.abort_reason(), "SETUP_CHANGED");
    assert!(rig.status()["error"].to_string().contains("event_triggers is off"));
}

#[test]
fn keyless_tables_are_captured_in_full_when_they_may_be_given_an_identity() {
    let rig = Rig::on(Cluster::start(), "postgres");
    rig.db.each(&[TABLE_T, "CREATE TABLE old (a int)", "CREATE SCHEMA apart", "INSERT INTO old VALUES (1)"]);
    rig.capture(&rig.cluster.url(), &["--keyless-full-identity"], &["--schema", "public", "--ddl"]);
    let statements = [
        "UPDATE old SET a = 2",
        "CREATE TABLE made AS SELECT 1 AS a",
        "DELETE FROM made",
        "ALTER TABLE t DROP CONSTRAINT t_pkey",
        "INSERT INTO t VALUES (1, 'a'); UPDATE t SET v = 'b'",
        "CREATE TABLE apart.other (a int)",
    ];
    #[rustfmt::skip]
    assert_eq!(rig.changes_from(&statements), [
        "UPDATE old a=1 -> a=2",
        "DDL CREATE TABLE made AS SELECT 1 AS a", "TABLE made a", "INSERT made a=1", "DELETE made a=1",
        "DDL ALTER TABLE t DROP CONSTRAINT t_pkey", "TABLE t id v",
        "INSERT t id=1 v=a", "UPDATE t id=1 v=a -> id=1 v=b",
    ]);

    rig.server.cli(&["capture", "alter", "c", "--keyless-full-identity=false"]);
    rig.db.sql("CREATE TABLE later (a int)");
    assert_eq!(rig.db.sql("SELECT relname FROM pg_class WHERE relreplident = 'f' ORDER BY 1"), ["made", "old", "t"]);
}

#[test]
fn a_table_with_a_virtual_column_is_not_told_to_set_full_identity() {
    let rig = Rig::on(Cluster::start_version(18, &[]), "postgres");
    rig.db.each(&[
        TABLE_T,
        "CREATE TABLE keyed (id int PRIMARY KEY, g int GENERATED ALWAYS AS (id * 2)); ALTER TABLE keyed REPLICA IDENTITY FULL",
        "CREATE TABLE nokey (a int, g int GENERATED ALWAYS AS (a * 2))",
    ]);
    rig.capture(&rig.cluster.url(), &[], &["--table", "public.t"]);
    for (table, remedy) in [("public.keyed", "\"keyed\" REPLICA IDENTITY DEFAULT"), ("public.nokey", "a primary key")] {
        let refusal = rig.add_rule(&["--table", table]).failed_with("virtual generated column").failed_with(remedy);
        assert!(!refusal.stderr.contains("FULL"), "{}", refusal.stderr);
    }
    rig.db.sql("ALTER TABLE keyed REPLICA IDENTITY DEFAULT");
    rig.add_rule(&["--table", "public.keyed"]).succeeded();

    rig.server.cli(&["capture", "alter", "c", "--keyless-inserts-only"]);
    rig.db.each(&[
        "ALTER TABLE t REPLICA IDENTITY FULL",
        "ALTER TABLE t ADD g int GENERATED ALWAYS AS (id)",
        "DELETE FROM t",
    ]);
    assert!(rig.changes().contains(&"CHANGES_SKIPPED t".to_owned()));
}
