//! PostgreSQL as a source, through a running server and against private clusters.

mod access;
mod certificates;
pub mod cluster;
mod concurrency;
mod copy;
mod coverage;
mod ddl;
mod failover;
mod overtaking;
mod plain;
mod random;
mod retention;
pub mod rig;
mod rows;
mod silence;
mod slot;
mod snapshots;
mod unlogged;
mod upgrade;
