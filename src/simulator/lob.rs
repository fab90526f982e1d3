//! LOBs: their locators, their blocks, and the rows that hold them.

use super::{
    bulk::BLOCK_IMAGE,
    content::{Content, prose},
    database::Database,
    document,
    domain::{Domain, pick},
    index::Entry,
    options::Shape,
    redo::{Fields, Target},
    table::{Column, Row, Segment, Table},
    transaction::Transaction,
    truth::RowChange,
    undo::Change,
    value::Value,
};
use crate::error::Result;

const BASICFILE_PAGE: usize = 8132;
const SECUREFILE_PAGE: usize = 8060;
const PAGES_IN_INODE: usize = 12;
pub const MAX_IN_ROW: usize = 3900;

pub type LobId = [u8; 10];

/// A LOB that is stored outside its row.
pub struct Lob<'a> {
    pub table: &'a Table,
    pub column: usize,
    pub id: LobId,
    pub version: u8,
    /// One for each page.
    pub blocks: Vec<u32>,
}

impl Table {
    pub fn lob_page(&self) -> usize {
        if self.securefile { SECUREFILE_PAGE } else { BASICFILE_PAGE }
    }
}

impl Database {
    pub fn new_lob_id(&mut self) -> LobId {
        let mut id = [0, 0, 0, 1, 0, 0, 0, 0, 0, 0];
        self.rng.fill(&mut id[4..]);
        id
    }

    pub fn content_for(&mut self, column: &Column, size: usize) -> Content {
        let charset = match column.domain {
            Domain::Json if size > 0 => return Content::document(document::json(&mut self.rng, size)),
            Domain::Vector if size > 0 => return Content::document(document::vector(&mut self.rng, size)),
            Domain::Xml if size > 0 => {
                let charset = self.settings.charset.of_clobs();
                return Content::text(&format!("<note>{}</note>", prose(&mut self.rng, charset, size)), charset);
            }
            Domain::Clob | Domain::Xml => Some(self.settings.charset.of_clobs()),
            Domain::Nclob => Some(super::charset::Charset::Al16Utf16),
            _ => None,
        };
        Content::random(&mut self.rng, charset, size)
    }

    /// NULL, or a content of a size that the wanted shapes allow. Sizes around a page's end come up often.
    pub fn make_content(&mut self, table: &Table, column: &Column) -> Option<Content> {
        if self.chance(column.null_percent) {
            return None;
        }
        let is_document = !matches!(column.domain, Domain::Clob | Domain::Nclob | Domain::Blob);
        let shape = if table.securefile { Shape::SecurefileLobs } else { Shape::BasicfileLobs };
        let large = self.has(shape) || table.compressed_lobs || is_document;
        let page = table.lob_page();
        let small = self.rng.usize(2..1200);
        let medium = self.rng.usize(MAX_IN_ROW + 2..30_000);
        let size = match self.rng.u8(..20) {
            0 if !is_document => 0,
            1 => MAX_IN_ROW,
            2 | 3 if large => pick(&mut self.rng, &[page - 2, page, page + 2, 2 * page]),
            4 if large => self.rng.usize(11 * page..24 * page),
            5..10 if large => medium,
            _ => small,
        };
        Some(self.content_for(column, size))
    }

    /// Logs what of a content lies outside the row, and returns the column's value.
    pub fn store_lob(
        &mut self,
        transaction: &mut Transaction,
        table: &Table,
        column: usize,
        content: Content,
    ) -> Result<Value> {
        let id = self.new_lob_id();
        // Stands for a BasicFile column with DISABLE STORAGE IN ROW, of which the locator says nothing but the id.
        if !table.securefile && content.size > MAX_IN_ROW && self.chance(25) {
            let lob = self.write_pages(transaction, table, column, id, &content)?;
            self.index_whole_lob(transaction, &lob, content.size)?;
            return Ok(Value::lob(locator(table, &table.columns[column], id, &content, &[]), content, false));
        }
        self.fill_lob(transaction, table, column, id, content)
    }

    fn fill_lob(
        &mut self,
        transaction: &mut Transaction,
        table: &Table,
        column: usize,
        id: LobId,
        content: Content,
    ) -> Result<Value> {
        if table.compressed_lobs {
            return self.fill_compressed_lob(transaction, table, column, id, content);
        } else if content.size <= MAX_IN_ROW {
            return Ok(self.inline_lob(table, &table.columns[column], id, content));
        }
        let lob = self.write_pages(transaction, table, column, id, &content)?;
        if !table.securefile {
            self.index_pages(transaction, &lob, PAGES_IN_INODE)?;
        } else if self.sometimes(Shape::ShortRecords, 50) {
            self.log_short_end_marker(transaction, table, content.size)?;
        }
        Ok(lob.value(content))
    }

    pub fn inline_lob(&self, table: &Table, column: &Column, id: LobId, content: Content) -> Value {
        let data = content.pages(MAX_IN_ROW).next().unwrap_or_default();
        let version = u8::from(content.size > 0);
        let inode = match table.securefile {
            true => securefile_inode(0x48, 0x00, content.size, version, &data),
            false => basicfile_inode(0x09, content.size, version, &data),
        };
        Value::lob(locator(table, column, id, &content, &inode), content, true)
    }

    /// Inserts a row with these LOBs: at once, or `in_two_steps` with empty locators that an update then fills.
    pub fn insert_with_lobs(
        &mut self,
        transaction: &mut Transaction,
        table: &Table,
        mut values: Vec<Value>,
        lobs: Vec<(usize, Content)>,
        in_two_steps: bool,
    ) -> Result<Row> {
        let mut later = Vec::new();
        for (column, content) in lobs {
            values[column] = if in_two_steps && content.size > MAX_IN_ROW {
                let id = self.new_lob_id();
                let empty = self.content_for(&table.columns[column], 0);
                later.push((column, id, content));
                self.inline_lob(table, &table.columns[column], id, empty)
            } else {
                self.store_lob(transaction, table, column, content)?
            };
        }
        let (mut row, scn) = self.log_insert(transaction, table, values)?;
        if !later.is_empty() {
            let mut set = Vec::new();
            for (column, id, content) in later {
                set.push((column, self.fill_lob(transaction, table, column, id, content)?));
            }
            row = self.log_update(transaction, table, &row, &set)?.row;
        }
        transaction.expect(|| RowChange::insert(table, &row, scn))?;
        Ok(row)
    }

    pub fn write_pages<'a>(
        &mut self,
        transaction: &mut Transaction,
        table: &'a Table,
        column: usize,
        id: LobId,
        content: &Content,
    ) -> Result<Lob<'a>> {
        let pages = content.size.div_ceil(table.lob_page());
        let mut lob = Lob { table, column, id, version: 1, blocks: Vec::with_capacity(pages) };
        while lob.blocks.len() < pages {
            // A few extents, with gaps between them.
            let count = self.rng.usize(pages.div_ceil(20)..=pages).min(pages - lob.blocks.len()) as u32;
            let first = self.new_blocks(count + 1);
            lob.blocks.extend(first..first + count);
        }
        let mut held = None;
        for (number, page) in content.pages(table.lob_page()).enumerate() {
            if held.is_none() && self.sometimes(Shape::Reordered, 30) {
                held = Some((number, page));
            } else {
                self.write_page(transaction, &lob, number, &page)?;
            }
        }
        held.map_or(Ok(()), |(number, page)| self.write_page(transaction, &lob, number, &page))?;
        Ok(lob)
    }

    pub fn write_page(&mut self, transaction: &mut Transaction, lob: &Lob, number: usize, page: &[u8]) -> Result<()> {
        let block = lob.blocks[number];
        let data_object = lob.object();
        let mut fields = self.fields();
        let opcode = if !lob.table.securefile {
            let mut put = fields.add(BLOCK_IMAGE);
            put.0[36..].fill(0xA5);
            put.u32(0, data_object).bytes(4, &lob.id).u8(21, lob.version).u32(24, number as u32).bytes(36, page);
            fields.push(&[0x28]);
            (19, 1)
        } else if page.len() < SECUREFILE_PAGE / 2 && self.chance(50) {
            return self.write_page_through_cache(transaction, lob, block, page);
        } else {
            self.ensure_begun(transaction)?;
            add_block_header(&mut fields, 6, block);
            fields.add(32).u8(0, 11).u32(4, 8192).xid(16, transaction.xid).u32(24, data_object);
            fields.add(56).u8(0, 4).bytes(12, &lob.id);
            fields.push(page);
            fields
                .add(24)
                .u8(0, 9)
                .xid(4, transaction.xid)
                .u32(12, lob.table.segment.object)
                .u16(18, lob.column as u16 + 1);
            (26, 6)
        };
        let mut record = self.record(transaction.container);
        self.log(transaction.thread, record.vector(opcode, Target::Data { block, data_object }, &fields))?;
        self.let_others_in(transaction)
    }

    fn write_page_through_cache(
        &mut self,
        transaction: &mut Transaction,
        lob: &Lob,
        block: u32,
        page: &[u8],
    ) -> Result<()> {
        let mut redo = self.fields();
        let mut undo = self.fields();
        add_block_header(&mut redo, 0, block);
        redo.add(20).u8(0, 1).bytes(1, &lob.id);
        redo.add(8 + page.len()).u8(0, 6).u16(6, page.len() as u16).bytes(8, page);
        add_block_header(&mut undo, 1, block);
        undo.add(20).u8(0, 1).bytes(1, &lob.id);
        undo.add(8).u8(0, 5).u16(4, page.len() as u16);
        let segment = Segment { object: lob.object(), data_object: lob.object() };
        self.change(transaction, Change { segment, block, opcode: (26, 2), redo, undo, reversal: Some((26, 2)) })
            .map(drop)
    }

    /// Lists the pages from `first` on in the LOB's index, eight to an entry.
    fn index_pages(&mut self, transaction: &mut Transaction, lob: &Lob, first: usize) -> Result<()> {
        for (index, blocks) in lob.blocks.get(first..).unwrap_or(&[]).chunks(8).enumerate() {
            let mut data = addresses(blocks);
            data.resize(32, 0);
            self.change_lob_index(transaction, lob, first + 8 * index, Entry::Insert(&data))?;
        }
        Ok(())
    }

    fn index_whole_lob(&mut self, transaction: &mut Transaction, lob: &Lob, size: usize) -> Result<()> {
        let [empty, full] = [0, size].map(|size| {
            let mut data = basicfile_inode(0x05, size, 1, &addresses(&lob.blocks[..lob.blocks.len().min(4)]));
            data.resize(32, 0);
            data[1] = 32;
            data
        });
        self.change_lob_index(transaction, lob, 0, Entry::Insert(&empty))?;
        self.index_pages(transaction, lob, 4)?;
        self.change_lob_index(transaction, lob, 0, Entry::Update { old: &empty, new: &full })
    }

    fn change_lob_index(&mut self, transaction: &mut Transaction, lob: &Lob, page: usize, entry: Entry) -> Result<()> {
        let key = [&[10][..], &lob.id, &[4], &(page as u32).to_be_bytes()].concat();
        let change = self.index_change(lob.object() + 1, &key, entry);
        self.change(transaction, change).map(drop)
    }
}

impl Lob<'_> {
    fn object(&self) -> u32 {
        self.table.columns[self.column].lob_object
    }

    /// The extents of a compressed value also say how many of its `plain_size` bytes each covers.
    pub fn extent_list(&self, plain_size: Option<usize>) -> Vec<u8> {
        let runs = self.blocks.chunk_by(|block, next| block + 1 == *next);
        let extents: Vec<_> = runs.flat_map(|run| run.chunks(u16::MAX.into())).collect();
        let mut list = vec![(extents.len() - 1) as u8];
        for extent in extents {
            let wide = extent.len() > u8::MAX.into();
            let covered = plain_size.map_or(Vec::new(), |size| shortest(size / self.blocks.len() * extent.len()));
            list.push(u8::from(wide) << 5 | covered.len().checked_sub(1).unwrap_or(1) as u8);
            list.extend(extent[0].to_be_bytes());
            list.extend(&(extent.len() as u16).to_be_bytes()[usize::from(!wide)..]);
            list.extend(covered);
        }
        list
    }

    /// The column's value when the blocks hold `content`.
    pub fn value(&self, content: Content) -> Value {
        let inode = if self.table.securefile {
            securefile_inode(0x40, 0x20, content.size, self.version, &self.extent_list(None))
        } else {
            let listed = &self.blocks[..self.blocks.len().min(PAGES_IN_INODE)];
            basicfile_inode(0x05, content.size, self.version, &addresses(listed))
        };
        Value::lob(locator(self.table, &self.table.columns[self.column], self.id, &content, &inode), content, false)
    }
}

fn add_block_header(fields: &mut Fields, operation: u8, block: u32) {
    fields.add(12).u8(0, operation).u8(1, 0x20).u16(4, SECUREFILE_PAGE as u16).u32(8, block);
}

fn addresses(blocks: &[u32]) -> Vec<u8> {
    blocks.iter().flat_map(|block| block.to_be_bytes()).collect()
}

pub fn locator(table: &Table, column: &Column, id: LobId, content: &Content, inode: &[u8]) -> Vec<u8> {
    let wide = content.charset == Some(super::charset::Charset::Al16Utf16);
    let kind = match column.domain {
        Domain::Clob | Domain::Xml => 2,
        Domain::Nclob => 4,
        _ => 1,
    };
    let flags =
        [if inode.is_empty() { 0x08 } else { 0x0C }, u8::from(wide && kind == 2) << 7, u8::from(table.securefile) << 7];
    [&[0x00, 0x70, 0, 1, kind][..], &flags, &[0, 1 + u8::from(wide)], &id, inode].concat()
}

fn basicfile_inode(flags: u8, size: usize, version: u8, rest: &[u8]) -> Vec<u8> {
    let pages = (size / BASICFILE_PAGE) as u32;
    let remainder = (size % BASICFILE_PAGE) as u16;
    let length = (16 + rest.len() as u16).to_be_bytes();
    [&length[..], &[flags, 0], &pages.to_be_bytes(), &remainder.to_be_bytes(), &[0, 0, 0, 0, 0, version], rest].concat()
}

/// A length in as few bytes as hold it.
pub fn shortest(size: usize) -> Vec<u8> {
    let bytes = (size as u32).to_be_bytes();
    bytes[bytes.iter().position(|&byte| byte != 0).unwrap_or(3)..].to_vec()
}

fn securefile_inode(flags: u8, form: u8, size: usize, version: u8, rest: &[u8]) -> Vec<u8> {
    let size = &shortest(size)[..];
    let body = [&[form | (size.len() as u8 - 1), 0], size, &[version], rest].concat();
    [&(6 + body.len() as u16).to_be_bytes()[..], &[flags, 0x90], &(body.len() as u16).to_be_bytes(), &body].concat()
}
