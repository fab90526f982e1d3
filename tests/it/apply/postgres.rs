//! PostgreSQL to PostgreSQL, through a real server.

use super::replica::{Replication, capture, converge};
use crate::support::{Process, run};

#[test]
fn every_type_survives_the_copy_and_the_stream() {
    const COLUMNS: &str = "n numeric, f float8, ts timestamp(3), tz timestamptz, d date, t time, i interval, j json, \
        a text[], b bytea, c char(4), m money, p point, bits bit(3), mood mood, r int4range, big text";
    const ROWS: &str = r#"
        ('NaN', '-0', '0044-03-15 12:00 BC', 'infinity', '12345-01-01', '24:00', '-1 year 2 days -00:00:00.000001',
         '{"a":  1}', '{"a\\b",NULL,""}', '\x00ff', 'ab', 1.5, '(1,2)', '101', 'calm', 'empty', E'\\N\t\r\n\\.'),
        ('1.50', 'Infinity', '-infinity', '0001-01-01 00:00+00 BC', NULL, NULL, '-24 hours', 'null', '{}', '', '', NULL,
         NULL, NULL, NULL, NULL, (SELECT string_agg(md5(g::text) || 'é', '') FROM generate_series(1, 50000) g))"#;
    let setup = Replication::start(&format!(
        "CREATE TYPE mood AS ENUM ('calm');
         CREATE TABLE keyless ({COLUMNS}); ALTER TABLE keyless REPLICA IDENTITY FULL; INSERT INTO keyless VALUES {ROWS};
         CREATE TABLE \"Keyed \"\"x\" ({COLUMNS}, id serial PRIMARY KEY); INSERT INTO \"Keyed \"\"x\" TABLE keyless"
    ));
    let copied = setup.catch_up(&[]);
    assert!(copied.stderr.contains("has no type \"public.mood\""), "{}", copied.stderr);
    setup.source.session().each(&[
        "INSERT INTO \"Keyed \"\"x\" TABLE keyless; INSERT INTO keyless TABLE keyless",
        "UPDATE \"Keyed \"\"x\" SET id = -id, f = 1",
        "UPDATE keyless SET f = 2 WHERE ctid IN (SELECT min(ctid) FROM keyless GROUP BY n)",
        "DELETE FROM keyless WHERE f = 2 AND n = 1.5",
    ]);
    setup.catch_up(&[]);
}

#[test]
fn ddl_is_followed_as_it_happens() {
    follow_ddl(true, true);
}

#[test]
fn ddl_is_followed_from_far_behind() {
    follow_ddl(true, false);
}

#[test]
fn ddl_that_the_initial_copy_holds_is_not_followed_again() {
    follow_ddl(false, false);
}

fn follow_ddl(copies_first: bool, keeps_up: bool) {
    const STEPS: [&str; 13] = [
        "ALTER TABLE t ADD state text NOT NULL DEFAULT 'it''s', ADD n int",
        "UPDATE t SET n = id; ALTER TABLE t RENAME v TO w; UPDATE t SET w = w || '!'",
        "ALTER TABLE t DROP n, ADD n text; ALTER TABLE t ALTER w TYPE varchar(30)",
        "CREATE TABLE later (id int PRIMARY KEY); INSERT INTO later VALUES (1)",
        "INSERT INTO later VALUES (2); ALTER TABLE later RENAME TO renamed; INSERT INTO renamed VALUES (3)",
        "CREATE TABLE later (id int PRIMARY KEY, v text); INSERT INTO later VALUES (4, 'again')",
        "CREATE TABLE brief (id int PRIMARY KEY); INSERT INTO brief VALUES (1)",
        "DROP TABLE brief",
        "CREATE SCHEMA other; ALTER TABLE renamed SET SCHEMA other; INSERT INTO other.renamed VALUES (5)",
        "TRUNCATE later; INSERT INTO later VALUES (6, 'after')",
        "ALTER TABLE t RENAME TO x; ALTER TABLE later RENAME TO t; ALTER TABLE x RENAME TO later; DELETE FROM t",
        "ALTER TABLE later DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (id, w); INSERT INTO later VALUES (1, 'twin')",
        "CREATE TABLE parts (id int PRIMARY KEY) PARTITION BY RANGE (id);
         CREATE TABLE part PARTITION OF parts DEFAULT; INSERT INTO parts VALUES (1)",
    ];
    let setup = Replication::start("CREATE TABLE t (id int PRIMARY KEY, v varchar(9)); INSERT INTO t VALUES (1, 'a')");
    if copies_first {
        setup.catch_up(&[]);
    }
    let mut apply = keeps_up.then(|| Process::spawn(&mut setup.command(&[])));
    for step in STEPS {
        setup.source.sql(step);
        apply.iter_mut().for_each(|apply| converge(&setup.source.session(), &setup.replica(), apply));
    }
    drop(apply);
    setup.catch_up(&[]);
}

#[test]
fn a_rewritten_or_diverged_table_is_mended_by_copying_it_again() {
    let setup = Replication::start("CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'a')");
    setup.catch_up(&[]);
    setup.source.sql("ALTER TABLE t ADD r float8 DEFAULT random()");
    setup.apply_to_failure("--recopy public.t");
    setup.catch_up(&["--recopy", "public.t"]);

    setup.replica().sql("DELETE FROM t");
    setup.source.sql("UPDATE t SET v = 'b'");
    setup.apply_to_failure("UPDATE on public.t, key (id = 1)");
    setup.catch_up(&["--recopy", "public.t"]);
}

#[test]
fn rows_that_the_destination_already_has_are_replaced_only_on_request() {
    let setup = Replication::start("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)");
    setup.replica().sql("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (2)");
    setup.apply_to_failure("already has rows");
    assert_eq!(setup.replica().sql("TABLE t"), ["2"]);
    setup.catch_up(&["--start-over"]);

    setup.server.cli(&["capture", "drop", "shop"]);
    setup.source.sql("INSERT INTO t VALUES (3)");
    setup.server.cli(&["capture", "create", "shop", "--source", "shop"]);
    setup.server.cli(&["rule", "add", "shop", "--global"]);
    setup.server.cli(&["capture", "start", "shop"]);
    setup.apply_to_failure("--start-over");
    setup.catch_up(&["--start-over"]);
}

#[test]
fn a_table_that_a_later_rule_adds_is_copied() {
    let setup = Replication::start("CREATE TABLE a (id int PRIMARY KEY); CREATE TABLE b (LIKE a INCLUDING ALL)");
    setup.source.sql("INSERT INTO a VALUES (1); INSERT INTO b VALUES (2)");
    setup.server.cli(&["capture", "create", "some", "--source", "shop"]);
    setup.server.cli(&["capture", "start", "some"]);
    let _apply = Process::spawn(&mut setup.server.command(&["apply", "some", "--to", &setup.replica_url]));
    setup.replica().wait_for("SELECT count(*) FROM tailrace_apply.subscribers", "1");
    for (table, row) in [("a", "1"), ("b", "2")] {
        setup.server.cli(&["rule", "add", "some", "--table", &format!("public.{table}")]);
        setup.replica().wait_for(&format!("TABLE {table}"), row);
    }
}

#[test]
fn a_rule_that_is_removed_and_added_again_stops_it_even_across_a_restart() {
    let mut setup = Replication::start("CREATE TABLE t (id int PRIMARY KEY)");
    setup.catch_up(&[]);
    let rules = setup.server.cli(&["rule", "list", "shop", "--json"]).json();
    setup.server.cli(&["capture", "stop", "shop"]);
    setup.server.cli(&["rule", "remove", "shop", rules["rules"][0]["name"].as_str().unwrap()]);
    setup.server.restart();
    setup.server.cli(&["capture", "start", "shop"]);
    setup.source.session().wait_for("SELECT count(*) FROM pg_publication_tables WHERE tablename = 't'", "0");
    setup.server.cli(&["capture", "stop", "shop"]);
    setup.source.sql("INSERT INTO t VALUES (1)");
    setup.server.cli(&["rule", "add", "shop", "--global"]);
    setup.server.restart();
    setup.server.cli(&["capture", "start", "shop"]);
    setup.apply_to_failure("left the table out for a time");
    setup.catch_up(&["--start-over"]);
}

#[test]
fn a_table_that_the_rules_left_out_for_a_time_stops_it() {
    let setup = Replication::start("CREATE TABLE t (id int PRIMARY KEY)");
    setup.catch_up(&[]);
    for (id, is_withdrawn) in [(1, false), (2, true)] {
        setup.server.cli(&["rule", "add", "shop", "--table", "public.t", "--negative", "--name", "out"]);
        if is_withdrawn {
            setup.source.session().wait_for("SELECT count(*) FROM pg_publication_tables WHERE tablename = 't'", "0");
        }
        setup.source.sql(&format!("INSERT INTO t VALUES ({id})"));
        setup.server.cli(&["rule", "remove", "shop", "out"]);
        setup.apply_to_failure("left the table out for a time").failed_with("--recopy public.t");
        let recopied = setup.catch_up(&["--recopy", "public.t"]);
        assert!(recopied.stderr.contains("changes-skipped notice"), "{}", recopied.stderr);
    }
}

#[test]
fn rows_that_a_table_left_behind_never_pass_for_those_of_the_next_with_its_name() {
    let [leave, empty, back] =
        ["ALTER TABLE t SET SCHEMA aside", "TRUNCATE aside.t", "ALTER TABLE aside.t SET SCHEMA public"];
    let replace = ["DROP TABLE aside.t", "CREATE TABLE t (id int PRIMARY KEY)"];
    for flags in [&[][..], &["--no-copy"]] {
        let setup = Replication::start("CREATE TABLE t (id int PRIMARY KEY); CREATE SCHEMA aside");
        setup.server.cli(&["rule", "add", "shop", "--schema", "aside", "--negative"]);
        setup.source.sql("INSERT INTO t VALUES (1)");
        setup.catch_up(flags);
        for (statements, id) in [
            (&["BEGIN", leave, empty, back, "COMMIT"][..], 2),
            (&[leave, empty, back], 3),
            (&[leave, replace[0], replace[1]], 4),
        ] {
            setup.source.session().each(statements);
            setup.source.sql(&format!("INSERT INTO t VALUES ({id})"));
            // The second run knows it from the stored state.
            for _ in 0..2 {
                setup.apply_to_failure("--recopy public.t").failed_with("rows");
            }
            assert_eq!(setup.replica().sql("TABLE t"), [(id - 1).to_string()]);
            setup.catch_up(&["--recopy", "public.t"]);
        }
    }
}

#[test]
fn two_databases_that_replicate_to_each_other_do_not_loop() {
    // Without a key, a change that came back would be applied again instead of being refused.
    const SCHEMA: &str = "CREATE TABLE t (v text); ALTER TABLE t REPLICA IDENTITY FULL;
        CREATE TABLE marker (id int PRIMARY KEY)";
    let setup = Replication::start(SCHEMA);
    let (east, west) = (setup.source.session(), setup.replica());
    west.sql(SCHEMA);
    capture(&setup.server, "back", &setup.replica_url);
    let mut there = Process::spawn(&mut setup.command(&["--no-copy"]));
    let mut back =
        Process::spawn(&mut setup.server.command(&["apply", "back", "--no-copy", "--to", &setup.source.url()]));
    const REPLACE_N: &str = "ALTER TABLE new ADD m int; UPDATE new SET m = id; ALTER TABLE new DROP n;
        ALTER TABLE new RENAME m TO n";
    for (side, statement) in [
        (&east, "INSERT INTO t VALUES ('lost')"),
        (&west, "TRUNCATE t; INSERT INTO t VALUES ('west')"),
        (&east, "ALTER TABLE t ADD n int DEFAULT 1; INSERT INTO t VALUES ('east', 2)"),
        (&west, "UPDATE t SET n = n + 10"),
        (&west, "CREATE TABLE new (id int PRIMARY KEY); INSERT INTO new VALUES (1)"),
        (&east, "INSERT INTO new VALUES (2); ALTER TABLE new ADD n int"),
        (&west, "INSERT INTO new VALUES (3, 3)"),
        // The definition comes back before a row, with the other side's own DDL, and by a prepare.
        (&east, REPLACE_N),
        (&west, "INSERT INTO new VALUES (4, 4)"),
        (&east, REPLACE_N),
        (&west, "ALTER TABLE new ADD more int"),
        (&east, REPLACE_N),
    ] {
        side.sql(statement);
        // A marker each way is behind any echo.
        let mut ways = [(&east, &west, &mut there), (&west, &east, &mut back)];
        ways.rotate_left(usize::from(std::ptr::eq(side, &west)));
        ways.into_iter().for_each(|(source, replica, apply)| converge(source, replica, apply));
    }
    setup.server.cli(&["rule", "add", "back", "--table", "public.new"]);
    west.sql("INSERT INTO new (id, n) VALUES (5, 5)");
    converge(&west, &east, &mut back);
    assert_eq!(east.sql("SELECT count(*) FROM new WHERE n = id"), ["5"]);
    assert_eq!(east.sql("SELECT * FROM t ORDER BY n"), ["west|11", "east|12"]);

    // Both streams fall silent.
    there.terminate().succeeded();
    run(&mut setup.command(&["--idle-exit", "1s"])).succeeded();
}

#[test]
fn keys_move_past_each_other_in_a_batch_and_under_a_deferrable_key_row_by_row() {
    let setup = Replication::start(
        "CREATE TABLE t (id int PRIMARY KEY DEFERRABLE, v text); ALTER TABLE t REPLICA IDENTITY FULL;
         INSERT INTO t VALUES (1, 'same'), (2, 'same'), (3, 'other'), (4, NULL)",
    );
    setup.catch_up(&[]);
    let shuffle = ["UPDATE t SET id = id + 1", "UPDATE t SET id = 7 - id", "DELETE FROM t WHERE id = 4"];
    setup.source.session().each(&shuffle);
    setup.catch_up(&[]);

    // A second unique key makes the order of rows matter.
    setup.replica().sql("ALTER TABLE t ADD own serial UNIQUE");
    setup.source.session().each(&shuffle);
    setup.apply_to_failure("duplicate key").failed_with("DEFERRABLE");
    setup.replica().sql("ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (id) DEFERRABLE INITIALLY DEFERRED");
    let _apply = Process::spawn(&mut setup.command(&[]));
    const ROWS: &str = "SELECT string_agg(concat(id, v), ' ' ORDER BY id) FROM t";
    setup.replica().wait_for(ROWS, &setup.source.sql(ROWS)[0]);
}

#[test]
fn a_not_null_constraint_that_is_not_valid_is_not_taken_over() {
    let setup = Replication::start("CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, NULL)");
    if setup.source.major_version() < 18 {
        return eprintln!("skipped: such constraints came with PostgreSQL 18");
    }
    setup.source.sql("ALTER TABLE t ADD NOT NULL v NOT VALID");
    setup.catch_up(&[]);
}
