//! What can be asked of the simulator, and the settings that follow from it.

use bytesize::ByteSize;
use clap::{Parser, ValueEnum};
use fastrand::Rng;

use super::charset::Charset;
use crate::error::{Error, Result};

const MIN_LOG_SIZE: ByteSize = ByteSize::kib(64);
const MAX_LOG_SIZE: ByteSize = ByteSize::gib(64);
/// A SecureFile locator holds the length in at most four bytes.
const MAX_LOB_SIZE: ByteSize = ByteSize::gib(3);

/// What to simulate. Whatever is left unset has its usual value, or in a mixed workload is drawn from the seed.
#[derive(Clone, Debug, Parser)]
#[command(about = None, long_about = None)]
pub struct Options {
    /// Committed row changes to write [default: 10000; with --rate, no limit]
    #[arg(long, value_name = "N")]
    pub rows: Option<u64>,
    /// The same seed and flags give the same files
    #[arg(long, default_value_t = 1)]
    pub seed: u64,
    /// Do not write the expected rows
    #[arg(long)]
    pub no_truth: bool,

    /// The tables and what is done to them
    #[arg(long, value_enum, ignore_case = true, default_value_t = Workload::Orders, help_heading = "Work")]
    pub workload: Workload,
    /// Add these shapes to the workload
    #[arg(long = "shape", value_name = "SHAPE", value_enum, ignore_case = true, value_delimiter = ',')]
    #[arg(help_heading = "Work")]
    pub shapes: Vec<Shape>,
    /// Keep these shapes out of the workload
    #[arg(long, value_name = "SHAPE", value_enum, ignore_case = true, value_delimiter = ',')]
    #[arg(hide_possible_values = true, help_heading = "Work")]
    pub without: Vec<Shape>,
    /// End with a change that cannot be captured
    #[arg(long, value_enum, ignore_case = true, help_heading = "Work")]
    pub fault: Option<Fault>,
    /// Play a fixed script instead of a workload
    #[arg(long, value_enum, ignore_case = true, conflicts_with_all = ["workload", "fault"], help_heading = "Work")]
    pub scenario: Option<Scenario>,
    /// Average row changes in a transaction [default: 10]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..=1 << 40), help_heading = "Work")]
    pub rows_per_transaction: Option<u64>,
    /// Transactions open at once
    #[arg(long, value_name = "N", default_value_t = 16, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    #[arg(help_heading = "Work")]
    pub open_transactions: u32,
    /// Transactions between two DDL statements [default: 1000 in the ddl workload, else 4]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..), help_heading = "Work")]
    pub ddl_every: Option<u64>,
    /// The size of the value that the huge-lob shape writes
    #[arg(long, value_name = "SIZE", default_value = "6MiB", help_heading = "Work")]
    pub lob_size: ByteSize,

    /// The size at which a log is switched
    #[arg(long, value_name = "SIZE", default_value = "64MiB", help_heading = "Database")]
    pub log_size: ByteSize,
    /// Redo block size: 512, 1024 or 4096 [default: 512]
    #[arg(long, value_name = "BYTES", help_heading = "Database")]
    pub block_size: Option<usize>,
    /// The platform's byte order [default: little]
    #[arg(long, value_enum, ignore_case = true, help_heading = "Database")]
    pub byte_order: Option<ByteOrder>,
    /// The Oracle release whose layouts are written [default: 19]
    #[arg(long, value_enum, help_heading = "Database")]
    pub release: Option<Release>,
    /// Put the tables in a pluggable database
    #[arg(long, help_heading = "Database")]
    pub cdb: bool,
    /// Redo threads, one for each RAC instance [default: 1]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=32), help_heading = "Database")]
    pub threads: Option<u16>,
    /// The database character set [default: AL32UTF8]
    #[arg(long, value_enum, ignore_case = true, value_name = "NAME", help_heading = "Database")]
    pub character_set: Option<Charset>,
}

impl Options {
    fn needs_cdb(&self) -> bool {
        self.cdb || self.shapes.contains(&Shape::SharedUndo) || self.fault == Some(Fault::ReplacedContainer)
    }
}

impl Default for Options {
    fn default() -> Self {
        Self::parse_from(["simulate"])
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Workload {
    /// One table of ten mixed columns; half inserts, 35% updates, 15% deletes
    Orders,
    /// One table of 300 columns
    Wide,
    /// Documents with LOBs in and out of the row
    Lobs,
    /// Orders with five indexes
    Indexes,
    /// Orders with a DDL statement every thousand transactions
    Ddl,
    /// Fifty tables with five indexes each and only their keys logged: narrow, wide and chained rows, which migrate
    Erp,
    /// Shapes and database settings drawn from the seed
    Mixed,
    /// A mix that always has DDL, and also draws the shapes that production databases are reported to write
    Field,
}

impl Workload {
    pub fn is_mix(self) -> bool {
        matches!(self, Self::Mixed | Self::Field)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Shape {
    /// Log writes in several parts, with records stored out of order
    Reordered,
    /// Index changes, block cleanouts and space management
    IndexNoise,
    /// Other transactions between the pieces of one change
    Interleaved,
    /// In a CDB, another container whose object and transaction ids collide. Implied by --cdb
    Neighbour,
    /// SCNs above 2^43 that carry into their high half
    HighScn,
    /// A table of 300 columns
    Wide,
    /// Rows larger than a block
    Chained,
    /// Values cut over many pieces
    SplitValues,
    /// Updates that move a row out of its block, onward and back
    Migrated,
    /// Updates that grow or shorten a row's stored columns
    TrailingNulls,
    /// SELECT FOR UPDATE
    Locks,
    /// Array inserts and deletes
    Arrays,
    /// Undo records spread over two undo blocks
    SplitUndo,
    /// Undo records spread over three or more undo blocks
    ScatteredUndo,
    /// Two tables in one cluster
    Clustered,
    /// A partitioned table
    Partitioned,
    /// Tables with ROWDEPENDENCIES
    RowDependencies,
    /// Compressed rows
    Compressed,
    /// Logged direct-path loads
    DirectPath,
    /// Rollbacks to savepoints, and failed statements
    Savepoints,
    /// Supplemental logging of the primary key only
    KeyLogging,
    /// Minimal supplemental logging only
    MinimalLogging,
    /// Every scalar type, with extreme values
    ScalarTypes,
    /// LOBs stored in the row
    InlineLobs,
    /// BasicFile LOBs out of the row, with their index
    BasicfileLobs,
    /// SecureFile LOBs out of the row
    SecurefileLobs,
    /// One LOB of --lob-size. Never drawn for a mix
    HugeLob,
    /// Piecewise LOB write, trim and erase. Never drawn for a mix
    PiecewiseLobs,
    /// Several users, and named transactions
    Sessions,
    /// DDL, with its changes to the SYS tables
    Ddl,
    /// Halfway through each transaction, a tenth as much work again is undone to a savepoint. Never drawn for a mix
    DeepRollback,
    /// Statements whose rows are changed by several parallel servers. Only the field workload draws this and the rest
    ParallelDml,
    /// Reversals without a row vector, which cancel no change
    BareReversals,
    /// Compressed rows that are one symbol, and whose undo lacks the flag
    SymbolRows,
    /// DDL markers, undo records and LOB end markers with fewer or shorter fields
    ShortRecords,
    /// Deletes whose supplemental header has no flags
    UnflaggedDeletes,
    /// Segment shrink and block compression, which change no column
    BlockUpkeep,
    /// Transactions from before the snapshot, each in one record and without supplemental data
    InMemoryUndo,
    /// Undo that lies in the root container. Implies --cdb
    SharedUndo,
    /// A materialized view log, and the compression advisor's scratch tables
    InternalTables,
    /// Rows of a table that the dictionary lacks
    UnknownObjects,
    /// With ddl: drops to the recycle bin, and FLASHBACK TABLE TO BEFORE DROP
    RecycleBin,
    /// With ddl: foreign keys
    ForeignKeys,
    /// With ddl: updates of a column whose default the row has never stored
    AddedDefaults,
    /// With ddl: changes to IND$
    IndexDictionary,
    /// JSON, VECTOR and XMLType columns
    Documents,
    /// LONG and LONG RAW columns. With huge-lob, also values of --lob-size
    Longs,
    /// SecureFiles with COMPRESS. With huge-lob, also one of --lob-size
    CompressedLobs,
    /// Index-organized tables without overflow
    IndexOrganized,
    /// With wide, chained, split-values or longs: direct-path loads of rows in several pieces
    ChainedLoads,
    /// Two recoveries that lose work, each followed by a RESETLOGS. Never drawn for a mix
    Resetlogs,
}

impl Shape {
    fn may_be_drawn_for(self, workload: Workload) -> bool {
        match self {
            Self::HugeLob | Self::PiecewiseLobs | Self::DeepRollback | Self::Resetlogs => false,
            _ => self < Self::ParallelDml || workload == Workload::Field,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Fault {
    /// A direct-path load that was not logged
    Nologging,
    /// A change in an encrypted tablespace
    Encrypted,
    /// An insert into an index-organized table that has an overflow segment
    Iot,
    /// An insert of binary XML
    #[value(alias = "long")]
    BinaryXml,
    /// An array insert of compressed rows
    CompressedArray,
    /// A direct-path load of a compressed block
    CompressedLoad,
    /// A direct-path load of a row in two blocks, of which one is not logged
    ChainedLoad,
    /// A dropped column, where the SYS tables are encrypted and the table is not
    EncryptedDictionary,
    /// Another pluggable database takes the container id. Implies --cdb
    ReplacedContainer,
    /// A commit that a recovery leaves out, and two new incarnations of which either could be the living one
    Resetlogs,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Scenario {
    /// One transaction of --rows inserts that commits, and one that rolls back
    LargeTransaction,
    /// A transaction on another table stays open over several logs
    UnrelatedOpenTransaction,
    /// A failed statement and a rollback to a savepoint
    UndoneWork,
    /// Three logs of one row each
    RowPerLog,
    /// One row, then five logs that change only another table
    IdleTable,
    /// A transaction that stays open until its first online log is reused
    AcrossSwitches,
    /// Two instances change one row in turn
    RacOverlap,
    /// A LOB that is written, left alone, emptied and set to NULL
    LobStates,
    /// Text in the database and national character sets
    CharacterSets,
    /// Partition maintenance
    PartitionDdl,
    /// Rows before and after a column is added and another dropped
    ChangingColumns,
    /// An update under minimal supplemental logging
    UnloggedColumns,
    /// An update of three long values in a row of 301 columns
    WideUpdate,
    /// A direct-path load, then an insert into an index-organized table with overflow
    DirectPathAndIot,
    /// Dates and times with and without a zone, in a database at +03:00
    Timestamps,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum ByteOrder {
    Little,
    Big,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Release {
    #[value(name = "11.2")]
    V11,
    #[value(name = "19")]
    V19,
    #[value(name = "23")]
    V23,
}

impl Release {
    pub fn version(self) -> u32 {
        match self {
            Self::V11 => 0x0B20_0400,
            Self::V19 => 0x1300_0000,
            Self::V23 => 0x1706_0000,
        }
    }
}

/// What decides the layout of the bytes.
#[derive(Clone, Copy, Debug)]
pub struct Layout {
    pub order: ByteOrder,
    pub release: Release,
    pub block_size: usize,
}

/// [`Options`] with every choice made.
#[derive(Clone, Debug)]
pub struct Settings {
    pub options: Options,
    pub layout: Layout,
    pub cdb: bool,
    pub threads: u16,
    pub charset: Charset,
    pub rows_per_transaction: u64,
    pub shapes: Vec<Shape>,
}

impl Settings {
    pub fn resolve(options: &Options) -> Result<Self> {
        check(options)?;
        let mixed = options.workload.is_mix();
        let mut rng = Rng::with_seed(options.seed ^ 0x5E77_1265);
        // Every draw is made whether or not it is used, so that a flag changes only its own setting.
        let mut draw = |count: usize| if mixed { rng.usize(..count) } else { 0 };
        let order = [ByteOrder::Little, ByteOrder::Little, ByteOrder::Big][draw(3)];
        let release = [Release::V19, Release::V23, Release::V11][draw(3)];
        let release = options.release.unwrap_or(if options.needs_cdb() { release.max(Release::V19) } else { release });
        let block_size = [512, 512, 1024, 4096][draw(4)];
        let cdb = (draw(2) == 1 && release > Release::V11) || options.needs_cdb();
        let threads = options.threads.unwrap_or([1, 1, 2, 3][draw(4)]);
        let charset = Charset::value_variants()[draw(Charset::value_variants().len()) * draw(2)];
        let rows_per_transaction = [10, 2, 5, 30][draw(4)];

        let mut shapes = Shape::value_variants().to_vec();
        shapes.retain(|shape| {
            let drawn = draw(2) == 1 && shape.may_be_drawn_for(options.workload);
            let wanted = drawn || options.shapes.contains(shape) || implied(options.workload).contains(shape);
            let wanted = match shape {
                Shape::Neighbour => cdb,
                Shape::SharedUndo => cdb && wanted,
                _ => wanted,
            };
            wanted && !options.without.contains(shape)
        });
        Ok(Self {
            options: options.clone(),
            layout: Layout {
                order: options.byte_order.unwrap_or(order),
                release,
                block_size: options.block_size.unwrap_or(block_size),
            },
            cdb,
            threads: if options.scenario == Some(Scenario::RacOverlap) { threads.max(2) } else { threads },
            charset: options.character_set.unwrap_or(charset),
            rows_per_transaction: options.rows_per_transaction.unwrap_or(rows_per_transaction),
            shapes,
        })
    }

    pub fn has(&self, shape: Shape) -> bool {
        self.shapes.contains(&shape)
    }

    /// The settings in words, so that a mix can be understood without running it again.
    pub fn describe(&self) -> String {
        let work = self.options.scenario.map_or_else(|| name(&self.options.workload), |scenario| name(&scenario));
        let shapes: Vec<_> = self.shapes.iter().map(name).collect();
        format!(
            "{work}, seed {}: release {}, {}-endian, {}-byte blocks, {}, {} thread(s), {}; shapes: {}",
            self.options.seed,
            name(&self.layout.release),
            name(&self.layout.order),
            self.layout.block_size,
            if self.cdb { "CDB" } else { "non-CDB" },
            self.threads,
            name(&self.charset),
            if shapes.is_empty() { "none".to_owned() } else { shapes.join(",") },
        )
    }
}

/// A choice as it is spelled on the command line.
pub fn name(choice: &impl ValueEnum) -> String {
    choice.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
}

fn implied(workload: Workload) -> &'static [Shape] {
    match workload {
        Workload::Orders | Workload::Mixed => &[],
        Workload::Wide => &[Shape::Wide],
        Workload::Lobs => &[Shape::InlineLobs, Shape::BasicfileLobs, Shape::SecurefileLobs],
        Workload::Indexes => &[Shape::IndexNoise],
        Workload::Erp => &[Shape::IndexNoise, Shape::Migrated, Shape::KeyLogging],
        Workload::Ddl | Workload::Field => &[Shape::Ddl],
    }
}

fn check(options: &Options) -> Result<()> {
    let refuse = |cause: &str, remedy: String| Err(Error::invalid(cause).remedy(remedy));
    if !matches!(options.block_size, None | Some(512 | 1024 | 4096)) {
        return refuse("redo has no such block size", "Give --block-size 512, 1024 or 4096".into());
    }
    if !(MIN_LOG_SIZE..=MAX_LOG_SIZE).contains(&options.log_size) {
        return refuse("the log size is out of range", format!("Give --log-size {MIN_LOG_SIZE} to {MAX_LOG_SIZE}"));
    }
    if !(ByteSize::kib(8)..=MAX_LOB_SIZE).contains(&options.lob_size) {
        return refuse("the LOB size is out of range", format!("Give --lob-size 8 KiB to {MAX_LOB_SIZE}"));
    }
    if options.needs_cdb() && options.release == Some(Release::V11) {
        return refuse(
            "release 11.2 has no containers",
            "Leave out --cdb and what implies it, or give a later --release".into(),
        );
    }
    Ok(())
}
