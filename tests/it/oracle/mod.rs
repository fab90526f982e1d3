//! The Oracle source: real bytes, damaged and awkward logs, and online logs.

mod corpus;
mod damage;
mod online;
