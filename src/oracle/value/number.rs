//! NUMBER: an exponent byte, then up to 20 digits in base 100.

use super::pair;
use crate::lcr::{field::column, wire};

const ZERO: u8 = 0x80;
const NEGATIVE_END: u8 = 0x66;
const MAX_DIGITS: usize = 20;
/// A sign, `0.`, 128 zeros and 40 digits.
const LONGEST_TEXT: usize = 171;

/// The value is the sum of `digit(i) * 100^(exponent - i)`.
#[derive(Clone, Copy)]
struct Parts<'a> {
    negative: bool,
    exponent: i32,
    digits: &'a [u8],
}

impl<'a> Parts<'a> {
    #[inline]
    fn read(stored: &'a [u8]) -> Option<Self> {
        let (negative, exponent, digits) = match stored {
            [ZERO] => return Some(Self { negative: false, exponent: 0, digits: &[] }),
            [first @ ZERO..=0xFF, digits @ ..] => (false, i32::from(*first) - 193, digits),
            [first, digits @ .., NEGATIVE_END] => (true, 62 - i32::from(*first), digits),
            [first, digits @ ..] if digits.len() == MAX_DIGITS => (true, 62 - i32::from(*first), digits),
            _ => return None,
        };
        let mut parts = Self { negative, exponent, digits };
        if digits.is_empty() || digits.len() > MAX_DIGITS {
            return None;
        }
        // Oracle writes no zero digit at either end, but stores what a client sends.
        while let [first, rest @ ..] = parts.digits
            && parts.digit(*first) == 0
        {
            (parts.digits, parts.exponent) = (rest, parts.exponent - 1);
        }
        while let [rest @ .., last] = parts.digits
            && parts.digit(*last) == 0
        {
            parts.digits = rest;
        }
        Some(parts)
    }

    /// Above 99 if the byte is no digit.
    #[inline]
    fn digit(self, byte: u8) -> u8 {
        if self.negative { 101u8.wrapping_sub(byte) } else { byte.wrapping_sub(1) }
    }

    /// Spells the number into `text`, which is full of `0`, and returns its length.
    #[inline(always)]
    fn spell(self, text: &mut [u8]) -> Option<usize> {
        let Some((first, rest)) = self.digits.split_first() else { return Some(1) };
        let mut end = usize::from(self.negative);
        if self.negative {
            text[0] = b'-';
        }
        let fraction = match usize::try_from(self.exponent) {
            Ok(further_whole_digits) => {
                let first = self.digit(*first);
                if first > 99 {
                    return None;
                }
                text[end] = pair(first)[0];
                end += usize::from(first > 9);
                text[end] = pair(first)[1];
                let (whole, fraction) = rest.split_at(further_whole_digits.min(rest.len()));
                self.put(whole, text.get_mut(end + 1..)?)?;
                end += 1 + 2 * further_whole_digits;
                if fraction.is_empty() {
                    return Some(end);
                }
                *text.get_mut(end)? = b'.';
                end += 1;
                fraction
            }
            Err(_) => {
                text[end + 1] = b'.';
                end += 2 * self.exponent.unsigned_abs() as usize;
                self.digits
            }
        };
        self.put(fraction, text.get_mut(end..)?)?;
        end += 2 * fraction.len();
        Some(end - usize::from(*text.get(end - 1)? == b'0'))
    }

    #[inline(always)]
    fn put(self, digits: &[u8], text: &mut [u8]) -> Option<()> {
        for (byte, place) in digits.iter().zip(text.as_chunks_mut().0) {
            match self.digit(*byte) {
                digit @ ..100 => *place = pair(digit),
                _ => return None,
            }
        }
        Some(())
    }
}

pub fn write(stored: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let mut room = [b'0'; LONGEST_TEXT];
    let text: &[u8] = match stored {
        [0xFF, 0x65] => b"Infinity",
        [0x00] => b"-Infinity",
        _ => {
            let length = Parts::read(stored)?.spell(&mut room)?;
            room.get(..length)?
        }
    };
    wire::put_bytes(out, column::NUMBER, text);
    Some(())
}

/// The value of a stored NUMBER, if it is a whole number that fits.
pub fn integer(stored: &[u8]) -> Option<i128> {
    let parts = Parts::read(stored)?;
    if parts.digits.is_empty() {
        return Some(0);
    }
    let zero_digits = u32::try_from(parts.exponent + 1 - parts.digits.len() as i32).ok()?;
    let significand = parts.digits.iter().try_fold(0i128, |sum, byte| {
        let digit = Some(parts.digit(*byte)).filter(|digit| *digit < 100)?;
        sum.checked_mul(100)?.checked_add(digit.into())
    })?;
    let magnitude = significand.checked_mul(100i128.checked_pow(zero_digits)?)?;
    Some(if parts.negative { -magnitude } else { magnitude })
}
