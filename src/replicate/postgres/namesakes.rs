//! Oracle tables whose names fold to one, as `T` and `"t"` do. The first has that name in the destination, and the
//! other a [distinct one](TableName::distinct). The destination's catalog is the record of which is which.

use std::collections::HashSet;

use super::{
    applier::Applier,
    database::Database,
    failure::refused,
    names::TableName,
    schema,
    state::{Phase, Table},
    target::Target,
};
use crate::{
    error::Result,
    proto::{Dialect, TableDefinition},
    replicate::stream_name,
};

const ENDING_IN_CHECKSUM: &str = "
    SELECT nspname::text, relname::text FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace
    WHERE relkind IN ('r', 'p') AND relname ~ '_[0-9a-f]{8}$'";

/// The distinct names that are in use.
#[derive(Default)]
pub struct Namesakes(HashSet<TableName>);

impl Namesakes {
    pub async fn read(database: &mut Database) -> Result<Self> {
        let rows = database.query(ENDING_IN_CHECKSUM, &[]).await?;
        let names = rows.iter().map(|row| Ok(TableName { schema: row.try_get(0)?, table: row.try_get(1)? }));
        names.collect::<Result<_, _>>().map(Self).map_err(refused)
    }

    /// For an empty destination, and tables in the order of their names.
    pub fn among<'a>(tables: impl Iterator<Item = &'a TableDefinition>) -> Self {
        let mut taken = HashSet::new();
        let later = tables.filter(|table| !taken.insert(TableName::of(table)));
        Self(later.filter_map(TableName::distinct_of).collect())
    }

    pub fn name(&self, dialect: Dialect, owner: &str, name: &str) -> TableName {
        let distinct = if self.0.is_empty() { None } else { TableName::distinct(dialect, owner, name) };
        distinct.filter(|distinct| self.0.contains(distinct)).unwrap_or_else(|| TableName::new(dialect, owner, name))
    }

    pub fn name_of(&self, table: &TableDefinition) -> TableName {
        self.name(table.dialect(), &table.object_owner, &table.object_name)
    }

    pub fn release(&mut self, name: &TableName) {
        self.0.remove(name);
    }
}

impl Applier<'_> {
    pub(super) fn name_of(&self, definition: &TableDefinition) -> TableName {
        self.state.namesakes.name_of(definition)
    }

    /// A table's name in the destination: from now on its distinct one, if another table has a better claim.
    pub(super) fn claim_name(&mut self, definition: &TableDefinition) -> TableName {
        let name = self.name_of(definition);
        let Some(distinct) = TableName::distinct_of(definition) else { return name };
        // The lower is the better: being there already, and then upper case. All the jobs of a copy come to one result.
        let claim = |table: &TableDefinition| {
            let name = stream_name(table);
            (!self.state.tables().get(&name).is_some_and(is_in_destination), name)
        };
        let is_rival = |other: &TableDefinition| {
            other.object_name.eq_ignore_ascii_case(&definition.object_name)
                && (other.object_id == 0 || other.object_id != definition.object_id)
                && self.name_of(other) == name
                && claim(other) < claim(definition)
        };
        if !self.state.tables().values().any(|other| is_rival(&other.definition)) {
            return name;
        }
        let (owner, table) = stream_name(definition);
        tracing::warn!("{owner:?}.{table:?} is {distinct} in the destination, since another table is {name}");
        self.state.namesakes.0.insert(distinct.clone());
        distinct
    }

    /// As [`Target::read`], but never the table of a namesake.
    pub(super) async fn find_table(&mut self, definition: &TableDefinition) -> Result<Option<Target>> {
        let name = self.claim_name(definition);
        let target = Target::read(&mut self.database, definition).await?;
        Ok(target.filter(|target| name == TableName::of(definition) || name == target.name))
    }

    /// Gives the table of `old` the name of `new`, unless someone already has.
    pub(super) async fn rename_table(&mut self, old: &TableDefinition, new: &TableDefinition) -> Result<()> {
        if stream_name(old) == stream_name(new) {
            return Ok(());
        }
        let Some(Target { name: from, .. }) = self.find_table(old).await? else { return Ok(()) };
        self.state.namesakes.release(&from);
        let to = self.claim_name(new);
        schema::rename(&mut self.database, &from, &to).await
    }
}

fn is_in_destination(table: &Table) -> bool {
    table.phase == Phase::Following || (table.phase == Phase::Stale && !table.definition.columns.is_empty())
}
