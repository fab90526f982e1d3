//! Runs a source on a script as a capture would, with a queue and a checkpoint that outlast each run.

use std::{fs, sync::Arc};

use parking_lot::Mutex;
use prost::Message;
use tempfile::TempDir;

use super::script::Script;
use crate::{
    error::{Class, Error, Result},
    fuzzing::harness,
    lcr::Position,
    oracle::{
        dictionary::{History, tests::history::Memory},
        logs::{FileSystem, Locations},
        redo::key::POSITION_WIDTH,
        source::Oracle,
    },
    pipeline::{Chunk, Output, Progress, RuleHistory, Run, Sink, Source, SourceState, Supervisor, Window},
    proto::{Counters, Lcr, ReadProgress, SubscribeResponse, column::Value, lcr::Kind},
    rules::Rules,
};

pub struct Capture {
    pub source: Oracle,
    pub rules: Arc<RuleHistory>,
    pub skip_unsupported: bool,
    pub queue: Queue,
    pub checkpoint: Option<Vec<u8>>,
    /// Runs end as in a crash, with their LCRs queued and no checkpoint.
    pub crashes: bool,
    pub prepared_scn: u64,
    pub counters: Counters,
    pub progress: ReadProgress,
    directory: TempDir,
}

#[derive(Clone, Default)]
pub struct Queue(pub Arc<Mutex<Vec<Lcr>>>);

impl Sink for Queue {
    fn write(&mut self, chunk: &mut Chunk) -> Result<()> {
        self.0.lock().extend(SubscribeResponse::decode(chunk.run.as_slice()).unwrap().lcrs);
        Ok(())
    }

    fn discard_unsealed(&mut self) -> Result<()> {
        unreachable!("no transaction of a script fills a chunk")
    }
}

impl Capture {
    pub fn new(script: &Script) -> Self {
        let directory = TempDir::new().unwrap();
        let state: Arc<dyn SourceState> = Arc::new(Memory::default());
        let history = History::create(Arc::clone(&state), script.snapshot.as_bytes(), "").unwrap();
        let storage = Arc::new(FileSystem::default());
        let locations =
            Locations { archives: vec![directory.path().into()], online: Vec::new(), checksums: false, storage };
        Self {
            source: Oracle { locations, threads: Vec::new(), history, state, connection: None },
            rules: Arc::new(RuleHistory::fixed(Rules::everything())),
            skip_unsupported: false,
            queue: Queue::default(),
            checkpoint: None,
            crashes: false,
            prepared_scn: 100,
            counters: Counters::default(),
            progress: ReadProgress::default(),
            directory,
        }
    }

    /// Runs from the checkpoint to the end of these logs.
    pub fn run(&mut self, logs: &[Vec<u8>]) -> Result<()> {
        for (index, log) in logs.iter().enumerate() {
            let path = self.directory.path().join(format!("{index}.arc"));
            // An empty one stands for a log that has been purged.
            if log.is_empty() { drop(fs::remove_file(path)) } else { fs::write(path, log).unwrap() }
        }
        let last = self.queue.0.lock().last().cloned().unwrap_or_default();
        let after = Position::parse(last.position.as_bytes()).unwrap_or_default();
        let window = Window {
            after,
            after_scn: last.commit_scn,
            prepared_scn: self.prepared_scn,
            start_scn: 100,
            ..Window::default()
        };
        let mut output = Output::new(Box::new(self.queue.clone()), "PDB1", POSITION_WIDTH, window);
        let run = Run {
            start_scn: 100,
            checkpoint: self.checkpoint.clone(),
            rules: Arc::clone(&self.rules),
            ..harness::run(Rules::everything(), self.skip_unsupported)
        };
        let mut watch = Watch {
            state: &*self.source.state,
            stores: !self.crashes,
            checkpoint: &mut self.checkpoint,
            progress: &mut self.progress,
        };
        let ended = self.source.run(run, &mut output, &mut watch).unwrap_err();
        output.abandon().and_then(|()| output.flush()).unwrap();
        self.counters = output.counters;
        assert_outcomes_add_up(&self.counters);
        if ended.class() == Class::Halted { Ok(()) } else { Err(ended) }
    }

    /// One line for each LCR.
    pub fn stream(&self) -> Vec<String> {
        self.queue.0.lock().iter().map(describe).collect()
    }
}

struct Watch<'a> {
    state: &'a dyn SourceState,
    stores: bool,
    checkpoint: &'a mut Option<Vec<u8>>,
    progress: &'a mut ReadProgress,
}

impl Supervisor for Watch<'_> {
    fn between_batches(&mut self, progress: &mut dyn Progress, _: &mut Output) -> Result<()> {
        if self.stores
            && let Some(checkpoint) = progress.checkpoint()
        {
            self.state.write(checkpoint.source_writes)?;
            *self.checkpoint = Some(checkpoint.state);
        }
        *self.progress = progress.report();
        if self.progress.waiting_for.is_empty() { Ok(()) } else { Err(Error::stopped()) }
    }
}

#[track_caller]
pub fn assert_outcomes_add_up(counters: &Counters) {
    let outcomes = counters.outcomes.unwrap_or_default();
    let settled: u64 = outcomes.named().iter().map(|(_, count)| count).sum();
    assert_eq!(settled + outcomes.open, counters.found, "{outcomes:?}");
}

fn describe(lcr: &Lcr) -> String {
    match lcr.kind.as_ref().unwrap() {
        Kind::Row(row) => {
            let values = row.old_values.iter().chain(&row.new_values).filter_map(|column| match &column.value {
                Some(Value::Number(number)) => Some(number.as_str()),
                _ => None,
            });
            format!("{:?} {} {}", row.command_type(), row.object_name, values.collect::<Vec<_>>().join(","))
        }
        Kind::Ddl(ddl) => format!("{} on {}", ddl.command_type, ddl.base_table_name),
        Kind::Table(table) => format!("Table {}", table.object_name),
        Kind::Notice(notice) => format!("{:?} {}", notice.kind(), notice.object_name),
        Kind::Commit(_) => format!("Commit {}", lcr.transaction_id),
    }
}

/// Asserts the stream that a script gives, and that restarts and crashes after each record change none of it.
#[track_caller]
pub fn assert_stream(script: &Script, expected: &[&str]) -> Capture {
    let mut whole = Capture::new(script);
    whole.run(&script.logs).unwrap();
    assert_eq!(whole.stream(), expected);
    for crashes in [false, true] {
        let mut restarted = Capture { crashes, ..Capture::new(script) };
        (1..=script.logs.len()).for_each(|count| restarted.run(&script.logs[..count]).unwrap());
        assert_eq!(*restarted.queue.0.lock(), *whole.queue.0.lock(), "crashes: {crashes}");
    }
    whole
}

/// Asserts that a script aborts with these words after this stream.
#[track_caller]
pub fn assert_abort(script: &Script, skip_unsupported: bool, before: &[&str], words: &str) -> Capture {
    let mut capture = Capture { skip_unsupported, ..Capture::new(script) };
    let error = capture.run(&script.logs).unwrap_err();
    assert!(error.to_string().contains(words), "{error}");
    assert_eq!(capture.stream(), before);
    capture
}

pub fn skipping(script: &Script) -> Capture {
    let mut capture = Capture { skip_unsupported: true, ..Capture::new(script) };
    capture.run(&script.logs).unwrap();
    capture
}
