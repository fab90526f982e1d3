//! The Oracle dictionary: loaded from a snapshot, then following the row changes of the SYS tables.

mod changes;
mod columns;
mod database_owned;
mod delta;
mod history;
mod keys;
mod lookup;
mod objects;
#[cfg(feature = "oracle-connection")]
pub mod outline;
mod row;
mod rows;
mod settings;
mod snapshot;
mod stored;
mod sys;
mod table;
#[cfg(test)]
pub(super) mod tests;

use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};

pub use self::{
    database_owned::is_database_owned_name,
    delta::Delta,
    history::{History, Later},
    snapshot::Snapshot,
};
use self::{rows::Rows, settings::Settings, table::Built};
use super::value::{RowId, ValueType};
use crate::{
    lcr::{Operation, Scn},
    proto::TableDefinition,
};

/// What a snapshot says of its database. `None` means that its format does not say.
///
/// Stored as JSON, so the field names are permanent.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Facts {
    /// The snapshot holds exactly the commits up to this SCN.
    pub scn: Scn,
    /// As in log headers.
    pub database_name: String,
    pub dbid: Option<u32>,
    pub resetlogs_id: u32,
    /// 0 outside a container database.
    pub container_id: u16,
    /// CON_UID, as in record headers. A container id is given out again once its pluggable database is gone.
    #[serde(default)]
    pub container_uid: Option<u32>,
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
pub struct Dictionary {
    settings: Arc<Settings>,
    rows: Rows,
    /// By object id, for every table in OBJ$.
    tables: imbl::OrdMap<u32, Slot>,
    homes: lookup::Homes,
}

/// A table is built when it is first needed. Versions share a slot for as long as the table's rows are the same.
type Slot = Arc<OnceLock<Built>>;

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

impl<'a> Object<'a> {
    /// The table whose rows or LOBs it holds, unless that is one of the followed SYS tables itself.
    pub fn owning_table(self) -> Option<&'a Arc<Table>> {
        match self {
            Self::Table(table) | Self::LobSegment(table) | Self::LobIndex(table) => Some(table),
            Self::Unknown | Self::System(_) | Self::Other => None,
        }
    }
}

/// A table's `Arc` stays the same from version to version until the table changes.
#[derive(Debug, Default, PartialEq)]
pub struct Table {
    pub object_id: u32,
    pub definition: Arc<TableDefinition>,
    /// By SEGCOL# − 1.
    pub columns: Vec<StoredColumn>,
    /// How many of the first columns are the cluster key, which rows do not store.
    pub cluster_columns: u16,
    /// ROWDEPENDENCIES: each stored row holds an SCN before its columns.
    pub has_row_scn: bool,
    /// The snapshot marks it, or one of its partitions, as compressed.
    pub is_compressed: bool,
    /// The block size of each LOB column's tablespace, by SEGCOL#.
    pub lob_block_sizes: Vec<(u16, u32)>,
    /// The SEGCOL# of its LONG or LONG RAW column, of which a table has at most one.
    pub long_column: Option<u16>,
}

impl Table {
    /// `OWNER.TABLE`, for messages.
    pub fn name(&self) -> String {
        format!("{}.{}", self.definition.object_owner, self.definition.object_name)
    }

    /// `None` if the snapshot does not describe the LOB's tablespace.
    pub fn lob_block_size(&self, column: u16) -> Option<u32> {
        self.lob_block_sizes.iter().find(|(own, _)| *own == column).map(|(_, bytes)| *bytes)
    }
}

#[derive(Debug, PartialEq)]
pub struct StoredColumn {
    pub name: String,
    /// Its index in the definition's columns. `None` if LCRs never carry it: unused, guard and other hidden columns.
    /// The parts of an object or XMLType column all have that column's place, name and type.
    pub place: Option<u16>,
    pub internal_number: u16,
    pub value_type: ValueType,
    /// What a row that does not store this column holds, if not NULL.
    pub added_default: Option<AddedDefault>,
}

#[derive(Debug, PartialEq)]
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

/// How one user table differs between two versions. `before` and `after` are the same `Arc` if only its segments do.
pub struct TableChange {
    pub before: Option<Arc<Table>>,
    pub after: Option<Arc<Table>>,
    /// The data object id of the table or of one of its partitions changed, or a partition that had one went.
    pub segments_replaced: bool,
    /// One of its segments used to be another table's: an exchange or a redefinition.
    pub segments_swapped: bool,
    /// For a table that has no `before`.
    pub appearance: Option<Appearance>,
}

/// What the dictionary shows of the storage of a table that has appeared.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Appearance {
    WithoutSegment,
    /// Nothing says that its segments are older than it is.
    WithSegments,
    /// It is back from the recycle bin, or has segments that were made before it, as in a plugged-in tablespace.
    WithOlderSegments,
}
