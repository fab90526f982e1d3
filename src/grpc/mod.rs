//! The gRPC services and their layers. Only translation.

pub mod access;
mod api;
mod capture_service;
pub mod descriptors;
mod lcr_service;
mod listener;
pub mod monitoring;
mod server;
mod status;

pub use self::server::Server;
