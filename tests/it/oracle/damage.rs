//! `mine` on logs that are damaged, missing, foreign or merely untidy.

use std::fs;

use super::logs::{Logs, patch};
use crate::{
    simulator::truth::Case,
    support::{arg, simulate},
};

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
