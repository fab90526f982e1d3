//! One connection's worth of applying: the copies that are due, then the stream in batches.
//!
//! No transaction is open on the destination while a copy begins. The source waits for open transactions before it
//! gives a snapshot, and may be the same cluster.

use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::{Instant, timeout_at};
use tonic::{Code, Status};

use super::{
    Memory, Options,
    applier::Applier,
    copy,
    destination::Destination,
    failure::{reload, stop},
    names::TableName,
    state::{Phase, Progress, State, StreamName, Table},
};
use crate::{
    client::{self, CopyEvent, Event, Subscription, TableCopy},
    error::{Class, Error, Reason, Result},
    lcr,
    proto::{self, CopyTablesRequest, Dialect, Heartbeat, SubscribeRequest, TableDefinition},
};

/// While more is waiting, a batch ends at the first commit past either limit.
const BATCH_LCRS: usize = 10_000;
const BATCH_TIME: Duration = Duration::from_millis(500);
/// A transaction outlasts a brief outage, or a long one might never get through a proxy that limits streams. Past
/// this it is rolled back, to free the destination's locks.
const LONGEST_WAIT_IN_TRANSACTION: Duration = Duration::from_secs(30);
const FIRST_COPY_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_COPY_PAUSE: Duration = Duration::from_secs(300);

/// Returns when the stream is idle.
pub(super) async fn run(options: &Options, memory: &mut Memory) -> Result<()> {
    let mut destination = Destination::open(options, !memory.reached).await?;
    destination.suspect.clone_from(&memory.suspect);
    let state = match options.start_over && !memory.initialized {
        true => State::empty(options),
        false => State::load(&mut destination, options).await?,
    };
    let mut session = Session { applier: Applier::new(options, destination, state), options, memory, copy_again: None };
    let ended = session.work().await;
    session.memory.suspect = session.applier.destination.suspect;
    ended
}

struct Session<'a> {
    applier: Applier<'a>,
    options: &'a Options,
    memory: &'a mut Memory,
    /// When to ask again for the tables that the source would not copy, and how long the pause until then is.
    copy_again: Option<(Instant, Duration)>,
}

/// Whole transactions, and perhaps a part of one more, that the destination has not committed.
struct Batch {
    began: Instant,
    lcr_count: usize,
    /// Where it ends, unless that is inside a transaction.
    end: Option<String>,
}

impl Session<'_> {
    async fn work(&mut self) -> Result<()> {
        if !self.memory.initialized {
            self.initialize().await?;
            self.memory.initialized = true;
        }
        loop {
            // First, so that the server checks the epoch and the position before a copy that would be in vain.
            let mut subscription = self.subscribe().await?;
            if self.copy_awaited_tables().await? {
                subscription = self.subscribe().await?;
            }
            subscription.acknowledge(self.applier.state.position());
            let followed = self.follow(&mut subscription).await;
            if followed.is_err() {
                let _ = tokio::time::timeout(Duration::from_secs(1), subscription.close()).await;
                return followed;
            }
            subscription.close().await?;
            if !self.applier.wants_copy {
                return Ok(());
            }
        }
    }

    /// Gives a new subscriber its state, and stores what the options say about tables.
    async fn initialize(&mut self) -> Result<()> {
        if self.applier.state.progress.is_none() {
            let Heartbeat { capture_id, epoch, position, .. } = self.subscribe().await?.start().clone();
            let copy = if self.options.copy { self.begin_first_copy().await? } else { None };
            if self.options.copy && copy.is_none() && !position.is_empty() {
                let cause =
                    "the destination has no stored position, and this subscriber's stream is past its beginning";
                return Err(stop(Reason::ChangesLost, cause).remedy(
                    "Load the tables as of an SCN and give --instantiation-scn, or go on from here with --no-copy",
                ));
            }
            self.applier.state.clear(&mut self.applier.destination).await?;
            let copy_scn = match copy {
                Some(copy) => Some(copy::load(&mut self.applier, copy, self.options.start_over).await?),
                None => None,
            };
            let progress = Progress { capture_id, epoch, position, copy_scn };
            self.applier.state.begin(&mut self.applier.destination, progress).await?;
        }
        for name in &self.options.recopy {
            let table = self.stale(name)?;
            self.applier.state.put(&mut self.applier.destination, table).await?;
        }
        for (name, scn) in &self.options.instantiations {
            self.applier.state.instantiate(&mut self.applier.destination, name, *scn).await?;
        }
        self.applier.destination.commit().await
    }

    fn stale(&self, name: &TableName) -> Result<Table> {
        let state = &self.applier.state;
        let dialect = state.tables.values().next().map(|table| table.definition.dialect());
        let names = TableDefinition {
            object_owner: name.schema.clone(),
            object_name: name.table.clone(),
            dialect: Dialect::Postgresql.into(),
            ..Default::default()
        };
        match state.tables.values().find(|table| TableName::of(&table.definition) == *name) {
            _ if dialect == Some(Dialect::Oracle) => {
                Err(stop(Reason::CopyUnsupported, "an Oracle source cannot be copied")
                    .remedy(format!("Instead, {}", reload(Dialect::Oracle, name))))
            }
            Some(table) => Ok(Table { phase: Phase::Stale, ..table.clone() }),
            // Without an initial copy, a table is known only once the stream has named it.
            None if state.copy_scn().is_none() && dialect.is_some() => Ok(Table::new(names, Phase::Stale)),
            None => Err(Error::invalid(format!("--recopy names {name}, which this subscriber does not have"))),
        }
    }

    /// `None` if the source cannot be copied.
    async fn begin_first_copy(&self) -> Result<Option<(CopyEvent, TableCopy)>> {
        match self.begin_copy(&[]).await {
            Ok(copy) => Ok(Some(copy)),
            Err(error) => match error.known_reason() {
                Some(Reason::CopyUnsupported) => Ok(None),
                Some(Reason::TableNotFound) => {
                    let cause = format!("the capture has yet to read a drop or a rename: {error}");
                    Err(Error::new(Class::Unavailable, Reason::TablesChanging, cause))
                }
                _ => Err(error.into()),
            },
        }
    }

    /// False if no table awaits a copy.
    async fn copy_awaited_tables(&mut self) -> Result<bool> {
        self.applier.wants_copy = false;
        let awaited = self.applier.state.tables.iter().filter(|(_, table)| table.phase != Phase::Following);
        let mut awaited: Vec<_> = awaited.map(|(name, _)| name.clone()).collect();
        awaited.sort();
        let mut groups = vec![awaited.as_slice()];
        while let Some(group) = groups.pop().filter(|group| !group.is_empty()) {
            match (self.begin_copy(group).await, group) {
                (Ok(copy), _) => {
                    copy::load(&mut self.applier, copy, false).await?;
                    self.applier.destination.commit().await?;
                }
                (Err(error), _) if error.status().map(Status::code) != Some(Code::NotFound) => return Err(error.into()),
                // It has been dropped or renamed since, which the stream has yet to tell.
                (Err(error), [_]) => tracing::warn!("a table is not copied for now: {error}"),
                (Err(_), _) => groups.extend(group.chunks(group.len().div_ceil(2))),
            }
        }
        let pause = self.copy_again.map_or(FIRST_COPY_PAUSE, |(_, pause)| LONGEST_COPY_PAUSE.min(pause * 2));
        let is_done = self.applier.state.tables.values().all(|table| table.phase == Phase::Following);
        self.copy_again = (!is_done).then(|| (Instant::now() + pause, pause));
        Ok(!awaited.is_empty())
    }

    /// Returns once the source has given its snapshot.
    async fn begin_copy(&self, tables: &[StreamName]) -> Result<(CopyEvent, TableCopy), client::Error> {
        let table =
            |(owner, name): &StreamName| proto::TableName { object_owner: owner.clone(), object_name: name.clone() };
        let request = CopyTablesRequest {
            capture: self.options.capture.clone(),
            subscriber: self.options.subscriber.clone(),
            create_subscriber: false,
            tables: tables.iter().map(table).collect(),
            client_keeps_instantiations: true,
        };
        let mut copy = self.options.connection.copy_tables(request).await?;
        Ok((copy.next().await?, copy))
    }

    /// Asks for no instantiation SCNs: definitions that a copy covers still say which table has which name.
    async fn subscribe(&mut self) -> Result<Subscription> {
        let Progress { capture_id, epoch, position, .. } = self.applier.state.progress.clone().unwrap_or_default();
        let request = SubscribeRequest {
            capture: self.options.capture.clone(),
            subscriber: self.options.subscriber.clone(),
            after_position: position,
            create_subscriber: true,
            epoch,
            capture_id,
            ..Default::default()
        };
        let gap = |cause: &str| {
            let cause = format!("the stream does not continue the destination: {}", cause.trim_end_matches('.'));
            stop(Reason::ChangesLost, cause).remedy("Begin again with --start-over")
        };
        let subscribed = self.options.connection.subscribe(request).await;
        // A server that is starting or standing by gives a reason, and is worth waiting for.
        self.memory.reached |= subscribed.as_ref().err().is_none_or(|error| error.reason().is_some());
        let subscription = subscribed.map_err(|error| match error.known_reason() {
            Some(Reason::EpochChanged | Reason::CaptureReplaced | Reason::PositionNotRetained) => {
                gap(&error.to_string())
            }
            _ => error.into(),
        })?;
        // The empty position asks for what follows the acknowledged one, which the server cannot know to be wrong.
        let is_at_beginning = self.applier.state.progress.as_ref().is_some_and(|stored| stored.position.is_empty());
        if is_at_beginning && !subscription.start().position.is_empty() {
            return Err(gap("someone else has acknowledged for this subscriber, or deleted it"));
        }
        Ok(subscription)
    }

    /// Returns when the stream is idle, or a table needs a copy.
    async fn follow(&mut self, subscription: &mut Subscription) -> Result<()> {
        tracing::info!("applying {} after position {:?}", self.options.capture, self.applier.state.position());
        let (mut active, mut drained, mut batch) = (Instant::now(), false, None::<Batch>);
        loop {
            let ready = subscription.next().now_or_never();
            let is_more = matches!(ready, Some(Ok(Event::Lcr(_))));
            if let Some(Batch { end: Some(end), .. }) = batch.take_if(|batch| self.is_due(batch, is_more)) {
                self.commit(&end, subscription).await?;
                active = Instant::now();
            }
            if batch.is_none() && self.applier.wants_copy {
                return Ok(());
            }
            let deadline = self.options.idle_exit.filter(|_| drained).and_then(|idle| active.checked_add(idle));
            let event = match (ready, deadline) {
                (Some(event), _) => event,
                (None, None) => subscription.next().await,
                (None, Some(deadline)) => match timeout_at(deadline, subscription.next()).await {
                    Ok(event) => event,
                    Err(_) => return Ok(()),
                },
            };
            match event? {
                Event::Lcr(lcr) => {
                    let batch = batch.get_or_insert_with(|| Batch { began: Instant::now(), lcr_count: 0, end: None });
                    let closes = lcr::closes(&lcr);
                    (batch.lcr_count, batch.end) = (batch.lcr_count + 1, closes.then(|| lcr.position.clone()));
                    self.memory.uncommitted.get_or_insert_default().clone_from(&lcr.position);
                    self.applier.apply(lcr).await?;
                    (active, drained) = (Instant::now(), false);
                }
                Event::Heartbeat(heartbeat) if heartbeat.end_of_queue && batch.is_none() => {
                    self.memory.outage = None;
                    drained = heartbeat.abort_reason.is_empty();
                    self.applier.wants_copy |= self.copy_again.is_some_and(|(due, _)| Instant::now() >= due);
                    // Past commits that the subscriber's stored instantiation SCNs leave out.
                    if heartbeat.position.as_str() > self.applier.state.position() {
                        self.commit(&heartbeat.position, subscription).await?;
                    }
                }
                Event::Heartbeat(_) => {}
                Event::Disconnected(error) if batch.is_some() && active.elapsed() < LONGEST_WAIT_IN_TRANSACTION => {
                    tracing::warn!("trying again: {error}");
                }
                Event::Disconnected(error) => return Err(error.into()),
            }
        }
    }

    fn is_due(&self, batch: &Batch, is_more: bool) -> bool {
        let is_careful = self.applier.state.position() < self.memory.careful_until.as_str();
        let is_full = || batch.lcr_count >= BATCH_LCRS || batch.began.elapsed() >= BATCH_TIME;
        batch.end.is_some() && (!is_more || is_careful || self.applier.ran_ddl || is_full())
    }

    async fn commit(&mut self, position: &str, subscription: &Subscription) -> Result<()> {
        let Applier { destination, state, ran_ddl, .. } = &mut self.applier;
        state.advance(destination, position).await?;
        destination.commit().await.map_err(|error| error.at(format!("cannot commit up to position {position}")))?;
        subscription.acknowledge(position);
        (*ran_ddl, self.memory.uncommitted, self.memory.outage) = (false, None, None);
        Ok(())
    }
}
