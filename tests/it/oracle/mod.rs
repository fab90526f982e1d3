//! The Oracle source: real bytes, and damaged or awkward logs.

mod corpus;
mod damage;
mod logs;
mod served;
mod stalls;
