//! `with_definitions`: puts a table's definition in front of a row whose reader has not had it in this stream.

use prost::Message;
use rustc_hash::FxHashMap;

use super::{
    definitions::{Definitions, table_key},
    filter::{self, Body, LcrHeader, Names},
};
use crate::{
    error::{Class, Error, Reason, Result},
    lcr::{
        Position, Scn,
        field::{RUN_LCR, lcr as field},
        wire::{self, Content, Malformed},
    },
    proto::TableDefinition,
};

/// Finds a table, by its schema and name in the stream, in the source's dictionary as of an SCN.
pub type LookUp = Box<dyn Fn((&str, &str), Scn) -> Result<Option<TableDefinition>> + Send + Sync>;

pub struct Definer {
    /// For each table, the place in the queue of the last definition sent.
    sent: FxHashMap<Vec<u8>, Vec<u8>>,
    /// The position of the last LCR that the subscriber has.
    last: Vec<u8>,
    /// For a row that no definition in the stream is known to fit.
    pub look_up: LookUp,
}

impl Definer {
    pub fn new(after: &Position) -> Self {
        Self { sent: FxHashMap::default(), last: after.as_bytes().to_vec(), look_up: Box::new(|_, _| Ok(None)) }
    }

    /// Appends `run`, which `definitions` has scanned, to `out`. After a failure, `out` has all that precedes it.
    pub fn copy(&mut self, run: &[u8], definitions: &mut Definitions, out: &mut Vec<u8>) -> Result<()> {
        for lcr in filter::lcrs(run) {
            let lcr = lcr?;
            match (lcr.body, lcr.table()?) {
                (Body::Row(_), Some(table)) => self.define(table, &lcr, definitions, out)?,
                (Body::Table(_), Some(table)) => drop(self.sent.insert(table_key(table), lcr.position.to_vec())),
                _ => {}
            }
            out.extend_from_slice(lcr.encoded);
            lcr.position.clone_into(&mut self.last);
        }
        Ok(())
    }

    fn define(
        &mut self,
        table: Names<'_>,
        row: &LcrHeader<'_>,
        definitions: &mut Definitions,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        let key = table_key(table);
        let sent = self.sent.get(&key).map(Vec::as_slice);
        let place = definitions.in_force(&key, row.position)?;
        if sent.is_some() && (place.is_none() || place == sent) {
            return Ok(());
        }
        let position = Position::parse(row.position).unwrap_or_default().predecessor();
        // There is no room if the stream resumes after this very definition, or between the pieces of a value.
        if position.as_bytes() <= self.last.as_slice() {
            return Ok(());
        }
        if place.is_none() {
            // A later prepare may have sent it.
            definitions.scan(u64::MAX)?;
        }
        let (place, definition) = match definitions.in_force(&key, row.position)?.map(<[u8]>::to_vec) {
            Some(place) => (place.clone(), definitions.read(&place)?),
            None => (row.position.to_vec(), self.find_in_dictionary(table, row)?.encode_to_vec()),
        };
        self.sent.insert(key, place);
        put_definition(out, &position, row, &definition)
    }

    /// DDL that precedes the row in its own transaction would have sent a definition, so the SCN before the commit fits.
    fn find_in_dictionary(&self, (owner, name): Names<'_>, row: &LcrHeader<'_>) -> Result<TableDefinition> {
        let [owner, name, position] = [owner, name, row.position].map(String::from_utf8_lossy);
        (self.look_up)((&owner, &name), row.commit_scn.saturating_sub(1))?.ok_or_else(|| {
            let cause = format!("no definition of {owner:?}.{name:?} is known for the row at position {position}");
            Error::new(Class::FailedPrecondition, Reason::TableUndefined, cause).remedy(
                "Run `tailrace prepare`, which sends it again. If the table or its rules have changed since that row, \
                 read past it without with_definitions",
            )
        })
    }
}

/// It has the row's own fields, and so is a part of the row's transaction.
fn put_definition(out: &mut Vec<u8>, position: &Position, row: &LcrHeader<'_>, definition: &[u8]) -> Result<()> {
    let Some(Ok(wire::Field { content: Content::Delimited(fields), .. })) = wire::fields(row.encoded).next() else {
        return Err(Malformed.into());
    };
    let mut lcr = Vec::new();
    wire::put_bytes(&mut lcr, field::POSITION, position.as_bytes());
    for part in wire::fields(fields) {
        let part = part?;
        if ![field::POSITION, field::ROW].map(u32::from).contains(&part.number) {
            lcr.extend_from_slice(part.encoded);
        }
    }
    wire::put_bytes(&mut lcr, filter::TABLE, definition);
    wire::put_bytes(out, RUN_LCR, &lcr);
    Ok(())
}
