//! LOBs: a row holds a locator, and the data is logged apart from it and tied to it by the LOB's id.

mod index;
mod inflate;
mod locator;
mod loose;
mod text;
mod value;
mod vectors;

#[cfg(any(test, fuzzing))]
pub use self::inflate::{Inflater, Progress};
pub use self::{
    index::{LobIndex, Piecewise},
    locator::{LobId, Locator, Storage, possible_ids},
    loose::LooseLobs,
    text::parcel,
    value::{Content, LobValue, Span, Spools},
    vectors::{LobOperation, id_of_loose, owner_of_block, owner_of_marker},
};
