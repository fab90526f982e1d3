//! The apply service: a subscriber that replicates a capture into PostgreSQL, through the public client alone.
//!
//! The position is stored in the destination's transaction, so every fault is met in one way: drop both connections,
//! read the stored state, and go on from there.

mod applier;
mod copy;
mod destination;
mod failure;
mod names;
mod renames;
mod rows;
mod schema;
mod session;
mod state;
mod statement;
mod target;
mod types;
mod value;

use std::time::{Duration, Instant};

use tokio_util::sync::CancellationToken;

pub use self::{names::TableName, value::Substitutes};
use crate::{
    client::{Backoff, Connection},
    error::{Class, Result},
    proto::NoticeKind,
};

pub struct Options {
    pub connection: Connection,
    pub capture: String,
    pub subscriber: String,
    pub url: String,
    pub password: Option<String>,
    pub idle_exit: Option<Duration>,
    /// Fail when either side has been away for this long.
    pub longest_outage: Option<Duration>,
    /// On the first run, copy the tables if the source can be copied.
    pub copy: bool,
    /// The SCNs as of which the user has loaded tables. The empty name stands for every table.
    pub instantiations: Vec<(TableName, u64)>,
    pub recopy: Vec<TableName>,
    pub start_over: bool,
    pub skipped_positions: Vec<String>,
    pub skipped_transactions: Vec<String>,
    pub ignored_notices: Vec<NoticeKind>,
    pub substitutes: Substitutes,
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
    /// The last position read, while it is not committed.
    uncommitted: Option<String>,
    /// Up to here, transactions are committed one by one, because a batch of them failed.
    careful_until: String,
    /// The position of the change that failed in that batch.
    suspect: String,
}

/// Applies until the stream is idle for `idle_exit`, `stop` is cancelled, or something needs a person.
pub async fn run(options: &Options, stop: &CancellationToken) -> Result<()> {
    let (mut memory, mut backoff) = (Memory::default(), Backoff::default());
    loop {
        let Some(Err(error)) = stop.run_until_cancelled(session::run(options, &mut memory)).await else {
            return Ok(());
        };
        let uncommitted = memory.uncommitted.take();
        if error.class() != Class::Unavailable {
            // Once more with care: that commits all that precedes the fault, and says exactly what it is.
            memory.careful_until = uncommitted.filter(|position| *position > memory.careful_until).ok_or(error)?;
            continue;
        }
        if memory.outage.is_none() {
            backoff = Backoff::default();
        }
        let outage = memory.outage.get_or_insert_with(Instant::now).elapsed();
        if !memory.reached || options.longest_outage.is_some_and(|longest| outage > longest) {
            return Err(error);
        }
        tracing::warn!("trying again: {error}");
        stop.run_until_cancelled(backoff.wait()).await;
    }
}
