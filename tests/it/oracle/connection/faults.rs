//! Connections that drop, fall silent or are refused, and a driver that panics.

use serde_json::{Value, json};

use super::Rig;
use crate::support::wait_until;

const LIVE: &str = "--rate 100 --log-size 128KiB";

#[test]
fn dropped_connections_and_killed_sessions_lose_nothing() {
    for log_root in ["/u01/oradata", "+DATA"] {
        let mut rig = Rig::live(LIVE, json!({"log_root": log_root}));
        rig.start("c", &["--asm", &rig.oracle.asm_url(), "--asm-password-secret", "oracle"]);
        for round in 0..3 {
            let before = rig.show("c")["capturedScn"].take();
            wait_until("more commits", || rig.show("c")["capturedScn"] != before);
            rig.oracle.proxy.cut_open_connections();
            rig.oracle.set("fail", json!({"pattern": "BFILENAME|DISKGROUP", "code": 28, "times": round}));
        }
        rig.assert_delivers_all("c");
    }
}

#[test]
fn a_silent_connection_is_given_up_and_reading_goes_on() {
    let mut rig = Rig::live(LIVE, json!({}));
    let url = format!("{}?timeout=3", rig.oracle.url());
    rig.create("c", &url, &[]);
    rig.cli("capture start c");
    rig.wait_for_a_commit("c");
    rig.oracle.proxy.swallow_everything();
    rig.wait_for_state("c", "Oracle has not answered for 3 s");
    rig.try_create("other", &url, &[]).failed_with("has not answered for 3 s");
    rig.oracle.proxy.swallow_open_connections();
    rig.assert_delivers_all("c");
}

#[test]
fn a_capture_stops_without_waiting_for_a_silent_database() {
    let rig = Rig::live(LIVE, json!({}));
    rig.create("c", &format!("{}?timeout=3600", rig.oracle.url()), &[]);
    rig.cli("capture start c");
    rig.wait_for_a_commit("c");
    rig.oracle.proxy.swallow_everything();
    rig.cli("capture stop c");
    assert_eq!(rig.show("c")["status"], "CAPTURE_STATUS_DISABLED");
}

#[test]
fn a_wrong_password_aborts_the_capture_before_it_can_lock_the_account() {
    let mut rig = Rig::live(LIVE, json!({}));
    rig.start("c", &[]);
    rig.wait_for_a_commit("c");
    rig.oracle.set("password", json!("changed"));
    let logins = rig.count_statements("LOGIN");
    rig.oracle.proxy.cut_open_connections();
    let aborted = rig.wait_for_state("c", "aborted");
    assert_eq!(aborted["error"]["reason"], "ORACLE_LOGIN_FAILED", "{aborted}");
    assert!(rig.count_statements("LOGIN") - logins <= 2);

    rig.try_create("other", &rig.oracle.url(), &[]).failed_with("ORA-01017");
    assert!(!rig.cli("source list").stdout.contains("other"));
    assert!(!rig.server.log().contains("tiger"));

    rig.oracle.set_secret("changed");
    rig.cli("capture start c");
    rig.assert_delivers_all("c");
}

#[test]
fn many_sources_with_one_account_do_not_each_try_a_wrong_password() {
    let rig = Rig::finished("--rows 10", json!({}));
    let names = ["a", "b", "c", "d", "e"];
    for name in names {
        rig.start(name, &[&rig.path_map()]);
        rig.wait_for_a_commit(name);
    }
    rig.oracle.set("password", json!("changed"));
    let logins = rig.count_statements("LOGIN");
    rig.oracle.proxy.cut_open_connections();
    for name in names {
        assert_eq!(rig.wait_for_state(name, "aborted")["error"]["reason"], "ORACLE_LOGIN_FAILED");
    }
    assert!(rig.count_statements("LOGIN") - logins <= 2);
}

#[test]
fn a_panic_in_the_driver_aborts_one_capture_and_not_the_server() {
    let mut rig = Rig::finished("--rows 200", json!({}));
    rig.create("c", &rig.oracle.url(), &[]);
    rig.oracle.set("garble", json!("v\\$archived_log"));
    rig.cli("capture start c");
    let aborted = rig.wait_for_state("c", "aborted");
    assert_eq!(aborted["error"]["reason"], "ORACLE_DRIVER_FAILED", "{aborted}");

    rig.oracle.set("garble", Value::Null);
    rig.cli("capture start c");
    rig.assert_delivers_all("c");
}

#[test]
fn another_database_at_the_same_address_is_refused() {
    let rig = Rig::finished("--rows 10 --cdb", json!({}));
    rig.create("c", &rig.oracle.url(), &[]);
    for (settings, words) in [
        (json!({"DBID": "7"}), "it has DBID 7"),
        (json!({"CONTAINER_NAME": "PDB2"}), "it is container PDB2"),
        (json!({"DATABASE_ROLE": "PHYSICAL STANDBY"}), "it is a PHYSICAL STANDBY database"),
    ] {
        rig.oracle.set("settings", settings);
        rig.cli("capture start c");
        assert_eq!(rig.wait_for_state("c", words)["error"]["reason"], "WRONG_DATABASE");
    }
}
