//! The replication engine: a subscriber that writes a capture to a [`Destination`] exactly once, through the public
//! client alone.
//!
//! A destination stores the position in the same transaction as the changes. So every fault is handled in one way:
//! drop both connections, read the stored state, and go on from there.

mod copy;
mod destination;
mod dispatch;
mod failure;
#[cfg(feature = "kafka")]
pub mod kafka;
pub mod postgres;
mod report;
mod retry;
mod row;
mod session;
mod source;
#[cfg(test)]
mod tests;

use std::time::Duration;

use tokio_util::sync::CancellationToken;

pub use self::{copy::CopyProgress, report::Reporter};
use self::{
    destination::{Destination, Opening},
    retry::Retry,
    session::Session,
};
use crate::{
    client::Connection,
    error::Result,
    lcr::Scn,
    proto::{Dialect, NoticeKind, TableDefinition},
    rules::parse_name,
};

/// A table's owner and name in the stream.
type StreamName = (String, String);

fn stream_name(definition: &TableDefinition) -> StreamName {
    (definition.object_owner.clone(), definition.object_name.clone())
}

/// A table as a flag names it. What an unquoted name stands for depends on the database that it is read for.
#[derive(Clone)]
pub struct NamedTable(String);

impl NamedTable {
    pub fn parse(text: &str) -> Result<Self> {
        let table = Self(text.to_owned());
        table.resolve(Dialect::Postgresql)?;
        Ok(table)
    }

    fn resolve(&self, dialect: Dialect) -> Result<(String, String)> {
        parse_name(dialect, &self.0).map(|[owner, name]| (owner, name))
    }
}

/// The options that mean the same for every destination.
pub struct Options {
    pub connection: Connection,
    pub capture: String,
    pub subscriber: String,
    pub idle_exit: Option<Duration>,
    /// Fail when either side has been away for this long.
    pub longest_outage: Option<Duration>,
    /// On the first run, copy the tables if the source can be copied.
    pub copy: bool,
    /// The most tables, or ranges of one, that are copied at once.
    pub jobs: usize,
    pub copy_progress: CopyProgress,
    /// The SCNs as of which the user has loaded one table, or all. They are stored.
    pub instantiations: Vec<(Option<NamedTable>, Scn)>,
    pub recopy: Vec<NamedTable>,
    pub start_over: bool,
    pub skipped_positions: Vec<String>,
    pub skipped_transactions: Vec<String>,
    pub ignored_notices: Vec<NoticeKind>,
    pub reporter: Reporter,
}

/// Replicates until the stream is idle for `idle_exit`, `stop` is cancelled, or something needs a person.
async fn run<D: Destination>(
    options: &Options,
    open: impl AsyncFn(Opening) -> Result<D>,
    stop: &CancellationToken,
) -> Result<()> {
    report::during(options, run_sessions(options, open, stop)).await
}

async fn run_sessions<D: Destination>(
    options: &Options,
    open: impl AsyncFn(Opening) -> Result<D>,
    stop: &CancellationToken,
) -> Result<()> {
    let mut retry = Retry::default();
    loop {
        let session = async {
            let starts_over = options.start_over && !retry.initialized;
            let destination = open(Opening { is_first: !retry.reached, starts_over }).await?;
            Session::new(options, destination, &mut retry).run().await
        };
        let Some(Err(error)) = stop.run_until_cancelled(session).await else { return Ok(()) };
        stop.run_until_cancelled(retry.after(error, options, D::MOST_CARE)).await.transpose()?;
    }
}
