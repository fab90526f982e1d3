//! Logs one change with its undo record, and prepares the record that would reverse it.

use super::{
    database::Database,
    options::{Release, Shape},
    redo::{Fields, Opcode, Put, Record, Target},
    table::Segment,
    transaction::{Ending, Transaction},
};
use crate::error::Result;

const UNDO_BLOCK_ROOM: usize = 8100;
const FIRST_UNDO_BLOCK: u32 = 4 << 22 | 0x10000;
const TABLESPACE: u32 = 4;

const HEAD: u16 = 0x0001;
const TAIL: u16 = 0x0002;
const MIDDLE: u16 = 0x0100;
const LAST_FIELD_CUT: u16 = 0x0004;
const FIRST_RECORD: u16 = 0x0C08;
const APPLIED: u16 = 0x0010;
/// The undo opcode of a row change.
const ROW_UNDO: Opcode = (11, 1);

/// The undo block that a transaction is filling.
#[derive(Default)]
pub struct UndoBlock {
    block: u32,
    sequence: u16,
    /// Of the latest record, from 1.
    index: u8,
    free: usize,
}

impl UndoBlock {
    pub fn put_address(&self, put: &mut Put, at: usize) {
        put.u32(at, self.block).u16(at + 4, self.sequence).u8(at + 6, self.index);
    }
}

/// A change to one block. Both sides lack their leading KTB field.
pub struct Change {
    pub segment: Segment,
    pub block: u32,
    pub opcode: Opcode,
    pub redo: Fields,
    pub undo: Fields,
    /// The vector that applies the undo. Without one, a rollback logs only that it was applied.
    pub reversal: Option<Opcode>,
}

impl Change {
    fn undo_opcode(&self) -> Opcode {
        match self.opcode.0 {
            10 => (10, 22),
            layer => (layer, 1),
        }
    }
}

impl Database {
    /// Returns the change's SCN, unless its undo took several records.
    pub fn change(&mut self, transaction: &mut Transaction, change: Change) -> Result<Option<u64>> {
        let mut fragments = self.split(self.with_ktb(&change.undo), &change);
        let whole = fragments.len() == 1;
        if !whole {
            self.ensure_begun(transaction)?;
        }
        let about = (change.segment, change.undo_opcode());
        while fragments.len() > 1
            && let Some((flags, fields)) = fragments.pop()
        {
            let record = self.undo_record(transaction, about, flags, &fields);
            self.log(transaction.thread, &record)?;
            transaction.undo.free = 0;
            self.let_others_in(transaction)?;
        }
        let mut record = self.undo_record(transaction, about, fragments[0].0, &fragments[0].1);

        let target = self.add_redo(transaction, &change, &mut record);
        let scn = self.log_undoable(transaction, record)?;
        if transaction.may_roll_back() {
            let reversal = self.reversal(transaction, change, target);
            transaction.keep_reversal(&reversal)?;
        }
        Ok(whole.then_some(scn))
    }

    /// Adds the redo of a change whose undo record is the transaction's latest, and returns the block that it changes.
    fn add_redo(&self, transaction: &mut Transaction, change: &Change, record: &mut Record) -> Target {
        let mut redo = self.fields();
        if std::mem::replace(&mut transaction.last_block, change.block) == change.block {
            let (mut ktb, at) = self.add_ktb(&mut redo, 2, 8);
            transaction.undo.put_address(&mut ktb, at);
        } else {
            let (mut ktb, at) = self.add_ktb(&mut redo, 1, 16);
            transaction.undo.put_address(ktb.xid(at, transaction.xid), at + 8);
        }
        redo.append(&change.redo);
        let target = Target::Data { block: change.block, data_object: change.segment.data_object };
        record.vector(change.opcode, target, &redo);
        target
    }

    /// Logs a whole transaction as one record: its first change, the 5.2, its other changes, the 5.4, then every 5.1.
    pub fn commit_in_memory(&mut self, mut transaction: Transaction, changes: &[Change]) -> Result<()> {
        let mut record = self.record(transaction.container);
        let mut undo_vectors = self.record(transaction.container);
        for change in changes {
            let mut begin = self.record(transaction.container);
            let undo = self.with_ktb(&change.undo);
            self.claim_undo(&mut transaction, &undo, &mut begin);
            self.add_undo(&transaction, (change.segment, ROW_UNDO), 0, &undo, &mut undo_vectors);
            self.add_redo(&mut transaction, change, &mut record);
            record.bytes.extend(begin.bytes);
            transaction.begin_scn = Some(self.scn());
        }
        self.add_end(&transaction, Ending::Commit, &mut record);
        record.bytes.extend(undo_vectors.bytes);
        record.in_memory_undo = true;
        self.free_slots.push(transaction.xid);
        self.log(transaction.thread, &record).map(drop)
    }

    /// Logs the undo of a row operation that has no redo.
    pub fn log_undo_alone(&mut self, transaction: &mut Transaction, segment: Segment, undo: &Fields) -> Result<()> {
        let record = self.undo_record(transaction, (segment, ROW_UNDO), 0, &self.with_ktb(undo));
        self.log_undoable(transaction, record).map(drop)
    }

    /// Logs a 5.1 that has nothing but its KTUDB. The transaction must have begun.
    pub fn log_undo_header_alone(&mut self, transaction: &Transaction) -> Result<()> {
        let mut fields = self.fields();
        put_ktudb(&mut fields.add(20), transaction, 0);
        let target = Target::UndoBlock { segment: transaction.xid.segment, block: transaction.undo.block };
        let mut record = self.record(transaction.container);
        self.log(transaction.thread, record.vector((5, 1), target, &fields)).map(drop)
    }

    /// Logs a 5.6 or 5.11 with no row vector. The transaction must have begun.
    pub fn log_bare_reversal(&mut self, transaction: &Transaction, segment: Segment, is_applied: bool) -> Result<()> {
        let mut record = self.record(transaction.container);
        self.add_applied(transaction, (segment, ROW_UNDO), if is_applied { APPLIED } else { 0 }, &mut record);
        self.log(transaction.thread, &record).map(drop)
    }

    /// Logs a begin that has no row change, for work that has no undo record to carry one.
    pub fn ensure_begun(&mut self, transaction: &mut Transaction) -> Result<()> {
        if transaction.begin_scn.is_none() {
            let record = self.undo_record(transaction, (Segment::default(), (5, 7)), 0, &self.fields());
            self.log_undoable(transaction, record)?;
        }
        Ok(())
    }

    fn log_undoable(&mut self, transaction: &mut Transaction, mut record: Record) -> Result<u64> {
        if transaction.begin_scn.is_none() {
            self.add_session(transaction, &mut record);
        }
        let scn = self.log(transaction.thread, &record)?;
        transaction.begin_scn.get_or_insert(scn);
        Ok(scn)
    }

    /// Puts the KTB field of an unused transaction slot in front.
    fn with_ktb(&self, rest: &Fields) -> Fields {
        let mut fields = self.fields();
        self.add_ktb(&mut fields, 3, 0);
        fields.append(rest);
        fields
    }

    /// Returns the field and the offset of its body.
    fn add_ktb<'a>(&self, fields: &'a mut Fields, kind: u8, body: usize) -> (Put<'a>, usize) {
        let (flags, at) = if self.layout.release == Release::V11 { (0x05, 4) } else { (0x0D, 8) };
        let mut ktb = fields.add((at + body).max(8));
        ktb.u8(0, kind).u8(1, flags);
        (ktb, at)
    }

    /// Cuts an undo record that does not fit its block into fragments with their flags, head first.
    fn split(&mut self, undo: Fields, change: &Change) -> Vec<(u16, Fields)> {
        let size = undo.size();
        let room = match matches!(change.opcode, (11, _) | (10, 30 | 35)) && size > 160 {
            true if self.sometimes(Shape::SplitUndo, 30) => self.rng.usize(size / 2 + 16..size),
            true if self.sometimes(Shape::ScatteredUndo, 30) => self.rng.usize(size / 6..size / 3),
            _ => usize::MAX,
        };
        let room = room.clamp(128, UNDO_BLOCK_ROOM - 100);
        if undo.size() <= room {
            return vec![(0, undo)];
        }
        let mut fragments = Vec::new();
        let mut current = self.fields();
        for (index, mut field) in undo.iter().enumerate() {
            // The KTB and the KDO stay whole in the head.
            while index >= 2 && !field.is_empty() && current.size() + field.len() > room {
                let fits = room.saturating_sub(current.size()) & !3;
                if fits > 0 {
                    current.push(&field[..fits]);
                    field = &field[fits..];
                }
                let flags = if fits > 0 { LAST_FIELD_CUT } else { 0 };
                fragments.push((flags, std::mem::replace(&mut current, self.fields())));
            }
            current.push(field);
        }
        fragments.push((0, current));
        let last = fragments.len() - 1;
        for (index, (flags, _)) in fragments.iter_mut().enumerate().filter(|_| last > 0) {
            *flags |= match index {
                0 => HEAD,
                _ if index == last => TAIL,
                _ => MIDDLE,
            };
        }
        fragments
    }

    /// Starts a record with a 5.1, behind a 5.2 if the transaction begins or needs another undo block.
    fn undo_record(
        &mut self,
        transaction: &mut Transaction,
        about: (Segment, Opcode),
        flags: u16,
        body: &Fields,
    ) -> Record {
        let mut record = self.record(transaction.container);
        self.claim_undo(transaction, body, &mut record);
        record.encrypted = transaction.encrypted;
        self.add_undo(transaction, about, flags, body, &mut record);
        record
    }

    /// Finds room for an undo record. Adds a 5.2 if that takes another undo block.
    fn claim_undo(&mut self, transaction: &mut Transaction, body: &Fields, record: &mut Record) {
        let xid = transaction.xid;
        let first = transaction.begin_scn.is_none();
        let size = ktub_size(transaction) + body.size();
        if size > transaction.undo.free {
            let block = FIRST_UNDO_BLOCK + self.rng.u32(..1 << 20);
            transaction.undo = UndoBlock { block, sequence: self.rng.u16(1..4000), index: 1, free: UNDO_BLOCK_ROOM };
            let mut header = self.fields();
            let mut put = header.add(32);
            put.u16(0, xid.slot).u32(4, if first { xid.sequence } else { 0 });
            transaction.undo.put_address(put.u16(16, if first { 0x0052 } else { 0x0002 }).u16(18, size as u16), 8);
            if let Some(parent) = transaction.parent {
                put.xid(24, parent);
            }
            if self.layout.release > Release::V11 {
                header.add(4).u32(0, transaction.container.uid);
            }
            record.vector((5, 2), Target::UndoHeader { segment: xid.segment }, &header);
        } else {
            transaction.undo.index += 1;
        }
        transaction.undo.free = transaction.undo.free.saturating_sub(size);
    }

    /// Adds the 5.1 that [`Self::claim_undo`] found room for.
    fn add_undo(
        &self,
        transaction: &Transaction,
        about: (Segment, Opcode),
        flags: u16,
        body: &Fields,
        record: &mut Record,
    ) {
        let flags = if transaction.begin_scn.is_none() { FIRST_RECORD } else { flags };
        let mut fields = self.fields();
        put_ktudb(&mut fields.add(20), transaction, ktub_size(transaction) + body.size());
        put_ktub(&mut fields.add(ktub_size(transaction)), transaction, about, flags);
        fields.append(body);
        let target = Target::UndoBlock { segment: transaction.xid.segment, block: transaction.undo.block };
        record.vector((5, 1), target, &fields);
    }

    fn reversal(&self, transaction: &Transaction, mut change: Change, target: Target) -> Record {
        const ROLLBACK_MODE: u8 = 2;
        let mut record = self.record(transaction.container);
        if let Some(opcode) = change.reversal {
            if opcode.0 == 11 {
                let mut kdo = change.undo.first();
                kdo.u8(11, kdo.0[11] & !3 | ROLLBACK_MODE);
            }
            record.vector(opcode, target, &self.with_ktb(&change.undo));
        }
        self.add_applied(transaction, (change.segment, change.undo_opcode()), APPLIED, &mut record);
        record
    }

    /// Adds the vector that says that the transaction's latest undo record has been applied.
    fn add_applied(&self, transaction: &Transaction, about: (Segment, Opcode), flags: u16, record: &mut Record) {
        let mut applied = self.fields();
        put_ktub(&mut applied.add(28), transaction, about, flags);
        applied.add(8);
        let segment = transaction.xid.segment;
        let block = transaction.undo.block;
        match transaction.undo.index {
            1 => record.vector((5, 11), Target::UndoHeader { segment }, &applied),
            _ => record.vector((5, 6), Target::UndoBlock { segment, block }, &applied),
        };
    }
}

/// A transaction's first undo record has the long form, KTUBL.
fn ktub_size(transaction: &Transaction) -> usize {
    if transaction.begin_scn.is_none() { 76 } else { 24 }
}

fn put_ktudb(put: &mut Put, transaction: &Transaction, undo_size: usize) {
    let undo = &transaction.undo;
    let flags = if transaction.begin_scn.is_none() { 0x12 } else { 0x22 };
    put.u16(0, undo_size as u16).u16(2, undo.free as u16).u16(4, flags).xid(8, transaction.xid);
    put.u16(16, undo.sequence).u8(18, undo.index);
}

fn put_ktub(put: &mut Put, transaction: &Transaction, (segment, opcode): (Segment, Opcode), flags: u16) {
    let xid = transaction.xid;
    put.u32(0, segment.object).u32(4, segment.data_object).u32(8, TABLESPACE).u8(16, opcode.0).u8(17, opcode.1);
    put.u8(18, xid.slot as u8).u8(19, transaction.undo.index - 1).u16(20, flags);
    put.u16(22, if flags == FIRST_RECORD { 1 } else { xid.sequence as u16 });
}
