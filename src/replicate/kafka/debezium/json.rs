//! The layout of a message, as Kafka Connect's `JsonConverter` reads it. Fields are written in the order given here.

use std::{borrow::Cow, sync::LazyLock};

use serde::{Serialize, Serializer};
use serde_json::Value as Json;

use super::value::Type;
use crate::error::{Error, Result};

/// The fields of `source`, but for its last one.
pub const SOURCE_TEXTS: [&str; 13] = [
    "version",
    "connector",
    "name",
    "snapshot",
    "db",
    "schema",
    "table",
    "txId",
    "scn",
    "commit_scn",
    "position",
    "row_id",
    "user_name",
];
const TIME: &str = "ts_ms";

/// The schemas of the envelope's fields that follow `before` and `after`.
static COMMON_FIELDS: LazyLock<[Json; 3]> = LazyLock::new(|| {
    let time = |optional| Type::Integer { bits: 64 }.schema(TIME, optional);
    let source: Vec<_> = SOURCE_TEXTS.iter().map(|name| Type::String.schema(name, true)).chain([time(false)]).collect();
    let source = serde_json::json!({
        "type": "struct", "fields": source, "optional": false, "name": "tailrace.Source", "field": "source",
    });
    [source, Type::String.schema("op", false), time(true)]
});

/// A key, or an image of a row.
#[derive(Default)]
pub struct Struct<'a> {
    pub schemas: Vec<Cow<'a, Json>>,
    pub payload: Object<'a>,
}

#[derive(Default)]
pub struct Object<'a>(pub Vec<(&'a str, Json)>);

impl Serialize for Object<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(name, value)| (name, value)))
    }
}

#[derive(Serialize)]
pub struct Message<S, P> {
    pub schema: S,
    pub payload: P,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "struct")]
pub struct Schema<F> {
    pub fields: F,
    pub optional: bool,
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub field: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<u32>,
}

#[derive(Serialize)]
struct Payload<'a> {
    before: Option<&'a Object<'a>>,
    after: Option<&'a Object<'a>>,
    source: Object<'a>,
    op: &'a str,
    ts_ms: i64,
}

/// One change. An empty text of its source is null.
pub struct Event<'a> {
    pub op: &'a str,
    pub before: Option<Struct<'a>>,
    pub after: Option<Struct<'a>>,
    pub source: [&'a str; SOURCE_TEXTS.len()],
    pub commit_ms: Option<i64>,
}

/// `table` is what the names of the schemas start with.
pub fn key(table: &str, key: &Struct<'_>) -> Result<Vec<u8>> {
    let schema =
        Schema { fields: &key.schemas, optional: false, name: format!("{table}.Key"), field: None, version: None };
    to_bytes(&Message { schema, payload: &key.payload })
}

/// `all_fields` is the schema of an image that is null.
pub fn image_schemas<'a>(
    table: &str,
    all_fields: &'a [Cow<'a, Json>],
    before: &'a Option<Struct<'a>>,
    after: &'a Option<Struct<'a>>,
) -> [Schema<&'a [Cow<'a, Json>]>; 2] {
    [(before, "before"), (after, "after")].map(|(image, field)| Schema {
        fields: image.as_ref().map_or(all_fields, |image| &image.schemas),
        optional: true,
        name: format!("{table}.Value"),
        field: Some(field),
        version: None,
    })
}

/// That of `--format debezium`.
pub fn envelope(table: &str, all_fields: &[Cow<'_, Json>], event: &Event<'_>) -> Result<Vec<u8>> {
    let [before, after] = image_schemas(table, all_fields, &event.before, &event.after);
    let [source, op, time] = &*COMMON_FIELDS;
    let fields = (before, after, source, op, time);
    let schema = Schema { fields, optional: false, name: format!("{table}.Envelope"), field: None, version: Some(1) };

    let now = jiff::Timestamp::now().as_millisecond();
    let texts = event.source.map(|text| if text.is_empty() { Json::Null } else { text.into() });
    let source = SOURCE_TEXTS.into_iter().zip(texts).chain([(TIME, event.commit_ms.unwrap_or(now).into())]);
    let payload = Payload {
        before: event.before.as_ref().map(|image| &image.payload),
        after: event.after.as_ref().map(|image| &image.payload),
        source: Object(source.collect()),
        op: event.op,
        ts_ms: now,
    };
    to_bytes(&Message { schema, payload })
}

pub fn to_bytes(value: &impl Serialize) -> Result<Vec<u8>> {
    serde_json::to_vec(value).map_err(|error| Error::internal(error.to_string()))
}
