//! A map from digests to numbers, which moves to an unnamed temporary file when it is large.

use std::io::{self, BufReader, Read, Seek, SeekFrom, Write};

use ring::digest::{Context, SHA256};
use tempfile::SpooledTempFile;

const FIRST_SLOTS: u64 = 64;
/// A digest and its number. All zeros in a free slot.
type Slot = [u8; 24];
const SLOT_BYTES: u64 = size_of::<Slot>() as u64;

/// Never zero.
#[derive(Clone, Copy)]
pub struct Digest(u128);

impl Digest {
    pub fn of(parts: &[&[u8]]) -> Self {
        let mut context = Context::new(&SHA256);
        for part in parts {
            context.update(&part.len().to_le_bytes());
            context.update(part);
        }
        let whole = context.finish();
        Self(u128::from_le_bytes(std::array::from_fn(|index| whole.as_ref()[index])) | 1 << 127)
    }

    pub fn short(self) -> u64 {
        (self.0 >> 64) as u64
    }
}

/// A hash table with linear probing, at most half full. What was never set is 0.
pub struct Ledger {
    file: SpooledTempFile,
    memory_bytes: usize,
    slots: u64,
    used: u64,
}

impl Ledger {
    pub fn new(memory_bytes: usize) -> Self {
        Self { file: SpooledTempFile::new(memory_bytes), memory_bytes, slots: 0, used: 0 }
    }

    pub fn get(&mut self, digest: Digest) -> io::Result<u64> {
        if self.used == 0 { Ok(0) } else { Ok(self.find(digest)?.1.unwrap_or(0)) }
    }

    /// Gives the number that it replaces.
    pub fn set(&mut self, digest: Digest, number: u64) -> io::Result<u64> {
        if self.used >= self.slots / 2 {
            self.grow()?;
        }
        let (index, old) = self.find(digest)?;
        self.file.seek(SeekFrom::Start(index * SLOT_BYTES))?;
        self.file.write_all(&[&digest.0.to_le_bytes()[..], &number.to_le_bytes()].concat())?;
        self.used += u64::from(old.is_none());
        Ok(old.unwrap_or(0))
    }

    /// The digest's slot and number, or else the free slot for it.
    fn find(&mut self, digest: Digest) -> io::Result<(u64, Option<u64>)> {
        let mut index = digest.0 as u64 % self.slots;
        loop {
            self.file.seek(SeekFrom::Start(index * SLOT_BYTES))?;
            match read_slot(&mut self.file)? {
                (0, _) => return Ok((index, None)),
                (found, number) if found == digest.0 => return Ok((index, Some(number))),
                _ => index = (index + 1) % self.slots,
            }
        }
    }

    fn grow(&mut self) -> io::Result<()> {
        let mut grown = Self { slots: FIRST_SLOTS.max(self.slots * 2), ..Self::new(self.memory_bytes) };
        grown.file.set_len(grown.slots * SLOT_BYTES)?;
        self.file.rewind()?;
        let mut old = BufReader::new(&mut self.file);
        for _ in 0..self.slots {
            if let (digest @ 1.., number @ 1..) = read_slot(&mut old)? {
                grown.set(Digest(digest), number)?;
            }
        }
        *self = grown;
        Ok(())
    }
}

fn read_slot(file: &mut impl Read) -> io::Result<(u128, u64)> {
    let mut slot = Slot::default();
    file.read_exact(&mut slot)?;
    let [digest @ .., _, _, _, _, _, _, _, _] = slot;
    Ok((u128::from_le_bytes(digest), u64::from_le_bytes(std::array::from_fn(|index| slot[digest.len() + index]))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_is_forgotten_on_the_way_to_a_file() {
        let (mut ledger, digest) = (Ledger::new(4096), |number: u64| Digest::of(&[&number.to_le_bytes()]));
        for number in 1..3000 {
            assert_eq!(ledger.set(digest(number), number).unwrap(), 0);
            if number % 3 == 0 {
                assert_eq!(ledger.set(digest(number), 0).unwrap(), number);
            }
        }
        assert!(ledger.file.is_rolled());
        for number in 1..3100 {
            assert_eq!(ledger.get(digest(number)).unwrap(), if number % 3 == 0 || number > 3000 { 0 } else { number });
        }
    }
}
