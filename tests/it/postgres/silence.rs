//! Connections to the source that fall silent. A `connect_timeout` of 2 s makes the deadline 6 s.

use super::{
    cluster::Cluster,
    rig::{PUBLIC, Rig, TABLE_T, text},
};
use crate::support::{Proxy, wait_until};

fn through_proxy() -> (Rig, Proxy) {
    let mut rig = Rig::on(Cluster::start(), "postgres");
    rig.server.restart_with(&["--metrics-listen", "127.0.0.1:0"]);
    let proxy = Proxy::to(&format!("127.0.0.1:{}", rig.cluster.port()));
    rig.db.sql(TABLE_T);
    rig.capture(&format!("postgres://postgres@127.0.0.1:{}/postgres?connect_timeout=2", proxy.port()), &[], PUBLIC);
    (rig, proxy)
}

fn wait_until_waiting_for(rig: &Rig, words: &str) {
    wait_until(words, || {
        let progress = rig.status()["progress"].take();
        text(&progress["waitingFor"]).contains(words) && progress["caughtUp"].is_null()
    });
}

#[test]
fn a_swallowed_replication_connection_is_replaced() {
    let (rig, proxy) = through_proxy();
    let sender = rig.db.sql("SELECT pid, client_port FROM pg_stat_replication").remove(0);
    let (pid, port) = sender.split_once('|').unwrap();
    proxy.swallow_connection_from(port.parse().unwrap());
    rig.db.sql("INSERT INTO t VALUES (1, 'a')");
    assert_eq!(rig.changes(), ["INSERT t id=1 v=a"]);
    assert!(rig.server.log().contains("no answer for"));
    assert_ne!(rig.db.sql("SELECT pid FROM pg_stat_replication"), [pid]);
}

#[test]
fn a_silent_server_is_not_taken_for_an_idle_one() {
    let (mut rig, proxy) = through_proxy();
    rig.db.each(&["ALTER SYSTEM SET wal_sender_timeout = '5s'", "SELECT pg_reload_conf()"]);
    proxy.swallow_everything();
    rig.db.sql("INSERT INTO t VALUES (1, 'a')");
    wait_until("the outage in the status", || {
        let status = rig.status();
        status.to_string().contains("no answer for") && status["progress"]["caughtUp"].is_null()
    });
    let metrics = rig.server.http_get("/metrics");
    assert!(metrics.contains(r#"tailrace_capture_state{capture="c",state="reconnecting"} 1"#), "{metrics}");
    assert!(!metrics.lines().any(|line| line == r#"tailrace_capture_lag_seconds{capture="c"} 0.0"#), "{metrics}");
    proxy.swallow_open_connections();
    assert_eq!(rig.changes(), ["INSERT t id=1 v=a"]);
}

#[test]
fn a_long_wait_for_a_lock_is_reported_and_is_no_outage() {
    let (rig, _proxy) = through_proxy();
    let sender = rig.db.sql("SELECT pid FROM pg_stat_replication");
    let locker = rig.cluster.session();
    let locker_pid = locker.sql("SELECT pg_backend_pid()").remove(0);
    // The walsender reads this catalog before it sends a table's first row.
    locker.sql("BEGIN; LOCK TABLE pg_publication_rel");
    rig.db.sql("INSERT INTO t VALUES (1, 'a')");
    wait_until_waiting_for(&rig, &format!("a lock that is held by backend {locker_pid}"));
    wait_until("the deadline to pass", || {
        let waiting_for = rig.status()["progress"]["waitingFor"].take();
        text(&waiting_for).split(' ').nth_back(1).is_some_and(|seconds| seconds.parse().is_ok_and(|s: u32| s > 7))
    });
    locker.sql("COMMIT");
    assert_eq!(rig.changes(), ["INSERT t id=1 v=a"]);
    assert_eq!(rig.db.sql("SELECT pid FROM pg_stat_replication"), sender);
}
