//! What Oracle's values, LOB operations and definitions become in the destination.

use tailrace::proto::{Column, CommandType, NoticeKind, RowLcr, TableDefinition, ValueKind, column::Value, lcr::Kind};

use super::script::*;
use crate::postgres::cluster::Cluster;

#[test]
fn every_kind_of_value_is_stored_and_found_again() {
    let (stage, cluster) = (Stage::start(), Cluster::start());
    let [time, zoned, interval] = [Value::Timestamp, Value::ZonedTimestamp, Value::Interval];
    let cases = [
        (ValueKind::Number, Value::Number("-0.00000000000000000000000000000000000001".into()), ""),
        (ValueKind::Number, Value::Number("Infinity".into()), ""),
        (ValueKind::Text, Value::Text("'; DROP TABLE t; --\\\n中".into()), ""),
        (ValueKind::Raw, Value::Raw(vec![0, 0xFF]), "\\x00ff"),
        (ValueKind::Timestamp, time("-0043-03-15T12:00:00".into()), "0044-03-15 12:00:00 BC"),
        (ValueKind::Timestamp, time("0000-12-31T23:59:59.999999999".into()), "0001-12-31 23:59:59.999999 BC"),
        (ValueKind::ZonedTimestamp, zoned("2024-06-15T12:30:00-04:00[US/Eastern]".into()), "2024-06-15 16:30:00+00"),
        (ValueKind::ZonedTimestamp, zoned("-0043-03-15T12:00:00Z".into()), "0044-03-15 12:00:00+00 BC"),
        (ValueKind::Interval, interval("-P1DT2H3M4.5S".into()), "-1 days -02:03:04.5"),
        (ValueKind::Interval, interval("-P3Y7M".into()), "-3 years -7 mons"),
        (ValueKind::BinaryFloat, Value::BinaryFloat(f32::NAN), "NaN"),
        (ValueKind::BinaryFloat, Value::BinaryFloat(f32::from_bits(1)), "1e-45"),
        (ValueKind::BinaryDouble, Value::BinaryDouble(f64::NEG_INFINITY), "-Infinity"),
        (ValueKind::BinaryDouble, Value::BinaryDouble(0.1 + 0.2), "0.30000000000000004"),
        (ValueKind::Boolean, Value::Boolean(true), "t"),
        (ValueKind::Text, Value::Null(true), "NULL"),
    ];
    let names: Vec<_> = (0..cases.len()).map(|number| format!("C{number}")).collect();
    let columns: Vec<_> = names.iter().zip(&cases).map(|(name, case)| (name.as_str(), case.0)).collect();
    let row: Vec<_> = names.iter().zip(&cases).map(|(name, case)| (name.as_str(), case.1.clone())).collect();
    // Without a key, so that the delete has to match every value, and to take only one of two equal rows.
    stage.commit([Kind::Table(table(&columns)), insert(&row), insert(&row), delete(&row)]);
    stage.apply(&cluster, &[]).succeeded();

    let expected = cases.iter().map(|(_, value, shown)| match value {
        Value::Number(same) | Value::Text(same) => same.as_str(),
        _ => shown,
    });
    assert_eq!(cluster.sql("SET TimeZone = UTC; TABLE app.t"), [expected.collect::<Vec<_>>().join("|")]);
}

#[test]
fn lobs_are_written_whole_and_in_part() {
    let (stage, cluster) = (Stage::start(), Cluster::start());
    let blob = |bytes: &[u8]| ("BLOB", Value::Raw(bytes.to_vec()));
    let write = |value, offset, last| Kind::Row(RowLcr { piecewise: true, ..piece(1, value, offset, last) });
    let edit = |command, column: &str, lob_offset, lob_operation_size| {
        let (lob_column, piecewise) = (column.into(), true);
        Kind::Row(RowLcr { lob_column, lob_offset, lob_operation_size, piecewise, ..change(command, &[], &[id(1)]) })
    };
    let columns =
        [("ID", ValueKind::Number), ("CLOB", ValueKind::Text), ("BLOB", ValueKind::Raw), ("V", ValueKind::Text)];
    let steps = [
        (
            vec![
                Kind::Table(table(&columns)),
                insert(&[id(1), chunked("CLOB"), chunked("BLOB")]),
                Kind::Row(piece(1, text("CLOB", "é1"), 1, false)),
                Kind::Row(piece(1, text("CLOB", "23"), 3, true)),
                Kind::Row(piece(1, blob(&[1, 2, 3]), 1, true)),
            ],
            "é123|\\x010203",
        ),
        (vec![update(&[id(1)], &[text("V", "absent is not NULL")])], "é123|\\x010203"),
        (vec![write(text("CLOB", "ü"), 2, false), write(text("CLOB", "x"), 3, true)], "éüx3|\\x010203"),
        (vec![write(text("CLOB", "z"), 7, true), write(blob(&[9]), 5, true)], "éüx3  z|\\x0102030009"),
        (
            vec![edit(CommandType::LobErase, "CLOB", 2, 2), edit(CommandType::LobErase, "BLOB", 3, 100)],
            "é  3  z|\\x0102000000",
        ),
        (vec![edit(CommandType::LobTrim, "CLOB", 0, 4), edit(CommandType::LobTrim, "BLOB", 0, 0)], "é  3|\\x"),
    ];
    for (changes, expected) in steps {
        stage.commit(changes);
        stage.apply(&cluster, &[]).succeeded();
        assert_eq!(cluster.sql("SELECT clob, blob FROM app.t"), [expected]);
    }
    stage.commit([insert(&[id(2), chunked("CLOB")]), Kind::Row(piece(2, text("CLOB", "half"), 1, false))]);
    stage.apply(&cluster, &[]).failed_with("lacks a piece");
    assert_eq!(cluster.sql("SELECT count(*) FROM app.t"), ["1"]);
}

#[test]
fn keyless_rows_that_differ_only_in_a_lob_are_not_confused() {
    let (stage, cluster) = (Stage::start(), Cluster::start());
    let row = |lob| insert(&[text("V", "same"), text("CLOB", lob)]);
    stage.commit([Kind::Table(table(&[("V", ValueKind::Text), ("CLOB", ValueKind::Text)])), row("a"), row("a")]);
    stage.commit([delete(&[text("V", "same")]), row("b")]);
    stage.commit([delete(&[text("V", "same")])]);
    stage.apply(&cluster, &[]).failed_with("several that differ");
    assert_eq!(cluster.sql("SELECT clob FROM app.t ORDER BY 1"), ["a", "b"]);
}

#[test]
fn tables_follow_their_definitions() {
    let (stage, cluster) = (Stage::start(), Cluster::start());
    let step = |kinds: Vec<Kind>, query: &str| {
        stage.commit(kinds);
        stage.apply(&cluster, &[]).succeeded();
        cluster.sql(query)
    };
    const ROWS: &str = "SELECT row_to_json(t) FROM app.t";
    let mut shape = table(&[("ID", ValueKind::Number), ("V", ValueKind::Text), ("Mixed", ValueKind::Text)]);
    shape.columns[2].added_default = Some(Column { name: String::new(), value: Some(text("", "it's").1) });
    shape.columns[2].length = Some(4);
    step(vec![plain_table(), insert(&[id(1), text("V", "v")])], ROWS);
    assert_eq!(step(vec![Kind::Table(shape.clone())], ROWS), [r#"{"id":1,"v":"v","Mixed":"it's"}"#]);

    shape.columns.remove(1);
    (shape.columns[1].name, shape.columns[1].length) = ("W".into(), Some(9));
    let longer = update(&[id(1), text("W", "it's")], &[text("W", "nine long")]);
    assert_eq!(step(vec![Kind::Table(shape.clone()), longer], ROWS), [r#"{"id":1,"w":"nine long"}"#]);

    let moved = TableDefinition { object_owner: "OLD".into(), object_name: "U".into(), ..shape.clone() };
    assert_eq!(step(vec![notice(NoticeKind::TableRenamed), Kind::Table(moved)], "SELECT id FROM old.u"), ["1"]);
    let successor = Kind::Table(TableDefinition { object_id: 2, ..shape });
    let kinds = vec![successor, insert(&[id(1)]), notice(NoticeKind::TableTruncated), insert(&[id(2)])];
    assert_eq!(step(kinds, ROWS), [r#"{"id":2,"w":null}"#]);
    assert_eq!(step(vec![notice(NoticeKind::TableDropped)], "SELECT to_regclass('app.t')"), ["NULL"]);
}

#[test]
fn the_destinations_own_table_is_used_as_it_is_and_its_triggers_stay_quiet() {
    let (stage, cluster) = (Stage::start(), Cluster::start());
    cluster.sql(
        "CREATE SCHEMA app; CREATE DOMAIN app.short AS varchar(5);
         CREATE TABLE app.t (note text DEFAULT 'ours', v app.short, id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY);
         CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE ''fired''; END';
         CREATE TRIGGER refuse BEFORE INSERT OR UPDATE ON app.t EXECUTE FUNCTION refuse()",
    );
    stage.commit([plain_table(), insert(&[id(7), text("V", "a")]), update(&[id(7)], &[id(7), text("V", "b")])]);
    stage.commit([insert(&[id(8), text("V", "too long")])]);
    stage.apply(&cluster, &[]).failed_with("value too long");
    assert_eq!(cluster.sql("TABLE app.t"), ["ours|b|7"]);
}

fn typed<'a>(column: &'a str, type_name: &str, text: &str) -> (&'a str, Value) {
    (column, Value::Typed(tailrace::proto::TypedText { type_name: type_name.into(), text: text.into() }))
}

/// `ID`, and a column `V` of one of Oracle's large types.
fn table_with(type_name: &str, kind: ValueKind) -> Kind {
    let mut definition = table(&[("ID", ValueKind::Number), ("V", kind)]);
    definition.columns[1].type_name = type_name.into();
    definition.columns[1].lob = true;
    Kind::Table(definition)
}

#[test]
fn a_vector_in_pieces_becomes_one_array() {
    let (stage, cluster) = (Stage::start(), Cluster::start());
    stage.commit([
        table_with("VECTOR", ValueKind::Typed),
        insert(&[id(1), chunked("V")]),
        Kind::Row(piece(1, typed("V", "VECTOR", "[0.5,-1"), 1, false)),
        Kind::Row(piece(1, typed("V", "VECTOR", "e-7]"), 8, true)),
    ]);
    stage.apply(&cluster, &[]).succeeded();
    assert_eq!(cluster.sql("SELECT v, pg_typeof(v) FROM app.t"), ["{0.5,-1e-07}|double precision[]"]);
}

#[test]
fn a_column_that_the_source_begins_to_capture_is_not_added_empty_to_rows_that_have_values() {
    let (stage, cluster) = (Stage::start(), Cluster::start());
    stage.commit([table_with("JSON", ValueKind::Unspecified), insert(&[id(1), ("V", Value::Null(true))])]);
    stage.apply(&cluster, &[]).succeeded();
    stage.commit([table_with("JSON", ValueKind::Typed), insert(&[id(2), typed("V", "JSON", "[1]")])]);
    stage.apply(&cluster, &[]).failed_with("with the values that it has in the source");
    cluster.sql("ALTER TABLE app.t ADD v jsonb");
    stage.apply(&cluster, &[]).succeeded();
    assert_eq!(cluster.sql("SELECT v FROM app.t WHERE id = 2"), ["[1]"]);
}
