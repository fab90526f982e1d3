//! A server with one simulated source, on which captures with different rules are run.

use std::{collections::BTreeMap, fs};

use serde_json::Value;
use tailrace::proto::{AddRulesRequest, AddRulesResponse, Capture, GetCaptureRequest, Rule};
use tonic::Status;

use crate::support::{Server, arg, eventually, simulate};

const SOURCE: &str = "shop";

/// The text of each column's value; `None` for NULL. Binary values are left empty.
pub type Values = BTreeMap<String, Option<String>>;

#[derive(Clone, Debug, PartialEq)]
pub struct Change {
    pub transaction: String,
    pub user: String,
    /// The transaction's.
    pub name: String,
    pub command: String,
    pub table: String,
    pub old: Values,
    pub new: Values,
}

pub struct Rig {
    pub server: Server,
    pub truth: Vec<Change>,
    last_commit_scn: u64,
    captures: usize,
}

impl Rig {
    pub fn start(seed: u64, shapes: &str) -> Self {
        let server = Server::start();
        let case = server.dir().join("case");
        simulate(&case, &["--rows", "800", "--seed", &seed.to_string(), "--shape", shapes, "--shape", "sessions"]);
        let (dictionary, logs) = (arg(case.join("dictionary.json")), arg(case.join("redo")));
        server.cli(&["source", "create", SOURCE, "--dictionary", &dictionary, "--archive-dir", &logs]);
        let expected = fs::read_to_string(case.join("expected.jsonl")).unwrap();
        let lines: Vec<Value> = expected.lines().map(|line| line.parse().unwrap()).collect();
        let last_commit_scn = lines.last().unwrap()["commit_scn"].as_u64().unwrap();
        Self { server, truth: lines.iter().map(expected_change).collect(), last_commit_scn, captures: 0 }
    }

    /// Creates the capture too.
    pub async fn add(&mut self, capture: &str, rules: Vec<Rule>) -> Result<AddRulesResponse, Status> {
        let request = AddRulesRequest { capture: capture.into(), source: SOURCE.into(), rules, ..Default::default() };
        self.server.captures().add_rules(request).await.map(tonic::Response::into_inner)
    }

    /// Runs a capture to the end of the logs, or until it aborts.
    pub async fn run(&self, name: &str) -> Capture {
        self.server.cli(&["capture", "start", name]);
        let mut client = self.server.captures();
        eventually("the capture to read all logs", async || {
            let capture =
                client.get_capture(GetCaptureRequest { name: name.into() }).await.unwrap().into_inner().capture?;
            let scanned = capture.progress.as_ref().map_or(0, |progress| progress.scanned_scn);
            (scanned >= self.last_commit_scn || capture.error.is_some()).then_some(capture)
        })
        .await
    }

    /// The row changes that a subscriber of a new capture with these rules gets.
    pub async fn capture(&mut self, rules: Vec<Rule>) -> Vec<Change> {
        self.captures += 1;
        let name = format!("capture{}", self.captures);
        self.add(&name, rules).await.unwrap();
        assert_eq!(self.run(&name).await.error, None);
        // Stopping makes all that was captured durable, and so visible.
        self.server.cli(&["capture", "stop", &name]);
        let lcrs = self.server.cli(&["subscribe", &name, "--subscriber", "test", "--idle-exit", "50ms"]).json_values();
        lcrs.iter().filter(|lcr| lcr.get("row").is_some()).map(received_change).collect()
    }
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

fn column_value(column: &Value) -> Option<String> {
    let kind = ["number", "text", "timestamp", "raw"].into_iter().find(|kind| column.get(kind).is_some())?;
    Some(match (kind, text(&column[kind])) {
        ("raw", _) => String::new(),
        // The simulator spells money with two decimals, and a NUMBER stores no trailing zeros.
        ("number", digits) if digits.contains('.') => digits.trim_end_matches('0').trim_end_matches('.').to_owned(),
        (_, text) => text,
    })
}

fn expected_change(line: &Value) -> Change {
    let values = |image: &Value| {
        image.as_object().into_iter().flatten().map(|(name, column)| (name.clone(), column_value(column))).collect()
    };
    Change {
        transaction: text(&line["xid"]),
        user: text(&line["user"]),
        name: text(&line["transaction_name"]),
        command: text(&line["op"]),
        table: format!("{}.{}", text(&line["owner"]), text(&line["table"])),
        old: values(&line["old"]),
        new: values(&line["new"]),
    }
}

fn received_change(lcr: &Value) -> Change {
    let row = &lcr["row"];
    let values = |image: &Value| {
        image.as_array().into_iter().flatten().map(|column| (text(&column["name"]), column_value(column))).collect()
    };
    Change {
        transaction: text(&lcr["transactionId"]),
        user: text(&lcr["userName"]),
        name: text(&lcr["transactionName"]),
        command: text(&row["commandType"]).replace("COMMAND_TYPE_", ""),
        table: format!("{}.{}", text(&row["objectOwner"]), text(&row["objectName"])),
        old: values(&row["oldValues"]),
        new: values(&row["newValues"]),
    }
}
