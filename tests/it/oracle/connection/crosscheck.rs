//! `tailrace crosscheck`, against a LogMiner that answers from the simulator's truth.

use serde_json::{Value, json};

use super::{Rig, scn, snapshot_scn};
use crate::{
    simulator::truth::Case,
    support::{Outcome, Server, arg, simulate},
};

impl Rig {
    /// Of all that the simulator has written.
    fn crosscheck(&self, flags: &[&str]) -> Outcome {
        let start = snapshot_scn(self.dir.path()).to_string();
        self.server.try_cli(&[&["crosscheck", "c", "--start-scn", &start], flags].concat())
    }

    fn truth(&self) -> Vec<Value> {
        Case::open(self.dir.path()).changes
    }
}

fn sum(report: &Value, list: &str, count: &str) -> u64 {
    report[list].as_array().unwrap().iter().map(|entry| scn(&entry[count])).sum()
}

#[test]
fn every_change_and_every_scalar_value_agrees() {
    let shapes = "scalar-types,chained,savepoints,parallel-dml,key-logging,index-organized,direct-path";
    let flags = format!("--rows 300 --release 23 --threads 2 --log-size 256KiB --cdb --shape {shapes}");
    let (rig, _) = Rig::caught_up(&flags, json!({}));
    let truth = rig.truth();
    for is_common_user in [false, true] {
        rig.oracle.set("common_user", is_common_user.into());
        let report = rig.crosscheck(&["--json"]).succeeded().json();
        for counts in report["changes"].as_array().unwrap() {
            let table = &counts["table"]["objectName"];
            let operation = counts["commandType"].as_str().unwrap().trim_start_matches("COMMAND_TYPE_");
            let wanted = truth.iter().filter(|change| change["table"] == *table && change["op"] == operation);
            // Those that set only a ROWID column are left out.
            if table != "SCALARS" || operation != "UPDATE" {
                assert_eq!(scn(&counts["agreed"]), wanted.count() as u64, "{counts}");
            }
        }
        assert!(sum(&report, "changes", "agreed") > 290);
        let unproven = report["values"].as_array().unwrap().iter().filter(|values| scn(&values["agreed"]) == 0);
        assert_eq!(
            unproven.map(|values| values["typeName"].as_str().unwrap()).collect::<Vec<_>>(),
            ["ROWID", "UROWID"]
        );
        assert_eq!(rig.count_statements("ADD_LOGFILE") > 0, is_common_user);
    }
}

#[test]
fn lobs_and_tables_with_ddl_are_left_out_and_said_to_be() {
    let (rig, _) = Rig::caught_up("--rows 300 --shape ddl,basicfile-lobs,inline-lobs", json!({}));
    let report = rig.crosscheck(&[]).succeeded().stdout;
    assert!(report.contains("not compared are tables that have had DDL"), "{report}");
    let counts = |start: &str| report.lines().find_map(|line| line.strip_prefix(start)).unwrap().split_whitespace();
    assert!(counts("CLOB ").take(2).eq(["0", "0"]), "{report}");
    assert!(counts("APP.BASIC_DOCUMENTS ").next().is_some());
}

#[test]
fn planted_differences_are_found_and_placed_without_their_values() {
    let (rig, _) = Rig::caught_up("--rows 300 --log-size 64KiB", json!({}));
    let truth = rig.truth();
    let line = |operation: &str| truth.iter().position(|change| change["op"] == operation).unwrap();
    let planted = json!([
        {"line": line("INSERT"), "set": {"CUSTOMER": {"text": "A Secret"}}},
        {"line": line("UPDATE"), "omit": true},
        {"line": line("DELETE"), "repeat": 1},
    ]);
    rig.oracle.set("mislead", planted);
    let report = rig.crosscheck(&[]).failed_with("differ in 3 row changes").stdout;
    for (operation, what, place) in [
        ("INSERT", "differs in new CUSTOMER (VARCHAR2)", "5.1 11.2"),
        ("UPDATE", "only Tailrace has it", "5.1 11.5"),
        ("DELETE", "only LogMiner has it", "opcodes unknown"),
    ] {
        let change = &truth[line(operation)];
        let xid = change["xid"].as_str().unwrap();
        let heading = format!("{operation} of APP.ORDERS in transaction {xid}: {what}\n  SCN {}, ", change["scn"]);
        let (_, rest) = report.split_once(&heading).unwrap_or_else(|| panic!("no {heading:?} in\n{report}"));
        assert!(rest.lines().next().unwrap().contains(place), "{report}");
    }
    let customer = truth[line("INSERT")]["new"]["CUSTOMER"]["text"].as_str().unwrap();
    assert!(!report.contains("A Secret") && !report.contains(customer));
    assert!(rig.crosscheck(&["--max-differences", "1"]).stdout.contains("Not listed: 2 more differences"));

    rig.oracle.set("mislead", json!([{"line": 0, "unsupported": true}]));
    assert!(rig.crosscheck(&[]).succeeded().stdout.contains("if LogMiner cannot describe one: APP.ORDERS"));
}

#[test]
fn a_range_has_the_whole_of_the_transactions_that_commit_in_it() {
    let (rig, _) = Rig::caught_up("--rows 600 --log-size 64KiB", json!({}));
    let commits: Vec<_> = rig.truth().iter().map(|change| scn(&change["commit_scn"])).collect();
    let check = |flags: &[&str]| rig.server.try_cli(&[&["crosscheck", "c", "--json"], flags].concat());
    let start = commits[400].to_string();
    for flags in [&["--start-scn", &start, "--end-scn", &commits[500].to_string()][..], &[]] {
        let report = check(flags).succeeded().json();
        let range = scn(&report["startScn"])..=scn(&report["endScn"]);
        assert!(*range.start() > commits[0]);
        assert_eq!(sum(&report, "changes", "agreed"), commits.iter().filter(|scn| range.contains(scn)).count() as u64);
    }
    let before = (commits[0] - 1).to_string();
    check(&["--start-scn", &before, "--end-scn", &before]).failed_with("no change to a captured table");
    check(&["--start-scn", &start, "--end-scn", &before]).failed_with("is after the last");
    check(&["--end-scn", "99999999"]).failed_with("the database is at SCN");
    check(&["--start-scn", "5"]).failed_with("before the oldest dictionary");
    rig.oracle.set("denied", json!(["v$logmnr_contents"]));
    check(&[]).failed_with("GRANT SELECT");
}

#[test]
fn a_source_without_a_connection_says_what_it_needs() {
    let server = Server::start();
    simulate(&server.dir().join("case"), &["--rows", "5"]);
    let redo = arg(server.dir().join("case/redo"));
    server.cli(&["capture", "create", "c", "--dictionary", "case/dictionary.json", "--archive-dir", &redo]);
    server.try_cli(&["crosscheck", "c"]).failed_with("--oracle");
}
