//! What the publisher keeps in partition 0 of its compacted topic, written in the same transactions as the changes.
//!
//! Keys and values are JSON. Where a key has empty names, it stands for any other table.

use std::{
    collections::{BTreeSet, HashMap},
    hash::Hash,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use prost::Message as _;
use rdkafka::{
    Message as _, Offset, TopicPartitionList,
    consumer::{BaseConsumer, Consumer},
    error::{KafkaError, RDKafkaErrorCode as Code},
};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, de::DeserializeOwned};
use tokio::time::Instant;

use super::{
    Format, Options,
    failure::{self, refused, unavailable},
    producer::{CALL_TIMEOUT, Message, Producer},
    topics::{POLL, Quiet, Topics, end_offset},
};
use crate::{
    error::{Error, Reason, Result},
    proto::{Dialect, TableDefinition},
    replicate::{NamedTable, StreamName, failure::stop, source::Source},
};

const VERSION: u32 = 1;
pub const START_AGAIN: &str = "Give another --topic-prefix; or --start-over, which may repeat what the topics have";

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Key {
    Progress,
    Table(StreamName),
    /// The SCN up to which a copy holds a table's commits.
    Copied(StreamName),
    /// The SCN of `--instantiation-scn`, under the name that the flag gives in a dialect.
    Instantiated(i32, StreamName),
    /// The number of a topic's partitions that keys are spread over.
    Partitions(String),
}

/// The value of `Key::Progress`, which ends every transaction.
#[derive(Serialize, Deserialize)]
struct Head {
    version: u32,
    /// How many other keys have a value. They are older, so they are what a topic loses first.
    others: usize,
    #[serde(flatten)]
    progress: Progress,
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
    /// The table has left this name, so the topic's rows are not those of whichever has it next, itself included.
    #[serde(default)]
    pub has_left: bool,
}

impl Table {
    pub fn new(definition: TableDefinition, awaits: Option<Load>) -> Self {
        Self { definition, awaits, has_left: false }
    }
}

#[derive(Default)]
pub struct State {
    pub progress: Option<Progress>,
    tables: HashMap<StreamName, Table>,
    copied: HashMap<StreamName, u64>,
    instantiated: HashMap<(i32, StreamName), u64>,
    partitions: HashMap<String, i32>,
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
        let mut reader = Reader::new(options, is_kept)?;
        // Before the fence too, so that a mistaken command does not stop the rightful publisher.
        reader.catch_up().await?;
        producer.take_over()?;
        reader.await_settled(topics.end(&reader.topic, 0).await?).await?;
        reader.catch_up().await?;
        reader.check_whole()?;
        // The earlier publisher could make topics until it was fenced.
        topics.refresh()?;
        Ok(reader.state)
    }

    pub fn tables(&self) -> &HashMap<StreamName, Table> {
        &self.tables
    }

    pub fn put(&mut self, name: StreamName, table: Table) {
        self.unsaved.insert(Key::Table(name.clone()));
        self.tables.insert(name, table);
    }

    pub fn vacate(&mut self, name: &StreamName) {
        if let Some(table) = self.tables.get_mut(name).filter(|table| !table.has_left) {
            table.has_left = true;
            self.unsaved.insert(Key::Table(name.clone()));
        }
    }

    /// Whether a table that comes into the stream with rows is copied.
    pub fn copies(&self) -> bool {
        self.progress.as_ref().is_some_and(|progress| progress.copies)
    }

    pub fn remove(&mut self, name: &StreamName) {
        self.unsaved.extend(self.tables.remove(name).map(|_| Key::Table(name.clone())));
    }

    pub fn copied_scn(&self, name: &StreamName) -> Option<u64> {
        self.copied.get(name).or_else(|| self.copied.get(&StreamName::default())).copied()
    }

    pub fn set_copied(&mut self, name: StreamName, scn: u64) {
        self.unsaved.insert(Key::Copied(name.clone()));
        self.copied.insert(name, scn);
    }

    pub fn instantiation_scn(&self, dialect: Dialect, name: &StreamName) -> Option<u64> {
        let scn_of = |name| self.instantiated.get(&(dialect.into(), name)).copied();
        self.has_instantiations().then(|| scn_of(name.clone()).or_else(|| scn_of(StreamName::default())))?
    }

    fn has_instantiations(&self) -> bool {
        !self.instantiated.is_empty()
    }

    /// For both dialects, since the source's is not known before its first definition.
    pub fn instantiate(&mut self, table: Option<&NamedTable>, scn: u64) -> Result<()> {
        for &dialect in Source::default().dialects() {
            let name = table.map(|table| table.resolve(dialect)).transpose()?.unwrap_or_default();
            self.unsaved.insert(Key::Instantiated(dialect.into(), name.clone()));
            self.instantiated.insert((dialect.into(), name), scn);
        }
        Ok(())
    }

    pub fn partitions(&self, topic: &str) -> Option<i32> {
        self.partitions.get(topic).copied()
    }

    pub fn set_partitions(&mut self, topic: &str, partitions: i32) {
        self.unsaved.insert(Key::Partitions(topic.to_owned()));
        self.partitions.insert(topic.to_owned(), partitions);
    }

    /// The partitions stay, as the topics' messages do.
    pub fn clear(&mut self) {
        self.progress = None;
        self.unsaved.extend(self.instantiated.drain().map(|((dialect, name), _)| Key::Instantiated(dialect, name)));
        self.unsaved.extend(self.tables.drain().map(|(name, _)| Key::Table(name)));
        self.unsaved.extend(self.copied.drain().map(|(name, _)| Key::Copied(name)));
    }

    /// Commits the open transaction, with the position and whatever else has changed.
    pub async fn commit(&mut self, options: &Options, producer: &mut Producer<'_>) -> Result<()> {
        let topic = options.prefix.state();
        for key in std::mem::take(&mut self.unsaved).into_iter().chain([Key::Progress]) {
            let value = match &key {
                Key::Progress => {
                    let head = |progress| Head { version: VERSION, others: self.others(), progress };
                    self.progress.clone().map(head).as_ref().map(to_json)
                }
                Key::Table(name) => self.tables.get(name).map(to_json),
                Key::Copied(name) => self.copied.get(name).map(to_json),
                Key::Instantiated(dialect, name) => self.instantiated.get(&(*dialect, name.clone())).map(to_json),
                Key::Partitions(topic) => self.partitions.get(topic).map(to_json),
            };
            let message = Message { key: Some(to_json(&key)?), value: value.transpose()?, header: None };
            producer.send(&topic, 0, "", &message).await?;
        }
        producer.commit().await
    }

    fn others(&self) -> usize {
        self.tables.len() + self.copied.len() + self.instantiated.len() + self.partitions.len()
    }

    fn read(&mut self, head: &mut Option<Head>, key: &[u8], value: Option<&[u8]>) -> serde_json::Result<()> {
        match serde_json::from_slice(key)? {
            Key::Progress => value.map(serde_json::from_slice).transpose().map(|value| *head = value),
            Key::Table(name) => set(&mut self.tables, name, value),
            Key::Copied(name) => set(&mut self.copied, name, value),
            Key::Instantiated(dialect, name) => set(&mut self.instantiated, (dialect, name), value),
            Key::Partitions(topic) => set(&mut self.partitions, topic, value),
        }
    }
}

struct Reader<'a> {
    options: &'a Options,
    topic: String,
    consumer: BaseConsumer<Quiet>,
    next: Offset,
    state: State,
    head: Option<Head>,
    /// The state is going to be used, so it must be this publisher's.
    is_kept: bool,
}

impl<'a> Reader<'a> {
    fn new(options: &'a Options, is_kept: bool) -> Result<Self> {
        let consumer = options.properties.consumer(&options.prefix.client_name()).create_with_context(Quiet);
        let consumer = consumer.map_err(|error| refused("set up Kafka's client", &error))?;
        let topic = options.prefix.state();
        let state = State::default();
        Ok(Self { options, topic, consumer, next: Offset::Beginning, state, head: None, is_kept })
    }

    /// Reading ends at the first open transaction, and would miss a position behind it.
    async fn await_settled(&self, end: i64) -> Result<()> {
        let deadline = Instant::now() + CALL_TIMEOUT;
        while end_offset(self.consumer.client(), &self.topic, 0).await? < end {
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
                    self.state.read(&mut self.head, message.key().unwrap_or_default(), message.payload()).map_err(
                        |error| {
                            let cause =
                                format!("offset {} of {} is not a state: {error}", message.offset(), self.topic);
                            stop(Reason::StateUnreadable, cause)
                                .remedy("Use the version that wrote it, or another --topic-prefix")
                        },
                    )?;
                    (self.next, deadline) = (Offset::Offset(message.offset() + 1), Instant::now() + CALL_TIMEOUT);
                }
                Some(Err(KafkaError::PartitionEOF(_))) => break,
                // The group is never used.
                Some(Err(error)) if failure::code(&error) == Some(Code::GroupAuthorizationFailed) => {}
                // The client also reports brokers that it does not need.
                Some(Err(error))
                    if failure::code(&error).is_some_and(failure::is_fleeting) && Instant::now() < deadline =>
                {
                    tokio::task::yield_now().await;
                }
                Some(Err(error)) => return Err(self.failed(&error)),
                None if Instant::now() > deadline => return Err(unavailable(format!("cannot read {}", self.topic))),
                None => tokio::task::yield_now().await,
            }
        }
        // So that no news of this end is left waiting for the next call.
        self.consumer.unassign().map_err(|error| self.failed(&error))?;
        if self.head.as_ref().is_some_and(|head| head.version != VERSION) {
            let cause = format!("the state in {} is from a later version of Tailrace", self.topic);
            return Err(stop(Reason::FormatUnsupported, cause).remedy("Run that version"));
        }
        self.state.progress = self.head.as_ref().map(|head| head.progress.clone());
        self.check_owner()
    }

    fn check_whole(&self) -> Result<()> {
        if self.is_kept && self.head.as_ref().is_some_and(|head| head.others != self.state.others()) {
            return Err(
                stop(Reason::PositionLost, format!("{} has lost a part of the state", self.topic)).remedy(START_AGAIN)
            );
        }
        Ok(())
    }

    fn check_owner(&self) -> Result<()> {
        let Some(Progress { capture, subscriber, format, .. }) = self.state.progress.as_ref() else { return Ok(()) };
        let Options { prefix, .. } = self.options;
        if !self.is_kept
            || (capture, subscriber, format)
                == (&self.options.stream.capture, &self.options.stream.subscriber, &self.options.format)
        {
            return Ok(());
        }
        let format = format!("{format:?}").to_lowercase();
        let cause = format!(
            "the topics of {prefix} are those of capture {capture} with --subscriber {subscriber} --format {format}"
        );
        Err(stop(Reason::PrefixInUse, cause).remedy("Give the same, or another --topic-prefix"))
    }

    fn failed(&self, error: &KafkaError) -> Error {
        refused(&format!("read {}", self.topic), error)
    }
}

/// Reads one record into its map. `None` is a tombstone.
fn set<K: Eq + Hash, V: DeserializeOwned>(
    map: &mut HashMap<K, V>,
    key: K,
    value: Option<&[u8]>,
) -> serde_json::Result<()> {
    match value {
        Some(value) => map.insert(key, serde_json::from_slice(value)?),
        None => map.remove(&key),
    };
    Ok(())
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

#[cfg(test)]
mod tests {
    use super::*;

    /// Never edit a sample to make this pass.
    #[test]
    fn state_of_version_1_is_still_read() {
        let progress = r#"{"version":1,"others":4,"capture":"c","subscriber":"s","format":"lcr","capture_id":"i",
            "epoch":2,"position":"p","awaits":"first","copies":true}"#;
        let mut state = State::default();
        let mut head = None;
        let name = ("A".to_owned(), "T".to_owned());
        for (key, value) in [
            (r#"{"table":["A","T"]}"#, r#"{"definition":"EgFU","awaits":"replace"}"#),
            (r#"{"copied":["",""]}"#, "5"),
            (r#"{"instantiated":[1,["A","T"]]}"#, "6"),
            (r#"{"partitions":"p.A.T"}"#, "7"),
            (r#""progress""#, progress),
        ] {
            state.read(&mut head, key.as_bytes(), Some(value.as_bytes())).unwrap();
        }
        let (Head { others, progress, .. }, table) = (head.unwrap(), &state.tables[&name]);
        assert!(others == state.others() && progress.position == "p" && progress.awaits == Some(Load::First));
        assert!(table.definition.object_name == "T" && table.awaits == Some(Load::Replace));
        assert_eq!((state.copied_scn(&name), state.instantiation_scn(Dialect::Oracle, &name)), (Some(5), Some(6)));
        assert_eq!(state.partitions("p.A.T"), Some(7));
    }

    #[test]
    fn what_release_0_2_0_added_is_still_read() {
        crate::store::released::assert_still_read::<Head>(serde_json::json!({
            "version": 1, "others": 0, "capture": "c", "subscriber": "s", "format": "debezium3", "capture_id": "i",
            "epoch": 2, "position": "p", "awaits": null, "copies": true,
        }));
    }
}
