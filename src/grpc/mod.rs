//! The gRPC services and their layers. Only translation.

pub mod access;
mod api;
mod blocking;
mod capture_service;
mod lcr_service;
mod listener;
pub mod monitoring;
mod request_size;
mod server;
mod status;

pub use self::server::Server;
