//! Values as expressions of Oracle's SQL. None depends on a session's NLS settings.
//!
//! SQL*Plus reads a script by lines, also inside a literal: a lone `/` runs what came before, `&` begins a
//! substitution, and a line has a limit. So no literal has a line end or an `&` in it, and none is long.

use crate::proto::{ColumnDefinition, column::Value};

/// The bytes of a value in one literal.
const LITERAL_BYTES: usize = 400;
/// A line is broken before what would take it past this. SQL*Plus takes 2,499.
const LINE_BYTES: usize = 1000;

/// Text that breaks its lines between its parts.
#[derive(Default)]
pub struct Lines(pub String);

impl Lines {
    /// Appends a part, after a space or on a new line.
    pub fn push(&mut self, part: &str) -> &mut Self {
        let line = self.0.rsplit('\n').next().unwrap_or_default();
        if line.len() + part.find('\n').unwrap_or(part.len()) > LINE_BYTES && !line.is_empty() {
            self.0.push_str("\n  ");
        } else if !line.is_empty() {
            self.0.push(' ');
        }
        self.0.push_str(part);
        self
    }

    /// `separator` ends each part but the last.
    pub fn join(parts: impl IntoIterator<Item = String>, separator: &str) -> String {
        let mut lines = Self::default();
        for part in parts {
            if !lines.0.is_empty() {
                lines.0.push_str(separator);
            }
            lines.push(&part);
        }
        lines.0
    }
}

/// Cuts text between characters, into parts of at most `bytes`.
pub fn parts(mut text: &str, bytes: usize) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let (part, rest) = text.split_at(text.floor_char_boundary(bytes));
        text = rest;
        (!part.is_empty()).then_some(part)
    })
}

pub fn text(text: &str) -> String {
    let is_special = |letter: char| letter.is_ascii_control() || letter == '&';
    let mut operands = Vec::new();
    for run in text.split_inclusive(is_special) {
        let plain = run.strip_suffix(is_special).unwrap_or(run);
        operands.extend(parts(plain, LITERAL_BYTES).map(|part| format!("'{}'", part.replace('\'', "''"))));
        operands.extend(run[plain.len()..].bytes().map(|code| format!("CHR({code})")));
    }
    if operands.is_empty() { "''".to_owned() } else { Lines::join(operands, " ||") }
}

/// A plain literal would pass through the database's character set, which need not have every character.
pub fn national_text(text: &str) -> String {
    let operand = |part: &str| {
        let mut escaped = String::new();
        for unit in part.encode_utf16() {
            match u8::try_from(unit) {
                Ok(byte @ b' '..=b'~') if !b"'&\\".contains(&byte) => escaped.push(byte.into()),
                _ => escaped += &format!("\\{unit:04X}"),
            }
        }
        format!("UNISTR('{escaped}')")
    };
    // An escape takes five characters.
    Lines::join(parts(text, LITERAL_BYTES / 4).map(operand), " ||")
}

pub fn raw(bytes: &[u8]) -> String {
    let operands = bytes.chunks(LITERAL_BYTES).map(|part| format!("'{}'", hex::encode_upper(part)));
    format!("HEXTORAW({})", Lines::join(operands, " ||"))
}

pub fn is_national(column: &ColumnDefinition) -> bool {
    matches!(column.type_name.as_str(), "NCHAR" | "NVARCHAR2" | "NCLOB")
}

/// `None` for what stands in for a value, and for a LOB that is not valid text.
pub fn value(value: &Value, column: &ColumnDefinition) -> Option<String> {
    Some(match value {
        Value::Null(_) => "NULL".to_owned(),
        Value::Number(number) => match number.as_str() {
            "Infinity" => "UTL_RAW.CAST_TO_NUMBER('FF65')".to_owned(),
            "-Infinity" => "UTL_RAW.CAST_TO_NUMBER('00')".to_owned(),
            _ => number.clone(),
        },
        Value::Text(empty) if empty.is_empty() => "EMPTY_CLOB()".to_owned(),
        Value::Raw(empty) if empty.is_empty() => "EMPTY_BLOB()".to_owned(),
        Value::Text(own) if is_national(column) => national_text(own),
        Value::Text(own) => construct(&text(own), column),
        Value::Raw(bytes) => raw(bytes),
        Value::Timestamp(time) if column.type_name == "DATE" => {
            format!("TO_DATE('{}', 'SYYYY-MM-DD HH24:MI:SS')", clock(time)?)
        }
        Value::Timestamp(time) => format!("TIMESTAMP '{}'", clock(time)?),
        Value::ZonedTimestamp(time) => zoned_timestamp(time)?,
        Value::Interval(iso) if iso.contains(['D', 'T']) => format!("TO_DSINTERVAL('{iso}')"),
        Value::Interval(iso) => format!("TO_YMINTERVAL('{iso}')"),
        Value::BinaryFloat(number) => float(format!("{number:e}"), "FLOAT"),
        Value::BinaryDouble(number) => float(format!("{number:e}"), "DOUBLE"),
        Value::Boolean(is_true) => if *is_true { "TRUE" } else { "FALSE" }.to_owned(),
        Value::UndecodableText(_) if column.lob => return None,
        Value::UndecodableText(stored) if is_national(column) => {
            format!("UTL_RAW.CAST_TO_NVARCHAR2({})", raw(&stored.data))
        }
        Value::UndecodableText(stored) => format!("UTL_RAW.CAST_TO_VARCHAR2({})", raw(&stored.data)),
        Value::Typed(typed) => construct(&text(&typed.text), column),
        Value::Chunked(_) | Value::Unavailable(_) => return None,
    })
}

/// Makes a column's value of an expression that gives its text.
pub fn construct(text: &str, column: &ColumnDefinition) -> String {
    match column.type_name.as_str() {
        "JSON" => format!("JSON({text})"),
        "XMLTYPE" => format!("XMLTYPE({text})"),
        // A vector's text is converted to the format of its column, where TO_VECTOR would round it to 32 bits.
        _ => text.to_owned(),
    }
}

/// Oracle has no year 0, so its years BC are one lower than those of ISO 8601.
fn clock(iso: &str) -> Option<String> {
    let (year, rest) = iso.split_at(1 + iso.get(1..)?.find('-')?);
    let year: i32 = year.parse().ok()?;
    let rest = rest.replace('T', " ");
    Some(if year > 0 { format!("{year:04}{rest}") } else { format!("-{:04}{rest}", 1 - year) })
}

/// The offset fixes the instant, which a region alone does not when its clocks go back.
fn zoned_timestamp(iso: &str) -> Option<String> {
    let (iso, region) = iso.split_once('[').map_or((iso, None), |(iso, region)| (iso, region.strip_suffix(']')));
    let (time, offset) = iso.split_at(iso.rfind(['Z', '+', '-'])?);
    let instant = format!("TIMESTAMP '{} {}'", clock(time)?, if offset == "Z" { "+00:00" } else { offset });
    Some(match region {
        Some(region) => format!("({instant} AT TIME ZONE {})", text(region)),
        None => instant,
    })
}

fn float(digits: String, kind: &str) -> String {
    match digits.as_str() {
        "NaN" => format!("BINARY_{kind}_NAN"),
        "inf" => format!("BINARY_{kind}_INFINITY"),
        "-inf" => format!("-BINARY_{kind}_INFINITY"),
        _ => digits + &kind[..1],
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::proto::{TypedText, UndecodableText};

    #[test]
    fn each_kind_of_value_has_its_expression() {
        let typed = |text: &str| Value::Typed(TypedText { text: text.into(), ..Default::default() });
        let undecodable = Value::UndecodableText(UndecodableText { data: vec![0xFF], ..Default::default() });
        let cases = [
            (
                "VARCHAR2",
                Value::Text("it's\n/\nR&D é".into()),
                "'it''s' || CHR(10) || '/' || CHR(10) || 'R' || CHR(38) || 'D é'",
            ),
            ("NVARCHAR2", Value::Text("a'\\中😀".into()), r"UNISTR('a\0027\005C\4E2D\D83D\DE00')"),
            ("VARCHAR2", undecodable, "UTL_RAW.CAST_TO_VARCHAR2(HEXTORAW('FF'))"),
            ("CLOB", Value::Text(String::new()), "EMPTY_CLOB()"),
            ("XMLTYPE", Value::Text("<a b='c'/>".into()), "XMLTYPE('<a b=''c''/>')"),
            ("JSON", typed(r#"{"a":"&"}"#), r#"JSON('{"a":"' || CHR(38) || '"}')"#),
            ("VECTOR", typed("[1.5,2]"), "'[1.5,2]'"),
            (
                "DATE",
                Value::Timestamp("0000-03-01T12:00:00".into()),
                "TO_DATE('-0001-03-01 12:00:00', 'SYYYY-MM-DD HH24:MI:SS')",
            ),
            ("TIMESTAMP", Value::Timestamp("-0043-03-15T12:00:00.5".into()), "TIMESTAMP '-0044-03-15 12:00:00.5'"),
            ("", Value::ZonedTimestamp("2024-03-01T12:00:00Z".into()), "TIMESTAMP '2024-03-01 12:00:00 +00:00'"),
            (
                "",
                Value::ZonedTimestamp("2024-11-03T01:30:00-05:00[US/Eastern]".into()),
                "(TIMESTAMP '2024-11-03 01:30:00 -05:00' AT TIME ZONE 'US/Eastern')",
            ),
            ("", Value::Interval("-P3Y7M".into()), "TO_YMINTERVAL('-P3Y7M')"),
            ("", Value::Interval("PT0S".into()), "TO_DSINTERVAL('PT0S')"),
            ("", Value::BinaryFloat(0.1), "1e-1F"),
            ("", Value::BinaryDouble(f64::NEG_INFINITY), "-BINARY_DOUBLE_INFINITY"),
        ];
        for (type_name, own, expected) in cases {
            let column = ColumnDefinition { type_name: type_name.into(), ..Default::default() };
            assert_eq!(value(&own, &column).unwrap(), expected);
        }
    }
}
