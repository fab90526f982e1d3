//! librdkafka's properties: the user's, our defaults, and those that exactly-once depends on. No value is printed.

use std::{collections::BTreeMap, path::Path, time::Duration};

use rdkafka::{ClientConfig, config::RDKafkaLogLevel, error::KafkaError, types::RDKafkaConfRes};

use crate::{
    error::{Error, Result},
    text,
};

pub const DEFAULT_MESSAGE_BYTES: usize = 1_000_000;
/// The most that a broker allows by default.
const DEFAULT_TRANSACTION_MS: usize = 900_000;
const LONGEST_DELIVERY_MS: usize = 60_000;
const LEAST_QUEUE_KIB: usize = 32 << 10;

const RESERVED: [&str; 12] = [
    "acks",
    "allow.auto.create.topics",
    "auto.offset.reset",
    "bootstrap.servers",
    "enable.auto.commit",
    "enable.idempotence",
    "enable.partition.eof",
    "group.id",
    "isolation.level",
    "partitioner",
    "queue.buffering.max.kbytes",
    "transactional.id",
];

/// Of two names for one property, which wins would be left to chance.
const ALIASES: [(&str, &str); 4] = [
    ("compression.codec", "compression.type"),
    ("delivery.timeout.ms", "message.timeout.ms"),
    ("metadata.broker.list", "bootstrap.servers"),
    ("request.required.acks", "acks"),
];

pub struct Properties {
    brokers: String,
    given: BTreeMap<String, String>,
}

impl Properties {
    /// `flags` are `NAME=VALUE`, and override the file's lines.
    pub fn new(brokers: &[String], file: Option<&Path>, flags: &[String]) -> Result<Self> {
        let brokers: Vec<_> = brokers.iter().flat_map(|list| list.split(',')).map(str::trim).collect();
        let mut properties = Self { brokers: brokers.join(","), given: BTreeMap::new() };
        if brokers.iter().all(|broker| broker.is_empty()) {
            return Err(Error::invalid("--brokers is empty").remedy("Name one, as in kafka:9092"));
        }
        if let Some(path) = file {
            let text = text::read(path)?;
            for (line, number) in text.lines().map(str::trim).zip(1..) {
                if !line.is_empty() && !line.starts_with(['#', '!']) {
                    properties.add(line).map_err(|error| error.at(format!("{}, line {number}", path.display())))?;
                }
            }
        }
        for (flag, number) in flags.iter().zip(1..) {
            properties.add(flag).map_err(|error| error.at(format!("-X number {number}")))?;
        }
        Ok(properties)
    }

    fn add(&mut self, line: &str) -> Result<()> {
        let (name, value) = line.split_once('=').ok_or_else(|| Error::invalid("write it as NAME=VALUE"))?;
        let name = name.trim().to_ascii_lowercase();
        let value = value.trim();
        // librdkafka also takes a topic's property with this in front.
        let bare = name.strip_prefix("topic.").filter(|bare| !bare.starts_with("metadata.") && *bare != "blacklist");
        let name = bare.unwrap_or(&name);
        let name = ALIASES.iter().find(|(alias, _)| *alias == name).map_or(name, |(_, usual)| usual);
        if RESERVED.contains(&name) {
            return Err(Error::invalid(format!("the publisher sets {name} itself")).remedy("Leave it out"));
        }
        match ClientConfig::new().set(name, value).create_native_config() {
            Ok(_) => drop(self.given.insert(name.to_owned(), value.to_owned())),
            Err(KafkaError::ClientConfig(RDKafkaConfRes::RD_KAFKA_CONF_INVALID, words, ..)) => {
                return Err(Error::invalid(words.trim().replace(&format!("\"{value}\""), "\"…\"")));
            }
            // Not even the name is shown, since a stray line may be a password.
            Err(_) => {
                return Err(Error::invalid("librdkafka has no such property")
                    .remedy("Its CONFIGURATION.md lists them; some differ from the Java client's"));
            }
        }
        Ok(())
    }

    pub(super) fn brokers(&self) -> &str {
        &self.brokers
    }

    pub(super) fn message_bytes(&self) -> usize {
        self.number("message.max.bytes").unwrap_or(DEFAULT_MESSAGE_BYTES)
    }

    /// The most that the user, or else librdkafka, lets a batch of messages have.
    pub(super) fn batch_bytes(&self) -> usize {
        self.number("batch.size").unwrap_or(DEFAULT_MESSAGE_BYTES).min(self.message_bytes())
    }

    pub(super) fn transaction_timeout(&self) -> Duration {
        Duration::from_millis(self.transaction_ms() as u64)
    }

    fn transaction_ms(&self) -> usize {
        self.number("transaction.timeout.ms").unwrap_or(DEFAULT_TRANSACTION_MS)
    }

    fn number(&self, name: &str) -> Option<usize> {
        self.given.get(name)?.parse().ok()
    }

    pub(super) fn producer(&self, transactional_id: &str) -> ClientConfig {
        self.config(&[
            ("transactional.id", transactional_id),
            ("transaction.timeout.ms", &self.transaction_ms().to_string()),
            ("message.timeout.ms", &self.transaction_ms().min(LONGEST_DELIVERY_MS).to_string()),
            ("queue.buffering.max.kbytes", &LEAST_QUEUE_KIB.max(self.message_bytes() / 512).to_string()),
            ("compression.type", "lz4"),
            // A transaction often begins while the broker is still finishing the one before.
            ("retry.backoff.ms", "10"),
        ])
    }

    /// It sees the true end of a partition, open transactions included.
    pub(super) fn admin(&self) -> ClientConfig {
        self.config(&[("isolation.level", "read_uncommitted")])
    }

    /// librdkafka wants a group, though this consumer never joins it.
    pub(super) fn consumer(&self, group: &str) -> ClientConfig {
        let mut config = self.config(&[
            ("group.id", group),
            ("isolation.level", "read_committed"),
            ("enable.auto.commit", "false"),
            ("enable.partition.eof", "true"),
            ("auto.offset.reset", "earliest"),
            ("fetch.wait.max.ms", "10"),
            ("fetch.queue.backoff.ms", "10"),
        ]);
        // It would have a follower answer, whose end can be before the latest position.
        config.remove("client.rack");
        config
    }

    fn config(&self, defaults: &[(&str, &str)]) -> ClientConfig {
        let common =
            [("bootstrap.servers", &*self.brokers), ("client.id", "tailrace"), ("allow.auto.create.topics", "false")];
        let given = self.given.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        let all = common.into_iter().chain(defaults.iter().copied()).chain(given);
        let mut config: ClientConfig = all.map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
        config.set_log_level(RDKafkaLogLevel::Debug);
        config
    }
}
