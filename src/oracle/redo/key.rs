//! The order of redo records, and how it is written in positions.

use serde::{Deserialize, Serialize};

use crate::lcr::{
    Scn,
    position::{PIECE_WIDTH, write_digits},
};

const INCARNATION_WIDTH: usize = 6;
const RECORD_WIDTH: usize = 25;
pub const COMMIT_WIDTH: usize = INCARNATION_WIDTH + RECORD_WIDTH;
pub const CHANGE_WIDTH: usize = RECORD_WIDTH + 5;
pub const POSITION_WIDTH: usize = COMMIT_WIDTH + CHANGE_WIDTH + PIECE_WIDTH;

pub type CommitKey = [u8; COMMIT_WIDTH];
pub type ChangeKey = [u8; CHANGE_WIDTH];

/// Sorts records as their changes were made. The order of the fields is that order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct RecordKey {
    pub scn: Scn,
    pub sub_scn: u16,
    pub thread: u16,
    pub sequence: u32,
    pub block: u32,
    pub offset: u16,
}

impl RecordKey {
    /// 48 bits of SCN, then 16, 12, 32, 32 and 10 bits: records start at multiples of four.
    #[inline(always)]
    fn write(&self, digits: &mut [u8]) {
        let middle = (u64::from(self.sub_scn) << 44) | (u64::from(self.thread) << 32) | u64::from(self.sequence);
        write_digits(&mut digits[..8], self.scn);
        write_digits(&mut digits[8..18], middle);
        write_digits(&mut digits[18..RECORD_WIDTH], (u64::from(self.block) << 10) | u64::from(self.offset >> 2));
    }

    /// The record that a row change's position names.
    #[cfg(feature = "oracle-connection")]
    pub fn of_change(position: &[u8]) -> Option<Self> {
        use crate::lcr::position::read_digits;

        let digits = position.get(COMMIT_WIDTH..COMMIT_WIDTH + RECORD_WIDTH)?;
        let middle = read_digits(&digits[8..18])?;
        let place = read_digits(&digits[18..])?;
        Some(Self {
            scn: read_digits(&digits[..8])?,
            sub_scn: (middle >> 44) as u16,
            thread: (middle >> 32) as u16 & 0xFFF,
            sequence: middle as u32,
            block: (place >> 10) as u32,
            offset: (place as u16 & 0x3FF) << 2,
        })
    }

    /// `rank` is that of its incarnation.
    pub fn commit_key(&self, rank: u64) -> CommitKey {
        let mut key = [0; COMMIT_WIDTH];
        key[..INCARNATION_WIDTH].copy_from_slice(&incarnation(rank));
        self.write(&mut key[INCARNATION_WIDTH..]);
        key
    }

    #[inline(always)]
    pub fn change_key(&self, vector: u16) -> ChangeKey {
        let mut key = [0; CHANGE_WIDTH];
        self.write(&mut key);
        write_digits(&mut key[RECORD_WIDTH..], u64::from(vector) << 12);
        key
    }
}

/// How the commit keys of an incarnation start. A rank leaves the top of its 36 bits free, so a later layout can sort
/// after this one.
#[inline]
pub fn incarnation(rank: u64) -> [u8; INCARNATION_WIDTH] {
    let mut digits = [0; INCARNATION_WIDTH];
    write_digits(&mut digits, rank);
    digits
}

/// The key of one of a vector's rows. No block holds 4096.
pub fn with_row(mut key: ChangeKey, row: u16) -> ChangeKey {
    write_digits(&mut key[CHANGE_WIDTH - 2..], row.into());
    key
}

/// A key that sorts before every row of a transaction, for what its DDL gives.
pub fn before_rows(rank: u16) -> ChangeKey {
    RecordKey::default().change_key(rank)
}
