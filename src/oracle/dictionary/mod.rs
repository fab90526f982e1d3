//! The Oracle dictionary: loaded from a snapshot, then following the row changes of the SYS tables.

use std::sync::Arc;

use super::value::{Charset, RowId, ValueType};
use crate::{
    dictionary::Catalog,
    error::{Error, Result},
    lcr::{Operation, Scn},
    pipeline::{SourceState, StateWrite},
    proto::{DictionaryVersion, TableDefinition},
};

/// What a snapshot says of its database. `None` means that its format does not say.
#[derive(Clone, Debug, Default)]
pub struct Facts {
    /// The snapshot holds exactly the commits up to this SCN.
    pub scn: Scn,
    /// As in log headers.
    pub database_name: String,
    pub dbid: Option<u32>,
    pub resetlogs_id: u32,
    /// 0 outside a container database.
    pub container_id: u16,
    /// The pluggable database's name, or else the database's.
    pub source_database: String,
    /// The enabled redo threads.
    pub threads: Option<Vec<u16>>,
    /// No transaction that was open at `scn` began below this.
    pub oldest_open_scn: Option<Scn>,
    pub archivelog: Option<bool>,
    pub force_logging: Option<bool>,
    pub minimal_supplemental_logging: Option<bool>,
    pub archive_lag_target: Option<u32>,
    pub block_checksums: Option<bool>,
}

/// One version. Clones are cheap, and versions share what did not change.
#[derive(Clone)]
pub struct Dictionary;

/// What an object id or data object id names.
#[derive(Clone, Copy)]
pub enum Object<'a> {
    /// Not listed.
    Unknown,
    /// A user's table or one of its partitions; also the index, overflow or nested table that holds rows of an
    /// unsupported one.
    Table(&'a Arc<Table>),
    /// One of the SYS tables that the dictionary follows.
    System(&'a Arc<Table>),
    /// The data of a LOB column of this table (a user's, or ECOL$).
    LobSegment(&'a Arc<Table>),
    /// The index of a LOB column of this table.
    LobIndex(&'a Arc<Table>),
    /// Listed, and never captured: an index, a temporary table, any other table of Oracle's own, the recycle bin.
    Other,
}

/// A table's `Arc` stays the same from version to version until the table changes.
pub struct Table {
    pub object_id: u32,
    pub definition: Arc<TableDefinition>,
    /// By SEGCOL# − 1.
    pub columns: Vec<StoredColumn>,
    /// How many of the first columns are the cluster key, which rows do not store.
    pub cluster_columns: u16,
    /// The block size of each LOB column's tablespace, by SEGCOL#.
    pub lob_block_sizes: Vec<(u16, u32)>,
}

pub struct StoredColumn {
    pub name: String,
    /// Its index in the definition's columns. `None` if LCRs never carry it: unused, guard and other hidden columns.
    pub place: Option<u16>,
    pub internal_number: u16,
    pub value_type: ValueType,
    /// What a row that does not store this column holds, if not NULL.
    pub added_default: Option<AddedDefault>,
}

pub struct AddedDefault {
    /// As stored. `None` if the snapshot's format lacks it.
    pub stored: Option<Vec<u8>>,
    /// For a nullable column: the guard column's SEGCOL#, and its bit that says that the row has a value of its own.
    pub guard: Option<(u16, u16)>,
}

/// One whole row change to a SYS table.
pub struct SysChange {
    pub table: Arc<Table>,
    pub operation: Operation,
    pub row_id: RowId,
    /// SEGCOL# and stored bytes (empty for NULL; a LOB's content, not its locator). An insert has every column, an
    /// update those that it sets, and a delete none.
    pub new_values: Vec<(u16, Vec<u8>)>,
}

/// What one transaction changed.
#[derive(Clone)]
pub struct Delta;

/// How one user table differs between two versions.
pub struct TableChange {
    pub before: Option<Arc<Table>>,
    pub after: Option<Arc<Table>>,
    /// The data object id of the table or of one of its partitions changed, or a partition that had one went.
    pub segments_replaced: bool,
    /// One of its segments used to be another table's: an exchange or a redefinition.
    pub segments_swapped: bool,
}

impl Dictionary {
    pub fn object(&self, _object_id: u32) -> Object<'_> {
        Object::Unknown
    }

    /// For a cluster's segment, which several tables share, any one of its user tables.
    pub fn segment(&self, _data_object_id: u32) -> Object<'_> {
        Object::Unknown
    }

    /// Owner, name and type (such as `INDEX`) of any listed object, and the table that it is or belongs to.
    pub fn describe(&self, _object_id: u32) -> Option<(String, String, &'static str, Option<Arc<Table>>)> {
        None
    }

    /// Whether an object that is not listed may be one that a transaction is creating: OBJ$ is followed, and the id
    /// is above all in the snapshot.
    pub fn may_be_new(&self, _object_id: u32) -> bool {
        false
    }

    /// Whether the schema is one of Oracle's own, or outside the snapshot's scope.
    pub fn ignores_schema(&self, _owner: &str) -> bool {
        false
    }

    /// The database's character set, or its override.
    pub fn charset(&self) -> Charset {
        Charset
    }

    /// `None` if the changes, in log order, touch nothing that the dictionary keeps.
    pub fn delta(&self, _changes: &[SysChange]) -> Result<Option<Delta>> {
        Ok(None)
    }

    pub fn apply(&self, _delta: &Delta) -> (Self, Vec<TableChange>) {
        (Self, Vec::new())
    }

    pub fn catalog(&self) -> Arc<dyn Catalog> {
        unreachable!()
    }
}

pub struct Snapshot {
    pub facts: Facts,
    pub dictionary: Dictionary,
}

impl Snapshot {
    /// Reads either format. `character_set` overrides the database's, unless it is empty.
    pub fn parse(_file: &[u8], _character_set: &str) -> Result<Self> {
        Err(Error::internal("not built yet"))
    }
}

/// A stored version that follows the one that a capture starts with.
pub enum Later {
    /// Made by the transaction with this commit key and commit SCN.
    Delta(Vec<u8>, Scn, Delta),
    /// A fresh snapshot, in force above its SCN.
    Snapshot(Arc<Snapshot>),
}

/// A source's versions in its store, shared by its captures. Its keys start with `dictionary/`.
pub struct History;

impl History {
    pub fn create(_state: Arc<dyn SourceState>, _file: &[u8], _character_set: &str) -> Result<Self> {
        Err(Error::internal("not built yet"))
    }

    pub fn open(_state: Arc<dyn SourceState>, _character_set: &str) -> Result<Self> {
        Err(Error::internal("not built yet"))
    }

    /// The oldest SCN for which a version is held.
    pub fn first_scn(&self) -> Scn {
        0
    }

    /// The facts of the latest snapshot that was loaded at or below `scn`, or else of the first.
    pub fn facts(&self, _scn: Scn) -> Facts {
        Facts::default()
    }

    /// The version that holds the commits up to `scn`, or else the oldest.
    pub fn as_of(&self, _scn: Scn) -> Result<Dictionary> {
        Ok(Dictionary)
    }

    /// The versions after `as_of(scn)`, in order.
    pub fn after(&self, _scn: Scn) -> Result<Vec<Later>> {
        Ok(Vec::new())
    }

    /// What to store, with a checkpoint, for a new version. Storing it twice is harmless.
    pub fn record(_commit_key: &[u8], _scn: Scn, _delta: &Delta, _changes: &[TableChange]) -> StateWrite {
        (Vec::new(), None)
    }

    /// Adds a fresh snapshot of the same database, later than the first, and returns its SCN.
    pub fn add_snapshot(&self, _file: &[u8]) -> Result<Scn> {
        Ok(0)
    }

    pub fn versions(&self) -> Result<Vec<DictionaryVersion>> {
        Ok(Vec::new())
    }

    /// Folds the versions up to `scn` into one, when there are enough of them to be worth it.
    pub fn prune(&self, _scn: Scn) -> Result<()> {
        Ok(())
    }
}
