//! The server's life, its standard services, its log and its metrics.

use std::{fs, net::TcpListener, os::unix::fs::PermissionsExt, path::Path};

use rustix::process::Signal;
use serde_json::Value;
use tailrace::proto::{GetCaptureRequest, GetServerInfoRequest};
use tempfile::TempDir;
use tonic::Code;

use super::{ROWS, all_rows, json, say, start_orders, words, workplace};
use crate::support::{Process, Proxy, Server, arg, run, tailrace, wait_until};

#[test]
fn grpcurl_needs_only_reflection() {
    let server = Server::start();
    let services = run(&mut server.grpcurl_command(&[], &["list"])).succeeded().stdout;
    for name in ["tailrace.v1.CaptureService", "tailrace.v1.LcrService", "grpc.health.v1.Health"] {
        assert!(services.lines().any(|line| line == name), "{services}");
    }
    for name in ["", "tailrace.v1.LcrService"] {
        let health = server.grpcurl("grpc.health.v1.Health/Check", &format!(r#"{{"service":"{name}"}}"#));
        assert_eq!(health.succeeded().json()["status"], "SERVING");
    }
    let described = run(&mut server.grpcurl_command(&[], &["describe", "tailrace.v1.Lcr"])).succeeded().stdout;
    assert!(described.contains("// Where this LCR stands in the stream."), "{described}");
    server
        .grpcurl("tailrace.v1.CaptureService/GetCapture", r#"{"name":"none"}"#)
        .failed_with(r#""domain": "tailrace""#);
}

#[test]
fn a_second_server_is_told_who_owns_the_data() {
    let server = Server::start();
    let second = run(tailrace().args(["serve", "--listen", "127.0.0.1:0", "--data", &arg(server.data_dir())]));
    second
        .failed_with(server.endpoint())
        .failed_with(&format!("process {}", server.process.id()))
        .failed_with("--standby");
    assert_eq!(say(&server, "health"), "SERVING\n");
}

#[test]
fn unfit_settings_are_refused_before_anything_is_written() {
    let dir = TempDir::new().unwrap();
    for (flags, message) in [
        ("--listen 127.0.0.1:0", "no data directory"),
        ("--data d --listen 127.0.0.1", "HOST:PORT"),
        ("--data d --listen 0.0.0.0:0 --validate-only", "--insecure"),
        ("--data d --memory 256", "with its unit"),
        ("--data d --max-captures 100", "from 1 to 99"),
        ("--data d --tls-cert missing.pem", "--tls-key"),
        ("--data d --admin-token-file missing", "cannot read"),
        ("--config missing.toml", "missing.toml"),
    ] {
        run(tailrace().arg("serve").args(words(flags)).current_dir(&dir)).failed_with(message);
    }
    assert_eq!(fs::read_dir(&dir).unwrap().count(), 0);
}

#[test]
fn a_port_in_use_is_named() {
    let (dir, taken) = (TempDir::new().unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
    let address = taken.local_addr().unwrap().to_string();
    run(tailrace().args(["serve", "--data", &arg(dir.path()), "--listen", &address])).failed_with(&address);
}

#[test]
fn signals_end_it_cleanly_despite_a_frozen_subscriber() {
    let mut server = Server::start_in(workplace(&[]), &[], &[]);
    start_orders(&server);
    let mut frozen = Process::spawn(&mut server.command(&words("subscribe orders --subscriber frozen")));
    frozen.wait_for_line("COMMAND_TYPE_INSERT");
    frozen.signal(Signal::STOP);
    for signal in [Signal::TERM, Signal::INT] {
        server.process.signal(signal);
        assert!(server.process.wait().succeeded().stderr.contains("stopped"));
        server.try_cli(&["health"]).failed_with("cannot reach");
        server.restart();
        assert_eq!(json(&server, "capture show orders")["capture"]["status"], "CAPTURE_STATUS_ENABLED");
    }
    assert_eq!(all_rows(&server).len(), ROWS);
    assert_private(&server.data_dir());
}

fn assert_private(path: &Path) {
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0, "{path:?}");
    fs::read_dir(path).into_iter().flatten().for_each(|entry| assert_private(&entry.unwrap().path()));
}

#[tokio::test]
async fn an_oversized_request_is_refused_and_harms_nothing() {
    let server = Server::start();
    let refusal = server.captures().get_capture(GetCaptureRequest { name: "x".repeat(17 << 20) }).await.unwrap_err();
    assert_eq!(refusal.code(), Code::OutOfRange, "{refusal}");
    server.captures().get_server_info(GetServerInfoRequest {}).await.unwrap();
}

#[test]
fn the_json_log_audits_calls_at_any_level_and_holds_no_values() {
    let server = Server::start_in(workplace(&[]), &words("--log-format json --log-level error"), &[]);
    start_orders(&server);
    server.cli(&["rule", "add", "orders", "--table", "app.orders", "--negative", "--condition", "customer = 'Sesame'"]);
    server.try_cli(&["capture", "stop", "no\nsuch"]).failed_with("such");
    let lines: Vec<Value> = server.log().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let audited = |method: &str| {
        let line = lines.iter().find(|line| line["method"] == format!("tailrace.v1.CaptureService/{method}")).unwrap();
        ["target", "caller", "resource", "outcome"].map(|key| line[key].as_str().unwrap())
    };
    assert_eq!(audited("CreateCapture"), ["audit", "anonymous", "capture.name=orders capture.source=orders", "Ok"]);
    assert_eq!(audited("AddRules"), ["audit", "anonymous", "capture=orders", "Ok"]);
    assert_eq!(audited("StopCapture")[2], "name=no\nsuch");
    assert_ne!(audited("StopCapture")[3], "Ok");
    assert!(!server.log().contains("Sesame"));
}

#[test]
fn metrics_agree_with_the_status() {
    let mut server = Server::start_in(workplace(&[]), &words("--metrics-listen 127.0.0.1:0"), &[]);
    start_orders(&server);
    let last_scn = all_rows(&server).last().unwrap()["commitScn"].as_str().unwrap().to_owned();
    let formatted = r#"tailrace_capture_changes_total{capture="orders",stage="formatted"} "#;
    wait_until("the counters", || {
        let metrics = server.http_get("/metrics");
        metrics
            .lines()
            .filter_map(|line| line.strip_prefix(formatted))
            .any(|count| count.parse::<usize>().unwrap() >= ROWS)
    });
    let backlog =
        json(&server, "subscriber show orders reader")["subscriber"]["backlogBytes"].as_str().unwrap().to_owned();
    let metrics = server.http_get("/metrics");
    for sample in [
        "tailrace_owner 1".to_owned(),
        r#"tailrace_capture_status{capture="orders",status="enabled"} 1"#.to_owned(),
        r#"tailrace_capture_status{capture="orders",status="aborted"} 0"#.to_owned(),
        format!(r#"tailrace_capture_captured_scn{{capture="orders"}} {last_scn}"#),
        format!(r#"tailrace_subscriber_backlog_bytes{{capture="orders",subscriber="reader"}} {backlog}"#),
        "# EOF".to_owned(),
    ] {
        assert!(metrics.lines().any(|line| line == sample), "no {sample} in\n{metrics}");
    }
    let documented = include_str!("../../../docs/reference.md");
    for name in metrics.lines().filter_map(|line| line.strip_prefix("# TYPE tailrace_")?.split(' ').next()) {
        assert!(documented.contains(&format!("`{name}")), "{name} is not documented");
    }
    assert!(server.http_get("/readyz").starts_with("HTTP/1.1 200"));
    assert!(server.http_get("/other").starts_with("HTTP/1.1 404"));
}

#[test]
fn a_client_that_starts_with_the_server_waits_for_it() {
    let dir = TempDir::new().unwrap();
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
    let _server = Process::spawn(tailrace().args(["serve", "--listen", &address, "--data", &arg(dir.path())]));
    wait_until("the port", || std::net::TcpStream::connect(&address).is_ok());
    run(tailrace().args(["capture", "list", "--endpoint", &address])).succeeded();
}

#[test]
fn a_line_end_in_a_name_cannot_forge_a_line_of_the_text_log() {
    let server = Server::start_in(workplace(&[]), &[], &[]);
    let forged = "logs\nFORGED ERROR";
    fs::create_dir(server.dir().join(forged)).unwrap();
    server.cli(&["capture", "create", "c", "--dictionary", "db/dictionary.json", "--archive-dir", forged]);
    say(&server, "rule add c --table app.orders");
    for log in fs::read_dir(server.dir().join("db/redo")).unwrap().map(Result::unwrap) {
        let mut bytes = fs::read(log.path()).unwrap();
        bytes[1500] ^= 1;
        fs::write(server.dir().join(forged).join(log.file_name()), bytes).unwrap();
    }
    server.try_cli(&words("capture start c"));
    wait_until("the name in the log", || server.log().contains("FORGED"));
    assert!(server.log().contains("logs\\nFORGED") && !server.log().contains("\nFORGED"), "{}", server.log());
}

#[test]
fn both_ends_give_up_a_silent_subscription_and_the_subscriber_comes_back() {
    let server = Server::start_in(workplace(&[]), &[], &[]);
    super::create_orders(&server);
    say(&server, "rule add orders --table app.orders");
    let proxy = Proxy::to(server.address());
    let endpoint = format!("127.0.0.1:{}", proxy.port());
    let subscribe = |name| {
        Process::spawn(&mut server.command(&["subscribe", "orders", "--subscriber", name, "--endpoint", &endpoint]))
    };
    let connected = || say(&server, "subscriber list orders --json").matches("\"connected\"").count();
    let (survivor, mut vanished) = (subscribe("survivor"), subscribe("vanished"));
    wait_until("both streams", || connected() == 2);

    proxy.swallow_open_connections();
    vanished.kill();
    say(&server, "capture start orders");
    wait_until("the rows", || survivor.stdout().matches("\"row\":").count() == ROWS);
    assert!(survivor.stderr().contains("trying again"), "{}", survivor.stderr());
    wait_until("the server to drop the other", || connected() == 1);
}
