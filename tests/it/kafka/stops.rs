//! What stops the publisher, what is in Kafka then, and the ways on.

use std::fs;

use rdkafka::consumer::Consumer;
use rustix::process::Signal;
use serde_json::{Value as Json, json};
use tailrace::proto::{Lcr, NoticeKind, TableDefinition, column::Value, lcr::Kind};

use super::{
    broker::PASSWORD,
    envelope::{Play, acknowledged, definition, row},
};
use crate::{
    apply::script::*,
    postgres::cluster::free_port,
    support::{PATIENCE, Process, arg, run, wait_until},
};

fn keys(play: &Play) -> Vec<Json> {
    play.changes().iter().map(|change| change[0]["ID"].clone()).collect()
}

#[test]
fn a_message_over_either_limit_stops_after_all_earlier_transactions_and_before_its_own() {
    let play = Play::new("large");
    play.stage.commit([Kind::Table(definition()), row(1, "small")]);
    let part = "x".repeat(250_000);
    let pieces = (0..6).map(|index| Kind::Row(piece(3, text("V", &part), 1 + index * 250_000, index == 5)));
    let large = insert(&[id(3), ("N", Value::Null(true)), chunked("V")]);
    let second = play.stage.commit([row(2, "small"), large].into_iter().chain(pieces));
    play.publish(&[]).failed_with("-X message.max.bytes");
    let raised = ["-X", "message.max.bytes=2000000", "-X", "compression.type=none"];
    play.publish(&raised).failed_with("large.APP.T").failed_with("max.message.bytes");
    assert_eq!(keys(&play), [1]);
    assert!(acknowledged(&play) < second);

    play.broker.delete_topic("large.APP.T");
    assert!(play.publish(&raised).succeeded().stderr.contains("large.APP.T was deleted"));
    assert_eq!(keys(&play), [2, 3]);
    assert!(play.changes()[1][3]["V"] == part.repeat(6));

    play.stage.commit([row(4, "small")]);
    assert!(!play.publish(&[]).succeeded().stderr.contains("was deleted"));
    play.broker.delete_topic("large.APP.T");
    play.broker.create_topic("large.APP.T", ("cleanup.policy", "delete"));
    play.stage.commit([row(5, "small")]);
    assert!(play.publish(&[]).succeeded().stderr.contains("large.APP.T was deleted"));
    play.broker.delete_topic("large.APP.T");
    play.stage.commit([notice(NoticeKind::TableDropped)]);
    play.publish(&[]).succeeded();
    assert_eq!(play.changes(), [json!([null, "t", null, null])]);
}

#[test]
fn batches_fit_a_topic_with_a_low_limit_also_if_it_comes_while_the_publisher_runs() {
    const LIMIT: (&str, &str) = ("max.message.bytes", "32768");
    let mut random = fastrand::Rng::with_seed(1);
    let mut rows = || Vec::from_iter((0..3000).map(|key| row(key, &format!("{:x}", random.u128(..)))));
    for (name, format) in [("low", "debezium"), ("low-3", "debezium3"), ("low-lcr", "lcr")] {
        let play = Play::new(name);
        play.broker.create_topic(&play.topic(), LIMIT);
        play.stage.commit([Kind::Table(definition())].into_iter().chain(rows()));
        let published = play.publish(&["--format", format]).succeeded();
        assert!(!published.stderr.contains("trying again"), "{}", published.stderr);
        assert_eq!(play.records().iter().filter(|record| record.key.is_some()).count(), 3000);
    }

    let play = Play::new("lowered");
    play.stage.commit([Kind::Table(definition())].into_iter().chain(rows()));
    play.stage.script().withheld_from = Some(1);
    let mut publisher = Process::spawn(play.command(&["-X", "compression.type=none"]).args(["--idle-exit", "0"]));
    wait_until("the definition", || publisher.stderr().contains("lowered-events"));
    play.broker.create_topic(&play.topic(), LIMIT);
    play.stage.script().withheld_from = None;
    assert!(publisher.wait().succeeded().stderr.contains("now takes batches of only"));
    assert_eq!(play.records().len(), 3000);
}

#[test]
fn a_state_topic_is_read_whatever_its_compression() {
    for codec in ["zstd", "gzip", "snappy"] {
        let play = Play::new(codec);
        let settings = [("cleanup.policy", "compact"), ("compression.type", codec)];
        play.broker.create_topic_with(&format!("{codec}-state"), &settings);
        play.stage.commit([Kind::Table(definition()), row(1, "a")]);
        play.publish(&[]).succeeded();
        play.stage.commit([row(2, "b")]);
        play.publish(&["-X", &format!("compression.type={codec}")]).succeeded();
        assert_eq!(keys(&play), [1, 2]);
    }
}

#[test]
fn lost_changes_unknown_kinds_and_undefined_tables_are_never_passed_over() {
    let play = Play::new("gaps");
    play.stage.commit([row(0, "early")]);
    play.stage.commit([Kind::Table(definition()), row(1, "a")]);
    play.stage.commit([notice(NoticeKind::ChangesSkipped), row(2, "b")]);
    play.stage.commit([row(3, "c")]);
    let unknown = Lcr { position: "999999".into(), ..Default::default() };
    play.stage.script().lcrs.push(unknown);
    play.publish(&[]).failed_with("tailrace prepare gaps");
    play.publish(&["--instantiation-scn", "app.t=1"]).failed_with("--ignore-notice changes-skipped");
    assert_eq!(keys(&play), [1]);
    play.publish(&["--ignore-notice", "changes-skipped"]).failed_with("Upgrade");
    assert_eq!(keys(&play), [1, 2, 3]);
}

#[test]
fn without_copies_a_name_that_is_used_again_does_not_keep_its_rows() {
    let play = Play::new("reused");
    let named =
        |name: &str, object_id| Kind::Table(TableDefinition { object_name: name.into(), object_id, ..definition() });
    // Rules can give two tables one name.
    play.stage.commit([named("T", 9), named("T", 1), row(1, "a")]);
    play.stage.commit([notice(NoticeKind::TableRenamed)]);
    play.publish(&[]).succeeded();
    let taken = play.stage.commit([named("T", 2), row(2, "b")]);
    play.publish(&[]).failed_with("--ignore-notice table-renamed").failed_with(&taken);
    play.publish(&["--ignore-notice", "table-renamed"]).succeeded();
    play.stage.commit([named("U", 2)]);
    let returned = play.stage.commit([named("T", 2), row(3, "c")]);
    play.publish(&[]).failed_with(&format!("--skip {returned}"));
    play.publish(&["--skip", &returned]).succeeded();
    assert_eq!(play.changes().iter().map(|change| &change[1]).collect::<Vec<_>>(), ["c", "t", "c", "c"]);
}

#[test]
fn instantiation_scns_hold_without_the_flag_until_another_is_given() {
    let play = Play::new("loaded");
    play.stage.commit([Kind::Table(definition()), row(1, "a")]);
    play.publish(&["--instantiation-scn", "2"]).succeeded();
    (2..=3).for_each(|key| drop(play.stage.commit([row(key, "a")])));
    play.publish(&[]).succeeded();
    play.publish(&["--instantiation-scn", "app.t=9"]).succeeded();
    play.publish(&["--instantiation-scn", "\"APP\".T=4"]).succeeded();
    (4..=5).for_each(|key| drop(play.stage.commit([row(key, "a")])));
    play.publish(&[]).succeeded();
    assert_eq!(keys(&play), [3, 5]);
}

#[test]
fn a_state_that_is_partly_gone_or_from_a_later_version_is_refused() {
    let play = Play::new("damaged");
    play.stage.commit([Kind::Table(definition()), row(1, "a")]);
    play.publish(&[]).succeeded();
    play.broker.write("damaged-state", br#"{"table":["APP","T"]}"#, None);
    play.publish(&[]).failed_with("has lost a part of the state");
    play.publish(&["--start-over", "--no-copy"]).succeeded();
    play.publish(&[]).succeeded();

    let mut progress = play.broker.read("damaged-state").pop().unwrap().json();
    progress["version"] = 2.into();
    play.broker.write("damaged-state", br#""progress""#, Some(progress.to_string().as_bytes()));
    play.publish(&[]).failed_with("a later version");
}

#[test]
fn the_position_in_kafka_decides_and_its_loss_is_noticed() {
    let play = Play::new("position");
    play.stage.commit([Kind::Table(definition()), row(1, "a")]);
    play.publish(&[]).succeeded();
    play.stage.script().acknowledged.clear();
    play.stage.commit([row(2, "b")]);
    play.publish(&[]).succeeded();
    assert_eq!(keys(&play), [1, 2]);
    let request = play.stage.script().requests.last().cloned().unwrap();
    assert_eq!((request.after_position.as_str(), request.epoch, request.capture_id.as_str()), ("000003", 7, "id"));
    play.publish(&["--format", "lcr"]).failed_with("--format debezium");

    play.broker.delete_topic("position-state");
    play.broker.create_topic("position-state", ("cleanup.policy", "delete"));
    play.publish(&[]).failed_with("would expire");
    play.broker.delete_topic("position-state");
    play.publish(&["--no-copy"]).failed_with("holds no position");
    assert_eq!(keys(&play), [1, 2]);
}

#[test]
fn dead_bootstrap_brokers_do_not_stop_the_start() {
    let play = Play::new("bootstrap");
    play.stage.commit([Kind::Table(definition()), row(1, "a")]);
    // Each client picks one at random.
    let dead = [(); 4].map(|()| format!("127.0.0.1:{}", free_port())).join(",");
    play.publish(&["--brokers", &dead]).succeeded();
    assert_eq!(keys(&play), [1]);
}

#[test]
fn an_older_publisher_is_fenced_in_the_middle_of_its_transaction() {
    let play = Play::new("fence");
    play.stage.commit([Kind::Table(definition()), row(1, "a"), row(2, "b")]);
    let mut older = stall_after_first_row(&play, &[]);
    older.signal(Signal::STOP);
    play.stage.script().withheld_from = None;
    play.publish(&[]).succeeded();
    older.signal(Signal::CONT);
    older.wait().failed_with("a newer publisher");
    assert_eq!(keys(&play), [1, 2]);
}

#[test]
fn a_transaction_that_outlasts_kafkas_timeout_is_published_again_whole() {
    let play = Play::new("slow");
    play.stage.commit([Kind::Table(definition()), row(1, "a"), row(2, "b")]);
    play.publish(&["-X", "transaction.timeout.ms=9000000"]).failed_with("transaction.max.timeout.ms");
    let mut publisher = stall_after_first_row(&play, &["-X", "transaction.timeout.ms=5000"]);
    // Reading waits until the broker has aborted the transaction.
    assert!(keys(&play).is_empty());
    play.stage.script().withheld_from = None;
    let outcome = publisher.wait().succeeded();
    assert!(outcome.stderr.contains("raise -X transaction.timeout.ms"), "{}", outcome.stderr);
    assert_eq!(keys(&play), [1, 2]);
}

#[test]
fn swallowed_connections_are_given_up() {
    let play = Play::new("silent");
    play.stage.commit([Kind::Table(definition()), row(1, "a"), row(2, "b")]);
    play.stage.script().withheld_from = Some(2);
    let brokers = format!("127.0.0.1:{}", play.broker.proxy.port());
    let flags = ["--brokers", &brokers, "--idle-exit", "0", "-X", "message.timeout.ms=5000"];
    let mut publisher = Process::spawn(play.stage.command(&["kafka", "silent"]).args(flags));
    wait_until("the stream to break off", || publisher.stderr().contains("trying again: cut"));
    play.broker.proxy.swallow_open_connections();
    play.stage.script().withheld_from = None;
    let log = publisher.wait().succeeded().stderr;
    assert!(log.contains("trying again: cannot publish to silent"), "{log}");
    assert_eq!(keys(&play), [1, 2]);
}

/// Starts a publisher, which gets a definition and one row and then waits for the rest of their transaction.
fn stall_after_first_row(play: &Play, flags: &[&str]) -> Process {
    play.stage.script().withheld_from = Some(2);
    let publisher = Process::spawn(play.command(flags).args(["--idle-exit", "0"]));
    wait_until("the row's topic", || publisher.stderr().contains(".APP.T"));
    let (watcher, topic) = (play.broker.consumer("read_uncommitted"), play.topic());
    wait_until("the row", || watcher.fetch_watermarks(&topic, 0, PATIENCE).is_ok_and(|(_, end)| end > 0));
    publisher
}

#[test]
fn tls_and_scram_work_from_a_file_and_no_password_is_printed() {
    let (play, dir) = (Play::new("secure"), tempfile::tempdir().unwrap());
    play.stage.commit([Kind::Table(definition()), row(1, "a")]);
    let publish = |last_line: &str| {
        let properties = format!(
            "\u{feff}# A comment\r\nsecurity.protocol = SASL_SSL\r\n\r\nssl.ca.location={}\n\
             sasl.mechanism=SCRAM-SHA-256\nsasl.username=tailrace\n{last_line}",
            arg(play.broker.certificate())
        );
        fs::write(dir.path().join("kafka.properties"), properties).unwrap();
        let mut command = play.stage.command(&["kafka", "secure", "--brokers", &play.broker.secure_address]);
        command.args(["--properties-file", "kafka.properties", "--idle-exit", "0"]).current_dir(&dir);
        let outcome = run(command.args(["--log-level", "trace", "-X", "debug=all"]));
        assert!(!outcome.stderr.contains(PASSWORD), "{}", outcome.stderr);
        outcome
    };
    publish(&format!("{PASSWORD}=")).failed_with("line 7: librdkafka has no such property");
    publish(&format!("sasl.jaas.config={PASSWORD}")).failed_with("line 7");
    publish("acks=1").failed_with("sets acks itself");
    let refused = publish(&format!("sasl.password={PASSWORD}?")).failed_with("cannot reach Kafka");
    assert!(refused.stderr.lines().last().unwrap().contains("Authentication failed"), "{}", refused.stderr);
    publish(&format!("sasl.password={PASSWORD}")).succeeded();
    assert_eq!(keys(&play), [1]);
}
