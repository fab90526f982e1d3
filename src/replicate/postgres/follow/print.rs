//! `tailrace schema`: the statements that would make a capture's tables in an empty database.

use std::collections::{BTreeSet, HashMap};

use super::{
    shared::labels_of,
    sql::{self, is_foreign_key},
    trust::own_refusal,
};
use crate::{
    dialect::quote,
    proto::{SchemaObject, SchemaObjectKind as Kind, SchemaOverview, TableDefinition, TableSchema},
    replicate::postgres::{names::TableName, namesakes::Namesakes, schema, target::is_captured, types},
};

/// Each item is one statement, or a comment about what is left out.
pub fn script(overview: &SchemaOverview, tables: &[TableSchema]) -> Vec<String> {
    let mut tables: Vec<_> =
        tables.iter().filter_map(|table| Some((table.definition.as_ref()?, &table.objects))).collect();
    tables.sort_by_key(|(definition, _)| (&definition.object_owner, &definition.object_name));
    let namesakes = Namesakes::among(tables.iter().map(|(definition, _)| *definition));
    let names: HashMap<_, _> =
        tables.iter().map(|(definition, _)| (definition.object_id, TableName::of(definition))).collect();

    let objects = tables.iter().flat_map(|(_, objects)| *objects).chain(&overview.objects);
    let schemas = tables.iter().map(|(definition, _)| TableName::of(definition).schema);
    let schemas: BTreeSet<_> = schemas.chain(objects.map(|object| object.schema.clone())).collect();
    let schemas = schemas.iter().filter(|schema| !["", "public", "pg_catalog"].contains(&schema.as_str()));
    let mut script: Vec<_> = schemas.map(|schema| format!("CREATE SCHEMA IF NOT EXISTS {};", quote(schema))).collect();

    let labels = labels_of(overview.objects.iter());
    for kinds in
        [&[Kind::Extension][..], &[Kind::Collation, Kind::Sequence], &[Kind::Type, Kind::Domain], &[Kind::DomainClause]]
    {
        for object in overview.objects.iter().filter(|object| kinds.contains(&object.kind())) {
            let labels = labels.get(&(object.schema.as_str(), object.name.as_str())).into_iter().flatten();
            let labels: Vec<_> = labels.map(|label| sql::literal(&label.name)).collect();
            script.push(statement(&TableName::default(), object, &labels.join(", ")));
        }
    }
    for (definition, objects) in &tables {
        match objects.is_empty() {
            true => script.extend(from_definition(definition, &namesakes.name_of(definition))),
            false => script.extend(from_objects(definition, objects)),
        }
    }
    for (definition, objects) in &tables {
        for foreign_key in objects.iter().filter(|object| is_foreign_key(object)) {
            if let Some(referenced) = names.get(&foreign_key.referenced_object_id) {
                script.push(statement(
                    &TableName::of(definition),
                    &sql::referring_to(foreign_key, &referenced.sql()),
                    "",
                ));
            }
        }
    }
    script
}

fn from_definition(definition: &TableDefinition, name: &TableName) -> Vec<String> {
    if !definition.unsupported_reason.is_empty() {
        return vec![comment(&format!("{name} is left out: {}", definition.unsupported_reason))];
    }
    let (captured, others): (Vec<_>, Vec<_>) = definition.columns.iter().partition(|column| is_captured(column));
    let left_out =
        others.iter().map(|it| format!("Column {:?} of {name} is left out: {}", it.name, it.unsupported_reason));
    let cut = captured.iter().filter(|column| types::loses_digits(column));
    let cut = cut.map(|it| format!("Column {:?} of {name} keeps six fractional digits; as text it keeps all", it.name));
    let mut script: Vec<_> = left_out.chain(cut).map(|text| comment(&text)).collect();
    let columns =
        captured.iter().map(|it| schema::column_clause(definition, it, &types::preferred(definition.dialect(), it)));
    script.push(create_table(name, columns, ""));
    script.extend(schema::key_statements(definition, name).into_iter().map(|statement| statement + ";"));
    script
}

fn from_objects(definition: &TableDefinition, objects: &[SchemaObject]) -> Vec<String> {
    let table = TableName::of(definition);
    let of_kind = |kind| objects.iter().filter(move |object: &&SchemaObject| object.kind() == kind);
    let usable = |kind| -> HashMap<u64, &str> {
        of_kind(kind).filter(|it| own_refusal(it).is_none()).map(|it| (it.id, it.definition.as_str())).collect()
    };
    let expressions = usable(Kind::Generated);
    let partition_keys = usable(Kind::PartitionKey);
    let partitioning = |id| partition_keys.get(&id).map(|key| format!(" PARTITION BY {key}")).unwrap_or_default();
    let is_there = |column: &&SchemaObject| {
        expressions.contains_key(&column.id) || definition.columns.iter().any(|sent| sent.name == column.name)
    };
    let columns = of_kind(Kind::Column).filter(is_there).map(|column| {
        let not_null = if column.not_null { " NOT NULL" } else { "" };
        let generated = expressions.get(&column.id).map(|it| format!(" GENERATED ALWAYS AS {it}")).unwrap_or_default();
        format!("{} {}{not_null}{generated}", quote(&column.name), column.definition)
    });
    let added = definition.columns.iter().filter(|column| column.column_id == 0);
    let added = added.map(|it| format!("{} {}", quote(&it.name), it.type_name));
    let mut script = vec![create_table(&table, columns.chain(added), &partitioning(definition.object_id))];

    let refused = of_kind(Kind::Generated).chain(of_kind(Kind::PartitionKey)).filter(|it| own_refusal(it).is_some());
    script.extend(refused.map(|object| statement(&table, object, "")));
    for sequence in of_kind(Kind::Sequence) {
        script.extend([statement(&table, sequence, ""), sql::own_sequence(&table, sequence) + ";"]);
    }
    script.extend(of_kind(Kind::Default).chain(of_kind(Kind::Identity)).map(|object| statement(&table, object, "")));
    if partition_keys.contains_key(&definition.object_id) {
        script.extend(of_kind(Kind::Partition).map(|it| statement(&table, it, partitioning(it.id).trim_start())));
    }
    let constraints = of_kind(Kind::Constraint).filter(|constraint| !is_foreign_key(constraint));
    script.extend(constraints.chain(of_kind(Kind::Index)).map(|object| statement(&table, object, "")));
    script
}

fn create_table(name: &TableName, columns: impl Iterator<Item = String>, tail: &str) -> String {
    format!("\nCREATE TABLE {} (\n    {}\n){tail};", name.sql(), columns.collect::<Vec<_>>().join(",\n    "))
}

fn statement(table: &TableName, object: &SchemaObject, tail: &str) -> String {
    let sql = sql::create(table, object, tail);
    own_refusal(object).map_or_else(|| format!("{sql};"), |reason| comment(&format!("Left out, since {reason}: {sql}")))
}

/// A line break in a name would end it.
fn comment(text: &str) -> String {
    format!("-- {}", text.replace(char::is_control, " "))
}
