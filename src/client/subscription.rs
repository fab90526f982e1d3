//! A subscriber's stream, which outlasts its connections.

use std::{fmt, time::Duration};

use bytes::{Buf, Bytes};
use tokio::{
    sync::{mpsc, watch},
    task::JoinSet,
};

use super::{
    Connection, Error, ErrorKind, Frame, Transaction,
    acknowledger::{self, Confirmed},
    receiver::{self, Receiver},
    responses::{decode_lcr, decode_over, first_lcr},
    transaction::Assembler,
};
use crate::{
    lcr::decode::Decoder,
    proto::{AcknowledgeRequest, Heartbeat, Lcr, SubscribeRequest},
};

/// Responses read ahead of the subscriber, each of at most 4 MiB.
const READ_AHEAD: usize = 2;
const CLOSE_TIMEOUT: Duration = Duration::from_secs(30);

/// One step of a [`Subscription`].
#[derive(Clone, Debug)]
#[non_exhaustive]
#[expect(clippy::large_enum_variant, reason = "nearly every event is an LCR")]
pub enum Event {
    /// The next LCR, as sent: a chunked value follows its row in pieces. Its kind, its command and the kind of each
    /// of its values are known to this client.
    Lcr(Lcr),
    /// Where the stream stands. One that follows a reconnection may come inside a transaction.
    Heartbeat(Heartbeat),
    /// The connection broke, or another attempt to restore it failed. Nothing needs doing: the subscription keeps
    /// trying, and goes on after the last LCR that it gave.
    Disconnected(Error),
}

/// An open stream of a capture's LCRs, each given once and in order.
///
/// After an error it gives nothing but that error. Dropping it ends the stream; [`close`](Self::close) first waits
/// for the acknowledgements.
pub struct Subscription {
    start: Heartbeat,
    frames: mpsc::Receiver<Result<Frame, Error>>,
    /// What is left of the latest frame.
    run: Bytes,
    decoder: Decoder,
    /// The one that was lent last.
    event: Event,
    failure: Option<Error>,
    assembler: Assembler,
    wanted: watch::Sender<String>,
    confirmed: watch::Receiver<Confirmed>,
    _tasks: JoinSet<()>,
}

impl Connection {
    /// Opens a subscriber's stream. This first attempt is not repeated, so that a wrong address shows at once.
    ///
    /// To get each LCR exactly once, store each position together with what was made of it, and with the `epoch` and
    /// `capture_id` of [`Subscription::start`]. Then pass all three in the next request.
    pub async fn subscribe(&self, mut request: SubscribeRequest) -> Result<Subscription, Error> {
        let (channel, responses, start) = receiver::open(self, &mut request).await?;
        let (frame_sender, frames) = mpsc::channel(READ_AHEAD);
        let (channel_sender, channel) = watch::channel(channel);
        let (wanted, wanted_receiver) = watch::channel(String::new());
        let (confirmed_sender, confirmed) = watch::channel(Ok(String::new()));
        let capture = request.capture.clone();
        let subscriber = request.subscriber.clone();
        let acknowledgement = AcknowledgeRequest { capture, subscriber, epoch: start.epoch, position: String::new() };
        let assembler = Assembler::after(request.after_position.as_str().max(&start.position));

        let mut tasks = JoinSet::new();
        tasks.spawn(acknowledger::run(acknowledgement, channel, wanted_receiver, confirmed_sender));
        let receiver = Receiver { connection: self.clone(), request, frames: frame_sender, channel: channel_sender };
        tasks.spawn(receiver.run(responses, start.clone()));
        Ok(Subscription {
            start,
            frames,
            run: Bytes::new(),
            decoder: Decoder::default(),
            event: Event::Lcr(Lcr::default()),
            failure: None,
            assembler,
            wanted,
            confirmed,
            _tasks: tasks,
        })
    }
}

impl Subscription {
    /// The first heartbeat: where the stream began, and the epoch and capture that it is pinned to.
    pub fn start(&self) -> &Heartbeat {
        &self.start
    }

    /// Waits for the next event. Memory stays bounded, whatever the size of a transaction or a value.
    ///
    /// Cancelling the call loses nothing, so it can stand in a `select!` or under a timeout.
    pub async fn next(&mut self) -> Result<Event, Error> {
        self.next_borrowed().await?;
        Ok(std::mem::replace(&mut self.event, Event::Lcr(Lcr::default())))
    }

    /// As [`next`](Self::next), but only lends the event, so that the next LCR can be decoded into its memory.
    ///
    /// That allocates next to nothing, and is the faster way for a subscriber that does not keep its LCRs.
    pub async fn next_borrowed(&mut self) -> Result<&Event, Error> {
        while self.run.is_empty() {
            self.event = match self.next_frame().await? {
                Frame::Lcrs { run, .. } => {
                    self.run = run;
                    continue;
                }
                Frame::Heartbeat(heartbeat) => Event::Heartbeat(heartbeat),
                Frame::Disconnected(error) => Event::Disconnected(error),
            };
            return Ok(&self.event);
        }
        self.decode_next().map_err(|error| self.fail(error))?;
        Ok(&self.event)
    }

    /// Decodes the first LCR of the run over the latest event, and moves past it.
    fn decode_next(&mut self) -> Result<(), Error> {
        let (bytes, rest) = first_lcr(&self.run)?;
        let end = self.run.len() - rest.len();
        match &mut self.event {
            Event::Lcr(lcr) => decode_over(&self.run[end - bytes.len()..], bytes.len(), lcr, &mut self.decoder)?,
            other => *other = Event::Lcr(decode_lcr(bytes)?),
        }
        self.run.advance(end);
        Ok(())
    }

    /// Waits for the next whole transaction, with chunked values and long DDL text put together again.
    ///
    /// One whose LCRs take more than `max_bytes` on the wire is [`ErrorKind::TooLarge`]; decoded, small rows take a
    /// few times that. Cancelling the call loses nothing. Use [`next`](Self::next) as well only between transactions.
    pub async fn next_transaction(&mut self, max_bytes: usize) -> Result<Transaction, Error> {
        loop {
            let whole = match self.next().await? {
                Event::Lcr(lcr) => self.assembler.add(lcr, max_bytes).map_err(|error| self.fail(error))?,
                Event::Heartbeat(heartbeat) => self.assembler.advance(heartbeat.position),
                Event::Disconnected(_) => None,
            };
            if let Some(transaction) = whole {
                return Ok(transaction);
            }
        }
    }

    /// Lets the service forget everything up to a position, so call it only when that is safe on your side.
    ///
    /// It returns at once. The acknowledgement is sent in the background, again after a reconnection if need be, and
    /// a refusal becomes the subscription's error.
    pub fn acknowledge(&self, position: &str) {
        self.wanted.send_if_modified(|wanted| {
            let is_higher = position > wanted.as_str();
            if is_higher {
                position.clone_into(wanted);
            }
            is_higher
        });
    }

    /// Waits up to 30 seconds until every acknowledgement is durable on the server, and ends the stream.
    pub async fn close(mut self) -> Result<(), Error> {
        let wanted = self.wanted.borrow().clone();
        let settled = self.confirmed.wait_for(|confirmed| confirmed.as_ref().map_or(true, |done| *done >= wanted));
        // A receiver that cannot hand its frames over would never reconnect.
        let drained = async {
            while self.frames.recv().await.is_some() {}
            std::future::pending::<()>().await;
        };
        let unconfirmed = tokio::select! {
            Ok(confirmed) = settled => return confirmed.clone().map(drop),
            _ = tokio::time::timeout(CLOSE_TIMEOUT, drained) => "the server did not confirm the last acknowledgement",
        };
        Err(Error::new(ErrorKind::Unreachable, unconfirmed))
    }

    /// As [`Self::next`], without decoding.
    pub(crate) async fn next_frame(&mut self) -> Result<Frame, Error> {
        if let Some(error) = self.failure.clone().or_else(|| self.confirmed.borrow().as_ref().err().cloned()) {
            return Err(error);
        }
        let frame = self.frames.recv().await.unwrap_or_else(|| Err(Error::ended()));
        frame.map_err(|error| self.fail(error))
    }

    fn fail(&mut self, error: Error) -> Error {
        self.run.clear();
        self.failure.insert(error).clone()
    }
}

impl fmt::Debug for Subscription {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Subscription").field("start", &self.start).finish_non_exhaustive()
    }
}
