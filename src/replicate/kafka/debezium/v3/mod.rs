//! The envelope of Debezium 3, field for field. tests/it/kafka/debezium compares it with Debezium's own.

mod text;
mod types;

use std::{borrow::Cow, collections::HashMap, sync::LazyLock};

use jiff::Timestamp;
use serde_json::{Value as Json, json};

pub use self::types::ColumnType;
use super::json::{self, Message, Object, Schema, Struct};
use crate::{
    error::Result,
    proto::{Dialect, Lcr},
    replicate::StreamName,
};

const SNAPSHOT_MARKS: &str = "true,first,first_in_data_collection,last_in_data_collection,last,false,incremental";
const NANOS_PER_SECOND: i64 = 1_000_000_000;

/// The schemas of the fields that follow `before` and `after`.
static POSTGRES_FIELDS: LazyLock<Vec<Json>> =
    LazyLock::new(|| common_fields("postgresql", &[("txId", "int64"), ("lsn", "int64"), ("xmin", "int64")]));
static ORACLE_FIELDS: LazyLock<Vec<Json>> = LazyLock::new(|| {
    let own = [
        ("txId", "string"),
        ("scn", "string"),
        ("commit_scn", "string"),
        ("lcr_position", "string"),
        ("rs_id", "string"),
        ("ssn", "int64"),
        ("redo_thread", "int32"),
        ("user_name", "string"),
        ("redo_sql", "string"),
        ("row_id", "string"),
        ("commit_ts_ms", "int64"),
        ("start_scn", "string"),
        ("start_ts_ms", "int64"),
        ("txSeq", "int64"),
    ];
    common_fields("oracle", &own)
});

fn common_fields(connector: &str, own: &[(&str, &str)]) -> Vec<Json> {
    let required = |name: &str, base: &str| json!({"type": base, "optional": false, "field": name});
    let optional = |name: &str, base: &str| json!({"type": base, "optional": true, "field": name});
    let mut source = vec![
        required("version", "string"),
        required("connector", "string"),
        required("name", "string"),
        required("ts_ms", "int64"),
        json!({
            "type": "string", "optional": true, "name": "io.debezium.data.Enum", "version": 1,
            "parameters": {"allowed": SNAPSHOT_MARKS}, "default": "false", "field": "snapshot",
        }),
        required("db", "string"),
        optional("sequence", "string"),
        optional("ts_us", "int64"),
        optional("ts_ns", "int64"),
        required("schema", "string"),
        required("table", "string"),
    ];
    source.extend(own.iter().map(|(name, base)| optional(name, base)));
    let transaction =
        [required("id", "string"), required("total_order", "int64"), required("data_collection_order", "int64")];
    vec![
        json!({
            "type": "struct", "fields": source, "optional": false,
            "name": format!("io.debezium.connector.{connector}.Source"), "version": 1, "field": "source",
        }),
        json!({
            "type": "struct", "fields": transaction, "optional": true, "name": "event.block", "version": 1,
            "field": "transaction",
        }),
        required("op", "string"),
        optional("ts_ms", "int64"),
        optional("ts_us", "int64"),
        optional("ts_ns", "int64"),
    ]
}

/// Where the next message stands in its source transaction, or in its copy.
#[derive(Default)]
pub struct Order {
    in_transaction: u64,
    in_table: HashMap<StreamName, u64>,
    pub snapshot: Snapshot,
}

/// A copied row's `source.snapshot`.
#[derive(Clone, Copy, Default, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Snapshot {
    First,
    FirstInDataCollection,
    #[default]
    True,
    LastInDataCollection,
    Last,
}

pub struct Event<'a> {
    pub op: &'a str,
    pub before: Option<Struct<'a>>,
    pub after: Option<Struct<'a>>,
    pub lcr: &'a Lcr,
    pub row_id: &'a str,
}

/// What all messages of a table have in common.
pub struct Table<'a> {
    pub prefix: &'a str,
    pub dialect: Dialect,
    pub name: &'a StreamName,
    /// What the schemas' names start with.
    pub schema_name: &'a str,
    /// The schema of an image that is null.
    pub all_fields: &'a [Cow<'a, Json>],
}

pub fn envelope(table: &Table<'_>, event: &Event<'_>, order: &mut Order) -> Result<Vec<u8>> {
    let lcr = event.lcr;
    let now = i64::try_from(Timestamp::now().as_nanosecond()).unwrap_or(i64::MAX);
    let committed = lcr
        .commit_time
        .map_or(now, |time| time.seconds.saturating_mul(NANOS_PER_SECOND).saturating_add(time.nanos.into()));
    let is_postgres = table.dialect.spec().tables.has_postgres_types;
    let (common_fields, own) = match is_postgres {
        true => (&*POSTGRES_FIELDS, postgres_source(lcr)),
        false => (&*ORACLE_FIELDS, oracle_source(event, committed)),
    };
    let snapshot: &str = if lcr.initial_copy { order.snapshot.into() } else { "false" };
    let mut source = vec![
        ("version", env!("CARGO_PKG_VERSION").into()),
        ("connector", table.dialect.spec().name.to_ascii_lowercase().into()),
        ("name", table.prefix.into()),
        ("ts_ms", (committed / 1_000_000).into()),
        ("snapshot", snapshot.into()),
        ("db", lcr.source_database.as_str().into()),
        ("sequence", is_postgres.then(|| sequence(lcr)).into()),
        ("ts_us", (committed / 1000).into()),
        ("ts_ns", committed.into()),
        ("schema", table.name.0.as_str().into()),
        ("table", table.name.1.as_str().into()),
    ];
    source.extend(own);
    let transaction = (!lcr.transaction_id.is_empty()).then(|| {
        let id = if is_postgres { format!("{}:{}", lcr.transaction_id, lcr.scn) } else { oracle_xid(lcr) };
        order.count(id, table.name)
    });
    let payload = Payload {
        before: event.before.as_ref().map(|image| &image.payload),
        after: event.after.as_ref().map(|image| &image.payload),
        source: Object(source),
        transaction,
        op: event.op,
        ts_ms: now / 1_000_000,
        ts_us: now / 1000,
        ts_ns: now,
    };

    let images = json::image_schemas(table.schema_name, table.all_fields, &event.before, &event.after);
    let fields: Vec<_> = images.into_iter().map(Field::Image).chain(common_fields.iter().map(Field::Other)).collect();
    let name = format!("{}.Envelope", table.schema_name);
    let schema = Schema { fields, optional: false, name, field: None, version: Some(2) };
    json::to_bytes(&Message { schema, payload })
}

#[derive(serde::Serialize)]
#[serde(untagged)]
enum Field<'a> {
    Image(Schema<&'a [Cow<'a, Json>]>),
    Other(&'a Json),
}

#[derive(serde::Serialize)]
struct Payload<'a> {
    before: Option<&'a Object<'a>>,
    after: Option<&'a Object<'a>>,
    source: Object<'a>,
    transaction: Option<Json>,
    op: &'a str,
    ts_ms: i64,
    ts_us: i64,
    ts_ns: i64,
}

impl Order {
    /// Gives one more message its `transaction`.
    fn count(&mut self, id: String, table: &StreamName) -> Json {
        self.in_transaction += 1;
        let in_table = self.in_table.entry(table.clone()).or_default();
        *in_table += 1;
        json!({"id": id, "total_order": self.in_transaction, "data_collection_order": *in_table})
    }
}

/// Debezium starts it with the commit before. A change's own commit sorts the same way, and needs no memory.
fn sequence(lcr: &Lcr) -> String {
    let commit = (!lcr.initial_copy).then(|| lcr.commit_scn.to_string());
    json!([commit, lcr.scn.to_string()]).to_string()
}

fn postgres_source(lcr: &Lcr) -> Vec<(&'static str, Json)> {
    vec![("txId", lcr.transaction_id.parse::<i64>().ok().into()), ("lsn", lcr.scn.into()), ("xmin", Json::Null)]
}

fn oracle_source(event: &Event<'_>, committed_nanos: i64) -> Vec<(&'static str, Json)> {
    let lcr = event.lcr;
    let text = |text: &str| Json::from(Some(text).filter(|text| !text.is_empty()));
    let is_logged = !lcr.initial_copy;
    vec![
        ("txId", text(&oracle_xid(lcr))),
        ("scn", lcr.scn.to_string().into()),
        ("commit_scn", is_logged.then(|| lcr.commit_scn.to_string()).into()),
        ("lcr_position", text(&lcr.position)),
        ("rs_id", Json::Null),
        ("ssn", Json::Null),
        ("redo_thread", Json::Null),
        ("user_name", text(&lcr.user_name)),
        ("redo_sql", Json::Null),
        ("row_id", text(event.row_id)),
        ("commit_ts_ms", is_logged.then_some(committed_nanos / 1_000_000).into()),
        ("start_scn", Json::Null),
        ("start_ts_ms", Json::Null),
        ("txSeq", Json::Null),
    ]
}

/// As LogMiner's XID on a little-endian host: `10.12.572` is `0a000c003c020000`.
fn oracle_xid(lcr: &Lcr) -> String {
    let raw = || {
        let mut parts = lcr.transaction_id.split('.');
        let segment: u16 = parts.next()?.parse().ok()?;
        let slot: u16 = parts.next()?.parse().ok()?;
        let sequence: u32 = parts.next()?.parse().ok()?;
        Some(hex::encode([&segment.to_le_bytes()[..], &slot.to_le_bytes(), &sequence.to_le_bytes()].concat()))
    };
    raw().unwrap_or_else(|| lcr.transaction_id.clone())
}
