//! What to capture.

use serde::Deserialize;

use super::{names, values::one_or_many};
use crate::{
    error::{Error, Result},
    proto::{
        AddColumn, Column, DeleteColumn, Dialect, KeepColumns, RenameColumn, RenameSchema, RenameTable, Rule, RuleKind,
        RuleLevel, Transformation, column::Value, transformation::Action,
    },
};

const HEADING: &str = "Transformations (in this order)";

#[derive(clap::Args, Deserialize, Clone, Default)]
#[serde(default, deny_unknown_fields)]
pub struct RuleSpec {
    /// A table; repeatable. An unquoted name is folded as the database would, and a "quoted" one is not
    #[arg(long, value_name = "OWNER.TABLE")]
    #[serde(deserialize_with = "one_or_many")]
    table: Vec<String>,
    /// Every table of a schema; repeatable
    #[arg(long, value_name = "OWNER")]
    #[serde(deserialize_with = "one_or_many")]
    schema: Vec<String>,
    /// Every table outside the database's own schemas
    #[arg(long)]
    global: bool,
    /// DDL statements as well as row changes
    #[arg(long)]
    ddl: bool,
    /// DDL statements and no row changes
    #[arg(long)]
    ddl_only: bool,
    /// Drop what matches, whatever other rules say
    #[arg(long)]
    negative: bool,
    /// An SQL condition that must also hold, on columns or on :user_name, :command_type and the like
    #[arg(long, value_name = "CONDITION", allow_hyphen_values = true)]
    condition: Option<String>,
    /// Only the rows that meet this; an update into the subset becomes an insert, and one out of it a delete
    #[arg(long, value_name = "CONDITION", allow_hyphen_values = true)]
    subset: Option<String>,
    /// Also match changes that carry a tag
    #[arg(long)]
    include_tagged: bool,
    /// The rule's name; with --ddl, the DDL rule's is NAME-ddl [default: generated]
    #[arg(long, value_name = "NAME")]
    name: Option<String>,
    /// Remove all other columns
    #[arg(long, value_name = "COLUMN,...", help_heading = HEADING)]
    #[serde(deserialize_with = "one_or_many")]
    keep_columns: Vec<String>,
    /// Remove a column; repeatable
    #[arg(long, value_name = "COLUMN", help_heading = HEADING)]
    #[serde(deserialize_with = "one_or_many")]
    delete_column: Vec<String>,
    /// Rename a column; repeatable
    #[arg(long, value_name = "OLD=NEW", help_heading = HEADING)]
    #[serde(deserialize_with = "one_or_many")]
    rename_column: Vec<String>,
    /// Add a column with a number, NULL, TRUE, FALSE or 'text'; repeatable
    #[arg(long, value_name = "COLUMN=VALUE", help_heading = HEADING)]
    #[serde(deserialize_with = "one_or_many")]
    add_column: Vec<String>,
    /// Rename the table
    #[arg(long, value_name = "[OWNER.]TABLE", help_heading = HEADING)]
    rename_table: Option<String>,
    /// Put the tables in another schema
    #[arg(long, value_name = "[OLD=]NEW", help_heading = HEADING)]
    rename_schema: Option<String>,
}

impl RuleSpec {
    /// One rule for each scope and kind.
    pub fn rules(&self, dialect: Dialect) -> Result<Vec<Rule>> {
        let scopes = self.scopes(dialect)?;
        if scopes.len() > 1 && self.name.is_some() {
            return Err(Error::invalid("one name cannot stand for several tables or schemas").remedy("Leave it out"));
        }
        // An unset shell variable would otherwise widen the rule to every row.
        for (what, text) in [("condition", &self.condition), ("subset", &self.subset)] {
            if text.as_ref().is_some_and(|text| text.trim().is_empty()) {
                return Err(Error::invalid(format!("the {what} is empty")).remedy("Leave it out to match every row"));
            }
        }
        let name = self.name.clone().unwrap_or_default();
        let subset = self.subset.clone().unwrap_or_default();
        let transformations = self.transformations(dialect)?;
        let mut rules = Vec::new();
        for (level, object_owner, object_name) in scopes {
            let plain = Rule {
                name: name.clone(),
                level: level.into(),
                kind: if self.ddl_only { RuleKind::Ddl } else { RuleKind::Dml }.into(),
                object_owner,
                object_name,
                negative: self.negative,
                condition: self.condition.clone().unwrap_or_default(),
                include_tagged: self.include_tagged,
                ..Rule::default()
            };
            rules.push(Rule { subset: subset.clone(), transformations: transformations.clone(), ..plain.clone() });
            if self.ddl && !self.ddl_only {
                let name = self.name.as_ref().map(|name| format!("{name}-ddl")).unwrap_or_default();
                rules.push(Rule { name, kind: RuleKind::Ddl.into(), ..plain });
            }
        }
        Ok(rules)
    }

    fn scopes(&self, dialect: Dialect) -> Result<Vec<(RuleLevel, String, String)>> {
        if self.global != (self.table.is_empty() && self.schema.is_empty()) {
            return Err(Error::invalid("a rule is for tables and schemas, or else global")
                .remedy("Give --table OWNER.TABLE, --schema OWNER or --global"));
        }
        let mut scopes = Vec::from_iter(self.global.then(|| (RuleLevel::Global, String::new(), String::new())));
        for text in self.table.iter().flat_map(|text| names::items(text)) {
            let (owner, table) = names::table(dialect, text)?;
            scopes.push((RuleLevel::Table, owner, table));
        }
        for text in self.schema.iter().flat_map(|text| names::items(text)) {
            scopes.push((RuleLevel::Schema, names::one(dialect, text)?, String::new()));
        }
        Ok(scopes)
    }

    fn transformations(&self, dialect: Dialect) -> Result<Vec<Transformation>> {
        let name = |text: &str| names::one(dialect, text);
        let all =
            |texts: &[String]| texts.iter().flat_map(|text| names::items(text)).map(name).collect::<Result<Vec<_>>>();
        let mut actions = Vec::new();
        if !self.keep_columns.is_empty() {
            actions.push(Action::KeepColumns(KeepColumns { columns: all(&self.keep_columns)?, ..Default::default() }));
        }
        for column in all(&self.delete_column)? {
            actions.push(Action::DeleteColumn(DeleteColumn { column, ..Default::default() }));
        }
        for text in &self.rename_column {
            let (old, new) = names::pair(text, "OLD=NEW")?;
            let column = name(old)?;
            let new_name = name(new)?;
            actions.push(Action::RenameColumn(RenameColumn { column, new_name, ..Default::default() }));
        }
        for text in &self.add_column {
            let (column, value) = names::pair(text, "COLUMN=VALUE")?;
            let column = Some(Column { name: name(column)?, value: Some(constant(value)) });
            actions.push(Action::AddColumn(AddColumn { column, ..Default::default() }));
        }
        if let Some(text) = &self.rename_table {
            let (new_owner, new_name) =
                name(text).map(|table| (String::new(), table)).or_else(|_| names::table(dialect, text))?;
            actions.push(Action::RenameTable(RenameTable { new_name, new_owner }));
        }
        if let Some(text) = &self.rename_schema {
            let (object_owner, new_owner) = match names::pair(text, "OLD=NEW") {
                Ok((old, new)) => (name(old)?, name(new)?),
                Err(_) => (String::new(), name(text)?),
            };
            actions.push(Action::RenameSchema(RenameSchema { new_owner, object_owner }));
        }
        Ok(actions.into_iter().map(|action| Transformation { step: 0, action: Some(action) }).collect())
    }
}

/// An SQL literal. Anything else is text, since a shell will often have eaten its quotes.
fn constant(text: &str) -> Value {
    let text = text.trim();
    let unsigned = text.strip_prefix('-').unwrap_or(text);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, "0"));
    let are_digits = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
    // A leading zero makes it a code, such as `007`.
    let is_number = are_digits(whole) && are_digits(fraction) && (whole == "0" || !whole.starts_with('0'));
    match (text.strip_prefix('\'').and_then(|rest| rest.strip_suffix('\'')), text.to_ascii_uppercase().as_str()) {
        (Some(quoted), _) => Value::Text(quoted.replace("''", "'")),
        (_, "NULL") => Value::Null(true),
        (_, "TRUE") => Value::Boolean(true),
        (_, "FALSE") => Value::Boolean(false),
        _ if is_number => Value::Number(text.to_owned()),
        _ => Value::Text(text.to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn constants_are_sql_literals_or_else_text() {
        assert_eq!(constant("-1.5"), Value::Number("-1.5".into()));
        assert_eq!(constant("null"), Value::Null(true));
        for (given, text) in [("'12'", "12"), ("'it''s'", "it's"), ("007", "007"), ("eu-west", "eu-west"), ("'", "'")] {
            assert_eq!(constant(given), Value::Text(text.into()));
        }
    }

    #[test]
    fn an_empty_condition_does_not_match_everything() {
        let global = RuleSpec { global: true, ..RuleSpec::default() };
        let refusal = |spec: RuleSpec| spec.rules(Dialect::Oracle).unwrap_err().cause().to_owned();
        assert_eq!(refusal(RuleSpec { condition: Some(String::new()), ..global.clone() }), "the condition is empty");
        assert_eq!(refusal(RuleSpec { subset: Some(" ".into()), ..global }), "the subset is empty");
    }

    #[test]
    fn names_fold_by_dialect_and_quotes_protect_separators() {
        let spec = RuleSpec { table: vec![r#"Shop.Orders, Shop."a,b""#.into()], ..RuleSpec::default() };
        let tables = |dialect| {
            let rules = spec.rules(dialect).unwrap();
            rules.iter().map(|rule| format!("{}.{}", rule.object_owner, rule.object_name)).collect::<Vec<_>>()
        };
        assert_eq!(tables(Dialect::Oracle), ["SHOP.ORDERS", "SHOP.a,b"]);
        assert_eq!(tables(Dialect::Postgresql), ["shop.orders", "shop.a,b"]);
    }
}
