//! Reads a LOB's value back from the spools, a piece at a time.

use super::{
    inflate::{Inflater, Progress},
    locator::{Compression, LobId},
    loose::LooseLobs,
};
use crate::{
    error::{Error, Result},
    oracle::{
        redo::{Parsed, bytes::TOO_SHORT},
        value::Charset,
    },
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
    pub fn own(offset: u64, length: u32) -> Self {
        Self { place: Place::Own(offset), length }
    }

    pub fn part(self, skip: u32, length: u32) -> Self {
        let place = match self.place {
            Place::Own(offset) => Place::Own(offset + u64::from(skip)),
            Place::Loose(offset) => Place::Loose(offset + u64::from(skip)),
            Place::Zeros => Place::Zeros,
        };
        Self { place, length }
    }
}

pub enum Content {
    InRow(Vec<u8>),
    Spans(LobId, Vec<Span>),
    Compressed(Compression, Box<Content>),
}

impl Content {
    pub fn stored_with(self, compression: Option<Compression>) -> Self {
        match compression {
            Some(compression) => Self::Compressed(compression, Box::new(self)),
            None => self,
        }
    }

    /// Once it is inflated.
    pub fn length(&self) -> u64 {
        match self {
            Self::InRow(data) => data.len() as u64,
            Self::Spans(_, spans) => spans.iter().map(|span| u64::from(span.length)).sum(),
            Self::Compressed(compression, _) => compression.plain_length,
        }
    }

    /// The bytes in `range` of stretches that are sorted by offset; `None` unless they cover it.
    pub fn cut(id: LobId, stretches: &[(u64, Span)], range: std::ops::Range<u64>) -> Option<Self> {
        let mut at = range.start;
        let mut spans = Vec::new();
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
    /// Appends a value that is known to be small. The inner error says why it cannot be inflated.
    pub fn read_all(self, content: &Content, out: &mut Vec<u8>) -> Result<Parsed<()>> {
        Ok(self.read(content, &mut Cursor::default(), usize::MAX, out)?.map(drop))
    }

    /// Appends from `cursor` until `out` has `length` bytes. Returns true at the end.
    fn read(self, content: &Content, cursor: &mut Cursor, length: usize, out: &mut Vec<u8>) -> Result<Parsed<bool>> {
        let (compression, stored) = match content {
            Content::InRow(data) => {
                out.extend_from_slice(data);
                return Ok(Ok(true));
            }
            Content::Spans(id, spans) => return self.read_spans(id, spans, cursor, length, out).map(Ok),
            Content::Compressed(compression, stored) => (compression, stored),
        };
        let mut inflater = cursor.inflater.take().unwrap_or_else(|| Inflater::new(*compression, stored.length()));
        let is_last = loop {
            match inflater.inflate(length, out) {
                Ok(Progress::NeedsInput) if !cursor.is_at_end => {
                    let input = inflater.input();
                    cursor.is_at_end = self.read(stored, cursor, input.len() + PIECE_BYTES, input)? != Ok(false);
                }
                Ok(Progress::NeedsInput) => break Err(TOO_SHORT),
                progress => break progress.map(|progress| progress == Progress::Done),
            }
        };
        cursor.inflater = Some(inflater);
        Ok(is_last)
    }

    fn read_spans(
        self,
        id: &LobId,
        spans: &[Span],
        cursor: &mut Cursor,
        length: usize,
        out: &mut Vec<u8>,
    ) -> Result<bool> {
        while let Some(span) = spans.get(cursor.span).filter(|_| out.len() < length) {
            let taken = ((span.length - cursor.offset) as usize).min(length - out.len());
            match span.part(cursor.offset, 0).place {
                Place::Own(offset) => self.scratch.read_onto(self.own, offset, taken, out)?,
                Place::Loose(offset) => {
                    let loose = self.loose.0.get(id).ok_or_else(|| Error::internal("a LOB's pages have gone"))?;
                    self.scratch.read_onto(&loose.spool, offset, taken, out)?;
                }
                Place::Zeros => out.resize(out.len() + taken, 0),
            }
            cursor.offset += taken as u32;
            if cursor.offset == span.length {
                cursor.span += 1;
                cursor.offset = 0;
            }
        }
        Ok(cursor.span == spans.len())
    }
}

/// How far a value has been read.
#[derive(Default)]
struct Cursor {
    span: usize,
    offset: u32,
    inflater: Option<Inflater>,
    /// The inflater has been given all stored bytes.
    is_at_end: bool,
    /// The start of a character that the last piece cut.
    carried: Vec<u8>,
}

pub struct LobValue<'a> {
    column: String,
    spools: Spools<'a>,
    content: Content,
    charset: Option<Charset>,
    /// Every piece has the kind of the whole, so text is checked to its end before the first piece is given.
    is_valid: Option<bool>,
    cursor: Cursor,
}

impl<'a> LobValue<'a> {
    pub fn new(column: &str, spools: Spools<'a>, content: Content, charset: Option<Charset>) -> Self {
        Self { column: column.to_owned(), spools, content, charset, is_valid: None, cursor: Cursor::default() }
    }

    /// Reads the value through, if that can show it to be invalid text or, as the inner error, not to inflate.
    pub fn verify(&mut self) -> Result<Parsed<()>> {
        let is_compressed = matches!(self.content, Content::Compressed(..));
        let mut is_valid = true;
        let mut is_last = false;
        while !is_last && (is_compressed || (is_valid && self.charset.is_some())) {
            let bytes;
            (bytes, is_last) = match self.next_bytes()? {
                Ok(piece) => piece,
                Err(flaw) => return Ok(Err(flaw)),
            };
            is_valid = is_valid && self.charset.is_none_or(|charset| charset.decode(&bytes).is_some());
            self.is_valid = Some(is_valid);
        }
        self.is_valid = Some(is_valid);
        self.cursor = Cursor::default();
        Ok(Ok(()))
    }

    fn next_bytes(&mut self) -> Result<Parsed<(Vec<u8>, bool)>> {
        let mut bytes = std::mem::take(&mut self.cursor.carried);
        let is_last = self.spools.read(&self.content, &mut self.cursor, PIECE_BYTES, &mut bytes)?;
        if let Some(charset) = self.charset.filter(|_| is_last == Ok(false) && self.is_valid != Some(false)) {
            self.cursor.carried = bytes.split_off(charset.whole_characters(&bytes).max(1));
        }
        Ok(is_last.map(|is_last| (bytes, is_last)))
    }
}

impl LargeValue for LobValue<'_> {
    fn column(&self) -> &str {
        &self.column
    }

    fn next_piece(&mut self) -> Result<(Value, bool)> {
        if self.is_valid.is_none() {
            self.verify()??;
        }
        let (data, is_last) = self.next_bytes()??;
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
