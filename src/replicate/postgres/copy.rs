//! Loads a copy in one transaction, with the state that says it is there. An interrupted one leaves no trace.

use std::{pin::Pin, rc::Rc};

use bytes::Bytes;
use futures_util::SinkExt;
use tokio_postgres::CopyInSink;

use super::{
    applier::Applier,
    failure::refused,
    names::TableName,
    schema,
    state::{Phase, Table},
    statement::{Change, parameter},
    target::Target,
};
use crate::{
    error::{Reason, Result},
    lcr::{
        Scn,
        chunks::{chunked_values, is_chunk},
    },
    proto::{Lcr, RowLcr, TableDefinition, lcr::Kind},
    replicate::{
        destination::FirstCopy,
        failure::{broken_stream, stop},
        stream_name,
    },
};

const BUFFER_BYTES: usize = 256 << 10;

/// The copy that is arriving.
#[derive(Default)]
pub struct Copy {
    loading: Option<Loading>,
    loaded: Vec<TableDefinition>,
}

/// The table whose rows are arriving.
struct Loading {
    definition: TableDefinition,
    target: Rc<Target>,
    needs_keys: bool,
    row_count: u64,
    statement: Option<CopyStatement>,
}

/// An open COPY, for rows that have these columns.
struct CopyStatement {
    names: Vec<String>,
    /// Where each goes, if it is written.
    places: Vec<Option<usize>>,
    sink: Pin<Box<CopyInSink<Bytes>>>,
    buffer: Vec<u8>,
}

impl Applier<'_> {
    pub(super) async fn load_copied(&mut self, lcr: Lcr) -> Result<()> {
        match lcr.kind {
            Some(Kind::Row(row)) => {
                if let Some(mut table) = self.copy.loading.take() {
                    table.add(self, row).await.map_err(|error| error.at(copying(&table.definition)))?;
                    self.copy.loading = Some(table);
                }
            }
            Some(Kind::Table(definition)) => {
                finish(self).await?;
                self.source.learn_from_definition(&definition);
                let place = copying(&definition);
                self.copy.loading = begin(self, definition).await.map_err(|error| error.at(place))?;
            }
            Some(Kind::Notice(notice)) => tracing::warn!("{}", notice.message),
            _ => return Err(broken_stream("a copy holds an LCR that is neither a table nor a row")),
        }
        Ok(())
    }

    pub(super) async fn record_copy(&mut self, copy_scn: Scn) -> Result<()> {
        finish(self).await?;
        for definition in self.copy.loaded.drain(..) {
            self.state.put(Table { copy_scn, ..Table::new(definition, Phase::Following) });
        }
        Ok(())
    }
}

fn copying(definition: &TableDefinition) -> String {
    format!("cannot copy {}", TableName::of(definition))
}

/// `None` if the name has passed to another table since the stream's position. The stream will tell of both.
async fn begin(applier: &mut Applier<'_>, definition: TableDefinition) -> Result<Option<Loading>> {
    let Applier { database, state, options, .. } = applier;
    let is_first = state.first_copy == FirstCopy::Due;
    let known = state.tables().get(&stream_name(&definition));
    if known.is_some_and(|table| ![0, definition.object_id].contains(&table.definition.object_id)) {
        return Ok(None);
    }
    let stale = known.filter(|table| table.phase == Phase::Stale);
    let existing = Target::read(database, &definition).await?;
    match &existing {
        None => schema::create(database, &definition).await?,
        Some(target) => {
            if (is_first && options.stream.start_over) || stale.is_some() {
                schema::truncate(database, target).await?;
            } else if !target.is_empty(database).await? {
                let remedy = match is_first {
                    true => "Empty it; or replace the rows of every table with --start-over; or, if the destination \
                             already equals the source, give --no-copy"
                        .to_owned(),
                    false => format!("Empty it, or replace its rows with --recopy {}", target.name),
                };
                return Err(stop(Reason::TableNotEmpty, "the destination's table already has rows").remedy(remedy));
            }
            let old = stale.map(|table| table.definition.clone()).unwrap_or_default();
            schema::alter(database, (&old, &definition), options.substitutes).await?;
        }
    }
    let target = Rc::new(Target::require(database, &definition).await?);
    Ok(Some(Loading { definition, target, needs_keys: existing.is_none(), row_count: 0, statement: None }))
}

async fn finish(applier: &mut Applier<'_>) -> Result<()> {
    let Some(mut table) = applier.copy.loading.take() else { return Ok(()) };
    let finished = async {
        table.end_statement().await?;
        applier.rows.finish(&mut applier.database).await?;
        applier.database.settle().await?;
        if table.needs_keys { schema::add_keys(&mut applier.database, &table.definition).await } else { Ok(()) }
    };
    finished.await.map_err(|error| error.at(copying(&table.definition)))?;
    let noun = if table.row_count == 1 { "row" } else { "rows" };
    tracing::info!("copied {} {noun} of {}", table.row_count, table.target.name);
    applier.copy.loaded.push(table.definition);
    Ok(())
}

impl Loading {
    async fn add(&mut self, applier: &mut Applier<'_>, row: RowLcr) -> Result<()> {
        let Applier { database, rows, options, .. } = applier;
        if (&row.object_owner, &row.object_name) != (&self.definition.object_owner, &self.definition.object_name) {
            return Err(broken_stream("a copied row follows another table's definition"));
        }
        self.row_count += u64::from(!is_chunk(&row));
        let names = || row.new_values.iter().map(|column| &column.name);
        if !self.statement.as_ref().is_some_and(|open| names().eq(&open.names)) || chunked_values(&row) > 0 {
            self.end_statement().await?;
            let is_written = |place: &usize| !self.target.columns[*place].generated;
            let places = names().map(|name| Ok(self.target.place(name)?.filter(is_written)));
            let places = places.collect::<Result<Vec<_>>>()?;
            let list: Vec<_> =
                places.iter().flatten().map(|place| self.target.columns[*place].quoted.as_str()).collect();
            if is_chunk(&row) || chunked_values(&row) > 0 || list.is_empty() {
                let (position, transaction_id, target) = (String::new(), String::new(), self.target.clone());
                let change =
                    Change { position, transaction_id, row, target, substitutes: options.substitutes, can_copy: true };
                return rows.write(database, change).await;
            }
            rows.finish(database).await?;
            let sql = format!("COPY {} ({}) FROM STDIN", self.target.name.sql(), list.join(", "));
            let sink = Box::pin(database.copy_in(&sql).await?);
            self.statement =
                Some(CopyStatement { names: names().cloned().collect(), places, sink, buffer: Vec::new() });
        }
        let Some(CopyStatement { places, sink, buffer, .. }) = &mut self.statement else { return Ok(()) };
        for (column, place) in row.new_values.iter().zip(places) {
            if let (Some(value), Some(place)) = (&column.value, place) {
                parameter(&self.target.columns[*place], value, options.substitutes)?.write_field(buffer);
                buffer.push(b'\t');
            }
        }
        buffer.pop();
        buffer.push(b'\n');
        if buffer.len() >= BUFFER_BYTES {
            sink.send(std::mem::take(buffer).into()).await.map_err(refused)?;
        }
        Ok(())
    }

    async fn end_statement(&mut self) -> Result<()> {
        let Some(CopyStatement { mut sink, buffer, .. }) = self.statement.take() else { return Ok(()) };
        sink.send(buffer.into()).await.map_err(refused)?;
        sink.as_mut().finish().await.map(drop).map_err(refused)
    }
}
