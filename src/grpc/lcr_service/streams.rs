//! The calls that stream LCRs.

use std::sync::Arc;

use futures_util::stream::try_unfold;
use http::Response;
use tokio::{
    runtime::Handle,
    sync::{OwnedSemaphorePermit, Semaphore},
};
use tonic::body::Body;

use super::{
    Caller, LcrService, blocking,
    framing::{encode, frame, replies},
};
use crate::{
    capture::{admin::subscriptions, subscribers::Delivery},
    error::{Class, Error, Reason, Result},
    proto::{CopyTablesRequest, SubscribeRequest, SubscribeResponse},
};

/// For the whole service.
pub const MAX_STREAMS: usize = 1000;
/// Each has a thread here and a session in the source.
pub const MAX_COPIES: usize = 16;

impl LcrService {
    pub(super) async fn subscribe(&self, caller: &Caller, request: SubscribeRequest) -> Result<Response<Body>> {
        caller.may_act_as(&request.capture, &request.subscriber)?;
        let permit = admit(&self.streams, MAX_STREAMS, "streams")?;
        let capture = self.service.registry.capture(&request.capture)?;
        let stream = blocking(move || subscriptions::subscribe(&capture, &request)).await?;
        Ok(replies(try_unfold((stream, permit), |(mut stream, permit)| async {
            let message = match stream.next().await? {
                Delivery::Lcrs(run) => frame(run),
                Delivery::Other(heartbeat) => {
                    encode(&SubscribeResponse { lcrs: Vec::new(), heartbeat: Some(heartbeat) })
                }
            };
            Ok(Some((message, (stream, permit))))
        })))
    }

    pub(super) async fn copy_tables(&self, caller: &Caller, request: CopyTablesRequest) -> Result<Response<Body>> {
        caller.may_act_as(&request.capture, &request.subscriber)?;
        // The parts of a plan have a limit of their own.
        let permit = request.part.is_none().then(|| admit(&self.copies, MAX_COPIES, "copies")).transpose()?;
        let capture = self.service.registry.capture(&request.capture)?;
        let runtime = Handle::current();
        let copy =
            blocking(move || capture.subscribers()?.copy(request, capture.source()?, capture.copy_request(), runtime));
        Ok(replies(try_unfold(Some((copy.await?, permit)), |unfinished| async {
            let Some((mut copy, permit)) = unfinished else { return Ok(None) };
            Ok(Some(match copy.next().await? {
                Delivery::Lcrs(run) => (frame(run), Some((copy, permit))),
                Delivery::Other(other) => (encode(&other), other.completion.is_none().then_some((copy, permit))),
            }))
        })))
    }
}

pub(super) fn admit(permits: &Arc<Semaphore>, limit: usize, what: &str) -> Result<OwnedSemaphorePermit> {
    Arc::clone(permits).try_acquire_owned().map_err(|_| {
        Error::new(
            Class::LimitExceeded,
            Reason::TooManyStreams,
            format!("the service has {limit} {what} open, its limit"),
        )
        .remedy("Try again when one has ended")
    })
}
