//! A table's columns, from COL$ and ECOL$.

use prost::Message;
use rustc_hash::FxHashMap;

use super::{
    AddedDefault, StoredColumn,
    row::Row,
    rows::Rows,
    settings::Settings,
    sys::{Sys, col, ecol},
};
use crate::{
    lcr::{field::column, wire},
    oracle::value::{Charset, Document, ValueType},
    proto::{Column, ColumnDefinition, ValueKind},
};

/// Bits of COL$.PROPERTY.
const ATTRIBUTE: u32 = 0;
const HIDDEN: u32 = 5;
const STORED_IN_LOB: u32 = 7;
const GENERATED: u32 = 8;
const NESTED_TABLE_ID: u32 = 10;
const UNUSED: u32 = 15;
const LENGTH_IN_CHARACTERS: u32 = 23;
const ENCRYPTED: u32 = 26;
const ADDED_WITH_DEFAULT: u32 = 30;
const GUARD: u32 = 39;

/// Values of COL$.TYPE#. XMLType is one of the opaque types.
const OPAQUE: u16 = 58;
const CLOB: u16 = 112;
const BLOB: u16 = 113;

/// Oracle allows 4,096.
const MAX_COLUMNS: u16 = 8191;

pub struct Columns {
    pub definitions: Vec<ColumnDefinition>,
    pub stored: Vec<StoredColumn>,
    /// Indexes in `definitions`, by INTCOL#.
    pub places: FxHashMap<u16, u16>,
    /// SEGCOL# runs from 1, without a gap or a repeat.
    pub complete: bool,
}

pub fn build(rows: &Rows, settings: &Settings, table: u32) -> Columns {
    let mut all: Vec<Row> = rows.of(Sys::Col, table).collect();
    // Invisible columns have no COL#, and go last.
    all.sort_by_key(|row| (row.id(col::COL).unwrap_or(u32::MAX), internal_number(row)));
    let defaults: Vec<Row> = rows.of(Sys::Ecol, table).collect();
    let guard = guard_column(&all);
    let place_of_row = |row: &Row, places: &FxHashMap<u16, u16>| places.get(&internal_number(row)).copied();

    let mut definitions = Vec::new();
    let mut places = FxHashMap::default();
    for row in all.iter().filter(|row| is_carried(row)).take(MAX_COLUMNS.into()) {
        places.insert(internal_number(row), definitions.len() as u16);
        definitions.push(define(row, &all, settings));
    }

    let mut stored: Vec<Option<StoredColumn>> = Vec::new();
    let mut complete = true;
    for row in all.iter().filter(|row| row.id(col::SEGCOL).is_some()) {
        let Some(index) = segment_number(row).filter(|number| *number <= MAX_COLUMNS).map(|n| usize::from(n) - 1)
        else {
            complete = false;
            continue;
        };
        let mut column = StoredColumn {
            name: row.name().to_owned(),
            place: place_of_row(row, &places),
            internal_number: internal_number(row),
            value_type: type_of(row, &all, settings).1,
            added_default: None,
        };
        if let Some(definition) = column.place.and_then(|place| definitions.get_mut(usize::from(place))) {
            let default = defaults.iter().find(|default| default.get(ecol::INTCOL) == Some(column.internal_number));
            column.added_default = added_default(row, &column.value_type, default, guard);
            definition.added_default = default_value(&column);
        } else if let Some(whole) = all.iter().find(|whole| is_stored_in(whole, row)) {
            // A change to one part of an object or XMLType is a change to that column.
            column.name = whole.name().to_owned();
            column.place = place_of_row(whole, &places);
            column.value_type = type_of(whole, &all, settings).1;
        }
        stored.resize_with(stored.len().max(index + 1), || None);
        complete &= stored[index].replace(column).is_none();
    }
    complete &= !stored.is_empty() && stored.iter().all(Option::is_some);
    let undescribed = || StoredColumn {
        name: String::new(),
        place: None,
        internal_number: 0,
        value_type: ValueType::Unsupported,
        added_default: None,
    };
    let stored = stored.into_iter().map(|column| column.unwrap_or_else(undescribed)).collect();
    Columns { definitions, stored, places, complete }
}

fn internal_number(row: &Row) -> u16 {
    row.get(col::INTCOL).unwrap_or(0)
}

fn segment_number(row: &Row) -> Option<u16> {
    row.get(col::SEGCOL).filter(|number| *number != 0)
}

pub fn lasting_id(row: &Row) -> u32 {
    row.id(col::LASTING_ID).unwrap_or(internal_number(row).into())
}

/// XMLType and other opaque types, REF, objects, nested tables and arrays.
fn is_composite(row: &Row) -> bool {
    matches!(row.get(col::TYPE), Some(OPAQUE | 111 | 121..=123))
}

fn is_hidden(row: &Row) -> bool {
    row.bit(col::PROPERTY, HIDDEN) || row.id(col::COL).is_none()
}

/// Whether a user declared the column and it has data. An invisible column is hidden, but not Oracle's own.
fn is_carried(row: &Row) -> bool {
    let has = |bit| row.bit(col::PROPERTY, bit);
    let generated_name = row.name().starts_with("SYS_") && row.name().ends_with('$');
    let internal = generated_name || [ATTRIBUTE, GENERATED, NESTED_TABLE_ID, GUARD].into_iter().any(has);
    let has_data = segment_number(row).is_some() || is_composite(row);
    has_data && !has(UNUSED) && !(is_hidden(row) && internal)
}

fn is_stored_in(whole: &Row, part: &Row) -> bool {
    is_composite(whole) && is_carried(whole) && whole.id(col::COL).is_some() && whole.id(col::COL) == part.id(col::COL)
}

/// The hidden column that holds all of an opaque one. An object-relational XMLType has several.
fn only_part<'r, 'a>(whole: &Row, all: &'r [Row<'a>]) -> Option<&'r Row<'a>> {
    let mut parts = all.iter().filter(|part| segment_number(part).is_some() && is_stored_in(whole, part));
    parts.next().filter(|_| parts.next().is_none())
}

fn guard_column(all: &[Row]) -> Option<u16> {
    let by_shape = |row: &&Row| {
        let stored_raw = row.get(col::TYPE) == Some(23u16) && segment_number(row).is_some();
        stored_raw && row.id(col::COL).is_none() && row.name().starts_with("SYS_NC0")
    };
    segment_number(all.iter().find(|row| row.bit(col::PROPERTY, GUARD)).or_else(|| all.iter().find(by_shape))?)
}

fn added_default(row: &Row, kind: &ValueType, default: Option<&Row>, guard: Option<u16>) -> Option<AddedDefault> {
    let declared = row.bit(col::PROPERTY, ADDED_WITH_DEFAULT);
    let Some(default) = default else { return declared.then_some(AddedDefault { stored: None, guard: None }) };
    let bit = default.get::<u16>(ecol::GUARD_ID);
    let stored = match default.bytes.as_deref() {
        // Once a table has a guard column, columns added without a default get a bit in it too.
        Some([]) if bit.is_some() && !declared => return None,
        // A default is only kept here for a column that refuses NULL or has a guard bit. This one is left over.
        _ if !declared && bit.is_none() && !refuses_null(row) => return None,
        Some([]) | None => None,
        // Without the guard, a row's own NULL could be taken for the default.
        Some(_) if guard.zip(bit).is_none() && !refuses_null(row) => None,
        Some(_) if kind.is_large() => None,
        Some(stored) => Some(stored.to_vec()),
    };
    Some(AddedDefault { stored, guard: guard.zip(bit) })
}

fn default_value(column: &StoredColumn) -> Option<Column> {
    let stored = column.added_default.as_ref()?.stored.as_ref()?;
    let mut encoded = Vec::new();
    wire::put_bytes(&mut encoded, column::NAME, column.name.as_bytes());
    column.value_type.write(stored, &mut encoded).ok()?;
    Column::decode(encoded.as_slice()).ok()
}

fn refuses_null(row: &Row) -> bool {
    row.get::<i64>(col::NOT_NULL).is_some_and(|constraint| constraint != 0)
}

fn is_national(row: &Row) -> bool {
    row.get(col::CHARSET_FORM) == Some(2u8)
}

fn charset(row: &Row, settings: &Settings) -> Charset {
    let declared = row.get(col::CHARSET_ID).filter(|id| *id != 0).map(Charset::from_id);
    if is_national(row) {
        declared.unwrap_or(settings.national_charset)
    } else {
        settings.charset_override.or(declared).unwrap_or(settings.charset)
    }
}

fn type_of(row: &Row, all: &[Row], settings: &Settings) -> (&'static str, ValueType) {
    let either = |ordinary, national| if is_national(row) { national } else { ordinary };
    let in_lob = row.bit(col::PROPERTY, STORED_IN_LOB);
    let (name, value_type) = match row.get::<u16>(col::TYPE).unwrap_or(0) {
        1 if in_lob => (either("VARCHAR2", "NVARCHAR2"), ValueType::Lob(Some(charset(row, settings)))),
        1 => (either("VARCHAR2", "NVARCHAR2"), ValueType::Text(charset(row, settings))),
        96 => (either("CHAR", "NCHAR"), ValueType::Text(charset(row, settings))),
        2 if row.id(col::PRECISION).is_some() && row.is_null(col::SCALE) => ("FLOAT", ValueType::Number),
        2 => ("NUMBER", ValueType::Number),
        8 => ("LONG", ValueType::Long(Some(charset(row, settings)))),
        12 => ("DATE", ValueType::Date),
        23 if in_lob => ("RAW", ValueType::Lob(None)),
        23 => ("RAW", ValueType::Raw),
        24 => ("LONG RAW", ValueType::Long(None)),
        OPAQUE => match only_part(row, all).filter(|part| part.get(col::TYPE) == Some(CLOB)) {
            Some(part) if !part.bit(col::PROPERTY, ENCRYPTED) => ("XMLTYPE", ValueType::Xml(charset(part, settings))),
            _ => ("XMLTYPE", ValueType::Unsupported),
        },
        69 => ("ROWID", ValueType::RowId),
        208 => ("UROWID", ValueType::UniversalRowId),
        100 => ("BINARY_FLOAT", ValueType::BinaryFloat),
        101 => ("BINARY_DOUBLE", ValueType::BinaryDouble),
        CLOB => (either("CLOB", "NCLOB"), ValueType::Lob(Some(charset(row, settings)))),
        BLOB => ("BLOB", ValueType::Lob(None)),
        119 => ("JSON", ValueType::Document(Document::Json)),
        127 => ("VECTOR", ValueType::Document(Document::Vector)),
        180 => ("TIMESTAMP", ValueType::Timestamp),
        181 => ("TIMESTAMP WITH TIME ZONE", ValueType::ZonedTimestamp),
        231 => ("TIMESTAMP WITH LOCAL TIME ZONE", ValueType::LocalTimestamp(settings.zone.clone())),
        182 => ("INTERVAL YEAR TO MONTH", ValueType::YearToMonth),
        183 => ("INTERVAL DAY TO SECOND", ValueType::DayToSecond),
        252 => ("BOOLEAN", ValueType::Boolean),
        other => (unsupported_type_name(other), ValueType::Unsupported),
    };
    (name, if row.bit(col::PROPERTY, ENCRYPTED) { ValueType::Unsupported } else { value_type })
}

fn unsupported_type_name(code: u16) -> &'static str {
    match code {
        111 => "REF",
        114 => "BFILE",
        121 => "OBJECT",
        122 => "NESTED TABLE",
        123 => "VARRAY",
        _ => "UNDEFINED",
    }
}

fn define(row: &Row, all: &[Row], settings: &Settings) -> ColumnDefinition {
    use ValueType::*;
    let (type_name, value_type) = type_of(row, all, settings);
    let kind = match value_type {
        Number => ValueKind::Number,
        Text(_) | Lob(Some(_)) | Xml(_) | Long(Some(_)) => ValueKind::Text,
        Raw | Lob(None) | Long(None) => ValueKind::Raw,
        Date | Timestamp => ValueKind::Timestamp,
        ZonedTimestamp | LocalTimestamp(_) => ValueKind::ZonedTimestamp,
        YearToMonth | DayToSecond => ValueKind::Interval,
        BinaryFloat => ValueKind::BinaryFloat,
        BinaryDouble => ValueKind::BinaryDouble,
        Boolean => ValueKind::Boolean,
        RowId | UniversalRowId | Document(_) => ValueKind::Typed,
        Unsupported => ValueKind::Unspecified,
    };
    let code = row.get::<u16>(col::TYPE).unwrap_or(0);
    let unsupported_reason = match (kind, type_name) {
        _ if row.bit(col::PROPERTY, ENCRYPTED) => "it is encrypted".to_owned(),
        (ValueKind::Unspecified, "UNDEFINED") => format!("its type, number {code}, is not supported"),
        (ValueKind::Unspecified, "XMLTYPE") => match only_part(row, all) {
            Some(part) if part.bit(col::PROPERTY, ENCRYPTED) => "it is encrypted",
            Some(part) if part.get(col::TYPE) == Some(BLOB) => {
                "it is binary XML, and only XMLType stored as a CLOB is read"
            }
            _ => "it is an opaque type other than XMLType stored as a CLOB",
        }
        .to_owned(),
        (ValueKind::Unspecified, _) => format!("the type {type_name} is not supported"),
        _ => String::new(),
    };
    let scaled = matches!(value_type, Number | Timestamp | ZonedTimestamp | LocalTimestamp(_) | DayToSecond);
    ColumnDefinition {
        name: row.name().to_owned(),
        type_name: type_name.to_owned(),
        kind: kind.into(),
        length: declared_length(row, settings).filter(|_| matches!(code, 1 | 23 | 96 | 208)),
        precision: row.get(col::PRECISION).filter(|_| matches!(value_type, Number | YearToMonth | DayToSecond)),
        scale: row.get(col::SCALE).filter(|_| scaled),
        not_null: refuses_null(row),
        lob: value_type.is_large(),
        column_id: lasting_id(row),
        added_default: None,
        unsupported_reason,
    }
}

/// In characters where it was declared so and that is known, and otherwise in bytes, which is never less.
fn declared_length(row: &Row, settings: &Settings) -> Option<u32> {
    let in_characters = is_national(row) || row.bit(col::PROPERTY, LENGTH_IN_CHARACTERS);
    let unit = if is_national(row) && charset(row, settings) == Charset::UTF16 { 2 } else { 1 };
    row.id(col::CHARACTERS).filter(|_| in_characters).or_else(|| Some(row.id(col::LENGTH)? / unit))
}
