//! What table definitions, and notices of DDL, do to the destination's tables and to the stored state.

use super::{
    applier::Applier,
    names::TableName,
    renames::Renamed,
    schema,
    state::{Phase, Table},
    target::Target,
};
use crate::{
    error::{Reason, Result},
    lcr::DEFERRED_TAG,
    proto::{Lcr, NoticeKind, TableDefinition},
    replicate::{StreamName, destination::Verdict, dispatch::is_covered, failure::stop, stream_name},
};

impl Applier<'_> {
    pub(super) async fn follow_notice(&mut self, name: StreamName, kind: NoticeKind, verdict: Verdict) -> Result<()> {
        let table = self.state.tables().get(&name);
        let is_uncopied = table.is_some_and(|table| table.phase == Phase::Uncopied);
        let copies = self.state.copy_scn.is_some();
        match (kind, verdict) {
            (_, Verdict::Skipped | Verdict::Ignored) => {}
            (NoticeKind::TableDropped, _) if is_uncopied => {
                if verdict == Verdict::Due {
                    self.drop_uncopied(&name).await?;
                }
                self.state.remove(&name);
            }
            // A table that we copied existed at the copy's SCN, so the dropped one was an earlier one of its name.
            (NoticeKind::TableDropped, Verdict::Covered) if !copies => self.state.remove(&name),
            (NoticeKind::TableDropped, Verdict::Due) if table.is_some() || !copies => {
                let object_id = table.map_or(0, |table| table.definition.object_id);
                let definition = match table {
                    Some(table) => table.definition.clone(),
                    None => self.names_only(&name).await?,
                };
                let target = self.find_table(&definition).await?;
                let table = target.map_or_else(|| self.name_of(&definition), |target| target.name);
                self.state.namesakes.release(&table);
                self.ran_ddl = true;
                match self.options.follow_schema {
                    true => self.drop_with_dependents(&table, object_id).await?,
                    false => schema::drop(&mut self.database, &table).await?,
                }
                tracing::info!("dropped {table}");
                self.state.remove(&name);
            }
            (NoticeKind::TableRenamed, _) if verdict != Verdict::Covered || is_uncopied => {
                let is_known = table.is_some_and(|table| table.definition.object_id != 0);
                self.renames.notice(Renamed { name, is_known });
            }
            (NoticeKind::TableTruncated, Verdict::Due) => {
                let target = self.target(&name).await?;
                self.ran_ddl = true;
                self.truncations.add(&mut self.database, target).await?;
            }
            _ => {}
        }
        Ok(())
    }

    pub(super) async fn follow_definition(&mut self, lcr: &Lcr, new: TableDefinition) -> Result<()> {
        let name = stream_name(&new);
        self.renames.account_for(&name);
        let same_object = |table: &&Table| new.object_id != 0 && table.definition.object_id == new.object_id;
        let namesake = self.state.tables().get(&name);
        let known = namesake.filter(same_object).or_else(|| self.state.tables().values().find(same_object));
        let known = known.or(namesake.filter(|table| table.definition.object_id == 0 || new.object_id == 0)).cloned();
        if let Some(old) = &known {
            self.renames.account_for(&stream_name(&old.definition));
        }
        let is_taken = namesake.is_some_and(|table| table.phase != Phase::Uncopied);
        let in_first_copy = is_covered(lcr, self.state.copy_scn);
        let is_deferred = lcr.tag == DEFERRED_TAG;
        // The destination already has the shape, if the user has skipped the definition or loaded the table as of its SCN.
        let scn = if lcr.transaction_id.is_empty() { lcr.scn } else { lcr.commit_scn };
        let own_name = if known.is_none() { self.claim_name(&new) } else { self.name_of(&new) };
        let is_loaded =
            self.options.stream.skips_position(&lcr.position) || self.state.instantiation_scn(|| own_name) >= Some(scn);

        let table = match &known {
            // The table that had the name when the copy was made is the one that counts.
            Some(old) if old.phase == Phase::Uncopied && in_first_copy && is_taken => {
                self.state.remove(&stream_name(&old.definition));
                return Ok(());
            }
            Some(old) if old.phase == Phase::Uncopied => {
                if !in_first_copy {
                    self.rename_uncopied(&old.definition, &new).await?;
                }
                // The copy changes the columns of a table that is there, and has to know what they were.
                if old.definition.columns.is_empty() { Table::new(new, Phase::Uncopied) } else { renamed(old, name) }
            }
            // One that is unknown was created, or got its rule, while the copy was beginning; or it is gone.
            _ if in_first_copy && (known.is_some() || is_taken) => return Ok(()),
            Some(old) if old.phase == Phase::Stale => {
                self.rename_table(&old.definition, &new).await?;
                renamed(old, name)
            }
            Some(old) if old.copy_scn > 0 && is_covered(lcr, Some(old.copy_scn)) => renamed(old, name),
            Some(old) if is_loaded => Table { definition: new, ..old.clone() },
            Some(old) => match self.follow(lcr, old, &new).await? {
                Phase::Following => Table { definition: new, ..old.clone() },
                phase => Table { phase, ..renamed(old, name) },
            },
            None if is_loaded => {
                self.mark(new.object_id, lcr);
                Table::new(new, Phase::Following)
            }
            None if !new.unsupported_reason.is_empty() => return Ok(()),
            // Whether it is new or was moved here with its rows, a copy is right.
            None if self.state.copy_scn.is_some() => Table::new(new, Phase::Uncopied),
            None => {
                self.mark(new.object_id, lcr);
                self.adopt(&new, is_deferred).await?;
                Table::new(new, Phase::Following)
            }
        };
        if let Some(old) = known {
            self.state.remove(&stream_name(&old.definition));
        }
        self.state.put(table);
        Ok(())
    }

    /// Gives the table's next phase. One that is to be copied again keeps its old columns until then.
    async fn follow(&mut self, lcr: &Lcr, old: &Table, new: &TableDefinition) -> Result<Phase> {
        if old.copy_scn > 0 && new.prepared_scn > old.copy_scn {
            let name = self.name_of(new);
            tracing::warn!("{name} was prepared again. If its rules have changed, give --recopy {name}");
        }
        if (TableDefinition { prepared_scn: new.prepared_scn, ..old.definition.clone() }) == *new {
            return Ok(Phase::Following);
        }
        self.ran_ddl = true;
        self.mark(new.object_id, lcr);
        self.relax_marked().await?;
        // A prepare shows the table as it is, so it may be the first to tell of a change that was left out.
        if lcr.tag == DEFERRED_TAG || (new.prepared_scn > 0 && schema::reuses_names(&old.definition, new)) {
            return self.extend_columns(&old.definition, new).await.map(|()| Phase::Following);
        }
        self.rename_table(&old.definition, new).await?;
        match self.alter_columns(&old.definition, new).await? {
            Ok(()) => Ok(Phase::Following),
            Err(error) if self.copy_again(&stream_name(&old.definition), error.cause()) => Ok(Phase::Stale),
            Err(error) => Err(error),
        }
    }

    /// Takes the destination's table of this name as it is, or creates an empty one.
    async fn adopt(&mut self, new: &TableDefinition, is_deferred: bool) -> Result<()> {
        let mut target = self.find_table(new).await?;
        let name = self.name_of(new);
        let is_taken = match &target {
            Some(target) => self.is_taken(target).await?,
            None => false,
        };
        // Its name in lower case is another table's.
        target.take_if(|target| is_taken && target.name != name);
        let Some(target) = target else {
            if let Some((owner, table)) = self.renames.untraceable() {
                let old = TableName::new(new.dialect(), owner, table);
                return Err(stop(
                    Reason::TableMissing,
                    format!("it may be the new name of {old}, whose definition never came"),
                ));
            }
            self.ran_ddl = true;
            self.create_empty(new).await?;
            match new.prepared_scn {
                0 => tracing::info!("created {name}"),
                scn => tracing::warn!("created {name} empty: any rows that the source had by SCN {scn} are not copied"),
            }
            return schema::add_keys(&mut self.database, new).await;
        };
        if !is_deferred && is_taken {
            return Err(stop(
                Reason::TableReplaced,
                "another table of the source has had this name in the destination",
            ));
        }
        if !is_deferred && self.state.has_departed(&stream_name(new)) && !target.is_empty(&mut self.database).await? {
            let cause = "the destination still has the rows of a table that left the capture under this name";
            return Err(stop(Reason::TableNotEmpty, cause).remedy("Empty it"));
        }
        let unknown = TableDefinition::default();
        self.alter_columns(&unknown, new).await?
    }

    /// Whether a known table of the source goes into this one.
    async fn is_taken(&mut self, target: &Target) -> Result<bool> {
        for Table { definition, .. } in self.state.tables().values() {
            if self.name_of(definition) == target.name {
                return Ok(true);
            }
            if TableName::in_lower_case(definition).as_ref() == Some(&target.name)
                && Target::read(&mut self.database, definition).await?.is_some_and(|other| other.oid == target.oid)
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub(super) fn forget(&mut self, departed: Vec<Renamed>) {
        for Renamed { name, .. } in departed {
            if let Some(table) = self.state.tables().get(&name).map(|table| self.name_of(&table.definition)) {
                tracing::warn!("{table} was renamed out of the capture, and stays as it is");
            }
            self.state.mark_departed(name);
        }
    }
}

fn renamed(table: &Table, (object_owner, object_name): StreamName) -> Table {
    Table { definition: TableDefinition { object_owner, object_name, ..table.definition.clone() }, ..table.clone() }
}
