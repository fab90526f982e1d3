//! The vectors of layer 5: begin, undo, reversal, end and session attributes.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{
    Flaw, Parsed,
    bytes::Bytes,
    vector::{Fields, Opcode, Vector},
};

pub const UNDO: Opcode = (5, 1);
pub const BEGIN: Opcode = (5, 2);
pub const END: Opcode = (5, 4);
/// Accompanies an end, and names the SCN of the begin.
pub const END_MARKER: Opcode = (24, 4);

pub fn is_reversal(opcode: Opcode) -> bool {
    matches!(opcode, (5, 6 | 11))
}

/// A place in an undo segment's header. It holds one transaction at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Slot(u32);

impl Slot {
    fn new(segment: u16, slot: u16) -> Self {
        Self((u32::from(segment) << 16) | u32::from(slot))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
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
        Ok(Self { slot: Slot::new(vector.undo_segment(), field.u16(0)?), sequence: field.u32(4)? })
    }

    /// As `Display`, at the speed that one-row transactions need.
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
    pub const ROW: Opcode = (11, 1);
    pub const INDEX: Opcode = (10, 22);
    pub const SECUREFILE: Opcode = (26, 1);

    #[inline(always)]
    fn parse(field: Bytes<'_>) -> Parsed<Self> {
        let flags = field.u16(20)?.into();
        let opcode = (field.u8(16)?, field.u8(17)?);
        Ok(Self { object: field.u32(0)?, data_object: field.u32(4)?, opcode, slot: field.u8(18)?.into(), flags })
    }

    /// The subject of a 5.6 or 5.11, and the slot of its transaction.
    pub fn of_reversal(vector: &Vector<'_>) -> Parsed<(Self, Slot)> {
        let subject = Self::parse(vector.field(1)?)?;
        Ok((subject, Slot::new(vector.undo_segment(), subject.slot)))
    }

    /// The middle or tail of an undo record that is split. They are logged before its head.
    pub fn is_fragment(self) -> bool {
        self.flags & 0x0102 != 0 && !self.is_split_head()
    }

    pub fn is_split_head(self) -> bool {
        self.flags & 0x0001 != 0
    }

    fn last_field_is_cut(self) -> bool {
        self.flags & 0x0004 != 0
    }

    pub fn is_temporary(self) -> bool {
        self.flags & 0x0020 != 0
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
        Ok(Self { xid: Xid::read(rest.required()?, 8)?, subject: Subject::parse(rest.required()?)?, rest })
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
        (is_cut, has_tail) = (subject.last_field_is_cut(), subject.flags & 0x0002 != 0);
    }
    if has_tail { head.write_with(&fields, out) } else { Err(Flaw("a split undo record lacks its tail")) }
}

pub struct End {
    pub xid: Xid,
    pub rolled_back: bool,
    pub unix_time: Option<u32>,
}

impl End {
    pub fn parse(vector: &Vector<'_>) -> Parsed<Self> {
        let mut fields = vector.fields();
        let rolled_back = fields.required()?.u8(16)? & 0x04 != 0;
        let unix_time = fields.last().filter(|field| field.data.len() == 4).and_then(|field| field.u32(0).ok());
        Ok(Self { xid: Xid::of(vector)?, rolled_back, unix_time: unix_time.filter(|time| *time != 0) })
    }
}

/// From a 5.19, which a session's first transaction has, or the shorter 5.20 of its later ones.
pub struct Attributes<'a> {
    pub session: u32,
    pub serial: u16,
    pub user: &'a [u8],
    pub transaction_name: &'a [u8],
    pub is_ddl: bool,
}

impl<'a> Attributes<'a> {
    pub fn parse(vector: &Vector<'a>) -> Parsed<Self> {
        let (user, name, flags) = if vector.opcode() == (5, 19) { (3, 10, 11) } else { (8, 2, 3) };
        let ids = vector.field(1)?;
        let text = |number| vector.field(number).map_or(&[][..], |field| field.data);
        let session = if vector.layout.version >= 0x1300_0000 { ids.u32(4).ok() } else { None };
        Ok(Self {
            session: session.unwrap_or(ids.u16(0)?.into()),
            serial: ids.u16(2)?,
            user: text(user),
            transaction_name: text(name),
            is_ddl: vector.field(flags).and_then(|field| field.u16(0)).is_ok_and(|flags| flags & 1 != 0),
        })
    }
}
