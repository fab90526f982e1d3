//! A destination table as its own catalog describes it, which need not be as apply would have made it.

use std::{
    cell::Cell,
    collections::{HashMap, HashSet},
};

use tokio_postgres::Row;

use super::{
    database::Database,
    failure::refused,
    names::{TableName, column_name, fold, lower_case},
    statement::Sql,
    value::{Parameter, Storage},
    vector::{VectorType, is_vector},
};
use crate::{
    dialect::quote,
    error::{Error, Reason, Result},
    proto::{ColumnDefinition, Dialect, TableDefinition, ValueKind},
    replicate::failure::stop,
};

const TABLE: &str = "
    SELECT c.oid, c.relkind = 'p', EXISTS (SELECT FROM pg_constraint WHERE confrelid = c.oid)
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE n.nspname = $1::text::name AND c.relname = $2::text::name AND c.relkind IN ('r', 'p')";

/// A table and its partitions.
const TREE: &str = "(SELECT $1::oid UNION SELECT relid FROM pg_partition_tree($1::oid))";

/// The triggers and rules that fire in this session. Those behind a deferrable key only check it.
const FIRING: &str = "
    SELECT FROM (SELECT tgrelid, tgenabled FROM pg_trigger WHERE tgfoid <> 'unique_key_recheck'::regproc
                 UNION ALL SELECT ev_class, ev_enabled FROM pg_rewrite) action (relation, enabled)
    WHERE enabled IN ('A', CASE current_setting('session_replication_role') WHEN 'replica' THEN 'R' ELSE 'O' END::\"char\")";

/// Unique and exclusion constraints, but for those of partitions that are a part of their parent's.
const CONSTRAINING: &str = "
    SELECT FROM pg_index WHERE (indisunique OR indisexclusion)
        AND NOT EXISTS (SELECT FROM pg_inherits WHERE inhrelid = indexrelid AND indrelid <> $1::oid)";

/// A domain is seen as its base type. An extension's `=` is in the extension's schema. A type's owner can give it an
/// `=` and a cast of their own, and neither is to run.
const COLUMNS: &str = "
    SELECT a.attname::text, format_type(b.oid, -1), format_type(b.oid, b.modifier),
        t.typtype = 'd', a.attgenerated <> '',
        (SELECT o.oprnamespace::regnamespace::text FROM pg_operator o
         JOIN pg_proc p ON p.oid = o.oprcode JOIN pg_language l ON l.oid = p.prolang AND l.lanname IN ('c', 'internal')
         WHERE o.oprname = '=' AND o.oprleft = b.oid AND o.oprright = b.oid AND o.oprnamespace = b.typnamespace),
        a.attidentity = 'a', a.attcollation <> 0,
        b.oid >= 16384 AND EXISTS (
            SELECT FROM pg_cast WHERE castsource = 'text'::regtype AND casttarget = b.oid AND castfunc <> 0),
        a.atttypid
    FROM pg_attribute a JOIN pg_type t ON t.oid = a.atttypid,
        LATERAL (WITH RECURSIVE under(oid, modifier) AS (
                     SELECT a.atttypid, a.atttypmod
                     UNION ALL SELECT typbasetype, typtypmod FROM under JOIN pg_type USING (oid) WHERE typtype = 'd')
                 SELECT oid, typnamespace, modifier FROM under JOIN pg_type USING (oid) WHERE typtype <> 'd') b
    WHERE a.attrelid = $1 AND a.attnum > 0 AND NOT a.attisdropped ORDER BY a.attnum";

const INDEXES: &str = "
    SELECT ARRAY(SELECT a.attname::text FROM unnest(i.indkey) WITH ORDINALITY k (attnum, place)
                 JOIN pg_attribute a ON a.attrelid = i.indrelid AND a.attnum = k.attnum
                 WHERE k.place <= i.indnkeyatts ORDER BY k.place),
        i.indisunique, (SELECT conname::text FROM pg_constraint WHERE conindid = i.indexrelid AND contype = 'p'),
        NOT i.indimmediate, (SELECT relname::text FROM pg_class WHERE oid = i.indexrelid)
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
    pub oid: u32,
    pub name: TableName,
    pub dialect: Dialect,
    /// For UPDATE, DELETE and SELECT: without the tables that inherit from it, which have changes of their own.
    pub only: String,
    pub is_referenced: bool,
    pub columns: Vec<TargetColumn>,
    /// Sets of columns that identify a row, the best first.
    pub keys: Vec<Vec<usize>>,
    pub indexes: Vec<Index>,
    pub batching: Batching,
    /// Until a transaction of the source commits, several rows can have one key.
    pub source_key_deferrable: bool,
    /// The rows that batches have inserted in this session.
    pub inserted: Cell<usize>,
    places: HashMap<String, usize>,
    /// The source's columns that folding their names would not find, or would take for another.
    unusual_places: HashMap<String, Option<usize>>,
    /// The source's columns whose values cannot be captured.
    uncaptured: Vec<String>,
}

/// Which of a table's changes can be written together.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Batching {
    NetEffect,
    /// The order of changes matters, because it has no unique key or more than one.
    Inserts,
    /// Triggers or rules fire.
    Never,
}

pub struct TargetColumn {
    pub name: String,
    pub quoted: String,
    /// Without a length or precision, since a cast to one would cut a value short in silence.
    pub base_type: String,
    pub declared_type: String,
    pub storage: Storage,
    pub generated: bool,
    /// GENERATED ALWAYS AS IDENTITY: an insert can give its value, but no update can.
    pub always_identity: bool,
    /// Its `=` holds only between identical values, given a collation that compares bytes.
    exactly_equal: bool,
    is_collatable: bool,
    is_domain: bool,
    /// The domain's own, if it is one.
    type_oid: u32,
    /// A cast from `text` would call a function other than the type's input function.
    has_text_cast: bool,
    /// Its `=`, with the schema if that is an extension's.
    operator: String,
    pub source: Option<ColumnDefinition>,
}

pub struct Index {
    pub name: String,
    pub columns: Vec<String>,
    pub unique: bool,
    pub deferrable: bool,
    /// The constraint's name, if this is the primary key.
    pub primary_key: Option<String>,
}

impl Target {
    /// `None` if the destination has no such table.
    pub async fn read(database: &mut Database, definition: &TableDefinition) -> Result<Option<Self>> {
        let own = TableName::of(definition);
        // Only a table whose definition has come can be told from another that has the same name in lower case.
        let lower =
            TableName::in_lower_case(definition).filter(|lower| *lower != own && !definition.columns.is_empty());
        for name in [TableName::distinct_of(definition), Some(own), lower].into_iter().flatten() {
            if let Some(table) = database.query(TABLE, &[&name.schema, &name.table]).await?.pop() {
                return Self::read_found(database, definition, name, &table).await.map(Some);
            }
        }
        Ok(None)
    }

    async fn read_found(
        database: &mut Database,
        definition: &TableDefinition,
        name: TableName,
        table: &Row,
    ) -> Result<Self> {
        let oid: u32 = table.try_get(0).map_err(refused)?;
        let columns = database.query(COLUMNS, &[&oid]).await?;
        let indexes = database.query(INDEXES, &[&oid]).await?;
        let mut target = Self::describe(definition, name, table, &columns, &indexes).map_err(refused)?;
        let constraint_count = database.query(&format!("{CONSTRAINING} AND indrelid IN {TREE}"), &[&oid]).await?.len();
        if !database.query(&format!("{FIRING} AND relation IN {TREE}"), &[&oid]).await?.is_empty() {
            target.batching = Batching::Never;
        } else if constraint_count == 1 && target.has_unique_key() {
            target.batching = Batching::NetEffect;
        }
        Ok(target)
    }

    /// Whether an index keeps the best key unique.
    fn has_unique_key(&self) -> bool {
        let Some(key) = self.keys.first() else { return false };
        let is_on_key = |index: &Index| {
            index.columns.len() == key.len()
                && key.iter().all(|place| index.columns.contains(&self.columns[*place].name))
        };
        self.indexes.iter().any(|index| index.unique && is_on_key(index))
    }

    /// A statement that counts the triggers and rules that would fire now.
    pub fn firing_triggers(&self) -> Sql {
        Sql { text: format!("{FIRING} AND relation = $1"), parameters: vec![Parameter::number(self.oid.into())] }
    }

    /// A statement that counts one row if these columns still have their types. It has to follow every binary COPY:
    /// that format names no types, so a column that someone has changed could take the bytes for another value.
    pub fn same_types(&self, places: &[usize]) -> Sql {
        let columns = places.iter().map(|place| &self.columns[*place]);
        let terms: Vec<_> =
            columns.map(|column| format!("pg_typeof(t.{})::oid = {}::oid", column.quoted, column.type_oid)).collect();
        let text = format!("SELECT FROM (SELECT) one LEFT JOIN {} t ON false WHERE {}", self.only, terms.join(" AND "));
        Sql { text, parameters: Vec::new() }
    }

    /// The start of an INSERT of every column that can be written.
    pub fn insert_whole_rows(&self) -> String {
        let names: Vec<_> =
            self.columns.iter().filter(|column| !column.generated).map(|column| column.quoted.as_str()).collect();
        format!("INSERT INTO {} ({}) OVERRIDING SYSTEM VALUE", self.name.sql(), names.join(", "))
    }

    pub async fn require(database: &mut Database, definition: &TableDefinition) -> Result<Self> {
        Self::read(database, definition).await?.ok_or_else(|| missing(&TableName::of(definition)))
    }

    fn describe(
        definition: &TableDefinition,
        name: TableName,
        table: &Row,
        columns: &[Row],
        indexes: &[Row],
    ) -> Result<Self, tokio_postgres::Error> {
        let dialect = definition.dialect();
        let index = |row: &Row| {
            Ok(Index {
                columns: row.try_get(0)?,
                unique: row.try_get(1)?,
                primary_key: row.try_get(2)?,
                deferrable: row.try_get(3)?,
                name: row.try_get(4)?,
            })
        };
        let uncaptured = definition.columns.iter().filter(|column| !is_captured(column));
        let mut target = Self {
            oid: table.try_get(0)?,
            batching: Batching::Inserts,
            inserted: Cell::new(0),
            source_key_deferrable: definition.primary_key_deferrable
                || definition.unique_keys.iter().any(|key| key.deferrable),
            only: format!("{}{}", if table.try_get(1)? { "" } else { "ONLY " }, name.sql()),
            name,
            dialect,
            is_referenced: table.try_get(2)?,
            columns: columns.iter().map(|row| TargetColumn::new(row, dialect)).collect::<Result<_, _>>()?,
            keys: Vec::new(),
            indexes: indexes.iter().map(index).collect::<Result<_, tokio_postgres::Error>>()?,
            places: HashMap::new(),
            unusual_places: HashMap::new(),
            uncaptured: uncaptured.map(|column| column.name.clone()).collect(),
        };
        target.places = target.columns.iter().map(|column| column.name.clone()).zip(0..).collect();
        target.unusual_places = target.find_unusual_names(definition);
        for column in &definition.columns {
            if let Some(place) = target.find(&column.name) {
                target.columns[place].set_source(column);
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
        match self.unusual_places.get(name) {
            Some(place) => *place,
            None => self.places.get(&*fold(self.dialect, name)).copied(),
        }
    }

    /// A column that is not there under the name that apply gives it can be there under ora2pg's.
    fn find_unusual_names(&self, definition: &TableDefinition) -> HashMap<String, Option<usize>> {
        let own_place = |column: &ColumnDefinition| self.places.get(&column_name(definition, &column.name)).copied();
        let own_places: Vec<_> = definition.columns.iter().map(own_place).collect();
        let mut taken: HashSet<_> = own_places.iter().flatten().copied().collect();
        let mut unusual = HashMap::new();
        for (column, own_place) in definition.columns.iter().zip(own_places) {
            let lower_place = || {
                let place = self.places.get(&lower_case(self.dialect, &column.name)?)?;
                taken.insert(*place).then_some(*place)
            };
            let place = own_place.or_else(lower_place);
            if place != self.places.get(&*fold(self.dialect, &column.name)).copied() {
                unusual.insert(column.name.clone(), place);
            }
        }
        unusual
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
        let declared_type: String = row.try_get(2)?;
        let operator = row.try_get::<_, Option<String>>(5)?.filter(|schema| schema != "pg_catalog");
        Ok(Self {
            operator: operator.map_or_else(|| "=".to_owned(), |schema| format!("OPERATOR({schema}.=)")),
            is_domain: row.try_get(3)?,
            always_identity: row.try_get(6)?,
            is_collatable: row.try_get(7)?,
            has_text_cast: row.try_get(8)?,
            type_oid: row.try_get(9)?,
            storage: match base_type.as_str() {
                "text" | "character varying" | "bpchar" => Storage::Text,
                "bytea" => Storage::Bytes,
                "uuid" => Storage::Uuid,
                _ => Storage::Parsed,
            },
            // To Oracle, 1.5 and 1.50 are one value.
            exactly_equal: EXACTLY_EQUAL.contains(&base_type.as_str())
                || declared_type.starts_with("character(")
                || (!dialect.spec().tables.has_postgres_types
                    && matches!(base_type.as_str(), "numeric" | "interval" | "bpchar")),
            declared_type,
            generated: row.try_get(4)?,
            source: None,
            name,
            quoted,
            base_type,
        })
    }

    fn set_source(&mut self, source: &ColumnDefinition) {
        if let Some(vector_type) = VectorType::of(&self.base_type).filter(|_| is_vector(source)) {
            self.storage = Storage::Vector(vector_type);
        }
        self.source = Some(source.clone());
    }

    /// A condition that an index serves. `table` is empty, or an alias and a dot.
    pub fn is_equal(&self, table: &str, value: &str) -> String {
        let cast = if self.is_domain { format!("::{}", self.base_type) } else { String::new() };
        format!("{table}{}{cast} {} {}", self.quoted, self.operator, self.as_stored(value))
    }

    /// Equal is not identical: 1.0 equals 1.00, and a collation can take 'a' for 'A'. The condition is the same text for
    /// NULL, so that one prepared statement serves every row.
    pub fn is_identical(&self, table: &str, value: &str) -> String {
        let column = format!("{table}{}", self.quoted);
        let stored = self.as_stored(value);
        if !self.exactly_equal {
            return format!("format('%L', {column}) = format('%L', {stored}) COLLATE \"C\"");
        }
        let collation = if self.is_collatable { " COLLATE \"C\"" } else { "" };
        format!("({}{collation} OR {column} IS NULL AND {stored} IS NULL)", self.is_equal(table, value))
    }

    pub fn is_key(&self, table: &str, value: &str) -> String {
        match self.exactly_equal && !self.is_collatable {
            true => self.is_equal(table, value),
            false => format!("{} AND {}", self.is_equal(table, value), self.is_identical(table, value)),
        }
    }

    /// A value as the column would have stored it, rounding included.
    fn as_stored(&self, value: &str) -> String {
        self.cast(value, if self.storage == Storage::Text { &self.base_type } else { &self.declared_type })
    }

    /// An expression of text, or of the base type itself, as a value of the base type.
    pub fn parse(&self, value: &str) -> String {
        self.cast(value, &self.base_type)
    }

    fn cast(&self, value: &str, type_name: &str) -> String {
        match self.has_text_cast {
            // This is the one way in SQL to call the input function of any type.
            true => format!("(SELECT v FROM json_to_record(json_build_object('v', {value}::text)) r (v {type_name}))"),
            false => format!("{value}::{type_name}"),
        }
    }

    pub fn is_lob(&self) -> bool {
        self.source.as_ref().is_some_and(|source| source.lob)
    }
}

pub fn missing(name: &TableName) -> Error {
    stop(Reason::TableMissing, format!("the destination has no table {name}"))
        .remedy("Create it with the rows that it should have")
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
