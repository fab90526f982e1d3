//! What the store holds about sources and captures. Nothing here has a lock or a thread.

pub mod parameters;
mod preparations;
pub mod records;
mod rule_book;

pub use self::{
    preparations::{Preparations, Scope},
    records::{
        CAPTURES, CaptureRecord, PREPARATIONS, PROGRESS, PreparationRecord, RULES, RuleRecord, SOURCES, SourceRecord,
        capture_error,
    },
    rule_book::{RuleBook, RuleChange},
};
use crate::{
    error::Result,
    lcr::Scn,
    proto::{Dialect, ReadProgress},
    store::Store,
};

/// What the store holds about a capture. Cheap to clone.
#[derive(Clone)]
pub struct Durable {
    pub record: CaptureRecord,
    pub rules: RuleBook,
    pub preparations: Preparations,
    pub checkpoint: Option<CheckpointSummary>,
}

#[derive(Clone)]
pub struct CheckpointSummary {
    pub scanned_scn: Scn,
    pub needed_scn: Scn,
    pub progress: ReadProgress,
}

impl Durable {
    pub fn load(store: &Store, record: CaptureRecord, dialect: Dialect) -> Result<Self> {
        let id = &record.id;
        let progress = records::load(store, PROGRESS, id)?.pop().unwrap_or_default();
        let checkpoint = store.checkpoint(id)?.map(|stored| CheckpointSummary {
            scanned_scn: stored.scanned_scn,
            needed_scn: stored.needed_scn,
            progress,
        });
        let needed_scn = checkpoint.as_ref().map_or(0, |checkpoint| checkpoint.needed_scn);
        let rules = RuleBook::load(store, id, dialect, needed_scn)?;
        Ok(Self { rules, preparations: Preparations::load(store, id)?, checkpoint, record })
    }
}
