//! The reader on storage that fails, and on copies that arrive out of order.

use std::{
    fs,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    sync::Arc,
    thread,
    time::Duration,
};

use clap::Parser;
use parking_lot::Mutex;
use tempfile::TempDir;

use super::{
    Address, FileSystem, Finder, Locations, LogReader, Origin, ReaderSettings,
    copy::{CopyPath, OpenCopy, Place, Reading},
    reader::Patience,
    storage::{LogStorage, Metadata, StoredLog, passing_fault},
};
use crate::{
    error::{Reason, Result},
    oracle::{dictionary::Snapshot, redo::header::FIRST_DATA_BLOCK, source},
    pipeline::{Cut, Reader},
    simulator::{Live, Options},
};

const BLOCK: usize = 512;
const FOREVER: Patience = Patience { block: Duration::MAX, storage: Duration::MAX };

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    Metadata,
    List,
    Open,
    /// The rest leave a log's header readable. This one makes a handle fail for good, as ESTALE does.
    Read,
    /// Reads end early, though the file is longer.
    ShortRead,
    /// Reads give zeros, as an NFS client does for data that it has not fetched.
    Zeros,
}

/// The file system, with a fault on one path that can be switched on and off.
#[derive(Clone, Default)]
struct Faulty {
    fault: Arc<Mutex<Option<(Fault, PathBuf)>>>,
    /// Makes files look this much older.
    age: Duration,
}

impl Faulty {
    fn settled() -> Self {
        Self { age: Duration::from_secs(3600), ..Self::default() }
    }

    fn set(&self, fault: Option<(Fault, &Path)>) {
        *self.fault.lock() = fault.map(|(fault, path)| (fault, path.to_owned()));
    }

    fn has(&self, fault: Fault, path: &Path) -> bool {
        *self.fault.lock() == Some((fault, path.to_owned()))
    }

    fn fail(&self, fault: Fault, path: &Path) -> Result<()> {
        if self.has(fault, path) { Err(passing_fault(format!("{} fails", path.display()))) } else { Ok(()) }
    }
}

impl LogStorage for Faulty {
    fn metadata(&self, path: &Path) -> Result<Metadata> {
        self.fail(Fault::Metadata, path)?;
        let metadata = FileSystem::default().metadata(path)?;
        Ok(Metadata { changed: metadata.changed - self.age, ..metadata })
    }

    fn list(&self, directory: &Path) -> Result<Vec<PathBuf>> {
        self.fail(Fault::List, directory)?;
        FileSystem::default().list(directory)
    }

    fn open(&self, path: &Path) -> Result<Box<dyn StoredLog>> {
        self.fail(Fault::Open, path)?;
        let file = FileSystem::default().open(path)?;
        Ok(Box::new(FaultyLog { storage: self.clone(), path: path.to_owned(), file, is_stale: Mutex::new(false) }))
    }
}

struct FaultyLog {
    storage: Faulty,
    path: PathBuf,
    file: Box<dyn StoredLog>,
    is_stale: Mutex<bool>,
}

impl StoredLog for FaultyLog {
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        // Any read may be short without anything being wrong.
        let room = buffer.len().min(3 * BLOCK + 1);
        let count = self.file.read_at(offset, &mut buffer[..room])?;
        let is_affected =
            |fault| (20 * BLOCK..24 * BLOCK).contains(&(offset as usize)) && self.storage.has(fault, &self.path);
        let mut is_stale = self.is_stale.lock();
        *is_stale |= is_affected(Fault::Read);
        if *is_stale {
            return Err(passing_fault(format!("{} fails", self.path.display())));
        }
        if is_affected(Fault::Zeros) {
            buffer[..count].fill(0);
        }
        Ok(if is_affected(Fault::ShortRead) { 0 } else { count })
    }

    fn length(&self) -> Result<u64> {
        self.file.length()
    }
}

/// A group's sequence, block and bytes.
type ReadGroup = (u32, u32, Vec<u8>);

/// Four logs of one thread, of which the last two are in a dated folder.
struct Archives {
    dir: TempDir,
    root: PathBuf,
    newest_folder: PathBuf,
    logs: Vec<PathBuf>,
    sound: Vec<ReadGroup>,
}

impl Archives {
    fn new() -> Self {
        let dir = tempfile::tempdir().unwrap();
        let options = Options::parse_from("simulate --rows 700 --log-size 64KiB --no-truth".split(' '));
        let live = Live::start_unpaced(&dir.path().join("case"), &options).unwrap();
        while !live.is_finished() {
            thread::sleep(Duration::from_millis(5));
        }
        let written = live.archive_dir();
        live.stop().unwrap();

        let root = dir.path().join("archive");
        let newest_folder = root.join("2026_03_10");
        fs::create_dir_all(&newest_folder).unwrap();
        let keep = |sequence: u32| {
            let mut files = fs::read_dir(&written).unwrap().map(|entry| entry.unwrap());
            let prefix = format!("arch1_{sequence}_");
            let file = files.find(|file| file.file_name().to_string_lossy().starts_with(&prefix)).unwrap();
            let path = if sequence > 2 { &newest_folder } else { &root }.join(file.file_name());
            fs::rename(file.path(), &path).unwrap();
            path
        };
        let logs = (1..=4).map(keep).collect();
        let mut archives = Self { dir, root, newest_folder, logs, sound: Vec::new() };
        archives.sound = archives.run(&Faulty::default(), false, FOREVER).finish().unwrap();
        archives
    }

    fn run(&self, storage: &Faulty, follow: bool, patience: Patience) -> Run {
        self.run_with_online(storage, follow, patience, Vec::new())
    }

    fn run_with_online(&self, storage: &Faulty, follow: bool, patience: Patience, online: Vec<PathBuf>) -> Run {
        let dictionary = fs::read(self.dir.path().join("case/dictionary.json")).unwrap();
        let facts = Snapshot::parse(&dictionary, "").unwrap().facts;
        let storage = Arc::new(storage.clone());
        let locations = Locations { archives: vec![self.root.clone()], online, checksums: true, storage };
        let settings = ReaderSettings {
            origin: Origin::Earliest,
            threads: None,
            start_scn: 0,
            delivered_scn: 0,
            merged: Vec::new(),
            merged_incarnation: 0,
            follow,
            on_identity: Box::new(|_| Ok(())),
        };
        let finder = Finder::new(locations, source::identity(&facts));
        Run { reader: LogReader::with_patience(finder, settings, patience), groups: Vec::new() }
    }
}

struct Run {
    reader: LogReader,
    groups: Vec<ReadGroup>,
}

impl Run {
    /// Reads until the reader waits or ends. Returns what it waits for, unless it has caught up.
    fn next_wait(&mut self) -> Result<Option<String>> {
        while let Cut::Batch(batch) = self.reader.cut()? {
            let groups = batch.groups.iter();
            self.groups.extend(groups.map(|it| (it.log.header.sequence, it.block, batch.bytes(it).to_vec())));
            if batch.waiting_for.is_some() {
                return Ok(batch.waiting_for.clone().filter(|_| !batch.caught_up));
            }
        }
        Ok(None)
    }

    #[track_caller]
    fn assert_stalls(&mut self, words: &str) {
        let stall = self.next_wait().unwrap().expect("a stall was shown as having caught up");
        assert!(stall.contains(words), "{stall}");
    }

    /// Reads until it has caught up.
    fn finish(&mut self) -> Result<Vec<ReadGroup>> {
        while self.next_wait()?.is_some() {}
        Ok(self.groups.clone())
    }
}

#[test]
fn a_fault_of_the_storage_is_named_while_it_lasts_and_loses_nothing() {
    let archives = &Archives::new();
    let mut cases = Vec::new();
    for folder in [&archives.root, &archives.newest_folder] {
        cases.extend([Fault::Metadata, Fault::List].map(|fault| (fault, folder)));
    }
    for log in [&archives.logs[0], &archives.logs[3]] {
        cases.extend([Fault::Metadata, Fault::Open, Fault::Read, Fault::ShortRead, Fault::Zeros].map(|it| (it, log)));
    }
    thread::scope(|scope| {
        for (fault, path) in cases {
            // A run over given files takes zeros for damage.
            for follow in [true, false].into_iter().filter(|follow| *follow || fault != Fault::Zeros) {
                scope.spawn(move || {
                    let storage = Faulty::settled();
                    storage.set(Some((fault, path)));
                    let mut run = archives.run(&storage, follow, FOREVER);
                    run.assert_stalls(path.to_str().unwrap());
                    run.assert_stalls(path.to_str().unwrap());
                    storage.set(None);
                    assert!(run.finish().unwrap() == archives.sound, "{fault:?} on {path:?}");
                });
            }
        }
    });
}

#[test]
fn a_run_over_given_files_gives_up_on_a_fault_that_lasts() {
    let archives = Archives::new();
    for (fault, path) in [(Fault::List, &archives.newest_folder), (Fault::ShortRead, &archives.logs[3])] {
        let storage = Faulty::settled();
        storage.set(Some((fault, path)));
        let patience = Patience { storage: Duration::from_millis(50), ..FOREVER };
        let error = archives.run(&storage, false, patience).finish().unwrap_err();
        assert!(error.reason() == Reason::IoError && error.cause().contains(path.to_str().unwrap()), "{error}");
    }
}

#[test]
fn a_copy_that_is_written_in_any_order_is_read_whole() {
    let copy = |seed: u64| {
        let archives = Archives::new();
        let mut rng = fastrand::Rng::with_seed(seed);
        let log = &archives.logs[3];
        let bytes = fs::read(log).unwrap();
        let file = fs::File::create(log).unwrap();
        file.set_len(bytes.len() as u64).unwrap();
        // The writes do not end where blocks do.
        let size = bytes.len() / 6 + rng.usize(1..BLOCK);
        let mut pieces: Vec<_> = bytes.chunks(size).zip((0..).step_by(size)).collect();
        rng.shuffle(&mut pieces);

        let storage = if seed.is_multiple_of(2) { Faulty::settled() } else { Faulty::default() };
        let mut run = archives.run(&storage, true, FOREVER);
        for (piece, offset) in pieces {
            run.assert_stalls(log.to_str().unwrap());
            assert!(archives.sound.starts_with(&run.groups), "seed {seed}");
            file.write_all_at(piece, offset).unwrap();
        }
        assert!(run.finish().unwrap() == archives.sound, "seed {seed}");
    };
    thread::scope(|scope| (0..8).for_each(|seed| drop(scope.spawn(move || copy(seed)))));
}

#[test]
fn reads_of_any_size_stop_before_a_block_that_is_half_written() {
    let archives = Archives::new();
    let path = archives.logs[1].clone();
    let bytes = fs::read(&path).unwrap();
    let sound: Vec<_> = archives.sound.iter().filter(|(sequence, ..)| *sequence == 2).cloned().collect();
    let locations =
        Locations { archives: Vec::new(), online: Vec::new(), checksums: true, storage: Arc::new(Faulty::settled()) };
    let read = |wanted: usize| {
        let source = CopyPath { path: path.clone(), is_online: false };
        let mut copy = OpenCopy::open(&locations, &source).unwrap().unwrap();
        let mut place = Place { next: Address { thread: 1, sequence: 2, block: FIRST_DATA_BLOCK }, bound: 0 };
        let mut found = Vec::new();
        loop {
            let mut buffer = Vec::new();
            let mut groups = Vec::new();
            let reading = copy.read(&mut place, wanted, &mut buffer, &mut groups).unwrap();
            found.extend(groups.into_iter().map(|group| (2, group.block, buffer[group.bytes].to_vec())));
            if !matches!(reading, Reading::Progress) {
                return (found, reading);
            }
        }
    };
    let sizes = [8, 13, 33, 64, 90].map(|blocks| blocks * BLOCK);
    for wanted in sizes {
        assert!(matches!(read(wanted), (found, Reading::Ended { .. }) if found == sound), "{wanted}");
    }
    for block in FIRST_DATA_BLOCK as usize..bytes.len() / BLOCK - 2 {
        let mut torn = bytes.clone();
        torn[block * BLOCK + BLOCK / 8..(block + 2) * BLOCK].fill(0);
        fs::write(&path, torn).unwrap();
        let before = sound.iter().filter(|(_, first, bytes)| *first as usize + bytes.len() / BLOCK <= block).count();
        for wanted in sizes {
            assert!(matches!(read(wanted), (found, Reading::Hole(_)) if found == sound[..before]), "{block}, {wanted}");
        }
    }
}

#[test]
fn a_hole_that_stays_is_damage_unless_another_copy_has_the_block() {
    let archives = Archives::new();
    let log = &archives.logs[1];
    let sound = fs::read(log).unwrap();
    let with_hole = |block: usize| {
        let mut bytes = sound.clone();
        bytes[block * BLOCK..][..BLOCK].fill(0);
        bytes
    };
    let patience = Patience { block: Duration::from_millis(300), ..FOREVER };
    fs::write(log, with_hole(40)).unwrap();
    let error = archives.run(&Faulty::settled(), true, patience).finish().unwrap_err();
    assert!(error.reason() == Reason::CorruptLog && error.cause().contains("block 40, is corrupt"), "{error}");

    fs::write(archives.root.join("second copy"), with_hole(80)).unwrap();
    assert!(archives.run(&Faulty::settled(), true, FOREVER).finish().unwrap() == archives.sound);
}

#[test]
fn an_online_log_that_stays_torn_or_misses_its_switch_is_a_stall() {
    let archives = Archives::new();
    let whole = [2, 3].map(|index| fs::read(&archives.logs[index]).unwrap());
    fs::remove_dir_all(&archives.newest_folder).unwrap();
    let mut bytes = whole[0][..41 * BLOCK].to_vec();
    // An open log has 0xFF for its next available block and next SCN. Its checksum is kept right.
    for at in (BLOCK + 156..BLOCK + 160).chain(BLOCK + 192..BLOCK + 200) {
        let before = std::mem::replace(&mut bytes[at], 0xFF);
        bytes[BLOCK + 14 + at % 2] ^= before ^ 0xFF;
    }
    let online = archives.dir.path().join("redo01.log");
    fs::write(&online, &bytes).unwrap();
    let patience = Patience { block: Duration::ZERO, ..FOREVER };
    let mut run = archives.run_with_online(&Faulty::settled(), true, patience, vec![online.clone()]);
    assert_eq!(run.next_wait().unwrap(), None);

    bytes[40 * BLOCK + 100] ^= 1;
    fs::write(&online, &bytes).unwrap();
    run.assert_stalls("block 40, is incomplete or corrupt");

    fs::write(&online, &bytes[..40 * BLOCK]).unwrap();
    fs::write(archives.root.join("4.arc"), &whole[1]).unwrap();
    while !run.next_wait().unwrap().is_some_and(|stall| stall.contains("sequence 3 has ended")) {}

    fs::write(archives.root.join("3.arc"), &whole[0]).unwrap();
    assert!(run.finish().unwrap() == archives.sound);
}

#[test]
fn a_volume_that_goes_away_is_a_stall_until_it_is_back() {
    let archives = Archives::new();
    let mut run = archives.run(&Faulty::default(), true, FOREVER);
    run.finish().unwrap();
    let aside = archives.dir.path().join("aside");
    let mut wait_for = |words: &str| while !run.next_wait().unwrap().is_some_and(|stall| stall.contains(words)) {};

    fs::rename(&archives.root, &aside).unwrap();
    wait_for("No such file");
    fs::create_dir(&archives.root).unwrap();
    wait_for("volume is mounted");
    fs::rename(&aside, &archives.root).unwrap();
    assert!(run.finish().unwrap() == archives.sound);
}
