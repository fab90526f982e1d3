//! Who is calling, and what they may do.

mod caller;

pub use self::caller::{Caller, Role};
