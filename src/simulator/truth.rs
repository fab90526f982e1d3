//! The true changes: kept with their transaction, and written to `expected.jsonl` when it commits.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, BufWriter, Seek, SeekFrom, Write},
    path::Path,
};

use tempfile::SpooledTempFile;

use super::{
    catalog::{Description, Fact, Facts, Sys},
    table::{OWNER, Row, Table},
    value::Value,
};

pub const CHANGES_FILE: &str = "expected.jsonl";
/// Beyond this a transaction's scratch data moves to a temporary file.
pub const SPOOL_IN_MEMORY: usize = 1 << 20;

/// One row change as a reader should report it. Hidden columns are left out when it is written.
pub struct RowChange<'a> {
    pub operation: &'static str,
    pub table: &'a Table,
    pub row: &'a Row,
    /// Absent where the format leaves open which record's SCN it is.
    pub scn: Option<u64>,
    pub old: Vec<(usize, &'a Value)>,
    pub new: Vec<(usize, &'a Value)>,
    /// Columns that the redo happens to hold, and that a reader may leave out.
    pub optional: Vec<usize>,
    /// Further JSON members, each followed by a comma.
    pub extra: String,
}

impl<'a> RowChange<'a> {
    pub fn new(operation: &'static str, table: &'a Table, row: &'a Row, scn: Option<u64>) -> Self {
        let old = Vec::new();
        let new = Vec::new();
        let optional = Vec::new();
        Self { operation, table, row, scn, old, new, optional, extra: String::new() }
    }

    pub fn insert(table: &'a Table, row: &'a Row, scn: Option<u64>) -> Self {
        Self { new: whole(table, row), ..Self::new("INSERT", table, row, scn) }
    }

    pub fn delete(table: &'a Table, row: &'a Row, scn: Option<u64>) -> Self {
        Self { old: whole(table, row), ..Self::new("DELETE", table, row, scn) }
    }
}

fn whole<'a>(table: &'a Table, row: &'a Row) -> Vec<(usize, &'a Value)> {
    (0..table.columns.len()).map(|column| (column, row.value(table, column))).collect()
}

/// A transaction's changes so far: JSON objects, one a line, that still lack their opening members.
pub struct Changes(SpooledTempFile);

impl Changes {
    pub fn new() -> Self {
        Self(SpooledTempFile::new(SPOOL_IN_MEMORY))
    }

    pub fn add_row(&mut self, change: &RowChange) -> io::Result<()> {
        let RowChange { operation, table, extra, .. } = change;
        let mut out = BufWriter::with_capacity(2048, &mut self.0);
        write!(out, r#""owner":"{OWNER}","table":"{}",{extra}"#, table.name)?;
        if let Some(scn) = change.scn {
            write!(out, r#""scn":{scn},"#)?;
        }
        for (side, image) in [("old", &change.old), ("new", &change.new)] {
            if image.is_empty() {
                continue;
            }
            write!(out, r#""{side}":{{"#)?;
            let visible = image.iter().filter(|(column, _)| table.columns[*column].is_visible());
            for (index, (column, value)) in visible.enumerate() {
                write!(out, r#"{}"{}":"#, if index == 0 { "" } else { "," }, table.columns[*column].name)?;
                // A LOB that an update leaves alone is in the redo only if the same transaction wrote it.
                if side == "new" && value.is_out_of_row() && change.optional.contains(column) {
                    out.write_all(br#"{"any_of":[{"unavailable":true},"#)?;
                    value.write_truth(&mut out, false)?;
                    out.write_all(b"]}")?;
                } else {
                    value.write_truth(&mut out, side == "old")?;
                }
            }
            out.write_all(b"},")?;
        }
        if !change.optional.is_empty() {
            let names: Vec<_> = change.optional.iter().map(|&column| &table.columns[column].name).collect();
            write!(out, r#""optional":{},"#, serde_json::to_string(&names)?)?;
        }
        if !table.index_organized {
            write!(out, r#""rowid":"{}","#, change.row.id())?;
        }
        writeln!(out, r#""op":"{operation}"}}"#)?;
        out.flush()
    }

    pub fn add_ddl(&mut self, table: &Table, command: &str, text: &str, after: Description) -> io::Result<()> {
        let name = &table.name;
        let mut ddl = serde_json::json!({"op": "DDL", "owner": OWNER, "table": name, "command": command, "ddl": text});
        if table.references.is_some() {
            ddl["base_table"] = name.as_str().into();
        }
        ddl["object"] = table.segment.object.into();
        ddl["dictionary"] = after.0.into_iter().map(|((sys, ..), facts)| sys_row(sys, facts)).collect();
        writeln!(self.0, "{}", &ddl.to_string()[1..])
    }

    pub fn mark(&mut self) -> io::Result<u64> {
        self.0.stream_position()
    }

    pub fn cut_back(&mut self, mark: u64) -> io::Result<()> {
        self.0.set_len(mark)?;
        self.0.seek(SeekFrom::Start(mark)).map(drop)
    }
}

/// The name of a SYS table, and the columns of one of its rows.
fn sys_row(sys: Sys, facts: Facts) -> serde_json::Value {
    let columns = facts.into_iter().map(|(name, fact)| {
        let value = match fact {
            Fact::Number(number) => serde_json::Value::from(number as i64),
            Fact::Text(text) => text.into(),
            Fact::Blob(bytes) => hex::encode(bytes).into(),
        };
        (name, value)
    });
    serde_json::json!([sys.table().name, columns.collect::<serde_json::Value>()])
}

pub struct Truth(BufWriter<File>);

impl Truth {
    pub fn create(directory: &Path) -> io::Result<Self> {
        Ok(Self(BufWriter::with_capacity(1 << 18, File::create(directory.join(CHANGES_FILE))?)))
    }

    /// Writes each change behind `opening`, a buffer at a time, since one line may hold a huge LOB.
    pub fn commit(&mut self, opening: &str, mut changes: Changes) -> io::Result<()> {
        changes.0.rewind()?;
        let mut lines = BufReader::new(changes.0);
        let mut part = Vec::new();
        while !lines.fill_buf()?.is_empty() {
            if part.is_empty() || part.ends_with(b"\n") {
                self.0.write_all(opening.as_bytes())?;
            }
            part.clear();
            io::Read::take(&mut lines, SPOOL_IN_MEMORY as u64).read_until(b'\n', &mut part)?;
            self.0.write_all(&part)?;
        }
        Ok(())
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}
