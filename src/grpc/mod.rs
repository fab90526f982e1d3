//! The gRPC services and their layers. Only translation.

mod access;
mod capture_service;
mod lcr_service;
mod status;
