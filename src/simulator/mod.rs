//! Writes Oracle-format redo from a seed, with a dictionary and the rows that a reader must find in it.
//!
//! It shares no layout code with the `oracle` module, so that one mistake cannot hide in both.
//!
//! [`workload`] and [`scenario`] decide what happens. They call on a [`database::Database`], whose methods are
//! spread by subject over the other modules: each turns a statement into change vectors and notes what it meant.
//! [`redo`] packs the vectors into files.

mod background;
mod bulk;
mod catalog;
mod charset;
mod compress;
mod content;
mod database;
mod ddl;
mod document;
mod domain;
mod evolve;
mod fault;
mod index;
mod index_organized;
mod kdo;
mod lob;
mod long;
mod options;
mod pace;
mod parallel;
mod piecewise;
mod redo;
mod resetlogs;
mod rows;
mod scenario;
mod schema;
mod session;
mod snapshot;
mod table;
#[cfg(test)]
mod tests;
mod transaction;
mod truth;
mod undo;
mod update;
mod value;
mod workload;

use std::{
    fs,
    path::{Path, PathBuf},
    sync::{Arc, atomic::Ordering::Relaxed},
    thread::{self, JoinHandle},
};

/// Single values, as seeds for a fuzzer.
#[cfg(any(test, fuzzing))]
pub mod samples {
    pub use super::{
        compress::compressed,
        document::{json, vector},
    };
}

pub use options::Options;
#[cfg(any(test, fuzzing))]
pub use options::{Fault, Scenario, Shape};
use serde_json::json;

use self::{
    database::Database,
    options::Settings,
    pace::{Control, Pace},
    workload::Mix,
};
use crate::error::{Error, IoContext, Result};

pub const DEFAULT_ROWS: u64 = 10_000;
/// The dictionary in Tailrace's format, and in OpenLogReplicator's.
const SNAPSHOT_FILE: &str = "tailrace-dictionary.txt";
const CHECKPOINT_FILE: &str = "dictionary.json";

/// What a run wrote. Only committed work that a reader should deliver is counted.
#[derive(Clone, Copy, Debug, Default)]
pub struct Summary {
    pub rows: u64,
    pub ddl: u64,
    pub transactions: u64,
    pub logs: u64,
    pub bytes: u64,
}

type Script = Box<dyn FnOnce(&mut Database, &mut Pace) -> Result<()> + Send>;

/// A simulated database at work on a thread of its own. Dropping it stops it.
pub struct Live {
    directory: PathBuf,
    online_logs: Vec<PathBuf>,
    control: Arc<Control>,
    thread: Option<JoinHandle<Result<Summary>>>,
}

impl Live {
    /// Writes online logs at a rate and archives them, until it is stopped or has written `options.rows`.
    /// `directory` must be new or empty. The dictionary and the logs exist when this returns.
    pub fn start(directory: &Path, options: &Options, rows_per_second: u32) -> Result<Self> {
        Self::spawn(directory, options, Some(rows_per_second.max(1)))
    }

    /// Writes archived logs only, as fast as it can.
    pub fn start_unpaced(directory: &Path, options: &Options) -> Result<Self> {
        Self::spawn(directory, options, None)
    }

    fn spawn(directory: &Path, options: &Options, rate: Option<u32>) -> Result<Self> {
        let mut database = Database::create(directory, Settings::resolve(options)?, rate.is_some())?;
        let script: Script = match options.scenario {
            Some(scenario) => scenario.prepare(&mut database)?,
            None => {
                let mix = Mix::prepare(&mut database)?;
                Box::new(|database, pace| mix.run(database, pace))
            }
        };
        let online_logs = database.online_logs();
        let control = Arc::<Control>::default();
        let mut pace = Pace::new(control.clone(), rate);
        let work = move || {
            script(&mut database, &mut pace)?;
            database.switch_logs()?;
            write_case(&database)?;
            Ok(database.summary)
        };
        let thread = thread::Builder::new().name("simulator".into()).spawn(work).doing(|| "start the simulator")?;
        Ok(Self { directory: directory.to_owned(), online_logs, control, thread: Some(thread) })
    }

    /// In Tailrace's own format.
    pub fn dictionary(&self) -> PathBuf {
        self.directory.join(SNAPSHOT_FILE)
    }

    /// The dictionary in OpenLogReplicator's format.
    #[cfg(any(test, fuzzing))]
    pub fn checkpoint(&self) -> PathBuf {
        self.directory.join(CHECKPOINT_FILE)
    }

    pub fn archive_dir(&self) -> PathBuf {
        self.directory.join("redo")
    }

    pub fn online_logs(&self) -> &[PathBuf] {
        &self.online_logs
    }

    /// Row changes committed so far.
    pub fn rows(&self) -> u64 {
        self.control.rows.load(Relaxed)
    }

    /// It has written all its rows, or failed. [`Self::stop`] says which.
    pub fn is_finished(&self) -> bool {
        self.thread.as_ref().is_none_or(JoinHandle::is_finished)
    }

    /// Ends the open transactions and archives the last logs.
    pub fn stop(mut self) -> Result<Summary> {
        self.join()
    }

    fn join(&mut self) -> Result<Summary> {
        self.control.stop.store(true, Relaxed);
        let outcome = self.thread.take().and_then(|thread| thread.join().ok());
        outcome.unwrap_or_else(|| Err(Error::internal("the simulator ended abruptly")))
    }
}

impl Drop for Live {
    fn drop(&mut self) {
        let _ = self.join();
    }
}

/// Writes `expected.json` last, so that its presence says that the case is complete.
fn write_case(database: &Database) -> Result<()> {
    if database.truth.is_none() {
        return Ok(());
    }
    let Summary { rows, ddl, transactions, .. } = database.summary;
    let mut case = json!({
        "about": database.settings.describe(), "truth": "by construction", "changes_file": truth::CHANGES_FILE,
        "rows": rows, "ddl": ddl, "transactions": transactions,
    });
    if let Some(words) = database.refusal {
        case["error"] = json!(words);
    }
    let path = database.directory.join("expected.json");
    fs::write(&path, format!("{case:#}\n")).doing(|| format!("write {}", path.display()))
}
