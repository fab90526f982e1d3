//! What tables bring with them, and what `tailrace schema` prints.

use super::{Migration, outline};
use crate::support::run;

const SCHEMA: &str = r#"
    CREATE EXTENSION citext; CREATE EXTENSION btree_gist; CREATE EXTENSION "uuid-ossp";
    CREATE SCHEMA "Odd's";
    CREATE TYPE "Odd's"."a; b" AS ENUM ('it''s', 'b\');
    CREATE DOMAIN positive AS int NOT NULL DEFAULT 1 CHECK (VALUE > 0);
    CREATE TYPE pair AS (n int, tags "Odd's"."a; b"[]);
    CREATE COLLATION anycase (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
    CREATE SEQUENCE unused START 7 CYCLE;
    CREATE TABLE "Odd's"."T 1" (
        id bigint GENERATED ALWAYS AS IDENTITY (INCREMENT 3) CONSTRAINT "the key" PRIMARY KEY, n smallserial,
        twice bigint GENERATED ALWAYS AS (id * 2) STORED, label "Odd's"."a; b" DEFAULT 'it''s', amount positive, pair pair,
        email citext UNIQUE, word text COLLATE anycase, token uuid DEFAULT uuid_generate_v4(), made timestamptz DEFAULT now(),
        span int4range, EXCLUDE USING gist (n WITH =, span WITH &&), UNIQUE (n, amount) DEFERRABLE);
    CREATE TABLE events (id int, day date, owner bigint REFERENCES "Odd's"."T 1", PRIMARY KEY (id, day)) PARTITION BY RANGE (day);
    CREATE TABLE early PARTITION OF events FOR VALUES FROM (MINVALUE) TO ('2024-01-01') PARTITION BY HASH (id);
    CREATE TABLE "Odd's".early_0 PARTITION OF early FOR VALUES WITH (MODULUS 1, REMAINDER 0);
    CREATE TABLE late PARTITION OF events DEFAULT;
    CREATE INDEX ON events (owner DESC) INCLUDE (id);
    CREATE UNIQUE INDEX ON late ((id + 1));
    INSERT INTO "Odd's"."T 1" (pair, email) VALUES ('(1,{it''s})', 'A@b');
    INSERT INTO events VALUES (-1, '2020-01-01', 1), (2, '2025-01-01', 1);
    ALTER TABLE "Odd's"."T 1" ADD CONSTRAINT from_now_on CHECK (n > 1) NOT VALID"#;

#[test]
fn tables_arrive_whole_in_an_empty_database_and_take_the_applications_rows() {
    let setup = Migration::start(SCHEMA);
    run(setup.command().args(["--idle-exit", "0"])).succeeded();
    assert_eq!(outline(&setup.destination.session()), outline(&setup.source.session()));
    setup.converge(&mut setup.spawn());
    assert_eq!(setup.unfollowed(), [""; 0]);
}

#[test]
fn the_printed_schema_is_the_sources_and_apply_takes_it() {
    let setup = Migration::start(SCHEMA);
    setup.destination.sql(&setup.server.cli(&["schema", "shop"]).stdout);
    assert_eq!(outline(&setup.destination.session()), outline(&setup.source.session()));
    setup.converge(&mut setup.spawn());
}

#[test]
fn without_a_copy_a_new_table_is_created_with_its_partitions() {
    let setup = Migration::start("");
    setup.dump_schema();
    let mut apply = crate::support::Process::spawn(setup.command().arg("--no-copy"));
    setup.settle(&mut apply);
    setup.source.sql(
        "CREATE TABLE t (id serial PRIMARY KEY, v text DEFAULT 'x') PARTITION BY LIST (id);
         CREATE TABLE t1 PARTITION OF t DEFAULT; INSERT INTO t DEFAULT VALUES",
    );
    setup.converge(&mut apply);
}

#[test]
fn an_instantiation_scn_above_the_source_is_named_and_does_not_hold_up_an_idle_exit() {
    let setup =
        Migration::start("CREATE TABLE a (id int PRIMARY KEY); CREATE TABLE b (id int PRIMARY KEY REFERENCES a)");
    setup.dump_schema();
    let apply =
        |flags: &[&str]| crate::support::run(setup.command().args(["--idle-exit", "0"]).args(flags)).succeeded().stderr;
    setup.source.sql("INSERT INTO a VALUES (1); CREATE INDEX ON b (id)");
    // The second run has it from the stored state.
    for flags in [&["--instantiation-scn", "99999999999"][..], &[]] {
        let log = apply(flags);
        assert_eq!(log.matches("--instantiation-scn 99999999999 is above the source's SCN").count(), 1, "{log}");
    }
    let log = apply(&["--start-over"]);
    assert!(!log.contains("is above"), "{log}");
    assert_eq!(setup.destination.sql("TABLE a"), ["1"]);
}

#[test]
fn what_names_a_removed_column_is_withheld_and_the_rest_moves_to_the_new_schema() {
    let schema = "CREATE SCHEMA app; CREATE TABLE app.a (id serial PRIMARY KEY);
        CREATE TABLE app.b (id int PRIMARY KEY REFERENCES app.a, pin int DEFAULT 4711 CHECK (pin <> 4712))";
    let rules: [&[&str]; 3] = [
        &["--schema", "public"],
        &["--table", "app.a", "--rename-schema", "copy"],
        &["--table", "app.b", "--rename-schema", "copy", "--delete-column", "pin"],
    ];
    let setup = Migration::with_rules(schema, &rules);
    setup.settle(&mut setup.spawn());
    let outline = outline(&setup.destination.session()).join("\n");
    assert!(outline.contains("nextval('copy.a_id_seq'") && outline.contains("REFERENCES copy.a(id)"), "{outline}");
    let printed = setup.server.cli(&["schema", "shop"]).stdout;
    assert!(!outline.contains("471") && !printed.contains("471"), "{outline}{printed}");
}

#[test]
fn a_table_that_ddl_has_locked_does_not_hold_up_the_others() {
    let setup = Migration::start("CREATE TABLE t (id int PRIMARY KEY, v int CHECK (v > 0))");
    let mut apply = setup.spawn();
    setup.settle(&mut apply);
    apply.terminate().succeeded();
    let migration = setup.source.session();
    migration.each(&["CREATE INDEX ON t (v)", "BEGIN", "ALTER TABLE t ADD w int DEFAULT 1"]);
    setup.source.sql("INSERT INTO marker VALUES (-1)");
    let mut apply = setup.spawn();
    setup.destination.session().wait_for("SELECT count(*) FROM marker WHERE id = -1", "1");
    migration.sql("COMMIT");
    setup.converge(&mut apply);
}

#[test]
fn a_check_that_holds_only_in_the_writers_session_is_listed_and_the_rows_arrive() {
    let setup = Migration::start(
        "CREATE TABLE t (id int PRIMARY KEY CHECK (id > 0), at timestamptz, day date, CONSTRAINT local CHECK (at::date = day))",
    );
    let mut apply = setup.spawn();
    setup.converge(&mut apply);
    for id in [1, 2] {
        setup.source.sql(&format!(
            "SET TimeZone = 'Asia/Tokyo'; INSERT INTO t VALUES ({id}, '2024-01-01 23:00Z', '2024-01-02')"
        ));
        setup.settle(&mut apply);
    }
    assert_eq!(setup.destination.sql("SELECT count(*) FROM t"), ["2"]);
    let checks = "SELECT conname FROM pg_constraint WHERE conrelid = 't'::regclass AND contype = 'c'";
    assert_eq!(setup.destination.sql(checks), ["t_id_check"]);
    assert!(setup.unfollowed().concat().contains("local"), "{}", apply.stderr());
}

#[test]
fn ddl_on_a_table_reaches_those_that_inherit_from_it() {
    for is_dumped in [false, true] {
        let setup = Migration::start(
            "CREATE TABLE a (id int PRIMARY KEY, v int CONSTRAINT small CHECK (v < 10));
             CREATE TABLE b (PRIMARY KEY (id)) INHERITS (a); CREATE TABLE c (PRIMARY KEY (id)) INHERITS (b)",
        );
        if is_dumped {
            setup.dump_schema();
        }
        let mut apply = setup.spawn();
        setup.converge(&mut apply);
        for statement in [
            "ALTER TABLE a ADD CONSTRAINT positive CHECK (v > 0), ALTER v SET DEFAULT 50",
            "ALTER TABLE a DROP CONSTRAINT small",
        ] {
            setup.source.sql(statement);
            setup.converge(&mut apply);
        }
        assert_eq!(setup.unfollowed(), [""; 0]);
    }
}
