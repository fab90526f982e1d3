//! Reads LWN groups from one copy of a log, as far as its blocks have arrived.
//!
//! The blocks of an online log, and of an archive that is being copied, can land in any order. A block that has not
//! landed is all zero or left from an earlier log, and the one before it may be half written.

use std::{ops::Range, path::PathBuf, sync::Arc, time::SystemTime};

use super::{Address, Group, LogFile, inventory::Locations};
use crate::{
    error::Result,
    lcr::Scn,
    oracle::redo::{
        Flaw,
        block::{self, BAD_CHECKSUM, Blocks},
        group::{self, Damage, Extent},
        header::{End, Header, TRUNCATED},
    },
};

/// What one look at a log that is being written reads first. It doubles while there is more.
const FIRST_LOOK_BYTES: usize = 4096;
const LOG_HEADER_BLOCK: u32 = 1;

#[derive(Clone, PartialEq, Eq)]
pub struct CopyPath {
    pub path: PathBuf,
    pub is_online: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    /// An online log, or a file whose header has no end: the database may still be adding to it.
    Live,
    /// An archive whose last block has not arrived.
    Partial,
    /// An archive that has its last block, but changed a moment ago.
    Fresh,
    /// An archive that has its last block. Its checksums are left to the preparers, which work in parallel.
    Settled { changed: SystemTime },
}

pub struct OpenCopy {
    pub source: CopyPath,
    log: Arc<LogFile>,
    stage: Stage,
    /// These two follow the header, which a live log rewrites at its switch.
    end: Option<End>,
    disables_thread: bool,
    look_bytes: usize,
}

/// How far a thread has been read.
#[derive(Clone, Copy)]
pub struct Place {
    pub next: Address,
    /// No record below this SCN can still come from the thread.
    pub bound: Scn,
}

pub enum Reading {
    /// There may be more at once.
    Progress,
    /// Every block of the log has been read.
    Ended {
        next_scn: Scn,
        disables_thread: bool,
    },
    /// The online log now holds a later sequence.
    Reused,
    /// The log has no end yet, and nothing follows what was read.
    Idle,
    /// The same, except that the next block is neither valid nor unwritten. For a moment that is a write in progress.
    Torn(Damage),
    /// The log has ended, and this copy, which is still arriving, lacks a block.
    Incomplete(Damage),
    Hole(Hole),
}

/// A block that is missing from a copy that has its last block, and has not changed for a moment.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Hole {
    pub damage: Damage,
    /// When the copy last changed.
    changed: SystemTime,
}

impl OpenCopy {
    /// `None` for an online log that has never been used.
    pub fn open(locations: &Locations, source: &CopyPath) -> Result<Option<Self>> {
        let Some(log) = locations.open(&source.path)? else { return Ok(None) };
        let stage = if source.is_online || log.header.end.is_none() {
            Stage::Live
        } else if !log.has_last_block()? {
            Stage::Partial
        } else {
            let metadata = locations.storage.metadata(&source.path)?;
            if metadata.is_recent() { Stage::Fresh } else { Stage::Settled { changed: metadata.changed } }
        };
        if log.header.end.is_some() {
            log.read_ahead();
        }
        Ok(Some(Self {
            source: source.clone(),
            stage,
            end: log.header.end,
            disables_thread: log.header.disabled,
            look_bytes: FIRST_LOOK_BYTES,
            log: Arc::new(log),
        }))
    }

    pub fn header(&self) -> &Header {
        &self.log.header
    }

    /// Reads about `wanted` bytes to the start of `buffer`, which only ever grows, and adds the groups that are whole.
    pub fn read(
        &mut self,
        place: &mut Place,
        wanted: usize,
        buffer: &mut Vec<u8>,
        groups: &mut Vec<Group>,
    ) -> Result<Reading> {
        let first_block = place.next.block;
        let obstacle = self.read_groups(place, wanted, buffer, groups)?;
        if let Some(end) = self.end.filter(|end| place.next.block >= end.blocks) {
            return Ok(Reading::Ended { next_scn: end.next_scn, disables_thread: self.disables_thread });
        }
        let Some(obstacle) = obstacle.filter(|_| place.next.block == first_block) else { return Ok(Reading::Progress) };
        match self.stage {
            Stage::Live => self.read_header_again(obstacle),
            Stage::Partial | Stage::Fresh => Ok(Reading::Incomplete(obstacle)),
            Stage::Settled { changed } => Ok(Reading::Hole(Hole { damage: obstacle, changed })),
        }
    }

    /// Where the valid blocks of a live log stop, only its header tells why.
    fn read_header_again(&mut self, obstacle: Damage) -> Result<Reading> {
        let Some(now) = self.log.header_now()? else {
            return Ok(Reading::Torn((LOG_HEADER_BLOCK, Flaw("the log header cannot be read"))));
        };
        if now.sequence != self.log.header.sequence || now.first_scn != self.log.header.first_scn {
            return Ok(Reading::Reused);
        }
        if now.end != self.end {
            // Blocks may have been added just before the switch, so the caller has to look once more.
            self.end = now.end;
            self.disables_thread = now.disabled;
            return Ok(Reading::Progress);
        }
        Ok(match (self.end, obstacle) {
            (Some(_), _) => Reading::Incomplete(obstacle),
            (None, (_, BAD_CHECKSUM)) => Reading::Torn(obstacle),
            (None, _) => Reading::Idle,
        })
    }

    /// Returns the block that kept it from reading another group, if one did.
    fn read_groups(
        &mut self,
        place: &mut Place,
        wanted: usize,
        buffer: &mut Vec<u8>,
        groups: &mut Vec<Group>,
    ) -> Result<Option<Damage>> {
        let first_block = place.next.block;
        let block_size = self.log.blocks.size;
        let left = self.end.map_or(u32::MAX, |end| end.blocks).saturating_sub(first_block) as usize * block_size;
        let mut length = if self.stage == Stage::Live { self.look_bytes } else { wanted }.min(left);
        while length > 0 {
            let (mut valid, mut obstacle) = self.read_blocks(first_block, buffer, 0..length, left)?;
            // Or the next read would copy the start of that group again.
            if obstacle.is_none()
                && self.stage != Stage::Live
                && let Some(end) = self.end_of_cut_group(&buffer[..valid], first_block)
                && end <= 2 * wanted
            {
                (valid, obstacle) = self.read_blocks(first_block, buffer, valid..left.min(end + block_size), left)?;
            }
            self.look_bytes = (2 * valid).next_power_of_two().clamp(FIRST_LOOK_BYTES, wanted);

            let mut at = 0;
            let needed = loop {
                match group::measure(&buffer[at..valid], place.next.block, &self.log.blocks) {
                    Ok(Extent::Whole { bytes, low_scn, .. }) => {
                        groups.push(Group {
                            log: Arc::clone(&self.log),
                            block: place.next.block,
                            bytes: at..at + bytes,
                        });
                        place.next.block += (bytes / block_size) as u32;
                        place.bound = place.bound.max(low_scn);
                        at += bytes;
                    }
                    Ok(Extent::Needs(bytes)) => break bytes,
                    Err(damage) if at == 0 => return Err(self.log.damaged(damage)),
                    // The groups before the damage go first. The next read meets it again.
                    Err(_) => return Ok(None),
                }
            };
            if at > 0 || obstacle.is_some() {
                return Ok(obstacle);
            }
            if needed > left {
                return Err(self.log.damaged((first_block, Flaw("an LWN runs past the end of the log"))));
            }
            // Never more than a few times what has proved to be there, whatever the group claims.
            length = needed.clamp(2 * length, 8 * length).min(left);
        }
        Ok(None)
    }

    /// Where the last group ends, if `data` holds only a part of it.
    fn end_of_cut_group(&self, data: &[u8], first_block: u32) -> Option<usize> {
        let blocks = &self.log.blocks;
        let mut at = 0;
        while at < data.len() {
            match group::measure(&data[at..], first_block + (at / blocks.size) as u32, blocks).ok()? {
                Extent::Whole { bytes, .. } => at += bytes,
                Extent::Needs(bytes) => return Some(at + bytes),
            }
        }
        None
    }

    /// Fills a part of `buffer`, which stands for the `left` bytes from `first_block` to the end of the log. Returns
    /// where its blocks that have arrived end, and the first that has not.
    fn read_blocks(
        &self,
        first_block: u32,
        buffer: &mut Vec<u8>,
        part: Range<usize>,
        left: usize,
    ) -> Result<(usize, Option<Damage>)> {
        if buffer.len() < part.end {
            buffer.resize(part.end, 0);
        }
        let buffer = &mut buffer[part.clone()];
        let first_block = first_block + (part.start / self.log.blocks.size) as u32;
        let blocks = self.log.blocks;
        let offset_of = |(number, _): Damage| (number - first_block) as usize * blocks.size;
        let mut valid = self.log.read(first_block, buffer)?;
        let mut obstacle = (valid < buffer.len()).then_some((first_block + (valid / blocks.size) as u32, TRUNCATED));

        if self.stage != Stage::Live {
            let absent = first_absent(&buffer[..valid], first_block, blocks);
            let may_precede_hole = absent.is_some() || (obstacle.is_none() && part.start + valid < left);
            valid = absent.map_or(valid, offset_of);
            obstacle = absent.or(obstacle);
            // A copy's writes need not end where blocks do, so a block counts only once the next has begun to arrive.
            if may_precede_hole {
                valid = valid.saturating_sub(blocks.size);
            }
        }
        if !matches!(self.stage, Stage::Settled { .. })
            && let Some(invalid) = first_invalid(&buffer[..valid], first_block, blocks)
        {
            return Ok((part.start + offset_of(invalid), Some(invalid)));
        }
        Ok((part.start + valid, obstacle))
    }
}

fn first_invalid(data: &[u8], first_block: u32, blocks: Blocks) -> Option<Damage> {
    let mut numbered = data.chunks_exact(blocks.size).zip(first_block..);
    numbered.find_map(|(block, number)| Some((number, blocks.check(block, number).err()?)))
}

/// The first block that is unwritten, or is a sound block of some other place. A block with a wrong header and a wrong
/// checksum is damaged instead. Of a block that is in its place, only the header is read.
fn first_absent(data: &[u8], first_block: u32, blocks: Blocks) -> Option<Damage> {
    let mut numbered = data.chunks_exact(blocks.size).zip(first_block..);
    numbered.find_map(|(block, number)| {
        let flaw = blocks.check_header(block, number).err()?;
        let is_absent = block[0] == 0 || !blocks.checksums || block::checksum_holds(block);
        is_absent.then_some((number, flaw))
    })
}
