//! Sends a source table's rows to a temporary table of the destination.

use std::{collections::VecDeque, pin::Pin};

use bytes::Bytes;
use futures_util::SinkExt;
use tokio_postgres::CopyInSink;

use super::compare::{Compared, Comparison, SOURCE_ROWS};
use crate::{
    error::Result,
    lcr::field::column as kind,
    proto::CommandType,
    replicate::{
        failure::broken_stream,
        postgres::{
            database::Database,
            statement::{parameter, piece},
            value::{Storage, Substitutes, is_plain_timestamp, write_field},
            watch::Watch,
        },
        row::{EncodedColumn, EncodedRow},
    },
};

const BUFFER_BYTES: usize = 256 << 10;
/// U+FFFD is the nearest that a destination can have to NUL.
const SUBSTITUTES: Substitutes = Substitutes { nul: true, unavailable: false };

pub struct Loader<'a> {
    columns: &'a [Compared<'a>],
    watch: &'a Watch,
    sink: Pin<Box<CopyInSink<Bytes>>>,
    buffer: Vec<u8>,
    /// The row's values that are still to come in pieces, each with the text that follows it in the line.
    unfinished: VecDeque<(&'a Compared<'a>, Vec<u8>)>,
}

impl<'a> Loader<'a> {
    pub async fn begin(database: &'a mut Database, comparison: &'a Comparison<'a>) -> Result<Self> {
        let sink = Box::pin(database.copy_in(&format!("COPY {SOURCE_ROWS} FROM STDIN")).await?);
        Ok(Self {
            columns: &comparison.columns,
            watch: &database.watch,
            sink,
            buffer: Vec::new(),
            unfinished: VecDeque::new(),
        })
    }

    pub async fn add(&mut self, row: &EncodedRow<'_>) -> Result<()> {
        match row.command {
            CommandType::Insert if self.unfinished.is_empty() => self.add_row(row)?,
            CommandType::LobWrite => self.add_piece(row)?,
            _ => return Err(broken_stream("a copied row is not an insert, or lacks a piece")),
        }
        if self.buffer.len() >= BUFFER_BYTES {
            let full = std::mem::replace(&mut self.buffer, Vec::with_capacity(2 * BUFFER_BYTES));
            self.watch.call(self.sink.send(full.into())).await?;
        }
        Ok(())
    }

    /// Gives the number of rows.
    pub async fn finish(mut self) -> Result<u64> {
        if !self.unfinished.is_empty() {
            return Err(broken_stream("a chunked value lacks a piece"));
        }
        self.watch.call(self.sink.send(self.buffer.into())).await?;
        self.watch.call(self.sink.as_mut().finish()).await
    }

    fn add_row(&mut self, row: &EncodedRow<'_>) -> Result<()> {
        let mut values = Vec::with_capacity(self.columns.len());
        for value in row.columns() {
            values.push(value?);
        }
        for (index, column) in self.columns.iter().enumerate() {
            let out = self.unfinished.back_mut().map_or(&mut self.buffer, |(_, rest)| rest);
            if index > 0 {
                out.push(b'\t');
            }
            let is_its = |value: &&EncodedColumn<'_>| value.name == column.source_name.as_bytes();
            match values.get(index).filter(is_its).or_else(|| values.iter().find(is_its)) {
                Some(value) if value.kind == kind::CHUNKED => {
                    write_field(out, Some(b""), column.target.storage);
                    self.unfinished.push_back((column, Vec::new()));
                }
                Some(value) => write_value(out, value, column)?,
                None => write_field(out, None, Storage::Text),
            }
        }
        self.unfinished.back_mut().map_or(&mut self.buffer, |(_, rest)| rest).push(b'\n');
        Ok(())
    }

    /// A piece goes straight into its field, so that no value is held whole.
    fn add_piece(&mut self, row: &EncodedRow<'_>) -> Result<()> {
        let (_, write) = row.decode()?;
        if !self.columns.iter().any(|column| column.source_name == write.lob_column) {
            return Ok(());
        }
        let next = self.unfinished.front().filter(|(column, _)| column.source_name == write.lob_column);
        let (column, rest) = next.ok_or_else(|| broken_stream("a piece is out of order"))?;
        let value = parameter(column.target, piece(&write)?, SUBSTITUTES)?;
        match column.target.storage {
            Storage::Bytes => self.buffer.extend_from_slice(hex::encode(value.bytes()).as_bytes()),
            Storage::Text | Storage::Parsed | Storage::Uuid | Storage::Vector(_) => value.write_field(&mut self.buffer),
        }
        if write.last_chunk {
            self.buffer.extend_from_slice(rest);
            self.unfinished.pop_front();
        }
        Ok(())
    }
}

/// Most values are their own bytes, and need no decoding.
fn write_value(out: &mut Vec<u8>, value: &EncodedColumn<'_>, column: &Compared<'_>) -> Result<()> {
    let is_verbatim = match value.kind {
        kind::NUMBER => true,
        kind::TEXT => !value.content.contains(&0),
        kind::TIMESTAMP | kind::ZONED_TIMESTAMP => is_plain_timestamp(value.content),
        _ => false,
    };
    if is_verbatim {
        write_field(out, Some(value.content), column.target.storage);
        return Ok(());
    }
    let value = value.decode().ok_or_else(|| broken_stream("a value is of an unknown kind"))?;
    parameter(column.target, &value, SUBSTITUTES)?.write_field(out);
    Ok(())
}
