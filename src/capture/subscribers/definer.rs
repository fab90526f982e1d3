//! `with_definitions`: puts a table's definition in front of a row whose reader has not had it in this stream.
//!
//! A change of the rules reshapes rows at once, and its prepare sends their definition only later. So the last
//! definition in the stream is not trusted for a row with a column that it lacks.

use prost::Message;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    definitions::{Definitions, table_key},
    filter::{self, Body, LcrHeader, Names},
};
use crate::{
    error::{Class, Error, Reason, Result},
    lcr::{
        Position, Scn,
        field::{RUN_LCR, column, lcr as field},
        wire::{self, Content, Malformed},
    },
    proto::TableDefinition,
};

/// Finds a table, by its schema and name in the stream, in the source's dictionary as of an SCN.
pub type LookUp = Box<dyn Fn((&str, &str), Scn) -> Result<Option<TableDefinition>> + Send + Sync>;

pub struct Definer {
    /// By [`table_key`].
    sent: FxHashMap<Vec<u8>, Sent>,
    /// The position of the last LCR that the subscriber has.
    last: Vec<u8>,
    /// For a row that no definition in the stream is known to fit.
    pub look_up: LookUp,
}

/// The last definition of a table that the subscriber got.
struct Sent {
    /// The position of the table's last definition in the queue at that time.
    place: Option<Vec<u8>>,
    /// Its columns, and those that no definition was found to have.
    columns: FxHashSet<Vec<u8>>,
}

impl Sent {
    fn new(place: Option<Vec<u8>>, definition: &TableDefinition) -> Self {
        Self { place, columns: definition.columns.iter().map(|column| column.name.clone().into()).collect() }
    }

    fn fits(&self, row: &[u8]) -> bool {
        column_names(row).all(|name| self.columns.contains(name))
    }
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
                (Body::Row(row), Some(table)) => self.define(table, &lcr, row, definitions, out)?,
                (Body::Table(definition), Some(table)) => {
                    let definition = TableDefinition::decode(definition).map_err(|_| Malformed)?;
                    self.sent.insert(table_key(table), Sent::new(Some(lcr.position.to_vec()), &definition));
                }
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
        lcr: &LcrHeader<'_>,
        row: &[u8],
        definitions: &mut Definitions,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        let key = table_key(table);
        let place = definitions.last_before(&key, lcr.position)?;
        let current = self.sent.get(&key).filter(|sent| place.is_none() || place == sent.place.as_deref());
        if current.is_some_and(|sent| sent.fits(row)) {
            return Ok(());
        }
        let has_current = current.is_some();
        let position = Position::parse(lcr.position).unwrap_or_default().predecessor();
        // There is no room if the stream resumes after this very definition, or between the pieces of a value.
        if position.as_bytes() <= self.last.as_slice() {
            return Ok(());
        }
        let place = place.map(<[u8]>::to_vec);
        let last = place.as_ref().map(|place| definitions.read(place)).transpose()?;
        let fits = |definition: &TableDefinition| Sent::new(None, definition).fits(row);
        let mut candidates = Vec::from_iter(last);
        if !candidates.iter().any(fits) {
            candidates.extend(definitions.prepared_after(&key, lcr.position)?);
        }
        if !candidates.iter().any(fits) {
            candidates.extend(self.find_in_dictionary(table, lcr)?);
        }
        // None fits if two rules give the table different shapes, since a definition has that of the first.
        let fitting = candidates.iter().find(|definition| fits(definition));
        if fitting.is_some() || !has_current {
            let definition = fitting.or(candidates.first()).ok_or_else(|| undefined(table, lcr))?;
            put_definition(out, &position, lcr, &definition.encode_to_vec())?;
            self.sent.insert(key.clone(), Sent::new(place, definition));
        }
        self.sent.entry(key).and_modify(|sent| sent.columns.extend(column_names(row).map(<[u8]>::to_vec)));
        Ok(())
    }

    /// DDL that precedes the row in its own transaction would have sent a definition, so the SCN before the commit fits.
    fn find_in_dictionary(&self, (owner, name): Names<'_>, row: &LcrHeader<'_>) -> Result<Option<TableDefinition>> {
        let [owner, name] = [owner, name].map(String::from_utf8_lossy);
        (self.look_up)((&owner, &name), row.commit_scn.saturating_sub(1))
    }
}

fn undefined((owner, name): Names<'_>, row: &LcrHeader<'_>) -> Error {
    let [owner, name, position] = [owner, name, row.position].map(String::from_utf8_lossy);
    let cause = format!("no definition of {owner:?}.{name:?} is known for the row at position {position}");
    Error::new(Class::FailedPrecondition, Reason::TableUndefined, cause).remedy(
        "Run `tailrace prepare`, which sends it again. If the table or its rules have changed since that row, \
         read past it without with_definitions",
    )
}

fn column_names(row: &[u8]) -> impl Iterator<Item = &[u8]> {
    filter::columns(row).flatten().filter_map(|encoded| {
        wire::fields(encoded).flatten().find_map(|part| match part.content {
            Content::Delimited(name) if part.number == u32::from(column::NAME) => Some(name),
            _ => None,
        })
    })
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
