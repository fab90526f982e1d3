//! The log files of one thread: archived logs written directly, or online logs that rotate and are archived.

use std::{
    fs::{self, File},
    io::{self, Read},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use jiff::{Timestamp, tz::Offset};

use super::Put;
use crate::{
    error::{IoContext, Result},
    simulator::options::{Layout, Release},
};

pub const DATABASE_NAME: &str = "ORCL";
pub const RESETLOGS_ID: u32 = 1_221_480_000;
pub const RESETLOGS_SCN: u64 = 1_920_977;
pub const ACTIVATION_ID: u32 = 1_718_204_561;
pub const DBID: u32 = 1_718_190_417;
const ONLINE_GROUPS: u32 = 3;
const HEADER_BLOCKS: u32 = 2;

/// A point in a thread's history.
#[derive(Clone, Copy)]
pub struct Moment {
    pub scn: u64,
    pub time: Timestamp,
}

#[derive(Clone, Copy)]
pub struct Incarnation {
    pub id: u32,
    pub scn: u64,
    /// The same two for its parent.
    pub parent: Option<(u32, u64)>,
}

impl Incarnation {
    pub const FIRST: Self = Self { id: RESETLOGS_ID, scn: RESETLOGS_SCN, parent: None };
}

pub struct Logs {
    layout: Layout,
    directory: PathBuf,
    thread: u16,
    /// In blocks, with the headers.
    capacity: u32,
    /// Empty unless online logs are kept.
    pub online: Vec<PathBuf>,
    incarnation: Incarnation,
    sequence: u32,
    first: Moment,
    next_block: u32,
    /// The log being written. Without online logs it is created by its first write.
    file: Option<File>,
    pub archived_logs: u64,
    pub archived_bytes: u64,
}

impl Logs {
    pub fn create(directory: &Path, layout: Layout, thread: u16, size: u64, online: bool, now: Moment) -> Result<Self> {
        let mut logs = Self {
            layout,
            directory: directory.to_owned(),
            thread,
            capacity: (size / layout.block_size as u64) as u32,
            online: Vec::new(),
            incarnation: Incarnation::FIRST,
            sequence: 1,
            first: now,
            next_block: HEADER_BLOCKS,
            file: None,
            archived_logs: 0,
            archived_bytes: 0,
        };
        if online {
            for group in 1..=ONLINE_GROUPS {
                let path = directory.join(format!("online/redo{thread}_{group}.log"));
                logs.preallocate(&path).doing(|| format!("create {}", path.display()))?;
                logs.online.push(path);
            }
            logs.open().map(drop).doing(|| logs.writing())?;
        }
        Ok(logs)
    }

    pub fn capacity_bytes(&self) -> usize {
        self.capacity as usize * self.layout.block_size
    }

    /// Writes one group of blocks whose headers lack only their place and checksum. `low` is its earliest moment.
    pub fn write(&mut self, blocks: &mut [u8], low: Moment) -> Result<()> {
        let count = (blocks.len() / self.layout.block_size) as u32;
        if self.next_block > HEADER_BLOCKS && self.next_block + count > self.capacity {
            self.switch(low)?;
        }
        for (block, number) in blocks.chunks_exact_mut(self.layout.block_size).zip(self.next_block..) {
            self.seal(block, number, self.sequence);
        }
        let offset = self.offset(self.next_block);
        self.open().and_then(|file| file.write_all_at(blocks, offset)).doing(|| self.writing())?;
        self.next_block += count;
        Ok(())
    }

    /// Closes and archives the current log. The next one starts at `next`.
    pub fn switch(&mut self, next: Moment) -> Result<()> {
        self.archive(next).doing(|| self.writing())?;
        self.archived_logs += 1;
        self.archived_bytes += self.offset(self.next_block);
        (self.sequence, self.first, self.next_block, self.file) = (self.sequence + 1, next, HEADER_BLOCKS, None);
        if !self.online.is_empty() {
            self.open().map(drop).doing(|| self.writing())?;
        }
        Ok(())
    }

    /// Begins a new incarnation right after a switch. The online logs are cleared.
    pub fn open_resetlogs(&mut self, incarnation: Incarnation, time: Timestamp) -> Result<()> {
        self.incarnation = incarnation;
        self.sequence = 1;
        self.first = Moment { scn: incarnation.scn, time };
        self.file = None;
        for path in &self.online {
            self.preallocate(path).doing(|| format!("clear {}", path.display()))?;
        }
        if self.online.is_empty() { Ok(()) } else { self.open().map(drop).doing(|| self.writing()) }
    }

    fn writing(&self) -> String {
        format!("write log {} of thread {} in {}", self.sequence, self.thread, self.directory.display())
    }

    fn offset(&self, block: u32) -> u64 {
        u64::from(block) * self.layout.block_size as u64
    }

    fn group(&self) -> u32 {
        (self.sequence - 1) % ONLINE_GROUPS
    }

    /// An archived log grows here, outside the archive, and appears there whole.
    fn staging_path(&self) -> PathBuf {
        self.directory.join(format!("thread{}.partial", self.thread))
    }

    fn preallocate(&self, path: &Path) -> io::Result<()> {
        let file = File::create(path)?;
        file.set_len(self.offset(self.capacity))?;
        file.write_all_at(&self.file_header(self.capacity), 0)?;
        let mut unused = vec![0; self.layout.block_size];
        self.seal(&mut unused, 1, 0);
        file.write_all_at(&unused, self.offset(1))
    }

    /// Reusing an online log changes only its header: the blocks of its last use stay until they are overwritten.
    fn open(&mut self) -> io::Result<&File> {
        let file = match (self.file.take(), self.online.get(self.group() as usize)) {
            (Some(file), _) => file,
            (None, None) => File::create(self.staging_path())?,
            (None, Some(path)) => {
                let file = File::options().write(true).open(path)?;
                file.write_all_at(&self.log_header(None), self.offset(1))?;
                file
            }
        };
        Ok(self.file.insert(file))
    }

    fn archive(&mut self, next: Moment) -> io::Result<()> {
        let header = self.log_header(Some(next));
        let header_offset = self.offset(1);
        self.open()?.write_all_at(&header, header_offset)?;
        if let Some(online) = self.online.get(self.group() as usize) {
            let mut used = File::open(online)?.take(self.offset(self.next_block));
            io::copy(&mut used, &mut File::create(self.staging_path())?)?;
        }
        File::options().write(true).open(self.staging_path())?.write_all_at(&self.file_header(self.next_block), 0)?;
        let name = format!("redo/arch{}_{}_{}.arc", self.thread, self.sequence, self.incarnation.id);
        fs::rename(self.staging_path(), self.directory.join(name))
    }

    fn size_code(&self) -> u8 {
        if self.layout.block_size == 4096 { 0x82 } else { 0x22 }
    }

    fn file_header(&self, blocks: u32) -> Vec<u8> {
        let mut block = vec![0; self.layout.block_size];
        let mut put = Put(&mut block, self.layout.order);
        put.u8(1, self.size_code()).u32(4, 0xFFC0_0000).u8(15, 4).u32(20, self.layout.block_size as u32);
        put.u32(24, blocks - 1).u32(28, 0x7A7B_7C7D).u32(32, 4);
        store_checksum(&mut block, 16);
        block
    }

    /// `next` is absent while the log is being written.
    fn log_header(&self, next: Option<Moment>) -> Vec<u8> {
        let mut block = vec![0; self.layout.block_size];
        let mut put = Put(&mut block, self.layout.order);
        let scn = |put: &mut Put, at: usize, scn: u64| {
            if self.layout.release == Release::V11 {
                put.narrow_scn(at, scn)
            } else {
                put.wide_scn(at, scn)
            };
        };
        let thread = self.thread;
        let sequence = self.sequence;
        let first = self.first;
        let next_scn = next.map_or(u64::MAX, |next| next.scn);
        let text = format!("T {thread:04}, S {sequence:010}, SCN {:#018x}-{next_scn:#018x}", first.scn);
        put.u16(12, 0x8000).u32(20, self.layout.release.version()).u32(24, DBID).bytes(28, DATABASE_NAME.as_bytes());
        put.u32(36, 1000 + sequence).u32(40, self.capacity.max(self.next_block)).u32(44, self.layout.block_size as u32);
        put.u16(48, (thread - 1) * ONLINE_GROUPS as u16 + self.group() as u16 + 1).u16(50, 2).u32(52, ACTIVATION_ID);
        let incarnation = self.incarnation;
        put.bytes(92, text.as_bytes()).u32(160, incarnation.id).u16(176, thread).u32(216, incarnation.id);
        put.u32(188, redo_time(first.time)).u32(228, redo_time(first.time));
        for (at, value) in [(164, incarnation.scn), (180, first.scn), (208, incarnation.scn), (220, first.scn)] {
            scn(&mut put, at, value);
        }
        if let Some((parent_id, parent_scn)) = incarnation.parent {
            scn(put.u32(292, parent_id), 284, parent_scn);
        }
        if let Some(next) = next {
            put.u32(156, self.next_block).u32(172, 2).u32(200, redo_time(next.time));
            scn(&mut put, 192, next.scn);
        } else {
            put.u32(156, u32::MAX).u32(172, 1).bytes(192, &[0xFF; 8]);
        }
        self.seal(&mut block, 1, sequence);
        block
    }

    fn seal(&self, block: &mut [u8], number: u32, sequence: u32) {
        Put(block, self.layout.order).u8(0, 1).u8(1, self.size_code()).u32(4, number).u32(8, sequence);
        store_checksum(block, 14);
    }
}

/// Makes the XOR of the block's 16-bit words zero. The word at `at` must still be zero.
fn store_checksum(block: &mut [u8], at: usize) {
    let mut sum = block.as_chunks::<16>().0.iter().fold(0, |sum, word| sum ^ u128::from_ne_bytes(*word));
    for shift in [64, 32, 16] {
        sum ^= sum >> shift;
    }
    block[at..at + 2].copy_from_slice(&(sum as u16).to_ne_bytes());
}

/// The server's wall clock, which here is UTC, on a calendar of 31-day months.
pub fn redo_time(time: Timestamp) -> u32 {
    let at = Offset::UTC.to_datetime(time);
    let days = ((at.year() as u32 - 1988) * 12 + at.month() as u32 - 1) * 31 + at.day() as u32 - 1;
    ((days * 24 + at.hour() as u32) * 60 + at.minute() as u32) * 60 + at.second() as u32
}
