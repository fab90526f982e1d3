//! The SQL that compares a table with the source's rows, and repairs it.
//!
//! The source's rows are loaded into columns of the destination's own types, and both sides are then printed by the
//! same server. So neither a version's way to print a value nor a collation matters. Rows are compared as multisets,
//! without an index and without trust in any key: keys serve only to name what is left over.

use serde::Serialize;

use super::get;
use crate::{
    error::{Reason, Result},
    proto::TableDefinition,
    replicate::{
        failure::stop,
        postgres::{
            database::Database,
            target::{Target, TargetColumn, is_captured},
        },
    },
};

pub const SOURCE_ROWS: &str = "pg_temp.tailrace_source_rows";
/// One row for each difference: its key, and where its row is in `SOURCE_ROWS`, in the table, or in both.
const DIFFERENCES: &str = "pg_temp.tailrace_differences";
/// Rows are summed in this many groups, less one, by their hash. Only groups whose sums differ are looked into.
const GROUP_MASK: u32 = 4095;
const LONGEST_VALUE_SHOWN: u32 = 64;

#[derive(Default, Serialize)]
pub struct Differences {
    /// In the source.
    pub rows: u64,
    pub changed: u64,
    pub missing: u64,
    pub extra: u64,
    /// The first few, by key.
    pub named: Vec<RowDifference>,
}

#[derive(Serialize)]
pub struct RowDifference {
    /// `changed`, `missing` or `extra`.
    pub kind: String,
    /// As in `id = 7`. A table without a key has all its columns here.
    pub key: String,
    /// Those that differ in a changed row.
    pub columns: Vec<String>,
}

pub struct Comparison<'a> {
    target: &'a Target,
    /// Those that both sides have.
    pub columns: Vec<Compared<'a>>,
    /// Indexes into `columns`; empty if there is no key.
    key: Vec<usize>,
}

pub struct Compared<'a> {
    pub source_name: &'a str,
    pub target: &'a TargetColumn,
    /// To Oracle, 1.5 and 1.50 are one value.
    ignores_scale: bool,
}

impl Compared<'_> {
    fn value(&self, row: &str) -> String {
        let column = format!("{row}.{}", self.target.quoted);
        if self.ignores_scale { format!("trim_scale({column})") } else { column }
    }
}

impl<'a> Comparison<'a> {
    pub fn new(target: &'a Target, definition: &'a TableDefinition, repairs: bool) -> Self {
        let has_postgres_types = definition.dialect().spec().tables.has_postgres_types;
        let mut columns = Vec::new();
        let mut places = Vec::new();
        for source in definition.columns.iter().filter(|column| is_captured(column)) {
            let Some(place) = target.find(&source.name) else { continue };
            let column = &target.columns[place];
            let ignores_scale = !has_postgres_types && column.base_type == "numeric";
            columns.push(Compared { source_name: &source.name, target: column, ignores_scale });
            places.push(place);
        }
        let index_of = |place: &usize| places.iter().position(|compared| compared == place);
        let key = target.keys.iter().find_map(|key| key.iter().map(index_of).collect::<Option<Vec<_>>>());
        let mut key = key.unwrap_or_default();
        if repairs && !key.is_empty() {
            // No UPDATE can set such a column, so a row that differs in one is deleted and inserted.
            let is_fixed = |index: &usize| columns[*index].target.always_identity && !key.contains(index);
            let fixed: Vec<_> = (0..columns.len()).filter(is_fixed).collect();
            key.extend(fixed);
        }
        Self { target, columns, key }
    }

    pub async fn create_table(&self, database: &mut Database) -> Result<()> {
        let columns = list(&self.columns, |column| column.target.quoted.clone());
        database
            .define(&format!("CREATE TABLE {SOURCE_ROWS} AS SELECT {columns} FROM {} WITH NO DATA", self.target.only))
            .await
    }

    pub async fn drop_tables(&self, database: &mut Database) -> Result<()> {
        database.define(&format!("DROP TABLE IF EXISTS {SOURCE_ROWS}, {DIFFERENCES}")).await
    }

    /// `None` if the table equals the source's `rows` rows.
    pub async fn differences(
        &self,
        database: &mut Database,
        rows: u64,
        most_named: u32,
    ) -> Result<Option<Differences>> {
        let groups = self.unequal_groups(database).await?;
        if groups.is_empty() {
            return Ok(None);
        }
        database.define(&self.find_differences(&groups)).await?;
        database.define(&format!("ANALYZE {DIFFERENCES}")).await?;
        let mut differences = Differences { rows, ..Default::default() };
        for row in database.query(&format!("SELECT kind, count(*) FROM {DIFFERENCES} GROUP BY kind"), &[]).await? {
            let count = get::<i64>(&row, 1)?.cast_unsigned();
            match get(&row, 0)? {
                "changed" => differences.changed = count,
                "missing" => differences.missing = count,
                _ => differences.extra = count,
            }
        }
        for row in database.query(&self.name_differences(most_named), &[]).await? {
            let values: Vec<String> = get(&row, 1)?;
            let parts =
                self.naming().into_iter().zip(values).map(|(it, value)| format!("{} = {value}", it.target.name));
            let differs: Vec<bool> = get(&row, 2)?;
            let kind: String = get(&row, 0)?;
            let columns = self.columns.iter().zip(differs).filter(|(_, differs)| *differs && kind == "changed");
            let columns = columns.map(|(column, _)| column.target.name.clone()).collect();
            differences.named.push(RowDifference { kind, key: parts.collect::<Vec<_>>().join(", "), columns });
        }
        Ok(Some(differences))
    }

    /// Follows [`Self::differences`], and compares again.
    pub async fn repair(&self, database: &mut Database) -> Result<()> {
        let table = &self.target.only;
        let is_place = "d.tableoid = x.relation AND d.ctid = x.place";
        let delete = format!("DELETE FROM {table} d USING {DIFFERENCES} x WHERE x.kind = 'extra' AND {is_place}");
        database.define(&delete).await?;

        let written: Vec<_> = self.columns.iter().map(|column| column.target).filter(|it| !it.generated).collect();
        let updated: Vec<_> = written.iter().filter(|column| !column.always_identity).collect();
        let sources = format!("{DIFFERENCES} x JOIN {SOURCE_ROWS} s ON s.ctid = x.source_place");
        if !updated.is_empty() {
            let assignments = list(&updated, |column| format!("{0} = s.{0}", column.quoted));
            database.define(&format!("UPDATE {table} d SET {assignments} FROM {sources} WHERE {is_place}")).await?;
        }

        let names = list(&written, |column| column.quoted.clone());
        let into = if written.is_empty() { String::new() } else { format!("({names}) OVERRIDING SYSTEM VALUE") };
        let values = list(&written, |column| format!("s.{}", column.quoted));
        let name = self.target.name.sql();
        database
            .define(&format!("INSERT INTO {name} {into} SELECT {values} FROM {sources} WHERE x.kind = 'missing'"))
            .await?;

        if self.unequal_groups(database).await?.is_empty() {
            return Ok(());
        }
        let cause = "it still differs afterwards, as it does if a trigger or a generated column changes its rows";
        Err(stop(Reason::DestinationDiffers, cause))
    }

    async fn unequal_groups(&self, database: &mut Database) -> Result<Vec<i64>> {
        let hash = self.hash("r");
        // OFFSET keeps the hash from being computed for each of its uses.
        let sql = format!(
            "SELECT hash & {GROUP_MASK} FROM (
                 (SELECT {hash} AS hash, 1 AS sign FROM {SOURCE_ROWS} r OFFSET 0)
                 UNION ALL (SELECT {hash}, -1 FROM {} r OFFSET 0)) hashes
             GROUP BY 1 HAVING sum(sign) <> 0 OR sum((hash >> 1) * sign) <> 0",
            self.target.only
        );
        database.query(&sql, &[]).await?.iter().map(|row| get(row, 0)).collect()
    }

    /// Cancels identical rows against each other, and pairs the rest by key.
    fn find_differences(&self, groups: &[i64]) -> String {
        let digest = format!("sha256(textsend({}))", image(&self.columns, "r"));
        let key = match self.key.is_empty() {
            true => format!("encode({digest}, 'hex')"),
            false => image(self.naming(), "r"),
        };
        let groups = list(groups, i64::to_string);
        let candidates = |is_source: bool, table: &str| {
            format!(
                "SELECT {is_source} AS is_source, r.tableoid AS relation, r.ctid AS place, {digest} AS digest,
                     {key} COLLATE \"C\" AS key
                 FROM {table} r WHERE {} & {GROUP_MASK} = ANY ('{{{groups}}}'::int8[])",
                self.hash("r")
            )
        };
        format!(
            "CREATE TABLE {DIFFERENCES} AS
             WITH counted AS (
                 SELECT *, row_number() OVER (PARTITION BY digest, is_source) AS copy,
                     count(*) FILTER (WHERE is_source) OVER (PARTITION BY digest) AS in_source,
                     count(*) FILTER (WHERE NOT is_source) OVER (PARTITION BY digest) AS in_destination
                 FROM ({} UNION ALL {}) candidates
             ), unmatched AS (
                 SELECT is_source, relation, place, key, row_number() OVER (PARTITION BY key, is_source) AS copy
                 FROM counted WHERE copy > least(in_source, in_destination)
             )
             SELECT CASE WHEN s.place IS NULL THEN 'extra' WHEN d.place IS NULL THEN 'missing' ELSE 'changed' END AS kind,
                 key, s.place AS source_place, d.relation, d.place
             FROM (SELECT * FROM unmatched WHERE is_source) s
                 FULL JOIN (SELECT * FROM unmatched WHERE NOT is_source) d USING (key, copy)",
            candidates(true, SOURCE_ROWS),
            candidates(false, &self.target.only),
        )
    }

    /// Rows of kind, the values that name the row, and whether each column differs.
    fn name_differences(&self, most: u32) -> String {
        let shown = |row: &str| {
            let value = |column: &Compared<'_>| {
                let value = column.value(row);
                format!(
                    "CASE num_nulls({value}) WHEN 1 THEN 'NULL' ELSE left(format('%s', {value}), {LONGEST_VALUE_SHOWN}) END"
                )
            };
            format!("ARRAY[{}]::text[] COLLATE \"C\"", list(self.naming(), value))
        };
        let differs =
            list(&self.columns, |column| format!("{} <> {} COLLATE \"C\"", image([column], "s"), image([column], "d")));
        // By length first, which puts numbers in order.
        let order = "ORDER BY length(x.key), x.key";
        format!(
            "SELECT x.kind, CASE x.kind WHEN 'extra' THEN {} ELSE {} END, ARRAY[{differs}]::bool[]
             FROM (SELECT * FROM {DIFFERENCES} x {order} LIMIT {most}) x
                 LEFT JOIN {SOURCE_ROWS} s ON s.ctid = x.source_place
                 LEFT JOIN {} d ON d.tableoid = x.relation AND d.ctid = x.place
             {order}",
            shown("d"),
            shown("s"),
            self.target.only,
        )
    }

    /// The columns by which a row is named.
    fn naming(&self) -> Vec<&Compared<'a>> {
        match self.key.is_empty() {
            true => self.columns.iter().collect(),
            false => self.key.iter().map(|index| &self.columns[*index]).collect(),
        }
    }

    fn hash(&self, row: &str) -> String {
        format!("hashtextextended({} COLLATE \"C\", 0)", image(&self.columns, row))
    }
}

/// Values as one text, which tells NULL from an empty string.
fn image<'a, 'b: 'a>(columns: impl IntoIterator<Item = &'a Compared<'b>>, row: &str) -> String {
    format!("ROW({})::text", list(columns, |column| column.value(row)))
}

fn list<T>(items: impl IntoIterator<Item = T>, text: impl Fn(T) -> String) -> String {
    items.into_iter().map(text).collect::<Vec<_>>().join(", ")
}
