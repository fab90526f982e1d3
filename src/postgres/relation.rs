//! One table or partition, as `sql/relations.sql` describes it. This is also its stored form.

use prost::Message;
use serde::{Deserialize, Serialize};

use super::{
    charset::Charset,
    value::{self, type_id},
};
use crate::{
    error::Result,
    lcr::{field, wire},
    pgclient::connection::Connection,
    proto::{Column, ColumnDefinition},
};

/// A field that is added there and to [`Relation`] has to be added to the short path too: `sql/plain.sql`.
pub const QUERY: &str = include_str!("sql/relations.sql");

/// A longer default is left out of a definition, which has to fit in one LCR.
const LONGEST_DEFAULT: usize = 64 << 10;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Relation {
    pub id: u32,
    pub owner: String,
    /// The OID of schema `owner`. Format 1 does not record it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub schema_id: Option<u32>,
    pub name: String,
    /// The table that subscribers see: for a partition the topmost partitioned table, and otherwise itself.
    pub root: u32,
    pub partitioned: bool,
    /// Unlogged, or a foreign table that is a partition.
    pub unlogged: bool,
    pub file: u32,
    pub full_identity: bool,
    /// PostgreSQL cannot publish such a column, and so refuses updates under REPLICA IDENTITY FULL.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_virtual_column: bool,
    /// `None` without a usable replica identity; empty if it is FULL.
    pub identity: Option<Vec<String>>,
    pub publications: Vec<String>,
    pub indexes: Vec<u32>,
    /// Empty for a partition, which has those of its root.
    pub columns: Vec<Attribute>,
    pub keys: Vec<Key>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attribute {
    pub id: u32,
    pub name: String,
    pub not_null: bool,
    /// False for a generated column that this server cannot publish.
    pub sent: bool,
    pub declared_type: u32,
    /// The type under any domains; the three fields that follow are about it too.
    pub base_type: u32,
    pub modifier: i32,
    pub type_name: String,
    pub bare_type_name: String,
    pub added_default: Option<String>,
    /// Identifies the fields of every row type within its type.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fields: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Key {
    /// `pg_constraint.contype`.
    pub kind: char,
    pub columns: Vec<String>,
    #[serde(default)]
    pub deferrable: bool,
}

/// Which of a relation's row changes a capture's publications carry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Published {
    Nothing,
    Inserts,
    All,
}

impl Published {
    pub fn by(publications: &[String], capture_id: &str) -> Self {
        // tailrace_CAPTURE_KIND, and a lane's number after that in the pool.
        let ours = |name: &'_ String| match name.split('_').collect::<Vec<_>>()[..] {
            ["tailrace", capture, "all", ..] if capture == capture_id => Some(Self::All),
            ["tailrace", capture, "inserts", ..] if capture == capture_id => Some(Self::Inserts),
            _ => None,
        };
        publications.iter().find_map(ours).unwrap_or(Self::Nothing)
    }
}

impl Relation {
    /// Those for which `condition`, which is SQL about the row `r`, is true. Needs nothing installed.
    pub fn load(connection: &mut Connection, condition: &str) -> Result<Vec<Self>> {
        let rows = connection.query(&format!("SELECT to_json(r) FROM ({QUERY}) r WHERE {condition}"))?;
        rows.iter().map(|row| row.json(0)).collect()
    }

    pub fn published(&self, capture_id: &str) -> Published {
        Published::by(&self.publications, capture_id)
    }

    pub fn sent_columns(&self) -> impl Iterator<Item = &Attribute> {
        self.columns.iter().filter(|column| column.sent)
    }

    /// For SQL.
    pub fn quoted(&self) -> String {
        use postgres_protocol::escape::escape_identifier;
        format!("{}.{}", escape_identifier(&self.owner), escape_identifier(&self.name))
    }
}

impl std::fmt::Display for Relation {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{}.{}", self.owner, self.name)
    }
}

impl Attribute {
    pub fn definition(&self) -> ColumnDefinition {
        let mut column = ColumnDefinition {
            name: self.name.clone(),
            type_name: self.type_name.clone(),
            kind: value::kind_of(self.base_type).into(),
            not_null: self.not_null,
            column_id: self.id,
            added_default: self.default_value(),
            ..Default::default()
        };
        match (self.base_type, self.modifier) {
            (type_id::BPCHAR | type_id::VARCHAR, modifier @ 4..) => column.length = Some(modifier as u32 - 4),
            (type_id::NUMERIC, modifier @ 4..) => {
                // The scale is a signed number of 11 bits.
                column.precision = Some((modifier as u32 - 4) >> 16);
                column.scale = Some((((modifier - 4) & 0x7FF) ^ 0x400) - 0x400);
            }
            (type_id::TIME | type_id::TIMETZ | type_id::TIMESTAMP | type_id::TIMESTAMPTZ, digits @ 0..) => {
                column.scale = Some(digits);
            }
            _ => {}
        }
        column
    }

    pub fn default_value(&self) -> Option<Column> {
        let text = self.added_default.as_ref().filter(|text| text.len() <= LONGEST_DEFAULT)?;
        let mut column = Vec::new();
        wire::put_bytes(&mut column, field::column::NAME, self.name.as_bytes());
        let kind = value::kind_of(self.base_type);
        value::put(&mut column, kind, &self.bare_type_name, text.as_bytes(), &Charset::utf8()).ok()?;
        Column::decode(column.as_slice()).ok()
    }

    /// Whether every value of `before` reads the same in this column's type, when converted without USING.
    pub fn keeps_values_of(&self, before: &Self) -> bool {
        use type_id::{INT2, INT4, INT8, NUMERIC, TEXT, VARCHAR};
        match (before.base_type, self.base_type) {
            (INT2 | INT4 | INT8, INT2 | INT4 | INT8) | (VARCHAR | TEXT, TEXT) => true,
            (INT2 | INT4 | INT8 | NUMERIC, NUMERIC) if self.modifier < 0 => true,
            (old, new) => old == new && before.modifier == self.modifier,
        }
    }
}
