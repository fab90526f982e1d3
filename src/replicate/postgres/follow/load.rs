//! Gives a table its shape for a copy: all but its indexes and constraints before the rows, and those after them.

use std::{cell::Cell, collections::HashMap, rc::Rc};

use tokio::sync::Mutex;

use super::{
    columns::{base_type, successor, with_trusted_types},
    dependents::Dependents,
    description::{Description, describe},
    is_misfit,
    journal::Record,
    reconcile::Reconciler,
    savepoint,
    sql::{self, key},
    table::with_needs,
    trust,
};
use crate::{
    dialect::quote,
    error::{Class, Error, Reason, Result},
    lcr::Scn,
    proto::{SchemaObject, SchemaObjectKind as Kind, TableDefinition},
    replicate::{
        destination::FirstCopy,
        postgres::{
            applier::Applier, database::Database, failure::refused, names::TableName, schema, state::Phase, types,
        },
    },
};

/// DDL between a copy's snapshot and its description can make the rows not fit, but not this often in a row.
const MOST_MISFITS: u32 = 3;

const DETACH: &str = "
    SELECT format('ALTER TABLE %s DETACH PARTITION %s', inhparent::regclass, inhrelid::regclass)
    FROM pg_inherits JOIN pg_class c ON c.oid = inhrelid WHERE inhrelid = to_regclass($1) AND relispartition";

/// The descriptions that all the connections of a copy use.
#[derive(Default)]
pub struct CopyDescriptions {
    tables: Mutex<HashMap<u64, Rc<Description>>>,
    misfit_count: Cell<u32>,
}

impl CopyDescriptions {
    pub async fn clear(&self) {
        self.tables.lock().await.clear();
    }
}

impl Applier<'_> {
    /// Describes a table whose copy as of `scn` is beginning. The copy's lock keeps its columns and partitions.
    pub(in super::super) async fn describe_for_copy(
        &mut self,
        definition: &TableDefinition,
        scn: Scn,
        may_commit: bool,
    ) -> Result<()> {
        let options = self.options;
        let mut descriptions = options.copy_descriptions.tables.lock().await;
        let object_id = definition.object_id;
        descriptions.retain(|id, it| *id != object_id || it.overview.begin_scn >= scn);
        if !descriptions.contains_key(&object_id) {
            let awaited = self.state.tables().values().filter(|table| table.phase != Phase::Following);
            let awaited: Vec<_> = awaited.map(|table| table.definition.object_id).chain([object_id]).collect();
            let is_all = self.state.first_copy == FirstCopy::Due || awaited.contains(&0);
            let answer = describe(&options.stream, if is_all { Vec::new() } else { awaited }).await?;
            self.relax_shared(&answer.shared).await?;
            if may_commit {
                // The other jobs need its types.
                self.database.commit().await?;
            }
            for (id, description) in answer.tables {
                // One that is being loaded keeps the description that it began with.
                if descriptions.get(&id).is_none_or(|it| it.overview.begin_scn < scn) {
                    descriptions.insert(id, description);
                }
            }
        }
        if descriptions.get(&object_id).is_none_or(|description| !description.matches(definition)) {
            descriptions.remove(&object_id);
            let cause = "the source is changing the table";
            return Err(Error::new(Class::Unavailable, Reason::TablesChanging, cause));
        }
        // It was a partition when its table was copied, and has been detached since.
        let name = TableName::of(definition).sql();
        if let Some(row) = self.database.query(DETACH, &[&name]).await?.pop() {
            self.database.define(&format!("DELETE FROM {name}")).await?;
            self.database.define(row.try_get(0).map_err(refused)?).await?;
            self.state.forget_targets();
        }
        Ok(())
    }

    /// Makes a copy's failure an outage if another description may mend it.
    pub(in super::super) fn blame_description(&self, error: Error) -> Error {
        let count = &self.options.copy_descriptions.misfit_count;
        if !self.follows_schema() || !is_misfit(&error) || count.replace(count.get() + 1) >= MOST_MISFITS {
            return error;
        }
        Error::new(Class::Unavailable, Reason::TablesChanging, error.cause())
    }

    async fn copy_description(&self, definition: &TableDefinition) -> Result<Rc<Description>> {
        let description = self.options.copy_descriptions.tables.lock().await.get(&definition.object_id).cloned();
        description
            .ok_or_else(|| Error::new(Class::Unavailable, Reason::TablesChanging, "the source is changing the table"))
    }

    /// As [`schema::create`].
    pub(in super::super) async fn create_for_copy(&mut self, definition: &TableDefinition) -> Result<()> {
        if !self.follows_schema() {
            let name = self.name_of(definition);
            return schema::create(&mut self.database, definition, &name).await;
        }
        let description = self.copy_description(definition).await?;
        self.create_described(definition, &description).await
    }

    /// As [`schema::create`], for a table that the stream creates and that is not copied.
    pub(in super::super) async fn create_empty(&mut self, definition: &TableDefinition) -> Result<()> {
        if !self.follows_schema() {
            let name = self.name_of(definition);
            return schema::create(&mut self.database, definition, &name).await;
        }
        self.relax_marked().await?;
        self.follower.marked.insert(definition.object_id);
        match self
            .follower
            .descriptions
            .get(&definition.object_id)
            .filter(|it| !it.is_gone() && it.matches(definition))
            .cloned()
        {
            Some(description) => self.create_described(definition, &description).await,
            None => {
                let definition = with_trusted_types(&mut self.database, definition).await?;
                schema::create(&mut self.database, &definition, &TableName::of(&definition)).await
            }
        }
    }

    async fn create_described(&mut self, definition: &TableDefinition, description: &Description) -> Result<()> {
        let mut reconciler = self.reconciler(TableName::of(definition), description, Record::default()).await?;
        reconciler.is_final = true;
        reconciler.create_table(definition).await?;
        reconciler.shape_empty_table(definition, false).await?;
        reconciler.finish(false).await.map(drop)
    }

    /// As [`schema::alter`], for a table that has been emptied. One that cannot be given the shape is made again.
    pub(in super::super) async fn alter_for_copy(
        &mut self,
        old: &TableDefinition,
        new: &TableDefinition,
    ) -> Result<()> {
        let substitutes = self.options.substitutes;
        if !self.follows_schema() {
            return schema::alter(&mut self.database, (old, new), substitutes).await;
        }
        let journal = self.journal();
        let table = TableName::of(new);
        let description = self.copy_description(new).await?;
        let has_misfits = self.options.copy_descriptions.misfit_count.get() > 0;
        let record = journal.read(&mut self.database, new.object_id).await?.unwrap_or_default();
        let mut reconciler = self.reconciler(table.clone(), &description, record).await?;
        // Its columns still have their old names.
        reconciler.relax(if old.columns.is_empty() { new } else { old }).await?;
        reconciler.is_final = true;

        let trusted = with_trusted_types(reconciler.database, new).await?;
        let mut unconverted = old.clone();
        for earlier in &mut unconverted.columns {
            if let Some(later) = successor(earlier, &trusted) {
                earlier.type_name.clone_from(&later.type_name);
                earlier.not_null = false;
            }
        }
        let change = async |database: &mut Database| {
            schema::alter(database, (&unconverted, &trusted), substitutes).await?;
            retype_empty_table(database, new, &trusted).await
        };
        let dependents = Dependents { journal, table: &table, object_id: new.object_id };
        match dependents.around(reconciler.database, change).await? {
            Ok(()) => reconciler.read_destination().await?,
            Err(error) if error.sqlstate() == Some("42501") => return Err(error),
            Err(error) => {
                let reason = format!("the table was made again without its grants and triggers: {}", error.cause());
                journal.list(reconciler.database, &format!("ALTER TABLE {}", table.sql()), &reason).await?;
                let views = dependents.drop_table(reconciler.database).await?;
                reconciler.record = Record::default();
                reconciler.create_table(new).await?;
                dependents.restore(reconciler.database, views).await?;
            }
        }
        reconciler.shape_empty_table(new, has_misfits).await?;
        reconciler.finish(false).await.map(drop)
    }

    /// Builds the indexes and constraints of a table that is whole. Its foreign keys wait for the stream.
    pub(in super::super) async fn complete_copy(&mut self, definition: &TableDefinition) -> Result<()> {
        let description = self.copy_description(definition).await?;
        let record = self.journal().read(&mut self.database, definition.object_id).await?.unwrap_or_default();
        let mut reconciler = self.reconciler(TableName::of(definition), &description, record).await?;
        reconciler.is_final = true;
        let is_whole = reconciler.add_indexes().await?;
        reconciler.remember_all();
        // So that it is listed if it cannot be made.
        reconciler.record.objects.retain(|_, it| !sql::is_foreign_key(it) || reconciler.present.contains_key(&key(it)));
        reconciler.finish(false).await?;
        self.options.copy_descriptions.misfit_count.set(0);
        if is_whole { Ok(()) } else { schema::add_keys(&mut self.database, definition).await }
    }
}

/// Gives each column of an empty table its base type, if that is another, and its nullability.
async fn retype_empty_table(
    database: &mut Database,
    definition: &TableDefinition,
    trusted: &TableDefinition,
) -> Result<()> {
    const NULLABILITY: &str = "
        SELECT attidentity <> '' FROM pg_attribute
        WHERE attrelid = to_regclass($1) AND attname = $2::text::name AND attnotnull <> $3";
    let table = TableName::of(definition);
    for (column, trusted) in definition.columns.iter().zip(&trusted.columns) {
        let alter = format!("ALTER TABLE {} ALTER {}", table.sql(), quote(&column.name));
        let present = base_type(database, &table, &column.name).await?;
        if present != column.type_name && present != trusted.type_name {
            let type_name = types::preferred(definition.dialect(), trusted);
            let statements = [
                format!("{alter} DROP EXPRESSION IF EXISTS"),
                format!("{alter} DROP IDENTITY IF EXISTS"),
                format!("{alter} DROP DEFAULT"),
                format!("{alter} TYPE {type_name} USING NULL"),
            ];
            savepoint::define_all(database, &statements).await?;
        }
        if let Some(row) = database.query(NULLABILITY, &[&table.sql(), &column.name, &column.not_null]).await?.pop() {
            let identity = row.try_get::<_, bool>(0).map_err(refused)?.then(|| format!("{alter} DROP IDENTITY"));
            let nullability = format!("{alter} {} NOT NULL", if column.not_null { "SET" } else { "DROP" });
            // A primary key that only the destination has keeps it.
            let _ = savepoint::run(database, &identity.into_iter().chain([nullability]).collect::<Vec<_>>()).await?;
        }
    }
    Ok(())
}

impl Reconciler<'_> {
    /// Creates the table with its columns, in their order, and its partition key.
    async fn create_table(&mut self, definition: &TableDefinition) -> Result<()> {
        schema::create_schema(self.database, &self.table.schema).await?;
        let trusted = with_trusted_types(self.database, definition).await?;
        let mut columns = Vec::new();
        for column in self.of_kind(Kind::Column) {
            let sent = trusted.columns.iter().find(|sent| sent.name == column.name);
            let not_null = if sent.map_or(column.not_null, |sent| sent.not_null) { " NOT NULL" } else { "" };
            let type_name = match (trust::refusal(self.database, column).await?, sent) {
                (None, _) => column.definition.clone(),
                (Some(reason), sent) => {
                    self.list(column, &[sql::create(&self.table, column, "")], &reason).await?;
                    let Some(sent) = sent else { continue };
                    types::preferred(definition.dialect(), sent)
                }
            };
            columns.push((Some(column), sent.is_some(), format!("{} {type_name}{not_null}", quote(&column.name))));
        }
        for added in trusted.columns.iter().filter(|column| column.column_id == 0) {
            columns.push((
                None,
                true,
                format!("{} {}", quote(&added.name), types::preferred(definition.dialect(), added)),
            ));
        }
        let mut clauses = Vec::new();
        for (column, is_sent, clause) in columns {
            let generated = column
                .and_then(|column| Some(with_needs(self.wanted.get(&(Kind::Generated.into(), column.id))?, column)));
            let expression = match generated {
                Some(generated) if trust::refusal(self.database, &generated).await?.is_none() => {
                    Some(generated.definition)
                }
                _ => None,
            };
            clauses.push((is_sent, clause, expression));
        }
        let partition_key = self.of_kind(Kind::PartitionKey).into_iter().find(|key| key.parent.is_none());
        let partitioning = match partition_key {
            Some(key) if self.try_partition_key(key).await? => format!(" PARTITION BY {}", key.definition),
            _ => String::new(),
        };
        let create = |expression_of: &dyn Fn(&str) -> Option<String>, partitioning: &str| {
            let columns = clauses.iter().filter_map(|(is_sent, clause, expression)| {
                match expression.as_deref().and_then(expression_of) {
                    Some(expression) => Some(format!("{clause} GENERATED ALWAYS AS {expression}")),
                    None => is_sent.then(|| clause.clone()),
                }
            });
            format!("CREATE TABLE {} ({}){partitioning}", self.table.sql(), columns.collect::<Vec<_>>().join(", "))
        };
        let whole = create(&|expression| Some(expression.to_owned()), &partitioning);
        let without_expressions = create(&|_| None, &partitioning);
        let plain = create(&|_| None, "");
        // Expressions that are left out here are tried again one by one, and listed then.
        if savepoint::run(self.database, &[whole]).await?.is_err()
            && let Err(error) = savepoint::run(self.database, &[without_expressions]).await?
        {
            self.database.define(&plain).await?;
            if let Some(key) = partition_key {
                self.list(key, &[sql::create(&self.table, key, "")], error.cause()).await?;
            }
        }
        self.read_destination().await
    }

    async fn shape_empty_table(&mut self, definition: &TableDefinition, has_misfits: bool) -> Result<()> {
        self.relax(definition).await?;
        self.follow_partitions().await?;
        self.follow_columns(definition).await?;
        // The source's older rows need not pass one that is NOT VALID, nor one that reads the clock, the time zone or the
        // user. Each is added again after the rows, or else listed.
        let is_unchecked = |it: &&SchemaObject| {
            it.kind() == Kind::Constraint
                && it.definition.starts_with("CHECK")
                && (has_misfits || it.definition.ends_with(" NOT VALID"))
        };
        let unchecked: Vec<_> = self.source.objects.iter().filter(is_unchecked).collect();
        for check in unchecked.into_iter().filter(|check| trust::own_refusal(check).is_none()) {
            self.remove(check).await?;
        }
        Ok(())
    }
}
