//! What a stream holds, and how it ends.

use std::fs;

use serde_json::{Value, json};
use tailrace::proto::{AcknowledgeRequest, SubscribeRequest};
use tonic::Code;

use super::rig::{CAPTURE, Rig, assert_refused, assert_same, call, request};
use crate::support::{Process, Server, arg, corpus, wait_for};

#[test]
#[cfg_attr(not(corpus), ignore = "no corpus in ../shared/corpus")]
fn the_real_oracle_row_reaches_grpcurl_by_reflection() {
    let case = corpus().join("oracle-23-free");
    let server = Server::start();
    let (dictionary, redo) = (arg(case.join("dictionary.json")), arg(case.join("redo")));
    server.cli(&["capture", "create", "real", "--dictionary", &dictionary, "--archive-dir", &redo]);
    server.cli(&["rule", "add", "real", "--table", "OLR_TEST.TEST_CDC"]);
    server.cli(&["capture", "start", "real"]);

    let request = r#"{"capture": "real", "subscriber": "curl", "create_subscriber": true}"#;
    let grpcurl = Process::spawn(&mut server.grpcurl_command(&["-d", request], &["tailrace.v1.LcrService/Subscribe"]));
    let lcrs = wait_for("a commit from grpcurl", || {
        let stdout = grpcurl.stdout();
        let responses = serde_json::Deserializer::from_str(&stdout).into_iter::<Value>().map_while(Result::ok);
        let lcrs = responses.flat_map(|response| response["lcrs"].as_array().cloned().unwrap_or_default());
        let lcrs: Vec<_> = lcrs.filter(|lcr| lcr.get("table").is_none()).collect();
        lcrs.iter().any(|lcr| lcr.get("commit").is_some()).then_some(lcrs)
    });
    let [row, commit] = &lcrs[..] else { panic!("{lcrs:#?}") };
    let header = ["sourceDatabase", "transactionId", "scn", "commitScn"].map(|field| row[field].as_str().unwrap());
    assert_eq!(header, ["FREEPDB1", "10.12.572", "2267707", "2267708"]);
    let expected = json!({
        "commandType": "COMMAND_TYPE_INSERT", "objectOwner": "OLR_TEST", "objectName": "TEST_CDC",
        "rowId": "AAARwWAAYAAAAAOAAA",
        "newValues": [{"name": "ID", "number": "1"}, {"name": "NAME", "text": "hello world"}],
    });
    assert_eq!(row["row"], expected);

    let request = json!({"capture": "real", "subscriber": "curl", "position": commit["position"]});
    let reply = server.grpcurl("tailrace.v1.LcrService/Acknowledge", &request.to_string()).succeeded().json();
    assert_eq!(reply["acknowledgedPosition"], commit["position"]);
}

#[test]
fn subscribers_resume_independently() {
    let rig = Rig::start(1000, &[]);
    let (truth, last) = (&rig.truth, rig.last_position());
    assert_same(&rig.subscribe("a", "").up_to(last), truth);

    let middle = (500..).find(|index| truth[*index].row_id.is_some()).unwrap();
    assert_eq!(rig.acknowledge("a", &truth[middle].position).unwrap(), truth[middle].position);
    assert_eq!(rig.acknowledge("a", &truth[3].position).unwrap(), truth[middle].position);
    assert_same(&rig.subscribe("b", "").up_to(last), truth);
    assert_same(&rig.subscribe("a", &truth[900].position).up_to(last), &truth[901..]);
    assert_same(&rig.subscribe("a", &truth[7].position).up_to(last), &truth[8..]);
    assert_same(&rig.subscribe("a", "").up_to(last), &truth[middle + 1..]);

    assert_refused(rig.acknowledge("a", &"z".repeat(last.len())), Code::OutOfRange, "POSITION_BEYOND_END");
    assert_refused(rig.acknowledge("a", &last[1..]), Code::InvalidArgument, "INVALID_POSITION");
    assert_refused(rig.acknowledge("nobody", last), Code::NotFound, "SUBSCRIBER_NOT_FOUND");
    let uncreated = SubscribeRequest { create_subscriber: false, ..request("nobody", "") };
    assert_refused(rig.try_subscribe(uncreated), Code::NotFound, "SUBSCRIBER_NOT_FOUND");
    let elsewhere = SubscribeRequest { capture: "other".into(), ..request("a", "") };
    assert_refused(rig.try_subscribe(elsewhere), Code::NotFound, "CAPTURE_NOT_FOUND");
}

#[test]
fn heartbeats_give_the_epoch_at_once_and_a_position_to_acknowledge() {
    let mut rig = Rig::without_logs(300, &[]);
    let mut reader = rig.subscribe("s", "");
    let first = reader.next().unwrap().heartbeat.unwrap();
    assert_eq!(first.epoch, 1);
    let source = first.source.unwrap();
    assert_eq!(source.dialect(), tailrace::proto::Dialect::Oracle);
    assert!(source.row_ids && !source.tags && !source.copy, "{source:?}");
    rig.archive(usize::MAX);
    let last = rig.truth.last().unwrap();
    let (received, heartbeat) = reader.until_heartbeat(|beat| beat.end_of_queue && beat.position >= last.position);
    assert_same(&received, &rig.truth);
    assert!(heartbeat.scanned_scn + 1 >= last.commit_scn && !heartbeat.capture_stopped, "{heartbeat:?}");
    rig.acknowledge("s", &heartbeat.position).unwrap();
    assert_eq!(rig.capture().applied_scn, last.commit_scn);

    rig.server.cli(&["capture", "stop", CAPTURE]);
    assert_eq!(reader.until_heartbeat(|beat| beat.capture_stopped).1.abort_reason, "");
}

#[test]
fn an_abort_follows_all_that_was_queued_and_the_stream_outlasts_it() {
    let mut rig = Rig::without_logs(1500, &[]);
    let name = rig.held_logs[2].file_name().unwrap().to_owned();
    let whole = fs::read(&rig.held_logs[2]).unwrap();
    let mut damaged = whole.clone();
    damaged[whole.len() / 2 + 100] ^= 1;
    fs::write(&rig.held_logs[2], damaged).unwrap();
    rig.archive(usize::MAX);

    let mut reader = rig.subscribe("s", "");
    let (mut received, heartbeat) = reader.until_heartbeat(|beat| !beat.abort_reason.is_empty());
    assert_eq!(heartbeat.abort_reason, rig.capture().error.unwrap().reason);
    assert!(heartbeat.abort_message.contains(name.to_str().unwrap()), "{heartbeat:?}");
    assert!(received.last().unwrap().row_id.is_none() && received.len() < rig.truth.len());

    fs::write(rig.server.dir().join("archive").join(name), whole).unwrap();
    rig.server.cli(&["capture", "start", CAPTURE]);
    received.extend(reader.up_to(rig.last_position()));
    assert_same(&received, &rig.truth);
}

#[test]
fn moving_the_start_back_begins_an_epoch() {
    let mut rig = Rig::without_logs(600, &[]);
    let (first_scn, later_scn) = (rig.capture().start_scn, rig.truth[300].commit_scn);
    let move_start = |rig: &Rig, scn: u64| {
        rig.server.cli(&["capture", "stop", CAPTURE]);
        rig.server.cli(&["capture", "alter", CAPTURE, "--start-scn", &scn.to_string()]);
        rig.server.cli(&["capture", "start", CAPTURE]);
    };
    move_start(&rig, later_scn);
    rig.archive(usize::MAX);
    let (last, mut reader) = (rig.last_position().to_owned(), rig.subscribe("s", ""));
    assert_same(&reader.up_to(&last), &rig.truth[rig.truth.partition_point(|change| change.commit_scn < later_scn)..]);
    rig.acknowledge("s", &last).unwrap();

    move_start(&rig, first_scn);
    assert_refused(reader.until_error().1, Code::FailedPrecondition, "EPOCH_CHANGED");
    rig.server.restart();
    let stale = SubscribeRequest { epoch: 1, ..request("s", &last) };
    assert_refused(rig.try_subscribe(stale), Code::FailedPrecondition, "EPOCH_CHANGED");
    let stale =
        AcknowledgeRequest { capture: CAPTURE.into(), subscriber: "s".into(), position: last.clone(), epoch: 1 };
    assert_refused(call(rig.client().acknowledge(stale)), Code::FailedPrecondition, "EPOCH_CHANGED");
    let mut reader = rig.try_subscribe(SubscribeRequest { epoch: 2, ..request("s", "") }).unwrap();
    assert_same(&reader.up_to(&last), &rig.truth);
    assert!(rig.segments().iter().all(|path| path.parent().unwrap().ends_with("2")));
}

#[test]
fn streams_end_when_replaced_shut_down_or_dropped() {
    let mut rig = Rig::start(50, &[]);
    let (mut first, mut second) = (rig.subscribe("s", ""), rig.subscribe("s", ""));
    assert_refused(first.until_error().1, Code::Aborted, "STREAM_REPLACED");
    let capture_id = second.next().unwrap().heartbeat.unwrap().capture_id;
    assert_same(&second.up_to(rig.last_position()), &rig.truth);

    rig.server.terminate().succeeded();
    assert_refused(second.until_error().1, Code::Unavailable, "SHUTTING_DOWN");

    rig.server.restart();
    let same = SubscribeRequest { capture_id, ..request("s", "") };
    let (mut third, source) = (rig.try_subscribe(same.clone()).unwrap(), rig.capture().source);
    rig.server.cli(&["capture", "drop", CAPTURE]);
    assert_refused(third.until_error().1, Code::NotFound, "CAPTURE_NOT_FOUND");
    assert!(rig.segments().is_empty());

    rig.server.cli(&["capture", "create", CAPTURE, "--source", &source]);
    assert_refused(rig.try_subscribe(same), Code::FailedPrecondition, "CAPTURE_REPLACED");
    assert_refused(rig.subscriber("s"), Code::NotFound, "SUBSCRIBER_NOT_FOUND");
}
