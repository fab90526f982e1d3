//! Row changes and their values.

use serde_json::{Value, json};

use super::{
    cluster::Cluster,
    rig::{PUBLIC, Rig, TABLE_T, lines, text},
};
use crate::support::run;

#[test]
fn each_image_has_what_was_logged_and_no_more() {
    let rig = Rig::new(&[TABLE_T, "CREATE TABLE other (a int)"], &["--table", "public.t"]);
    let changes = rig.changes_from(&[
        "INSERT INTO t VALUES (1, 'a'); INSERT INTO other VALUES (1)",
        "UPDATE t SET v = NULL",
        "UPDATE t SET id = 2",
        "BEGIN; SAVEPOINT s; INSERT INTO t VALUES (9, 'undone'); ROLLBACK TO s; COMMIT",
        "INSERT INTO t VALUES (2, 'b'), (3, '') ON CONFLICT (id) DO UPDATE SET v = excluded.v",
        "DELETE FROM t WHERE id = 2",
        "TRUNCATE t",
    ]);
    let expected = [
        "INSERT t id=1 v=a",
        "UPDATE t id=1 -> id=1 v=NULL",
        "UPDATE t id=1 -> id=2 v=NULL",
        "UPDATE t id=2 -> id=2 v=b",
        "INSERT t id=3 v=",
        "DELETE t id=2",
        "TABLE_TRUNCATED t",
    ];
    assert_eq!(changes, expected);
}

#[test]
fn an_unchanged_toast_value_is_absent_or_filled_but_never_null() {
    let setup =
        ["CREATE TABLE doc (id int PRIMARY KEY, n int, body text)", "ALTER TABLE doc ALTER body SET STORAGE EXTERNAL"];
    let rig = Rig::new(&setup, PUBLIC);
    let changes = rig.changes_from(&[
        "INSERT INTO doc VALUES (1, 0, repeat('x', 10000))",
        "UPDATE doc SET n = 1",
        "ALTER TABLE doc REPLICA IDENTITY FULL",
        "UPDATE doc SET n = 2",
        "UPDATE doc SET body = NULL",
    ]);
    let expected = [
        "INSERT doc id=1 n=0 body=<10000>",
        "UPDATE doc id=1 -> id=1 n=1",
        "TABLE doc id n body",
        "UPDATE doc id=1 n=1 body=<10000> -> id=1 n=2 body=<10000>",
        "UPDATE doc id=1 n=2 body=<10000> -> id=1 n=2 body=NULL",
    ];
    assert_eq!(changes, expected);

    rig.db.sql("INSERT INTO doc VALUES (2, 0, repeat('é', 1500000))");
    let lcrs = rig.lcrs();
    assert_eq!(lcrs[0]["row"]["newValues"][2]["chunked"], json!({}));
    let pieces: String = lcrs[1..].iter().map(|lcr| text(&lcr["row"]["newValues"][1]["text"])).collect();
    assert!(pieces == "é".repeat(1_500_000));
}

#[test]
fn partitions_go_by_their_root() {
    let setup = [
        "CREATE TABLE ev (id int PRIMARY KEY, v text) PARTITION BY RANGE (id)",
        "CREATE TABLE ev_a PARTITION OF ev FOR VALUES FROM (0) TO (10)",
        "CREATE TABLE ev_b (v text, id int NOT NULL)",
        "ALTER TABLE ev ATTACH PARTITION ev_b FOR VALUES FROM (10) TO (20)",
        "ALTER TABLE ev REPLICA IDENTITY FULL",
    ];
    let rig = Rig::new(&setup, &["--table", "public.ev"]);
    rig.add_rule(&["--table", "public.ev_a"]).failed_with("is a partition");
    let changes =
        rig.changes_from(&["INSERT INTO ev VALUES (1, 'a')", "UPDATE ev SET id = 11", "TRUNCATE ev_b", "TRUNCATE ev"]);
    let moved = ["INSERT ev id=1 v=a", "DELETE ev id=1", "INSERT ev id=11 v=a"];
    assert_eq!(changes, [&moved[..], &["TABLE_REWRITTEN ev", "TABLE_TRUNCATED ev"]].concat());

    let changes = rig.changes_from(&[
        "CREATE TABLE ev_c PARTITION OF ev FOR VALUES FROM (20) TO (30); INSERT INTO ev VALUES (21, 'new')",
        "ALTER TABLE ev DETACH PARTITION ev_c",
        "INSERT INTO ev_c VALUES (22, 'apart')",
        "ALTER TABLE ev ATTACH PARTITION ev_c FOR VALUES FROM (20) TO (30)",
        "DELETE FROM ev WHERE id = 22",
        "DROP TABLE ev_c",
        "DROP TABLE ev",
    ]);
    let rewritten = "TABLE_REWRITTEN ev";
    assert_eq!(
        changes,
        ["INSERT ev id=21 v=new", rewritten, rewritten, "DELETE ev id=22", rewritten, "TABLE_DROPPED ev"]
    );
}

fn typed(type_name: &str, text: &str) -> Value {
    json!({"typed": {"typeName": type_name, "text": text}})
}

#[test]
fn every_value_is_exact_in_stream_and_copy_whatever_the_settings() {
    let cases = [
        ("'infinity'::timestamp", json!({"timestamp": "infinity"})),
        ("'0044-03-15 12:00 BC'::timestamp", json!({"timestamp": "-0043-03-15T12:00:00"})),
        ("'0001-12-31 BC'::timestamp", json!({"timestamp": "0000-12-31T00:00:00"})),
        ("'12345-01-01 00:00:00.5'::timestamp", json!({"timestamp": "+12345-01-01T00:00:00.5"})),
        ("'2024-06-15 12:30-04'::timestamptz", json!({"zonedTimestamp": "2024-06-15T16:30:00Z"})),
        ("'0044-03-15 12:00+00 BC'::timestamptz", json!({"zonedTimestamp": "-0043-03-15T12:00:00Z"})),
        ("'-infinity'::date", typed("date", "-infinity")),
        ("'12345-01-01'::date", typed("date", "12345-01-01")),
        ("'24:00:00'::time", typed("time without time zone", "24:00:00")),
        ("'NaN'::numeric", json!({"number": "NaN"})),
        ("'Infinity'::numeric", json!({"number": "Infinity"})),
        (
            "1e-30::numeric + 12345678901234567890",
            json!({"number": "12345678901234567890.000000000000000000000000000001"}),
        ),
        ("(-9223372036854775808)::int8", json!({"number": "-9223372036854775808"})),
        ("0.1::float8 + 0.2::float8", json!({"binaryDouble": 0.300_000_000_000_000_04})),
        ("'-Infinity'::float4", json!({"binaryFloat": "-Infinity"})),
        ("false", json!({"boolean": false})),
        ("'\\x00ff5c'::bytea", json!({"raw": "AP9c"})),
        ("'a'::char(3)", json!({"text": "a  "})),
        ("E'中\"\\\\,()\\n'::text", json!({"text": "中\"\\,()\n"})),
        ("''::text", json!({"text": ""})),
        ("NULL::text", json!({"null": true})),
        ("make_interval(days => -1, secs => -7384.5)", json!({"interval": "-P1DT2H3M4.5S"})),
        ("make_interval(years => 1, days => -3)", json!({"interval": "P1Y-3D"})),
        ("'{\"a\": 1.10}'::jsonb", typed("jsonb", "{\"a\": 1.10}")),
        ("'[0:1]={2024-02-01,NULL}'::date[]", typed("date[]", "[0:1]={2024-02-01,NULL}")),
        ("'sad'::mood", typed("public.mood", "sad")),
        ("1.50::price", json!({"number": "1.50"})),
        ("12.34::money", typed("money", "$12.34")),
    ];
    let odd = [
        "datestyle = 'German'",
        "timezone = 'Asia/Kathmandu'",
        "intervalstyle = sql_standard",
        "bytea_output = escape",
        "extra_float_digits = -5",
    ];
    let rig = Rig::on(Cluster::start_with(&odd), "postgres");
    rig.db.sql("CREATE TYPE mood AS ENUM ('sad'); CREATE DOMAIN amount AS numeric(5,2); CREATE DOMAIN price AS amount");
    rig.capture(&rig.cluster.url(), &["--keyless-inserts-only"], PUBLIC);
    let select: Vec<_> = cases.iter().enumerate().map(|(n, (sql, _))| format!("{sql} AS c{n}")).collect();
    rig.db.each(&[&format!("CREATE TABLE odd AS SELECT {}", select.join(", ")), "INSERT INTO odd TABLE odd"]);

    let lcrs = [rig.lcrs(), rig.subscribe("copier", &["--copy"]).succeeded().json_values()].concat();
    let rows: Vec<_> = lcrs.iter().filter_map(|lcr| lcr["row"]["newValues"].as_array()).collect();
    assert_eq!(rows.len(), 4);
    for row in rows {
        assert_eq!(row.len(), cases.len());
        for (mut column, (sql, expected)) in row.iter().cloned().zip(&cases) {
            column.as_object_mut().unwrap().remove("name");
            assert_eq!(column, *expected, "{sql}");
        }
    }
}

#[test]
fn text_survives_any_server_encoding() {
    for (encoding, good, bad) in [("WIN1252", "80e9", "81"), ("SQL_ASCII", "e282acc3a9", "81"), ("EUC_JP", "a4a2", "")]
    {
        let cluster = Cluster::start();
        cluster.sql(&format!("CREATE DATABASE d ENCODING '{encoding}' TEMPLATE template0"));
        let rig = Rig::on(cluster, "d");
        rig.db.sql("CREATE TABLE t (id int PRIMARY KEY, \"é\" text)");
        rig.capture(&rig.cluster.url_for("postgres", "d"), &[], PUBLIC);
        let stored = |hex| format!("convert_from('\\x{hex}', '{encoding}')");
        rig.db.sql(&format!("INSERT INTO t VALUES (1, {}), (2, {})", stored(good), stored(bad)));
        let (good, bad) = match encoding {
            "EUC_JP" => ("あ", String::new()),
            _ => ("€é", format!(r#"{{"data":"gQ==","characterSet":"{encoding}"}}"#)),
        };
        let expected = [format!("INSERT t id=1 é={good}"), format!("INSERT t id=2 é={bad}")];
        assert_eq!(rig.changes(), expected);
        assert_eq!(lines(&rig.subscribe("copier", &["--copy"]).succeeded().json_values())[1..3], expected);
    }
}

#[test]
fn generated_columns_are_captured_where_the_server_can_send_them() {
    let rig = Rig::new(&["CREATE TABLE g (id int PRIMARY KEY, twice int GENERATED ALWAYS AS (id * 2) STORED)"], PUBLIC);
    let is_sent = rig.cluster.major_version() >= 18;
    assert_eq!(
        rig.changes_from(&["INSERT INTO g VALUES (2)"]),
        [if is_sent { "INSERT g id=2 twice=4" } else { "INSERT g id=2" }]
    );
    assert_eq!(rig.server.try_cli(&["check", "c", "--json"]).stdout.contains("GENERATED_COLUMN"), !is_sent);
    if is_sent {
        rig.db
            .sql("CREATE TABLE v (a int, b int GENERATED ALWAYS AS (a) VIRTUAL); ALTER TABLE v REPLICA IDENTITY FULL");
        rig.db.sql("INSERT INTO v VALUES (1); UPDATE v SET a = 2");
    }
}

#[test]
fn rows_that_share_an_lsn_have_positions_of_their_own() {
    let rig = Rig::new(&["CREATE TABLE bulk (id int PRIMARY KEY)"], PUBLIC);
    rig.subscribe("late", &[]).succeeded();
    let file = rig.server.dir().join("rows");
    std::fs::write(&file, "1\n2\n3\n4\n").unwrap();
    run(rig.cluster.program("psql").args(["-X", "-c", &format!("\\copy bulk FROM '{}'", file.display())])).succeeded();
    let lcrs = rig.lcrs();
    assert_eq!(lcrs[0]["scn"], lcrs[3]["scn"]);
    assert!(lcrs.is_sorted_by(|a, b| text(&a["position"]) < text(&b["position"])));
    let rest = rig.subscribe("late", &["--after", text(&lcrs[1]["position"])]).succeeded().json_values();
    assert_eq!(lines(&rest), ["INSERT bulk id=3", "INSERT bulk id=4"]);
}

#[test]
fn a_row_migrates_in_and_out_of_a_subset() {
    let setup = [TABLE_T, "CREATE TABLE task (id int PRIMARY KEY, open bool, note text)"];
    let rig = Rig::new(&setup, &["--table", "public.t"]);
    let subset = ["--table", "public.task", "--subset", "open"];
    rig.add_rule(&subset).failed_with("REPLICA IDENTITY FULL");
    rig.db.sql("ALTER TABLE task REPLICA IDENTITY FULL");
    rig.add_rule(&subset).succeeded();
    rig.lcrs();
    let changes = rig.changes_from(&[
        "INSERT INTO task VALUES (1, true, 'a')",
        "UPDATE task SET open = false",
        "UPDATE task SET open = true",
    ]);
    assert_eq!(changes, ["INSERT", "DELETE", "INSERT"].map(|command| format!("{command} task id=1 open=true note=a")));
}

#[test]
fn a_tagged_transaction_is_left_out_unless_a_rule_asks_for_it() {
    let rig = Rig::new(&[TABLE_T, "CREATE TABLE u (id int PRIMARY KEY)"], PUBLIC);
    rig.add_rule(&["--table", "public.u", "--include-tagged"]).succeeded();
    rig.lcrs();
    rig.db.each(&[
        "SELECT pg_logical_emit_message(true, 'tailrace.tag', 'x'); INSERT INTO t VALUES (1); INSERT INTO u VALUES (1); \
         TRUNCATE t; ALTER TABLE t ADD w int",
        "INSERT INTO u VALUES (2)",
        "INSERT INTO t VALUES (2)",
    ]);
    let lcrs = rig.lcrs();
    assert_eq!(lines(&lcrs), ["INSERT u id=1", "INSERT u id=2", "TABLE t id v w", "INSERT t id=2 v=NULL w=NULL"]);
    assert_eq!((text(&lcrs[0]["tag"]), text(&lcrs[2]["tag"])), ("eA==", ""));
}
