//! The plan by which a table's short columns are written: for each, the bytes that never vary, and a way for its value.

use super::change::Cell;
use crate::{
    lcr::{field::column, line::Window, wire},
    oracle::{
        dictionary::StoredColumn,
        value::{Room, Short, ValueType},
    },
};

/// Room for a column's key, length and name, and its value's key. Copying a fixed size needs no call.
const HEAD_BYTES: usize = 48;
const SLOT_BYTES: usize = 256 + size_of::<Room>();
const STRETCH_BYTES: usize = 8 << 10;

/// Columns are put together here and then copied, since a vector cannot lend its room without clearing it.
pub struct Stretch {
    bytes: [u8; STRETCH_BYTES + SLOT_BYTES],
    length: usize,
}

impl Default for Stretch {
    fn default() -> Self {
        Self { bytes: [0; _], length: 0 }
    }
}

#[repr(C, align(64))]
pub struct Template {
    head: [u8; HEAD_BYTES],
    /// Where the key of the value is.
    key_at: u8,
    /// `None` if the column is hidden, has a long name, or needs more than its stored bytes.
    short: Option<Short>,
}

impl Template {
    pub fn new(stored: &StoredColumn) -> Self {
        let short = stored.value_type.short();
        let mut head = vec![0, 0];
        wire::put_bytes(&mut head, column::NAME, stored.name.as_bytes());
        let key_at = head.len();
        head.push(short.key());
        head.resize(head.len().max(HEAD_BYTES), 0);
        let is_plain =
            stored.place.is_some() && stored.added_default.is_none() && stored.value_type != ValueType::Unsupported;
        match head.try_into() {
            Ok(head) if is_plain => Self { head, key_at: key_at as u8, short: Some(short) },
            _ => Self { head: [0; HEAD_BYTES], key_at: 0, short: None },
        }
    }

    /// Returns the length of the field; `None` if the value is not a short one.
    #[inline(always)]
    fn fill(
        &self,
        slot: &mut [u8; SLOT_BYTES],
        key: u8,
        value: &[u8],
        write: impl FnOnce(Short, &mut Room) -> Option<usize>,
    ) -> Option<usize> {
        let short = self.short?;
        slot[..HEAD_BYTES].copy_from_slice(&self.head);
        slot[0] = key;
        let key_at = usize::from(self.key_at);
        let (value_key, room) = slot[key_at..].split_first_mut()?;
        let mut length = key_at;
        if value.is_empty() {
            *value_key = column::NULL << 3;
            room[0] = 1;
        } else {
            let value_length = write(short, room.first_chunk_mut()?)?;
            room[0] = value_length as u8;
            length += value_length;
        }
        slot[1] = length as u8;
        Some(length + 2)
    }
}

impl Stretch {
    /// Adds the first cells as far as they are short ones, and returns the others.
    #[inline(always)]
    pub fn add<'c, 'a>(
        &mut self,
        templates: &[Template],
        mut cells: &'c [Cell<'a>],
        window: Window<'_>,
        field: u8,
    ) -> &'c [Cell<'a>] {
        let key = wire::delimited_key(field);
        while !cells.is_empty() {
            cells = self.add_from_lines(templates, cells, window, key);
            match cells {
                [cell, later @ ..] if self.add_alone(templates, cell, key).is_some() => cells = later,
                _ => break,
            }
        }
        cells
    }

    pub fn length(&self) -> usize {
        self.length
    }

    #[inline(always)]
    pub fn move_to(&mut self, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.bytes[..std::mem::take(&mut self.length)]);
    }

    /// It makes no call, and so has all registers to itself.
    #[inline(never)]
    fn add_from_lines<'c, 'a>(
        &mut self,
        templates: &[Template],
        mut cells: &'c [Cell<'a>],
        window: Window<'_>,
        key: u8,
    ) -> &'c [Cell<'a>] {
        let mut length = self.length;
        while let [cell, later @ ..] = cells {
            let write =
                |short: Short, room: &mut Room| short.write_line(window.line_at(cell.value)?, cell.value.len(), room);
            let Some((template, slot)) = self.slot(templates, cell, length) else { break };
            let Some(filled) = template.fill(slot, key, cell.value, write) else { break };
            length += filled;
            cells = later;
        }
        self.length = length;
        cells
    }

    #[inline(never)]
    fn add_alone(&mut self, templates: &[Template], cell: &Cell<'_>, key: u8) -> Option<()> {
        let (template, slot) = self.slot(templates, cell, self.length)?;
        let filled = template.fill(slot, key, cell.value, |short, room| short.write(cell.value, room))?;
        // A longer column needs two bytes for its length.
        (filled - 2 < 0x80).then(|| self.length += filled)
    }

    #[inline(always)]
    fn slot<'t>(
        &mut self,
        templates: &'t [Template],
        cell: &Cell<'_>,
        length: usize,
    ) -> Option<(&'t Template, &mut [u8; SLOT_BYTES])> {
        if length > STRETCH_BYTES {
            return None;
        }
        Some((templates.get(usize::from(cell.column).wrapping_sub(1))?, self.bytes[length..].first_chunk_mut()?))
    }
}
