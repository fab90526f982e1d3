//! Compares LCRs, as `tailrace mine` and `tailrace subscribe` print them, with what a case says that they must be.
//!
//! A case is a folder with `redo/`, `dictionary.json` and `expected.json`. The last has `about`, the counts `rows`,
//! `ddl` and `transactions`, and `changes_file`. After a fault it also has `error`: a reader must fail with one of
//! these words, after exactly the listed changes. The changes are one a line, in commit order:
//!
//! ```json
//! {"xid":"8.14.48730","commit_scn":2400012,"op":"UPDATE","owner":"APP","table":"T","scn":2400009,
//!  "old":{"ID":{"number":"2"},"V":null},"new":{"V":{"text":"b"}},"rowid":"AAASERAAHAAAACHAAB"}
//! ```
//!
//! - `op` is `INSERT`, `UPDATE`, `DELETE`, `DDL`, or a piecewise `LOB_WRITE`, `LOB_ERASE` or `LOB_TRIM`, which has
//!   `lob_column`, `lob_offset` and `lob_size`.
//! - `scn` is that of the change's first vector. It is left out for DDL, piecewise changes and split undo.
//! - For an update, `new` is laid over `old` before comparing. `optional` names unchanged columns that the redo happens
//!   to hold and a reader may leave out.
//! - DDL has its kind in `command`, its text in `ddl`, the table's id in `object`, and in `dictionary` the SYS rows
//!   that describe the table afterwards. With a foreign key, `base_table` is the table that has it.
//! - The shape `sessions` adds `user` and `transaction_name`.
//! - A value is `null`, or an object with one key: `number`, `text`, `raw` (hex), `timestamp`, `zoned`, `interval`,
//!   `float`, `double`, `boolean`, `rowid`, `json`, `vector` or `unavailable`. `any_of` lists several right values.
//!
//! An insert with an empty locator and the update that fills that LOB are one `INSERT`. The rows that DROP COLUMN
//! rewrites are not changes, and the DDL of CREATE TABLE AS SELECT comes before its rows.

use std::{
    fs,
    path::{Path, PathBuf},
};

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Map, Value, json};

use super::values::same_value;
use crate::support::{Outcome, run, tailrace};

/// The first difference found.
pub type Verdict<T = ()> = Result<T, String>;

const FACTS: [&str; 16] = [
    "op",
    "owner",
    "table",
    "rowid",
    "xid",
    "scn",
    "commit_scn",
    "database",
    "command",
    "ddl",
    "base_table",
    "user",
    "transaction_name",
    "lob_column",
    "lob_offset",
    "lob_size",
];

/// A simulated case has its dictionary in both formats: Tailrace's own, and OpenLogReplicator's.
pub const SNAPSHOT: &str = "tailrace-dictionary.txt";
pub const CHECKPOINT: &str = "dictionary.json";
pub const FORMATS: [&str; 2] = [SNAPSHOT, CHECKPOINT];

pub struct Case {
    pub dir: PathBuf,
    expected: Value,
    pub changes: Vec<Value>,
}

impl Case {
    pub fn open(dir: &Path) -> Self {
        let expected: Value = serde_json::from_slice(&fs::read(dir.join("expected.json")).unwrap()).unwrap();
        let changes = match expected["changes_file"].as_str() {
            Some(name) => {
                let lines = fs::read_to_string(dir.join(name)).unwrap();
                lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
            }
            None => expected["changes"].as_array().unwrap().clone(),
        };
        Self { dir: dir.to_owned(), expected, changes }
    }

    /// The archived log of a thread and sequence.
    pub fn log(&self, thread: u32, sequence: u32) -> PathBuf {
        let mut logs = fs::read_dir(self.dir.join("redo")).unwrap().map(|entry| entry.unwrap());
        let prefix = format!("arch{thread}_{sequence}_");
        logs.find(|entry| entry.file_name().to_string_lossy().starts_with(&prefix)).unwrap().path()
    }

    pub fn mine(&self, flags: &[&str]) -> Outcome {
        self.mine_with(CHECKPOINT, flags)
    }

    pub fn mine_with(&self, dictionary: &str, flags: &[&str]) -> Outcome {
        let dictionary = self.dir.join(dictionary);
        run(tailrace().arg("mine").arg("--dictionary").arg(dictionary).arg(self.dir.join("redo")).args(flags))
    }

    /// Mines the case with each dictionary that it has, asserts that every result is the expected one, and returns
    /// the changes.
    #[track_caller]
    pub fn assert_mined(&self, flags: &[&str]) -> Vec<Value> {
        let mut changes = None;
        for dictionary in FORMATS.into_iter().filter(|name| self.dir.join(name).exists()) {
            let outcome = self.mine_with(dictionary, flags);
            changes = Some(self.judge(&outcome).unwrap_or_else(|difference| {
                let about = &self.expected["about"];
                panic!("{difference}\ncase: {about} with {dictionary} and {flags:?}\nstderr: {}", outcome.stderr)
            }));
        }
        changes.expect("the case has no dictionary")
    }

    /// Asserts that a subscriber's LCRs are all of the case's changes.
    #[track_caller]
    pub fn assert_delivered(&self, lcrs: &[Value]) {
        let changes = fold(lcrs).unwrap();
        compare_prefix(&self.changes, &changes).unwrap();
        assert_eq!(changes.len(), self.changes.len(), "changes are missing");
    }

    /// Judges a run of `mine`: what it printed, where it stopped and what it said. Returns its changes.
    pub fn judge(&self, outcome: &Outcome) -> Verdict<Vec<Value>> {
        let changes = fold(&outcome.json_values())?;
        compare_prefix(&self.changes, &changes)?;
        let count = changes.len();
        if outcome.status.code().is_none() || outcome.stderr.contains("panicked at") {
            return Err(format!("crashed after {count} changes: {}", outcome.status));
        }
        let must_fail = !self.expected["error"].is_null();
        let mut may_stop_after = None;
        if !outcome.status.success() {
            let words = self.expected[if must_fail { "error" } else { "or_error" }].as_array();
            let words = words.ok_or_else(|| format!("failed after {count} changes"))?;
            // The case's own path could supply a word by itself.
            let said = outcome.stderr.replace(self.dir.to_str().unwrap(), ".").to_lowercase();
            if !words.iter().any(|word| said.contains(&word.as_str().unwrap().to_lowercase())) {
                return Err(format!("the error has none of {words:?}"));
            }
            may_stop_after = if must_fail { self.expected["at_least"].as_u64() } else { Some(0) };
        } else if must_fail {
            return Err("expected a failure".to_owned());
        }
        if let Some(missing) = self.changes.get(count) {
            let inside_transaction = count > 0 && self.changes[count - 1]["xid"] == missing["xid"];
            if inside_transaction || may_stop_after.is_none_or(|least| (count as u64) < least) {
                return Err(format!("change {} is missing: {}", count + 1, brief(missing)));
            }
        }
        Ok(changes)
    }
}

/// Turns LCRs into changes in the notation of a case, with every chunked value and DDL text joined. Columns keep
/// the form in which they were printed. Checks positions and transaction boundaries on the way.
pub fn fold(lcrs: &[Value]) -> Verdict<Vec<Value>> {
    let mut changes: Vec<Value> = Vec::new();
    let (mut position, mut commit_scn, mut open, mut continued) = ("", 0, None, false);
    for (lcr, line) in lcrs.iter().zip(1..) {
        let fail = |problem: &str| Err(format!("LCR {line}: {problem}: {}", brief(lcr)));
        if text(&lcr["position"]) <= std::mem::replace(&mut position, text(&lcr["position"])) {
            return fail("its position does not increase");
        }
        if lcr.get("table").or(lcr.get("notice")).is_some() {
            continue;
        }
        if open.is_some_and(|xid| xid != &lcr["transactionId"]) {
            return fail("the transaction before it has no commit");
        }
        if number(&lcr["commitScn"]) < std::mem::replace(&mut commit_scn, number(&lcr["commitScn"])) {
            return fail("its commit SCN decreases");
        }
        let previous = changes.last_mut().filter(|_| open.is_some());
        open = lcr.get("commit").is_none().then_some(&lcr["transactionId"]);
        let (row, ddl) = (&lcr["row"], &lcr["ddl"]);
        let write = row["commandType"] == "COMMAND_TYPE_LOB_WRITE";
        match previous {
            _ if open.is_none() => {}
            Some(change) if continued && !ddl.is_null() => {
                change["ddl"] = format!("{}{}", text(&change["ddl"]), text(&ddl["ddlText"])).into();
            }
            Some(change) if write && (continued || row["piecewise"] != true) => {
                append_piece(change, row).or_else(|problem| fail(&problem).map(drop))?;
            }
            _ => changes.push(read_change(lcr)?),
        }
        continued = ddl["continued"] == true || (write && row["piecewise"] == true && row["lastChunk"] != true);
    }
    match open {
        Some(xid) => Err(format!("the output ends inside transaction {xid}")),
        None => Ok(changes),
    }
}

fn read_change(lcr: &Value) -> Verdict<Value> {
    let body = lcr.get("ddl").or(lcr.get("row")).ok_or_else(|| format!("not an LCR: {}", brief(lcr)))?;
    let command = text(&body["commandType"]);
    Ok(json!({
        "op": if lcr.get("ddl").is_some() { "DDL" } else { command.trim_start_matches("COMMAND_TYPE_") },
        "owner": body["objectOwner"], "table": body["objectName"], "rowid": body["rowId"],
        "xid": lcr["transactionId"], "scn": number(&lcr["scn"]), "commit_scn": number(&lcr["commitScn"]),
        "database": lcr["sourceDatabase"], "user": text(&lcr["userName"]),
        "transaction_name": text(&lcr["transactionName"]), "command": command, "ddl": body["ddlText"],
        "base_table": body["baseTableName"], "lob_column": body["lobColumn"], "lob_offset": number(&body["lobOffset"]),
        "lob_size": number(&body["lobOperationSize"]),
        "old": read_columns(&body["oldValues"])?, "new": read_columns(&body["newValues"])?,
    }))
}

fn read_columns(columns: &Value) -> Verdict<Map<String, Value>> {
    let mut image = Map::new();
    for column in columns.as_array().into_iter().flatten() {
        let mut value = column.as_object().unwrap().clone();
        let name = text(&value.remove("name").unwrap_or_default()).to_owned();
        if let Some(raw) = value.get_mut("raw") {
            *raw = hex::encode(STANDARD.decode(text(raw)).unwrap()).into();
        }
        if let Some(typed) = value.get("typed").filter(|typed| matches!(text(&typed["typeName"]), "JSON" | "VECTOR")) {
            value = Map::from_iter([(text(&typed["typeName"]).to_lowercase(), typed["text"].clone())]);
        }
        if value.len() != 1 || image.insert(name, value.into()).is_some() {
            return Err(format!("a column must appear once, with one value: {}", brief(column)));
        }
    }
    Ok(image)
}

fn append_piece(change: &mut Value, row: &Value) -> Verdict {
    if change["rowid"] != row["rowId"] || change["table"] != row["objectName"] {
        return Err("a LOB write does not follow its row".to_owned());
    }
    let (column, side) = (text(&row["lobColumn"]), if row["oldValueChunk"] == true { "old" } else { "new" });
    let start = number(&change["lob_offset"]).max(1);
    let pieces = read_columns(&row["newValues"])?;
    let (kind, piece) = pieces[column].as_object().unwrap().iter().next().unwrap();
    let value = &mut change[side][column];
    if value.get("chunked").is_some() {
        *value = json!({ kind: "" });
    }
    let Value::String(so_far) = &mut value[kind] else { return Err("its row's value is not chunked".to_owned()) };
    let length = if kind == "raw" { so_far.len() / 2 } else { so_far.chars().count() };
    if number(&row["lobOffset"]) != start + length as u64 {
        return Err(format!("it does not continue a value of length {length}"));
    }
    so_far.push_str(text(piece));
    Ok(())
}

/// `found` may stop early, but must not differ from `wanted` or go beyond it.
pub fn compare_prefix(wanted: &[Value], found: &[Value]) -> Verdict {
    for (index, got) in found.iter().enumerate() {
        let place = format!("change {} ({} {} {})", index + 1, got["op"], got["table"], got["rowid"]);
        let want = wanted.get(index).ok_or_else(|| format!("{place}: expected no more"))?;
        compare_change(want, got).map_err(|difference| format!("{place}: {difference}"))?;
    }
    Ok(())
}

fn compare_change(want: &Value, got: &Value) -> Verdict {
    if let Some(key) = FACTS.into_iter().find(|key| want.get(key).is_some_and(|fact| *fact != got[key])) {
        return Err(format!("{key}: expected {}, got {}", brief(&want[key]), brief(&got[key])));
    }
    if want.get("old").or(want.get("new")).is_none() {
        return Ok(());
    }
    let optional = want["optional"].as_array().map_or(&[][..], Vec::as_slice);
    let new_sides = if want["op"] == "UPDATE" { &["old", "new"][..] } else { &["new"] };
    for (side, sides) in [("old", &["old"][..]), ("new", new_sides)] {
        let image = |change: &Value| -> Map<String, Value> {
            sides
                .iter()
                .filter_map(|side| change[side].as_object())
                .flatten()
                .map(|(k, v)| (k.clone(), v.clone()))
                .collect()
        };
        let (wanted, found) = (image(want), image(got));
        for (name, value) in &wanted {
            let left_out = !found.contains_key(name) && optional.contains(&name.as_str().into());
            if !left_out && !same_value(value, found.get(name)) {
                let found = found.get(name).map_or("no such column".to_owned(), brief);
                return Err(format!("{side} {name}: expected {}, got {found}", brief(value)));
            }
        }
        if let Some((name, value)) = found.iter().find(|(name, _)| !wanted.contains_key(*name)) {
            return Err(format!("{side} {name}: expected no such column, got {}", brief(value)));
        }
    }
    Ok(())
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or("")
}

/// Protobuf's JSON writes a 64-bit number as a string, and leaves out a zero.
fn number(value: &Value) -> u64 {
    value.as_u64().or_else(|| text(value).parse().ok()).unwrap_or(0)
}

fn brief(value: &Value) -> String {
    let whole = value.to_string();
    match whole.char_indices().nth(300) {
        Some((end, _)) => format!("{}... ({} bytes)", &whole[..end], whole.len()),
        None => whole,
    }
}
