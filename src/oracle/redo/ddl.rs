//! Vector 24.1, which holds the text of a DDL statement.

use super::{Flaw, transaction::Xid, vector::Vector};

mod field {
    pub const HEAD: usize = 1;
    pub const LOGON_USER: usize = 2;
    /// In a vector that continues a statement.
    pub const CONTINUED_TEXT: usize = 2;
    pub const CURRENT_SCHEMA: usize = 3;
    pub const IDS: usize = 4;
    pub const TEXT: usize = 8;
    pub const OBJECT_OWNER: usize = 9;
    pub const OBJECT_NAME: usize = 10;
    pub const TABLES: usize = 12;
}

/// Offsets in the first field.
mod head {
    pub const XID: usize = 4;
    pub const COMMAND: usize = 12;
    pub const KIND: usize = 16;
    /// From 1.
    pub const PART: usize = 18;
    pub const PART_COUNT: usize = 20;
}

/// The offset of the object's id among the ids.
const OBJECT_ID: usize = 4;

/// Kinds.
const STATEMENT: u16 = 0;
const CONTINUATION: u16 = 1;

/// Names and text are in the database's character set.
pub struct Statement {
    /// As in Oracle's AUDIT_ACTIONS.
    pub command: u16,
    pub logon_user: Vec<u8>,
    pub current_schema: Vec<u8>,
    pub text: Vec<u8>,
    pub object_owner: Vec<u8>,
    pub object_name: Vec<u8>,
    pub object_id: Option<u32>,
    /// The tables involved. One that a foreign key refers to can come before the statement's own.
    pub table_ids: Vec<u32>,
    parts_read: u16,
    part_count: u16,
}

/// The transaction of a 24.1; `None` if it is about a temporary object, is internal metadata, or says too little to
/// be a statement.
pub fn transaction(vector: &Vector<'_>) -> Option<Xid> {
    let head = vector.field(field::HEAD).ok()?;
    match head.u16(head::KIND).ok()? {
        STATEMENT | CONTINUATION => {}
        4..=6 | 8..=10 => return None,
        _ if continues(vector) => {}
        _ if vector.field(field::TEXT).is_ok() => {}
        _ => return None,
    }
    Xid::read(head, head::XID).ok()
}

/// Whether it holds a later part of a long text.
pub fn continues(vector: &Vector<'_>) -> bool {
    part(vector) > 1
}

fn part(vector: &Vector<'_>) -> u16 {
    vector.field(field::HEAD).and_then(|head| head.u16(head::PART)).unwrap_or(1)
}

impl Statement {
    /// `None` if the vector continues a statement. Fields that it lacks are empty.
    pub fn open(vector: &Vector<'_>) -> Option<Self> {
        let head = vector.field(field::HEAD).ok().filter(|_| !continues(vector))?;
        let text = |number| vector.field(number).map_or(Vec::new(), |field| without_nul(field.data).to_vec());
        let table_ids =
            vector.field(field::TABLES).map(|list| (0..).map_while(|place| list.u32(4 * place).ok()).collect());
        Some(Self {
            command: head.u16(head::COMMAND).ok()?,
            logon_user: text(field::LOGON_USER),
            current_schema: text(field::CURRENT_SCHEMA),
            text: text(field::TEXT),
            object_owner: text(field::OBJECT_OWNER),
            object_name: text(field::OBJECT_NAME),
            object_id: vector.field(field::IDS).and_then(|ids| ids.u32(OBJECT_ID)).ok().filter(|id| *id != 0),
            table_ids: table_ids.unwrap_or_default(),
            parts_read: 1,
            part_count: head.u16(head::PART_COUNT).unwrap_or(1),
        })
    }

    /// Adds the vector's text, if it is the part that this statement lacks next.
    pub fn extend(&mut self, vector: &Vector<'_>) {
        if self.parts_read < self.part_count
            && part(vector) == self.parts_read + 1
            && let Ok(text) = vector.field(field::CONTINUED_TEXT)
        {
            self.parts_read += 1;
            self.text.extend_from_slice(without_nul(text.data));
        }
    }

    pub fn is_whole(&self) -> bool {
        self.parts_read >= self.part_count && !self.text.is_empty()
    }
}

pub const MISSING_PART: Flaw = Flaw("a part of a DDL statement's text is missing");

fn without_nul(text: &[u8]) -> &[u8] {
    text.strip_suffix(&[0]).unwrap_or(text)
}
