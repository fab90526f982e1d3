//! The triggers' short path for plain tables, against the general one.

use std::{ops::RangeInclusive, thread};

use super::{
    cluster::Cluster,
    rig::{PUBLIC, Rig, TABLE_T, number},
};
use crate::support::wait_for;

const SETUP: &[&str] = &[
    "CREATE SCHEMA \"An \"\"odd\"\". one\"; CREATE SCHEMA apart; CREATE EXTENSION hstore",
    "CREATE TYPE mood AS ENUM ('sad'); CREATE DOMAIN code AS varchar(5); CREATE TYPE pair AS (x int)",
    "CREATE TABLE target (a int, b int, PRIMARY KEY (a, b))",
    "CREATE TABLE parts (id int PRIMARY KEY) PARTITION BY LIST (id); CREATE TABLE part PARTITION OF parts DEFAULT",
    "CREATE PUBLICATION own",
    // None of these may show in a description.
    "SET TimeZone = 'Asia/Tokyo'; SET DateStyle = German; SET bytea_output = escape; SET extra_float_digits = -5",
    "SET quote_all_identifiers = on; SET standard_conforming_strings = off; SET array_nulls = off",
];

/// A table, and a statement after which it is plain.
const PLAIN: &[(&str, &str)] = &[
    ("t", "CREATE TABLE t ()"),
    ("t", "ALTER TABLE t ADD id int, ADD v text NOT NULL, ADD gone int, ADD w int NOT NULL"),
    ("t", "ALTER TABLE t ADD PRIMARY KEY (w, id) INCLUDE (v)"),
    ("t", "ALTER TABLE t DROP gone"),
    (
        "t",
        "ALTER TABLE t ADD a numeric(7, 2), ADD b char, ADD c bpchar, ADD d bit(3), ADD e varchar(9)[], ADD f \"char\"",
    ),
    ("t", "ALTER TABLE t ADD g timestamptz(3) DEFAULT '2020-01-02 03:04Z', ADD h interval day DEFAULT '2 days'"),
    ("t", "ALTER TABLE t ADD i bytea DEFAULT 'a', ADD j float8 DEFAULT 0.123456789012345, ADD k int[] DEFAULT '{1}'"),
    ("t", "ALTER TABLE t ADD l text DEFAULT '', ADD m jsonb DEFAULT '{\"a\": \"é\"}', ADD n text DEFAULT 'NULL'"),
    ("t", "ALTER TABLE t ADD o mood DEFAULT 'sad', ADD p hstore"),
    ("t", "ALTER TABLE t RENAME v TO \"a \"\"b\"\", {c}\\\n é\""),
    ("t", "ALTER TABLE t ADD UNIQUE (b, a) DEFERRABLE, ADD CHECK (id > 0) NOT VALID, ADD EXCLUDE (d WITH =)"),
    (
        "t",
        "ALTER TABLE t ADD FOREIGN KEY (w, id) REFERENCES target NOT VALID, ADD FOREIGN KEY (w, w) REFERENCES target",
    ),
    ("t", "ALTER TABLE t ADD FOREIGN KEY (id) REFERENCES parts"),
    ("t", "CREATE INDEX ON t ((id + 1), w) WHERE w > 0"),
    ("t", "CREATE UNIQUE INDEX by_w ON t (w) INCLUDE (a)"),
    ("t", "ALTER TABLE t REPLICA IDENTITY USING INDEX by_w"),
    ("t", "ALTER TABLE t REPLICA IDENTITY FULL"),
    ("t", "ALTER TABLE t REPLICA IDENTITY NOTHING"),
    ("t", "ALTER TABLE t REPLICA IDENTITY DEFAULT"),
    ("t", "ALTER TABLE t ALTER id TYPE bigint"),
    ("t", "ALTER TABLE t ADD q serial, ADD r int GENERATED ALWAYS AS IDENTITY"),
    ("t", "ALTER PUBLICATION own ADD TABLE t; ALTER TABLE t RENAME CONSTRAINT t_pkey TO key"),
    ("t", "ALTER TABLE t DROP CONSTRAINT key"),
    ("t", "ALTER TABLE t ADD PRIMARY KEY (id) DEFERRABLE"),
    ("\"U\"", "ALTER TABLE t RENAME TO \"U\""),
    ("\"An \"\"odd\"\". one\".\"U\"", "ALTER TABLE \"U\" SET SCHEMA \"An \"\"odd\"\". one\""),
    ("apart.t", "CREATE TABLE apart.t (id serial PRIMARY KEY, u int UNIQUE REFERENCES apart.t)"),
    ("t", "ALTER TABLE apart.t SET SCHEMA public"),
    ("child", "CREATE TABLE child (more int) INHERITS (t)"),
    ("typed", "CREATE TABLE typed OF pair (PRIMARY KEY (x))"),
];

/// A table, and a statement after which it is not.
const NOT_PLAIN: &[(&str, &str)] = &[
    ("child", "ALTER TABLE t ADD inherited int"),
    ("parts", "ALTER TABLE parts ADD v text"),
    ("part", "ALTER TABLE part REPLICA IDENTITY FULL"),
    ("a", "CREATE TABLE a (c code)"),
    ("b", "CREATE TABLE b (p pair)"),
    ("c", "CREATE TABLE c (p pair[])"),
    ("d", "CREATE TABLE d (n information_schema.cardinal_number)"),
    ("e", "CREATE TABLE e (id int, g int GENERATED ALWAYS AS (id) STORED)"),
    ("f", "CREATE UNLOGGED TABLE f (id int)"),
    ("g", "CREATE TABLE g (t typed); ALTER TABLE typed ADD CHECK (x > 0)"),
    ("h", "CREATE TABLE h (t target[])"),
    ("h", "ALTER TABLE target ADD c int"),
];

const NOT_PLAIN_ON_18: &[(&str, &str)] = &[
    ("i", "CREATE TABLE i (a int, v int GENERATED ALWAYS AS (a) VIRTUAL)"),
    ("child", "ALTER TABLE child ADD NOT NULL more NOT VALID"),
];

/// The SCNs of the dictionary's versions. Any difference between two descriptions of a table makes one.
fn versions(rig: &Rig) -> Vec<u64> {
    let before = rig.scn();
    rig.db.sql("CREATE TABLE last (id int PRIMARY KEY)");
    wait_for("the last version to be stored", || {
        let listed = rig.server.cli(&["dictionary", "versions", "c", "--json"]).json();
        let scns: Vec<_> = listed["versions"].as_array()?.iter().map(|version| number(&version["scn"])).collect();
        (*scns.last()? > before).then_some(scns)
    })
}

fn takes_general_path(rig: &Rig, isolation: &str, statement: &str) -> bool {
    const CALLS: &str = "SELECT coalesce(pg_stat_get_xact_function_calls('tailrace.describe_relations'::regproc), 0)";
    rig.db.sql(&format!("BEGIN ISOLATION LEVEL {isolation}"));
    let calls = rig.db.sql(CALLS);
    rig.db.sql(statement);
    let has_called = rig.db.sql(CALLS) != calls;
    rig.db.sql("COMMIT");
    has_called
}

/// Returns the SCNs within which the general path described the table, which is the one that an old snapshot takes.
fn describe_again(rig: &Rig, table: &str) -> RangeInclusive<u64> {
    let before = rig.scn();
    assert!(takes_general_path(rig, "REPEATABLE READ", &format!("ALTER TABLE {table} OWNER TO postgres")));
    before + 1..=rig.scn()
}

#[test]
fn both_paths_describe_a_table_alike() {
    for version in [15, 18] {
        let rig = Rig::on(Cluster::start_version(version, &["track_functions = pl"]), "postgres");
        rig.db.each(SETUP);
        rig.capture(&rig.cluster.url(), &["--keyless-inserts-only"], PUBLIC);
        let mut repeats = Vec::new();
        for (cases, is_plain) in [(PLAIN, true), (NOT_PLAIN, false), (NOT_PLAIN_ON_18, false)] {
            for (table, statement) in cases.iter().filter(|_| version >= 18 || cases != NOT_PLAIN_ON_18) {
                assert_eq!(takes_general_path(&rig, "READ COMMITTED", statement), !is_plain, "{statement}");
                repeats.push((statement, describe_again(&rig, table)));
            }
        }
        let versions = versions(&rig);
        assert!(versions.len() > PLAIN.len(), "{versions:?}");
        for (statement, scns) in repeats {
            assert!(!versions.iter().any(|scn| scns.contains(scn)), "the paths differ on {version} after {statement}");
        }
    }
}

#[test]
fn a_table_that_one_capture_has_in_full_is_still_published_for_another() {
    let rig = Rig::new(&[TABLE_T], &["--table", "public.u"]);
    rig.server.cli(&["rule", "add", "other", "--source", "c", "--table", "public.t"]);
    let changes = rig.changes_from(&["ALTER TABLE t RENAME TO u; INSERT INTO u VALUES (1, 'a'); DELETE FROM u"]);
    assert_eq!(changes, ["TABLE u id v", "INSERT u id=1 v=a", "DELETE u id=1"]);
}

#[test]
fn the_short_path_calls_nothing_on_the_search_path() {
    let rig = Rig::new(&[TABLE_T], PUBLIC);
    let decoys = [
        "strpos(text, text) RETURNS int",
        "current_query() RETURNS text",
        "current_setting(text) RETURNS text",
        "format_type(oid, int) RETURNS text",
        "has_function_privilege(oid, text) RETURNS bool",
    ];
    for decoy in decoys {
        rig.db.sql(&format!("CREATE FUNCTION {decoy} LANGUAGE plpgsql AS 'BEGIN RAISE ''called''; END'"));
    }
    let changes = rig.changes_from(&[
        "SET search_path = public, pg_catalog",
        "ALTER TABLE t ADD a int DEFAULT 1",
        "DO $$ BEGIN ALTER TABLE t DROP v; END $$",
    ]);
    assert_eq!(changes, ["TABLE t id v a", "TABLE t id a"]);
}

#[test]
fn an_index_built_concurrently_neither_waits_for_other_ddl_nor_undoes_it() {
    // Event triggers fire in the order of their names, so these hold the statement before and after ours.
    let pause = |name, key| {
        format!(
            "CREATE FUNCTION {name}() RETURNS event_trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_advisory_xact_lock({key}); END'; \
             CREATE EVENT TRIGGER {name} ON ddl_command_end WHEN TAG IN ('CREATE INDEX') EXECUTE FUNCTION {name}()"
        )
    };
    let rig = Rig::new(&[TABLE_T, &pause("earlier", 1), &pause("ulterior", 2)], PUBLIC);
    const AWAITED: &str = "SELECT max(objid::int) FROM pg_locks WHERE locktype = 'advisory' AND NOT granted";
    rig.db.sql("SELECT pg_advisory_lock(1), pg_advisory_lock(2)");
    let indexing = rig.cluster.session();
    let indexing = thread::spawn(move || indexing.sql("CREATE INDEX CONCURRENTLY ON t (v)"));
    rig.db.wait_for(AWAITED, "1");
    rig.db.sql("BEGIN; ALTER TABLE t ADD a int; SELECT pg_advisory_unlock(1)");
    rig.db.wait_for(AWAITED, "2");
    rig.db.each(&["COMMIT", "SELECT pg_advisory_unlock(2)"]);
    indexing.join().unwrap();
    assert_eq!(rig.changes_from(&["INSERT INTO t VALUES (1, 'v', 2)"]), ["TABLE t id v a", "INSERT t id=1 v=v a=2"]);
}
