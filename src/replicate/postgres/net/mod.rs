//! Batches: many changes reduced to their net effect on each row, and written with a few statements for each table.
//!
//! This is only a quicker way to the same end. A change that does not fit is refused here and written by itself, and
//! when a statement finds other rows than it expects, the engine has the batch written again row by row.

mod binary;
pub mod cells;
mod effect;
mod statements;

use std::rc::Rc;

use rustc_hash::FxHashMap;

use self::effect::NetEffect;
use super::{
    database::Database,
    failure::conflict,
    target::{Batching, Target},
    value::Substitutes,
};
use crate::{error::Result, replicate::row::EncodedRow};

/// Changes are written when there are this many, or when they take this much memory.
const MOST_CHANGES: usize = 60_000;
const MOST_BYTES: usize = 32 << 20;
/// A destination that has nothing to do gets its work sooner, at a multiple of this.
const FEWEST_CHANGES: usize = 2_000;
/// Rows that move past each other can be written only together, so their transaction gets more memory.
const MOST_BYTES_WHILE_KEYS_MOVE: usize = 128 << 20;

/// The changes that have not been sent.
#[derive(Default)]
pub struct Pending {
    /// By the table's OID.
    tables: FxHashMap<u32, NetEffect>,
    change_count: usize,
    bytes: usize,
    /// Counts the source's transactions.
    transaction: u32,
    /// The tables in which a row of the open transaction has taken a key that another row may still have.
    unsettled: Vec<u32>,
}

impl Pending {
    /// False if the change has to be written by itself. All that must precede it has then been sent.
    pub async fn add(
        &mut self,
        database: &mut Database,
        target: &Rc<Target>,
        row: &EncodedRow<'_>,
        substitutes: Substitutes,
    ) -> Result<bool> {
        if target.batching == Batching::Never {
            // A trigger may look at any table.
            self.send_without_waiting(database).await?;
            return Ok(false);
        }
        let effect = self.tables.entry(target.oid).or_insert_with(|| NetEffect::new(target.clone()));
        let earlier_bytes = effect.bytes();
        let is_added = effect.add(row, self.transaction, substitutes).is_some();
        self.bytes += effect.bytes() - earlier_bytes;
        if !is_added {
            self.change_count -= effect.change_count;
            self.bytes -= effect.bytes();
            statements::send(database, effect).await?;
            effect.clear();
            self.bytes += effect.bytes();
            database.keep_within_bounds().await?;
            return Ok(false);
        }
        self.change_count += 1;
        if effect.is_unsettled() && !self.unsettled.contains(&target.oid) {
            self.unsettled.push(target.oid);
        }
        let is_due = if !self.unsettled.is_empty() {
            self.bytes >= MOST_BYTES_WHILE_KEYS_MOVE
        } else {
            self.bytes >= MOST_BYTES
                || self.change_count >= MOST_CHANGES
                || (self.change_count.is_multiple_of(FEWEST_CHANGES) && database.is_idle().await?)
        };
        if is_due {
            self.send(database).await?;
        }
        Ok(true)
    }

    pub fn end_transaction(&mut self) -> Result<()> {
        self.transaction = self.transaction.wrapping_add(1);
        for oid in self.unsettled.drain(..) {
            if self.tables.get_mut(&oid).is_some_and(|effect| !effect.settle_keys()) {
                return Err(conflict("a transaction leaves two rows with one key"));
            }
        }
        Ok(())
    }

    /// Sends everything, and waits only for what was sent before. So the destination works while the next changes are read.
    pub async fn send(&mut self, database: &mut Database) -> Result<()> {
        let earlier = database.sent_count();
        self.send_without_waiting(database).await?;
        database.settle_up_to(earlier).await
    }

    async fn send_without_waiting(&mut self, database: &mut Database) -> Result<()> {
        for (_, effect) in self.tables.drain() {
            statements::send(database, &effect).await?;
        }
        self.change_count = 0;
        self.bytes = 0;
        Ok(())
    }
}
