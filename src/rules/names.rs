//! Identifiers: reading them as a database would, writing them into SQL, and the schemas that are the database's own.

use crate::{
    error::{Error, Result},
    proto::{Dialect, TableDefinition},
};

/// A table's name for a message.
pub(super) fn of_table(table: &TableDefinition) -> String {
    format!("{}.{}", table.object_owner, table.object_name)
}

/// Refuses a name that no database would take.
pub(super) fn require_name(what: &str, name: &str) -> Result<()> {
    const MAX_CHARACTERS: usize = 128;
    match name.chars().count() {
        0 => Err(Error::invalid(format!("{what} is empty"))),
        _ if name.contains('\0') => Err(Error::invalid(format!("{what} holds a NUL character"))),
        1..=MAX_CHARACTERS => Ok(()),
        _ => Err(Error::invalid(format!("{what} is longer than the limit of {MAX_CHARACTERS} characters"))),
    }
}

/// Reads `hr.employees` or `"Hr"."a.b"` as the database would, and returns its `N` exact names.
pub fn parse_name<const N: usize>(dialect: Dialect, text: &str) -> Result<[String; N]> {
    let refuse = || {
        let shape = if N == 1 { "a name" } else { "of the form OWNER.TABLE" };
        Error::invalid(format!("{text:?} is not {shape}"))
            .remedy("Put a name in double quotes if it holds a dot or a space, or to keep its case")
    };
    let mut parts = Vec::new();
    let mut rest = text.trim();
    loop {
        let (part, after) = if rest.starts_with('"') {
            let token = dialect.spec().syntax.token_at(rest, 0).ok_or_else(refuse)?;
            (token.unquoted().ok_or_else(refuse)?, &rest[token.end()..])
        } else {
            let (word, after) = rest.split_at(rest.find(['.', '"', ' ', '\t']).unwrap_or(rest.len()));
            ((dialect.spec().fold)(word), after)
        };
        if part.is_empty() {
            return Err(refuse());
        }
        parts.push(part);
        match after.trim_start() {
            "" => return parts.try_into().map_err(|_| refuse()),
            after => rest = after.strip_prefix('.').ok_or_else(refuse)?.trim_start(),
        }
    }
}

/// The candidate that `name` is most likely a slip for.
pub(super) fn nearest<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let name = name.to_lowercase();
    let limit = (name.chars().count() / 3).clamp(2, 4);
    candidates
        .into_iter()
        .filter(|candidate| candidate.len().abs_diff(name.len()) <= 4 * limit)
        .map(|candidate| (strsim::osa_distance(&name, &candidate.to_lowercase()), candidate))
        .filter(|(distance, _)| *distance <= limit)
        .min()
        .map(|(_, candidate)| candidate)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_fold_as_the_database_does() {
        assert_eq!(parse_name(Dialect::Oracle, " hr . emp$ ").unwrap(), ["HR", "EMP$"]);
        assert_eq!(parse_name(Dialect::Postgresql, r#"Shop."A.""b""#).unwrap(), ["shop", "A.\"b"]);
        for bad in ["", "a", "a.", ".b", "a.b.c", "a b.c", "\"a.b", "\"\".b", "a\"b\".c"] {
            assert!(parse_name::<2>(Dialect::Oracle, bad).is_err(), "{bad}");
        }
    }
}
