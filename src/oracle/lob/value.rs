//! Reads a LOB's value back from the spools, a piece at a time.

use super::{locator::LobId, loose::LooseLobs};
use crate::{
    error::{Error, Result},
    oracle::value::Charset,
    pipeline::{LargeValue, PIECE_BYTES, Scratch, Spool},
    proto::{UndecodableText, column::Value},
};

#[derive(Clone, Copy, Debug)]
pub enum Place {
    /// An offset in the transaction's spool.
    Own(u64),
    /// An offset in the LOB's own spool.
    Loose(u64),
    Zeros,
}

#[derive(Clone, Copy, Debug)]
pub struct Span {
    pub place: Place,
    pub length: u32,
}

impl Span {
    pub fn part(self, skip: u32, length: u32) -> Self {
        let place = match self.place {
            Place::Own(offset) => Place::Own(offset + u64::from(skip)),
            Place::Loose(offset) => Place::Loose(offset + u64::from(skip)),
            Place::Zeros => Place::Zeros,
        };
        Self { place, length }
    }
}

pub enum Content<'a> {
    InRow(&'a [u8]),
    Spans(LobId, Vec<Span>),
}

impl Content<'_> {
    pub fn length(&self) -> u64 {
        match self {
            Self::InRow(data) => data.len() as u64,
            Self::Spans(_, spans) => spans.iter().map(|span| u64::from(span.length)).sum(),
        }
    }

    /// The bytes in `range` of stretches that are sorted by offset; `None` unless they cover it.
    pub fn cut(id: LobId, stretches: &[(u64, Span)], range: std::ops::Range<u64>) -> Option<Self> {
        let (mut at, mut spans) = (range.start, Vec::new());
        for (offset, span) in stretches {
            let end = range.end.min(offset + u64::from(span.length));
            if (*offset..end).contains(&at) {
                spans.push(span.part((at - offset) as u32, (end - at) as u32));
                at = end;
            }
        }
        (at >= range.end).then_some(Self::Spans(id, spans))
    }
}

#[derive(Clone, Copy)]
pub struct Spools<'a> {
    pub scratch: &'a Scratch,
    pub own: &'a Spool,
    pub loose: &'a LooseLobs,
}

impl Spools<'_> {
    /// For a value that is known to be small.
    pub fn read_all(self, content: &Content<'_>) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.read(content, &mut (0, 0), usize::MAX, &mut bytes)?;
        Ok(bytes)
    }

    /// Appends from `cursor`, a span and an offset in it, until `out` has `length` bytes. Returns true at the end.
    fn read(self, content: &Content<'_>, cursor: &mut (usize, u32), length: usize, out: &mut Vec<u8>) -> Result<bool> {
        let (id, spans) = match content {
            Content::InRow(data) => {
                out.extend_from_slice(data);
                return Ok(true);
            }
            Content::Spans(id, spans) => (id, spans),
        };
        while let Some(span) = spans.get(cursor.0).filter(|_| out.len() < length) {
            let (start, taken) = (out.len(), ((span.length - cursor.1) as usize).min(length - out.len()));
            out.resize(start + taken, 0);
            match span.part(cursor.1, 0).place {
                Place::Own(offset) => self.scratch.read(self.own, offset, &mut out[start..])?,
                Place::Loose(offset) => {
                    let loose = self.loose.0.get(id).ok_or_else(|| Error::internal("a LOB's pages have gone"))?;
                    self.scratch.read(&loose.spool, offset, &mut out[start..])?;
                }
                Place::Zeros => {}
            }
            cursor.1 += taken as u32;
            if cursor.1 == span.length {
                *cursor = (cursor.0 + 1, 0);
            }
        }
        Ok(cursor.0 == spans.len())
    }
}

pub struct LobValue<'a> {
    column: String,
    spools: Spools<'a>,
    content: Content<'a>,
    charset: Option<Charset>,
    /// Every piece has the kind of the whole, so text is checked to its end before the first piece is given.
    is_valid: Option<bool>,
    cursor: (usize, u32),
    /// The start of a character that the last piece cut.
    carried: Vec<u8>,
}

impl<'a> LobValue<'a> {
    pub fn new(column: &str, spools: Spools<'a>, content: Content<'a>, charset: Option<Charset>) -> Self {
        Self {
            column: column.to_owned(),
            spools,
            content,
            charset,
            is_valid: None,
            cursor: (0, 0),
            carried: Vec::new(),
        }
    }

    fn next_bytes(&mut self) -> Result<(Vec<u8>, bool)> {
        let mut bytes = std::mem::take(&mut self.carried);
        let is_last = self.spools.read(&self.content, &mut self.cursor, PIECE_BYTES, &mut bytes)?;
        if let Some(charset) = self.charset.filter(|_| !is_last && self.is_valid != Some(false)) {
            self.carried = bytes.split_off(charset.whole_characters(&bytes).max(1));
        }
        Ok((bytes, is_last))
    }

    fn check(&mut self, charset: Charset) -> Result<bool> {
        let is_valid = loop {
            let (bytes, is_last) = self.next_bytes()?;
            let is_valid = charset.decode(&bytes).is_some();
            if is_last || !is_valid {
                break is_valid;
            }
        };
        (self.cursor, self.carried) = ((0, 0), Vec::new());
        Ok(is_valid)
    }
}

impl LargeValue for LobValue<'_> {
    fn column(&self) -> &str {
        &self.column
    }

    fn next_piece(&mut self) -> Result<(Value, bool)> {
        if let Some(charset) = self.charset.filter(|_| self.is_valid.is_none()) {
            self.is_valid = Some(self.check(charset)?);
        }
        let (data, is_last) = self.next_bytes()?;
        let value = match self.charset {
            None => Value::Raw(data),
            Some(charset) => match charset.decode(&data).filter(|_| self.is_valid == Some(true)) {
                Some(text) => Value::Text(text),
                None => Value::UndecodableText(UndecodableText { data, character_set: charset.name().to_owned() }),
            },
        };
        Ok((value, is_last))
    }
}
