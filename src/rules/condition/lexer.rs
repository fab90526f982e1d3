//! Cuts a condition into tokens: those of SQL, with comparisons, numbers and variables.

use super::{Comparison, datum, invalid};
use crate::{
    dialect::lexer::{self, Syntax},
    error::Result,
};

#[derive(Clone, Debug, PartialEq)]
pub enum Kind {
    /// A keyword or an unquoted identifier.
    Word,
    /// A word after a colon.
    Variable,
    Quoted(String),
    Text(String),
    /// The digits of `X'…'`.
    Hex(String),
    /// Without its exponent.
    Number(String),
    Comparison(Comparison),
    Symbol,
    End,
}

#[derive(Clone, Debug)]
pub struct Token<'a> {
    pub kind: Kind,
    pub text: &'a str,
    /// In characters, from 1.
    pub at: usize,
}

impl Token<'_> {
    pub fn is(&self, word_or_symbol: &str) -> bool {
        matches!(self.kind, Kind::Word | Kind::Symbol) && self.text.eq_ignore_ascii_case(word_or_symbol)
    }

    pub fn describe(&self) -> String {
        match self.kind {
            Kind::End => "the end".to_owned(),
            _ => format!("`{}`", self.text[..self.text.floor_char_boundary(40)].escape_debug()).replace("\\'", "'"),
        }
    }
}

/// The last token is `End`.
pub fn tokens(mut rest: &str) -> Result<Vec<Token<'_>>> {
    let mut tokens = Vec::new();
    let mut at = 1;
    while !rest.is_empty() {
        let (kind, after) = next(rest, at)?;
        let text = &rest[..rest.len() - after.len()];
        tokens.extend(kind.map(|kind| Token { kind, text, at }));
        at += text.chars().count();
        rest = after;
    }
    tokens.push(Token { kind: Kind::End, text: "", at });
    Ok(tokens)
}

const COMPARISONS: [(&str, Comparison); 8] = [
    ("<>", Comparison::NotEqual),
    ("!=", Comparison::NotEqual),
    ("^=", Comparison::NotEqual),
    ("<=", Comparison::AtMost),
    (">=", Comparison::AtLeast),
    ("=", Comparison::Equal),
    ("<", Comparison::Less),
    (">", Comparison::Greater),
];

/// The same for every source.
const SYNTAX: Syntax = Syntax { is_word, line_ends: &['\n', '\r'], nested_comments: false, extended_strings: false };

fn is_word(letter: char) -> bool {
    letter.is_alphanumeric() || matches!(letter, '_' | '$' | '#')
}

fn after_word(text: &str) -> &str {
    text.trim_start_matches(is_word)
}

/// The first token of `text`, unless that is a space or a comment, and what follows it.
fn next(text: &str, at: usize) -> Result<(Option<Kind>, &str)> {
    let quoted = |start, kind: fn(String) -> Kind| {
        let content =
            SYNTAX.token_at(text, start).and_then(|token| Some((kind(token.unquoted()?), &text[token.end()..])));
        content.ok_or_else(|| invalid(at, "this quote is never closed"))
    };
    if let Some(blank) = SYNTAX.token_at(text, 0).filter(|token| token.kind == lexer::Kind::Blank) {
        return if blank.is_closed {
            Ok((None, &text[blank.end()..]))
        } else {
            Err(invalid(at, "this comment is never closed"))
        };
    }
    if let Some((sign, comparison)) = COMPARISONS.iter().find(|(sign, _)| text.starts_with(sign)) {
        return Ok((Some(Kind::Comparison(*comparison)), &text[sign.len()..]));
    }
    let mut letters = text.chars();
    let first = letters.next().unwrap_or(' ');
    let tail = letters.as_str();
    let (kind, after) = match (first, letters.next().unwrap_or(' ')) {
        ('\u{feff}', _) => return Ok((None, tail)),
        ('\'', _) => quoted(0, Kind::Text)?,
        ('n' | 'N', '\'') => quoted(1, Kind::Text)?,
        ('x' | 'X', '\'') => quoted(1, Kind::Hex)?,
        ('"', _) => quoted(0, Kind::Quoted)?,
        ('0'..='9', _) | ('.', '0'..='9') => number(text, at)?,
        (':', second) if second.is_alphabetic() => (Kind::Variable, after_word(tail)),
        _ if first.is_alphabetic() || first == '_' => (Kind::Word, after_word(text)),
        _ => (Kind::Symbol, tail),
    };
    Ok((Some(kind), after))
}

fn number(text: &str, at: usize) -> Result<(Kind, &str)> {
    let mut after = after_word(text.trim_start_matches(|letter: char| letter.is_ascii_digit() || letter == '.'));
    if text[..text.len() - after.len()].ends_with(['e', 'E'])
        && let Some(exponent) = after.strip_prefix(['+', '-'])
    {
        after = after_word(exponent);
    }
    let plain = datum::plain_decimal(&text[..text.len() - after.len()])
        .ok_or_else(|| invalid(at, format!("this is not a number with an exponent within ±{}", datum::MAX_EXPONENT)))?;
    Ok((Kind::Number(plain), after))
}

#[test]
fn a_comment_ends_at_any_line_end() {
    for end in ["\n", "\r\n", "\r"] {
        let condition = format!("a -- why{end}AND b");
        assert_eq!(Vec::from_iter(tokens(&condition).unwrap().iter().map(|token| token.text)), ["a", "AND", "b", ""]);
    }
}
