//! The task behind a subscription: reads the stream, checks it, and opens it again where it broke off.

use bytes::Bytes;
use tokio::sync::{mpsc, watch};

use super::{
    Backoff, Channel, Connection, Error, ErrorKind,
    responses::{Responses, outlines},
};
use crate::proto::{Heartbeat, SubscribeRequest};

/// A part of the stream, with its LCRs still encoded.
pub(crate) enum Frame {
    Lcrs {
        run: Bytes,
        /// The last position in `run` that is between transactions.
        closed: Option<String>,
    },
    Heartbeat(Heartbeat),
    Disconnected(Error),
}

pub(super) struct Receiver {
    pub connection: Connection,
    /// Always says how to go on from the last frame sent.
    pub request: SubscribeRequest,
    pub frames: mpsc::Sender<Result<Frame, Error>>,
    /// Where acknowledgements go.
    pub channel: watch::Sender<Channel>,
}

/// Opens the stream, reads its first heartbeat, and pins `request` to what that says.
pub(super) async fn open(
    connection: &Connection,
    request: &mut SubscribeRequest,
) -> Result<(Channel, Responses, Heartbeat), Error> {
    let channel = connection.connect().await?;
    let mut responses = Responses::open(
        channel.clone(),
        "/tailrace.v1.LcrService/Subscribe",
        request.max_joined_bytes,
        request.clone(),
    )
    .await?;
    let (run, first) = responses.next::<Heartbeat>().await?;
    let first = first.filter(|_| run.is_empty()).ok_or_else(|| Error::broken("it does not start with a heartbeat"))?;
    if first.source.is_none() && (request.with_definitions || request.max_joined_bytes > 0) {
        let message = "the server is of version 0.1.0, which neither repeats definitions nor joins values. Upgrade it.";
        return Err(Error::new(ErrorKind::Refused, message));
    }
    (request.epoch, request.capture_id) = (first.epoch, first.capture_id.clone());
    // A subscriber that someone deletes later stays deleted.
    request.create_subscriber = false;
    Ok((channel, responses, first))
}

impl Receiver {
    pub(super) async fn run(mut self, responses: Responses, first: Heartbeat) {
        let mut error = self.forward(responses, first).await;
        let mut backoff = Backoff::default();
        while error.kind() == ErrorKind::Unreachable {
            self.send(Frame::Disconnected(error)).await;
            backoff.wait().await;
            error = match open(&self.connection, &mut self.request).await {
                Ok((channel, responses, first)) => {
                    backoff = Backoff::default();
                    self.channel.send_replace(channel);
                    self.forward(responses, first).await
                }
                Err(error) => error,
            };
        }
        let _ = self.frames.send(Err(error)).await;
    }

    /// Passes one stream on, and says why it ended.
    async fn forward(&mut self, mut responses: Responses, first: Heartbeat) -> Error {
        let mut response = Ok((Bytes::new(), Some(first)));
        loop {
            if let Err(error) = async { self.pass_on(response?).await }.await {
                return error;
            }
            response = responses.next().await;
        }
    }

    async fn pass_on(&mut self, (run, heartbeat): (Bytes, Option<Heartbeat>)) -> Result<(), Error> {
        if !run.is_empty() {
            self.pass_run_on(run).await?;
        }
        let Some(heartbeat) = heartbeat else { return Ok(()) };
        if heartbeat.position > self.request.after_position {
            self.request.after_position.clone_from(&heartbeat.position);
        }
        let Heartbeat { abort_reason: reason, abort_message: message, .. } = heartbeat.clone();
        self.send(Frame::Heartbeat(heartbeat)).await;
        if reason.is_empty() {
            return Ok(());
        }
        let message = format!("capture {} has aborted ({reason}): {message}", self.request.capture);
        Err(Error::new(ErrorKind::CaptureAborted, message))
    }

    /// Whatever precedes a fault is still passed on.
    async fn pass_run_on(&mut self, run: Bytes) -> Result<(), Error> {
        let mut last = self.request.after_position.as_str();
        let mut closed = None;
        let mut length = 0;
        let checked = outlines(&run).try_for_each(|lcr| {
            let lcr = lcr?;
            if lcr.position <= last {
                return Err(Error::broken(format_args!("position {:?} follows {last:?}", lcr.position)));
            }
            (last, length) = (lcr.position, length + lcr.length);
            closed = if lcr.closes { Some(last) } else { closed };
            Ok(())
        });
        let frame = Frame::Lcrs { run: run.slice(..length), closed: closed.map(str::to_owned) };
        self.request.after_position = last.to_owned();
        self.send(frame).await;
        checked
    }

    /// Sending fails only once the subscription is gone, and that ends this task too.
    async fn send(&self, frame: Frame) {
        let _ = self.frames.send(Ok(frame)).await;
    }
}
