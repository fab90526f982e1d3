//! A queue's files, with their checksums repaired: recovered, searched, read and appended to.
//!
//! The first two parts are the marks of the end file, and each other part is a segment.

use std::{collections::BTreeMap, io, path::PathBuf, sync::Arc};

use parking_lot::Mutex;
use prost::Message;

use super::{Mutator, Parts, Target, tolerate};
use crate::{
    error::Result,
    lcr::{self, Position, json},
    pipeline::Chunk,
    proto::{Lcr, NoticeKind, SubscribeResponse},
    queue::{Cursor, Disk, DiskFile, Queue},
};

pub const QUEUE: Target = Target { name: "queue", decode, seeds, mutate };

const MARK_BYTES: usize = 288;
const FRAME_HEADER_BYTES: usize = 26;
const SECOND_MARK_AT: usize = 4096;

fn decode(parts: &[&[u8]]) -> Result<usize> {
    let [first, second, segments @ ..] = parts else { return Ok(0) };
    let disk = Arc::new(Memory::default());
    let end = disk.create("end").unwrap();
    end.write(0, &with_checksums(first)).unwrap();
    end.write(SECOND_MARK_AT as u64, &with_checksums(second)).unwrap();
    for segment in segments {
        let name = format!("{:020}.lcr", number(segment, 12, 8));
        disk.create(&name).unwrap().write(0, &with_checksums(segment)).unwrap();
    }

    let queue = Queue::on_disk(disk)?;
    tolerate(Position::parse("C").map_or(Ok(0), |middle| read(&queue, &middle)));
    let frames = tolerate(queue.start().and_then(|start| read(&queue, &start.position)));
    queue.bytes_from(queue.bytes());
    let (mut sink, syncer) = queue.start_writing(0, Arc::default())?;
    let last_position = Position::parse("z").unwrap();
    // A capture, too, writes only what comes after the queue's end.
    if last_position > queue.end().position {
        sink.write(&mut Chunk { run: run_of("z"), last_position, commit_scn: 99, sealed: true, only_rows: false })?;
    }
    drop(sink);
    syncer.finish()?;
    Ok(frames.unwrap_or(0))
}

fn read(queue: &Arc<Queue>, from: &Position) -> Result<usize> {
    let mut cursor = Cursor::seek(queue, from, 0)?;
    let mut frames = 0;
    while let Some(frame) = cursor.peek(queue.end().offset)? {
        let mut run = Vec::new();
        cursor.read(&frame, &mut run)?;
        frames += usize::from(json::write_lines(&run, &mut Vec::new()).is_ok());
    }
    Ok(frames)
}

fn number(bytes: &[u8], at: usize, width: usize) -> u64 {
    bytes.iter().skip(at).take(width).rev().fold(0, |number, byte| number << 8 | u64::from(*byte))
}

/// Repairs a mark, and the frames after it as far as their lengths lead.
fn with_checksums(file: &[u8]) -> Vec<u8> {
    let mut file = file.to_vec();
    let Some(content) = file.get(..MARK_BYTES).map(|mark| crc32fast::hash(&mark[..MARK_BYTES - 4])) else {
        return file;
    };
    file[MARK_BYTES - 4..MARK_BYTES].copy_from_slice(&content.to_le_bytes());
    let base = number(&file, 12, 8);
    let mut at = MARK_BYTES;
    while let Some(position_bytes) = file.get(at + FRAME_HEADER_BYTES - 1) {
        let payload = file.len().min(at + FRAME_HEADER_BYTES + usize::from(*position_bytes));
        let end = file.len().min(payload + number(&file, at + 8, 4) as usize);
        let checksum = crc32fast::hash(&file[payload..end]);
        file[at + 4..at + 8].copy_from_slice(&checksum.to_le_bytes());
        let checksum = crc32fast::hash(&[&base.wrapping_add(at as u64).to_le_bytes(), &file[at + 4..payload]].concat());
        file[at..at + 4].copy_from_slice(&checksum.to_le_bytes());
        at = end;
    }
    file
}

fn mutate(parts: &mut Parts, mutator: &mut Mutator<'_>) {
    if mutator.one_in(12) {
        return mutator.rearrange(parts);
    }
    let part = mutator.pick(parts);
    // A mark is mostly padding.
    let fields = part.len().min(32);
    let frames = part.len().min(MARK_BYTES);
    match mutator.rng.u8(..8) {
        0 => mutator.edit(part),
        1 => part.truncate(mutator.rng.usize(..=part.len())),
        2..7 if frames < part.len() => mutator.overwrite(&mut part[frames..]),
        _ => mutator.overwrite(&mut part[..fields]),
    }
}

fn run_of(position: &str) -> Vec<u8> {
    let kind = Some(lcr::notice(NoticeKind::ChangesSkipped, "APP", "T", "again ".repeat(8)));
    SubscribeResponse { lcrs: vec![Lcr { position: position.into(), kind, ..Lcr::default() }], heartbeat: None }
        .encode_to_vec()
}

fn mark(offset: usize, position: &str) -> Vec<u8> {
    let fields: [&[u8]; 5] =
        [b"TAILRACE\x01\0\0\0", &(offset as u64).to_le_bytes(), &[0; 8], &[position.len() as u8], position.as_bytes()];
    let mut mark = fields.concat();
    mark.resize(MARK_BYTES, 0);
    mark
}

fn frame(position: &str, sealed: bool, compressed: bool) -> Vec<u8> {
    let run = run_of(position);
    let payload = if compressed { lz4_flex::block::compress(&run) } else { run.clone() };
    let [stored, whole] = [&payload, &run].map(|bytes| (bytes.len() as u32).to_le_bytes());
    let flags = [u8::from(sealed) | u8::from(compressed) << 1, position.len() as u8];
    [&[0; 8][..], &stored, &whole, &7_u64.to_le_bytes(), &flags, position.as_bytes(), &payload].concat()
}

fn seeds() -> Vec<Parts> {
    let first = [mark(0, ""), frame("A", false, false), frame("B", true, true)].concat();
    let second = [mark(first.len(), "B"), frame("C", true, false), frame("D", true, true)].concat();
    let middle = mark(first.len(), "B");
    let end = mark(first.len() + second.len(), "D");
    // Whole; with an unfinished end to cut; with a torn mark; with its first segment deleted.
    let ends = [[middle.clone(), end.clone()], [middle.clone(), middle.clone()], [middle.clone(), Vec::new()]];
    let whole = ends.map(|[a, b]| vec![a, b, first.clone(), second.clone()]);
    whole.into_iter().chain([vec![end, middle, second]]).collect()
}

#[derive(Default)]
struct Memory(Mutex<BTreeMap<String, Arc<File>>>);

#[derive(Default)]
struct File(Mutex<Vec<u8>>);

impl Disk for Memory {
    fn path(&self, name: &str) -> PathBuf {
        name.into()
    }

    fn names(&self) -> io::Result<Vec<String>> {
        Ok(self.0.lock().keys().cloned().collect())
    }

    fn create(&self, name: &str) -> io::Result<Arc<dyn DiskFile>> {
        self.0.lock().insert(name.to_owned(), Arc::default());
        self.open(name)
    }

    fn open(&self, name: &str) -> io::Result<Arc<dyn DiskFile>> {
        Ok(self.0.lock().get(name).cloned().ok_or(io::ErrorKind::NotFound)?)
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.0.lock().remove(name).map(drop).ok_or(io::ErrorKind::NotFound.into())
    }

    fn sync_names(&self) -> io::Result<()> {
        Ok(())
    }

    fn free_bytes(&self) -> io::Result<u64> {
        Ok(1 << 40)
    }
}

impl DiskFile for File {
    fn length(&self) -> io::Result<u64> {
        Ok(self.0.lock().len() as u64)
    }

    fn read(&self, offset: u64, bytes: &mut [u8]) -> io::Result<()> {
        io::Read::read_exact(&mut self.0.lock().get(offset as usize..).unwrap_or_default(), bytes)
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let mut file = self.0.lock();
        let end = offset as usize + bytes.len();
        if file.len() < end {
            file.resize(end, 0);
        }
        file[offset as usize..end].copy_from_slice(bytes);
        Ok(())
    }

    fn truncate(&self, length: u64) -> io::Result<()> {
        self.0.lock().resize(length as usize, 0);
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        Ok(())
    }
}
