//! Intervals as ISO 8601 durations. Each stored part has a bias, and carries the interval's sign.

use super::push_fraction;
use crate::lcr::{field::column, wire};

fn wide(bytes: [u8; 4]) -> i32 {
    (u32::from_be_bytes(bytes) ^ (1 << 31)).cast_signed()
}

fn narrow(byte: u8) -> i32 {
    i32::from(byte) - 60
}

/// Checks that the parts are below their limits and agree in sign, opens the field, and returns their magnitudes.
fn open<const N: usize>(parts: [i32; N], limits: [u32; N], out: &mut Vec<u8>) -> Option<(usize, [u32; N])> {
    let negative = parts.iter().any(|part| *part < 0);
    if parts.iter().zip(limits).any(|(part, limit)| part.unsigned_abs() >= limit || (negative && *part > 0)) {
        return None;
    }
    let start = wire::open(out, column::INTERVAL);
    out.extend_from_slice(if negative { b"-P" } else { b"P" });
    Some((start, parts.map(i32::unsigned_abs)))
}

fn push_number(amount: u32, out: &mut Vec<u8>) {
    out.extend_from_slice(itoa::Buffer::new().format(amount).as_bytes());
}

fn push_unless_zero(amount: u32, unit: u8, out: &mut Vec<u8>) {
    if amount != 0 {
        push_number(amount, out);
        out.push(unit);
    }
}

pub fn write_year_to_month(stored: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let [a, b, c, d, months] = *stored else { return None };
    let (start, [years, months]) = open([wide([a, b, c, d]), narrow(months)], [1_000_000_000, 12], out)?;
    push_unless_zero(years, b'Y', out);
    if months != 0 || years == 0 {
        push_number(months, out);
        out.push(b'M');
    }
    wire::close(out, start);
    Some(())
}

pub fn write_day_to_second(stored: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let [a, b, c, d, hours, minutes, seconds, e, f, g, h] = *stored else { return None };
    let parts = [wide([a, b, c, d]), narrow(hours), narrow(minutes), narrow(seconds), wide([e, f, g, h])];
    let (start, [days, hours, minutes, seconds, nanoseconds]) =
        open(parts, [1_000_000_000, 24, 60, 60, 1_000_000_000], out)?;
    push_unless_zero(days, b'D', out);
    let with_seconds = seconds | nanoseconds != 0 || days | hours | minutes == 0;
    if with_seconds || hours | minutes != 0 {
        out.push(b'T');
    }
    push_unless_zero(hours, b'H', out);
    push_unless_zero(minutes, b'M', out);
    if with_seconds {
        push_number(seconds, out);
        push_fraction(nanoseconds, out);
        out.push(b'S');
    }
    wire::close(out, start);
    Some(())
}
