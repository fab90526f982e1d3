//! The destination's type for a source's column.

use super::vector::is_vector;
use crate::proto::{ColumnDefinition, Dialect, ValueKind};

/// PostgreSQL keeps microseconds.
pub const MOST_FRACTIONAL_DIGITS: i32 = 6;
const LONGEST_VARCHAR: u32 = 10_485_760;

/// The type to ask for. One from a PostgreSQL source may not exist in the destination.
pub fn preferred(dialect: Dialect, column: &ColumnDefinition) -> String {
    if dialect.spec().tables.has_postgres_types {
        return if is_type_name(&column.type_name) { column.type_name.clone() } else { general(column).to_owned() };
    }
    match (column.kind(), column.precision, column.scale.unwrap_or(0)) {
        // The precision of a FLOAT is in bits.
        (ValueKind::Number, ..) if column.type_name == "FLOAT" => "numeric".to_owned(),
        (ValueKind::Number, Some(1..=4), 0) => "smallint".to_owned(),
        (ValueKind::Number, Some(5..=9), 0) => "integer".to_owned(),
        (ValueKind::Number, Some(10..=18), 0) => "bigint".to_owned(),
        (ValueKind::Number, Some(precision @ 1..=38), scale) if (0..=precision as i32).contains(&scale) => {
            format!("numeric({precision},{scale})")
        }
        // CHAR too: its values come padded, and `character` would pad multi-byte ones further.
        (ValueKind::Text, ..) if !column.lob && matches!(column.length, Some(1..=LONGEST_VARCHAR)) => {
            format!("character varying({})", column.length.unwrap_or_default())
        }
        (ValueKind::Text, ..) if column.type_name == "XMLTYPE" => "xml".to_owned(),
        (ValueKind::Typed, ..) if column.type_name == "JSON" => "jsonb".to_owned(),
        (ValueKind::Typed, ..) if is_vector(column) => "double precision[]".to_owned(),
        (ValueKind::Timestamp, ..) if column.type_name == "DATE" => "timestamp(0) without time zone".to_owned(),
        // An `interval` ends at 178 million years.
        (ValueKind::Interval, Some(9..), _) if column.type_name == "INTERVAL YEAR TO MONTH" => "text".to_owned(),
        _ => general(column).to_owned(),
    }
}

/// A built-in type that holds every value of the column's kind.
pub fn general(column: &ColumnDefinition) -> &'static str {
    match column.kind() {
        ValueKind::Number => "numeric",
        ValueKind::Raw => "bytea",
        ValueKind::Timestamp => "timestamp without time zone",
        ValueKind::ZonedTimestamp => "timestamp with time zone",
        ValueKind::Interval => "interval",
        ValueKind::BinaryFloat => "real",
        ValueKind::BinaryDouble => "double precision",
        ValueKind::Boolean => "boolean",
        ValueKind::Text | ValueKind::Typed | ValueKind::Unspecified => "text",
    }
}

pub fn loses_digits(column: &ColumnDefinition) -> bool {
    matches!(column.kind(), ValueKind::Timestamp | ValueKind::ZonedTimestamp | ValueKind::Interval)
        && column.scale.is_some_and(|digits| digits > MOST_FRACTIONAL_DIGITS)
}

/// Whether text has no comment, string or second statement. The destination then checks that it names one type.
fn is_type_name(text: &str) -> bool {
    let is_plain = |character: char| character.is_alphanumeric() || " _$.,()[]-".contains(character);
    let mut unquoted = text.split('"').step_by(2);
    !text.is_empty()
        && !text.contains('\0')
        && text.matches('"').count().is_multiple_of(2)
        && unquoted.all(|part| part.chars().all(is_plain) && !part.contains("--"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_oracle_number_gets_a_type_that_holds_all_its_values() {
        for (type_name, precision, scale, expected) in [
            ("NUMBER", Some(4), Some(0), "smallint"),
            ("NUMBER", Some(10), Some(0), "bigint"),
            ("NUMBER", Some(19), Some(0), "numeric(19,0)"),
            ("NUMBER", Some(10), Some(2), "numeric(10,2)"),
            ("NUMBER", Some(2), Some(5), "numeric"),
            ("NUMBER", Some(4), Some(-3), "numeric"),
            ("NUMBER", None, Some(0), "numeric"),
            ("FLOAT", Some(4), None, "numeric"),
        ] {
            let type_name = type_name.to_owned();
            let kind = ValueKind::Number.into();
            let column = ColumnDefinition { type_name, kind, precision, scale, ..Default::default() };
            assert_eq!(preferred(Dialect::Oracle, &column), expected);
        }
    }

    #[test]
    fn a_sources_type_name_is_never_more_than_a_name() {
        for name in ["numeric(5,-2)", "timestamp(3) with time zone[]", r#"app."a;""b--""#] {
            assert!(is_type_name(name), "{name}");
        }
        for text in ["", "int; SELECT 1", "int --", "int /* */", "\"open", "t('a')"] {
            assert!(!is_type_name(text), "{text}");
        }
    }
}
