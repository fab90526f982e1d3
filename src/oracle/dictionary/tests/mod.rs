mod database;
mod definitions;
mod following;
mod history;
mod snapshots;

use std::{io::Write, path::Path};

use super::{Object, Table};

/// `None`, with a note that the test harness does not swallow, where there is no corpus.
pub fn corpus_file(name: &str) -> Option<Vec<u8>> {
    let corpus = Path::new(env!("CARGO_MANIFEST_DIR")).join("../shared/corpus");
    if !corpus.is_dir() {
        writeln!(std::io::stderr(), "SKIPPED: no corpus in ../shared/corpus").unwrap();
        return None;
    }
    Some(std::fs::read(corpus.join(name)).unwrap())
}

fn show(object: Object) -> String {
    let (kind, table) = match object {
        Object::Unknown => return "unknown".into(),
        Object::Other => return "other".into(),
        Object::Table(table) => ("table", table),
        Object::System(table) => ("system", table),
        Object::LobSegment(table) => ("LOB of", table),
        Object::LobIndex(table) => ("LOB index of", table),
    };
    format!("{kind} {}", table.definition.object_name)
}

/// The columns that LCRs carry, each with its id.
fn columns(table: &Table) -> String {
    let columns = table.definition.columns.iter().map(|column| format!("{}:{}", column.name, column.column_id));
    columns.collect::<Vec<_>>().join(" ")
}
