//! Evaluates a bound condition on whatever is known about a change.
//!
//! The result is the set of SQL truth values that are still possible. The prefilter and the full evaluation are the
//! same code given more or fewer facts, so they cannot disagree.

use std::{borrow::Cow, cmp::Ordering, sync::Arc};

use super::{Case, Comparison, Variable, datum::Datum, like::Pattern, time::Time};
use crate::{
    error::Error,
    lcr::{
        Operation, Session,
        field::column,
        wire::{self, Content, Field},
    },
    rules::row::{Image, Row},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Outcomes {
    pub may_be_true: bool,
    may_be_false: bool,
    may_be_null: bool,
}

impl Outcomes {
    pub const TRUE: Self = Self::of(true);
    pub const FALSE: Self = Self::of(false);
    pub const UNKNOWN: Self = Self { may_be_true: true, may_be_false: true, may_be_null: true };
    const NULL: Self = Self { may_be_true: false, may_be_false: false, may_be_null: true };

    pub const fn of(truth: bool) -> Self {
        Self { may_be_true: truth, may_be_false: !truth, may_be_null: false }
    }

    pub fn and(self, other: Self) -> Self {
        let null_meets = |null: Self, other: Self| null.may_be_null && (other.may_be_true || other.may_be_null);
        Self {
            may_be_true: self.may_be_true && other.may_be_true,
            may_be_false: self.may_be_false || other.may_be_false,
            may_be_null: null_meets(self, other) || null_meets(other, self),
        }
    }

    fn not(self) -> Self {
        Self { may_be_true: self.may_be_false, may_be_false: self.may_be_true, ..self }
    }

    /// Whether more facts could change anything.
    fn is_open(self) -> bool {
        u8::from(self.may_be_true) + u8::from(self.may_be_false) + u8::from(self.may_be_null) > 1
    }

    /// Whether more facts could change whether it is true.
    pub fn is_undecided(self) -> bool {
        self.may_be_true && self != Self::TRUE
    }
}

/// What is known about a change.
#[derive(Clone, Copy)]
pub struct Facts<'a> {
    pub owner: &'a str,
    pub name: &'a str,
    /// These two are unknown only when DDL is explained.
    pub command_type: Option<&'a str>,
    pub object_type: Option<&'a str>,
    pub session: Option<&'a Session>,
    /// `None` for DDL.
    pub operation: Option<Operation>,
    pub row: Option<&'a Row<'a>>,
    /// The image that a column without `old.` or `new.` is read from.
    pub image: Image,
}

impl<'a> Facts<'a> {
    pub fn of_row_change(owner: &'a str, name: &'a str, operation: Operation, session: Option<&'a Session>) -> Self {
        let (command_type, image) = match operation {
            Operation::Insert => ("INSERT", Image::New),
            Operation::Update => ("UPDATE", Image::New),
            Operation::Delete => ("DELETE", Image::Old),
        };
        let command_type = Some(command_type);
        let operation = Some(operation);
        Self { owner, name, command_type, object_type: None, session, operation, row: None, image }
    }

    fn variable(&self, variable: Variable) -> Option<&'a [u8]> {
        match variable {
            Variable::UserName => self.session.map(|session| session.user_name.as_bytes()),
            Variable::TransactionName => self.session.map(|session| session.transaction_name.as_bytes()),
            Variable::Tag => self.session.map(|session| session.tag.as_slice()),
            Variable::CommandType => self.command_type.map(str::as_bytes),
            Variable::ObjectOwner => Some(self.owner.as_bytes()),
            Variable::ObjectName => Some(self.name.as_bytes()),
            Variable::ObjectType => self.object_type.map(str::as_bytes),
        }
    }
}

pub enum Test {
    All(Vec<Test>),
    Any(Vec<Test>),
    Not(Box<Test>),
    IsTrue(Box<Test>),
    IsNull(Term),
    Compare {
        left: Term,
        comparison: Comparison,
        right: Term,
        blank_padded: bool,
    },
    In {
        term: Term,
        sorted: Vec<Datum<'static>>,
        has_null: bool,
        blank_padded: bool,
    },
    Like(Term, Arc<Pattern>),
    /// It does not fit the table.
    Broken(Error),
}

pub enum Term {
    Constant(Datum<'static>),
    Variable(Variable, Option<Case>),
    Column(ColumnTerm, Option<Case>),
}

pub struct ColumnTerm {
    pub name: String,
    pub image: Option<Image>,
    /// A `typed` value is to be read as a date.
    pub is_time: bool,
    /// Trailing blanks are dropped, as when PostgreSQL turns a `char` into text.
    pub is_trimmed: bool,
}

/// What keeps a condition from being decided, other than the session.
#[derive(Clone, Copy)]
pub enum Obstacle<'a> {
    Column(&'a str, Image),
    Broken(&'a Error),
}

impl Test {
    pub fn evaluate(&self, facts: &Facts<'_>) -> Outcomes {
        let known = |truth: Option<bool>| truth.map_or(Outcomes::UNKNOWN, Outcomes::of);
        match self {
            Self::All(parts) => all(parts.iter().map(|part| part.evaluate(facts))),
            Self::Any(parts) => all(parts.iter().map(|part| part.evaluate(facts).not())).not(),
            Self::Not(inner) => inner.evaluate(facts).not(),
            Self::IsTrue(inner) => {
                let inner = inner.evaluate(facts);
                Outcomes { may_be_false: inner.may_be_false || inner.may_be_null, may_be_null: false, ..inner }
            }
            Self::IsNull(term) => known(term.value(facts).map(|datum| matches!(datum, Datum::Null))),
            Self::Compare { left, comparison, right, blank_padded } => match (left.value(facts), right.value(facts)) {
                (Some(Datum::Null), _) | (_, Some(Datum::Null)) => Outcomes::NULL,
                (Some(left), Some(right)) => {
                    known(left.compare(&right, *blank_padded).map(|order| comparison.holds(order)))
                }
                _ => Outcomes::UNKNOWN,
            },
            Self::In { term, sorted, has_null, blank_padded } => match (term.value(facts), sorted.first()) {
                (Some(Datum::Null), _) | (_, None) => Outcomes::NULL,
                (Some(datum), Some(first)) if first.compare(&datum, *blank_padded).is_some() => {
                    let order = |item: &Datum<'_>| item.compare(&datum, *blank_padded).unwrap_or(Ordering::Less);
                    let found = sorted.binary_search_by(order).is_ok();
                    if !found && *has_null { Outcomes::NULL } else { Outcomes::of(found) }
                }
                _ => Outcomes { may_be_false: !has_null, ..Outcomes::UNKNOWN },
            },
            Self::Like(term, pattern) => match term.value(facts) {
                Some(Datum::Null) => Outcomes::NULL,
                Some(Datum::Bytes(text)) => Outcomes::of(pattern.matches(&text)),
                _ => Outcomes::UNKNOWN,
            },
            Self::Broken(_) => Outcomes::UNKNOWN,
        }
    }

    /// Adds the unlogged columns and broken tests that keep this from being decided.
    pub fn obstacles<'a>(&'a self, facts: &Facts<'_>, found: &mut Vec<Obstacle<'a>>) {
        if !self.evaluate(facts).is_open() {
            return;
        }
        let terms = match self {
            Self::Broken(error) => return found.push(Obstacle::Broken(error)),
            Self::Compare { left, right, .. } => vec![left, right],
            Self::IsNull(term) | Self::In { term, .. } | Self::Like(term, _) => vec![term],
            _ => return self.parts().iter().for_each(|part| part.obstacles(facts, found)),
        };
        for term in terms.into_iter().filter(|term| matches!(term.value(facts), None | Some(Datum::Opaque))) {
            if let Term::Column(column, _) = term {
                found.push(Obstacle::Column(&column.name, column.image.unwrap_or(facts.image)));
            }
        }
    }

    /// The error of each part that does not fit the table, whether or not it matters.
    pub fn faults(&self) -> Vec<&Error> {
        match self {
            Self::Broken(error) => vec![error],
            _ => self.parts().iter().flat_map(Self::faults).collect(),
        }
    }

    fn parts(&self) -> &[Self] {
        match self {
            Self::All(parts) | Self::Any(parts) => parts,
            Self::Not(inner) | Self::IsTrue(inner) => std::slice::from_ref(inner),
            _ => &[],
        }
    }
}

fn all(parts: impl Iterator<Item = Outcomes>) -> Outcomes {
    let mut outcomes = Outcomes::TRUE;
    for part in parts {
        outcomes = outcomes.and(part);
        if outcomes == Outcomes::FALSE {
            break;
        }
    }
    outcomes
}

impl Term {
    /// `None` if it is not known.
    fn value<'a>(&'a self, facts: &Facts<'a>) -> Option<Datum<'a>> {
        let (datum, case) = match self {
            Self::Constant(datum) => return Some(datum.borrowed()),
            Self::Variable(variable, case) => match facts.variable(*variable)? {
                [] => return Some(Datum::Null),
                bytes => (Datum::Bytes(Cow::Borrowed(bytes)), case),
            },
            Self::Column(column, case) => match (facts.operation?, column.image.unwrap_or(facts.image)) {
                (Operation::Insert, Image::Old) | (Operation::Delete, Image::New) => return Some(Datum::Null),
                (_, image) => (read(facts.row?.value(&column.name, image)?, column)?, case),
            },
        };
        Some(match (datum, case) {
            (Datum::Bytes(text), Some(case)) => {
                Datum::Bytes(case.apply(&String::from_utf8_lossy(&text)).into_bytes().into())
            }
            (datum, _) => datum,
        })
    }
}

/// The value field of a `Column`; `None` if it only stands in for the value.
fn read<'a>(value: Field<'a>, term: &ColumnTerm) -> Option<Datum<'a>> {
    const TYPED_TEXT: u32 = 2;
    let time = |text| Time::parse(text).map_or(Datum::Opaque, |time| Datum::Ordinal(time.ordinal()));
    Some(match (u8::try_from(value.number).ok()?, value.content) {
        (column::NULL, _) => Datum::Null,
        (column::NUMBER, Content::Delimited(digits)) => Datum::Number(Cow::Borrowed(digits)),
        (column::TEXT, Content::Delimited(text)) if term.is_trimmed => {
            let blanks = text.iter().rev().take_while(|byte| **byte == b' ').count();
            Datum::Bytes(Cow::Borrowed(&text[..text.len() - blanks]))
        }
        (column::TEXT | column::RAW, Content::Delimited(bytes)) => Datum::Bytes(Cow::Borrowed(bytes)),
        (column::TIMESTAMP | column::ZONED_TIMESTAMP, Content::Delimited(text)) => time(text),
        (column::BINARY_FLOAT, Content::Fixed32(bits)) => Datum::Float(f32::from_bits(bits).into()),
        (column::BINARY_DOUBLE, Content::Fixed64(bits)) => Datum::Float(f64::from_bits(bits)),
        (column::BOOLEAN, Content::Varint(truth)) => Datum::Ordinal(i128::from(truth != 0)),
        (column::TYPED, Content::Delimited(typed)) => {
            let mut text = &[][..];
            for field in wire::fields(typed) {
                if let Field { number: TYPED_TEXT, content: Content::Delimited(bytes), .. } = field.ok()? {
                    text = bytes;
                }
            }
            if term.is_time { time(text) } else { Datum::Bytes(Cow::Borrowed(text)) }
        }
        (column::INTERVAL | column::UNDECODABLE_TEXT, _) => Datum::Opaque,
        _ => return None,
    })
}
