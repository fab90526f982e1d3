//! DDL that commits while other DDL on the same table is open, because PostgreSQL has no lock between the two.

use serde_json::Value;

use super::rig::{Rig, lines, text};

const SETUP: &[&str] =
    &["CREATE SCHEMA s; CREATE TYPE mood AS ENUM ('sad')", "CREATE TABLE s.t (id int PRIMARY KEY, m mood)"];

/// A capture of schema `s`, which is renamed to `r`.
fn rig() -> Rig {
    let rig = Rig::new(SETUP, &["--schema", "s"]);
    rig.add_rule(&["--schema", "r"]).succeeded();
    rig.lcrs();
    rig
}

/// Runs `fast` while the transaction of `slow` is open.
fn overtake(rig: &Rig, slow: &str, fast: &str) {
    let session = rig.cluster.session();
    session.each(&["BEGIN", slow]);
    rig.db.sql(fast);
    // What the decoder has learnt from the first commit has to outlast it.
    rig.catch_up();
    rig.stop();
    rig.start();
    session.sql("COMMIT");
}

fn tables_of_rows(lcrs: &[Value]) -> Vec<String> {
    let rows = lcrs.iter().filter_map(|lcr| lcr.get("row"));
    rows.map(|row| format!("{}.{}", text(&row["objectOwner"]), text(&row["objectName"]))).collect()
}

#[test]
fn ddl_on_a_table_does_not_undo_the_rename_of_its_schema() {
    let rig = rig();
    let slow = "ALTER TABLE s.t ADD a int; CREATE TABLE s.u (id int PRIMARY KEY, g int GENERATED ALWAYS AS (1) STORED)";
    overtake(&rig, slow, "ALTER SCHEMA s RENAME TO r; CREATE SCHEMA s; CREATE TABLE s.t (id int PRIMARY KEY)");
    rig.db.sql("INSERT INTO r.t VALUES (1); INSERT INTO r.u VALUES (1); INSERT INTO s.t VALUES (1)");
    assert_eq!(tables_of_rows(&rig.lcrs()), ["r.t", "r.u", "s.t"]);
}

#[test]
fn the_rename_of_a_schema_does_not_undo_ddl_on_its_tables() {
    let rig = rig();
    let fast = "ALTER TABLE s.t ADD a int; ALTER TABLE s.t RENAME TO v; CREATE TABLE s.u (id int PRIMARY KEY)";
    overtake(&rig, "ALTER SCHEMA s RENAME TO r", fast);
    rig.db.sql("INSERT INTO r.v VALUES (1); INSERT INTO r.u VALUES (1)");
    let lcrs = rig.lcrs();
    assert_eq!(tables_of_rows(&lcrs), ["r.v", "r.u"]);
    let lines = lines(&lcrs);
    assert!(!lines.iter().any(|line| line.starts_with("TABLE_REWRITTEN")), "{lines:?}");
}

#[test]
fn altering_a_type_does_not_undo_ddl_on_the_tables_that_use_it() {
    let rig = rig();
    overtake(&rig, "ALTER TYPE mood RENAME TO humor", "ALTER TABLE s.t RENAME TO v");
    rig.db.sql("INSERT INTO s.v VALUES (1, 'sad')");
    let lcrs = rig.lcrs();
    assert_eq!(tables_of_rows(&lcrs), ["s.v"]);
    let row = lcrs.iter().find_map(|lcr| lcr.get("row")).unwrap();
    assert_eq!(row["newValues"][1]["typed"]["typeName"], "public.humor");
}
