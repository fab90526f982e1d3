pub mod database;
mod definitions;
mod following;
pub mod history;
mod snapshots;

use std::path::Path;

pub use super::sys::Sys;
use super::{Object, Table};

/// A file of the corpus of real Oracle bytes, which is kept beside the repository.
pub fn corpus_file(name: &str) -> Vec<u8> {
    std::fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join("../shared/corpus").join(name)).unwrap()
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
