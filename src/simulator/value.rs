//! Column values: the bytes that Oracle stores, beside what they mean.

use std::{
    io::{self, Write},
    sync::Arc,
};

use jiff::{SignedDuration, civil::DateTime};

use super::{charset::Charset, content::Content};

/// Tailrace sends no old value of a LONG above this.
const MAX_OLD_LONG_BYTES: usize = 1 << 20;

/// A value, or NULL. Cheap to clone.
#[derive(Clone, Default)]
pub struct Value(Option<Arc<Known>>);

struct Known {
    stored: Vec<u8>,
    meaning: Meaning,
}

enum Meaning {
    /// The kind's name in the truth, and the value's text.
    Scalar(&'static str, String),
    Boolean(bool),
    Raw,
    Lob {
        content: Content,
        in_row: bool,
    },
}

impl Value {
    pub const NULL: Self = Self(None);

    fn new(stored: Vec<u8>, meaning: Meaning) -> Self {
        Self(Some(Arc::new(Known { stored, meaning })))
    }

    /// Empty for NULL.
    pub fn stored(&self) -> &[u8] {
        self.0.as_ref().map_or(&[], |known| &known.stored)
    }

    pub fn is_null(&self) -> bool {
        self.0.is_none()
    }

    /// Or a LONG that is treated so.
    pub fn is_out_of_row(&self) -> bool {
        let is_huge = self.stored().len() > MAX_OLD_LONG_BYTES;
        is_huge || self.0.as_ref().is_some_and(|known| matches!(known.meaning, Meaning::Lob { in_row: false, .. }))
    }

    pub fn integer(value: impl Into<i128>) -> Self {
        Self::number(value.into().to_string())
    }

    /// `decimal` has no exponent and at most 38 significant digits.
    pub fn number(decimal: String) -> Self {
        Self::new(encode_number(&decimal), Meaning::Scalar("number", decimal))
    }

    pub fn text(text: impl Into<String>, charset: Charset) -> Self {
        let text = text.into();
        Self::new(charset.encode(&text), Meaning::Scalar("text", text))
    }

    pub fn raw(bytes: Vec<u8>) -> Self {
        Self::new(bytes, Meaning::Raw)
    }

    pub fn boolean(value: bool) -> Self {
        Self::new(vec![u8::from(value)], Meaning::Boolean(value))
    }

    pub fn lob(locator: Vec<u8>, content: Content, in_row: bool) -> Self {
        Self::new(locator, Meaning::Lob { content, in_row })
    }

    /// A DATE, or a TIMESTAMP without a zone of its own.
    pub fn timestamp(at: DateTime) -> Self {
        let mut stored = encode_time(at);
        stored.truncate(if at.subsec_nanosecond() == 0 { 7 } else { 11 });
        Self::new(stored, Meaning::Scalar("timestamp", at.to_string()))
    }

    /// A TIMESTAMP WITH LOCAL TIME ZONE in a database at UTC.
    pub fn local_timestamp(at: DateTime) -> Self {
        Self::new(Self::timestamp(at).stored().to_vec(), Meaning::Scalar("zoned", format!("{at}+00:00")))
    }

    /// `local` is the wall clock at `offset_minutes`. With a `region` its id is stored instead of the offset.
    pub fn zoned_timestamp(local: DateTime, offset_minutes: i16, region: Option<u16>) -> Self {
        let mut stored = encode_time(local - SignedDuration::from_mins(offset_minutes.into()));
        let hours = offset_minutes / 60;
        let minutes = offset_minutes % 60;
        stored.extend(match region {
            Some(id) => (0x8000 | id << 2).to_be_bytes(),
            None => [(hours + 20) as u8, (minutes + 60) as u8],
        });
        let sign = if offset_minutes < 0 { '-' } else { '+' };
        Self::new(stored, Meaning::Scalar("zoned", format!("{local}{sign}{:02}:{:02}", hours.abs(), minutes.abs())))
    }

    pub fn year_interval(months: i64) -> Self {
        let years = months / 12;
        let rest = months % 12;
        let stored = [&biased(years)[..], &[(rest + 60) as u8]].concat();
        let sign = if months < 0 { "-" } else { "" };
        Self::new(stored, Meaning::Scalar("interval", format!("{sign}P{}Y{}M", years.abs(), rest.abs())))
    }

    pub fn day_interval(negative: bool, seconds: i64, nanoseconds: i64) -> Self {
        let days = seconds / 86_400;
        let clock = [seconds / 3600 % 24, seconds / 60 % 60, seconds % 60];
        let (sign, prefix) = if negative { (-1, "-") } else { (1, "") };
        let stored =
            [&biased(sign * days)[..], &clock.map(|part| (sign * part + 60) as u8), &biased(sign * nanoseconds)];
        let text = format!("{prefix}P{days}DT{}H{}M{}.{nanoseconds:09}S", clock[0], clock[1], clock[2]);
        Self::new(stored.concat(), Meaning::Scalar("interval", text))
    }

    pub fn float(value: f32) -> Self {
        Self::new(sortable(&value.to_be_bytes()), Meaning::Scalar("float", format!("{:e}", f64::from(value))))
    }

    pub fn double(value: f64) -> Self {
        Self::new(sortable(&value.to_be_bytes()), Meaning::Scalar("double", format!("{value:e}")))
    }

    pub fn rowid(data_object: u32, block: u32, slot: u16) -> Self {
        let stored = [&data_object.to_be_bytes()[..], &block.to_be_bytes(), &slot.to_be_bytes()].concat();
        Self::new(stored, Meaning::Scalar("rowid", rowid_text(data_object, block, slot)))
    }

    pub fn urowid(data_object: u32, block: u32, slot: u16) -> Self {
        let file = ((block >> 22) as u16).to_be_bytes();
        let number = (block & 0x3F_FFFF).to_be_bytes();
        let stored = [&[1][..], &data_object.to_be_bytes(), &slot.to_be_bytes(), &file, &number].concat();
        Self::new(stored, Meaning::Scalar("rowid", rowid_text(data_object, block, slot)))
    }

    /// Writes the value in the notation of the truth. Redo does not hold what an `old` LOB had outside its row.
    pub fn write_truth(&self, out: &mut impl Write, old: bool) -> io::Result<()> {
        let Some(known) = &self.0 else { return out.write_all(b"null") };
        match &known.meaning {
            _ if old && self.is_out_of_row() => out.write_all(br#"{"unavailable":true}"#),
            Meaning::Scalar(kind, text) => {
                write!(out, r#"{{"{kind}":"#)?;
                serde_json::to_writer(&mut *out, text)?;
                out.write_all(b"}")
            }
            Meaning::Boolean(value) => write!(out, r#"{{"boolean":{value}}}"#),
            Meaning::Raw => write!(out, r#"{{"raw":"{}"}}"#, hex::encode(&known.stored)),
            Meaning::Lob { content, .. } => content.write_truth(out),
        }
    }
}

pub fn rowid_text(data_object: u32, block: u32, slot: u16) -> String {
    const DIGITS: &[u8; 64] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    [(data_object, 6), (block >> 22, 3), (block & 0x3F_FFFF, 6), (slot.into(), 3)]
        .into_iter()
        .flat_map(|(part, width)| {
            (0..width).rev().map(move |place| DIGITS[(part >> (6 * place) & 63) as usize] as char)
        })
        .collect()
}

fn encode_number(decimal: &str) -> Vec<u8> {
    let negative = decimal.starts_with('-');
    let unsigned = decimal.trim_start_matches('-');
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let pad = |part: &str| std::iter::repeat_n(b'0', part.len() % 2);
    let digits: Vec<u8> = pad(whole).chain(whole.bytes()).chain(fraction.bytes()).chain(pad(fraction)).collect();
    let pairs = || digits.chunks(2).map(|pair| (pair[0] - b'0') * 10 + (pair[1] - b'0'));
    let (Some(first), Some(last)) = (pairs().position(|pair| pair != 0), pairs().rposition(|pair| pair != 0)) else {
        return vec![0x80];
    };
    let exponent = whole.len().div_ceil(2) as i32 - 1 - first as i32;
    let mut stored = Vec::with_capacity(last - first + 3);
    stored.push(if negative { 62 - exponent } else { 193 + exponent } as u8);
    stored.extend(pairs().take(last + 1).skip(first).map(|pair| if negative { 101 - pair } else { pair + 1 }));
    if negative && stored.len() < 21 {
        stored.push(0x66);
    }
    stored
}

fn encode_time(at: DateTime) -> Vec<u8> {
    let mut stored = Vec::with_capacity(13);
    stored.extend([at.year() / 100 + 100, at.year() % 100 + 100].map(|part| part as u8));
    stored.extend([at.month(), at.day(), at.hour() + 1, at.minute() + 1, at.second() + 1].map(|part| part as u8));
    stored.extend(at.subsec_nanosecond().to_be_bytes());
    stored
}

fn biased(value: i64) -> [u8; 4] {
    ((value + (1 << 31)) as u32).to_be_bytes()
}

/// Alters a big-endian IEEE number so that it sorts as bytes.
fn sortable(ieee: &[u8]) -> Vec<u8> {
    let mut stored = ieee.to_vec();
    if stored[0] & 0x80 == 0 {
        stored[0] |= 0x80;
    } else {
        stored.iter_mut().for_each(|byte| *byte = !*byte);
    }
    stored
}

#[cfg(test)]
mod tests {
    use jiff::civil::date;

    use super::*;

    #[test]
    fn values_are_stored_as_oracle_dumps_them() {
        let number = |text: &str| Value::number(text.to_owned());
        let cases = [
            (number("0.00"), "80"),
            (number("72726"), "c3081c1b"),
            (number("100"), "c202"),
            (number("0.5"), "c033"),
            (number("-0.1828"), "3f534966"),
            (number("-123.45"), "3d644e3866"),
            (Value::timestamp(date(2026, 3, 7).at(1, 44, 38, 0)), "787e0307022d27"),
            (Value::timestamp(date(2026, 1, 8).at(19, 19, 46, 950_847_000)), "787e010814142f38acc618"),
            (Value::zoned_timestamp(date(2024, 6, 15).at(12, 0, 0, 0), -210, None), "787c060f101f0100000000111e"),
            (Value::zoned_timestamp(date(2024, 6, 15).at(12, 30, 0, 0), -240, Some(100)), "787c060f111f01000000008190"),
            (Value::year_interval(-43), "7ffffffd35"),
            (Value::day_interval(true, 93_784, 500_000_000), "7fffffff3a393862329b00"),
            (Value::float(-1.5), "403fffff"),
            (Value::double(3f64.sqrt()), "bffbb67ae8584caa"),
            (Value::urowid(72726, 0x0600_000E, 5), "0100011c16000500180000000e"),
            (Value::text("中文", Charset::Zhs16Gbk), "d6d0cec4"),
            (Value::text("🙂", Charset::Utf8), "eda0bdedb982"),
        ];
        for (value, stored) in cases {
            assert_eq!(hex::encode(value.stored()), stored);
        }
        assert_eq!(rowid_text(72726, 0x0600_000E, 0), "AAARwWAAYAAAAAOAAA");
    }
}
