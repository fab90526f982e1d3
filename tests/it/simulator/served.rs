//! The situations that need a running capture.

use std::{
    fs,
    path::{Path, PathBuf},
};

use serde_json::Value;

use super::{
    Simulated,
    scenarios::outline,
    truth::{Case, FORMATS, SNAPSHOT, fold, text},
};
use crate::support::{Process, Server, arg, tailrace, wait_for, wait_until};

/// A server that captures one table or schema, and what its subscriber has received and acknowledged.
struct Capture {
    server: Server,
    lcrs: Vec<Value>,
}

impl Capture {
    fn start(dir: &Path, dictionary: &str, rule: &[&str]) -> Self {
        let capture = Self::create(dir, dictionary, &[]);
        capture.run(rule);
        capture
    }

    fn create(dir: &Path, dictionary: &str, parameters: &[&str]) -> Self {
        let server = Server::start();
        let mut create = ["capture", "create", "c", "--dictionary"].map(arg).to_vec();
        create.extend([arg(dir.join(dictionary)), arg("--archive-dir"), arg(dir.join("redo"))]);
        for online in fs::read_dir(dir.join("online")).into_iter().flatten() {
            create.extend([arg("--online-log"), arg(online.unwrap().path())]);
        }
        create.extend(parameters.iter().map(arg));
        server.cli(&create.iter().map(String::as_str).collect::<Vec<_>>());
        Self { server, lcrs: Vec::new() }
    }

    fn run(&self, rule: &[&str]) {
        self.server.cli(&[&["rule", "add", "c"], rule].concat());
        self.server.cli(&["capture", "start", "c"]);
    }

    fn of_table_t(dir: &Path) -> Self {
        Self::start(dir, SNAPSHOT, &["--table", "APP.T"])
    }

    /// Reads what is there now, and returns all changes so far.
    fn read(&mut self) -> Vec<Value> {
        let outcome = self.server.cli(&["subscribe", "c", "--subscriber", "s", "--idle-exit", "300ms"]);
        self.lcrs.extend(outcome.json_values());
        fold(&self.lcrs).unwrap()
    }

    fn wait_for_changes(&mut self, count: usize) -> Vec<Value> {
        wait_for(&format!("{count} changes"), || Some(self.read()).filter(|changes| changes.len() >= count))
    }

    fn progress(&self) -> Value {
        let shown = self.server.cli(&["capture", "show", "c", "--json"]).json();
        shown.get("capture").unwrap_or(&shown)["progress"].clone()
    }

    fn wait_for_restart_sequence(&self, least: u64) {
        wait_until(&format!("the restart point to reach sequence {least}"), || {
            self.progress()["threads"][0]["restartSequence"].as_u64() >= Some(least)
        });
    }
}

/// Moves a log out of the archive. Returns where it is, and where it was.
fn withhold(case: &Case, sequence: u32) -> (PathBuf, PathBuf) {
    let (aside, home) = (case.dir.join(format!("withheld{sequence}")), case.log(1, sequence));
    fs::rename(&home, &aside).unwrap();
    (aside, home)
}

#[test]
fn an_open_transaction_on_another_table_delays_nothing_and_holds_no_log() {
    let case = Simulated::new("--scenario unrelated-open-transaction");
    let (aside, home) = withhold(&case, 3);
    let mut capture = Capture::of_table_t(&case.dir);
    assert_eq!(outline(&capture.wait_for_changes(1)), ["INSERT T ID=1 V=a"]);
    capture.wait_for_restart_sequence(2);
    let progress = capture.progress();
    assert_eq!(progress["oldestTransaction"]["transactionId"], case.changes[1]["xid"]);
    assert_eq!(progress["restartHolder"], Value::Null);

    capture.server.terminate();
    withhold(&case, 1);
    capture.server.restart();
    fs::rename(aside, home).unwrap();
    assert_eq!(outline(&capture.wait_for_changes(2)), ["INSERT T ID=1 V=a", "INSERT T ID=2 V=b"]);
}

#[test]
fn a_missing_log_is_named_and_waited_for() {
    let case = Simulated::new("--scenario row-per-log");
    let (aside, home) = withhold(&case, 2);
    let mut capture = Capture::of_table_t(&case.dir);
    wait_until("the missing log to be named", || {
        let progress = capture.progress();
        ["thread 1", "sequence 2"].iter().all(|words| text(&progress["waitingFor"]).contains(words))
    });
    assert_eq!(outline(&capture.wait_for_changes(1)), ["INSERT T ID=1 V=a"]);

    fs::rename(aside, home).unwrap();
    assert_eq!(outline(&capture.wait_for_changes(3)), [1, 2, 3].map(|id| format!("INSERT T ID={id} V=a")));
}

#[test]
fn the_restart_point_moves_on_while_captured_tables_are_idle() {
    let case = Simulated::new("--scenario idle-table");
    let (aside, home) = withhold(&case, 6);
    let mut capture = Capture::of_table_t(&case.dir);
    capture.wait_for_changes(1);
    capture.wait_for_restart_sequence(5);

    capture.server.kill();
    (1..=4).for_each(|sequence| fs::remove_file(case.log(1, sequence)).unwrap());
    capture.server.restart();
    fs::rename(aside, home).unwrap();
    capture.wait_for_restart_sequence(6);
    assert_eq!(outline(&capture.read()), ["INSERT T ID=1 V=a"]);
}

/// Starts the simulator on online logs, and returns once there is a dictionary.
fn simulate_live(dir: &Path, flags: &str) -> Process {
    let process = Process::spawn(tailrace().arg("simulate").arg("--out").arg(dir).args(flags.split(' ')));
    wait_until("the dictionary", || fs::read(dir.join("dictionary.json")).is_ok_and(|json| json.ends_with(b"\n")));
    process
}

#[test]
fn a_transaction_survives_the_reuse_of_its_online_log() {
    let dir = tempfile::tempdir().unwrap();
    let mut simulator = simulate_live(dir.path(), "--scenario across-switches --rate 2 --log-size 64KiB");
    let mut capture = Capture::of_table_t(dir.path());
    simulator.wait().succeeded();
    let changes = capture.wait_for_changes(2);
    assert_eq!(outline(&changes), ["INSERT T ID=1 V=before", "INSERT T ID=2 V=after"]);
    assert_eq!(changes[0]["xid"], changes[1]["xid"]);
}

#[test]
fn a_mix_in_rotating_online_logs_arrives_once_despite_a_crash() {
    for dictionary in FORMATS {
        let dir = tempfile::tempdir().unwrap();
        let flags = "--rows 400 --rate 100 --log-size 64KiB --threads 2 --shape ddl,savepoints,wide,reordered";
        let mut simulator = simulate_live(dir.path(), flags);
        let mut capture = Capture::start(dir.path(), dictionary, &["--schema", "APP", "--ddl"]);
        wait_until("the capture to read", || capture.progress()["threads"][0]["sequence"].as_u64() > Some(3));
        capture.server.restart();
        simulator.wait().succeeded();
        let case = Case::open(dir.path());
        capture.wait_for_changes(case.changes.len());
        case.assert_delivered(&capture.lcrs);
    }
}

#[test]
fn the_shapes_of_production_arrive_once_although_the_capture_restarts_after_every_batch() {
    for (seed, dictionary) in (1..=4).zip(FORMATS.into_iter().cycle()) {
        let flags =
            "--workload field --shape parallel-dml,resetlogs --rows 200 --rows-per-transaction 4 --log-size 64KiB";
        let case = Simulated::new(&format!("{flags} --seed {seed}"));
        let mut capture = Capture::create(&case.dir, dictionary, &["--message-limit=1"]);
        capture.run(&["--schema", "APP", "--ddl"]);
        capture.wait_for_changes(case.changes.len());
        case.assert_delivered(&capture.lcrs);
    }
}

#[test]
fn a_running_capture_follows_two_resetlogs_in_its_online_logs() {
    let dir = tempfile::tempdir().unwrap();
    let flags = "--rows 150 --rate 40 --log-size 64KiB --threads 2 --open-transactions 3 --shape resetlogs,ddl";
    let mut simulator = simulate_live(dir.path(), flags);
    let mut capture = Capture::start(dir.path(), SNAPSHOT, &["--schema", "APP", "--ddl"]);
    simulator.wait().succeeded();
    let case = Case::open(dir.path());
    capture.wait_for_changes(case.changes.len());
    case.assert_delivered(&capture.lcrs);
}

#[test]
fn the_user_is_told_that_a_key_is_not_logged() {
    let case = Simulated::new("--scenario unlogged-columns");
    let capture = Capture::start(&case.dir, SNAPSHOT, &["--table", "APP.U"]);
    let said = capture.server.try_cli(&["check", "c"]).stdout;
    assert!(said.contains("ALTER TABLE") && said.contains("SUPPLEMENTAL LOG"), "{said}");
}
