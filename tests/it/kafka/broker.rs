//! An Apache Kafka broker on loopback, and reading from it.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::PathBuf,
    process::Command,
    sync::OnceLock,
    time::Duration,
};

use rdkafka::{
    ClientConfig, Message as _, Offset, TopicPartitionList,
    admin::{AdminClient, AdminOptions, NewPartitions, NewTopic, TopicReplication},
    consumer::{BaseConsumer, Consumer},
    error::KafkaError,
    message::Headers,
    producer::{BaseProducer, BaseRecord, Producer},
};
use serde_json::Value;
use tempfile::TempDir;

use crate::{
    postgres::cluster::free_port,
    support::{PATIENCE, Process, Proxy, run, tool, wait_for, wait_until},
};

pub const PASSWORD: &str = "open-sesame";

pub struct Broker {
    process: Process,
    pub address: String,
    /// Wants TLS with `certificate`, and SCRAM for the user `tailrace`.
    pub secure_address: String,
    /// A client that starts here is told to stay with it.
    pub proxy: Proxy,
    dir: TempDir,
}

#[derive(Debug)]
pub struct Record {
    pub partition: i32,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    pub headers: BTreeMap<String, String>,
}

impl Record {
    pub fn key_json(&self) -> Value {
        self.key.as_ref().map_or(Value::Null, |key| serde_json::from_slice(key).unwrap())
    }

    pub fn json(&self) -> Value {
        self.value.as_ref().map_or(Value::Null, |value| serde_json::from_slice(value).unwrap())
    }
}

pub fn java() -> Command {
    java_with("kafka")
}

/// With the jars of a directory in `.tools`, and set to start quickly.
pub fn java_with(tool_name: &str) -> Command {
    let jars = format!("{}/.tools/{tool_name}", env!("CARGO_MANIFEST_DIR"));
    assert!(fs::exists(&jars).unwrap(), "{tool_name} is not installed; `scripts/test --features kafka` installs it");
    let mut command = tool("java");
    command.args(["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xmx512m", "-Duser.timezone=UTC"]);
    command.args(["-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-cp", &format!("{jars}/*")]);
    command
}

impl Broker {
    /// A broker is slow to start, so tests share one and keep apart by their topics' prefixes. It ends with them.
    pub fn shared() -> &'static Self {
        static RUNNING: OnceLock<Broker> = OnceLock::new();
        RUNNING.get_or_init(Self::start)
    }

    pub fn start() -> Self {
        // The shared broker is never dropped, so its files are left to `cargo clean`.
        let dir = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let mut taken = BTreeSet::new();
        let mut ports = std::iter::repeat_with(free_port).filter(|port| taken.insert(*port));
        let [address, secure_address, proxied, controller] =
            [(); 4].map(|()| format!("127.0.0.1:{}", ports.next().unwrap()));
        let proxy = Proxy::to(&proxied);
        let proxy_port = proxy.port();
        let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        fs::write(dir.path().join("ca.pem"), identity.cert.pem()).unwrap();
        fs::write(dir.path().join("keystore.pem"), identity.signing_key.serialize_pem() + &identity.cert.pem())
            .unwrap();
        let settings = format!(
            "process.roles=broker,controller
             node.id=1
             controller.quorum.voters=1@{controller}
             controller.listener.names=CONTROLLER
             listeners=PLAINTEXT://{address},SASL_SSL://{secure_address},PROXIED://{proxied},CONTROLLER://{controller}
             advertised.listeners=PLAINTEXT://{address},SASL_SSL://{secure_address},PROXIED://127.0.0.1:{proxy_port}
             listener.security.protocol.map=PLAINTEXT:PLAINTEXT,SASL_SSL:SASL_SSL,PROXIED:PLAINTEXT,CONTROLLER:PLAINTEXT
             sasl.enabled.mechanisms=SCRAM-SHA-256
             listener.name.sasl_ssl.scram-sha-256.sasl.jaas.config=\
                 org.apache.kafka.common.security.scram.ScramLoginModule required;
             ssl.keystore.type=PEM
             ssl.keystore.location=keystore.pem
             log.dirs=data
             log.cleaner.dedupe.buffer.size=4194304
             broker.session.timeout.ms=4000
             broker.heartbeat.interval.ms=500
             offsets.topic.num.partitions=1
             offsets.topic.replication.factor=1
             transaction.abort.timed.out.transaction.cleanup.interval.ms=500
             transaction.state.log.num.partitions=1
             transaction.state.log.replication.factor=1
             transaction.state.log.min.isr=1"
        );
        fs::write(dir.path().join("broker.properties"), settings).unwrap();
        let mut format = java();
        format.args(["kafka.tools.StorageTool", "format", "-c", "broker.properties", "-t", "dGFpbHJhY2UtdGVzdC1pZA"]);
        format.args(["--add-scram", &format!("SCRAM-SHA-256=[name=tailrace,password={PASSWORD}]")]);
        run(format.current_dir(&dir)).succeeded();
        Self { process: launch(&dir, &address), address, secure_address, proxy, dir }
    }

    /// After `kill -9`.
    pub fn restart(&mut self) {
        self.process.kill();
        self.process = launch(&self.dir, &self.address);
    }

    pub fn certificate(&self) -> PathBuf {
        self.dir.path().join("ca.pem")
    }

    pub fn consumer(&self, isolation: &str) -> BaseConsumer {
        let mut config = self.config();
        config.set("group.id", "test").set("enable.auto.commit", "false").set("enable.partition.eof", "true");
        config.set("fetch.wait.max.ms", "10").set("isolation.level", isolation).create().unwrap()
    }

    /// Those that start with `prefix`, in order.
    pub fn topics(&self, prefix: &str) -> Vec<String> {
        let metadata = self.consumer("read_committed").fetch_metadata(None, PATIENCE).unwrap();
        let names = metadata.topics().iter().map(|topic| topic.name().to_owned());
        let mut names: Vec<_> = names.filter(|name| name.starts_with(prefix)).collect();
        names.sort();
        names
    }

    /// What is committed, partition after partition.
    pub fn read(&self, topic: &str) -> Vec<Record> {
        self.read_with("read_committed", topic)
    }

    pub fn read_with(&self, isolation: &str, topic: &str) -> Vec<Record> {
        let (consumer, ends) = (self.consumer(isolation), self.consumer("read_uncommitted"));
        let metadata = consumer.fetch_metadata(Some(topic), PATIENCE).unwrap();
        let (mut partitions, mut records) = (TopicPartitionList::new(), Vec::new());
        for partition in metadata.topics()[0].partitions() {
            let end = |client: &BaseConsumer| Some(client.fetch_watermarks(topic, partition.id(), PATIENCE).ok()?.1);
            // A commit is confirmed before the partitions have heard of it.
            wait_until("transactions to end", || end(&ends).is_some_and(|last| end(&consumer) >= Some(last)));
            partitions.add_partition_offset(topic, partition.id(), Offset::Beginning).unwrap();
        }
        consumer.assign(&partitions).unwrap();
        let mut unfinished: Vec<_> = partitions.elements().iter().map(|element| element.partition()).collect();
        while !unfinished.is_empty() {
            match wait_for("a message", || consumer.poll(Duration::from_millis(100))) {
                Err(KafkaError::PartitionEOF(ended)) => unfinished.retain(|partition| *partition != ended),
                message => {
                    let message = message.unwrap();
                    let headers = message.headers().into_iter().flat_map(Headers::iter);
                    let text = |bytes: Option<&[u8]>| String::from_utf8_lossy(bytes.unwrap()).into_owned();
                    records.push(Record {
                        partition: message.partition(),
                        key: message.key().map(<[u8]>::to_vec),
                        value: message.payload().map(<[u8]>::to_vec),
                        headers: headers.map(|header| (header.key.to_owned(), text(header.value))).collect(),
                    });
                }
            }
        }
        records.sort_by_key(|record| record.partition);
        records
    }

    pub fn create_topic(&self, topic: &str, setting: (&str, &str)) {
        self.create_topic_with(topic, &[setting]);
    }

    pub fn create_topic_with(&self, topic: &str, settings: &[(&str, &str)]) {
        let mut new = NewTopic::new(topic, 1, TopicReplication::Fixed(1));
        new.config.extend(settings);
        block_on(self.admin().create_topics([&new], &AdminOptions::new())).unwrap().pop().unwrap().unwrap();
        wait_until("the topic to appear", || self.topics(topic).contains(&topic.to_owned()));
    }

    pub fn grow_topic(&self, topic: &str, partitions: usize) {
        let (admin, new) = (self.admin(), NewPartitions::new(topic, partitions));
        block_on(admin.create_partitions([&new], &AdminOptions::new())).unwrap().pop().unwrap().unwrap();
        wait_until("the partitions to appear", || {
            admin.inner().fetch_metadata(Some(topic), PATIENCE).unwrap().topics()[0].partitions().len() == partitions
        });
    }

    pub fn write(&self, topic: &str, key: &[u8], value: Option<&[u8]>) {
        let producer: BaseProducer = self.config().create().unwrap();
        producer.send(BaseRecord { key: Some(key), payload: value, ..BaseRecord::to(topic) }).unwrap();
        producer.flush(PATIENCE).unwrap();
    }

    pub fn delete_topic(&self, topic: &str) {
        block_on(self.admin().delete_topics(&[topic], &AdminOptions::new())).unwrap().pop().unwrap().unwrap();
        wait_until("the topic to go", || !self.topics(topic).contains(&topic.to_owned()));
    }

    fn admin(&self) -> AdminClient<rdkafka::client::DefaultClientContext> {
        self.config().create().unwrap()
    }

    fn config(&self) -> ClientConfig {
        ClientConfig::new().set("bootstrap.servers", &self.address).clone()
    }
}

fn block_on<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(work)
}

fn launch(dir: &TempDir, address: &str) -> Process {
    let mut process = Process::spawn(java().args(["kafka.Kafka", "broker.properties"]).current_dir(dir));
    let client: BaseConsumer = ClientConfig::new().set("bootstrap.servers", address).create().unwrap();
    // It listens some time before it answers, and a publisher does not wait long for its first answer.
    wait_until("the broker to answer", || {
        assert!(process.is_running(), "the broker ended: {}", process.stderr());
        client.fetch_metadata(None, Duration::from_secs(1)).is_ok_and(|metadata| !metadata.brokers().is_empty())
    });
    process
}
