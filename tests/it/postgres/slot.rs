//! The slot and the connection: what is confirmed when, and what ends a capture.

use super::{
    cluster::Cluster,
    rig::{PUBLIC, Rig, TABLE_T, number, text},
};
use crate::support::{run, wait_until};

#[test]
fn the_slot_follows_other_databases_while_captured_tables_are_idle() {
    let rig = Rig::new(&[TABLE_T, "CREATE DATABASE other"], PUBLIC);
    rig.cluster.session_for("postgres", "other").sql("CREATE TABLE noise AS SELECT generate_series(1, 20000)");
    let passed = |scn| format!("SELECT confirmed_flush_lsn - '0/0' > {scn} FROM pg_replication_slots");
    rig.db.wait_for(&passed(rig.scn()), "t");
    wait_until("retained bytes", || number(&rig.status()["progress"]["retainedLogBytes"]) > 0);

    rig.server.cli(&["capture", "drop", "c"]);
    let left = "SELECT (SELECT count(*) FROM pg_replication_slots), (SELECT count(*) FROM pg_publication), \
        (SELECT count(*) FROM pg_event_trigger), to_regnamespace('tailrace')";
    assert_eq!(rig.db.sql(left), ["0|0|0|NULL"]);
}

#[test]
fn a_slot_that_is_gone_or_ahead_aborts() {
    let rig = Rig::new(&[TABLE_T], PUBLIC);
    rig.stop();
    let slot = rig.slot();
    rig.db.each(&["INSERT INTO t VALUES (1, 'missed')", &format!("SELECT pg_drop_replication_slot('{slot}')")]);
    rig.start();
    assert_eq!(rig.abort_reason(), "SLOT_MISSING");
    rig.db.each(&[
        &format!("SELECT pg_create_logical_replication_slot('{slot}', 'pgoutput')"),
        "INSERT INTO t VALUES (2, 'later')",
    ]);
    rig.start();
    assert_eq!(rig.abort_reason(), "SLOT_AHEAD");
    assert_eq!(rig.changes_before_abort(), [""; 0]);
}

#[test]
fn an_invalidated_slot_aborts() {
    let rig = Rig::on(Cluster::start_with(&["max_slot_wal_keep_size = 1MB"]), "postgres");
    rig.db.sql(TABLE_T);
    rig.capture(&rig.cluster.url(), &[], PUBLIC);
    rig.stop();
    wait_until("the slot to be invalidated", || {
        rig.db.each(&["SELECT pg_logical_emit_message(true, 'x', ''), pg_switch_wal()", "CHECKPOINT"]);
        rig.db.sql("SELECT wal_status FROM pg_replication_slots") == ["lost"]
    });
    rig.start();
    assert_eq!(rig.abort_reason(), "SLOT_INVALIDATED");
}

#[test]
fn another_timeline_or_system_aborts() {
    let mut rig = Rig::new(&[TABLE_T], PUBLIC);
    rig.cluster.stop();
    rig.cluster.write_file("recovery.signal", "");
    rig.cluster.write_file("postgresql.auto.conf", "restore_command = 'false'");
    rig.cluster.restart();
    assert_eq!(rig.abort_reason(), "TIMELINE_CHANGED");

    rig.cluster.become_another_system();
    rig.start();
    assert_eq!(rig.abort_reason(), "DATABASE_CHANGED");
}

#[test]
fn nothing_is_lost_or_repeated_through_crashes_on_either_side() {
    let mut rig = Rig::new(&[TABLE_T], PUBLIC);
    for round in 0..4 {
        rig.db.sql(&format!(
            "ALTER TABLE t RENAME {} TO v{}",
            if round == 0 { "v".to_owned() } else { format!("v{round}") },
            round + 1
        ));
        for batch in 0..10 {
            rig.db.sql(&format!("INSERT INTO t SELECT {} + generate_series(1, 50)", round * 500 + batch * 50));
        }
        match round {
            0 | 2 => rig.server.restart(),
            1 => rig.cluster.kill(),
            _ => rig.cluster.stop(),
        }
        if round % 2 == 1 {
            rig.cluster.restart();
            rig.db = rig.cluster.session();
        }
    }
    let rows: Vec<_> = rig.changes().into_iter().filter(|line| !line.starts_with("TABLE t")).collect();
    assert_eq!(rows, (0..2000).map(|n| format!("INSERT t id={} v{}=NULL", n + 1, n / 500 + 1)).collect::<Vec<_>>());
}

#[test]
fn a_paused_capture_keeps_its_connection_and_confirms_nothing_new() {
    let rig = Rig::on(Cluster::start_with(&["wal_sender_timeout = 4s"]), "postgres");
    rig.db.sql(TABLE_T);
    rig.capture(&rig.cluster.url(), &["--max-queue-bytes", "1MiB", "--parallelism", "4"], PUBLIC);
    let incompressible = "(SELECT string_agg(md5(g || ' ' || n), '') FROM generate_series(1, 50) n)";
    let insert = |ids| rig.db.sql(&format!("INSERT INTO t SELECT g, {incompressible} FROM generate_series({ids}) g"));
    insert("1, 1000");
    rig.catch_up();
    insert("1001, 6000");
    let end = rig.scn();
    wait_until("a pause", || text(&rig.status()["state"]).contains("PAUSED"));
    let sender = rig.db.sql("SELECT pid, now() + '5 s' FROM pg_stat_replication").remove(0);
    let (pid, later) = sender.split_once('|').unwrap();
    rig.db.wait_for(&format!("SELECT pid FROM pg_stat_replication WHERE reply_time > '{later}'"), pid);
    assert_eq!(rig.db.sql(&format!("SELECT confirmed_flush_lsn - '0/0' < {end} FROM pg_replication_slots")), ["t"]);

    let mut rows = 0;
    wait_until("every row", || {
        let mut reading = rig.server.command(&["subscribe", "c", "--subscriber", "test", "--idle-exit", "50ms"]);
        rows += run(&mut reading).succeeded().stdout.matches("COMMAND_TYPE_INSERT").count();
        rows >= 6000
    });
    assert_eq!(rows, 6000);
}
