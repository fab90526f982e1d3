//! What a column holds: its Oracle type, and how its values are made up.

use fastrand::Rng;
use jiff::{
    Timestamp,
    civil::{DateTime, date},
    tz::Offset,
};

use super::{charset::Charset, content::prose, value::Value};

const FIRST_NAMES: [&str; 16] = [
    "Ada", "Amir", "Bea", "Carlos", "Chen", "Dara", "Elena", "Femi", "Hana", "Ivan", "Jonas", "Leila", "Mateo", "Nora",
    "Priya", "Tomas",
];
const LAST_NAMES: [&str; 16] = [
    "Almeida", "Berg", "Costa", "Dubois", "Eriksen", "Fischer", "Garcia", "Haddad", "Ito", "Kowalski", "Larsen",
    "Moreau", "Novak", "Okafor", "Patel", "Rossi",
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Domain {
    /// A NUMBER that counts up.
    Key,
    /// A NUMBER from 1 to this.
    Count(u32),
    Money,
    /// Any NUMBER, the extremes included.
    Number,
    Person,
    OneOf(&'static [&'static str]),
    /// A VARCHAR2 of this many bytes.
    Text(u16),
    NationalText(u16),
    Char(u16),
    NationalChar(u16),
    Raw(u16),
    /// The RAW whose bit says that a row has its own value for a column added with a default.
    Guard,
    Today,
    Now,
    Date,
    Timestamp,
    ZonedTimestamp,
    LocalTimestamp,
    YearInterval,
    DayInterval,
    Float,
    Double,
    Boolean,
    Rowid,
    Urowid,
    Long,
    LongRaw,
    Clob,
    Nclob,
    Blob,
    Json,
    Vector,
    /// XMLType stored as a CLOB.
    Xml,
    BinaryXml,
}

/// What a made-up value may depend on.
pub struct Context<'a> {
    pub rng: &'a mut Rng,
    pub charset: Charset,
    pub now: Timestamp,
    pub last_key: &'a mut u64,
}

impl Domain {
    /// COL$.TYPE#, COL$.LENGTH and the type in SQL.
    pub fn declaration(self) -> (u16, u16, String) {
        let (code, length, sql) = match self {
            Self::Key | Self::Count(_) | Self::Number => (2, 22, "NUMBER"),
            Self::Money => (2, 22, "NUMBER(12,2)"),
            Self::Person | Self::OneOf(_) => (1, 40, "VARCHAR2(40)"),
            Self::Text(length) => return (1, length, format!("VARCHAR2({length})")),
            Self::NationalText(length) => return (1, length, format!("NVARCHAR2({})", length / 2)),
            Self::Char(length) => return (96, length, format!("CHAR({length})")),
            Self::NationalChar(length) => return (96, length, format!("NCHAR({})", length / 2)),
            Self::Raw(length) => return (23, length, format!("RAW({length})")),
            Self::Guard => (23, 126, "RAW(126)"),
            Self::Today | Self::Date => (12, 7, "DATE"),
            Self::Now | Self::Timestamp => (180, 11, "TIMESTAMP(9)"),
            Self::ZonedTimestamp => (181, 13, "TIMESTAMP(9) WITH TIME ZONE"),
            Self::LocalTimestamp => (231, 11, "TIMESTAMP(9) WITH LOCAL TIME ZONE"),
            Self::YearInterval => (182, 5, "INTERVAL YEAR(9) TO MONTH"),
            Self::DayInterval => (183, 11, "INTERVAL DAY(9) TO SECOND(9)"),
            Self::Float => (100, 4, "BINARY_FLOAT"),
            Self::Double => (101, 8, "BINARY_DOUBLE"),
            Self::Boolean => (252, 1, "BOOLEAN"),
            Self::Rowid => (69, 10, "ROWID"),
            Self::Urowid => (208, 4000, "UROWID"),
            Self::Long => (8, 0, "LONG"),
            Self::LongRaw => (24, 0, "LONG RAW"),
            Self::Json => (119, 8200, "JSON"),
            Self::Vector => (127, 8200, "VECTOR"),
            // These are the types of the hidden column that holds the data.
            Self::Xml => (112, 4000, "XMLTYPE"),
            Self::BinaryXml => (113, 4000, "XMLTYPE"),
            Self::Clob => (112, 4000, "CLOB"),
            Self::Nclob => (112, 4000, "NCLOB"),
            Self::Blob => (113, 4000, "BLOB"),
        };
        (code, length, sql.to_owned())
    }

    pub fn precision_and_scale(self) -> (Option<u8>, Option<u8>) {
        match self {
            Self::Money => (Some(12), Some(2)),
            Self::Now | Self::Timestamp | Self::ZonedTimestamp | Self::LocalTimestamp => (None, Some(9)),
            Self::YearInterval => (Some(9), Some(0)),
            Self::DayInterval => (Some(9), Some(9)),
            _ => (None, None),
        }
    }

    pub fn is_national(self) -> bool {
        matches!(self, Self::NationalText(_) | Self::NationalChar(_) | Self::Nclob)
    }

    pub fn is_lob(self) -> bool {
        matches!(self, Self::Clob | Self::Nclob | Self::Blob | Self::Json | Self::Vector) || self.is_xml()
    }

    pub fn is_xml(self) -> bool {
        matches!(self, Self::Xml | Self::BinaryXml)
    }

    pub fn is_long(self) -> bool {
        matches!(self, Self::Long | Self::LongRaw)
    }

    /// A LONG or LONG RAW value of about `size` bytes.
    pub fn make_long(self, rng: &mut Rng, charset: Charset, size: usize) -> Value {
        if self == Self::Long {
            return Value::text(prose(rng, charset, size), charset);
        }
        let mut bytes = vec![0; size];
        rng.fill(&mut bytes);
        Value::raw(bytes)
    }

    /// A LOB comes out as NULL, because making one takes redo of its own.
    pub fn make(self, context: Context) -> Value {
        let Context { rng, charset, now, last_key } = context;
        let charset = if self.is_national() { charset.national() } else { charset };
        match self {
            Self::Key => {
                *last_key += 1;
                Value::integer(*last_key)
            }
            Self::Count(most) => Value::integer(rng.u32(1..=most)),
            Self::Money => Value::number(format!("{}.{:02}", rng.u32(1..2500), rng.u32(..100))),
            Self::Number => Value::number(any_number(rng)),
            Self::Person => Value::text([pick(rng, &FIRST_NAMES), pick(rng, &LAST_NAMES)].join(" "), charset),
            Self::OneOf(choices) => Value::text(pick(rng, choices), charset),
            Self::Text(length) | Self::NationalText(length) => {
                let limit = rng.u16(length / 4..=length);
                Value::text(prose(rng, charset, limit.into()), charset)
            }
            Self::Char(length) | Self::NationalChar(length) => {
                let text = prose(rng, charset, usize::from(length));
                let spaces = (usize::from(length) - charset.encode(&text).len()) / charset.encode(" ").len();
                Value::text(text + &" ".repeat(spaces), charset)
            }
            Self::Long | Self::LongRaw => {
                let most = pick(rng, &[10, 2000, 20_000, 60_000]);
                let size = rng.usize(1..most);
                self.make_long(rng, charset, size)
            }
            Self::Raw(length) => {
                let mut bytes = vec![0; if length <= 16 { length } else { rng.u16(1..=length) }.into()];
                rng.fill(&mut bytes);
                Value::raw(bytes)
            }
            Self::Guard => Value::raw(vec![1]),
            Self::Today => Value::timestamp(Offset::UTC.to_datetime(now).date().at(0, 0, 0, 0)),
            Self::Now => Value::timestamp(Offset::UTC.to_datetime(now)),
            Self::Date => Value::timestamp(any_time(rng, false)),
            Self::Timestamp => Value::timestamp(any_time(rng, true)),
            Self::ZonedTimestamp => any_zoned(rng),
            Self::LocalTimestamp => Value::local_timestamp(recent_time(rng)),
            Self::YearInterval => Value::year_interval(extreme_or(rng, 11_999_999_999, 600) * pick(rng, &[1, -1])),
            Self::DayInterval => {
                let seconds = extreme_or(rng, 86_399_999_999_999, 10_000_000);
                Value::day_interval(rng.bool(), seconds, extreme_or(rng, 999_999_999, 1_000_000_000))
            }
            Self::Float => {
                let usual = (rng.f32() - 0.5) * 1e6;
                Value::float(pick(rng, &[usual, usual, 0.0, f32::MAX, f32::MIN, 1e-45, f32::INFINITY, f32::NAN]))
            }
            Self::Double => {
                let usual = (rng.f64() - 0.5) * 1e12;
                Value::double(pick(rng, &[usual, usual, 0.1, f64::MAX, 5e-324, f64::NEG_INFINITY, f64::NAN]))
            }
            Self::Boolean => Value::boolean(rng.bool()),
            Self::Rowid => Value::rowid(rng.u32(1..), rng.u32(..), rng.u16(..)),
            Self::Urowid => Value::urowid(rng.u32(1..), rng.u32(..), rng.u16(..)),
            Self::Clob | Self::Nclob | Self::Blob | Self::Json | Self::Vector | Self::Xml | Self::BinaryXml => {
                Value::NULL
            }
        }
    }
}

pub fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

fn extreme_or(rng: &mut Rng, largest: i64, usual: i64) -> i64 {
    let usual = rng.i64(0..usual);
    pick(rng, &[0, largest, usual, usual, usual])
}

pub fn any_number(rng: &mut Rng) -> String {
    let count = pick(rng, &[1, 3, 9, 19, 37, 38]);
    let digits: String = (0..count).map(|place| rng.char(if place == 0 { '1'..='9' } else { '0'..='9' })).collect();
    let magnitude = match rng.u8(..8) {
        0 => return "0".to_owned(),
        1 => format!("{digits}{}", "0".repeat(126 - count)),
        2 => format!("0.{}{digits}", "0".repeat(128)),
        3 => format!("0.{digits}"),
        4 | 5 => digits,
        _ => format!("{}.{}0", &digits[..count.div_ceil(2)], &digits[count.div_ceil(2)..]),
    };
    if rng.bool() { format!("-{magnitude}") } else { magnitude }
}

fn recent_time(rng: &mut Rng) -> DateTime {
    let day = date(rng.i16(1990..2037), rng.i8(1..=12), rng.i8(1..=28));
    day.at(rng.i8(0..24), rng.i8(0..60), rng.i8(0..60), extreme_or(rng, 999_999_999, 1_000_000_000) as i32)
}

fn any_time(rng: &mut Rng, fraction: bool) -> DateTime {
    let first = date(1, 1, 1).at(0, 0, 0, 0);
    let last = DateTime::MAX;
    let recent = recent_time(rng);
    let at = pick(rng, &[first, last, date(2000, 2, 29).at(12, 0, 0, 1), recent, recent, recent]);
    if fraction { at } else { at.date().at(at.hour(), at.minute(), at.second(), 0) }
}

fn any_zoned(rng: &mut Rng) -> Value {
    // Tokyo and Kolkata: regions whose offset has not changed in these years.
    let zones = [(0, None), (330, None), (-210, None), (840, None), (-720, None), (540, Some(267)), (330, Some(772))];
    let (offset, region) = pick(rng, &zones);
    Value::zoned_timestamp(recent_time(rng), offset, region)
}
