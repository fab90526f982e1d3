//! Byte sequences that grow in memory and move to disk when the budget says so.

use std::{fs::File, os::unix::fs::FileExt, sync::Arc};

use super::Budget;
use crate::error::{Error, IoContext, Result};

const BLOCK_BYTES: usize = 64 << 10;
/// Emptied buffers up to this size are reused, which spares most transactions an allocation, and the copies as it grows.
const REUSED_BYTES: usize = 1 << 20;
/// A reused buffer counts against the budget at its whole size, so large ones are kept only while little is in use.
const ALWAYS_REUSED_BYTES: usize = 32 << 10;
/// A smaller buffer is copied.
const ADOPTED_BYTES: usize = 1 << 10;
const REUSED_BUFFERS: usize = 64;

/// The memory and the one spill file behind a builder's spools. Blocks of the file are handed out and taken back,
/// so thousands of open transactions need one descriptor.
pub struct Scratch {
    budget: Arc<Budget>,
    share: usize,
    charged: usize,
    file: Option<File>,
    block_count: u32,
    free_blocks: Vec<u32>,
    free_buffers: Vec<Vec<u8>>,
}

/// Its first `spilled` bytes are in `blocks`, and the rest in `tail` and `adopted`. Give it back with
/// [`Scratch::release`].
#[derive(Default)]
pub struct Spool {
    blocks: Vec<u32>,
    spilled: u64,
    tail: Vec<u8>,
    /// In order.
    adopted: Vec<Adopted>,
    adopted_bytes: usize,
    note_bytes: usize,
}

/// Bytes that stay in the buffer that they came in, as if they stood in the tail.
struct Adopted {
    /// In the spool.
    offset: u64,
    /// Where the tail goes on after them.
    tail_at: usize,
    bytes: Vec<u8>,
    note: Vec<u8>,
}

/// What a spool can take without a copy.
#[derive(Default)]
pub struct Parcel {
    pub bytes: Vec<u8>,
    /// Work that has been done on the bytes ahead of need. It is no part of the spool, and may be dropped.
    pub note: Vec<u8>,
}

impl Spool {
    pub fn len(&self) -> u64 {
        self.spilled + (self.tail.len() + self.adopted_bytes) as u64
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn memory(&self) -> usize {
        self.tail.capacity() + self.adopted_bytes + self.note_bytes
    }

    /// As [`Self::memory`], without the room that is still free.
    fn held(&self) -> usize {
        self.tail.len() + self.adopted_bytes + self.note_bytes
    }

    /// What follows `offset`, if that is not on disk: at least the rest of what was added at once.
    #[inline]
    pub fn in_memory(&self, offset: u64) -> Option<&[u8]> {
        let in_tail = offset.checked_sub(self.spilled)? as usize;
        if self.adopted.is_empty() { self.tail.get(in_tail..) } else { self.among_adopted(offset) }
    }

    /// The note of the parcel that `offset` is in, and how far in that is.
    pub fn note_at(&self, offset: u64) -> Option<(&[u8], usize)> {
        let part = self.adopted[..self.adopted.partition_point(|part| part.offset <= offset)].last()?;
        let within = (offset - part.offset) as usize;
        (within < part.bytes.len()).then_some((&part.note, within))
    }

    fn among_adopted(&self, offset: u64) -> Option<&[u8]> {
        let (earlier, later) = self.adopted.split_at(self.adopted.partition_point(|part| part.offset <= offset));
        let tail = &self.tail[..later.first().map_or(self.tail.len(), |part| part.tail_at)];
        let Some(part) = earlier.last() else { return tail.get((offset - self.spilled) as usize..) };
        let within = (offset - part.offset) as usize;
        match within.checked_sub(part.bytes.len()) {
            None => part.bytes.get(within..),
            Some(beyond) => tail.get(part.tail_at + beyond..),
        }
    }
}

impl Scratch {
    pub fn new(budget: Arc<Budget>) -> Self {
        let share = budget.share();
        Self { budget, share, charged: 0, file: None, block_count: 0, free_blocks: vec![], free_buffers: vec![] }
    }

    pub fn is_over_budget(&self) -> bool {
        self.budget.is_exceeded()
    }

    pub fn spilled_bytes(&self) -> u64 {
        (u64::from(self.block_count) - self.free_blocks.len() as u64) * BLOCK_BYTES as u64
    }

    #[inline(always)]
    pub fn append(&mut self, spool: &mut Spool, bytes: &[u8]) -> Result<()> {
        self.reserve(spool, bytes.len())?;
        spool.tail.extend_from_slice(bytes);
        Ok(())
    }

    /// Nothing is spilled while the next `bytes` are appended.
    #[inline(always)]
    pub fn reserve(&mut self, spool: &mut Spool, bytes: usize) -> Result<()> {
        if spool.tail.capacity() - spool.tail.len() < bytes { self.make_room(spool, bytes) } else { Ok(()) }
    }

    #[inline(never)]
    fn make_room(&mut self, spool: &mut Spool, needed: usize) -> Result<()> {
        if spool.tail.capacity() == 0 {
            spool.tail = self.free_buffers.pop().unwrap_or_default();
        } else if spool.held() + needed > self.share {
            self.write_tail(spool)?;
        }
        let before = spool.tail.capacity();
        spool.tail.reserve(needed);
        self.recharge(before, spool.tail.capacity());
        Ok(())
    }

    /// As [`Self::append`], without a copy if that pays.
    pub fn adopt(&mut self, spool: &mut Spool, Parcel { bytes, note }: Parcel) -> Result<()> {
        if bytes.len() < ADOPTED_BYTES {
            return self.append(spool, &bytes);
        }
        if spool.held() + bytes.len() > self.share {
            self.write_tail(spool)?;
        }
        self.recharge(0, bytes.len() + note.capacity());
        spool.note_bytes += note.capacity();
        let offset = spool.len();
        spool.adopted_bytes += bytes.len();
        spool.adopted.push(Adopted { offset, tail_at: spool.tail.len(), bytes, note });
        Ok(())
    }

    /// Moves all of a spool to disk.
    pub fn spill(&mut self, spool: &mut Spool) -> Result<()> {
        self.write_tail(spool)?;
        self.recharge(std::mem::take(&mut spool.tail).capacity(), 0);
        Ok(())
    }

    fn write_tail(&mut self, spool: &mut Spool) -> Result<()> {
        let mut tail = std::mem::take(&mut spool.tail);
        self.recharge(std::mem::take(&mut spool.adopted_bytes) + std::mem::take(&mut spool.note_bytes), 0);
        let mut written = 0;
        let result = std::mem::take(&mut spool.adopted).into_iter().try_for_each(|part| {
            self.write(spool, &tail[std::mem::replace(&mut written, part.tail_at)..part.tail_at])?;
            self.write(spool, &part.bytes)
        });
        let result = result.and_then(|()| self.write(spool, &tail[written..]));
        tail.clear();
        spool.tail = tail;
        result
    }

    /// Adds to the part of a spool that is on disk.
    fn write(&mut self, spool: &mut Spool, mut rest: &[u8]) -> Result<()> {
        let doing = || format!("spill an open transaction to {}", self.budget.spill_dir().display());
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(tempfile::tempfile_in(self.budget.spill_dir()).doing(doing)?),
        };
        while !rest.is_empty() {
            if spool.spilled.is_multiple_of(BLOCK_BYTES as u64) {
                spool.blocks.push(self.free_blocks.pop().unwrap_or_else(|| {
                    self.block_count += 1;
                    self.block_count - 1
                }));
            }
            let (offset, room) = locate(spool, spool.spilled);
            let (part, later) = rest.split_at(rest.len().min(room));
            file.write_all_at(part, offset).doing(doing)?;
            spool.spilled += part.len() as u64;
            rest = later;
        }
        Ok(())
    }

    /// Appends `length` bytes from `offset` on. The spool must be that long.
    pub fn read_onto(&self, spool: &Spool, offset: u64, length: usize, out: &mut Vec<u8>) -> Result<()> {
        if let Some(bytes) = spool.in_memory(offset).and_then(|rest| rest.get(..length)) {
            out.extend_from_slice(bytes);
            return Ok(());
        }
        let start = out.len();
        out.resize(start + length, 0);
        self.read(spool, offset, &mut out[start..])
    }

    /// Fills `buffer` from `offset` on. The spool must be that long.
    pub fn read(&self, spool: &Spool, mut offset: u64, mut buffer: &mut [u8]) -> Result<()> {
        while let Some(file) = self.file.as_ref().filter(|_| offset < spool.spilled && !buffer.is_empty()) {
            let (at, room) = locate(spool, offset);
            let (part, later) = buffer.split_at_mut(buffer.len().min(room).min((spool.spilled - offset) as usize));
            file.read_exact_at(part, at).doing(|| "read a spilled transaction back")?;
            offset += part.len() as u64;
            buffer = later;
        }
        while !buffer.is_empty() {
            let held = spool.in_memory(offset).filter(|held| !held.is_empty());
            let held = held.ok_or_else(|| Error::internal("a read past the end of a spool"))?;
            let (part, later) = buffer.split_at_mut(buffer.len().min(held.len()));
            part.copy_from_slice(&held[..part.len()]);
            offset += part.len() as u64;
            buffer = later;
        }
        Ok(())
    }

    pub fn truncate(&mut self, spool: &mut Spool, length: u64) {
        if !spool.adopted.is_empty() {
            self.truncate_adopted(spool, length);
        }
        spool.tail.truncate(length.saturating_sub(spool.spilled + spool.adopted_bytes as u64) as usize);
        if length < spool.spilled {
            spool.spilled = length;
            self.free_blocks.extend(spool.blocks.drain(length.div_ceil(BLOCK_BYTES as u64) as usize..).rev());
            if self.free_blocks.len() == self.block_count as usize {
                // Closing the unnamed file gives its space back.
                self.file = None;
                self.block_count = 0;
                self.free_blocks = Vec::new();
            }
        }
    }

    fn truncate_adopted(&mut self, spool: &mut Spool, length: u64) {
        let before = spool.memory();
        while let Some(part) = spool.adopted.pop_if(|part| part.offset >= length) {
            spool.adopted_bytes -= part.bytes.len();
            spool.note_bytes -= part.note.capacity();
        }
        if let Some(last) = spool.adopted.last_mut() {
            let kept = last.bytes.len().min((length - last.offset) as usize);
            spool.adopted_bytes -= last.bytes.len() - kept;
            last.bytes.truncate(kept);
        }
        self.recharge(before, spool.memory());
    }

    #[inline]
    pub fn release(&mut self, mut spool: Spool) {
        self.truncate(&mut spool, 0);
        let reused_bytes = if self.budget.is_roomy() { REUSED_BYTES } else { ALWAYS_REUSED_BYTES };
        match spool.tail.capacity() {
            0 => {}
            capacity if capacity <= reused_bytes && self.free_buffers.len() < REUSED_BUFFERS => {
                self.free_buffers.push(spool.tail);
            }
            capacity => self.recharge(capacity, 0),
        }
    }

    fn recharge(&mut self, before: usize, after: usize) {
        self.charged = self.charged + after - before;
        self.budget.recharge(before, after);
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        self.budget.recharge(self.charged, 0);
    }
}

/// Where a spool's byte is in the file, and how many bytes its block has from there on.
fn locate(spool: &Spool, offset: u64) -> (u64, usize) {
    let block = offset / BLOCK_BYTES as u64;
    let within = offset % BLOCK_BYTES as u64;
    (u64::from(spool.blocks[block as usize]) * BLOCK_BYTES as u64 + within, BLOCK_BYTES - within as usize)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spools_behave_like_vectors_whatever_is_spilled() {
        let mut random = fastrand::Rng::with_seed(7);
        let budget = Arc::new(Budget::new(1 << 20, std::env::temp_dir()));
        let mut scratch = Scratch::new(Arc::clone(&budget));
        let mut pairs: Vec<(Spool, Vec<u8>)> = (0..4).map(|_| Default::default()).collect();
        for step in 0..1500 {
            let (spool, model) = &mut pairs[random.usize(..4)];
            match random.u8(..10) {
                0 => scratch.spill(spool).unwrap(),
                1 => {
                    model.truncate(random.usize(..=model.len()));
                    scratch.truncate(spool, model.len() as u64);
                }
                _ => {
                    let bytes = vec![step as u8; random.usize(..50_000)];
                    if random.bool() {
                        scratch.append(spool, &bytes)
                    } else {
                        scratch.adopt(spool, Parcel { bytes: bytes.clone(), note: vec![0; step] })
                    }
                    .unwrap();
                    model.extend(bytes);
                }
            }
            let start = random.usize(..=model.len());
            let mut read = vec![0; random.usize(..=model.len() - start)];
            scratch.read(spool, start as u64, &mut read).unwrap();
            assert!(spool.len() == model.len() as u64 && read == model[start..start + read.len()], "step {step}");
        }
        assert!(scratch.spilled_bytes() > 0);
        pairs.into_iter().for_each(|(spool, _)| scratch.release(spool));
        assert!(scratch.file.is_none());
        assert_eq!(scratch.charged, scratch.free_buffers.iter().map(Vec::capacity).sum::<usize>());
    }
}
