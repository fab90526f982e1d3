//! Positions: fixed-width ASCII that sorts as the log does.
//!
//! A position is a *commit key*, a *change key* and a *piece*, each a number in base 64. A source chooses its two
//! keys. The commit LCR has the highest change key and piece 0; what the service adds after it counts the piece up.

use std::fmt;

/// In ASCII order. None is special to a shell, a URL or an option parser.
const DIGITS: &[u8; 64] = b".0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ_abcdefghijklmnopqrstuvwxyz";
pub const LOWEST_DIGIT: u8 = DIGITS[0];
pub const HIGHEST_DIGIT: u8 = DIGITS[63];

/// 42 bits: the image (1), the column's place in it (13), and the number of the piece (28).
pub const PIECE_WIDTH: usize = 7;

/// The piece of the `number`th part (from 0) of a chunked value. Piece 0 is the row itself.
pub fn piece(old_value: bool, column_index: usize, number: u32) -> u64 {
    (u64::from(old_value) << 41) | ((column_index as u64 & 0x1FFF) << 28) | (u64::from(number) + 1)
}

/// The two digits in base 64 of each number of twelve bits.
pub const fn digit_pairs(digits: &[u8; 64]) -> [[u8; 2]; 4096] {
    let mut pairs = [[0; 2]; 4096];
    let mut value = 0;
    while value < pairs.len() {
        pairs[value] = [digits[value >> 6], digits[value & 63]];
        value += 1;
    }
    pairs
}

/// Fills `digits` with the low bits of `value`, six to a digit.
#[inline(always)]
pub fn write_digits(digits: &mut [u8], mut value: u64) {
    static PAIRS: [[u8; 2]; 4096] = digit_pairs(DIGITS);
    let (first, pairs) = digits.as_rchunks_mut();
    for pair in pairs.iter_mut().rev() {
        *pair = PAIRS[(value & 4095) as usize];
        value >>= 12;
    }
    first.fill(DIGITS[(value & 63) as usize]);
}

#[cfg(feature = "oracle-connection")]
pub fn read_digits(digits: &[u8]) -> Option<u64> {
    digits.iter().try_fold(0, |value, digit| Some((value << 6) | DIGITS.binary_search(digit).ok()? as u64))
}

/// The empty position sorts before all others.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Position(String);

impl Position {
    /// `None` unless `text` is empty or made of position digits.
    pub fn parse(text: impl AsRef<[u8]>) -> Option<Self> {
        let text = text.as_ref();
        let is_digit = |byte: &u8| byte.is_ascii_alphanumeric() || matches!(byte, b'.' | b'_');
        text.iter().all(is_digit).then(|| Self(String::from_utf8_lossy(text).into_owned()))
    }

    /// The position of something that the service adds right after this one, in a stream of positions `width` wide.
    #[must_use]
    pub fn successor(&self, width: usize) -> Self {
        let mut digits = self.0.clone().into_bytes();
        digits.resize(width, LOWEST_DIGIT);
        for digit in digits.iter_mut().rev() {
            match DIGITS.iter().find(|higher| **higher > *digit) {
                Some(higher) => {
                    *digit = *higher;
                    break;
                }
                None => *digit = LOWEST_DIGIT,
            }
        }
        Self(String::from_utf8_lossy(&digits).into_owned())
    }

    /// The position of the same width that sorts right before this one.
    #[must_use]
    pub fn predecessor(&self) -> Self {
        let mut digits = self.0.clone().into_bytes();
        for digit in digits.iter_mut().rev() {
            match DIGITS.iter().rfind(|lower| **lower < *digit) {
                Some(lower) => {
                    *digit = *lower;
                    break;
                }
                None => *digit = HIGHEST_DIGIT,
            }
        }
        Self(String::from_utf8_lossy(&digits).into_owned())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn as_bytes(&self) -> &[u8] {
        self.0.as_bytes()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl fmt::Display for Position {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn digits_sort_as_their_numbers_do() {
        let spell = |value| {
            let mut digits = [0; 11];
            write_digits(&mut digits, value);
            digits
        };
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..10_000 {
            let a = random.u64(..) >> random.u32(..64);
            let b = random.u64(..) >> random.u32(..64);
            assert_eq!(spell(a).cmp(&spell(b)), a.cmp(&b));
        }
    }

    #[test]
    fn a_successor_carries_and_keeps_the_width() {
        assert_eq!(Position::default().successor(4).as_str(), "...0");
        assert_eq!(Position::parse("A.9z").unwrap().successor(4).as_str(), "A.A.");
        assert_eq!(Position::parse("A.A.").unwrap().predecessor().as_str(), "A.9z");
        assert_eq!(Position::parse("A-"), None);
    }
}
