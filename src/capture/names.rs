//! Checking the names that callers give, and quoting them in errors.

use crate::error::{Class, Error, Reason, Result};

const MAX_NAME_BYTES: usize = 63;
/// Oracle allows 128 bytes, in a character set that may be denser than UTF-8.
const MAX_IDENTIFIER_BYTES: usize = 512;

/// Refuses what cannot be the name of a new source or capture.
pub fn check_name(what: &str, name: &str) -> Result<()> {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-' | b'.');
    let starts_well = name.starts_with(|first: char| first.is_ascii_alphanumeric());
    if starts_well && name.len() <= MAX_NAME_BYTES && name.bytes().all(is_allowed) {
        return Ok(());
    }
    Err(Error::invalid(format!("{} cannot be the name of a {what}", quoted(name))).remedy(format!(
        "Use 1 to {MAX_NAME_BYTES} letters, digits, `_`, `-` and `.`, starting with a letter or a digit"
    )))
}

/// Refuses what cannot be the exact name of a schema or a table.
pub fn check_identifier(field: &str, name: &str) -> Result<()> {
    if name.is_empty() || name.len() > MAX_IDENTIFIER_BYTES || name.contains('\0') {
        return Err(Error::invalid(format!(
            "{field} must be a name of 1 to {MAX_IDENTIFIER_BYTES} bytes, without NUL"
        )));
    }
    Ok(())
}

/// A caller's text, made safe and short enough for a message.
pub fn quoted(text: &str) -> String {
    let shown = &text[..text.floor_char_boundary(160)];
    format!("{shown:?}{}", if shown.len() < text.len() { "..." } else { "" })
}

/// `known` are the names that do exist.
pub fn not_found<'a>(reason: Reason, what: &str, name: &str, known: impl Iterator<Item = &'a String>) -> Error {
    let error = Error::new(Class::NotFound, reason, format!("there is no {what} {}", quoted(name)));
    let name = name[..name.floor_char_boundary(160)].to_lowercase();
    let nearest = known.map(|known| (strsim::osa_distance(&name, &known.to_lowercase()), known)).min();
    match nearest {
        Some((..=2, known)) => error.remedy(format!("The nearest name is {}", quoted(known))),
        _ => error.remedy(format!("List the {what}s to see their names")),
    }
}
