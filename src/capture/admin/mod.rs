//! Administration: creating, changing and removing sources, captures, rules and subscribers.
//!
//! An operation checks everything first and then makes one atomic write to the store, so one that fails has changed
//! nothing. Creating and dropping take several steps, so their subject is marked provisional in the store meanwhile,
//! and `leftovers` clears it away after a failure or a crash.

pub mod alter;
pub mod check;
pub mod create;
pub mod crosscheck;
pub mod describe;
pub mod inspection;
pub mod instantiation;
mod leftovers;
pub mod lifecycle;
pub mod registry;
pub mod rule_plan;
pub mod rules;
pub mod sources;
pub mod subscriptions;
pub mod uploads;
