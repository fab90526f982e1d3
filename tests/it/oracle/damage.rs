//! `mine` on logs that are damaged, missing, foreign or merely untidy.

use std::{fs, path::PathBuf};

use tempfile::TempDir;

use crate::{
    simulator::truth::Case,
    support::{Server, arg, run, simulate, tailrace, wait_until},
};

struct Logs {
    _dir: TempDir,
    case: Case,
    /// In order.
    files: Vec<PathBuf>,
    /// What `mine` prints while nothing is wrong.
    sound: String,
}

impl Logs {
    fn new(flags: &[&str]) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let out = dir.path().join("case");
        simulate(&out, &[&["--rows", "600", "--log-size", "64KiB", "--open-transactions", "3"], flags].concat());
        let mut files: Vec<PathBuf> =
            fs::read_dir(out.join("redo")).unwrap().map(|entry| entry.unwrap().path()).collect();
        files.sort_by_key(|path| (arg(path).len(), path.clone()));
        assert!(files.len() >= 4);
        let case = Case::open(&out);
        case.assert_mined(&[]);
        Self { sound: case.mine(&[]).stdout, _dir: dir, case, files }
    }

    /// It must fail with these words, after exactly the transactions that commit in the first `whole` logs or more,
    /// and with none from after the next log.
    fn assert_stops(&self, whole: usize, words: &[&str]) {
        let outcome = self.case.mine(&[]);
        assert!(
            !outcome.status.success() && words.iter().all(|word| outcome.stderr.contains(word)),
            "{}",
            outcome.stderr
        );
        assert!(self.sound.starts_with(&outcome.stdout) && outcome.stdout.ends_with("\"commit\":{}}\n"));
        let before = run(tailrace()
            .args(["mine", "--dictionary"])
            .arg(self.case.dir.join("dictionary.json"))
            .args(&self.files[..whole]));
        assert!(
            outcome.stdout.len() >= before.succeeded().stdout.len() && outcome.stdout.len() < self.sound.len() * 3 / 4
        );
    }

    fn of_thread(&self, thread: u16) -> Vec<usize> {
        (0..self.files.len()).filter(|index| arg(&self.files[*index]).contains(&format!("arch{thread}_"))).collect()
    }

    /// A server whose capture `c` reads these logs.
    fn serve(&self) -> Server {
        let server = Server::start();
        let (dictionary, redo) = (arg(self.case.dir.join("dictionary.json")), arg(self.case.dir.join("redo")));
        server.cli(&["capture", "create", "c", "--dictionary", &dictionary, "--archive-dir", &redo]);
        server.cli(&["rule", "add", "c", "--schema", "app"]);
        server.cli(&["capture", "start", "c"]);
        server
    }

    fn assert_sound(&self) {
        assert!(self.case.mine(&[]).succeeded().stdout == self.sound);
    }

    fn edit(&self, index: usize, edit: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
        let original = fs::read(&self.files[index]).unwrap();
        let mut bytes = original.clone();
        edit(&mut bytes);
        fs::write(&self.files[index], bytes).unwrap();
        original
    }
}

/// Changes bytes of a 512-byte block and mends its checksum.
fn patch(bytes: &mut [u8], at: usize, with: &[u8]) {
    for (at, byte) in (at..).zip(with) {
        bytes[at / 512 * 512 + 14 + at % 2] ^= bytes[at] ^ byte;
        bytes[at] = *byte;
    }
}

#[test]
fn damage_stops_at_its_place_and_restoring_the_file_loses_nothing() {
    let logs = Logs::new(&[]);
    let name = arg(&logs.files[1]);
    type Edit = fn(&mut Vec<u8>);
    let damages: [(Edit, &[&str]); 8] = [
        (|bytes| bytes[40 * 512 + 100] ^= 4, &["block 40", "checksum", "Restore"]),
        (|bytes| bytes[512 + 180] ^= 1, &["block 1", "checksum", "Restore"]),
        (|bytes| bytes[29] ^= 1, &["block 0", "Restore"]),
        (|bytes| bytes.truncate(50 * 512 + 7), &["block 50", "truncated", "Restore"]),
        (|bytes| bytes.clear(), &["block 0", "truncated", "Restore"]),
        (|bytes| bytes[60 * 512..].fill(0), &["block 60", "never written", "Restore"]),
        (|bytes| bytes.copy_within(10 * 512..11 * 512, 30 * 512), &["block 30", "wrong number", "Restore"]),
        (|bytes| patch(bytes, 512 + 24, &[1, 2, 3, 4]), &["block 1", "DBID 67305985", "Move the file away"]),
    ];
    for (damage, words) in damages {
        let original = logs.edit(1, damage);
        logs.assert_stops(1, &[words, &[&name]].concat());
        fs::write(&logs.files[1], original).unwrap();
    }
    let original = logs.edit(1, |bytes| patch(bytes, 512 + 163, &[0x7F]));
    assert!(
        !logs.case.mine(&[]).failed_with("another incarnation").stdout.contains(logs.sound.lines().last().unwrap())
    );
    fs::remove_file(&logs.files[1]).unwrap();
    logs.assert_stops(1, &["thread 1, sequence 2 is missing", "RESTORE ARCHIVELOG"]);
    fs::write(&logs.files[1], original).unwrap();
    logs.assert_sound();
}

#[test]
fn a_last_log_that_cannot_be_read_is_not_taken_for_the_end() {
    let logs = Logs::new(&[]);
    let last = logs.files.len() - 1;
    for at in [1, 20, 28, 512, 512 + 8] {
        let original = logs.edit(last, |bytes| bytes[at] ^= 0x10);
        let outcome = logs.case.mine(&[]);
        assert!(!outcome.status.success() || outcome.stdout == logs.sound, "byte {at}");
        fs::write(&logs.files[last], original).unwrap();
    }
}

#[test]
fn logs_are_known_by_their_headers() {
    let logs = Logs::new(&[]);
    let redo = logs.case.dir.join("redo");
    let half = fs::read(&logs.files[2]).unwrap()[..20_000].to_vec();
    for (index, file) in logs.files.iter().enumerate() {
        let folder = redo.join(format!("2026_01_0{}", index % 3));
        fs::create_dir_all(&folder).unwrap();
        fs::copy(file, folder.join(format!("copy of log {}", 99 - index))).unwrap();
        if index % 2 == 0 {
            fs::remove_file(file).unwrap();
        }
    }
    fs::write(redo.join("half-copied.arc.part"), half).unwrap();
    fs::write(redo.join("README.txt"), "not a log").unwrap();
    std::os::unix::fs::symlink(&redo, redo.join("loop")).unwrap();
    logs.assert_sound();
}

#[test]
fn logs_that_start_late_are_refused_unless_partial() {
    let logs = Logs::new(&[]);
    fs::remove_file(&logs.files[0]).unwrap();
    assert_eq!(logs.case.mine(&[]).failed_with("that holds SCN").stdout, "");
    let partial = logs.case.mine(&["--partial"]).succeeded();
    assert!(partial.stderr.contains("began before the first log"), "{}", partial.stderr);
    assert!(partial.stdout.lines().count() > 300 && partial.stdout.lines().all(|line| logs.sound.contains(line)));
}

#[test]
fn a_thread_whose_logs_end_early_holds_the_others_back() {
    let logs = Logs::new(&["--threads", "2"]);
    fs::remove_file(logs.files.iter().rfind(|path| arg(path).contains("arch2_")).unwrap()).unwrap();
    let refused = logs.case.mine(&[]).failed_with("held back");
    assert!(logs.sound.starts_with(&refused.stdout) && !refused.stdout.is_empty());
    assert!(logs.case.mine(&["--partial"]).succeeded().stdout == refused.stdout);
}

#[test]
fn a_small_memory_budget_changes_nothing() {
    let dir = tempfile::tempdir().unwrap();
    let out = dir.path().join("case");
    let shapes =
        ["--shape", "savepoints", "--shape", "chained", "--shape", "basicfile-lobs", "--shape", "securefile-lobs"];
    simulate(
        &out,
        &[&["--rows", "200", "--rows-per-transaction", "50", "--open-transactions", "4"], &shapes[..]].concat(),
    );
    Case::open(&out).assert_mined(&["--memory", "64KiB"]);
}

fn wait_for_status(server: &Server, capture: &str, words: &str) {
    wait_until(words, || server.cli(&["capture", "show", capture, "--json"]).stdout.contains(words));
}

/// The changes and commits that a capture has queued once it has caught up.
fn queued(server: &Server, capture: &str) -> Vec<serde_json::Value> {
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
    let dir = tempfile::tempdir().unwrap();
    let out = dir.path().join("case");
    simulate(&out, &["--rows", "4000", "--log-size", "700KiB"]);
    let logs = Logs { case: Case::open(&out), _dir: dir, files: Vec::new(), sound: String::new() };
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

#[test]
fn nothing_past_the_branch_of_a_later_incarnation_is_delivered() {
    let logs = Logs::new(&[]);
    let lcrs: Vec<serde_json::Value> = logs.sound.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let branch = lcrs[lcrs.len() / 2]["commitScn"].as_str().unwrap();
    let mut later = fs::read(&logs.files[0]).unwrap();
    patch(&mut later, 512 + 163, &[0x7F]);
    patch(&mut later, 512 + 164, &branch.parse::<u64>().unwrap().to_le_bytes());
    fs::write(logs.case.dir.join("redo/later.arc"), later).unwrap();
    let delivered = logs.case.mine(&[]).failed_with("another incarnation").json_values();
    assert!(delivered == lcrs[..lcrs.iter().position(|lcr| lcr["commitScn"] == branch).unwrap()]);
}

#[test]
fn ddl_before_the_start_scn_still_sends_its_definition() {
    let dir = tempfile::tempdir().unwrap();
    simulate(dir.path(), &["--scenario", "changing-columns"]);
    let last = Case::open(dir.path()).changes.last().unwrap()["commit_scn"].to_string();
    let (server, dictionary, redo) =
        (Server::start(), arg(dir.path().join("dictionary.json")), arg(dir.path().join("redo")));
    server.cli(&["capture", "create", "c", "--dictionary", &dictionary, "--archive-dir", &redo, "--start-scn", &last]);
    server.cli(&["rule", "add", "c", "--table", "app.t"]);
    server.cli(&["capture", "start", "c"]);
    wait_for_status(&server, "c", "caughtUp");
    let lcrs = server.cli(&["subscribe", "c", "--subscriber", "s", "--idle-exit", "2s"]).json_values();
    let row = lcrs.iter().position(|lcr| lcr.get("row").is_some()).unwrap();
    let names = |columns: &serde_json::Value| {
        columns.as_array().unwrap().iter().map(|it| it["name"].clone()).collect::<Vec<_>>()
    };
    assert_eq!(names(&lcrs[row - 1]["table"]["columns"]), ["ID", "W"]);
    assert_eq!(names(&lcrs[row]["row"]["newValues"]), ["ID", "W"]);
}
