//! The gRPC services and their layers. Only translation.

pub mod access;
mod api;
mod blocking;
pub mod calls;
mod capture_service;
mod etag;
mod field_mask;
mod lcr_service;
mod listener;
pub mod monitoring;
mod page;
mod request_size;
mod server;
mod status;

pub use self::server::Server;
