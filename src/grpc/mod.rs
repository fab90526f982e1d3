//! The gRPC services and their layers. Only translation.

mod capture_service;
mod lcr_service;
mod status;
