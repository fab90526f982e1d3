//! Transactions: their begin, savepoints and end.

use std::io::{self, Read, Seek, SeekFrom, Write};

use tempfile::SpooledTempFile;

use super::{
    catalog::Description,
    database::Database,
    options::{Release, Shape},
    redo::{Container, Fields, Record, Target, Xid},
    table::{OWNER, Table},
    truth::{Changes, RowChange, SPOOL_IN_MEMORY},
    undo::UndoBlock,
};
use crate::error::{IoContext, Result};

const USERS: [&str; 3] = [OWNER, "WEB", "BATCH"];
pub const DDL_FLAG: u16 = 0x0001;

/// Flags of a 5.4.
const HAS_PARENT_SCN: u8 = 0x01;
const HAS_UNDO_SPACE: u8 = 0x02;
const ROLLED_BACK: u8 = 0x04;
/// States that a 5.4 leaves its slot in.
const INACTIVE: u32 = 9;
const COMMITTED_PARENT: u32 = 12;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    Commit,
    Rollback,
    /// Of the session's transaction in parallel DML, which commits all its children.
    ParentCommit,
    ChildCommit {
        parent_scn: u64,
    },
}

pub struct Transaction {
    pub xid: Xid,
    /// What its begin names as its parent, in parallel DML.
    pub parent: Option<Xid>,
    pub thread: usize,
    pub container: Container,
    session: u32,
    name: String,
    pub flags: u16,
    /// Set by the first record.
    pub begin_scn: Option<u64>,
    pub undo: UndoBlock,
    /// The data block changed last.
    pub last_block: u32,
    /// The records that would undo each change, kept only while a rollback may follow.
    reversals: Option<Reversals>,
    changes: Option<Changes>,
    rows: u64,
    statements: u64,
    /// The next change stops after its first piece, as a statement does that fails.
    pub failing: bool,
    pub encrypted: bool,
    /// It is Oracle's own, and no part of the truth.
    pub unreported: bool,
}

pub struct Savepoint {
    reversals: u64,
    /// Reversals were being kept already.
    nested: bool,
    changes: u64,
    rows: u64,
}

/// A stack of records, each followed by its length.
struct Reversals(SpooledTempFile);

impl Reversals {
    fn push(&mut self, record: &[u8]) -> io::Result<()> {
        self.0.write_all(&[record, &(record.len() as u32).to_le_bytes()].concat())
    }

    fn pop_above(&mut self, floor: u64) -> io::Result<Option<Vec<u8>>> {
        let top = self.0.stream_position()?;
        if top == floor {
            return Ok(None);
        }
        let mut length = [0; 4];
        self.0.seek(SeekFrom::Start(top - 4))?;
        self.0.read_exact(&mut length)?;
        let mut record = vec![0; u32::from_le_bytes(length) as usize];
        let start = SeekFrom::Start(top - 4 - record.len() as u64);
        self.0.seek(start)?;
        self.0.read_exact(&mut record)?;
        self.0.seek(start)?;
        Ok(Some(record))
    }
}

fn spooling() -> &'static str {
    "keep a large transaction in the temporary directory"
}

impl Transaction {
    pub fn user(&self) -> &'static str {
        USERS[self.session as usize % USERS.len()]
    }

    /// Carries the transaction on, and leaves no trace in this one or in the truth.
    pub fn unreported_copy(&self) -> Self {
        Self {
            name: self.name.clone(),
            undo: UndoBlock::default(),
            reversals: None,
            changes: None,
            unreported: true,
            ..*self
        }
    }

    pub fn may_roll_back(&self) -> bool {
        self.reversals.is_some()
    }

    pub fn keep_reversal(&mut self, record: &Record) -> Result<()> {
        self.reversals.as_mut().map_or(Ok(()), |stack| stack.push(&record.bytes)).doing(spooling)
    }

    /// Counts a row change and adds it to the truth.
    pub fn expect<'a>(&mut self, change: impl FnOnce() -> RowChange<'a>) -> Result<()> {
        self.rows += 1;
        self.changes.as_mut().map_or(Ok(()), |changes| changes.add_row(&change())).doing(spooling)
    }

    pub fn expect_ddl(&mut self, table: &Table, command: &str, text: &str, after: Description) -> Result<()> {
        self.statements += 1;
        self.changes.as_mut().map_or(Ok(()), |changes| changes.add_ddl(table, command, text, after)).doing(spooling)
    }

    /// Trades the changes that are expected of two transactions.
    pub fn swap_truth(&mut self, other: &mut Self) {
        std::mem::swap(&mut self.changes, &mut other.changes);
        std::mem::swap(&mut self.rows, &mut other.rows);
    }

    /// A rollback needs one of these first, even a whole one.
    pub fn savepoint(&mut self) -> Result<Savepoint> {
        let nested = self.reversals.is_some();
        let stack = self.reversals.get_or_insert_with(|| Reversals(SpooledTempFile::new(SPOOL_IN_MEMORY)));
        let reversals = stack.0.stream_position().doing(spooling)?;
        let changes = self.changes.as_mut().map_or(Ok(0), Changes::mark).doing(spooling)?;
        Ok(Savepoint { reversals, nested, changes, rows: self.rows })
    }
}

impl Database {
    /// Starts a transaction on any instance. Nothing is logged before its first change.
    pub fn begin(&mut self) -> Transaction {
        let thread = self.rng.usize(..usize::from(self.settings.threads));
        self.begin_on(thread)
    }

    pub fn begin_on(&mut self, thread: usize) -> Transaction {
        let xid = self.take_slot();
        let mut transaction = self.transaction(xid, thread, self.container);
        transaction.changes = self.truth.is_some().then(Changes::new);
        if self.has(Shape::Sessions) {
            transaction.session += self.rng.u32(..USERS.len() as u32);
            if self.chance(40) {
                transaction.name = format!("job {}", self.rng.u32(1..100));
            }
        }
        transaction
    }

    /// Starts the transaction of a parallel server, on any instance.
    pub fn begin_child(&mut self, parent: &Transaction) -> Transaction {
        // Another session of the same user.
        let session = parent.session + USERS.len() as u32 * self.rng.u32(200..216);
        Transaction { parent: Some(parent.xid), session, name: parent.name.clone(), ..self.begin() }
    }

    /// Starts a transaction in another container: of the same id, unless the two share their undo.
    pub fn begin_twin(&mut self, of: &Transaction) -> Transaction {
        let xid = if self.has(Shape::SharedUndo) { self.take_slot() } else { of.xid };
        self.transaction(xid, of.thread, Container::NEIGHBOUR)
    }

    fn take_slot(&mut self) -> Xid {
        let xid = self.free_slots.swap_remove(self.rng.usize(..self.free_slots.len()));
        Xid { sequence: xid.sequence + 1, ..xid }
    }

    fn transaction(&mut self, xid: Xid, thread: usize, container: Container) -> Transaction {
        let first_session = if container == self.container { 10 } else { 100 };
        Transaction {
            xid,
            parent: None,
            thread,
            container,
            session: (first_session + self.rng.u32(..16)) * USERS.len() as u32,
            name: String::new(),
            flags: 0,
            begin_scn: None,
            undo: UndoBlock::default(),
            last_block: 0,
            reversals: None,
            changes: None,
            rows: 0,
            statements: 0,
            failing: false,
            encrypted: false,
            unreported: false,
        }
    }

    /// Adds who began the transaction: in full for a session's first (5.19), in short for its later ones (5.20).
    pub fn add_session(&mut self, transaction: &Transaction, record: &mut Record) {
        let session = transaction.session;
        let user = transaction.user();
        let first = self.known_sessions.insert((transaction.thread, session));
        let mut fields = self.fields();
        let serial = 1000 + 7 * session as u16;
        match self.layout.release {
            Release::V11 => fields.add(4).u16(0, session as u16).u16(2, serial),
            _ => fields.add(8).u16(2, serial).u32(4, session),
        };
        if first {
            for text in [user, user, "", "oracle", "app01", "unknown", "4711", "JDBC Thin Client"] {
                fields.push(text.as_bytes());
            }
        }
        fields.push(transaction.name.as_bytes());
        self.add_flags(transaction, &mut fields);
        fields.add(4).u32(0, self.layout.release.version());
        fields.add(if self.layout.release == Release::V23 { 8 } else { 4 }).u32(0, 90_000 + session);
        fields.push(b"");
        fields.push(b"");
        if !first {
            fields.push(user.as_bytes());
        }
        record.vector((5, if first { 19 } else { 20 }), Target::Marker, &fields);
    }

    fn add_flags(&self, transaction: &Transaction, fields: &mut Fields) {
        fields.add(if self.layout.release == Release::V11 { 2 } else { 6 }).u16(0, transaction.flags);
    }

    /// Undoes the changes since the savepoint, newest first.
    pub fn roll_back_to(&mut self, transaction: &mut Transaction, savepoint: Savepoint) -> Result<()> {
        while let Some(stack) = &mut transaction.reversals
            && let Some(bytes) = stack.pop_above(savepoint.reversals).doing(spooling)?
        {
            let mut record = self.record(transaction.container);
            record.bytes = bytes;
            self.log(transaction.thread, &record)?;
            self.let_others_in(transaction)?;
        }
        if !savepoint.nested {
            transaction.reversals = None;
        }
        transaction.rows = savepoint.rows;
        transaction.changes.as_mut().map_or(Ok(()), |changes| changes.cut_back(savepoint.changes)).doing(spooling)
    }

    /// `start` is a savepoint from before the first change.
    pub fn roll_back(&mut self, mut transaction: Transaction, start: Savepoint) -> Result<()> {
        self.roll_back_to(&mut transaction, start)?;
        self.end(&transaction, Ending::Rollback).map(drop)
    }

    pub fn commit(&mut self, mut transaction: Transaction) -> Result<()> {
        let Some(scn) = self.end(&transaction, Ending::Commit)? else { return Ok(()) };
        self.add_to_truth(&mut transaction, scn)
    }

    /// For a transaction that has committed at `scn`.
    pub fn add_to_truth(&mut self, transaction: &mut Transaction, scn: u64) -> Result<()> {
        if transaction.container != self.container || transaction.unreported || self.refusal.is_some() {
            return Ok(());
        }
        self.summary.rows += transaction.rows;
        self.summary.ddl += transaction.statements;
        self.summary.transactions += u64::from(transaction.rows + transaction.statements > 0);
        let changes = transaction.changes.take();
        let named = self.has(Shape::Sessions);
        let (Some(truth), Some(changes)) = (&mut self.truth, changes) else { return Ok(()) };
        let mut opening = format!(r#"{{"xid":"{}","commit_scn":{scn},"#, transaction.xid);
        if named {
            opening += &format!(r#""user":"{}","transaction_name":"{}","#, transaction.user(), transaction.name);
        }
        truth.commit(&opening, changes).doing(|| "write the expected rows")
    }

    /// Frees the transaction's slot. Logs the end, if a begin was logged, and returns its SCN.
    pub fn end(&mut self, transaction: &Transaction, ending: Ending) -> Result<Option<u64>> {
        if transaction.container == self.container || self.has(Shape::SharedUndo) {
            self.free_slots.push(transaction.xid);
        }
        transaction.begin_scn.map(|_| self.log_end(transaction, ending)).transpose()
    }

    pub fn log_end(&mut self, transaction: &Transaction, ending: Ending) -> Result<u64> {
        let mut record = self.record(transaction.container);
        self.add_end(transaction, ending, &mut record);
        let mut marker = self.fields();
        marker.add(16).u32(0, 9000).xid(4, transaction.xid);
        marker.add(4).u8(0, if ending == Ending::Rollback { 2 } else { 1 });
        self.add_flags(transaction, &mut marker);
        marker.add(8).narrow_scn(0, transaction.begin_scn.unwrap_or_default());
        self.log(transaction.thread, record.vector((24, 4), Target::Marker, &marker))
    }

    /// Adds a 5.4.
    pub fn add_end(&self, transaction: &Transaction, ending: Ending, record: &mut Record) {
        let (state, flags) = match ending {
            Ending::Commit => (INACTIVE, HAS_UNDO_SPACE),
            Ending::Rollback => (INACTIVE, HAS_UNDO_SPACE | ROLLED_BACK),
            Ending::ParentCommit => (COMMITTED_PARENT, 0),
            Ending::ChildCommit { .. } => (INACTIVE, HAS_UNDO_SPACE | HAS_PARENT_SCN),
        };
        let xid = transaction.xid;
        let mut fields = self.fields();
        fields.add(20).u16(0, xid.slot).u32(4, xid.sequence).u32(12, state).u8(16, flags);
        if ending != Ending::ParentCommit {
            transaction.undo.put_address(&mut fields.add(16), 0);
            if let Ending::ChildCommit { parent_scn } = ending {
                fields.add(8).wide_scn(0, parent_scn);
            }
            fields.add(4).u32(0, self.now().as_second() as u32);
        }
        record.vector((5, 4), Target::UndoHeader { segment: xid.segment }, &fields);
    }

    /// Now and then runs a whole other transaction, as happens between any two records of a busy database.
    pub fn let_others_in(&mut self, waiting: &Transaction) -> Result<()> {
        if self.bystander.is_none() || self.budget == 0 || waiting.container != self.container || !self.chance(15) {
            return Ok(());
        }
        let Some(table) = self.bystander.take() else { return Ok(()) };
        self.budget -= 1;
        let mut other = self.begin_on(waiting.thread);
        let values = self.make_row(&table);
        self.insert(&mut other, &table, values)?;
        self.commit(other)?;
        self.bystander = Some(table);
        Ok(())
    }
}
