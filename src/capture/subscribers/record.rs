//! Subscribers in the store. What changes with every acknowledgement is kept apart from what may be large.

use prost::Message;
use prost_types::Timestamp;

use crate::{
    error::Result,
    proto::{Instantiation, SubscriberReport},
    store::{self, Store, WriteBatch},
};

const REGISTRATIONS: &str = "subscriber";
const ACKNOWLEDGEMENTS: &str = "subscriber_acknowledgement";
const REPORTS: &str = "subscriber_report";

#[derive(Clone, Message)]
pub struct Registration {
    #[prost(message, optional, tag = "1")]
    pub create_time: Option<Timestamp>,
    #[prost(message, repeated, tag = "2")]
    pub instantiations: Vec<Instantiation>,
    /// Counts the updates, for the etag.
    #[prost(uint64, tag = "3")]
    pub revision: u64,
    /// Digests of the instantiation SCNs that its client keeps and that were found sound, oldest first.
    #[prost(fixed64, repeated, tag = "4")]
    pub accepted: Vec<u64>,
}

#[derive(Clone, Message)]
pub struct Acknowledgement {
    /// One from another epoch counts for nothing, so a new epoch needs no write here.
    #[prost(uint64, tag = "1")]
    pub epoch: u64,
    #[prost(string, tag = "2")]
    pub position: String,
    #[prost(uint64, tag = "3")]
    pub scn: u64,
    /// Of the first frame that is still needed.
    #[prost(uint64, tag = "4")]
    pub offset: u64,
    #[prost(message, optional, tag = "5")]
    pub time: Option<Timestamp>,
    /// The store has the queue's definitions below `offset`.
    #[prost(bool, tag = "6")]
    pub definitions_stored: bool,
}

fn key(capture_id: &str, name: &str) -> String {
    format!("{capture_id}/{name}")
}

impl Registration {
    pub fn put<'a>(&self, batch: &'a mut WriteBatch, capture_id: &str, name: &str) -> &'a mut WriteBatch {
        batch.put(REGISTRATIONS, key(capture_id, name), self.encode_to_vec())
    }
}

impl Acknowledgement {
    pub fn put<'a>(&self, batch: &'a mut WriteBatch, capture_id: &str, name: &str) -> &'a mut WriteBatch {
        batch.put(ACKNOWLEDGEMENTS, key(capture_id, name), self.encode_to_vec())
    }
}

pub fn put_report<'a>(
    batch: &'a mut WriteBatch,
    capture_id: &str,
    name: &str,
    report: &SubscriberReport,
) -> &'a mut WriteBatch {
    batch.put(REPORTS, key(capture_id, name), report.encode_to_vec())
}

pub fn load_report(store: &Store, capture_id: &str, name: &str) -> Result<Option<SubscriberReport>> {
    store.get(REPORTS, key(capture_id, name).as_bytes())?.map(|bytes| decode(&bytes)).transpose()
}

pub fn delete<'a>(batch: &'a mut WriteBatch, capture_id: &str, name: &str) -> &'a mut WriteBatch {
    for table in [REGISTRATIONS, ACKNOWLEDGEMENTS, REPORTS] {
        batch.delete(table, key(capture_id, name));
    }
    batch
}

pub fn delete_all(batch: &mut WriteBatch, capture_id: &str) {
    for table in [REGISTRATIONS, ACKNOWLEDGEMENTS, REPORTS] {
        batch.delete_prefix(table, key(capture_id, ""));
    }
}

pub fn load(store: &Store, capture_id: &str) -> Result<Vec<(String, Registration, Option<Acknowledgement>)>> {
    let prefix = key(capture_id, "");
    let read = |(key, registration): (Vec<u8>, Vec<u8>)| {
        let name = String::from_utf8_lossy(&key[prefix.len()..]).into_owned();
        let acknowledged = store.get(ACKNOWLEDGEMENTS, &key)?.map(|bytes| decode(&bytes)).transpose()?;
        Ok((name, decode(&registration)?, acknowledged))
    };
    store.scan(REGISTRATIONS, prefix.as_bytes())?.into_iter().map(read).collect()
}

fn decode<M: Message + Default>(bytes: &[u8]) -> Result<M> {
    M::decode(bytes).map_err(|_| store::damaged("a subscriber's record is invalid"))
}
