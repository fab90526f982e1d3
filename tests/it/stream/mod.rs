//! `LcrService` against a running server: delivery, subscribers, back-pressure and crashes.

mod crashes;
mod delivery;
mod load;
pub mod rig;
mod subscribers;
