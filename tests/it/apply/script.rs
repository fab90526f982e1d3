//! Scripted streams: the program against a stage, and the LCRs to put on it.

#[path = "../../../src/replicate/tests/stage.rs"]
mod stage;

use std::process::Command;

use tailrace::proto::{self, column::Value, lcr::Kind, *};

pub use self::stage::{Script, Stage};
use crate::{
    postgres::cluster::Cluster,
    support::{Outcome, run, tailrace},
};

impl Stage {
    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = tailrace();
        command.args(args).args(["--endpoint", &self.endpoint]);
        command
    }

    /// Applies all that the script holds.
    #[track_caller]
    pub fn apply(&self, to: &Cluster, flags: &[&str]) -> Outcome {
        run(self.command(&["apply", "play", "--to", &to.url(), "--idle-exit", "0"]).args(flags))
    }
}

/// Oracle's table `APP.T`. Its primary key is `ID`, if it has that column.
pub fn table(columns: &[(&str, ValueKind)]) -> TableDefinition {
    let column = |(&(name, kind), column_id): (&(&str, ValueKind), u32)| ColumnDefinition {
        name: name.into(),
        kind: kind.into(),
        lob: name.ends_with("LOB"),
        column_id,
        ..Default::default()
    };
    TableDefinition {
        object_owner: "APP".into(),
        object_name: "T".into(),
        object_id: 1,
        dialect: Dialect::Oracle.into(),
        columns: columns.iter().zip(1..).map(column).collect(),
        primary_key: columns.iter().filter(|(name, _)| *name == "ID").map(|_| "ID".into()).collect(),
        ..Default::default()
    }
}

/// With the columns `ID` and `V`.
pub fn plain_table() -> Kind {
    Kind::Table(table(&[("ID", ValueKind::Number), ("V", ValueKind::Text)]))
}

pub type Image<'a> = &'a [(&'a str, Value)];

pub fn change(command: CommandType, old: Image<'_>, new: Image<'_>) -> RowLcr {
    let [old_values, new_values] = [old, new].map(|image| {
        image.iter().map(|(name, value)| Column { name: (*name).into(), value: Some(value.clone()) }).collect()
    });
    let (object_owner, object_name, row_id) = ("APP".into(), "T".into(), "AAAAAAAAAAAAAAAAAA".into());
    RowLcr {
        command_type: command.into(),
        object_owner,
        object_name,
        row_id,
        old_values,
        new_values,
        ..Default::default()
    }
}

pub fn insert(new: Image<'_>) -> Kind {
    Kind::Row(change(CommandType::Insert, &[], new))
}

pub fn update(old: Image<'_>, new: Image<'_>) -> Kind {
    Kind::Row(change(CommandType::Update, old, new))
}

pub fn delete(old: Image<'_>) -> Kind {
    Kind::Row(change(CommandType::Delete, old, &[]))
}

/// A piece of a chunked value of the row with this `ID`.
pub fn piece(key: u32, (column, value): (&str, Value), lob_offset: u64, last_chunk: bool) -> RowLcr {
    let write = change(CommandType::LobWrite, &[], &[id(key), (column, value)]);
    RowLcr { lob_column: column.into(), lob_offset, last_chunk, ..write }
}

pub fn notice(kind: NoticeKind) -> Kind {
    let (object_owner, object_name) = ("APP".into(), "T".into());
    Kind::Notice(Notice {
        kind: kind.into(),
        object_owner,
        object_name,
        message: "it happened".into(),
        ..Default::default()
    })
}

pub fn id(number: u32) -> (&'static str, Value) {
    ("ID", Value::Number(number.to_string()))
}

pub fn text<'a>(column: &'a str, text: &str) -> (&'a str, Value) {
    (column, Value::Text(text.into()))
}

pub fn chunked(column: &str) -> (&str, Value) {
    (column, Value::Chunked(Chunked {}))
}
