//! A destination that does not answer.

use super::script::*;
use crate::{
    postgres::cluster::Cluster,
    support::{Process, Proxy, wait_until},
};

const IDS: &str = "SELECT string_agg(id::text, ' ' ORDER BY id) FROM app.t";

/// An apply that is inside a transaction, and gets the rest once the stage stops withholding it.
fn start(stage: &Stage, cluster: &Cluster, url: &str, timeout: &str) -> Process {
    stage.commit([plain_table(), insert(&[id(1)])]);
    stage.apply(cluster, &[]).succeeded();
    stage.commit([insert(&[id(2)]), insert(&[id(3)])]);
    stage.script().withheld_from = Some(4);
    let flags = ["--to", url, "--idle-exit", "0", "--destination-timeout", timeout];
    let apply = Process::spawn(stage.command(&["apply", "play"]).args(flags));
    wait_until("the stream to break off", || apply.stderr().contains("trying again: cut"));
    apply
}

#[test]
fn a_swallowed_connection_is_given_up_and_its_locks_are_freed() {
    let (stage, cluster) = (Stage::start(), Cluster::start());
    let proxy = Proxy::to(&format!("127.0.0.1:{}", cluster.port()));
    let mut apply = start(&stage, &cluster, &format!("postgres://postgres@127.0.0.1:{}/postgres", proxy.port()), "2s");
    proxy.swallow_open_connections();
    stage.script().withheld_from = None;
    let log = apply.wait().succeeded().stderr;
    assert!(log.contains("trying again: ") && log.contains("silent for 2 s"), "{log}");
    assert_eq!(cluster.sql(IDS), ["1 2 3"]);
}

#[test]
fn a_wait_for_a_lock_is_reported_and_outlasts_the_limit() {
    let (stage, cluster) = (Stage::start(), Cluster::start());
    let mut apply = start(&stage, &cluster, &cluster.url(), "5s");
    let blocker = cluster.session();
    let pid = blocker.sql("BEGIN; LOCK app.t; SELECT pg_backend_pid()").remove(0);
    stage.script().withheld_from = None;
    // The second warning comes a whole limit after the first.
    wait_until("two warnings", || apply.stderr().matches(&format!("behind process {pid}")).count() >= 2);
    blocker.sql("COMMIT");
    let log = apply.wait().succeeded().stderr;
    assert!(!log.contains("silent"), "{log}");
    assert_eq!(cluster.sql(IDS), ["1 2 3"]);
}
