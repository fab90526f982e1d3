//! `InspectSource` and `DescribeTables`, whose answers can be larger than one message.

use futures_util::stream;
use http::Response;
use tonic::body::Body;

use super::{
    Caller, LcrService, blocking,
    framing::{encode, replies},
    streams::admit,
};
use crate::{
    capture::admin::{describe::describe_tables, inspection::inspect},
    error::Result,
    proto::{DescribeTablesRequest, DescribeTablesResponse, InspectSourceRequest, InspectSourceResponse},
};

/// That leaves each 16 KiB of a message, on average.
const ITEMS_PER_RESPONSE: usize = 256;
/// For the whole service. Each has a thread here and a session in the source.
pub const MAX_INSPECTIONS: usize = 16;

impl LcrService {
    /// The thread keeps the permit, since it goes on when its caller has left.
    async fn read_source<T: Send + 'static>(&self, read: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
        let permit = admit(&self.inspections, MAX_INSPECTIONS, "readings of a source's schema")?;
        blocking(move || {
            let _permit = permit;
            read()
        })
        .await
    }

    pub(super) async fn describe_tables(
        &self,
        caller: &Caller,
        request: DescribeTablesRequest,
    ) -> Result<Response<Body>> {
        caller.may_act_as(&request.capture, &request.subscriber)?;
        let capture = self.service.registry.capture(&request.capture)?;
        let (overview, tables) = self.read_source(move || describe_tables(&capture, &request.object_ids)).await?;
        let first = DescribeTablesResponse { overview: Some(overview), table: None };
        let rest = tables.into_iter().map(|table| DescribeTablesResponse { overview: None, table: Some(table) });
        Ok(replies(stream::iter(std::iter::once(first).chain(rest).map(|response| Ok(encode(&response))))))
    }

    pub(super) async fn inspect_source(
        &self,
        caller: &Caller,
        request: InspectSourceRequest,
    ) -> Result<Response<Body>> {
        caller.may_act_as(&request.capture, &request.subscriber)?;
        let capture = self.service.registry.capture(&request.capture)?;
        let whole = self.read_source(move || inspect(&capture, &request)).await?;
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
