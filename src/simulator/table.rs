//! Table definitions, and rows as they lie in blocks.

use super::{
    domain::Domain,
    value::{Value, rowid_text},
};

pub const OWNER: &str = "APP";
/// The most bytes that a row piece takes in a block of 8 KiB.
pub const BLOCK_ROOM: usize = 7900;
pub const MAX_PIECE_COLUMNS: usize = 255;

/// The object that redo names, and the data object that stores it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Segment {
    pub object: u32,
    pub data_object: u32,
}

/// Which unchanged columns an update logs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Logging {
    #[default]
    All,
    Key,
    Minimal,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Visibility {
    Visible,
    Hidden,
    Unused,
}

#[derive(Clone)]
pub struct Column {
    /// Stays the same through DDL.
    pub id: u32,
    pub name: String,
    pub domain: Domain,
    /// How often a made-up value is NULL. Zero declares the column NOT NULL.
    pub null_percent: u8,
    pub visibility: Visibility,
    /// What rows older than the column read as.
    pub default: Value,
    /// A LOB's segment. Its index has the next id.
    pub lob_object: u32,
}

impl Column {
    pub fn new(name: impl Into<String>, domain: Domain, null_percent: u8) -> Self {
        let visibility = Visibility::Visible;
        let default = Value::NULL;
        Self { id: 0, name: name.into(), domain, null_percent, visibility, default, lob_object: 0 }
    }

    pub fn is_visible(&self) -> bool {
        self.visibility == Visibility::Visible
    }
}

#[derive(Clone, Default)]
pub struct Table {
    pub system: bool,
    pub name: String,
    /// The data object is 0 if the table is partitioned or index-organized, and the cluster's if it is in one.
    pub segment: Segment,
    /// In stored order.
    pub columns: Vec<Column>,
    pub partitions: Vec<(String, Segment)>,
    pub indexes: Vec<u32>,
    pub logging: Logging,
    /// The table's number in its cluster. The first column is then the cluster key, which rows do not store.
    pub cluster_number: Option<u8>,
    pub row_dependencies: bool,
    pub compressed: bool,
    /// Half of its compressed rows are one symbol, and their undo does not say that they are compressed.
    pub symbol_rows: bool,
    /// The table that its key refers to.
    pub references: Option<u32>,
    /// It is not the application's, so nothing that happens to it is part of the truth.
    pub unreported: bool,
    /// Its first column is its key.
    pub index_organized: bool,
    /// The column after the key column is a part of the key too.
    pub has_second_key_column: bool,
    /// The id of an index-organized table's overflow segment.
    pub overflow: Option<u32>,
    pub securefile: bool,
    /// Its SecureFiles have COMPRESS.
    pub compressed_lobs: bool,
    /// Cuts rows into pieces smaller than a block.
    pub piece_room: Option<usize>,
}

impl Table {
    pub fn new(name: impl Into<String>, columns: Vec<Column>) -> Self {
        Self { name: name.into(), columns, ..Self::default() }
    }

    pub fn first_stored(&self) -> usize {
        usize::from(self.cluster_number.is_some())
    }

    pub fn room(&self) -> usize {
        self.piece_room.unwrap_or(BLOCK_ROOM)
    }

    pub fn key(&self) -> Option<usize> {
        self.columns.iter().position(|column| column.domain == Domain::Key)
    }

    /// How many of the first columns are the key of the index that holds the rows.
    pub fn index_key_columns(&self) -> usize {
        usize::from(self.index_organized) + usize::from(self.has_second_key_column)
    }

    pub fn is_in_recycle_bin(&self) -> bool {
        self.name.starts_with("BIN$")
    }

    pub fn has_lobs(&self) -> bool {
        self.columns.iter().any(|column| column.domain.is_lob())
    }

    /// Whether an update logs the column even when it leaves it alone.
    pub fn always_logs(&self, index: usize) -> bool {
        let Column { domain, visibility, .. } = self.columns[index];
        index < self.first_stored().max(self.index_key_columns())
            || match self.logging {
                Logging::All => !domain.is_lob() && !domain.is_long() && visibility != Visibility::Unused,
                Logging::Key => domain == Domain::Key,
                Logging::Minimal => false,
            }
    }

    /// Cuts values into pieces as Oracle does: from the end, so that the first piece gets the remainder.
    pub fn cut(&self, values: &[Value]) -> Vec<Piece> {
        let first = self.first_stored();
        let mut column = stored_count(values).max(first);
        let mut pieces = Vec::with_capacity(1);
        let mut end = None;
        loop {
            let mut piece = Piece { address: Address::default(), first: column, count: 0, start: 0, end };
            let mut room = self.room();
            while column > first && piece.count < MAX_PIECE_COLUMNS && room > 32 {
                let size = end.take().unwrap_or(values[column - 1].stored().len());
                (piece.first, piece.count) = (column - 1, piece.count + 1);
                if size + 3 > room {
                    piece.start = size + 3 - room;
                    end = Some(piece.start);
                    break;
                }
                (column, room) = (column - 1, room - size - 3);
            }
            pieces.push(piece);
            if column == first {
                pieces.reverse();
                return pieces;
            }
        }
    }
}

/// Trailing NULLs are not stored.
pub fn stored_count(values: &[Value]) -> usize {
    values.iter().rposition(|value| !value.is_null()).map_or(0, |last| last + 1)
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Address {
    pub block: u32,
    pub slot: u16,
}

/// A run of a row's columns that is stored together.
#[derive(Clone, Copy, Debug)]
pub struct Piece {
    pub address: Address,
    pub first: usize,
    pub count: usize,
    /// The bytes of the first column that earlier pieces hold.
    pub start: usize,
    /// Where the last column is cut, if the next piece continues it.
    pub end: Option<usize>,
}

impl Piece {
    pub fn columns(&self) -> std::ops::Range<usize> {
        self.first..self.first + self.count
    }

    pub fn continues_previous(&self, column: usize) -> bool {
        column == self.first && self.start > 0
    }

    pub fn continues_in_next(&self, column: usize) -> bool {
        column + 1 == self.first + self.count && self.end.is_some()
    }

    /// The part of a column's value that lies in this piece.
    pub fn fragment<'a>(&self, column: usize, value: &'a Value) -> &'a [u8] {
        let bytes = value.stored();
        let end = self.end.filter(|_| self.continues_in_next(column)).unwrap_or(bytes.len());
        &bytes[if column == self.first { self.start } else { 0 }..end]
    }
}

#[derive(Clone)]
pub struct Row {
    pub segment: Segment,
    /// Fewer than the table's columns if some were added since.
    pub values: Vec<Value>,
    /// In column order.
    pub pieces: Vec<Piece>,
    /// The head of a migrated row, which holds nothing but the address of the first piece.
    pub forward: Option<Address>,
    pub compressed: bool,
}

impl Row {
    pub fn head(&self) -> Address {
        self.forward.unwrap_or(self.pieces[0].address)
    }

    pub fn id(&self) -> String {
        rowid_text(self.segment.data_object, self.head().block, self.head().slot)
    }

    pub fn value<'a>(&'a self, table: &'a Table, column: usize) -> &'a Value {
        self.values.get(column).unwrap_or(&table.columns[column].default)
    }

    pub fn is_plain(&self) -> bool {
        self.pieces.len() == 1 && self.forward.is_none() && !self.compressed
    }
}
