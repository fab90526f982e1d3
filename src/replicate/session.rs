//! One connection's worth of replicating: the copies that are due, then the stream in batches.

use std::{
    collections::BTreeMap,
    rc::Rc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use futures_util::FutureExt;
use tokio::time::{timeout, timeout_at};

use super::{
    Options,
    copy::{Background, Copier},
    destination::{Checkpoint, Chores, Destination},
    dispatch::Dispatcher,
    failure::{gap, stream_failure},
    retry::{Batch, Retry},
    row::EncodedRow,
};
use crate::{
    client::{self, Frame, Subscription},
    error::Result,
    lcr,
    proto::{Instantiation, SubscribeRequest},
};

/// A transaction outlasts a brief outage, or a long one might never get through a proxy that limits streams. Past
/// this it is rolled back, to free the destination's locks.
const LONGEST_WAIT_IN_TRANSACTION: Duration = Duration::from_secs(30);
/// After a failure, how long the last acknowledgement has to reach the server.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Session<'a, D> {
    options: &'a Options,
    destination: D,
    retry: &'a mut Retry,
    dispatcher: Dispatcher<'a>,
    copier: Copier<'a>,
    background: Rc<Background<'a, D>>,
    /// It has read the stream, so the copies that are due were not left by an earlier session.
    has_followed: bool,
}

/// Why a session leaves its stream.
enum Pause {
    Idle,
    CopyDue,
}

impl<'a, D: Destination + 'a> Session<'a, D> {
    pub fn new(options: &'a Options, destination: D, retry: &'a mut Retry) -> Self {
        Self {
            options,
            destination,
            retry,
            dispatcher: Dispatcher::new(options),
            copier: Copier::new(options),
            background: Rc::new(Background::new()),
            has_followed: false,
        }
    }

    /// Returns when the stream is idle.
    pub async fn run(mut self) -> Result<()> {
        loop {
            // First, so that the server checks the epoch and the position before a copy that would be in vain.
            let mut subscription = self.subscribe(Vec::new()).await?;
            self.destination.start(subscription.start()).await?;

            if self.make_copies().await? {
                subscription = self.subscribe(Vec::new()).await?;
            }
            self.acknowledge(&self.position(), &subscription);
            let background = self.background.clone();
            let followed = tokio::select! {
                biased;
                followed = self.follow(&mut subscription) => followed,
                never = background.drive() => match never {},
            };
            self.has_followed = true;
            let pause = match followed {
                Ok(pause) => pause,
                Err(error) => {
                    let _ = timeout(CLOSE_TIMEOUT, subscription.close()).await;
                    return Err(error);
                }
            };
            subscription.close().await?;
            if matches!(pause, Pause::Idle) {
                return Ok(());
            }
        }
    }

    /// Carries out the options that change the stored state, once, and the copies that are due. False if the
    /// subscriber's stream is still open.
    async fn make_copies(&mut self) -> Result<bool> {
        let mut has_checked = false;
        if !self.retry.initialized {
            has_checked = self.instantiate().await?;
            self.copier.copy_first(&mut self.destination).await?;
            self.copier.recopy(&mut self.destination).await?;
            self.destination.commit(&self.position()).await?;
            self.retry.initialized = true;
        }
        self.dispatcher.needs_copy = false;
        for name in self.dispatcher.named.drain(..) {
            self.copier.missing.remove(&name);
        }
        // Catching a table up ends the subscriber's stream.
        self.copier.has_asked |= self.background.is_active();
        if self.has_followed && self.background.advance(self.options, &mut self.destination).await? {
            return Ok(std::mem::take(&mut self.copier.has_asked));
        }
        let committed_tables = self.options.copy_progress.committed_tables();
        let copied = self.copier.copy_awaited(&mut self.destination).await;
        if self.options.copy_progress.committed_tables() > committed_tables {
            self.retry.end_outage();
        }
        copied.map_err(|error| self.destination.explain_copy_failure(error))?;
        Ok(std::mem::take(&mut self.copier.has_asked) || has_checked)
    }

    /// Records `--instantiation-scn`, and has the server check that its stream goes on from each new SCN without a gap.
    /// False if there was none.
    async fn instantiate(&mut self) -> Result<bool> {
        let mut new = BTreeMap::new();
        for (table, scn) in &self.options.instantiations {
            new.extend(self.destination.instantiate(table.as_ref(), *scn)?.map(|name| (name, *scn)));
        }
        if new.is_empty() {
            return Ok(false);
        }
        let new =
            new.into_iter().map(|((object_owner, object_name), scn)| Instantiation { object_owner, object_name, scn });
        self.subscribe(new.collect()).await.map_err(|error| error.at("--instantiation-scn"))?;
        Ok(true)
    }

    /// A stream that is going to be read has no `instantiations`, because they would leave out definitions too.
    async fn subscribe(&mut self, instantiations: Vec<Instantiation>) -> Result<Subscription> {
        let stored = self.destination.checkpoint();
        let is_at_beginning = stored.as_ref().is_some_and(|stored| stored.position.is_empty());
        let Checkpoint { capture_id, epoch, position } = stored.unwrap_or_default();
        let request = SubscribeRequest {
            capture: self.options.capture.clone(),
            subscriber: self.options.subscriber.clone(),
            after_position: position,
            create_subscriber: true,
            epoch,
            capture_id,
            instantiations,
            ..Default::default()
        };
        let subscribed = self.options.connection.subscribe(request).await;
        // A server that is starting or standing by gives a reason, and is worth waiting for.
        self.retry.reached |= subscribed.as_ref().err().is_none_or(|error| error.reason().is_some());
        let subscription = subscribed.map_err(stream_failure)?;
        // The empty position asks for what follows the acknowledged one, which the server cannot know to be wrong.
        if is_at_beginning && !subscription.start().position.is_empty() {
            return Err(gap("someone else has acknowledged for this subscriber, or deleted it"));
        }
        Ok(subscription)
    }

    async fn follow(&mut self, subscription: &mut Subscription) -> Result<Pause> {
        tracing::info!("{} {} after position {:?}", D::ACTIVITY, self.options.capture, self.position());
        self.options.reporter.replicating();
        let mut is_capture_stopped = false;
        let mut last_active = Instant::now();
        let mut is_drained = false;
        loop {
            let ready = subscription.next_frame().now_or_never();
            if let Some(end) = self.due_end(matches!(ready, Some(Ok(Frame::Lcrs { .. })))) {
                self.commit(&end, subscription).await?;
                last_active = Instant::now();
            }
            if self.is_copy_due() {
                return Ok(Pause::CopyDue);
            }
            let idle_end = self.options.idle_exit.filter(|_| is_drained).and_then(|idle| last_active.checked_add(idle));
            let frame = match (ready, idle_end) {
                (Some(frame), _) => frame,
                (None, None) => subscription.next_frame().await,
                (None, Some(deadline)) => match timeout_at(deadline.into(), subscription.next_frame()).await {
                    Ok(frame) => frame,
                    Err(_) => {
                        let checkpoint = self.destination.checkpoint().unwrap_or_default();
                        super::report::warn_of_obstacle(self.options, checkpoint, is_capture_stopped).await;
                        return Ok(Pause::Idle);
                    }
                },
            };
            let in_batch = self.retry.batch.is_some();
            match frame.map_err(stream_failure)? {
                Frame::Lcrs { run, .. } => {
                    self.write_run(run, subscription).await?;
                    last_active = Instant::now();
                    is_drained = false;
                }
                Frame::Heartbeat(heartbeat) if heartbeat.end_of_queue && !in_batch => {
                    self.retry.end_outage();
                    is_capture_stopped = heartbeat.capture_stopped;
                    is_drained = heartbeat.abort_reason.is_empty();
                    // Only a stored position may be acknowledged, or the queue could drop what follows that one.
                    let chores = self.destination.catch_up(heartbeat.scanned_scn);
                    if heartbeat.position > self.position() || chores == Chores::Due {
                        self.commit(&heartbeat.position.max(self.position()), subscription).await?;
                    }
                    let has_chores = self.destination.catch_up(heartbeat.scanned_scn) != Chores::None;
                    is_drained &= (is_capture_stopped || !has_chores) && !self.background.is_active();
                    if self.copier.is_retry_due() && !self.background.is_active() {
                        return Ok(Pause::CopyDue);
                    }
                }
                // The queue has more, as it does while `tailrace verify` holds the stream.
                Frame::Heartbeat(_) => is_drained = false,
                Frame::Disconnected(error) if in_batch && last_active.elapsed() < LONGEST_WAIT_IN_TRANSACTION => {
                    tracing::warn!("trying again: {error}");
                }
                Frame::Disconnected(error) => return Err(error.into()),
            }
        }
    }

    /// Stops early if a copy is due. The next subscription then has the rest.
    async fn write_run(&mut self, mut run: Bytes, subscription: &Subscription) -> Result<()> {
        while !run.is_empty() && !self.is_copy_due() {
            self.write(&client::split_lcr(&mut run)?).await?;
            if let Some(end) = self.due_end(true) {
                self.commit(&end, subscription).await?;
            }
        }
        Ok(())
    }

    fn is_copy_due(&self) -> bool {
        self.retry.batch.is_none()
            && (self.dispatcher.needs_copy || self.background.is_active())
            && !self.background.is_loading()
    }

    async fn write(&mut self, lcr: &[u8]) -> Result<()> {
        let care = self.retry.batch.as_ref().map_or_else(|| self.retry.care(), |batch| batch.care);
        let batch = self.retry.batch.get_or_insert_with(|| {
            self.destination.set_care(care);
            Batch { began: Instant::now(), lcr_count: 0, care, end: None, last_boundary: None }
        });
        batch.lcr_count += 1;
        if batch.end.is_some() {
            batch.last_boundary = batch.end.take();
        }
        if let Some(row) = EncodedRow::read(lcr)? {
            return self.dispatcher.dispatch_row(&mut self.destination, &row).await;
        }
        let lcr = client::decode_lcr(lcr)?;
        self.background.watch(&lcr);
        batch.end = lcr::closes(&lcr).then(|| lcr.position.clone());
        self.dispatcher.dispatch(&mut self.destination, lcr).await
    }

    /// The end of the open batch, if it is time to commit it.
    fn due_end(&self, is_more: bool) -> Option<String> {
        let batch = self.retry.batch.as_ref().filter(|batch| batch.end.is_some())?;
        let is_due =
            !is_more || self.retry.cuts(batch) || self.destination.is_full(batch.began.elapsed(), batch.lcr_count);
        if is_due { batch.end.clone() } else { None }
    }

    async fn commit(&mut self, position: &str, subscription: &Subscription) -> Result<()> {
        self.dispatcher.needs_copy |= self.destination.do_chores().await?;
        self.destination.commit(position).await?;
        self.acknowledge(position, subscription);
        self.retry.committed(position);
        Ok(())
    }

    fn acknowledge(&self, position: &str, subscription: &Subscription) {
        if !self.background.is_active() {
            subscription.acknowledge(position);
        }
    }

    fn position(&self) -> String {
        self.destination.checkpoint().unwrap_or_default().position
    }
}
