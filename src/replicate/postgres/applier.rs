//! PostgreSQL's side of the engine's [`Destination`].

use std::{cell::RefCell, rc::Rc, time::Duration};

use super::{
    Options,
    conflicts::{self, OnConflict, Resolver},
    copy::{Copy, workers},
    database::Database,
    failure::reload_advice,
    follow::Follower,
    names::TableName,
    net::Pending,
    renames::Renames,
    rows::RowWriter,
    state::{self, State, Table},
    statement::Change,
    target::{self, Target},
    truncations::Truncations,
};
use crate::{
    error::{Error, Reason, Result},
    lcr::Scn,
    proto::{CommandType, Dialect, Heartbeat, Lcr, Notice, NoticeKind, TableDefinition, lcr::Kind},
    replicate::{
        NamedTable, StreamName,
        destination::{Care, Checkpoint, Chores, Destination, FirstCopy, Opening, Phase, TableState, Verdict},
        failure::{or_else, ways_past},
        row::EncodedRow,
        source::Source,
        stream_name,
    },
};

/// While more is waiting, a batch ends at the first commit past either limit.
const BATCH_LCRS: usize = 250_000;
const BATCH_TIME: Duration = Duration::from_secs(1);
/// Flags name tables as the destination does, and under this dialect a name is the same on both sides.
const OWN_DIALECT: Dialect = Dialect::Postgresql;

pub struct Applier<'a> {
    pub(super) options: &'a Options,
    pub(super) database: Database,
    pub(super) state: State,
    pub(super) source: Source,
    pub(super) rows: RowWriter,
    pub(super) renames: Renames,
    pub(super) truncations: Truncations,
    pub(super) copy: Copy,
    pub(super) follower: Follower,
    /// The destination's transaction holds the strong locks of DDL.
    pub(super) ran_ddl: bool,
    pending: Pending,
    care: Care,
}

impl<'a> Applier<'a> {
    pub async fn open(options: &'a Options, opening: Opening, suspect: Rc<RefCell<String>>) -> Result<Self> {
        let mut database = Database::open(options, opening.is_first, suspect).await?;
        workers::end_orphans(&mut database, &options.stream).await?;
        let state = State::load(&mut database, &options.stream, opening.starts_over).await?;
        if options.on_conflict != OnConflict::Stop {
            conflicts::create_table(&mut database).await?;
        }
        Self::with(options, database, state).await
    }

    pub(super) async fn with(options: &'a Options, database: Database, state: State) -> Result<Self> {
        let mut source = Source::default();
        state.tables().values().for_each(|table| source.learn_from_definition(&table.definition));
        Ok(Self {
            options,
            database,
            state,
            source,
            rows: RowWriter::default(),
            renames: Renames::default(),
            truncations: Truncations::default(),
            copy: Copy::default(),
            follower: Follower::default(),
            ran_ddl: false,
            pending: Pending::default(),
            care: Care::Normal,
        })
    }

    /// The destination's table for changes to `name`, which is followed from now on if it was unknown.
    pub(super) async fn target(&mut self, name: &StreamName) -> Result<Rc<Target>> {
        let definition = match self.state.tables().get(name) {
            Some(Table { target: Some(target), .. }) => return Ok(target.clone()),
            Some(table) => table.definition.clone(),
            None => {
                let names = self.names_only(name).await?;
                self.state.put(Table::new(names.clone(), state::Phase::Following));
                names
            }
        };
        let target = self.find_table(&definition).await?;
        let target = Rc::new(target.ok_or_else(|| target::missing(&self.name_of(&definition)))?);
        self.state.set_target(name, target.clone());
        Ok(target)
    }

    /// Stands in for a definition. If the dialect is not known, the name that the destination has decides.
    pub(super) async fn names_only(&mut self, name: &StreamName) -> Result<TableDefinition> {
        if self.source.dialect.is_none() {
            let exact = names_only(name, OWN_DIALECT);
            if Target::read(&mut self.database, &exact).await?.is_some() {
                return Ok(exact);
            }
        }
        Ok(names_only(name, self.dialect()))
    }

    fn dialect(&self) -> Dialect {
        self.source.dialects()[0]
    }

    fn table_name(&self, name: &StreamName) -> TableName {
        match self.state.tables().get(name) {
            Some(table) => self.name_of(&table.definition),
            None => self.state.namesakes.name(self.dialect(), &name.0, &name.1),
        }
    }

    /// Called for each LCR that is not a row.
    async fn end_rows(&mut self, lcr: &Lcr) -> Result<()> {
        self.rows.finish(&mut self.database).await?;
        let is_truncating = match &lcr.kind {
            Some(Kind::Notice(notice)) => notice.kind() == NoticeKind::TableTruncated,
            Some(Kind::Ddl(ddl)) => ddl.command_type.starts_with("TRUNCATE"),
            _ => false,
        };
        if !is_truncating {
            self.truncations.finish(&mut self.database).await?;
        }
        let departed = match lcr.kind {
            Some(Kind::Commit(_)) => self.renames.finish(),
            _ => self.renames.advance(lcr.scn),
        };
        self.forget(departed);
        Ok(())
    }

    /// Waits until every change so far is written, so that DDL follows them and is not blamed for their failures.
    async fn settle(&mut self, lcr: &Lcr) -> Result<()> {
        self.end_rows(lcr).await?;
        self.write_pending().await
    }

    pub(super) async fn write_pending(&mut self) -> Result<()> {
        self.pending.send(&mut self.database).await?;
        self.database.settle().await
    }
}

impl Destination for Applier<'_> {
    const ACTIVITY: &'static str = "applying";
    const MOST_CARE: Care = Care::Pinpoint;

    fn checkpoint(&self) -> Option<Checkpoint> {
        self.state.checkpoint.clone()
    }

    fn first_copy(&self) -> FirstCopy {
        self.state.first_copy
    }

    fn table(&self, name: &StreamName) -> TableState {
        let table = self.state.tables().get(name);
        let phase = match table.map(|table| table.phase) {
            None => Phase::Unknown,
            Some(state::Phase::Following) => Phase::Following,
            Some(state::Phase::Uncopied | state::Phase::Stale) => Phase::AwaitsCopy,
        };
        let own_copy_scn = table.map(|table| table.copy_scn).filter(|scn| *scn > 0);
        let instantiation_scn = self.state.instantiation_scn(|| self.table_name(name));
        TableState { phase, loaded_scn: self.state.copy_scn.max(own_copy_scn).max(instantiation_scn) }
    }

    fn awaited_tables(&self) -> Vec<StreamName> {
        let awaited = self.state.tables().iter().filter(|(_, table)| table.phase != state::Phase::Following);
        awaited.map(|(name, _)| name.clone()).collect()
    }

    async fn start(&mut self, heartbeat: &Heartbeat) -> Result<()> {
        self.source.learn_from_heartbeat(heartbeat);
        self.state.checkpoint.get_or_insert_with(|| heartbeat.into());
        Box::pin(self.start_following()).await
    }

    fn instantiate(&mut self, table: Option<&NamedTable>, scn: Scn) -> Result<Option<StreamName>> {
        let resolve = |dialect| table.map(|table| table.resolve(dialect)).transpose().map(Option::unwrap_or_default);
        let (schema, name) = resolve(OWN_DIALECT)?;
        let own_name = TableName { schema, table: name };
        let known = self.state.tables().iter().find(|(_, table)| self.name_of(&table.definition) == own_name);
        let name = known.map_or_else(|| resolve(self.dialect()), |(name, _)| Ok(name.clone()))?;
        let is_new = self.state.instantiation_scn(|| own_name.clone()) != Some(scn);
        self.state.instantiate(own_name, scn);
        Ok(is_new.then_some(name))
    }

    fn await_copy(&mut self, name: &StreamName) {
        let dialect = self.source.dialect.unwrap_or(OWN_DIALECT);
        self.state.put(Table::new(names_only(name, dialect), state::Phase::Uncopied));
    }

    fn await_recopy(&mut self, table: &NamedTable) -> Result<(StreamName, Phase)> {
        let (schema, name) = table.resolve(OWN_DIALECT)?;
        let wanted = TableName { schema, table: name };
        let table = match self.state.tables().values().find(|table| self.name_of(&table.definition) == wanted) {
            Some(table) => table.clone(),
            // Without a first copy, a table is known only once the stream has named it.
            None if self.state.copy_scn.is_none() => {
                let dialect = self.source.dialect.unwrap_or(OWN_DIALECT);
                Table::new(names_only(&table.resolve(dialect)?, dialect), state::Phase::Stale)
            }
            None => {
                return Err(Error::invalid(format!("--recopy names {wanted}, which this subscriber does not have")));
            }
        };
        let name = stream_name(&table.definition);
        let earlier = self.table(&name).phase;
        self.state.put(Table { phase: state::Phase::Stale, ..table });
        Ok((name, earlier))
    }

    fn end_first_copy(&mut self, scn: Option<Scn>) {
        self.state.end_first_copy(scn);
    }

    async fn change(&mut self, name: &StreamName, row: &EncodedRow<'_>) -> Result<()> {
        if self.truncations.is_waiting() {
            Box::pin(self.truncations.finish(&mut self.database)).await?;
        }
        if self.follower.is_alert() {
            Box::pin(self.before_row(name)).await?;
        }
        let target = self.target(name).await.map_err(|error| match error.reason() {
            Reason::TableMissing => {
                let ways = ways_past(row.position, row.transaction_id, self.reload_advice(name));
                or_else(error.at(format!("at position {}", row.position)), &ways)
            }
            _ => error,
        })?;
        if self.care == Care::Normal {
            if row.command != CommandType::LobWrite && self.rows.is_waiting() {
                self.rows.finish(&mut self.database).await?;
            }
            if self.pending.add(&mut self.database, &target, row, self.options.substitutes).await? {
                return Ok(());
            }
        }
        let (Lcr { position, transaction_id, .. }, row) = row.decode()?;
        let change = Change {
            position,
            transaction_id,
            row,
            target,
            substitutes: self.options.substitutes,
            can_copy: self.source.can_copy,
        };
        if self.care == Care::Pinpoint && self.follows_schema() {
            return Box::pin(self.write_or_copy_again(name, change)).await;
        }
        self.rows.write(&mut self.database, change).await
    }

    async fn define(&mut self, lcr: &Lcr, definition: &TableDefinition) -> Result<()> {
        self.settle(lcr).await?;
        self.source.learn_from_definition(definition);
        Box::pin(self.follow_definition(lcr, definition.clone())).await.map_err(|error| {
            let name = self.name_of(definition);
            let position = &lcr.position;
            let reload = reload_advice(self.source.can_copy, &name);
            let error = error.at(format!("cannot follow the definition of {name} at position {position}"));
            or_else(error, &format!("change the table by hand and give --skip {position}; or {reload}"))
        })
    }

    async fn before_notice(&mut self, lcr: &Lcr) -> Result<()> {
        self.settle(lcr).await
    }

    async fn notice(&mut self, _: &Lcr, notice: &Notice, verdict: Verdict) -> Result<()> {
        let name = (notice.object_owner.clone(), notice.object_name.clone());
        Box::pin(self.follow_notice(name, notice.kind(), verdict)).await
    }

    /// The destination does not have the table, and will get it only by a copy.
    fn tolerates_gap(&self, name: &StreamName) -> bool {
        self.state.copy_scn.is_some() && !name.1.is_empty() && !self.state.tables().contains_key(name)
    }

    /// Definitions and notices say what DDL did to tables, so its text is never run.
    async fn event(&mut self, lcr: &Lcr) -> Result<()> {
        self.end_rows(lcr).await?;
        match &lcr.kind {
            Some(Kind::Commit(_)) => {
                self.follower.reach(lcr.commit_scn);
                self.pending.end_transaction()
            }
            Some(Kind::Ddl(ddl)) if self.options.follow_schema => Box::pin(self.note_ddl(lcr, ddl)).await,
            _ => Ok(()),
        }
    }

    fn copies_again(&mut self, name: &StreamName, cause: &str) -> bool {
        self.copy_again(name, cause.trim_end_matches(". Copy the table again"))
    }

    /// A new table is copied at once, since it seldom has many rows.
    fn copies_in_background(&self) -> bool {
        self.follows_schema() && self.state.tables().values().any(|table| table.phase == state::Phase::Stale)
    }

    fn catch_up(&mut self, scn: Scn) -> Chores {
        self.follower.reach(scn);
        self.follower.chores()
    }

    async fn do_chores(&mut self) -> Result<bool> {
        if self.follower.chores() == Chores::Due {
            Box::pin(self.tighten()).await?;
        }
        Ok(std::mem::take(&mut self.follower.wants_copy))
    }

    fn explain_copy_failure(&self, error: Error) -> Error {
        self.blame_description(error)
    }

    fn reload_advice(&self, name: &StreamName) -> Option<String> {
        Some(reload_advice(self.source.can_copy, &self.table_name(name)))
    }

    fn label(&self, name: &StreamName) -> String {
        self.table_name(name).to_string()
    }

    fn is_full(&self, age: Duration, lcr_count: usize) -> bool {
        self.ran_ddl || lcr_count >= BATCH_LCRS || age >= BATCH_TIME
    }

    fn set_care(&mut self, care: Care) {
        self.care = care;
        self.rows.resolver = Resolver::new(self.options, care);
    }

    async fn commit(&mut self, position: &str) -> Result<()> {
        self.truncations.finish(&mut self.database).await?;
        self.pending.send(&mut self.database).await?;
        self.state.save(&mut self.database, position).await?;
        self.ran_ddl = false;
        self.database.commit().await.map_err(|error| error.at(format!("cannot commit up to position {position}")))
    }
}

pub(super) fn names_only((owner, name): &StreamName, dialect: Dialect) -> TableDefinition {
    TableDefinition {
        object_owner: owner.clone(),
        object_name: name.clone(),
        dialect: dialect.into(),
        ..Default::default()
    }
}
