//! Reads the text of values. `None` is text that does not have the expected form.

use jiff::civil::{Date, Time};
use serde_json::{Map, Value as Json};

const SECOND: i128 = 1_000_000_000;
const MINUTE: i128 = 60 * SECOND;
const HOUR: i128 = 60 * MINUTE;
const DAY: i128 = 24 * HOUR;
/// Debezium's average of 365.25 / 12 days.
const MONTH: i128 = 2_629_800 * SECOND;
/// The calendar repeats after this.
const CYCLE_YEARS: i64 = 400;
const CYCLE_DAYS: i64 = 146_097;

/// `time(3) with time zone` is `time with time zone` and 3.
pub fn type_name(text: &str) -> (String, Vec<i32>) {
    let parts = text.split_once('(').and_then(|(head, rest)| Some((head, rest.split_once(')')?)));
    let Some((head, (modifiers, tail))) = parts else { return (text.to_owned(), Vec::new()) };
    (format!("{head}{tail}"), modifiers.split(',').filter_map(|number| number.parse().ok()).collect())
}

/// The elements of an array of one dimension, whatever its lower bound.
pub fn array(text: &str) -> Option<Vec<Option<String>>> {
    let mut rest = text.split_once('{')?.1.strip_suffix('}')?;
    let mut elements = Vec::new();
    while !rest.is_empty() {
        if rest.starts_with('{') {
            return None;
        }
        elements.push(take_element(&mut rest)?);
        rest = rest.strip_prefix(',').unwrap_or(rest);
    }
    Some(elements)
}

pub fn hstore(mut rest: &str) -> Option<Json> {
    let mut pairs = Map::new();
    while !rest.is_empty() {
        let key = take_element(&mut rest)??;
        rest = rest.strip_prefix("=>")?;
        pairs.insert(key, take_element(&mut rest)?.into());
        rest = rest.strip_prefix(", ").unwrap_or(rest);
    }
    Some(pairs.into())
}

/// Takes what is in quotes, or else what precedes a comma. The inner `None` is NULL.
fn take_element(rest: &mut &str) -> Option<Option<String>> {
    let Some(quoted) = rest.strip_prefix('"') else {
        let (element, later) = rest.split_at(rest.find(',').unwrap_or(rest.len()));
        *rest = later;
        return Some((element != "NULL").then(|| element.to_owned()));
    };
    let mut characters = quoted.chars();
    let mut element = String::new();
    loop {
        match characters.next()? {
            '"' => break,
            '\\' => element.push(characters.next()?),
            other => element.push(other),
        }
    }
    *rest = characters.as_str();
    Some(Some(element))
}

/// The binary number in as few bytes as it needs, the lowest first.
pub fn bits(text: &str) -> Vec<u8> {
    let byte = |digits: &[u8]| digits.iter().fold(0, |byte, digit| byte << 1 | u8::from(*digit == b'1'));
    text.trim_start_matches('0').as_bytes().rchunks(8).map(byte).collect()
}

/// PostgreSQL's `0044-03-15 12:00:00+00 BC` becomes the stream's `-0043-03-15T12:00:00Z`, which stays as it is.
pub fn iso(text: &str) -> Option<String> {
    if text.contains('T') {
        return Some(text.split('[').next()?.to_owned());
    }
    let (year, rest) = text.trim_end_matches(" BC").split_once('-')?;
    let year: i64 = year.parse().ok()?;
    let year = match if text.ends_with(" BC") { 1 - year } else { year } {
        year @ 0..=9999 => format!("{year:04}"),
        year => format!("{year:+05}"),
    };
    Some(format!("{year}-{}", rest.replace(' ', "T").replace("+00", "Z")))
}

/// Of an ISO date. PostgreSQL's years go beyond the date library's.
pub fn epoch_days(date: &str) -> Option<i64> {
    let mut parts = date.rsplitn(3, '-');
    let day = parts.next()?.parse().ok()?;
    let month = parts.next()?.parse().ok()?;
    let year = i64::from(parts.next()?.parse::<i32>().ok()?);
    let in_first_cycle = Date::new(year.rem_euclid(CYCLE_YEARS) as i16, month, day).ok()?;
    let days = in_first_cycle.duration_since(Date::constant(1970, 1, 1)).as_hours() / 24;
    Some(days + year.div_euclid(CYCLE_YEARS) * CYCLE_DAYS)
}

/// Of an ISO timestamp without a zone.
pub fn epoch_nanos(timestamp: &str) -> Option<i128> {
    let (date, clock) = timestamp.split_once('T')?;
    Some(i128::from(epoch_days(date)?) * DAY + clock_nanos(clock)?)
}

/// Of hours, and any minutes and seconds. PostgreSQL has `24:00:00`.
pub fn clock_nanos(clock: &str) -> Option<i128> {
    clock.split(':').zip([HOUR, MINUTE, SECOND]).map(|(number, unit)| times(number, unit)).sum()
}

/// `01:02:03.5+05:30` is `19:32:03.5Z`.
pub fn time_in_utc(text: &str) -> Option<String> {
    let (clock, offset) = text.split_once(['+', '-'])?;
    let sign = if text.contains('-') { -1 } else { 1 };
    let nanos = (clock_nanos(clock)? - sign * clock_nanos(offset)?).rem_euclid(DAY);
    Some(format!("{}Z", Time::midnight().wrapping_add(jiff::SignedDuration::from_nanos(nanos as i64))))
}

/// Pads the fraction of an ISO timestamp with a zone.
pub fn with_fraction(timestamp: &str, digits: usize) -> Option<String> {
    let (date, time) = timestamp.split_once('T')?;
    epoch_days(date)?;
    let (clock, zone) = time.split_at(time.find(['Z', '+', '-'])?);
    let (whole, fraction) = clock.split_once('.').unwrap_or((clock, ""));
    let point = if digits == 0 && fraction.is_empty() { "" } else { "." };
    Some(format!("{date}T{whole}{point}{fraction:0<digits$}{zone}"))
}

/// Of an ISO 8601 duration, with a sign in front or on its parts.
pub fn duration_nanos(text: &str) -> Option<i128> {
    let parts = text.trim_start_matches('-').strip_prefix('P')?;
    let (mut date, mut time) = parts.split_once('T').unwrap_or((parts, ""));
    let take = |rest: &mut &str, letter: char, unit: i128| {
        let Some((number, later)) = rest.split_once(letter) else { return Some(0) };
        *rest = later;
        times(number, unit)
    };
    let of_date = take(&mut date, 'Y', 12 * MONTH)? + take(&mut date, 'M', MONTH)? + take(&mut date, 'D', DAY)?;
    let of_time = take(&mut time, 'H', HOUR)? + take(&mut time, 'M', MINUTE)? + take(&mut time, 'S', SECOND)?;
    let sign = if text.starts_with('-') { -1 } else { 1 };
    (date.is_empty() && time.is_empty()).then_some(sign * (of_date + of_time))
}

/// A decimal number times a unit.
fn times(number: &str, unit: i128) -> Option<i128> {
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: i64 = format!("{whole}{fraction}").parse().ok()?;
    Some(i128::from(digits) * unit / 10_i128.checked_pow(u32::try_from(fraction.len()).ok()?)?)
}
