//! Reading frames in order, from any position.

use std::{io, sync::Arc};

use super::{
    End, Frame, Queue,
    disk::DiskFile,
    end_file,
    format::{self, MARK_BYTES, MAX_HEADER_BYTES},
};
use crate::{
    error::{Class, Error, Reason, Result},
    lcr::{Position, Scn},
};

/// Read with a header, so that small frames do not cost a system call each.
const READ_AHEAD_BYTES: u64 = 16 << 10;

/// A reader's place in the queue. It holds back no deletion.
pub struct Cursor {
    queue: Arc<Queue>,
    offset: u64,
    passed_scn: Scn,
    segment: Option<Segment>,
}

impl Cursor {
    /// Stands before the frame that holds the first LCR at or after `position`, or before the segment that follows
    /// `position`, or at the end. `hint` is the offset of a frame that is not past that place, or 0.
    pub fn seek(queue: &Arc<Queue>, position: &Position, hint: u64) -> Result<Self> {
        let _no_deletion = queue.released.lock();
        queue.first_base()?;
        let end = queue.end();
        let mut cursor =
            Self { queue: Arc::clone(queue), offset: end.offset, passed_scn: end.commit_scn, segment: None };
        if *position >= end.position {
            return Ok(cursor);
        }
        let start = find_segment(queue, position, end.offset)?;
        cursor.offset = start.offset.max(hint);
        cursor.passed_scn = start.commit_scn;
        while let Some(frame) = cursor.peek(end.offset)?.filter(|frame| frame.last_position < *position) {
            cursor.skip(&frame);
        }
        Ok(cursor)
    }

    /// Stands at an offset that an earlier cursor had, or at the queue's start if that is later.
    pub fn at(queue: &Arc<Queue>, offset: u64) -> Result<Self> {
        Ok(Self { queue: Arc::clone(queue), offset: offset.max(queue.first_base()?), passed_scn: 0, segment: None })
    }

    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// The commit SCN of a whole transaction before the cursor: the last, unless a hint led past it.
    pub fn passed_scn(&self) -> Scn {
        self.passed_scn
    }

    /// The header of the next frame below `end`, which is an end that the queue has shown.
    pub fn peek(&mut self, end: u64) -> Result<Option<Frame>> {
        while self.offset < end {
            let (base, limit) = {
                let bases = self.queue.bases.lock();
                let next = bases.partition_point(|base| *base <= self.offset);
                let base = next.checked_sub(1).and_then(|index| bases.get(index)).ok_or_else(not_retained)?;
                (*base, bases.get(next).map_or(end, |next| end.min(*next)))
            };
            if self.offset == base {
                self.offset += MARK_BYTES as u64;
                continue;
            }
            let segment = match self.segment.take().filter(|segment| segment.start.offset == base) {
                Some(segment) => segment,
                None => Segment::open(&self.queue, base).map_err(|error| report(&self.queue, base, error))?,
            };
            let frame = self.segment.insert(segment).frame(&self.queue, self.offset, limit);
            return frame.map(Some).map_err(|error| report(&self.queue, base, error));
        }
        Ok(None)
    }

    /// Passes the frame that [`Self::peek`] gave.
    pub fn skip(&mut self, frame: &Frame) {
        self.offset += frame.bytes();
        if frame.sealed {
            self.passed_scn = frame.commit_scn;
        }
    }

    /// Appends the run of the frame that [`Self::peek`] gave, and passes it. A failure appends nothing.
    pub fn read(&mut self, frame: &Frame, out: &mut Vec<u8>) -> Result<()> {
        self.read_ahead(frame, out)?;
        self.skip(frame);
        Ok(())
    }

    /// As [`Self::read`], without passing the frame.
    pub fn read_ahead(&self, frame: &Frame, out: &mut Vec<u8>) -> Result<()> {
        let segment = self.segment.as_ref().ok_or_else(|| Error::internal("a frame was read before its header"))?;
        let length = out.len();
        segment.append_run(&self.queue, self.offset, frame, out).map_err(|error| {
            out.truncate(length);
            report(&self.queue, segment.start.offset, error)
        })
    }

    /// Closes the file, which the next [`Self::peek`] opens again. A reader that stalls then pins no deleted segment.
    pub fn rest(&mut self) {
        self.segment = None;
    }
}

/// The start of the last segment that starts at or before `position`, by binary search on the segments' marks.
fn find_segment(queue: &Queue, position: &Position, end: u64) -> Result<End> {
    // Nothing is deleted during a seek, so places in the list keep their meaning.
    let mut low = 0;
    let mut high = queue.bases.lock().partition_point(|base| *base < end);
    let mut found = None;
    while low < high {
        let middle = low.midpoint(high);
        let base = queue.bases.lock()[middle];
        match Segment::open(queue, base) {
            Ok(segment) if segment.start.position <= *position => (low, found) = (middle + 1, Some(segment.start)),
            // What precedes a damaged segment can still be read.
            Err(error) if middle == 0 || error.class() != Class::DataLoss => return Err(report(queue, base, error)),
            _ => high = middle,
        }
    }
    found.ok_or_else(not_retained)
}

/// Tells the writer of damage. A segment that was deleted under its reader is none.
fn report(queue: &Queue, base: u64, error: Error) -> Error {
    if queue.bases.lock().front().is_some_and(|first| base < *first) {
        return not_retained();
    }
    if error.class() == Class::DataLoss {
        *queue.damage.lock() = Some((base, error.clone()));
    }
    error
}

fn not_retained() -> Error {
    let cause = "LCRs after that position have been deleted, since every subscriber had acknowledged them";
    Error::new(Class::OutOfRange, Reason::PositionNotRetained, cause)
        .remedy("Copy the tables again and resume without a position, or move the capture's start SCN back")
}

pub(super) struct Segment {
    pub start: End,
    pub file: Arc<dyn DiskFile>,
    name: String,
    /// Durable bytes of the file, from the offset `ahead_offset`.
    ahead: Vec<u8>,
    ahead_offset: u64,
}

impl Segment {
    pub fn open(queue: &Queue, base: u64) -> Result<Self> {
        let name = format::segment_name(base);
        let file = match queue.disk.open(&name) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Err(queue.damaged(&name, "is missing")),
            other => queue.attempt("open", &name, other)?,
        };
        let start = end_file::read_mark(queue, &name, &*file, 0)?.filter(|start| start.offset == base);
        let start = start.ok_or_else(|| queue.damaged(&name, "has a bad header"))?;
        Ok(Self { start, file, name, ahead: Vec::new(), ahead_offset: 0 })
    }

    pub fn check_length(&self, queue: &Queue, limit: u64) -> Result<()> {
        let length = queue.attempt("read", &self.name, self.file.length())?;
        if length >= limit - self.start.offset { Ok(()) } else { Err(self.cut_short(queue, length)) }
    }

    fn cut_short(&self, queue: &Queue, length: u64) -> Error {
        let next = format::segment_name(self.start.offset + length);
        queue.damaged(&self.name, format_args!("is cut short at byte {length}, or {next} is missing"))
    }

    /// The header at `offset`, of a frame that must end by `limit`.
    pub fn frame(&mut self, queue: &Queue, offset: u64, limit: u64) -> Result<Frame> {
        let available = limit - offset;
        if (self.buffered(offset).len() as u64) < available.min(MAX_HEADER_BYTES as u64) {
            let length = queue.attempt("read", &self.name, self.file.length())?;
            let present = length.saturating_sub(offset - self.start.offset);
            if present == 0 {
                return Err(self.cut_short(queue, length));
            }
            let mut ahead = std::mem::take(&mut self.ahead);
            ahead.resize(available.min(present).min(READ_AHEAD_BYTES) as usize, 0);
            self.read(queue, offset, &mut ahead)?;
            (self.ahead, self.ahead_offset) = (ahead, offset);
        }
        let frame = Frame::decode(offset, self.buffered(offset)).filter(|frame| frame.bytes() <= available);
        frame.ok_or_else(|| self.bad_frame(queue, offset))
    }

    pub fn append_run(&self, queue: &Queue, offset: u64, frame: &Frame, out: &mut Vec<u8>) -> Result<()> {
        let start = out.len();
        let payload_offset = offset + frame.header_bytes() as u64;
        let buffered = self.buffered(payload_offset);
        let held = buffered.len().min(frame.payload_bytes);
        out.reserve(frame.run_bytes);
        out.extend_from_slice(&buffered[..held]);
        if held < frame.payload_bytes {
            out.resize(start + frame.payload_bytes, 0);
            self.read(queue, payload_offset + held as u64, &mut out[start + held..])?;
        }
        if frame.unpack(out, start) { Ok(()) } else { Err(self.bad_frame(queue, offset)) }
    }

    fn buffered(&self, offset: u64) -> &[u8] {
        let index = offset.checked_sub(self.ahead_offset).and_then(|index| usize::try_from(index).ok());
        index.and_then(|index| self.ahead.get(index..)).unwrap_or_default()
    }

    fn read(&self, queue: &Queue, offset: u64, bytes: &mut [u8]) -> Result<()> {
        match self.file.read(offset - self.start.offset, bytes) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                Err(queue.damaged(&self.name, "is cut short"))
            }
            other => queue.attempt("read", &self.name, other),
        }
    }

    fn bad_frame(&self, queue: &Queue, offset: u64) -> Error {
        queue.damaged(&self.name, format_args!("has a bad frame at byte {}", offset - self.start.offset))
    }
}
