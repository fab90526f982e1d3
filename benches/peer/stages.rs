//! How the work divides between the stages, which at parallelism 3 have one thread each.

use std::{collections::BTreeMap, fs, thread, time::Duration};

use crate::{Result, Workload, process::Running, program::Tailrace};

/// A thread's time is gone once it has ended, so it is read this often until then.
const INTERVAL: Duration = Duration::from_millis(2);

pub fn shares(tailrace: &Tailrace, workload: &Workload) -> Result<String> {
    let mut command = tailrace.mine(tailrace.command(), workload, "proto");
    let mut running = Running::spawn(command.args(["--parallelism", "3"]))?;
    let mut nanoseconds = BTreeMap::new();
    while running.0.try_wait()?.is_none() {
        for task in fs::read_dir(format!("/proc/{}/task", running.0.id()))?.flatten() {
            let read = |file| fs::read_to_string(task.path().join(file)).unwrap_or_default();
            let stage = match read("comm").trim() {
                "reader" => "reader",
                "preparer" => "preparer",
                _ if task.file_name().to_string_lossy() == running.0.id().to_string() => "builder",
                _ => continue,
            };
            if let Some(Ok(time)) = read("schedstat").split(' ').next().map(str::parse::<f64>) {
                nanoseconds.insert(stage, time);
            }
        }
        thread::sleep(INTERVAL);
    }
    running.succeed(&command)?;
    let total: f64 = nanoseconds.values().sum();
    let shares = nanoseconds.iter().map(|(stage, time)| format!("{stage} {:.0}%", 100.0 * time / total));
    Ok(format!("Shares of {:.2} CPU seconds: {}.", total / 1e9, shares.collect::<Vec<_>>().join(", ")))
}
