//! OpenLogReplicator's checkpoint JSON. Rows go straight into their packed form, without a tree of JSON values.

use std::{fmt, io::Read};

use serde::{
    Deserialize, Deserializer,
    de::{self, DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor},
};
use serde_json::{Map, Value};

use super::{invalid, unreadable};
use crate::{
    error::Result,
    oracle::{
        dictionary::{
            Facts,
            row::Row,
            rows::{Loader, Rows},
            settings::{Header, Logging},
            sys::{NAME, Sys, col, ecol},
        },
        value::RowId,
    },
};

const MAX_DECIMAL_PRECISION: u8 = 38;

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Properties {
    scn: u64,
    resetlogs: u32,
    context: String,
    #[serde(default)]
    con_id: i32,
    db_id: Option<u32>,
    #[serde(default)]
    con_name: String,
    db_timezone: String,
    db_block_checksum: Option<String>,
    nls_character_set: String,
    nls_nchar_character_set: String,
    #[serde(default)]
    supp_log_db_primary: u8,
    #[serde(default)]
    supp_log_db_all: u8,
    users: Vec<String>,
}

pub fn read(file: impl Read) -> Result<(Header, Rows)> {
    let refuse = |error: serde_json::Error| {
        if error.is_io() {
            return unreadable(error.into());
        }
        invalid(format!("the dictionary is not a valid OpenLogReplicator checkpoint: {error}"))
    };
    let mut content = Content::default();
    let mut json = serde_json::Deserializer::from_reader(file);
    (&mut json).deserialize_map(&mut content).and_then(|()| json.end()).map_err(refuse)?;

    if let Some(scn) = content.others.get("schema-ref-scn").and_then(Value::as_u64) {
        return Err(invalid("this OpenLogReplicator checkpoint holds no dictionary, and only refers to one")
            .remedy(format!("Use the checkpoint whose name ends in -chkpt-{scn}.json")));
    }
    let properties = Properties::deserialize(Value::Object(content.others)).map_err(refuse)?;
    if let Some(sys) = [Sys::User, Sys::Obj, Sys::Tab, Sys::Col].iter().find(|sys| !content.arrays.contains(sys)) {
        return Err(refuse(de::Error::missing_field(sys.layout().checkpoint_key)));
    }

    let container_id = u16::try_from(properties.con_id).unwrap_or(0);
    let pluggable = container_id != 0 && !properties.con_name.is_empty();
    if !pluggable && properties.context.trim().is_empty() {
        return Err(invalid("this OpenLogReplicator checkpoint does not name its database: \"context\" is empty")
            .remedy("Set it to the database's DB_NAME, which becomes the source_database of every LCR"));
    }
    let logging = Logging {
        primary_key: properties.supp_log_db_primary != 0,
        all: properties.supp_log_db_all != 0,
        ..Logging::default()
    };
    let facts = Facts {
        scn: properties.scn,
        source_database: if pluggable { properties.con_name } else { properties.context.clone() },
        database_name: properties.context,
        resetlogs_id: properties.resetlogs,
        container_id,
        container_uid: properties.db_id.filter(|uid| *uid != 0 && container_id != 0),
        minimal_supplemental_logging: (logging.primary_key || logging.all).then_some(true),
        block_checksums: properties.db_block_checksum.as_deref().and_then(super::checksums_are_on),
        ..Facts::default()
    };
    let header = Header {
        facts,
        character_set: properties.nls_character_set,
        national_character_set: properties.nls_nchar_character_set,
        time_zone: properties.db_timezone,
        logging,
        scope: Some(properties.users),
        ..Header::default()
    };
    Ok((header, content.loader.finish()))
}

#[derive(Default)]
struct Content {
    loader: Loader,
    arrays: Vec<Sys>,
    others: Map<String, Value>,
}

/// Reads a value that must have a type. Only while the file is being read can an error give the line.
fn typed<'de, T: Deserialize<'de> + Into<Value>, A: MapAccess<'de>>(map: &mut A) -> Result<Value, A::Error> {
    map.next_value::<T>().map(Into::into)
}

impl<'de> Visitor<'de> for &mut Content {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        while let Some(key) = map.next_key::<String>()? {
            if let Some(sys) = Sys::ALL.into_iter().find(|sys| !key.is_empty() && sys.layout().checkpoint_key == key) {
                self.arrays.push(sys);
                map.next_value_seed(Array(sys, &mut self.loader))?;
            } else {
                let value = match key.as_str() {
                    "scn" => typed::<u64, _>(&mut map)?,
                    "resetlogs" => typed::<u32, _>(&mut map)?,
                    "db-id" => typed::<Option<u32>, _>(&mut map)?,
                    "con-id" => typed::<i32, _>(&mut map)?,
                    "supp-log-db-primary" | "supp-log-db-all" => typed::<u8, _>(&mut map)?,
                    "users" => typed::<Vec<String>, _>(&mut map)?,
                    "context" | "con-name" | "db-timezone" | "nls-character-set" | "nls-nchar-character-set" => {
                        typed::<String, _>(&mut map)?
                    }
                    "db-block-checksum" => typed::<Option<String>, _>(&mut map)?,
                    "schema-ref-scn" => typed::<Option<u64>, _>(&mut map)?,
                    _ => {
                        map.next_value::<IgnoredAny>()?;
                        continue;
                    }
                };
                self.others.insert(key, value);
            }
        }
        Ok(())
    }
}

/// The rows of one SYS table.
struct Array<'a>(Sys, &'a mut Loader);

impl<'de> DeserializeSeed<'de> for Array<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_seq(self)
    }
}

impl<'de> Visitor<'de> for Array<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "the rows of {}", self.0.layout().name)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut rows: A) -> Result<(), A::Error> {
        while let Some(mut row) = rows.next_element_seed(Element(self.0))? {
            restore_nulls(self.0, &mut row);
            self.1.add(self.0, &row).map_err(de::Error::custom)?;
        }
        Ok(())
    }
}

/// The format writes −1 for NULL.
fn restore_nulls(sys: Sys, row: &mut Row) {
    let nullable: &[usize] = match sys {
        Sys::Col => &[col::PRECISION, col::SCALE],
        Sys::Ecol => &[ecol::GUARD_ID],
        _ => &[],
    };
    for place in nullable {
        if row.get(*place) == Some(-1i8) {
            row.set(*place, None);
        }
    }
    // NUMBER(p,-1) then reads the same as FLOAT(p). A plain NUMBER holds the values of both.
    let decimal = sys == Sys::Col && row.get(col::PRECISION).is_some_and(|digits: u8| digits <= MAX_DECIMAL_PRECISION);
    if decimal && row.get(col::TYPE) == Some(2u16) && row.is_null(col::SCALE) {
        row.set(col::PRECISION, None);
    }
}

/// One row.
struct Element(Sys);

impl<'de> DeserializeSeed<'de> for Element {
    type Value = Row<'de>;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Row<'de>, D::Error> {
        deserializer.deserialize_map(self)
    }
}

impl<'de> Visitor<'de> for Element {
    type Value = Row<'de>;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "a row of {}", self.0.layout().name)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Row<'de>, A::Error> {
        let layout = self.0.layout();
        let mut row = Row::new(RowId::default());
        let mut row_id = None;
        while let Some(key) = map.next_key_seed(KeyOf(self.0))? {
            match key {
                Key::Number(place) => row.set(place, Some(map.next_value::<Integer>()?.0)),
                Key::RowId => row_id = RowId::parse(map.next_value::<String>()?.as_bytes()),
                Key::Name => row.bytes = Some(map.next_value::<String>()?.into_bytes().into()),
                Key::Other => drop(map.next_value::<IgnoredAny>()?),
            }
        }
        row.row_id =
            row_id.ok_or_else(|| de::Error::custom(format!("a row of {} has no valid row-id", layout.name)))?;
        Ok(row)
    }
}

enum Key {
    Number(usize),
    RowId,
    Name,
    Other,
}

/// Tells the keys of a SYS table's rows apart, without a string for each.
struct KeyOf(Sys);

impl<'de> DeserializeSeed<'de> for KeyOf {
    type Value = Key;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Key, D::Error> {
        deserializer.deserialize_bytes(self)
    }
}

impl Visitor<'_> for KeyOf {
    type Value = Key;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a key")
    }

    fn visit_bytes<E>(self, key: &[u8]) -> Result<Key, E> {
        let layout = self.0.layout();
        let place = layout.numbers.iter().position(|number| !key.is_empty() && number.checkpoint_key.as_bytes() == key);
        Ok(match (key, place) {
            (_, Some(place)) => Key::Number(place),
            (b"row-id", _) => Key::RowId,
            (b"name", _) if layout.bytes == Some(NAME) => Key::Name,
            _ => Key::Other,
        })
    }
}

/// A number, or the low half of one that is written as two.
struct Integer(i128);

impl<'de> Deserialize<'de> for Integer {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self(0))
    }
}

impl<'de> Visitor<'de> for Integer {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a whole number, or a pair of them")
    }

    fn visit_i64<E>(self, value: i64) -> Result<Self, E> {
        Ok(Self(value.into()))
    }

    fn visit_u64<E>(self, value: u64) -> Result<Self, E> {
        Ok(Self(value.into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut halves: A) -> Result<Self, A::Error> {
        match (halves.next_element::<u64>()?, halves.next_element::<u64>()?) {
            (Some(low), Some(_)) => Ok(Self(low.into())),
            _ => Err(de::Error::invalid_length(0, &self)),
        }
    }
}
