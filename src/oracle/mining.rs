//! One pass over given logs, with no store and no waiting.

use std::{path::PathBuf, sync::Arc};

pub use super::build::LeftOut;
use super::{
    build::{Builder, Selection, Start},
    checkpoint::State,
    dictionary::Snapshot,
    lineage::{Incarnation, Lineage},
    logs::{FileSystem, Finder, Locations, LogReader, Origin, ReaderSettings},
    redo::key::POSITION_WIDTH,
    source,
};
use crate::{
    error::Result,
    pipeline::{Output, Progress, Run, Sink, Supervisor, Window, run_stages},
    proto::Counters,
};

pub struct Mining {
    pub selection: Selection,
    snapshot: Snapshot,
    finder: Finder,
}

pub struct Outcome {
    /// The ids of transactions that had changed a captured table and were still open when the logs ended.
    pub open_transactions: Vec<String>,
    pub left_out: LeftOut,
    /// The log that transactions were held back for.
    pub awaited_log: String,
    pub counters: Counters,
    pub warnings: Vec<String>,
}

impl Mining {
    /// `logs` are files and directories.
    pub fn new(snapshot: Snapshot, logs: Vec<PathBuf>, checksums: bool) -> Result<Self> {
        let storage = Arc::new(FileSystem::default());
        let locations = Locations { archives: logs, online: Vec::new(), checksums, storage };
        let mut finder = Finder::new(locations, source::identity(&snapshot.facts));
        finder.refresh();
        finder.check_paths_exist()?;
        finder.follow(Lineage::new(snapshot.facts.resetlogs_id), snapshot.facts.scn);
        Ok(Self { selection: Selection::default(), snapshot, finder })
    }

    pub fn log_bytes(&self) -> u64 {
        self.finder.lineage_logs().filter_map(|log| Some(u64::from(log.end?.blocks) * log.block_size as u64)).sum()
    }

    /// With `partial`, the logs need not reach back to the snapshot or to the begin of every transaction.
    pub fn run(
        self,
        run: &Run,
        partial: bool,
        (sink, window): (Box<dyn Sink>, Window),
        supervisor: &mut dyn Supervisor,
    ) -> Result<Outcome> {
        let Snapshot { facts, dictionary, .. } = self.snapshot;
        let mut output = Output::new(sink, &facts.source_database, POSITION_WIDTH, window);
        let settings = ReaderSettings {
            origin: if partial { Origin::Earliest } else { Origin::EarliestBefore(facts.scn) },
            threads: facts.threads.clone().filter(|_| !partial),
            start_scn: run.start_scn,
            delivered_scn: 0,
            merged: Vec::new(),
            merged_incarnation: 0,
            follow: false,
            on_identity: Box::new(|_| Ok(())),
        };
        let state = State::default();
        let later = Vec::new();
        let complete_scn = facts.scn;
        let lineage = self.finder.lineage().clone();
        let mut warnings: Vec<String> = lineage.all().skip(1).map(followed).collect();
        let mut builder = Builder::new(
            Start { facts, lineage, state, dictionary, later, complete_scn, partial, is_durable: false },
            run,
        );
        builder.select(self.selection);
        let reader = LogReader::new(self.finder, settings);
        let preparer = builder.preparer();
        run_stages(run.parallelism, reader, preparer, &mut builder, &mut output, supervisor, &run.stop)?;
        let progress = builder.report();
        warnings.extend(progress.warnings);
        Ok(Outcome {
            open_transactions: builder.open_transactions(),
            left_out: builder.left_out(),
            awaited_log: progress.waiting_for,
            counters: output.counters,
            warnings,
        })
    }
}

fn followed(child: &Incarnation) -> String {
    format!(
        "a RESETLOGS at SCN {} began the incarnation {}: what earlier logs hold from SCN {} on was undone, and is not \
         printed",
        child.resetlogs_scn,
        child.resetlogs_id,
        child.first_scn()
    )
}
