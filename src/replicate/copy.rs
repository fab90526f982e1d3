//! Copies: the first one of all tables, those that the user asks for, and those of tables that the stream names later.
//!
//! A destination has no transaction open while a copy begins. The source waits for open transactions before it gives a
//! snapshot, and may be the same cluster.

use std::time::{Duration, Instant};

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use tonic::{Code, Status};

use super::{
    Options, StreamName,
    destination::{Destination, FirstCopy, Phase},
    failure::stop,
};
use crate::{
    client::{self, CopyEvent, TableCopy},
    error::{Class, Error, Reason, Result},
    lcr::Scn,
    proto::{CopyTablesRequest, TableName},
};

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
}

/// A copy for which the source has given its snapshot.
struct Begun {
    first: CopyEvent,
    rest: TableCopy,
}

impl<'a> Copier<'a> {
    pub fn new(options: &'a Options) -> Self {
        Self { options, has_asked: false, retry_time: None, pauses: PAUSES.build() }
    }

    pub fn is_retry_due(&self) -> bool {
        self.retry_time.is_some_and(|time| Instant::now() >= time)
    }

    /// Copies all tables if that is due, wanted and possible.
    pub async fn copy_first(&mut self, destination: &mut impl Destination) -> Result<()> {
        if destination.first_copy() != FirstCopy::Due {
            return Ok(());
        } else if !self.options.copy {
            destination.end_first_copy(None);
            return Ok(());
        }
        let scn = match self.begin(&[]).await {
            Ok(copy) => Some(load(destination, copy).await?),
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
        match self.begin(&names).await {
            Ok(copy) => drop(load(destination, copy).await?),
            Err(error) if is_not_found(&error) && are_known => {}
            Err(error) if error.known_reason() == Some(Reason::CopyUnsupported) => {
                let remedy = "Instead, load the table as of a later SCN and give --instantiation-scn SCHEMA.TABLE=SCN";
                return Err(stop(Reason::CopyUnsupported, "this source cannot be copied").remedy(remedy));
            }
            Err(error) => return Err(error.into()),
        }
        for (name, earlier) in &tables {
            if *earlier == Phase::Unknown && destination.table(name).phase == Phase::AwaitsCopy {
                return Err(Error::invalid(format!("the copy has no table {}", destination.label(name)))
                    .remedy("Give --recopy the name that the table has after the rules' transformations"));
            }
        }
        Ok(())
    }

    pub async fn copy_awaited(&mut self, destination: &mut impl Destination) -> Result<()> {
        let mut awaited = destination.awaited_tables();
        awaited.sort();
        let mut groups = vec![awaited.as_slice()];
        while let Some(group) = groups.pop().filter(|group| !group.is_empty()) {
            match (self.begin(group).await, group) {
                (Ok(copy), _) => {
                    load(destination, copy).await?;
                    commit(destination).await?;
                }
                (Err(error), _) if !is_not_found(&error) => return Err(error.into()),
                (Err(error), [name]) => tracing::warn!("{} is not copied for now: {error}", destination.label(name)),
                (Err(_), _) => groups.extend(group.chunks(group.len().div_ceil(2))),
            }
        }
        if destination.awaited_tables().is_empty() {
            self.pauses = PAUSES.build();
            self.retry_time = None;
        } else {
            self.retry_time = self.pauses.next().map(|pause| Instant::now() + pause);
        }
        Ok(())
    }

    /// No tables stands for all.
    async fn begin(&mut self, tables: &[StreamName]) -> Result<Begun, client::Error> {
        self.has_asked = true;
        let tables = tables.iter().cloned().map(|(object_owner, object_name)| TableName { object_owner, object_name });
        let request = CopyTablesRequest {
            capture: self.options.capture.clone(),
            subscriber: self.options.subscriber.clone(),
            tables: tables.collect(),
            client_keeps_instantiations: true,
            ..Default::default()
        };
        let mut rest = self.options.connection.copy_tables(request).await?;
        Ok(Begun { first: rest.next().await?, rest })
    }
}

/// Leaves the destination's transaction open, and gives the copy's SCN.
async fn load(destination: &mut impl Destination, mut copy: Begun) -> Result<Scn> {
    let mut event = copy.first;
    loop {
        match event {
            CopyEvent::Lcr(lcr) => destination.load(lcr).await?,
            CopyEvent::Complete(completion) => return destination.end_copy(&completion).await.map(|()| completion.scn),
        }
        event = copy.rest.next().await?;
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
