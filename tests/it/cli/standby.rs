//! Failover between servers that share a data directory.

use std::fs;

use serde_json::Value;
use tempfile::TempDir;

use super::{say, words};
use crate::support::{Process, Server, arg, run, tailrace, wait_for, wait_until};

fn is_serving(server: &Server) -> bool {
    server.try_cli(&["health"]).status.success()
}

#[test]
fn a_standby_says_who_the_owner_is() {
    let dir = std::sync::Arc::new(TempDir::new().unwrap());
    let mut owner = Server::start_in(dir.clone(), &words("--standby --advertise https://cdc-0.test:7521"), &[]);
    let mut standby = Server::start_in(dir, &words("--standby --metrics-listen 127.0.0.1:0"), &[]);
    assert_eq!(standby.try_cli(&["health"]).failed_with("standing by").stdout, "NOT_SERVING\n");
    say(&standby, "health --live");
    let refusal = standby.grpcurl("tailrace.v1.CaptureService/ListCaptures", "{}");
    refusal.failed_with("Unavailable").failed_with("STANDBY").failed_with("https://cdc-0.test:7521");
    assert!(standby.http_get("/readyz").starts_with("HTTP/1.1 503"));
    assert!(standby.http_get("/metrics").contains("\ntailrace_owner 0\n"));
    say(&standby, &format!("capture list --endpoint {},{}", standby.address(), owner.address()));

    owner.standby().terminate().succeeded();
    owner.terminate().succeeded();
    wait_until("the takeover", || is_serving(&standby));
    assert!(standby.http_get("/metrics").contains("\ntailrace_owner 1\n"));
}

#[test]
fn killing_owners_under_load_loses_and_repeats_nothing() {
    let mut servers = vec![Server::start()];
    servers.extend([servers[0].standby(), servers[0].standby()]);
    let db = servers[0].dir().join("db");
    let mut database =
        Process::spawn(tailrace().args(words("simulate --seed 5 --rate 400 --log-size 256KiB --out")).arg(&db));
    wait_until("the first log", || fs::read_dir(db.join("redo")).is_ok_and(|mut logs| logs.next().is_some()));
    let online = (1..=3).map(|group| format!(" --online-log db/online/redo1_{group}.log")).collect::<String>();
    say(&servers[0], &format!("capture create orders --dictionary db/dictionary.json --archive-dir db/redo{online}"));
    say(&servers[0], "rule add orders --global");
    say(&servers[0], "capture start orders");
    let endpoints = servers.iter().map(Server::endpoint).collect::<Vec<_>>().join(",");
    let subscriber =
        Process::spawn(tailrace().args(words("subscribe orders --subscriber s --endpoint")).arg(endpoints));
    let received = || subscriber.stdout().matches('\n').count();

    for _ in 0..3 {
        let owner = wait_for("an owner", || servers.iter().position(is_serving));
        let before = received();
        wait_until("more changes", || received() > before + 100);
        assert_eq!(servers.iter().filter(|server| is_serving(server)).count(), 1);
        servers[owner].kill();
        wait_until("the takeover", || servers.iter().any(is_serving));
        servers[owner].restart_with(&["--standby"]);
    }
    database.terminate().succeeded();

    let changes = |lines: &str| {
        let lcrs = lines.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        lcrs.filter(|lcr| lcr.get("row").is_some() || lcr.get("commit").is_some()).collect::<Vec<_>>()
    };
    let mined = run(tailrace().args(["mine", "--dictionary", &arg(db.join("dictionary.json")), &arg(db.join("redo"))]));
    let expected = changes(&mined.succeeded().stdout);
    let rows = expected.iter().filter(|lcr| lcr.get("row").is_some()).count();
    assert_eq!(rows, fs::read_to_string(db.join("expected.jsonl")).unwrap().lines().count());
    let last = expected.last().unwrap()["position"].to_string();
    wait_until("the last commit", || subscriber.stdout().ends_with('\n') && subscriber.stdout().contains(&last));
    assert!(changes(&subscriber.stdout()) == expected, "the stream differs from the logs");
}
