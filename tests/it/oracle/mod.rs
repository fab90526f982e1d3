//! The Oracle source: real bytes, and damaged or awkward logs.

#[cfg(feature = "oracle-connection")]
mod connection;
mod corpus;
mod damage;
mod logs;
mod served;
mod stalls;
#[cfg(feature = "oracle-connection")]
pub mod standin;
