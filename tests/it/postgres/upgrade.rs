//! Upgrades of schema `tailrace`, and of PostgreSQL under it.

use super::{
    cluster::Cluster,
    rig::{PUBLIC, Rig, TABLE_T},
};
use crate::support::{run, tailrace, wait_until};

/// What `tailrace postgres-setup --user cdc` of release 0.1.0 printed.
const RELEASED_SETUP: &str = include_str!("../../fixtures/postgres-setup-0.1.0.sql");
const POOL_IS_OPEN: &str = "SELECT is_open, to_regclass('tailrace.relations') FROM tailrace.pools";
/// PostgreSQL 18 refuses its updates while a publication from an older version lists it.
const GENERATED: &str = "CREATE TABLE g (a int, b int GENERATED ALWAYS AS (a * 2) STORED); \
    ALTER TABLE g REPLICA IDENTITY FULL; INSERT INTO g VALUES (1)";

/// A running capture on the released schema, whose user cannot upgrade it.
fn on_released_schema(version: u32) -> Rig {
    let rig = Rig::on(Cluster::start_version(version, &[]), "postgres");
    rig.db.each(&["CREATE ROLE cdc LOGIN", TABLE_T, RELEASED_SETUP]);
    rig.capture(&rig.cluster.url_for("cdc", "postgres"), &[], &["--global", "--ddl"]);
    rig
}

fn rows(rig: &Rig) -> Vec<String> {
    rig.changes()
        .into_iter()
        .filter(|line| !line.starts_with("DDL CREATE TABLE") && !line.starts_with("TABLE "))
        .collect()
}

fn assert_tables_are_created_side_by_side(rig: &Rig) {
    let open = rig.cluster.session();
    open.sql("BEGIN; CREATE TABLE a (id int PRIMARY KEY); INSERT INTO a VALUES (1)");
    rig.db.sql("SET statement_timeout = '20s'; CREATE TABLE b (id int PRIMARY KEY); INSERT INTO b VALUES (1)");
    open.sql("COMMIT");
    assert_eq!(rows(rig), ["INSERT b id=1", "INSERT a id=1"]);
}

#[test]
fn the_released_schema_is_upgraded_under_a_running_capture() {
    for version in [15, 18] {
        let rig = on_released_schema(version);
        wait_until("a warning", || rig.status()["progress"]["warnings"].to_string().contains("postgres-setup"));
        assert!(rig.server.try_cli(&["check", "c"]).stdout.contains("postgres-setup"));

        // Its changes are older than the new publications, and it holds what the old triggers lock.
        let older = rig.cluster.session();
        older.sql("BEGIN; INSERT INTO t VALUES (1); CREATE TABLE before (id int PRIMARY KEY)");
        rig.db.sql("SET statement_timeout = '20s'");
        rig.db.sql(&run(tailrace().args(["postgres-setup", "--user", "cdc"])).succeeded().stdout);
        rig.db.sql("INSERT INTO t VALUES (2)");
        rig.db.wait_for("SELECT horizon IS NOT NULL FROM tailrace.pools", "t");
        older.sql("CREATE TABLE during (id int PRIMARY KEY); INSERT INTO during VALUES (3); COMMIT");
        rig.db.wait_for(POOL_IS_OPEN, "t|NULL");
        assert_eq!(rows(&rig), ["INSERT t id=2 v=NULL", "INSERT t id=1 v=NULL", "INSERT during id=3"]);
        assert_tables_are_created_side_by_side(&rig);
        wait_until("no warning", || rig.status()["progress"]["warnings"].is_null());
    }
}

#[test]
fn a_superuser_upgrades_the_released_schema_with_a_backlog_in_the_slot() {
    let rig = on_released_schema(15);
    rig.stop();
    rig.db.each(&["INSERT INTO t VALUES (1)", "CREATE TABLE u (id int PRIMARY KEY)", "INSERT INTO u VALUES (2)"]);
    rig.db.sql("ALTER ROLE cdc SUPERUSER");
    rig.start();
    rig.db.wait_for(POOL_IS_OPEN, "t|NULL");
    assert_eq!(rows(&rig), ["INSERT t id=1 v=NULL", "INSERT u id=2"]);
    assert_tables_are_created_side_by_side(&rig);

    rig.server.cli(&["capture", "drop", "c"]);
    assert_eq!(rig.db.sql("SELECT count(*), to_regnamespace('tailrace') FROM pg_publication"), ["0|NULL"]);
}

#[test]
fn the_schema_of_release_0_2_0_is_captured_from() {
    let rig = Rig::on(Cluster::start(), "postgres");
    rig.db.each(&["CREATE ROLE cdc LOGIN", TABLE_T, include_str!("../../fixtures/postgres-setup-0.2.0.sql")]);
    rig.capture(&rig.cluster.url_for("cdc", "postgres"), &[], &["--global", "--ddl"]);
    assert_tables_are_created_side_by_side(&rig);
}

#[test]
fn a_capture_on_the_released_schema_can_be_dropped() {
    let rig = on_released_schema(15);
    rig.server.cli(&["capture", "drop", "c"]);
    assert_eq!(
        rig.db.sql("SELECT pubname FROM pg_publication UNION SELECT slot_name FROM pg_replication_slots"),
        [""; 0]
    );
}

#[test]
fn pg_upgrade_passes_and_the_old_publications_are_dropped() {
    let mut rig = Rig::on(Cluster::start_version(15, &[]), "postgres");
    rig.db.each(&[TABLE_T, GENERATED]);
    rig.capture(&rig.cluster.url(), &[], PUBLIC);
    rig.cluster.upgrade_to(18);
    rig.db = rig.cluster.session();
    assert_eq!(rig.abort_reason(), "DATABASE_CHANGED");
    rig.db.each(&[
        "UPDATE g SET a = 2",
        "ALTER TABLE t DROP CONSTRAINT t_pkey",
        "DELETE FROM t",
        "ALTER TABLE t ADD PRIMARY KEY (id)",
    ]);
    assert_eq!(rig.db.sql("SELECT count(*) FROM pg_publication"), ["0"]);

    rig.server.cli(&["capture", "drop", "c", "--force"]);
    rig.server.cli(&["capture", "create", "c", "--source", "upgraded", "--postgres", &rig.cluster.url()]);
    rig.add_rule(PUBLIC).succeeded();
    rig.start();
    rig.lcrs();
    assert_eq!(rig.changes_from(&["DELETE FROM g"]), ["DELETE g a=2 b=4"]);
}

#[test]
fn a_restored_dump_makes_no_statement_fail() {
    let rig = Rig::on(Cluster::start_version(15, &[]), "postgres");
    rig.db.each(&[TABLE_T, GENERATED]);
    rig.capture(&rig.cluster.url(), &[], PUBLIC);
    let restored = Cluster::start_version(18, &[]);
    let restore = |database: &str, flags: &[&str]| {
        let file = rig.server.dir().join("dump");
        run(restored.program("pg_dump").args(["-Fc", "-d", &rig.cluster.url(), "-f"]).arg(&file).args(flags))
            .succeeded();
        restored.sql(&format!("CREATE DATABASE {database}"));
        run(restored.program("pg_restore").args(["--exit-on-error", "-d", database]).arg(&file)).succeeded();
        restored.session_for("postgres", database)
    };

    let whole = restore("whole", &[]);
    assert_eq!(whole.sql("SELECT count(*) FROM pg_publication"), ["0"]);
    whole.sql("UPDATE g SET a = 2");
    // Nothing runs at the end of this restore, so the publications stay until they are in the way.
    let empty = restore("empty", &["--schema-only"]);
    empty.each(&["ALTER TABLE t DROP CONSTRAINT t_pkey", "UPDATE t SET v = 'a'", "ALTER TABLE g SET UNLOGGED"]);
}

#[test]
fn the_schema_is_not_upgraded_unasked_under_a_publication_of_all_tables() {
    let rig = on_released_schema(15);
    rig.stop();
    rig.db.each(&["CREATE PUBLICATION own FOR ALL TABLES", "ALTER ROLE cdc SUPERUSER"]);
    rig.start();
    assert!(rig.changes_from(&["INSERT INTO t VALUES (1)"]).contains(&"INSERT t id=1 v=NULL".to_owned()));
    assert_eq!(rig.db.sql("SELECT tailrace.format_version()"), ["1"]);
}
