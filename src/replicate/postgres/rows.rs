//! Sends row changes, and gathers the pieces of large values in the destination, so that none is held here.

use super::{
    conflicts::Resolver,
    database::Database,
    statement::{Change, PIECES, Sql, parameter, piece, slot},
    value::Parameter,
};
use crate::{
    error::Result,
    lcr::chunks::{chunked_values, is_chunk, piece_length},
    proto::{Chunked, Column, CommandType, RowLcr, column::Value},
    replicate::failure::broken_stream,
};

#[derive(Default)]
pub struct RowWriter {
    waiting: Option<Waiting>,
    has_table: bool,
    /// Without one, a conflict is an error.
    pub resolver: Option<Resolver>,
}

/// A change whose pieces are still coming.
struct Waiting {
    change: Change,
    /// The values that lack their last piece.
    unfinished: usize,
    next_offset: u64,
}

impl RowWriter {
    pub async fn write(&mut self, database: &mut Database, mut change: Change) -> Result<()> {
        if self.waiting.as_ref().is_some_and(|waiting| waiting.continues_with(&change.row)) {
            return self.add_piece(database, &change.row).await;
        }
        self.finish(database).await?;
        if is_chunk(&change.row) {
            return Err(change.blame(broken_stream("a piece has no row")));
        }
        if change.row.command_type() == CommandType::LobWrite && !change.row.last_chunk {
            // Each write to a value rewrites all of it, so the pieces become one write.
            let first = change.row.clone();
            let is_piece = |column: &&mut Column| column.name == first.lob_column;
            change
                .row
                .new_values
                .iter_mut()
                .filter(is_piece)
                .for_each(|it| it.value = Some(Value::Chunked(Chunked {})));
            self.waiting = Some(Waiting { change, unfinished: 1, next_offset: first.lob_offset });
            return self.add_piece(database, &first).await;
        }
        match chunked_values(&change.row) {
            0 => self.send(database, change).await,
            unfinished => {
                self.waiting = Some(Waiting { change, unfinished, next_offset: 1 });
                Ok(())
            }
        }
    }

    pub fn is_waiting(&self) -> bool {
        self.waiting.is_some()
    }

    /// Called before anything that is not a row.
    pub async fn finish(&mut self, database: &mut Database) -> Result<()> {
        let Some(Waiting { change, unfinished, .. }) = self.waiting.take() else { return Ok(()) };
        if unfinished > 0 && !change.row.piecewise {
            return Err(change.blame(broken_stream("a chunked value lacks a piece")));
        }
        self.send(database, change).await?;
        database.send(Sql { text: format!("TRUNCATE {PIECES}"), parameters: Vec::new() }, None).await
    }

    async fn send(&self, database: &mut Database, change: Change) -> Result<()> {
        // A copy's rows have no position, and no conflicts but with each other.
        if let Some(resolver) = &self.resolver
            && !change.position.is_empty()
        {
            return resolver.write(database, change).await;
        }
        match change.statement() {
            Ok(sql) => database.send(sql, Some(change)).await,
            // An earlier change's failure comes first.
            Err(error) => database.settle().await.and(Err(change.blame(error))),
        }
    }

    async fn add_piece(&mut self, database: &mut Database, write: &RowLcr) -> Result<()> {
        if !std::mem::replace(&mut self.has_table, true) {
            database.define(&format!("CREATE TABLE {PIECES} (slot integer, place bigint, piece bytea)")).await?;
        }
        let Some(waiting) = &mut self.waiting else { return Ok(()) };
        if let Some(sql) = waiting.stage(write).map_err(|error| waiting.change.blame(error))? {
            database.send(sql, None).await?;
        }
        if waiting.unfinished == 0 { self.finish(database).await } else { Ok(()) }
    }
}

impl Waiting {
    fn continues_with(&self, next: &RowLcr) -> bool {
        let row = &self.change.row;
        let is_same_lob = || (&row.row_id, &row.lob_column) == (&next.row_id, &next.lob_column);
        next.command_type() == CommandType::LobWrite
            && (next.piecewise, next.lob_offset) == (row.piecewise, self.next_offset)
            && (!row.piecewise || is_same_lob())
    }

    fn stage(&mut self, write: &RowLcr) -> Result<Option<Sql>> {
        let (Change { target, substitutes, .. }, value) = (&self.change, piece(write)?);
        self.next_offset += piece_length(value).ok_or_else(|| broken_stream("a piece is neither text nor bytes"))?;
        if write.last_chunk {
            (self.unfinished, self.next_offset) = (self.unfinished - 1, 1);
        }
        let Some(place) = target.place(&write.lob_column)? else { return Ok(None) };
        let bytes = parameter(&target.columns[place], value, *substitutes)?.bytes().to_vec();
        let numbers = [slot(write.old_value_chunk, place), write.lob_offset].map(Parameter::number);
        let parameters = numbers.into_iter().chain([Parameter::Bytes(bytes)]).collect();
        Ok(Some(Sql { text: format!("INSERT INTO {PIECES} VALUES ($1, $2, $3)"), parameters }))
    }
}
