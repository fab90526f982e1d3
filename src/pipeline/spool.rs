//! Byte sequences that grow in memory and move to disk when the budget says so.

use std::{fs::File, os::unix::fs::FileExt, sync::Arc};

use super::Budget;
use crate::error::{IoContext, Result};

const BLOCK_BYTES: usize = 64 << 10;
/// Emptied buffers up to this size are reused, which spares most transactions an allocation.
const REUSED_BYTES: usize = 32 << 10;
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

/// Its first `spilled` bytes are in `blocks`, and the rest in `tail`. Give it back with [`Scratch::release`].
#[derive(Default)]
pub struct Spool {
    blocks: Vec<u32>,
    spilled: u64,
    tail: Vec<u8>,
}

impl Spool {
    pub fn len(&self) -> u64 {
        self.spilled + self.tail.len() as u64
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn memory(&self) -> usize {
        self.tail.capacity()
    }

    /// Everything from `offset` on, if none of that is on disk.
    #[inline]
    pub fn in_memory(&self, offset: u64) -> Option<&[u8]> {
        self.tail.get(offset.checked_sub(self.spilled)? as usize..)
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

    #[inline]
    pub fn append(&mut self, spool: &mut Spool, bytes: &[u8]) -> Result<()> {
        if spool.tail.capacity() - spool.tail.len() < bytes.len() {
            self.make_room(spool, bytes.len())?;
        }
        spool.tail.extend_from_slice(bytes);
        Ok(())
    }

    fn make_room(&mut self, spool: &mut Spool, needed: usize) -> Result<()> {
        if spool.tail.capacity() == 0 {
            spool.tail = self.free_buffers.pop().unwrap_or_default();
        } else if spool.tail.len() + needed > self.share {
            self.write_tail(spool)?;
        }
        let before = spool.tail.capacity();
        spool.tail.reserve(needed);
        self.recharge(before, spool.tail.capacity());
        Ok(())
    }

    /// Moves all of a spool to disk.
    pub fn spill(&mut self, spool: &mut Spool) -> Result<()> {
        self.write_tail(spool)?;
        self.recharge(std::mem::take(&mut spool.tail).capacity(), 0);
        Ok(())
    }

    fn write_tail(&mut self, spool: &mut Spool) -> Result<()> {
        let doing = || format!("spill an open transaction to {}", self.budget.spill_dir().display());
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(tempfile::tempfile_in(self.budget.spill_dir()).doing(doing)?),
        };
        let mut rest = spool.tail.as_slice();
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
        spool.tail.clear();
        Ok(())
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
        if let Some(tail) = spool.in_memory(offset) {
            buffer.copy_from_slice(&tail[..buffer.len()]);
        }
        Ok(())
    }

    pub fn truncate(&mut self, spool: &mut Spool, length: u64) {
        spool.tail.truncate(length.saturating_sub(spool.spilled) as usize);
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

    #[inline]
    pub fn release(&mut self, mut spool: Spool) {
        self.truncate(&mut spool, 0);
        match spool.tail.capacity() {
            0 => {}
            ..=REUSED_BYTES if self.free_buffers.len() < REUSED_BUFFERS => self.free_buffers.push(spool.tail),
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
                    scratch.append(spool, &bytes).unwrap();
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
    }
}
