//! A column as a field of the envelope, in either format.

use std::borrow::Cow;

use serde_json::Value as Json;

use super::{json::Struct, v3::ColumnType, value::Type};
use crate::{
    proto::{ColumnDefinition, Dialect, ValueKind, column::Value},
    replicate::kafka::Format,
};

pub struct Field {
    /// 0 for a constant that a rule adds.
    pub id: u32,
    pub name: String,
    pub kind: FieldType,
    pub optional: bool,
    pub is_captured: bool,
    pub is_lob: bool,
    pub schema: Json,
}

#[derive(Clone, Copy, PartialEq)]
pub enum FieldType {
    Debezium(Type),
    Debezium3(ColumnType),
}

impl Field {
    pub fn new(format: Format, dialect: Dialect, column: &ColumnDefinition, is_key: bool) -> Self {
        let (kind, optional) = match format {
            Format::Debezium3 => (FieldType::Debezium3(ColumnType::of(dialect, column)), !is_key && !column.not_null),
            _ => (FieldType::Debezium(Type::of(dialect, column)), !is_key),
        };
        Self {
            id: column.column_id,
            name: column.name.clone(),
            kind,
            optional,
            is_captured: column.kind() != ValueKind::Unspecified && column.unsupported_reason.is_empty(),
            is_lob: column.lob,
            schema: kind.schema(&column.name, optional),
        }
    }

    /// What Debezium 3 has in `before` where the log has no old value.
    pub fn filler(&self) -> Json {
        match (self.kind, self.kind.placeholder()) {
            (_, Some(placeholder)) if self.is_lob => placeholder,
            (FieldType::Debezium3(kind), _) if !self.optional => kind.zero(),
            _ => Json::Null,
        }
    }
}

impl FieldType {
    fn schema(self, field: &str, optional: bool) -> Json {
        match self {
            Self::Debezium(kind) => kind.schema(field, optional),
            Self::Debezium3(kind) => kind.schema(field, optional),
        }
    }

    pub fn placeholder(self) -> Option<Json> {
        match self {
            Self::Debezium(kind) => kind.placeholder(),
            Self::Debezium3(kind) => kind.placeholder(),
        }
    }

    /// A value that this type cannot hold gets another, which is text or bytes. `None` if there is no value.
    pub fn encode(self, value: &Value) -> Option<(Self, Json)> {
        let plain = match self {
            Self::Debezium(kind) => kind,
            Self::Debezium3(kind) => match kind.encode(value) {
                Some(json) => return Some((self, json)),
                None => Type::String,
            },
        };
        plain.encode(value).map(|(kind, json)| (Self::Debezium(kind), json))
    }
}

impl<'a> Struct<'a> {
    pub fn add(&mut self, field: &'a Field, (kind, value): (FieldType, Json)) {
        // Rows can be older than a NOT NULL constraint, and a converter refuses null in a required field.
        let optional = field.optional || value.is_null();
        self.schemas.push(match (kind, optional) == (field.kind, field.optional) {
            true => Cow::Borrowed(&field.schema),
            false => Cow::Owned(kind.schema(&field.name, optional)),
        });
        self.payload.0.push((&field.name, value));
    }
}
