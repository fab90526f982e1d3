//! Follows what belongs to one table. The stream's definitions say which columns it has.

use super::{
    reconcile::{Reconciler, SPARE, spare},
    sql::{self, id, key},
};
use crate::{
    dialect::quote,
    error::Result,
    proto::{SchemaObject, SchemaObjectKind as Kind, TableDefinition},
    replicate::postgres::{failure::refused, types},
};

const OWNER: &str = "
    SELECT relowner::regrole::text FROM pg_class WHERE oid = to_regclass($1) AND pg_get_userbyid(relowner) <> current_user";

/// Whether a table's rows still are what the source's are.
#[derive(PartialEq, Eq)]
pub enum Rows {
    Kept,
    NeedCopy(String),
}

impl<'a> Reconciler<'a> {
    /// Makes the table take any row that the source can have had between the stream's position and the description.
    pub async fn relax(&mut self, stream: &TableDefinition) -> Result<()> {
        self.follow_renames(&[Kind::Partition, Kind::Sequence]).await?;
        for gone in [Kind::Constraint, Kind::Index].into_iter().flat_map(|kind| self.gone(kind)).collect::<Vec<_>>() {
            // The primary key changes when a definition says so. An index that was rebuilt has a new number.
            let is_rebuilt =
                |it: &SchemaObject| key(it) == key(&gone) && it.definition == gone.definition && !it.unique;
            if gone.kind() == Kind::Index && !gone.unique && self.source.objects.iter().any(is_rebuilt) {
                self.record.objects.remove(&id(&gone));
            } else if !sql::is_primary_key(&gone) {
                self.remove(&gone).await?;
            }
        }
        self.follow_renames(&[Kind::Constraint, Kind::Index]).await?;
        self.relax_generated(stream).await?;
        self.add_partitions().await.map(drop)
    }

    /// A column that has ceased to be generated must take the stream's values.
    async fn relax_generated(&mut self, stream: &TableDefinition) -> Result<()> {
        let generated: Vec<_> = self.present.values().filter(|it| it.kind() == Kind::Generated).cloned().collect();
        for present in generated {
            let table = self.table.sql();
            let column = quote(&present.name);
            let sent = stream.columns.iter().find(|column| column.name == present.name);
            let recorded = self.record.objects.values().find(|recorded| key(recorded) == key(&present));
            let Some(number) = sent.map(|column| column.column_id.into()).or(recorded.map(|it| it.id)) else {
                continue;
            };
            let [wanted, wanted_column] =
                [Kind::Generated, Kind::Column].map(|kind| self.wanted.get(&(kind.into(), number)).copied());
            let statement = match (sent, wanted, wanted_column) {
                (Some(_), None, _) => format!("ALTER TABLE {table} ALTER {column} DROP EXPRESSION"),
                (None, _, None) => format!("ALTER TABLE {table} DROP COLUMN {column}"),
                (None, Some(wanted), _) if wanted.name != present.name => {
                    format!("ALTER TABLE {table} RENAME {column} TO {}", quote(&wanted.name))
                }
                _ => continue,
            };
            if self.run(&[statement]).await?.is_none() {
                let recorded = self.record.objects.remove(&(Kind::Generated.into(), number));
                if let Some((recorded, wanted)) = recorded.zip(wanted) {
                    self.remember(&SchemaObject { name: wanted.name.clone(), ..recorded });
                }
                self.read_destination().await?;
            }
        }
        Ok(())
    }

    /// Gives one that could not be made, and has not been tried with an empty table.
    async fn add_partitions(&mut self) -> Result<Option<&'a SchemaObject>> {
        let mut missing = None;
        let mut ownership = None;
        for partition in self.of_kind(Kind::Partition) {
            let parent_key = SchemaObject {
                kind: Kind::PartitionKey.into(),
                parent: partition.parent.clone(),
                ..Default::default()
            };
            let recorded = self.record.objects.get(&id(partition));
            let is_there = recorded.is_some_and(|recorded| self.present.contains_key(&key(recorded)));
            let was_tried = recorded.is_some_and(|recorded| recorded.definition == partition.definition);
            // The destination's table need not be partitioned.
            if is_there || !self.present.contains_key(&key(&parent_key)) {
                continue;
            }
            let is_predecessor = |gone: &SchemaObject| key(gone) == key(partition);
            if self.present.contains_key(&key(partition)) && !self.gone(Kind::Partition).iter().any(is_predecessor) {
                let present = self.present.get(&key(partition)).map(|it| it.definition.clone()).unwrap_or_default();
                self.remember(&SchemaObject { definition: present, ..partition.clone() });
                continue;
            }
            if ownership.is_none() {
                ownership = Some(self.owner().await?);
            }
            if !self.add_partition(partition, ownership.as_ref().and_then(Option::as_deref)).await? && !was_tried {
                missing = Some(partition);
            }
        }
        Ok(missing)
    }

    async fn add_partition(&mut self, partition: &SchemaObject, owner: Option<&str>) -> Result<bool> {
        let mut own_key = self.wanted.get(&(Kind::PartitionKey.into(), partition.id)).copied();
        if let Some(wanted) = own_key
            && !self.try_partition_key(wanted).await?
        {
            own_key = None;
        }
        let tail = own_key.map(|key| format!("PARTITION BY {}", key.definition)).unwrap_or_default();
        let script = |table: &_, object: &SchemaObject| {
            let ownership = owner.map(|owner| format!("ALTER TABLE {} OWNER TO {owner}", sql::qualified(object)));
            let create = sql::create(table, object, &tail);
            // The owner need not have the privilege to create in its schema.
            let owned = ownership.map(|ownership| vec![create.clone(), ownership]);
            owned.into_iter().chain([vec![create]]).collect::<Vec<_>>()
        };
        // The table that was attached can still be here as itself, until the stream says so.
        let is_taken = !self
            .database
            .query("SELECT WHERE to_regclass($1) IS NOT NULL", &[&sql::qualified(partition)])
            .await?
            .is_empty();
        let object = if is_taken { spare(partition) } else { partition.clone() };
        if !self.make(&object, &script(&self.table, &object)).await? {
            return Ok(false);
        }
        if let Some(own_key) = own_key {
            let own_key = SchemaObject { parent: Some(sql::as_parent(&object)), ..own_key.clone() };
            self.present.insert(key(&own_key), own_key);
        }
        Ok(true)
    }

    /// False, and lists it, if a partition key must not be used.
    pub async fn try_partition_key(&mut self, partition_key: &SchemaObject) -> Result<bool> {
        let Some(reason) = super::trust::refusal(self.database, partition_key).await? else { return Ok(true) };
        self.list(partition_key, &[sql::create(&self.table, partition_key, "")], &reason).await.map(|()| false)
    }

    /// The table's owner, unless that is apply's own role.
    async fn owner(&mut self) -> Result<Option<String>> {
        self.database
            .query(OWNER, &[&self.table.sql()])
            .await?
            .pop()
            .map(|row| row.try_get(0).map_err(refused))
            .transpose()
    }

    /// Drops the partitions that are gone or have other bounds, if they are empty, and adds those that are missing.
    pub async fn follow_partitions(&mut self) -> Result<Rows> {
        let is_moved = |recorded: &&SchemaObject| {
            recorded.kind() == Kind::Partition
                && self
                    .wanted
                    .get(&id(recorded))
                    .is_some_and(|it| (&it.definition, &it.parent) != (&recorded.definition, &recorded.parent))
        };
        let moved: Vec<_> = self.record.objects.values().filter(is_moved).cloned().collect();
        let mut has_dropped = false;
        for partition in self.gone(Kind::Partition).into_iter().chain(moved) {
            if self.present.contains_key(&key(&partition)) {
                if !self
                    .database
                    .query(&format!("SELECT FROM {} LIMIT 1", sql::qualified(&partition)), &[])
                    .await?
                    .is_empty()
                {
                    return Ok(Rows::NeedCopy(format!("partition {:?} has changed", partition.name)));
                }
                // Foreign keys refer to a partition as well as to its table.
                let detach = format!(
                    "ALTER TABLE {} DETACH PARTITION {}",
                    sql::parent(&self.table, &partition),
                    sql::qualified(&partition)
                );
                let drop = format!("DROP TABLE {} CASCADE", sql::qualified(&partition));
                if self.run(&[detach, drop.clone()]).await?.is_some() {
                    self.run(&[drop]).await?;
                }
                self.read_destination().await?;
                has_dropped = true;
            }
            self.record.objects.remove(&id(&partition));
        }
        if has_dropped {
            self.follow_renames(&[Kind::Partition]).await?;
        }
        // The default partition may have rows that belong to the new one.
        let is_final = std::mem::replace(&mut self.is_final, false);
        let missing = self.add_partitions().await?;
        self.is_final = is_final;
        Ok(missing.map_or(Rows::Kept, |partition| Rows::NeedCopy(format!("partition {:?} is new", partition.name))))
    }

    /// Gives the columns their declared types, defaults, identities and expressions. The description's columns are the stream's.
    pub async fn follow_columns(&mut self, stream: &TableDefinition) -> Result<()> {
        for gone in [Kind::Default, Kind::Identity].into_iter().flat_map(|kind| self.gone(kind)).collect::<Vec<_>>() {
            match self.wanted.get(&(Kind::Column.into(), gone.id)) {
                Some(column) => self.remove(&SchemaObject { name: column.name.clone(), ..gone }).await?,
                None => drop(self.record.objects.remove(&id(&gone))),
            }
        }
        for column in self.of_kind(Kind::Column) {
            self.follow_type(column, stream).await?;
        }
        for generated in self.of_kind(Kind::Generated) {
            self.follow_generated(generated, stream).await?;
        }
        for sequence in self.gone(Kind::Sequence) {
            // The source may only have disowned it. If it is gone, it goes with its column.
            self.record.objects.remove(&id(&sequence));
        }
        for sequence in self.of_kind(Kind::Sequence) {
            if !self.is_current(sequence) {
                let owner = self.owner().await?;
                let owner = owner.map(|owner| format!("ALTER SEQUENCE {} OWNER TO {owner}", sql::qualified(sequence)));
                let ownership: Vec<_> = owner.into_iter().chain([sql::own_sequence(&self.table, sequence)]).collect();
                self.follow_sequence(sequence, &ownership).await?;
            }
        }
        for object in
            [Kind::Default, Kind::Identity].into_iter().flat_map(|kind| self.of_kind(kind)).collect::<Vec<_>>()
        {
            if !self.is_current(object) {
                self.replace(object).await?;
            }
        }
        Ok(())
    }

    /// A definition gives a new column its base type, or `text`. A type that the user chose instead stays.
    async fn follow_type(&mut self, column: &SchemaObject, stream: &TableDefinition) -> Result<()> {
        let Some(present) = self.present.get(&key(column)).filter(|it| it.definition != column.definition) else {
            return Ok(());
        };
        let Some(sent) = stream.columns.iter().find(|sent| sent.name == column.name) else { return Ok(()) };
        let was_declared = self.record.objects.get(&id(column)).is_some_and(|it| it.definition == present.definition);
        let has_same_base = was_declared || present.definition.split(" COLLATE ").next() == Some(&sent.type_name);
        if !(has_same_base || present.definition == types::general(sent) || present.definition.contains(SPARE)) {
            return Ok(());
        }
        let name = quote(&column.name);
        let base = column.definition.split(" COLLATE ").next().unwrap_or_default();
        let drop_default = format!("ALTER TABLE {} ALTER {name} DROP DEFAULT", self.table.sql());
        // Through the output function, since a cast could be a user's.
        let using = format!("USING (CASE num_nulls({name}) WHEN 0 THEN concat({name}) END)::{base}");
        let mut scripts = vec![vec![drop_default, sql::create(&self.table, column, &using)]];
        if present.definition.split(" COLLATE ").next() == Some(&sent.type_name) {
            scripts.insert(0, vec![sql::create(&self.table, column, "")]);
        }
        if self.make(column, &scripts).await? { self.read_destination().await } else { Ok(()) }
    }

    async fn follow_generated(&mut self, generated: &SchemaObject, stream: &TableDefinition) -> Result<()> {
        let Some(column) = self.wanted.get(&(Kind::Column.into(), generated.id)).copied() else { return Ok(()) };
        let present_column = self.present.get(&key(column));
        let is_current =
            self.is_current(generated) && present_column.is_some_and(|it| it.definition == column.definition);
        if is_current || !self.is_due(generated) {
            return Ok(());
        }
        let table = self.table.sql();
        let name = quote(&column.name);
        let removal = present_column.map(|_| format!("ALTER TABLE {table} DROP COLUMN {name}"));
        let type_name = format!("{}{}", column.definition, if column.not_null { " NOT NULL" } else { "" });
        let add = sql::create(&self.table, generated, &type_name);
        // Before PostgreSQL 18, every generated column is stored.
        let stored = add.strip_suffix("VIRTUAL").map(|start| format!("{start}STORED"));
        let scripts: Vec<Vec<_>> =
            [add].into_iter().chain(stored).map(|add| removal.iter().cloned().chain([add]).collect()).collect();
        let had_expression = self.present.contains_key(&key(generated));
        if !self.make(&with_needs(generated, column), &scripts).await? && had_expression {
            // The old expression would give wrong values.
            let is_sent = stream.columns.iter().any(|sent| sent.name == column.name);
            let change = if is_sent { format!("ALTER {name} DROP EXPRESSION") } else { format!("DROP COLUMN {name}") };
            self.run(&[format!("ALTER TABLE {table} {change}")]).await?;
        }
        self.read_destination().await
    }

    /// Adds the indexes and constraints that are due, but for foreign keys. False if one could not be made.
    pub async fn add_indexes(&mut self) -> Result<bool> {
        let mut is_whole = true;
        for object in
            [Kind::Constraint, Kind::Index].into_iter().flat_map(|kind| self.of_kind(kind)).collect::<Vec<_>>()
        {
            if self.is_current(object) {
                self.remember(object);
            } else if sql::is_primary_key(object) && self.is_due(object) {
                is_whole &= self.follow_primary_key(object).await?;
            } else if !sql::is_foreign_key(object) && self.is_due(object) {
                // One that came with the destination may only be printed differently.
                let is_adopted = self.present.contains_key(&key(object)) && super::trust::own_refusal(object).is_some();
                match is_adopted && !self.record.objects.contains_key(&id(object)) {
                    true => self.remember(object),
                    false => is_whole &= self.replace(object).await?,
                }
            }
        }
        if self.is_final {
            let taken = |gone: &SchemaObject| {
                self.source.objects.iter().any(|it| sql::is_primary_key(it) && it.parent == gone.parent)
            };
            let keys: Vec<_> = self.gone(Kind::Constraint).into_iter().filter(|gone| !taken(gone)).collect();
            for gone in keys {
                self.remove(&gone).await?;
            }
        }
        Ok(is_whole)
    }

    /// The table may have one already, under the name that PostgreSQL chose.
    async fn follow_primary_key(&mut self, wanted: &SchemaObject) -> Result<bool> {
        let present = self.present.values().find(|it| sql::is_primary_key(it) && it.parent == wanted.parent).cloned();
        let script = match &present {
            Some(present) if present.definition == wanted.definition => sql::rename(&self.table, present, wanted),
            _ => present
                .iter()
                .filter_map(|it| sql::remove(&self.table, it))
                .chain([sql::create(&self.table, wanted, "")])
                .collect(),
        };
        self.make(wanted, &[script]).await
    }

    /// `referenced` is the destination's name for the table that it refers to.
    pub async fn add_foreign_key(&mut self, foreign_key: &SchemaObject, referenced: &str) -> Result<()> {
        if self.replace(&sql::referring_to(foreign_key, referenced)).await? {
            self.remember(foreign_key);
        }
        Ok(())
    }

    /// Records the description as followed, as far as that was possible.
    pub fn remember_all(&mut self) {
        let record = std::mem::take(&mut self.record.objects);
        for object in &self.source.objects {
            // A partition keeps a spare name until its own is free.
            let spare = record
                .get(&id(object))
                .filter(|recorded| recorded.name.contains(SPARE) && recorded.name != object.name);
            self.remember(spare.unwrap_or(object));
        }
    }
}

/// A generated column's expression, which also needs what its column does.
pub fn with_needs(generated: &SchemaObject, column: &SchemaObject) -> SchemaObject {
    let mut both = generated.clone();
    both.needed_types.extend_from_slice(&column.needed_types);
    both.needed_collations.extend_from_slice(&column.needed_collations);
    both.needed_extensions.extend_from_slice(&column.needed_extensions);
    both
}
