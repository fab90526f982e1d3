//! Names in arguments. An unquoted one is folded as the source's database would, and a quoted one is kept.

use crate::{
    error::{Error, Result},
    proto::Dialect,
    rules::parse_name,
};

pub fn one(dialect: Dialect, text: &str) -> Result<String> {
    parse_name(dialect, text).map(|[name]| name)
}

pub fn table(dialect: Dialect, text: &str) -> Result<(String, String)> {
    parse_name(dialect, text).map(|[owner, name]| (owner, name))
}

/// Names between commas.
pub fn list(dialect: Dialect, text: &str) -> Result<Vec<String>> {
    items(text).map(|item| one(dialect, item)).collect()
}

/// The parts between commas that are outside quotes.
pub fn items(text: &str) -> impl Iterator<Item = &str> {
    text.split(unquoted(','))
}

/// Splits `LEFT=RIGHT`; `shape` says what the two are.
pub fn pair<'a>(text: &'a str, shape: &str) -> Result<(&'a str, &'a str)> {
    text.split_once(unquoted('=')).ok_or_else(|| Error::invalid(format!("{text:?} is not of the form {shape}")))
}

fn unquoted(separator: char) -> impl FnMut(char) -> bool {
    let mut quoted = false;
    move |letter| {
        quoted ^= letter == '"';
        letter == separator && !quoted
    }
}
