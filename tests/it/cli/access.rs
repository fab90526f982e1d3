//! Tokens, roles, log roots, allowed hosts and secrets.

use std::{fs, os::unix::fs::symlink};

use prost::Message;
use prost_types::FileDescriptorSet;
use tailrace::proto::{AcknowledgeRequest, CopyTablesRequest, GetSubscriberRequest, SubscribeRequest};
use tonic::{Code, Request, client::Grpc};
use tonic_prost::ProstCodec;

use super::{ROWS, all_rows, json, say, start_orders, words, workplace};
use crate::{
    postgres::cluster::Cluster,
    support::{Outcome, Server, run, wait_until},
};

const CREDENTIALS: &str = r#"
admin_token_file = "admin"

[credentials.grafana]
role = "monitor"
token_env = "MONITOR_TOKEN"

[credentials.warehouse]
role = "subscriber"
capture = "orders"
subscriber = "warehouse"
token_file = "subscriber"
"#;

fn token(role: &str) -> String {
    format!("the-token-of-the-{role}")
}

fn guarded() -> Server {
    let admin = format!("{}\r\n", token("admin"));
    let dir = workplace(&[("tailrace.toml", CREDENTIALS), ("admin", &admin), ("subscriber", &token("subscriber"))]);
    Server::start_in(dir, &words("--config tailrace.toml --log-level trace"), &[("MONITOR_TOKEN", &token("monitor"))])
}

fn as_role(server: &Server, role: &str, line: &str) -> Outcome {
    run(server.command(&words(line)).env("TAILRACE_TOKEN", token(role)))
}

/// Sends one message with any method. Only the status matters.
async fn call(server: &Server, path: &str, role: Option<&str>, message: impl Message + 'static) -> Code {
    let mut request = Request::new(message);
    if let Some(role) = role {
        request.metadata_mut().insert("authorization", format!("Bearer {}", token(role)).parse().unwrap());
    }
    let mut client = Grpc::new(server.channel());
    client.ready().await.unwrap();
    let answer = client.server_streaming(request, path.parse().unwrap(), ProstCodec::<_, ()>::default()).await;
    answer.map_or_else(|status| status.code(), |_| Code::Ok)
}

#[tokio::test]
async fn every_method_admits_exactly_its_roles() {
    let server = guarded();
    let descriptors =
        FileDescriptorSet::decode(&include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"))[..]).unwrap();
    let services = descriptors.file.iter().flat_map(|file| &file.service);
    let methods: Vec<_> =
        services.flat_map(|service| service.method.iter().map(move |method| (service, method))).collect();
    assert!(methods.len() > 30);
    for (service, method) in methods {
        let (name, path) = (method.name(), format!("/tailrace.v1.{}/{}", service.name(), method.name()));
        let only_reads = ["Get", "List", "Check", "Explain"].iter().any(|verb| name.starts_with(verb));
        let is_subscribers_own = ["Subscribe", "Acknowledge", "CopyTables", "GetSubscriber"].contains(&name)
            || ["ReportSubscriber", "GetBacklog", "HoldSubscriber", "InspectSource"].contains(&name);
        // The requests that name a subscriber all begin alike.
        let own = GetSubscriberRequest { capture: "orders".into(), subscriber: "warehouse".into() };
        let request = if is_subscribers_own { own } else { GetSubscriberRequest::default() };
        for nobody in [None, Some("stranger")] {
            assert_eq!(call(&server, &path, nobody, request.clone()).await, Code::Unauthenticated, "{path}");
        }
        for (role, allowed) in [("admin", true), ("monitor", only_reads), ("subscriber", is_subscribers_own)] {
            let code = call(&server, &path, Some(role), request.clone()).await;
            assert!(![Code::Unimplemented, Code::Unauthenticated].contains(&code), "{path} as {role}: {code:?}");
            assert_eq!(code != Code::PermissionDenied, allowed, "{path} as {role}: {code:?}");
        }
        let audited = server.log().lines().filter(|line| line.contains(&format!("{}\"", &path[1..]))).count();
        let expected = match name {
            "GetBacklog" => 2,
            "Acknowledge" | "ReportSubscriber" => 3,
            _ => 5,
        };
        assert_eq!(audited, expected, "{path}");
    }
    for version in ["v1", "v1alpha"] {
        let path = format!("/grpc.reflection.{version}.ServerReflection/ServerReflectionInfo");
        assert_eq!(call(&server, &path, None, ()).await, Code::Unauthenticated);
        assert_eq!(call(&server, &path, Some("subscriber"), ()).await, Code::Ok);
    }
    assert_eq!(call(&server, "/grpc.health.v1.Health/Check", None, ()).await, Code::Ok);
    assert_eq!(call(&server, "/tailrace.v1.CaptureService/Other", None, ()).await, Code::Unauthenticated);
    assert_eq!(call(&server, "/tailrace.v1.CaptureService/Other", Some("admin"), ()).await, Code::Unimplemented);
    assert!(!server.log().contains("the-token-of"));
}

#[tokio::test]
async fn a_subscribers_credential_is_bound_to_its_capture_and_name() {
    let server = guarded();
    let create = "capture create orders --dictionary db/dictionary.json --archive-dir db/redo";
    for line in [create, "rule add orders --global", "capture start orders"] {
        as_role(&server, "admin", line).succeeded();
    }
    wait_until("every row", || {
        let own = "subscribe orders --subscriber warehouse --no-ack --idle-exit 200ms --token-file subscriber";
        say(&server, own).matches("COMMAND_TYPE_").count() == ROWS
    });
    for (capture, subscriber) in [("orders", "other"), ("other", "warehouse"), ("orders", "Warehouse")] {
        let (capture, subscriber, role) = (capture.to_owned(), subscriber.to_owned(), Some("subscriber"));
        let path = |method| format!("/tailrace.v1.LcrService/{method}");
        let get = GetSubscriberRequest { capture, subscriber };
        let bytes = get.encode_to_vec();
        let codes = [
            call(&server, &path("Subscribe"), role, SubscribeRequest::decode(&*bytes).unwrap()).await,
            call(&server, &path("Acknowledge"), role, AcknowledgeRequest::decode(&*bytes).unwrap()).await,
            call(&server, &path("CopyTables"), role, CopyTablesRequest::decode(&*bytes).unwrap()).await,
            call(&server, &path("GetSubscriber"), role, get).await,
        ];
        assert_eq!(codes, [Code::PermissionDenied; 4]);
    }
    as_role(&server, "monitor", "capture show orders").succeeded();
    as_role(&server, "monitor", "capture stop orders").failed_with("the admin role");
    server.try_cli(&words("capture list")).failed_with("--token-file");
}

#[test]
fn a_token_is_replaced_and_revoked_without_a_restart() {
    let server = guarded();
    let works = |role| as_role(&server, role, "server show").status.success();
    assert!(works("admin") && !works("successor"));
    fs::write(server.dir().join("admin"), token("successor")).unwrap();
    wait_until("the new token", || works("successor"));
    assert!(!works("admin"));
    fs::remove_file(server.dir().join("admin")).unwrap();
    wait_until("the revocation", || !works("successor"));
    server.try_cli(&words("server show")).failed_with("needs a credential");
}

#[test]
fn logs_must_be_under_a_root() {
    let server = Server::start_in(workplace(&[]), &words("--log-root db"), &[]);
    fs::create_dir(server.dir().join("outside")).unwrap();
    symlink(server.dir().join("outside"), server.dir().join("db/link")).unwrap();
    let create =
        |flags: &str| server.try_cli(&words(&format!("source create s --dictionary db/dictionary.json {flags}")));
    for flags in [
        "--archive-dir outside",
        "--archive-dir db/../outside",
        "--archive-dir db/link",
        "--archive-dir db/redo --online-log db/link/a",
    ] {
        create(flags).failed_with("not under a log root");
    }
    create("--archive-dir db/redo").succeeded();
    server.try_cli(&words("source alter s --archive-dir outside")).failed_with("not under a log root");
}

#[test]
fn a_link_below_an_archive_directory_must_stay_under_a_root() {
    let server = Server::start_in(workplace(&[]), &words("--log-root db"), &[]);
    let at = |path: &str| server.dir().join(path);
    fs::rename(at("db/redo"), at("outside")).unwrap();
    fs::create_dir(at("db/redo")).unwrap();
    start_orders(&server);
    let log = fs::read_dir(at("outside")).unwrap().next().unwrap().unwrap().path();
    for (target, link) in [(at("outside"), "folder"), (log, "file")] {
        symlink(target, at("db/redo").join(link)).unwrap();
        let refusal = format!("{link}\" is not under a log root");
        wait_until(&refusal, || say(&server, "capture show orders").contains(&refusal));
        assert_eq!(json(&server, "capture show orders")["capture"].get("capturedScn"), None);
        fs::remove_file(at("db/redo").join(link)).unwrap();
    }
    fs::rename(at("outside"), at("db/inside")).unwrap();
    symlink(at("db/inside"), at("db/redo/folder")).unwrap();
    assert_eq!(all_rows(&server).len(), ROWS);
}

#[test]
fn a_password_goes_only_to_its_host_and_is_kept_nowhere() {
    let mut cluster = Cluster::start();
    cluster.sql("CREATE ROLE cdc LOGIN SUPERUSER PASSWORD 'open sesame'");
    cluster
        .write_file("pg_hba.conf", "host all cdc 127.0.0.1/32 scram-sha-256\nhost all postgres 127.0.0.1/32 trust\n");
    cluster.restart();
    let config = "allow_host = '127.0.0.1'
        secrets.shop = { host = '127.0.0.1', env = 'SHOP_PASSWORD' }
        secrets.other = { host = 'other.test', env = 'SHOP_PASSWORD' }";
    let flags = words("--config tailrace.toml --log-level trace");
    let mut server =
        Server::start_in(workplace(&[("tailrace.toml", config)]), &flags, &[("SHOP_PASSWORD", "open sesame")]);
    let create = |user_and_host: &str, secret: &str| {
        let url = format!("postgres://{user_and_host}:{}/postgres", cluster.port());
        server.try_cli(&["capture", "create", "shop", "--postgres", &url, "--password-secret", secret, "--json"])
    };
    let said = [
        create("cdc@localhost", "shop").failed_with("not an allowed host"),
        create("cdc@127.0.0.1", "other").failed_with("is not for"),
        create("cdc@127.0.0.1", "open sesame").failed_with("secret"),
        create("cdc:open%20sesame@127.0.0.1", "shop").failed_with("holds a password"),
        create("cdc@127.0.0.1", "shop").succeeded(),
        server.cli(&words("source show shop")),
        server.terminate(),
    ];
    assert!(!format!("{said:?}").contains("sesame"), "{said:#?}");
    assert_eq!(
        run(std::process::Command::new("grep").args(["-r", "sesame"]).arg(server.data_dir())).status.code(),
        Some(1)
    );
}
