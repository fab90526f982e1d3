//! Writing to the terminal, where a closed pipe is an error to return and not a panic.

use std::io::{self, Write};

use prost::Message;
use prost_reflect::DynamicMessage;

use crate::{
    error::{Class, Error, Reason, Result},
    proto::{Column, TypedText, UndecodableText, column::Value, descriptor_pool},
};

const LINE_SEPARATOR: char = '\u{2028}';
const PARAGRAPH_SEPARATOR: char = '\u{2029}';

pub fn line(text: impl std::fmt::Display) -> Result<()> {
    writeln!(io::stdout().lock(), "{text}").map_err(output_error)
}

pub fn output_error(error: io::Error) -> Error {
    match error.kind() {
        io::ErrorKind::BrokenPipe => Error::new(Class::Unavailable, Reason::OutputClosed, "standard output was closed"),
        _ => Error::io("write to standard output", &error),
    }
}

/// For standard error, whose failure there is nowhere to report. Always one line, since it often ends up in a log.
pub fn aside(text: impl std::fmt::Display) {
    let _ = writeln!(io::stderr().lock(), "{}", printable(&text.to_string()));
}

pub fn warnings(warnings: &[String]) {
    for warning in warnings {
        aside(format_args!("warning: {warning}"));
    }
}

/// A top-level message of the API, with its descriptor.
pub fn reflect<M: Message>(message: &M) -> Result<DynamicMessage> {
    let name = std::any::type_name::<M>().rsplit("::").next().unwrap_or_default();
    let descriptor = descriptor_pool().get_message_by_name(&format!("tailrace.v1.{name}"));
    let dynamic = descriptor.and_then(|descriptor| DynamicMessage::decode(descriptor, &*message.encode_to_vec()).ok());
    dynamic.ok_or_else(|| Error::internal(format!("{name} is not a message of the API")))
}

/// Protobuf's standard JSON.
pub fn to_json(message: &impl Message) -> Result<serde_json::Value> {
    serde_json::to_value(reflect(message)?).map_err(|error| Error::internal(format!("cannot write JSON: {error}")))
}

/// Escapes control characters, so that a name or a value cannot drive the terminal.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for letter in text.chars() {
        if letter.is_control() || matches!(letter, LINE_SEPARATOR | PARAGRAPH_SEPARATOR) {
            shown.extend(letter.escape_default())
        } else {
            shown.push(letter)
        }
    }
    shown
}

/// Lines of aligned columns.
pub fn columns<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) -> String {
    let rows: Vec<_> = rows.into_iter().map(|row| row.map(|cell| printable(&cell))).collect();
    // One long cell must not push every line's later columns off the screen.
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0).min(64);
    let widths: [usize; N] = std::array::from_fn(width);
    let padded = |row: &[String; N]| {
        let cells: Vec<_> = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}")).collect();
        cells.join("  ").trim_end().to_owned()
    };
    rows.iter().map(padded).collect::<Vec<_>>().join("\n")
}

pub fn table<const N: usize>(headings: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    columns(std::iter::once(headings.map(str::to_owned)).chain(rows))
}

/// Labels and values, without those whose value is empty.
pub fn fields<'a>(fields: impl IntoIterator<Item = (&'a str, String)>) -> String {
    columns(fields.into_iter().filter(|(_, value)| !value.is_empty()).map(|(label, value)| [label.to_owned(), value]))
}

pub fn size(bytes: u64) -> String {
    bytesize::ByteSize(bytes).display().iec().to_string()
}

pub fn time(time: Option<prost_types::Timestamp>) -> String {
    time.map(|time| prost_types::Timestamp { nanos: 0, ..time }.to_string()).unwrap_or_default()
}

/// The API says 0 where there is no SCN yet.
pub fn scn(scn: u64) -> String {
    if scn == 0 { "-".to_owned() } else { scn.to_string() }
}

pub fn yes_or_no(answer: bool) -> String {
    if answer { "yes" } else { "no" }.to_owned()
}

pub fn counted(count: impl TryInto<u64>, noun: &str) -> String {
    let count = count.try_into().unwrap_or(u64::MAX);
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// A table, a schema or the whole database, by its exact names.
pub fn scope(owner: &str, table: &str) -> String {
    match (owner, table) {
        ("", "") => "everything".to_owned(),
        (_, "") => format!("{owner}.*"),
        _ => format!("{owner}.{table}"),
    }
}

pub fn column(column: &Column) -> String {
    format!("{}={}", column.name, value(column))
}

/// With text in quotes, as in SQL.
pub fn value(column: &Column) -> String {
    match &column.value {
        Some(Value::Null(_)) | None => "NULL".to_owned(),
        Some(Value::Number(text) | Value::Timestamp(text) | Value::ZonedTimestamp(text) | Value::Interval(text)) => {
            text.clone()
        }
        Some(Value::Text(text) | Value::Typed(TypedText { text, .. })) => format!("'{}'", text.replace('\'', "''")),
        Some(Value::Raw(data) | Value::UndecodableText(UndecodableText { data, .. })) => {
            format!("0x{}", hex::encode(data))
        }
        Some(Value::BinaryFloat(number)) => number.to_string(),
        Some(Value::BinaryDouble(number)) => number.to_string(),
        Some(Value::Boolean(truth)) => truth.to_string().to_uppercase(),
        Some(Value::Chunked(_)) => "(in pieces)".to_owned(),
        Some(Value::Unavailable(_)) => "(unavailable)".to_owned(),
    }
}
