//! Runs each guide in an empty directory. Only the ports differ from what a reader types.
//!
//! `migrate::guide` runs docs/migrating.md, and `admin::docs` the examples of docs/reference.md.

use std::{fs, path::Path};

use serde_json::Value;
use tempfile::TempDir;

use super::{assert_prints_what_is_shown, links::pages, script, texts};
use crate::{
    postgres::cluster::{Cluster, free_port},
    support::run,
};

/// Returns the directory that the commands ran in, and what they printed.
#[track_caller]
fn follow(page: &str, postgres: Option<&Cluster>) -> (TempDir, String) {
    let dir = TempDir::new().unwrap();
    let port = free_port();
    let mut page = page.replace(":7521", &format!(":{port}"));
    if let Some(cluster) = postgres {
        page = page.replace("@localhost/", &format!("@localhost:{}/", cluster.port()));
    }
    let psql = postgres.map(|cluster| cluster.program("psql"));
    let mut bash = script(&page, psql.as_slice());
    let address = format!("127.0.0.1:{port}");
    bash.current_dir(&dir).env("TAILRACE_LISTEN", &address).env("TAILRACE_ENDPOINT", &address);
    if let Some(cluster) = postgres {
        bash.env("PGHOST", "127.0.0.1").env("PGPORT", cluster.port().to_string());
    }
    let outcome = run(&mut bash).succeeded();
    assert_prints_what_is_shown(&outcome, &page);
    (dir, outcome.stdout)
}

fn rows(printed: &str) -> Vec<Value> {
    let lcrs = printed.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    lcrs.filter_map(|lcr| lcr.get("row").cloned()).collect()
}

fn read(dir: &TempDir, file: impl AsRef<Path>) -> String {
    fs::read_to_string(dir.path().join(file)).unwrap()
}

#[test]
fn the_readme_captures_simulated_changes() {
    // The commands before that heading build the program and run these tests.
    let (_, first_capture) = include_str!("../../../README.md").split_once("## A first capture").unwrap();
    let (_, printed) = follow(first_capture, None);
    assert_eq!(rows(&printed)[0]["objectName"], "ORDERS");
}

#[test]
fn the_oracle_guide_mines_changes_and_their_undo() {
    let (dir, _) = follow(include_str!("../../../docs/oracle.md"), None);
    assert_eq!(rows(&read(&dir, "changes.jsonl")).len(), 1000);
    assert!(read(&dir, "undo.sql").contains(r#"DELETE FROM "APP"."ORDERS""#));
}

#[test]
fn the_postgresql_guide_prints_the_row_and_leaves_no_slot() {
    let cluster = Cluster::start();
    // The guide's role has to show its password.
    cluster.write_file("pg_hba.conf", "host all postgres all trust\nhost all all all scram-sha-256\n");
    cluster.sql("SELECT pg_reload_conf()");
    let (_, printed) = follow(include_str!("../../../docs/postgresql.md"), Some(&cluster));
    assert_eq!(rows(&printed).len(), 1);
    assert_eq!(cluster.sql("SELECT count(*) FROM pg_replication_slots"), ["0"]);
}

#[test]
fn the_rules_guide_sends_rows_without_the_deleted_column() {
    let (_, printed) = follow(include_str!("../../../docs/rules.md"), None);
    let row = rows(&printed)[0].to_string();
    assert!(row.contains(r#""AMOUNT""#) && !row.contains(r#""CUSTOMER""#), "{row}");
}

#[test]
fn the_consuming_guide_fills_a_replica() {
    let cluster = Cluster::start();
    let (dir, printed) = follow(include_str!("../../../docs/consuming.md"), Some(&cluster));
    assert!(!rows(&printed).is_empty());
    let truth = read(&dir, "case/expected.jsonl");
    let remaining = truth.matches(r#""op":"INSERT""#).count() - truth.matches(r#""op":"DELETE""#).count();
    let replica = cluster.session_for("postgres", "replica");
    assert_eq!(replica.sql("SELECT count(*) FROM app.orders"), [remaining.to_string()]);
}

#[test]
fn the_operating_guide_serves_the_same_capture_without_and_with_tls() {
    let (_, printed) = follow(include_str!("../../../docs/operating.md"), None);
    let listed = printed.lines().last().unwrap();
    assert!(listed.contains("shop") && listed.to_lowercase().contains("enabled"), "{printed}");
}

#[test]
fn a_block_that_is_not_run_says_what_it_needs() {
    for (path, page) in pages() {
        for block in texts(&page, "bash") {
            assert!(block.starts_with("# Needs "), "{}:\n{block}", path.display());
        }
    }
}
