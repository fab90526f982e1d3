//! One instance's log writer: gathers records and packs them into blocks, a group (LWN) at a time.

use std::{
    ops::Range,
    path::{Path, PathBuf},
};

use fastrand::Rng;
use jiff::Timestamp;

use super::{
    Fields, JUNK, Put, Record, Target,
    file::{Incarnation, Logs, Moment, redo_time},
};
use crate::{
    error::Result,
    simulator::options::{Layout, Settings, Shape},
};

const BLOCK_HEADER: usize = 16;
const RECORD_HEADER: usize = 24;
const GROUP_HEADER: usize = 68;
const LARGEST_GROUP: usize = 96 << 10;
/// VLD flags of a record.
const CHANGES: u8 = 0x01;
const BLOCKS_WRITTEN: u8 = 0x02;
const OPENS_PART: u8 = 0x04;
const IN_MEMORY_UNDO: u8 = 0x08;

/// When a record was made.
#[derive(Clone, Copy)]
pub struct Stamp {
    pub scn: u64,
    pub sub_scn: u16,
}

struct Pending {
    stamp: Stamp,
    container_uid: u32,
    /// Its VLD flags.
    kind: u8,
    vectors: Range<usize>,
}

pub struct Thread {
    layout: Layout,
    reordered: bool,
    rng: Rng,
    logs: Logs,
    pending: Vec<Pending>,
    vectors: Vec<u8>,
    flush_at: usize,
    blocks: Vec<u8>,
}

impl Thread {
    pub fn new(out: &Path, settings: &Settings, number: u16, online: bool, scn: u64, time: Timestamp) -> Result<Self> {
        let layout = settings.layout;
        let size = settings.options.log_size.as_u64();
        Ok(Self {
            layout,
            reordered: settings.has(Shape::Reordered),
            rng: Rng::with_seed(settings.options.seed ^ u64::from(number) << 48),
            logs: Logs::create(out, layout, number, size, online, Moment { scn, time })?,
            pending: Vec::new(),
            vectors: Vec::new(),
            flush_at: 4096,
            blocks: Vec::new(),
        })
    }

    pub fn online_logs(&self) -> &[PathBuf] {
        &self.logs.online
    }

    /// How many logs have been archived, and their bytes.
    pub fn archived(&self) -> (u64, u64) {
        (self.logs.archived_logs, self.logs.archived_bytes)
    }

    pub fn add(&mut self, stamp: Stamp, record: &Record) {
        self.add_kind(stamp, record, if record.in_memory_undo { CHANGES | IN_MEMORY_UNDO } else { CHANGES });
    }

    /// Adds what even an idle instance writes: a note that blocks were written to the data files.
    pub fn add_note(&mut self, stamp: Stamp, mut record: Record) {
        let mut fields = Fields::new(self.layout);
        fields.add(20).u32(0, 1).narrow_scn(8, stamp.scn);
        self.add_kind(stamp, record.vector((23, 1), Target::Marker, &fields), BLOCKS_WRITTEN);
    }

    fn add_kind(&mut self, stamp: Stamp, record: &Record, kind: u8) {
        let vectors = self.vectors.len()..self.vectors.len() + record.bytes.len();
        self.vectors.extend_from_slice(&record.bytes);
        self.pending.push(Pending { stamp, container_uid: record.container.uid, kind, vectors });
    }

    pub fn is_empty(&self) -> bool {
        self.pending.is_empty()
    }

    pub fn is_due(&self) -> bool {
        self.vectors.len() >= self.flush_at
    }

    /// Writes the pending records as one group. They are all below `high_scn`, and no later one will be.
    pub fn flush(&mut self, high_scn: u64, time: Timestamp) -> Result<()> {
        let Some(low_scn) = self.pending.first().map(|record| record.stamp.scn) else { return Ok(()) };
        let mut records = std::mem::take(&mut self.pending);
        let mut wanted_parts = 1;
        if self.reordered {
            self.rng.shuffle(&mut records);
            wanted_parts = self.rng.usize(1..=4);
        }
        self.blocks.clear();
        let mut parts = Vec::new();
        for part in records.chunks(records.len().div_ceil(wanted_parts)) {
            let start = self.blocks.len();
            self.pack(part);
            parts.push(start..self.blocks.len());
        }
        let block_size = self.layout.block_size;
        let group_blocks = (self.blocks.len() / block_size) as u32;
        for (index, part) in parts.iter().enumerate() {
            let mut put = Put(&mut self.blocks[part.start + BLOCK_HEADER..], self.layout.order);
            put.u16(24, index as u16).u16(26, parts.len() as u16).u32(28, (part.len() / block_size) as u32);
            put.u32(32, group_blocks).u8(36, 0x0A).narrow_scn(40, low_scn).narrow_scn(48, low_scn - 1);
            put.narrow_scn(56, high_scn).u32(64, redo_time(time));
        }
        self.vectors.clear();
        self.flush_at = self.rng.usize(1024..=LARGEST_GROUP.min(self.logs.capacity_bytes() / 4));
        self.logs.write(&mut self.blocks, Moment { scn: low_scn, time })
    }

    /// Archives the current log. Nothing may be pending.
    pub fn switch(&mut self, next_scn: u64, time: Timestamp) -> Result<()> {
        self.logs.switch(Moment { scn: next_scn, time })
    }

    pub fn open_resetlogs(&mut self, incarnation: Incarnation, time: Timestamp) -> Result<()> {
        self.logs.open_resetlogs(incarnation, time)
    }

    /// Appends the blocks of one part.
    fn pack(&mut self, records: &[Pending]) {
        let mut packer = Packer { layout: self.layout, blocks: &mut self.blocks, marked: false };
        for (index, record) in records.iter().enumerate() {
            let (size, flags) =
                if index == 0 { (GROUP_HEADER, record.kind | OPENS_PART) } else { (RECORD_HEADER, record.kind) };
            let mut header = [0; GROUP_HEADER];
            let mut put = Put(&mut header, self.layout.order);
            put.u32(0, (size + record.vectors.len()) as u32).u8(4, flags).u8(5, JUNK);
            put.u16(6, (record.stamp.scn >> 32) as u16).u32(8, record.stamp.scn as u32).u16(12, record.stamp.sub_scn);
            put.bytes(14, &[JUNK; 2]).u32(16, record.container_uid).bytes(22, &[JUNK; 2]);
            packer.start_record();
            packer.write(&header[..size]);
            packer.write(&self.vectors[record.vectors.clone()]);
        }
        packer.end_part();
    }
}

struct Packer<'a> {
    layout: Layout,
    blocks: &'a mut Vec<u8>,
    /// The current block's header already points at a record.
    marked: bool,
}

impl Packer<'_> {
    fn room(&self) -> usize {
        self.blocks.len().next_multiple_of(self.layout.block_size) - self.blocks.len()
    }

    fn fill_block(&mut self, byte: u8) {
        self.blocks.resize(self.blocks.len() + self.room(), byte);
    }

    fn start_block(&mut self) {
        let mut header = [0; BLOCK_HEADER];
        Put(&mut header, self.layout.order).u16(12, 0x8000);
        self.blocks.extend_from_slice(&header);
        self.marked = false;
    }

    fn mark(&mut self) {
        if !std::mem::replace(&mut self.marked, true) {
            let offset = self.blocks.len() % self.layout.block_size;
            let start = self.blocks.len() - offset;
            Put(&mut self.blocks[start..], self.layout.order).u16(12, 0x8000 | offset as u16);
        }
    }

    fn start_record(&mut self) {
        if self.room() < RECORD_HEADER {
            self.fill_block(JUNK);
            self.start_block();
        }
        self.mark();
    }

    fn write(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            if self.room() == 0 {
                self.start_block();
            }
            let (here, rest) = bytes.split_at(bytes.len().min(self.room()));
            self.blocks.extend_from_slice(here);
            bytes = rest;
        }
    }

    fn end_part(&mut self) {
        if self.room() >= RECORD_HEADER {
            self.mark();
        }
        self.fill_block(0);
    }
}
