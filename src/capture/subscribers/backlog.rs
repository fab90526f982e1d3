//! What a subscriber has yet to get: how old it is, and which tables it is about.

use std::{collections::BTreeMap, ops::ControlFlow, time::SystemTime};

use prost::Message;
use prost_types::Timestamp;

use super::{
    Subscribers,
    filter::{self, Body, LcrHeader},
    record::Acknowledgement,
};
use crate::{
    error::Result,
    lcr::{Position, wire::Malformed},
    proto::{GetBacklogRequest, GetBacklogResponse, PendingTable, SubscribeRequest, TableName},
    queue::Cursor,
};

impl Subscribers {
    /// All but the capture's own state.
    pub fn backlog(&self, request: &GetBacklogRequest) -> Result<GetBacklogResponse> {
        let capture_id = request.capture_id.clone();
        self.check_identity(&SubscribeRequest { capture_id, epoch: request.epoch, ..Default::default() })?;
        let acknowledged = self.member(&request.subscriber)?.acknowledged;
        let after = self.parse_position(&request.after_position)?;
        // Taken first: the queue that is read below then has every commit up to its `scanned_scn`.
        let visible = self.queue.watch().borrow().clone();

        let mut pending = false;
        let mut tables = BTreeMap::<_, PendingTable>::new();
        self.read_after(&after, &acknowledged, |lcr| {
            if lcr.commit_scn > request.scn {
                return Ok(ControlFlow::Break(()));
            }
            pending = true;
            if !request.list_tables {
                return Ok(ControlFlow::Break(()));
            }
            // What stands between transactions changes no row.
            if lcr.in_transaction && !matches!(lcr.body, Body::Commit) {
                let (owner, name) = lcr.table()?.unwrap_or_default();
                let table = tables.entry((owner.to_vec(), name.to_vec())).or_default();
                table.commit_scn = table.commit_scn.max(lcr.commit_scn);
                if !matches!(lcr.body, Body::Row(_)) {
                    table.redefinition_scn = lcr.commit_scn;
                }
            }
            Ok(ControlFlow::Continue(()))
        })?;

        let text = |name: Vec<u8>| String::from_utf8_lossy(&name).into_owned();
        let tables = tables.into_iter().map(|((owner, name), table)| PendingTable {
            table: Some(TableName { object_owner: text(owner), object_name: text(name) }),
            ..table
        });
        Ok(GetBacklogResponse {
            scanned: visible.scanned_scn >= request.scn || visible.end.commit_scn > request.scn,
            pending,
            tables: tables.collect(),
            captured_scn: visible.end.commit_scn,
            ..Default::default()
        })
    }

    /// The age of the oldest commit that a subscriber has not acknowledged. `None` if the queue does not tell.
    pub fn lag_seconds(&self, name: &str) -> Option<f64> {
        let member = self.member(name).ok()?;
        let acknowledged = member.acknowledged;
        let commit_time = match member.oldest_commit {
            Some((position, time)) if position == acknowledged.position => time,
            _ => {
                let Some(time) = self.first_commit_time(&acknowledged).ok()? else { return Some(0.0) };
                self.change_member(name, |member| member.oldest_commit = Some((acknowledged.position, time))).ok()?;
                time
            }
        };
        Some(SystemTime::try_from(commit_time?).ok()?.elapsed().unwrap_or_default().as_secs_f64())
    }

    /// `None` if no transaction follows, and `Some(None)` if the log did not give its time.
    fn first_commit_time(&self, acknowledged: &Acknowledgement) -> Result<Option<Option<Timestamp>>> {
        let mut found = None;
        let after = Position::parse(&acknowledged.position).unwrap_or_default();
        self.read_after(&after, acknowledged, |lcr| {
            if !lcr.in_transaction {
                return Ok(ControlFlow::Continue(()));
            }
            found = Some(lcr.commit_time.map(Timestamp::decode).transpose().map_err(|_| Malformed)?);
            Ok(ControlFlow::Break(()))
        })?;
        Ok(found)
    }

    fn read_after(
        &self,
        after: &Position,
        acknowledged: &Acknowledgement,
        mut visit: impl FnMut(&LcrHeader<'_>) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        let hint = if after.as_str() >= acknowledged.position.as_str() { acknowledged.offset } else { 0 };
        let mut cursor = Cursor::seek(&self.queue, after, hint)?;
        let end = self.queue.end().offset;
        let mut run = Vec::new();
        while let Some(frame) = cursor.peek(end)? {
            run.clear();
            cursor.read(&frame, &mut run)?;
            for lcr in filter::lcrs(&run) {
                let lcr = lcr?;
                if lcr.position > after.as_bytes() && visit(&lcr)?.is_break() {
                    return Ok(());
                }
            }
        }
        Ok(())
    }
}
