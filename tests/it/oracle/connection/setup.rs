//! Creating a source over a connection, and checking it.

use std::fs;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Rig, scn};
use crate::{
    simulator::truth::{Case, fold},
    support::{arg, simulate, wait_until},
};

#[test]
fn a_capture_starts_at_the_current_scn_and_snapshots_are_taken_again() {
    let rig = Rig::finished("--rows 300", json!({}));
    let changes = Case::open(rig.dir.path()).changes;
    let middle = scn(&changes[150]["commit_scn"]) + 1;
    rig.oracle.set("scn", json!(middle));
    rig.start("c", &[]);
    assert_eq!(scn(&rig.show("c")["startScn"]), middle);
    let last = scn(&changes[299]["commit_scn"]);
    wait_until("the last commit", || scn(&rig.show("c")["capturedScn"]) == last);
    let delivered = fold(&rig.cli("subscribe c --subscriber s --idle-exit 1s").json_values()).unwrap();
    let later = changes.iter().filter(|change| scn(&change["commit_scn"]) >= middle);
    assert!(delivered.iter().map(|change| &change["rowid"]).eq(later.map(|change| &change["rowid"])));

    rig.oracle.set("scn", json!(middle + 10));
    rig.cli("capture create second --source c");
    assert_eq!(scn(&rig.show("second")["startScn"]), middle + 10);
    rig.cli("dictionary load c");
    rig.cli("capture drop c");
    rig.cli("capture drop second");
    rig.oracle.set("scn", json!(middle + 20));
    rig.create("c", &rig.oracle.url(), &[]);
    let versions = rig.cli("dictionary versions c --json").json();
    let scns: Vec<_> = versions["versions"].as_array().unwrap().iter().map(|version| scn(&version["scn"])).collect();
    assert_eq!(scns, [middle, middle + 10, middle + 20]);
}

#[test]
fn what_is_missing_or_not_allowed_is_named_and_leaves_nothing_behind() {
    let mut rig = Rig::finished("--rows 10", json!({"denied": ["sys.col$"]}));
    let url = rig.oracle.url();
    rig.try_create("c", &url, &[]).failed_with("GRANT SELECT, FLASHBACK ON sys.col$ TO tailrace;");
    rig.oracle.set("denied", json!(["v$archived_log"]));
    let logins = rig.count_statements("LOGIN");
    let refused = rig.try_create("c", &url.replace('@', "/hunter2@"), &[]).failed_with("holds a password");
    assert!(!refused.stderr.contains("hunter2") && !rig.server.log().contains("hunter2"));
    rig.server.try_cli(&["capture", "create", "c", "--oracle", &url]).failed_with("no password secret");
    rig.try_create("c", &url, &["--path-map", "/u01"]).failed_with("not a path mapping");
    rig.try_create("c", &url, &["--log-readers", "33"]).failed_with("at most 32");
    rig.try_create("c", &url, &["--asm", &url, "--asm-password-secret", "none"]).failed_with("no secret of that name");
    rig.server.restart_with(&["--config", "tailrace.toml", "--allow-host", "localhost"]);
    rig.try_create("c", &url, &[]).failed_with("not an allowed host");
    rig.server.restart_with(&["--config", "tailrace.toml", "--log-root", &arg(rig.dir.path().join("redo"))]);
    rig.try_create("c", &url, &[&rig.path_map()]).failed_with("not under a log root");
    assert_eq!(rig.count_statements("LOGIN"), logins);
    assert!(rig.cli("source list --json").json()["sources"].as_array().is_none_or(Vec::is_empty));

    rig.start("c", &[]);
    let aborted = rig.wait_for_state("c", "aborted");
    assert!(aborted["error"]["remedy"].as_str().unwrap().contains("GRANT SELECT ON sys.v_$archived_log TO tailrace;"));
    rig.server.try_cli(&["source", "alter", "c", "--password-secret", "none"]).failed_with("no secret of that name");
}

#[test]
fn tls_trusts_the_wallet_and_checks_the_name() {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.distinguished_name.push(rcgen::DnType::CommonName, "authority");
    let authority = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
    let key = KeyPair::generate().unwrap();
    let certificate = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap().signed_by(&key, &authority).unwrap();
    let wallet = TempDir::new().unwrap();
    fs::write(wallet.path().join("ewallet.pem"), authority.pem()).unwrap();

    let dir = TempDir::new().unwrap();
    simulate(dir.path(), &["--rows", "200"]);
    let mut rig = Rig::serve(dir, None, json!({}), Some(&(certificate.pem() + &key.serialize_pem())));
    let untrusting = rig.oracle.url().replace("//", "tcps://");
    let url = format!("{untrusting}?wallet_location={}", arg(wallet.path()));
    rig.try_create("c", &untrusting, &[]).failed_with("UnknownIssuer");
    rig.try_create("c", &url.replace("127.0.0.1", "localhost"), &[]).failed_with("not valid for name");
    assert_eq!(rig.count_statements("LOGIN"), 0);
    rig.create("c", &url, &[]);
    rig.cli("capture start c");
    rig.assert_delivers_all("c");
}

#[test]
fn check_asks_the_database_as_it_is_now() {
    let rig = Rig::finished("--rows 10", json!({}));
    rig.create("c", &rig.oracle.url(), &[]);
    let findings = || {
        let checked = rig.server.try_cli(&["check", "c", "--json"]).json();
        let describe = |finding: &Value| format!("{} {}", finding["reason"].as_str().unwrap(), finding["message"]);
        checked["findings"].as_array().into_iter().flatten().map(describe).collect::<Vec<_>>()
    };
    let assert_new = |before: &[String], expected: &[&str]| {
        let mut found = findings();
        found.retain(|finding| !before.contains(finding));
        found.sort();
        let is_expected = found.len() == expected.len() && found.iter().zip(expected).all(|(a, b)| a.starts_with(b));
        assert!(is_expected, "{found:#?}");
    };
    let healthy = findings();

    let off = "NO,NO,NO,NO,NO";
    let settings = json!({"LOG_MODE": "NOARCHIVELOG", "FORCE_LOGGING": "NO", "SUPPLEMENTAL_LOGGING": off, "UNDO_RETENTION": "900"});
    rig.oracle.set("settings", settings);
    assert_new(&healthy, &["NO_ARCHIVELOG", "NO_FORCE_LOGGING", "NO_SUPPLEMENTAL_LOGGING", "SHORT_UNDO_RETENTION"]);

    rig.oracle.set("settings", Value::Null);
    let views = json!({
        "dba_tables": [["APP", "ORDERS", null, null], ["OTHER", "T", "SECRET", "ENABLED"]],
        "dba_tab_partitions": [["APP", "ORDERS", "SECRET", "ENABLED"]],
        "dba_tablespaces": [["SECRET", "YES"], ["USERS", "NO"]],
        "dba_encrypted_columns": [["APP", "ORDERS", "CARD"]],
    });
    rig.oracle.set("views", views);
    let compressed = "COMPRESSED_TABLE \"APP.ORDERS is compressed";
    assert_new(&healthy, &[compressed, "ENCRYPTED_REDO \"APP.ORDERS is encrypted (column CARD, tablespace SECRET)"]);

    rig.oracle.set("denied", json!(["dba_encrypted_columns"]));
    assert_new(&healthy, &[compressed, "ORACLE_PRIVILEGE_MISSING \"encryption was not checked"]);
}
