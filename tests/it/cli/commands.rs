//! The administrative commands.

use std::process::Stdio;

use serde_json::{Value, json};

use super::{ROWS, all_rows, create_orders, field, json, say, start_orders, words, workplace};
use crate::support::{Process, Server, run, simulate, tailrace, wait_until};

fn server() -> Server {
    Server::start_in(workplace(&[]), &[], &[])
}

#[test]
fn a_capture_goes_from_create_to_drop() {
    let server = server();
    start_orders(&server);
    let rows = all_rows(&server);
    assert_eq!(rows.len(), ROWS);
    let shown = say(&server, "capture show orders");
    assert_eq!(field(&shown, "Capture"), "orders (CP01)");
    assert_eq!(field(&shown, "Captured SCN"), rows[ROWS - 1]["commitScn"]);
    assert_eq!(field(&shown, "Queue held by"), "reader");
    assert!(field(&say(&server, "capture list"), "orders").contains("ENABLED"));

    let mut watch = Process::spawn(&mut server.command(&words("capture show orders --watch --json")));
    watch.wait_for_line("CAPTURE_STATUS_ENABLED");
    say(&server, "capture stop orders");
    watch.wait_for_line("CAPTURE_STATUS_DISABLED");
    let by_grpcurl = server.grpcurl("tailrace.v1.CaptureService/GetSource", r#"{"name":"orders"}"#).succeeded();
    assert_eq!(json(&server, "source show orders"), by_grpcurl.json());

    say(&server, "capture drop orders");
    start_orders(&server);
    let positions = |rows: &[Value]| rows.iter().map(|row| row["position"].clone()).collect::<Value>();
    assert_eq!(positions(&all_rows(&server)), positions(&rows));
    say(&server, "capture drop orders --with-source");
    say(&server, "capture drop orders --if-exists");
    server.try_cli(&words("capture drop orders")).failed_with("orders");
    assert_eq!((json(&server, "capture list"), json(&server, "source list")), (json!({}), json!({})));
}

#[test]
fn alter_changes_only_what_is_named() {
    let server = server();
    create_orders(&server);
    let alter = |flags: &str| json(&server, &format!("capture alter orders {flags}"))["capture"]["parameters"].clone();
    alter("--parallelism 5 --time-limit 2m --disable-on-limit --max-queue-bytes 2MiB --skipped-tables app.a");
    let expected = json!({
        "parallelism": 5, "timeLimit": "120s", "maximumScn": "4294967306", "maxQueueBytes": "2097152",
        "skippedTables": [{"objectOwner": "APP", "objectName": "A"}, {"objectOwner": "APP", "objectName": "b"}],
    });
    assert_eq!(alter("--disable-on-limit=false --maximum-scn 1/A --skipped-tables app.\"b\""), expected);
    let reset = alter("--reset skipped-tables,time_limit,maximum-scn");
    assert_eq!(reset, json!({"parallelism": 5, "maxQueueBytes": "2097152"}));
    assert_eq!(say(&server, "capture alter orders --parallelism 5"), "Capture orders is unchanged.\n");
    server.try_cli(&words("capture alter orders --reset speed")).failed_with("max-queue-bytes");
    assert_eq!(json(&server, "capture alter orders --replay")["capture"]["epoch"], "2");
}

#[test]
fn sources_are_shared_and_their_dictionaries_can_be_read() {
    let server = server();
    say(&server, "source create prod --dictionary db/dictionary.json --archive-dir ./db/redo");
    say(&server, "capture create one --source prod");
    say(&server, "rule add two --source prod --schema app");
    say(&server, "source alter prod --no-checksums");
    let shown = say(&server, "source show prod");
    assert_eq!((field(&shown, "Captures"), field(&shown, "Checksums")), ("one, two", "no"));
    assert_eq!(
        field(&shown, "Archive directory"),
        server.dir().canonicalize().unwrap().join("db/redo").to_str().unwrap()
    );

    assert_eq!(field(&say(&server, "dictionary versions prod"), field(&shown, "First SCN")), "snapshot");
    assert_eq!(field(&say(&server, "dictionary tables prod --schema app"), "APP.ORDERS"), "10       ORDER_ID");
    assert!(field(&say(&server, "dictionary tables prod --table App.Orders"), "CUSTOMER").starts_with("VARCHAR2("));
    assert_eq!(json(&server, "dictionary prune prod")["source"]["firstScn"], field(&shown, "First SCN"));
    server.try_cli(&words("dictionary load prod db/expected.jsonl")).failed_with("dictionary");
    server.try_cli(&words("source drop prod")).failed_with("one");
}

#[test]
fn rules_fold_their_names_and_shape_the_stream() {
    let server = server();
    create_orders(&server);
    let shape = "--keep-columns order_id,status --rename-column status=\"State\" --add-column site='eu' --rename-table dw.sales";
    say(&server, &format!("rule add orders --table app.orders --name sales --ddl {shape}"));
    server.cli(&[
        "rule",
        "add",
        "orders",
        "--global",
        "--negative",
        "--condition",
        ":user_name = 'NOBODY'",
        "--name",
        "loop",
    ]);
    assert!(server.cli(&words("rule add orders --table app.\"orders\" --name lower")).stderr.contains("ORDERS"));
    let rules = json(&server, "rule list orders");
    let listed = |key: &str| rules["rules"].as_array().unwrap().iter().map(|rule| rule[key].clone()).collect::<Value>();
    assert_eq!(listed("name"), json!(["sales", "sales-ddl", "loop", "lower"]));
    assert_eq!(listed("objectName"), json!(["ORDERS", "ORDERS", null, "orders"]));
    assert!(field(&say(&server, "rule list orders"), "sales").contains("rename STATUS to State; add SITE='eu'"));
    assert!(say(&server, "rule explain orders --table app.orders --change INSERT").starts_with("INSERT  depends"));
    assert_eq!(say(&server, "rule remove orders loop lower"), "Removed 2 rules.\n");
    assert!(say(&server, "rule explain orders --table app.other").starts_with("INSERT  discarded"));

    say(&server, "capture start orders");
    let rows = all_rows(&server);
    let row = &rows.iter().find(|lcr| lcr["row"]["commandType"] == "COMMAND_TYPE_INSERT").unwrap()["row"];
    let columns: Value = row["newValues"].as_array().unwrap().iter().map(|column| column["name"].clone()).collect();
    assert_eq!(
        json!([row["objectOwner"], row["objectName"], columns]),
        json!(["DW", "SALES", ["ORDER_ID", "State", "SITE"]])
    );
}

#[test]
fn prepare_gives_the_data_pump_command() {
    let server = server();
    create_orders(&server);
    say(&server, "rule add orders --table app.orders --skip-prepare");
    assert!(field(&say(&server, "prepare orders --list"), "APP.ORDERS").starts_with("NEEDED"));
    say(&server, "capture start orders");
    let prepared = say(&server, "prepare orders --table app.orders --wait 2m");
    let scn = json(&server, "prepare orders --list")["preparations"][0]["preparedScn"].as_str().unwrap().to_owned();
    assert!(
        prepared.contains("expdp") && prepared.to_lowercase().contains(&format!("flashback_scn={scn}")),
        "{prepared}"
    );
}

#[test]
fn check_fails_with_the_sql_that_the_apply_side_needs() {
    let server = Server::start();
    simulate(&server.dir().join("db"), &words("--rows 10 --shape key-logging"));
    start_orders(&server);
    assert!(say(&server, "check orders").contains("passed the check"));
    let failed =
        server.try_cli(&words("check orders --substitute-key app.orders=customer,product")).failed_with("1 error");
    assert!(failed.stdout.contains("ADD SUPPLEMENTAL LOG") && failed.stdout.contains("\"PRODUCT\""), "{failed:?}");
    let failed =
        server.try_cli(&words("check orders --handler-columns app.orders=amount --json")).failed_with("1 error");
    assert_eq!(failed.json()["findings"][0]["severity"], "SEVERITY_ERROR");
}

#[test]
fn subscribers_are_managed() {
    let server = server();
    start_orders(&server);
    let rows = all_rows(&server);
    let middle = rows[ROWS / 2]["commitScn"].as_str().unwrap();
    say(&server, "subscriber create orders late --instantiation-scn other=5");
    say(&server, &format!("subscriber alter orders late --instantiation-scn app.orders={middle}"));
    let shown = say(&server, "subscriber show orders late");
    assert!(
        shown.contains("OTHER.* as of SCN 5") && shown.contains(&format!("APP.ORDERS as of SCN {middle}")),
        "{shown}"
    );
    let later = rows.iter().rev().take_while(|row| row["commitScn"] != middle).count();
    wait_until("the later rows", || {
        say(&server, "subscribe orders --subscriber late --no-ack --idle-exit 200ms").matches("COMMAND_TYPE_").count()
            == later
    });
    let position = rows[0]["position"].as_str().unwrap();
    say(&server, &format!("subscriber acknowledge orders late {position}"));
    assert_eq!(field(&say(&server, "subscriber show orders late"), "Position"), position);
    say(&server, "subscriber drop orders late");
    assert_eq!(
        say(&server, "subscriber list orders").lines().skip(1).map(|line| &line[..6]).collect::<Vec<_>>(),
        ["reader"]
    );
}

#[test]
fn restricted_mode_is_switched() {
    let server = server();
    create_orders(&server);
    say(&server, "server restrict");
    assert_eq!(field(&say(&server, "server show"), "Restricted"), "yes");
    server.try_cli(&words("capture start orders")).failed_with("restricted");
    say(&server, "server unrestrict");
    say(&server, "capture start orders");
}

#[test]
fn mistakes_get_a_cause_and_a_remedy() {
    let mut server = server();
    create_orders(&server);
    for (line, message) in [
        ("capture create x", "--source"),
        ("capture create x --dictionary db/dictionary.json", "--archive-dir"),
        ("capture create x --dictionary missing.json --archive-dir db/redo", "missing.json"),
        ("capture create x --dictionary db --archive-dir db/redo", "cannot read the dictionary db"),
        ("capture create x --postgres postgres://u@127.0.0.1/d --archive-dir db", "both Oracle and PostgreSQL"),
        ("rule add orders", "--global"),
        ("rule add orders --table orders", "OWNER.TABLE"),
        ("rule add orders --global --rename-column a", "OLD=NEW"),
        ("capture alter orders --time-limit soon", "such as 500ms"),
        ("capture list --token-file missing", "cannot read missing"),
    ] {
        assert_eq!(server.try_cli(&words(line)).failed_with(message).stdout, "");
    }
    server.kill();
    server.try_cli(&words("capture list")).failed_with(server.address()).failed_with("tailrace serve");
}

#[test]
fn a_closed_pipe_ends_a_command_quietly() {
    let server = server();
    create_orders(&server);
    for line in ["capture show orders --watch", "capture list --json", "completions bash"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let output = server.command(&words(line)).stdout(writer).stderr(Stdio::piped()).output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{line}: {output:?}");
    }
}

#[test]
fn completions_complete() {
    for shell in ["zsh", "fish"] {
        assert!(run(tailrace().args(["completions", shell])).succeeded().stdout.contains("archive-dir"));
    }
    let script = r#"source <("$0" completions bash); COMP_WORDS=(tailrace capture cr); COMP_CWORD=2
        _tailrace tailrace cr capture; echo "${COMPREPLY[@]}""#;
    let completed = run(std::process::Command::new("bash").args(["-c", script]).arg(tailrace().get_program()));
    assert_eq!(completed.succeeded().stdout, "create\n");
}

#[test]
fn the_program_holds_the_scripts_for_oracle() {
    for name in ["grants", "snapshot"] {
        let file = std::fs::read_to_string(format!("{}/scripts/oracle/{name}.sql", env!("CARGO_MANIFEST_DIR")));
        assert_eq!(run(tailrace().args(["oracle-script", name])).succeeded().stdout, file.unwrap());
    }
}
