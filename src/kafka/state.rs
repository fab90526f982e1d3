//! What the publisher keeps in partition 0 of its compacted topic, written in the same transactions as the changes.
//!
//! Keys and values are JSON. The key `"progress"` has the position, `{"table":[OWNER,NAME]}` a definition, and
//! `{"copied":[OWNER,NAME]}` the SCN up to which a copy holds a table's commits; with empty names, any other table's.

use std::collections::{BTreeSet, HashMap};

use base64::{Engine, prelude::BASE64_STANDARD};
use prost::Message as _;
use rdkafka::{
    Message as _, Offset, TopicPartitionList,
    consumer::{BaseConsumer, Consumer},
    error::{KafkaError, RDKafkaErrorCode as Code},
};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use tokio::time::Instant;

use super::{
    Format, Name, Options,
    failure::{self, refused, stop, unavailable},
    producer::{CALL_TIMEOUT, Message, Producer},
    topics::{POLL, Quiet, Topics},
};
use crate::{
    error::{Error, Result},
    proto::TableDefinition,
};

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Key {
    Progress,
    Table(Name),
    Copied(Name),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Progress {
    pub capture: String,
    pub subscriber: String,
    pub format: Format,
    pub capture_id: String,
    pub epoch: u64,
    pub position: String,
    /// The copy of all tables, until it is made or found to be unwanted.
    pub awaits: Option<Load>,
    /// A table that comes into the stream with rows is copied.
    pub copies: bool,
}

/// What a copy does to a topic.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Load {
    First,
    /// A truncate goes before the rows.
    Replace,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Table {
    #[serde(serialize_with = "to_base64", deserialize_with = "from_base64")]
    pub definition: TableDefinition,
    /// Until this copy is made the table's changes are left out, since it will hold them.
    pub awaits: Option<Load>,
}

#[derive(Default)]
pub struct State {
    pub progress: Option<Progress>,
    tables: HashMap<Name, Table>,
    copied: HashMap<Name, u64>,
    unsaved: BTreeSet<Key>,
}

impl State {
    /// Takes over from any earlier publisher, and reads what that one committed.
    pub async fn take_over(
        options: &Options,
        producer: &Producer<'_>,
        topics: &mut Topics<'_>,
        is_kept: bool,
    ) -> Result<Self> {
        topics.open_state().await?;
        let mut reader = Reader::new(options, is_kept)?;
        // Before the fence too, so that a mistaken command does not stop the rightful publisher.
        reader.catch_up().await?;
        producer.take_over()?;
        reader.await_settled(topics.end(&reader.topic, 0).await?).await?;
        reader.catch_up().await?;
        Ok(reader.state)
    }

    pub fn position(&self) -> &str {
        self.progress.as_ref().map_or("", |progress| &progress.position)
    }

    pub fn tables(&self) -> &HashMap<Name, Table> {
        &self.tables
    }

    pub fn put(&mut self, name: Name, table: Table) {
        self.unsaved.insert(Key::Table(name.clone()));
        self.tables.insert(name, table);
    }

    pub fn remove(&mut self, name: &Name) {
        self.unsaved.extend(self.tables.remove(name).map(|_| Key::Table(name.clone())));
    }

    pub fn copied_scn(&self, name: &Name) -> Option<u64> {
        self.copied.get(name).or_else(|| self.copied.get(&Name::default())).copied()
    }

    pub fn set_copied(&mut self, name: Name, scn: u64) {
        self.unsaved.insert(Key::Copied(name.clone()));
        self.copied.insert(name, scn);
    }

    pub fn clear(&mut self) {
        self.progress = None;
        self.unsaved.extend(self.tables.drain().map(|(name, _)| Key::Table(name)));
        self.unsaved.extend(self.copied.drain().map(|(name, _)| Key::Copied(name)));
    }

    /// Commits the open transaction, with the position and whatever else has changed.
    pub async fn commit(&mut self, options: &Options, producer: &mut Producer<'_>) -> Result<()> {
        let topic = options.prefix.state();
        for key in std::mem::take(&mut self.unsaved).into_iter().chain([Key::Progress]) {
            let value = match &key {
                Key::Progress => self.progress.as_ref().map(to_json),
                Key::Table(name) => self.tables.get(name).map(to_json),
                Key::Copied(name) => self.copied.get(name).map(to_json),
            };
            let message = Message { key: Some(to_json(&key)?), value: value.transpose()?, header: None };
            producer.send(&topic, Some(0), "", &message).await?;
        }
        producer.commit().await
    }

    fn read(&mut self, key: &[u8], value: Option<&[u8]>) -> serde_json::Result<()> {
        match (serde_json::from_slice(key)?, value) {
            (Key::Progress, _) => self.progress = value.map(serde_json::from_slice).transpose()?,
            (Key::Table(name), Some(value)) => drop(self.tables.insert(name, serde_json::from_slice(value)?)),
            (Key::Table(name), None) => drop(self.tables.remove(&name)),
            (Key::Copied(name), Some(value)) => drop(self.copied.insert(name, serde_json::from_slice(value)?)),
            (Key::Copied(name), None) => drop(self.copied.remove(&name)),
        }
        Ok(())
    }
}

struct Reader<'a> {
    options: &'a Options,
    topic: String,
    consumer: BaseConsumer<Quiet>,
    next: Offset,
    state: State,
    /// The state is going to be used, so it must be this publisher's.
    is_kept: bool,
}

impl<'a> Reader<'a> {
    fn new(options: &'a Options, is_kept: bool) -> Result<Self> {
        let consumer = options.properties.consumer(&options.prefix.client_name()).create_with_context(Quiet);
        let consumer = consumer.map_err(|error| refused("set up Kafka's client", &error))?;
        let (topic, state) = (options.prefix.state(), State::default());
        Ok(Self { options, topic, consumer, next: Offset::Beginning, state, is_kept })
    }

    /// Reading ends at the first open transaction, and would miss a position behind it.
    async fn await_settled(&self, end: i64) -> Result<()> {
        let deadline = Instant::now() + CALL_TIMEOUT;
        while self.consumer.fetch_watermarks(&self.topic, 0, CALL_TIMEOUT).map_err(|error| self.failed(&error))?.1 < end
        {
            if Instant::now() > deadline {
                return Err(unavailable(format!("{} has a transaction that does not end", self.topic)));
            }
            tokio::time::sleep(POLL).await;
        }
        Ok(())
    }

    async fn catch_up(&mut self) -> Result<()> {
        let mut partition = TopicPartitionList::new();
        let assigned = partition.add_partition_offset(&self.topic, 0, self.next);
        assigned.and_then(|()| self.consumer.assign(&partition)).map_err(|error| self.failed(&error))?;
        let mut deadline = Instant::now() + CALL_TIMEOUT;
        loop {
            match self.consumer.poll(POLL) {
                Some(Ok(message)) => {
                    self.state.read(message.key().unwrap_or_default(), message.payload()).map_err(|error| {
                        let cause = format!("offset {} of {} is not a state: {error}", message.offset(), self.topic);
                        stop("STATE_UNREADABLE", cause)
                            .remedy("Use the version that wrote it, or another --topic-prefix")
                    })?;
                    (self.next, deadline) = (Offset::Offset(message.offset() + 1), Instant::now() + CALL_TIMEOUT);
                }
                Some(Err(KafkaError::PartitionEOF(_))) => break,
                // The group is never used.
                Some(Err(error)) if failure::code(&error) == Some(Code::GroupAuthorizationFailed) => {}
                Some(Err(error)) => return Err(self.failed(&error)),
                None if Instant::now() > deadline => return Err(unavailable(format!("cannot read {}", self.topic))),
                None => tokio::task::yield_now().await,
            }
        }
        // So that no news of this end is left waiting for the next call.
        self.consumer.unassign().map_err(|error| self.failed(&error))?;
        self.check_owner()
    }

    fn check_owner(&self) -> Result<()> {
        let Some(Progress { capture, subscriber, format, .. }) = self.state.progress.as_ref() else { return Ok(()) };
        let Options { prefix, .. } = self.options;
        if !self.is_kept
            || (capture, subscriber, format) == (&self.options.capture, &self.options.subscriber, &self.options.format)
        {
            return Ok(());
        }
        let format = format!("{format:?}").to_lowercase();
        let cause = format!(
            "the topics of {prefix} are those of capture {capture} with --subscriber {subscriber} --format {format}"
        );
        Err(stop("PREFIX_IN_USE", cause).remedy("Give the same, or another --topic-prefix"))
    }

    fn failed(&self, error: &KafkaError) -> Error {
        refused(&format!("read {}", self.topic), error)
    }
}

fn to_json(value: &impl Serialize) -> Result<Vec<u8>> {
    serde_json::to_vec(value).map_err(|error| Error::internal(error.to_string()))
}

fn to_base64<S: Serializer>(definition: &TableDefinition, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&BASE64_STANDARD.encode(definition.encode_to_vec()))
}

fn from_base64<'de, D: Deserializer<'de>>(deserializer: D) -> Result<TableDefinition, D::Error> {
    let bytes = BASE64_STANDARD.decode(String::deserialize(deserializer)?).map_err(de::Error::custom)?;
    TableDefinition::decode(bytes.as_slice()).map_err(de::Error::custom)
}
