//! The first two blocks of a log, which say what it is.

use super::{
    Flaw, Parsed,
    block::{self, Blocks},
    bytes::{Layout, Order, version::V11_2},
};
use crate::lcr::Scn;

/// Enough for both blocks at any block size.
pub const BYTES: usize = 8192;
pub const FIRST_DATA_BLOCK: u32 = 2;
const SIZE_CODES: [u8; 3] = [0x22, 0x42, 0x82];
const BLOCK_SIZES: [usize; 3] = [512, 1024, 4096];
const MAX_THREAD: u16 = 4095;

/// Offsets in block 0, which describes the file.
mod file {
    pub const BLOCK_SIZE: usize = 20;
    pub const BYTE_ORDER_MARK: std::ops::Range<usize> = 28..32;
}

/// Offsets in block 1, which describes the log.
mod log {
    pub const VERSION: usize = 20;
    pub const DBID: usize = 24;
    pub const DATABASE_NAME: usize = 28;
    pub const DATABASE_NAME_BYTES: usize = 8;
    pub const NEXT_AVAILABLE_BLOCK: usize = 156;
    pub const RESETLOGS_ID: usize = 160;
    pub const RESETLOGS_SCN: usize = 164;
    pub const THREAD: usize = 176;
    pub const FIRST_SCN: usize = 180;
    pub const FIRST_TIME: usize = 188;
    pub const NEXT_SCN: usize = 192;
    pub const THREAD_DISABLED: usize = 205;
    pub const ENABLED_SCN: usize = 208;
    pub const PARENT_RESETLOGS_SCN: usize = 284;
    pub const PARENT_RESETLOGS_ID: usize = 292;
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Header {
    pub layout: Layout,
    pub block_size: usize,
    pub dbid: u32,
    pub database_name: String,
    pub resetlogs_id: u32,
    pub resetlogs_scn: Scn,
    /// The same two for the incarnation that this one branched off.
    pub parent_resetlogs_id: u32,
    pub parent_resetlogs_scn: Scn,
    pub thread: u16,
    pub sequence: u32,
    pub first_scn: Scn,
    pub first_time: u32,
    /// `None` while the log is being written.
    pub end: Option<End>,
    /// The SCN at which the thread was enabled: no log of it starts earlier.
    pub enabled_scn: Scn,
    /// The thread was disabled at the end of this log.
    pub disabled: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct End {
    /// Blocks in use, these two included.
    pub blocks: u32,
    pub next_scn: Scn,
}

/// Whether either of the two blocks starts as a log's does, so that one damaged byte cannot hide a log.
pub fn resembles_redo(start: &[u8]) -> bool {
    let is_block_0 = matches!(start, [0, code, ..] if SIZE_CODES.contains(code));
    let is_block_1 = |size: &usize| match start.get(*size..) {
        Some([1, code, 0, 0, 1, 0, 0, 0, ..] | [1, code, 0, 0, 0, 0, 0, 1, ..]) => SIZE_CODES.contains(code),
        _ => false,
    };
    is_block_0 || BLOCK_SIZES.iter().any(is_block_1)
}

impl Header {
    /// `None` for an online log that has never been used. An error comes with the number of its block.
    pub fn parse(start: &[u8], checksums: bool) -> Result<Option<Self>, (u32, Flaw)> {
        let (order, block_size) = file_header(start).map_err(|flaw| (0, flaw))?;
        let block = start.get(block_size..2 * block_size).ok_or((1, TRUNCATED))?;
        Self::log_header(block, order, checksums).map_err(|flaw| (1, flaw))
    }

    fn log_header(block: &[u8], order: Order, checksums: bool) -> Parsed<Option<Self>> {
        if checksums && !block::checksum_holds(block) {
            return Err(block::BAD_CHECKSUM);
        }
        let bytes = order.of(block);
        let version = bytes.u32(log::VERSION)?;
        let thread = bytes.u16(log::THREAD)?;
        let sequence = bytes.u32(block::SEQUENCE)?;
        if bytes.u8(block::FORMAT)? != block::WRITTEN {
            return Err(Flaw("the log header was never written"));
        } else if version == 0 || sequence == 0 {
            return Ok(None);
        } else if version < V11_2 {
            return Err(Flaw("its compatibility version is below 11.2, the oldest that can be read"));
        } else if thread > MAX_THREAD {
            return Err(Flaw("its thread number is above 4095"));
        }
        let blocks = bytes.u32(log::NEXT_AVAILABLE_BLOCK)?;
        let end = bytes.scn(log::NEXT_SCN)?.filter(|_| blocks != u32::MAX).map(|next_scn| End { blocks, next_scn });
        if end.is_some() && blocks < FIRST_DATA_BLOCK {
            return Err(Flaw("it claims fewer than two blocks"));
        }
        let name = String::from_utf8_lossy(bytes.slice(log::DATABASE_NAME, log::DATABASE_NAME_BYTES)?);
        Ok(Some(Self {
            layout: Layout { order, version },
            block_size: block.len(),
            dbid: bytes.u32(log::DBID)?,
            database_name: name.trim_end_matches(['\0', ' ']).escape_debug().to_string(),
            resetlogs_id: bytes.u32(log::RESETLOGS_ID)?,
            resetlogs_scn: bytes.scn(log::RESETLOGS_SCN)?.unwrap_or(0),
            parent_resetlogs_id: bytes.u32(log::PARENT_RESETLOGS_ID)?,
            parent_resetlogs_scn: bytes.scn(log::PARENT_RESETLOGS_SCN)?.unwrap_or(0),
            thread,
            sequence,
            first_scn: bytes.scn(log::FIRST_SCN)?.unwrap_or(0),
            first_time: bytes.u32(log::FIRST_TIME)?,
            end,
            enabled_scn: bytes.scn(log::ENABLED_SCN)?.unwrap_or(0),
            disabled: bytes.u8(log::THREAD_DISABLED)? != 0,
        }))
    }

    pub fn blocks(&self, checksums: bool) -> Blocks {
        Blocks { size: self.block_size, order: self.layout.order, sequence: self.sequence, checksums }
    }

    /// Such as `19.0` or `11.2.0.4`.
    pub fn release(&self) -> String {
        match self.layout.version.to_be_bytes() {
            [major @ 18..=255, update, ..] => format!("{major}.{update}"),
            [major, minor, patch, _] => format!("{major}.{}.{}.{patch}", minor >> 4, minor & 15),
        }
    }
}

pub const TRUNCATED: Flaw = Flaw("the file is truncated");

fn file_header(start: &[u8]) -> Parsed<(Order, usize)> {
    let order = match start.get(file::BYTE_ORDER_MARK).ok_or(TRUNCATED)? {
        [0x7D, 0x7C, 0x7B, 0x7A] => Order::Little,
        [0x7A, 0x7B, 0x7C, 0x7D] => Order::Big,
        _ => return Err(Flaw("it lacks the byte-order mark of a redo log")),
    };
    let size = order.of(start).u32(file::BLOCK_SIZE)? as usize;
    if BLOCK_SIZES.contains(&size) { Ok((order, size)) } else { Err(Flaw("its block size is not 512, 1024 or 4096")) }
}

/// A redo timestamp, which is the server's wall clock, in ISO 8601.
pub fn wall_clock(time: u32) -> String {
    let days = time / 86_400;
    let seconds = time % 86_400;
    let year = 1988 + days / 372;
    let month = days / 31 % 12 + 1;
    let day = days % 31 + 1;
    format!("{year}-{month:02}-{day:02}T{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60)
}
