//! Promotions of a standby, on a version that can synchronize slots.

use super::{
    cluster::Cluster,
    rig::{PUBLIC, Rig, TABLE_T},
};
use crate::support::wait_until;

/// A capture whose URL names a primary and its standby.
fn with_standby() -> (Rig, Cluster) {
    let rig = Rig::on(Cluster::start_version(18, &[]), "postgres");
    rig.db.sql(TABLE_T);
    let standby = rig.cluster.start_standby();
    let url = format!("postgres://postgres@127.0.0.1:{},127.0.0.1:{}/postgres", rig.cluster.port(), standby.port());
    rig.capture(&url, &[], PUBLIC);
    (rig, standby)
}

fn synchronize(rig: &Rig, standby: &Cluster) {
    let session = standby.session();
    wait_until("a lasting copy of the slot", || {
        // The copy lasts only once the slot on the primary has passed what the standby has already given up.
        rig.db.sql("SELECT pg_log_standby_snapshot()");
        let _ = session.try_sql("SELECT pg_sync_replication_slots()");
        session.sql("SELECT synced AND NOT temporary FROM pg_replication_slots") == ["t"]
    });
}

fn wait_for_replay(rig: &Rig, standby: &Cluster) {
    let end = rig.db.sql("SELECT pg_current_wal_flush_lsn()").remove(0);
    standby.session().wait_for(&format!("SELECT pg_last_wal_replay_lsn() >= '{end}'"), "t");
}

fn promote(rig: &mut Rig, standby: Cluster) {
    standby.sql("SELECT pg_promote()");
    rig.db = standby.session();
    rig.cluster = standby;
}

#[test]
fn a_promotion_is_followed_when_the_standby_has_everything() {
    let (mut rig, standby) = with_standby();
    synchronize(&rig, &standby);
    // The copy of the slot is behind the first of these, and the capture behind the others.
    assert_eq!(rig.changes_from(&["INSERT INTO t VALUES (1, 'read')"]), ["INSERT t id=1 v=read"]);
    rig.stop();
    rig.db.each(&["ALTER TABLE t RENAME v TO w", "INSERT INTO t VALUES (2, 'unread')"]);
    wait_for_replay(&rig, &standby);
    rig.cluster.kill();
    promote(&mut rig, standby);
    rig.db.sql("CREATE TABLE u (id int PRIMARY KEY); INSERT INTO u VALUES (3)");
    rig.start();
    assert_eq!(rig.changes(), ["TABLE t id w", "INSERT t id=2 w=unread", "TABLE u id", "INSERT u id=3"]);

    rig.server.restart();
    assert_eq!(rig.changes_from(&["DELETE FROM u"]), ["DELETE u id=3"]);
    assert!(rig.subscribe("copier", &["--copy"]).succeeded().stdout.contains("unread"));
}

#[test]
fn a_running_capture_follows_a_switchover() {
    let (mut rig, standby) = with_standby();
    synchronize(&rig, &standby);
    rig.db.sql("INSERT INTO t VALUES (1, 'old')");
    rig.cluster.stop();
    promote(&mut rig, standby);
    assert_eq!(rig.changes_from(&["INSERT INTO t VALUES (2, 'new')"]), ["INSERT t id=1 v=old", "INSERT t id=2 v=new"]);
}

#[test]
fn a_promotion_that_loses_a_captured_transaction_aborts() {
    let (mut rig, mut standby) = with_standby();
    synchronize(&rig, &standby);
    standby.stop();
    rig.changes_from(&["INSERT INTO t VALUES (1, 'lost')"]);
    rig.stop();
    rig.cluster.kill();
    standby.restart();
    promote(&mut rig, standby);
    // The new log is then longer than the old one, which would hide the loss from a check of its end.
    rig.db.sql("INSERT INTO t SELECT generate_series(1, 1000)");
    rig.start();
    assert_eq!(rig.abort_reason(), "TIMELINE_CHANGED");
    assert!(rig.status()["error"].to_string().contains("has the old log only up to"));
}

#[test]
fn a_promotion_without_a_copy_of_the_slot_aborts() {
    let (mut rig, standby) = with_standby();
    rig.cluster.stop();
    promote(&mut rig, standby);
    assert_eq!(rig.abort_reason(), "TIMELINE_CHANGED");
    assert!(rig.status()["error"].to_string().contains("no synchronized copy"));
}
