//! What a source's names become in the destination, and how they are written in SQL.

use std::{borrow::Cow, fmt};

use crate::{
    dialect::quote,
    proto::{Dialect, TableDefinition},
};

/// PostgreSQL cuts longer names short, which could make two of them one.
const LONGEST_NAME: usize = 63;

/// Every table has these.
const SYSTEM_COLUMNS: [&str; 6] = ["tableoid", "xmin", "cmin", "xmax", "cmax", "ctid"];

/// Oracle's upper-case names become lower-case, so that they need no quotes here either. All others are kept.
pub fn fold(dialect: Dialect, name: &str) -> Cow<'_, str> {
    let folds = dialect.spec().tables.has_upper_case_names && !name.bytes().any(|byte| byte.is_ascii_lowercase());
    let folded = if folds { Cow::Owned(name.to_ascii_lowercase()) } else { Cow::Borrowed(name) };
    if folded.len() <= LONGEST_NAME {
        return folded;
    }
    Cow::Owned(with_checksum(&folded, name))
}

fn with_checksum(folded: &str, name: &str) -> String {
    let start = &folded[..folded.floor_char_boundary(LONGEST_NAME - 9)];
    format!("{start}_{:08x}", crc32fast::hash(name.as_bytes()))
}

/// A column's name in the destination. A system column's name gets an underscore. Where two columns would still have
/// one name, as `A` and `"a"` do, the one that was not simply folded gets a checksum.
pub fn column_name(table: &TableDefinition, name: &str) -> String {
    let dialect = table.dialect();
    let legal = |name: &str| match fold(dialect, name) {
        folded if SYSTEM_COLUMNS.contains(&&*folded) => format!("{folded}_"),
        folded => folded.into_owned(),
    };
    let own = legal(name);
    let is_unusual = dialect.spec().tables.has_upper_case_names && (own == name || own.len() != name.len());
    let is_taken = || table.columns.iter().any(|other| other.name != name && legal(&other.name) == own);
    if is_unusual && is_taken() { with_checksum(&own, name) } else { own }
}

/// An Oracle name as ora2pg writes it, in lower case, and as PostgreSQL then cuts it. `None` for other sources.
pub fn lower_case(dialect: Dialect, name: &str) -> Option<String> {
    let mut lower = name.to_lowercase();
    lower.truncate(lower.floor_char_boundary(LONGEST_NAME));
    dialect.spec().tables.has_upper_case_names.then_some(lower)
}

pub fn is_reserved_schema(name: &str) -> bool {
    (Dialect::Postgresql.spec().is_system_schema)(name)
}

/// A table of the destination.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct TableName {
    pub schema: String,
    pub table: String,
}

impl TableName {
    pub fn new(dialect: Dialect, owner: &str, name: &str) -> Self {
        let mut schema = fold(dialect, owner).into_owned();
        if dialect.spec().tables.has_upper_case_names && is_reserved_schema(&schema) {
            schema = fold(dialect, &format!("_{owner}")).into_owned();
        }
        Self { schema, table: fold(dialect, name).into_owned() }
    }

    /// For an Oracle table whose name another has taken. `None` for other sources, whose names are kept.
    pub fn distinct(dialect: Dialect, owner: &str, name: &str) -> Option<Self> {
        dialect.spec().tables.has_upper_case_names.then(|| {
            let Self { schema, table } = Self::new(dialect, owner, name);
            Self { schema, table: with_checksum(&table, &format!("{owner}.{name}")) }
        })
    }

    pub fn distinct_of(definition: &TableDefinition) -> Option<Self> {
        Self::distinct(definition.dialect(), &definition.object_owner, &definition.object_name)
    }

    /// The name that ora2pg gives an Oracle table.
    pub fn in_lower_case(definition: &TableDefinition) -> Option<Self> {
        let lower = |name| lower_case(definition.dialect(), name);
        Some(Self { schema: lower(&definition.object_owner)?, table: lower(&definition.object_name)? })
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
