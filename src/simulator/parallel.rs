//! Parallel DML: one statement whose rows are changed by several server processes.
//!
//! The session's transaction is the parent, and each process has a child with an XID of its own. A reader must deliver
//! one transaction, under the parent's XID and commit SCN.

use super::{
    database::Database,
    redo::Target,
    session::Pool,
    table::Row,
    transaction::{Ending, Savepoint, Transaction},
};
use crate::error::Result;

/// States of a transaction table slot, as a 5.12 sets them.
const PREPARED: u32 = 11;
const FORGOTTEN: u32 = 9;

/// Other transactions run between any two of its steps.
pub struct ParallelDml {
    parent: Transaction,
    /// Each with a savepoint from before its first change, if the statement is going to be rolled back.
    children: Vec<(Transaction, Option<Savepoint>)>,
    rolls_back: bool,
    inserted: Vec<Row>,
    phase: Phase,
}

#[derive(Clone, Copy)]
enum Phase {
    Changing {
        rows_left: u64,
    },
    Deciding,
    /// The parent has ended at this SCN, and the children end one by one.
    EndingChildren {
        parent_scn: u64,
    },
    Done,
}

impl ParallelDml {
    pub fn begin(database: &mut Database) -> Result<Self> {
        let rows_left = database.rng.u64(2..30).min(database.budget);
        let rolls_back = database.chance(20);
        if !rolls_back {
            database.budget -= rows_left;
        }
        let mut parent = database.begin();
        // Sources differ on whether a parent's begin names the parent itself, or none.
        parent.parent = database.chance(50).then_some(parent.xid);
        database.ensure_begun(&mut parent)?;

        let mut children = Vec::new();
        for _ in 0..database.rng.u8(2..=4) {
            let mut child = database.begin_child(&parent);
            let start = rolls_back.then(|| child.savepoint()).transpose()?;
            children.push((child, start));
        }
        Ok(Self { parent, children, rolls_back, inserted: Vec::new(), phase: Phase::Changing { rows_left } })
    }

    pub fn is_done(&self) -> bool {
        matches!(self.phase, Phase::Done)
    }

    pub fn step(&mut self, database: &mut Database, pool: &mut Pool) -> Result<()> {
        self.phase = match self.phase {
            Phase::Changing { rows_left: 0 } => {
                self.prepare_children(database)?;
                Phase::Deciding
            }
            Phase::Changing { rows_left } => {
                self.change_row(database, pool)?;
                Phase::Changing { rows_left: rows_left - 1 }
            }
            Phase::Deciding => Phase::EndingChildren { parent_scn: self.end_parent(database, pool)? },
            Phase::EndingChildren { parent_scn } => match self.children.pop() {
                Some((child, Some(start))) => database.roll_back(child, start).map(|()| self.phase)?,
                Some((child, None)) => database.end(&child, Ending::ChildCommit { parent_scn }).map(|_| self.phase)?,
                None => self.forget_parent(database).map(|()| Phase::Done)?,
            },
            Phase::Done => Phase::Done,
        };
        Ok(())
    }

    fn change_row(&mut self, database: &mut Database, pool: &mut Pool) -> Result<()> {
        let index = database.rng.usize(..self.children.len());
        let (child, _) = &mut self.children[index];
        // What a child changes is expected of its parent.
        child.swap_truth(&mut self.parent);
        match pool.rows.pop_if(|_| database.chance(30)) {
            Some(row) => database.delete(child, &pool.table, &row)?,
            None => {
                let values = database.make_row(&pool.table);
                self.inserted.push(database.insert(child, &pool.table, values)?);
            }
        }
        child.swap_truth(&mut self.parent);
        Ok(())
    }

    fn prepare_children(&self, database: &mut Database) -> Result<()> {
        if self.rolls_back {
            return Ok(());
        }
        let mut working = self.children.iter().filter(|(child, _)| child.begin_scn.is_some());
        working.try_for_each(|(child, _)| set_state(database, child, PREPARED))
    }

    fn end_parent(&mut self, database: &mut Database, pool: &mut Pool) -> Result<u64> {
        if self.rolls_back {
            return database.log_end(&self.parent, Ending::Rollback);
        }
        let scn = database.log_end(&self.parent, Ending::ParentCommit)?;
        database.add_to_truth(&mut self.parent, scn)?;
        self.inserted.drain(..).for_each(|row| pool.give_back(database, row));
        // The children commit at later SCNs.
        database.advance_scn();
        Ok(scn)
    }

    fn forget_parent(&self, database: &mut Database) -> Result<()> {
        database.free_slots.push(self.parent.xid);
        if self.rolls_back { Ok(()) } else { set_state(database, &self.parent, FORGOTTEN) }
    }
}

fn set_state(database: &mut Database, transaction: &Transaction, state: u32) -> Result<()> {
    let xid = transaction.xid;
    let mut fields = database.fields();
    fields.add(16).u16(0, xid.slot).u32(4, xid.sequence).u32(8, state);
    let mut record = database.record(transaction.container);
    record.vector((5, 12), Target::UndoHeader { segment: xid.segment }, &fields);
    database.log(transaction.thread, &record).map(drop)
}
