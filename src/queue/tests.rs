use std::{fs, path::PathBuf, thread, time::Duration};

use super::{
    faulty::{Faults, FaultyDisk},
    format::MARK_BYTES,
    *,
};
use crate::{error::Reason, pipeline::Chunk};

#[track_caller]
pub fn wait_until(mut holds: impl FnMut() -> bool) {
    for _ in 0..60_000 {
        if holds() {
            return;
        }
        thread::sleep(Duration::from_millis(2));
    }
    panic!("gave up waiting");
}

fn position(number: u64) -> Position {
    Position::parse(format!("{number:06}")).unwrap()
}

fn chunk(number: u64, bytes: usize, sealed: bool) -> Chunk {
    Chunk {
        run: vec![number as u8; bytes],
        last_position: position(number),
        commit_scn: number,
        sealed,
        only_rows: true,
    }
}

fn start(queue: &Arc<Queue>) -> (Box<dyn Sink>, Syncer) {
    queue.start_writing(0, Arc::default()).unwrap()
}

/// The numbers of the frames from `from` on, and how reading ended.
fn read(queue: &Arc<Queue>, from: u64) -> (Vec<u64>, Result<()>) {
    let mut numbers = Vec::new();
    let ended = Cursor::seek(queue, &position(from), 0).and_then(|mut cursor| {
        while let Some(frame) = cursor.peek(queue.end().offset)? {
            let mut run = Vec::new();
            cursor.read(&frame, &mut run)?;
            assert!(run == vec![frame.commit_scn as u8; frame.run_bytes]);
            numbers.push(frame.commit_scn);
        }
        Ok(())
    });
    (numbers, ended)
}

/// Frames 1 to 6, two to a segment.
fn three_segments() -> (tempfile::TempDir, Vec<PathBuf>) {
    let dir = tempfile::tempdir().unwrap();
    let queue = Queue::open(dir.path()).unwrap();
    queue.set_max_bytes(8 * 1000);
    let (mut sink, syncer) = start(&queue);
    (1..=6).for_each(|number| sink.write(&mut chunk(number, 600, true)).unwrap());
    syncer.finish().unwrap();
    let paths: Vec<_> = queue.bases.lock().iter().map(|base| dir.path().join(format::segment_name(*base))).collect();
    assert_eq!(paths.len(), 3);
    (dir, paths)
}

#[test]
fn plain_and_compressed_frames_are_found_from_any_position() {
    let disk = Arc::new(FaultyDisk::new(1));
    for (numbers, compress) in [(1..=40, false), (41..=80, true)] {
        let queue = Queue::on_disk(disk.clone()).unwrap();
        queue.set_max_bytes(2 << 20);
        let before = queue.bytes();
        let (mut sink, syncer) = queue.start_writing_as(0, Arc::default(), compress).unwrap();
        for number in numbers {
            let bytes = [1, 16_350, 70_000, 300][number as usize % 4];
            sink.write(&mut chunk(number * 2, bytes, number % 5 != 1)).unwrap();
        }
        syncer.finish().unwrap();
        assert_eq!(queue.bytes() - before < 100_000, compress);
    }
    let queue = Queue::on_disk(disk).unwrap();
    assert!(queue.bases.lock().len() > 2);
    for from in 0..165 {
        let later: Vec<u64> = (from + 1..=160).filter(|number| number % 2 == 0).collect();
        let (mut numbers, ended) = read(&queue, from);
        numbers.retain(|number| *number != from);
        assert_eq!((numbers, ended.is_ok()), (later, true), "from {from}");
    }
}

#[test]
fn an_unfinished_transaction_is_never_visible_and_is_cut() {
    let dir = tempfile::tempdir().unwrap();
    let queue = Queue::open(dir.path()).unwrap();
    let (mut sink, syncer) = start(&queue);
    sink.write(&mut chunk(1, 10, true)).unwrap();
    sink.write(&mut chunk(5, 5000, false)).unwrap();
    sink.discard_unsealed().unwrap();
    sink.write(&mut chunk(2, 10, true)).unwrap();
    sink.write(&mut chunk(3, 5000, false)).unwrap();
    syncer.finish().unwrap();
    assert_eq!(read(&queue, 0).0, [1, 2]);

    let queue = Queue::open(dir.path()).unwrap();
    let (mut sink, syncer) = start(&queue);
    assert_eq!(dir.path().join(format::segment_name(0)).metadata().unwrap().len(), queue.end().offset);
    sink.write(&mut chunk(4, 10, true)).unwrap();
    syncer.finish().unwrap();
    assert_eq!(read(&queue, 0).0, [1, 2, 4]);
}

#[test]
fn any_flipped_byte_is_reported_and_nothing_is_cut() {
    let (dir, paths) = three_segments();
    for (index, path) in paths.iter().enumerate() {
        let whole = fs::read(path).unwrap();
        for at in [0, 9, 100, whole.len() - 1].into_iter().chain((MARK_BYTES..MARK_BYTES + 36).step_by(3)) {
            let mut damaged = whole.clone();
            damaged[at] ^= 0x10;
            fs::write(path, &damaged).unwrap();
            let queue = Queue::open(dir.path()).unwrap();
            let (numbers, ended) = read(&queue, 0);
            let whole_frames = 2 * index as u64 + u64::from(at == whole.len() - 1);
            assert_eq!(numbers, Vec::from_iter(1..=whole_frames), "byte {at} of segment {index}");
            assert!(ended.unwrap_err().cause().contains(path.to_str().unwrap()));
            assert_eq!(queue.start_writing(0, Arc::default()).err().unwrap().reason(), Reason::QueueDamaged);
            assert!(fs::read(path).unwrap() == damaged);

            fs::write(path, &whole).unwrap();
            start(&queue).1.finish().unwrap();
            assert_eq!(read(&queue, 0).0.len(), 6);
        }
    }
}

#[test]
fn a_lost_or_shortened_file_stops_the_writer() {
    for victim in 0..6 {
        let (dir, paths) = three_segments();
        match victim {
            0..3 => fs::remove_file(&paths[victim]).unwrap(),
            3 => fs::File::options().write(true).open(&paths[2]).unwrap().set_len(MARK_BYTES as u64 + 632).unwrap(),
            4 => fs::remove_file(dir.path().join(end_file::NAME)).unwrap(),
            _ => fs::remove_dir_all(dir.path()).unwrap(),
        }
        let queue = Queue::open(dir.path()).unwrap();
        let refused = queue.start_writing(1000, Arc::default()).err().unwrap();
        assert_eq!(refused.reason(), Reason::QueueDamaged, "case {victim}");
    }
}

#[test]
fn either_mark_of_the_end_file_can_be_lost() {
    for at in [20, 4096 + 20] {
        let (dir, _) = three_segments();
        let mut marks = fs::read(dir.path().join(end_file::NAME)).unwrap();
        marks[at] ^= 1;
        fs::write(dir.path().join(end_file::NAME), marks).unwrap();
        let queue = Queue::open(dir.path()).unwrap();
        start(&queue).1.finish().unwrap();
        assert_eq!(read(&queue, 0).0, [1, 2, 3, 4, 5, 6]);
    }
}

#[test]
fn a_full_queue_pauses_between_transactions_until_it_is_released() {
    let queue = Queue::on_disk(Arc::new(FaultyDisk::new(1))).unwrap();
    queue.set_max_bytes(1);
    let stop = Arc::new(AtomicBool::new(false));
    let (mut sink, syncer) = queue.start_writing(0, Arc::clone(&stop)).unwrap();
    let writer = thread::spawn(move || (1..).find_map(|n| sink.write(&mut chunk(n, 100, n % 3 == 0)).err()));
    for last in [3, 6, 9] {
        queue.release(queue.end().offset * u64::from(last > 3));
        wait_until(|| queue.end().commit_scn == last && queue.pause() == Some(Pause::QueueFull));
    }
    stop.store(true, Relaxed);
    assert_eq!(writer.join().unwrap().unwrap().reason(), Reason::Stopped);
    assert!(syncer.when_durable(|_| panic!("a checkpoint would cover the chunk that was dropped")).is_err());
    syncer.finish().unwrap();
    assert_eq!(read(&queue, 6).0, [7, 8, 9]);
    assert_eq!(read(&queue, 5).1.unwrap_err().class(), Class::OutOfRange);
}

#[test]
fn a_queue_that_pauses_at_its_limit_shows_that_size() {
    for _ in 0..20 {
        let dir = tempfile::tempdir().unwrap();
        let queue = Queue::open(dir.path()).unwrap();
        queue.set_max_bytes(8000);
        let stop = Arc::new(AtomicBool::new(false));
        let (mut sink, _syncer) = queue.start_writing(0, Arc::clone(&stop)).unwrap();
        let writer = thread::spawn(move || (1..).find_map(|n| sink.write(&mut chunk(n, 600, true)).err()));
        // Without a sleep, in which the sync would end.
        while queue.pause().is_none() && !writer.is_finished() {
            thread::yield_now();
        }
        let bytes = queue.bytes();
        stop.store(true, Relaxed);
        assert_eq!(writer.join().unwrap().unwrap().reason(), Reason::Stopped);
        assert!(bytes >= 8000, "{bytes}");
    }
}

#[test]
fn a_full_disk_pauses_until_there_is_room() {
    let disk = FaultyDisk::new(1);
    let queue = Queue::on_disk(Arc::new(disk.clone())).unwrap();
    let (mut sink, syncer) = start(&queue);
    sink.write(&mut chunk(1, 100, true)).unwrap();
    disk.set_faults(Faults { full: 1000, ..Faults::default() });
    let writer = thread::spawn(move || sink.write(&mut chunk(2, 100, true)));
    wait_until(|| queue.pause() == Some(Pause::DiskFull));
    disk.set_faults(Faults::default());
    writer.join().unwrap().unwrap();
    syncer.finish().unwrap();
    assert_eq!((read(&queue, 0).0, queue.pause()), (vec![1, 2], None));
}

#[test]
fn what_a_failed_sync_covered_is_never_shown_or_checkpointed() {
    let disk = FaultyDisk::new(1);
    let queue = Queue::on_disk(Arc::new(disk.clone())).unwrap();
    let (mut sink, syncer) = start(&queue);
    disk.set_faults(Faults { bad_sync: 1000, ..Faults::default() });
    sink.write(&mut chunk(1, 100, true)).unwrap();
    let _ = syncer.when_durable(|_| Err(Error::internal("the job ran")));
    wait_until(|| syncer.scanned(1).is_err());
    disk.set_faults(Faults::default());
    assert!(sink.write(&mut chunk(2, 100, true)).is_err());
    assert_eq!(syncer.finish().unwrap_err().reason(), Reason::SyncFailed);
    let _writing = start(&queue);
    assert_eq!((queue.end().commit_scn, queue.watch().borrow().scanned_scn), (0, 0));
}

#[test]
fn recovery_finds_no_commit_above_the_highest_possible_scn() {
    let mut surprises = 0;
    for seed in 0..60 {
        let disk = FaultyDisk::new(seed);
        let queue = Queue::on_disk(Arc::new(disk.clone())).unwrap();
        let (mut sink, syncer) = start(&queue);
        disk.set_faults(Faults { bad_sync: 500, ..Faults::default() });
        sink.write(&mut chunk(1, 100, true)).unwrap();
        let _ = syncer.finish();
        let (shown, possible) = (queue.end().commit_scn, queue.highest_possible_scn());
        disk.set_faults(Faults::default());
        let recovered = Queue::on_disk(Arc::new(disk)).unwrap().end().commit_scn;
        assert!(recovered <= possible, "seed {seed}");
        surprises += u32::from(recovered > shown);
    }
    assert!(surprises > 0);
}

#[test]
fn the_highest_possible_scn_covers_what_heartbeats_say() {
    let queue = Queue::on_disk(Arc::new(FaultyDisk::new(0))).unwrap();
    let (mut sink, syncer) = start(&queue);
    sink.write(&mut chunk(7, 100, true)).unwrap();
    syncer.scanned(50).unwrap();
    syncer.finish().unwrap();
    assert_eq!((queue.end().commit_scn, queue.watch().borrow().scanned_scn), (7, 50));
    assert_eq!(queue.highest_possible_scn(), 50);
}

/// The expected bytes were computed from the layouts that `format` describes, without this code.
#[test]
fn format_1_does_not_change() {
    let dir = tempfile::tempdir().unwrap();
    let (mut sink, syncer) = Queue::open(dir.path()).unwrap().start_writing_as(0, Arc::default(), false).unwrap();
    sink.write(&mut chunk(7, 3, true)).unwrap();
    syncer.finish().unwrap();
    let segment = fs::read(dir.path().join("00000000000000000000.lcr")).unwrap();
    assert_eq!(
        hex::encode(&segment[284..]),
        "70c51e00da9e8589f3cc2b2b030000000300000007000000000000000106303030303037070707"
    );
    let end = fs::read(dir.path().join("end")).unwrap();
    assert!([284, 4096 + 284].iter().any(|at| hex::encode(&end[*at..at + 4]) == "0f57fa01"));
}
