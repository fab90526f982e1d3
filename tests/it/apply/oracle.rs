//! Simulated Oracle redo, applied to PostgreSQL, against the rows that the simulator says it committed.

use std::{collections::BTreeMap, fs, path::Path};

use serde_json::{Map, Value, json};

use crate::{
    postgres::cluster::{Cluster, Session},
    support::{Server, arg, run, simulate, wait_until},
};

type Row = Map<String, Value>;

/// Each table's rows by their first column, which is the key.
#[derive(Default)]
struct Tables(BTreeMap<String, BTreeMap<String, Row>>);

impl Tables {
    fn replay(&mut self, change: &Value) {
        let name = change["table"].as_str().unwrap();
        let image = |side: &str| change[side].as_object().cloned().unwrap_or_default();
        let key = |row: &Row| row.values().next().unwrap()["number"].as_str().unwrap().to_owned();
        let rows = self.0.entry(name.to_owned()).or_default();
        match change["op"].as_str().unwrap() {
            "DDL" => self.replay_ddl(name, change["ddl"].as_str().unwrap()),
            "INSERT" => assert!(rows.insert(key(&image("new")), image("new")).is_none()),
            "DELETE" => drop(rows.remove(&key(&image("old"))).unwrap()),
            "UPDATE" => {
                let mut row = rows.remove(&key(&image("old"))).unwrap();
                // A row that moves may repeat the LOBs that it keeps.
                row.extend(image("new").into_iter().filter(|(_, value)| value.get("any_of").is_none()));
                rows.insert(key(&row), row);
            }
            _ => edit_blob(rows.get_mut(&key(&image("new"))).unwrap(), change),
        }
    }

    fn replay_ddl(&mut self, name: &str, text: &str) {
        let words: Vec<_> = text.split([' ', '(', ')']).filter(|word| !word.is_empty()).collect();
        let rows = self.0.get_mut(name).unwrap();
        match (words[0], &words[3..]) {
            ("DROP", _) => drop(self.0.remove(name)),
            ("TRUNCATE", _) => rows.clear(),
            ("ALTER", ["RENAME", "TO", new]) => {
                let rows = self.0.remove(name).unwrap();
                self.0.insert((*new).to_owned(), rows);
            }
            ("ALTER", ["RENAME", "COLUMN", old, "TO", new]) => rows.values_mut().for_each(|row| {
                let renamed = |column: String| if column == *old { (*new).to_owned() } else { column };
                *row = std::mem::take(row).into_iter().map(|(column, value)| (renamed(column), value)).collect();
            }),
            ("ALTER", ["DROP", "COLUMN", column] | ["SET", "UNUSED", column]) => {
                rows.values_mut().for_each(|row| drop(row.shift_remove(*column)));
            }
            ("ALTER", ["ADD", column, ..]) if *column != "PARTITION" => {
                let default = text.split_once(" DEFAULT ").map(|(_, rest)| rest.trim_end_matches(')'));
                let default = default.map(|rest| rest.trim_end_matches(" NOT NULL").trim_matches('\''));
                let value = default.map_or(Value::Null, |default| json!({"text": default}));
                rows.values_mut().for_each(|row| drop(row.insert((*column).to_owned(), value.clone())));
            }
            _ => {}
        }
    }

    fn assert_equal_to(&self, replica: &Session) {
        let names = replica.sql("SELECT upper(tablename) FROM pg_tables WHERE schemaname = 'app'");
        assert!(names.iter().all(|name| self.0.contains_key(name)), "{names:?}");
        for (table, rows) in &self.0 {
            assert_eq!(replica.sql(&format!("SELECT count(*) FROM app.{table}")), [rows.len().to_string()], "{table}");
            for (key, row) in rows {
                let differs = |(column, value): (&String, &Value)| {
                    let is_years = value["interval"].as_str().is_some_and(|text| text.contains('Y'));
                    let stored = match value.get("text") {
                        // `xml` has no `=`.
                        Some(_) => format!("{column}::text"),
                        None if is_years => months(column),
                        None => column.clone(),
                    };
                    format!("CASE WHEN {stored} IS DISTINCT FROM {} THEN '{column}' END", literal(value))
                };
                let (differing, key_column) = (row.iter().map(differs).collect::<Vec<_>>(), row.keys().next().unwrap());
                let query = format!(
                    "SELECT concat_ws(' ', {}), (SELECT count(*) FROM json_object_keys(to_json(whole)))
                     FROM app.{table} whole WHERE {key_column} = {key}",
                    differing.join(", ")
                );
                assert_eq!(replica.sql(&query), [format!("|{}", row.len())], "{table}, row {key}");
            }
        }
    }
}

fn edit_blob(row: &mut Row, change: &Value) {
    let column = change["lob_column"].as_str().unwrap();
    let bytes = |value: &Value| hex::decode(value["raw"].as_str().unwrap()).unwrap();
    let number = |name: &str| change[name].as_u64().unwrap() as usize;
    let mut blob = bytes(&row[column]);
    match change["op"].as_str().unwrap() {
        "LOB_TRIM" => blob.truncate(number("lob_size")),
        "LOB_ERASE" => {
            blob.iter_mut().skip(number("lob_offset") - 1).take(number("lob_size")).for_each(|byte| *byte = 0)
        }
        _ => {
            let (start, piece) = (number("lob_offset") - 1, bytes(&change["new"][column]));
            blob.resize(blob.len().max(start + piece.len()), 0);
            blob[start..start + piece.len()].copy_from_slice(&piece);
        }
    }
    row[column] = json!({"raw": hex::encode(blob)});
}

/// The simulator's year intervals can exceed PostgreSQL's, so they are kept as text. Equal ones differ in spelling.
fn months(text: &str) -> String {
    let part = |unit| format!("coalesce(substring({text} FROM '(\\d+){unit}')::bigint, 0)");
    format!("(12 * {} + {}) * (1 - 2 * ({text} LIKE '-%')::int)", part('Y'), part('M'))
}

/// SQL for a true value, as far as PostgreSQL's type holds it.
fn literal(value: &Value) -> String {
    let Some((kind, content)) = value.as_object().and_then(|value| value.iter().next()) else { return "NULL".into() };
    let mut text = content.as_str().map_or_else(|| content.to_string(), |text| text.replace('\'', "''"));
    if matches!(kind.as_str(), "timestamp" | "zoned" | "interval") {
        text.truncate(text.find('[').unwrap_or(text.len()));
        if let Some(point) = text.find('.') {
            let digits = text[point + 1..].bytes().take_while(u8::is_ascii_digit).count();
            text.replace_range(point + 1 + digits.min(6)..point + 1 + digits, "");
        }
    }
    match (kind.as_str(), text.strip_prefix('-')) {
        ("raw", _) => format!("'\\x{text}'"),
        ("vector", _) => format!("'{}'", dense(&text)),
        ("interval", _) if text.contains('Y') => months(&format!("'{text}'")),
        ("interval", Some(positive)) => format!("-interval '{positive}'"),
        ("timestamp" | "zoned", before) if before.is_some() || text.starts_with("0000") => {
            let (year, rest) = before.unwrap_or(&text).split_once('-').unwrap();
            format!("'{:04}-{rest} BC'", year.parse::<u32>().unwrap() + 1)
        }
        _ => format!("'{text}'"),
    }
}

/// An array of all of a vector's elements.
fn dense(vector: &str) -> String {
    let items = |list: &'_ str| list.trim_matches(['[', ']']).split(',').map(str::to_owned).collect::<Vec<_>>();
    let elements = match vector.split(",[").collect::<Vec<_>>()[..] {
        [dimensions, indexes, values] => {
            let mut all = vec!["0".to_owned(); dimensions[1..].parse().unwrap()];
            items(indexes).iter().zip(items(values)).for_each(|(at, value)| all[at.parse::<usize>().unwrap()] = value);
            all
        }
        _ => items(vector),
    };
    format!("{{{}}}", elements.join(","))
}

fn truth(directory: &Path) -> Vec<Value> {
    let lines = fs::read_to_string(directory.join("expected.jsonl")).unwrap();
    lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// `directory` is the simulator's.
pub fn assert_has_true_rows(directory: &Path, replica: &Session) {
    let mut tables = Tables::default();
    truth(directory).iter().for_each(|change| tables.replay(change));
    tables.assert_equal_to(replica);
}

/// Rows that leave with a partition are not in the redo, so no replica could follow.
fn loses_rows(change: &Value) -> bool {
    let text = change["ddl"].as_str().unwrap_or_default();
    ["DROP PARTITION", "TRUNCATE PARTITION", "EXCHANGE PARTITION"].iter().any(|words| text.contains(words))
}

fn replicate(flags: &[&str]) -> Vec<Value> {
    let (server, cluster) = (Server::start(), Cluster::start());
    let simulated = |seed: u32| {
        let directory = server.dir().join(format!("seed-{seed}"));
        simulate(&directory, &[flags, &["--seed", &seed.to_string()]].concat());
        (truth(&directory), directory)
    };
    let (changes, directory) = (1..50).map(simulated).find(|(changes, _)| !changes.iter().any(loses_rows)).unwrap();
    let (dictionary, redo) = (arg(directory.join("dictionary.json")), arg(directory.join("redo")));
    server.cli(&["capture", "create", "ora", "--dictionary", &dictionary, "--archive-dir", &redo]);
    server.cli(&["rule", "add", "ora", "--schema", "app"]);
    // It holds the queue while the probe reads.
    server.cli(&["subscribe", "ora", "--subscriber", "apply", "--idle-exit", "0", "--no-ack"]);
    server.cli(&["capture", "start", "ora"]);

    let last_scn = changes.last().unwrap()["commit_scn"].as_u64().unwrap();
    wait_until("the capture to reach the last commit", || {
        let lcrs = server.cli(&["subscribe", "ora", "--subscriber", "probe", "--idle-exit", "0"]).json_values();
        lcrs.iter().any(|lcr| lcr["commitScn"].as_str().is_some_and(|scn| scn.parse::<u64>().unwrap() >= last_scn))
    });
    run(&mut server.command(&["apply", "ora", "--to", &cluster.url(), "--idle-exit", "0"])).succeeded();
    assert_has_true_rows(&directory, &cluster.session());

    cluster.sql("CREATE DATABASE printed");
    let printed = cluster.session_for("postgres", "printed");
    printed.sql(&server.cli(&["schema", "ora"]).stdout);
    let columns = "SELECT table_name, column_name, data_type FROM information_schema.columns WHERE table_schema = 'app' ORDER BY 1, 2";
    assert_eq!(printed.sql(columns), cluster.sql(columns));
    changes
}

#[test]
fn lobs_savepoints_and_ddl_give_the_true_rows() {
    let shapes = "savepoints,ddl,huge-lob,piecewise-lobs";
    let changes = replicate(&["--rows", "800", "--workload", "lobs", "--shape", shapes, "--lob-size", "2MiB"]);
    for operation in ["INSERT", "UPDATE", "DELETE", "LOB_WRITE", "LOB_TRIM", "LOB_ERASE", "DDL"] {
        assert!(changes.iter().any(|change| change["op"] == operation), "no {operation}");
    }
}

#[test]
fn documents_longs_and_compressed_lobs_give_the_true_rows() {
    let shapes = "documents,longs,compressed-lobs,huge-lob,savepoints,migrated,key-logging";
    replicate(&["--rows", "250", "--release", "23", "--shape", shapes, "--lob-size", "1200KiB"]);
}

#[test]
fn every_scalar_type_gives_its_true_value_with_only_keys_logged_or_all_columns() {
    for shapes in ["scalar-types", "scalar-types,key-logging"] {
        replicate(&["--rows", "600", "--release", "23", "--shape", shapes]);
    }
}

#[test]
fn index_organized_tables_and_loads_of_chained_rows_give_the_true_rows_across_a_resetlogs() {
    let changes =
        replicate(&["--rows", "400", "--shape", "index-organized,savepoints,chained-loads,chained,resetlogs"]);
    assert!(changes.iter().any(|change| change["table"] == "RATES" && change["op"] == "UPDATE"));
}
