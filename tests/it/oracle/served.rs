//! A running capture on logs that are damaged, late or still being written.

use std::{fs, os::unix::fs::FileExt};

use super::logs::{Logs, patch};
use crate::{
    simulator::truth::Case,
    support::{Server, arg, simulate, wait_until},
};

pub fn wait_for_status(server: &Server, capture: &str, words: &str) {
    wait_until(words, || server.cli(&["capture", "show", capture, "--json"]).stdout.contains(words));
}

/// The changes and commits that a capture has queued once it has caught up.
pub fn queued(server: &Server, capture: &str) -> Vec<serde_json::Value> {
    wait_for_status(server, capture, "caughtUp");
    let outcome = server.cli(&["subscribe", capture, "--subscriber", "s", "--no-ack", "--idle-exit", "2s"]);
    outcome.json_values().into_iter().filter(|lcr| lcr.get("transactionId").is_some()).collect()
}

#[test]
fn a_checkpoint_never_lies_past_the_damage_in_one_of_several_threads() {
    let logs = Logs::new(&["--threads", "2"]);
    let index = logs.of_thread(2)[1];
    let original = logs.edit(index, |bytes| bytes[3 * 512 + 100] ^= 4);
    let server = logs.serve();
    // Each start reads on from the checkpoint of the one before.
    for _ in 0..3 {
        wait_for_status(&server, "c", "CORRUPT_LOG");
        server.cli(&["capture", "start", "c"]);
    }
    wait_for_status(&server, "c", "CORRUPT_LOG");
    fs::write(&logs.files[index], original).unwrap();
    server.cli(&["capture", "start", "c"]);
    logs.case.assert_delivered(&queued(&server, "c"));
}

#[test]
fn a_thread_that_appears_or_comes_back_too_late_keeps_the_capture_aborted() {
    for was_disabled in [false, true] {
        let logs = Logs::new(&["--threads", "2"]);
        let late = logs.of_thread(2);
        if was_disabled {
            logs.edit(late[0], |bytes| patch(bytes, 512 + 205, &[1]));
        }
        let late = &late[usize::from(was_disabled)..];
        let withheld: Vec<_> =
            late.iter().map(|index| (&logs.files[*index], fs::read(&logs.files[*index]).unwrap())).collect();
        withheld.iter().for_each(|(path, _)| fs::remove_file(path).unwrap());
        // A snapshot that lists its threads would make the capture wait for them.
        let dictionary = logs.case.dir.join("dictionary.json");
        let mut snapshot: serde_json::Value = serde_json::from_slice(&fs::read(&dictionary).unwrap()).unwrap();
        snapshot.as_object_mut().unwrap().retain(|key, _| key != "threads" && key != "online-redo");
        fs::write(dictionary, snapshot.to_string()).unwrap();

        let server = logs.serve();
        wait_for_status(&server, "c", "caughtUp");
        withheld.iter().for_each(|(path, bytes)| fs::write(path, bytes).unwrap());
        for _ in 0..3 {
            wait_for_status(&server, "c", "LATE_THREAD");
            server.cli(&["capture", "start", "c"]);
        }
    }
}

#[test]
fn a_later_capture_starts_in_the_middle_of_a_log() {
    let logs = simulated("--rows 4000 --log-size 700KiB");
    let server = logs.serve();
    let all = queued(&server, "c");
    // A clean stop stores the marks that the second capture begins at.
    server.cli(&["capture", "stop", "c"]);
    let start = all[all.len() * 9 / 10]["commitScn"].as_str().unwrap();
    server.cli(&["capture", "create", "later", "--source", "c", "--start-scn", start]);
    server.cli(&["rule", "add", "later", "--schema", "app"]);
    server.cli(&["capture", "start", "later"]);
    let expected: Vec<_> = all.iter().skip_while(|lcr| lcr["commitScn"] != start).cloned().collect();
    assert!(queued(&server, "later") == expected);
}

fn simulated(flags: &str) -> Logs {
    let dir = tempfile::tempdir().unwrap();
    let out = dir.path().join("case");
    simulate(&out, &flags.split(' ').collect::<Vec<_>>());
    Logs { case: Case::open(&out), _dir: dir, files: Vec::new(), sound: String::new() }
}

/// A capture `c` that starts again from its checkpoint after every batch.
fn restarting(logs: &Logs) -> Server {
    let server = Server::start();
    let (dictionary, redo) = (arg(logs.case.dir.join("dictionary.json")), arg(logs.case.dir.join("redo")));
    server.cli(&["capture", "create", "c", "--dictionary", &dictionary, "--archive-dir", &redo, "--message-limit=1"]);
    server.cli(&["rule", "add", "c", "--schema", "app", "--ddl"]);
    server.cli(&["capture", "start", "c"]);
    server
}

const SMALL_MIX: &str =
    "--workload mixed --shape ddl,piecewise-lobs --rows 400 --rows-per-transaction 4 --log-size 64KiB";

#[test]
fn the_lob_pages_of_a_commit_that_is_passed_over_reach_no_later_row() {
    let logs = simulated(&format!("{SMALL_MIX} --seed 7"));
    let all = logs.case.mine(&[]).succeeded().json_values();
    for start in [1, 2, 3].map(|part| all[all.len() * part / 4]["commitScn"].as_str().unwrap()) {
        let later = all.iter().skip_while(|lcr| lcr["commitScn"] != start);
        assert!(logs.case.mine(&["--start-scn", start]).succeeded().json_values().iter().eq(later), "from {start}");
    }
    assert!(queued(&restarting(&logs), "c") == all);
}

#[test]
fn a_capture_that_reads_logs_again_leaves_the_marks_of_its_source_true() {
    let logs = simulated(&format!("{SMALL_MIX} --seed 9"));
    let server = restarting(&logs);
    let all = queued(&server, "c");
    server.cli(&["capture", "stop", "c"]);
    // A transaction with no captured change is open at the mark below this, and commits above it.
    let start = "2400494";
    server.cli(&["capture", "create", "later", "--source", "c", "--start-scn", start]);
    server.cli(&["rule", "add", "later", "--schema", "app", "--ddl"]);
    server.cli(&["capture", "start", "later"]);
    let expected: Vec<_> = all.into_iter().skip_while(|lcr| lcr["commitScn"] != start).collect();
    assert!(!expected.is_empty() && queued(&server, "later") == expected);
}

#[test]
fn ddl_before_the_start_scn_still_sends_its_definition() {
    let dir = tempfile::tempdir().unwrap();
    simulate(dir.path(), &["--scenario", "changing-columns"]);
    let start = Case::open(dir.path()).changes[2]["commit_scn"].to_string();
    let (server, dictionary, redo) =
        (Server::start(), arg(dir.path().join("dictionary.json")), arg(dir.path().join("redo")));
    server.cli(&["capture", "create", "c", "--dictionary", &dictionary, "--archive-dir", &redo, "--start-scn", &start]);
    server.cli(&["rule", "add", "c", "--table", "app.t"]);
    server.cli(&["capture", "start", "c"]);
    wait_for_status(&server, "c", "caughtUp");
    let lcrs = server.cli(&["subscribe", "c", "--subscriber", "s", "--idle-exit", "2s"]).json_values();
    let row = lcrs.iter().position(|lcr| lcr.get("row").is_some()).unwrap();
    let names = |columns: &serde_json::Value| {
        columns.as_array().unwrap().iter().map(|it| it["name"].clone()).collect::<Vec<_>>()
    };
    assert_eq!(names(&lcrs[row - 1]["table"]["columns"]), ["ID", "V", "W"]);
    assert_eq!(names(&lcrs[row]["row"]["newValues"]), ["ID", "V", "W"]);
}

#[test]
fn an_online_log_is_read_only_as_far_as_its_blocks_are_whole() {
    let logs = Logs::new(&[]);
    let (stale, whole) = (fs::read(&logs.files[0]).unwrap(), fs::read(&logs.files[1]).unwrap());
    let later: Vec<_> = logs.files[1..].iter().map(|path| (path, fs::read(path).unwrap())).collect();
    later.iter().for_each(|(path, _)| fs::remove_file(path).unwrap());
    // Still open, with block 60 half written, later blocks landed ahead of it, and an earlier use's after those.
    let mut online = stale.clone();
    online.resize(stale.len().max(whole.len()), 0);
    online[..80 * 512].copy_from_slice(&whole[..80 * 512]);
    online[60 * 512 + 256..61 * 512].fill(0x5A);
    online[61 * 512 - 1] = 1;
    patch(&mut online, 512 + 156, &[0xFF; 4]);
    patch(&mut online, 512 + 192, &[0xFF; 8]);
    let path = logs.case.dir.join("online.log");
    fs::write(&path, online).unwrap();

    let server = Server::start();
    let (dictionary, redo) = (arg(logs.case.dir.join("dictionary.json")), arg(logs.case.dir.join("redo")));
    server.cli(&[
        "capture",
        "create",
        "c",
        "--dictionary",
        &dictionary,
        "--archive-dir",
        &redo,
        "--online-log",
        &arg(&path),
    ]);
    server.cli(&["rule", "add", "c", "--schema", "app"]);
    server.cli(&["capture", "start", "c"]);
    wait_for_status(&server, "c", "redo in thread 1, sequence 2");
    let before = queued(&server, "c");

    let file = fs::File::options().write(true).open(&path).unwrap();
    file.write_all_at(&whole[60 * 512..], 60 * 512).unwrap();
    file.write_all_at(&whole[..1024], 0).unwrap();
    wait_for_status(&server, "c", "thread 1, sequence 3");
    assert!(queued(&server, "c").len() > before.len());
    later[1..].iter().for_each(|(path, bytes)| fs::write(path, bytes).unwrap());
    wait_for_status(&server, "c", &format!("the log of thread 1, sequence {}", logs.files.len() + 1));
    logs.case.assert_delivered(&queued(&server, "c"));
}
