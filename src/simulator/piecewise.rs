//! DBMS_LOB.WRITE, ERASE and TRIM on a BLOB outside its row.
//!
//! Each is logged as a marker that it starts, the pages that it touches, an update of the locator, and a marker that
//! it ends. Only the markers' layout is known from real redo.

use super::{
    content::Content,
    database::Database,
    kdo,
    lob::Lob,
    redo::{Put, Target},
    table::{Row, Table},
    transaction::Transaction,
    truth::RowChange,
    value::Value,
};
use crate::error::Result;

#[derive(Clone, Copy)]
enum Edit {
    /// From an offset, counted from 0, this many bytes.
    Write(usize, usize),
    Erase(usize, usize),
    /// To this length.
    Trim(usize),
}

/// A row, and the BLOB in it that is being edited.
struct Subject<'a> {
    row: Row,
    lob: Lob<'a>,
    bytes: Vec<u8>,
}

impl Database {
    /// Inserts a row with a BLOB in `column`, then edits it in a second transaction. Takes five row changes.
    pub fn edit_lob(&mut self, table: &Table, column: usize) -> Result<()> {
        let Some(budget) = self.budget.checked_sub(5) else { return Ok(()) };
        self.budget = budget;
        let size = self.rng.usize(30_000..50_000);
        let mut bytes = vec![0; size];
        self.rng.fill(&mut bytes);
        let mut transaction = self.begin();
        let mut values = self.make_row(table);
        let id = self.new_lob_id();
        let lob = self.write_pages(&mut transaction, table, column, id, &Content::bytes(&bytes))?;
        values[column] = lob.value(Content::bytes(&bytes));
        let mut subject = Subject { row: self.insert(&mut transaction, table, values)?, lob, bytes };
        self.commit(transaction)?;

        let mut transaction = self.begin();
        let edits = [
            Edit::Write(self.rng.usize(..15_000), self.rng.usize(1..12_000)),
            Edit::Write(size, self.rng.usize(1..12_000)),
            Edit::Erase(self.rng.usize(..15_000), self.rng.usize(1..12_000)),
            Edit::Trim(self.rng.usize(10_000..25_000)),
        ];
        edits.into_iter().try_for_each(|edit| self.apply_edit(&mut transaction, &mut subject, edit))?;
        self.commit(transaction)
    }

    fn apply_edit(&mut self, transaction: &mut Transaction, subject: &mut Subject, edit: Edit) -> Result<()> {
        let Subject { row, lob, bytes } = subject;
        let table = lob.table;
        let column = lob.column;
        let page = lob.table.lob_page();
        let (code, offset, amount) = match edit {
            Edit::Write(offset, amount) => (0x02, offset, amount),
            Edit::Erase(offset, amount) => (0x68, offset, amount),
            Edit::Trim(length) => (0x66, 0, length),
        };
        let xid = transaction.xid;
        let object = table.segment.object;
        let number = column as u16 + 1;
        self.ensure_begun(transaction)?;
        self.log_marker(transaction, 1, 80, |put| {
            put.u8(0, code).xid(4, xid).bytes(12, &lob.id).u16(22, number).u32(24, offset as u32 + 1);
            // A write's size comes only with its end.
            put.u32(28, page as u32).u32(32, if code == 0x02 { 0 } else { amount as u32 }).u32(36, object);
        })?;

        let touched = if let Edit::Trim(_) = edit { 0..0 } else { offset..offset + amount };
        bytes.resize(if let Edit::Trim(length) = edit { length } else { bytes.len().max(touched.end) }, 0);
        bytes[touched.clone()].fill(0);
        if let Edit::Write(..) = edit {
            self.rng.fill(&mut bytes[touched.clone()]);
        }
        lob.version += 1;
        lob.blocks.resize(bytes.len().div_ceil(page), 0);
        for (number, content) in
            bytes.chunks(page).enumerate().take(touched.end.div_ceil(page)).skip(touched.start / page)
        {
            lob.blocks[number] = self.new_blocks(1);
            self.write_page(transaction, lob, number, content)?;
        }
        *row = self.log_update(transaction, table, row, &vec![(column, lob.value(Content::bytes(bytes)))])?.row;
        self.log_marker(transaction, 3, 36, |put| {
            put.xid(0, xid).u32(8, object).u32(12, amount as u32).u16(34, number);
        })?;

        let piece = Value::raw(bytes[touched].to_vec());
        transaction.expect(|| {
            let (operation, place) = match edit {
                Edit::Write(..) => ("LOB_WRITE", format!(r#""lob_offset":{}"#, offset + 1)),
                Edit::Erase(..) => ("LOB_ERASE", format!(r#""lob_offset":{},"lob_size":{amount}"#, offset + 1)),
                Edit::Trim(_) => ("LOB_TRIM", format!(r#""lob_size":{amount}"#)),
            };
            let mut change = RowChange::new(operation, table, row, None);
            change.extra = format!(r#""lob_column":"{}",{place},"#, table.columns[column].name);
            change.new.extend(table.key().map(|key| (key, &row.values[key])));
            change.new.extend(matches!(edit, Edit::Write(..)).then_some((column, &piece)));
            change
        })
    }

    /// The marker that a LOB's data has ended, in a form that does not name the column.
    pub fn log_short_end_marker(&mut self, transaction: &Transaction, table: &Table, size: usize) -> Result<()> {
        self.log_marker(transaction, 3, 16, |put| {
            put.xid(0, transaction.xid).u32(8, table.segment.object).u32(12, size as u32);
        })
    }

    fn log_marker(
        &mut self,
        transaction: &Transaction,
        kind: u8,
        size: usize,
        fill: impl FnOnce(&mut Put),
    ) -> Result<()> {
        let mut fields = self.fields();
        fields.add(16).u8(10, 0x20 | kdo::LOB_MARKER).u8(11, 1);
        fields.push(&[kind]);
        fill(&mut fields.add(size));
        if kind == 1 {
            fields.add(8);
        }
        let mut record = self.record(transaction.container);
        self.log(transaction.thread, record.vector((11, kdo::LOB_MARKER), Target::Marker, &fields)).map(drop)
    }
}
