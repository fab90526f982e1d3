//! Values as conditions compare them.

use std::{borrow::Cow, cmp::Ordering};

/// Literals are written out in full, so their exponent is limited.
pub const MAX_EXPONENT: u32 = 400;

#[derive(Clone, Debug)]
pub enum Datum<'a> {
    Null,
    /// A decimal without exponent, `NaN`, `Infinity` or `-Infinity`.
    Number(Cow<'a, [u8]>),
    Float(f64),
    /// Text or binary data.
    Bytes(Cow<'a, [u8]>),
    /// A time or a truth value.
    Ordinal(i128),
    /// Not NULL, and that is all that can be said.
    Opaque,
}

impl Datum<'_> {
    pub fn borrowed(&self) -> Datum<'_> {
        match self {
            Self::Number(digits) => Datum::Number(Cow::Borrowed(digits)),
            Self::Bytes(bytes) => Datum::Bytes(Cow::Borrowed(bytes)),
            other => other.clone(),
        }
    }

    /// `None` if the two cannot be compared. As in both databases, NaN equals itself and is above everything else.
    pub fn compare(&self, other: &Datum<'_>, blank_padded: bool) -> Option<Ordering> {
        Some(match (self, other) {
            (Self::Number(left), Datum::Number(right)) => compare_decimals(left, right),
            (Self::Float(left), Datum::Float(right)) => {
                left.partial_cmp(right).unwrap_or_else(|| left.is_nan().cmp(&right.is_nan()))
            }
            (Self::Bytes(left), Datum::Bytes(right)) if blank_padded => {
                let length = left.len().max(right.len());
                padded(left, length).cmp(padded(right, length))
            }
            (Self::Bytes(left), Datum::Bytes(right)) => left.as_ref().cmp(right.as_ref()),
            (Self::Ordinal(left), Datum::Ordinal(right)) => left.cmp(right),
            _ => return None,
        })
    }
}

fn padded(text: &[u8], length: usize) -> impl Iterator<Item = u8> {
    text.iter().copied().chain(std::iter::repeat(b' ')).take(length)
}

fn compare_decimals(left: &[u8], right: &[u8]) -> Ordering {
    let ((left_rank, left), (right_rank, right)) = (dissect(left), dissect(right));
    left_rank.cmp(&right_rank).then_with(|| if left_rank < 0 { right.cmp(&left) } else { left.cmp(&right) })
}

/// The number of digits before the point, those digits and the ones after it, without idle zeros.
type Magnitude<'a> = (usize, &'a [u8], &'a [u8]);

/// A rank that is the sign for a finite number, and the magnitude.
fn dissect(number: &[u8]) -> (i8, Magnitude<'_>) {
    let (rank, digits) = match number {
        b"NaN" => return (3, Magnitude::default()),
        b"Infinity" => return (2, Magnitude::default()),
        b"-Infinity" => return (-2, Magnitude::default()),
        [b'-', digits @ ..] => (-1, digits),
        digits => (1, digits),
    };
    let mut parts = digits.splitn(2, |byte| *byte == b'.');
    let mut whole = parts.next().unwrap_or_default();
    let mut fraction = parts.next().unwrap_or_default();
    while let [b'0', rest @ ..] = whole {
        whole = rest;
    }
    while let [rest @ .., b'0'] = fraction {
        fraction = rest;
    }
    (if whole.is_empty() && fraction.is_empty() { 0 } else { rank }, (whole.len(), whole, fraction))
}

/// A number such as `-1.5e3` without its exponent; `None` if `text` is no number.
pub fn plain_decimal(text: &str) -> Option<String> {
    if let Some(special) = ["NaN", "Infinity", "-Infinity"].into_iter().find(|word| word.eq_ignore_ascii_case(text)) {
        return Some(special.to_owned());
    }
    let sign = if text.starts_with('-') { "-" } else { "" };
    let text = text.strip_prefix(['-', '+']).unwrap_or(text);
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let exponent = exponent.parse::<i32>().ok().filter(|exponent| exponent.unsigned_abs() <= MAX_EXPONENT)?;
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let digits = [whole, fraction].concat();
    if digits.is_empty() || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let point = whole.len() as isize + exponent as isize;
    Some(match usize::try_from(point) {
        Err(_) | Ok(0) => format!("{sign}0.{}{digits}", "0".repeat(point.unsigned_abs())),
        Ok(point) if point >= digits.len() => format!("{sign}{digits}{}", "0".repeat(point - digits.len())),
        Ok(point) => format!("{sign}{}.{}", &digits[..point], &digits[point..]),
    })
}
