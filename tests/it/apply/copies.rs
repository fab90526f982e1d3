//! The first copy: in parallel, in ranges, and resumed after a fault.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    thread,
};

use super::replica::{Replication, capture, converge};
use crate::{
    postgres::cluster::{Cluster, Session},
    support::{Process, Server, run, wait_until},
};

/// Few rows in many pages: about 17 MB, which is enough for four ranges.
const BIG: &str = "CREATE TABLE big (id int PRIMARY KEY, n int, v text) WITH (fillfactor = 10);
    INSERT INTO big SELECT g, 0, repeat(md5(g::text), 5) FROM generate_series(1, 8800) g";
const PHASES: &str =
    "SELECT string_agg(object_name || ' ' || phase, ', ' ORDER BY object_name) FROM tailrace_apply.tables";
const INDEXES: &str = "SELECT indexdef FROM pg_indexes WHERE schemaname = 'public' AND tablename <> 'marker'
    UNION ALL SELECT conname || ' ' || pg_get_constraintdef(oid) FROM pg_constraint
    WHERE connamespace = 'public'::regnamespace AND conname !~ '^marker' ORDER BY 1";

/// Makes the load of `big` wait at its last row, in a way that is neither a trigger nor a lock on the table.
const GATE: &str = "CREATE FUNCTION pass() RETURNS bool LANGUAGE sql
        AS 'SELECT pg_advisory_xact_lock_shared(1) IS NOT NULL';
    CREATE TABLE big (id int PRIMARY KEY CHECK (CASE id WHEN 8800 THEN pass() ELSE true END), n int, v text)";

fn await_waiter(session: &Session) {
    session.wait_for("SELECT count(*) > 0 FROM pg_stat_activity WHERE wait_event_type = 'Lock'", "t");
}

/// Starts apply, and gives it once some ranges of `big` are committed and the last waits for `gate`.
fn stall_in_last_range(command: &mut std::process::Command, gate: &Session) -> Process {
    gate.sql("SELECT pg_advisory_lock(1)");
    let apply = Process::spawn(command);
    await_waiter(gate);
    gate.wait_for("SELECT count(*) BETWEEN 6000 AND 7000 FROM big", "t");
    apply
}

#[test]
fn a_killed_copy_keeps_its_whole_tables_and_begins_the_others_again() {
    let setup =
        Replication::start(&format!("{BIG}; CREATE TABLE small (id int PRIMARY KEY); INSERT INTO small VALUES (1)"));
    let replica = setup.replica();
    replica.each(&[GATE, "CREATE INDEX \"100% of v\" ON big (lower(v) DESC) WHERE v LIKE '%s'"]);
    let indexes = replica.sql(INDEXES);
    let mut apply = stall_in_last_range(&mut setup.command(&[]), &replica);
    wait_until("the copy", || apply.stderr().contains("copied 1 row of public.small"));
    assert_eq!(replica.sql("SELECT count(*) FROM pg_indexes WHERE tablename = 'big'"), ["0"]);
    apply.kill();
    assert_eq!(replica.sql(PHASES), ["big stale, small following"]);

    setup.source.session().each(&[
        "DELETE FROM big WHERE id % 7 = 0; INSERT INTO small VALUES (2)",
        "ALTER TABLE big RENAME TO large; UPDATE large SET n = 1 WHERE id < 9",
    ]);
    replica.sql("SELECT pg_advisory_unlock(1)");
    let log = setup.catch_up(&[]).stderr;
    assert!(log.contains("rows of public.large") && !log.contains("of public.small"), "{log}");
    replica.sql("ALTER TABLE large RENAME TO big; DROP TABLE small");
    assert_eq!(replica.sql(INDEXES), indexes);
    assert_eq!(replica.sql("SELECT count(*) FROM tailrace_apply.partial_tables"), ["0"]);
}

#[test]
fn a_table_that_was_made_beforehand_follows_its_columns_through_an_interrupted_copy() {
    const SMALL: &str = "CREATE TABLE small (id int PRIMARY KEY, old text NOT NULL, gone int NOT NULL)";
    let setup = Replication::start(&format!("{BIG}; {SMALL}; INSERT INTO small VALUES (1, 'a', 1)"));
    let replica = setup.replica();
    replica.each(&[GATE, SMALL, "CREATE VIEW seen AS SELECT old FROM small", "SELECT pg_advisory_lock(1)"]);
    let mut apply = Process::spawn(&mut setup.command(&["--jobs", "1"]));
    await_waiter(&replica);
    apply.kill();
    setup.source.sql("ALTER TABLE big RENAME v TO w; ALTER TABLE small RENAME old TO new; ALTER TABLE small DROP gone");
    replica.sql("SELECT pg_advisory_unlock(1)");
    setup.catch_up(&[]);
    assert_eq!(replica.sql("TABLE seen"), ["a"]);
}

#[test]
fn a_copy_outlasts_the_death_of_the_server_and_of_either_database() {
    let (mut source, mut replica, mut server) = (Cluster::start(), Cluster::start(), Server::start());
    source.sql(BIG);
    replica.sql(GATE);
    capture(&server, "shop", &source.url());
    let mut gate = replica.session();
    let mut apply = stall_in_last_range(&mut server.command(&["apply", "shop", "--to", &replica.url()]), &gate);
    replica.kill();
    // It cannot take another snapshot until the gate is shut again.
    server.kill();
    replica.restart();
    gate = replica.session();
    assert_eq!(gate.sql(PHASES), ["big stale"]);
    gate.sql("SELECT pg_advisory_lock(1)");
    server.restart();
    await_waiter(&gate);
    source.kill();
    source.restart();
    source.sql("DELETE FROM big WHERE id % 5 = 1");
    server.restart();
    gate.sql("SELECT pg_advisory_unlock(1)");
    converge(&source.session(), &gate, &mut apply);
    assert_eq!(gate.sql("SELECT count(*) FROM pg_indexes WHERE tablename = 'big'"), ["1"]);
}

#[test]
fn a_table_that_an_interrupted_copy_created_gets_its_key_even_after_a_start_over() {
    let setup = Replication::start(BIG);
    let replica = setup.replica();
    replica.sql(
        "CREATE FUNCTION hold() RETURNS event_trigger LANGUAGE plpgsql
             AS 'BEGIN PERFORM pg_advisory_xact_lock_shared(1); END';
         CREATE EVENT TRIGGER hold ON ddl_command_start WHEN TAG IN ('ALTER TABLE') EXECUTE FUNCTION hold();
         ALTER EVENT TRIGGER hold ENABLE ALWAYS; SELECT pg_advisory_lock(1)",
    );
    let mut apply = Process::spawn(&mut setup.command(&[]));
    await_waiter(&replica);
    apply.kill();
    assert_eq!(replica.sql(PHASES), ["big stale"]);
    replica.sql("SELECT pg_advisory_unlock(1)");
    setup.catch_up(&["--start-over"]);
    assert_eq!(replica.sql(INDEXES), setup.source.sql(INDEXES));
}

#[test]
fn ranges_meet_each_other_and_the_stream_while_rows_move() {
    // Without a key, a row that came twice would not be refused.
    let setup = Replication::start(
        "CREATE TABLE parts (id int, n int, v text) PARTITION BY RANGE (id);
         CREATE TABLE low PARTITION OF parts FOR VALUES FROM (MINVALUE) TO (2000) WITH (fillfactor = 10);
         CREATE TABLE high PARTITION OF parts DEFAULT WITH (fillfactor = 10);
         ALTER TABLE low REPLICA IDENTITY FULL; ALTER TABLE high REPLICA IDENTITY FULL; CREATE INDEX ON parts (id);
         INSERT INTO parts SELECT g, 0, repeat(md5(g::text), 5) FROM generate_series(1, 8800) g",
    );
    let (is_copied, url) = (AtomicBool::new(false), setup.source.url());
    let mut apply = thread::scope(|scope| {
        scope.spawn(|| {
            let (writer, mut random) = (Session::open(&url).unwrap(), fastrand::Rng::with_seed(1));
            for _ in (0..1500).take_while(|_| !is_copied.load(Ordering::Relaxed)) {
                let (from, to) = (random.u32(..8800), random.u32(..8800));
                writer.sql(&format!("UPDATE parts SET id = {to}, n = n + 1 WHERE id = {from}"));
            }
        });
        let apply = Process::spawn(&mut setup.command(&[]));
        wait_until("the copy", || apply.stderr().contains("copied 8800 rows of public.parts"));
        is_copied.store(true, Ordering::Relaxed);
        apply
    });
    converge(&setup.source.session(), &setup.replica(), &mut apply);
    assert_eq!(setup.replica().sql("SELECT count(DISTINCT xmin::text) FROM parts WHERE n = 0"), ["4"]);
}

#[test]
fn ddl_does_not_wait_for_a_table_whose_turn_has_not_come_and_loses_nothing() {
    let mut schema = format!(
        "{BIG}; CREATE TABLE parts (id int PRIMARY KEY) PARTITION BY LIST (id);
         CREATE TABLE one PARTITION OF parts FOR VALUES IN (1); CREATE TABLE two PARTITION OF parts FOR VALUES IN (2);
         INSERT INTO parts VALUES (1), (2);"
    );
    for (id, name) in
        ["emptied", "rewritten", "widened", "renamed", "dropped", "east", "west", "calm"].iter().enumerate()
    {
        schema += &format!("CREATE TABLE {name} (id int PRIMARY KEY); INSERT INTO {name} VALUES ({id});");
    }
    let setup = Replication::start(&schema);
    let replica = setup.replica();
    replica.each(&[GATE, "CREATE TABLE renamed (id int PRIMARY KEY DEFAULT 7)", "CREATE TABLE dropped (id int)"]);
    replica.sql("SELECT pg_advisory_lock(1)");
    let mut apply = Process::spawn(&mut setup.command(&["--jobs", "1"]));
    await_waiter(&replica);
    setup.source.session().each(&[
        "SET lock_timeout = '20s'",
        "TRUNCATE emptied; INSERT INTO emptied VALUES (10)",
        "ALTER TABLE rewritten ADD r float8 DEFAULT random()",
        "ALTER TABLE widened ADD n int DEFAULT 3; INSERT INTO widened VALUES (10, 10)",
        "ALTER TABLE renamed RENAME TO later; INSERT INTO later VALUES (10)",
        "DROP TABLE dropped",
        "ALTER TABLE east RENAME TO x; ALTER TABLE west RENAME TO east; ALTER TABLE x RENAME TO west",
        "ALTER TABLE parts DETACH PARTITION two",
        "INSERT INTO calm VALUES (10)",
    ]);
    replica.sql("SELECT pg_advisory_unlock(1)");
    converge(&setup.source.session(), &replica, &mut apply);
    assert!(apply.stderr().contains("public.emptied is put off"), "{}", apply.stderr());
    assert_eq!(replica.sql("INSERT INTO later DEFAULT VALUES RETURNING id"), ["7"]);
}

#[test]
fn more_tables_than_either_side_can_lock_are_copied() {
    let settings = ["max_locks_per_transaction=10", "max_connections=20", "max_wal_senders=4"];
    let (source, server) = (Cluster::start_with(&settings), Server::start());
    source.session().each(&[
        "CREATE DATABASE replica",
        "DO $$ BEGIN FOR n IN 1..510 LOOP
             EXECUTE format('CREATE TABLE t%s (id int PRIMARY KEY, v text UNIQUE); INSERT INTO t%1$s VALUES (%1$s)', n);
             COMMIT;
         END LOOP; END $$",
    ]);
    let lock_all = "DO $$ BEGIN FOR n IN 1..510 LOOP EXECUTE 'TRUNCATE t' || n; END LOOP; RAISE 'fits'; END $$";
    assert!(source.session().try_sql(lock_all).unwrap_err().contains("out of shared memory"));
    capture(&server, "shop", &source.url());
    let url = source.url_for("postgres", "replica");
    let mut apply = Process::spawn(&mut server.command(&["apply", "shop", "--to", &url]));
    let (replica, mut copied) = (source.session_for("postgres", "replica"), 0);
    while copied < 510 {
        let earlier = copied;
        wait_until("another table", || {
            copied = apply.stderr().matches("copied 1 row").count();
            copied > earlier
        });
    }
    converge(&source.session(), &replica, &mut apply);
}

#[test]
fn a_dumped_schema_keeps_its_indexes_and_foreign_keys_whoever_loads_it() {
    let setup = Replication::start(&format!(
        "{BIG}; CREATE UNIQUE INDEX ON big (v); ALTER TABLE big ADD UNIQUE (n, id) DEFERRABLE;
         CREATE INDEX noted ON big (n); COMMENT ON INDEX noted IS 'stays';
         CREATE TABLE a_child (id int PRIMARY KEY, big int REFERENCES big, other int REFERENCES a_child);
         INSERT INTO a_child SELECT id, id, 8801 - id FROM big; ALTER TABLE big ADD FOREIGN KEY (id) REFERENCES a_child"
    ));
    let mut dump = setup.source.program("pg_dump");
    let dump =
        run(dump.args(["--schema-only", "--no-owner", "--no-privileges", "--no-publications", "--table=public.*"]));
    let dump = dump.succeeded().stdout;
    let dump: Vec<_> = dump.lines().filter(|line| !line.starts_with('\\')).collect();
    setup.source.session().each(&["CREATE ROLE plain LOGIN", "CREATE DATABASE checked OWNER plain"]);
    for (user, database) in [("postgres", "replica"), ("plain", "checked")] {
        setup.source.session_for(user, database).sql(&dump.join("\n"));
        let (url, replica) = (setup.source.url_for(user, database), setup.source.session_for(user, database));
        let mut apply =
            Process::spawn(&mut setup.server.command(&["apply", "shop", "--subscriber", user, "--to", &url]));
        converge(&setup.source.session(), &replica, &mut apply);
        assert_eq!(apply.stderr().contains("one transaction"), user == "plain", "{}", apply.stderr());
        assert_eq!(replica.sql(INDEXES), setup.source.sql(INDEXES));
        assert_eq!(replica.sql("SELECT obj_description('noted'::regclass)"), ["stays"]);
    }
}

#[test]
fn a_recopy_does_not_cascade_to_other_tables() {
    const TABLES: &str = "CREATE TABLE parent (id int PRIMARY KEY);
        CREATE TABLE child (id int PRIMARY KEY REFERENCES parent ON DELETE CASCADE)";
    let setup = Replication::start(&format!("{TABLES}; INSERT INTO parent VALUES (1); INSERT INTO child VALUES (1)"));
    setup.source.session().each(&["CREATE ROLE plain LOGIN", "CREATE DATABASE checked OWNER plain"]);
    let (url, replica) = (setup.source.url_for("plain", "checked"), setup.source.session_for("plain", "checked"));
    replica.sql(TABLES);
    let mut apply = Process::spawn(&mut setup.server.command(&["apply", "shop", "--to", &url]));
    converge(&setup.source.session(), &replica, &mut apply);
    apply.terminate().succeeded();

    run(&mut setup.server.command(&["apply", "shop", "--to", &url, "--recopy", "public.parent"]))
        .failed_with("child_id_fkey of public.child");
    assert_eq!(replica.sql("SELECT count(*) FROM child"), ["1"]);
}

#[test]
fn tables_are_truncated_together_where_their_foreign_keys_are_checked() {
    const TABLES: &str = "CREATE TABLE a (id int PRIMARY KEY, b int);
        CREATE TABLE b (id int PRIMARY KEY REFERENCES a ON DELETE RESTRICT);
        CREATE TABLE c (id int PRIMARY KEY REFERENCES b); ALTER TABLE a ADD FOREIGN KEY (b) REFERENCES b";
    const ROWS: &str =
        "INSERT INTO a VALUES (1); INSERT INTO b VALUES (1); INSERT INTO c VALUES (1); UPDATE a SET b = 1";
    let setup = Replication::start(&format!("{TABLES}; {ROWS}"));
    setup.server.cli(&["rule", "add", "shop", "--schema", "public", "--ddl"]);
    setup.source.session().each(&["CREATE ROLE plain LOGIN", "CREATE DATABASE checked OWNER plain"]);
    let url = setup.source.url_for("plain", "checked");
    let replica = setup.source.session_for("plain", "checked");
    replica.sql(TABLES);
    let mut apply = Process::spawn(&mut setup.server.command(&["apply", "shop", "--to", &url]));
    converge(&setup.source.session(), &replica, &mut apply);
    for statements in [&format!("TRUNCATE a CASCADE; {ROWS}"), "TRUNCATE c, b, a"] {
        setup.source.sql(statements);
        converge(&setup.source.session(), &replica, &mut apply);
    }
}

#[test]
fn a_copy_makes_do_with_the_connections_that_it_is_allowed() {
    let setup = Replication::start(BIG);
    setup.source.session().each(&["CREATE ROLE few LOGIN CONNECTION LIMIT 2", "ALTER DATABASE replica OWNER TO few"]);
    let url = setup.source.url_for("few", "replica");
    let mut apply = Process::spawn(&mut setup.server.command(&["apply", "shop", "--to", &url]));
    converge(&setup.source.session(), &setup.replica(), &mut apply);
    assert!(apply.stderr().contains("copying with 2 of 4 jobs"), "{}", apply.stderr());
    run(&mut setup.command(&["--jobs", "17"])).failed_with("1..=16");
}
