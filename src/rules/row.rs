//! Reads an encoded `RowLcr` in place.

use crate::{
    lcr::{
        Operation,
        field::{column, row},
        wire::{self, Content, Field, Malformed},
    },
    proto::CommandType,
};

pub const LOB_COLUMN: u8 = 7;
pub const OLD_VALUE_CHUNK: u8 = 12;

/// A row before or after a change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Image {
    Old,
    New,
}

impl Image {
    /// The field of `RowLcr` that lists its values.
    pub fn field(self) -> u8 {
        match self {
            Self::Old => row::OLD_VALUES,
            Self::New => row::NEW_VALUES,
        }
    }
}

pub struct Row<'a> {
    pub encoded: &'a [u8],
    /// A LOB operation counts as an update.
    pub operation: Operation,
    /// Set for a LOB operation only.
    pub lob_column: Option<&'a [u8]>,
    pub old_value_chunk: bool,
}

#[derive(Clone, Copy)]
pub struct Column<'a> {
    pub name: &'a [u8],
    pub value: Field<'a>,
}

impl<'a> Row<'a> {
    pub fn parse(encoded: &'a [u8]) -> Result<Self, Malformed> {
        let mut command = 0;
        let mut lob_column = None;
        let mut old_value_chunk = false;
        for field in wire::fields(encoded) {
            let field = field?;
            match (u8::try_from(field.number), field.content) {
                (Ok(row::COMMAND_TYPE), Content::Varint(number)) => command = number as i32,
                (Ok(LOB_COLUMN), Content::Delimited(name @ [_, ..])) => lob_column = Some(name),
                (Ok(OLD_VALUE_CHUNK), Content::Varint(truth)) => old_value_chunk = truth != 0,
                _ => {}
            }
        }
        let operation = match (CommandType::try_from(command), lob_column) {
            (Ok(CommandType::Insert), None) => Operation::Insert,
            (Ok(CommandType::Delete), None) => Operation::Delete,
            (Ok(CommandType::Update), None)
            | (Ok(CommandType::LobWrite | CommandType::LobTrim | CommandType::LobErase), Some(_)) => Operation::Update,
            _ => return Err(Malformed),
        };
        Ok(Self { encoded, operation, lob_column, old_value_chunk })
    }

    /// The entries of `old_values` or `new_values`.
    pub fn listed(&self, image: Image) -> impl Iterator<Item = Result<Column<'a>, Malformed>> + use<'a> {
        let fields = wire::fields(self.encoded).flatten();
        fields.filter(move |field| field.number == u32::from(image.field())).map(Column::parse)
    }

    /// The value field that a column has before or after the change, if that was logged.
    pub fn value(&self, name: &str, image: Image) -> Option<Field<'a>> {
        let find =
            |image| Some(self.listed(image).map_while(Result::ok).find(|column| column.name == name.as_bytes())?.value);
        match (self.lob_column, image) {
            // A piece is not the value, and the other columns of a LOB operation do not change.
            (Some(lob), _) if lob == name.as_bytes() => None,
            (Some(_), _) | (None, Image::New) => find(Image::New).or_else(|| find(Image::Old)),
            (None, Image::Old) => find(Image::Old),
        }
    }
}

impl<'a> Column<'a> {
    #[inline]
    fn parse(entry: Field<'a>) -> Result<Self, Malformed> {
        let Content::Delimited(encoded) = entry.content else { return Err(Malformed) };
        let mut name = &[][..];
        let mut value = None;
        for field in wire::fields(encoded) {
            match field? {
                Field { number, content: Content::Delimited(bytes), .. } if number == u32::from(column::NAME) => {
                    name = bytes
                }
                field => value = Some(field),
            }
        }
        Ok(Self { name, value: value.ok_or(Malformed)? })
    }
}
