//! The server and the commands, as a user runs them.

mod access;
mod commands;
mod config;
mod demo;
mod monitoring;
mod serve;
mod standby;
mod tls;

use std::fs;

use serde_json::Value;
use tempfile::TempDir;

use crate::support::{Server, simulate, wait_for};

const ROWS: usize = 60;

/// A directory with a simulated database in `db`, and these files.
fn workplace(files: &[(&str, &str)]) -> TempDir {
    let dir = TempDir::new().unwrap();
    simulate(&dir.path().join("db"), &["--rows", &ROWS.to_string(), "--seed", "1"]);
    files.iter().for_each(|(name, text)| fs::write(dir.path().join(name), text).unwrap());
    dir
}

/// For commands whose arguments hold no spaces.
fn words(line: &str) -> Vec<&str> {
    line.split(' ').collect()
}

/// Runs a command that has to succeed, and gives what it printed.
#[track_caller]
fn say(server: &Server, line: &str) -> String {
    server.cli(&words(line)).stdout
}

#[track_caller]
fn json(server: &Server, line: &str) -> Value {
    server.cli(&words(&format!("{line} --json"))).json()
}

fn create_orders(server: &Server) {
    say(server, "capture create orders --dictionary db/dictionary.json --archive-dir db/redo");
}

fn start_orders(server: &Server) {
    create_orders(server);
    say(server, "rule add orders --table app.orders");
    say(server, "capture start orders");
}

/// Waits until the capture `orders` has queued every row, and gives them.
fn all_rows(server: &Server) -> Vec<Value> {
    wait_for("every row", || {
        let lcrs = server.cli(&words("subscribe orders --subscriber reader --no-ack --idle-exit 200ms")).json_values();
        let rows: Vec<_> = lcrs.into_iter().filter(|lcr| lcr.get("row").is_some()).collect();
        (rows.len() >= ROWS).then_some(rows)
    })
}

/// The value on the line of a readable table that starts with `label`.
#[track_caller]
fn field<'a>(text: &'a str, label: &str) -> &'a str {
    let value = text.lines().find_map(|line| line.strip_prefix(label)?.strip_prefix("  "));
    value.unwrap_or_else(|| panic!("no {label:?} in:\n{text}")).trim()
}
