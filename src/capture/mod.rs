//! A capture's life: status, parameters, limits, SCNs and instantiation.

pub mod subscribers;
