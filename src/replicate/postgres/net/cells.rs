//! Values as PostgreSQL reads them, side by side in one buffer.

use std::io::Write;

use crate::{
    lcr::field::column as kind,
    replicate::{
        postgres::{
            target::TargetColumn,
            value::{Parameter, Storage, Substitutes, is_plain_timestamp},
        },
        row::EncodedColumn,
    },
};

/// What is known of one column of one row.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Cell {
    start: u32,
    length: u32,
}

impl Cell {
    pub const UNKNOWN: Self = Self { start: u32::MAX, length: 0 };
    pub const NULL: Self = Self { start: u32::MAX, length: 1 };

    pub fn is_known(self) -> bool {
        self != Self::UNKNOWN
    }

    pub fn or(self, other: Self) -> Self {
        if self.is_known() { self } else { other }
    }
}

#[derive(Default)]
pub struct Buffer(Vec<u8>);

impl Buffer {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }

    /// `None` for NULL, and for what is not known.
    pub fn get(&self, cell: Cell) -> Option<&[u8]> {
        self.0.get(cell.start as usize..)?.get(..cell.length as usize)
    }

    pub fn are_identical(&self, a: Cell, b: Cell) -> bool {
        a == b || (a.length == b.length && self.get(a).is_some() && self.get(a) == self.get(b))
    }

    pub fn push(&mut self, bytes: &[u8]) -> Cell {
        // The bounds on a batch and on an LCR keep this far below 4 GiB.
        let cell = Cell { start: self.0.len() as u32, length: bytes.len() as u32 };
        self.0.extend_from_slice(bytes);
        cell
    }

    /// Adds what [`Parameter::new`] gives, without decoding where that is the value's own bytes. `None` for a value
    /// that is chunked, or cannot be stored.
    #[inline]
    pub fn push_value(
        &mut self,
        value: &EncodedColumn<'_>,
        column: &TargetColumn,
        substitutes: Substitutes,
    ) -> Option<Cell> {
        let is_verbatim = match (value.kind, column.storage) {
            (kind::NULL, _) => return Some(Cell::NULL),
            (kind::NUMBER, _) | (kind::RAW | kind::TEXT, Storage::Bytes) => true,
            (kind::TEXT, _) => !value.content.contains(&0),
            (kind::TIMESTAMP | kind::ZONED_TIMESTAMP, _) => is_plain_timestamp(value.content),
            (kind::BOOLEAN, _) => return Some(self.push(if value.bits == 0 { b"false" } else { b"true" })),
            (kind::BINARY_DOUBLE, _) if f64::from_bits(value.bits).is_finite() => {
                let start = self.0.len();
                write!(self.0, "{:?}", f64::from_bits(value.bits)).ok()?;
                return Some(Cell { start: start as u32, length: (self.0.len() - start) as u32 });
            }
            (kind::TYPED, Storage::Vector(_)) => false,
            (kind::TYPED, _) => match value.typed_text().filter(|text| !text.contains(&0)) {
                Some(text) => return Some(self.push(text)),
                None => false,
            },
            _ => false,
        };
        if is_verbatim {
            return Some(self.push(value.content));
        }
        match Parameter::new(&value.decode()?, column.storage, substitutes).ok()? {
            Parameter::Null => Some(Cell::NULL),
            parameter => Some(self.push(parameter.bytes())),
        }
    }
}
