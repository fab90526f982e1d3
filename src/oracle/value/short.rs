//! The short way for the usual values of the commonest types: into a fixed room, with no call and no growing vector.
//! Whatever it declines takes the general way, which gives the same bytes for the rest.

use super::{charset::is_utf8, pair};
use crate::lcr::{field::column, wire};

pub const ROOM: usize = 40;
type Room = [u8; ROOM];

#[derive(Clone, Copy)]
pub enum Short {
    Number,
    /// In a character set that is UTF-8.
    Text,
    Raw,
    Time,
    Never,
}

impl Short {
    /// Writes the value field of a `Column` into `room`, and returns its length.
    #[inline(always)]
    pub fn write(self, stored: &[u8], room: &mut Room) -> Option<usize> {
        let (field, end) = match self {
            Self::Number => (column::NUMBER, number(stored, room)?),
            Self::Text if copy(stored, room)? || is_utf8(stored) => (column::TEXT, 2 + stored.len()),
            Self::Raw => (column::RAW, copy(stored, room).map(|_| 2 + stored.len())?),
            Self::Time => (column::TIMESTAMP, time(stored, room)?),
            Self::Text | Self::Never => return None,
        };
        (room[0], room[1]) = (wire::delimited_key(field), end as u8 - 2);
        Some(end)
    }
}

/// Copies 1 to 32 bytes as words that may overlap. Returns whether they are ASCII.
#[inline(always)]
fn copy(bytes: &[u8], room: &mut Room) -> Option<bool> {
    #[inline(always)]
    fn word<const N: usize>(bytes: &[u8], at: usize, room: &mut Room) -> Option<[u8; N]> {
        let word = *bytes.get(at..)?.first_chunk()?;
        *room.get_mut(2 + at..)?.first_chunk_mut()? = word;
        Some(word)
    }
    let bits = match bytes.len() {
        length @ 8..=32 => {
            let mut copy = |at: usize| word(bytes, at.min(length - 8), room).map(u64::from_ne_bytes);
            copy(0)? | copy(8)? | copy(16)? | copy(24)?
        }
        length @ 4..8 => {
            u64::from(u32::from_ne_bytes(word(bytes, 0, room)?) | u32::from_ne_bytes(word(bytes, length - 4, room)?))
        }
        length @ 1..4 => {
            let mut copy = |at: usize| word(bytes, at, room).map(u8::from_ne_bytes);
            u64::from(copy(0)? | copy(length / 2)? | copy(length - 1)?)
        }
        _ => return None,
    };
    Some(bits & 0x8080_8080_8080_8080 == 0)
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

/// Positive, at least 1, and with no zero digit at either end.
#[inline(always)]
fn number(stored: &[u8], room: &mut Room) -> Option<usize> {
    static DIGITS: [u16; 256] = spellings(1, 0, 99);
    let ([first @ 193..=207, digits @ ..], [_, lead @ 2..=100, ..], [.., last @ 2..=100]) = (stored, stored, stored)
    else {
        return None;
    };
    if digits.len() > 15 {
        return None;
    }
    room[2..34].fill(b'0');
    // A leading zero lands on the length, which is written last.
    let start = usize::from(*lead > 10);
    let whole = usize::from(first - 192);
    let mut at = start;
    let point = start + 2 * whole;
    let mut bits = 0;
    for byte in digits {
        let spelling = DIGITS[usize::from(*byte)];
        bits |= spelling;
        room[1 + (at & 31)..][..2].copy_from_slice(&spelling.to_ne_bytes());
        at += 2 + usize::from(at + 2 == point);
    }
    room[1 + point] = b'.';
    let end = if digits.len() > whole { at + usize::from(last % 10 != 1) } else { 1 + point };
    (bits & INVALID == 0).then_some(end)
}

/// In the years 100 to 9999, and not on 29 February.
#[inline(always)]
fn time(stored: &[u8], room: &mut Room) -> Option<usize> {
    static FIELDS: [[u16; 256]; 6] = [
        spellings(100, 1, 99),
        spellings(100, 0, 99),
        spellings(0, 1, 12),
        spellings(0, 1, 31),
        spellings(1, 0, 23),
        spellings(1, 0, 59),
    ];
    const DAYS: [u8; 16] = [0, 31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31, 0, 0, 0];
    let (fields, fraction) = stored.split_first_chunk::<7>()?;
    room[..22].copy_from_slice(b"..0000-00-00T00:00:00.");
    let mut bits = 0;
    for (index, at) in [2, 4, 7, 10, 13, 16, 19].into_iter().enumerate() {
        let spelling = FIELDS[index.min(5)][usize::from(fields[index])];
        bits |= spelling;
        room[at..at + 2].copy_from_slice(&spelling.to_ne_bytes());
    }
    if bits & INVALID != 0 || fields[3] > DAYS[usize::from(fields[2] & 15)] {
        return None;
    }
    let nanoseconds = match fraction {
        [] | [0, 0, 0, 0] => return Some(21),
        _ => Some(u32::from_be_bytes(fraction.try_into().ok()?)).filter(|value| *value < 1_000_000_000)?,
    };
    let high = nanoseconds / 10_000 % 10_000;
    let low = nanoseconds % 10_000;
    let two = |value: u32, place: u32| u64::from(u16::from_le_bytes(pair(value as u8))) << (16 * place);
    let last_eight = two(high / 100, 0) | two(high % 100, 1) | two(low / 100, 2) | two(low % 100, 3);
    room[22] = b'0' + (nanoseconds / 100_000_000) as u8;
    room[23..31].copy_from_slice(&last_eight.to_le_bytes());
    Some(31 - (last_eight ^ u64::from_le_bytes([b'0'; 8])).leading_zeros() as usize / 8)
}

#[cfg(test)]
#[test]
fn the_short_way_writes_what_the_general_one_does() {
    use super::{Charset, ValueType};

    let mut random = fastrand::Rng::with_seed(5);
    let mut taken = [0; 4];
    let types =
        [ValueType::Number, ValueType::Timestamp, ValueType::Text(Charset::from_name("AL32UTF8")), ValueType::Raw];
    for _ in 0..200_000 {
        let kind = random.usize(..4);
        let stored: Vec<u8> = match kind {
            0 => [random.u8(190..212)].into_iter().chain((0..random.usize(..21)).map(|_| random.u8(0..=102))).collect(),
            1 => {
                let fraction = {
                    let value = random.u32(..1_100_000_000);
                    let unit = 10_u32.pow(random.u32(..10));
                    value / unit * unit
                };
                let fields = [99..202, 99..202, 0..14, 0..33, 0..26, 0..62, 0..62].map(|range| random.u8(range));
                fields.into_iter().chain(fraction.to_be_bytes()).take(if random.bool() { 7 } else { 11 }).collect()
            }
            _ if random.bool() => (0..random.usize(1..40)).map(|_| random.u8(30..130)).collect(),
            _ => {
                let text: String =
                    (0..random.usize(1..12)).map(|_| ['a', 'é', '語', '😀'][random.usize(..4)]).collect();
                text.bytes().take(random.usize(1..40)).collect()
            }
        };
        let mut room = [random.u8(..); ROOM];
        let mut general = Vec::new();
        if let Some(length) = types[kind].short().write(&stored, &mut room) {
            types[kind].write(&stored, &mut general).unwrap();
            assert_eq!(room[..length], general, "{stored:?}");
            taken[kind] += 1;
        }
    }
    assert!(taken.iter().all(|count| *count > 10_000), "{taken:?}");
}
