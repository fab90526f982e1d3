//! Capture administration through the gRPC API of a running server, on simulated Oracle redo.

#[macro_use]
mod rig;

mod ceilings;
mod check;
mod damage;
mod dictionary;
mod docs;
mod instantiation;
mod life;
mod limits;
mod precedence;
mod rules;
mod scns;
mod sources;
