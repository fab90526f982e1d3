//! `--follow-schema`: what a table has besides its columns, and the changes to columns that would otherwise stop apply.
//!
//! The stream says when a table has changed, and the source then describes it as it is now, which is ahead of the
//! stream. So a description is followed in two steps:
//!
//! - **Relax**, before the table's next row: drop the constraints that are gone, and add partitions, types and labels.
//! - **Tighten**, at a commit: add an index or a constraint once the stream has shown the transaction that made it, and
//!   all the rest once it has passed the description. Until then the table is *unsettled*.
//!
//! What fits neither, such as a row for a partition that has come and gone, has its table copied again.

mod columns;
mod dependents;
mod description;
mod journal;
mod load;
pub mod print;
mod reconcile;
mod savepoint;
mod settle;
mod shared;
mod sql;
mod statements;
mod table;
mod trust;

use std::{
    collections::{HashMap, HashSet},
    rc::Rc,
    time::Instant,
};

use self::{description::Description, journal::Journal, reconcile::Statements, statements::Reach};
pub use self::{description::describe, load::CopyDescriptions};
use super::{
    applier::Applier,
    names::TableName,
    schema,
    state::{Phase, Table},
    statement::Change,
};
use crate::{
    dialect::schema_objects::SHARED,
    error::{Class, Error, Reason, Result},
    lcr::Scn,
    proto::{DdlLcr, Lcr},
    replicate::{StreamName, destination::Chores},
};

/// They only make objects due sooner, and put the source's words in the list.
const MOST_REMEMBERED_TRANSACTIONS: usize = 10_000;

/// What one session knows of the source's schema. Tables go by their object ids.
#[derive(Default)]
pub struct Follower {
    has_started: bool,
    /// Those that show all the DDL that the stream has had.
    descriptions: HashMap<u64, Rc<Description>>,
    /// To be relaxed.
    marked: HashSet<u64>,
    /// The description by which each was last relaxed. In a backlog, one serves many statements.
    relaxed_by: HashMap<u64, Rc<Description>>,
    /// Marked since the last commit, and not yet tightened.
    relaxed: HashSet<u64>,
    /// Changed, not described, and with something that could make a row wrong without an error.
    blind: HashSet<u64>,
    /// When to ask again for what the source has not described.
    retry_time: Option<Instant>,
    /// The journal may have unsettled tables that this session has not looked at.
    has_news: bool,
    statements: Statements,
    /// The pieces so far of a statement that takes several LCRs.
    text: String,
    /// Every commit up to here has been written.
    reached_scn: Scn,
    /// Where the next unsettled table can be finished.
    awaited_scn: Option<Scn>,
    /// An awaited SCN that the source itself had not reached, and may never reach.
    future_scn: Option<Scn>,
    /// It has made a table await a copy.
    pub wants_copy: bool,
}

impl Follower {
    /// Whether [`Applier::before_row`] has anything to do.
    pub fn is_alert(&self) -> bool {
        !self.marked.is_empty() || !self.blind.is_empty()
    }

    pub fn reach(&mut self, scn: Scn) {
        self.reached_scn = self.reached_scn.max(scn);
    }

    pub fn chores(&self) -> Chores {
        let is_due = self.has_news
            || !self.marked.is_empty()
            || !self.relaxed.is_empty()
            || self.awaited_scn.is_some_and(|scn| scn <= self.reached_scn)
            || self.retry_time.is_some_and(|time| time <= Instant::now());
        match (is_due, self.awaited_scn) {
            (true, _) => Chores::Due,
            (false, Some(scn)) if self.future_scn != Some(scn) => Chores::Waiting,
            (false, _) => Chores::None,
        }
    }

    /// Called when copies have ended, which leave their foreign keys to the stream.
    pub fn look_again(&mut self) {
        self.has_news = self.has_started;
    }

    /// False if its description already shows what the LCR's transaction did.
    fn outdate(&mut self, object_id: u64, lcr: &Lcr) -> bool {
        let scn = if lcr.transaction_id.is_empty() { lcr.scn } else { lcr.commit_scn };
        let is_shown = self.descriptions.get(&object_id).is_some_and(|it| it.covers(scn, &lcr.transaction_id));
        if !is_shown {
            self.descriptions.remove(&object_id);
        }
        !is_shown
    }
}

impl<'a> Applier<'a> {
    /// Only a PostgreSQL source describes more than its definitions.
    pub(super) fn follows_schema(&self) -> bool {
        self.options.follow_schema && self.source.dialect.is_some_and(|it| it.spec().tables.has_postgres_types)
    }

    fn journal(&self) -> Journal<'a> {
        Journal(&self.options.stream)
    }

    /// Looks at every table, since DDL that no rule reaches leaves no mark in the stream.
    pub(super) async fn start_following(&mut self) -> Result<()> {
        if !self.options.follow_schema || self.follower.has_started {
            self.follower.look_again();
            return Ok(());
        }
        Journal::create_tables(&mut self.database).await?;
        if !self.follows_schema() {
            return Ok(());
        }
        self.options.copy_descriptions.clear().await;
        let ids = self.state.tables().values().map(|table| table.definition.object_id);
        self.follower.marked = ids.chain([SHARED]).collect();
        self.relax_marked().await?;
        self.follower.has_started = true;
        self.follower.look_again();
        // An enum's new label cannot be used in the transaction that adds it.
        self.database.commit().await
    }

    pub(super) async fn note_ddl(&mut self, lcr: &Lcr, ddl: &DdlLcr) -> Result<()> {
        self.follower.text.push_str(&ddl.ddl_text);
        if ddl.continued {
            return Ok(());
        }
        let ddl = DdlLcr { ddl_text: std::mem::take(&mut self.follower.text), ..ddl.clone() };
        self.write_pending().await?;
        if let Some(reason) = statements::refusal(self.source.dialects()[0], &ddl) {
            self.journal().list(&mut self.database, &ddl.ddl_text, &reason).await?;
        }
        if !self.follows_schema() {
            return Ok(());
        }
        if ddl.command_type == "CREATE SCHEMA" {
            let create = async |database: &mut _| schema::create_schema(database, &ddl.object_name).await;
            if let Err(error) = savepoint::attempt(&mut self.database, create).await? {
                self.journal().list(&mut self.database, &ddl.ddl_text, error.cause()).await?;
            }
        }
        let base_table = self.state.tables().get(&(ddl.base_table_owner.clone(), ddl.base_table_name.clone()));
        match (statements::reach(&ddl), base_table.map(|table| table.definition.object_id)) {
            (Reach::Nothing, _) => {}
            (Reach::BaseTable, Some(object_id)) => self.mark(object_id, lcr),
            // A transformation may have renamed it.
            (Reach::BaseTable | Reach::Everything, _) => {
                for object_id in self.state.tables().values().map(|table| table.definition.object_id) {
                    if self.follower.outdate(object_id, lcr) {
                        self.follower.marked.insert(object_id);
                    }
                }
                self.follower.descriptions.retain(|_, it| it.covers(lcr.commit_scn, &lcr.transaction_id));
                self.mark(SHARED, lcr);
            }
        }
        let statements = &mut self.follower.statements;
        if statements.len() >= MOST_REMEMBERED_TRANSACTIONS {
            statements.clear();
        }
        statements.entry(lcr.transaction_id.clone()).or_default().push(ddl.ddl_text);
        Ok(())
    }

    /// Notes that an LCR tells of a change to a table, or to the shared objects.
    pub(super) fn mark(&mut self, object_id: u64, lcr: &Lcr) {
        if self.follows_schema() {
            self.follower.outdate(object_id, lcr);
            self.follower.marked.insert(object_id);
            // The batch ends with this transaction, so that later ones can use a label that it adds.
            self.ran_ddl = true;
        }
    }

    pub(super) async fn before_row(&mut self, name: &StreamName) -> Result<()> {
        self.relax_marked().await?;
        match self.state.tables().get(name) {
            Some(table) if self.follower.blind.contains(&table.definition.object_id) => {
                let cause =
                    format!("{} has changed, and the source cannot describe it now", TableName::of(&table.definition));
                Err(Error::new(Class::Unavailable, Reason::TablesChanging, cause))
            }
            _ => Ok(()),
        }
    }

    /// For a transaction that has failed: has the table copied again if this row does not fit its schema.
    pub(super) async fn write_or_copy_again(&mut self, name: &StreamName, change: Change) -> Result<()> {
        let Self { database, rows, .. } = self;
        let Err(error) = savepoint::attempt(database, async |database| rows.write(database, change).await).await?
        else {
            return Ok(());
        };
        let object_id = self.state.tables().get(name).map(|table| table.definition.object_id);
        let is_gone = object_id.and_then(|id| self.follower.descriptions.get(&id)).is_some_and(|it| it.is_gone());
        // A table that is gone may have lost a unique key first.
        let is_misfit = is_misfit(&error) || (is_gone && error.sqlstate() == Some("23505"));
        if is_misfit && self.copy_again(name, error.cause()) { Ok(()) } else { Err(error) }
    }

    /// False if tables are not copied unasked.
    pub(super) fn copy_again(&mut self, name: &StreamName, cause: &str) -> bool {
        let table = self.state.tables().get(name).filter(|_| self.follows_schema() && self.state.copy_scn.is_some());
        let Some(table) = table.cloned() else { return false };
        tracing::info!("{} is going to be copied again: {cause}", TableName::of(&table.definition));
        self.state.put(Table { phase: Phase::Stale, ..table });
        self.follower.wants_copy = true;
        true
    }
}

/// Whether the destination has refused a row for its types, checks or partitions.
fn is_misfit(error: &Error) -> bool {
    error.sqlstate().is_some_and(|code| code.starts_with("22") || ["23502", "23514", "23P01", "55P04"].contains(&code))
}
