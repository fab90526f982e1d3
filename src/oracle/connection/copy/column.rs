//! How each column is fetched, and how what comes back becomes the value that redo would give.

use std::collections::HashSet;

use oracledb::{Vector, VectorData};
use prost::Message;

use super::lob::{self, LobReader};
use crate::{
    error::Result,
    lcr::{field::column, wire},
    oracle::{
        connection::{Row, Session},
        dictionary::{StoredColumn, Table},
        value::{Document, ValueType},
    },
    proto::{ColumnDefinition, TypedText, Unavailable},
};

/// RAWTOHEX gives at most 4,000 digits, and a character has up to four bytes.
const CHARACTERS_PER_PART: u32 = 500;
/// With MAX_STRING_SIZE = EXTENDED, it gives 32,767.
const CHARACTERS_PER_EXTENDED_PART: u32 = 4000;
/// Of a number, a time or a locator in a reply.
const USUAL_BYTES: u32 = 24;
const VECTOR_BYTES: u32 = 16 << 10;

#[derive(Clone, Copy, PartialEq)]
pub enum Fetch {
    /// As its stored bytes. Long text comes in several parts of this many characters.
    Stored {
        parts: u32,
        characters: u32,
    },
    Raw,
    /// Its length and its locator.
    Lob {
        is_text: bool,
    },
    Xml,
    /// The driver can fetch it only whole.
    Long {
        is_text: bool,
    },
    /// Whether it is NULL, and its stored form as a BLOB.
    Json,
    /// Whether it is NULL, and its elements.
    Vector,
    /// Only whether it is NULL.
    Unsupported,
}

pub struct Selected<'a> {
    pub stored: &'a StoredColumn,
    pub definition: &'a ColumnDefinition,
    pub fetch: Fetch,
}

/// What is left to do for a value once it is in its row.
pub enum Written<'a> {
    Whole,
    Chunked(LobReader<'a>),
    Unavailable,
}

impl<'a> Selected<'a> {
    /// The columns that an insert has, in its order. One that is stored in several parts is listed once.
    pub fn all(table: &'a Table) -> Vec<Self> {
        let mut places = HashSet::new();
        let select = |stored: &'a StoredColumn| {
            let place = stored.place.filter(|place| places.insert(*place))?;
            let definition = table.definition.columns.get(usize::from(place))?;
            Some(Self { stored, definition, fetch: Fetch::of(&stored.value_type, definition) })
        };
        table.columns.iter().filter_map(select).collect()
    }

    /// Its share of a reply, if its values are large ones.
    pub fn reply_bytes(&self) -> u32 {
        match self.fetch {
            Fetch::Long { .. } => u32::MAX,
            Fetch::Vector => VECTOR_BYTES,
            _ => self.definition.length.unwrap_or(USUAL_BYTES),
        }
    }

    pub fn is_fetched_as_lob(&self) -> bool {
        matches!(self.fetch, Fetch::Lob { .. } | Fetch::Xml | Fetch::Json | Fetch::Vector)
    }

    /// The database converts its text, and so would misread what `character_set` says is mislabelled.
    pub fn is_converted_by_database(&self) -> bool {
        matches!(self.fetch, Fetch::Lob { is_text: true } | Fetch::Long { is_text: true } | Fetch::Xml)
            && self.definition.type_name != "NCLOB"
    }

    /// Appends the value field of a `Column`. `places` counts off the row's expressions.
    pub fn write(
        &self,
        session: &'a Session,
        row: &mut Row,
        places: &mut impl FnMut() -> usize,
        out: &mut Vec<u8>,
    ) -> Result<Written<'a>> {
        match self.fetch {
            Fetch::Raw | Fetch::Long { is_text: false } | Fetch::Stored { parts: 1, .. } => {
                self.write_stored(row.get::<Option<&[u8]>>(places())?.unwrap_or_default(), out)?;
            }
            Fetch::Stored { parts, .. } => {
                let mut stored = Vec::new();
                for _ in 0..parts {
                    stored.extend_from_slice(row.get::<Option<&[u8]>>(places())?.unwrap_or_default());
                }
                self.write_stored(&stored, out)?;
            }
            Fetch::Lob { .. } | Fetch::Xml => {
                let is_text = self.fetch != Fetch::Lob { is_text: false };
                let length: Option<u64> = row.get(places())?;
                let place = places();
                match length {
                    None => put_null(out),
                    Some(length) => {
                        let lob = LobReader::new(session, &self.stored.name, row.take_lob(place), length, is_text);
                        return Ok(lob.write_if_small(out)?.map_or(Written::Whole, Written::Chunked));
                    }
                }
            }
            Fetch::Long { is_text: true } => match row.get::<Option<&str>>(places())? {
                Some(text) => wire::put_bytes(out, column::TEXT, text.as_bytes()),
                None => put_null(out),
            },
            Fetch::Json | Fetch::Vector => {
                let is_null = row.get::<Option<u8>>(places())?.is_none();
                let place = places();
                if is_null {
                    put_null(out);
                } else if self.fetch == Fetch::Json {
                    Document::Json.write(&lob::read_document(session, row.take_lob(place))?, out)?;
                } else {
                    let type_name = Document::Vector.type_name().to_owned();
                    let typed = TypedText { type_name, text: vector_text(&row.get(place)?) };
                    wire::put_bytes(out, column::TYPED, &typed.encode_to_vec());
                }
            }
            Fetch::Unsupported => {
                if row.get::<Option<u8>>(places())?.is_some() {
                    let unavailable = Unavailable { message: self.definition.unsupported_reason.clone() };
                    wire::put_bytes(out, column::UNAVAILABLE, &unavailable.encode_to_vec());
                    return Ok(Written::Unavailable);
                }
                put_null(out);
            }
        }
        Ok(Written::Whole)
    }

    fn write_stored(&self, stored: &[u8], out: &mut Vec<u8>) -> Result<()> {
        match &self.stored.value_type {
            _ if stored.is_empty() => put_null(out),
            ValueType::Lob(None) | ValueType::Long(None) => wire::put_bytes(out, column::RAW, stored),
            ValueType::Lob(Some(charset)) => charset.write(stored, out),
            value_type => value_type.write(stored, out)?,
        }
        Ok(())
    }
}

impl Fetch {
    fn of(value_type: &ValueType, definition: &ColumnDefinition) -> Self {
        let in_parts = |characters: u32| {
            let parts = definition.length.unwrap_or(0).div_ceil(characters).max(1);
            Self::Stored { parts, characters }
        };
        // An extended VARCHAR2 or RAW is a LOB only in how it is stored, and has a declared length.
        let is_extended = definition.length.is_some();
        match value_type {
            ValueType::Unsupported => Self::Unsupported,
            ValueType::Raw => Self::Raw,
            ValueType::Text(_) => in_parts(CHARACTERS_PER_PART),
            ValueType::Lob(None) if is_extended => Self::Raw,
            ValueType::Lob(Some(_)) if is_extended => in_parts(CHARACTERS_PER_EXTENDED_PART),
            ValueType::Lob(charset) => Self::Lob { is_text: charset.is_some() },
            ValueType::Xml(_) => Self::Xml,
            ValueType::Long(None) => Self::Long { is_text: false },
            ValueType::Long(Some(_)) => Self::Long { is_text: true },
            ValueType::Document(Document::Json) => Self::Json,
            ValueType::Document(Document::Vector) => Self::Vector,
            ValueType::Number
            | ValueType::Date
            | ValueType::Timestamp
            | ValueType::ZonedTimestamp
            | ValueType::LocalTimestamp(_)
            | ValueType::YearToMonth
            | ValueType::DayToSecond
            | ValueType::BinaryFloat
            | ValueType::BinaryDouble
            | ValueType::Boolean
            | ValueType::RowId
            | ValueType::UniversalRowId => Self::Stored { parts: 1, characters: 0 },
        }
    }
}

/// As `Document::Vector` spells a stored one, which the driver does not give out.
fn vector_text(vector: &Vector) -> String {
    let elements = |data: &VectorData| match data {
        VectorData::Float32(elements) => format!("{elements:?}"),
        VectorData::Float64(elements) => format!("{elements:?}"),
        VectorData::Int8(elements) => format!("{elements:?}"),
        VectorData::Binary(elements) => format!("{elements:?}"),
    };
    let text = match vector {
        Vector::Dense(data) => elements(data),
        Vector::Sparse(it) => format!("[{},{:?},{}]", it.num_dimensions(), it.indices(), elements(it.values())),
    };
    text.replace(' ', "").replace("inf", "Infinity")
}

fn put_null(out: &mut Vec<u8>) {
    wire::put_uint(out, column::NULL, 1);
}
