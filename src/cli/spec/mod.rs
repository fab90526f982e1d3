//! Sources, parameters and rules as people write them. Each type is both a set of flags and a table of the config
//! file, so the two cannot drift apart.

pub mod names;
mod parameters;
mod rule;
mod source;
pub mod values;

pub use self::{parameters::ParameterSpec, rule::RuleSpec, source::SourceSpec};
