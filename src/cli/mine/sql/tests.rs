//! Whole scripts, for what the simulator's tables do not have.

use std::fs;

use super::*;
use crate::{
    capture::tests::Empty,
    proto::{Column, ColumnDefinition, Commit, DdlLcr, Unavailable, ValueKind, column::Value},
};

/// APP.T, with the columns ID and another.
fn table(has_key: bool, name: &str, type_name: &str) -> TableDefinition {
    let id = ColumnDefinition { name: "ID".into(), ..Default::default() };
    let lob = type_name != "VARCHAR2";
    let other = ColumnDefinition {
        name: name.into(),
        type_name: type_name.into(),
        kind: ValueKind::Text.into(),
        lob,
        ..id.clone()
    };
    TableDefinition {
        object_owner: "APP".into(),
        object_name: "T".into(),
        columns: vec![id, other],
        primary_key: if has_key { vec!["ID".into()] } else { Vec::new() },
        ..Default::default()
    }
}

fn row(command: CommandType, old: &[(&str, Value)], new: &[(&str, Value)]) -> Kind {
    let columns = |image: &[(&str, Value)]| {
        image.iter().map(|(name, value)| Column { name: (*name).into(), value: Some(value.clone()) }).collect()
    };
    Kind::Row(RowLcr {
        command_type: command.into(),
        object_owner: "APP".into(),
        object_name: "T".into(),
        row_id: "AAA".into(),
        old_values: columns(old),
        new_values: columns(new),
        ..Default::default()
    })
}

fn id() -> (&'static str, Value) {
    ("ID", Value::Number("1".into()))
}

fn text(text: &str) -> Value {
    Value::Text(text.into())
}

/// The lines between a transaction's heading and its commit, and how many changes have no statement.
fn script(direction: Direction, table: TableDefinition, changes: &[Kind]) -> (String, u64) {
    let out = tempfile::NamedTempFile::new().unwrap();
    let mut writer =
        SqlWriter::new(Box::new(out.reopen().unwrap()), direction, Arc::new(Empty), &std::env::temp_dir()).unwrap();
    for kind in [&[Kind::Table(table)], changes, &[Kind::Commit(Commit {})]].concat() {
        let lcr = Lcr {
            transaction_id: "1.2.3".into(),
            commit_scn: 9,
            user_name: "U\nDROP".into(),
            kind: Some(kind),
            ..Default::default()
        };
        writer.add(&lcr).unwrap();
    }
    let refused = writer.finish().unwrap();
    let heading = "-- Transaction 1.2.3, committed at a time that is not logged (SCN 9) by \"U\\nDROP\"\n";
    let script = fs::read_to_string(out.path()).unwrap();
    (script.strip_prefix(heading).unwrap().strip_suffix("\nCOMMIT;\n\n").unwrap().to_owned(), refused)
}

#[test]
fn a_name_stays_a_name_whatever_it_holds() {
    let update = |name: &str| {
        let change = row(CommandType::Update, &[id(), (name, text("a"))], &[(name, text("b"))]);
        script(Direction::Undo, table(true, name, "VARCHAR2"), &[change]).0
    };
    assert_eq!(update("R&D's"), "SET DEFINE OFF\nUPDATE \"APP\".\"T\" SET \"R&D's\" = 'a' WHERE \"ID\" = 1;");
    assert_eq!(
        update("x\n/\ny"),
        "BEGIN\n  EXECUTE IMMEDIATE 'UPDATE \"APP\".\"T\" SET \"x' || CHR(10) || '/' || CHR(10) || \
         'y\" = ''a'' WHERE \"ID\" = 1';\nEND;\n/"
    );
}

#[test]
fn a_row_without_a_key_is_found_by_all_its_values_or_else_by_a_rowid_that_still_holds() {
    let delete = row(CommandType::Delete, &[id(), ("V", Value::Null(true))], &[]);
    let expected = r#"DELETE FROM "APP"."T" WHERE "ID" = 1 AND "V" IS NULL AND ROWNUM = 1;"#;
    assert_eq!(script(Direction::Redo, table(false, "V", "VARCHAR2"), std::slice::from_ref(&delete)).0, expected);

    let update = row(CommandType::Update, &[("V", text("a"))], &[("V", Value::Null(true))]);
    let by_row_id = r#"UPDATE "APP"."T" SET "V" = 'a' WHERE "V" IS NULL AND ROWID = 'AAA';"#;
    assert_eq!(
        script(Direction::Undo, table(true, "V", "VARCHAR2"), std::slice::from_ref(&update)),
        (by_row_id.into(), 0)
    );

    let (undo, refused) = script(Direction::Undo, table(true, "V", "VARCHAR2"), &[update, delete]);
    let lines: Vec<_> = undo.lines().collect();
    assert_eq!(lines[0], r#"INSERT INTO "APP"."T" ("ID", "V") VALUES (1, NULL);"#);
    assert!(lines[1].starts_with("-- NO STATEMENT: the log lacks the row's key"));
    assert_eq!((lines[2], refused), (&*format!("--   {by_row_id}"), 1));
}

#[test]
fn what_has_no_statement_is_only_comments() {
    let lost = Value::Unavailable(Unavailable { message: "why".into() });
    let changes = [
        row(CommandType::Delete, &[id(), ("V", lost.clone())], &[]),
        row(CommandType::Delete, &[id()], &[]),
        row(CommandType::Update, &[id(), ("V", lost)], &[("V", text("b"))]),
        row(CommandType::Update, &[id()], &[("V", text("b"))]),
        row(CommandType::Delete, &[id(), ("V", text(&"x".repeat(32_761)))], &[]),
        row(CommandType::LobTrim, &[], &[id()]),
        Kind::Ddl(DdlLcr { ddl_text: "DROP TABLE t -\n/\rDROP USER u;".into(), ..Default::default() }),
    ];
    let (undo, refused) = script(Direction::Undo, table(true, "V", "LONG"), &changes);
    assert_eq!(refused, 7);
    assert!(undo.split(['\n', '\r']).all(|line| line.starts_with("-- ") && !line.ends_with('-')), "{undo}");
    assert!(undo.contains(r#"-- NO STATEMENT: the log lacks the old value of "V" (why)"#));
}

#[test]
fn a_long_goes_through_a_variable_of_pl_sql() {
    let insert = row(CommandType::Insert, &[], &[id(), ("V", text(&"x".repeat(5000)))]);
    let (redo, _) = script(Direction::Redo, table(true, "V", "LONG"), &[insert]);
    let block = "DECLARE\n  tailrace$value LONG := DBMS_LOB.SUBSTR(:v1, 32760, 1);\nBEGIN\n  \
                 INSERT INTO \"APP\".\"T\" (\"ID\", \"V\") VALUES (1, tailrace$value);\nEND;\n/\n";
    assert!(redo.starts_with("VARIABLE v1 CLOB\n") && redo.contains(block), "{redo}");
    assert_eq!(redo.matches('x').count(), 5000);
}
