//! `tailrace kafka`: a topic for each table as a destination.
//!
//! The position is a record of the same Kafka transaction as the changes. Each session starts a new producer, which
//! settles the transaction of the one before.

mod debezium;
mod destination;
mod failure;
mod key;
mod pieces;
mod producer;
mod properties;
mod publisher;
mod snapshot;
mod state;
mod topics;

use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use self::publisher::Publisher;
pub use self::{properties::Properties, topics::Prefix};
use crate::{error::Result, replicate};

#[derive(clap::ValueEnum, Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    /// Debezium 3's JSON envelope and types. Recommended
    Debezium3,
    /// The envelope of Tailrace 0.1.0, which is like Debezium's in outline
    Debezium,
    /// The stream's own protobuf messages
    Lcr,
}

pub struct Options {
    pub stream: replicate::Options,
    pub properties: Properties,
    pub format: Format,
    pub prefix: Prefix,
    pub partitions: i32,
    /// Spread keys over partitions that were added to a topic after its first message.
    pub use_added_partitions: bool,
    /// `None` leaves it to the broker.
    pub replication_factor: Option<i32>,
    pub omit_unlogged: bool,
    pub unavailable_as_placeholder: bool,
    pub unrepresentable_as_null: bool,
}

pub async fn run(options: &Options, stop: &CancellationToken) -> Result<()> {
    replicate::run(&options.stream, async |opening| Publisher::open(options, opening).await, stop).await
}
