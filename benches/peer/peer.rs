//! Runs OpenLogReplicator at its fastest setting, with checksums on.

use std::{
    fs::{self, File},
    io::{BufRead, BufReader},
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::{Value, json};

use crate::{
    OWNER, Result, Workload, check_rows,
    process::{Sample, measure},
};

const OUTPUT_FILE: &str = "out.json";
/// Its flag for reading through the page cache.
const DIRECT_IO_OFF: u32 = 8;

#[derive(Clone, Copy, PartialEq)]
pub enum Output {
    Discard,
    File,
}

pub struct Peer {
    pub binary: PathBuf,
    pub scratch: PathBuf,
}

impl Peer {
    pub fn run(&self, workload: &Workload, output: Output) -> Result<Sample> {
        let dir = tempfile::tempdir_in(&self.scratch)?;
        let sample = self.run_in(dir.path(), workload, output)?;
        if output == Output::File {
            check_rows("the peer's JSON", count_written(dir.path())?.iter().sum(), workload.rows)?;
        }
        Ok(sample)
    }

    /// Inserts, updates and deletes.
    pub fn count_rows(&self, workload: &Workload) -> Result<[u64; 3]> {
        let dir = tempfile::tempdir_in(&self.scratch)?;
        self.run_in(dir.path(), workload, Output::File)?;
        count_written(dir.path())
    }

    fn run_in(&self, dir: &Path, workload: &Workload, output: Output) -> Result<Sample> {
        let dictionary = fs::read(workload.dir.join("dictionary.json"))?;
        let snapshot: Value = serde_json::from_slice(&dictionary)?;
        let (name, scn) = (snapshot["database"].as_str().ok_or("the dictionary names no database")?, &snapshot["scn"]);
        fs::create_dir(dir.join("swap"))?;
        fs::create_dir(dir.join("state"))?;
        fs::write(dir.join(format!("state/{name}-chkpt-{scn}.json")), &dictionary)?;
        let writer = match output {
            Output::Discard => json!({"type": "discard", "poll-interval-us": 1000}),
            Output::File => json!({"type": "file", "output": OUTPUT_FILE, "new-line": 1, "poll-interval-us": 1000}),
        };
        let table = if workload.tables.is_empty() { ".*".to_owned() } else { workload.tables.join("|") };
        let config = json!({
            "version": "1.9.0", "log-level": 3,
            "memory": {"swap-path": "swap", "min-mb": 64, "max-mb": 2048, "read-buffer-max-mb": 8},
            "state": {"type": "disk", "path": "state"},
            "source": [{
                "alias": "S1", "name": name, "flags": DIRECT_IO_OFF, "redo-read-sleep-us": 1000,
                "reader": {
                    "type": "batch", "redo-log": workload.logs, "log-archive-format": snapshot["log-archive-format"],
                    "start-scn": scn,
                },
                "format": {"type": "json", "message": 1},
                "filter": {"table": [{"owner": OWNER, "table": table}]},
            }],
            "target": [{"alias": "T1", "source": "S1", "writer": writer}],
        });
        fs::write(dir.join("config.json"), config.to_string())?;

        let log = File::create(dir.join("log"))?;
        let mut command = Command::new(&self.binary);
        let sample =
            measure(command.args(["-r", "-f", "config.json"]).current_dir(dir).stdout(log.try_clone()?).stderr(log));
        // It exits with 0 after fatal errors.
        match String::from_utf8_lossy(&fs::read(dir.join("log"))?).lines().find(|line| line.contains(" ERROR ")) {
            Some(error) => Err(format!("the peer failed: {error}").into()),
            None => sample,
        }
    }
}

fn count_written(dir: &Path) -> Result<[u64; 3]> {
    let mut counts = [0; 3];
    for line in BufReader::new(File::open(dir.join(OUTPUT_FILE))?).split(b'\n') {
        let line = line?;
        let line = String::from_utf8_lossy(&line);
        for (count, operation) in counts.iter_mut().zip([r#""op":"c""#, r#""op":"u""#, r#""op":"d""#]) {
            *count += line.matches(operation).count() as u64;
        }
    }
    Ok(counts)
}
