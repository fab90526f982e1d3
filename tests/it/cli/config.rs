//! The config file, and what it declares.

use std::fs;

use tempfile::TempDir;

use super::{ROWS, all_rows, json, say, words, workplace};
use crate::{
    postgres::cluster::Cluster,
    support::{Server, run, tailrace, wait_until},
};

const ORDERS: &str = r#"
[sources.prod]
dictionary = "db/dictionary.json"
archive_dir = "db/redo"

[captures.orders]
source = "prod"
parameters = { parallelism = 3, max_queue_bytes = "1GiB" }

[[captures.orders.rules]]
table = "app.orders"
ddl = true
delete_column = ["note"]
"#;

fn declared(config: &str) -> Server {
    Server::start_in(workplace(&[("tailrace.toml", config)]), &words("--config tailrace.toml"), &[])
}

fn redeclare(server: &mut Server, config: &str) {
    fs::write(server.dir().join("tailrace.toml"), config).unwrap();
    server.restart();
}

fn ruled_tables(server: &Server) -> Vec<String> {
    let rules = json(server, "rule list orders");
    let mut tables: Vec<_> =
        rules["rules"].as_array().unwrap().iter().map(|rule| rule["objectName"].as_str().unwrap().to_owned()).collect();
    tables.sort();
    tables
}

#[test]
fn flags_beat_variables_which_beat_the_file() {
    let dir = TempDir::new().unwrap();
    fs::create_dir(dir.path().join("etc")).unwrap();
    let config = "\u{feff}memory = '64MiB'\r\nmax_captures = 3\r\nrestricted = true\r\nspill_dir = 'scratch'\r\n";
    fs::write(dir.path().join("etc/tailrace.toml"), config).unwrap();
    let variables = [
        ("TAILRACE_CONFIG", "etc/tailrace.toml"),
        ("TAILRACE_MEMORY", "32MiB"),
        ("TAILRACE_MAX_CAPTURES", "5"),
        ("TAILRACE_RESTRICTED", "no"),
    ];
    let server = Server::start_in(dir, &words("--memory 128MiB"), &variables);
    let info = &json(&server, "server show")["server"];
    assert_eq!((&info["memoryBytes"], &info["maxCaptures"]), (&(128 << 20).to_string().into(), &5.into()));
    assert!(info["restricted"].is_null() && info["spillDir"].as_str().unwrap().contains("/etc/scratch"), "{info}");
}

#[test]
fn a_declared_capture_runs_with_no_call_and_applying_it_again_changes_nothing() {
    let mut server = declared(ORDERS);
    let rows = all_rows(&server);
    assert!(rows.len() == ROWS && !rows.iter().any(|row| row.to_string().contains("\"NOTE\"")));
    say(&server, "capture stop orders");
    let state = |server: &Server| {
        let capture = &json(server, "capture show orders")["capture"];
        let settings = ["etag", "status", "statusTime", "epoch", "parameters"].map(|key| capture[key].clone());
        (settings, json(server, "source show prod"), json(server, "rule list orders"))
    };
    let before = state(&server);
    assert_eq!(before.0[4]["parallelism"], 3);
    fs::remove_file(server.dir().join("db/dictionary.json")).unwrap();
    server.restart();
    assert_eq!(state(&server), before);
    assert!(!server.log().contains("config file"), "{}", server.log());
}

#[test]
fn an_edit_replaces_the_files_own_rules_and_leaves_the_operators() {
    let mut server = declared(ORDERS);
    say(&server, "rule add orders --table app.by_hand");
    say(&server, "capture alter orders --skip-unsupported");
    redeclare(
        &mut server,
        &ORDERS.replace("app.orders", "app.invoices").replace("= 3", "= 2").replace("ddl = true", ""),
    );
    assert_eq!(ruled_tables(&server), ["BY_HAND", "INVOICES"]);
    let parameters = &json(&server, "capture show orders")["capture"]["parameters"];
    assert_eq!((&parameters["parallelism"], &parameters["skipUnsupported"]), (&2.into(), &true.into()));
    redeclare(&mut server, "");
    assert_eq!(ruled_tables(&server), ["BY_HAND", "INVOICES"]);
}

#[test]
fn a_file_gives_its_rules_the_same_order_whatever_it_said_before() {
    let rule =
        |column: &str| format!("[[captures.orders.rules]]\ntable = 'app.orders'\ndelete_column = ['{column}']\n");
    let file = |columns: [&str; 2]| ORDERS.split("[[").next().unwrap().to_owned() + &columns.map(rule).concat();
    let listed = |server: &Server| json(server, "rule list orders")["rules"].as_array().unwrap().clone();
    let mut server = declared(&file(["note", "amount"]));
    say(&server, "rule add orders --table app.orders --name by_hand");
    for columns in [["quantity", "amount"], ["amount", "quantity"]] {
        redeclare(&mut server, &file(columns));
        let rules = listed(&server);
        assert_eq!(rules[..2], listed(&declared(&file(columns))));
        assert_eq!(rules[2]["name"], "by_hand");
    }
}

#[test]
fn an_aborted_capture_stays_aborted() {
    let dir = workplace(&[("tailrace.toml", ORDERS)]);
    let log = fs::read_dir(dir.path().join("db/redo")).unwrap().next().unwrap().unwrap().path();
    let intact = fs::read(&log).unwrap();
    let mut damaged = intact.clone();
    damaged[intact.len() / 2] ^= 1;
    fs::write(&log, damaged).unwrap();
    let mut server = Server::start_in(dir, &words("--config tailrace.toml"), &[]);
    let is_aborted =
        |server: &Server| json(server, "capture show orders")["capture"]["status"] == "CAPTURE_STATUS_ABORTED";
    wait_until("the abort", || is_aborted(&server));
    assert!(!super::field(&say(&server, "capture show orders"), "Remedy").is_empty());
    fs::write(&log, intact).unwrap();
    server.restart();
    assert!(is_aborted(&server));
}

#[test]
fn a_restricted_server_starts_a_declared_capture_when_that_is_lifted() {
    let server = declared(&format!("restricted = true\n{ORDERS}"));
    assert!(!say(&server, "capture list").contains("capturing"));
    say(&server, "server unrestrict");
    wait_until("the capture", || say(&server, "capture list").contains("ENABLED"));
    assert_eq!(all_rows(&server).len(), ROWS);
}

#[test]
fn mistakes_in_the_file_stop_the_server_and_are_placed() {
    let dir = workplace(&[]);
    for (config, message) in [
        (
            ORDERS.replace("archive_dir", "archive_dirs"),
            "line 4: unknown key `archive_dirs`. Perhaps you meant `archive_dir`",
        ),
        (ORDERS.replace("1GiB", "lots"), "line 8: write a size"),
        (ORDERS.replace("app.orders", "orders"), "capture \"orders\" of the config file: rule 1:"),
        (ORDERS.replace("db/dictionary", "db/missing"), "source \"prod\" of the config file: cannot read"),
        (ORDERS.replace("source = \"prod\"", "source = \"test\""), "capture \"orders\" of the config file"),
        (ORDERS.replace("ddl = true", "subset = 'amount >'"), "capture \"orders\" of the config file"),
        ("credentials.a = { role = 'subscriber', token_env = 'X' }".to_owned(), "both `capture` and `subscriber`"),
        ("secrets.a = { host = 'db', env = 'UNSET_VARIABLE' }".to_owned(), "UNSET_VARIABLE is not set"),
    ] {
        fs::write(dir.path().join("tailrace.toml"), config).unwrap();
        let serve = words("serve --data data --listen 127.0.0.1:0 --config tailrace.toml");
        assert_eq!(run(tailrace().args(serve).current_dir(&dir)).failed_with(message).stdout, "");
    }
}

#[test]
fn a_database_that_is_not_up_yet_is_waited_for() {
    let mut cluster = Cluster::start();
    cluster.sql("CREATE TABLE items (id int PRIMARY KEY)");
    cluster.stop();
    let config =
        format!("sources.shop.postgres = '{}'\ncaptures.shop.rules = [{{ table = 'Public.Items' }}]", cluster.url());
    let server = declared(&config);
    assert!(server.log().contains("trying again later"));
    cluster.restart();
    wait_until("the capture", || say(&server, "capture list").contains("ENABLED"));
    cluster.sql("INSERT INTO items VALUES (7)");
    wait_until("the row", || {
        say(&server, "subscribe shop --subscriber s --no-ack --idle-exit 200ms")
            .contains(r#"{"name":"id","number":"7"}"#)
    });
}
