//! One open transaction, and the changes filed under it.

use std::sync::Arc;

use prost_types::Timestamp;

use crate::{
    error::Result,
    lcr::{Scn, Session},
    oracle::{
        checkpoint::Restart,
        context::{Context, ObjectKey},
        entry::{self, Kind, Reversal, Walk},
        prepare::Filing,
        redo::{key::RecordKey, transaction::Xid},
    },
    pipeline::{Scratch, Spool},
    proto::OpenTransaction,
};

/// More than a transaction that creates tables can have skipped.
const MAX_UNLISTED: usize = 32;
/// No reversed change has its locators further in than this.
const MAX_UNDONE_BYTES: u64 = 128 << 10;

/// What the record of a commit says.
#[derive(Clone, Copy)]
pub struct Commit {
    pub key: RecordKey,
    /// In Unix seconds.
    pub time: Option<u32>,
    /// Where the transaction began; 0 if the record does not say.
    pub begin_scn: Scn,
}

/// Why the filed changes may not be those that a transaction commits.
pub struct Failure {
    pub cause: String,
    /// Changes to the followed SYS tables may be among the wrong ones.
    pub concerns_dictionary: bool,
}

pub struct Transaction {
    pub xid: Xid,
    /// `None` if it began before the first log that was read. A child of a parallel statement has its parent's.
    pub begin_scn: Option<Scn>,
    /// That of the first commit after its begin, which has no time in UTC of its own.
    pub begin_time: Option<u32>,
    pub session: Session,
    pub is_ddl: bool,
    pub has_shared_undo: bool,
    pub spool: Spool,
    /// How many of the changes that were found the spool stands for.
    pub changes: u64,
    /// Where a restart must read from to find its changes again; `None` while it has none that matter.
    pub restart: Option<Arc<Restart>>,
    /// The context of the raw entries from each offset on.
    pub contexts: Vec<(u64, Arc<Context>)>,
    /// It has raw entries that no finished one stands for.
    pub needs_decoding: bool,
    /// Its stack ends with some of the pieces of a joined change, because the others are undone.
    pub ends_inside_joined: bool,
    /// More has been filed on top of such pieces.
    pub has_cut_joined: bool,
    pub has_lob_data: bool,
    pub has_index_rows: bool,
    /// It has DDL, or changes to the tables that the dictionary follows.
    pub has_system_changes: bool,
    /// Objects that the dictionary did not list, whose changes were not kept.
    pub unlisted: Vec<ObjectKey>,
    /// Reversed entries, kept while there is LOB data that their locators account for.
    pub undone: Spool,
    /// It counts only if the transaction commits.
    pub failure: Option<Box<Failure>>,
}

impl Transaction {
    pub fn new(xid: Xid, begin_scn: Option<Scn>) -> Self {
        Self {
            xid,
            begin_scn,
            begin_time: None,
            session: Session::default(),
            is_ddl: false,
            has_shared_undo: false,
            spool: Spool::default(),
            changes: 0,
            restart: None,
            contexts: Vec::new(),
            needs_decoding: false,
            ends_inside_joined: false,
            has_cut_joined: false,
            has_lob_data: false,
            has_index_rows: false,
            has_system_changes: false,
            unlisted: Vec::new(),
            undone: Spool::default(),
            failure: None,
        }
    }

    /// Returns all that was filed as a transaction of its own, and leaves this one empty.
    pub fn take_changes(&mut self) -> Self {
        let empty = Self { has_shared_undo: self.has_shared_undo, ..Self::new(self.xid, self.begin_scn) };
        std::mem::replace(self, empty)
    }

    /// Whether its commit can give an LCR, change the dictionary, or fail.
    #[inline]
    pub fn is_relevant(&self) -> bool {
        !self.spool.is_empty() || self.failure.is_some()
    }

    /// Whether each joined piece still has the row that was made of it.
    #[inline]
    pub fn has_joined_whole(&self) -> bool {
        !self.has_cut_joined && !self.ends_inside_joined
    }

    /// For entries that are about to be added to the spool.
    #[inline(always)]
    pub fn note_filing(&mut self, filing: &Filing, context: &Arc<Context>, restart: &Arc<Restart>) {
        if self.restart.is_none() {
            self.restart = Some(Arc::clone(restart));
        }
        self.has_cut_joined |= self.ends_inside_joined;
        if filing.kind != Kind::Ready {
            self.needs_decoding |= !filing.is_joined;
            self.has_lob_data |= matches!(filing.kind, Kind::LobChange | Kind::LobData);
            self.has_index_rows |= filing.kind == Kind::IndexRow;
            if self.contexts.last().is_none_or(|(_, last)| !Arc::ptr_eq(last, context)) {
                self.contexts.push((self.spool.len(), Arc::clone(context)));
            }
        }
        self.changes += u64::from(filing.changes);
    }

    pub fn note_unlisted(&mut self, object: ObjectKey) {
        if self.unlisted.len() < MAX_UNLISTED && !self.unlisted.contains(&object) {
            self.unlisted.push(object);
        }
    }

    /// Returns how many changes are undone; `None` if the newest one is not the one that is reversed.
    pub fn reverse(&mut self, scratch: &mut Scratch, reversal: Reversal) -> Result<Option<u64>> {
        let Some(undone) = entry::find_undone(scratch, &self.spool, reversal)? else { return Ok(None) };
        if self.has_lob_data && reversal.is_row {
            // The reversed change comes first, and what lies above it is only LOB data.
            let mut bytes = vec![0; (self.spool.len() - undone.length).min(MAX_UNDONE_BYTES) as usize];
            scratch.read(&self.spool, undone.length, &mut bytes)?;
            scratch.append(&mut self.undone, &bytes)?;
        }
        scratch.truncate(&mut self.spool, undone.length);
        self.contexts.retain(|(offset, _)| *offset < undone.length);
        self.needs_decoding &= !self.contexts.is_empty();
        self.changes -= undone.changes;
        self.ends_inside_joined = undone.cuts_joined;
        Ok(Some(undone.changes))
    }

    /// Whether more is filed than undo by itself.
    pub fn has_row_vectors(&self, scratch: &Scratch) -> Result<bool> {
        let mut walk = Walk::default();
        while let Some((_, entry)) = walk.next(scratch, &self.spool)? {
            if !matches!(entry.kind(), Kind::Piece | Kind::Fragment) || entry.vectors()?.1.is_some() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    #[cold]
    pub fn fail(&mut self, cause: String, concerns_dictionary: bool) {
        let failure = self.failure.get_or_insert_with(|| Box::new(Failure { cause, concerns_dictionary }));
        failure.concerns_dictionary |= concerns_dictionary;
    }

    pub fn context_at(&self, offset: u64) -> Option<&Arc<Context>> {
        let index = self.contexts.partition_point(|(start, _)| *start <= offset).checked_sub(1)?;
        Some(&self.contexts[index].1)
    }

    #[inline(always)]
    pub fn release(self, scratch: &mut Scratch) {
        scratch.release(self.spool);
        if self.has_lob_data {
            scratch.release(self.undone);
        }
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

pub fn timestamp(unix_time: Option<u32>) -> Option<Timestamp> {
    unix_time.map(|seconds| Timestamp { seconds: seconds.into(), nanos: 0 })
}
