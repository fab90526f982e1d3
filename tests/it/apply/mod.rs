//! The Rust client, `tailrace subscribe`, `tailrace apply` and the examples.

mod batches;
mod binary;
mod client;
mod conflicts;
mod copies;
mod crashes;
pub mod engine;
mod follow;
mod identity;
mod names;
pub mod oracle;
mod postgres;
pub mod replica;
pub mod script;
mod silence;
mod stops;
mod subscribe;
mod upgrade;
mod values;
