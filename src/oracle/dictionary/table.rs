//! Builds a table's description from its SYS rows.

use std::sync::Arc;

use super::{
    Dictionary, Table, columns,
    database_owned::is_database_owned,
    keys,
    objects::{INDEX_ORGANIZED, IOT_OVERFLOW, TABLE},
    row::Row,
    sys::{Sys, lob, lob_comp_part, lob_frag, obj, tab, ts},
};
use crate::{
    oracle::value::ValueType,
    proto::{Dialect, TableDefinition, TableName},
};

/// Bits of OBJ$.FLAGS.
const TEMPORARY: u32 = 1;
const IN_RECYCLE_BIN: u32 = 7;
/// Bits of TAB$.PROPERTY.
const OBJECT_TABLE: u32 = 0;
const NESTED_TABLE: u32 = 13;
const GLOBAL_TEMPORARY: u32 = 22;
const EXTERNAL: u32 = 31;
/// Bits of TAB$.FLAGS.
const ROW_DEPENDENCIES: u32 = 23;
const IOT_MAPPING: u32 = 29;

#[derive(Clone, PartialEq)]
pub enum Built {
    User(Arc<Table>),
    System(Arc<Table>),
    NeverCaptured,
}

impl Built {
    pub fn user(&self) -> Option<&Arc<Table>> {
        match self {
            Self::User(table) => Some(table),
            _ => None,
        }
    }
}

/// A table's rows of OBJ$, USER$ and TAB$.
struct TableRows<'a> {
    object: Row<'a>,
    owner: Row<'a>,
    storage: Option<Row<'a>>,
    /// Which of the followed SYS tables it is, if any.
    sys: Option<Sys>,
}

impl Dictionary {
    pub(super) fn build(&self, id: u32) -> Built {
        self.try_build(id).unwrap_or(Built::NeverCaptured)
    }

    /// The name of a table that would be built as a user's.
    pub(super) fn user_table_name(&self, id: u32) -> Option<TableName> {
        let table = self.table_rows(id).filter(|table| table.sys.is_none())?;
        Some(TableName::new(table.owner.name(), table.object.name()))
    }

    /// `None` if the table is never captured.
    fn table_rows(&self, id: u32) -> Option<TableRows<'_>> {
        let is_table = |object: &Row| object.get(obj::TYPE) == Some(TABLE) && self.rows.is_stored_here(object);
        let object = self.rows.one(Sys::Obj, id).filter(is_table)?;
        let owner = self.rows.one(Sys::User, object.get(obj::OWNER)?)?;
        let sys = Sys::named(object.name().as_bytes()).filter(|_| owner.name() == "SYS");
        let storage = self.rows.one(Sys::Tab, id);
        if sys.is_none() && (self.ignores_schema(owner.name()) || holds_no_user_rows(&object, storage.as_ref())) {
            return None;
        }
        // An overflow segment stands for its table.
        self.rows.home(id).filter(|home| home.0 == id)?;
        Some(TableRows { object, owner, storage, sys })
    }

    fn try_build(&self, id: u32) -> Option<Built> {
        let TableRows { object, owner, storage, sys } = self.table_rows(id)?;
        let mut columns = columns::build(&self.rows, &self.settings, id);
        let mut definition = TableDefinition {
            object_owner: owner.name().to_owned(),
            object_name: object.name().to_owned(),
            dialect: Dialect::Oracle.into(),
            object_id: id.into(),
            unsupported_reason: self.unsupported_reason(&object, storage.as_ref(), columns.complete).to_owned(),
            index_organized: storage.as_ref().is_some_and(|row| row.bit(tab::PROPERTY, INDEX_ORGANIZED)),
            database_owned: is_database_owned(&object, storage.as_ref()),
            columns: columns.definitions,
            ..Default::default()
        };
        keys::fill(&self.rows, &self.settings, &owner, id, &columns.places, &mut definition);
        if definition.index_organized
            && definition.unsupported_reason.is_empty()
            && !keys::is_stored_first(&self.rows, id, &definition.primary_key, &columns.stored)
        {
            definition.unsupported_reason =
                "it is an index-organized table whose key columns are not its first stored ones".to_owned();
        }
        if let Some(sys) = sys {
            columns.stored.first()?;
            definition.unsupported_reason.clear();
            // Nothing is gained by assembling a LOB or a LONG that is not kept.
            for column in columns.stored.iter_mut().filter(|column| !sys.keeps(&column.name)) {
                (column.value_type, column.added_default) = (ValueType::Raw, None);
            }
        }
        let block_size = |row: Row| {
            let internal_number: u16 = row.get(lob::INTCOL)?;
            let index = columns.stored.iter().position(|column| column.internal_number == internal_number)?;
            Some((index as u16 + 1, self.lob_block_size(&row)?))
        };
        let mut lob_block_sizes: Vec<_> = self.rows.of(Sys::Lob, id).filter_map(block_size).collect();
        lob_block_sizes.sort_unstable();
        let long_index = columns.stored.iter().position(|column| matches!(column.value_type, ValueType::Long(_)));
        let table = Arc::new(Table {
            object_id: id,
            definition: Arc::new(definition),
            columns: columns.stored,
            has_row_scn: storage.as_ref().is_some_and(|row| row.bit(tab::FLAGS, ROW_DEPENDENCIES)),
            cluster_columns: storage.and_then(|row| row.get(tab::CLUCOLS)).unwrap_or(0),
            is_compressed: self.is_compressed(id),
            lob_block_sizes,
            long_column: long_index.map(|index| index as u16 + 1),
        });
        Some(if sys.is_some() { Built::System(table) } else { Built::User(table) })
    }

    fn is_compressed(&self, id: u32) -> bool {
        self.settings.header.compressed_tables.contains(&id) || self.rows.awaits_compressed_segment(id)
    }

    /// The users' tables that are marked as compressed.
    pub fn compressed_tables(&self) -> impl Iterator<Item = &Arc<Table>> {
        self.tables.keys().filter(|id| self.is_compressed(**id)).filter_map(|id| self.user_table(*id))
    }

    /// The users' index-organized tables.
    pub fn index_organized_tables(&self) -> impl Iterator<Item = &Arc<Table>> {
        self.tables.keys().filter(|id| self.rows.is_index_organized(**id)).filter_map(|id| self.user_table(*id))
    }

    fn unsupported_reason(&self, object: &Row, storage: Option<&Row>, has_all_columns: bool) -> &'static str {
        let has = |bit| storage.is_some_and(|row| row.bit(tab::PROPERTY, bit));
        if has(IOT_OVERFLOW) || (has(INDEX_ORGANIZED) && self.rows.has_overflow(object)) {
            "it is an index-organized table with an overflow segment"
        } else if has(INDEX_ORGANIZED) && !self.rows.lists_top_index(object) {
            "it is an index-organized table, and the dictionary lacks its index, so a snapshot by snapshot.sql is needed"
        } else if has(INDEX_ORGANIZED) && storage.is_some_and(|row| row.bit(tab::FLAGS, ROW_DEPENDENCIES)) {
            "it is an index-organized table with ROWDEPENDENCIES"
        } else if has(NESTED_TABLE) {
            "it stores a nested table"
        } else if has(OBJECT_TABLE) {
            "it is an object table"
        } else if !has_all_columns || (storage.is_none() && self.describes(Sys::Tab)) {
            "the dictionary holds only part of its definition, so a fresh snapshot is needed"
        } else {
            ""
        }
    }

    /// All partitions of a LOB have one block size, which need not be that of the LOB's default tablespace.
    fn lob_block_size(&self, lob: &Row) -> Option<u32> {
        let id = lob.id(lob::LOBJ)?;
        let parent = self.rows.having(Sys::LobCompPart, lob_comp_part::LOBJ, id).next().map_or(id, |row| row.subject());
        let fragment = self.rows.having(Sys::LobFrag, lob_frag::PARENT, parent).next();
        let tablespace = fragment.and_then(|row| row.get(lob_frag::TS)).or(lob.get(lob::TS))?;
        self.rows.one(Sys::Ts, tablespace)?.id(ts::BLOCK_SIZE)
    }
}

/// Temporary, external and dropped tables, and the mapping tables of index-organized ones.
fn holds_no_user_rows(object: &Row, storage: Option<&Row>) -> bool {
    let name = object.name();
    let dropped = name.starts_with("BIN$") && name.contains("==$");
    let unlogged = |row: &Row| row.bit(tab::PROPERTY, GLOBAL_TEMPORARY) || row.bit(tab::PROPERTY, EXTERNAL);
    let iot_mapping = |row: &Row| row.bit(tab::FLAGS, IOT_MAPPING) && name.starts_with("SYS_IOT_MAP_");
    dropped
        || [TEMPORARY, IN_RECYCLE_BIN].iter().any(|bit| object.bit(obj::FLAGS, *bit))
        || storage.is_some_and(|row| unlogged(row) || iot_mapping(row))
}
