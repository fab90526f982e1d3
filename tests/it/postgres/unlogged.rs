//! SET UNLOGGED, whose table the start trigger has to find in the statement's text.

use super::{
    cluster::Cluster,
    rig::{PUBLIC, Rig, TABLE_T},
};

/// A table, and a text that sets it unlogged.
const SPELLINGS: &[(&str, &str)] = &[
    ("t", "alter table\"t\"SeT UnLoGgEd"),
    ("t", "ALTER TABLE IF EXISTS\"t\" * SET UNLOGGED"),
    ("t", "ALTER TABLE ONLY(t)SET/**/UNLOGGED"),
    ("t", "ALTER TABLE /* a /* b */ ' **/ t SET -- c\r UNLOGGED"),
    ("t", "ALTER TABLE U&\"\\0074\" SET UNLOGGED"),
    ("t", "ALTER TABLE t ADD a text DEFAULT ';', ADD \";\" text DEFAULT '--', SET UNLOGGED"),
    ("t", "SELECT '/*', 2*/*'*/3; ALTER TABLE t SET UNLOGGED; SELECT '*/'"),
    ("t", "SELECT $$--'$$, $é$ $$ $a$é$, $$$$, 1 AS a$b$; ALTER TABLE t SET UNLOGGED"),
    ("t", "SELECT E'''\\'', name'\\', e'\\\\'; ALTER TABLE t SET UNLOGGED"),
    ("t", "DO $$ BEGIN EXECUTE 'ALTER TABLE t SET UNL' || 'OGGED'; END $$"),
    ("\"a--'\"\";\"", "ALTER TABLE public.\"a--'\"\";\" SET UNLOGGED"),
];

#[test]
fn set_unlogged_succeeds_however_it_is_spelled() {
    for version in [15, 18] {
        let rig = Rig::on(Cluster::start_version(version, &[]), "postgres");
        rig.capture(&rig.cluster.url(), &["--skip-unsupported"], PUBLIC);
        for (table, statement) in SPELLINGS {
            rig.db.each(&[&format!("CREATE TABLE {table} (id int PRIMARY KEY)"), statement]);
            rig.db.sql(&format!("DROP TABLE {table}"));
        }
        rig.db.each(&[TABLE_T, "SET standard_conforming_strings = off", "SELECT '\\''; ALTER TABLE t SET UNLOGGED"]);
        let notices = rig.changes().into_iter().filter(|line| line.starts_with("UNLOGGED_CHANGES"));
        assert_eq!(notices.count(), SPELLINGS.len() + 1);
    }
}

#[test]
fn a_table_that_is_only_mentioned_is_not_locked() {
    let rig = Rig::new(&[TABLE_T, "CREATE TABLE u (id int PRIMARY KEY)"], PUBLIC);
    let reader = rig.cluster.session();
    reader.sql("BEGIN; TABLE t");
    rig.db.each(&[
        "SET lock_timeout = '1s'",
        "ALTER TABLE u ADD a text DEFAULT 'ALTER TABLE t SET UNLOGGED'",
        "ALTER TABLE u ADD b text DEFAULT $x$ALTER TABLE t SET UNLOGGED$x$",
        "ALTER TABLE u ADD c text /* /* */ ALTER TABLE t SET UNLOGGED */",
    ]);
    assert_eq!(rig.changes(), ["TABLE u id a", "TABLE u id a b", "TABLE u id a b c"]);
}
