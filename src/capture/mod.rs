//! Sources and captures, from their creation to their subscribers.
//!
//! docs/architecture.md gives the order of the parts. Any function may block on a disk or a database, unless it says
//! otherwise.

pub mod admin;
mod environment;
mod guard;
mod handle;
mod live;
pub mod names;
mod run;
mod service;
#[cfg(test)]
mod simulation;
mod source;
pub mod state;
pub mod subscribers;
#[cfg(test)]
pub(crate) mod tests;

pub use self::{
    environment::{MAX_CAPTURES, Settings},
    handle::Capture,
    run::status::status,
    service::Service,
    source::SourceEntry,
};
