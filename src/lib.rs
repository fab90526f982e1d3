//! Change data capture from Oracle redo logs and PostgreSQL, served over gRPC.
//!
//! Most of this crate is the `tailrace` program. Other programs use [`client`] to subscribe to a capture, and
//! [`proto`] for the messages and the generated gRPC clients.
#![allow(dead_code, unused_imports)]

pub mod client;
pub mod proto;

mod apply;
mod capture;
mod cli;
mod dictionary;
mod error;
mod grpc;
mod lcr;
mod oracle;
mod pipeline;
mod postgres;
mod queue;
mod rules;
mod simulator;
mod store;

#[doc(hidden)]
pub use cli::main;
