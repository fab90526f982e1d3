//! Loads copies. A table becomes [`Phase::Following`] in the transaction that makes it whole, and never before.
//!
//! A table is replaced in one transaction. One that is created or loaded in ranges takes several, and is
//! [`Phase::Stale`] from the first, so that whoever comes after a fault empties it and begins again.

mod binary;
mod foreign_keys;
mod partial;
mod rows;
pub mod workers;

use std::{collections::HashMap, rc::Rc};

use self::{foreign_keys::ForeignKeys, rows::Loading};
use super::{
    applier::{Applier, names_only},
    follow::describe,
    names::TableName,
    schema,
    state::{Phase, State, Table},
    target::{Batching, Target},
};
use crate::{
    error::{Error, Reason, Result},
    lcr::Scn,
    proto::{BinaryCopy, CopyCompletion, CopyPlan, Lcr, PlannedTable, RowLcr, TableDefinition, lcr::Kind},
    replicate::{
        StreamName,
        copy::{Loader, Portion, planned_name},
        destination::{Destination, FirstCopy},
        failure::{broken_stream, stop},
        row::EncodedRow,
        stream_name,
    },
};

/// A smaller table keeps its indexes while it is loaded, and would not repay the look at its types for a binary copy.
const LARGE_TABLE_BYTES: u64 = 1 << 20;

/// The copy that is arriving.
#[derive(Default)]
pub struct Copy {
    portion: Portion,
    loading: Option<Loading>,
    loaded: HashMap<TableName, (TableDefinition, Rc<Target>)>,
    foreign_keys: Option<ForeignKeys>,
}

impl Loader for Applier<'_> {
    /// Looks at every table first, since the remedies for one that has rows are flags of a first run.
    async fn await_first_copy(&mut self, plan: &CopyPlan) -> Result<bool> {
        let starts_over = self.options.stream.start_over;
        let mut definitions = HashMap::new();
        let mut existing = HashMap::new();
        for definition in plan.tables.iter().map(|table| self.planned_definition(table)).collect::<Vec<_>>() {
            let name = stream_name(&definition);
            if definition.object_id == 0 || definitions.contains_key(&name) {
                return Err(shared_name().at(copying(&definition)));
            }
            if let Some(target) = Target::read(&mut self.database, &definition).await? {
                if !starts_over && !target.is_empty(&mut self.database).await? {
                    return Err(has_rows(&target, true).at(copying(&definition)));
                }
                existing.insert(definition.object_id, target.oid);
            }
            definitions.insert(name, definition);
        }
        self.copy.foreign_keys = ForeignKeys::find(&mut self.database, existing.values().copied().collect()).await?;
        if self.copy.foreign_keys.is_some() {
            tracing::warn!("the destination checks foreign keys, so the copy is one transaction and cannot be resumed");
            return Ok(false);
        }
        if !existing.is_empty() {
            // Their columns may be renamed or dropped before their turn comes, which can be in a later run.
            let described = describe(&self.options.stream, existing.into_keys().collect()).await?;
            for definition in definitions.values_mut() {
                if let Some(description) = described.tables.get(&definition.object_id) {
                    definition.columns.clone_from(&description.definition.columns);
                    definition.primary_key.clone_from(&description.definition.primary_key);
                }
            }
        }
        let phase = if starts_over { Phase::Stale } else { Phase::Uncopied };
        definitions.into_values().for_each(|definition| self.state.put(Table::new(definition, phase)));
        Ok(true)
    }

    async fn begin_copy(&mut self) -> Result<()> {
        partial::prepare(&mut self.database).await?;
        let Some(foreign_keys) = &mut self.copy.foreign_keys else { return Ok(()) };
        foreign_keys.set_aside(&mut self.database).await
    }

    async fn open_worker(&mut self) -> Result<Option<Self>> {
        let mut database = workers::open(&mut self.database, self.options).await?;
        let mut state = State::load(&mut database, &self.options.stream, false).await?;
        state.is_worker = true;
        let mut worker = Self::with(self.options, database, state).await?;
        // It looks its first table up before any definition has told it of the source.
        worker.source = self.source;
        Ok(Some(worker))
    }

    async fn rejoin(&mut self) -> Result<()> {
        self.database.forget_prepared();
        self.state = State::load(&mut self.database, &self.options.stream, false).await?;
        Ok(())
    }

    /// Not if readers would lose sight of the rows that it has, or if triggers would fire in several sessions.
    async fn can_split(&mut self, table: &PlannedTable) -> Result<bool> {
        let definition = self.planned_definition(table);
        if self.is_another_table(&definition) {
            return Ok(false);
        }
        let Some(target) = self.find_table(&definition).await? else { return Ok(true) };
        let database = &mut self.database;
        Ok(target.batching != Batching::Never
            && (partial::is_partial(database, &target).await? || target.is_empty(database).await?))
    }

    async fn binary_copy(&mut self, table: &PlannedTable) -> Result<Option<BinaryCopy>> {
        if table.estimated_bytes < LARGE_TABLE_BYTES {
            return Ok(None);
        }
        self.ask_for_binary(&self.planned_definition(table)).await
    }

    fn expect(&mut self, portion: Portion) {
        self.copy.portion = portion;
        self.copy.loaded.clear();
    }

    async fn load(&mut self, lcr: Lcr) -> Result<()> {
        match lcr.kind {
            Some(Kind::Row(row)) => self.load_decoded(row).await?,
            Some(Kind::Table(definition)) => {
                self.end_table().await?;
                self.source.learn_from_definition(&definition);
                let place = copying(&definition);
                self.copy.loading =
                    self.begin_table(definition, lcr.commit_scn).await.map_err(|error| error.at(place))?;
            }
            Some(Kind::Notice(notice)) => tracing::warn!("{}", notice.message),
            _ => return Err(broken_stream("a copy holds an LCR that is neither a table nor a row")),
        }
        Ok(())
    }

    async fn load_row(&mut self, row: &EncodedRow<'_>) -> Result<()> {
        let Some(table) = &mut self.copy.loading else { return Ok(()) };
        if !table.add_encoded(row, self.options.substitutes) {
            Box::pin(self.load_decoded(row.decode()?.1)).await?;
        }
        let Some(table) = self.copy.loading.as_mut().filter(|table| table.is_full()) else { return Ok(()) };
        table.send(&self.database.watch).await.map_err(|error| error.at(copying(&table.definition)))
    }

    async fn load_binary(&mut self, data: Vec<u8>) -> Result<()> {
        let Some(mut table) = self.copy.loading.take() else { return Ok(()) };
        table.add_binary(self, data).await.map_err(|error| error.at(copying(&table.definition)))?;
        self.copy.loading = Some(table);
        Ok(())
    }

    async fn end_range(&mut self) -> Result<()> {
        self.end_table().await?;
        self.database.commit().await
    }

    async fn end_copy(&mut self, completion: &CopyCompletion) -> Result<()> {
        self.end_table().await?;
        let scns = completion.instantiations.iter().map(|it| ((&it.object_owner, &it.object_name), it.scn));
        let scns: std::collections::HashMap<_, _> = scns.collect();
        for (definition, target) in std::mem::take(&mut self.copy.loaded).into_values() {
            self.build_indexes(&definition, &target).await.map_err(|error| error.at(copying(&definition)))?;
            let copy_scn = scns.get(&(&definition.object_owner, &definition.object_name)).unwrap_or(&completion.scn);
            self.state.put(Table { copy_scn: *copy_scn, ..Table::new(definition, Phase::Following) });
        }
        let Some(foreign_keys) = self.copy.foreign_keys.take() else { return Ok(()) };
        foreign_keys.restore(&mut self.database).await
    }
}

impl Applier<'_> {
    /// Whether the destination has an empty table for one that awaits its first copy, as `pg_dump` leaves it.
    async fn has_placeholder(&mut self, definition: &TableDefinition) -> Result<bool> {
        let Some(target) = self.find_table(definition).await? else { return Ok(false) };
        target.is_empty(&mut self.database).await
    }

    /// Follows a rename that has come before a table's turn to be copied.
    pub(super) async fn rename_uncopied(&mut self, old: &TableDefinition, new: &TableDefinition) -> Result<()> {
        if self.has_placeholder(old).await? && self.find_table(new).await?.is_none() {
            self.ran_ddl = true;
            self.rename_table(old, new).await?;
        }
        Ok(())
    }

    /// Likewise a drop, so that the name is free for another table.
    pub(super) async fn drop_uncopied(&mut self, name: &StreamName) -> Result<()> {
        let definition = self.names_only(name).await?;
        if self.has_placeholder(&definition).await? {
            self.ran_ddl = true;
            let name = self.name_of(&definition);
            schema::drop(&mut self.database, &name).await?;
        }
        Ok(())
    }

    fn planned_definition(&self, table: &PlannedTable) -> TableDefinition {
        TableDefinition { object_id: table.object_id, ..names_only(&planned_name(table), self.source.dialects()[0]) }
    }

    /// Whether the name has passed to another table since the stream's position. The stream will tell of both.
    fn is_another_table(&self, definition: &TableDefinition) -> bool {
        let known = self.state.tables().get(&stream_name(definition));
        known.is_some_and(|table| ![0, definition.object_id].contains(&table.definition.object_id))
    }

    /// `None` if its rows are not wanted.
    async fn begin_table(&mut self, definition: TableDefinition, scn: Scn) -> Result<Option<Loading>> {
        let name = self.claim_name(&definition);
        if self.copy.loaded.contains_key(&name) {
            return Err(shared_name());
        } else if self.is_another_table(&definition) {
            return Ok(None);
        }
        let portion = self.copy.portion;
        if portion != Portion::LaterRange {
            if self.follows_schema() {
                Box::pin(self.describe_for_copy(&definition, scn, portion != Portion::Tables)).await?;
            }
            let is_created = Box::pin(self.make_ready(&definition)).await?;
            // A creation is not left open, since other jobs wait for their turn.
            if portion == Portion::FirstRange || (is_created && portion != Portion::Tables) {
                self.state.put(Table::new(definition.clone(), Phase::Stale));
                self.commit(&self.checkpoint().unwrap_or_default().position).await?;
            }
        }
        let target = Target::require(&mut self.database, &definition).await?;
        Ok(Some(Loading::new(definition, target)))
    }

    /// Leaves the table empty, with the definition's columns. True if it had to be created.
    async fn make_ready(&mut self, definition: &TableDefinition) -> Result<bool> {
        let target = self.find_table(definition).await?;
        let Self { database, state, options, copy, .. } = self;
        let Some(target) = target else {
            if copy.portion != Portion::Tables {
                partial::take_turn(database).await?;
            }
            self.create_for_copy(definition).await?;
            let database = &mut self.database;
            let target = Target::require(database, definition).await?;
            return partial::begin(database, &target, true).await.map(|()| true);
        };
        let is_first = state.first_copy == FirstCopy::Due;
        let known = state.tables().get(&stream_name(definition));
        let is_empty = target.is_empty(database).await?;
        if (is_first && options.stream.start_over) || known.is_some_and(|table| table.phase == Phase::Stale) {
            if target.is_referenced && !is_empty {
                foreign_keys::refuse_cascade(database, &target).await?;
            }
            schema::truncate(database, &target).await?;
        } else if !is_empty {
            return Err(has_rows(&target, is_first));
        }
        let old = known.map(|table| table.definition.clone()).unwrap_or_default();
        if old != *definition {
            // So that they follow what becomes of their columns.
            partial::restore_indexes(database, &target).await?;
        }
        self.alter_for_copy(&old, definition).await?;
        let Self { database, copy, .. } = self;
        let target = Target::require(database, definition).await?;
        let is_worth_it = match copy.portion {
            // Dropping an index would shut out the readers of rows that were only deleted.
            Portion::Table(bytes) => bytes >= LARGE_TABLE_BYTES && (is_empty || !target.is_referenced),
            portion => portion == Portion::FirstRange,
        };
        if is_worth_it {
            partial::begin(database, &target, false).await?;
            // A trigger may rely on them.
            if target.batching != Batching::Never {
                partial::set_indexes_aside(database, &target).await?;
            }
        }
        Ok(false)
    }

    async fn load_decoded(&mut self, row: RowLcr) -> Result<()> {
        let Some(mut table) = self.copy.loading.take() else { return Ok(()) };
        table.add(self, row).await.map_err(|error| error.at(copying(&table.definition)))?;
        self.copy.loading = Some(table);
        Ok(())
    }

    async fn end_table(&mut self) -> Result<()> {
        let Some(mut table) = self.copy.loading.take() else { return Ok(()) };
        table.finish(self).await.map_err(|error| error.at(copying(&table.definition)))?;
        self.copy.loaded.insert(table.target.name.clone(), (table.definition, table.target));
        Ok(())
    }

    async fn build_indexes(&mut self, definition: &TableDefinition, target: &Target) -> Result<()> {
        let lacks_keys = partial::end(&mut self.database, target).await?;
        if self.follows_schema() {
            return Box::pin(self.complete_copy(definition)).await;
        }
        if lacks_keys { schema::add_keys(&mut self.database, definition).await } else { Ok(()) }
    }
}

fn copying(definition: &TableDefinition) -> String {
    format!("cannot copy {}", TableName::of(definition))
}

fn has_rows(target: &Target, is_first: bool) -> Error {
    let remedy = match is_first {
        true => {
            "Empty it; or replace the rows of every table with --start-over; or, if the destination already equals \
                 the source, give --no-copy"
                .to_owned()
        }
        false => format!("Empty it, or replace its rows with --recopy {}", target.name),
    };
    stop(Reason::TableNotEmpty, "the destination's table already has rows").remedy(remedy)
}

fn shared_name() -> Error {
    stop(Reason::TableReplaced, "several tables of the source have this name in the destination")
        .remedy("Rename all but one with a transformation")
}
