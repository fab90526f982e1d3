//! The stages between a source's log and a capture's queue, and what a source has to provide for them.

mod budget;
mod counters;
mod output;
mod rows;
mod rule_history;
mod source;
mod spool;
mod stages;

pub use self::{
    budget::Budget,
    counters::add_counters,
    output::{Chunk, Header, Output, Sink, Window},
    rows::{LargeValue, MAX_ROW_BYTES, PIECE_BYTES, deliver_ddl, deliver_row},
    rule_history::{RuleHistory, RuleVersion},
    source::{
        Checkpoint, CopyRequest, Database, Progress, RetainedLog, Run, Source, SourceState, StateWrite, Supervisor,
        Tolerance,
    },
    spool::{Scratch, Spool},
    stages::{Builder, Cut, MAX_PARALLELISM, Preparer, Reader, run_stages},
};
