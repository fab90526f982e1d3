//! `LcrService` against a running server: delivery, subscribers, back-pressure and crashes.

mod crashes;
mod delivery;
mod load;
mod rig;
mod subscribers;
