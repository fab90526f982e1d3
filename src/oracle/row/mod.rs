//! From the vectors of layer 11 to whole row changes, and from those to LCRs.

mod change;
mod format;
mod packed;
mod piece;

pub use self::{
    change::{Cell, RowChange, stored},
    format::{Format, Formats, Special},
    packed::PackedRows,
    piece::{Piece, Role, address},
};
