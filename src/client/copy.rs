//! The initial copy.

use std::fmt;

use bytes::Bytes;
use prost::Message;

use super::{
    Channel, Connection, Error,
    responses::{Responses, decode_lcr, malformed, outlines, split_lcr},
};
use crate::{
    lcr::wire,
    proto::{BinaryRows, CopyCompletion, CopyPlan, CopyTablesRequest, CopyTablesResponse, Lcr},
};

/// The field of `CopyTablesResponse`.
const BINARY_ROWS: u8 = 4;

/// One step of a [`TableCopy`].
#[derive(Clone, Debug)]
#[non_exhaustive]
#[expect(clippy::large_enum_variant, reason = "nearly every event is an LCR")]
pub enum CopyEvent {
    /// A table's definition, one of its rows as an insert, or a piece of a chunked value of the row before.
    Lcr(Lcr),
    /// The copy is whole. Without this, what came before must be thrown away.
    Complete(CopyCompletion),
}

/// A part of a copy, with its LCRs still encoded.
pub(crate) enum CopyFrame {
    Lcrs(Bytes),
    Complete(CopyCompletion),
}

/// Tables as they are at one SCN. A copy cannot be resumed: after an error, begin another.
pub struct TableCopy {
    responses: Responses,
    /// A response that has only been looked at.
    unread: Option<Bytes>,
    /// What is left of the latest response.
    run: Bytes,
    end: Option<Result<CopyCompletion, Error>>,
}

impl Connection {
    /// Starts a copy, which ends any other stream of the subscriber. Subscribe when it is complete.
    ///
    /// An Oracle source without a connection refuses with the reason `COPY_UNSUPPORTED`, here or at the first
    /// [`TableCopy::next`]. A plan and binary rows are no [`CopyEvent`]s: ask for them with the generated client.
    pub async fn copy_tables(&self, request: CopyTablesRequest) -> Result<TableCopy, Error> {
        TableCopy::open(self.connect().await?, request).await
    }
}

impl TableCopy {
    pub(crate) async fn open(channel: Channel, request: CopyTablesRequest) -> Result<Self, Error> {
        let responses =
            Responses::open(channel, "/tailrace.v1.LcrService/CopyTables", request.max_joined_bytes, request).await?;
        Ok(Self { responses, unread: None, run: Bytes::new(), end: None })
    }

    /// Waits for the first response. Unless that is a plan, it is left for [`Self::next_frame`].
    pub(crate) async fn plan(&mut self) -> Result<Option<CopyPlan>, Error> {
        let response = self.responses.next_encoded().await?;
        let plan = CopyTablesResponse::decode(&response[..]).map_err(|_| malformed())?.plan;
        self.unread = plan.is_none().then_some(response);
        Ok(plan)
    }

    /// Waits for the next response. Unless that has binary rows, it is left for [`Self::next_frame`].
    pub(crate) async fn binary_rows(&mut self) -> Result<Option<BinaryRows>, Error> {
        if self.end.is_some() {
            return Ok(None);
        }
        let response = self.next_response().await?;
        if !has_binary_rows(&response) {
            self.unread = Some(response);
            return Ok(None);
        }
        Ok(CopyTablesResponse::decode(&response[..]).map_err(|_| malformed())?.binary_rows)
    }

    async fn next_response(&mut self) -> Result<Bytes, Error> {
        match self.unread.take() {
            Some(response) => Ok(response),
            None => self.responses.next_encoded().await,
        }
    }

    /// Waits for the next event. After the completion or an error, it repeats that.
    pub async fn next(&mut self) -> Result<CopyEvent, Error> {
        while self.run.is_empty() {
            match self.next_frame().await? {
                CopyFrame::Lcrs(run) => self.run = run,
                CopyFrame::Complete(completion) => return Ok(CopyEvent::Complete(completion)),
            }
        }
        decode_lcr(&split_lcr(&mut self.run)?).map(CopyEvent::Lcr)
    }

    /// As [`Self::next`], without decoding.
    pub(crate) async fn next_frame(&mut self) -> Result<CopyFrame, Error> {
        if let Some(end) = self.end.clone() {
            return end.map(CopyFrame::Complete);
        }
        let response = self.next_response().await.and_then(|response| {
            if has_binary_rows(&response) {
                return Err(Error::broken("a copy has binary rows where LCRs are due"));
            }
            let (run, completion) = Responses::split(response)?;
            outlines(&run).try_for_each(|lcr| lcr.map(drop))?;
            Ok((run, completion))
        });
        let (run, completion) = response.inspect_err(|error| self.end = Some(Err(error.clone())))?;
        self.end = completion.map(Ok);
        Ok(CopyFrame::Lcrs(run))
    }
}

fn has_binary_rows(response: &[u8]) -> bool {
    response.first() == Some(&wire::delimited_key(BINARY_ROWS))
}

impl fmt::Debug for TableCopy {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("TableCopy").finish_non_exhaustive()
    }
}
