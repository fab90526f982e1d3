//! `tailrace cutover`.

use super::{assert_has_lines, under_load};
use crate::{apply::replica::Replication, support::run};

const SCHEMA: &str = "
    CREATE TABLE orders (id serial PRIMARY KEY, line bigint GENERATED ALWAYS AS IDENTITY (INCREMENT -1));
    CREATE SEQUENCE tickets; CREATE SEQUENCE unused";

#[test]
fn it_waits_for_every_commit_of_an_idle_source_and_sets_the_sequences() {
    let rig = Replication::start(&format!("{SCHEMA}; CREATE SEQUENCE left_behind"));
    rig.replica().sql(&format!("{SCHEMA}; ALTER SEQUENCE orders_line_seq RENAME TO another_name"));
    let _apply = rig.start_apply();
    // A commit that does not wait for the disk is not yet in the part of the log that can be read.
    rig.source.session().each(&[
        "ALTER SYSTEM SET wal_writer_delay = '10s'",
        "SELECT pg_reload_conf()",
        "SET synchronous_commit = off",
        "ALTER SEQUENCE tickets RESTART WITH 500",
        "INSERT INTO orders SELECT FROM generate_series(1, 30)",
    ]);
    let done = rig.against_replica("cutover", &[]).succeeded();
    assert_has_lines(&done, &["Set 4 sequences.", "no sequence public.left_behind", "The source is quiet"]);
    assert_eq!(rig.replica().sql("SELECT count(*) FROM orders"), ["30"]);
    assert_eq!(rig.replica().sql("INSERT INTO orders DEFAULT VALUES RETURNING *"), ["31|-31"]);
    assert_eq!(rig.replica().sql("SELECT nextval('tickets'), nextval('unused')"), ["500|1"]);

    assert_has_lines(&rig.against_replica("cutover", &[]).succeeded(), &["Set 0 sequences.", "is past the source's"]);
    assert_eq!(rig.replica().sql("INSERT INTO orders DEFAULT VALUES RETURNING *"), ["32|-32"]);
}

#[test]
fn it_says_when_the_source_is_still_being_written() {
    let rig = Replication::start(SCHEMA);
    let _apply = rig.start_apply();
    let busy = under_load(&rig.source.url(), &["INSERT INTO orders DEFAULT VALUES"], || {
        rig.against_replica("cutover", &[]).succeeded()
    });
    assert_has_lines(&busy, &["still being written: it has committed changes", "schema: default of public.orders.id"]);

    let writer = rig.source.session();
    writer.each(&["BEGIN", "INSERT INTO orders DEFAULT VALUES"]);
    let open = rig.against_replica("cutover", &["--json"]).succeeded().json();
    assert_eq!((&open["has_later_commits"], &open["open_writers"]), (&false.into(), &1.into()));
}

#[test]
fn it_fails_with_the_reason_and_an_idle_exit_warns() {
    let rig = Replication::start(SCHEMA);
    rig.start_apply().terminate().succeeded();
    rig.replica().sql("INSERT INTO orders VALUES (1, 0)");
    rig.source.sql("INSERT INTO orders DEFAULT VALUES");
    rig.against_replica("cutover", &["--timeout", "1s"]).failed_with("apply is not running");
    rig.apply_to_failure("duplicate key");
    rig.against_replica("cutover", &["--timeout", "1s"]).failed_with("apply has failed: INSERT on public.orders");

    rig.replica().sql("DELETE FROM orders");
    rig.server.cli(&["capture", "stop", "shop"]);
    rig.source.sql("INSERT INTO orders DEFAULT VALUES");
    rig.against_replica("cutover", &[]).failed_with("it is stopped");
    let idle = run(&mut rig.command(&["--idle-exit", "100ms"])).succeeded();
    assert!(idle.stderr.contains("the source may have later changes: the capture is stopped"), "{}", idle.stderr);
}
