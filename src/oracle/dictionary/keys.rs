//! A table's keys and supplemental log groups, from CDEF$ and CCOL$.

use rustc_hash::FxHashMap;

use super::{
    StoredColumn,
    row::Row,
    rows::Rows,
    settings::{Logging, Settings},
    sys::{PARENT, Sys, ccol, cdef, ind, user},
};
use crate::proto::{ColumnDefinition, ColumnGroup, LogGroup, TableDefinition};

/// Values of CDEF$.TYPE#.
const PRIMARY_KEY: u8 = 2;
const UNIQUE_KEY: u8 = 3;
const FOREIGN_KEY: u8 = 4;
const LOG_GROUP: u8 = 12;
const LOG_PRIMARY_KEY: u8 = 14;
const LOG_UNIQUE_KEYS: u8 = 15;
const LOG_FOREIGN_KEYS: u8 = 16;
const LOG_ALL: u8 = 17;
/// Bits of CDEF$.DEFER.
const DEFERRABLE: u32 = 0;
const RELY: u32 = 5;
const ALWAYS: u32 = 6;
/// A bit of CCOL$.SPARE1.
const NO_LOG: u32 = 0;
/// A bit of IND$.PROPERTY.
const UNIQUE_INDEX: u32 = 0;

/// What a schema's USER$ row turns on for all its tables.
pub fn schema_logging(owner: &Row) -> Logging {
    Logging { primary_key: owner.bit(user::SPARE1, 0), all: owner.bit(user::SPARE1, 3), ..Logging::default() }
}

/// `places` gives the index in `definition.columns` for an INTCOL#.
pub fn fill(
    rows: &Rows,
    settings: &Settings,
    owner: &Row,
    table: u32,
    places: &FxHashMap<u16, u16>,
    definition: &mut TableDefinition,
) {
    let mut constraints: Vec<Row> = rows.of(Sys::Cdef, table).collect();
    constraints.sort_by_key(|row| row.id(cdef::CON));
    let mut members: Vec<Row> = rows.of(Sys::Ccol, table).collect();
    members.sort_by_key(|row| (row.id(ccol::POS), row.id(ccol::INTCOL)));
    let columns = &definition.columns;
    let name = |member: &Row| Some(columns.get(usize::from(*places.get(&member.get(ccol::INTCOL)?)?))?.name.clone());

    let mut own = Logging::default();
    for constraint in &constraints {
        let members = || members.iter().filter(|member| member.id(ccol::CON) == constraint.id(cdef::CON));
        // A key is of no use if it does not hold, or if LCRs lack one of its columns.
        let key = || {
            let holds = !constraint.is_null(cdef::ENABLED) || constraint.bit(cdef::DEFER, RELY);
            let columns = members().map(name).collect::<Option<Vec<_>>>()?;
            let deferrable = constraint.bit(cdef::DEFER, DEFERRABLE);
            (holds && !columns.is_empty()).then_some(ColumnGroup { columns, deferrable })
        };
        match constraint.get(cdef::TYPE).unwrap_or(0) {
            PRIMARY_KEY => {
                let key = key().unwrap_or_default();
                (definition.primary_key, definition.primary_key_deferrable) = (key.columns, key.deferrable);
            }
            UNIQUE_KEY => definition.unique_keys.extend(key()),
            FOREIGN_KEY => definition.foreign_keys.extend(key()),
            LOG_GROUP => definition.log_groups.push(LogGroup {
                columns: members().filter(|member| !member.bit(ccol::SPARE1, NO_LOG)).filter_map(name).collect(),
                always: constraint.bit(cdef::DEFER, ALWAYS),
                database_level: false,
            }),
            LOG_PRIMARY_KEY => own.primary_key = true,
            LOG_UNIQUE_KEYS => own.unique_keys = true,
            LOG_FOREIGN_KEYS => own.foreign_keys = true,
            LOG_ALL => own.all = true,
            _ => {}
        }
    }

    // The key is what the rows of an index-organized table are changed by.
    own.primary_key |= definition.index_organized && !definition.primary_key.is_empty();

    let has_unique_index = rows
        .having(Sys::Ind, PARENT, table)
        .any(|index| index.bit(ind::PROPERTY, UNIQUE_INDEX) && index.get(ind::TYPE) == Some(1u8));
    for (logging, database_level) in [(own, false), (settings.header.logging.or(schema_logging(owner)), true)] {
        let groups = implied_groups(definition, logging, has_unique_index).into_iter();
        definition.log_groups.extend(groups.map(|(columns, always)| LogGroup { columns, always, database_level }));
    }
    definition.log_groups.retain(|group| !group.columns.is_empty());
}

/// Whether a table's first stored columns are those of its primary key, in the key's order where the snapshot has that.
pub fn is_stored_first(rows: &Rows, table: u32, primary_key: &[String], stored: &[StoredColumn]) -> bool {
    let first = || stored.iter().take(primary_key.len()).map(|column| &column.name);
    let has_order = rows.of(Sys::Ccol, table).any(|member| member.id(ccol::POS).is_some());
    if has_order { first().eq(primary_key) } else { first().all(|name| primary_key.contains(name)) }
}

/// Each group's columns, and whether it is unconditional.
fn implied_groups(table: &TableDefinition, logging: Logging, has_unique_index: bool) -> Vec<(Vec<String>, bool)> {
    let loggable = |column: &&ColumnDefinition| !column.lob && column.unsupported_reason.is_empty();
    let all = || table.columns.iter().filter(loggable).map(|column| column.name.clone()).collect::<Vec<_>>();
    let mut groups = Vec::new();
    if logging.primary_key {
        // Without a primary key Oracle logs a unique index of its choice, and without one of those every column.
        let not_null = |name: &String| table.columns.iter().any(|column| column.name == *name && column.not_null);
        let logged = match &table.unique_keys[..] {
            _ if !table.primary_key.is_empty() => table.primary_key.clone(),
            [only] if only.columns.iter().all(not_null) => only.columns.clone(),
            [] if !has_unique_index => all(),
            _ => Vec::new(),
        };
        groups.push((logged, true));
    }
    for (on, keys) in [(logging.unique_keys, &table.unique_keys), (logging.foreign_keys, &table.foreign_keys)] {
        groups.extend(keys.iter().filter(|_| on).map(|key| (key.columns.clone(), false)));
    }
    if logging.all {
        groups.push((all(), true));
    }
    groups
}
