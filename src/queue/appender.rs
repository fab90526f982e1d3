//! Writing frames, on the builder's thread. It waits for room, and never for a sync of its own.

use std::{
    io,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use super::{
    End, Frame, Pause, Queue,
    disk::DiskFile,
    format::{self, MARK_BYTES, MAX_POSITION_BYTES, MAX_RUN_BYTES},
    syncer::Shared,
};
use crate::{
    error::{Class, Error, Result},
    pipeline::{Chunk, Sink},
    threads,
};

/// A segment is closed at the first transaction's end past this, or past an eighth of `max_queue_bytes`.
const SEGMENT_BYTES: u64 = 32 << 20;
/// Left free on the disk, so that the store can still take the acknowledgements that free the queue.
const DISK_RESERVE_BYTES: u64 = 16 << 20;
/// The free space is measured again after this much.
const SPACE_CHECK_BYTES: u64 = 1 << 20;
/// A smaller payload is copied behind its header, to save a system call.
const COPIED_BYTES: usize = 16 << 10;
const PAUSE_POLL: Duration = Duration::from_millis(20);

/// The segment being written.
pub struct Active {
    pub base: u64,
    pub file: Arc<dyn DiskFile>,
}

pub struct Appender {
    shared: Arc<Shared>,
    queue: Arc<Queue>,
    active: Active,
    /// The end of the last whole transaction written.
    sealed: End,
    offset: u64,
    /// What may be written before the free space is measured again.
    allowance: u64,
    compress: bool,
    header: Vec<u8>,
    scratch: Vec<u8>,
}

impl Appender {
    pub fn new(shared: Arc<Shared>, active: Active, compress: bool) -> Self {
        let queue = Arc::clone(&shared.queue);
        let sealed = shared.queue.end();
        let offset = sealed.offset;
        let header = Vec::new();
        let scratch = Vec::new();
        Self { shared, queue, active, sealed, offset, allowance: 0, compress, header, scratch }
    }

    fn append(&mut self, chunk: &Chunk) -> Result<()> {
        let fits = chunk.run.len() <= MAX_RUN_BYTES && chunk.last_position.as_bytes().len() <= MAX_POSITION_BYTES;
        if !fits || chunk.last_position <= self.sealed.position {
            return Err(Error::internal("the queue was given a chunk that is too large or out of order"));
        }
        self.shared.wait_for_disk()?;
        let mut scratch = std::mem::take(&mut self.scratch);
        let (frame, payload) = Frame::pack(chunk, self.compress, &mut scratch);
        while let Some(pause) = self.try_append(&frame, payload)? {
            // The queue's size counts only what is durable, and must have reached the limit when a pause names that.
            let is_shown = pause == Pause::DiskFull || self.queue.end().offset >= self.sealed.offset;
            *self.queue.pause.lock() = is_shown.then_some(pause);
            if self.shared.stop.load(Relaxed) {
                return Err(Error::stopped());
            }
            threads::sleep(PAUSE_POLL);
            self.shared.check()?;
            self.queue.delete_released();
        }
        self.scratch = scratch;
        self.queue.note_frame(self.offset, chunk.only_rows);
        self.offset += frame.bytes();
        self.allowance = self.allowance.saturating_sub(frame.bytes());
        if frame.sealed {
            self.sealed =
                End { offset: self.offset, position: frame.last_position.clone(), commit_scn: frame.commit_scn };
        }
        self.shared.written(frame.bytes(), frame.sealed.then_some(&self.sealed));
        Ok(())
    }

    /// Writes the frame, or says why that has to wait.
    fn try_append(&mut self, frame: &Frame, payload: &[u8]) -> Result<Option<Pause>> {
        let written = self.obstacle(frame.bytes()).and_then(|pause| match pause {
            None => self.write_frame(frame, payload).map(|()| None),
            pause => Ok(pause),
        });
        match written {
            Err(error) if error.class() == Class::DiskFull => {
                self.allowance = 0;
                self.cut_to(self.offset).map(|()| Some(Pause::DiskFull))
            }
            other => other,
        }
    }

    fn obstacle(&mut self, bytes: u64) -> Result<Option<Pause>> {
        if self.allowance < bytes {
            let free = self.queue.attempt("measure the free space in", "", self.queue.disk.free_bytes())?;
            self.allowance = free.saturating_sub(DISK_RESERVE_BYTES).min(bytes + SPACE_CHECK_BYTES);
        }
        let disk_full = (self.allowance < bytes).then_some(Pause::DiskFull);
        if self.offset > self.sealed.offset {
            return Ok(disk_full);
        }
        let max_bytes = Some(self.queue.max_bytes.load(Relaxed)).filter(|bytes| *bytes > 0).unwrap_or(u64::MAX);
        let retained = self.offset - self.queue.first_base()?;
        let pause = disk_full.or((retained >= max_bytes && retained > MARK_BYTES as u64).then_some(Pause::QueueFull));
        // Only a closed segment can be deleted, so a pause closes the active one.
        let content = self.offset - self.active.base - MARK_BYTES as u64;
        if content > 0 && (pause.is_some() || content >= SEGMENT_BYTES.min(max_bytes / 8)) {
            self.begin_segment()?;
        }
        Ok(pause)
    }

    fn begin_segment(&mut self) -> Result<()> {
        let base = self.offset;
        let name = format::segment_name(self.offset);
        let file = self.queue.attempt("create", &name, self.queue.disk.create(&name))?;
        if let Err(error) = file.write(0, &format::encode_mark(&self.sealed)) {
            // If it stayed, it would be taken for a segment once the active one had grown past its name.
            let removed = self.queue.disk.remove(&name).and_then(|()| self.queue.disk.sync_names());
            let lasting = removed.map_err(io::Error::other);
            return self.queue.attempt("write", &name, lasting.and(Err(error)));
        }
        self.offset += MARK_BYTES as u64;
        self.sealed.offset = self.offset;
        self.active = Active { base, file };
        self.shared.began(&self.active, &self.sealed);
        Ok(())
    }

    fn write_frame(&mut self, frame: &Frame, payload: &[u8]) -> Result<()> {
        let file = &self.active.file;
        let at = self.offset - self.active.base;
        if frame.sealed {
            self.queue.written_scn.fetch_max(frame.commit_scn, Relaxed);
        }
        frame.encode(self.offset, &mut self.header);
        let written = if payload.len() <= COPIED_BYTES {
            self.header.extend_from_slice(payload);
            file.write(at, &self.header)
        } else {
            file.write(at, &self.header).and_then(|()| file.write(at + self.header.len() as u64, payload))
        };
        self.about_active("write", written)
    }

    fn cut_to(&mut self, offset: u64) -> Result<()> {
        self.offset = offset;
        self.about_active("cut", self.active.file.truncate(offset - self.active.base))
    }

    fn about_active(&self, verb: &str, result: io::Result<()>) -> Result<()> {
        result.or_else(|error| self.queue.attempt(verb, &format::segment_name(self.active.base), Err(error)))
    }
}

impl Sink for Appender {
    fn write(&mut self, chunk: &mut Chunk) -> Result<()> {
        let appended = self.append(chunk);
        *self.queue.pause.lock() = None;
        // Whatever followed a chunk that was not written would leave a gap.
        appended.inspect_err(|error| self.shared.refuse_more(error))
    }

    fn discard_unsealed(&mut self) -> Result<()> {
        self.shared.check()?;
        // Synced, so that no crash can bring these frames back between later ones.
        let cut = self.cut_to(self.sealed.offset).and_then(|()| self.shared.sync_now());
        cut.inspect_err(|error| self.shared.refuse_more(error))
    }
}
