//! The Oracle source: real bytes, and damaged or awkward logs.

#[cfg(feature = "oracle-connection")]
mod connection;
mod corpus;
mod damage;
mod logs;
#[cfg(not(feature = "oracle-connection"))]
mod no_connection;
mod served;
mod stalls;
#[cfg(feature = "oracle-connection")]
pub mod standin;
