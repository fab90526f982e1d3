//! What the engine asks of the place that it writes to.

use std::time::Duration;

use super::{NamedTable, StreamName, copy::Loader, row::EncodedRow};
use crate::{
    error::{Error, Result},
    lcr::Scn,
    proto::{Heartbeat, Lcr, Notice, TableDefinition},
};

/// A transactional store of changes, with its own record of how far it is.
///
/// Nothing that a method changes, rows or state, may last unless [`Self::commit`] follows. After any error the
/// destination is dropped, and the next session opens another.
pub trait Destination: Loader {
    /// What the log says that the program is doing, such as "applying".
    const ACTIVITY: &str;
    /// The highest level that makes a difference to it.
    const MOST_CARE: Care = Care::Normal;

    /// `None` until [`Self::start`], on a first run.
    fn checkpoint(&self) -> Option<Checkpoint>;

    fn first_copy(&self) -> FirstCopy;

    /// What the stored state says of a table. The empty name asks about all tables at once.
    fn table(&self, name: &StreamName) -> TableState;

    /// The tables in [`Phase::AwaitsCopy`].
    fn awaited_tables(&self) -> Vec<StreamName>;

    /// Takes note of the stream's first heartbeat. Without a checkpoint, that becomes it, and the first copy is due.
    async fn start(&mut self, heartbeat: &Heartbeat) -> Result<()>;

    /// Records that the user has loaded one table, or all, as of an SCN. Unless that was on record, gives the
    /// table's name in the stream, which for all tables is empty.
    fn instantiate(&mut self, table: Option<&NamedTable>, scn: Scn) -> Result<Option<StreamName>>;

    /// Makes a table that the stream has not defined await a copy.
    fn await_copy(&mut self, name: &StreamName);

    /// Makes a table await a copy that replaces its rows. Gives its name, and the phase that it had.
    fn await_recopy(&mut self, table: &NamedTable) -> Result<(StreamName, Phase)>;

    /// Records the SCN of the first copy, whose tables are loaded or await it, or that there is not going to be one.
    fn end_first_copy(&mut self, scn: Option<Scn>);

    /// Writes a row change or a piece of one, which no copy holds and no option skips.
    async fn change(&mut self, name: &StreamName, row: &EncodedRow<'_>) -> Result<()>;

    /// Follows a definition, also one that a copy covers: it still says which table has which name.
    async fn define(&mut self, lcr: &Lcr, definition: &TableDefinition) -> Result<()>;

    /// Finishes what precedes a notice, so that an earlier failure is not put down to it.
    async fn before_notice(&mut self, lcr: &Lcr) -> Result<()>;

    /// Follows a truncate, a drop or a rename as far as `verdict` allows. Other notices come only if they do not stop.
    async fn notice(&mut self, lcr: &Lcr, notice: &Notice, verdict: Verdict) -> Result<()>;

    /// Whether it can go on although the stream lacks changes of a table.
    fn tolerates_gap(&self, name: &StreamName) -> bool;

    /// Takes a DDL statement, or the end of a source transaction.
    async fn event(&mut self, lcr: &Lcr) -> Result<()>;

    /// How to bring a table level with its source again, as a remedy. `None` if no option does that.
    fn reload_advice(&self, name: &StreamName) -> Option<String>;

    /// A table as the destination's flags name it.
    fn label(&self, name: &StreamName) -> String;

    /// Whether a batch of this age and size should end at the next commit of the source, although more is waiting.
    fn is_full(&self, age: Duration, lcr_count: usize) -> bool;

    /// Chooses how the next batch is written.
    fn set_care(&mut self, _: Care) {}

    /// Makes a table await a copy because its rows have changed without row changes. False if it does not do that unasked.
    fn copies_again(&mut self, _: &StreamName, _cause: &str) -> bool {
        false
    }

    /// Whether the tables that await a copy are to have it on another connection, while the stream goes on.
    fn copies_in_background(&self) -> bool {
        false
    }

    /// Takes note that the stream has had every commit up to an SCN.
    fn catch_up(&mut self, _: Scn) -> Chores {
        Chores::None
    }

    /// Does what waits for the end of a source's transaction, before a commit. True if a table has come to await a copy.
    async fn do_chores(&mut self) -> Result<bool> {
        Ok(false)
    }

    /// A copy's failure, as an outage if another copy may succeed.
    fn explain_copy_failure(&self, error: Error) -> Error {
        error
    }

    /// Makes all that was written durable, together with the state and the position.
    async fn commit(&mut self, position: &str) -> Result<()>;
}

/// Work of the destination's own, such as an index to build, that waits for the stream to reach an SCN.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Chores {
    None,
    Waiting,
    Due,
}

/// The circumstances of a session, for the function that opens its destination.
#[derive(Clone, Copy)]
pub struct Opening {
    /// No earlier session has reached both sides, so warnings about the setup have not been given.
    pub is_first: bool,
    /// The stored state is to be forgotten.
    pub starts_over: bool,
}

/// How far a destination is, and in which stream.
#[derive(Clone, Debug, Default)]
pub struct Checkpoint {
    pub capture_id: String,
    pub epoch: u64,
    pub position: String,
}

impl From<&Heartbeat> for Checkpoint {
    fn from(heartbeat: &Heartbeat) -> Self {
        Self { capture_id: heartbeat.capture_id.clone(), epoch: heartbeat.epoch, position: heartbeat.position.clone() }
    }
}

/// The copy of all tables.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum FirstCopy {
    Due,
    /// Or begun. Tables that come into the stream later are copied too.
    Made,
    Declined,
}

#[derive(Clone, Copy)]
pub struct TableState {
    pub phase: Phase,
    /// A copy, or the user's own load, holds the table's commits up to here.
    pub loaded_scn: Option<Scn>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    Unknown,
    Following,
    /// Its changes are left out, since the copy will hold them.
    AwaitsCopy,
}

/// Whether a notice is to be acted on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Due,
    /// The table was loaded as of a later SCN.
    Covered,
    /// The table is going to be copied.
    AwaitsCopy,
    /// By `--skip` or `--skip-transaction`.
    Skipped,
    /// By `--ignore-notice`.
    Ignored,
}

/// How much speed a destination gives up to find the change that makes a transaction fail.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Care {
    #[default]
    Normal,
    /// Changes are written one by one and in their order.
    RowByRow,
    /// Also, the change that failed before is written alone, so that its row can be looked at.
    Pinpoint,
}

impl Care {
    pub fn more(self) -> Self {
        if self == Self::Normal { Self::RowByRow } else { Self::Pinpoint }
    }
}
