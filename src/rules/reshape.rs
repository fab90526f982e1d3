//! Declarative transformations, worked out for one table: what becomes of each name.

use prost::Message;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{names, row::Image};
use crate::{
    dialect::quote,
    error::{Class, Error, Reason, Result},
    lcr::wire,
    proto::{
        Column, ColumnDefinition, ColumnGroup, Dialect, LogGroup, RowImage, Rule, RuleLevel, TableDefinition,
        ValueKind, column::Value, transformation::Action,
    },
};

const MAX_TRANSFORMATIONS: usize = 1000;

pub type Step = Action;

/// A rule's transformations in the order in which they run, checked as far as that needs no table.
pub fn steps(rule: &Rule) -> Result<Vec<Step>> {
    if rule.transformations.len() > MAX_TRANSFORMATIONS {
        return Err(Error::invalid(format!("a rule can have at most {MAX_TRANSFORMATIONS} transformations")));
    }
    let mut ordered = Vec::new();
    for (index, transformation) in rule.transformations.iter().enumerate() {
        let place = |error: Error| error.at(format!("transformation {}", index + 1));
        let action = transformation.action.as_ref().ok_or_else(|| place(Error::invalid("it has no action")))?;
        check(action, rule).map_err(place)?;
        ordered.push(((transformation.step, default_order(action)), action));
    }
    ordered.sort_by_key(|(order, _)| *order);
    Ok(ordered.into_iter().map(|(_, action)| action.clone()).collect())
}

fn default_order(step: &Step) -> u8 {
    match step {
        Step::KeepColumns(_) => 0,
        Step::DeleteColumn(_) => 1,
        Step::RenameColumn(_) => 2,
        Step::AddColumn(_) => 3,
        Step::RenameTable(_) => 4,
        Step::RenameSchema(_) => 5,
    }
}

fn check(step: &Step, rule: &Rule) -> Result<()> {
    RowImage::try_from(image_number(step)).map_err(|_| Error::invalid("its image is not known"))?;
    named_columns(step).iter().try_for_each(|name| names::require_name("column", name))?;
    match step {
        Step::KeepColumns(keep) if keep.columns.is_empty() => Err(Error::invalid("it keeps no column")),
        Step::KeepColumns(_) | Step::DeleteColumn(_) => Ok(()),
        Step::RenameColumn(rename) => names::require_name("new_name", &rename.new_name),
        Step::AddColumn(add) => match &add.column {
            Some(Column { name, value: Some(value) }) if is_constant(value) => names::require_name("column", name),
            _ => Err(Error::invalid("the column to add needs a name and a value, spelled as in an LCR")),
        },
        Step::RenameTable(_) if rule.level() != RuleLevel::Table => {
            Err(Error::invalid("only a table rule can rename a table").remedy("Add a rule for that table"))
        }
        Step::RenameTable(rename) => {
            let owner = Some(&rename.new_owner).filter(|owner| !owner.is_empty());
            owner.map_or(Ok(()), |owner| names::require_name("new_owner", owner))?;
            names::require_name("new_name", &rename.new_name)
        }
        Step::RenameSchema(rename) => names::require_name("new_owner", &rename.new_owner),
    }
}

fn is_constant(value: &Value) -> bool {
    match value {
        Value::Null(is_null) => *is_null,
        Value::Number(text) => super::condition::is_plain_number(text),
        Value::Timestamp(text) => super::condition::is_iso_time(text, false),
        Value::ZonedTimestamp(text) => super::condition::is_iso_time(text, true),
        Value::Interval(text) => text.trim_start_matches('-').starts_with('P'),
        Value::Chunked(_) | Value::Unavailable(_) | Value::UndecodableText(_) => false,
        _ => true,
    }
}

fn image_number(step: &Step) -> i32 {
    match step {
        Step::KeepColumns(keep) => keep.image,
        Step::DeleteColumn(delete) => delete.image,
        Step::RenameColumn(rename) => rename.image,
        Step::AddColumn(add) if add.image == 0 => RowImage::New.into(),
        Step::AddColumn(add) => add.image,
        Step::RenameTable(_) | Step::RenameSchema(_) => 0,
    }
}

fn touches(step: &Step, image: Image) -> bool {
    !matches!(
        (RowImage::try_from(image_number(step)), image),
        (Ok(RowImage::Old), Image::New) | (Ok(RowImage::New), Image::Old)
    )
}

/// The columns that a step expects to find.
pub fn named_columns(step: &Step) -> &[String] {
    match step {
        Step::KeepColumns(keep) => &keep.columns,
        Step::DeleteColumn(delete) => std::slice::from_ref(&delete.column),
        Step::RenameColumn(rename) => std::slice::from_ref(&rename.column),
        _ => &[],
    }
}

/// The name that a column has after `steps`; `None` if they remove it.
pub fn trace<'a>(steps: &'a [Step], image: Image, mut name: &'a str) -> Option<&'a str> {
    for step in steps.iter().filter(|step| touches(step, image)) {
        match step {
            Step::KeepColumns(keep) if !keep.columns.iter().any(|kept| kept == name) => return None,
            Step::DeleteColumn(delete) if delete.column == name => return None,
            Step::RenameColumn(rename) if rename.column == name => name = &rename.new_name,
            _ => {}
        }
    }
    Some(name)
}

/// The columns that `steps` add and do not remove again, under their last names.
fn added(steps: &[Step], image: Image) -> impl Iterator<Item = (&str, &Value)> {
    steps.iter().enumerate().filter_map(move |(index, step)| match step {
        Step::AddColumn(add) if touches(step, image) => {
            let column = add.column.as_ref()?;
            Some((trace(&steps[index + 1..], image, &column.name)?, column.value.as_ref()?))
        }
        _ => None,
    })
}

/// Refuses the first column that a step names and that the table does not have by then. While capturing that is
/// tolerated, but in a new rule it is a slip that could send what was meant to be deleted.
pub fn require_columns(steps: &[Step], table: &TableDefinition) -> Result<()> {
    let start: Vec<&str> = table.columns.iter().map(|column| column.name.as_str()).collect();
    let mut present = [(Image::Old, start.clone()), (Image::New, start)];
    for step in steps {
        let seen: FxHashSet<&str> =
            present.iter().filter(|(image, _)| touches(step, *image)).flat_map(|(_, names)| names).copied().collect();
        if let Some(missing) = named_columns(step).iter().find(|name| !seen.contains(name.as_str())) {
            let table = names::of_table(table);
            let missing_name = quote(missing);
            let cause = format!("a transformation names the column {missing_name}, which {table} lacks at that step");
            return Err(Error::new(Class::InvalidArgument, Reason::UnknownColumn, cause).remedy(
                names::nearest(missing, seen)
                    .map_or("Give the column's exact name".to_owned(), |name| format!("Try {}", quote(name))),
            ));
        }
        let step = std::slice::from_ref(step);
        for (image, names) in &mut present {
            let kept = names.iter().filter_map(|name| trace(step, *image, name));
            *names = kept.chain(added(step, *image).map(|(name, _)| name)).collect();
        }
    }
    Ok(())
}

/// The owner and name of a table after `steps`.
pub fn table_name<'a>(steps: &'a [Step], mut owner: &'a str, mut name: &'a str) -> (&'a str, &'a str) {
    for step in steps {
        match step {
            Step::RenameTable(rename) if rename.new_owner.is_empty() => name = &rename.new_name,
            Step::RenameTable(rename) => (owner, name) = (&rename.new_owner, &rename.new_name),
            Step::RenameSchema(rename) if ["", owner].contains(&&*rename.object_owner) => owner = &rename.new_owner,
            _ => {}
        }
    }
    (owner, name)
}

/// What transformations do to one list of values.
pub struct ColumnMap {
    /// The new name of each of the table's columns; `None` if it is removed.
    pub names: FxHashMap<Vec<u8>, Option<String>>,
    /// The added columns, as fields of a `RowLcr`.
    pub added: Vec<u8>,
}

impl ColumnMap {
    pub fn new(steps: &[Step], image: Image, table: &TableDefinition) -> Result<Self> {
        let traced: Vec<_> =
            table.columns.iter().map(|column| (&column.name, trace(steps, image, &column.name))).collect();
        let mut taken = FxHashSet::default();
        let mut results = traced.iter().filter_map(|(_, name)| *name).chain(added(steps, image).map(|(name, _)| name));
        if let Some(name) = results.find(|name| !taken.insert(*name)) {
            let cause = format!("the transformations give {} two columns {}", names::of_table(table), quote(name));
            return Err(Error::new(Class::InvalidArgument, Reason::DuplicateColumn, cause)
                .remedy("Choose another name, or delete the other column first"));
        }
        let mut fields = Vec::new();
        for (name, value) in added(steps, image) {
            let column = Column { name: name.to_owned(), value: Some(value.clone()) };
            wire::put_bytes(&mut fields, image.field(), &column.encode_to_vec());
        }
        let names = traced.into_iter().map(|(from, to)| (from.clone().into_bytes(), to.map(str::to_owned))).collect();
        Ok(Self { names, added: fields })
    }
}

/// The table as the new values of its transformed rows show it. A key that loses a column is no key any more.
pub fn definition(steps: &[Step], table: &TableDefinition) -> TableDefinition {
    let rename = |image, name: &String| trace(steps, image, name).map(str::to_owned);
    let key = |names: &[String]| names.iter().map(|name| rename(Image::New, name)).collect::<Option<Vec<_>>>();
    let keys = |groups: &[ColumnGroup]| {
        groups.iter().filter_map(|group| Some(ColumnGroup { columns: key(&group.columns)?, ..*group })).collect()
    };
    let kept = table.columns.iter().filter_map(|column| {
        let name = rename(Image::New, &column.name)?;
        let added_default = column.added_default.clone().map(|default| Column { name: name.clone(), ..default });
        Some(ColumnDefinition { name, added_default, ..column.clone() })
    });
    let log_groups = table.log_groups.iter().map(|group| LogGroup {
        columns: group.columns.iter().filter_map(|name| rename(Image::Old, name)).collect(),
        ..*group
    });
    let (owner, name) = table_name(steps, &table.object_owner, &table.object_name);
    TableDefinition {
        object_owner: owner.to_owned(),
        object_name: name.to_owned(),
        columns: kept.chain(added(steps, Image::New).map(|added| define(added, table.dialect()))).collect(),
        primary_key: key(&table.primary_key).unwrap_or_default(),
        primary_key_deferrable: table.primary_key_deferrable && key(&table.primary_key).is_some(),
        unique_keys: keys(&table.unique_keys),
        foreign_keys: keys(&table.foreign_keys),
        log_groups: log_groups.filter(|group| !group.columns.is_empty()).collect(),
        ..table.clone()
    }
}

fn define((name, value): (&str, &Value), dialect: Dialect) -> ColumnDefinition {
    let kind = match value {
        Value::Number(_) => ValueKind::Number,
        Value::Raw(_) => ValueKind::Raw,
        Value::Timestamp(_) => ValueKind::Timestamp,
        Value::ZonedTimestamp(_) => ValueKind::ZonedTimestamp,
        Value::Interval(_) => ValueKind::Interval,
        Value::BinaryFloat(_) => ValueKind::BinaryFloat,
        Value::BinaryDouble(_) => ValueKind::BinaryDouble,
        Value::Boolean(_) => ValueKind::Boolean,
        Value::Typed(_) => ValueKind::Typed,
        _ => ValueKind::Text,
    };
    let type_name = (dialect.spec().type_name)(value).to_owned();
    ColumnDefinition { name: name.to_owned(), type_name, kind: kind.into(), ..Default::default() }
}
