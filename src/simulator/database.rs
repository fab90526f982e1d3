//! The simulated database: its clock, its threads and its space. Other modules add what sessions can do to it.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use fastrand::Rng;
use jiff::{SignedDuration, Timestamp};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    Summary,
    background::Background,
    catalog::Catalog,
    domain::{Context, Domain},
    options::{Layout, Settings, Shape},
    redo::{Container, Fields, Incarnation, Record, Stamp, Thread, Xid},
    table::{Address, BLOCK_ROOM, Column, Segment, Table},
    truth::{CHANGES_FILE, Truth},
    value::Value,
};
use crate::error::{Error, IoContext, Result};

/// 2026-03-09 09:00:00 UTC. A fixed start keeps the files the same from run to run.
const START_TIME: Timestamp = Timestamp::constant(1_773_046_800, 0);
const START_SCN: u64 = 2_400_000;
/// Just below a carry into the high half.
const HIGH_START_SCN: u64 = 0x0D05_FFFF_FFC0;
const CURRENT_SCN_FILE: &str = "current-scn";
const SLOTS_PER_UNDO_SEGMENT: u32 = 32;

pub struct Database {
    pub settings: Settings,
    pub layout: Layout,
    pub directory: PathBuf,
    pub container: Container,
    pub rng: Rng,
    pub catalog: Catalog,
    pub truth: Option<Truth>,
    pub summary: Summary,
    /// Row changes that no transaction has been promised yet.
    pub budget: u64,
    /// Once set, a reader has to stop with one of these words, so no later change is part of the truth.
    pub refusal: Option<&'static [&'static str]>,
    /// The table that other sessions insert into between the records of one change.
    pub bystander: Option<Arc<Table>>,
    pub background: Background,
    pub incarnation: Incarnation,
    /// Transaction table slots that are free, each with the sequence that it last had.
    pub free_slots: Vec<Xid>,
    /// Sessions, by thread and number, whose attributes have been logged in full.
    pub known_sessions: FxHashSet<(usize, u32)>,
    pub live: bool,
    threads: Vec<Thread>,
    stamp: Stamp,
    time: Timestamp,
    last_key: u64,
    last_object: u32,
    last_block: u32,
    /// Per data object: the next free slot, and the bytes used in its block.
    filling: FxHashMap<u32, (Address, usize)>,
}

impl Database {
    pub fn create(directory: &Path, settings: Settings, live: bool) -> Result<Self> {
        prepare_directory(directory, live)?;
        let scn = if settings.has(Shape::HighScn) { HIGH_START_SCN } else { START_SCN };
        let time = if live { Timestamp::now() } else { START_TIME };
        let threads = (1..=settings.threads).map(|number| Thread::new(directory, &settings, number, live, scn, time));
        let truth = (!settings.options.no_truth).then(|| Truth::create(directory)).transpose();
        let mut rng = Rng::with_seed(settings.options.seed);
        let slots = (0..settings.options.open_transactions + 10 * SLOTS_PER_UNDO_SEGMENT).map(|index| Xid {
            segment: 1 + (index / SLOTS_PER_UNDO_SEGMENT) as u16,
            slot: (index % SLOTS_PER_UNDO_SEGMENT) as u16,
            sequence: rng.u32(500..90_000),
        });
        Ok(Self {
            layout: settings.layout,
            directory: directory.to_owned(),
            container: if settings.cdb { Container::PLUGGABLE } else { Container::NONE },
            catalog: Catalog::default(),
            truth: truth.doing(|| format!("create {}", directory.join(CHANGES_FILE).display()))?,
            summary: Summary::default(),
            budget: settings.options.rows.unwrap_or(if live { u64::MAX } else { super::DEFAULT_ROWS }),
            refusal: None,
            bystander: None,
            background: Background::default(),
            incarnation: Incarnation::FIRST,
            free_slots: slots.collect(),
            known_sessions: FxHashSet::default(),
            live,
            threads: threads.collect::<Result<_>>()?,
            stamp: Stamp { scn: scn + 1, sub_scn: 1 },
            time,
            last_key: 0,
            last_object: 74_000,
            last_block: 7 << 22 | 128,
            filling: FxHashMap::default(),
            rng,
            settings,
        })
    }

    pub fn has(&self, shape: Shape) -> bool {
        self.settings.has(shape)
    }

    pub fn chance(&mut self, percent: u8) -> bool {
        self.rng.u8(..100) < percent
    }

    /// True now and then, if the shape is wanted.
    pub fn sometimes(&mut self, shape: Shape, percent: u8) -> bool {
        self.has(shape) && self.chance(percent)
    }

    pub fn scn(&self) -> u64 {
        self.stamp.scn
    }

    pub fn now(&self) -> Timestamp {
        if self.live { Timestamp::now() } else { self.time }
    }

    pub fn fields(&self) -> Fields {
        Fields::new(self.layout)
    }

    pub fn record(&self, container: Container) -> Record {
        let mut record = Record::new(self.layout, container, self.stamp.scn - 1);
        record.shared_undo = self.has(Shape::SharedUndo);
        record
    }

    /// Hands a record to a thread's log writer and returns its SCN.
    pub fn log(&mut self, thread: usize, record: &Record) -> Result<u64> {
        // Records may share a stamp only where their place in the file puts them in order.
        let may_tie = self.threads.len() == 1 && !self.has(Shape::Reordered);
        match self.rng.u8(..4) {
            0 => self.advance_scn(),
            1 if may_tie => {}
            _ => self.stamp.sub_scn += 1,
        }
        self.time += SignedDuration::from_micros(self.rng.i64(1..400));
        let scn = self.stamp.scn;
        self.threads[thread].add(self.stamp, record);
        if self.threads[thread].is_due() {
            self.flush(thread)?;
        }
        Ok(scn)
    }

    pub fn advance_scn(&mut self) {
        self.stamp = Stamp { scn: self.stamp.scn + 1, sub_scn: 1 };
    }

    fn flush(&mut self, thread: usize) -> Result<()> {
        if self.threads[thread].is_empty() {
            return Ok(());
        }
        self.advance_scn();
        let now = self.now();
        self.threads[thread].flush(self.stamp.scn, now)
    }

    pub fn add_note(&mut self, thread: usize) {
        self.advance_scn();
        let record = self.record(self.container);
        self.threads[thread].add_note(self.stamp, record);
    }

    /// Makes all that has happened readable. With `heartbeat`, idle threads write too.
    pub fn flush_all(&mut self, heartbeat: bool) -> Result<()> {
        // The truth goes first, so that whoever has seen a commit finds its rows there.
        if let Some(truth) = &mut self.truth {
            truth.flush().doing(|| format!("write {CHANGES_FILE}"))?;
        }
        for thread in 0..self.threads.len() {
            if heartbeat {
                self.add_note(thread);
            }
            self.flush(thread)?;
        }
        if heartbeat && self.truth.is_some() { self.write_current_scn() } else { Ok(()) }
    }

    /// Only at a heartbeat is the SCN sure to have moved past the last commit.
    fn write_current_scn(&self) -> Result<()> {
        let path = self.directory.join(CURRENT_SCN_FILE);
        let unfinished = path.with_extension("new");
        let written = fs::write(&unfinished, (self.scn() - 1).to_string());
        written.and_then(|()| fs::rename(unfinished, &path)).doing(|| format!("write {}", path.display()))
    }

    /// Archives every thread's log at one SCN, so that no commit so far has to wait for a thread.
    pub fn switch_logs(&mut self) -> Result<()> {
        self.flush_all(true)?;
        (0..self.threads.len()).try_for_each(|thread| self.switch_log(thread))
    }

    pub fn switch_log(&mut self, thread: usize) -> Result<()> {
        self.flush(thread)?;
        let now = self.now();
        self.threads[thread].switch(self.stamp.scn, now)?;
        (self.summary.logs, self.summary.bytes) =
            self.threads.iter().map(Thread::archived).fold((0, 0), |sum, one| (sum.0 + one.0, sum.1 + one.1));
        Ok(())
    }

    /// Begins an incarnation at its SCN, which may be one that has been used. Every log must have been switched.
    pub fn open_resetlogs(&mut self, incarnation: Incarnation) -> Result<()> {
        let now = self.now();
        self.incarnation = incarnation;
        self.stamp = Stamp { scn: incarnation.scn + 1, sub_scn: 1 };
        self.known_sessions.clear();
        self.threads.iter_mut().try_for_each(|thread| thread.open_resetlogs(incarnation, now))
    }

    pub fn online_logs(&self) -> Vec<PathBuf> {
        self.threads.iter().flat_map(Thread::online_logs).cloned().collect()
    }

    pub fn new_object(&mut self) -> u32 {
        self.last_object += 1;
        self.last_object
    }

    pub fn new_segment(&mut self) -> Segment {
        let object = self.new_object();
        Segment { object, data_object: object }
    }

    /// The first of `count` consecutive blocks.
    pub fn new_blocks(&mut self, count: u32) -> u32 {
        self.last_block += count;
        self.last_block - count + 1
    }

    /// Finds room for `count` row pieces of `size` bytes in all, in consecutive slots of one block.
    pub fn place(&mut self, segment: Segment, count: u16, size: usize) -> Address {
        let current = self.filling.get(&segment.data_object).copied().filter(|(_, used)| used + size <= BLOCK_ROOM);
        let (address, used) = current.unwrap_or_else(|| (Address { block: self.new_blocks(1), slot: 0 }, 0));
        let next = Address { slot: address.slot + count, ..address };
        self.filling.insert(segment.data_object, (next, used + size + 11 * usize::from(count)));
        address
    }

    pub fn make(&mut self, domain: Domain) -> Value {
        let charset = self.settings.charset;
        let now = self.now();
        domain.make(Context { rng: &mut self.rng, charset, now, last_key: &mut self.last_key })
    }

    pub fn make_for(&mut self, column: &Column) -> Value {
        let always = column.domain == Domain::Guard;
        if !always && self.chance(column.null_percent) { Value::NULL } else { self.make(column.domain) }
    }

    pub fn make_row(&mut self, table: &Table) -> Vec<Value> {
        table.columns.iter().map(|column| self.make_for(column)).collect()
    }

    /// Gives a new table its ids.
    pub fn identify(&mut self, mut table: Table) -> Arc<Table> {
        table.segment.object = self.new_object();
        if table.cluster_number.is_none() && table.partitions.is_empty() && !table.index_organized {
            table.segment.data_object = table.segment.object;
        }
        if table.key().is_some() {
            table.indexes.insert(0, self.new_object());
        }
        if table.overflow.is_some() {
            table.overflow = Some(self.new_object());
        }
        for (column, id) in table.columns.iter_mut().zip(1..) {
            column.id = id;
            if column.domain.is_lob() {
                column.lob_object = self.new_object();
                self.new_object();
            }
        }
        Arc::new(table)
    }
}

/// Logs of two runs must never mix, and nobody's files may be overwritten, so the directory has to be new or empty.
fn prepare_directory(directory: &Path, live: bool) -> Result<()> {
    if fs::read_dir(directory).is_ok_and(|mut entries| entries.next().is_some()) {
        let cause = format!("{} is not empty", directory.display());
        return Err(Error::invalid(cause).remedy("Name a new or empty directory, or remove this one first"));
    }
    for name in ["redo"].into_iter().chain(live.then_some("online")) {
        let path = directory.join(name);
        fs::create_dir_all(&path).doing(|| format!("create {}", path.display()))?;
    }
    Ok(())
}
