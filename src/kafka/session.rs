//! One producer's worth of publishing: the copies that are due, then the stream in batches.

use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::{Instant, timeout, timeout_at};
use tonic::{Code, Status};

use super::{
    Memory, Name, Options,
    failure::{quoted, stop},
    producer::Producer,
    publisher::Publisher,
    state::{Load, Progress, START_AGAIN, State, Table},
    topics::Topics,
};
use crate::{
    client::{self, CopyEvent, Event, Subscription, TableCopy},
    error::{Class, Error, Reason, Result},
    lcr,
    proto::{CopyTablesRequest, Dialect, Heartbeat, SubscribeRequest, TableDefinition, TableName},
};

/// While more is waiting, a Kafka transaction ends at the first commit past this age.
const BATCH_TIME: Duration = Duration::from_millis(250);
/// Past this, a transaction that waits for the server is aborted.
const LONGEST_WAIT_IN_TRANSACTION: Duration = Duration::from_secs(30);

/// Returns when the stream is idle.
pub(super) async fn run(options: &Options, memory: &mut Memory) -> Result<()> {
    let (producer, metadata) = Producer::connect(options)?;
    let mut topics = Topics::new(options, &metadata)?;
    let starts_over = options.start_over && !memory.initialized;
    let mut state = State::take_over(options, &producer, &mut topics, !starts_over).await?;
    if starts_over {
        state.clear();
    }
    Session { publisher: Publisher::new(options, producer, topics, state), options, memory }.work().await
}

struct Session<'a> {
    publisher: Publisher<'a>,
    options: &'a Options,
    memory: &'a mut Memory,
}

/// Whole source transactions, and perhaps a part of one more, that Kafka has not committed.
struct Batch {
    began: Instant,
    /// Where it ends, unless that is inside a transaction.
    end: Option<String>,
}

impl Session<'_> {
    async fn work(&mut self) -> Result<()> {
        let instantiations = if self.memory.initialized { &[] } else { self.options.instantiations.as_slice() };
        for (table, scn) in instantiations {
            self.publisher.state.instantiate(table.as_ref(), *scn)?;
        }
        if self.publisher.state.progress.is_none() {
            self.begin().await?;
        } else if !instantiations.is_empty() {
            self.publisher.commit().await?;
        }
        if !self.memory.initialized {
            self.recopy().await?;
            self.memory.initialized = true;
        }
        loop {
            // First, so that the server checks the epoch and the position before a copy that would be in vain.
            let mut subscription = self.subscribe().await?;
            if self.copy_all().await? | self.copy_awaited_tables().await? {
                subscription = self.subscribe().await?;
            }
            subscription.acknowledge(self.publisher.state.position());
            if let Err(error) = self.follow(&mut subscription).await {
                let _ = timeout(Duration::from_secs(1), subscription.close()).await;
                return Err(error);
            }
            subscription.close().await?;
            if !self.publisher.wants_copy {
                return Ok(());
            }
        }
    }

    /// Commits a position before any change, so that topics with messages and no position mean a lost one.
    async fn begin(&mut self) -> Result<()> {
        let Options { capture, subscriber, format, prefix, start_over, .. } = self.options;
        let starts_over = *start_over && !self.memory.initialized;
        if !starts_over && let Some(topic) = self.publisher.topics.any_written().await? {
            let cause = format!("{topic} has been written to, but {} holds no position", prefix.state());
            return Err(stop(Reason::PositionLost, cause).remedy(START_AGAIN));
        }
        let Heartbeat { capture_id, epoch, position, .. } = self.subscribe().await?.start().clone();
        let (capture, subscriber) = (capture.clone(), subscriber.clone());
        let awaits = Some(if starts_over { Load::Replace } else { Load::First });
        let progress =
            Progress { capture, subscriber, format: *format, capture_id, epoch, position, awaits, copies: false };
        self.publisher.state.progress = Some(progress);
        self.publisher.commit().await
    }

    /// Stores nothing unless the copy is made, so that a mistaken name is not waited for.
    async fn recopy(&mut self) -> Result<()> {
        let may_copy = self.may_copy();
        let names = self.options.recopy.iter().map(|table| table.resolve(Dialect::Postgresql));
        let (names, state) = (names.collect::<Result<Vec<_>>>()?, &mut self.publisher.state);
        let copies_all = may_copy && state.progress.as_ref().is_some_and(|it| it.awaits.is_some());
        if names.is_empty() || copies_all {
            return Ok(());
        }
        for name in &names {
            state.put(name.clone(), Table::new(TableDefinition::default(), Some(Load::Replace)));
        }
        drop(self.subscribe().await?);
        let copy = self.begin_copy(&names).await?;
        self.load(copy).await?;
        let is_awaited = |name: &&Name| self.publisher.state.tables().get(*name).is_some_and(|it| it.awaits.is_some());
        match names.iter().find(is_awaited) {
            Some(name) => Err(Error::invalid(format!("the copy has no table {}", quoted(name)))
                .remedy("Give --recopy the name that the table has after the rules' transformations")),
            None => self.commit().await,
        }
    }

    fn may_copy(&self) -> bool {
        self.options.copy && !self.publisher.state.has_instantiations()
    }

    /// Makes the first copy, if it is due. False if it was not.
    async fn copy_all(&mut self) -> Result<bool> {
        if self.publisher.state.progress.as_ref().is_none_or(|progress| progress.awaits.is_none()) {
            return Ok(false);
        }
        let copy = if self.may_copy() { Some(self.begin_copy(&[]).await) } else { None };
        let copies = matches!(copy, Some(Ok(_)));
        match copy {
            None => {}
            Some(Ok(copy)) => self.load(copy).await?,
            Some(Err(error)) => match error.known_reason() {
                Some(Reason::CopyUnsupported) if self.publisher.state.position().is_empty() => {}
                Some(Reason::CopyUnsupported) => {
                    let cause = "Kafka has no stored position, and this subscriber's stream is past its beginning";
                    return Err(stop(Reason::ChangesLost, cause).remedy(format!(
                        "Run `tailrace prepare {}` and give the SCN that it prints to --instantiation-scn",
                        self.options.capture
                    )));
                }
                Some(Reason::TableNotFound) => {
                    let cause = format!("the capture has yet to read a drop or a rename: {error}");
                    return Err(Error::new(Class::Unavailable, Reason::TablesChanging, cause));
                }
                _ => return Err(error.into()),
            },
        }
        if let Some(progress) = &mut self.publisher.state.progress {
            (progress.awaits, progress.copies) = (None, copies);
        }
        self.commit().await.map(|()| true)
    }

    /// False if no table awaits a copy.
    async fn copy_awaited_tables(&mut self) -> Result<bool> {
        let tables = self.publisher.state.tables().iter();
        let awaited: Vec<_> =
            tables.filter(|(_, table)| table.awaits.is_some()).map(|(name, _)| name.clone()).collect();
        let mut groups = vec![awaited.as_slice()];
        while let Some(group) = groups.pop().filter(|group| !group.is_empty()) {
            match (self.begin_copy(group).await, group) {
                (Ok(copy), _) => {
                    self.load(copy).await?;
                    self.commit().await?;
                }
                (Err(error), _) if error.status().map(Status::code) != Some(Code::NotFound) => return Err(error.into()),
                // It has been dropped or renamed since. If the name returns, so does a definition.
                (Err(error), [name]) => tracing::warn!("{} is not copied for now: {error}", quoted(name)),
                (Err(_), _) => groups.extend(group.chunks(group.len().div_ceil(2))),
            }
        }
        self.publisher.wants_copy = false;
        Ok(!awaited.is_empty())
    }

    /// Returns once the source has given its snapshot.
    async fn begin_copy(&self, tables: &[Name]) -> Result<(CopyEvent, TableCopy), client::Error> {
        let tables = tables.iter().cloned().map(|(object_owner, object_name)| TableName { object_owner, object_name });
        let request = CopyTablesRequest {
            capture: self.options.capture.clone(),
            subscriber: self.options.subscriber.clone(),
            tables: tables.collect(),
            client_keeps_instantiations: true,
            ..Default::default()
        };
        let mut copy = self.options.connection.copy_tables(request).await?;
        Ok((copy.next().await?, copy))
    }

    /// Leaves the Kafka transaction open.
    async fn load(&mut self, (mut event, mut copy): (CopyEvent, TableCopy)) -> Result<()> {
        let completion = loop {
            match event {
                CopyEvent::Lcr(lcr) => self.publisher.publish(lcr).await?,
                CopyEvent::Complete(completion) => break completion,
            }
            event = copy.next().await?;
        };
        tracing::info!("copied tables as of SCN {}", completion.scn);
        for entry in completion.instantiations {
            self.publisher.state.set_copied((entry.object_owner, entry.object_name), entry.scn);
        }
        Ok(())
    }

    /// Asks for no instantiation SCNs, because they would leave out definitions too.
    async fn subscribe(&mut self) -> Result<Subscription> {
        let stored = self.publisher.state.progress.clone();
        let (capture, subscriber) = (self.options.capture.clone(), self.options.subscriber.clone());
        let mut request = SubscribeRequest { capture, subscriber, create_subscriber: true, ..Default::default() };
        let is_at_beginning = stored.as_ref().is_some_and(|stored| stored.position.is_empty());
        if let Some(Progress { capture_id, epoch, position, .. }) = stored {
            (request.capture_id, request.epoch, request.after_position) = (capture_id, epoch, position);
        }
        let subscribed = self.options.connection.subscribe(request).await;
        // A server that is starting or standing by gives a reason, and is worth waiting for.
        self.memory.reached |= subscribed.as_ref().err().is_none_or(|error| error.reason().is_some());
        let subscription = subscribed.map_err(stream_failure)?;
        // The empty position asks for what follows the acknowledged one, which the server cannot know to be wrong.
        if is_at_beginning && !subscription.start().position.is_empty() {
            return Err(gap("someone else has acknowledged for this subscriber, or deleted it"));
        }
        Ok(subscription)
    }

    /// Returns when the stream is idle, or a table needs a copy.
    async fn follow(&mut self, subscription: &mut Subscription) -> Result<()> {
        tracing::info!("publishing {} after position {:?}", self.options.capture, self.publisher.state.position());
        let (mut active, mut is_drained, mut batch) = (Instant::now(), false, None::<Batch>);
        loop {
            let ready = subscription.next().now_or_never();
            let is_more = matches!(ready, Some(Ok(Event::Lcr(_))));
            if let Some(Batch { end: Some(end), .. }) = batch.take_if(|batch| self.is_due(batch, is_more)) {
                self.advance(end, subscription).await?;
                active = Instant::now();
            }
            if batch.is_none() && self.publisher.wants_copy {
                return Ok(());
            }
            let idle_end = self.options.idle_exit.filter(|_| is_drained).and_then(|idle| active.checked_add(idle));
            let event = match (ready, idle_end) {
                (Some(event), _) => event,
                (None, None) => subscription.next().await,
                (None, Some(deadline)) => match timeout_at(deadline, subscription.next()).await {
                    Ok(event) => event,
                    Err(_) => return Ok(()),
                },
            };
            match event.map_err(stream_failure)? {
                Event::Lcr(lcr) => {
                    let closes = lcr::closes(&lcr);
                    let began = batch.map_or_else(Instant::now, |batch| batch.began);
                    let end = closes.then(|| lcr.position.clone());
                    self.publisher.publish(lcr).await?;
                    if closes {
                        self.memory.uncommitted.clone_from(&end);
                    }
                    (batch, active, is_drained) = (Some(Batch { began, end }), Instant::now(), false);
                }
                Event::Heartbeat(heartbeat) if heartbeat.end_of_queue && batch.is_none() => {
                    (self.memory.outage, is_drained) = (None, heartbeat.abort_reason.is_empty());
                    // Only a stored position may be acknowledged, or the queue could drop what follows that one.
                    if heartbeat.position.as_str() > self.publisher.state.position() {
                        self.advance(heartbeat.position, subscription).await?;
                    }
                }
                Event::Heartbeat(_) => {}
                Event::Disconnected(error) if batch.is_none() || active.elapsed() > LONGEST_WAIT_IN_TRANSACTION => {
                    return Err(error.into());
                }
                Event::Disconnected(error) => tracing::warn!("trying again: {error}"),
            }
        }
    }

    fn is_due(&self, batch: &Batch, is_more: bool) -> bool {
        let Some(end) = &batch.end else { return false };
        let is_careful = self.memory.careful.as_ref().is_some_and(|(from, until)| (from..=until).contains(&end));
        !is_more || is_careful || batch.began.elapsed() >= BATCH_TIME
    }

    async fn advance(&mut self, position: String, subscription: &Subscription) -> Result<()> {
        if let Some(progress) = &mut self.publisher.state.progress {
            progress.position = position;
        }
        self.commit().await?;
        subscription.acknowledge(self.publisher.state.position());
        Ok(())
    }

    async fn commit(&mut self) -> Result<()> {
        self.publisher.commit().await?;
        (self.memory.uncommitted, self.memory.outage, self.memory.timeouts) = (None, None, 0);
        Ok(())
    }
}

fn stream_failure(error: client::Error) -> Error {
    match error.known_reason() {
        Some(Reason::EpochChanged | Reason::CaptureReplaced | Reason::PositionNotRetained) => gap(&error.to_string()),
        Some(Reason::StreamReplaced) => {
            Error::new(Class::Conflict, Reason::Fenced, "a newer reader has taken over this subscriber")
                .remedy("Run one publisher for each --subscriber")
        }
        _ => error.into(),
    }
}

fn gap(cause: &str) -> Error {
    let cause = format!("the stream does not continue the topics: {}", cause.trim_end_matches('.'));
    stop(Reason::ChangesLost, cause).remedy("Begin again with --start-over")
}
