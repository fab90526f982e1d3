//! Row addresses and their text form.

use std::fmt;

use base64::{Engine, engine::general_purpose::STANDARD_NO_PAD};

use crate::lcr::position::digit_pairs;

const DIGITS: &[u8; 64] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
/// The low bits of a block address are the block's number in its file.
const BLOCK_BITS: u32 = 22;

/// The address of a row's head piece.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RowId {
    pub data_object: u32,
    pub block: u32,
    pub slot: u16,
}

impl RowId {
    pub fn text(self) -> [u8; 18] {
        let mut text = [0; 18];
        self.spell(&mut text);
        text
    }

    #[inline(always)]
    pub fn spell(self, text: &mut [u8; 18]) {
        static PAIRS: [[u8; 2]; 4096] = digit_pairs(DIGITS);
        // Six digits of object, three of file, six of block and three of slot.
        let block = u64::from(self.block & ((1 << BLOCK_BITS) - 1));
        let file = u64::from(self.block >> BLOCK_BITS);
        let thirds = [self.data_object.into(), (file << 18) | (block >> 18), (block << 18) | u64::from(self.slot)];
        for (index, pair) in text.as_chunks_mut().0.iter_mut().enumerate() {
            *pair = PAIRS[(thirds[index / 3] >> (24 - 12 * (index % 3))) as usize & 4095];
        }
    }

    pub fn parse(text: &[u8]) -> Option<Self> {
        let text: &[u8; 18] = text.try_into().ok()?;
        let number = |digits: &[u8]| {
            digits.iter().try_fold(0u64, |sum, digit| {
                let value = match digit {
                    b'A'..=b'Z' => digit - b'A',
                    b'a'..=b'z' => digit - b'a' + 26,
                    b'0'..=b'9' => digit - b'0' + 52,
                    b'+' => 62,
                    b'/' => 63,
                    _ => return None,
                };
                Some(sum << 6 | u64::from(value))
            })
        };
        // In a bigfile tablespace the block number takes the file's bits too.
        let block = (number(&text[6..9])? << BLOCK_BITS) + number(&text[9..15])?;
        Some(Self {
            data_object: number(&text[..6])?.try_into().ok()?,
            block: block.try_into().ok()?,
            slot: number(&text[15..])?.try_into().ok()?,
        })
    }

    pub(super) fn from_stored(stored: &[u8]) -> Option<Self> {
        let [a, b, c, d, e, f, g, h, i, j] = *stored else { return None };
        Some(Self {
            data_object: u32::from_be_bytes([a, b, c, d]),
            block: u32::from_be_bytes([e, f, g, h]),
            slot: u16::from_be_bytes([i, j]),
        })
    }
}

impl fmt::Display for RowId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&String::from_utf8_lossy(&self.text()))
    }
}

/// A physical UROWID reads as a ROWID; any other as `*` and its bytes in base 64.
pub fn universal_text(stored: &[u8]) -> Option<Vec<u8>> {
    match *stored {
        [1, a, b, c, d, e, f, g, h, i, j, k, l] => {
            let file = u32::from(u16::from_be_bytes([g, h])).checked_mul(1 << BLOCK_BITS)?;
            let row_id = RowId {
                data_object: u32::from_be_bytes([a, b, c, d]),
                block: file.checked_add(u32::from_be_bytes([i, j, k, l]))?,
                slot: u16::from_be_bytes([e, f]),
            };
            Some(row_id.text().to_vec())
        }
        [2..=4, _, ..] => Some(format!("*{}", STANDARD_NO_PAD.encode(&stored[1..])).into_bytes()),
        _ => None,
    }
}
