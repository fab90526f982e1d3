//! From the vectors of layers 10 and 11 to whole row changes, and from those to LCRs.

mod chain;
mod change;
mod compressed;
mod flag;
mod format;
mod index;
mod kdo;
mod packed;
mod piece;
mod plain;
mod template;

pub use self::{
    chain::{Chain, StoredPiece},
    change::{COMPRESSED, Cell, Image, LargeLong, RowChange, stored},
    format::{Format, Formats, Special},
    index::{LONGEST_KEY_COLUMN, PIECE_IN_INDEX, is_table_row, read_index_row},
    kdo::{Address, Link, address, array_rows, splits_value},
    packed::{COMPRESSED_BLOCK, PackedRow, PackedRows},
    piece::{Piece, Role},
    plain::read_plain,
    template::Stretch,
};
