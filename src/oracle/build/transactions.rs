//! The transactions that are open, and the changes filed under them.

use std::{collections::hash_map::Entry, sync::Arc};

use prost_types::Timestamp;
use rustc_hash::FxHashMap;

use crate::{
    error::{Class, Error, Reason, Result},
    lcr::{Scn, Session},
    oracle::{
        checkpoint::{Begun, Restart},
        context::{Context, ObjectKey},
        entry::{self, Kind, Target},
        redo::{
            WAYS_OUT,
            transaction::{Slot, Xid},
        },
    },
    pipeline::{Scratch, Spool},
    proto::OpenTransaction,
};

/// More than a transaction that creates tables can have passed over.
const MAX_PASSED_OVER: usize = 32;

pub struct Transaction {
    pub xid: Xid,
    /// `None` if it began before the first log that was read.
    pub begin_scn: Option<Scn>,
    /// That of the first commit after its begin, which has no time in UTC of its own.
    begin_time: Option<u32>,
    pub session: Session,
    pub is_ddl: bool,
    pub spool: Spool,
    /// Where a restart must read from to find its changes again; `None` while it has none that matter.
    pub restart: Option<Arc<Restart>>,
    /// The context of the raw entries from each offset on.
    pub contexts: Vec<(u64, Arc<Context>)>,
    pub has_lob_data: bool,
    /// It has DDL, or changes to the tables that the dictionary follows.
    pub has_system_changes: bool,
    /// Objects that the dictionary did not list, whose changes were not kept.
    pub passed_over: Vec<ObjectKey>,
    /// Reversed entries, kept while there is LOB data that their locators account for.
    pub undone: Spool,
    /// It counts only if the transaction commits.
    pub failure: Option<Error>,
}

impl Transaction {
    fn new(xid: Xid, begin_scn: Option<Scn>) -> Self {
        Self {
            xid,
            begin_scn,
            begin_time: None,
            session: Session::default(),
            is_ddl: false,
            spool: Spool::default(),
            restart: None,
            contexts: Vec::new(),
            has_lob_data: false,
            has_system_changes: false,
            passed_over: Vec::new(),
            undone: Spool::default(),
            failure: None,
        }
    }

    #[inline]
    pub fn file(
        &mut self,
        scratch: &mut Scratch,
        kind: Kind,
        entries: &[u8],
        context: &Arc<Context>,
        restart: &Arc<Restart>,
    ) -> Result<()> {
        if self.restart.is_none() {
            self.restart = Some(Arc::clone(restart));
        }
        if kind != Kind::Ready {
            self.has_lob_data |= matches!(kind, Kind::LobChange | Kind::LobData);
            if self.contexts.last().is_none_or(|(_, last)| !Arc::ptr_eq(last, context)) {
                self.contexts.push((self.spool.len(), Arc::clone(context)));
            }
        }
        scratch.append(&mut self.spool, entries)
    }

    pub fn pass_over(&mut self, object: ObjectKey) {
        if self.passed_over.len() < MAX_PASSED_OVER && !self.passed_over.contains(&object) {
            self.passed_over.push(object);
        }
    }

    /// `is_certain` says that the reversed change must have been filed.
    pub fn reverse(&mut self, scratch: &mut Scratch, target: Target, is_row: bool, is_certain: bool) -> Result<()> {
        let Some(length) = entry::length_after_reversal(scratch, &self.spool, target, is_row)? else {
            if is_certain && is_row {
                let cause =
                    format!("a partial rollback of object {} does not match the change before it", target.object);
                self.failure.get_or_insert_with(|| {
                    Error::new(Class::FailedPrecondition, Reason::UndecodableChange, cause).remedy(WAYS_OUT)
                });
            }
            return Ok(());
        };
        if self.has_lob_data && is_row {
            // The reversed change comes first, and what lies above it is only LOB data.
            let mut bytes = vec![0; (self.spool.len() - length).min(128 << 10) as usize];
            scratch.read(&self.spool, length, &mut bytes)?;
            scratch.append(&mut self.undone, &bytes)?;
        }
        scratch.truncate(&mut self.spool, length);
        self.contexts.retain(|(offset, _)| *offset < length);
        Ok(())
    }

    pub fn context_at(&self, offset: u64) -> Option<&Arc<Context>> {
        let index = self.contexts.partition_point(|(start, _)| *start <= offset).checked_sub(1)?;
        Some(&self.contexts[index].1)
    }

    pub fn release(self, scratch: &mut Scratch) {
        scratch.release(self.spool);
        scratch.release(self.undone);
    }

    pub fn describe(&self) -> OpenTransaction {
        OpenTransaction {
            transaction_id: self.xid.to_string(),
            begin_scn: self.begin_scn.unwrap_or(0),
            user_name: self.session.user_name.clone(),
            begin_time: timestamp(self.begin_time),
        }
    }
}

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
        let restore = |Begun { xid, scn, time, user_name, transaction_name, is_ddl }| {
            let session = Session { user_name, transaction_name, tag: Vec::new() };
            (xid, Transaction { begin_time: time, session, is_ddl, ..Transaction::new(xid, Some(scn)) })
        };
        Self { open: FxHashMap::default(), restored: begun.into_iter().map(restore).collect(), untimed }
    }

    pub fn begun(&self) -> Vec<Begun> {
        let mut begun: Vec<Begun> = (self.all())
            .filter_map(|Transaction { xid, begin_scn, begin_time, session, is_ddl, .. }| {
                let Session { user_name, transaction_name, .. } = session.clone();
                Some(Begun {
                    xid: *xid,
                    scn: (*begin_scn)?,
                    time: *begin_time,
                    user_name,
                    transaction_name,
                    is_ddl: *is_ddl,
                })
            })
            .collect();
        begun.sort_by_key(|begun| begun.scn);
        begun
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

    #[inline]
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

    /// `Scn::MAX` if none is open, and 0 if a begin is not known.
    pub fn oldest_begin_scn(&self) -> Scn {
        self.all().map(|transaction| transaction.begin_scn.unwrap_or(0)).min().unwrap_or(Scn::MAX)
    }

    pub fn spools(&mut self) -> impl Iterator<Item = &mut Spool> {
        self.open.values_mut().flat_map(|transaction| [&mut transaction.spool, &mut transaction.undone])
    }
}

pub fn timestamp(unix_time: Option<u32>) -> Option<Timestamp> {
    unix_time.map(|seconds| Timestamp { seconds: seconds.into(), nanos: 0 })
}

#[cold]
fn never_ended(earlier: Xid, later: Xid) -> Error {
    let cause = format!("transaction {later} has taken the slot of {earlier}, whose end is in no log that was read");
    Error::new(Class::FailedPrecondition, Reason::MissingLog, cause)
        .remedy("Make sure that the logs of every redo thread are there")
}
