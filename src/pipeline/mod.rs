//! The stages between a source's log and a capture's queue, and what a source has to provide for them.

mod budget;
mod copy_runs;
mod counters;
mod output;
mod rows;
mod rule_history;
mod settings;
mod source;
mod spool;
mod stages;

pub use self::{
    budget::Budget,
    copy_runs::CopyRuns,
    counters::add_counters,
    output::{Chunk, Header, Output, Sink, Window},
    rows::{LargeValue, MAX_ROW_BYTES, PIECE_BYTES, deliver_ddl, deliver_owned_row, deliver_row},
    rule_history::{RuleHistory, RuleVersion},
    settings::{AccessPolicy, SourceSettings, check_setting_length},
    source::{
        Checkpoint, Copier, CopyRange, CopyRequest, CopyScns, CopySnapshot, Crosscheck, Database, Inspector, Progress,
        RetainedLog, Run, Slots, SnapshotLoader, Source, SourceState, StateWrite, Supervisor, TableSize, Tolerance,
        UsedSequence,
    },
    spool::{Parcel, Scratch, Spool},
    stages::{Builder, Cut, MAX_PARALLELISM, Preparer, Reader, run_stages},
};
