//! Oracle's names in the destination, and the tables that ora2pg makes.

use tailrace::proto::{RowLcr, TableDefinition, ValueKind, column::Value, lcr::Kind};

use super::script::*;
use crate::postgres::cluster::Cluster;

fn named(owner: &str, name: &str, object_id: u64, kind: Kind) -> Kind {
    let (object_owner, object_name) = (owner.to_owned(), name.to_owned());
    match kind {
        Kind::Table(table) => Kind::Table(TableDefinition { object_owner, object_name, object_id, ..table }),
        Kind::Row(row) => Kind::Row(RowLcr { object_owner, object_name, ..row }),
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
