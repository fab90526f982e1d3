//! A capture's queue and those who read it: durable names, acknowledgements, instantiation SCNs and streams.

mod acknowledge;
mod backlog;
mod continuity;
mod copy;
mod definer;
mod definitions;
mod filter;
mod hold;
mod joiner;
mod plan;
mod record;
mod report;
mod roster;
mod stream;
#[cfg(test)]
mod tests;

use std::{
    collections::BTreeMap,
    sync::{Arc, OnceLock, Weak},
};

use parking_lot::{Mutex, RwLock};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

pub use self::stream::{Delivery, HEADROOM, Stream};
use self::{
    definitions::Definitions,
    filter::Instantiations,
    record::{Acknowledgement, Registration},
};
use crate::{
    error::{Class, Error, Reason, Result},
    lcr::{Position, Scn},
    proto::SubscriberReport,
    queue::Queue,
    store::{Store, WriteBatch},
    threads,
};

#[derive(Clone, Debug)]
pub enum RunState {
    Running,
    Stopped,
    Aborted(Error),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Closing {
    Shutdown,
    Dropped,
    NewEpoch,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Summary {
    pub count: usize,
    /// How far all have acknowledged.
    pub applied_scn: Option<Scn>,
    /// The one that holds the oldest part of the queue, unless all have acknowledged everything.
    pub slowest: Option<String>,
}

/// Methods may block on the disk unless they say otherwise.
pub struct Subscribers {
    store: Store,
    capture_id: String,
    epoch: u64,
    queue: Arc<Queue>,
    /// Never held across I/O.
    members: Mutex<BTreeMap<String, Member>>,
    /// Held across each change to the store: shared by acknowledgements, which then share their syncs.
    changing: RwLock<()>,
    /// Keeps an older minimum from being released after a newer one.
    releasing: Mutex<()>,
    definitions: threads::Mutex<Definitions>,
    state: watch::Sender<RunState>,
    closed: OnceLock<Closing>,
}

#[derive(Clone)]
struct Member {
    registration: Arc<Registration>,
    instantiations: Arc<Instantiations>,
    acknowledged: Acknowledgement,
    /// Orders this subscriber's acknowledgements, and its reports.
    acknowledging: Arc<Mutex<()>>,
    connection: Weak<Connection>,
    report: Option<Arc<SubscriberReport>>,
    hold: Option<hold::Hold>,
    /// An acknowledged position, and the time of the first commit after it.
    oldest_commit: Option<(String, Option<prost_types::Timestamp>)>,
}

/// A subscriber's one open stream, which holds this for as long as it lasts.
#[derive(Default)]
struct Connection {
    ended: CancellationToken,
    reason: OnceLock<Error>,
    /// If the stream is that of a copy's plan.
    plan: OnceLock<Weak<plan::Plan>>,
}

impl Subscribers {
    pub fn open(store: &Store, queue: Arc<Queue>, capture_id: &str, epoch: u64) -> Result<Arc<Self>> {
        let mut members = BTreeMap::new();
        for (name, registration, acknowledged) in record::load(store, capture_id)? {
            let acknowledged = acknowledged.filter(|acknowledged| acknowledged.epoch == epoch);
            let mut member = Member::new(registration, acknowledged.unwrap_or_default())?;
            member.report = record::load_report(store, capture_id, &name)?.map(Arc::new);
            members.insert(name, member);
        }
        let acknowledgements = || members.values().map(|member| &member.acknowledged);
        let scanned = acknowledgements().filter(|it| it.definitions_stored).map(|it| it.offset).max();
        let mut definitions = Definitions::new(store, &queue, capture_id, epoch, scanned.unwrap_or(0));
        // Version 0.1.0 acknowledged without storing them.
        definitions.keep_below(acknowledgements().map(|it| it.offset).max().unwrap_or(0))?;
        let subscribers = Self {
            store: store.clone(),
            capture_id: capture_id.to_owned(),
            epoch,
            queue,
            members: Mutex::new(members),
            changing: RwLock::new(()),
            releasing: Mutex::new(()),
            definitions: threads::Mutex::new(definitions),
            state: watch::Sender::new(RunState::Stopped),
            closed: OnceLock::new(),
        };
        subscribers.release();
        Ok(Arc::new(subscribers))
    }

    /// Adds the removal of all of a capture's subscribers to `batch`.
    pub fn delete_records(batch: &mut WriteBatch, capture_id: &str) {
        record::delete_all(batch, capture_id);
        Definitions::delete_all(batch, capture_id);
    }

    pub fn queue(&self) -> &Arc<Queue> {
        &self.queue
    }

    /// For heartbeats. Say that a run has ended only once its last LCRs are durable. Does not block.
    pub fn set_state(&self, state: RunState) {
        self.state.send_replace(state);
    }

    /// Does not block.
    pub fn summary(&self) -> Summary {
        let members = self.members.lock();
        let slowest = members.iter().min_by_key(|(_, member)| &member.acknowledged.position);
        let holds_queue = |member: &Member| self.queue.bytes_from(member.acknowledged.offset) > 0;
        Summary {
            count: members.len(),
            applied_scn: members.values().map(|member| member.acknowledged.scn).min(),
            slowest: slowest.filter(|(_, member)| holds_queue(member)).map(|(name, _)| name.clone()),
        }
    }

    /// Ends every stream and refuses later calls. Nothing is written to the store after it returns.
    pub fn close(&self, why: Closing) {
        let why = *self.closed.get_or_init(|| why);
        self.members.lock().values().for_each(|member| member.disconnect(why.error()));
        drop(self.changing.write());
        drop(self.definitions.lock());
    }

    fn check_open(&self) -> Result<()> {
        self.closed.get().map_or(Ok(()), |why| Err(why.error()))
    }

    fn check_epoch(&self, epoch: u64) -> Result<()> {
        if epoch == 0 || epoch == self.epoch {
            return Ok(());
        }
        Err(epoch_changed(format!("the capture is in epoch {}, not {epoch}", self.epoch)))
    }

    fn member(&self, name: &str) -> Result<Member> {
        self.change_member(name, |member| member.clone())
    }

    fn change_member<T>(&self, name: &str, change: impl FnOnce(&mut Member) -> T) -> Result<T> {
        roster::check_name(name)?;
        let mut members = self.members.lock();
        let member = members.get_mut(name).ok_or_else(|| {
            Error::new(Class::NotFound, Reason::SubscriberNotFound, format!("the capture has no subscriber {name:?}"))
                .remedy("Create it first, or subscribe with create_subscriber")
        })?;
        Ok(change(member))
    }

    /// Ends the subscriber's stream, if it has one, in favour of a new one.
    fn connect(&self, name: &str) -> Result<Arc<Connection>> {
        let connection = Arc::default();
        self.change_member(name, |member| {
            let cause = format!("subscriber {name:?} has opened another stream");
            member.disconnect(
                Error::new(Class::Conflict, Reason::StreamReplaced, cause).remedy("Give each reader a name of its own"),
            );
            member.connection = Arc::downgrade(&connection);
        })?;
        // Checked last, so that closing either is seen here or sees this stream.
        self.check_open().map(|()| connection)
    }

    /// Lets the queue delete what every subscriber has durably acknowledged.
    fn release(&self) {
        let _in_order = self.releasing.lock();
        let lowest = self.members.lock().values().map(|member| member.acknowledged.offset).min();
        self.queue.release(lowest.unwrap_or(0));
    }

    /// Every position of a queue has the same width, so another is a mistake and would skip or repeat LCRs.
    fn parse_position(&self, text: &str) -> Result<Position> {
        let width = self.queue.end().position.as_bytes().len();
        let text = text.trim();
        let fits = text.is_empty() || text.len() == width || (width == 0 && text.len() < 256);
        Position::parse(text).filter(|_| fits).ok_or_else(|| {
            let shown = &text[..text.floor_char_boundary(80)];
            Error::new(
                Class::InvalidArgument,
                Reason::InvalidPosition,
                format!("{shown:?} is not a position of this capture"),
            )
            .remedy("Pass the whole `position` of an LCR or a heartbeat")
        })
    }
}

impl Member {
    fn new(registration: Registration, acknowledged: Acknowledgement) -> Result<Self> {
        let instantiations = Arc::new(Instantiations::new(&registration.instantiations)?);
        let registration = Arc::new(registration);
        let acknowledging = Arc::default();
        Ok(Self {
            registration,
            instantiations,
            acknowledged,
            acknowledging,
            connection: Weak::new(),
            report: None,
            hold: None,
            oldest_commit: None,
        })
    }

    fn disconnect(&self, reason: Error) {
        if let Some(connection) = self.connection.upgrade() {
            connection.reason.get_or_init(|| reason);
            connection.ended.cancel();
        }
    }
}

impl Connection {
    fn check(&self) -> Result<()> {
        self.reason.get().cloned().map_or(Ok(()), Err)
    }

    /// The result of `work`, unless the stream is ended first.
    async fn unless_ended<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.check()?;
        let result = self.ended.run_until_cancelled(work).await;
        self.check()?;
        result.unwrap_or_else(|| Err(Error::stopped()))
    }
}

impl Closing {
    fn error(self) -> Error {
        match self {
            Self::Shutdown => Error::new(Class::Unavailable, Reason::ShuttingDown, "the service is shutting down")
                .remedy("Connect again and resume after the last position"),
            Self::Dropped => Error::new(Class::NotFound, Reason::CaptureNotFound, "the capture was dropped"),
            Self::NewEpoch => epoch_changed("the capture's start SCN was moved back, which began a new epoch"),
        }
    }
}

fn epoch_changed(cause: impl Into<String>) -> Error {
    Error::new(Class::FailedPrecondition, Reason::EpochChanged, cause)
        .remedy("Its stream starts over: bring the destination back to the new start, and subscribe without a position")
}
