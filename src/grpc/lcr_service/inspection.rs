//! `InspectSource`, whose answer can be larger than one message.

use futures_util::stream;
use http::Response;
use tonic::body::Body;

use super::{
    Caller, LcrService, blocking,
    framing::{encode, replies},
};
use crate::{
    capture::admin::inspection::inspect,
    error::Result,
    proto::{InspectSourceRequest, InspectSourceResponse},
};

/// That leaves each 16 KiB of a message, on average.
const ITEMS_PER_RESPONSE: usize = 256;

impl LcrService {
    pub(super) async fn inspect_source(
        &self,
        caller: &Caller,
        request: InspectSourceRequest,
    ) -> Result<Response<Body>> {
        caller.may_act_as(&request.capture, &request.subscriber)?;
        let capture = self.service.registry.capture(&request.capture)?;
        let whole = blocking(move || inspect(&capture, &request)).await?;
        let mut parts = vec![encode(&InspectSourceResponse { activity: whole.activity, ..Default::default() })];
        for objects in whole.objects.chunks(ITEMS_PER_RESPONSE) {
            parts.push(encode(&InspectSourceResponse { objects: objects.to_vec(), ..Default::default() }));
        }
        for sequences in whole.sequences.chunks(ITEMS_PER_RESPONSE) {
            parts.push(encode(&InspectSourceResponse { sequences: sequences.to_vec(), ..Default::default() }));
        }
        Ok(replies(stream::iter(parts.into_iter().map(Ok))))
    }
}
