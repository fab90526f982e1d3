//! DDL LCRs, definitions and the dictionary.

use serde_json::json;

use super::{
    cluster::Cluster,
    rig::{PUBLIC, Rig, TABLE_T, lines, text},
};

const WITH_DDL: &[&str] = &["--schema", "public", "--ddl"];

#[test]
fn each_statement_comes_in_order_with_the_new_definition() {
    let rig = Rig::new(&[], WITH_DDL);
    // Read late, so that only the log can tell what each row's table was like.
    rig.stop();
    let statements = [
        "CREATE TABLE item (id int PRIMARY KEY)",
        "INSERT INTO item VALUES (1)",
        "ALTER TABLE item ADD COLUMN state text NOT NULL DEFAULT 'new'",
        "ALTER TABLE item ADD COLUMN r float8 DEFAULT random()",
        "ALTER TABLE item DROP r",
        "ALTER TABLE item ALTER id TYPE bigint",
        "INSERT INTO item VALUES (2)",
        "ALTER TABLE item RENAME TO thing",
        "TRUNCATE thing",
        "DROP TABLE thing",
    ];
    rig.db.each(&statements);
    rig.start();
    let lcrs = rig.lcrs();
    let ddl = |number: usize| format!("DDL {}", statements[number]);
    #[rustfmt::skip]
    assert_eq!(lines(&lcrs), [
        &ddl(0), "TABLE item id", "INSERT item id=1",
        &ddl(2), "TABLE item id state",
        &ddl(3), "TABLE item id state r", "TABLE_REWRITTEN item",
        &ddl(4), "TABLE item id state",
        &ddl(5), "TABLE item id state", "INSERT item id=2 state=new",
        &ddl(7), "TABLE_RENAMED item", "TABLE thing id state",
        "DDL TRUNCATE TABLE ONLY \"public\".\"thing\"", "TABLE_TRUNCATED thing",
        &ddl(9), "TABLE_DROPPED thing",
    ]);
    let added = lcrs.iter().find(|lcr| lcr["table"]["columns"][1].is_object()).unwrap();
    let state = &added["table"]["columns"][1];
    assert_eq!((&state["columnId"], &state["addedDefault"]), (&json!(2), &json!({"name": "state", "text": "new"})));

    let then = ["dictionary", "tables", "c", "--table", "public.item", "--scn", text(&added["commitScn"]), "--json"];
    let then = rig.server.cli(&then).stdout;
    assert!(then.contains("\"state\"") && !then.contains("\"r\""), "{then}");
}

#[test]
fn a_ddl_lcr_says_who_did_what_to_which_table() {
    let setup = [
        "CREATE ROLE app LOGIN",
        "CREATE SCHEMA app AUTHORIZATION app",
        "CREATE TABLE app.t (id int PRIMARY KEY)",
        "ALTER TABLE app.t OWNER TO app",
    ];
    let rig = Rig::new(&setup, &["--table", "app.t", "--ddl"]);
    let statements =
        ["CREATE INDEX i ON t (id)", "CREATE TABLE apart (a int)", "GRANT SELECT ON t TO PUBLIC", "DROP INDEX i"];
    rig.cluster.session_for("app", "postgres").each(&statements);
    let expected = |command, name, kind, number: usize| {
        json!({"commandType": command, "objectOwner": "app", "objectName": name, "objectType": kind, "ddlText": statements[number],
            "logonUser": "app", "currentSchema": "app", "baseTableOwner": "app", "baseTableName": "t"})
    };
    let sent: Vec<_> = rig.lcrs().iter().filter_map(|lcr| lcr.get("ddl").cloned()).collect();
    assert_eq!(
        sent,
        [
            expected("CREATE INDEX", "i", "INDEX", 0),
            expected("GRANT", "t", "TABLE", 2),
            expected("DROP INDEX", "i", "INDEX", 3)
        ]
    );
}

#[test]
fn a_ddl_lcr_has_its_own_statement_and_no_secret() {
    let rig = Rig::new(&[TABLE_T], &["--global", "--ddl-only"]);
    let long_comment = format!("/* {} */", "x".repeat(10_000));
    let changes = rig.changes_from(&[
        &format!("INSERT INTO t VALUES (1, 'private'); ALTER TABLE t ADD a int; {long_comment} ALTER TABLE t ADD b int; COMMIT; ALTER TABLE t ADD c int"),
        "DO $$ BEGIN EXECUTE 'ALTER TABLE t DROP ' || 'a'; END $$",
        "CREATE TEMP TABLE scratch (a int); CREATE INDEX ON scratch (a); DROP TABLE scratch",
        "SET session_replication_role = replica; SET standard_conforming_strings = off",
        "CREATE FOREIGN DATA WRAPPER w; CREATE SERVER s FOREIGN DATA WRAPPER w",
        "CREATE USER MAPPING FOR PUBLIC SERVER s OPTIONS (user 'u', password 'hunter2')",
        "TRUNCATE t",
    ]);
    let expected = [
        "ALTER TABLE t ADD a int",
        "ALTER TABLE t ADD b int",
        "ALTER TABLE t ADD c int",
        "ALTER TABLE t DROP a",
        "CREATE FOREIGN DATA WRAPPER w",
        "CREATE SERVER s FOREIGN DATA WRAPPER w",
        "CREATE USER MAPPING FOR PUBLIC SERVER s OPTIONS (user 'u', password '********')",
        "TRUNCATE TABLE ONLY \"public\".\"t\"",
    ];
    assert_eq!(changes, expected.map(|statement| format!("DDL {statement}")));
}

#[test]
fn create_table_as_comes_before_its_rows_at_positions_that_no_rule_moves() {
    let rig = Rig::new(&[], WITH_DDL);
    rig.server.cli(&["rule", "add", "narrow", "--source", "c", "--table", "public.made", "--condition", "id = 2"]);
    rig.server.cli(&["capture", "start", "narrow"]);
    let create = "CREATE TABLE made AS SELECT generate_series(1, 2) AS id";
    rig.db.sql(&format!("{create}; ALTER TABLE made ADD PRIMARY KEY (id); DELETE FROM made WHERE id = 1"));
    let lcrs = rig.lcrs();
    #[rustfmt::skip]
    assert_eq!(lines(&lcrs), [
        &format!("DDL {create}"), "TABLE made id", "INSERT made id=1", "INSERT made id=2",
        "DDL ALTER TABLE made ADD PRIMARY KEY (id)", "TABLE made id", "DELETE made id=1",
    ]);
    let row = crate::support::wait_for("the other capture's row", || {
        let read = rig.server.cli(&["subscribe", "narrow", "--subscriber", "s", "--idle-exit", "50ms"]).json_values();
        read.into_iter().find(|lcr| lcr.get("row").is_some())
    });
    assert_eq!(row, lcrs[3]);
}

#[test]
fn definitions_follow_ddl_on_other_objects() {
    let setup = [
        "CREATE TYPE mood AS ENUM ('sad')",
        "CREATE TABLE parent (id int PRIMARY KEY)",
        "CREATE TABLE child (m mood, PRIMARY KEY (id)) INHERITS (parent)",
        "INSERT INTO child VALUES (1, 'sad')",
        "CREATE SCHEMA staging",
        "CREATE TABLE staging.fresh (id int PRIMARY KEY); INSERT INTO staging.fresh VALUES (1)",
    ];
    let rig = Rig::new(&setup, PUBLIC);
    let changes = rig.changes_from(&[
        "ALTER TABLE parent ADD tags int[] DEFAULT '{1,2}'",
        "ALTER TYPE mood RENAME VALUE 'sad' TO 'blue'",
        "DROP TYPE mood CASCADE",
        "ALTER TABLE staging.fresh SET SCHEMA public; INSERT INTO fresh VALUES (2)",
        "ALTER SCHEMA public RENAME TO old; INSERT INTO old.fresh VALUES (3)",
    ]);
    #[rustfmt::skip]
    assert_eq!(changes, [
        "TABLE parent id tags", "TABLE child id m tags",
        "TABLE_REWRITTEN child",
        "TABLE child id tags",
        "TABLE fresh id", "TABLE_REWRITTEN fresh", "INSERT fresh id=2",
        "TABLE_RENAMED parent", "TABLE_RENAMED child", "TABLE_RENAMED fresh",
    ]);
}

#[test]
fn an_alter_that_reaches_other_tables_brings_their_definitions() {
    let rig = Rig::on(Cluster::start(), "postgres");
    rig.db.each(&[
        "CREATE SCHEMA apart; CREATE TYPE apart.mood AS ENUM ('sad')",
        "CREATE TABLE apart.a (id int PRIMARY KEY, x int); CREATE VIEW apart.v AS SELECT x FROM apart.a",
        "CREATE TABLE f (id int PRIMARY KEY REFERENCES apart.a, m apart.mood)",
        "CREATE TABLE nest (v apart.v PRIMARY KEY, n int)",
    ]);
    rig.capture(&rig.cluster.url(), &["--keyless-inserts-only"], PUBLIC);
    assert_eq!(rig.changes_from(&["ALTER TABLE apart.a DROP CONSTRAINT a_pkey CASCADE"]), ["TABLE f id m"]);
    // The update would fail if the table stayed in the publication of those with a key.
    let changes = rig.changes_from(&["ALTER TABLE apart.a DROP x CASCADE", "UPDATE nest SET n = 1"]);
    assert_eq!(changes, ["TABLE nest n", "CHANGES_SKIPPED nest"]);
    assert_eq!(rig.changes_from(&["ALTER SCHEMA apart RENAME TO aside"]), ["TABLE f id m"]);
}

#[test]
fn values_that_change_without_row_changes_bring_a_notice() {
    let setup = [
        "CREATE TYPE mood AS ENUM ('sad'); CREATE TYPE inside AS (m mood); CREATE TYPE outside AS (i inside[])",
        "CREATE SCHEMA apart; CREATE DOMAIN apart.d AS int; CREATE TABLE apart.a (x int, y int, z apart.d)",
        "CREATE VIEW apart.v AS SELECT 1 AS x",
        "CREATE TABLE t (id int PRIMARY KEY, n int, g int GENERATED ALWAYS AS (id * 2) STORED)",
        "CREATE TABLE nest (id int PRIMARY KEY, o outside, a apart.a[], v apart.v)",
        "CREATE TABLE parts (id int PRIMARY KEY) PARTITION BY RANGE (id); CREATE TABLE apart.p PARTITION OF parts DEFAULT",
        "INSERT INTO t VALUES (1, 1); INSERT INTO nest VALUES (1); INSERT INTO parts VALUES (1)",
        "CREATE ACCESS METHOD h2 TYPE TABLE HANDLER heap_tableam_handler",
        "CREATE FUNCTION scale() RETURNS void LANGUAGE sql AS 'ALTER TABLE t ALTER n TYPE bigint USING n * 100'",
        "CREATE FUNCTION relabel() RETURNS void LANGUAGE sql AS $$ALTER TYPE mood RENAME VALUE 'sad' TO 'blue'$$",
        "CREATE FUNCTION part() RETURNS void LANGUAGE sql AS 'ALTER TABLE parts DETACH PARTITION apart.p'",
    ];
    let rig = Rig::new(&setup, PUBLIC);
    let version = rig.cluster.major_version();
    let cases = [
        ("ALTER TABLE t ALTER g DROP EXPRESSION", if version < 18 { "t" } else { "" }),
        ("ALTER TABLE t SET ACCESS METHOD heap, ALTER n SET NOT NULL", ""),
        ("SELECT scale()", "t"),
        ("ALTER TABLE t ALTER n SET DEFAULT 0; SELECT scale()", "t"),
        ("DO $$ BEGIN ALTER TABLE t ALTER n TYPE int; END $$", ""),
        ("SELECT relabel()", "nest"),
        ("SELECT part()", "parts"),
        ("ALTER TABLE apart.a DROP x", "nest"),
        ("ALTER TABLE apart.a ADD w int", "nest"),
        ("ALTER TABLE apart.a ADD CHECK (y > 0); ALTER TYPE inside RENAME ATTRIBUTE m TO n", ""),
        ("DROP DOMAIN apart.d CASCADE", "nest"),
        ("ALTER TYPE inside ADD ATTRIBUTE more int", "nest"),
        ("CREATE OR REPLACE VIEW apart.v AS SELECT 1 AS x, 2 AS y", "nest"),
        ("ALTER TABLE t ADD c int DEFAULT 9, SET ACCESS METHOD h2", "t"),
    ];
    for (statement, table) in cases.iter().filter(|(statement, _)| version > 14 || !statement.contains("METHOD")) {
        let changes = rig.changes_from(&[statement]);
        let rewritten: Vec<_> = changes.iter().filter_map(|line| line.strip_prefix("TABLE_REWRITTEN ")).collect();
        assert_eq!(rewritten.join(" "), *table, "{statement}");
    }
}

#[test]
fn a_new_expression_for_a_captured_generated_column_brings_a_notice() {
    let table = "CREATE TABLE t (id int PRIMARY KEY, g int GENERATED ALWAYS AS (id * 2) STORED)";
    let rig = Rig::new(&[table, "INSERT INTO t VALUES (1)"], PUBLIC);
    if rig.cluster.major_version() < 18 {
        return eprintln!("skipped: generated columns are captured from PostgreSQL 18 on");
    }
    assert_eq!(rig.changes_from(&["ALTER TABLE t ALTER g SET EXPRESSION AS (id * 3)"]), ["TABLE_REWRITTEN t"]);
}

#[test]
fn no_kind_of_ddl_fails_or_stops_the_capture() {
    run_every_kind_of_ddl("read committed");
}

#[test]
fn no_kind_of_ddl_fails_or_stops_the_capture_when_serializable() {
    run_every_kind_of_ddl("serializable");
}

fn run_every_kind_of_ddl(isolation: &str) {
    let rig = Rig::new(&[], &["--global", "--ddl"]);
    rig.db.sql(&format!("SET default_transaction_isolation = '{isolation}'"));
    let statements: Vec<_> =
        include_str!("every_kind_of_ddl.sql").lines().map(|line| line.trim_end_matches(';')).collect();
    let changes = rig.changes_from(&statements);
    let is_exempt = |statement: &str| {
        statement.contains("EXISTS") || statement.starts_with("REINDEX") || statement.starts_with("VACUUM")
    };
    let sent = changes.iter().filter_map(|line| line.strip_prefix("DDL ")).filter(|text| !is_exempt(text));
    assert_eq!(
        sent.collect::<Vec<_>>(),
        statements.iter().copied().filter(|text| !is_exempt(text)).collect::<Vec<_>>()
    );
    assert!(changes.contains(&"TABLE typed x y".to_owned()) && changes.contains(&"TABLE apart id".to_owned()));
}

#[test]
fn a_schema_that_is_renamed_is_judged_by_both_names() {
    let rig = Rig::new(&["CREATE SCHEMA app"], &["--schema", "app", "--ddl"]);
    let statements =
        ["ALTER SCHEMA App RENAME TO away", "ALTER SCHEMA away RENAME TO far", "ALTER SCHEMA far RENAME TO app"];
    assert_eq!(rig.changes_from(&statements), [0, 2].map(|number| format!("DDL {}", statements[number])));
}
