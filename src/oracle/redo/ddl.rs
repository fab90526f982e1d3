//! Vector 24.1, which holds the text of a DDL statement.

use super::{Flaw, Parsed, transaction::Xid, vector::Vector};

mod field {
    pub const HEAD: usize = 1;
    pub const LOGON_USER: usize = 2;
    /// In a vector that continues a statement.
    pub const CONTINUED_TEXT: usize = 2;
    pub const CURRENT_SCHEMA: usize = 3;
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

/// Names and text are in the database's character set.
#[derive(Default)]
pub struct Statement {
    /// As in Oracle's AUDIT_ACTIONS.
    pub command: u16,
    pub logon_user: Vec<u8>,
    pub current_schema: Vec<u8>,
    pub text: Vec<u8>,
    pub object_owner: Vec<u8>,
    pub object_name: Vec<u8>,
    pub object_id: u32,
    parts_read: u16,
    part_count: u16,
}

/// The transaction of a 24.1; `None` if it is about a temporary object or is internal metadata.
pub fn transaction(vector: &Vector<'_>) -> Parsed<Option<Xid>> {
    let head = vector.field(field::HEAD)?;
    let is_temporary_or_internal = matches!(head.u16(head::KIND)?, 4..=6 | 8..=10);
    if is_temporary_or_internal { Ok(None) } else { Xid::read(head, head::XID).map(Some) }
}

impl Statement {
    /// `None` if the vector continues a statement.
    pub fn open(vector: &Vector<'_>) -> Parsed<Option<Self>> {
        let head = vector.field(field::HEAD)?;
        if head.u16(head::PART).unwrap_or(1) > 1 {
            return Ok(None);
        }
        let text = |number| vector.field(number).map_or(Vec::new(), |field| without_nul(field.data).to_vec());
        Ok(Some(Self {
            command: head.u16(head::COMMAND)?,
            logon_user: text(field::LOGON_USER),
            current_schema: text(field::CURRENT_SCHEMA),
            text: without_nul(vector.field(field::TEXT)?.data).to_vec(),
            object_owner: text(field::OBJECT_OWNER),
            object_name: text(field::OBJECT_NAME),
            object_id: vector.field(field::TABLES).and_then(|field| field.u32(0)).unwrap_or(0),
            parts_read: 1,
            part_count: head.u16(head::PART_COUNT).unwrap_or(1),
        }))
    }

    pub fn extend(&mut self, vector: &Vector<'_>) -> Parsed<()> {
        if self.is_whole() || vector.field(field::HEAD)?.u16(head::PART)? != self.parts_read + 1 {
            return Err(MISSING_PART);
        }
        self.parts_read += 1;
        self.text.extend_from_slice(without_nul(vector.field(field::CONTINUED_TEXT)?.data));
        Ok(())
    }

    pub fn is_whole(&self) -> bool {
        self.parts_read >= self.part_count
    }
}

pub const MISSING_PART: Flaw = Flaw("a part of a DDL statement's text is missing");

fn without_nul(text: &[u8]) -> &[u8] {
    text.strip_suffix(&[0]).unwrap_or(text)
}
