//! Brings Tailrace's and LogMiner's spellings of a value to one digest. `None` stands for one that is not compared.

use std::hash::{DefaultHasher, Hash, Hasher};

use super::statement::Literal;
use crate::proto::{ColumnDefinition, ValueKind, column::Value};

const NULL: u64 = 0;
const FRACTION_DIGITS: usize = 9;
/// Years, months, days, hours, minutes, seconds and nanoseconds.
type Parts = [i64; 7];

pub fn digest(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// LogMiner gives LOBs as operations of their own, and the rarer types in forms that are not documented.
pub fn is_compared(column: &ColumnDefinition) -> bool {
    !column.lob && !matches!(column.kind(), ValueKind::Unspecified | ValueKind::Typed)
}

pub fn of_tailrace(column: &ColumnDefinition, value: &Value) -> Option<u64> {
    Some(match value {
        Value::Null(_) => NULL,
        Value::Number(text) => digest(decimal(text)?),
        Value::Text(text) => digest(text),
        Value::Raw(bytes) => digest(bytes),
        Value::Timestamp(text) | Value::ZonedTimestamp(text) => digest(time(column, text, 0)?),
        Value::Interval(text) => digest(iso_interval(text)?),
        Value::BinaryFloat(number) => float(f64::from(*number)),
        Value::BinaryDouble(number) => float(*number),
        Value::Boolean(truth) => digest(truth),
        _ => return None,
    })
}

pub fn of_logminer(column: &ColumnDefinition, literal: &Literal) -> Option<u64> {
    let text = match literal {
        // It shows NULL for a default that the row does not store.
        Literal::Null => return column.added_default.is_none().then_some(NULL),
        Literal::Quoted(text) if column.kind() == ValueKind::Text => return Some(digest(text)),
        Literal::Quoted(text) | Literal::Bare(text) => text.trim(),
    };
    Some(match column.kind() {
        ValueKind::Number => digest(decimal(text)?),
        ValueKind::Raw => digest(hex::decode(text).ok()?),
        // Oracle has no year 0: its 1 BC is -0001.
        ValueKind::Timestamp | ValueKind::ZonedTimestamp => digest(time(column, text, 1)?),
        ValueKind::Interval => digest(sql_interval(text)?),
        ValueKind::BinaryFloat => float(text.parse::<f32>().ok()?.into()),
        ValueKind::BinaryDouble => float(text.parse().ok()?),
        ValueKind::Boolean => match text.to_ascii_uppercase().as_str() {
            "1" | "TRUE" => digest(true),
            "0" | "FALSE" => digest(false),
            _ => return None,
        },
        _ => return None,
    })
}

/// Oracle makes one value of all NaNs, and one of both zeros.
fn float(number: f64) -> u64 {
    digest((!number.is_nan()).then(|| (number + 0.0).to_bits()))
}

/// Whether it is negative, its significant digits, and the power of ten of the last of them.
fn decimal(text: &str) -> Option<(bool, String, i64)> {
    let (is_negative, text) = sign(text);
    let (mantissa, exponent) = text.split_once(['E', 'e']).unwrap_or((text, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let all = format!("{whole}{fraction}");
    if all.is_empty() || !all.bytes().all(|digit| digit.is_ascii_digit()) {
        return None;
    }
    let trailing_zeros = all.len() - all.trim_end_matches('0').len();
    let exponent = i64::from(exponent.parse::<i32>().ok()?) + trailing_zeros as i64 - fraction.len() as i64;
    Some(match all.trim_matches('0') {
        "" => Default::default(),
        digits => (is_negative, digits.to_owned(), exponent),
    })
}

fn sign(text: &str) -> (bool, &str) {
    (text.starts_with('-'), text.strip_prefix(['-', '+']).unwrap_or(text))
}

/// The wall-clock time, and the offset in minutes if the column stores one.
fn time(column: &ColumnDefinition, text: &str, first_year_bc: i64) -> Option<(Parts, i64)> {
    let (is_bc, text) = sign(text.split('[').next()?);
    let (date, rest) = text.split_once([' ', 'T'])?;
    let (clock, zone) = rest.split_at(rest.find([' ', '+', '-', 'Z']).unwrap_or(rest.len()));
    let [year, month, day] = numbers(date, '-')?;
    let [hour, minute, second, nanoseconds] = clock_parts(clock)?;
    let year = if is_bc { first_year_bc - year } else { year };
    let mut offset = 0;
    if column.type_name == "TIMESTAMP WITH TIME ZONE" {
        let (is_west, zone) = sign(zone.trim());
        let [hours, minutes] = numbers(zone, ':')?;
        offset = (hours * 60 + minutes) * if is_west { -1 } else { 1 };
    }
    Some(([year, month, day, hour, minute, second, nanoseconds], offset))
}

/// `-03-07` or `+001 02:03:04.5`.
fn sql_interval(text: &str) -> Option<Parts> {
    let (is_negative, text) = sign(text);
    let mut parts = Parts::default();
    match text.split_once(' ') {
        None => parts[..2].copy_from_slice(&numbers::<2>(text, '-')?),
        Some((days, clock)) => {
            parts[2] = days.parse::<u32>().ok()?.into();
            parts[3..].copy_from_slice(&clock_parts(clock)?);
        }
    }
    Some(parts.map(|part| if is_negative { -part } else { part }))
}

/// `-P3Y7M` or `P1DT2H3M4.5S`.
fn iso_interval(text: &str) -> Option<Parts> {
    let (is_negative, text) = sign(text);
    let text = text.strip_prefix('P')?;
    let (date, clock) = text.split_once('T').unwrap_or((text, ""));
    let mut parts = Parts::default();
    for (mut rest, units, first) in [(date, "YMD", 0), (clock, "HMS", 3)] {
        for (place, unit) in (first..).zip(units.chars()) {
            let Some((amount, later)) = rest.split_once(unit) else { continue };
            let (whole, fraction) = amount.split_once('.').unwrap_or((amount, ""));
            parts[place] = whole.parse::<u32>().ok()?.into();
            parts[6] = nanoseconds(fraction)?;
            rest = later;
        }
    }
    Some(parts.map(|part| if is_negative { -part } else { part }))
}

fn clock_parts(clock: &str) -> Option<[i64; 4]> {
    let (whole, fraction) = clock.split_once('.').unwrap_or((clock, ""));
    let [hours, minutes, seconds] = numbers(whole, ':')?;
    Some([hours, minutes, seconds, nanoseconds(fraction)?])
}

fn nanoseconds(fraction: &str) -> Option<i64> {
    format!("{fraction:0<FRACTION_DIGITS$}").parse::<u32>().ok().map(i64::from)
}

fn numbers<const N: usize>(text: &str, separator: char) -> Option<[i64; N]> {
    let numbers = text.split(separator).map(|part| part.parse::<u32>().ok().map(i64::from));
    numbers.collect::<Option<Vec<_>>>()?.try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_spellings_agree_exactly_if_they_are_of_one_value() {
        use ValueKind::*;
        const ZONED: &str = "TIMESTAMP WITH TIME ZONE";
        let number = |text: &str| Value::Number(text.into());
        let time = |text: &str| Value::Timestamp(text.into());
        let interval = |text: &str| Value::Interval(text.into());
        let cases = [
            (Number, "", number("0.5"), ".5", ".05"),
            (Number, "", number("-1200"), "-1.2E+003", "1200"),
            (Number, "", number("0"), "0.00", "1"),
            (Text, "", Value::Text("a ".into()), "a ", "a"),
            (Raw, "", Value::Raw(vec![0, 255]), "00ff", "ff"),
            (Timestamp, "", time("-0043-03-15T12:00:00"), "-0044-03-15 12:00:00", " 0044-03-15 12:00:00"),
            (Timestamp, "", time("2024-03-01T01:02:03.5"), " 2024-03-01 01:02:03.500", "2024-03-01 01:02:03.05"),
            (
                ZonedTimestamp,
                ZONED,
                time("2024-06-15T12:30:00-00:30[A/B-C]"),
                "2024-06-15 12:30:00. -00:30",
                "2024-06-15 12:30:00 +00:30",
            ),
            (ZonedTimestamp, "", time("2024-06-15T12:30:00+03:00"), "2024-06-15 12:30:00", "2024-06-15 09:30:00"),
            (Interval, "", interval("-P3Y7M"), "-03-07", "+03-07"),
            (Interval, "", interval("P1DT3M4.5S"), "+01 00:03:04.500000", "+01 03:00:04.5"),
            (Interval, "", interval("PT0S"), "-00 00:00:00", "+00 00:00:00.1"),
            (BinaryFloat, "", Value::BinaryFloat(1.1), "1.10000002E+000", "1.1000002"),
            (BinaryDouble, "", Value::BinaryDouble(f64::NAN), "Nan", "Inf"),
            (Boolean, "", Value::Boolean(true), "1", "FALSE"),
        ];
        for (kind, type_name, value, same, other) in cases {
            let column = ColumnDefinition { kind: kind.into(), type_name: type_name.into(), ..Default::default() };
            let ours = of_tailrace(&column, &value).unwrap();
            let theirs = |text: &str| of_logminer(&column, &Literal::Quoted(text.into())).unwrap();
            assert_eq!(ours, theirs(same), "{same}");
            assert_ne!(ours, theirs(other), "{other}");
            assert_ne!(Some(ours), of_logminer(&column, &Literal::Null));
        }
    }
}
