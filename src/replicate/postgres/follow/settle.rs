//! When a description is asked for, and when each of its two steps is taken.

use std::{
    collections::{HashMap, HashSet},
    rc::Rc,
    time::{Duration, Instant},
};

use super::{
    description::{Description, describe},
    journal::Record,
    reconcile::Reconciler,
    sql::{self, id},
    table::Rows,
};
use crate::{
    dialect::schema_objects::SHARED,
    error::{Class, Result},
    lcr::Scn,
    proto::{SchemaObjectKind as Kind, TableDefinition},
    replicate::{
        StreamName,
        postgres::{applier::Applier, names::TableName, state::Phase},
        stream_name,
    },
};

const PAUSE_FOR_LOCK: Duration = Duration::from_secs(1);
/// A source that is out of reach takes long to say so, and the queue is to be applied meanwhile.
const PAUSE_FOR_OUTAGE: Duration = Duration::from_secs(30);

const CHECKS_FOREIGN_KEYS: &str = "SELECT WHERE current_setting('session_replication_role') <> 'replica'";

/// What the stored state says of a table.
struct Known {
    name: StreamName,
    is_following: bool,
    /// It holds the commits up to here, wherever the stream is.
    loaded_scn: Scn,
}

type Tables = HashMap<u64, Known>;

impl Applier<'_> {
    pub(in super::super) async fn relax_marked(&mut self) -> Result<()> {
        // A table's description can mark those that inherit from it.
        while !self.follower.marked.is_empty() {
            let marked = std::mem::take(&mut self.follower.marked);
            self.relax_tables(marked).await?;
        }
        Ok(())
    }

    async fn relax_tables(&mut self, marked: HashSet<u64>) -> Result<()> {
        self.write_pending().await?;
        let tables = self.known_tables(|object_id| marked.contains(&object_id));
        self.describe_missing(marked.iter().copied(), &tables).await?;
        if marked.contains(&SHARED) {
            self.journal().set_settled(&mut self.database, SHARED, false).await?;
            self.follower.relaxed.insert(SHARED);
        }
        for (object_id, table) in tables.iter().filter(|(_, table)| table.is_following) {
            let record = self.journal().read(&mut self.database, *object_id).await?.unwrap_or_default();
            let Some(description) = self.follower.descriptions.get(object_id).cloned() else {
                // At the start, nothing says that a settled table has changed.
                if self.follower.has_started || !record.is_settled {
                    self.go_blind(*object_id, &record).await?;
                }
                continue;
            };
            let is_same = record.objects.len() == description.objects.len()
                && description.objects.iter().all(|object| record.objects.get(&id(object)) == Some(object));
            if description.is_gone() || (record.is_settled && is_same) {
                continue;
            }
            self.follower.relaxed.insert(*object_id);
            let earlier = self.follower.relaxed_by.insert(*object_id, description.clone());
            if !record.is_settled && earlier.is_some_and(|earlier| Rc::ptr_eq(&earlier, &description)) {
                continue;
            }
            let stream = self.definition(&table.name);
            let mut reconciler = self.reconciler(TableName::of(&stream), &description, record).await?;
            reconciler.relax(&stream).await?;
            let has_changed = reconciler.finish(false).await?;
            self.note_change(&table.name, has_changed);
        }
        Ok(())
    }

    /// A unique key that the source has dropped would pass for a conflict, and an expression would hide values.
    async fn go_blind(&mut self, object_id: u64, record: &Record) -> Result<()> {
        if record.objects.values().any(|object| sql::is_unique(object) || object.kind() == Kind::Generated) {
            self.follower.blind.insert(object_id);
        }
        self.journal().set_settled(&mut self.database, object_id, false).await
    }

    /// Takes the unsettled tables as far as the stream's position allows. It is between the source's transactions.
    pub(in super::super) async fn tighten(&mut self) -> Result<()> {
        self.relax_marked().await?;
        self.follower.retry_time.take_if(|time| *time <= Instant::now());
        self.follower.has_news = false;
        self.follower.awaited_scn = None;
        let journal = self.journal();
        let unsettled = journal.unsettled(&mut self.database).await?;
        let tables = self.known_tables(|_| true);
        let is_followed = |id: &u64| *id == SHARED || tables.get(id).is_some_and(|table| table.is_following);
        if unsettled.contains(&SHARED) {
            // A copy, or a later description of some tables, may have changed them since.
            let scn = journal.read(&mut self.database, SHARED).await?.unwrap_or_default().scn;
            self.follower.descriptions.retain(|id, it| *id != SHARED || it.overview.begin_scn >= scn);
        }
        let described = self.describe_missing(unsettled.iter().copied().filter(is_followed), &tables).await?;
        let relaxed = std::mem::take(&mut self.follower.relaxed);

        let mut waiting = HashSet::new();
        let mut due = Vec::new();
        for object_id in unsettled {
            let description = self.follower.descriptions.get(&object_id).filter(|_| is_followed(&object_id)).cloned();
            let table = tables.get(&object_id);
            match description {
                None if object_id != SHARED && table.is_none() => journal.forget(&mut self.database, object_id).await?,
                None => drop(waiting.insert(object_id)),
                Some(description) => {
                    let scn = description.overview.end_scn.max(table.map_or(0, |table| table.loaded_scn));
                    // A table that awaits its copy may still use a type that is to be dropped.
                    let is_held_up =
                        object_id == SHARED && self.state.tables().values().any(|table| table.phase == Phase::Stale);
                    let is_final = self.has_reached(scn) && !is_held_up;
                    if !is_final {
                        waiting.insert(object_id);
                    }
                    let can_begin = match table {
                        Some(table) => description.matches(&self.definition(&table.name)),
                        None => description.objects.iter().any(|object| object.kind() == Kind::DomainClause),
                    };
                    if is_final || (relaxed.contains(&object_id) && can_begin) || described.contains(&object_id) {
                        due.push((table, description, is_final));
                    }
                }
            }
        }
        // A foreign key needs the other table's unique key, and a type is dropped after its last column.
        let mut referring = Vec::new();
        for (table, description, is_final) in &due {
            if let Some(table) = table
                && self.tighten_table(table, description, *is_final).await?
            {
                referring.push((table, description, *is_final));
            }
        }
        let mut unfinished = HashSet::new();
        for (table, description, is_final) in referring {
            if !self.add_foreign_keys(table, description, is_final, &tables, &waiting).await? {
                unfinished.insert(description.definition.object_id);
            }
        }
        if let Some((_, description, is_final)) = due.iter().find(|(table, ..)| table.is_none()) {
            self.tighten_shared(description, *is_final).await?;
        }
        // A cascade may have unsettled others.
        let unsettled = journal.unsettled(&mut self.database).await?;
        let is_new = |id: &u64| !waiting.contains(id) && !unfinished.contains(id);
        self.follower.has_news = unsettled.iter().any(is_new);
        if unsettled.is_empty() {
            self.follower.statements.clear();
        }
        self.note_future_scn();
        Ok(())
    }

    /// Only `--instantiation-scn` can name an SCN that is above every description and copy.
    fn note_future_scn(&mut self) {
        let described = self.follower.descriptions.values().map(|description| description.overview.end_scn);
        let copied = self.state.tables().values().map(|table| table.copy_scn);
        let source_scn = described.chain(copied).max().unwrap_or_default();
        let Some(scn) = self.follower.awaited_scn.filter(|scn| *scn > source_scn) else { return };
        if self.follower.future_scn.replace(scn) != Some(scn) {
            tracing::warn!(
                "--instantiation-scn {scn} is above the source's SCN, {source_scn}. Until the source gets there, the \
                 changes of its tables are skipped and their schema is not completed. If it is wrong, give the right \
                 one, or --start-over if changes have been skipped"
            );
        }
    }

    /// True if it has foreign keys to add.
    async fn tighten_table(&mut self, table: &Known, description: &Description, is_final: bool) -> Result<bool> {
        let journal = self.journal();
        let object_id = description.definition.object_id;
        if description.is_gone() {
            return journal.set_settled(&mut self.database, object_id, true).await.map(|()| false);
        }
        let stream = self.definition(&table.name);
        let record = journal.read(&mut self.database, object_id).await?.unwrap_or_default();
        let mut reconciler = self.reconciler(TableName::of(&stream), description, record).await?;
        reconciler.relax(&stream).await?;
        reconciler.is_final = is_final;
        let rows = if is_final { reconciler.follow_partitions().await? } else { Rows::Kept };
        let mut lacks_foreign_keys = false;
        // Otherwise the stream has more DDL to come, or the rules have left some out.
        if description.matches(&stream) && rows == Rows::Kept {
            reconciler.follow_columns(&stream).await?;
            reconciler.add_indexes().await?;
            lacks_foreign_keys =
                description.objects.iter().any(|it| sql::is_foreign_key(it) && !reconciler.is_current(it));
            if is_final && !lacks_foreign_keys {
                reconciler.remember_all();
            }
        }
        let has_changed = reconciler.finish(is_final && !lacks_foreign_keys).await?;
        self.note_change(&table.name, has_changed);
        if let Rows::NeedCopy(cause) = rows
            && !self.copy_again(&table.name, &cause)
        {
            let statement = format!("the partitions of {}", TableName::of(&stream));
            journal.list(&mut self.database, &statement, &format!("{cause}, and that takes --recopy")).await?;
        }
        Ok(lacks_foreign_keys)
    }

    /// Both tables must be at the stream's position. `waiting` are the tables that may yet get a unique key.
    /// False if the table is still unsettled.
    async fn add_foreign_keys(
        &mut self,
        table: &Known,
        description: &Description,
        is_final: bool,
        tables: &Tables,
        waiting: &HashSet<u64>,
    ) -> Result<bool> {
        let is_checked = !self.database.query(CHECKS_FOREIGN_KEYS, &[]).await?.is_empty();
        let mut is_settled = is_final;
        let mut foreign_keys = Vec::new();
        for foreign_key in description.objects.iter().filter(|object| sql::is_foreign_key(object)) {
            let referenced = tables.get(&foreign_key.referenced_object_id);
            let is_level =
                referenced.is_none_or(|it| it.is_following && self.has_reached(it.loaded_scn.max(table.loaded_scn)));
            let is_last_try = is_final && is_level && !waiting.contains(&foreign_key.referenced_object_id);
            is_settled &= is_last_try;
            if is_level {
                let referenced = referenced.map(|it| TableName::of(&self.definition(&it.name)).sql());
                foreign_keys.push((foreign_key, referenced, is_last_try));
            }
        }
        let record =
            self.journal().read(&mut self.database, description.definition.object_id).await?.unwrap_or_default();
        let name = TableName::of(&self.definition(&table.name));
        let mut reconciler = self.reconciler(name.clone(), description, record).await?;
        let mut referenced_tables = Vec::new();
        for (foreign_key, referenced, is_last_try) in foreign_keys {
            reconciler.is_final = is_last_try;
            if reconciler.is_current(foreign_key) || !reconciler.is_due(foreign_key) {
                continue;
            }
            let reason = match referenced {
                Some(referenced) if !is_checked => {
                    reconciler.add_foreign_key(foreign_key, &referenced).await?;
                    referenced_tables.extend(tables.get(&foreign_key.referenced_object_id));
                    continue;
                }
                Some(_) => "apply may not set session_replication_role, and so would repeat its cascades",
                None => "it refers to a table that is not replicated",
            };
            if is_last_try {
                reconciler.list(foreign_key, &[sql::create(&name, foreign_key, "")], reason).await?;
            }
        }
        if is_settled {
            reconciler.remember_all();
        }
        reconciler.finish(is_settled).await?;
        for table in referenced_tables.into_iter().chain([table]) {
            self.note_change(&table.name, true);
        }
        Ok(is_settled)
    }

    async fn tighten_shared(&mut self, description: &Description, is_final: bool) -> Result<()> {
        let objects = self.follower.descriptions.values().flat_map(|description| &description.objects);
        let owned = objects.filter(|object| !object.owning_column.is_empty()).map(|sequence| sequence.id).collect();
        let record = self.journal().read(&mut self.database, SHARED).await?.unwrap_or_default();
        let mut reconciler = self.reconciler(TableName::default(), description, record).await?;
        reconciler.is_final = is_final;
        reconciler.tighten_shared(&owned).await?;
        reconciler.finish(is_final).await.map(drop)
    }

    /// Makes the types and so on that a description's tables use.
    pub(super) async fn relax_shared(&mut self, description: &Description) -> Result<()> {
        if description.objects.is_empty() {
            return Ok(());
        }
        let record = self.journal().read(&mut self.database, SHARED).await?.unwrap_or_default();
        let before = record.objects.clone();
        let is_settled = record.is_settled;
        let mut reconciler = self.reconciler(TableName::default(), description, record).await?;
        reconciler.relax_shared().await?;
        if (reconciler.has_changed || reconciler.record.objects != before) && reconciler.finish(is_settled).await? {
            // A type may have another name.
            self.state.forget_targets();
        }
        Ok(())
    }

    /// Asks for those that it lacks, and gives the ones that it got.
    async fn describe_missing(
        &mut self,
        object_ids: impl Iterator<Item = u64>,
        tables: &Tables,
    ) -> Result<HashSet<u64>> {
        let descriptions = &mut self.follower.descriptions;
        let is_usable = |id: &u64| {
            let loaded_scn = tables.get(id).map_or(0, |table| table.loaded_scn);
            descriptions.get(id).is_some_and(|it| it.overview.begin_scn >= loaded_scn)
        };
        let mut missing: HashSet<_> = object_ids.filter(|id| !is_usable(id)).collect();
        descriptions.retain(|id, _| !missing.contains(id));
        let is_source_away = self.follower.retry_time.is_some_and(|time| time > Instant::now() + PAUSE_FOR_LOCK);
        if missing.is_empty() || is_source_away {
            return Ok(HashSet::new());
        }
        let request = if missing.contains(&SHARED) { Vec::new() } else { missing.iter().copied().collect() };
        let mut answer = match describe(&self.options.stream, request).await {
            Err(error) if error.class() == Class::Unavailable => {
                tracing::warn!("the schema is not followed for now: {error}");
                self.follower.retry_time = Some(Instant::now() + PAUSE_FOR_OUTAGE);
                return Ok(HashSet::new());
            }
            answer => answer?,
        };
        self.relax_shared(&answer.shared).await?;
        let overview = answer.shared.overview.clone();
        if !missing.contains(&SHARED) {
            // What comes unasked inherits from what was asked for, and so has had its DDL.
            let heirs = answer.tables.keys().chain(&overview.locked_object_ids).filter(|id| !missing.contains(id));
            for heir in heirs {
                self.follower.descriptions.remove(heir);
                self.follower.marked.insert(*heir);
            }
        }
        for locked in &overview.locked_object_ids {
            if missing.remove(locked) {
                self.follower.retry_time = Some(Instant::now() + PAUSE_FOR_LOCK);
            }
        }
        answer.tables.insert(SHARED, answer.shared);
        for object_id in &missing {
            let gone = || Rc::new(Description::gone(overview.clone(), *object_id));
            self.follower.descriptions.insert(*object_id, answer.tables.remove(object_id).unwrap_or_else(gone));
            self.follower.blind.remove(object_id);
        }
        // Without a first copy, the stream is about to name them one by one.
        if self.state.tables().is_empty() {
            self.follower.descriptions.extend(answer.tables);
        }
        Ok(missing)
    }

    pub(super) async fn reconciler<'r>(
        &'r mut self,
        table: TableName,
        description: &'r Description,
        record: Record,
    ) -> Result<Reconciler<'r>> {
        let journal = self.journal();
        Reconciler::new(&mut self.database, journal, &self.follower.statements, table, description, record).await
    }

    /// If not, the stream is watched for it.
    fn has_reached(&mut self, scn: Scn) -> bool {
        let follower = &mut self.follower;
        if scn > follower.reached_scn {
            follower.awaited_scn = Some(follower.awaited_scn.map_or(scn, |awaited| awaited.min(scn)));
        }
        scn <= follower.reached_scn
    }

    fn known_tables(&self, is_wanted: impl Fn(u64) -> bool) -> Tables {
        let tables = self.state.tables().values().filter(|table| table.definition.object_id != SHARED);
        let known = tables.filter(|table| is_wanted(table.definition.object_id)).map(|table| {
            let instantiation_scn = self.state.instantiation_scn(|| TableName::of(&table.definition));
            let known = Known {
                name: stream_name(&table.definition),
                is_following: table.phase == Phase::Following,
                loaded_scn: table.copy_scn.max(instantiation_scn.unwrap_or_default()),
            };
            (table.definition.object_id, known)
        });
        known.collect()
    }

    fn definition(&self, name: &StreamName) -> TableDefinition {
        self.state.tables().get(name).map(|table| table.definition.clone()).unwrap_or_default()
    }

    /// Its indexes decide how its rows are written.
    fn note_change(&mut self, name: &StreamName, has_changed: bool) {
        if has_changed {
            self.ran_ddl = true;
            self.state.forget_target(name);
        }
    }
}
