//! SQL conditions: parsed once for a rule, bound once for each version of a table, and evaluated for each change.
//!
//! The parser is our own because every error needs a place, and because `a AND b AND …` has to stay flat: as a
//! binary tree, a long chain overflows the stack.

mod bind;
mod datum;
mod evaluate;
mod lexer;
mod like;
mod parser;
mod time;

use std::{cmp::Ordering, sync::Arc};

pub use self::{
    bind::Scope,
    evaluate::{Facts, Obstacle, Outcomes, Test},
};
use super::row::Image;
use crate::{
    error::{Class, Error, Reason, Result},
    proto::Dialect,
};

pub const MAX_BYTES: usize = 32 << 10;
pub const MAX_DEPTH: usize = 64;

pub struct Condition {
    root: Expression,
    /// Each column and variable that it names.
    pub references: Vec<Operand>,
}

impl Condition {
    /// `None` if `text` is blank.
    pub fn parse(text: &str, dialect: Dialect) -> Result<Option<Self>> {
        if text.len() > MAX_BYTES {
            let at = text[..text.floor_char_boundary(MAX_BYTES)].chars().count() + 1;
            return Err(invalid(at, format!("it is longer than the limit of {MAX_BYTES} bytes"))
                .remedy("Split it into several rules"));
        }
        if text.trim().is_empty() {
            return Ok(None);
        }
        parser::parse(text, dialect).map(Some)
    }

    pub fn names(&self, variable: Variable) -> bool {
        self.references.iter().any(|operand| operand.value == Value::Variable(variable))
    }

    pub fn needs_session(&self) -> bool {
        [Variable::UserName, Variable::TransactionName, Variable::Tag].into_iter().any(|variable| self.names(variable))
    }
}

/// Whether `text` has the form of an LCR's `number`.
pub fn is_plain_number(text: &str) -> bool {
    datum::plain_decimal(text).is_some_and(|plain| plain == text)
}

/// Whether `text` has the form of an LCR's `timestamp` or `zoned_timestamp`.
pub fn is_iso_time(text: &str, zoned: bool) -> bool {
    match time::Time::parse(text.as_bytes()) {
        Some(time::Time::Infinite(_)) => true,
        Some(time) => text.contains('T') && !text.contains(' ') && matches!(time, time::Time::Zoned(_)) == zoned,
        None => false,
    }
}

/// `at` counts characters from 1.
pub fn invalid(at: usize, cause: impl std::fmt::Display) -> Error {
    Error::new(Class::InvalidArgument, Reason::InvalidCondition, format!("at character {at}: {cause}"))
}

enum Expression {
    All(Vec<Expression>),
    Any(Vec<Expression>),
    Not(Box<Expression>),
    IsTrue(Box<Expression>),
    IsNull(Operand),
    Compare(Operand, Comparison, Operand),
    In(Operand, Vec<Operand>),
    Like(Operand, Arc<like::Pattern>),
    /// An operand that stands alone, and so has to be a truth value.
    Bare(Operand),
}

#[derive(Clone, Debug)]
pub struct Operand {
    pub value: Value,
    pub at: usize,
    case: Option<Case>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    /// The image is the one that `old.` or `new.` asks for.
    Column(String, Option<Image>),
    Variable(Variable),
    Null,
    Boolean(bool),
    /// A decimal without exponent.
    Number(String),
    /// A quoted literal, which takes the type of what it is compared with.
    Text(String),
    Raw(Vec<u8>),
    Time(time::Time),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Variable {
    UserName,
    TransactionName,
    Tag,
    CommandType,
    ObjectOwner,
    ObjectName,
    ObjectType,
}

impl Variable {
    const ALL: [Self; 7] = [
        Self::UserName,
        Self::TransactionName,
        Self::Tag,
        Self::CommandType,
        Self::ObjectOwner,
        Self::ObjectName,
        Self::ObjectType,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::UserName => ":user_name",
            Self::TransactionName => ":transaction_name",
            Self::Tag => ":tag",
            Self::CommandType => ":command_type",
            Self::ObjectOwner => ":object_owner",
            Self::ObjectName => ":object_name",
            Self::ObjectType => ":object_type",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Case {
    Upper,
    Lower,
    /// What ILIKE does: as `Lower`, but a `char` keeps its padding.
    Ignored,
}

impl Case {
    /// Character by character, as databases do: `ß` does not become `SS`.
    fn apply(self, text: &str) -> String {
        let change = |letter: char| match self {
            Self::Upper if letter.to_uppercase().len() == 1 => letter.to_uppercase().next(),
            Self::Upper => None,
            Self::Lower | Self::Ignored => letter.to_lowercase().next(),
        };
        text.chars().map(|letter| change(letter).unwrap_or(letter)).collect()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Comparison {
    Equal,
    NotEqual,
    Less,
    AtMost,
    Greater,
    AtLeast,
}

impl Comparison {
    fn holds(self, order: Ordering) -> bool {
        match self {
            Self::Equal => order.is_eq(),
            Self::NotEqual => order.is_ne(),
            Self::Less => order.is_lt(),
            Self::AtMost => order.is_le(),
            Self::Greater => order.is_gt(),
            Self::AtLeast => order.is_ge(),
        }
    }
}
