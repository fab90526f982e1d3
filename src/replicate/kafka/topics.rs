//! What the topics are called, and making them.

use std::{collections::HashMap, fmt, time::Duration};

use rdkafka::{
    ClientContext,
    admin::{AdminClient, AdminOptions, NewTopic, ResourceSpecifier, TopicReplication},
    client::Client,
    config::RDKafkaLogLevel,
    consumer::ConsumerContext,
    error::{KafkaError, RDKafkaErrorCode as Code},
    metadata::Metadata,
};
use ring::digest::{SHA256, digest};
use tokio::time::Instant;

use super::{
    Options,
    failure::{self, refused, unavailable},
    producer::CALL_TIMEOUT,
    properties::DEFAULT_MESSAGE_BYTES,
};
use crate::{
    error::{Error, Reason, Result},
    replicate::{StreamName, failure::stop},
};

const LONGEST_TOPIC: usize = 249;
const LONGEST_PREFIX: usize = 128;
/// Room for what a batch adds to its one message.
const BATCH_OVERHEAD: usize = 64 << 10;
const BATCH_LIMITS: [&str; 2] = ["max.message.bytes", "segment.bytes"];
const COMPRESSION_HEADER_BYTES: usize = 64;
const DESCRIBED_AT_ONCE: usize = 500;
/// Each start reads the state topic, whose last segment is never compacted.
const STATE_SETTINGS: [(&str, &str); 2] = [("cleanup.policy", "compact"), ("segment.bytes", "8388608")];
pub const POLL: Duration = Duration::from_millis(20);

/// What all topics of one publisher start with.
#[derive(Clone)]
pub struct Prefix(String);

impl Prefix {
    pub fn parse(text: &str) -> Result<Self> {
        let text = text.trim();
        let is_legal = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
        if !(1..=LONGEST_PREFIX).contains(&text.len()) || !text.bytes().all(is_legal) {
            return Err(Error::invalid(format!("{text:?} cannot start a topic's name"))
                .remedy(format!("Give a --topic-prefix of 1 to {LONGEST_PREFIX} letters, digits, `.`, `_` and `-`")));
        }
        Ok(Self(text.to_owned()))
    }

    /// The transactional id.
    pub(super) fn client_name(&self) -> String {
        format!("tailrace-{self}")
    }

    pub(super) fn state(&self) -> String {
        format!("{self}-state")
    }

    pub(super) fn events(&self) -> String {
        format!("{self}-events")
    }

    /// No two tables get one name: `-` always starts an escape, so `--` can only start a digest.
    pub(super) fn table(&self, (owner, name): &StreamName) -> String {
        let topic = format!("{self}.{}.{}", escape(owner), escape(name));
        if topic.len() > LONGEST_TOPIC { with_digest(&topic) } else { topic }
    }

    fn has_table(&self, topic: &str) -> bool {
        let rest = topic.strip_prefix(&self.0).and_then(|rest| rest.strip_prefix('.'));
        rest.is_some_and(|rest| rest.matches('.').count() == 1)
    }
}

impl fmt::Display for Prefix {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

fn escape(name: &str) -> String {
    let escaped = name.bytes().map(|byte| match byte.is_ascii_alphanumeric() || byte == b'_' {
        true => char::from(byte).to_string(),
        false => format!("-{byte:02X}"),
    });
    escaped.collect()
}

fn with_digest(topic: &str) -> String {
    let ending = format!("--{}", hex::encode(&digest(&SHA256, topic.as_bytes()).as_ref()[..8]));
    format!("{}{ending}", &topic[..topic.len().min(LONGEST_TOPIC - ending.len())])
}

/// For the clients beside the producer, which reports the same faults.
pub struct Quiet;

impl ClientContext for Quiet {
    fn log(&self, _: RDKafkaLogLevel, _: &str, _: &str) {}

    fn error(&self, _: KafkaError, _: &str) {}
}

impl ConsumerContext for Quiet {}

/// Where a partition ends at the client's isolation level.
pub async fn end_offset(client: &Client<Quiet>, topic: &str, partition: i32) -> Result<i64> {
    let deadline = Instant::now() + CALL_TIMEOUT;
    loop {
        match client.fetch_watermarks(topic, partition, CALL_TIMEOUT) {
            Ok((_, end)) => return Ok(end),
            Err(error) if failure::code(&error).is_some_and(failure::is_fleeting) && Instant::now() < deadline => {
                tokio::time::sleep(POLL).await;
            }
            Err(error) => return Err(refused(&format!("find the end of {topic}"), &error)),
        }
    }
}

pub struct Topics<'a> {
    options: &'a Options,
    admin: AdminClient<Quiet>,
    /// Those that are known to exist, with the number of their partitions.
    existing: HashMap<String, i32>,
    of_tables: HashMap<StreamName, String>,
}

impl<'a> Topics<'a> {
    pub fn new(options: &'a Options, metadata: &Metadata) -> Result<Self> {
        let admin = options.properties.admin().create_with_context(Quiet);
        let admin = admin.map_err(|error| refused("set up Kafka's client", &error))?;
        let mut topics = Self { options, admin, existing: HashMap::new(), of_tables: HashMap::new() };
        topics.learn(metadata);
        Ok(topics)
    }

    /// Adds the topics that have been made since.
    pub fn refresh(&mut self) -> Result<()> {
        let metadata = self.admin.inner().fetch_metadata(None, CALL_TIMEOUT);
        self.learn(&metadata.map_err(|error| refused("list the topics", &error))?);
        Ok(())
    }

    fn learn(&mut self, metadata: &Metadata) {
        // One that is being made or deleted is listed without partitions.
        let ours = metadata.topics().iter().filter(|topic| !topic.partitions().is_empty());
        let ours = ours.filter(|topic| topic.name().starts_with(&self.options.prefix.0));
        self.existing.extend(ours.map(|topic| (topic.name().to_owned(), topic.partitions().len() as i32)));
    }

    /// Makes the state topic, or checks that the one there forgets nothing.
    pub async fn open_state(&mut self) -> Result<()> {
        let topic = self.options.prefix.state();
        if !self.existing.contains_key(&topic) {
            return self.create_own(&topic, &STATE_SETTINGS).await;
        }
        let described = self.admin.describe_configs(&[ResourceSpecifier::Topic(&topic)], &AdminOptions::new()).await;
        let described = described.map_err(|error| refused(&format!("read the settings of {topic}"), &error))?;
        let policy = described.iter().flatten().find_map(|settings| settings.get("cleanup.policy")?.value.as_deref());
        match policy {
            Some("compact") => {}
            Some(policy) => {
                let cause = format!("{topic} has cleanup.policy={policy}, so the position in it would expire");
                return Err(stop(Reason::StateNotCompacted, cause).remedy("Set its cleanup.policy to compact"));
            }
            None => tracing::warn!("cannot see the settings of {topic}. Its cleanup.policy must be compact"),
        }
        Ok(())
    }

    /// The size of batch that every topic of the publisher takes. A broker applies a topic's limits to whole batches.
    pub async fn batch_bytes(&self) -> Result<usize> {
        let prefix = &self.options.prefix;
        let own = [prefix.state(), prefix.events()];
        let topics = self.existing.keys().filter(|topic| own.contains(topic) || prefix.has_table(topic));
        let topics: Vec<_> = topics.map(|topic| ResourceSpecifier::Topic(topic)).collect();
        let mut bytes = self.options.properties.batch_bytes();
        for topics in topics.chunks(DESCRIBED_AT_ONCE) {
            let described = self.admin.describe_configs(topics, &AdminOptions::new()).await;
            let described = described.map_err(|error| refused("read the settings of the topics", &error))?;
            let settings = described.iter().flatten().flat_map(|topic| BATCH_LIMITS.map(|name| topic.get(name)));
            for limit in settings.filter_map(|setting| setting?.value.as_ref()?.parse::<usize>().ok()) {
                // Compression makes random bytes a little longer.
                bytes = bytes.min(limit.saturating_sub(limit / 32 + COMPRESSION_HEADER_BYTES).max(1));
            }
        }
        Ok(bytes)
    }

    pub async fn events(&mut self) -> Result<String> {
        let topic = self.options.prefix.events();
        if !self.existing.contains_key(&topic) {
            self.create_own(&topic, &[("cleanup.policy", "delete")]).await?;
        }
        Ok(topic)
    }

    /// The table's topic, if it exists.
    pub fn find(&self, name: &StreamName) -> Option<String> {
        let existing = || self.candidates(name).into_iter().find(|topic| self.existing.contains_key(topic));
        self.of_tables.get(name).cloned().or_else(existing)
    }

    /// The names that the table's topic can have.
    pub fn candidates(&self, name: &StreamName) -> [String; 2] {
        let usual = self.options.prefix.table(name);
        [with_digest(&usual), usual]
    }

    /// The table's topic, which is made if need be.
    pub async fn table(&mut self, name: &StreamName) -> Result<String> {
        if let Some(topic) = self.of_tables.get(name) {
            return Ok(topic.clone());
        }
        let topic = match self.find(name) {
            Some(topic) => topic,
            None => {
                let mut topic = self.options.prefix.table(name);
                let mut created = self.create(&topic, self.options.partitions, &[]).await;
                // Kafka refuses a name that differs from another only in `.` and `_`.
                if created.as_ref().err().and_then(failure::code) == Some(Code::InvalidTopic) {
                    topic = with_digest(&topic);
                    created = self.create(&topic, self.options.partitions, &[]).await;
                }
                self.await_creation(&topic, created).await?;
                topic
            }
        };
        self.of_tables.insert(name.clone(), topic.clone());
        Ok(topic)
    }

    /// As many as the topic had when this session first saw it.
    pub fn partitions(&self, topic: &str) -> i32 {
        self.existing.get(topic).copied().unwrap_or_default()
    }

    async fn await_leaders(&mut self, topic: &str) -> Result<()> {
        let deadline = Instant::now() + CALL_TIMEOUT;
        while Instant::now() < deadline {
            let metadata = self.admin.inner().fetch_metadata(Some(topic), CALL_TIMEOUT);
            let metadata = metadata.map_err(|error| refused(&format!("look up {topic}"), &error))?;
            let partitions = metadata.topics().first().map(|topic| topic.partitions()).unwrap_or_default();
            if !partitions.is_empty() && partitions.iter().all(|partition| partition.leader() >= 0) {
                self.existing.insert(topic.to_owned(), partitions.len() as i32);
                return Ok(());
            }
            tokio::time::sleep(POLL).await;
        }
        Err(unavailable(format!("the topic {topic} is missing, or has a partition without a leader")))
    }

    /// The offset after the last message, committed or not.
    pub async fn end(&self, topic: &str, partition: i32) -> Result<i64> {
        end_offset(self.admin.inner(), topic, partition).await
    }

    /// A topic of the prefix, other than the state's, that has ever been written to.
    pub async fn any_written(&self) -> Result<Option<&str>> {
        let prefix = &self.options.prefix;
        let events = self.options.prefix.events();
        for topic in self.existing.keys().filter(|topic| **topic == events || prefix.has_table(topic)) {
            if self.is_written(topic).await? {
                return Ok(Some(topic));
            }
        }
        Ok(None)
    }

    /// Offsets only grow, so this holds also once the messages have expired.
    pub async fn is_written(&self, topic: &str) -> Result<bool> {
        for partition in 0..self.partitions(topic) {
            if self.end(topic, partition).await? > 0 {
                return Ok(true);
            }
        }
        Ok(false)
    }

    async fn create_own(&mut self, topic: &str, settings: &[(&str, &str)]) -> Result<()> {
        let created = self.create(topic, 1, settings).await;
        self.await_creation(topic, created).await
    }

    async fn create(&self, topic: &str, partitions: i32, settings: &[(&str, &str)]) -> Result<(), KafkaError> {
        let replication = TopicReplication::Fixed(self.options.replication_factor.unwrap_or(-1));
        let message_bytes = self.options.properties.message_bytes();
        let limit = (message_bytes + BATCH_OVERHEAD).to_string();
        let mut new = NewTopic::new(topic, partitions, replication);
        new.config.extend(settings);
        new.config.extend((message_bytes > DEFAULT_MESSAGE_BYTES).then_some(("max.message.bytes", limit.as_str())));
        let options = AdminOptions::new().operation_timeout(Some(CALL_TIMEOUT / 2));
        match self.admin.create_topics([&new], &options).await?.pop() {
            Some(Err((_, Code::TopicAlreadyExists))) => {}
            Some(Err((_, code))) => return Err(KafkaError::AdminOp(code)),
            _ => tracing::info!("created the topic {topic}"),
        }
        Ok(())
    }

    async fn await_creation(&mut self, topic: &str, created: Result<(), KafkaError>) -> Result<()> {
        created.map_err(|error| refused(&format!("create the topic {topic}"), &error))?;
        self.await_leaders(topic).await
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn odd_names_give_legal_and_distinct_topics() {
        let prefix = Prefix::parse("p").unwrap();
        let long = "表".repeat(40);
        let long_1 = format!("{long}1");
        let long_2 = format!("{long}2");
        let names = ["a.b", "a_b", "a-b", "a-2Eb", "a b", "a$b", "A$B", &long_1, &long_2];
        let topics: HashSet<_> = names.iter().map(|name| prefix.table(&("s".into(), (*name).into()))).collect();
        assert_eq!(topics.len(), names.len());
        assert!(topics.contains("p.s.a_b") && topics.contains("p.s.a-24b"));
        for topic in topics {
            assert!(topic.len() <= LONGEST_TOPIC && prefix.has_table(&topic), "{topic}");
            assert!(topic.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte)), "{topic}");
        }
    }
}
