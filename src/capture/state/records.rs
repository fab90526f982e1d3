//! What the store keeps about sources and captures. The tags are a stored format: add fields, never reuse a tag.

use prost::Message;
use prost_types::Timestamp;

use crate::{
    error::{Error, Result},
    proto::{self, CaptureError, CaptureParameters, CaptureStatus, PreparationState, Rule},
    store::{self, Store, WriteBatch},
};

/// [`SourceRecord`] by id.
pub const SOURCES: &str = "sources";
/// [`CaptureRecord`] by id.
pub const CAPTURES: &str = "captures";
/// [`RuleRecord`] by [`serial_key`].
pub const RULES: &str = "rules";
/// [`PreparationRecord`] by [`serial_key`].
pub const PREPARATIONS: &str = "preparations";
/// The `ReadProgress` of a capture's checkpoint, by id.
pub const PROGRESS: &str = "progress";

#[derive(Clone, PartialEq, Message)]
pub struct SourceRecord {
    #[prost(string, tag = "1")]
    pub id: String,
    /// Its name, kind and time of creation.
    #[prost(message, required, tag = "2")]
    pub settings: proto::Source,
    #[prost(uint64, tag = "3")]
    pub revision: u64,
    /// Its creation has not finished. If a crash leaves it so, it is removed.
    #[prost(bool, tag = "4")]
    pub provisional: bool,
}

#[derive(Clone, PartialEq, Message)]
pub struct CaptureRecord {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(string, tag = "2")]
    pub name: String,
    /// Empty once a dropped capture has nothing left in its source.
    #[prost(string, tag = "3")]
    pub source_id: String,
    /// The 1 of CP01.
    #[prost(uint32, tag = "4")]
    pub number: u32,
    #[prost(uint64, tag = "5")]
    pub start_scn: u64,
    /// As given, without defaults.
    #[prost(message, required, tag = "6")]
    pub parameters: CaptureParameters,
    #[prost(enumeration = "CaptureStatus", tag = "7")]
    pub status: i32,
    #[prost(message, optional, tag = "8")]
    pub status_time: Option<Timestamp>,
    #[prost(message, optional, tag = "9")]
    pub error: Option<CaptureError>,
    /// Why it is disabled, in words.
    #[prost(string, tag = "10")]
    pub disabled_because: String,
    #[prost(uint64, tag = "11")]
    pub epoch: u64,
    #[prost(uint64, tag = "12")]
    pub revision: u64,
    #[prost(message, optional, tag = "13")]
    pub create_time: Option<Timestamp>,
    /// The last number given to a rule or a preparation.
    #[prost(uint64, tag = "14")]
    pub serial: u64,
    /// The latest version of the rules holds above this SCN.
    #[prost(uint64, tag = "15")]
    pub rules_above_scn: u64,
    /// The start SCN was moved forward from here, and subscribers have not been told yet.
    #[prost(uint64, optional, tag = "16")]
    pub start_moved_from: Option<u64>,
    /// It is being created or dropped. If a crash leaves it so, it is removed.
    #[prost(bool, tag = "17")]
    pub provisional: bool,
    /// As `start_moved_from`, but kept once the notice is in the queue, which a new epoch may discard unread.
    #[prost(uint64, optional, tag = "18")]
    pub earliest_start_scn: Option<u64>,
}

/// A rule, and the span of versions that it is in.
#[derive(Clone, PartialEq, Message)]
pub struct RuleRecord {
    #[prost(uint64, tag = "1")]
    pub serial: u64,
    /// Its place among the rules: its serial, or that of an earlier rule of its name whose place it has taken.
    #[prost(uint64, tag = "2")]
    pub order: u64,
    #[prost(message, required, tag = "3")]
    pub rule: Rule,
    #[prost(uint64, tag = "4")]
    pub added_above_scn: u64,
    #[prost(uint64, optional, tag = "5")]
    pub removed_above_scn: Option<u64>,
}

/// The latest prepare of a table, a schema or everything, or the change of rules that calls for one.
#[derive(Clone, PartialEq, Message)]
pub struct PreparationRecord {
    #[prost(uint64, tag = "1")]
    pub serial: u64,
    #[prost(string, tag = "2")]
    pub owner: String,
    #[prost(string, tag = "3")]
    pub name: String,
    /// Pending until the definitions are durable in the queue.
    #[prost(enumeration = "PreparationState", tag = "4")]
    pub state: i32,
    /// It waits for the transactions that began at or below this SCN.
    #[prost(uint64, tag = "5")]
    pub request_scn: u64,
    /// While it is pending, the least that it can become.
    #[prost(uint64, tag = "6")]
    pub prepared_scn: u64,
    /// It was asked for before anything was read, so it has nothing to wait for: the next run begins with it.
    #[prost(bool, tag = "7")]
    pub from_start: bool,
}

impl SourceRecord {
    pub fn save(&self, store: &Store) -> Result<()> {
        store.commit(WriteBatch::default().put(SOURCES, &self.id, self.encode_to_vec()))
    }
}

impl CaptureRecord {
    pub fn change_status(&mut self, status: CaptureStatus) {
        self.set_status(status);
        self.status_time = Some(now());
        self.error = None;
        self.disabled_because = String::new();
    }

    pub fn disable(&mut self, because: &str) {
        self.change_status(CaptureStatus::Disabled);
        because.clone_into(&mut self.disabled_because);
    }

    pub fn process_name(&self) -> String {
        format!("CP{:02}", self.number)
    }

    pub fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }
}

pub fn serial_key(capture_id: &str, serial: u64) -> Vec<u8> {
    [capture_id.as_bytes(), &serial.to_be_bytes()].concat()
}

/// The records whose keys start with `prefix`, in the order of their keys.
pub fn load<M: Message + Default>(store: &Store, table: &str, prefix: &str) -> Result<Vec<M>> {
    let decode = |(_, value): (_, Vec<u8>)| {
        M::decode(&*value).map_err(|_| store::damaged(format_args!("a record in {table} is invalid")))
    };
    store.scan(table, prefix.as_bytes())?.into_iter().map(decode).collect()
}

pub fn now() -> Timestamp {
    std::time::SystemTime::now().into()
}

pub fn capture_error(error: &Error) -> CaptureError {
    CaptureError {
        reason: error.reason().to_string(),
        message: error.cause().to_owned(),
        remedy: error.advice().unwrap_or_default().to_owned(),
        time: Some(now()),
    }
}
