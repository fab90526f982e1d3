//! The PostgreSQL driver: URLs, TLS, a blocking connection that can replicate, and an asynchronous SQL client.

pub mod connect;
pub mod connection;
pub mod failure;
pub mod inventory;
pub mod link;
pub mod message;
pub mod silence;
mod tls;
mod trust;
pub mod url;
