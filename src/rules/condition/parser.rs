//! The grammar of conditions, by recursive descent.

use std::sync::Arc;

use super::{
    Case, Comparison, Condition, Expression, MAX_DEPTH, Operand, Value, Variable, invalid,
    lexer::{self, Kind, Token},
    like::Pattern,
    time::Time,
};
use crate::{
    error::{Error, Result},
    proto::Dialect,
    rules::{names, row::Image},
};

/// Words that name a column only in double quotes.
const RESERVED: [&str; 11] = ["AND", "OR", "NOT", "IN", "IS", "LIKE", "BETWEEN", "SELECT", "WHERE", "CASE", "FROM"];

pub fn parse(text: &str, dialect: Dialect) -> Result<Condition> {
    let mut parser = Parser { tokens: lexer::tokens(text)?, next: 0, depth: 0, dialect, references: Vec::new() };
    parser.take("WHERE");
    let root = parser.disjunction()?;
    if parser.peek().kind != Kind::End {
        return Err(parser.expected("AND, OR or the end"));
    }
    Ok(Condition { root, references: parser.references })
}

struct Parser<'a> {
    tokens: Vec<Token<'a>>,
    /// Never past the `End` token.
    next: usize,
    depth: usize,
    dialect: Dialect,
    references: Vec<Operand>,
}

fn not(expression: Expression) -> Expression {
    Expression::Not(Box::new(expression))
}

fn is_true(expression: Expression) -> Expression {
    Expression::IsTrue(Box::new(expression))
}

impl<'a> Parser<'a> {
    fn peek(&self) -> &Token<'a> {
        &self.tokens[self.next]
    }

    fn advance(&mut self) -> Token<'a> {
        let token = self.peek().clone();
        self.next += usize::from(token.kind != Kind::End);
        token
    }

    fn take(&mut self, word_or_symbol: &str) -> bool {
        let found = self.peek().is(word_or_symbol);
        self.next += usize::from(found);
        found
    }

    fn require(&mut self, word_or_symbol: &str) -> Result<()> {
        if self.take(word_or_symbol) { Ok(()) } else { Err(self.expected(&format!("`{word_or_symbol}`"))) }
    }

    fn expected(&self, what: &str) -> Error {
        let token = self.peek();
        let error = invalid(token.at, format!("expected {what}, found {}", token.describe()));
        if ["+", "-", "*", "/", "%", "|", ":"].iter().any(|symbol| token.is(symbol)) {
            return error.remedy("Conditions have no arithmetic and no casts: compare the column with a literal");
        }
        error
    }

    fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.depth == MAX_DEPTH {
            return Err(invalid(self.peek().at, format!("it is nested deeper than the limit of {MAX_DEPTH} levels")));
        }
        self.depth += 1;
        let parsed = parse(self);
        self.depth -= 1;
        parsed
    }

    fn chain(
        &mut self,
        joint: &str,
        part: fn(&mut Self) -> Result<Expression>,
        join: fn(Vec<Expression>) -> Expression,
    ) -> Result<Expression> {
        let first = part(self)?;
        if !self.peek().is(joint) {
            return Ok(first);
        }
        let mut parts = vec![first];
        while self.take(joint) {
            parts.push(part(self)?);
        }
        Ok(join(parts))
    }

    fn disjunction(&mut self) -> Result<Expression> {
        self.chain("OR", |parser| parser.chain("AND", Self::negation, Expression::All), Expression::Any)
    }

    fn negation(&mut self) -> Result<Expression> {
        if self.take("NOT") {
            return self.nested(Self::negation).map(not);
        }
        let subject = if self.take("(") {
            let inner = self.nested(Self::disjunction)?;
            self.require(")")?;
            inner
        } else {
            Expression::Bare(self.operand()?)
        };
        match subject {
            subject if self.take("IS") => {
                let negated = self.take("NOT");
                self.is(subject).map(|test| if negated { not(test) } else { test })
            }
            Expression::Bare(operand) => self.predicate(operand),
            subject => Ok(subject),
        }
    }

    /// What follows `IS` or `IS NOT`.
    fn is(&mut self, subject: Expression) -> Result<Expression> {
        match subject {
            subject if self.take("TRUE") => Ok(is_true(subject)),
            subject if self.take("FALSE") => Ok(is_true(not(subject))),
            Expression::Bare(operand) if self.take("NULL") => Ok(Expression::IsNull(operand)),
            Expression::Bare(left) if self.take("DISTINCT") => {
                self.require("FROM")?;
                let right = self.operand()?;
                let equal = is_true(Expression::Compare(left.clone(), Comparison::Equal, right.clone()));
                let both_null = Expression::All(vec![Expression::IsNull(left), Expression::IsNull(right)]);
                Ok(not(Expression::Any(vec![equal, both_null])))
            }
            Expression::Bare(_) => Err(self.expected("NULL, TRUE, FALSE or DISTINCT FROM")),
            _ => Err(self.expected("TRUE or FALSE")),
        }
    }

    fn predicate(&mut self, left: Operand) -> Result<Expression> {
        if let Kind::Comparison(comparison) = self.peek().kind {
            self.advance();
            return Ok(Expression::Compare(left, comparison, self.operand()?));
        }
        let negated = self.take("NOT");
        let test = if self.take("IN") {
            Expression::In(left, self.list()?)
        } else if self.take("BETWEEN") {
            let low = Expression::Compare(left.clone(), Comparison::AtLeast, self.operand()?);
            self.require("AND")?;
            Expression::All(vec![low, Expression::Compare(left, Comparison::AtMost, self.operand()?)])
        } else if self.take("LIKE") {
            self.like(left, None)?
        } else if self.take("ILIKE") {
            let case = left.case.map_or(Case::Ignored, |_| Case::Lower);
            self.like(left, Some(case))?
        } else if negated {
            return Err(self.expected("IN, BETWEEN or LIKE"));
        } else {
            Expression::Bare(left)
        };
        Ok(if negated { not(test) } else { test })
    }

    fn list(&mut self) -> Result<Vec<Operand>> {
        self.require("(")?;
        let mut list = vec![self.operand()?];
        while self.take(",") {
            list.push(self.operand()?);
        }
        self.require(")").map(|()| list)
    }

    fn like(&mut self, mut left: Operand, case: Option<Case>) -> Result<Expression> {
        let at = self.peek().at;
        let pattern = self.text("a pattern in single quotes")?;
        let mut escape = self.dialect.spec().comparisons.default_like_escape;
        if self.take("ESCAPE") {
            let at = self.peek().at;
            let text = self.text("a character in single quotes")?;
            if text.chars().count() > 1 {
                return Err(invalid(at, "ESCAPE takes one character"));
            }
            escape = text.chars().next();
        }
        if pattern.is_empty() && self.dialect.spec().comparisons.empty_text_is_null {
            return Ok(Expression::Compare(left, Comparison::Equal, Operand { value: Value::Null, at, case: None }));
        }
        left.case = case.or(left.case);
        let pattern = Pattern::new(&pattern, escape, case).map_err(|cause| invalid(at, cause))?;
        Ok(Expression::Like(left, Arc::new(pattern)))
    }

    fn text(&mut self, what: &str) -> Result<String> {
        let Kind::Text(text) = self.peek().kind.clone() else { return Err(self.expected(what)) };
        self.advance();
        Ok(text)
    }

    fn operand(&mut self) -> Result<Operand> {
        let is_sign = self.peek().is("-") || self.peek().is("+");
        if self.take("(") {
            let inner = self.nested(Self::operand)?;
            return self.require(")").map(|()| inner);
        }
        if !is_sign && matches!(self.peek().kind, Kind::Symbol | Kind::Comparison(_) | Kind::End)
            || RESERVED.iter().any(|word| self.peek().is(word))
        {
            return Err(self.expected("a column, a variable or a literal"));
        }
        let token = self.advance();
        let value = match &token.kind {
            Kind::Word if self.take("(") => return self.nested(|parser| parser.function(&token)),
            Kind::Word | Kind::Variable if self.take(".") => self.qualified(&token)?,
            Kind::Word => self.word(&token)?,
            Kind::Variable => variable(&token)?,
            Kind::Quoted(name) => Value::Column(name.clone(), None),
            Kind::Text(text) if text.is_empty() && self.dialect.spec().comparisons.empty_text_is_null => Value::Null,
            Kind::Text(text) => Value::Text(text.clone()),
            Kind::Hex(digits) => raw(digits, token.at)?,
            Kind::Number(digits) => Value::Number(digits.clone()),
            _ => {
                let Kind::Number(digits) = self.peek().kind.clone() else { return Err(self.expected("a number")) };
                self.advance();
                Value::Number(if token.is("-") { format!("-{digits}") } else { digits })
            }
        };
        let operand = Operand { value, at: token.at, case: None };
        if matches!(operand.value, Value::Column(..) | Value::Variable(_)) {
            self.references.push(operand.clone());
        }
        Ok(operand)
    }

    fn word(&mut self, token: &Token<'_>) -> Result<Value> {
        if token.is("TIMESTAMP") && self.take("WITH") {
            self.require("TIME")?;
            self.require("ZONE")?;
        }
        let is_time = ["DATE", "TIMESTAMP", "TIMESTAMPTZ"].iter().any(|word| token.is(word));
        Ok(match self.peek().kind.clone() {
            Kind::Text(text) if is_time => {
                let at = self.advance().at;
                let time = Time::parse(text.trim().as_bytes()).filter(|time| !token.is("DATE") || time.is_date());
                let example = if token.is("DATE") { "2024-03-01" } else { "2024-03-01 12:00:00.5" };
                Value::Time(time.ok_or_else(|| invalid(at, format!("expected a real date, written as '{example}'")))?)
            }
            _ if token.is("NULL") => Value::Null,
            _ if token.is("TRUE") || token.is("FALSE") => Value::Boolean(token.is("TRUE")),
            _ => Value::Column((self.dialect.spec().fold)(token.text), None),
        })
    }

    /// `old.name` or `new.name`, also with a colon in front as in Oracle's triggers.
    fn qualified(&mut self, qualifier: &Token<'_>) -> Result<Value> {
        let image = match qualifier.text.trim_start_matches(':').to_ascii_lowercase().as_str() {
            "old" => Image::Old,
            "new" => Image::New,
            _ => return Err(invalid(qualifier.at, "only `old.` or `new.` can stand before a column")),
        };
        let name = match &self.peek().kind {
            Kind::Word => (self.dialect.spec().fold)(self.peek().text),
            Kind::Quoted(name) => name.clone(),
            _ => return Err(self.expected("a column")),
        };
        self.advance();
        Ok(Value::Column(name, Some(image)))
    }

    /// What follows a function's opening bracket.
    fn function(&mut self, name: &Token<'_>) -> Result<Operand> {
        let operand = if name.is("HEXTORAW") {
            Operand { value: raw(&self.text("digits in single quotes")?, name.at)?, at: name.at, case: None }
        } else if name.is("UPPER") || name.is("LOWER") {
            let case = if name.is("UPPER") { Case::Upper } else { Case::Lower };
            match self.operand()? {
                Operand { value: Value::Text(text), at, .. } => {
                    Operand { value: Value::Text(case.apply(&text)), at, case: None }
                }
                operand => Operand { case: Some(case), ..operand },
            }
        } else {
            return Err(invalid(name.at, format!("there is no function {}", name.describe()))
                .remedy("The functions are UPPER, LOWER and HEXTORAW. Write a date as DATE '2024-03-01'"));
        };
        self.require(")").map(|()| operand)
    }
}

fn variable(token: &Token<'_>) -> Result<Value> {
    let found = Variable::ALL.into_iter().find(|variable| variable.name().eq_ignore_ascii_case(token.text));
    found.map(Value::Variable).ok_or_else(|| {
        let all = Variable::ALL.map(Variable::name);
        invalid(token.at, format!("there is no variable {}", token.describe())).remedy(
            names::nearest(token.text, all)
                .map_or_else(|| format!("Use one of {}", all.join(", ")), |name| format!("Try {name}")),
        )
    })
}

fn raw(digits: &str, at: usize) -> Result<Value> {
    hex::decode(digits).map(Value::Raw).map_err(|_| invalid(at, "expected pairs of hexadecimal digits"))
}
