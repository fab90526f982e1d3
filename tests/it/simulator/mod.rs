//! Simulated redo through `tailrace mine`, judged by the simulator's truth.

pub mod truth;
mod values;
