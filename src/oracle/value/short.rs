//! The short way for the usual values of the commonest types: into a fixed room, with no call and no growing vector.
//! Whatever it declines takes the general way, which gives the same bytes for the rest.

use wide::{i16x8, u8x16};

use super::charset::is_utf8;
use crate::lcr::{
    field::column,
    line::{LINE_BYTES, Line, unmarked_length},
    wire,
};

/// The longest value that is a short one.
const MAX_SHORT_BYTES: usize = 120;

pub type Room = [u8; 128];

const ONES: u64 = u64::from_ne_bytes([1; 8]);
const HIGH_BITS: u64 = 0x80 * ONES;

#[derive(Clone, Copy)]
pub enum Short {
    Number,
    Utf8,
    /// In another character set that has ASCII in the same place.
    Ascii,
    Raw,
    Time,
    Never,
}

impl Short {
    /// The key of the value's field.
    pub fn key(self) -> u8 {
        wire::delimited_key(match self {
            Self::Number => column::NUMBER,
            Self::Utf8 | Self::Ascii => column::TEXT,
            Self::Raw | Self::Never => column::RAW,
            Self::Time => column::TIMESTAMP,
        })
    }

    /// Writes the content of that field into `room` from its second byte on, and returns its length. `line` starts with
    /// the value, which has `length` bytes and is not empty.
    #[inline(always)]
    pub fn write_line(self, line: &Line, length: usize, room: &mut Room) -> Option<usize> {
        let mut copy = |limit: usize| {
            room[1..=LINE_BYTES].copy_from_slice(line);
            (length <= limit).then_some(length)
        };
        match self {
            Self::Utf8 | Self::Ascii => copy(unmarked_length(line, |bytes| bytes)),
            Self::Raw => copy(LINE_BYTES),
            Self::Number => number(line, length, room),
            Self::Time => time(line, length, room),
            Self::Never => None,
        }
    }

    /// The same for a value by itself. It also takes text that is longer than a line, or is not ASCII.
    pub fn write(self, stored: &[u8], room: &mut Room) -> Option<usize> {
        let is_as_stored = match self {
            Self::Raw => true,
            Self::Ascii => stored.is_ascii(),
            Self::Utf8 => stored.is_ascii() || is_utf8(stored),
            Self::Number | Self::Time | Self::Never => {
                let mut line = [0; LINE_BYTES];
                line.get_mut(..stored.len())?.copy_from_slice(stored);
                return self.write_line(&line, stored.len(), room);
            }
        };
        room[1..=MAX_SHORT_BYTES].get_mut(..stored.len())?.copy_from_slice(stored);
        is_as_stored.then_some(stored.len())
    }
}

/// Two decimal digits for each byte, which is below 100.
#[inline(always)]
fn spell(pairs: u64, text: &mut [u8]) {
    const TENTH_OF_65536: i16 = 6554;
    let pairs = i16x8::from_u8x16_low(u8x16::new(u128::from(pairs).to_le_bytes()));
    let tens = i16x8::mul_keep_high(pairs, i16x8::splat(TENTH_OF_65536));
    let narrow = |digits| u8x16::narrow_i16x8(digits, digits);
    let in_turn = u8x16::unpack_low(narrow(tens), narrow(pairs - tens * 10));
    text[..16].copy_from_slice(&(in_turn | u8x16::splat(b'0')).to_array());
}

/// From 1 to below 10^16, with up to eight digits in base 100, and no zero digit at either end.
#[inline(always)]
fn number(line: &Line, length: usize, room: &mut Room) -> Option<usize> {
    const EXPONENT_OF_UNITS: usize = 193;
    let whole_count = usize::from(line[0]).wrapping_sub(EXPONENT_OF_UNITS - 1);
    let count = length.wrapping_sub(1);
    if !(1..=8).contains(&whole_count) || !(1..=8).contains(&count) {
        return None;
    }
    // A digit is stored plus one.
    let digits = u64::from_le_bytes(*line[1..].first_chunk()?).wrapping_sub(ONES) & (u64::MAX >> (64 - 8 * count));
    let has_bad_digit = (digits | digits.wrapping_add((128 - 100) * ONES)) & HIGH_BITS != 0;
    if has_bad_digit | (line[1] == 1) | (line[count] == 1) {
        return None;
    }
    // A leading zero lands before the value.
    let start = usize::from(line[1] > 10);
    spell(digits, &mut room[start..]);
    let point = start + 2 * whole_count;
    if count <= whole_count {
        return Some(point - 1);
    }
    room[point] = b'.';
    spell(digits >> (8 * whole_count), &mut room[point + 1..]);
    Some(start + 2 * count - usize::from(line[count] % 10 == 1))
}

/// The two digits of each stored byte that is `bias` above a number from `low` to `high`. Other bytes have all bits set.
const fn spellings(bias: u8, low: u8, high: u8) -> [u16; 256] {
    let mut table = [u16::MAX; 256];
    let mut value = low;
    while value <= high {
        table[(bias + value) as usize] = u16::from_ne_bytes([b'0' + value / 10, b'0' + value % 10]);
        value += 1;
    }
    table
}

/// No pair of digits has these bits.
const INVALID: u16 = 0x8080;

/// In the years 100 to 9999, and not on 29 February.
#[inline(always)]
fn time(line: &Line, length: usize, room: &mut Room) -> Option<usize> {
    static FIELDS: [[u16; 256]; 6] = [
        spellings(100, 1, 99),
        spellings(100, 0, 99),
        spellings(0, 1, 12),
        spellings(0, 1, 31),
        spellings(1, 0, 23),
        spellings(1, 0, 59),
    ];
    const DAYS: [u8; 16] = [0, 31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31, 0, 0, 0];
    const DATE_BYTES: usize = 7;
    const TIMESTAMP_BYTES: usize = 11;
    const WHOLE_SECONDS: &[u8; 20] = b"0000-00-00T00:00:00.";
    room[1..=WHOLE_SECONDS.len()].copy_from_slice(WHOLE_SECONDS);
    let mut bits = 0;
    for (index, at) in [1, 3, 6, 9, 12, 15, 18].into_iter().enumerate() {
        let spelling = FIELDS[index.min(5)][usize::from(line[index])];
        bits |= spelling;
        room[at..at + 2].copy_from_slice(&spelling.to_ne_bytes());
    }
    if bits & INVALID != 0 || line[3] > DAYS[usize::from(line[2] & 15)] {
        return None;
    }
    match (length, u32::from_be_bytes(*line[DATE_BYTES..].first_chunk()?)) {
        (DATE_BYTES, _) | (TIMESTAMP_BYTES, 0) => Some(WHOLE_SECONDS.len() - 1),
        (TIMESTAMP_BYTES, nanoseconds @ ..1_000_000_000) => {
            let later = eight_digits(nanoseconds % 100_000_000);
            room[21] = b'0' + (nanoseconds / 100_000_000) as u8;
            room[22..30].copy_from_slice(&(later | (u64::from(b'0') * ONES)).to_le_bytes());
            Some(29 - later.leading_zeros() as usize / 8)
        }
        _ => None,
    }
}

/// A decimal digit in each byte, the first in the lowest. Each step halves all the parts of the word at once.
#[inline(always)]
fn eight_digits(value: u32) -> u64 {
    let fours = u64::from(value / 10_000) | (u64::from(value % 10_000) << 32);
    let hundreds = ((fours * 10_486) >> 20) & 0x7F_0000_007F;
    let pairs = hundreds | ((fours - 100 * hundreds) << 16);
    let tens = ((pairs * 103) >> 10) & 0x000F_000F_000F_000F;
    tens | ((pairs - 10 * tens) << 8)
}

#[cfg(test)]
#[test]
fn the_short_way_writes_what_the_general_one_does() {
    use super::{Charset, ValueType};

    let mut random = fastrand::Rng::with_seed(5);
    let mut taken = [0; 5];
    let text = |name| ValueType::Text(Charset::from_name(name));
    let types = [ValueType::Number, ValueType::Timestamp, text("AL32UTF8"), text("WE8MSWIN1252"), ValueType::Raw];
    for _ in 0..250_000 {
        let kind = random.usize(..types.len());
        let stored: Vec<u8> = match kind {
            0 => {
                let digit =
                    |random: &mut fastrand::Rng| if random.u8(..20) == 0 { random.u8(..) } else { random.u8(0..=102) };
                [random.u8(190..204)].into_iter().chain((0..random.usize(..12)).map(|_| digit(&mut random))).collect()
            }
            1 => {
                let fraction = {
                    let value = random.u32(..1_100_000_000);
                    let unit = 10_u32.pow(random.u32(..10));
                    value / unit * unit
                };
                let fields = [99..202, 99..202, 0..14, 0..33, 0..26, 0..62, 0..62].map(|range| random.u8(range));
                fields
                    .into_iter()
                    .chain(fraction.to_be_bytes())
                    .take([7, 7, 11, 11, 11, 6, 9][random.usize(..7)])
                    .collect()
            }
            _ if random.bool() => (0..random.usize(1..130)).map(|_| random.u8(30..129)).collect(),
            _ => {
                let text: String =
                    (0..random.usize(1..12)).map(|_| ['a', 'é', '語', '😀'][random.usize(..4)]).collect();
                text.bytes().take(random.usize(1..40)).collect()
            }
        };
        let short = types[kind].short();
        let followed = [&stored[..], &[random.u8(..); LINE_BYTES]].concat();
        let mut room = [random.u8(..); size_of::<Room>()];
        let written = match followed.first_chunk() {
            Some(line) if random.bool() => short.write_line(line, stored.len(), &mut room),
            _ => short.write(&stored, &mut room),
        };
        if let Some(length) = written {
            let mut general = Vec::new();
            types[kind].write(&stored, &mut general).unwrap();
            assert_eq!([&[short.key(), length as u8], &room[1..=length]].concat(), general, "{stored:?}");
            taken[kind] += 1;
        }
    }
    assert!(taken.iter().all(|count| *count > 5000), "{taken:?}");
}
