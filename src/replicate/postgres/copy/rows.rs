//! Writes the copied rows of one table, with COPY wherever a row comes in one piece.

use std::{pin::Pin, rc::Rc};

use bytes::Bytes;
use futures_util::SinkExt;
use tokio_postgres::CopyInSink;

use super::binary::BinaryLoad;
use crate::{
    error::Result,
    lcr::{
        chunks::{chunked_values, is_chunk},
        field,
    },
    proto::{CommandType, RowLcr, TableDefinition},
    replicate::{
        failure::broken_stream,
        postgres::{
            applier::Applier,
            net::cells::Buffer,
            statement::{Change, parameter},
            target::Target,
            value::{Substitutes, write_field},
            watch::Watch,
        },
        row::EncodedRow,
    },
};

const BUFFER_BYTES: usize = 128 << 10;

/// The table whose rows are arriving.
pub struct Loading {
    pub definition: TableDefinition,
    pub target: Rc<Target>,
    statement: Option<CopyStatement>,
    /// The one COPY for all rows, if they come in its binary format.
    binary: Option<BinaryLoad>,
}

/// An open COPY, for rows that have these columns.
struct CopyStatement {
    names: Vec<String>,
    /// Where each goes, if it is written.
    places: Vec<Option<usize>>,
    sink: Pin<Box<CopyInSink<Bytes>>>,
    lines: Vec<u8>,
    values: Buffer,
}

impl Loading {
    pub fn new(definition: TableDefinition, target: Target) -> Self {
        Self { definition, target: Rc::new(target), statement: None, binary: None }
    }

    /// Adds a row to the open COPY without decoding it. False, with nothing added, if it needs [`Self::add`].
    pub fn add_encoded(&mut self, row: &EncodedRow<'_>, substitutes: Substitutes) -> bool {
        let Some(statement) = &mut self.statement else { return false };
        let length = statement.lines.len();
        let is_added = row.command == CommandType::Insert
            && (row.owner, row.name) == (&self.definition.object_owner, &self.definition.object_name)
            && statement.push_encoded(row, &self.target, substitutes).is_some();
        if !is_added {
            statement.lines.truncate(length);
        }
        is_added
    }

    pub async fn add(&mut self, applier: &mut Applier<'_>, row: RowLcr) -> Result<()> {
        let Applier { database, rows, options, .. } = applier;
        if (&row.object_owner, &row.object_name) != (&self.definition.object_owner, &self.definition.object_name) {
            return Err(broken_stream("a copied row follows another table's definition"));
        }
        let names = || row.new_values.iter().map(|column| &column.name);
        if !self.statement.as_ref().is_some_and(|open| names().eq(&open.names)) || chunked_values(&row) > 0 {
            self.end_statement(&database.watch).await?;
            let is_written = |place: &usize| !self.target.columns[*place].generated;
            let places = names().map(|name| Ok(self.target.place(name)?.filter(is_written)));
            let places = places.collect::<Result<Vec<_>>>()?;
            let list: Vec<_> =
                places.iter().flatten().map(|place| self.target.columns[*place].quoted.as_str()).collect();
            if is_chunk(&row) || chunked_values(&row) > 0 || list.is_empty() {
                let position = String::new();
                let transaction_id = String::new();
                let target = self.target.clone();
                let change =
                    Change { position, transaction_id, row, target, substitutes: options.substitutes, can_copy: true };
                return rows.write(database, change).await;
            }
            rows.finish(database).await?;
            let sql = format!("COPY {} ({}) FROM STDIN", self.target.name.sql(), list.join(", "));
            let sink = Box::pin(database.copy_in(&sql).await?);
            let names = names().cloned().collect();
            self.statement = Some(CopyStatement { names, places, sink, lines: Vec::new(), values: Buffer::default() });
        }
        let Some(CopyStatement { places, lines, .. }) = &mut self.statement else { return Ok(()) };
        for (column, place) in row.new_values.iter().zip(places) {
            if let (Some(value), Some(place)) = (&column.value, place) {
                parameter(&self.target.columns[*place], value, options.substitutes)?.write_field(lines);
                lines.push(b'\t');
            }
        }
        end_line(lines);
        Ok(())
    }

    pub async fn add_binary(&mut self, applier: &mut Applier<'_>, data: Vec<u8>) -> Result<()> {
        let load = match &mut self.binary {
            Some(load) => load,
            none => none.insert(BinaryLoad::begin(applier, &self.definition, &self.target).await?),
        };
        load.send(&applier.database, data).await
    }

    pub fn is_full(&self) -> bool {
        self.statement.as_ref().is_some_and(|open| open.lines.len() >= BUFFER_BYTES)
    }

    pub async fn send(&mut self, watch: &Watch) -> Result<()> {
        let Some(CopyStatement { sink, lines, .. }) = &mut self.statement else { return Ok(()) };
        let full = std::mem::replace(lines, Vec::with_capacity(BUFFER_BYTES + BUFFER_BYTES / 8));
        watch.call(sink.send(full.into())).await
    }

    /// Waits until the destination has every row.
    pub async fn finish(&mut self, applier: &mut Applier<'_>) -> Result<()> {
        if let Some(load) = self.binary.take() {
            load.finish(&mut applier.database).await?;
        }
        self.end_statement(&applier.database.watch).await?;
        applier.rows.finish(&mut applier.database).await?;
        applier.database.settle().await
    }

    async fn end_statement(&mut self, watch: &Watch) -> Result<()> {
        let Some(CopyStatement { mut sink, lines, .. }) = self.statement.take() else { return Ok(()) };
        watch.call(sink.send(lines.into())).await?;
        watch.call(sink.as_mut().finish()).await.map(drop)
    }
}

impl CopyStatement {
    fn push_encoded(&mut self, row: &EncodedRow<'_>, target: &Target, substitutes: Substitutes) -> Option<()> {
        let mut columns = row.columns();
        self.values.clear();
        for (name, place) in self.names.iter().zip(&self.places) {
            let value = columns.next()?.ok().filter(|value| !value.is_old && value.name == name.as_bytes())?;
            let Some(place) = place else {
                // A value that is not written may still have pieces to come.
                (value.kind != field::column::CHUNKED).then_some(())?;
                continue;
            };
            let column = &target.columns[*place];
            let cell = self.values.push_value(&value, column, substitutes)?;
            write_field(&mut self.lines, self.values.get(cell), column.storage);
            self.lines.push(b'\t');
        }
        columns.next().is_none().then(|| end_line(&mut self.lines))
    }
}

/// In place of the tab after the last field.
fn end_line(lines: &mut Vec<u8>) {
    lines.pop();
    lines.push(b'\n');
}
