//! Subscribing to a capture from Rust.

mod connection;
mod error;

pub use self::{
    connection::{Channel, Connection},
    error::{Error, ErrorKind},
};
