//! What a source's names become in the destination, and how they are written in SQL.

use std::{borrow::Cow, fmt};

use crate::{
    dialect::quote,
    proto::{Dialect, TableDefinition},
};

/// PostgreSQL cuts longer names short, which could make two of them one.
const LONGEST_NAME: usize = 63;

/// Oracle's upper-case names become lower-case, so that they need no quotes here either. All others are kept.
pub fn fold(dialect: Dialect, name: &str) -> Cow<'_, str> {
    let folds = dialect.spec().tables.has_upper_case_names && !name.bytes().any(|byte| byte.is_ascii_lowercase());
    let folded = if folds { Cow::Owned(name.to_ascii_lowercase()) } else { Cow::Borrowed(name) };
    if folded.len() <= LONGEST_NAME {
        return folded;
    }
    let start = &folded[..folded.floor_char_boundary(LONGEST_NAME - 9)];
    Cow::Owned(format!("{start}_{:08x}", crc32fast::hash(name.as_bytes())))
}

/// A source's name as the destination's SQL has it.
pub fn identifier(dialect: Dialect, name: &str) -> String {
    quote(&fold(dialect, name))
}

/// A table of the destination.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct TableName {
    pub schema: String,
    pub table: String,
}

impl TableName {
    pub fn new(dialect: Dialect, owner: &str, name: &str) -> Self {
        Self { schema: fold(dialect, owner).into_owned(), table: fold(dialect, name).into_owned() }
    }

    pub fn of(definition: &TableDefinition) -> Self {
        Self::new(definition.dialect(), &definition.object_owner, &definition.object_name)
    }

    pub fn sql(&self) -> String {
        format!("{}.{}", quote(&self.schema), quote(&self.table))
    }
}

/// As the command line takes it.
impl fmt::Display for TableName {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_plain = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'_';
        let spell = |name: &str| match name.bytes().all(is_plain) {
            true => name.to_owned(),
            false => quote(&name.replace(char::is_control, "\u{fffd}")),
        };
        write!(formatter, "{}.{}", spell(&self.schema), spell(&self.table))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_oracles_upper_case_names_are_folded() {
        assert_eq!(fold(Dialect::Oracle, "ORDER_LINES$"), "order_lines$");
        assert_eq!(fold(Dialect::Oracle, "OrderLines"), "OrderLines");
        assert_eq!(fold(Dialect::Postgresql, "ORDERS"), "ORDERS");
        assert_eq!(TableName::new(Dialect::Oracle, "HR", "a\"; b").to_string(), r#"hr."a""; b""#);
    }

    #[test]
    fn long_names_stay_distinct() {
        let [a, b] = ["A", "B"].map(|last| fold(Dialect::Oracle, &("É".repeat(50) + last)).into_owned());
        assert!(a != b && a.len() == LONGEST_NAME, "{a} {b}");
    }
}
