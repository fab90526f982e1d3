//! Rewrites a kept row on its wire bytes: row migration, then transformations.

use rustc_hash::FxHashMap;

use super::{
    reshape::{self, ColumnMap, Step},
    row::{Column, Image, LOB_COLUMN, OLD_VALUE_CHUNK, Row},
};
use crate::{
    error::{Error, Result},
    lcr::{
        Operation,
        field::{column, row as field},
        wire,
    },
    proto::{TableDefinition, ValueKind},
};

/// What one rule does to the rows of one table.
pub struct Rewrite {
    owner: String,
    name: String,
    old: ColumnMap,
    new: ColumnMap,
    /// The columns that a migrated insert must have, by their names in the source and in the table's order.
    pub whole_row: Vec<String>,
    places: FxHashMap<Vec<u8>, usize>,
}

impl Rewrite {
    pub fn new(steps: &[Step], table: &TableDefinition) -> Result<Self> {
        let (owner, name) = reshape::table_name(steps, &table.object_owner, &table.object_name);
        let captured = table.columns.iter().filter(|column| column.kind() != ValueKind::Unspecified);
        let kept = captured.map(|column| &column.name).filter(|name| reshape::trace(steps, Image::New, name).is_some());
        let whole_row: Vec<String> = kept.cloned().collect();
        Ok(Self {
            owner: owner.to_owned(),
            name: name.to_owned(),
            old: ColumnMap::new(steps, Image::Old, table)?,
            new: ColumnMap::new(steps, Image::New, table)?,
            places: whole_row.iter().enumerate().map(|(place, name)| (name.clone().into_bytes(), place)).collect(),
            whole_row,
        })
    }

    /// Each column of `whole_row` as an update leaves it, and the list that says so.
    pub fn after_update<'a>(&self, row: &Row<'a>) -> Result<Vec<Option<(Image, Column<'a>)>>> {
        let mut columns = vec![None; self.whole_row.len()];
        for image in [Image::Old, Image::New] {
            for column in row.listed(image) {
                let column = column?;
                if let Some(place) = self.places.get(column.name) {
                    columns[*place] = Some((image, column));
                }
            }
        }
        Ok(columns)
    }

    fn map(&self, image: Image) -> &ColumnMap {
        match image {
            Image::Old => &self.old,
            Image::New => &self.new,
        }
    }

    #[inline]
    fn new_name(&self, image: Image, name: &[u8]) -> Result<Option<&str>> {
        let unknown = || Error::internal("a row has a column that its table's definition lacks");
        self.map(image).names.get(name).map(Option::as_deref).ok_or_else(unknown)
    }

    /// Appends a column to `list` under the name that it gets in `image`, unless it is removed.
    #[inline]
    fn put(&self, column: Column<'_>, image: Image, list: Image, out: &mut Vec<u8>) -> Result<()> {
        if let Some(name) = self.new_name(image, column.name)? {
            let start = wire::open(out, list.field());
            wire::put_bytes(out, column::NAME, name.as_bytes());
            out.extend_from_slice(column.value.encoded);
            wire::close(out, start);
        }
        Ok(())
    }
}

/// What an update becomes when it crosses the edge of a subset.
pub enum Migration {
    /// Holds the list that each column of the whole row comes from.
    Insert(Vec<Image>),
    Delete,
}

/// What to do to a row that is kept.
pub struct Treatment<'a> {
    /// `None` leaves the row as it is.
    pub(super) rewrite: Option<&'a Rewrite>,
    pub(super) migration: Option<Migration>,
}

impl Treatment<'_> {
    pub fn changes_nothing(&self) -> bool {
        self.rewrite.is_none()
    }

    /// Appends the treated form of an encoded `RowLcr`: the row that was evaluated, or a LOB write that continues it.
    /// Returns false, having appended nothing, for a piece of a value that the treated row no longer has.
    pub fn apply(&self, row: &[u8], out: &mut Vec<u8>) -> Result<bool> {
        let Some(rewrite) = self.rewrite else {
            out.extend_from_slice(row);
            return Ok(true);
        };
        let row = Row::parse(row)?;
        match row.lob_column {
            Some(lob_column) => self.write_piece(rewrite, &row, lob_column, out),
            None => self.write_row(rewrite, &row, out).map(|()| true),
        }
    }

    fn write_row(&self, rewrite: &Rewrite, row: &Row<'_>, out: &mut Vec<u8>) -> Result<()> {
        let operation = match self.migration {
            Some(Migration::Insert(_)) => Operation::Insert,
            Some(Migration::Delete) => Operation::Delete,
            None => row.operation,
        };
        wire::put_uint(out, field::COMMAND_TYPE, operation as u64);
        write_names(rewrite, row, &[field::COMMAND_TYPE], out);
        let images: &[Image] = match operation {
            Operation::Insert => &[Image::New],
            Operation::Update => &[Image::Old, Image::New],
            Operation::Delete => &[Image::Old],
        };
        for &image in images {
            if matches!(self.migration, Some(Migration::Insert(_))) {
                let mut columns = rewrite.after_update(row)?.into_iter().flatten();
                columns.try_for_each(|(_, column)| rewrite.put(column, image, image, out))?;
            } else {
                row.listed(image).try_for_each(|column| rewrite.put(column?, image, image, out))?;
            }
            out.extend_from_slice(&rewrite.map(image).added);
        }
        Ok(())
    }

    fn write_piece(&self, rewrite: &Rewrite, row: &Row<'_>, lob_column: &[u8], out: &mut Vec<u8>) -> Result<bool> {
        let from = if row.old_value_chunk { Image::Old } else { Image::New };
        let image = match &self.migration {
            Some(Migration::Insert(sources)) => {
                rewrite.places.get(lob_column).filter(|place| sources[**place] == from).map(|_| Image::New)
            }
            Some(Migration::Delete) => Some(from).filter(|from| *from == Image::Old),
            None => Some(from),
        };
        let Some(image) = image else { return Ok(false) };
        let Some(name) = rewrite.new_name(image, lob_column)? else { return Ok(false) };
        write_names(rewrite, row, &[LOB_COLUMN, OLD_VALUE_CHUNK], out);
        row.listed(Image::Old).try_for_each(|column| rewrite.put(column?, Image::Old, Image::Old, out))?;
        row.listed(Image::New).try_for_each(|column| rewrite.put(column?, image, Image::New, out))?;
        wire::put_bytes(out, LOB_COLUMN, name.as_bytes());
        if image == Image::Old {
            wire::put_uint(out, OLD_VALUE_CHUNK, 1);
        }
        Ok(true)
    }
}

/// Writes the table's new names, and copies every field but the values and those in `except`.
fn write_names(rewrite: &Rewrite, row: &Row<'_>, except: &[u8], out: &mut Vec<u8>) {
    wire::put_bytes(out, field::OBJECT_OWNER, rewrite.owner.as_bytes());
    wire::put_bytes(out, field::OBJECT_NAME, rewrite.name.as_bytes());
    for other in wire::fields(row.encoded).flatten() {
        match u8::try_from(other.number) {
            Ok(field::OBJECT_OWNER | field::OBJECT_NAME | field::OLD_VALUES | field::NEW_VALUES) => {}
            Ok(number) if except.contains(&number) => {}
            _ => out.extend_from_slice(other.encoded),
        }
    }
}
