//! The Kafka publisher: a subscriber that writes a capture to a topic per table, through the public client alone.
//!
//! The position is a record of the same Kafka transaction as the changes, so every fault is met in one way: drop both
//! connections, start a new producer, which settles the old one's transaction, and go on from the stored position.

mod debezium;
mod failure;
mod key;
mod pieces;
mod producer;
mod properties;
mod publisher;
mod session;
mod state;
mod topics;

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

pub use self::{properties::Properties, topics::Prefix};
use crate::{
    client::{Backoff, Connection},
    error::{Class, Reason, Result},
    proto::{Dialect, NoticeKind},
    rules::parse_name,
};

/// An outage can use up a transaction's time, but not this often in a row.
const MOST_TIMEOUTS: u32 = 3;

/// A table's schema and name in the stream.
type Name = (String, String);

#[derive(clap::ValueEnum, Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    /// Debezium's JSON envelope, with schemas
    Debezium,
    /// The stream's own protobuf messages
    Lcr,
}

/// A table as a flag names it. What an unquoted name stands for depends on the source.
#[derive(Clone)]
pub struct NamedTable(String);

impl NamedTable {
    pub fn parse(text: &str) -> Result<Self> {
        parse_name::<2>(Dialect::Postgresql, text).map(|_| Self(text.to_owned()))
    }

    fn resolve(&self, dialect: Dialect) -> Result<Name> {
        parse_name(dialect, &self.0).map(|[owner, name]| (owner, name))
    }
}

pub struct Options {
    pub connection: Connection,
    pub capture: String,
    pub subscriber: String,
    pub properties: Properties,
    pub format: Format,
    pub prefix: Prefix,
    pub partitions: i32,
    /// Spread keys over partitions that were added to a topic after its first message.
    pub use_added_partitions: bool,
    /// `None` leaves it to the broker.
    pub replication_factor: Option<i32>,
    pub idle_exit: Option<Duration>,
    /// Fail when either side has been away for this long.
    pub longest_outage: Option<Duration>,
    /// On the first run, copy the tables if the source can be copied and no instantiation SCN is given.
    pub copy: bool,
    /// Commits up to these SCNs are left out, for one table or for all. They are stored.
    pub instantiations: Vec<(Option<NamedTable>, u64)>,
    pub recopy: Vec<NamedTable>,
    pub start_over: bool,
    pub skipped_positions: Vec<String>,
    pub skipped_transactions: Vec<String>,
    pub ignored_notices: Vec<NoticeKind>,
    pub omit_unlogged: bool,
    pub unavailable_as_placeholder: bool,
}

/// What one session leaves for the next.
#[derive(Default)]
struct Memory {
    /// Both sides have answered at least once, so a failure to connect is an outage and not a mistake.
    reached: bool,
    /// The options that change the stored state have been carried out.
    initialized: bool,
    /// When the present outage began.
    outage: Option<Instant>,
    /// Transactions that timed out since the last commit.
    timeouts: u32,
    /// The end of the last whole source transaction that is sent and not committed.
    uncommitted: Option<String>,
    /// Source transactions that end within these positions are committed one by one, because their batch failed.
    careful: Option<(String, String)>,
}

/// Publishes until the stream is idle for `idle_exit`, `stop` is cancelled, or something needs a person.
pub async fn run(options: &Options, stop: &CancellationToken) -> Result<()> {
    let (mut memory, mut backoff) = (Memory::default(), Backoff::default());
    loop {
        let Some(Err(error)) = stop.run_until_cancelled(session::run(options, &mut memory)).await else {
            return Ok(());
        };
        let uncommitted = memory.uncommitted.take();
        if error.class() != Class::Unavailable {
            // Once more, to commit all that precedes the fault. But a new producer would fence our successor.
            let is_replaced = error.class() == Class::Conflict;
            let is_new = |end: &String| memory.careful.as_ref().is_none_or(|(_, until)| end > until);
            let Some(end) = uncommitted.filter(|end| !is_replaced && is_new(end)) else { return Err(error) };
            // The broker's answer may be to any message of the batch.
            let from = if error.reason() == Reason::NotDelivered { String::new() } else { end.clone() };
            memory.careful = Some((from, end));
            continue;
        }
        if memory.outage.is_none() {
            backoff = Backoff::default();
        }
        memory.timeouts += u32::from(error.reason() == Reason::KafkaTransactionTimedOut);
        let outage = memory.outage.get_or_insert_with(Instant::now).elapsed();
        let is_too_long = options.longest_outage.is_some_and(|longest| outage > longest);
        if !memory.reached || is_too_long || memory.timeouts >= MOST_TIMEOUTS {
            return Err(error);
        }
        tracing::warn!("trying again: {error}");
        stop.run_until_cancelled(backoff.wait()).await;
    }
}
