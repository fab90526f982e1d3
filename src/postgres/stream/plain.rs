//! The short form of a DDL event, which `sql/plain.sql` writes for one plain table. It holds rows of the catalog as
//! arrays, so the fields of these types are in that file's order.

use serde::Deserialize;

use super::event::{Ddl, Described, Object, Statement};
use crate::postgres::relation::{Attribute, Key, Relation};

#[derive(Deserialize)]
pub struct PlainDdl {
    statement: Statement,
    /// `None` if the statement names just the table.
    objects: Option<Vec<Object>>,
    id: u32,
    owner: String,
    schema_id: u32,
    name: String,
    file: u32,
    full_identity: bool,
    identity_index: Option<u32>,
    columns: Vec<Column>,
    constraints: Vec<Constraint>,
    indexes: Vec<Index>,
    /// Before the statement, and not only Tailrace's.
    publications: Vec<String>,
    moved: Option<Move>,
    empty: bool,
    changes_in_transaction: u64,
}

#[derive(Deserialize)]
struct Column {
    number: u32,
    name: String,
    not_null: bool,
    type_id: u32,
    modifier: i32,
    type_name: String,
    bare_type_name: String,
    added_default: Option<String>,
}

#[derive(Deserialize)]
struct Constraint {
    id: u32,
    kind: char,
    deferrable: bool,
    columns: Vec<u32>,
}

#[derive(Deserialize)]
struct Index {
    id: u32,
    /// The columns after these are only included.
    key_length: usize,
    columns: Vec<u32>,
}

/// The statement changed the table's publications.
#[derive(Deserialize)]
struct Move {
    publications: Vec<String>,
    /// It is costly to read, and matters only for a table that has just got its key.
    changes_before: u64,
}

impl PlainDdl {
    /// `None` if a key does not fit the table.
    pub fn expand(self) -> Option<Ddl> {
        let relation = self.relation()?;
        let table = Object {
            id: Some(self.id),
            kind: "table".to_owned(),
            owner: Some(self.owner),
            name: Some(self.name),
            base: Some(self.id),
            table: None,
        };
        let described = Described {
            relation,
            empty: self.empty,
            changes_in_transaction: self.changes_in_transaction,
            changes_before: self.moved.as_ref().map_or(0, |moved| moved.changes_before),
        };
        Some(Ddl {
            statement: self.statement,
            objects: self.objects.unwrap_or_else(|| vec![table]),
            dropped: Vec::new(),
            tables: vec![described],
            outdated: Vec::new(),
            moved: Some(Vec::from_iter(self.moved.map(|moved| (self.id, ours(&moved.publications))))),
        })
    }

    /// What `sql/relations.sql` gives for the same table.
    fn relation(&self) -> Option<Relation> {
        let mut columns: Vec<_> = self.columns.iter().map(Column::attribute).collect();
        columns.sort_by_key(|column| column.id);
        let mut indexes: Vec<_> = self.indexes.iter().map(|index| index.id).collect();
        indexes.sort_unstable();
        let mut constraints: Vec<_> = self.constraints.iter().collect();
        constraints.sort_by_key(|constraint| constraint.id);
        let keys = constraints.iter().map(|constraint| constraint.key(&columns)).collect::<Option<_>>()?;
        let identity = match self.identity_index {
            _ if self.full_identity => Some(Vec::new()),
            Some(id) => Some(self.indexes.iter().find(|index| index.id == id)?.key_names(&columns)?),
            None => None,
        };
        Some(Relation {
            id: self.id,
            owner: self.owner.clone(),
            schema_id: Some(self.schema_id),
            name: self.name.clone(),
            root: self.id,
            partitioned: false,
            unlogged: false,
            file: self.file,
            full_identity: self.full_identity,
            has_virtual_column: false,
            identity,
            publications: ours(&self.publications),
            indexes,
            columns,
            keys,
        })
    }
}

fn ours(publications: &[String]) -> Vec<String> {
    let mut ours: Vec<_> = publications.iter().filter(|name| name.starts_with("tailrace_")).cloned().collect();
    ours.sort();
    ours
}

impl Column {
    fn attribute(&self) -> Attribute {
        Attribute {
            id: self.number,
            name: self.name.clone(),
            not_null: self.not_null,
            sent: true,
            declared_type: self.type_id,
            base_type: self.type_id,
            modifier: self.modifier,
            type_name: self.type_name.clone(),
            bare_type_name: self.bare_type_name.clone(),
            added_default: self.added_default.clone(),
            fields: None,
        }
    }
}

impl Constraint {
    fn key(&self, columns: &[Attribute]) -> Option<Key> {
        let mut names = Vec::new();
        for number in &self.columns {
            let name = &columns.iter().find(|column| column.id == *number)?.name;
            // A foreign key can list a column twice.
            if !names.contains(name) {
                names.push(name.clone());
            }
        }
        Some(Key { kind: self.kind, columns: names, deferrable: self.deferrable })
    }
}

impl Index {
    /// In the table's order.
    fn key_names(&self, columns: &[Attribute]) -> Option<Vec<String>> {
        let key = self.columns.get(..self.key_length)?;
        Some(columns.iter().filter(|column| key.contains(&column.id)).map(|column| column.name.clone()).collect())
    }
}
