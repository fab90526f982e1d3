//! What each LCR of the stream means for the destination.

use std::rc::Rc;

use super::{
    Options,
    destination::Destination,
    failure::{or_else, reload, stop},
    names::TableName,
    renames::{Renamed, Renames},
    rows::RowWriter,
    schema,
    state::{Phase, State, StreamName, Table, stream_name},
    statement::Change,
    target::Target,
};
use crate::{
    error::{Reason, Result},
    lcr::{DEFERRED_TAG, chunks::is_chunk, notice_name},
    proto::{CommandType, Dialect, Lcr, Notice, NoticeKind, RowLcr, TableDefinition, lcr::Kind},
};

pub struct Applier<'a> {
    pub options: &'a Options,
    pub destination: Destination,
    pub state: State,
    pub rows: RowWriter,
    /// A table has come to need a copy, or has a new name to ask for it by.
    pub wants_copy: bool,
    /// The destination's transaction holds the strong locks of DDL.
    pub ran_ddl: bool,
    skipping: Skipping,
    renames: Renames,
}

/// What goes with a change that `--skip` names.
#[derive(Clone, Copy, Default, PartialEq)]
enum Skipping {
    #[default]
    Nothing,
    Chunks,
    RestOfWrite,
}

impl<'a> Applier<'a> {
    pub fn new(options: &'a Options, destination: Destination, state: State) -> Self {
        let (rows, skipping, renames) = Default::default();
        Self { options, destination, state, rows, wants_copy: false, ran_ddl: false, skipping, renames }
    }

    pub async fn apply(&mut self, mut lcr: Lcr) -> Result<()> {
        let scn = if lcr.transaction_id.is_empty() { lcr.scn } else { lcr.commit_scn };
        let skipped = self.options.skipped_positions.contains(&lcr.position);
        let in_skipped_transaction =
            !lcr.transaction_id.is_empty() && self.options.skipped_transactions.contains(&lcr.transaction_id);
        let kind = match lcr.kind.take() {
            Some(Kind::Row(_)) if in_skipped_transaction => return Ok(()),
            Some(Kind::Row(row)) => return self.row(lcr, row, skipped).await,
            other => other,
        };
        self.skipping = Skipping::Nothing;
        self.rows.finish(&mut self.destination).await?;
        let departed =
            if matches!(kind, Some(Kind::Commit(_))) { self.renames.finish() } else { self.renames.advance(lcr.scn) };
        self.forget(departed).await?;
        let position = &lcr.position;
        match kind {
            Some(Kind::Commit(_)) => {
                if in_skipped_transaction {
                    tracing::warn!("passed over transaction {}, as --skip-transaction asks", lcr.transaction_id);
                }
                Ok(())
            }
            Some(Kind::Notice(notice)) if skipped || in_skipped_transaction => {
                tracing::warn!("passed over the notice at position {position}: {}", notice.message);
                Ok(())
            }
            Some(Kind::Notice(notice)) => {
                // An earlier row's failure is not to be put down to this.
                self.destination.settle().await?;
                self.notice(&notice, position, scn).await
            }
            Some(Kind::Table(definition)) => {
                self.destination.settle().await?;
                let (name, dialect) = (TableName::of(&definition), definition.dialect());
                self.define(definition, scn, skipped, lcr.tag == DEFERRED_TAG).await.map_err(|error| {
                    let by_hand = format!("change the table by hand and give --skip {position}");
                    let error = error.at(format!("cannot follow the definition of {name} at position {position}"));
                    or_else(error, &format!("{by_hand}; or {}", reload(dialect, &name)))
                })
            }
            // Definitions and notices say what DDL did to tables.
            Some(Kind::Ddl(_) | Kind::Row(_)) | None => Ok(()),
        }
    }

    async fn row(&mut self, lcr: Lcr, row: RowLcr, skipped: bool) -> Result<()> {
        let is_write = row.command_type() == CommandType::LobWrite && row.piecewise;
        if skipped && !is_chunk(&row) {
            tracing::warn!("passed over the change at position {}, as --skip asks", lcr.position);
            self.skipping = if is_write { Skipping::RestOfWrite } else { Skipping::Chunks };
        } else if !(is_chunk(&row) || (is_write && self.skipping == Skipping::RestOfWrite)) {
            self.skipping = Skipping::Nothing;
        }
        if self.skipping != Skipping::Nothing {
            self.skipping = if is_write && row.last_chunk { Skipping::Nothing } else { self.skipping };
            return Ok(());
        }
        let name = (row.object_owner.clone(), row.object_name.clone());
        let dialect = if row.row_id.is_empty() { Dialect::Postgresql } else { Dialect::Oracle };
        let Lcr { position, transaction_id, commit_scn, .. } = lcr;
        let target = match self.target(&name, dialect, commit_scn).await {
            Ok(Some(target)) => target,
            Ok(None) => return Ok(()),
            Err(error) if error.reason() != Reason::TableMissing => return Err(error),
            Err(error) => {
                let reload = reload(dialect, &TableName::new(dialect, &name.0, &name.1));
                let ways = format!("pass over the change with --skip {position}; or {reload}");
                return Err(or_else(error.at(format!("at position {position}")), &ways));
            }
        };
        let change = Change { position, transaction_id, row, target, substitutes: self.options.substitutes };
        self.rows.write(&mut self.destination, change).await
    }

    /// Where to apply what committed at `scn`. `None` if a copy holds it or is going to.
    async fn target(&mut self, name: &StreamName, dialect: Dialect, scn: u64) -> Result<Option<Rc<Target>>> {
        if self.is_covered(name, dialect, scn) {
            return Ok(None);
        }
        if !self.state.tables.contains_key(name) {
            let (object_owner, object_name) = name.clone();
            let names = TableDefinition { object_owner, object_name, dialect: dialect.into(), ..Default::default() };
            let phase = if self.state.copy_scn().is_some() { Phase::Uncopied } else { Phase::Following };
            self.wants_copy |= phase == Phase::Uncopied;
            self.state.put(&mut self.destination, Table::new(names, phase)).await?;
        }
        let table = self.state.tables.get_mut(name).filter(|table| table.phase == Phase::Following);
        let Some(table) = table else { return Ok(None) };
        if table.target.is_none() {
            table.target = Some(Rc::new(Target::require(&mut self.destination, &table.definition).await?));
        }
        Ok(table.target.clone())
    }

    /// Whether the destination's table came with what committed at `scn`.
    fn is_covered(&self, name: &StreamName, dialect: Dialect, scn: u64) -> bool {
        let table = self.state.tables.get(name);
        let dialect = table.map_or(dialect, |table| table.definition.dialect());
        self.state.copy_scn() >= Some(scn)
            || table.is_some_and(|table| table.copy_scn > 0 && table.copy_scn >= scn)
            || self.state.is_instantiated(|| TableName::new(dialect, &name.0, &name.1), scn)
    }

    async fn notice(&mut self, notice: &Notice, position: &str, scn: u64) -> Result<()> {
        let name = (notice.object_owner.clone(), notice.object_name.clone());
        let dialect = self.dialect_of(&name).await?;
        let (table, kind) = (TableName::new(dialect, &name.0, &name.1), notice.kind());
        let (phase, covered) = (self.state.tables.get(&name).map(|it| it.phase), self.is_covered(&name, dialect, scn));
        let awaits_copy = phase.is_some_and(|phase| phase != Phase::Following);
        let followed = match kind {
            _ if self.options.ignored_notices.contains(&kind) => warn(notice),
            NoticeKind::TableDropped if phase == Some(Phase::Uncopied) => {
                self.state.remove(&mut self.destination, &name).await
            }
            // A table that we copied existed at the copy's SCN, so the dropped one was an earlier one of its name.
            NoticeKind::TableDropped if covered && self.state.copy_scn().is_none() => {
                self.state.remove(&mut self.destination, &name).await
            }
            NoticeKind::TableRenamed if !covered || phase == Some(Phase::Uncopied) => {
                let is_known = self.state.tables.get(&name).is_some_and(|table| table.definition.object_id != 0);
                self.renames.notice(Renamed { name, is_known });
                return Ok(());
            }
            // A copy makes up for the past, but a table without a key or a log goes on losing changes.
            NoticeKind::ChangesSkipped | NoticeKind::UnloggedChanges if covered || awaits_copy => warn(notice),
            _ if covered => Ok(()),
            NoticeKind::TableDropped if phase.is_none() && self.state.copy_scn().is_some() => Ok(()),
            NoticeKind::TableDropped => self.drop_table(&name, &table).await,
            _ if awaits_copy => Ok(()),
            NoticeKind::TableTruncated => self.truncate(&name, dialect, scn).await,
            // The row that has the value stops apply, and can say its key.
            NoticeKind::ValueUnavailable => warn(notice),
            // The destination does not have the table, and will get it only by a copy.
            _ if phase.is_none() && self.state.copy_scn().is_some() && !notice.object_name.is_empty() => warn(notice),
            _ => {
                let cause = format!("the stream lacks changes: {}", notice.message.trim_end_matches('.'));
                let accept =
                    format!("To accept that for every such notice, give --ignore-notice {}", notice_name(kind));
                let error = stop(Reason::ChangesLost, cause);
                Err(if kind == NoticeKind::Unspecified { error } else { error.remedy(accept) })
            }
        };
        followed.map_err(|error| {
            let (place, mend) = match notice.object_name.is_empty() {
                true => (String::new(), "begin again with --start-over".to_owned()),
                false => (format!(" for {table}"), reload(dialect, &table)),
            };
            let error = error.at(format!("{} notice{place} at position {position}", notice_name(kind)));
            or_else(error, &format!("pass over this one with --skip {position}; or {mend}"))
        })
    }

    /// A notice does not say. Any table's definition does; failing that, the name that the destination has.
    async fn dialect_of(&mut self, (owner, name): &StreamName) -> Result<Dialect> {
        if let Some(table) = self.state.tables.values().next() {
            return Ok(table.definition.dialect());
        }
        let exact = TableDefinition { object_owner: owner.clone(), object_name: name.clone(), ..Default::default() };
        let is_exact = self.state.copy_scn().is_some() || Target::read(&mut self.destination, &exact).await?.is_some();
        Ok(if is_exact { Dialect::Postgresql } else { Dialect::Oracle })
    }

    async fn truncate(&mut self, name: &StreamName, dialect: Dialect, scn: u64) -> Result<()> {
        let Some(target) = self.target(name, dialect, scn).await? else { return Ok(()) };
        self.ran_ddl = true;
        schema::truncate(&mut self.destination, &target).await
    }

    async fn drop_table(&mut self, name: &StreamName, table: &TableName) -> Result<()> {
        self.ran_ddl = true;
        schema::drop(&mut self.destination, table).await?;
        tracing::info!("dropped {table}");
        self.state.remove(&mut self.destination, name).await
    }

    /// With `by_hand`, the destination already has the shape, and it is only recorded.
    async fn define(&mut self, new: TableDefinition, scn: u64, by_hand: bool, is_deferred: bool) -> Result<()> {
        let name = stream_name(&new);
        self.renames.account_for(&name);
        let same_object = |table: &&Table| new.object_id != 0 && table.definition.object_id == new.object_id;
        let namesake = self.state.tables.get(&name);
        let known = namesake.filter(same_object).or_else(|| self.state.tables.values().find(same_object));
        let known = known.or(namesake.filter(|table| table.definition.object_id == 0 || new.object_id == 0)).cloned();
        if let Some(old) = &known {
            self.renames.account_for(&stream_name(&old.definition));
        }
        let is_taken = namesake.is_some_and(|table| table.phase != Phase::Uncopied);
        let in_first_copy = self.state.copy_scn() >= Some(scn);
        let is_loaded = by_hand || self.state.is_instantiated(|| TableName::of(&new), scn);

        let table = match &known {
            // The table that had the name when the copy was made is the one that counts.
            Some(old) if old.phase == Phase::Uncopied && in_first_copy && is_taken => {
                return self.state.remove(&mut self.destination, &stream_name(&old.definition)).await;
            }
            Some(old) if old.phase == Phase::Uncopied => Table::new(new, Phase::Uncopied),
            // One that is unknown was created, or got its rule, while the copy was beginning; or it is gone.
            _ if in_first_copy && (known.is_some() || is_taken) => return Ok(()),
            Some(old) if old.phase == Phase::Stale => {
                schema::rename(&mut self.destination, &old.definition, &new).await?;
                renamed(old, name)
            }
            Some(old) if old.copy_scn > 0 && old.copy_scn >= scn => renamed(old, name),
            Some(old) if is_loaded => Table { definition: new, ..old.clone() },
            Some(old) => {
                self.follow(old, &new, is_deferred).await?;
                Table { definition: new, ..old.clone() }
            }
            None if is_loaded => Table::new(new, Phase::Following),
            None if !new.unsupported_reason.is_empty() => return Ok(()),
            // Whether it is new or was moved here with its rows, a copy is right.
            None if self.state.copy_scn().is_some() => Table::new(new, Phase::Uncopied),
            None => {
                self.adopt(&new, is_deferred).await?;
                Table::new(new, Phase::Following)
            }
        };
        if let Some(old) = known {
            self.state.remove(&mut self.destination, &stream_name(&old.definition)).await?;
        }
        self.wants_copy |= table.phase != Phase::Following;
        self.state.put(&mut self.destination, table).await
    }

    async fn follow(&mut self, old: &Table, new: &TableDefinition, is_deferred: bool) -> Result<()> {
        if old.copy_scn > 0 && new.prepared_scn > old.copy_scn {
            let name = TableName::of(new);
            tracing::warn!("{name} was prepared again. If its rules have changed, give --recopy {name}");
        }
        if (TableDefinition { prepared_scn: new.prepared_scn, ..old.definition.clone() }) == *new {
            return Ok(());
        }
        self.ran_ddl = true;
        // A prepare shows the table as it is, so it may be the first to tell of a change that was left out.
        if is_deferred || (new.prepared_scn > 0 && schema::reuses_names(&old.definition, new)) {
            return schema::extend(&mut self.destination, (&old.definition, new), self.options.substitutes).await;
        }
        schema::rename(&mut self.destination, &old.definition, new).await?;
        schema::alter(&mut self.destination, (&old.definition, new), self.options.substitutes).await
    }

    /// Takes the destination's table of this name as it is, or creates an empty one.
    async fn adopt(&mut self, new: &TableDefinition, is_deferred: bool) -> Result<()> {
        let name = TableName::of(new);
        let Some(target) = Target::read(&mut self.destination, new).await? else {
            if let Some((owner, table)) = self.renames.untraceable() {
                let old = TableName::new(new.dialect(), owner, table);
                return Err(stop(
                    Reason::TableMissing,
                    format!("it may be the new name of {old}, whose definition never came"),
                ));
            }
            self.ran_ddl = true;
            schema::create(&mut self.destination, new).await?;
            match new.prepared_scn {
                0 => tracing::info!("created {name}"),
                scn => tracing::warn!("created {name} empty: any rows that the source had by SCN {scn} are not copied"),
            }
            return schema::add_keys(&mut self.destination, new).await;
        };
        if !is_deferred && self.state.tables.values().any(|table| TableName::of(&table.definition) == name) {
            return Err(stop(
                Reason::TableReplaced,
                "another table of the source has had this name in the destination",
            ));
        }
        if !is_deferred && self.state.has_departed(&stream_name(new)) && !target.is_empty(&mut self.destination).await?
        {
            let cause = "the destination still has the rows of a table that left the capture under this name";
            return Err(stop(Reason::TableNotEmpty, cause).remedy("Empty it"));
        }
        let unknown = TableDefinition::default();
        schema::alter(&mut self.destination, (&unknown, new), self.options.substitutes).await
    }

    async fn forget(&mut self, departed: Vec<Renamed>) -> Result<()> {
        for Renamed { name, .. } in departed {
            if let Some(table) = self.state.tables.get(&name).map(|table| TableName::of(&table.definition)) {
                tracing::warn!("{table} was renamed out of the capture, and stays as it is");
            }
            self.state.mark_departed(&mut self.destination, name).await?;
        }
        Ok(())
    }
}

fn renamed(table: &Table, (object_owner, object_name): StreamName) -> Table {
    Table { definition: TableDefinition { object_owner, object_name, ..table.definition.clone() }, ..table.clone() }
}

/// Goes on past a notice.
fn warn(notice: &Notice) -> Result<()> {
    let Notice { object_owner: owner, object_name: table, message, .. } = notice;
    let subject = if table.is_empty() { String::new() } else { format!(" for {owner:?}.{table:?}") };
    tracing::warn!("{} notice{subject}: {message}", notice_name(notice.kind()));
    Ok(())
}
