//! Writes the values of a row that its stored bytes alone do not give: LOBs, what is stored in them, and LONGs.

use prost::Message;

use crate::{
    error::Result,
    lcr::{field::column, wire},
    oracle::{
        dictionary::StoredColumn,
        lob::{Content, LobIndex, LobValue, Locator, Span, Spools, Storage},
        redo::{Flaw, key::ChangeKey},
        row::{Format, RowChange, Special},
        value::{Charset, DOCUMENT_TOO_LARGE, Document, MAX_DOCUMENT_BYTES, ValueType},
    },
    pipeline::PIECE_BYTES,
    proto::Unavailable,
};

const OLD_OUT_OF_ROW: &str = "Oracle does not log the old value of a LOB that is stored outside its row";
const OLD_TOO_LARGE: &str = "the old value is too large to be sent";
const PARTLY_LOGGED: &str = "the redo holds only a part of this LOB";
const NO_DEFAULT: &str = "the dictionary snapshot lacks the default that it was added with";
const COMPRESSED_MAP: Flaw = Flaw("a compressed LOB has a map of its blocks whose layout is not known");

/// Why a value is `unavailable`.
enum Gap<'r> {
    Unsupported(&'r str),
    Unreadable(Flaw),
    NotLogged(&'static str),
}

/// The outer error is one of reading a spool.
type Written<'r> = Result<Result<(), Gap<'r>>>;

/// For one row change.
pub struct LobValues<'r, 'a> {
    spools: Spools<'a>,
    lobs: &'r mut LobIndex,
    format: &'r Format,
    /// The data that was logged up to here counts.
    key: &'r ChangeKey,
    /// Room for the stored bytes of a value.
    stored: &'r mut Vec<u8>,
    pub rest: Rest<'a>,
}

/// What the row itself cannot say of its new values.
#[derive(Default)]
pub struct Rest<'a> {
    /// Those that follow it in pieces.
    pub large: Vec<LobValue<'a>>,
    /// The first column that the redo has only a part of.
    pub unavailable: Option<String>,
    /// The first column that cannot be captured, and why.
    pub unsupported: Option<String>,
}

impl<'r, 'a> LobValues<'r, 'a> {
    pub fn new(
        spools: Spools<'a>,
        lobs: &'r mut LobIndex,
        format: &'r Format,
        key: &'r ChangeKey,
        stored: &'r mut Vec<u8>,
    ) -> Self {
        Self { spools, lobs, format, key, stored, rest: Rest::default() }
    }

    /// Appends the value field of a `Column`.
    pub fn write(&mut self, change: &RowChange<'_>, value: &Special<'_>, out: &mut Vec<u8>) -> Result<()> {
        let Err(gap) = self.try_write(change, value, out)? else { return Ok(()) };
        let name = &value.column.name;
        let (Gap::Unsupported(reason) | Gap::Unreadable(Flaw(reason)) | Gap::NotLogged(reason)) = gap;
        wire::put_bytes(out, column::UNAVAILABLE, &Unavailable { message: reason.to_owned() }.encode_to_vec());
        if !value.is_old {
            let Rest { unavailable, unsupported, .. } = &mut self.rest;
            match gap {
                Gap::Unsupported(_) => unsupported.get_or_insert(format!("column {name} is not supported: {reason}")),
                Gap::Unreadable(_) => unsupported.get_or_insert(format!("column {name}: {reason}")),
                Gap::NotLogged(_) => unavailable.get_or_insert_with(|| name.clone()),
            };
        }
        Ok(())
    }

    fn try_write(&mut self, change: &RowChange<'_>, value: &Special<'_>, out: &mut Vec<u8>) -> Written<'r> {
        let Some(stored) = value.stored else { return Ok(Err(Gap::Unsupported(NO_DEFAULT))) };
        let (charset, document) = match value.column.value_type {
            ValueType::Lob(charset) => (charset, None),
            ValueType::Xml(charset) => (Some(charset), None),
            ValueType::Document(document) => (None, Some(document)),
            ValueType::Long(charset) => return self.write_long(change, value, stored, charset, out),
            _ => return Ok(Err(Gap::Unsupported(self.unsupported_reason(value.column)))),
        };
        let locator = match Locator::parse(stored) {
            Ok(locator) => locator,
            Err(flaw) => return Ok(Err(Gap::Unreadable(flaw))),
        };
        let charset = locator.charset(charset);
        let content = match locator.storage {
            Storage::InRow(data) if locator.compression.is_none() => return Ok(put(out, data, charset, document)),
            Storage::InRow(data) => Some(Content::InRow(data.to_vec()).stored_with(locator.compression)),
            _ if value.is_old => return Ok(Err(Gap::NotLogged(OLD_OUT_OF_ROW))),
            _ => self.lobs.content(self.spools, stored, self.format.table.lob_block_size(value.number), self.key)?,
        };
        match content {
            Some(content) => self.write_content(value, content, charset, document, out),
            None if locator.compression.is_some() && matches!(locator.storage, Storage::Map { .. }) => {
                Ok(Err(Gap::Unreadable(COMPRESSED_MAP)))
            }
            None => Ok(Err(Gap::NotLogged(PARTLY_LOGGED))),
        }
    }

    fn write_long(
        &mut self,
        change: &RowChange<'_>,
        value: &Special<'_>,
        stored: &[u8],
        charset: Option<Charset>,
        out: &mut Vec<u8>,
    ) -> Written<'r> {
        if value.is_old && change.long.is_old_omitted {
            Ok(Err(Gap::NotLogged(OLD_TOO_LARGE)))
        } else if value.is_old || change.long.new.is_empty() {
            Ok(put(out, stored, charset, None))
        } else {
            let spans = change.long.new.iter().map(|(offset, length)| Span::own(*offset, *length)).collect();
            self.write_content(value, Content::Spans(Default::default(), spans), charset, None, out)
        }
    }

    fn write_content(
        &mut self,
        value: &Special<'_>,
        content: Content,
        charset: Option<Charset>,
        document: Option<Document>,
        out: &mut Vec<u8>,
    ) -> Written<'r> {
        let length = content.length();
        let is_small = length <= PIECE_BYTES as u64;
        if document.is_some() && length > MAX_DOCUMENT_BYTES {
            return Ok(Err(Gap::Unreadable(DOCUMENT_TOO_LARGE)));
        } else if matches!(content, Content::Spans(..)) && (charset, document) == (None, None) && is_small {
            out.push(wire::delimited_key(column::RAW));
            wire::put_varint(out, length);
            return Ok(self.spools.read_all(&content, out)?.map_err(Gap::Unreadable));
        } else if is_small && charset == Some(Charset::UTF16) && self.spools.write_text(&content, out) {
            return Ok(Ok(()));
        } else if document.is_some() || is_small {
            self.stored.clear();
            let read = self.spools.read_all(&content, self.stored)?.map_err(Gap::Unreadable);
            return Ok(read.and_then(|()| put(out, self.stored, charset, document)));
        } else if value.is_old {
            return Ok(Err(Gap::NotLogged(OLD_TOO_LARGE)));
        }
        let mut large = LobValue::new(&value.column.name, self.spools, content, charset);
        if let Err(flaw) = large.verify()? {
            return Ok(Err(Gap::Unreadable(flaw)));
        }
        self.rest.large.push(large);
        wire::put_bytes(out, column::CHUNKED, &[]);
        Ok(Ok(()))
    }

    fn unsupported_reason(&self, column: &StoredColumn) -> &'r str {
        let definition = column.place.and_then(|place| self.format.table.definition.columns.get(usize::from(place)));
        definition.map_or("", |definition| &definition.unsupported_reason)
    }
}

fn put(
    out: &mut Vec<u8>,
    data: &[u8],
    charset: Option<Charset>,
    document: Option<Document>,
) -> Result<(), Gap<'static>> {
    match (document, charset) {
        // Oracle's drivers read an empty LOB in such a column as NULL.
        (Some(_), _) if data.is_empty() => wire::put_uint(out, column::NULL, 1),
        (Some(document), _) => document.write(data, out).map_err(Gap::Unreadable)?,
        (None, Some(charset)) => charset.write(data, out),
        (None, None) => wire::put_bytes(out, column::RAW, data),
    }
    Ok(())
}
