//! The transactions that are open.

use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;

use super::transaction::Transaction;
use crate::{
    error::{Class, Error, Reason, Result},
    lcr::Session,
    oracle::{
        checkpoint::Begun,
        redo::transaction::{Slot, Xid},
    },
};

#[derive(Default)]
pub struct Transactions {
    /// By slot, because a reversal names nothing more.
    open: FxHashMap<Slot, Transaction>,
    /// Open at the checkpoint, and not yet met again. Their slots may hold earlier transactions meanwhile.
    restored: FxHashMap<Xid, Transaction>,
    /// Begun since the last commit.
    untimed: Vec<Xid>,
}

impl Transactions {
    pub fn restore(begun: Vec<Begun>) -> Self {
        let untimed = begun.iter().filter(|begun| begun.time.is_none()).map(|begun| begun.xid).collect();
        let restore = |begun: Begun| {
            let transaction = Transaction {
                begin_time: begun.time,
                session: Session {
                    user_name: begun.user_name,
                    transaction_name: begun.transaction_name,
                    tag: Vec::new(),
                },
                is_ddl: begun.is_ddl,
                has_shared_undo: begun.has_shared_undo,
                ..Transaction::new(begun.xid, Some(begun.scn))
            };
            (begun.xid, transaction)
        };
        Self { open: FxHashMap::default(), restored: begun.into_iter().map(restore).collect(), untimed }
    }

    /// Without opening it, as [`Self::get`] would.
    #[inline]
    pub fn find(&mut self, xid: Xid) -> Option<&mut Transaction> {
        let open = self.open.get_mut(&xid.slot).filter(|transaction| transaction.xid == xid);
        open.or_else(|| self.restored.get_mut(&xid))
    }

    #[inline(always)]
    pub fn get(&mut self, xid: Xid) -> Result<&mut Transaction> {
        match self.open.entry(xid.slot) {
            Entry::Occupied(entry) if entry.get().xid == xid => Ok(entry.into_mut()),
            entry => Self::add(entry, &mut self.restored, xid),
        }
    }

    #[inline(never)]
    fn add<'a>(
        entry: Entry<'a, Slot, Transaction>,
        restored: &mut FxHashMap<Xid, Transaction>,
        xid: Xid,
    ) -> Result<&'a mut Transaction> {
        if let Entry::Occupied(earlier) = &entry
            && !earlier.get().spool.is_empty()
        {
            return Err(never_ended(earlier.get().xid, xid));
        }
        // The usual case, apart so that the transaction is built in place.
        if restored.is_empty() {
            return Ok(entry.insert_entry(Transaction::new(xid, None)).into_mut());
        }
        Ok(entry.insert_entry(restored.remove(&xid).unwrap_or_else(|| Transaction::new(xid, None))).into_mut())
    }

    #[inline]
    pub fn time_at_next_commit(&mut self, xid: Xid) {
        self.untimed.push(xid);
    }

    #[inline]
    pub fn note_commit_time(&mut self, time: Option<u32>) {
        for xid in self.untimed.drain(..) {
            let open = self.open.get_mut(&xid.slot).filter(|transaction| transaction.xid == xid);
            if let Some(transaction) = open.or_else(|| self.restored.get_mut(&xid)) {
                transaction.begin_time = time;
            }
        }
    }

    pub fn in_slot(&mut self, slot: Slot) -> Option<&mut Transaction> {
        self.open.get_mut(&slot)
    }

    #[inline(always)]
    pub fn remove(&mut self, xid: Xid) -> Result<Transaction> {
        match self.open.remove(&xid.slot) {
            Some(transaction) if transaction.xid == xid => Ok(transaction),
            Some(other) if !other.spool.is_empty() => Err(never_ended(other.xid, xid)),
            _ => Ok(self.restored.remove(&xid).unwrap_or_else(|| Transaction::new(xid, None))),
        }
    }

    pub fn all(&self) -> impl Iterator<Item = &Transaction> {
        self.open.values().chain(self.restored.values())
    }

    pub fn all_mut(&mut self) -> impl Iterator<Item = &mut Transaction> {
        self.open.values_mut()
    }
}

#[cold]
fn never_ended(earlier: Xid, later: Xid) -> Error {
    let cause = format!("transaction {later} has taken the slot of {earlier}, whose end is in no log that was read");
    Error::new(Class::FailedPrecondition, Reason::MissingLog, cause)
        .remedy("Make sure that the logs of every redo thread are there")
}
