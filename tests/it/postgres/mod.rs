//! PostgreSQL as a source, against private clusters.

pub mod cluster;
