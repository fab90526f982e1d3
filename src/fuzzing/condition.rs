//! Conditions: parsed, bound to a table of every kind of column, and evaluated. The one part is the text.

use prost::Message;

use super::{Mutator, Parts, Target, tolerate};
use crate::{
    error::Result,
    lcr::{Operation, Session},
    proto::{
        Column, ColumnDefinition, CommandType, DdlLcr, Dialect, RowLcr, Rule, RuleKind, TableDefinition, ValueKind,
        column::Value,
    },
    rules::{self, Rules},
};

pub const CONDITION: Target = Target { name: "condition", decode, seeds, mutate };

const CONDITIONS: &str = include_str!("seeds/conditions.txt");

fn decode(parts: &[&[u8]]) -> Result<usize> {
    let text = String::from_utf8_lossy(parts.first().copied().unwrap_or_default()).into_owned();
    let session = Session { user_name: "APP".into(), ..Session::default() };
    let mut outcome = 0;
    for dialect in [Dialect::Oracle, Dialect::Postgresql] {
        let rule = |kind| rules::simple_rule(kind, "APP", "T");
        let compile = |rule| tolerate(Rules::compile(&[rule], dialect));
        let (table, row) = example(dialect);
        let with_condition = compile(Rule { condition: text.clone(), ..rule(RuleKind::Dml) });
        for rules in with_condition.into_iter().chain(compile(Rule { subset: text.clone(), ..rule(RuleKind::Dml) })) {
            let plan = rules.plan(&table);
            plan.prefilter(Operation::Update, None);
            let Some(verdict) = tolerate(plan.evaluate(&row, &session)) else { continue };
            verdict.map(|treatment| treatment.apply(&row, &mut Vec::new())).transpose()?;
            outcome += 1;
        }
        if let Some(rules) = compile(Rule { condition: text.clone(), ..rule(RuleKind::Ddl) }) {
            let ddl = DdlLcr { object_owner: "APP".into(), object_name: "T".into(), ..DdlLcr::default() };
            tolerate(rules.keeps_ddl(&ddl, &session));
        }
    }
    Ok(outcome)
}

/// A table, and an encoded update that sets every other column of it to NULL.
fn example(dialect: Dialect) -> (TableDefinition, Vec<u8>) {
    let columns = [
        ("N", "NUMBER", ValueKind::Number, Value::Number("-12.5".into())),
        ("T", "VARCHAR2", ValueKind::Text, Value::Text("aßéb".into())),
        ("C", "CHAR", ValueKind::Text, Value::Text("ab  ".into())),
        ("D", "DATE", ValueKind::Timestamp, Value::Timestamp("2024-03-01T12:00:00".into())),
        ("Z", "TIMESTAMP", ValueKind::ZonedTimestamp, Value::ZonedTimestamp("2024-03-01T12:00:00+03:00".into())),
        ("R", "RAW", ValueKind::Raw, Value::Raw([0, 255].to_vec())),
        ("B", "BOOLEAN", ValueKind::Boolean, Value::Boolean(true)),
        ("F", "BINARY_FLOAT", ValueKind::BinaryFloat, Value::BinaryFloat(0.1)),
        ("G", "BINARY_DOUBLE", ValueKind::BinaryDouble, Value::BinaryDouble(f64::NAN)),
        ("I", "INTERVAL", ValueKind::Interval, Value::Interval("P1D".into())),
    ];
    let mut table = TableDefinition { object_owner: "APP".into(), object_name: "T".into(), ..Default::default() };
    let mut row = RowLcr { command_type: CommandType::Update.into(), ..RowLcr::default() };
    for (place, (name, type_name, kind, value)) in columns.into_iter().enumerate() {
        let name = if dialect == Dialect::Oracle { name.to_owned() } else { name.to_lowercase() };
        row.old_values.push(Column { name: name.clone(), value: Some(value) });
        row.new_values.extend((place % 2 == 1).then(|| Column { name: name.clone(), value: Some(Value::Null(true)) }));
        let type_name = type_name.into();
        let kind = kind.into();
        table.columns.push(ColumnDefinition { name, type_name, kind, ..Default::default() });
    }
    (table, row.encode_to_vec())
}

fn mutate(parts: &mut Parts, mutator: &mut Mutator<'_>) {
    let text = &mut parts[0];
    match mutator.rng.u8(..8) {
        0 => mutator.renumber(text),
        1..5 => mutator.edit(text),
        _ => {
            let known: Vec<_> = CONDITIONS.split_whitespace().collect();
            let mut words: Parts = text.split(|byte| *byte == b' ').map(<[u8]>::to_vec).collect();
            let word = known[mutator.rng.usize(..known.len())];
            let times = if mutator.one_in(30) { 200 } else { 1 };
            *mutator.pick(&mut words) = vec![word; times].join(" ").into();
            if mutator.one_in(3) {
                mutator.rearrange(&mut words);
            }
            *text = words.join(&b' ');
        }
    }
}

fn seeds() -> Vec<Parts> {
    CONDITIONS.lines().map(|line| vec![line.into()]).collect()
}
