//! Many rows in one vector: array inserts and deletes, and direct-path loads.

use super::{
    database::Database,
    kdo,
    options::Shape,
    redo::Target,
    table::{Address, BLOCK_ROOM, MAX_PIECE_COLUMNS, Piece, Row, Segment, Table},
    transaction::Transaction,
    truth::RowChange,
    undo::Change,
    value::Value,
};
use crate::error::Result;

/// A block of 8 KiB without its cache header and tail.
pub const BLOCK_IMAGE: usize = 8168;

impl Table {
    /// Whether any row of the table is one whole piece that needs no supplemental column.
    pub fn takes_bulk(&self) -> bool {
        let largest: usize = self.columns.iter().map(|column| usize::from(column.domain.declaration().1) + 3).sum();
        self.is_simple()
            && self.long_column().is_none()
            && self.columns.len() <= MAX_PIECE_COLUMNS
            && largest + 20 < self.room()
    }

    /// Where a row's SCN stands among the addresses of a piece is not known.
    pub fn takes_chained_load(&self) -> bool {
        self.is_simple() && !self.row_dependencies
    }

    fn is_simple(&self) -> bool {
        self.cluster_number.is_none() && !self.compressed && !self.has_lobs() && !self.index_organized
    }
}

impl Database {
    /// Makes up at least one and at most `limit` rows that fit in one block together.
    pub fn make_block_of_rows(&mut self, table: &Table, limit: usize) -> Vec<Vec<Value>> {
        let mut rows = Vec::new();
        let mut used = 0;
        while rows.len() < limit.min(u8::MAX.into()) {
            let values = self.make_row(table);
            used += self.kdo(table).packed(&values).len() + 2;
            if used > BLOCK_ROOM && !rows.is_empty() {
                break;
            }
            rows.push(values);
        }
        rows
    }

    pub fn insert_array(
        &mut self,
        transaction: &mut Transaction,
        table: &Table,
        rows: Vec<Vec<Value>>,
    ) -> Result<Vec<Row>> {
        let segment = self.segment_for(table);
        let size = rows.iter().map(|values| self.kdo(table).packed(values).len()).sum();
        let rows = in_slots(table, segment, self.place(segment, rows.len() as u16, size), rows);
        let scn = self.log_array(transaction, table, &rows, kdo::INSERT_MANY, kdo::DELETE_MANY)?;
        rows.iter().try_for_each(|row| transaction.expect(|| RowChange::insert(table, row, scn)))?;
        Ok(rows)
    }

    /// The rows must be plain, and in one block.
    pub fn delete_array(&mut self, transaction: &mut Transaction, table: &Table, rows: &[Row]) -> Result<()> {
        let scn = self.log_array(transaction, table, rows, kdo::DELETE_MANY, kdo::INSERT_MANY)?;
        rows.iter().try_for_each(|row| transaction.expect(|| RowChange::delete(table, row, scn)))
    }

    fn log_array(
        &mut self,
        transaction: &mut Transaction,
        table: &Table,
        rows: &[Row],
        kind: u8,
        opposite: u8,
    ) -> Result<Option<u64>> {
        let redo = self.kdo(table).many(kind, rows);
        let mut undo = self.kdo(table).many(opposite, rows).fields;
        undo.first().0[10] |= 0x20;
        let segment = rows[0].segment;
        let reversal = Some((11, opposite));
        self.change(
            transaction,
            Change { segment, block: redo.block, opcode: (11, kind), redo: redo.fields, undo, reversal },
        )
    }

    pub fn load(&mut self, transaction: &mut Transaction, table: &Table, rows: Vec<Vec<Value>>) -> Result<Vec<Row>> {
        self.ensure_begun(transaction)?;
        let segment = self.segment_for(table);
        let block = self.new_blocks(1);
        let rows = in_slots(table, segment, Address { block, slot: 0 }, rows);
        let packed: Vec<_> = rows.iter().map(|row| self.kdo(table).packed(&row.values)).collect();
        let scn = self.log_block_image(transaction, table, segment, block, &packed)?;
        rows.iter().try_for_each(|row| transaction.expect(|| RowChange::insert(table, row, Some(scn))))?;
        Ok(rows)
    }

    /// Loads rows of any size. Their pieces fill one block after another, each row's from its first or from its last.
    pub fn load_chained(
        &mut self,
        transaction: &mut Transaction,
        table: &Table,
        rows: Vec<Vec<Value>>,
    ) -> Result<Vec<Row>> {
        self.ensure_begun(transaction)?;
        let segment = self.segment_for(table);
        let cut =
            |values: Vec<Value>| Row { segment, pieces: table.cut(&values), values, forward: None, compressed: false };
        let mut rows: Vec<Row> = rows.into_iter().map(cut).collect();
        // Each block's address, and for each of its slots the indexes of a row and of one of its pieces.
        let mut blocks: Vec<(u32, Vec<(usize, usize)>)> = Vec::new();
        let mut used = BLOCK_ROOM;
        for (number, row) in rows.iter_mut().enumerate() {
            let mut order: Vec<usize> = (0..row.pieces.len()).collect();
            if self.chance(70) {
                order.reverse();
            }
            for index in order {
                let size = self.kdo(table).packed_piece(row, index).len() + 2;
                if used + size > BLOCK_ROOM {
                    blocks.push((self.new_blocks(1), Vec::new()));
                    used = 0;
                }
                used += size;
                let last = blocks.len() - 1;
                let (block, slots) = &mut blocks[last];
                row.pieces[index].address = Address { block: *block, slot: slots.len() as u16 };
                slots.push((number, index));
            }
        }
        if self.has(Shape::Reordered) {
            self.rng.shuffle(&mut blocks);
        }
        for (block, slots) in blocks {
            let packed: Vec<_> =
                slots.iter().map(|&(row, index)| self.kdo(table).packed_piece(&rows[row], index)).collect();
            let scn = self.log_block_image(transaction, table, segment, block, &packed)?;
            for (row, _) in slots.into_iter().filter(|(_, index)| *index == 0) {
                transaction.expect(|| RowChange::insert(table, &rows[row], Some(scn)))?;
            }
        }
        Ok(rows)
    }

    /// Loads the first column of a row, whose other piece lies in a block that is not logged.
    pub fn load_head_alone(&mut self, transaction: &mut Transaction, table: &Table, values: Vec<Value>) -> Result<()> {
        let block = self.new_blocks(2);
        let piece = |first: usize, count, block| Piece {
            address: Address { block, slot: 0 },
            first,
            count,
            start: 0,
            end: None,
        };
        let pieces = vec![piece(0, 1, block), piece(1, values.len() - 1, block + 1)];
        let row = Row { segment: table.segment, values, pieces, forward: None, compressed: false };
        let head = self.kdo(table).packed_piece(&row, 0);
        self.log_block_image(transaction, table, table.segment, block, &[head]).map(drop)
    }

    /// Returns the SCN. The transaction must have begun.
    fn log_block_image(
        &mut self,
        transaction: &Transaction,
        table: &Table,
        segment: Segment,
        block: u32,
        rows: &[Vec<u8>],
    ) -> Result<u64> {
        const SLOTS: usize = 3;
        const DATA_HEADER: usize = 24 + 24 * SLOTS + 8;
        const COMPRESSED_BLOCK: u8 = 0x40;
        let mut image = self.fields();
        let mut put = image.add(BLOCK_IMAGE);
        put.u8(0, 1).u32(4, segment.data_object).narrow_scn(8, self.scn()).u16(16, SLOTS as u16).u8(18, 0x32);
        put.u16(24, u16::MAX).u8(DATA_HEADER + 1, 1).u16(DATA_HEADER + 2, rows.len() as u16);
        put.u8(DATA_HEADER, if table.compressed { COMPRESSED_BLOCK } else { 0 });
        let mut start = BLOCK_IMAGE;
        for (index, packed) in rows.iter().enumerate() {
            start -= packed.len();
            put.bytes(start, packed).u16(DATA_HEADER + 18 + 2 * index, (start - DATA_HEADER) as u16);
        }
        put.u16(DATA_HEADER + 4, u16::MAX).u16(DATA_HEADER + 6, 18 + 2 * rows.len() as u16);
        put.u16(DATA_HEADER + 8, (start - DATA_HEADER) as u16).u16(DATA_HEADER + 16, rows.len() as u16);
        image.push(&[6]);

        let mut marker = self.fields();
        marker.add(16).u32(0, segment.object).xid(8, transaction.xid);
        let mut record = self.record(transaction.container);
        record.vector((19, 1), Target::Data { block, data_object: segment.data_object }, &image);
        self.log(transaction.thread, record.vector((24, 6), Target::Marker, &marker))
    }

    /// A NOLOGGING load, which logs only that a range of blocks is no longer what the redo says.
    pub fn load_unlogged(&mut self, transaction: &mut Transaction, table: &Table) -> Result<()> {
        const BLOCKS: u32 = 13;
        self.ensure_begun(transaction)?;
        let target = Target::Data { block: self.new_blocks(BLOCKS), data_object: self.segment_for(table).data_object };
        let mut range = self.fields();
        range.add(4).u32(0, BLOCKS);
        let mut record = self.record(transaction.container);
        self.log(transaction.thread, record.vector((19, 2), target, &range)).map(drop)
    }
}

fn in_slots(table: &Table, segment: Segment, first: Address, rows: Vec<Vec<Value>>) -> Vec<Row> {
    let place = |(values, slot): (Vec<Value>, u16)| {
        let mut pieces = table.cut(&values);
        pieces[0].address = Address { block: first.block, slot };
        Row { segment, values, pieces, forward: None, compressed: false }
    };
    rows.into_iter().zip(first.slot..).map(place).collect()
}
