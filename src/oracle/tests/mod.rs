//! The source as a whole, on redo that is written vector by vector, in shapes that the simulator does not vary.

mod capture;
mod containers;
mod dictionary;
mod finished;
mod index_organized;
mod loads;
mod outcomes;
mod parallel;
mod resetlogs;
mod rows;
mod script;
mod values;
