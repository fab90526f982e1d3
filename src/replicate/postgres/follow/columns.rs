//! Follows the stream's definitions past what would otherwise stop apply: views, and changes that fail on the rows.

use super::{dependents::Dependents, savepoint, trust};
use crate::{
    dialect::quote,
    error::{Error, Result},
    proto::{ColumnDefinition, TableDefinition},
    replicate::postgres::{
        applier::Applier, database::Database, failure::refused, names::TableName, schema, target::Target, types,
    },
};

const TYPE_OF: &str = "
    WITH RECURSIVE under(oid, modifier, depth) AS (
      SELECT atttypid, atttypmod, 0 FROM pg_attribute WHERE attrelid = to_regclass($1) AND attname = $2::text::name
      UNION ALL SELECT typbasetype, typtypmod, depth + 1 FROM under JOIN pg_type t ON t.oid = under.oid AND typtype = 'd')
    SELECT format_type(oid, modifier) FROM under ORDER BY depth DESC LIMIT 1";

impl Applier<'_> {
    /// As [`schema::alter`]. The inner error says why the table has to be copied again instead, and has its old columns.
    pub(in super::super) async fn alter_columns(
        &mut self,
        old: &TableDefinition,
        new: &TableDefinition,
    ) -> Result<Result<()>> {
        if !self.options.follow_schema {
            return schema::alter(&mut self.database, (old, new), self.options.substitutes).await.map(Ok);
        } else if !self.follows_schema() {
            let table = self.name_of(new);
            let substitutes = self.options.substitutes;
            let dependents = Dependents { journal: self.journal(), table: &table, object_id: new.object_id };
            let change = async |database: &mut Database| schema::alter(database, (old, new), substitutes).await;
            return dependents.around(&mut self.database, change).await;
        }
        self.relax_marked().await?;
        // A column that is new to the stream may be there already, with an expression that has to go.
        if new.columns.iter().any(|column| successor(column, old).is_none()) {
            self.follower.marked.insert(new.object_id);
            self.follower.relaxed_by.remove(&new.object_id);
        }
        let new = &with_trusted_types(&mut self.database, new).await?;
        // A cast from or to a user's type could run their code, so such a column is not converted here.
        let mut unconverted = old.clone();
        let mut retyped = Vec::new();
        for earlier in &mut unconverted.columns {
            let Some(later) = successor(earlier, new).filter(|later| later.type_name != earlier.type_name) else {
                continue;
            };
            retyped.push(later);
            if is_user_type(earlier) || is_user_type(later) {
                earlier.type_name.clone_from(&later.type_name);
            }
        }
        let table = TableName::of(new);
        let substitutes = self.options.substitutes;
        let change = async |database: &mut Database| {
            schema::alter(database, (&unconverted, new), substitutes).await?;
            for column in &retyped {
                let present = base_type(database, &table, &column.name).await?;
                // A column that is `text` for want of its type can stay so.
                if present != column.type_name && !(present == "text" && is_user_type(column)) {
                    return Err(Error::invalid(format!("column {:?} has another type", column.name)));
                }
            }
            Ok(())
        };
        let dependents = Dependents { journal: self.journal(), table: &table, object_id: new.object_id };
        let outcome = dependents.around(&mut self.database, change).await?;
        if outcome.is_ok() {
            self.require_values(old, new).await?;
        }
        Ok(outcome)
    }

    /// SET NOT NULL, which rows that the rules leave out, or keep from changing, can make impossible.
    async fn require_values(&mut self, old: &TableDefinition, new: &TableDefinition) -> Result<()> {
        let later =
            old.columns.iter().filter(|earlier| !earlier.not_null).filter_map(|earlier| successor(earlier, new));
        for column in later.filter(|column| column.not_null) {
            let table = TableName::of(new).sql();
            let name = quote(&column.name);
            let statement = format!("ALTER TABLE {table} ALTER {name} SET NOT NULL");
            if let Err(error) = savepoint::run(&mut self.database, std::slice::from_ref(&statement)).await? {
                self.journal().list(&mut self.database, &statement, error.cause()).await?;
            }
        }
        Ok(())
    }

    /// As [`schema::extend`]. A column that stays behind loses its default, which apply's rows would run.
    pub(in super::super) async fn extend_columns(
        &mut self,
        old: &TableDefinition,
        new: &TableDefinition,
    ) -> Result<()> {
        if !self.follows_schema() {
            return schema::extend(&mut self.database, (old, new), self.options.substitutes).await;
        }
        let new = &with_trusted_types(&mut self.database, new).await?;
        schema::extend(&mut self.database, (old, new), self.options.substitutes).await?;
        let target = Target::require(&mut self.database, new).await?;
        let is_left = |column: &&ColumnDefinition| !new.columns.iter().any(|it| it.name == column.name);
        for place in old.columns.iter().filter(is_left).filter_map(|column| target.find(&column.name)) {
            let statement =
                format!("ALTER TABLE {} ALTER {} SET DEFAULT NULL", target.name.sql(), target.columns[place].quoted);
            // An identity or a generated column has none.
            let _ = savepoint::run(&mut self.database, &[statement]).await?;
        }
        Ok(())
    }

    /// Drops a table with whatever depends on it, as the source has.
    pub(in super::super) async fn drop_with_dependents(&mut self, table: &TableName, object_id: u64) -> Result<()> {
        self.relax_marked().await?;
        let journal = self.journal();
        let dependents = Dependents { journal, table, object_id };
        dependents.report_dropped(&dependents.drop_table(&mut self.database).await?);
        self.follower.descriptions.remove(&object_id);
        self.follower.relaxed_by.remove(&object_id);
        self.follower.blind.remove(&object_id);
        self.follower.look_again();
        self.state.forget_targets();
        if object_id == 0 { Ok(()) } else { journal.forget(&mut self.database, object_id).await }
    }
}

/// The definition with `text` for each type that the destination lacks, or that could run a user's code.
pub async fn with_trusted_types(database: &mut Database, definition: &TableDefinition) -> Result<TableDefinition> {
    let mut definition = definition.clone();
    let dialect = definition.dialect();
    for column in definition.columns.iter_mut().filter(|column| is_user_type(column)) {
        if trust::type_refusal(database, &types::preferred(dialect, column)).await?.is_some() {
            types::general(column).clone_into(&mut column.type_name);
        }
    }
    Ok(definition)
}

/// A column's type in the destination, under any domains.
pub async fn base_type(database: &mut Database, table: &TableName, column: &str) -> Result<String> {
    let row = database.query(TYPE_OF, &[&table.sql(), &column]).await?.pop();
    row.map_or(Ok(String::new()), |row| row.try_get(0).map_err(refused))
}

/// Only those of `pg_catalog` come without their schema.
fn is_user_type(column: &ColumnDefinition) -> bool {
    column.type_name.contains('.')
}

pub fn successor<'a>(column: &ColumnDefinition, later: &'a TableDefinition) -> Option<&'a ColumnDefinition> {
    later.columns.iter().find(|it| it.column_id == column.column_id && (it.column_id != 0 || it.name == column.name))
}
