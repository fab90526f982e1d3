//! A destination table as its own catalog describes it, which need not be as apply would have made it.

use std::collections::HashMap;

use tokio_postgres::Row;

use super::{
    database::Database,
    failure::refused,
    names::{TableName, fold},
    value::Storage,
};
use crate::{
    dialect::quote,
    error::{Reason, Result},
    proto::{ColumnDefinition, Dialect, TableDefinition, ValueKind},
    replicate::failure::stop,
};

const TABLE: &str = "
    SELECT c.oid, c.relkind = 'p', EXISTS (SELECT FROM pg_constraint WHERE confrelid = c.oid)
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE n.nspname = $1::text::name AND c.relname = $2::text::name AND c.relkind IN ('r', 'p')";

/// A domain is seen as its base type. An extension's `=` is in the extension's schema.
const COLUMNS: &str = "
    SELECT a.attname::text, format_type(b.oid, -1),
        format_type(b.oid, CASE WHEN t.typtype = 'd' THEN t.typtypmod ELSE a.atttypmod END),
        t.typtype = 'd', a.attgenerated <> '',
        (SELECT o.oprnamespace::regnamespace::text FROM pg_operator o
         WHERE o.oprname = '=' AND o.oprleft = b.oid AND o.oprright = b.oid AND o.oprnamespace = b.typnamespace)
    FROM pg_attribute a JOIN pg_type t ON t.oid = a.atttypid
        JOIN pg_type b ON b.oid = CASE WHEN t.typtype = 'd' THEN t.typbasetype ELSE t.oid END
    WHERE a.attrelid = $1 AND a.attnum > 0 AND NOT a.attisdropped ORDER BY a.attnum";

const INDEXES: &str = "
    SELECT ARRAY(SELECT a.attname::text FROM unnest(i.indkey) WITH ORDINALITY k (attnum, place)
                 JOIN pg_attribute a ON a.attrelid = i.indrelid AND a.attnum = k.attnum
                 WHERE k.place <= i.indnkeyatts ORDER BY k.place),
        i.indisunique, (SELECT conname::text FROM pg_constraint WHERE conindid = i.indexrelid AND contype = 'p'),
        NOT i.indimmediate
    FROM pg_index i WHERE i.indrelid = $1 AND i.indisvalid AND i.indexprs IS NULL AND i.indpred IS NULL
    ORDER BY i.indisprimary DESC, i.indexrelid";

/// Types whose `=` holds only between identical values. Others are compared as text: `json` has no `=` at all, and
/// that of `interval` takes a day for 24 hours.
const EXACTLY_EQUAL: [&str; 11] = [
    "smallint",
    "integer",
    "bigint",
    "boolean",
    "bytea",
    "uuid",
    "date",
    "text",
    "character varying",
    "timestamp without time zone",
    "timestamp with time zone",
];

pub struct Target {
    pub name: TableName,
    pub dialect: Dialect,
    /// For UPDATE, DELETE and SELECT: without the tables that inherit from it, which have changes of their own.
    pub only: String,
    pub is_referenced: bool,
    pub columns: Vec<TargetColumn>,
    /// Sets of columns that identify a row, the best first.
    pub keys: Vec<Vec<usize>>,
    pub indexes: Vec<Index>,
    places: HashMap<String, usize>,
    /// The source's columns whose values cannot be captured.
    uncaptured: Vec<String>,
}

pub struct TargetColumn {
    pub name: String,
    pub quoted: String,
    /// Without a length or precision, since a cast to one would cut a value short in silence.
    pub base_type: String,
    pub declared_type: String,
    pub storage: Storage,
    pub generated: bool,
    pub exactly_equal: bool,
    /// The column and its `=`, as the start of a condition.
    pub equals: String,
    pub source: Option<ColumnDefinition>,
}

pub struct Index {
    pub columns: Vec<String>,
    pub unique: bool,
    pub deferrable: bool,
    /// The constraint's name, if this is the primary key.
    pub primary_key: Option<String>,
}

impl Target {
    /// `None` if the destination has no such table.
    pub async fn read(database: &mut Database, definition: &TableDefinition) -> Result<Option<Self>> {
        let name = TableName::of(definition);
        let Some(table) = database.query(TABLE, &[&name.schema, &name.table]).await?.pop() else { return Ok(None) };
        let oid: u32 = table.try_get(0).map_err(refused)?;
        let columns = database.query(COLUMNS, &[&oid]).await?;
        let indexes = database.query(INDEXES, &[&oid]).await?;
        Self::describe(definition, &table, &columns, &indexes).map(Some).map_err(refused)
    }

    pub async fn require(database: &mut Database, definition: &TableDefinition) -> Result<Self> {
        Self::read(database, definition).await?.ok_or_else(|| {
            stop(Reason::TableMissing, format!("the destination has no table {}", TableName::of(definition)))
                .remedy("Create it with the rows that it should have")
        })
    }

    fn describe(
        definition: &TableDefinition,
        table: &Row,
        columns: &[Row],
        indexes: &[Row],
    ) -> Result<Self, tokio_postgres::Error> {
        let (name, dialect) = (TableName::of(definition), definition.dialect());
        let index = |row: &Row| {
            Ok(Index {
                columns: row.try_get(0)?,
                unique: row.try_get(1)?,
                primary_key: row.try_get(2)?,
                deferrable: row.try_get(3)?,
            })
        };
        let uncaptured = definition.columns.iter().filter(|column| !is_captured(column));
        let mut target = Self {
            only: format!("{}{}", if table.try_get(1)? { "" } else { "ONLY " }, name.sql()),
            name,
            dialect,
            is_referenced: table.try_get(2)?,
            columns: columns.iter().map(|row| TargetColumn::new(row, dialect)).collect::<Result<_, _>>()?,
            keys: Vec::new(),
            indexes: indexes.iter().map(index).collect::<Result<_, tokio_postgres::Error>>()?,
            places: HashMap::new(),
            uncaptured: uncaptured.map(|column| column.name.clone()).collect(),
        };
        target.places = target.columns.iter().map(|column| column.name.clone()).zip(0..).collect();
        for column in &definition.columns {
            if let Some(place) = target.find(&column.name) {
                target.columns[place].source = Some(column.clone());
            }
        }
        let of_source = source_keys(definition).map(|key| key.iter().map(|name| target.find(name)).collect());
        let own = target.indexes.iter().filter(|index| index.unique);
        let own = own.map(|index| index.columns.iter().map(|name| target.places.get(name).copied()).collect());
        target.keys = of_source.chain(own).collect::<Vec<Option<_>>>().into_iter().flatten().collect();
        Ok(target)
    }

    /// The place of the column that the source calls `name`.
    pub fn find(&self, name: &str) -> Option<usize> {
        self.places.get(&*fold(self.dialect, name)).copied()
    }

    /// As [`Self::find`], for a column that a row names. `None` if its value is not for us to write or compare.
    pub fn place(&self, name: &str) -> Result<Option<usize>> {
        match self.find(name) {
            _ if self.uncaptured.iter().any(|uncaptured| uncaptured == name) => Ok(None),
            Some(place) => Ok(Some(place)),
            None => Err(stop(Reason::ColumnMissing, format!("the table has no column {:?}", fold(self.dialect, name)))
                .remedy("Add it, with the values that it has in the source")),
        }
    }

    pub async fn is_empty(&self, database: &mut Database) -> Result<bool> {
        Ok(database.query(&format!("SELECT FROM {} LIMIT 1", self.only), &[]).await?.is_empty())
    }
}

impl TargetColumn {
    fn new(row: &Row, dialect: Dialect) -> Result<Self, tokio_postgres::Error> {
        let (name, base_type): (String, String) = (row.try_get(0)?, row.try_get(1)?);
        let quoted = quote(&name);
        let operand = if row.try_get(3)? { format!("{quoted}::{base_type}") } else { quoted.clone() };
        let operator = row.try_get::<_, Option<String>>(5)?.filter(|schema| schema != "pg_catalog");
        Ok(Self {
            equals: operator.map_or_else(|| format!("{operand} ="), |schema| format!("{operand} OPERATOR({schema}.=)")),
            storage: match base_type.as_str() {
                "text" | "character varying" | "bpchar" => Storage::Text,
                "bytea" => Storage::Bytes,
                _ => Storage::Parsed,
            },
            // To Oracle, 1.5 and 1.50 are one value.
            exactly_equal: EXACTLY_EQUAL.contains(&base_type.as_str())
                || (!dialect.spec().tables.has_postgres_types
                    && matches!(base_type.as_str(), "numeric" | "interval" | "bpchar")),
            declared_type: row.try_get(2)?,
            generated: row.try_get(4)?,
            source: None,
            name,
            quoted,
            base_type,
        })
    }

    pub fn is_lob(&self) -> bool {
        self.source.as_ref().is_some_and(|source| source.lob)
    }
}

pub fn is_captured(column: &ColumnDefinition) -> bool {
    column.kind() != ValueKind::Unspecified
}

/// A PostgreSQL replica identity of fewer than all columns is a unique index, and the only key that changes carry.
pub fn source_keys(definition: &TableDefinition) -> impl Iterator<Item = &Vec<String>> {
    let has_identity = definition.dialect().spec().logging.has_replica_identity;
    let identity = definition.log_groups.iter().map(|group| &group.columns);
    identity
        .filter(move |columns| has_identity && columns.len() < definition.columns.len())
        .chain([&definition.primary_key])
        .chain(definition.unique_keys.iter().map(|key| &key.columns))
        .filter(|key| !key.is_empty())
}
