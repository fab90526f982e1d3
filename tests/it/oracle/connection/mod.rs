//! A source that connects to Oracle, against the stand-in server.

mod copy;
mod crosscheck;
mod faults;
mod logs;
mod migration;
mod setup;

use std::{fs, path::Path};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::standin::StandIn;
use crate::{
    simulator::truth::{Case, SNAPSHOT},
    support::{Outcome, Process, Server, arg, simulate, tailrace, wait_for, wait_until},
};

/// A simulated database behind the stand-in, and a server that has its password.
struct Rig {
    server: Server,
    oracle: StandIn,
    /// The simulator, while it writes online logs.
    live: Option<Process>,
    dir: TempDir,
}

impl Rig {
    /// The database has written all its logs, but says that it is still at its snapshot.
    fn finished(flags: &str, control: Value) -> Self {
        let dir = TempDir::new().unwrap();
        simulate(dir.path(), &words(flags));
        Self::serve(dir, None, control, None)
    }

    fn live(flags: &str, control: Value) -> Self {
        let dir = TempDir::new().unwrap();
        let live = Process::spawn(tailrace().arg("simulate").arg("--out").arg(dir.path()).args(words(flags)));
        wait_until("the first commit", || fs::metadata(dir.path().join("expected.jsonl")).is_ok_and(|it| it.len() > 0));
        Self::serve(dir, Some(live), control, None)
    }

    fn serve(dir: TempDir, live: Option<Process>, mut control: Value, identity: Option<&str>) -> Self {
        control["scn"] = snapshot_scn(dir.path()).into();
        let oracle = StandIn::start_with(dir.path(), control, identity);
        let work = TempDir::new().unwrap();
        fs::write(work.path().join("tailrace.toml"), oracle.secret_config()).unwrap();
        Self { server: Server::start_in(work, &["--config", "tailrace.toml"], &[]), oracle, live, dir }
    }

    fn try_create(&self, name: &str, url: &str, flags: &[&str]) -> Outcome {
        let create = ["capture", "create", name, "--oracle", url, "--password-secret", "oracle"];
        self.server.try_cli(&[&create, flags].concat())
    }

    /// Creates a capture of the schema APP.
    fn create(&self, name: &str, url: &str, flags: &[&str]) {
        self.try_create(name, url, flags).succeeded();
        self.cli(&format!("rule add {name} --schema APP --ddl"));
    }

    fn start(&self, name: &str, flags: &[&str]) {
        self.create(name, &self.oracle.url(), flags);
        self.cli(&format!("capture start {name}"));
    }

    #[track_caller]
    fn cli(&self, command: &str) -> Outcome {
        self.server.cli(&words(command))
    }

    fn show(&self, name: &str) -> Value {
        self.cli(&format!("capture show {name} --json")).json()["capture"].take()
    }

    #[track_caller]
    fn wait_for_state(&self, name: &str, words: &str) -> Value {
        let says = |capture: &Value| capture["stateMessage"].as_str().is_some_and(|state| state.contains(words));
        wait_for(&format!("the state {words:?}"), || Some(self.show(name)).filter(says))
    }

    fn wait_for_a_commit(&self, name: &str) {
        wait_until("a commit", || scn(&self.show(name)["capturedScn"]) > 0);
    }

    /// Ends the workload, asserts that the capture delivers exactly its changes, and returns the LCRs.
    #[track_caller]
    fn assert_delivers_all(&mut self, name: &str) -> Vec<Value> {
        if let Some(mut live) = self.live.take() {
            live.terminate().succeeded();
        }
        let case = Case::open(self.dir.path());
        let last_scn = scn(&case.changes.last().unwrap()["commit_scn"]);
        wait_until("the last commit", || {
            let capture = self.show(name);
            assert_ne!(capture["status"], "CAPTURE_STATUS_ABORTED", "{capture}");
            scn(&capture["capturedScn"]) >= last_scn
        });
        let lcrs = self.cli(&format!("subscribe {name} --subscriber s --idle-exit 1s")).json_values();
        case.assert_delivered(&lcrs);
        lcrs
    }

    fn count_statements(&self, words: &str) -> usize {
        self.oracle.statements().iter().filter(|statement| statement.contains(words)).count()
    }

    /// The flag that maps the stand-in's folders to the simulator's.
    fn path_map(&self) -> String {
        format!("--path-map=/u01/oradata={}", arg(self.dir.path()))
    }
}

fn words(text: &str) -> Vec<&str> {
    text.split(' ').collect()
}

/// The API's JSON has 64-bit numbers as strings, and leaves out 0.
fn scn(value: &Value) -> u64 {
    value.as_u64().or_else(|| value.as_str()?.parse().ok()).unwrap_or(0)
}

fn snapshot_scn(dir: &Path) -> u64 {
    let snapshot = fs::read_to_string(dir.join(SNAPSHOT)).unwrap();
    scn(&json!(snapshot.lines().find_map(|line| line.strip_prefix("FACT|SCN|")?.strip_suffix("|;"))))
}
