//! Gives a parsed condition the columns and types of one table.

use std::{borrow::Cow, cmp::Ordering, sync::Arc};

use super::{
    Case, Comparison, Condition, Expression, Operand, Value, Variable,
    datum::{self, Datum},
    evaluate::{ColumnTerm, Term, Test},
    invalid,
    time::Time,
};
use crate::{
    dialect::quote,
    error::{Class, Error, Reason, Result},
    proto::{ColumnDefinition, Dialect, RuleKind, TableDefinition, ValueKind},
    rules::names,
};

#[derive(Clone, Copy)]
pub struct Scope<'a> {
    pub dialect: Dialect,
    pub kind: RuleKind,
    /// Without a table, every column is unknown.
    pub table: Option<&'a TableDefinition>,
}

/// Values of one domain can be compared with each other.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Domain {
    Number,
    Float,
    Text,
    Raw,
    LocalTime,
    ZonedTime,
    Boolean,
    /// Only the text form is known, which says nothing about order.
    Typed,
    Interval,
}

/// An operand with what is known about it.
struct Side<'a> {
    operand: &'a Operand,
    column: Option<&'a ColumnDefinition>,
    /// `None` for a literal that takes the other side's type.
    domain: Option<Domain>,
}

impl Condition {
    /// A part that does not fit the table becomes [`Test::Broken`], which is an error only where it matters.
    pub fn bind(&self, scope: Scope<'_>) -> Test {
        scope.bind(&self.root)
    }
}

impl<'a> Scope<'a> {
    fn bind(self, expression: &'a Expression) -> Test {
        let bind_all = |parts: &'a [Expression]| parts.iter().map(|part| self.bind(part)).collect();
        let test = match expression {
            Expression::All(parts) => Ok(Test::All(bind_all(parts))),
            Expression::Any(parts) => Ok(Test::Any(bind_all(parts))),
            Expression::Not(inner) => Ok(Test::Not(Box::new(self.bind(inner)))),
            Expression::IsTrue(inner) => Ok(Test::IsTrue(Box::new(self.bind(inner)))),
            Expression::IsNull(operand) => {
                self.side(operand).and_then(|side| self.term(&side, &side)).map(Test::IsNull)
            }
            Expression::Compare(left, comparison, right) => self.compare(left, *comparison, right),
            Expression::In(operand, list) => self.list(operand, list),
            Expression::Like(operand, pattern) => self.like(operand).map(|term| Test::Like(term, Arc::clone(pattern))),
            Expression::Bare(operand) => self.bare(operand),
        };
        test.unwrap_or_else(Test::Broken)
    }

    fn side(self, operand: &'a Operand) -> Result<Side<'a>> {
        let mut column = None;
        let domain = match &operand.value {
            Value::Column(name, _) => Some(domain_of(column.insert(self.column(name, operand.at)?), operand.at)?),
            Value::Variable(Variable::Tag) | Value::Raw(_) => Some(Domain::Raw),
            Value::Variable(_) => Some(Domain::Text),
            Value::Boolean(_) => Some(Domain::Boolean),
            Value::Number(_) => Some(Domain::Number),
            Value::Time(Time::Zoned(_)) => Some(Domain::ZonedTime),
            Value::Time(_) => Some(Domain::LocalTime),
            Value::Null | Value::Text(_) => None,
        };
        let side = Side { operand, column, domain };
        if operand.case.is_some() && !matches!(domain, None | Some(Domain::Text | Domain::Typed)) {
            return Err(invalid(operand.at, format!("{} is not text", side.describe())));
        }
        Ok(side)
    }

    fn column(self, name: &str, at: usize) -> Result<&'a ColumnDefinition> {
        let columns = self.table.map_or(&[][..], |table| &table.columns);
        columns.iter().find(|column| column.name == name).ok_or_else(|| {
            let table = self.table.map_or("the table".into(), names::of_table);
            let cause = format!("at character {at}: {table} has no column {}", quote(name));
            let error = Error::new(Class::InvalidArgument, Reason::UnknownColumn, cause);
            let variable = Variable::ALL.map(Variable::name).into_iter().find(|variable| {
                let word = &variable[1..];
                word.eq_ignore_ascii_case(name) || word.trim_end_matches("_name").eq_ignore_ascii_case(name)
            });
            match (names::nearest(name, columns.iter().map(|column| column.name.as_str())), variable) {
                (_, Some(variable)) => error.remedy(format!("Try {variable}")),
                (Some(nearest), _) => error.remedy(format!("Try {}", quote(nearest))),
                _ => error.remedy("Name one of its columns. Text goes in single quotes"),
            }
        })
    }

    fn compare(self, left: &'a Operand, comparison: Comparison, right: &'a Operand) -> Result<Test> {
        let left = self.side(left)?;
        let right = self.side(right)?;
        let lead = if left.rank() >= right.rank() { &left } else { &right };
        lead.require_comparable(!matches!(comparison, Comparison::Equal | Comparison::NotEqual))?;
        let is_text = |side: &Side<'_>| {
            side.operand.case.is_some() || side.column.is_some_and(|column| column.type_name == "text")
        };
        let mut named = [&left, &right].into_iter().filter(|side| !side.is_literal());
        let trims_char = self.dialect.spec().comparisons.trims_char;
        let blank_padded = if trims_char {
            named.any(|side| self.is_padded(side)) && !(is_text(&left) || is_text(&right))
        } else {
            named.all(|side| self.is_padded(side)) && matches!(lead.domain, None | Some(Domain::Text))
        };
        let term = |side| {
            let mut term = self.term(side, lead)?;
            if let Term::Column(column, _) = &mut term {
                column.is_trimmed = trims_char && side.is_char();
            }
            Ok::<_, Error>(term)
        };
        Ok(Test::Compare { left: term(&left)?, comparison, right: term(&right)?, blank_padded })
    }

    fn is_padded(self, side: &Side<'_>) -> bool {
        let changes_case = !matches!(side.operand.case, None | Some(Case::Ignored));
        side.is_char() && !(changes_case && self.dialect.spec().comparisons.trims_char)
    }

    fn list(self, operand: &'a Operand, list: &'a [Operand]) -> Result<Test> {
        let side = self.side(operand)?;
        if side.is_literal() || list.iter().any(|item| matches!(item.value, Value::Column(..) | Value::Variable(_))) {
            let equal = |item| self.compare(operand, Comparison::Equal, item);
            return list.iter().map(equal).collect::<Result<_>>().map(Test::Any);
        }
        side.require_comparable(false)?;
        // In a list of several, PostgreSQL gives each item the column's type, as it does a quoted literal.
        let item = |item| {
            let item = self.side(item)?;
            self.literal(&Side { domain: item.domain.filter(|_| list.len() == 1), ..item }, &side)
        };
        let mut sorted: Vec<_> = list.iter().map(item).collect::<Result<_>>()?;
        sorted.retain(|datum| !matches!(datum, Datum::Null));
        let blank_padded = self.is_padded(&side);
        sorted.sort_by(|left, right| left.compare(right, blank_padded).unwrap_or(Ordering::Equal));
        Ok(Test::In { term: self.term(&side, &side)?, has_null: sorted.len() < list.len(), sorted, blank_padded })
    }

    fn like(self, operand: &'a Operand) -> Result<Term> {
        let side = self.side(operand)?;
        match side.domain {
            None | Some(Domain::Text | Domain::Typed) => self.term(&side, &side),
            _ if operand.value == Value::Variable(Variable::Tag) => self.term(&side, &side),
            _ => Err(invalid(operand.at, format!("LIKE needs text, and {} is not", side.describe()))),
        }
    }

    fn bare(self, operand: &'a Operand) -> Result<Test> {
        let side = self.side(operand)?;
        if side.domain != Some(Domain::Boolean) && operand.value != Value::Null {
            return Err(invalid(operand.at, format!("{} is not a truth value", side.describe()))
                .remedy("Compare it with something"));
        }
        let left = self.term(&side, &side)?;
        let right = Term::Constant(Datum::Ordinal(1));
        Ok(Test::Compare { left, comparison: Comparison::Equal, right, blank_padded: false })
    }

    /// `side` as a value of the type of `lead`.
    fn term(self, side: &Side<'_>, lead: &Side<'_>) -> Result<Term> {
        let case = side.operand.case;
        match &side.operand.value {
            _ if side.is_literal() => self.literal(side, lead).map(Term::Constant),
            _ if side.domain != lead.domain => Err(mismatch(side, lead)),
            Value::Column(name, image) => {
                let is_time = side.domain == Some(Domain::LocalTime);
                let is_trimmed = side.is_char() && !self.is_padded(side);
                Ok(Term::Column(ColumnTerm { name: name.clone(), image: *image, is_time, is_trimmed }, case))
            }
            Value::Variable(variable) => Ok(Term::Variable(*variable, case)),
            _ => Err(mismatch(side, lead)),
        }
    }

    fn literal(self, side: &Side<'_>, lead: &Side<'_>) -> Result<Datum<'static>> {
        let bytes = |bytes: Vec<u8>| Datum::Bytes(Cow::Owned(bytes));
        let domain = lead.domain.unwrap_or(Domain::Text);
        let time = |time: Time| match (time, domain) {
            (Time::Local(_), Domain::ZonedTime) | (Time::Zoned(_), Domain::LocalTime) => None,
            _ => Some(Datum::Ordinal(time.ordinal())),
        };
        let datum = match (&side.operand.value, domain) {
            (Value::Null, _) => Some(Datum::Null),
            (Value::Number(text) | Value::Text(text), Domain::Number) => {
                datum::plain_decimal(text.trim()).map(|plain| Datum::Number(plain.into_bytes().into()))
            }
            (Value::Number(text) | Value::Text(text), Domain::Float) => {
                let narrow = lead.column.is_some_and(|column| column.kind() == ValueKind::BinaryFloat)
                    && (!self.dialect.spec().comparisons.widens_floats || side.domain.is_none());
                let text = text.trim();
                if narrow { text.parse::<f32>().map(f64::from) } else { text.parse() }.ok().map(Datum::Float)
            }
            (Value::Text(text), Domain::Text | Domain::Typed) => Some(bytes(self.text(text, side, lead)?.into_bytes())),
            (Value::Raw(raw), Domain::Raw) => Some(bytes(raw.clone())),
            (Value::Text(text), Domain::Raw) => match text.strip_prefix("\\x") {
                None if self.dialect.spec().comparisons.text_is_bytes => Some(bytes(text.clone().into_bytes())),
                digits => hex::decode(digits.unwrap_or(text)).ok().map(bytes),
            },
            (Value::Time(value), Domain::LocalTime | Domain::ZonedTime) => time(*value),
            (Value::Text(text), Domain::LocalTime | Domain::ZonedTime) => {
                Time::parse(text.trim().as_bytes()).and_then(time)
            }
            (Value::Boolean(value), Domain::Boolean) => Some(Datum::Ordinal(i128::from(*value))),
            (Value::Text(text), Domain::Boolean) => match text.trim().to_ascii_lowercase().as_str() {
                "t" | "true" | "y" | "yes" | "on" | "1" => Some(Datum::Ordinal(1)),
                "f" | "false" | "n" | "no" | "off" | "0" => Some(Datum::Ordinal(0)),
                _ => None,
            },
            _ => None,
        };
        datum.ok_or_else(|| mismatch(side, lead))
    }

    /// A text literal in the form that the values of `lead` have.
    fn text(self, text: &str, side: &Side<'_>, lead: &Side<'_>) -> Result<String> {
        match lead.operand.value {
            _ if lead.operand.case.is_some() => Ok(text.to_owned()),
            Value::Variable(Variable::CommandType) if self.kind != RuleKind::Ddl => {
                let command = ["INSERT", "UPDATE", "DELETE"].into_iter().find(|name| name.eq_ignore_ascii_case(text));
                command.map(str::to_owned).ok_or_else(|| {
                    invalid(side.operand.at, "in a DML rule, :command_type is 'INSERT', 'UPDATE' or 'DELETE'")
                })
            }
            Value::Variable(Variable::CommandType | Variable::ObjectType) => Ok(text.to_ascii_uppercase()),
            _ if lead.column.is_some_and(|column| column.type_name == "uuid") => Ok(text.to_ascii_lowercase()),
            _ => Ok(text.to_owned()),
        }
    }
}

fn domain_of(column: &ColumnDefinition, at: usize) -> Result<Domain> {
    Ok(match column.kind() {
        ValueKind::Number => Domain::Number,
        ValueKind::Text => Domain::Text,
        ValueKind::Raw => Domain::Raw,
        ValueKind::Timestamp => Domain::LocalTime,
        ValueKind::ZonedTimestamp => Domain::ZonedTime,
        ValueKind::Interval => Domain::Interval,
        ValueKind::BinaryFloat | ValueKind::BinaryDouble => Domain::Float,
        ValueKind::Boolean => Domain::Boolean,
        ValueKind::Typed if column.type_name == "date" => Domain::LocalTime,
        ValueKind::Typed => Domain::Typed,
        ValueKind::Unspecified => {
            let name = quote(&column.name);
            return Err(invalid(at, format!("the values of {name} ({}) cannot be captured", column.type_name)));
        }
    })
}

fn mismatch(side: &Side<'_>, lead: &Side<'_>) -> Error {
    let error = invalid(side.operand.at, format!("{} cannot be compared with {}", side.describe(), lead.describe()));
    error.remedy(match lead.domain {
        Some(Domain::Number | Domain::Float) => "Compare it with a number",
        Some(Domain::Raw) => "Write binary data as X'00FF'",
        Some(Domain::LocalTime) => "Write a time without a zone, as in TIMESTAMP '2024-03-01 12:00:00'",
        Some(Domain::ZonedTime) => "Write a time with its offset, as in TIMESTAMP '2024-03-01 12:00:00+01:00'",
        Some(Domain::Boolean) => "Compare it with TRUE or FALSE",
        _ => "Put text in single quotes",
    })
}

impl Side<'_> {
    fn is_literal(&self) -> bool {
        !matches!(self.operand.value, Value::Column(..) | Value::Variable(_))
    }

    /// The side with the higher rank gives a comparison its type.
    fn rank(&self) -> (bool, bool) {
        (!self.is_literal(), self.domain.is_some())
    }

    fn is_char(&self) -> bool {
        let padded = |name| matches!(name, "CHAR" | "NCHAR" | "character" | "bpchar");
        self.domain == Some(Domain::Text)
            && self.column.and_then(|column| column.type_name.split('(').next()).is_some_and(padded)
    }

    fn require_comparable(&self, by_order: bool) -> Result<()> {
        let tests = match self.domain {
            Some(Domain::Interval) => "IS NULL",
            Some(Domain::Typed) if by_order => "=, <>, IN, LIKE and IS NULL",
            _ => return Ok(()),
        };
        Err(invalid(self.operand.at, format!("{} can be tested only with {tests}", self.describe())))
    }

    fn describe(&self) -> String {
        match (&self.operand.value, self.column) {
            (_, Some(column)) => format!("{} ({})", quote(&column.name), column.type_name),
            (Value::Variable(variable), _) => variable.name().to_owned(),
            (Value::Number(_), _) => "this number".to_owned(),
            (Value::Text(_), _) => "this text".to_owned(),
            (Value::Time(_), _) => "this time".to_owned(),
            _ => "this literal".to_owned(),
        }
    }
}
