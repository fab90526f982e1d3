//! Values that travel in PostgreSQL's binary forms are stored as their text would be.

use fastrand::Rng;
use tailrace::proto::{ValueKind, column::Value, lcr::Kind};

use super::{
    replica::{Replication, capture, contents},
    script::*,
};
use crate::{
    postgres::cluster::{Cluster, Session},
    support::{Process, Server, run},
};

const LOG_STATEMENTS: &str = "log_statement = all";

/// A column of the destination.
struct Case {
    sql_type: &'static str,
    random: fn(&mut Rng) -> String,
    /// These go in binary too.
    edges: &'static [&'static str],
    /// This does not.
    unusual: &'static str,
}

const fn case(
    sql_type: &'static str,
    random: fn(&mut Rng) -> String,
    edges: &'static [&'static str],
    unusual: &'static str,
) -> Case {
    Case { sql_type, random, edges, unusual }
}

const NUMBERS: &[&str] = &["0", "-0", "-0.000", "5.", "00012.3400", "10000", "9999.9999", "0.00005", "-0.995", "1.005"];
const TIMES: &[&str] = &["0001-01-01T00:00:00", "9999-12-31T23:59:59.999999", "1999-12-31T23:59:59.5"];
const CASES: [Case; 19] = [
    case("bool", |random| random.bool().to_string(), &[], "yes"),
    case("int2", |random| random.i16(..).to_string(), &["-32768", "32767", "+5", "007", "-0"], " 1"),
    case("int4", |random| random.i32(..).to_string(), &["-2147483648", "2147483647"], "1 "),
    case("int8", |random| random.i64(..).to_string(), &["-9223372036854775808", "9223372036854775807"], " 1"),
    case("float4", |random| float(random, 30), &["-0.0", "0", "3.4028235e38", "1.1754944e-38", "7.038531e-26"], "NaN"),
    case("float8", |random| float(random, 290), &["-0.0", "1.7976931348623157e308", ".5", "+1E2"], "5e-324"),
    case("numeric", |random| number(random, 60), NUMBERS, "NaN"),
    case("numeric(12,2)", |random| number(random, 9), NUMBERS, "1e3"),
    case("numeric(9)", |random| number(random, 8), NUMBERS, ".5"),
    case("app.cents", |random| number(random, 9), NUMBERS, "NaN"),
    case("uuid", |random| format!("{:032X}", random.u128(..)), &["01234567-89ab-cdef-0123-456789abcdef"], UUID),
    case("date", day, &["0001-01-01", "9999-12-31", "2000-02-29", "1582-10-10"], "0044-03-15 BC"),
    case("timestamp", time, TIMES, "-infinity"),
    case("timestamp(0)", time, TIMES, "2024-03-01T24:00:00"),
    case("timestamptz", |random| time(random) + "Z", &["0001-01-01T00:00:00Z"], "2024-03-01T12:00:00-04:30"),
    case("timestamptz(3)", |random| time(random) + "Z", &["1999-12-31T23:59:59.9995Z"], "12345-01-01 00:00:00Z"),
    case("text", words, &["", "\\N", "\\."], ""),
    case("varchar(6)", words, &["abcdef"], ""),
    case("char(6)", words, &["", "abcdef"], ""),
];
const UUID: &str = "{01234567-89ab-cdef-0123-456789abcdef}";

fn digits(random: &mut Rng, count: usize) -> String {
    (0..count).map(|_| if random.bool() { '0' } else { random.digit(10) }).collect()
}

fn number(random: &mut Rng, most_whole_digits: usize) -> String {
    let sign = if random.bool() { "-" } else { "" };
    let [whole, scale] = [random.usize(1..=most_whole_digits), random.usize(..14)];
    format!("{sign}{}.{}", digits(random, whole), digits(random, scale)).trim_end_matches('.').to_owned()
}

fn float(random: &mut Rng, most_exponent: i32) -> String {
    format!("{}.{}e{}", random.i8(-9..0), random.u64(..), random.i32(-most_exponent..most_exponent))
}

fn day(random: &mut Rng) -> String {
    format!("{:04}-{:02}-{:02}", random.u32(1..=9999), random.u32(1..=12), random.u32(1..=28))
}

fn time(random: &mut Rng) -> String {
    let clock = format!("{:02}:{:02}:{:02}", random.u32(..24), random.u32(..60), random.u32(..60));
    let scale = random.usize(..=6);
    format!("{}T{clock}.{}", day(random), digits(random, scale)).trim_end_matches('.').to_owned()
}

fn words(random: &mut Rng) -> String {
    (0..random.usize(..6)).map(|_| random.choice(['a', 'é', 'ÿ', '\\', '\t', '\n', '\'']).unwrap()).collect()
}

#[test]
fn a_batch_stores_what_postgresql_makes_of_each_text() {
    const ROWS: usize = 300;
    let cluster = Cluster::start_with(&[LOG_STATEMENTS, "timezone = 'Asia/Kathmandu'"]);
    cluster.sql("CREATE DATABASE latin ENCODING LATIN1 LOCALE 'C' TEMPLATE template0");
    let url = cluster.url_for("postgres", "latin");
    let replica = Session::open(&url).unwrap();
    let names: Vec<_> = (0..CASES.len()).map(|place| format!("C{place}")).collect();
    let declared: Vec<_> = names.iter().zip(&CASES).map(|(name, case)| format!("{name} {}", case.sql_type)).collect();
    replica.sql(&format!(
        "CREATE SCHEMA app; CREATE DOMAIN app.cents AS numeric(12,2) CHECK (VALUE <> 1e9);
         CREATE TABLE app.t (id int PRIMARY KEY, {}); CREATE TABLE expected (LIKE app.t)",
        declared.join(", ")
    ));
    let stage = Stage::start();
    stage.script().run_length = Some(2 * ROWS);
    let columns = names.iter().map(|name| (name.as_str(), ValueKind::Text));
    stage.commit([Kind::Table(table(&[("ID", ValueKind::Number)].into_iter().chain(columns).collect::<Vec<_>>()))]);

    let image = |key: usize, row: &[Option<String>]| -> Vec<_> {
        let values = row.iter().map(|text| text.clone().map_or(Value::Null(true), Value::Text));
        [id(key as u32)].into_iter().chain(names.iter().map(String::as_str).zip(values)).collect()
    };
    let mut random = Rng::with_seed(1);
    let mut earlier: Vec<Vec<_>> = Vec::new();
    // Inserts; updates, which check every old value; and updates and inserts with an unusual value in each column.
    for round in 0..3 {
        let mut value = |key: usize, case: &Case| match case.edges.get((key + 7 * round) % ROWS) {
            _ if round == 2 && key.is_multiple_of(100) => Some(case.unusual.to_owned()),
            Some(edge) => Some((*edge).to_owned()),
            None => (random.u8(..10) > 0).then(|| (case.random)(&mut random)),
        };
        let count = if round == 2 { 2 * ROWS } else { ROWS };
        let rows: Vec<Vec<_>> = (0..count).map(|key| CASES.iter().map(|case| value(key, case)).collect()).collect();
        stage.commit(rows.iter().enumerate().map(|(key, row)| match earlier.get(key) {
            Some(old) => update(&image(key, old), &image(key, row)),
            None => insert(&image(key, row)),
        }));
        let flags = ["apply", "play", "--to", &url, "--idle-exit", "0", "--log-level", "debug"];
        let log = run(&mut stage.command(&flags)).succeeded().stderr;
        assert!(!log.contains("trying a failed batch again"), "{log}");

        let literal = |text: &Option<String>| text.as_ref().map_or("NULL".to_owned(), |text| format!("$${text}$$"));
        let tuple = |(key, row): (usize, &Vec<_>)| {
            format!("({key}, {})", row.iter().map(literal).collect::<Vec<_>>().join(", "))
        };
        let tuples: Vec<_> = rows.iter().enumerate().map(tuple).collect();
        replica.sql(&format!("TRUNCATE expected; INSERT INTO expected VALUES {}", tuples.join(", ")));
        // `*<>` compares the stored bytes.
        let differing = "SELECT t, e FROM app.t FULL JOIN expected e USING (id) WHERE (t::record *<> e) IS NOT FALSE";
        assert_eq!(replica.sql(differing), [""; 0], "round {round}");
        earlier = rows;

        let log = cluster.log();
        assert!(log.contains("FROM STDIN (FORMAT binary)"));
        assert_eq!(log.contains("FROM STDIN (FORMAT text)"), round == 2);
        let last_update = log.lines().rfind(|line| line.contains("UPDATE ONLY \"app\".\"t\"")).unwrap_or_default();
        // The old and the new values of three columns, and then of all.
        assert_eq!(last_update.matches("::text[]").count(), [0, 2 * 3, 3 + CASES.len()][round], "{last_update}");
    }
}

#[test]
fn a_column_that_changes_its_type_under_a_running_apply_gets_the_same_values() {
    let stage = Stage::start();
    let cluster = Cluster::start_with(&["default_transaction_isolation = 'repeatable read'"]);
    cluster.sql("CREATE SCHEMA app; CREATE TABLE app.t (id int PRIMARY KEY, v int8)");
    let inserts = |keys: std::ops::Range<u32>| keys.map(|key| insert(&[id(key), text("V", "1")]));
    stage.commit([plain_table()].into_iter().chain(inserts(0..100)));
    stage.commit(inserts(100..200));
    stage.script().withheld_from = Some(102);
    let _apply = Process::spawn(&mut stage.command(&["apply", "play", "--to", &cluster.url()]));
    cluster.session().wait_for("SELECT count(*) FROM app.t", "100");
    // Both have eight bytes.
    cluster.sql("ALTER TABLE app.t ALTER v TYPE float8");
    stage.script().withheld_from = None;
    cluster.session().wait_for("SELECT count(*) FROM app.t", "200");
    assert_eq!(cluster.sql("SELECT DISTINCT v FROM app.t"), ["1"]);
}

/// Enough pages for a binary copy.
fn large(name: &str, columns: &str, values: &str) -> String {
    format!(
        "CREATE TABLE {name} (id serial PRIMARY KEY, {columns}, pad text DEFAULT repeat('x', 500)) WITH (fillfactor = 10);
         INSERT INTO {name} VALUES {values}; INSERT INTO {name} (id) SELECT nextval('{name}_id_seq') FROM generate_series(1, 150);"
    )
}

/// The tables that a cluster has loaded in binary.
fn loaded_in_binary(cluster: &Cluster) -> Vec<String> {
    let log = cluster.log();
    let copies = log.lines().filter(|line| line.contains("FROM STDIN (FORMAT binary)"));
    let mut names: Vec<_> = copies.map(|line| line.split('"').nth(3).unwrap().to_owned()).collect();
    names.retain(|name| name != "marker");
    names.sort();
    names.dedup();
    names
}

#[test]
fn a_copy_is_binary_only_where_that_stores_the_same_values() {
    const COLUMNS: &str = "b bool, s int2, l int8, n numeric, p numeric(5,2), r real, f float8, t text, v varchar(3), \
        c char(4), y bytea, u uuid, j json, jb jsonb, d date, tm time, tz timetz, ts timestamp(3), tstz timestamptz, \
        i inet, ci cidr, m macaddr, a text[], na numeric(3,1)[], dom positive";
    const EDGES: &str = r#"
        (DEFAULT, true, -32768, -9223372036854775808, 'NaN', 1.5, '-0', '5e-324', E'\\N\t\r\n\\.é', 'ÿ ', 'ab', '\x00ff',
         gen_random_uuid(), '{"a":  "é"}', '{"b": 1.50}', '4713-01-01 BC', '24:00', '00:00-15:59', '0044-03-15 12:00 BC',
         'infinity', '::1/64', '10/8', '01:02:03:04:05:06', '[0:1][2:2]={{"é"},{NULL}}', '{1,NaN}', 1),
        (DEFAULT, false, 0, 0, '-0.00100', 'NaN', 'Infinity', 'NaN', repeat('é', 600000), '', '', '', NULL, 'null',
         'null', '-infinity', '00:00:00.000001', NULL, '-infinity', '294276-12-31 23:59:59.999999Z', '1.2.3.4', '::/0',
         NULL, '{}', '{}', NULL)"#;
    const DOMAIN: &str = "CREATE DOMAIN positive AS int CHECK (VALUE > 0);";
    let server = Server::start();
    let source = Cluster::start();
    let cluster = Cluster::start_with(&[LOG_STATEMENTS]);
    source.session().each(&[
        DOMAIN,
        &large("created", COLUMNS, EDGES),
        &large("existing", COLUMNS, EDGES),
        &large("retyped", "n int8", "(DEFAULT, 1)"),
        &large("rounded", "n numeric", "(DEFAULT, 1.25)"),
        &large("intervals", "i interval", "(DEFAULT, '-1 year 2 days')"),
    ]);
    cluster.sql("CREATE DATABASE latin ENCODING LATIN1 LOCALE 'C' TEMPLATE template0");
    let url = cluster.url_for("postgres", "latin");
    let replica = Session::open(&url).unwrap();
    replica.each(&[
        DOMAIN,
        &format!("CREATE TABLE existing (pad text, own int DEFAULT 7, {COLUMNS}, id int PRIMARY KEY)"),
        "CREATE TABLE retyped (id int, n float8, pad text); CREATE TABLE rounded (id int, n numeric(3,1), pad text)",
    ]);
    capture(&server, "shop", &source.url());
    let log = run(&mut server.command(&["apply", "shop", "--to", &url, "--idle-exit", "0"])).succeeded().stderr;
    assert!(log.contains("copied 152 rows of public.created") && !log.contains("trying again"), "{log}");
    assert_eq!(loaded_in_binary(&cluster), ["created", "existing"]);

    let names = COLUMNS.split(", ").map(|column| column.split(' ').next().unwrap()).collect::<Vec<_>>().join(", ");
    for rows in [
        format!("SELECT id, {names}, pad FROM created"),
        format!("SELECT id, {names}, pad FROM existing"),
        "TABLE retyped".to_owned(),
        "TABLE intervals".to_owned(),
    ] {
        let sql = format!("{rows} ORDER BY id");
        assert!(replica.sql(&sql) == source.sql(&sql), "{rows}");
    }
    assert_eq!(replica.sql("SELECT n FROM rounded WHERE id = 1; SELECT DISTINCT own FROM existing"), ["1.3", "7"]);
}

#[test]
fn the_first_table_of_every_job_is_binary_in_an_empty_destination() {
    // In capitals, which a job that took the source for Oracle would fold.
    const NAMES: [&str; 4] = ["A", "B", "C", "D"];
    let server = Server::start();
    let source = Cluster::start();
    let cluster = Cluster::start_with(&[LOG_STATEMENTS]);
    for name in NAMES {
        source.sql(&large("t", "n int", "(DEFAULT, 1)"));
        source.sql(&format!("ALTER TABLE t RENAME TO \"{name}\"; DROP SEQUENCE t_id_seq CASCADE"));
    }
    capture(&server, "shop", &source.url());
    run(&mut server.command(&["apply", "shop", "--to", &cluster.url(), "--idle-exit", "0"])).succeeded();
    assert_eq!(loaded_in_binary(&cluster), NAMES);
    assert_eq!(contents(&cluster.session()), contents(&source.session()));
}

#[test]
fn rules_and_generated_columns_hold_for_a_large_table() {
    let setup = Replication::start(
        &[
            large("part", "n int", "(DEFAULT, 1), (DEFAULT, 2)"),
            large("computed", "n int, twice int GENERATED ALWAYS AS (2 * n) STORED", "(DEFAULT, 4)"),
        ]
        .concat(),
    );
    setup.source.sql("ALTER TABLE part REPLICA IDENTITY FULL");
    setup.server.cli(&["rule", "add", "shop", "--table", "public.part", "--negative", "--condition", "n = 1"]);
    let log = run(&mut setup.command(&["--follow-schema", "--idle-exit", "0"])).succeeded().stderr;
    assert!(!log.contains("trying again"), "{log}");
    assert_eq!(setup.replica().sql("SELECT min(id) FROM part; SELECT sum(twice) FROM computed"), ["2", "8"]);
}

#[test]
fn a_column_that_changes_its_type_under_a_binary_copy_gets_text() {
    let setup = Replication::start(&large("t", "n int8", "(DEFAULT, 1)"));
    setup.replica().sql(
        "CREATE FUNCTION retype() RETURNS event_trigger LANGUAGE plpgsql
             AS 'BEGIN ALTER TABLE IF EXISTS public.t ALTER n TYPE float8; END';
         CREATE EVENT TRIGGER retype ON ddl_command_end WHEN TAG IN ('CREATE TABLE') EXECUTE FUNCTION retype();
         ALTER EVENT TRIGGER retype ENABLE ALWAYS",
    );
    let log = run(&mut setup.command(&["--idle-exit", "0"])).succeeded().stderr;
    assert!(log.contains("column \"n\" has changed since the copy began"), "{log}");
    assert_eq!(contents(&setup.replica()), contents(&setup.source.session()));
}
