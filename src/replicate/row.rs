//! A row LCR that is read where it lies. Decoding one costs two allocations for each column, which is more than all else
//! that apply does with it.

use prost::Message;

use super::failure::broken_stream;
use crate::{
    client,
    error::{Error, Result},
    lcr::{
        Scn, field,
        wire::{self, Content},
    },
    proto::{Column, CommandType, Lcr, RowLcr, column::Value, lcr::Kind},
};

const LAST_CHUNK: u8 = 10;
const PIECEWISE: u8 = 11;
const TYPED_TEXT: u32 = 2;

#[derive(Default)]
pub struct EncodedRow<'a> {
    pub position: &'a str,
    pub transaction_id: &'a str,
    pub commit_scn: Scn,
    pub command: CommandType,
    pub owner: &'a str,
    pub name: &'a str,
    pub row_id: &'a [u8],
    pub last_chunk: bool,
    pub piecewise: bool,
    lcr: &'a [u8],
    row: &'a [u8],
}

pub struct EncodedColumn<'a> {
    pub is_old: bool,
    pub name: &'a [u8],
    /// The number of the field that holds the value.
    pub kind: u8,
    /// That field's bytes, if it has a length.
    pub content: &'a [u8],
    /// Its bits, if it is a boolean or a double.
    pub bits: u64,
    column: &'a [u8],
}

impl<'a> EncodedRow<'a> {
    /// `None` for an LCR of another kind.
    pub fn read(lcr: &'a [u8]) -> Result<Option<Self>> {
        let mut read = Self { lcr, ..Self::default() };
        let mut row = None;
        for part in wire::fields(lcr) {
            let part = part?;
            match (number(&part), part.content) {
                (field::lcr::POSITION, Content::Delimited(position)) => read.position = text(position)?,
                (field::lcr::TRANSACTION_ID, Content::Delimited(id)) => read.transaction_id = text(id)?,
                (field::lcr::COMMIT_SCN, Content::Varint(scn)) => read.commit_scn = scn,
                (field::lcr::ROW, Content::Delimited(bytes)) => row = Some(bytes),
                _ => {}
            }
        }
        let Some(row) = row else { return Ok(None) };
        read.row = row;
        for part in wire::fields(row) {
            let part = part?;
            match (number(&part), part.content) {
                (field::row::COMMAND_TYPE, Content::Varint(command)) => {
                    read.command = CommandType::try_from(command as i32).unwrap_or_default();
                }
                (field::row::OBJECT_OWNER, Content::Delimited(owner)) => read.owner = text(owner)?,
                (field::row::OBJECT_NAME, Content::Delimited(name)) => read.name = text(name)?,
                (field::row::ROW_ID, Content::Delimited(id)) => read.row_id = id,
                (LAST_CHUNK, Content::Varint(flag)) => read.last_chunk = flag != 0,
                (PIECEWISE, Content::Varint(flag)) => read.piecewise = flag != 0,
                _ => {}
            }
        }
        Ok(Some(read))
    }

    /// The LCR without its `kind`, and its row. Fails at a command or a kind of value that this version does not know.
    pub fn decode(&self) -> Result<(Lcr, RowLcr)> {
        let mut lcr = client::decode_lcr(self.lcr)?;
        match lcr.kind.take() {
            Some(Kind::Row(row)) => Ok((lcr, row)),
            _ => Err(broken_stream("an LCR has two kinds")),
        }
    }

    /// The old and the new values, in their order on the wire.
    pub fn columns(&self) -> impl Iterator<Item = Result<EncodedColumn<'a>>> {
        wire::fields(self.row).filter_map(|part| match part.map(|part| (number(&part), part.content)) {
            Ok((field::row::OLD_VALUES, Content::Delimited(column))) => Some(EncodedColumn::read(column, true)),
            Ok((field::row::NEW_VALUES, Content::Delimited(column))) => Some(EncodedColumn::read(column, false)),
            Ok(_) => None,
            Err(malformed) => Some(Err(malformed.into())),
        })
    }
}

impl<'a> EncodedColumn<'a> {
    #[inline]
    fn read(column: &'a [u8], is_old: bool) -> Result<Self> {
        let mut read = Self { is_old, name: &[], kind: 0, content: &[], bits: 0, column };
        for part in wire::fields(column) {
            let part = part?;
            match (number(&part), part.content) {
                (field::column::NAME, Content::Delimited(name)) => read.name = name,
                (kind, Content::Delimited(content)) => (read.kind, read.content) = (kind, content),
                (kind, Content::Varint(bits) | Content::Fixed64(bits)) => (read.kind, read.bits) = (kind, bits),
                (kind, _) => read.kind = kind,
            }
        }
        Ok(read)
    }

    /// The text of a `TypedValue`, unless that is empty.
    pub fn typed_text(&self) -> Option<&'a [u8]> {
        wire::fields(self.content).find_map(|part| match part {
            Ok(wire::Field { number: TYPED_TEXT, content: Content::Delimited(text), .. }) => Some(text),
            _ => None,
        })
    }

    /// `None` for a kind of value that this version does not know.
    pub fn decode(&self) -> Option<Value> {
        Column::decode(self.column).ok()?.value
    }
}

fn number(field: &wire::Field<'_>) -> u8 {
    u8::try_from(field.number).unwrap_or(0)
}

fn text(bytes: &[u8]) -> Result<&str, Error> {
    str::from_utf8(bytes).map_err(|_| wire::Malformed.into())
}
