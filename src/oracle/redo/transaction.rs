//! The vectors of layer 5: begin, undo, reversal, end and session attributes.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{
    Flaw, Parsed,
    bytes::{Bytes, version},
    opcode::{self, Opcode, layer},
    vector::{Fields, Vector},
};
use crate::lcr::Scn;

/// Offsets in the first field of a begin (KTUDH), of a change of state, and of an end (KTUCM).
mod slot_change {
    pub const SLOT: usize = 0;
    pub const SEQUENCE: usize = 4;
    pub const NEW_STATE: usize = 8;
    pub const END_STATE: usize = 12;
    pub const END_FLAGS: usize = 16;
    pub const BEGIN_PARENT: usize = 24;
}

/// Bits of an end's flags. The first two announce a field each, the second's first.
const HAS_PARENT_SCN: u8 = 0x01;
const HAS_KTUCF: u8 = 0x02;
const ROLLED_BACK: u8 = 0x04;

/// States of a slot.
const FREE: u32 = 9;
const CHILD_PREPARED: u32 = 11;
const PARENT_COMMITTED: u32 = 12;

/// The offset of the XID in an undo's first field (KTUDB).
const KTUDB_XID: usize = 8;

/// Offsets and flags of a KTUB: the second field of an undo, and the first of a reversal.
mod ktub {
    pub const OBJECT: usize = 0;
    pub const DATA_OBJECT: usize = 4;
    pub const LAYER: usize = 16;
    pub const CODE: usize = 17;
    pub const SLOT: usize = 18;
    pub const FLAGS: usize = 20;

    pub const SPLIT_HEAD: u32 = 0x0001;
    pub const SPLIT_TAIL: u32 = 0x0002;
    pub const LAST_FIELD_CUT: u32 = 0x0004;
    pub const APPLIED: u32 = 0x0010;
    pub const TEMPORARY: u32 = 0x0020;
    pub const SPLIT_MIDDLE: u32 = 0x0100;
}

/// A place in an undo segment's header. It holds one transaction at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Slot(u32);

impl Slot {
    fn new(segment: u16, slot: u16) -> Self {
        Self((u32::from(segment) << 16) | u32::from(slot))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Xid {
    pub slot: Slot,
    pub sequence: u32,
}

impl Xid {
    #[inline(always)]
    pub fn read(field: Bytes<'_>, at: usize) -> Parsed<Self> {
        Ok(Self { slot: Slot::new(field.u16(at)?, field.u16(at + 2)?), sequence: field.u32(at + 4)? })
    }

    /// The transaction of a begin or an end. A begin with sequence 0 only takes another undo block.
    pub fn of(vector: &Vector<'_>) -> Parsed<Self> {
        let field = vector.field(1)?;
        Ok(Self {
            slot: Slot::new(vector.undo_segment(), field.u16(slot_change::SLOT)?),
            sequence: field.u32(slot_change::SEQUENCE)?,
        })
    }

    /// The parent that the begin of a parallel statement's server process names.
    pub fn parent_of(begin: &Vector<'_>) -> Option<Self> {
        Self::read(begin.field(1).ok()?, slot_change::BEGIN_PARENT).ok().filter(|parent| parent.sequence != 0)
    }

    /// As `Display`, at the speed that one-row transactions need.
    #[inline]
    pub fn format(self, text: &mut String) {
        let mut digits = itoa::Buffer::new();
        for part in [self.slot.0 >> 16, self.slot.0 & 0xFFFF] {
            text.push_str(digits.format(part));
            text.push('.');
        }
        text.push_str(digits.format(self.sequence));
    }
}

impl fmt::Display for Xid {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = String::new();
        self.format(&mut text);
        formatter.write_str(&text)
    }
}

/// What an undo record is about (KTUB). Two words without padding, so that it is copied without a stall.
#[derive(Clone, Copy)]
#[repr(C, align(8))]
pub struct Subject {
    pub object: u32,
    pub data_object: u32,
    pub opcode: Opcode,
    slot: u16,
    flags: u32,
}

impl Subject {
    pub const ROW: Opcode = (layer::ROW, 1);
    pub const INDEX: Opcode = (layer::INDEX, 22);
    pub const SECUREFILE: Opcode = (layer::SECUREFILE, 1);

    #[inline(always)]
    fn parse(field: Bytes<'_>) -> Parsed<Self> {
        let flags = field.u16(ktub::FLAGS)?.into();
        let opcode = (field.u8(ktub::LAYER)?, field.u8(ktub::CODE)?);
        Ok(Self {
            object: field.u32(ktub::OBJECT)?,
            data_object: field.u32(ktub::DATA_OBJECT)?,
            opcode,
            slot: field.u8(ktub::SLOT)?.into(),
            flags,
        })
    }

    /// The subject of a 5.6 or 5.11, and the slot of its transaction.
    pub fn of_reversal(vector: &Vector<'_>) -> Parsed<(Self, Slot)> {
        let subject = Self::parse(vector.field(1)?)?;
        Ok((subject, Slot::new(vector.undo_segment(), subject.slot)))
    }

    /// The middle or tail of an undo record that is split. They are logged before its head.
    pub fn is_fragment(self) -> bool {
        self.flags & (ktub::SPLIT_MIDDLE | ktub::SPLIT_TAIL) != 0 && !self.is_split_head()
    }

    pub fn is_split_head(self) -> bool {
        self.flags & ktub::SPLIT_HEAD != 0
    }

    fn last_field_is_cut(self) -> bool {
        self.flags & ktub::LAST_FIELD_CUT != 0
    }

    /// Of a reversal: its undo record has really been applied.
    pub fn is_applied(self) -> bool {
        self.flags & ktub::APPLIED != 0
    }

    pub fn is_temporary(self) -> bool {
        self.flags & ktub::TEMPORARY != 0
    }
}

#[derive(Clone, Copy)]
pub struct Undo<'a> {
    pub xid: Xid,
    pub subject: Subject,
    /// Fields 3 and up, which depend on the subject's opcode.
    pub rest: Fields<'a>,
}

impl<'a> Undo<'a> {
    #[inline(always)]
    pub fn parse(vector: &Vector<'a>) -> Parsed<Self> {
        let mut rest = vector.fields();
        Ok(Self { xid: Xid::read(rest.required()?, KTUDB_XID)?, subject: Subject::parse(rest.required()?)?, rest })
    }
}

/// Appends the one vector that a split undo record's head and its fragments, in log order, amount to.
pub fn join_undo(head: &Vector<'_>, fragments: &[Vector<'_>], out: &mut Vec<u8>) -> Parsed<()> {
    let mut fields: Vec<Vec<u8>> = head.fields().map(|field| field.data.to_vec()).collect();
    let mut is_cut = Undo::parse(head)?.subject.last_field_is_cut();
    let mut has_tail = false;
    for fragment in fragments.iter().rev() {
        let Undo { subject, mut rest, .. } = Undo::parse(fragment)?;
        if let Some(last) = fields.last_mut().filter(|_| is_cut) {
            last.extend_from_slice(rest.required()?.data);
        }
        fields.extend(rest.map(|field| field.data.to_vec()));
        is_cut = subject.last_field_is_cut();
        has_tail = subject.flags & ktub::SPLIT_TAIL != 0;
    }
    if has_tail { head.write_with(&fields, out) } else { Err(Flaw("a split undo record lacks its tail")) }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Commit,
    /// The commit of a parallel statement's transaction, and with it of all its children.
    ParentCommit,
    /// A child's own, which follows that of its parent at this SCN.
    ChildCommit(Scn),
    Rollback,
    /// The vector is too short to tell.
    Unreadable,
}

#[derive(Clone, Copy)]
pub struct End {
    pub xid: Xid,
    pub ending: Ending,
    pub unix_time: Option<u32>,
}

impl End {
    pub fn parse(vector: &Vector<'_>) -> Parsed<Self> {
        let mut fields = vector.fields();
        let ktucm = fields.required()?;
        let ending = match ktucm.u8(slot_change::END_FLAGS) {
            Err(_) => Ending::Unreadable,
            Ok(flags) if flags & ROLLED_BACK != 0 => Ending::Rollback,
            Ok(flags) if flags & HAS_PARENT_SCN != 0 => {
                let field = vector.field(if flags & HAS_KTUCF == 0 { 2 } else { 3 });
                field.and_then(|field| field.scn(0)).ok().flatten().map_or(Ending::Commit, Ending::ChildCommit)
            }
            Ok(_) if ktucm.u32(slot_change::END_STATE) == Ok(PARENT_COMMITTED) => Ending::ParentCommit,
            Ok(_) => Ending::Commit,
        };
        let unix_time = fields.last().filter(|field| field.data.len() == 4).and_then(|field| field.u32(0).ok());
        Ok(Self { xid: Xid::of(vector)?, ending, unix_time: unix_time.filter(|time| *time != 0) })
    }
}

/// What a 5.12 says of a parallel statement.
#[derive(Clone, Copy)]
pub enum ParallelStep {
    /// This child waits for its parent to commit.
    Prepared(Xid),
    /// All children of this parent have ended.
    Finished(Xid),
}

impl ParallelStep {
    pub fn parse(vector: &Vector<'_>) -> Option<Self> {
        let xid = Xid::of(vector).ok()?;
        match vector.field(1).ok()?.u32(slot_change::NEW_STATE).ok()? {
            CHILD_PREPARED => Some(Self::Prepared(xid)),
            FREE => Some(Self::Finished(xid)),
            _ => None,
        }
    }
}

/// The SCN of the begin that an end marker names.
pub fn begin_scn(end_marker: &Vector<'_>) -> Option<Scn> {
    const BEGIN_SCN_FIELD: usize = 4;
    end_marker.field(BEGIN_SCN_FIELD).and_then(|field| field.scn(0)).ok()?
}

/// The transaction that a load marker names.
pub fn loader(load_marker: &Vector<'_>) -> Parsed<Xid> {
    const XID: usize = 8;
    Xid::read(load_marker.field(1)?, XID)
}

/// From a 5.19, which a session's first transaction has, or the shorter 5.20 of its later ones.
pub struct Attributes<'a> {
    pub session: u32,
    pub serial: u16,
    pub user: &'a [u8],
    pub transaction_name: &'a [u8],
    pub is_ddl: bool,
}

/// The numbers of the fields that hold them.
struct AttributeFields {
    user: usize,
    transaction_name: usize,
    flags: usize,
}

impl<'a> Attributes<'a> {
    const FULL: AttributeFields = AttributeFields { user: 3, transaction_name: 10, flags: 11 };
    const SHORT: AttributeFields = AttributeFields { user: 8, transaction_name: 2, flags: 3 };
    /// Offsets in the first field.
    const SESSION_BEFORE_19: usize = 0;
    const SERIAL: usize = 2;
    const SESSION: usize = 4;
    /// A bit of the flags.
    const DDL: u16 = 0x0001;

    pub fn parse(vector: &Vector<'a>) -> Parsed<Self> {
        let fields = if vector.opcode() == opcode::SESSION { Self::FULL } else { Self::SHORT };
        let ids = vector.field(1)?;
        let text = |number| vector.field(number).map_or(&[][..], |field| field.data);
        let session = if vector.layout.version >= version::V19 { ids.u32(Self::SESSION).ok() } else { None };
        let flags = vector.field(fields.flags).and_then(|field| field.u16(0)).unwrap_or(0);
        Ok(Self {
            session: session.unwrap_or(ids.u16(Self::SESSION_BEFORE_19)?.into()),
            serial: ids.u16(Self::SERIAL)?,
            user: text(fields.user),
            transaction_name: text(fields.transaction_name),
            is_ddl: flags & Self::DDL != 0,
        })
    }
}
