//! Runs the examples of docs/reference.md, in order, against one server.

use std::{fs, process::Command};

use serde_json::Value;

use crate::{
    manual::{blocks, path_with},
    support::{Server, run, tool, wait_until},
};

const PAGE: &str = include_str!("../../../docs/reference.md");

/// Whether `actual` has all that `shown` has. A list may go on after the items shown.
fn has(actual: &Value, shown: &Value) -> bool {
    match (actual, shown) {
        (_, Value::Object(shown)) => shown.iter().all(|(key, value)| has(&actual[key], value)),
        (Value::Array(_), Value::Array(shown)) => shown.iter().enumerate().all(|(at, value)| has(&actual[at], value)),
        _ => actual == shown,
    }
}

#[test]
fn every_example_works_and_prints_what_the_page_shows() {
    let server = Server::start();
    let path = path_with(&[tool("grpcurl")]);

    let blocks = blocks(PAGE);
    for (index, (_, example)) in blocks.iter().enumerate().filter(|(_, (language, _))| *language == "sh") {
        let script = example.replace("localhost:7521", server.address());
        let attempt = || run(Command::new("sh").args(["-ec", &script]).env("PATH", &path).current_dir(server.dir()));
        match blocks.get(index + 1) {
            Some(("json", shown)) => {
                let shown: Value = serde_json::from_str(shown).unwrap();
                // Status takes a moment to become what the page shows.
                let may_repeat = example.contains("/GetCapture");
                wait_until(example, || {
                    let actual = attempt().succeeded().json();
                    assert!(has(&actual, &shown) || may_repeat, "{example}printed {actual:#}");
                    has(&actual, &shown)
                });
            }
            Some(("text", shown)) => {
                let outcome = attempt();
                let printed = format!("{}{}", outcome.stdout, outcome.stderr);
                assert!(shown.lines().all(|line| printed.contains(line.trim())), "{example}printed {printed}");
            }
            _ => drop(attempt().succeeded()),
        }
    }
}

#[test]
fn the_page_names_every_call() {
    for file in ["capture_service", "lcr_service"] {
        let proto =
            fs::read_to_string(format!("{}/proto/tailrace/v1/{file}.proto", env!("CARGO_MANIFEST_DIR"))).unwrap();
        for call in proto.lines().filter_map(|line| line.trim().strip_prefix("rpc ")?.split('(').next()) {
            assert!(PAGE.contains(&format!("`{call}`")), "{call} is not in docs/reference.md");
        }
    }
}
