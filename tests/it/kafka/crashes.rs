//! Simulated Oracle redo through a server and a publisher that is killed again and again, against the truth.

use std::{collections::BTreeMap, fs, process::Command, thread, time::Duration};

use prost_reflect::{DescriptorPool, DynamicMessage};
use rdkafka::consumer::Consumer;
use serde_json::Value;

use super::broker::{Broker, Record, java};
use crate::{
    simulator::truth::{Case, text},
    support::{Process, Server, arg, run, simulate, wait_until},
};

const KILLS: u64 = 6;

/// A server whose capture `name` has read all of a simulated case.
pub struct Captured {
    server: Server,
    pub case: Case,
    name: &'static str,
}

impl Captured {
    pub fn new(name: &'static str, flags: &str) -> Self {
        let server = Server::start();
        let dir = server.dir().join("case");
        simulate(&dir, &flags.split(' ').collect::<Vec<_>>());
        let (case, dictionary, redo) = (Case::open(&dir), arg(dir.join("dictionary.json")), arg(dir.join("redo")));
        server.cli(&["capture", "create", name, "--dictionary", &dictionary, "--archive-dir", &redo]);
        server.cli(&["rule", "add", name, "--schema", "app", "--ddl"]);
        // It holds the queue while the probe reads.
        server.cli(&["subscribe", name, "--subscriber", "kafka", "--idle-exit", "0", "--no-ack"]);
        server.cli(&["capture", "start", name]);
        let last = format!("\"commitScn\":\"{}\"", case.changes.last().unwrap()["commit_scn"]);
        wait_until("the capture to reach the last commit", || {
            server.cli(&["subscribe", name, "--subscriber", "probe", "--idle-exit", "0"]).stdout.contains(&last)
        });
        Self { server, case, name }
    }

    pub fn publisher(&self, broker: &Broker, flags: &[&str]) -> Command {
        let mut command = self.server.command(&["kafka", self.name, "--brokers", &broker.address]);
        command.args(flags);
        command
    }

    /// Starts a publisher, and returns once it has written a row to `topic`, committed or not.
    fn begin(&self, broker: &Broker, flags: &[&str], topic: &str) -> Process {
        let watcher = broker.consumer("read_uncommitted");
        let end = || watcher.fetch_watermarks(topic, 0, Duration::from_secs(1)).map_or(0, |(_, end)| end);
        let mut publisher = Process::spawn(self.publisher(broker, flags).args(["--idle-exit", "0"]));
        wait_until("the publisher to start", || publisher.stderr().contains("publishing") || !publisher.is_running());
        let before = end();
        wait_until("a message", || end() > before || !publisher.is_running());
        publisher
    }

    /// Kills publishers at once after a first message, inside a Kafka transaction, and at random times after one.
    fn kill_publishers(&self, broker: &Broker, flags: &[&str], topic: &str) {
        for kill in 0..KILLS {
            let mut publisher = self.begin(broker, flags, topic);
            thread::sleep(Duration::from_millis(kill % 2 * fastrand::u64(..400)));
            let outcome = publisher.kill();
            assert!(outcome.status.code().is_none_or(|code| code == 0), "{outcome:?}");
        }
    }
}

/// The messages of all tables' topics and of `more`, in the order of the stream.
pub fn records(broker: &Broker, prefix: &str, more: Option<String>) -> Vec<Record> {
    let position = |record: &Record| record.headers["tailrace.position"].clone();
    let mut all = Vec::new();
    for topic in broker.topics(&format!("{prefix}.")).into_iter().chain(more) {
        let records = broker.read(&topic);
        assert!(records.is_sorted_by_key(|record| (record.partition, position(record))), "{topic} is out of order");
        let mut homes = BTreeMap::new();
        for record in records.iter().filter(|record| record.key.is_some()) {
            assert_eq!(*homes.entry(&record.key).or_insert(record.partition), record.partition);
        }
        all.extend(records);
    }
    all.sort_by_cached_key(position);
    all
}

/// The rows, DDL and commits that `--format lcr` has published, as `tailrace subscribe` prints them.
pub fn published_lcrs(broker: &Broker, prefix: &str) -> Vec<Value> {
    let pool = DescriptorPool::decode(&include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"))[..]).unwrap();
    let to_json = |record: &Record| {
        let lcr = DynamicMessage::decode(
            pool.get_message_by_name("tailrace.v1.Lcr").unwrap(),
            record.value.as_deref().unwrap(),
        );
        serde_json::to_value(lcr.unwrap()).unwrap()
    };
    let mut lcrs: Vec<Value> = records(broker, prefix, Some(format!("{prefix}-events"))).iter().map(to_json).collect();
    // Definitions and notices go to every partition.
    lcrs.retain(|lcr| lcr.get("table").or(lcr.get("notice")).is_none());
    lcrs
}

fn assert_some_were_aborted(broker: &Broker, topic: &str) {
    assert!(broker.read_with("read_uncommitted", topic).len() > broker.read(topic).len(), "no kill hit a transaction");
}

#[test]
fn lcrs_arrive_exactly_once_whether_the_publisher_the_server_or_the_broker_is_killed() {
    let mut broker = Broker::start();
    let mut captured =
        Captured::new("lcrs", "--rows 30000 --shape savepoints,ddl,huge-lob --ddl-every 300 --lob-size 2MiB");
    let (flags, topic) = (["--format", "lcr", "--partitions", "3"], "lcrs.APP.ORDERS");
    captured.kill_publishers(&broker, &flags, topic);
    let mut survivor = captured.begin(&broker, &flags, topic);
    broker.restart();
    captured.server.restart();
    survivor.wait().succeeded();

    let lcrs = published_lcrs(&broker, "lcrs");
    captured.case.assert_delivered(&lcrs);
    assert_some_were_aborted(&broker, topic);
    let shown =
        captured.server.grpcurl("tailrace.v1.LcrService/GetSubscriber", r#"{"capture":"lcrs","subscriber":"kafka"}"#);
    assert!(text(&shown.json()["subscriber"]["acknowledgedPosition"]) >= text(&lcrs.last().unwrap()["position"]));
}

#[test]
fn kafka_connect_reads_every_true_value_exactly_once_from_a_publisher_that_is_killed() {
    let (broker, captured) = (Broker::shared(), Captured::new("json", "--rows 6000 --release 23 --shape scalar-types"));
    let (flags, topic) = (["--partitions", "2"], "json.APP.ORDERS");
    captured.kill_publishers(broker, &flags, topic);
    run(captured.publisher(broker, &flags).args(["--idle-exit", "0"])).succeeded();

    let line = |record: &Record| {
        [record.key.as_deref().unwrap(), b"\n", record.value.as_deref().unwrap_or_default(), b"\n"].concat()
    };
    let messages = captured.server.dir().join("messages");
    fs::write(&messages, records(broker, "json", None).iter().flat_map(line).collect::<Vec<_>>()).unwrap();
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/kafka/Compare.java");
    let compared = run(java().arg(source).arg(captured.case.dir.join("expected.jsonl")).arg(messages)).succeeded();
    assert_eq!(compared.stdout.trim(), "6000 changes agree");
    assert_some_were_aborted(broker, topic);
}
