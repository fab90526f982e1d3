//! What a capture asks of a source, and what it gives one.

use std::{
    collections::HashMap,
    io::Read,
    sync::{Arc, atomic::AtomicBool},
};

use super::{Budget, Output, RuleHistory};
use crate::{
    error::{Class, Error, Reason, Result},
    lcr::Scn,
    proto::{
        BinaryCopy, CrosscheckCaptureResponse, Dialect, DictionaryVersion, Finding, InventoryItem, ReadProgress,
        SchemaOverview, SequenceValue, TableSchema,
    },
    rules::{Catalog, Rules},
};

/// One database, shared by its captures. Every method may block, so none is called on a tokio worker.
///
/// A `capture_id` is generated, never reused, and made of at most 32 lower-case letters and digits.
pub trait Source: Send + Sync {
    fn database(&self) -> Database;

    /// The SCN that the database has reached, if it can be asked. A prepare's SCN is never below it.
    fn current_scn(&self) -> Result<Option<Scn>> {
        Ok(None)
    }

    /// The dictionary as of an SCN, or the latest.
    fn catalog(&self, as_of: Option<Scn>) -> Result<Arc<dyn Catalog>>;

    fn dictionary_versions(&self) -> Result<Vec<DictionaryVersion>>;

    /// Forgets dictionary versions that nothing reading from `needed` on can use.
    fn prune(&self, needed: Scn) -> Result<()>;

    /// Sets up what a new capture needs, such as its [`Slots`], and returns its start SCN.
    fn add_capture(&self, capture_id: &str, start_scn: Option<Scn>) -> Result<Scn>;

    /// Refuses a start SCN that an existing capture cannot be moved to.
    fn check_start(&self, current: Scn, wanted: Scn) -> Result<()>;

    /// What the database itself lacks for capturing by `rules`.
    fn check(&self, capture_id: &str, rules: &Rules) -> Result<Vec<Finding>>;

    /// Captures until told to stop (`Class::Halted`) or until it fails.
    fn run(&self, run: Run, output: &mut Output, supervisor: &mut dyn Supervisor) -> Result<()>;

    /// Reads a range of the log, has the database read it too, and compares the two.
    fn crosscheck(&self, _: Crosscheck) -> Result<CrosscheckCaptureResponse> {
        Err(Crosscheck::unsupported())
    }

    fn copier(&self) -> Option<&dyn Copier> {
        None
    }

    fn inspector(&self) -> Option<&dyn Inspector> {
        None
    }

    fn slots(&self) -> Option<&dyn Slots> {
        None
    }

    fn snapshot_loader(&self) -> Option<&dyn SnapshotLoader> {
        None
    }
}

/// A source that can make an initial copy.
pub trait Copier {
    /// Sends tables as they are at an SCN, and returns that SCN: the copy holds exactly the commits up to it.
    /// `send` gets runs of LCRs marked `initial_copy`, without positions: each table's definition, then its rows.
    fn copy(&self, request: &CopyRequest, send: &mut dyn FnMut(Vec<u8>) -> Result<()>) -> Result<CopyScns>;

    /// Fixes an SCN as of which the tables can then be read one by one. It locks none of them.
    fn snapshot(&self, request: &CopyRequest) -> Result<Box<dyn CopySnapshot>>;
}

/// The SCNs as of which tables were copied.
pub struct CopyScns {
    pub first: Scn,
    /// The tables that could no longer be read as of `first`. Those with one name in the stream have one SCN.
    pub later: HashMap<(String, String), Scn>,
}

impl From<Scn> for CopyScns {
    fn from(first: Scn) -> Self {
        Self { first, later: HashMap::new() }
    }
}

/// Tables as they are at an SCN, for several threads to read.
pub trait CopySnapshot: Send + Sync {
    fn scn(&self) -> Scn;

    /// The SCN of tables that have been read together. It is later if the source cannot keep a snapshot open.
    fn scn_of(&self, _tables: &[(String, String)]) -> Scn {
        self.scn()
    }

    /// The tables of the request, in its order.
    fn sizes(&self) -> &[TableSize];

    /// Sends one range of each of `tables`, as [`Copier::copy`] does. Fails with `Reason::TablesChanging` if one can no
    /// longer be read as of the SCN.
    fn read(
        &self,
        tables: &[(String, String)],
        range: CopyRange,
        send: &mut dyn FnMut(Vec<u8>) -> Result<()>,
    ) -> Result<()>;

    /// As [`Self::read`], but with binary rows if the source has them for the client's table.
    fn read_binary(
        &self,
        tables: &[(String, String)],
        range: CopyRange,
        _: &BinaryCopy,
        send: &mut dyn FnMut(Vec<u8>) -> Result<()>,
    ) -> Result<()> {
        self.read(tables, range, send)
    }
}

#[derive(Clone, Copy, Default)]
pub struct TableSize {
    pub object_id: u64,
    pub estimated_rows: u64,
    pub bytes: u64,
    pub is_splittable: bool,
}

/// One of `count` ranges, which together have each row of a table once.
#[derive(Clone, Copy)]
pub struct CopyRange {
    pub index: u32,
    pub count: u32,
}

/// A source that can be asked about the database as it is now. Names are the source's own.
pub trait Inspector {
    /// An SCN at or above every commit so far, which a capture reaches even if nothing more is written.
    fn commit_point(&self) -> Result<Scn>;

    /// For each open transaction that has written, the owners and names of its tables.
    fn open_writers(&self) -> Result<Vec<Vec<(String, String)>>>;

    /// The schema, as a PostgreSQL destination would list it. Empty if the two cannot be compared that way.
    fn schema(&self, reads_large_objects: bool) -> Result<Vec<InventoryItem>>;

    /// Each sequence, with the tables whose defaults draw from it.
    fn sequences(&self) -> Result<Vec<UsedSequence>>;

    /// The tables that `rules` capture, or those of them that have these object ids, before transformations. `None`
    /// if the dictionary has all that the source can tell of them.
    fn describe(&self, rules: &Rules, object_ids: &[u64]) -> Result<Option<(SchemaOverview, Vec<TableSchema>)>>;
}

/// A source that keeps state in the database for each capture: a replication slot, and the tables to log for it.
pub trait Slots {
    /// Makes the source log what `rules` need, or refuses them. Called before they are stored, and again with the
    /// old rules if storing fails. Returns warnings for the user.
    fn admit_rules(&self, capture_id: &str, rules: &Rules, tolerance: &Tolerance) -> Result<Vec<String>>;

    /// The log that the database keeps for a capture, running or not. `Class::DataLoss` if it has given that log up.
    fn retained_log(&self, capture_id: &str) -> Result<RetainedLog>;

    /// Undoes [`Source::add_capture`], also one that was interrupted.
    fn remove_capture(&self, capture_id: &str) -> Result<()>;
}

/// A source whose dictionary comes from snapshot files.
pub trait SnapshotLoader {
    /// Adds a fresh snapshot, which captures use from its SCN on, and returns that SCN.
    fn load_dictionary(&self, snapshot: &mut dyn Read) -> Result<Scn>;
}

pub type UsedSequence = (SequenceValue, Vec<(String, String)>);

#[derive(Clone, Debug)]
pub struct Database {
    pub dialect: Dialect,
    /// The `source_database` of LCRs.
    pub name: String,
    /// Oracle's DBID or PostgreSQL's system identifier; empty until it is known.
    pub identifier: String,
    /// The SCN of the oldest dictionary held.
    pub first_scn: Scn,
    /// The length of every position.
    pub position_width: usize,
}

#[derive(Clone, Default)]
pub struct RetainedLog {
    pub bytes: u64,
    pub warning: Option<String>,
}

#[derive(Clone)]
pub struct CopyRequest {
    pub capture_id: String,
    pub rules: Arc<Rules>,
    /// Owners and names in the source.
    pub tables: Vec<(String, String)>,
    pub tolerance: Tolerance,
    /// The capture's.
    pub start_scn: Scn,
    /// The [`RuleVersion::above_scn`](super::RuleVersion) of `rules`.
    pub rules_scn: Scn,
    /// The source's dictionary has every table that was created up to here.
    pub dictionary_scn: Scn,
}

pub struct Crosscheck {
    /// They choose the tables.
    pub rules: Arc<Rules>,
    pub capture_start_scn: Scn,
    /// The first and the last commit SCN, unless the source is to choose.
    pub start_scn: Option<Scn>,
    pub end_scn: Option<Scn>,
    pub max_differences: usize,
    pub budget: Arc<Budget>,
    pub stop: Arc<AtomicBool>,
}

impl Crosscheck {
    pub fn unsupported() -> Error {
        let cause = "a crosscheck asks LogMiner, so it needs an Oracle source with a connection";
        Error::new(Class::FailedPrecondition, Reason::CrosscheckUnsupported, cause)
            .remedy("Create the capture with --oracle")
    }
}

/// A value to store under a key of a source's own state, or `None` to remove the key.
pub type StateWrite = (Vec<u8>, Option<Vec<u8>>);

/// A source's own durable keys and values, opaque to the store. Values may have any size.
pub trait SourceState: Send + Sync {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>>;

    /// The keys that start with `prefix`, in order.
    fn keys(&self, prefix: &[u8]) -> Result<Vec<Vec<u8>>>;

    /// Atomic, and synced when it returns.
    fn write(&self, writes: Vec<StateWrite>) -> Result<()>;
}

/// One run of a capture, from start to stop.
pub struct Run {
    pub capture_id: String,
    pub parallelism: usize,
    /// Commits from this SCN on are captured.
    pub start_scn: Scn,
    /// The `state` of the latest durable checkpoint.
    pub checkpoint: Option<Vec<u8>>,
    pub rules: Arc<RuleHistory>,
    pub tolerance: Tolerance,
    pub budget: Arc<Budget>,
    pub stop: Arc<AtomicBool>,
}

/// What a capture may leave out instead of aborting. Whatever it leaves out is counted and sent as a notice.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tolerance {
    /// Skip changes to unsupported tables and values of unsupported columns, and go on past NOLOGGING work.
    pub skip_unsupported: bool,
    /// Owners and names of tables whose changes are all skipped.
    pub skipped_tables: Vec<(String, String)>,
    /// PostgreSQL: capture only the inserts of a table without a replica identity, instead of refusing it.
    pub keyless_inserts_only: bool,
    /// PostgreSQL: give a table without a replica identity REPLICA IDENTITY FULL, and capture it in full.
    pub keyless_full_identity: bool,
}

impl Tolerance {
    pub fn skips_table(&self, owner: &str, name: &str) -> bool {
        self.skipped_tables.iter().any(|table| table.0 == owner && table.1 == name)
    }
}

/// Watches over a run, on the builder's thread.
pub trait Supervisor: Send {
    /// Called after each batch, and a few times a second while the source is idle. An error ends the run.
    fn between_batches(&mut self, progress: &mut dyn Progress, output: &mut Output) -> Result<()>;
}

/// A builder's state between two batches.
pub trait Progress {
    /// Every commit up to this SCN has been given to the output.
    fn scanned_scn(&self) -> Scn;

    /// Costs time in proportion to the open transactions, so not for every batch.
    fn report(&self) -> ReadProgress;

    /// The dictionary at [`Self::scanned_scn`].
    fn catalog(&self) -> Result<Arc<dyn Catalog>>;

    /// A point to restart from; `None` while a transaction is half written to the output. The caller stores every
    /// checkpoint that it takes, in order, each after all that the output was given before it is durable.
    fn checkpoint(&mut self) -> Option<Checkpoint>;
}

pub struct Checkpoint {
    pub state: Vec<u8>,
    pub scanned_scn: Scn,
    /// A restart reads nothing below this SCN, and meets no open transaction that began below it.
    pub needed_scn: Scn,
    /// New dictionary versions and the like, to be stored atomically with the checkpoint.
    pub source_writes: Vec<StateWrite>,
    /// Lets the source forget its log up to here.
    pub when_durable: Option<Box<dyn FnOnce() + Send>>,
}
