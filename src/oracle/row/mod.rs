//! From the vectors of layer 11 to whole row changes, and from those to LCRs.

mod change;
mod compressed;
mod flag;
mod format;
mod kdo;
mod packed;
mod piece;

pub use self::{
    change::{COMPRESSED, Cell, Image, LargeLong, RowChange, stored},
    format::{Format, Formats, Special},
    kdo::{Address, Link, address, array_rows},
    packed::{COMPRESSED_BLOCK, PackedRow, PackedRows},
    piece::{Piece, Role},
};
