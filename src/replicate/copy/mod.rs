//! Copies: the first one of all tables, those that the user asks for, and those of tables that the stream names later.
//!
//! Each is made in the same way. Its tables are stored as awaiting a copy, and the source gives a plan of them at one
//! SCN. Each table stops awaiting in the transaction that makes it whole, so after a fault only the others are copied,
//! at a later SCN. A server of version 0.1.0 gives no plan, and then a copy is one transaction.
//!
//! A destination has no transaction open while a copy begins. The source waits for open transactions before it gives a
//! snapshot, and may be the same cluster.

mod background;
mod jobs;
mod loader;
mod progress;

use std::{
    collections::HashSet,
    time::{Duration, Instant},
};

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use tonic::{Code, Status};

pub use self::{
    background::Background,
    loader::{Loader, Portion, planned_name},
    progress::CopyProgress,
};
use self::{jobs::OpenPlan, loader::Arrivals};
use super::{
    Options, StreamName,
    destination::{Destination, FirstCopy, Phase},
    failure::stop,
};
use crate::{
    client,
    error::{Class, Error, Reason, Result},
    lcr::Scn,
    proto::{CopyTablesRequest, TableName},
};

/// How long to go on taking snapshots while DDL lets no table be copied.
const PATIENCE: Duration = Duration::from_secs(60);
/// Between requests for a table that the source would not copy.
const PAUSES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(500))
    .with_max_delay(Duration::from_secs(300))
    .without_max_times();

pub struct Copier<'a> {
    options: &'a Options,
    /// The server has been asked for a copy.
    pub has_asked: bool,
    /// When to ask again for a table that was dropped or renamed, which the stream has yet to tell.
    retry_time: Option<Instant>,
    pauses: ExponentialBackoff,
    /// Its tables await it, and are loaded once that has been committed.
    planned: Option<OpenPlan>,
    /// Tables that DDL has got in the way of. In one range, a table is locked from its first row to its last.
    unsplit: HashSet<StreamName>,
    /// Tables that the source did not have when it was last asked. A backlog can hold many that have come and gone.
    pub missing: HashSet<StreamName>,
}

/// A copy for which the source has given its snapshot.
enum Begun {
    Plan(OpenPlan),
    Rows(Arrivals),
}

impl<'a> Copier<'a> {
    pub fn new(options: &'a Options) -> Self {
        Self {
            options,
            has_asked: false,
            retry_time: None,
            pauses: PAUSES.build(),
            planned: None,
            unsplit: HashSet::new(),
            missing: HashSet::new(),
        }
    }

    pub fn is_retry_due(&self) -> bool {
        self.retry_time.is_some_and(|time| Instant::now() >= time)
    }

    /// Begins the copy of all tables if that is due, wanted and possible.
    pub async fn copy_first(&mut self, destination: &mut impl Destination) -> Result<()> {
        if destination.first_copy() != FirstCopy::Due {
            return Ok(());
        } else if !self.options.copy {
            destination.end_first_copy(None);
            return Ok(());
        }
        let mut begun = self.begin(&[], true).await;
        if let Ok(Begun::Plan(open)) = &begun
            && !destination.await_first_copy(&open.plan).await?
        {
            drop(begun);
            begun = self.begin(&[], false).await;
        }
        let scn = match begun {
            Ok(Begun::Plan(open)) => Some(self.planned.insert(open).plan.scn),
            Ok(Begun::Rows(rows)) => Some(self.load_at_once(destination, rows).await?),
            Err(error) => match error.known_reason() {
                Some(Reason::CopyUnsupported) if position(destination).is_empty() => None,
                Some(Reason::CopyUnsupported) => return Err(self.past_beginning()),
                Some(Reason::TableNotFound) => {
                    let cause = format!("the capture has yet to read a drop or a rename: {error}");
                    return Err(Error::new(Class::Unavailable, Reason::TablesChanging, cause));
                }
                _ => return Err(error.into()),
            },
        };
        destination.end_first_copy(scn);
        commit(destination).await
    }

    fn past_beginning(&self) -> Error {
        let cause = "the destination has no stored position, and this subscriber's stream is past its beginning";
        stop(Reason::ChangesLost, cause).remedy(format!(
            "Load the tables as of the SCN that `tailrace prepare {}` prints and give --instantiation-scn, or go on \
             from here with --no-copy",
            self.options.capture
        ))
    }

    /// Carries out `--recopy`. A name that neither side knows is an error, and is not stored, or it would be waited for.
    pub async fn recopy(&mut self, destination: &mut impl Destination) -> Result<()> {
        // A copy of all tables in this run has them already.
        if self.options.recopy.is_empty() || (self.has_asked && destination.first_copy() == FirstCopy::Made) {
            return Ok(());
        }
        let tables = self.options.recopy.iter().map(|table| destination.await_recopy(table));
        let tables = tables.collect::<Result<Vec<_>>>()?;
        let names: Vec<_> = tables.iter().map(|(name, _)| name.clone()).collect();
        let are_known = tables.iter().all(|(_, earlier)| *earlier != Phase::Unknown);
        match self.begin(&names, true).await {
            Ok(Begun::Plan(open)) => self.planned = Some(open),
            Ok(Begun::Rows(rows)) => drop(self.load_at_once(destination, rows).await?),
            Err(error) if is_not_found(&error) && are_known => {}
            Err(error) if error.known_reason() == Some(Reason::CopyUnsupported) => {
                let remedy = "Instead, load the table as of a later SCN and give --instantiation-scn SCHEMA.TABLE=SCN";
                return Err(stop(Reason::CopyUnsupported, "this source cannot be copied").remedy(remedy));
            }
            Err(error) => return Err(error.into()),
        }
        let planned = self.planned_names();
        for (name, earlier) in &tables {
            let is_missing = destination.table(name).phase == Phase::AwaitsCopy && !planned.contains(name);
            if *earlier == Phase::Unknown && is_missing {
                return Err(Error::invalid(format!("the copy has no table {}", destination.label(name)))
                    .remedy("Give --recopy the name that the table has after the rules' transformations"));
            }
        }
        Ok(())
    }

    pub async fn copy_awaited(&mut self, destination: &mut impl Destination) -> Result<()> {
        let planned = self.planned_names();
        let mut wanted = destination.awaited_tables();
        if self.is_retry_due() {
            self.missing.clear();
        }
        wanted.retain(|name| !planned.contains(name) && !self.missing.contains(name));
        if let Some(open) = self.planned.take() {
            wanted.extend(self.load_planned(destination, open).await?);
        }
        let mut deadline = Instant::now() + PATIENCE;
        while !wanted.is_empty() {
            wanted.sort();
            let changed = self.copy_tables(destination, &wanted).await?;
            if changed.len() < wanted.len() {
                deadline = Instant::now() + PATIENCE;
            } else if Instant::now() < deadline {
                tokio::time::sleep(Duration::from_secs(1)).await;
            } else {
                let cause = format!("DDL has kept {} locked or changing for 60 s", destination.label(&changed[0]));
                return Err(Error::new(Class::Unavailable, Reason::TablesChanging, cause));
            }
            wanted = changed;
        }
        if destination.awaited_tables().is_empty() {
            self.pauses = PAUSES.build();
            self.retry_time = None;
        } else {
            self.retry_time = self.pauses.next().map(|pause| Instant::now() + pause);
        }
        Ok(())
    }

    /// Copies those that the source has, and gives the ones that need another snapshot.
    async fn copy_tables(
        &mut self,
        destination: &mut impl Destination,
        names: &[StreamName],
    ) -> Result<Vec<StreamName>> {
        let mut groups = vec![names];
        let mut changed = Vec::new();
        while let Some(group) = groups.pop() {
            match (self.begin(group, true).await, group) {
                (Ok(Begun::Plan(open)), _) => changed.extend(self.load_planned(destination, open).await?),
                (Ok(Begun::Rows(rows)), _) => {
                    self.load_at_once(destination, rows).await?;
                    commit(destination).await?;
                }
                (Err(error), _) if !is_not_found(&error) => return Err(error.into()),
                (Err(_), [name]) => {
                    let table = destination.label(name);
                    tracing::warn!(
                        "{table} is not copied for now: it has been dropped or renamed, or has lost its rule"
                    );
                    self.missing.insert(name.clone());
                }
                (Err(_), _) => groups.extend(group.chunks(group.len().div_ceil(2))),
            }
        }
        Ok(changed)
    }

    async fn load_planned(&mut self, destination: &mut impl Destination, open: OpenPlan) -> Result<Vec<StreamName>> {
        let changed = jobs::load(self.options, destination, open, &self.unsplit).await?;
        self.unsplit.extend(changed.iter().cloned());
        Ok(changed)
    }

    /// Leaves the destination's transaction open, and gives the copy's SCN.
    async fn load_at_once(&self, destination: &mut impl Destination, rows: Arrivals) -> Result<Scn> {
        Ok(rows.load_tables(destination, &self.options.copy_progress.start(0, 0)).await?.scn)
    }

    fn planned_names(&self) -> HashSet<StreamName> {
        self.planned.iter().flat_map(|open| &open.plan.tables).map(planned_name).collect()
    }

    /// No tables stands for all.
    async fn begin(&mut self, tables: &[StreamName], wants_plan: bool) -> Result<Begun, client::Error> {
        self.has_asked = true;
        let tables = tables.iter().cloned().map(|(object_owner, object_name)| TableName { object_owner, object_name });
        let request = CopyTablesRequest {
            capture: self.options.capture.clone(),
            subscriber: self.options.subscriber.clone(),
            tables: tables.collect(),
            client_keeps_instantiations: true,
            plan: wants_plan,
            ..Default::default()
        };
        let mut call = self.options.connection.copy_tables(request).await?;
        Ok(match call.plan().await? {
            Some(plan) => Begun::Plan(OpenPlan { plan, call }),
            None => Begun::Rows(Arrivals::begin(call).await?),
        })
    }
}

fn position(destination: &impl Destination) -> String {
    destination.checkpoint().unwrap_or_default().position
}

async fn commit(destination: &mut impl Destination) -> Result<()> {
    destination.commit(&position(destination)).await
}

fn is_not_found(error: &client::Error) -> bool {
    error.status().map(Status::code) == Some(Code::NotFound)
}
