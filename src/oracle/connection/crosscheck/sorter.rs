//! Sorts more records than fit in memory: in runs in one unnamed file, which are then merged.

use std::{
    cmp::Reverse,
    collections::BinaryHeap,
    fs::File,
    io::{self, BufReader, BufWriter, Read, Seek, Write},
    os::unix::fs::FileExt,
    sync::Arc,
};

/// The merge holds 8 KiB for each run, which is a two-thousandth of what it sorts.
pub const RUN_BYTES: usize = 16 << 20;

pub struct Sorter {
    file: File,
    run_bytes: usize,
    held: Vec<Vec<u8>>,
    held_bytes: usize,
    /// The offset of each run, and its number of records.
    runs: Vec<(u64, usize)>,
}

impl Sorter {
    pub fn new(file: File, run_bytes: usize) -> Self {
        Self { file, run_bytes, held: Vec::new(), held_bytes: 0, runs: Vec::new() }
    }

    pub fn add(&mut self, record: Vec<u8>) -> io::Result<()> {
        self.held_bytes += size_of::<Vec<u8>>() + record.capacity();
        self.held.push(record);
        if self.held_bytes > self.run_bytes { self.write_run() } else { Ok(()) }
    }

    fn write_run(&mut self) -> io::Result<()> {
        self.held.sort_unstable();
        self.runs.push((self.file.stream_position()?, self.held.len()));
        self.held_bytes = 0;
        let mut out = BufWriter::new(&self.file);
        for record in self.held.drain(..) {
            out.write_all(&(record.len() as u32).to_le_bytes())?;
            out.write_all(&record)?;
        }
        out.flush()
    }

    pub fn finish(mut self) -> io::Result<Sorted> {
        self.write_run()?;
        let file = Arc::new(self.file);
        let open = |(offset, count)| (BufReader::new(RunReader { file: Arc::clone(&file), offset }), count);
        let mut sorted = Sorted { runs: self.runs.into_iter().map(open).collect(), heads: BinaryHeap::new() };
        (0..sorted.runs.len()).try_for_each(|run| sorted.advance(run))?;
        Ok(sorted)
    }
}

struct RunReader {
    file: Arc<File>,
    offset: u64,
}

impl Read for RunReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.file.read_at(buffer, self.offset)?;
        self.offset += length as u64;
        Ok(length)
    }
}

pub struct Sorted {
    /// Each with the number of records that it has left.
    runs: Vec<(BufReader<RunReader>, usize)>,
    heads: BinaryHeap<Reverse<(Vec<u8>, usize)>>,
}

impl Sorted {
    pub fn take(&mut self) -> io::Result<Option<Vec<u8>>> {
        let Some(Reverse((record, run))) = self.heads.pop() else { return Ok(None) };
        self.advance(run)?;
        Ok(Some(record))
    }

    fn advance(&mut self, run: usize) -> io::Result<()> {
        let (reader, left) = &mut self.runs[run];
        if *left > 0 {
            *left -= 1;
            let mut length = [0; 4];
            reader.read_exact(&mut length)?;
            let mut record = vec![0; u32::from_le_bytes(length) as usize];
            reader.read_exact(&mut record)?;
            self.heads.push(Reverse((record, run)));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_come_back_sorted_from_any_number_of_runs() {
        let mut random = fastrand::Rng::with_seed(1);
        for count in [0, 1, 50, 3000] {
            let mut record = || (0..random.usize(..20)).map(|_| random.u8(..4)).collect::<Vec<_>>();
            let mut records: Vec<_> = (0..count).map(|_| record()).collect();
            let mut sorter = Sorter::new(tempfile::tempfile().unwrap(), 1000);
            records.iter().for_each(|record| sorter.add(record.clone()).unwrap());
            assert!(sorter.held_bytes <= 1000);
            let mut sorted = sorter.finish().unwrap();
            records.sort();
            assert_eq!(std::iter::from_fn(|| sorted.take().unwrap()).collect::<Vec<_>>(), records);
        }
    }
}
