//! One subscriber's stream. It reads only when asked for the next response, so a reader that stalls costs one buffer.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::{
    sync::{Semaphore, watch},
    time::sleep_until,
};

use super::{
    Connection, RunState, Subscribers,
    definer::{Definer, LookUp},
    filter::{Filter, Instantiations},
    hold,
    joiner::Joiner,
};
use crate::{
    error::{Class, Error, Reason, Result},
    lcr::{Position, Scn},
    proto::{Heartbeat, SourceCapabilities, SubscribeRequest},
    queue::{Cursor, Frame, Visible},
    threads,
};

/// The bytes left free in front of a run, for the transport's own header.
pub const HEADROOM: usize = 5;
/// Frames are added to a response until this much has been read. With the largest frame, that is under 4 MiB.
const RESPONSE_BYTES: u64 = 128 << 10;
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);
/// How often a stream that is held looks whether it still is.
const HOLD_INTERVAL: Duration = Duration::from_millis(10);

/// Bounds the threads, and so the memory, that hundreds of streams use when a commit wakes them all.
static READERS: Semaphore = Semaphore::const_new(16);

pub enum Delivery<T> {
    /// [`HEADROOM`], then a run.
    Lcrs(Vec<u8>),
    Other(T),
}

pub struct Stream {
    /// For its heartbeats.
    pub source: Option<SourceCapabilities>,
    subscribers: Arc<Subscribers>,
    connection: Arc<Connection>,
    visible: watch::Receiver<Visible>,
    state: watch::Receiver<RunState>,
    /// Away while it reads on a blocking thread.
    reader: Option<Box<Reader>>,
    /// `None` before the first.
    heartbeat_due: Option<Instant>,
    /// No heartbeat has given the capture's present state.
    owes_state: bool,
}

struct Reader {
    name: String,
    cursor: Cursor,
    /// The subscriber has everything up to here.
    after: Position,
    /// The end of the last frame passed, or `after` at first.
    position: Position,
    between_transactions: bool,
    filter: Filter,
    stored: Arc<Instantiations>,
    own: Instantiations,
    effective: Instantiations,
    /// The SCN of the hold that keeps the next transaction back.
    held_at: Option<Scn>,
    /// Met after LCRs that could still be sent.
    failure: Option<Error>,
    definer: Option<Definer>,
    /// Holds the responses of a stream that is not sent as it is stored.
    joiner: Joiner,
}

impl Subscribers {
    pub(super) fn check_identity(&self, request: &SubscribeRequest) -> Result<()> {
        self.check_open()?;
        if !request.capture_id.is_empty() && request.capture_id != self.capture_id {
            let cause = "the capture has been dropped and created again, so changes may be missing from its stream";
            return Err(Error::new(Class::FailedPrecondition, Reason::CaptureReplaced, cause)
                .remedy("Copy the tables again; or, if it starts early enough, subscribe without capture_id"));
        }
        self.check_epoch(request.epoch)
    }

    pub fn subscribe(self: &Arc<Self>, request: &SubscribeRequest) -> Result<Stream> {
        self.check_identity(request)?;
        let name = &request.subscriber;
        let own = Instantiations::new(&request.instantiations)?;
        let after = self.parse_position(&request.after_position)?;
        let joiner = Joiner::new(request.max_joined_bytes)?;
        self.with_subscriber(name, request.create_subscriber, || {
            let member = self.member(name)?;
            let acknowledged = Position::parse(&member.acknowledged.position).unwrap_or_default();
            let after = if after.is_empty() { acknowledged.clone() } else { after };
            let hint = if after >= acknowledged { member.acknowledged.offset } else { 0 };
            let end = self.queue.end();
            let cursor = Cursor::seek(&self.queue, &after, hint)?;
            self.admit(request, &after)?;
            let reader = Reader {
                name: name.clone(),
                cursor,
                position: after.clone().min(end.position),
                definer: request.with_definitions.then(|| Definer::new(&after)),
                joiner,
                after,
                between_transactions: true,
                filter: Filter::default(),
                effective: member.instantiations.overridden_by(&own),
                stored: member.instantiations,
                own,
                held_at: None,
                failure: None,
            };
            Ok(Stream {
                source: None,
                subscribers: Arc::clone(self),
                // Last, so that a request that is refused leaves an open stream alone.
                connection: self.connect(name)?,
                visible: self.queue.watch(),
                state: self.state.subscribe(),
                reader: Some(Box::new(reader)),
                heartbeat_due: None,
                owes_state: false,
            })
        })
    }
}

impl Stream {
    /// Gives `with_definitions` the source's dictionary to fall back on.
    pub fn use_dictionary(&mut self, look_up: LookUp) {
        if let Some(definer) = self.reader.as_mut().and_then(|reader| reader.definer.as_mut()) {
            definer.look_up = look_up;
        }
    }

    /// Waits for the next response. An error is the stream's end.
    pub async fn next(&mut self) -> Result<Delivery<Heartbeat>> {
        Arc::clone(&self.connection).unless_ended(self.produce()).await
    }

    async fn produce(&mut self) -> Result<Delivery<Heartbeat>> {
        loop {
            if let Some(response) = self.reader.as_mut().and_then(|reader| reader.joiner.next_response()) {
                return Ok(Delivery::Lcrs(response));
            }
            // The state is read first: once it says that the run has ended, the end read after it is final.
            self.owes_state |= self.state.has_changed().unwrap_or(false);
            let state = self.state.borrow_and_update().clone();
            let visible = self.visible.borrow_and_update().clone();
            let reader = self.reader.as_ref().ok_or_else(Error::stopped)?;
            reader.failure.clone().map_or(Ok(()), Err)?;
            let at_end = reader.cursor.offset() >= visible.end.offset;
            let is_due = |due| reader.between_transactions && (threads::now() >= due || (at_end && self.owes_state));
            match self.heartbeat_due.filter(|due| !is_due(*due)) {
                None => {
                    self.heartbeat_due = Some(threads::now() + HEARTBEAT_INTERVAL);
                    self.owes_state = !at_end;
                    let epoch = self.subscribers.epoch;
                    let capture_id = self.subscribers.capture_id.clone();
                    return Ok(Delivery::Other(Heartbeat {
                        epoch,
                        capture_id,
                        source: self.source,
                        ..reader.heartbeat(&visible, state)
                    }));
                }
                Some(due) if at_end => tokio::select! {
                    _ = self.visible.changed() => {}
                    _ = self.state.changed() => self.owes_state = true,
                    () = sleep_until(due.into()) => {}
                },
                Some(_) if reader.held_at.is_some() && reader.held_at == self.subscribers.held_scn(&reader.name)? => {
                    tokio::time::sleep(HOLD_INTERVAL).await;
                }
                Some(due) => {
                    let response = self.read(visible.end.offset, threads::now() >= due).await?;
                    if self.reader.as_ref().is_some_and(|reader| reader.held_at.is_some()) {
                        // A subscriber that ends when it is idle has to know that more is waiting.
                        self.heartbeat_due = Some(threads::now());
                    }
                    if response.len() > HEADROOM {
                        return Ok(Delivery::Lcrs(response));
                    }
                }
            }
        }
    }

    async fn read(&mut self, end: u64, stop_between_transactions: bool) -> Result<Vec<u8>> {
        let permit = READERS.acquire().await;
        let mut reader = self.reader.take().ok_or_else(Error::stopped)?;
        let subscribers = Arc::clone(&self.subscribers);
        let read = tokio::task::spawn_blocking(move || {
            let _permit = permit;
            let mut response = vec![0; HEADROOM];
            reader.failure = reader.fill(&subscribers, end, stop_between_transactions, &mut response).err();
            reader.cursor.rest();
            if reader.definer.is_some() || reader.joiner.joins() {
                let run = response.split_off(HEADROOM);
                reader.failure = reader.rewrite(&subscribers, run).err().or(reader.failure.take());
            }
            (reader, response)
        });
        let (reader, response) = read.await.map_err(|_| Error::internal("reading the queue was interrupted"))?;
        self.reader = Some(reader);
        Ok(response)
    }
}

impl Reader {
    fn heartbeat(&self, visible: &Visible, state: RunState) -> Heartbeat {
        let position = if self.position < self.after { String::new() } else { self.position.to_string() };
        if self.cursor.offset() < visible.end.offset {
            // Another transaction may commit at the same SCN.
            return Heartbeat {
                position,
                scanned_scn: self.cursor.passed_scn().saturating_sub(1),
                ..Default::default()
            };
        }
        let capture_stopped = !matches!(state, RunState::Running);
        let (abort_reason, abort_message) = match state {
            RunState::Aborted(error) => (error.reason().to_string(), error.to_string()),
            _ => Default::default(),
        };
        let scanned_scn = visible.scanned_scn;
        let end_of_queue = true;
        Heartbeat {
            position,
            scanned_scn,
            end_of_queue,
            capture_stopped,
            abort_reason,
            abort_message,
            ..Default::default()
        }
    }

    /// Hands a run to the joiner, with the definitions that it lacks.
    fn rewrite(&mut self, subscribers: &Subscribers, run: Vec<u8>) -> Result<()> {
        let Some(definer) = &mut self.definer else { return self.joiner.add(&run) };
        let mut definitions = subscribers.definitions.lock();
        subscribers.check_open()?;
        // Under a hold, the run ends inside the frame at the cursor.
        definitions.scan(self.cursor.offset() + u64::from(self.held_at.is_some()))?;
        let mut defined = Vec::with_capacity(run.len());
        let outcome = definer.copy(&run, &mut definitions, &mut defined);
        drop(definitions);
        self.joiner.add(&defined).and(outcome)
    }

    /// If a hold keeps a part of the frame back, appends what precedes that. The frame is then read again later.
    fn stops_in(&mut self, frame: &Frame, held_scn: Scn, out: &mut Vec<u8>) -> Result<bool> {
        if frame.sealed && frame.commit_scn <= held_scn {
            return Ok(false);
        }
        let mut run = Vec::new();
        self.cursor.read_ahead(frame, &mut run)?;
        let Some(allowed) = hold::cut(&run, &self.after, self.between_transactions, held_scn)? else {
            return Ok(false);
        };
        if allowed.position > self.after {
            self.filter.copy(allowed.run, &self.after, &self.effective, out)?;
            self.after = allowed.position.clone();
            self.position = allowed.position;
        }
        self.between_transactions = true;
        Ok(true)
    }

    fn fill(&mut self, subscribers: &Subscribers, end: u64, stop_early: bool, out: &mut Vec<u8>) -> Result<()> {
        let mut latest = Some(subscribers.change_member(&self.name, |member| Arc::clone(&member.instantiations))?);
        // Asked after `end` was taken, so a hold that comes too late for this read is later than all that it reads.
        let held_scn = subscribers.held_scn(&self.name)?;
        self.held_at = None;
        let first = self.cursor.offset();
        let mut run = Vec::new();
        while self.cursor.offset() - first < RESPONSE_BYTES
            && (out.len() as u64) < RESPONSE_BYTES
            && let Some(frame) = self.cursor.peek(end)?
        {
            if let Some(latest) =
                latest.take_if(|latest| self.between_transactions && !Arc::ptr_eq(latest, &self.stored))
            {
                self.effective = latest.overridden_by(&self.own);
                self.stored = latest;
            }
            if let Some(scn) = held_scn
                && self.stops_in(&frame, scn, out)?
            {
                self.held_at = held_scn;
                break;
            }
            // Only the first frame after a seek can hold LCRs that the subscriber has, unless it is ahead of the queue.
            let may_repeat = self.position <= self.after && !self.after.is_empty();
            if frame.last_position <= self.after {
                self.cursor.skip(&frame);
                self.filter.has_part = !frame.sealed;
            } else if may_repeat || self.effective.cover_any_after(self.cursor.passed_scn()) {
                run.clear();
                self.cursor.read(&frame, &mut run)?;
                self.filter.copy(&run, &self.after, &self.effective, out)?;
            } else {
                self.cursor.read(&frame, out)?;
                self.filter.has_part = !frame.sealed;
            }
            (self.position, self.between_transactions) = (frame.last_position, frame.sealed);
            if stop_early && frame.sealed {
                break;
            }
        }
        Ok(())
    }
}
