//! DATE and the TIMESTAMP types. They are spelled from their stored fields, since date libraries refuse some of them.

use super::{DatabaseZone, pair, push_fraction, write_typed, zone::Region};
use crate::lcr::{field::column, wire};

const MINUTES_PER_DAY: i32 = 24 * 60;
/// Oracle's calendar is Julian up to the first of these days, and Gregorian from the second.
const LAST_JULIAN_DAY: (i16, u8, u8) = (1582, 10, 4);
const FIRST_GREGORIAN_DAY: (i16, u8, u8) = (1582, 10, 15);

/// A valid date and time. The year is astronomical.
#[derive(Clone, Copy)]
struct Clock {
    date: (i16, u8, u8),
    hour: u8,
    minute: u8,
    second: u8,
    nanoseconds: u32,
}

/// The seven bytes of date and time, and the nanoseconds.
#[inline]
fn split(stored: &[u8]) -> Option<(&[u8; 7], u32)> {
    let (fields, fraction) = stored.split_first_chunk()?;
    let nanoseconds = if fraction.is_empty() { 0 } else { u32::from_be_bytes(fraction.try_into().ok()?) };
    (nanoseconds < 1_000_000_000).then_some((fields, nanoseconds))
}

/// Oracle's year, which is negative BC. `None` if the two bytes are not those of one year.
#[inline]
fn stored_year(century: u8, year: u8) -> Option<i16> {
    (matches!((century, year), (100..=199, 100..=199)) || matches!((century, year), (53..=100, 1..=100)))
        .then(|| (i16::from(century) - 100) * 100 + i16::from(year) - 100)
}

#[inline]
fn days_in_month(year: i16, month: u8) -> u8 {
    match month {
        1 | 3 | 5 | 7 | 8 | 10 | 12 => 31,
        4 | 6 | 9 | 11 => 30,
        2 => 28 + u8::from(year % 4 == 0 && (year <= LAST_JULIAN_DAY.0 || year % 100 != 0 || year % 400 == 0)),
        _ => 0,
    }
}

impl Clock {
    #[inline]
    fn read(fields: &[u8; 7], nanoseconds: u32) -> Option<Self> {
        let [century, year, month, day, hour, minute, second] = *fields;
        let year = stored_year(century, year).filter(|year| *year != 0)?;
        let year = year + i16::from(year < 0);
        let [hour, minute, second] = [hour, minute, second].map(|field| field.wrapping_sub(1));
        let valid_day =
            (day.wrapping_sub(1) < 28 && month.wrapping_sub(1) < 12) || (day != 0 && day <= days_in_month(year, month));
        (valid_day && hour < 24 && minute < 60 && second < 60).then_some(Self {
            date: (year, month, day),
            hour,
            minute,
            second,
            nanoseconds,
        })
    }

    /// Moves the clock by less than a day.
    fn plus_minutes(self, minutes: i32) -> Self {
        let total = i32::from(self.hour) * 60 + i32::from(self.minute) + minutes;
        let date = match (total.div_euclid(MINUTES_PER_DAY), self.date) {
            (0, date) => date,
            (1.., LAST_JULIAN_DAY) => FIRST_GREGORIAN_DAY,
            (1.., (year, 12, 31)) => (year + 1, 1, 1),
            (1.., (year, month, day)) if day == days_in_month(year, month) => (year, month + 1, 1),
            (1.., (year, month, day)) => (year, month, day + 1),
            (_, FIRST_GREGORIAN_DAY) => LAST_JULIAN_DAY,
            (_, (year, 1, 1)) => (year - 1, 12, 31),
            (_, (year, month, 1)) => (year, month - 1, days_in_month(year, month - 1)),
            (_, (year, month, day)) => (year, month, day - 1),
        };
        let total = total.rem_euclid(MINUTES_PER_DAY);
        Self { date, hour: (total / 60) as u8, minute: (total % 60) as u8, ..self }
    }

    /// A time with the same offset in every zone. The calendar repeats after 400 years, and jiff ends before Oracle.
    fn civil(self) -> Option<jiff::civil::DateTime> {
        let (year, month, day) = self.date;
        let year = if year == 9999 { year - 400 } else { year };
        let [month, day, hour, minute, second] = [month, day, self.hour, self.minute, self.second].map(u8::cast_signed);
        jiff::civil::DateTime::new(year, month, day, hour, minute, second, 0).ok()
    }

    #[inline]
    fn push(self, out: &mut Vec<u8>) {
        let (year, month, day) = self.date;
        match year {
            0..10_000 => {}
            ..0 => out.push(b'-'),
            _ => out.extend_from_slice(b"+1"),
        }
        let year = year.unsigned_abs() % 10_000;
        let [[a, b], [c, d], [e, f], [g, h], [i, j], [k, l], [m, n]] =
            [(year / 100) as u8, (year % 100) as u8, month, day, self.hour, self.minute, self.second].map(pair);
        out.extend_from_slice(&[a, b, c, d, b'-', e, f, b'-', g, h, b'T', i, j, b':', k, l, b':', m, n]);
        push_fraction(self.nanoseconds, out);
    }

    /// `offset` is in minutes; `None` says that the clock is UTC and the local offset unknown.
    fn write_zoned(self, offset: Option<i32>, region: Option<&Region>, out: &mut Vec<u8>) {
        let start = wire::open(out, column::ZONED_TIMESTAMP);
        self.push(out);
        match offset {
            None => out.push(b'Z'),
            Some(minutes) => {
                let [[a, b], [c, d]] = [minutes.abs() / 60, minutes.abs() % 60].map(|part| pair(part as u8));
                out.extend_from_slice(&[if minutes < 0 { b'-' } else { b'+' }, a, b, b':', c, d]);
            }
        }
        if let Some(region) = region {
            out.push(b'[');
            out.extend_from_slice(region.name.as_bytes());
            out.push(b']');
        }
        wire::close(out, start);
    }
}

#[inline]
pub fn write_zoneless(stored: &[u8], type_name: &str, out: &mut Vec<u8>) -> Option<()> {
    let (fields, nanoseconds) = split(stored)?;
    match Clock::read(fields, nanoseconds) {
        Some(clock) => {
            let start = wire::open(out, column::TIMESTAMP);
            clock.push(out);
            wire::close(out, start);
        }
        None => write_as_stored(fields, nanoseconds, "", type_name, out),
    }
    Some(())
}

pub fn write_zoned(stored: &[u8], type_name: &str, out: &mut Vec<u8>) -> Option<()> {
    let (time, &[high, low]) = stored.split_last_chunk().filter(|(time, _)| time.len() == 11)?;
    let (fields, nanoseconds) = split(time)?;
    let Some(utc) = Clock::read(fields, nanoseconds) else {
        write_as_stored(fields, nanoseconds, " UTC", type_name, out);
        return Some(());
    };
    let (offset, region) = if high & 0x80 == 0 {
        let hours = i32::from(high) - 20;
        let minutes = i32::from(low) - 60;
        if hours.abs() > 15 || minutes.abs() > 59 {
            return None;
        }
        (Some(hours * 60 + minutes), None)
    } else {
        let region = Region::by_id(u16::from(high & 0x7F) << 6 | u16::from(low >> 2));
        (region.and_then(|region| region.offset_at_utc(utc.civil()?)), region)
    };
    utc.plus_minutes(offset.unwrap_or(0)).write_zoned(offset, region, out);
    Some(())
}

pub fn write_local(stored: &[u8], zone: &DatabaseZone, type_name: &str, out: &mut Vec<u8>) -> Option<()> {
    let (fields, nanoseconds) = split(stored)?;
    let zoned = Clock::read(fields, nanoseconds).and_then(|clock| match zone {
        DatabaseZone::Offset(minutes) => Some((clock, *minutes, None)),
        DatabaseZone::Region(region) => Some((clock, region.offset_at_local(clock.civil()?)?, Some(*region))),
        DatabaseZone::Unknown(_) => None,
    });
    match zoned {
        Some((clock, offset, region)) => clock.write_zoned(Some(offset), region, out),
        None => write_as_stored(fields, nanoseconds, &format!(" {zone}"), type_name, out),
    }
    Some(())
}

/// For what Oracle can store but is no date, or no one instant: its fields, or in hex the bytes that are not even that.
#[cold]
fn write_as_stored(fields: &[u8; 7], nanoseconds: u32, zone: &str, type_name: &str, out: &mut Vec<u8>) {
    let mut text = match (stored_year(fields[0], fields[1]), *fields) {
        (Some(year), [_, _, month, day, hour @ 1..=255, minute @ 1..=255, second @ 1..=255]) => {
            let sign = if year < 0 { "-" } else { "" };
            format!("{sign}{:04}-{month:02}-{day:02} {:02}:{:02}:{:02}", year.abs(), hour - 1, minute - 1, second - 1)
        }
        _ => format!("0x{}", hex::encode_upper(fields)),
    }
    .into_bytes();
    push_fraction(nanoseconds, &mut text);
    text.extend_from_slice(zone.as_bytes());
    write_typed(type_name, &text, out);
}
