//! What is kept of one SYS row, and its packed form.

use std::borrow::Cow;

use super::sys::{NAME, Sys};
use crate::{lcr::wire::put_varint, oracle::value::RowId};

const MAX_NUMBERS: usize = 14;
const NULL: i64 = i64::MIN;
/// The snapshot's format lacks the column, or its description of the SYS table does.
const UNKNOWN: i64 = i64::MIN + 1;
/// Flag columns outgrow 64 bits. None of the high ones matters here.
const KEPT_BITS: u32 = 62;

#[derive(Clone, Debug, PartialEq)]
pub struct Row<'a> {
    pub row_id: RowId,
    numbers: [i64; MAX_NUMBERS],
    /// A name in UTF-8, or a default value as stored. Empty for NULL, and `None` if unknown.
    pub bytes: Option<Cow<'a, [u8]>>,
}

impl<'a> Row<'a> {
    /// A row of which nothing is known yet.
    pub fn new(row_id: RowId) -> Self {
        Self { row_id, numbers: [UNKNOWN; MAX_NUMBERS], bytes: None }
    }

    pub fn set(&mut self, place: usize, value: Option<i128>) {
        let limit = 1 << KEPT_BITS;
        self.numbers[place] = value.map_or(NULL, |value| (value % limit) as i64);
    }

    /// `None` if it is NULL, unknown or out of range.
    pub fn get<T: TryFrom<i64>>(&self, place: usize) -> Option<T> {
        Some(self.numbers[place]).filter(|value| *value > UNKNOWN)?.try_into().ok()
    }

    /// An object id or the like, for which 0 means none.
    pub fn id(&self, place: usize) -> Option<u32> {
        self.get(place).filter(|id| *id != 0)
    }

    pub fn is_null(&self, place: usize) -> bool {
        self.numbers[place] == NULL
    }

    pub fn bit(&self, place: usize, bit: u32) -> bool {
        self.get::<i64>(place).is_some_and(|flags| flags >> bit & 1 == 1)
    }

    /// The object, user or tablespace that the row is about.
    pub fn subject(&self) -> u32 {
        self.get(0).unwrap_or(0)
    }

    pub fn name(&self) -> &str {
        self.bytes.as_deref().and_then(|name| str::from_utf8(name).ok()).unwrap_or("")
    }

    /// The first column that the row needs and lacks.
    pub fn missing(&self, sys: Sys) -> Option<&'static str> {
        let layout = sys.layout();
        let mut numbers = layout.numbers.iter().enumerate();
        let number = numbers.find(|(place, number)| number.required && self.get::<u32>(*place).is_none());
        let nameless = layout.bytes == Some(NAME) && self.name().is_empty();
        number.map(|(_, number)| number.name).or(nameless.then_some(NAME))
    }

    pub fn into_owned(self) -> Row<'static> {
        Row { row_id: self.row_id, numbers: self.numbers, bytes: self.bytes.map(|bytes| bytes.into_owned().into()) }
    }

    pub fn pack(&self, sys: Sys, out: &mut Vec<u8>) {
        pack_row_id(self.row_id, out);
        for number in &self.numbers[..sys.width()] {
            let code = match *number {
                NULL => 0,
                UNKNOWN => 1,
                value => ((value << 1) ^ (value >> 63)).cast_unsigned() + 2,
            };
            put_varint(out, code);
        }
        put_varint(out, self.bytes.as_ref().map_or(0, |bytes| bytes.len() as u64 + 1));
        out.extend_from_slice(self.bytes.as_deref().unwrap_or_default());
    }

    pub fn unpack(sys: Sys, packed: &mut &'a [u8]) -> Option<Self> {
        let mut row = Self::new(unpack_row_id(packed)?);
        for number in &mut row.numbers[..sys.width()] {
            *number = match take_varint::<u64>(packed)? {
                0 => NULL,
                1 => UNKNOWN,
                code => ((code - 2) >> 1).cast_signed() ^ -((code & 1).cast_signed()),
            };
        }
        if let Some(length) = take_varint::<usize>(packed)?.checked_sub(1) {
            row.bytes = Some(packed.split_off(..length)?.into());
        }
        Some(row)
    }
}

pub fn unpack_all(sys: Sys, mut packed: &[u8]) -> impl Iterator<Item = Row<'_>> {
    std::iter::from_fn(move || Row::unpack(sys, &mut packed))
}

pub fn pack_row_id(row_id: RowId, out: &mut Vec<u8>) {
    for part in [row_id.data_object, row_id.block, row_id.slot.into()] {
        put_varint(out, part.into());
    }
}

pub fn unpack_row_id(packed: &mut &[u8]) -> Option<RowId> {
    Some(RowId { data_object: take_varint(packed)?, block: take_varint(packed)?, slot: take_varint(packed)? })
}

#[inline]
pub fn take_varint<T: TryFrom<u64>>(packed: &mut &[u8]) -> Option<T> {
    let mut value = 0;
    for shift in (0..64).step_by(7) {
        let byte = *packed.split_off_first()?;
        value |= u64::from(byte & 0x7F) << shift;
        if byte < 0x80 {
            return value.try_into().ok();
        }
    }
    None
}
