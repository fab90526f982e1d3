//! What apply reports to the server, and where that shows.

use crate::{
    apply::replica::{Replication, capture},
    postgres::cluster::Cluster,
    support::{Server, wait_until},
};

#[test]
fn the_state_the_error_and_the_lag_of_apply_are_shown_and_outlast_a_restart() {
    let server = Server::start_with(&["--metrics-listen", "127.0.0.1:0"]);
    let source = Cluster::start();
    source.session().each(&["CREATE DATABASE replica", "CREATE TABLE t (id int PRIMARY KEY)"]);
    capture(&server, "shop", &source.url());
    let mut rig = Replication { replica_url: source.url_for("postgres", "replica"), server, source };
    let list = |server: &Server| server.cli(&["subscriber", "list", "shop"]).stdout;
    let mut apply = rig.start_apply();
    wait_until("a report", || list(&rig.server).contains("0.0 s  replicating"));

    let blocker = rig.replica();
    blocker.each(&["BEGIN", "INSERT INTO t VALUES (1)"]);
    let blocker_id = blocker.sql("SELECT pg_backend_pid()").remove(0);
    rig.source.sql("INSERT INTO t VALUES (1)");
    wait_until("a report of the lock", || {
        list(&rig.server).split("blocked: ").nth(1).is_some_and(|it| it.contains(&blocker_id))
    });
    blocker.sql("COMMIT");
    apply.wait().failed_with("duplicate key");

    rig.server.restart();
    let shown = |args: &[&str]| rig.server.try_cli(args).stdout;
    for text in [list(&rig.server), shown(&["capture", "show", "shop"]), shown(&["check", "shop"])] {
        assert!(text.contains("failed: INSERT on public.t, key (id = 1)"), "{text}");
    }
    let subscriber = rig.server.cli(&["subscriber", "show", "shop", "apply", "--json"]).json()["subscriber"].take();
    assert_eq!(subscriber["report"]["lastError"]["reason"], "APPLY_CONFLICT");
    assert!(subscriber["lagSeconds"].as_f64().unwrap() > 0.0, "{subscriber}");
    let failed = r#"tailrace_subscriber_state{capture="shop",subscriber="apply",state="failed"} 1"#;
    assert!(rig.server.http_get("/metrics").contains(failed));

    rig.replica().sql("DELETE FROM t");
    rig.catch_up(&[]);
    let text = rig.server.cli(&["subscriber", "show", "shop", "apply"]).stdout;
    assert!(text.contains("stopped") && text.contains("APPLY_CONFLICT"), "{text}");
    assert!(!rig.server.try_cli(&["check", "shop"]).stdout.contains("SUBSCRIBER"));
}

#[test]
fn the_progress_of_a_copy_is_shown() {
    let rig = Replication::start(
        "CREATE TABLE a (id int PRIMARY KEY); INSERT INTO a SELECT generate_series(1, 2000);
         CREATE TABLE b (id int PRIMARY KEY); INSERT INTO b SELECT generate_series(1, 10); ANALYZE",
    );
    let replica = rig.replica();
    replica.each(&["CREATE TABLE b (id int PRIMARY KEY)", "BEGIN", "LOCK b IN SHARE MODE"]);
    let _apply = crate::support::Process::spawn(&mut rig.command(&["--jobs", "1"]));
    wait_until("a report of the first table", || {
        let shown = rig.server.try_cli(&["subscriber", "show", "shop", "apply", "--json"]).stdout;
        let shown: serde_json::Value = serde_json::from_str(&shown).unwrap_or_default();
        shown["subscriber"]["report"]["copy"]
            == serde_json::json!({"copiedTables": 1, "totalTables": 2, "copiedRows": "2000", "estimatedRows": "2010"})
    });
    replica.sql("COMMIT");
    wait_until("the copy's end", || rig.server.cli(&["subscriber", "list", "shop"]).stdout.contains("replicating"));
}

#[test]
fn a_hold_that_nobody_renews_ends() {
    let rig = Replication::start("CREATE TABLE t (id int PRIMARY KEY)");
    let _apply = rig.start_apply();
    let hold = |more: &str| {
        let request = format!(r#"{{"capture": "shop", "subscriber": "apply"{more}}}"#);
        rig.server.grpcurl("tailrace.v1.LcrService/HoldSubscriber", &request)
    };
    let id = hold("").succeeded().json()["holdId"].take();
    hold("").failed_with("held by someone else");
    rig.source.sql("INSERT INTO t VALUES (1)");
    rig.replica().wait_for("SELECT count(*) FROM t", "1");
    hold(&format!(r#", "holdId": {id}"#)).failed_with("the hold has ended");
}
