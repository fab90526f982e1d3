//! Simulated redo that the seeds share, the rule sets that they choose from, and the stream that both must give.

use std::{
    fs,
    path::Path,
    sync::{Arc, OnceLock},
    thread,
    time::Duration,
};

use clap::Parser;
use parking_lot::Mutex;

use super::client::Record;
use crate::{
    error::Result,
    lcr::Scn,
    oracle::{dictionary::Snapshot, mining::Mining},
    pipeline::{Budget, Chunk, Output, Progress, RuleHistory, RuleVersion, Run, Sink, Supervisor, Tolerance, Window},
    proto::{Dialect, Rule, RuleKind, lcr::Kind},
    rules::{Rules, simple_rule},
    simulator::{Live, Options},
};

/// Flags of `tailrace simulate`. Transactions stay open over several of these small logs.
const CASES: [&str; 7] = [
    "--rows 90 --rows-per-transaction 8 --open-transactions 3 --shape ddl,savepoints --ddl-every 6",
    // Enough versions of the dictionary for pruning to fold them.
    "--rows 190 --rows-per-transaction 2 --open-transactions 2 --shape ddl --ddl-every 1",
    "--rows 500 --rows-per-transaction 12 --open-transactions 8 --shape ddl,savepoints,sessions,arrays,reordered",
    "--rows 120 --rows-per-transaction 6 --open-transactions 5 --shape chained,migrated,interleaved,savepoints,ddl",
    "--rows 70 --rows-per-transaction 4 --open-transactions 4 --shape basicfile-lobs,securefile-lobs,savepoints",
    "--rows 500 --rows-per-transaction 10 --open-transactions 8 --threads 2 --shape ddl,savepoints,sessions,reordered",
    // Each of its large LOBs is a transaction of several frames.
    "--rows 100 --open-transactions 4 --threads 2 --cdb --shape huge-lob,direct-path --lob-size 800KiB",
];
pub const RULE_SETS: usize = 5;

pub struct Case {
    pub dictionary: Vec<u8>,
    /// By thread from 1, and then by sequence from 1: each log's name and content.
    pub threads: Vec<Vec<(String, Vec<u8>)>>,
    pub commit_scns: Vec<Scn>,
    snapshot: Snapshot,
}

impl Case {
    pub fn smallest() -> &'static Self {
        Self::chosen_by(0)
    }

    pub fn chosen_by(seed: u64) -> &'static Self {
        static ALL: [OnceLock<Case>; CASES.len()] = [const { OnceLock::new() }; CASES.len()];
        let index = seed as usize % CASES.len();
        ALL[index].get_or_init(|| Self::generate(CASES[index]))
    }

    fn generate(flags: &str) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let options = Options::parse_from(["simulate", "--log-size", "64KiB"].into_iter().chain(flags.split(' ')));
        let database = Live::start_unpaced(dir.path(), &options).unwrap();
        while !database.is_finished() {
            thread::sleep(Duration::from_millis(5));
        }
        let dictionary = fs::read(database.checkpoint()).unwrap();
        let archive = database.archive_dir();
        database.stop().unwrap();

        let mut names: Vec<_> =
            fs::read_dir(&archive).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort_by_key(|name| (name.len(), name.clone()));
        let logs_of = |thread| {
            let own = names.iter().filter(|name| name.starts_with(&format!("arch{thread}_")));
            own.map(|name| (name.clone(), fs::read(archive.join(name)).unwrap())).collect()
        };
        let threads = (1..=options.threads.unwrap_or(1)).map(logs_of).collect();
        let truth = fs::read_to_string(dir.path().join("expected.jsonl")).unwrap();
        let truth: Vec<serde_json::Value> = truth.lines().map(|line| line.parse().unwrap()).collect();
        let commit_scns = truth.iter().map(|change| change["commit_scn"].as_u64().unwrap()).collect();
        let case = Self { snapshot: Snapshot::parse(&dictionary, "").unwrap(), dictionary, threads, commit_scns };

        // The pass that the seeds are compared with must itself give the simulator's rows.
        let rows =
            case.mine(&archive, 0, &[(0, 0)]).unwrap().into_iter().filter_map(|record| match record.lcr().kind {
                Some(Kind::Row(row)) if row.lob_column.is_empty() => Some((record.commit_scn, row.row_id)),
                _ => None,
            });
        let true_row =
            |change: &serde_json::Value| Some((change["commit_scn"].as_u64()?, change["rowid"].as_str()?.to_owned()));
        assert_eq!(rows.collect::<Vec<_>>(), truth.iter().filter_map(true_row).collect::<Vec<_>>(), "{flags}");
        case
    }

    /// The stream of one pass over all logs on one thread, with no queue, store, spill or restart. `rules` are the
    /// rule sets in force, each with the SCN above which it holds.
    pub fn mine(&self, logs: &Path, start_scn: Scn, rules: &[(Scn, usize)]) -> Result<Vec<Record>> {
        let version = |&(above_scn, set): &(Scn, usize)| {
            Ok(RuleVersion { above_scn, rules: Arc::new(Rules::compile(&rule_set(set), Dialect::Oracle)?) })
        };
        let mut versions = rules.iter().map(version).collect::<Result<Vec<_>>>()?;
        let start_scn = start_scn.max(self.snapshot.facts.scn);
        let run = Run {
            capture_id: String::new(),
            parallelism: 1,
            start_scn,
            checkpoint: None,
            rules: Arc::new(RuleHistory::new(versions.remove(0), versions, 0)),
            tolerance: Tolerance::default(),
            budget: Arc::new(Budget::new(1 << 30, logs.to_owned())),
            stop: Arc::default(),
        };
        let mut collector = Collector::default();
        let window = Window { start_scn, ..Window::default() };
        let snapshot = Snapshot { facts: self.snapshot.facts.clone(), dictionary: self.snapshot.dictionary.clone() };
        let mining = Mining::new(snapshot, vec![logs.to_owned()], true)?;
        mining.run(&run, false, (Box::new(collector.clone()), window), &mut collector)?;
        Ok(std::mem::take(&mut *collector.0.lock()))
    }
}

/// No rule is in two sets, and a rule's name begins with its set's.
pub fn rule_set(set: usize) -> Vec<Rule> {
    let (dml, ddl) = (|owner, table| simple_rule(RuleKind::Dml, owner, table), RuleKind::Ddl);
    let rules = match set {
        0 => vec![dml("", ""), simple_rule(ddl, "", "")],
        1 => vec![dml("APP", "ORDERS")],
        2 => vec![dml("APP", ""), simple_rule(ddl, "APP", ""), Rule { negative: true, ..dml("APP", "ORDERS") }],
        3 => vec![Rule { subset: "QUANTITY > 6".to_owned(), ..dml("APP", "ORDERS") }, dml("APP", "SECURE_DOCUMENTS")],
        _ => vec![dml("APP", "CONTACTS"), dml("APP", "CHAINED"), dml("APP", "BASIC_DOCUMENTS")],
    };
    rules.into_iter().zip(0..).map(|(rule, number)| Rule { name: format!("set{set}_{number}"), ..rule }).collect()
}

#[derive(Clone, Default)]
struct Collector(Arc<Mutex<Vec<Record>>>);

impl Sink for Collector {
    fn write(&mut self, chunk: &mut Chunk) -> Result<()> {
        self.0.lock().extend(Record::all_in(&chunk.run));
        Ok(())
    }

    fn discard_unsealed(&mut self) -> Result<()> {
        Ok(())
    }
}

impl Supervisor for Collector {
    fn between_batches(&mut self, _: &mut dyn Progress, _: &mut Output) -> Result<()> {
        Ok(())
    }
}
