//! From the vectors of layer 11 to whole row changes, and from those to LCRs.

mod change;
mod flag;
mod format;
mod kdo;
mod packed;
mod piece;

pub use self::{
    change::{Cell, RowChange, stored},
    format::{Format, Formats, Special},
    kdo::address,
    packed::PackedRows,
    piece::{Piece, Role},
};
