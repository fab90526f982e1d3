//! What `mine` selects, and its SQL.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{
    Simulated,
    sqlplus::Database,
    truth::{fold, text},
};
use crate::support::{run, tailrace};

fn script(case: &Simulated, format: &str, flags: &[&str]) -> String {
    case.mine(&[&["--format", format], flags].concat()).succeeded().stdout
}

/// Asserts that the tables have the rows that all the changes leave, with their numbers, texts and bytes.
fn assert_holds(database: &Database, changes: &[Value]) {
    let mut rows: BTreeMap<(&str, String), serde_json::Map<String, Value>> = BTreeMap::new();
    let key_column = |table: &str| if table == "ORDERS" { "ORDER_ID" } else { "ID" };
    for change in changes.iter().filter(|change| change["op"] != "DDL") {
        let table = text(&change["table"]);
        let side = if change["op"] == "INSERT" { "new" } else { "old" };
        let key = (table, text(&change[side][key_column(table)]["number"]).to_owned());
        match change["new"].as_object().filter(|_| change["op"] != "DELETE") {
            Some(new) => rows.entry(key).or_default().extend(new.clone()),
            None => drop(rows.remove(&key)),
        }
    }
    assert_eq!(database.tables.values().map(Vec::len).sum::<usize>(), rows.len());
    for ((table, key), columns) in rows {
        let row = database.tables[table].iter().find(|row| row[key_column(table)] == key).unwrap();
        for (name, value) in columns {
            let (kind, own) = value.as_object().unwrap().iter().next().unwrap();
            let expected = match kind.as_str() {
                "null" => None,
                "number" | "text" if !text(own).ends_with("Infinity") => Some(text(own).to_owned()),
                "raw" => Some(format!("#{}", text(own))),
                "timestamp" => Some(text(own).replace('T', " ")),
                _ => continue,
            };
            assert!(row.get(&name) == expected.as_ref(), "{table}.{name} of row {key}");
        }
    }
}

#[test]
fn the_sql_and_then_its_undo_bring_the_tables_back_to_where_they_began() {
    let shapes = "scalar-types,chained,wide,index-organized,inline-lobs,savepoints,migrated,chained-loads,arrays";
    for flags in ["--seed 1 --release 23", "--seed 2 --shape key-logging --character-set ZHS16GBK"] {
        let case = Simulated::new(&format!("--rows 600 --shape {shapes} {flags}"));
        let changes = case.assert_mined(&[]);
        let middle = changes[changes.len() / 2]["commit_scn"].to_string();
        let mut database = Database::default();
        database.run(&script(&case, "sql", &["--maximum-scn", &middle]));
        let began = database.contents();

        database.run(&script(&case, "sql", &["--start-scn", &middle]));
        assert_holds(&database, &changes);
        assert!(began.len() >= 6 && database.contents() != began);

        database.run(&script(&case, "undo-sql", &["--start-scn", &middle]));
        assert!(database.contents() == began, "{flags}");
        database.run(&script(&case, "undo-sql", &["--maximum-scn", &middle]));
        assert!(database.contents().is_empty() && database.statements > 1200);
    }
}

#[test]
fn large_lobs_are_written_in_parts_and_an_undo_says_which_old_values_it_lacks() {
    let case = Simulated::new("--rows 60 --shape securefile-lobs,huge-lob --lob-size 600KiB --rows-per-transaction 3");
    let mut database = Database::default();
    database.run(&script(&case, "sql", &[]));
    assert_holds(&database, &case.assert_mined(&[]));

    let case = Simulated::new("--scenario lob-states");
    let undo = case.mine(&["--format", "undo-sql"]).succeeded();
    assert!(undo.stderr.contains("in place of SQL: 1"), "{}", undo.stderr);
    let steps: Vec<_> =
        undo.stdout.lines().filter(|line| !matches!(line.get(..4), None | Some("-- T" | "COMM"))).collect();
    assert_eq!(steps[0], r#"UPDATE "APP"."D" SET "C" = EMPTY_CLOB() WHERE "ID" = 1;"#);
    assert!(steps[1].starts_with(r#"-- NO STATEMENT: the log lacks the old value of "C""#));
    assert_eq!(
        steps[3..],
        [r#"UPDATE "APP"."D" SET "N" = 0 WHERE "ID" = 1;"#, r#"DELETE FROM "APP"."D" WHERE "ID" = 1;"#]
    );
}

#[test]
fn piecewise_changes_are_repeated_on_the_lob() {
    let case = Simulated::new("--rows 20 --shape piecewise-lobs");
    let mut expected = Vec::new();
    for change in case.assert_mined(&[]).iter().filter(|change| change["table"] == "SECURE_FILES") {
        let data = hex::decode(text(&change["new"]["SCAN"]["raw"])).unwrap();
        let start = (change["lob_offset"].as_u64().unwrap() as usize).saturating_sub(1);
        let size = change["lob_size"].as_u64().unwrap() as usize;
        match text(&change["op"]) {
            "LOB_TRIM" => expected.truncate(size),
            "LOB_ERASE" => expected[start..start + size].fill(0),
            _ => drop(expected.splice(start..expected.len().min(start + data.len()), data)),
        }
    }
    let mut database = Database::default();
    database.run(&script(&case, "sql", &[]));
    assert!(
        expected.len() > 4000 && database.tables["SECURE_FILES"][0]["SCAN"] == format!("#{}", hex::encode(expected))
    );
}

#[test]
fn statements_have_the_columns_of_their_time_although_the_ddl_is_left_out() {
    let case = Simulated::new("--scenario changing-columns");
    let last = case.changes.last().unwrap();
    let undo = script(&case, "undo-sql", &["--where", ":command_type = 'INSERT' AND :object_name = 'T'"]);
    let heading = format!(
        "-- Transaction {}, committed at 2026-03-09T09:00:00Z (SCN {}) by \"APP\"",
        text(&last["xid"]),
        last["commit_scn"]
    );
    assert!(
        undo.starts_with(&format!("{heading}\nDELETE FROM \"APP\".\"T\" WHERE \"ID\" = 3;\nCOMMIT;\n\n")),
        "{undo}"
    );
    // The column W was added before this SCN.
    let redo = script(&case, "sql", &["--start-scn", &last["commit_scn"].to_string()]);
    assert!(redo.contains(r#"INSERT INTO "APP"."T" ("ID", "W") VALUES (3, 6);"#) && !redo.contains("ADD (W"), "{redo}");
}

#[test]
fn no_undo_is_printed_if_mining_fails() {
    let case = Simulated::new("--rows 20 --fault nologging");
    assert_eq!(case.mine(&["--format", "undo-sql"]).failed_with("NOLOGGING").stdout, "");
}

#[test]
fn a_condition_selects_by_columns_user_and_transaction_name() {
    let case = Simulated::new("--rows 300 --shape sessions,ddl");
    let all = case.assert_mined(&[]);
    let assert_selects = |flags: &[&str], is_wanted: &dyn Fn(&Value) -> bool| {
        let expected: Vec<_> = all.iter().filter(|change| is_wanted(change)).cloned().collect();
        assert!(!expected.is_empty() && expected.len() < all.len(), "{flags:?}");
        assert!(fold(&case.mine(flags).succeeded().json_values()).unwrap() == expected, "{flags:?}");
    };
    assert_selects(&["--where", ":user_name = 'WEB'"], &|change| change["user"] == "WEB");
    assert_selects(&["--where", ":transaction_name like 'job%'"], &|change| change["transaction_name"] != "");
    assert_selects(&["--table", "app.orders", "--where", "old.status = 'PAID'"], &|change| {
        change["old"]["STATUS"]["text"] == "PAID"
    });
    case.mine(&["--table", "app.orders", "--where", "statsu = 'PAID'"]).failed_with("STATUS");
    case.mine(&["--where", " "]).failed_with("no condition");
    let keys_only = Simulated::new("--rows 100 --shape key-logging");
    keys_only.mine(&["--table", "app.orders", "--where", "status = 'PAID'"]).failed_with("--skipped-transactions");
}

#[test]
fn a_period_selects_by_commit_time() {
    // The simulated clock takes about 5,000 rows to move a second.
    let case = Simulated::new("--rows 12000");
    let commits = |flags: &[&str]| {
        let mut mine = tailrace();
        mine.args(["mine", "--dictionary", "dictionary.json", "redo", "--format", "sql"]).args(flags);
        let script = run(mine.current_dir(&case.dir).env("TZ", "JST-9")).succeeded().stdout;
        script.lines().filter(|line| line.starts_with("-- Transaction")).map(str::to_owned).collect::<Vec<_>>()
    };
    let mut second = commits(&[]);
    let all = second.len();
    second.retain(|heading| heading.contains("09:00:01Z"));
    assert!(!second.is_empty() && second.len() < all);
    assert_eq!(commits(&["--since", "2026-03-09 18:00:01", "--until", "2026-03-09T10:00:02+01:00"]), second);
    assert_eq!(commits(&["--since", "5m ago"]).len(), 0);
    case.mine(&["--since", "yesterday"]).failed_with("write a time");
    case.mine(&["--since", "2026-03-10", "--until", "2026-03-09"]).failed_with("not before");
}
