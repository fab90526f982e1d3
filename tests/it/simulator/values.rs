//! Whether a printed column has the value that a case expects, however either spells it.

use serde_json::Value;

use super::truth::text;

/// `got` is absent if the column was left out. Its `raw` is in hex.
pub fn same_value(want: &Value, got: Option<&Value>) -> bool {
    let (got_kind, found) = got.and_then(only_member).unwrap_or(("absent", &Value::Null));
    let Some((kind, wanted)) = only_member(want) else { return got_kind == "null" };
    let (wanted_text, found_text) = (text(wanted), text(found));
    match (kind, got_kind) {
        ("any_of", _) => wanted.as_array().unwrap().iter().any(|choice| same_value(choice, got)),
        ("unavailable", "unavailable" | "absent") => true,
        ("text", "text") | ("json", "json") | ("vector", "vector") | ("boolean", "boolean") => wanted == found,
        ("raw", "raw") => wanted_text.eq_ignore_ascii_case(found_text),
        ("number", "number") => decimal(wanted_text) == decimal(found_text),
        ("timestamp", "timestamp") => same(clock(wanted_text), clock(found_text)),
        ("zoned", "zonedTimestamp") => same_zoned(wanted_text, found_text),
        ("interval", "interval") => same(duration(wanted_text), duration(found_text)),
        ("float", "binaryFloat") => same_float(wanted, found, |value| (value as f32).to_bits().into()),
        ("double", "binaryDouble") => same_float(wanted, found, f64::to_bits),
        ("rowid", "typed") => *wanted == found["text"],
        _ => false,
    }
}

fn only_member(value: &Value) -> Option<(&str, &Value)> {
    value.as_object()?.iter().next().map(|(kind, content)| (kind.as_str(), content))
}

/// What cannot be read equals nothing.
fn same<T: PartialEq>(wanted: Option<T>, found: Option<T>) -> bool {
    wanted.is_some() && wanted == found
}

fn decimal(text: &str) -> (bool, &str, &str) {
    let unsigned = text.strip_prefix('-');
    let digits = unsigned.unwrap_or(text);
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    (unsigned.is_some(), whole.trim_start_matches('0'), fraction.trim_end_matches('0'))
}

fn nanoseconds(seconds: &str) -> Option<i128> {
    let (whole, fraction) = seconds.split_once('.').unwrap_or((seconds, ""));
    format!("{whole}{fraction:0<9}").parse().ok()
}

/// The year, the rest of the date, and nanoseconds since midnight.
fn clock(text: &str) -> Option<(i32, &str, i128)> {
    let (date, time) = text.split_once(['T', ' '])?;
    let (year, day) = date.split_at_checked(date.len().checked_sub(6)?)?;
    let minutes = time.get(..2)?.parse::<i128>().ok()? * 60 + time.get(3..5)?.parse::<i128>().ok()?;
    Some((year.parse().ok()?, day, minutes * 60_000_000_000 + nanoseconds(time.get(6..)?)?))
}

/// The wall clock and its offset, without the region.
fn zoned(text: &str) -> Option<(&str, &str)> {
    let text = text.split('[').next()?;
    match text.strip_suffix('Z') {
        Some(clock) => Some((clock, "+00:00")),
        None => text.split_at_checked(text.len().checked_sub(6)?),
    }
}

fn same_zoned(wanted: &str, found: &str) -> bool {
    let parts = |text| zoned(text).and_then(|(local, offset)| Some((clock(local.trim_end())?, offset)));
    let instant =
        |text| zoned(text).and_then(|(local, offset)| format!("{local}{offset}").parse::<jiff::Timestamp>().ok());
    // A case that gives UTC may mean only the instant.
    same(parts(wanted), parts(found)) || (wanted.ends_with('Z') && same(instant(wanted), instant(found)))
}

/// The months and nanoseconds of an ISO 8601 duration.
fn duration(text: &str) -> Option<(i128, i128)> {
    let sign = if text.starts_with('-') { -1 } else { 1 };
    let body = text.trim_start_matches(['-', '+']).strip_prefix('P')?;
    let (mut months, mut time, mut in_time) = (0, 0, false);
    for part in body.split_inclusive(char::is_alphabetic) {
        let (amount, unit) = part.split_at(part.len() - 1);
        match (unit, in_time) {
            ("T", _) => in_time = true,
            ("Y", false) => months += 12 * amount.parse::<i128>().ok()?,
            ("M", false) => months += amount.parse::<i128>().ok()?,
            ("D", false) => time += 86_400 * nanoseconds(amount)?,
            ("H", true) => time += 3600 * nanoseconds(amount)?,
            ("M", true) => time += 60 * nanoseconds(amount)?,
            ("S", true) => time += nanoseconds(amount)?,
            _ => return None,
        }
    }
    Some((sign * months, sign * time))
}

fn same_float(wanted: &Value, found: &Value, bits: fn(f64) -> u64) -> bool {
    let read = |value: &Value| value.as_f64().or_else(|| text(value).parse().ok());
    match (read(wanted), read(found)) {
        (Some(wanted), Some(found)) if wanted.is_nan() || found.is_nan() => wanted.is_nan() && found.is_nan(),
        // serde_json may misread the last bit of a number, so the expected one is also tried as it reads it.
        (Some(exact), Some(found)) => {
            let reread = serde_json::from_str(&format!("{exact:e}")).unwrap_or(exact);
            bits(exact) == bits(found) || bits(reread) == bits(found)
        }
        _ => false,
    }
}
