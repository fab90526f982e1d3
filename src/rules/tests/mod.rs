mod administration;
mod conditions;
mod properties;
mod selection;
mod treatments;

use std::sync::Arc;

use prost::Message;

use super::*;
use crate::proto::{
    Column, ColumnDefinition, CommandType, LogGroup, RowLcr, TableName, Transformation, ValueKind, column::Value,
    transformation::Action,
};

const ORACLE: Dialect = Dialect::Oracle;
const POSTGRES: Dialect = Dialect::Postgresql;

fn strings(names: &[&str]) -> Vec<String> {
    names.iter().map(|name| (*name).to_owned()).collect()
}

fn define(name: &str, type_name: &str, kind: ValueKind) -> ColumnDefinition {
    ColumnDefinition { name: name.into(), type_name: type_name.into(), kind: kind.into(), ..Default::default() }
}

fn log_group(columns: &[&str], always: bool) -> LogGroup {
    LogGroup { columns: strings(columns), always, database_level: false }
}

/// `SHOP.ORDERS (ID, REGION, AMOUNT, NOTE)`, which logs its key.
fn orders() -> TableDefinition {
    TableDefinition {
        object_owner: "SHOP".into(),
        object_name: "ORDERS".into(),
        columns: vec![
            define("ID", "NUMBER", ValueKind::Number),
            define("REGION", "VARCHAR2", ValueKind::Text),
            define("AMOUNT", "NUMBER", ValueKind::Number),
            define("NOTE", "VARCHAR2", ValueKind::Text),
        ],
        primary_key: strings(&["ID"]),
        log_groups: vec![log_group(&["ID"], true)],
        ..Default::default()
    }
}

fn named(owner: &str, name: &str) -> TableDefinition {
    TableDefinition { object_owner: owner.into(), object_name: name.into(), ..orders() }
}

fn dml(owner: &str, name: &str) -> Rule {
    simple_rule(RuleKind::Dml, owner, name)
}

fn on_orders() -> Rule {
    dml("SHOP", "ORDERS")
}

fn when(condition: &str) -> Rule {
    Rule { condition: condition.into(), ..on_orders() }
}

fn subset(subset: &str) -> Rule {
    Rule { subset: subset.into(), ..on_orders() }
}

fn negative(rule: Rule) -> Rule {
    Rule { negative: true, ..rule }
}

fn transforming(rule: Rule, actions: impl IntoIterator<Item = Action>) -> Rule {
    let transformations = actions.into_iter().map(|action| Transformation { step: 0, action: Some(action) });
    Rule { transformations: transformations.collect(), ..rule }
}

fn keep(columns: &[&str]) -> Action {
    Action::KeepColumns(crate::proto::KeepColumns { columns: strings(columns), image: 0 })
}

fn delete(column: &str) -> Action {
    Action::DeleteColumn(crate::proto::DeleteColumn { column: column.into(), image: 0 })
}

fn rename(column: &str, new_name: &str) -> Action {
    Action::RenameColumn(crate::proto::RenameColumn { column: column.into(), new_name: new_name.into(), image: 0 })
}

fn add(column: &str) -> Action {
    Action::AddColumn(crate::proto::AddColumn { column: columns(column).pop(), image: 0 })
}

fn rename_table(new_name: &str) -> Action {
    Action::RenameTable(crate::proto::RenameTable { new_name: new_name.into(), new_owner: String::new() })
}

fn rename_schema(new_owner: &str) -> Action {
    Action::RenameSchema(crate::proto::RenameSchema { new_owner: new_owner.into(), object_owner: String::new() })
}

/// Reads `ID=1 REGION=EU NOTE=null`.
fn columns(text: &str) -> Vec<Column> {
    let column = |entry: &str| {
        let (name, value) = entry.split_once('=').unwrap();
        let value = match value {
            "null" => Value::Null(true),
            "chunked" => Value::Chunked(Default::default()),
            "unavailable" => Value::Unavailable(Default::default()),
            "undecodable" => Value::UndecodableText(Default::default()),
            number if number.parse::<f64>().is_ok() => Value::Number(number.into()),
            text => Value::Text(text.into()),
        };
        Column { name: name.into(), value: Some(value) }
    };
    text.split_whitespace().map(column).collect()
}

/// An insert, update or delete of `SHOP.ORDERS`, by which lists have values.
fn change(old: &str, new: &str) -> RowLcr {
    let command = match (old, new) {
        ("", _) => CommandType::Insert,
        (_, "") => CommandType::Delete,
        _ => CommandType::Update,
    };
    RowLcr {
        command_type: command.into(),
        object_owner: "SHOP".into(),
        object_name: "ORDERS".into(),
        row_id: "AAARwWAAYAAAAAOAAA".into(),
        old_values: columns(old),
        new_values: columns(new),
        ..Default::default()
    }
}

fn plan(rules: &[Rule]) -> TablePlan {
    Rules::compile(rules, ORACLE).unwrap().plan(&orders())
}

fn apply(treatment: &Treatment<'_>, row: &RowLcr) -> Option<RowLcr> {
    let mut out = Vec::new();
    let sent = treatment.apply(&row.encode_to_vec(), &mut out).unwrap();
    assert_eq!(sent, !out.is_empty());
    sent.then(|| RowLcr::decode(out.as_slice()).unwrap())
}

fn evaluate_in(plan: &TablePlan, row: &RowLcr, session: &Session) -> Result<Option<RowLcr>> {
    Ok(plan.evaluate(&row.encode_to_vec(), session)?.and_then(|treatment| apply(&treatment, row)))
}

fn evaluate(rules: &[Rule], row: &RowLcr) -> Result<Option<RowLcr>> {
    evaluate_in(&plan(rules), row, &Session::default())
}

#[track_caller]
fn assert_says(text: impl ToString, part: &str) {
    let text = text.to_string();
    assert!(text.contains(part), "{text:?} lacks {part:?}");
}

struct Tables(Vec<TableDefinition>, Option<Vec<String>>);

impl Catalog for Tables {
    fn table(&self, owner: &str, name: &str) -> Option<Arc<TableDefinition>> {
        self.0.iter().find(|table| table.object_owner == owner && table.object_name == name).cloned().map(Arc::new)
    }

    fn names(&self) -> Vec<TableName> {
        self.0.iter().map(|table| TableName::new(&table.object_owner, &table.object_name)).collect()
    }

    fn scope(&self) -> Option<Vec<String>> {
        self.1.clone()
    }
}
