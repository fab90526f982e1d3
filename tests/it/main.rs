//! Every test that runs the `tailrace` program, in one binary to keep the build short.
#![allow(clippy::unwrap_used)]

mod admin;
mod apply;
mod architecture;
mod cli;
mod faults;
mod kafka;
mod manual;
mod migrate;
mod oracle;
mod postgres;
mod rules;
mod simulator;
mod stream;
mod support;
#[cfg(feature = "kafka")]
mod upgrade;
