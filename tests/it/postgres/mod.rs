//! PostgreSQL as a source, through a running server and against private clusters.

mod access;
mod certificates;
pub mod cluster;
mod copy;
mod coverage;
mod ddl;
mod retention;
mod rig;
mod rows;
mod slot;
mod snapshots;
