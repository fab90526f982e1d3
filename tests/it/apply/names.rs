//! Oracle's names in the destination, and the tables that ora2pg makes.

use tailrace::proto::{Notice, NoticeKind, RowLcr, TableDefinition, ValueKind, column::Value, lcr::Kind};

use super::script::*;
use crate::postgres::cluster::Cluster;

fn named(owner: &str, name: &str, object_id: u64, kind: Kind) -> Kind {
    let (object_owner, object_name) = (owner.to_owned(), name.to_owned());
    match kind {
        Kind::Table(table) => Kind::Table(TableDefinition { object_owner, object_name, object_id, ..table }),
        Kind::Row(row) => Kind::Row(RowLcr { object_owner, object_name, ..row }),
        Kind::Notice(notice) => Kind::Notice(Notice { object_owner, object_name, ..notice }),
        other => other,
    }
}

#[test]
fn every_oracle_name_gets_a_legal_one_of_its_own() {
    let (stage, cluster) = (Stage::start(), Cluster::start());
    let long = "L".repeat(127);
    let names = ["a", "XMIN", "XMIN_", "ctid", "SELECT", &format!("{long}1"), &format!("{long}2"), "A"];
    for count in [names.len() - 1, names.len()] {
        let columns = names[..count].iter().map(|name| (*name, ValueKind::Text));
        let columns: Vec<_> = [("ID", ValueKind::Number)].into_iter().chain(columns).collect();
        let values = names[..count].iter().zip(1..).map(|(name, number)| text(name, &number.to_string()));
        let row: Vec<_> = [id(count as u32)].into_iter().chain(values).collect();
        stage.commit([Kind::Table(table(&columns)), insert(&row)].map(|kind| named("PG_APP", "T", 1, kind)));
    }
    stage.apply(&cluster, &[]).succeeded();
    assert_eq!(cluster.sql("SELECT t::text FROM _pg_app.t ORDER BY id"), ["(7,1,2,3,4,5,6,7,)", "(8,1,2,3,4,5,6,7,8)"]);
    assert_eq!(cluster.sql("SELECT a, xmin_, ctid_ FROM _pg_app.t WHERE id = 8"), ["8|3|4"]);
}

#[test]
fn a_table_that_ora2pg_made_is_used_as_it_is() {
    let (stage, cluster) = (Stage::start(), Cluster::start());
    cluster.sql(
        "CREATE SCHEMA app;
         CREATE TABLE app.orderlines (guid uuid PRIMARY KEY, unitprice real, flag boolean, code char(3), xmin_ bigint)",
    );
    let [number, text_kind] = [ValueKind::Number, ValueKind::Text];
    let columns =
        [("GUID", ValueKind::Raw), ("UnitPrice", number), ("FLAG", number), ("CODE", text_kind), ("XMIN", number)];
    let definition = TableDefinition { primary_key: vec!["GUID".into()], ..table(&columns) };
    let row = |key: u8, price: &str| {
        let number = |text: &str| Value::Number(text.into());
        let guid = Value::Raw((key..key + 16).collect());
        [
            ("GUID", guid),
            ("UnitPrice", number(price)),
            ("FLAG", number("1")),
            text("CODE", "a  "),
            ("XMIN", number("5")),
        ]
    };
    let changes = [Kind::Table(definition), insert(&row(0, "0.1")), insert(&row(1, "0.1"))];
    stage.commit(changes.map(|kind| named("APP", "OrderLines", 1, kind)));
    stage.apply(&cluster, &[]).succeeded();
    let changes = [update(&row(0, "0.1"), &row(0, "0.2")), delete(&row(1, "0.1"))];
    stage.commit(changes.map(|kind| named("APP", "OrderLines", 1, kind)));
    stage.apply(&cluster, &[]).succeeded();
    assert_eq!(cluster.sql("TABLE app.orderlines"), ["00010203-0405-0607-0809-0a0b0c0d0e0f|0.2|t|a  |5"]);

    stage.commit([named("APP", "ORDERLINES", 2, plain_table())]);
    stage.apply(&cluster, &[]).failed_with("another table of the source");
}

#[test]
fn a_name_in_mixed_case_does_not_go_into_the_table_of_one_in_upper_case() {
    let (stage, cluster) = (Stage::start(), Cluster::start());
    for (object_id, name) in [(1, "EMP"), (2, "Emp")] {
        stage
            .commit([plain_table(), insert(&[id(1), text("V", name)])].map(|kind| named("APP", name, object_id, kind)));
    }
    stage.apply(&cluster, &[]).succeeded();
    assert_eq!(cluster.sql(r#"SELECT a.v, b.v FROM app.emp a, app."Emp" b"#), ["EMP|Emp"]);
}

/// The columns are what ora2pg 23.2 printed for these of Oracle.
#[test]
fn every_type_that_ora2pg_chooses_takes_its_values_and_finds_them_again() {
    let (stage, cluster) = (Stage::start(), Cluster::start());
    let number = |text: &str| Value::Number(text.into());
    let time = || Value::Timestamp("2024-03-01T12:00:00.123456789".into());
    let columns = [
        ("ID", ValueKind::Number, "id bigint PRIMARY KEY", number("1")),
        ("Total", ValueKind::Number, "total double precision", number("9999999999.99")),
        ("BIG", ValueKind::Number, "big decimal(20,2)", number("1.5")),
        ("OID", ValueKind::Number, "oid integer", number("7")),
        ("É#", ValueKind::Text, r#""é#" varchar(5)"#, Value::Text("é".into())),
        ("BF", ValueKind::BinaryFloat, "bf numeric", Value::BinaryFloat(1e-7)),
        ("BD", ValueKind::BinaryDouble, "bd numeric", Value::BinaryDouble(f64::NEG_INFINITY)),
        ("TS", ValueKind::Timestamp, "ts timestamp", time()),
        ("YM", ValueKind::Interval, "ym interval", Value::Interval("-P1Y2M".into())),
        ("R", ValueKind::Raw, "r bytea", Value::Raw(vec![0, 255])),
    ];
    let clauses = columns.each_ref().map(|(_, _, clause, _)| *clause).join(", ");
    cluster.sql(&format!("CREATE SCHEMA app; CREATE TABLE app.t ({clauses})"));
    let definition = table(&columns.each_ref().map(|(name, kind, ..)| (*name, *kind)));
    let row = columns.map(|(name, .., value)| (name, value));
    stage.commit([Kind::Table(definition), insert(&row)]);
    stage.apply(&cluster, &[]).succeeded();
    stage.commit([update(&row, &[id(2)])]);
    stage.apply(&cluster, &[]).succeeded();
    assert_eq!(
        cluster.sql("SELECT id, total, big, oid, \"é#\", bf, bd, ts::time, ym = '-14 months', r FROM app.t"),
        [r"2|9999999999.99|1.50|7|é|0.0000001|-Infinity|12:00:00.123456|t|\x00ff"]
    );
}

/// Each table of schema `app` with its values, with `#` for a checksum.
fn tables(cluster: &Cluster) -> Vec<String> {
    cluster.sql(
        "SELECT regexp_replace(tablename, '[0-9a-f]{8}$', '#') || ': ' || (xpath('//v/text()',
             query_to_xml(format('SELECT string_agg(v, '' '' ORDER BY id) v FROM app.%I', tablename), true, false, '')))[1]
         FROM pg_tables WHERE schemaname = 'app' ORDER BY tablename",
    )
}

#[test]
fn tables_whose_names_fold_to_one_stay_apart() {
    for [first, second] in [["T", "t"], ["t", "T"]] {
        let (stage, cluster) = (Stage::start(), Cluster::start());
        let add = |name, object_id, key, value| named("APP", name, object_id, insert(&[id(key), text("V", value)]));
        let define = |name, object_id| named("APP", name, object_id, plain_table());
        stage.commit([define(first, 1), define(second, 2), add(first, 1, 1, "a"), add(second, 2, 1, "b")]);
        stage.apply(&cluster, &[]).succeeded();
        stage.commit([add(second, 2, 2, "c"), add(first, 1, 2, "d")]);
        stage.apply(&cluster, &[]).succeeded();
        assert_eq!(tables(&cluster), ["t: a d", "t_#: b c"]);

        stage.commit([define("U", 2), add("U", 2, 3, "e")]);
        stage.apply(&cluster, &[]).succeeded();
        assert_eq!(tables(&cluster), ["t: a d", "u: b c e"]);
        stage.commit([define(second, 2), add(second, 2, 4, "f")]);
        stage.apply(&cluster, &[]).succeeded();
        assert_eq!(tables(&cluster), ["t: a d", "t_#: b c e f"]);

        stage.commit([named("APP", first, 1, notice(NoticeKind::TableDropped)), add(second, 2, 5, "g")]);
        stage.apply(&cluster, &[]).succeeded();
        assert_eq!(tables(&cluster), ["t_#: b c e f g"]);
    }
}

#[test]
fn a_loaded_table_does_not_get_the_rows_of_its_namesake() {
    let (stage, cluster) = (Stage::start(), Cluster::start());
    cluster.sql("CREATE SCHEMA app; CREATE TABLE app.t (id numeric PRIMARY KEY, v text)");
    stage.commit([named("APP", "T", 1, plain_table()), named("APP", "t", 2, plain_table())]);
    stage.apply(&cluster, &["--instantiation-scn", "1000000"]).succeeded();
    stage.commit([named("APP", "t", 2, insert(&[id(1), text("V", "b")]))]);
    cluster.sql("UPDATE tailrace_apply.instantiations SET scn = 0");
    stage.apply(&cluster, &[]).failed_with("the destination has no table app.t_");
}
