//! The data of a compressed SecureFile: one zlib stream, or units that each list several.
//!
//! Every stream must inflate to exactly the length that is stated for it, and all of them to the locator's, so no more
//! than that is ever produced.

use std::collections::VecDeque;

use miniz_oxide::{
    DataFormat, MZError, MZFlush, MZStatus,
    inflate::stream::{InflateState, inflate},
};

use super::locator::Compression;
use crate::oracle::redo::{Flaw, Parsed, bytes::Order};

/// Offsets in a unit's header, whose integers are big-endian.
mod unit {
    pub const MARK: &[u8] = &[0xDE, 0xAD, 0xBE, 0xEF, 0x01];
    pub const PLAIN_BYTES: usize = 5;
    /// With the header.
    pub const STORED_BYTES: usize = 13;
    pub const STREAM_COUNT: usize = 21;
    pub const FIRST_STREAM: usize = 23;
    /// The plain and the stored length of each, in four bytes.
    pub const STREAMS: usize = 29;
}

const NOT_ZLIB: Flaw = Flaw("a compressed LOB is damaged or not in zlib's format, as with COMPRESS LOW");
const WRONG_LENGTH: Flaw = Flaw("a compressed LOB does not inflate to the length that it states");

/// What is left of a stream.
#[derive(Clone, Copy)]
struct Stream {
    plain: u64,
    stored: u64,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Progress {
    /// The output has the length that was asked for.
    Full,
    NeedsInput,
    Done,
}

pub struct Inflater {
    state: Box<InflateState>,
    input: Vec<u8>,
    /// How much of `input` is used up. It lies past the end while a unit's padding is being skipped.
    taken: usize,
    /// The stream in hand, and the others of its unit.
    streams: VecDeque<Stream>,
    /// What follows the last of them in its unit.
    padding: usize,
    /// What the units after that one hold.
    later: Stream,
}

impl Inflater {
    pub fn new(compression: Compression, stored_length: u64) -> Self {
        let whole = Stream { plain: compression.plain_length, stored: stored_length };
        let (streams, later) = if compression.has_units {
            (VecDeque::new(), whole)
        } else {
            ([whole].into(), Stream { plain: 0, stored: 0 })
        };
        Self {
            state: InflateState::new_boxed(DataFormat::Zlib),
            input: Vec::new(),
            taken: 0,
            streams,
            padding: 0,
            later,
        }
    }

    /// The buffer to append stored bytes to.
    pub fn input(&mut self) -> &mut Vec<u8> {
        let used = self.taken.min(self.input.len());
        self.input.drain(..used);
        self.taken -= used;
        &mut self.input
    }

    /// Appends to `out` until that has `length` bytes.
    pub fn inflate(&mut self, length: usize, out: &mut Vec<u8>) -> Parsed<Progress> {
        loop {
            let Some(stream) = self.streams.front_mut() else {
                self.taken += std::mem::take(&mut self.padding);
                if self.later.stored == 0 {
                    return if self.later.plain == 0 { Ok(Progress::Done) } else { Err(WRONG_LENGTH) };
                } else if self.open_unit()? {
                    continue;
                }
                return Ok(Progress::NeedsInput);
            };
            let start = out.len();
            let room = (length.saturating_sub(start) as u64).min(stream.plain);
            if room == 0 && stream.plain > 0 {
                return Ok(Progress::Full);
            }
            // A stream that has given all it should gets one byte more, by which it shows if it has more.
            out.resize(start + room.max(1) as usize, 0);
            let input = self.input.get(self.taken..).unwrap_or_default();
            let input = &input[..(input.len() as u64).min(stream.stored) as usize];
            let step = inflate(&mut self.state, input, &mut out[start..], MZFlush::None);
            out.truncate(start + step.bytes_written);
            self.taken += step.bytes_consumed;
            stream.stored -= step.bytes_consumed as u64;
            stream.plain = stream.plain.checked_sub(step.bytes_written as u64).ok_or(WRONG_LENGTH)?;
            match step.status {
                Ok(MZStatus::StreamEnd) if stream.plain == 0 && stream.stored == 0 => {
                    self.streams.pop_front();
                    self.state.reset(DataFormat::Zlib);
                }
                Ok(MZStatus::StreamEnd) => return Err(WRONG_LENGTH),
                Ok(MZStatus::Ok) | Err(MZError::Buf) if step.bytes_consumed + step.bytes_written > 0 => {}
                Ok(MZStatus::Ok) | Err(MZError::Buf) if input.is_empty() && stream.stored > 0 => {
                    return Ok(Progress::NeedsInput);
                }
                _ => return Err(NOT_ZLIB),
            }
        }
    }

    /// Returns false if the input does not hold the whole header yet.
    fn open_unit(&mut self) -> Parsed<bool> {
        let header = Order::Big.of(self.input.get(self.taken..).unwrap_or_default());
        let Ok(first_stream) = header.u16(unit::FIRST_STREAM).map(usize::from) else { return Ok(false) };
        if !header.data.starts_with(unit::MARK) {
            return Err(NOT_ZLIB);
        }
        let Some(header) = header.data.get(..first_stream).map(|header| Order::Big.of(header)) else {
            return Ok(false);
        };
        let whole = Stream {
            plain: u64::from_be_bytes(header.array(unit::PLAIN_BYTES)?),
            stored: u64::from_be_bytes(header.array(unit::STORED_BYTES)?),
        };
        let mut rest = whole.minus(Stream { plain: 0, stored: first_stream as u64 })?;
        for index in 0..usize::from(header.u16(unit::STREAM_COUNT)?) {
            let at = unit::STREAMS + 8 * index;
            let stream = Stream { plain: header.u32(at)?.into(), stored: header.u32(at + 4)?.into() };
            rest = rest.minus(stream)?;
            self.streams.push_back(stream);
        }
        if rest.plain != 0 {
            return Err(WRONG_LENGTH);
        }
        self.later = self.later.minus(whole)?;
        self.padding = rest.stored as usize;
        self.taken += first_stream;
        Ok(true)
    }
}

impl Stream {
    fn minus(self, part: Self) -> Parsed<Self> {
        let plain = self.plain.checked_sub(part.plain).ok_or(WRONG_LENGTH)?;
        let stored = self.stored.checked_sub(part.stored).ok_or(WRONG_LENGTH)?;
        Ok(Self { plain, stored })
    }
}
