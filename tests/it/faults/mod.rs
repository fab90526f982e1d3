//! The real program when it is told to end, restored from a backup, or given an earlier version's data.

mod backup;
mod signals;
mod upgrade;

use std::{fs, path::Path, process::Command};

use serde_json::Value;

use crate::support::{Server, run, simulate, tailrace, wait_until};

fn words(line: &str) -> Vec<&str> {
    line.split(' ').collect()
}

fn copy(from: &Path, to: &Path) {
    run(Command::new("cp").arg("-a").args([from, to])).succeeded();
}

/// A server with the running capture `c`, whose logs are still in `case/redo`, and the lines that it has to send.
fn capturing(simulate_flags: &str, capture_flags: &[&str]) -> (Server, Vec<String>) {
    let server = Server::start_with(&["--memory", "16MiB"]);
    simulate(&server.dir().join("case"), &words(simulate_flags));
    fs::create_dir(server.dir().join("archive")).unwrap();
    let create = words("capture create c --dictionary case/dictionary.json --archive-dir archive");
    server.cli(&[&create, capture_flags].concat());
    server.cli(&words("rule add c --global --ddl --skip-prepare"));
    server.cli(&words("subscriber create c s"));
    server.cli(&words("capture start c"));
    let mined =
        run(tailrace().args(words("mine --dictionary case/dictionary.json case/redo")).current_dir(server.dir()));
    let truth = mined.succeeded().stdout.lines().map(str::to_owned).collect();
    (server, truth)
}

/// Moves the next logs to the archive directory.
fn archive(server: &Server, count: usize) {
    let mut logs: Vec<_> = fs::read_dir(server.dir().join("case/redo")).unwrap().map(Result::unwrap).collect();
    logs.sort_by_key(|log| (log.file_name().len(), log.file_name()));
    for log in logs.into_iter().take(count) {
        fs::rename(log.path(), server.dir().join("archive").join(log.file_name())).unwrap();
    }
}

fn status(server: &Server) -> Value {
    server.cli(&words("capture show c --json")).json()["capture"].take()
}

/// Protobuf's JSON has 64-bit numbers as text, and leaves out a zero.
fn number(value: &Value) -> u64 {
    value.as_str().map_or(0, |text| text.parse().unwrap())
}

fn field(line: &str, name: &str) -> Value {
    line.parse::<Value>().unwrap()[name].take()
}

/// Reads and acknowledges as subscriber `s`, until it has had the last line of `truth`. They must all come, once.
#[track_caller]
fn assert_delivers(server: &Server, truth: &[String]) {
    let mut lines = Vec::new();
    wait_until("the last LCR", || {
        let read = server.cli(&words("subscribe c --subscriber s --idle-exit 300ms"));
        lines.extend(read.stdout.lines().map(str::to_owned));
        lines.len() >= truth.len() || lines.last() == truth.last()
    });
    let same = lines.iter().zip(truth).take_while(|(got, wanted)| got == wanted).count();
    assert_eq!(lines.get(same), truth.get(same), "at {same} of {}", truth.len());
}
