//! Finding the logs, and the ways of reading them.

use std::fs;

use serde_json::{Value, json};

use super::{Rig, scn};
use crate::{
    simulator::truth::{Case, SNAPSHOT},
    support::{arg, wait_for},
};

#[test]
fn files_bfiles_and_asm_give_the_lcrs_of_a_source_without_a_connection() {
    let databases = [
        ("--workload ddl --ddl-every 20 --rows 1500 --log-size 256KiB --threads 2 --cdb", 23),
        ("--workload lobs --rows 60 --log-size 1MiB --block-size 4096 --byte-order big", 19),
    ];
    for (flags, release) in databases {
        let mut rig = Rig::finished(flags, json!({"release": release}));
        let dictionary = arg(rig.dir.path().join(SNAPSHOT));
        let archives = arg(rig.dir.path().join("redo"));
        rig.cli(&format!("capture create alone --dictionary {dictionary} --archive-dir {archives}"));
        rig.cli("rule add alone --schema APP --ddl");
        rig.cli("capture start alone");
        let expected = rig.assert_delivers_all("alone");

        let asm = ["--asm", &rig.oracle.asm_url(), "--asm-password-secret", "oracle"].map(arg).to_vec();
        let ways = [
            ("directory", "/u01/oradata".to_owned(), vec![arg("--archive-dir"), archives], None),
            ("mapped", "/u01/oradata".to_owned(), vec![rig.path_map()], None),
            ("local", arg(rig.dir.path()), vec![], None),
            ("bfile", "/u01/oradata".to_owned(), vec![], Some("BFILENAME")),
            ("asm", "+FRA/SIM".to_owned(), asm, Some("DBMS_DISKGROUP.READ")),
        ];
        for (name, log_root, flags, call) in ways {
            let count_calls = |rig: &Rig| ["BFILENAME", "DBMS_DISKGROUP.READ"].map(|it| (it, rig.count_statements(it)));
            let before = count_calls(&rig);
            rig.oracle.set("log_root", json!(log_root));
            rig.start(name, &flags.iter().map(String::as_str).collect::<Vec<_>>());
            assert!(rig.assert_delivers_all(name) == expected, "the LCRs of {name} differ");
            rig.cli(&format!("capture stop {name}"));
            let made = count_calls(&rig).into_iter().filter(|calls| !before.contains(calls)).map(|(call, _)| call);
            assert_eq!(Vec::from_iter(made), Vec::from_iter(call), "{name}");
        }
        let reads = ["SELECT ", "DECLARE ", "BEGIN DBMS_DISKGROUP.CLOSE", "LOGIN "];
        let writes = |statement: &String| !reads.iter().any(|start| statement.starts_with(start));
        assert_eq!(rig.oracle.statements().into_iter().find(writes), None);
    }
}

#[test]
fn a_source_of_files_is_given_a_connection_and_goes_on_with_the_logs_that_it_lists() {
    let mut rig = Rig::finished("--rows 600 --log-size 64KiB", json!({}));
    let copied = rig.server.dir().join("copied");
    fs::create_dir(&copied).unwrap();
    let mut logs = fs::read_dir(rig.dir.path().join("redo")).unwrap().map(Result::unwrap);
    let first = logs.find(|log| arg(log.file_name()).starts_with("arch1_1_")).unwrap();
    fs::copy(first.path(), copied.join(first.file_name())).unwrap();
    let dictionary = arg(rig.dir.path().join(SNAPSHOT));
    rig.cli(&format!("capture create c --dictionary {dictionary} --archive-dir {}", arg(&copied)));
    rig.cli("rule add c --schema APP --ddl");
    rig.cli("capture start c");
    rig.wait_for_a_commit("c");

    rig.server.try_cli(&["source", "alter", "c", "--find-logs"]).failed_with("needs a url");
    rig.cli(&format!("source alter c --oracle {} --password-secret oracle --find-logs", rig.oracle.url()));
    rig.assert_delivers_all("c");
}

#[test]
fn online_logs_are_followed_over_the_connection_across_switches_and_a_crash() {
    for log_root in ["/u01/oradata", "+DATA"] {
        let mut rig = Rig::live("--rate 100 --log-size 128KiB", json!({"log_root": log_root}));
        rig.start("c", &["--asm", &rig.oracle.asm_url(), "--asm-password-secret", "oracle"]);
        let reads_online_after = |rig: &Rig, sequence: u64| {
            wait_for("a later online log to be read", || {
                let thread = rig.show("c")["progress"]["threads"][0].clone();
                thread["sequence"].as_u64().filter(|now| thread["online"] == true && *now > sequence)
            })
        };
        let sequence = reads_online_after(&rig, 1);
        rig.server.restart();
        reads_online_after(&rig, sequence);
        rig.assert_delivers_all("c");
    }
}

#[test]
fn a_log_that_is_not_archived_yet_is_told_from_one_that_was_deleted_or_is_misplaced() {
    let mut rig = Rig::finished("--rows 1000 --log-size 128KiB", json!({"unarchived": [2], "deleted": [3]}));
    let home = Case::open(rig.dir.path()).log(1, 4);
    let mount = rig.dir.path().join("mount");
    fs::create_dir(&mount).unwrap();
    for log in fs::read_dir(rig.dir.path().join("redo")).unwrap().map(Result::unwrap).filter(|log| log.path() != home) {
        fs::hard_link(log.path(), mount.join(log.file_name())).unwrap();
    }
    rig.start("c", &["--path-map", &format!("/u01/oradata/redo={}", arg(&mount))]);

    rig.wait_for_state("c", "sequence 2 has not been archived yet");
    rig.oracle.set("unarchived", Value::Null);
    rig.wait_for_state("c", "sequence 3 has been deleted. In RMAN, run: RESTORE ARCHIVELOG SEQUENCE 3 THREAD 1");
    rig.oracle.set("deleted", Value::Null);
    rig.wait_for_state("c", "sequence 4 was archived as /u01/oradata/redo/arch1_4_");
    fs::hard_link(&home, mount.join(home.file_name().unwrap())).unwrap();
    rig.assert_delivers_all("c");
}

#[test]
fn a_thread_that_was_enabled_after_the_snapshot_is_waited_for() {
    let mut rig = Rig::finished("--rows 100 --threads 2", json!({"disabled_thread": 2, "unarchived_thread": 2}));
    rig.create("c", &rig.oracle.url(), &[]);
    rig.oracle.set("disabled_thread", Value::Null);
    rig.cli("capture start c");
    assert_eq!(scn(&rig.wait_for_state("c", "thread 2")["capturedScn"]), 0);
    rig.oracle.set("unarchived_thread", Value::Null);
    rig.assert_delivers_all("c");
}

#[test]
fn a_log_that_cannot_be_reached_says_how_to_reach_it() {
    let mut rig = Rig::finished("--rows 50", json!({"log_root": "+FRA", "no_directories": true}));
    rig.start("c", &[]);
    rig.wait_for_state("c", "is in ASM. Give the source --asm");
    rig.cli("capture stop c");

    rig.oracle.set("log_root", json!("/u01/it's"));
    let check = rig.server.try_cli(&["check", "c"]).failed_with("error").stdout;
    assert!(check.contains("AS '/u01/it''s/redo'; GRANT READ ON DIRECTORY tailrace_"), "{check}");
    rig.cli("capture start c");
    rig.wait_for_state("c", "no directory object leads to it");
    rig.oracle.set("no_directories", Value::Null);
    rig.assert_delivers_all("c");
}

#[test]
fn the_lag_is_measured_against_the_current_scn() {
    let mut rig = Rig::finished("--rows 500 --log-size 128KiB", json!({}));
    let last = fs::read_dir(rig.dir.path().join("redo")).unwrap().count();
    rig.oracle.set("unarchived", json!([last]));
    rig.start("c", &["--archives-only"]);
    rig.wait_for_state("c", &format!("sequence {last} to be archived"));
    rig.oracle.set("unarchived", Value::Null);
    rig.assert_delivers_all("c");
    let idle = rig.wait_for_state("c", &format!("the log of thread 1, sequence {}", last + 1));
    assert_eq!(idle["lagSeconds"].as_f64(), Some(0.0), "{idle}");

    // The database goes on in a log that is not archived.
    let later = scn(&idle["progress"]["scannedScn"]) + 1000;
    rig.oracle.set("scn", json!(later));
    let behind = wait_for("a lag", || Some(rig.show("c")).filter(|capture| capture["lagSeconds"].as_f64() > Some(1.0)));
    assert_eq!(scn(&behind["progress"]["currentScn"]), later);
}
