//! Decodes an LCR as `prost` does, but over an earlier one, whose memory it reuses.
//!
//! The short way takes a row or a commit whose fields are in the order in which the service writes them. All else
//! goes to `prost`.

mod columns;
mod cursor;
#[cfg(test)]
mod tests;

use std::mem::swap;

use prost::Message;
use prost_types::Timestamp;

use self::{
    columns::Columns,
    cursor::{Cursor, End},
};
use super::field::{lcr, row, timestamp};
use crate::proto::{Commit, Lcr, RowLcr, lcr::Kind};

/// After `prost` has decoded this much, all buffers are given up, so that long values do not pile up in them.
const KEPT_BYTES: usize = 1 << 20;

/// Holds the memory that earlier LCRs had, and the latest does not need. No value of theirs reaches a later one.
#[derive(Default)]
pub struct Decoder {
    /// By command, since a row is most like the last one with the same.
    rows: [RowLcr; 4],
    columns: Columns,
}

impl Decoder {
    /// Decodes the first `length` of `bytes`; it is quicker if more follow. `None` if they are not an `Lcr`, and then
    /// `lcr` holds nothing of use.
    pub fn decode(&mut self, bytes: &[u8], length: usize, lcr: &mut Lcr) -> Option<()> {
        if self.columns.long_bytes > KEPT_BYTES {
            *self = Self::default();
            *lcr = Lcr::default();
        }
        let (own, following) = bytes.split_at_checked(length)?;
        if self.decode_in_order(Cursor(bytes), End(following.len()), lcr).is_none() {
            self.columns.long_bytes += length;
            *lcr = Lcr::decode(own).ok()?;
        }
        Some(())
    }

    /// `None` declines.
    #[inline(always)]
    fn decode_in_order(&mut self, mut fields: Cursor<'_>, end: End, target: &mut Lcr) -> Option<()> {
        // Without `..`, so that a new field cannot keep an earlier LCR's value.
        let Lcr {
            position,
            source_database,
            transaction_id,
            commit_scn,
            commit_time,
            tag,
            user_name,
            transaction_name,
            scn,
            initial_copy,
            kind,
        } = target;
        fields.text(lcr::POSITION, position)?;
        fields.text(lcr::SOURCE_DATABASE, source_database)?;
        fields.text(lcr::TRANSACTION_ID, transaction_id)?;
        *commit_scn = fields.uint(lcr::COMMIT_SCN);
        *commit_time = None;
        if let Some(end) = fields.enter(lcr::COMMIT_TIME) {
            let seconds = fields.uint(timestamp::SECONDS) as i64;
            let nanos = fields.uint(timestamp::NANOS) as i32;
            fields.leave(end)?;
            *commit_time = Some(Timestamp { seconds, nanos });
        }
        fields.take(lcr::TAG).unwrap_or_default().clone_into(tag);
        fields.text(lcr::USER_NAME, user_name)?;
        fields.text(lcr::TRANSACTION_NAME, transaction_name)?;
        // A copy has this in its header, which precedes the body.
        *initial_copy = fields.uint(lcr::INITIAL_COPY) != 0;
        *scn = fields.uint(lcr::SCN);

        if let Some(end) = fields.enter(lcr::ROW) {
            if !matches!(kind, Some(Kind::Row(_))) {
                *kind = Some(Kind::Row(RowLcr::default()));
            }
            let Some(Kind::Row(row)) = kind else { return None };
            fields = self.decode_row(fields, row)?;
            fields.leave(end)?;
        } else {
            let end = fields.enter(lcr::COMMIT)?;
            fields.leave(end)?;
            if let Some(Kind::Row(row)) = kind {
                self.exchange(row, row.command_type);
            }
            *kind = Some(Kind::Commit(Commit {}));
        }
        fields.leave(end)
    }

    #[inline(always)]
    fn decode_row<'a>(&mut self, mut fields: Cursor<'a>, target: &mut RowLcr) -> Option<Cursor<'a>> {
        let command = fields.uint(row::COMMAND_TYPE) as i32;
        if target.command_type != command {
            self.exchange(target, target.command_type);
            self.exchange(target, command);
        }
        let RowLcr {
            command_type,
            object_owner,
            object_name,
            row_id,
            old_values,
            new_values,
            lob_column,
            lob_offset,
            lob_operation_size,
            last_chunk,
            piecewise,
            old_value_chunk,
        } = target;
        *command_type = command;
        fields.text(row::OBJECT_OWNER, object_owner)?;
        fields.text(row::OBJECT_NAME, object_name)?;
        fields.text(row::ROW_ID, row_id)?;
        fields = self.columns.decode(fields, row::OLD_VALUES, old_values)?;
        fields = self.columns.decode(fields, row::NEW_VALUES, new_values)?;
        fields.text(row::LOB_COLUMN, lob_column)?;
        *lob_offset = fields.uint(row::LOB_OFFSET);
        *lob_operation_size = fields.uint(row::LOB_OPERATION_SIZE);
        *last_chunk = fields.uint(row::LAST_CHUNK) != 0;
        *piecewise = fields.uint(row::PIECEWISE) != 0;
        *old_value_chunk = fields.uint(row::OLD_VALUE_CHUNK) != 0;
        Some(fields)
    }

    /// With the spare row of a command.
    #[inline(always)]
    fn exchange(&mut self, row: &mut RowLcr, command: i32) {
        swap(row, &mut self.rows[command as usize % self.rows.len()]);
    }
}
