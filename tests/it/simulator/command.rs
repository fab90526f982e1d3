//! `tailrace simulate` itself.

use std::{collections::BTreeMap, fs, path::Path};

use super::{Simulated, truth::Case};
use crate::support::{Process, run, simulate, tailrace, wait_until};

fn files(dir: &Path) -> BTreeMap<String, Vec<u8>> {
    let entries = [dir.to_owned(), dir.join("redo")].into_iter().flat_map(|dir| fs::read_dir(dir).unwrap());
    let files = entries.map(Result::unwrap).filter(|entry| entry.path().is_file());
    files.map(|entry| (entry.file_name().into_string().unwrap(), fs::read(entry.path()).unwrap())).collect()
}

#[test]
fn the_seed_alone_decides_the_files() {
    let [first, again, other] =
        [7, 7, 8].map(|seed| files(&Simulated::new(&format!("--rows 200 --workload mixed --seed {seed}")).dir));
    assert!(first == again);
    assert!(first["expected.jsonl"] != other["expected.jsonl"]);
}

#[test]
fn leaving_out_the_truth_changes_no_redo() {
    let (mut with, without) = (files(&Simulated::new("--rows 200 --workload mixed").dir), tempfile::tempdir().unwrap());
    simulate(without.path(), &["--rows", "200", "--workload", "mixed", "--no-truth"]);
    with.retain(|name, _| !name.starts_with("expected") && name != "current-scn");
    assert!(with == files(without.path()));
}

#[test]
fn the_default_workload_has_its_stated_mix() {
    let case = Simulated::new("--rows 4000");
    assert_eq!(case.changes.len(), 4000);
    for (operation, percent) in [("INSERT", 50), ("UPDATE", 35), ("DELETE", 15)] {
        let count = case.changes.iter().filter(|change| change["op"] == operation).count();
        assert!((count / 40).abs_diff(percent) <= 4, "{count} of {operation}");
    }
    let transactions = case.changes.chunk_by(|one, next| one["xid"] == next["xid"]).count();
    assert!((350..450).contains(&transactions), "{transactions} transactions");
}

#[test]
fn it_refuses_bad_settings_and_overwrites_nothing() {
    let dir = tempfile::tempdir().unwrap();
    let attempt = |flags: &[&str]| run(tailrace().arg("simulate").arg("--out").arg(dir.path()).args(flags));
    attempt(&["--block-size", "2048"]).failed_with("512, 1024 or 4096");
    attempt(&["--log-size", "1KiB"]).failed_with("--log-size");
    attempt(&["--cdb", "--release", "11.2"]).failed_with("no containers");
    fs::write(dir.path().join("dictionary.json"), "mine").unwrap();
    attempt(&[]).failed_with("is not empty");
    assert_eq!(fs::read(dir.path().join("dictionary.json")).unwrap(), b"mine");
}

#[test]
fn a_live_run_reuses_its_online_logs_and_ends_cleanly_on_a_signal() {
    let dir = tempfile::tempdir().unwrap();
    let mut command = tailrace();
    let mut simulator =
        Process::spawn(command.args(["simulate", "--rate", "2000", "--log-size", "64KiB", "--out"]).arg(dir.path()));
    wait_until("five archived logs", || fs::read_dir(dir.path().join("redo")).is_ok_and(|logs| logs.count() >= 5));
    simulator.terminate().succeeded();

    // The current log has a new header over the blocks of its earlier use.
    let current = fs::read_dir(dir.path().join("redo")).unwrap().count() as u32 + 1;
    let online = fs::read(dir.path().join(format!("online/redo1_{}.log", (current - 1) % 3 + 1))).unwrap();
    let sequence = |block: usize| u32::from_le_bytes(online[block * 512 + 8..][..4].try_into().unwrap());
    assert_eq!((sequence(1), sequence(2)), (current, current - 3));
    assert!(!Case::open(dir.path()).assert_mined(&[]).is_empty());
}
