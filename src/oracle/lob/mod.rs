//! LOBs: a row holds a locator, and the data is logged apart from it and tied to it by the LOB's id.

mod index;
mod locator;
mod loose;
mod value;
mod vectors;

pub use self::{
    index::{LobIndex, Piecewise},
    locator::{Locator, Storage},
    loose::LooseLobs,
    value::{Content, LobValue, Spools},
    vectors::{
        LobOperation, MARKER, NEW_INDEX_LEAF, SECUREFILE_BLOCK, SECUREFILE_CHANGE, id_of_loose, owner_of_block,
        owner_of_marker, segment_of_page,
    },
};

pub type LobId = [u8; 10];

/// Whatever in these bytes could be a LOB's id.
pub fn possible_ids(bytes: &[u8]) -> impl Iterator<Item = &LobId> {
    bytes.array_windows().filter(|id: &&LobId| id.starts_with(&[0, 0, 0, 1]))
}
