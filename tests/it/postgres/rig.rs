//! A cluster, a server and one capture named `c`, with the stream as short lines of text.

use serde_json::Value;

use super::cluster::{Cluster, Session};
use crate::support::{Outcome, Server, wait_for};

pub const TABLE_T: &str = "CREATE TABLE t (id int PRIMARY KEY, v text)";
pub const PUBLIC: &[&str] = &["--schema", "public"];

pub struct Rig {
    pub db: Session,
    pub server: Server,
    pub cluster: Cluster,
}

impl Rig {
    /// Runs `setup`, then captures by one rule, and reads past what preparing sends.
    pub fn new(setup: &[&str], rule: &[&str]) -> Self {
        let rig = Self::on(Cluster::start(), "postgres");
        rig.db.each(setup);
        rig.capture(&rig.cluster.url(), &[], rule);
        rig
    }

    pub fn on(cluster: Cluster, database: &str) -> Self {
        Self { db: cluster.session_for("postgres", database), server: Server::start(), cluster }
    }

    pub fn capture(&self, url: &str, flags: &[&str], rule: &[&str]) {
        self.server.cli(&[&["capture", "create", "c", "--postgres", url], flags].concat());
        self.add_rule(rule).succeeded();
        self.start();
        self.lcrs();
    }

    pub fn add_rule(&self, rule: &[&str]) -> Outcome {
        self.server.try_cli(&[&["rule", "add", "c"], rule].concat())
    }

    pub fn start(&self) {
        self.server.cli(&["capture", "start", "c"]);
    }

    pub fn stop(&self) {
        self.server.cli(&["capture", "stop", "c"]);
        self.db.wait_for("SELECT count(*) FROM pg_replication_slots WHERE active AND slot_type = 'logical'", "0");
    }

    /// Sets a parameter that leads out of an abort, and starts again.
    pub fn go_on(&self, flag: &str) {
        self.server.cli(&["capture", "alter", "c", flag]);
        self.start();
    }

    pub fn status(&self) -> Value {
        self.server.cli(&["capture", "show", "c", "--json"]).json()["capture"].take()
    }

    pub fn slot(&self) -> String {
        self.db.sql("SELECT slot_name FROM pg_replication_slots").remove(0)
    }

    pub fn scn(&self) -> u64 {
        self.db.sql("SELECT pg_current_wal_flush_lsn() - '0/1'")[0].parse().unwrap()
    }

    /// Waits until all that has committed is in the queue.
    #[track_caller]
    pub fn catch_up(&self) {
        // A commit of its own leaves the log flushed to the end of a record.
        self.db.sql("SELECT pg_logical_emit_message(true, 'test', '')");
        let scn = self.scn();
        wait_for("the capture to catch up", || {
            let status = self.status();
            assert_ne!(status["status"], "CAPTURE_STATUS_ABORTED", "{}", status["error"]);
            (number(&status["progress"]["scannedScn"]) >= scn).then_some(())
        });
    }

    /// Waits for the capture to abort, and returns the reason.
    #[track_caller]
    pub fn abort_reason(&self) -> String {
        let status = wait_for("an abort", || Some(self.status()).filter(|s| s["status"] == "CAPTURE_STATUS_ABORTED"));
        text(&status["error"]["reason"]).to_owned()
    }

    pub fn subscribe(&self, who: &str, flags: &[&str]) -> Outcome {
        self.server.try_cli(&[&["subscribe", "c", "--subscriber", who, "--idle-exit", "50ms"], flags].concat())
    }

    /// What has come since the last call.
    #[track_caller]
    pub fn lcrs(&self) -> Vec<Value> {
        self.catch_up();
        self.subscribe("test", &[]).succeeded().json_values()
    }

    /// As [`Self::lcrs`], in short and without the commits.
    #[track_caller]
    pub fn changes(&self) -> Vec<String> {
        lines(&self.lcrs())
    }

    #[track_caller]
    pub fn changes_from(&self, statements: &[&str]) -> Vec<String> {
        self.db.each(statements);
        self.changes()
    }

    /// What an aborted capture got into its queue.
    pub fn changes_before_abort(&self) -> Vec<String> {
        lines(&self.subscribe("test", &[]).json_values())
    }
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn number(value: &Value) -> u64 {
    text(value).parse().unwrap_or_default()
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub fn lines(lcrs: &[Value]) -> Vec<String> {
    lcrs.iter().filter_map(line).collect()
}

/// Such as `UPDATE t id=1 -> id=1 v=a`, `TABLE t id v`, `DDL DROP TABLE t` or `TABLE_DROPPED t`.
fn line(lcr: &Value) -> Option<String> {
    let kind = ["row", "table", "ddl", "notice"].into_iter().find(|kind| lcr.get(kind).is_some())?;
    let (it, name) = (&lcr[kind], text(&lcr[kind]["objectName"]));
    let mut words: Vec<String> = Vec::new();
    match kind {
        "row" => {
            words.extend([text(&it["commandType"]).replace("COMMAND_TYPE_", ""), name.to_owned()]);
            words.extend(list(&it["oldValues"]).iter().map(column));
            words.extend((it["commandType"] == "COMMAND_TYPE_UPDATE").then(|| "->".to_owned()));
            words.extend(list(&it["newValues"]).iter().map(column));
        }
        "table" => {
            words.extend(["TABLE".to_owned(), name.to_owned()]);
            words.extend(list(&it["columns"]).iter().map(|column| text(&column["name"]).to_owned()));
        }
        "ddl" => words.extend(["DDL".to_owned(), text(&it["ddlText"]).to_owned()]),
        _ => words.extend([text(&it["kind"]).replace("NOTICE_KIND_", ""), name.to_owned()]),
    }
    Some(words.join(" ").trim().to_owned())
}

fn column(column: &Value) -> String {
    let (kind, value) = column.as_object().unwrap().iter().find(|(key, _)| *key != "name").unwrap();
    let value = match (kind.as_str(), value) {
        ("null", _) => "NULL".to_owned(),
        (_, Value::String(long)) if long.len() > 100 => format!("<{}>", long.len()),
        (_, Value::String(short)) => short.clone(),
        (_, other) => other.to_string(),
    };
    format!("{}={value}", text(&column["name"]))
}
