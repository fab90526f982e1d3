//! The WAL that a slot keeps is measured and warned about when the capture is not reading.

use std::net::TcpListener;

use super::{
    cluster::Cluster,
    rig::{PUBLIC, Rig, TABLE_T, number, text},
};
use crate::support::{wait_for, wait_until};

const AT_RISK: &str = "about to be invalidated";
const UNMEASURED: &str = "cannot be measured";

fn rig(flags: &[&str]) -> Rig {
    // No checkpoint comes unasked, so a slot that is over its limit stays valid.
    let mut rig = Rig::on(Cluster::start_with(&["max_wal_size = 4GB", "checkpoint_timeout = 1h"]), "postgres");
    rig.server.restart_with(&["--metrics-listen", "127.0.0.1:0"]);
    rig.db.sql(TABLE_T);
    rig.capture(&rig.cluster.url(), flags, PUBLIC);
    rig
}

fn metric(rig: &mut Rig, name: &str) -> u64 {
    let series = format!("tailrace_capture_{name}{{capture=\"c\"}} ");
    rig.server.http_get("/metrics").lines().find_map(|line| line.strip_prefix(&series)).unwrap().parse().unwrap()
}

fn warnings_with(rig: &Rig, words: &str) -> usize {
    rig.status()["progress"]["warnings"].to_string().matches(words).count()
}

/// Writes WAL, and waits for the status and the metric to give what PostgreSQL then says that the slot keeps.
#[track_caller]
fn assert_growth_is_measured(rig: &mut Rig) -> u64 {
    // Two segments of 1 MB.
    rig.db.each(&["SELECT pg_logical_emit_message(true, 'test', '')", "SELECT pg_switch_wal()"].repeat(2));
    let kept = |rig: &Rig| -> u64 {
        rig.db.sql("SELECT pg_current_wal_lsn() - restart_lsn FROM pg_replication_slots")[0].parse().unwrap()
    };
    let at_least = kept(rig);
    let shown = wait_for("the status to show the WAL", || {
        Some(number(&rig.status()["progress"]["retainedLogBytes"])).filter(|shown| *shown >= at_least)
    });
    assert!((shown..=kept(rig)).contains(&metric(rig, "retained_log_bytes")));
    shown
}

#[track_caller]
fn assert_risk_is_warned_of(rig: &mut Rig) {
    rig.db.each(&["ALTER SYSTEM SET max_slot_wal_keep_size = '1MB'", "SELECT pg_reload_conf()"]);
    wait_until("a warning", || warnings_with(rig, AT_RISK) == 1);
    assert_eq!(metric(rig, "warnings"), 1);
    wait_until("the warning in the log", || rig.server.log().contains(AT_RISK));
}

#[test]
fn while_stopped_and_after_a_restart_until_the_slot_is_lost() {
    let mut rig = rig(&[]);
    rig.stop();
    assert_growth_is_measured(&mut rig);
    rig.server.restart();
    assert_growth_is_measured(&mut rig);
    assert_risk_is_warned_of(&mut rig);

    rig.db.sql("CHECKPOINT");
    wait_until("word of the loss", || warnings_with(&rig, "has invalidated") == 1);
    assert_eq!((metric(&mut rig, "retained_log_bytes"), warnings_with(&rig, AT_RISK)), (0, 0));
}

#[test]
fn while_aborted() {
    let mut rig = rig(&[]);
    let publication = rig.db.sql("SELECT pubname FROM pg_publication").remove(0);
    rig.db.sql(&format!("ALTER PUBLICATION {publication} SET (publish = 'delete')"));
    assert_eq!(rig.abort_reason(), "SETUP_CHANGED");
    assert_growth_is_measured(&mut rig);
    assert_risk_is_warned_of(&mut rig);
}

#[test]
fn while_paused() {
    let mut rig = rig(&["--max-queue-bytes", "1MiB"]);
    let incompressible = "(SELECT string_agg(md5(g || ' ' || n), '') FROM generate_series(1, 50) n)";
    let insert = |ids| rig.db.sql(&format!("INSERT INTO t SELECT g, {incompressible} FROM generate_series({ids}) g"));
    insert("1, 1000");
    rig.catch_up();
    insert("1001, 3000");
    wait_until("a pause", || text(&rig.status()["state"]).contains("PAUSED"));
    // What was confirmed before the pause may yet move the slot.
    rig.db.wait_for("SELECT flush_lsn = confirmed_flush_lsn FROM pg_stat_replication, pg_replication_slots", "t");
    assert_growth_is_measured(&mut rig);
    assert_risk_is_warned_of(&mut rig);
    assert!(text(&rig.status()["state"]).contains("PAUSED"));
}

#[test]
fn a_database_that_is_down_or_silent_keeps_the_last_figure_and_blocks_nothing() {
    let mut rig = rig(&[]);
    rig.stop();
    let last = assert_growth_is_measured(&mut rig);
    rig.cluster.stop();
    wait_until("a warning", || warnings_with(&rig, UNMEASURED) == 1);

    let silent = TcpListener::bind(("127.0.0.1", rig.cluster.port())).unwrap();
    silent.set_nonblocking(true).unwrap();
    let (unanswered, _) = wait_for("a measurement to begin", || silent.accept().ok());
    assert!(metric(&mut rig, "retained_log_bytes") >= last);
    assert_eq!(warnings_with(&rig, UNMEASURED), 1);
    assert!(silent.accept().is_err(), "a scrape or a call went to the database");
    drop((unanswered, silent));

    rig.cluster.restart();
    wait_until("the warning to go", || warnings_with(&rig, UNMEASURED) == 0);
}
