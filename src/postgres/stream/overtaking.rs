//! An event describes tables as its statement saw them. Where PostgreSQL has no lock to keep other DDL out, that DDL can
//! commit first, and the event must not undo it.

use std::collections::{BTreeSet, VecDeque};

use super::event::{Ddl, Described};
use crate::postgres::{dictionary::Dictionary, relation::Relation};

/// A name is needed only until the transactions that were open at the rename have ended.
const REMEMBERED_SCHEMAS: usize = 256;

pub struct Overtaking {
    /// The present names of the schemas that were altered last, by their ids.
    pub schema_names: VecDeque<(u32, String)>,
}

impl Overtaking {
    /// Brings the event's tables up to date with `dictionary`, which has all that committed before it.
    pub fn correct(&mut self, ddl: &mut Ddl, dictionary: &Dictionary) {
        let builds_index = ddl.statement.builds_index_concurrently();
        let alters_name = alters_only_a_name(ddl);
        for Described { relation, .. } in &mut ddl.tables {
            let Some(known) = dictionary.get(relation.id) else { continue };
            if builds_index {
                *relation = with_indexes_of(relation, known);
            } else if alters_name && relation.publications == known.publications {
                // Had the trigger moved the table, it would have locked it too.
                *relation = with_names_of(relation, known);
            }
        }
        self.follow_schemas(ddl, dictionary);
        self.name_schemas(&mut ddl.tables);
    }

    /// A schema can be renamed while another transaction creates or alters a table in it.
    pub fn name_schemas(&self, tables: &mut [Described]) {
        for Described { relation, .. } in tables {
            if let Some((_, name)) = self.schema_names.iter().find(|(id, _)| relation.schema_id == Some(*id)) {
                relation.owner.clone_from(name);
            }
        }
    }

    fn follow_schemas(&mut self, ddl: &mut Ddl, dictionary: &Dictionary) {
        for schema in ddl.objects.iter().filter(|object| object.kind == "schema") {
            let Some((id, name)) = schema.id.zip(schema.name.as_ref()) else { continue };
            self.schema_names.retain(|(known, _)| *known != id);
            if ddl.statement.tag != "ALTER SCHEMA" {
                continue;
            }
            self.schema_names.push_front((id, name.clone()));
            self.schema_names.truncate(REMEMBERED_SCHEMAS);

            // Tables may have come into the schema since the statement listed it.
            let listed: BTreeSet<u32> = ddl.tables.iter().map(|table| table.relation.id).collect();
            for relation in dictionary.relations() {
                if relation.schema_id == Some(id) && relation.owner != *name && !listed.contains(&relation.id) {
                    let relation = relation.clone();
                    ddl.tables.push(Described { relation, empty: false, changes_in_transaction: 0, changes_before: 0 });
                }
            }
        }
    }
}

/// Such a statement locks none of the tables that it describes. One that alters a row type's fields has a `base`.
fn alters_only_a_name(ddl: &Ddl) -> bool {
    matches!(ddl.statement.tag.as_str(), "ALTER SCHEMA" | "ALTER TYPE" | "ALTER DOMAIN")
        && ddl.objects.first().is_some_and(|object| object.base.is_none())
}

/// CREATE INDEX CONCURRENTLY has unlocked its table by the time that it describes it.
fn with_indexes_of(described: &Relation, known: &Relation) -> Relation {
    let indexes = BTreeSet::from_iter(known.indexes.iter().chain(&described.indexes).copied());
    Relation { indexes: Vec::from_iter(indexes), publications: described.publications.clone(), ..known.clone() }
}

/// Takes the names of the columns' types, and that of the schema unless its id is known.
fn with_names_of(described: &Relation, known: &Relation) -> Relation {
    let mut relation = known.clone();
    if relation.schema_id.is_none() {
        relation.schema_id = described.schema_id;
        relation.owner.clone_from(&described.owner);
    }
    for column in &mut relation.columns {
        let mut seen = described.columns.iter();
        if let Some(seen) = seen.find(|seen| seen.base_type == column.base_type && seen.modifier == column.modifier) {
            column.type_name.clone_from(&seen.type_name);
            column.bare_type_name.clone_from(&seen.bare_type_name);
        }
    }
    relation
}
