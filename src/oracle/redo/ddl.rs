//! Vector 24.1, which holds the text of a DDL statement.

use super::{
    Flaw, Parsed,
    transaction::Xid,
    vector::{Opcode, Vector},
};

pub const DDL: Opcode = (24, 1);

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
    let head = vector.field(1)?;
    if matches!(head.u16(16)?, 4..=6 | 8..=10) { Ok(None) } else { Xid::read(head, 4).map(Some) }
}

impl Statement {
    /// `None` if the vector continues a statement.
    pub fn open(vector: &Vector<'_>) -> Parsed<Option<Self>> {
        let head = vector.field(1)?;
        if head.u16(18).unwrap_or(1) > 1 {
            return Ok(None);
        }
        let text = |number| vector.field(number).map_or(Vec::new(), |field| without_nul(field.data).to_vec());
        Ok(Some(Self {
            command: head.u16(12)?,
            logon_user: text(2),
            current_schema: text(3),
            text: without_nul(vector.field(8)?.data).to_vec(),
            object_owner: text(9),
            object_name: text(10),
            object_id: vector.field(12).and_then(|field| field.u32(0)).unwrap_or(0),
            parts_read: 1,
            part_count: head.u16(20).unwrap_or(1),
        }))
    }

    pub fn extend(&mut self, vector: &Vector<'_>) -> Parsed<()> {
        if self.is_whole() || vector.field(1)?.u16(18)? != self.parts_read + 1 {
            return Err(MISSING_PART);
        }
        self.parts_read += 1;
        self.text.extend_from_slice(without_nul(vector.field(2)?.data));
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
