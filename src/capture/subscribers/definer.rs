//! `with_definitions`: puts a table's definition in front of a row whose reader has not had it in this stream.

use rustc_hash::FxHashMap;

use super::{
    definitions::{Definitions, table_key},
    filter::{self, Body, LcrHeader, Names},
};
use crate::{
    error::{Class, Error, Reason, Result},
    lcr::{
        Position,
        field::{RUN_LCR, lcr as field},
        wire::{self, Content, Malformed},
    },
};

/// Says whether a prepare has yet to send its definitions.
pub type IsPreparing = Box<dyn Fn() -> bool + Send + Sync>;

pub struct Definer {
    /// For each table, the place in the queue of the last definition sent.
    sent: FxHashMap<Vec<u8>, Vec<u8>>,
    /// The position of the last LCR that the subscriber has.
    last: Vec<u8>,
    pub is_preparing: IsPreparing,
}

impl Definer {
    pub fn new(after: &Position) -> Self {
        Self { sent: FxHashMap::default(), last: after.as_bytes().to_vec(), is_preparing: Box::new(|| false) }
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
        let place = match definitions.in_force(&key, row.position)? {
            Some(place) if sent == Some(place) => return Ok(()),
            Some(place) => place.to_vec(),
            None if sent.is_some() => return Ok(()),
            None => {
                // Asked first, because a prepare ends only once its definitions are in the queue.
                let is_preparing = (self.is_preparing)();
                definitions.scan(u64::MAX)?;
                let later = definitions.in_force(&key, row.position)?;
                later.ok_or_else(|| undefined(table, row, is_preparing))?.to_vec()
            }
        };
        let position = Position::parse(row.position).unwrap_or_default().predecessor();
        // There is no room if the stream resumes after this very definition, or between the pieces of a value.
        if position.as_bytes() > self.last.as_slice() {
            put_definition(out, &position, row, &definitions.read(&place)?)?;
            self.sent.insert(key, place);
        }
        Ok(())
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

fn undefined((owner, name): Names<'_>, row: &LcrHeader<'_>, is_preparing: bool) -> Error {
    let [owner, name, position] = [owner, name, row.position].map(String::from_utf8_lossy);
    let cause = format!("the stream has no definition of {owner:?}.{name:?} for the row at position {position}");
    if is_preparing {
        return Error::new(Class::Unavailable, Reason::PreparePending, cause)
            .remedy("Subscribe again. `tailrace prepare --list` shows what the definition waits for");
    }
    Error::new(Class::FailedPrecondition, Reason::TableUndefined, cause).remedy(
        "Run `tailrace prepare`, which sends it again. If DDL has changed the table since that row, read up to the DDL \
         without with_definitions",
    )
}
