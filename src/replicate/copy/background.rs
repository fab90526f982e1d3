//! Copies tables again on a connection of their own, while the stream goes on for the others.
//!
//! The stream leaves their changes out meanwhile, and acknowledges nothing. Once the rows are loaded, the same
//! connection reads that part of the stream again for these tables alone, and only then commits. So an attempt that is
//! given up leaves no trace, and whatever goes wrong falls back on a copy for which the stream waits.

use std::{
    cell::RefCell,
    collections::HashSet,
    convert::Infallible,
    future::poll_fn,
    pin::Pin,
    task::Poll,
    time::{Duration, Instant},
};

use futures_util::{FutureExt, future::LocalBoxFuture};
use tokio::time::{Sleep, sleep};

use super::loader::Arrivals;
use crate::{
    client::{self, Frame},
    error::{Error, Result},
    proto::{CopyTablesRequest, Lcr, SubscribeRequest, TableName, lcr::Kind},
    replicate::{
        Options, StreamName,
        destination::{Checkpoint, Destination},
        dispatch::Dispatcher,
        row::EncodedRow,
        stream_name,
    },
};

/// A migration is often several statements, each of which would make the copy begin again.
const DELAY: Duration = Duration::from_millis(250);
const MOST_RESTARTS: u32 = 3;
/// If the stream does not come to a commit in this time, it may be waiting for a lock that the copy holds.
const LONGEST_WAIT_FOR_STREAM: Duration = Duration::from_secs(15);

pub struct Background<'a, D>(RefCell<Inner<'a, D>>);

struct Inner<'a, D> {
    stage: Stage<'a, D>,
    tables: HashSet<StreamName>,
    /// Where the stream was when the attempt began.
    start: Checkpoint,
    start_time: Instant,
    restart_count: u32,
}

enum Stage<'a, D> {
    Idle,
    Loading(LocalBoxFuture<'a, Result<D>>),
    Loaded(D, Pin<Box<Sleep>>),
    /// DDL has come for one of its tables.
    Outdated,
    Failed,
}

impl<'a, D: Destination + 'a> Background<'a, D> {
    pub fn new() -> Self {
        Self(RefCell::new(Inner {
            stage: Stage::Idle,
            tables: HashSet::new(),
            start: Checkpoint::default(),
            start_time: Instant::now(),
            restart_count: 0,
        }))
    }

    /// The queue has to keep what the stream has had since it began.
    pub fn is_active(&self) -> bool {
        !matches!(self.0.borrow().stage, Stage::Idle)
    }

    pub fn is_loading(&self) -> bool {
        matches!(self.0.borrow().stage, Stage::Loading(_))
    }

    /// Makes progress for as long as it is polled.
    pub async fn drive(&self) -> Infallible {
        poll_fn(|context| {
            let stage = &mut self.0.borrow_mut().stage;
            if let Stage::Loading(loading) = stage {
                match loading.poll_unpin(context) {
                    Poll::Ready(Ok(worker)) => *stage = Stage::Loaded(worker, Box::pin(sleep(LONGEST_WAIT_FOR_STREAM))),
                    Poll::Ready(Err(error)) => *stage = failed(&error),
                    Poll::Pending => {}
                }
            }
            if let Stage::Loaded(_, deadline) = stage
                && deadline.poll_unpin(context).is_ready()
            {
                *stage = failed(&Error::internal("the stream has not come to a commit"));
            }
            Poll::Pending
        })
        .await
    }

    /// Gives up if an LCR that is not a row is about one of its tables.
    pub fn watch(&self, lcr: &Lcr) {
        let mut inner = self.0.borrow_mut();
        if !matches!(inner.stage, Stage::Loading(_) | Stage::Loaded(..)) {
            return;
        }
        let name = match &lcr.kind {
            Some(Kind::Table(definition)) => stream_name(definition),
            Some(Kind::Notice(notice)) => (notice.object_owner.clone(), notice.object_name.clone()),
            Some(Kind::Ddl(ddl)) => (ddl.base_table_owner.clone(), ddl.base_table_name.clone()),
            _ => return,
        };
        if inner.tables.contains(&name) {
            inner.restart_count += u32::from(inner.start_time.elapsed() > DELAY);
            inner.stage = Stage::Outdated;
        }
    }

    /// Called between batches: finishes an attempt, and begins the next. False if the tables that still await a copy
    /// are to have it while the stream waits.
    pub async fn advance(&self, options: &'a Options, destination: &mut D) -> Result<bool> {
        let stage = std::mem::replace(&mut self.0.borrow_mut().stage, Stage::Idle);
        let may_begin = match stage {
            Stage::Loading(_) => {
                self.0.borrow_mut().stage = stage;
                return Ok(true);
            }
            Stage::Loaded(worker, _) => self.finish(options, destination, worker).await?,
            Stage::Outdated => self.0.borrow().restart_count <= MOST_RESTARTS,
            Stage::Failed => false,
            Stage::Idle => true,
        };
        if may_begin
            && destination.copies_in_background()
            && let Ok(Some(worker)) = destination.open_worker().await
        {
            let tables = destination.awaited_tables();
            let mut inner = self.0.borrow_mut();
            inner.tables = tables.iter().cloned().collect();
            inner.start = destination.checkpoint().unwrap_or_default();
            inner.start_time = Instant::now();
            inner.stage = Stage::Loading(load(options, worker, tables).boxed_local());
            return Ok(true);
        }
        self.0.borrow_mut().restart_count = 0;
        Ok(false)
    }

    /// False if one of its tables still awaits a copy.
    async fn finish(&self, options: &Options, destination: &mut D, mut worker: D) -> Result<bool> {
        let (tables, start) = {
            let mut inner = self.0.borrow_mut();
            (std::mem::take(&mut inner.tables), inner.start.clone())
        };
        let end = destination.checkpoint().unwrap_or_default().position;
        if let Err(error) = catch_up(options, &mut worker, &tables, start, &end).await {
            failed::<D>(&error);
            return Ok(false);
        }
        worker.commit(&end).await?;
        destination.rejoin().await?;
        Ok(!destination.awaited_tables().iter().any(|name| tables.contains(name)))
    }
}

fn failed<'a, D>(error: &Error) -> Stage<'a, D> {
    tracing::info!("a copy beside the stream is given up, and the stream will wait for the next: {error}");
    Stage::Failed
}

/// Leaves the worker's transaction open.
async fn load<D: Destination>(options: &Options, mut worker: D, tables: Vec<StreamName>) -> Result<D> {
    sleep(DELAY).await;
    let request = CopyTablesRequest {
        capture: options.capture.clone(),
        subscriber: options.subscriber.clone(),
        tables: tables.into_iter().map(|(object_owner, object_name)| TableName { object_owner, object_name }).collect(),
        detached: true,
        ..Default::default()
    };
    let rows = Arrivals::begin(options.connection.copy_tables(request).await?).await?;
    rows.load_tables(&mut worker, &options.copy_progress.start(0, 0)).await?;
    Ok(worker)
}

/// Writes the changes to `tables` after `start` and up to `end` that their copy does not hold.
async fn catch_up(
    options: &Options,
    worker: &mut impl Destination,
    tables: &HashSet<StreamName>,
    start: Checkpoint,
    end: &str,
) -> Result<()> {
    if start.position.as_str() >= end {
        return Ok(());
    }
    let request = SubscribeRequest {
        capture: options.capture.clone(),
        subscriber: options.subscriber.clone(),
        after_position: start.position,
        epoch: start.epoch,
        capture_id: start.capture_id,
        ..Default::default()
    };
    let mut subscription = options.connection.subscribe(request).await?;
    let mut dispatcher = Dispatcher::new(options);
    let mut name = StreamName::default();
    loop {
        let mut run = match subscription.next_frame().await? {
            Frame::Lcrs { run, .. } => run,
            Frame::Heartbeat(heartbeat) if heartbeat.position.as_str() >= end => return Ok(()),
            Frame::Heartbeat(_) => continue,
            Frame::Disconnected(error) => return Err(error.into()),
        };
        while !run.is_empty() {
            let encoded = client::split_lcr(&mut run)?;
            if let Some(row) = EncodedRow::read(&encoded)? {
                if row.position > end {
                    return Ok(());
                }
                row.owner.clone_into(&mut name.0);
                row.name.clone_into(&mut name.1);
                if tables.contains(&name) {
                    dispatcher.dispatch_row(worker, &row).await?;
                }
                continue;
            }
            let lcr = client::decode_lcr(&encoded)?;
            if lcr.position.as_str() > end {
                return Ok(());
            } else if matches!(lcr.kind, Some(Kind::Commit(_))) {
                worker.event(&lcr).await?;
            }
            if lcr.position == end {
                return Ok(());
            }
        }
    }
}
