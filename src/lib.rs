//! Change data capture from Oracle redo logs and PostgreSQL, served over gRPC.
//!
//! Most of this crate is the `tailrace` program. Other programs use [`client`] to subscribe to a capture, and
//! [`proto`] for the messages and the generated gRPC clients. Both have types of [`prost`], [`prost_types`] and
//! [`tonic`] in their signatures, so those crates are re-exported.

// Some of what the modules offer is only for the connection to Oracle.
#![cfg_attr(not(feature = "oracle-connection"), allow(dead_code))]
#![cfg_attr(fuzzing, allow(dead_code, unused_imports))]

#[cfg(not(fuzzing))]
pub mod client;
#[cfg(fuzzing)]
pub mod fuzzing;
pub mod proto;

// Their types are in this crate's signatures, so a user needs these very versions.
#[doc(no_inline)]
pub use {prost, prost_types, tonic};

// Instrumented builds are slow, so they leave out what no fuzz target reaches.
#[cfg(not(fuzzing))]
mod capture;
#[cfg(not(fuzzing))]
mod cli;
mod dialect;
mod error;
#[cfg(all(test, not(fuzzing)))]
mod fuzzing;
#[cfg(not(fuzzing))]
mod grpc;
mod lcr;
mod oracle;
mod pgclient;
mod pipeline;
mod postgres;
mod queue;
#[cfg(not(fuzzing))]
mod replicate;
mod rules;
mod simulator;
mod store;
mod text;
mod threads;

#[cfg(not(fuzzing))]
#[doc(hidden)]
pub use cli::main;
