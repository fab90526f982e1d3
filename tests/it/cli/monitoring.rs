//! The metrics that the alert rules and the dashboard in `deploy/monitoring` rely on.

use std::{collections::BTreeSet, fs};

use jiff::Timestamp;
use serde_json::Value;
use tempfile::TempDir;

use super::{json, say, start_orders, words};
use crate::support::{Server, simulate, wait_until};

const ALERTS: &str = include_str!("../../../deploy/monitoring/alerts.yaml");
const DASHBOARD: &str = include_str!("../../../deploy/monitoring/dashboard.json");

/// A capture that has read all but the last log, where transactions are open, and the LCRs that it has queued.
fn stopped_short() -> (Server, Vec<Value>) {
    let dir = TempDir::new().unwrap();
    let workload = "--rows 12000 --rows-per-transaction 40 --open-transactions 100 --log-size 2MiB --seed 1";
    simulate(&dir.path().join("db"), &words(workload));
    let mut logs: Vec<_> = fs::read_dir(dir.path().join("db/redo")).unwrap().map(|log| log.unwrap().path()).collect();
    logs.sort();
    fs::remove_file(logs.pop().unwrap()).unwrap();
    let server = Server::start_in(dir, &words("--metrics-listen 127.0.0.1:0"), &[]);
    start_orders(&server);
    wait_until("the end of the logs", || progress(&server)["caughtUp"] == true);
    let lcrs = server.cli(&words("subscribe orders --subscriber reader --idle-exit 200ms")).json_values();
    (server, lcrs)
}

fn progress(server: &Server) -> Value {
    json(server, "capture show orders")["capture"]["progress"].take()
}

/// The metrics that a text names, and each with every value of `stage`, `state` and `status` that it selects.
fn selections(text: &str) -> BTreeSet<(&str, String)> {
    let mut found = BTreeSet::new();
    for (start, _) in text.match_indices("tailrace_") {
        let rest = &text[start..];
        let (name, rest) = rest.split_at(rest.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap());
        found.insert((name, String::new()));
        let matchers = rest.strip_prefix('{').map_or("", |rest| rest.split_once('}').unwrap().0);
        for (label, values) in matchers.split(',').filter_map(|matcher| matcher.trim().split_once('=')) {
            let values = values.trim_matches(['~', '\\', '"']).split('|').filter(|value| !value.starts_with('$'));
            found.extend(values.map(|value| (name, format!("{label}=\"{value}\""))));
        }
    }
    found
}

#[test]
fn the_server_exports_all_that_the_alerts_and_the_dashboard_select() {
    let (mut server, _) = stopped_short();
    let metrics = server.http_get("/metrics");
    for text in [ALERTS, DASHBOARD] {
        let selections = selections(text);
        assert!(selections.contains(&("tailrace_capture_status", r#"status="aborted""#.to_owned())));
        for (name, label) in selections {
            let is_sample = |line: &str| line.split(['{', ' ']).next() == Some(name) && line.contains(&label);
            assert!(metrics.lines().any(is_sample), "no {name} {label} in\n{metrics}");
        }
    }
}

#[test]
fn the_oldest_transaction_is_timed_by_the_commit_after_its_begin_and_keeps_that_time() {
    let (mut server, lcrs) = stopped_short();
    let oldest = progress(&server)["oldestTransaction"].take();
    let scn = |scn: &Value| scn.as_str().unwrap().parse::<u64>().unwrap();
    let seconds = |time: &Value| time.as_str().unwrap().parse::<Timestamp>().unwrap().as_second();
    let commits: Vec<_> = lcrs.iter().filter(|lcr| lcr.get("commit").is_some()).collect();
    let next = commits.iter().find(|commit| scn(&commit["commitScn"]) > scn(&oldest["beginScn"])).unwrap();
    assert_eq!(oldest["beginTime"], next["commitTime"]);

    let age = seconds(&commits.last().unwrap()["commitTime"]) - seconds(&next["commitTime"]);
    assert!(age > 0);
    let sample = format!("\ntailrace_capture_oldest_transaction_age_seconds{{capture=\"orders\"}} {age}\n");
    assert!(server.http_get("/metrics").contains(&sample));

    say(&server, "capture stop orders");
    server.restart();
    say(&server, "capture start orders");
    wait_until("the end of the logs", || progress(&server)["caughtUp"] == true);
    assert_eq!(progress(&server)["oldestTransaction"], oldest);
}
