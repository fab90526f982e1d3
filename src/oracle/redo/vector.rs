//! Change vectors and their fields.

use super::{
    Flaw, Parsed,
    bytes::{Bytes, Layout, Order},
    opcode::Opcode,
    or_flaw,
};

/// Offsets in a vector's header, which starts with its opcode. The lengths of the fields follow it, then the fields.
mod header {
    pub const BLOCK_CLASS: usize = 2;
    pub const DATA_OBJECT_HIGH: usize = 6;
    pub const BLOCK: usize = 8;
    pub const TYPE: usize = 21;
    pub const DATA_OBJECT_LOW: usize = 22;
    pub const CONTAINER: usize = 24;
    pub const BYTES_BEFORE_12_1: usize = 24;
    pub const BYTES: usize = 32;
}

/// A bit of the type.
const ENCRYPTED: u8 = 0x80;
/// Each undo segment has two block classes, from this one on: one for its header and one for its blocks.
const FIRST_UNDO_CLASS: u16 = 15;

#[derive(Clone, Copy)]
pub struct Vector<'a> {
    /// The whole vector, header included.
    pub encoded: &'a [u8],
    pub layout: Layout,
    header: &'a [u8; header::BYTES_BEFORE_12_1],
    fields: Fields<'a>,
}

impl<'a> Vector<'a> {
    /// The vector that `bytes` start with.
    #[inline(always)]
    pub fn parse(bytes: &'a [u8], layout: Layout) -> Parsed<Self> {
        const OVERRUN: Flaw = Flaw("a change vector runs past the end of its record");
        let order = layout.order;
        let header_bytes = header_bytes(layout);
        let header = or_flaw(bytes.first_chunk(), OVERRUN)?;
        let list_bytes = usize::from(order.of(bytes).u16(header_bytes).map_err(|_| OVERRUN)?);
        let lengths = or_flaw(bytes.get(header_bytes + 2..header_bytes + list_bytes), OVERRUN)?.as_chunks().0;
        let start = header_bytes + padded(list_bytes);
        let end = start + padded_total(lengths, order);
        let encoded = or_flaw(bytes.get(..end), OVERRUN)?;
        Ok(Self { encoded, layout, header, fields: Fields { lengths, data: &encoded[start..], order } })
    }

    #[inline(always)]
    pub fn opcode(&self) -> Opcode {
        (self.header[0], self.header[1])
    }

    #[inline(always)]
    fn u16(&self, at: usize) -> u16 {
        self.layout.order.u16([self.header[at], self.header[at + 1]])
    }

    /// For a change to an undo segment's header or blocks.
    pub fn undo_segment(&self) -> u16 {
        self.u16(header::BLOCK_CLASS).wrapping_sub(FIRST_UNDO_CLASS) / 2
    }

    pub fn data_object(&self) -> u32 {
        (u32::from(self.u16(header::DATA_OBJECT_HIGH)) << 16) | u32::from(self.u16(header::DATA_OBJECT_LOW))
    }

    pub fn block(&self) -> u32 {
        self.layout.order.of(self.header).u32(header::BLOCK).unwrap_or_default()
    }

    #[inline(always)]
    pub fn is_encrypted(&self) -> bool {
        self.header[header::TYPE] & ENCRYPTED != 0
    }

    /// 0 outside a container database.
    #[inline(always)]
    pub fn container(&self) -> u16 {
        if self.layout.has_containers() {
            self.layout.order.of(self.encoded).u16(header::CONTAINER).unwrap_or_default()
        } else {
            0
        }
    }

    #[inline(always)]
    pub fn fields(&self) -> Fields<'a> {
        self.fields
    }

    /// Fields count from 1, as in Oracle's dumps.
    #[inline(always)]
    pub fn field(&self, number: usize) -> Parsed<Bytes<'a>> {
        self.fields().nth(number - 1).ok_or(MISSING_FIELD)
    }

    /// Appends a vector with this one's header and other fields.
    pub fn write_with(&self, fields: &[Vec<u8>], out: &mut Vec<u8>) -> Parsed<()> {
        let encode = |length: usize| u16::try_from(length).map(|length| self.layout.order.u16_bytes(length));
        let start = out.len();
        let pad = |out: &mut Vec<u8>| out.resize(start + padded(out.len() - start), 0);
        out.extend_from_slice(&self.encoded[..header_bytes(self.layout)]);
        for length in std::iter::once(2 + 2 * fields.len()).chain(fields.iter().map(Vec::len)) {
            out.extend_from_slice(&encode(length).map_err(|_| Flaw("a joined undo record is too large"))?);
        }
        pad(out);
        for field in fields {
            out.extend_from_slice(field);
            pad(out);
        }
        Ok(())
    }
}

const MISSING_FIELD: Flaw = Flaw("a change vector has fewer fields than its layout");

#[inline(always)]
fn header_bytes(layout: Layout) -> usize {
    if layout.has_containers() { header::BYTES } else { header::BYTES_BEFORE_12_1 }
}

#[inline(always)]
fn padded(length: usize) -> usize {
    (length + 3) & !3
}

#[inline(always)]
fn padded_total(lengths: &[[u8; 2]], order: Order) -> usize {
    let total =
        |read: fn([u8; 2]) -> u16| lengths.iter().map(|length| (u32::from(read(*length)) + 3) & !3).sum::<u32>();
    (if order == Order::Little { total(u16::from_le_bytes) } else { total(u16::from_be_bytes) }) as usize
}

#[derive(Clone, Copy)]
pub struct Fields<'a> {
    lengths: &'a [[u8; 2]],
    data: &'a [u8],
    order: Order,
}

impl<'a> Fields<'a> {
    #[inline(always)]
    pub fn required(&mut self) -> Parsed<Bytes<'a>> {
        or_flaw(self.next(), MISSING_FIELD)
    }

    #[inline(always)]
    pub fn next_length(&self) -> Option<usize> {
        self.lengths.first().map(|length| self.order.u16(*length).into())
    }

    /// The lengths of the next `count` fields as they are stored, if there are that many.
    #[inline(always)]
    pub fn next_lengths(&self, count: usize) -> Option<&'a [[u8; 2]]> {
        self.lengths.get(..count)
    }

    /// Takes up to `count` fields at once.
    #[inline(always)]
    pub fn take_many(&mut self, count: usize) -> impl ExactSizeIterator<Item = &'a [u8]> + use<'a> {
        let Self { lengths, mut data, order } = *self;
        let (taken, later) = lengths.split_at(count.min(lengths.len()));
        self.lengths = later;
        // The lengths were added up when the vector was parsed.
        self.data = &data[data.len() - padded_total(later, order)..];
        let turn = if order == Order::Little { 0 } else { 8 };
        taken.iter().map(move |length| {
            let length = usize::from(u16::from_le_bytes(*length).rotate_left(turn));
            let field;
            (field, data) = data.split_at(padded(length));
            &field[..length]
        })
    }

    /// The same fields, for a caller that knows their byte order and wants the compiler to know it too.
    #[inline(always)]
    pub fn known_as(self, order: Order) -> Self {
        Self { order, ..self }
    }

    #[inline(always)]
    pub fn skip_empty(&mut self) {
        while let [[0, 0], rest @ ..] = self.lengths {
            self.lengths = rest;
        }
    }
}

impl<'a> Iterator for Fields<'a> {
    type Item = Bytes<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Bytes<'a>> {
        let (length, lengths) = self.lengths.split_first()?;
        let length = usize::from(self.order.u16(*length));
        let (field, data) = self.data.split_at_checked(padded(length))?;
        (self.lengths, self.data) = (lengths, data);
        Some(self.order.of(&field[..length]))
    }
}

/// The vectors of a record.
#[derive(Clone, Copy)]
pub struct Vectors<'a> {
    rest: &'a [u8],
    layout: Layout,
}

impl<'a> Vectors<'a> {
    pub fn new(bytes: &'a [u8], layout: Layout) -> Self {
        Self { rest: bytes, layout }
    }

    /// See [`Fields::known_as`].
    #[inline(always)]
    pub fn known_as(self, order: Order) -> Self {
        Self { layout: Layout { order, ..self.layout }, ..self }
    }

    #[inline(always)]
    pub fn take(&mut self) -> Parsed<Option<Vector<'a>>> {
        if self.rest.is_empty() {
            return Ok(None);
        }
        let vector = Vector::parse(self.rest, self.layout)?;
        self.rest = &self.rest[vector.encoded.len()..];
        Ok(Some(vector))
    }

    pub fn find(&mut self, opcode: Opcode) -> Parsed<Option<Vector<'a>>> {
        while let Some(vector) = self.take()? {
            if vector.opcode() == opcode {
                return Ok(Some(vector));
            }
        }
        Ok(None)
    }

    /// The next vector, if its opcode is a `wanted` one.
    #[inline(always)]
    pub fn take_if(&mut self, wanted: impl FnOnce(Opcode) -> bool) -> Parsed<Option<Vector<'a>>> {
        match self.rest {
            [layer, code, ..] if wanted((*layer, *code)) => self.take(),
            _ => Ok(None),
        }
    }
}
