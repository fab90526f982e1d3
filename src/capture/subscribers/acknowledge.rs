//! Acknowledgements: cumulative, and durable before anything is deleted for them.

use std::time::SystemTime;

use super::{
    Subscribers,
    filter::{self, Body},
    record::Acknowledgement,
};
use crate::{
    error::{Class, Error, Reason, Result},
    lcr::Position,
    queue::Cursor,
    store::WriteBatch,
};

impl Subscribers {
    /// Returns the highest position acknowledged. An `epoch` of 0 matches any.
    pub fn acknowledge(&self, name: &str, position: &str, epoch: u64) -> Result<String> {
        let _shared = self.changing.read();
        self.check_open()?;
        self.check_epoch(epoch)?;
        let position = self.parse_position(position)?;
        let acknowledging = self.member(name)?.acknowledging;
        let _in_order = acknowledging.lock();
        let before = self.member(name)?.acknowledged;
        if position.as_str() <= before.position.as_str() {
            return Ok(before.position);
        }
        let mut acknowledged = self.locate(&position, &before)?;
        self.definitions.lock().keep_below(acknowledged.offset)?;
        acknowledged.definitions_stored = true;
        self.store.commit(acknowledged.put(&mut WriteBatch::default(), &self.capture_id, name))?;
        self.change_member(name, |member| member.acknowledged = acknowledged)?;
        self.release();
        Ok(position.to_string())
    }

    /// Finds what `position` frees of the queue, and the last whole transaction that it covers.
    pub(super) fn locate(&self, position: &Position, before: &Acknowledgement) -> Result<Acknowledgement> {
        let end = self.queue.end();
        if *position > end.position {
            let cause =
                format!("position {position} is beyond the end of the queue, which is {:?}", end.position.as_str());
            return Err(Error::new(Class::OutOfRange, Reason::PositionBeyondEnd, cause)
                .remedy("Acknowledge only positions that this capture has sent"));
        }
        let mut offset = end.offset;
        let mut scn = end.commit_scn;
        if *position < end.position {
            let mut cursor = Cursor::seek(&self.queue, position, before.offset)?;
            offset = cursor.offset();
            scn = before.scn.max(cursor.passed_scn());
            if let Some(frame) = cursor.peek(end.offset)?.filter(|frame| frame.sealed) {
                if frame.last_position == *position {
                    cursor.skip(&frame);
                    offset = cursor.offset();
                    scn = frame.commit_scn;
                } else {
                    let mut run = Vec::new();
                    cursor.read(&frame, &mut run)?;
                    for lcr in filter::lcrs(&run) {
                        match lcr? {
                            lcr if lcr.position > position.as_bytes() => break,
                            lcr if matches!(lcr.body, Body::Commit) => scn = lcr.commit_scn,
                            _ => {}
                        }
                    }
                }
            }
        }
        let time = Some(SystemTime::now().into());
        Ok(Acknowledgement {
            epoch: self.epoch,
            position: position.to_string(),
            scn,
            offset,
            time,
            definitions_stored: false,
        })
    }
}
