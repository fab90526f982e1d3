//! Row operations: the KDO field of each kind and the data that follows it.

use super::{
    options::{Layout, Release},
    redo::{Fields, Put},
    table::{Address, Piece, Row, Table, stored_count},
    value::Value,
};

pub const INSERT: u8 = 2;
pub const DELETE: u8 = 3;
pub const LOCK: u8 = 4;
pub const UPDATE: u8 = 5;
pub const OVERWRITE: u8 = 6;
pub const FORWARD: u8 = 8;
pub const INSERT_MANY: u8 = 11;
pub const DELETE_MANY: u8 = 12;
pub const SUPPLEMENT: u8 = 16;
pub const LOB_MARKER: u8 = 17;
pub const SHRINK: u8 = 20;
pub const COMPRESS: u8 = 22;

/// A flag in byte 11 of the KDO.
pub const COMPRESSED_IMAGE: u8 = 0x08;
/// A whole compressed row that is symbol 0. Read as a plain row, it would be one NULL column.
const ONE_SYMBOL: [u8; 4] = [HEAD | FIRST | LAST, 0, 1, 0];

const CLUSTER_KEY: u8 = 0x80;
const CLUSTERED: u8 = 0x40;
const HEAD: u8 = 0x20;
const FIRST: u8 = 0x08;
const LAST: u8 = 0x04;

/// One side of a vector: what the redo does, or what its undo would.
pub struct Operation {
    pub kind: u8,
    pub block: u32,
    pub fields: Fields,
    /// The SEGCOL# of the first column carried; 0 if there is none.
    pub first_column: u16,
}

/// Builds the operations on one table.
#[derive(Clone, Copy)]
pub struct Kdo<'a> {
    pub layout: Layout,
    pub table: &'a Table,
}

impl Kdo<'_> {
    fn start(self, kind: u8, block: u32, length: usize, fill: impl FnOnce(&mut Put)) -> Operation {
        let dependencies =
            self.table.row_dependencies && !matches!(kind, LOCK | FORWARD | SUPPLEMENT | SHRINK | COMPRESS);
        let mut fields = Fields::new(self.layout);
        let mut put = fields.add(length);
        put.u32(0, block).u32(4, 7 << 22 | 2).u16(8, 4858).u8(10, kind | if dependencies { 0x40 } else { 0 });
        fill(put.u8(11, 1).u8(12, 1));
        Operation { kind, block, fields, first_column: 0 }
    }

    fn table_number(self) -> u8 {
        self.table.cluster_number.unwrap_or(0)
    }

    fn flags(self, row: &Row, index: usize) -> u8 {
        let piece = &row.pieces[index];
        let bit = |set: bool, flag: u8| if set { flag } else { 0 };
        bit(self.table.cluster_number.is_some(), CLUSTERED)
            | bit(index == 0 && row.forward.is_none(), HEAD)
            | bit(index == 0, FIRST)
            | bit(index + 1 == row.pieces.len(), LAST)
            | bit(piece.start > 0, 0x02)
            | bit(piece.end.is_some(), 0x01)
    }

    /// Stores a whole piece, as an [`INSERT`] or an [`OVERWRITE`].
    pub fn store(self, kind: u8, row: &Row, index: usize) -> Operation {
        let piece = &row.pieces[index];
        let columns = || piece.columns().map(|column| piece.fragment(column, &row.values[column]));
        let is_one_symbol = row.compressed && self.table.symbol_rows && piece.address.slot.is_multiple_of(2);
        let count = if is_one_symbol { 1 } else { piece.count };
        let image = row.compressed.then(|| if is_one_symbol { ONE_SYMBOL.to_vec() } else { compressed_image(row) });
        let head = row.forward.filter(|_| index == 0);
        let next = row.pieces.get(index + 1).map(|next| next.address);
        let links = 6 * (usize::from(head.is_some()) + usize::from(next.is_some())) + self.table.first_stored();
        let size = image.as_ref().map_or_else(|| piece_size(piece, &row.values) + links, Vec::len);
        let mut operation = self.start(kind, piece.address.block, 48 + count.div_ceil(8), |put| {
            put.u8(16, self.flags(row, index)).u8(17, 1).u8(18, count as u8).u16(40, size as u16);
            put_address(put, 20, head);
            put_address(put, 28, next);
            put.u16(42, piece.address.slot).u8(44, self.table_number());
            match image {
                Some(_) => drop(put.u8(11, 1 | COMPRESSED_IMAGE)),
                None => put_null_bitmap(put, 45, columns()),
            }
        });
        if let Some(image) = image {
            operation.fields.push(&image);
        } else {
            columns().for_each(|bytes| operation.fields.push(bytes));
            operation.first_column = if piece.count == 0 { 0 } else { piece.first as u16 + 1 };
        }
        operation
    }

    /// Stores the head of a migrated row.
    pub fn store_head(self, kind: u8, row: &Row) -> Operation {
        let flags = HEAD | self.flags(row, 0) & CLUSTERED;
        self.start(kind, row.head().block, 48, |put| {
            put.u8(16, flags).u16(40, 9).u16(42, row.head().slot).u8(44, self.table_number());
            put_address(put, 28, Some(row.pieces[0].address));
        })
    }

    pub fn store_cluster_key(self, address: Address, key: &Value) -> Operation {
        let mut operation = self.start(INSERT, address.block, 49, |put| {
            put.u8(16, CLUSTER_KEY | HEAD | FIRST | LAST).u8(18, 1).u16(42, address.slot);
            put.u16(40, 20 + key.stored().len() as u16);
        });
        operation.fields.push(key.stored());
        Operation { first_column: 1, ..operation }
    }

    /// A [`DELETE`] or a [`LOCK`].
    pub fn at_slot(self, kind: u8, address: Address) -> Operation {
        self.start(kind, address.block, 20, |put| {
            put.u16(16, address.slot).u8(18, self.table_number());
        })
    }

    /// Points a migrated row's head at its first piece.
    pub fn forward(self, row: &Row) -> Operation {
        self.start(FORWARD, row.head().block, 32, |put| {
            put_address(put, 16, Some(row.pieces[0].address));
            put.u16(24, row.head().slot).u8(27, self.table_number());
        })
    }

    pub fn supplement(self, address: Address) -> Operation {
        self.on_block(SUPPLEMENT, address)
    }

    /// An operation that names no row.
    pub fn on_block(self, kind: u8, address: Address) -> Operation {
        self.start(kind, address.block, 16, |_| {})
    }

    /// Sets `columns` of a piece to their values in `row`. The last `uncounted` are listed, but not counted.
    pub fn update(self, row: &Row, index: usize, columns: &[usize], uncounted: usize) -> Operation {
        let piece = &row.pieces[index];
        let count = columns.len() - uncounted;
        let values = || columns.iter().map(|&column| row.value(self.table, column).stored());
        let mut operation = self.start(UPDATE, piece.address.block, 28 + count.div_ceil(8), |put| {
            put.u8(16, self.flags(row, index)).u8(17, 1).u8(19, self.table_number()).u16(20, piece.address.slot);
            put_null_bitmap(put.u8(22, piece.count as u8).u8(23, count as u8), 26, values().take(count));
        });
        operation.fields.push_u16s(columns.iter().map(|column| (column - piece.first) as u16));
        values().for_each(|bytes| operation.fields.push(bytes));
        Operation { first_column: columns[0] as u16 + 1, ..operation }
    }

    /// An [`INSERT_MANY`] or a [`DELETE_MANY`] of whole rows in one block.
    pub fn many(self, kind: u8, rows: &[Row]) -> Operation {
        let mut operation = self.start(kind, rows[0].head().block, 22 + 2 * rows.len(), |put| {
            put.u8(16, self.table_number()).u8(18, rows.len() as u8);
            for (index, row) in rows.iter().enumerate() {
                put.u16(20 + 2 * index, row.head().slot);
            }
        });
        if kind == INSERT_MANY {
            let packed: Vec<_> = rows.iter().map(|row| self.packed(&row.values)).collect();
            operation.fields.push_u16s(packed.iter().map(|row| row.len() as u16));
            operation.fields.push(&packed.concat());
        }
        operation
    }

    /// One piece of a row as a block holds it. The address of the next is big-endian on every platform.
    pub fn packed_piece(self, row: &Row, index: usize) -> Vec<u8> {
        let piece = &row.pieces[index];
        let mut packed = vec![self.flags(row, index), 0, piece.count as u8];
        if let Some(next) = row.pieces.get(index + 1) {
            packed.extend(next.address.block.to_be_bytes());
            packed.extend(next.address.slot.to_be_bytes());
        }
        piece.columns().for_each(|column| self.pack(piece.fragment(column, &row.values[column]), &mut packed));
        packed
    }

    /// A whole row as a block holds it.
    pub fn packed(self, values: &[Value]) -> Vec<u8> {
        if self.table.compressed {
            return ONE_SYMBOL.to_vec();
        }
        let count = stored_count(values);
        let mut row = vec![HEAD | FIRST | LAST, 0, count as u8];
        if self.table.row_dependencies {
            row.resize(3 + if self.layout.release == Release::V11 { 6 } else { 8 }, 0);
        }
        values[..count].iter().for_each(|value| self.pack(value.stored(), &mut row));
        row
    }

    fn pack(self, column: &[u8], out: &mut Vec<u8>) {
        match column.len() {
            0 => out.push(0xFF),
            length @ ..=250 => out.push(length as u8),
            length => out.extend_from_slice(Put(&mut [0xFE, 0, 0], self.layout.order).u16(1, length as u16).0),
        }
        out.extend_from_slice(column);
    }
}

/// The bytes of a piece's header and columns.
pub fn piece_size(piece: &Piece, values: &[Value]) -> usize {
    let lengths = piece.columns().map(|column| piece.fragment(column, &values[column]).len());
    3 + lengths.map(|length| length + if length > 250 { 3 } else { 1 }).sum::<usize>()
}

fn put_address(put: &mut Put, at: usize, address: Option<Address>) {
    if let Some(address) = address {
        put.u32(at, address.block).u16(at + 4, address.slot);
    }
}

fn put_null_bitmap<'a>(put: &mut Put, at: usize, columns: impl Iterator<Item = &'a [u8]>) {
    // Bits past the last column are junk in real redo.
    put.0[at..].fill(0xFF);
    for (index, _) in columns.enumerate().filter(|(_, bytes)| !bytes.is_empty()) {
        put.0[at + index / 8] &= !(1 << (index % 8));
    }
}

/// Columns in another order, some replaced by references to a symbol table that redo does not carry.
fn compressed_image(row: &Row) -> Vec<u8> {
    let mut image = vec![HEAD | FIRST | LAST, 0, row.pieces[0].count as u8];
    for (index, bytes) in row.values.iter().rev().map(Value::stored).enumerate() {
        if index % 3 == 0 || bytes.len() > 49 {
            image.push(index as u8);
        } else {
            image.push(0xC8 + bytes.len() as u8);
            image.extend_from_slice(bytes);
        }
    }
    image
}
