//! The short way for most changes: from a pair of vectors straight to the body of an LCR.

use super::{
    event::{MAX_FORMATTED_BYTES, Prepared},
    interest::Direct,
};
use crate::{
    error::{Error, Result},
    lcr::{Scn, Session, field, wire},
    oracle::{
        entry::{self, Kind, Target},
        outcome::Found,
        redo::{
            key::{self, ChangeKey},
            transaction::Undo,
            vector::Vector,
        },
        row::{PackedRow, Piece, Role, RowChange, Special},
    },
    pipeline::{MAX_ROW_BYTES, deliver_row},
    rules::Truth,
};

pub struct RowWriter<'w, 'a> {
    pub change: RowChange<'a>,
    /// For a row that the rules have to see.
    pub row: &'w mut Vec<u8>,
}

/// The vectors of one row change, and where they are in the log.
pub struct RowVectors<'v, 'a> {
    pub undo: &'v Undo<'a>,
    pub redo: &'v Vector<'a>,
    pub target: Target,
    pub scn: Scn,
    pub key: &'v ChangeKey,
}

/// What became of a row.
enum Written {
    Ready,
    Filtered,
    NoValueChanged,
}

impl<'a> RowWriter<'_, 'a> {
    /// Appends the change's entries, and returns how many of its rows are ready. `None`, having appended and counted
    /// nothing, if it has to wait for the commit: it is one piece of several, there is no room for it, or something is
    /// wrong with it, which counts only if it commits.
    #[inline]
    pub fn write(&mut self, prepared: &mut Prepared, direct: &Direct, vectors: &RowVectors<'_, 'a>) -> Option<u16> {
        let start = prepared.bytes.len();
        let formatted = prepared.counters.formatted;
        let Ok(Some(ready)) = self.write_rows(prepared, direct, vectors) else {
            prepared.bytes.truncate(start);
            prepared.counters.formatted = formatted;
            return None;
        };
        if ready == 0 {
            entry::open(&mut prepared.bytes, Kind::Marker, false, vectors.target, vectors.key);
            entry::close(&mut prepared.bytes, start);
        }
        Some(ready)
    }

    #[inline(always)]
    fn write_rows(
        &mut self,
        prepared: &mut Prepared,
        direct: &Direct,
        vectors: &RowVectors<'_, 'a>,
    ) -> Result<Option<u16>> {
        let table = &*direct.format.table;
        let piece = Piece::parse(vectors.undo, Some(vectors.redo), vectors.redo.layout)?;
        if let Some(mut rows) = piece.array()? {
            let mut found = prepared.found;
            let mut ready = 0;
            while let Some((number, row)) = rows.read(&mut self.change, table)? {
                if row != PackedRow::Decoded {
                    return Ok(None);
                }
                let key = key::with_row(*vectors.key, number);
                ready += self.write_row(prepared, direct, vectors, &key, ready > 0)?.count(&mut found);
            }
            prepared.found = found;
            return Ok(Some(ready));
        }
        self.change.clear();
        let written = match piece.add_to(&mut self.change, table.cluster_columns)? {
            Role::None => Written::NoValueChanged,
            Role::Part { first: true, last: true } => self.write_row(prepared, direct, vectors, vectors.key, false)?,
            Role::Part { .. } => return Ok(None),
        };
        Ok(Some(written.count(&mut prepared.found)))
    }

    /// `continues` makes it one change with the row before it.
    #[inline(always)]
    fn write_row(
        &mut self,
        prepared: &mut Prepared,
        direct: &Direct,
        &RowVectors { target, scn, .. }: &RowVectors<'_, 'a>,
        key: &ChangeKey,
        continues: bool,
    ) -> Result<Written> {
        let Prepared { bytes: out, counters, .. } = prepared;
        let format = &*direct.format;
        let verdict = direct.verdict(self.change.operation);
        if verdict == Truth::False {
            counters.prefiltered += 1;
            return Ok(Written::Filtered);
        } else if out.len() > MAX_FORMATTED_BYTES {
            return Err(left_to_builder());
        } else if !self.change.resolve(&format.table, format.has_defaults)? {
            return Ok(Written::NoValueChanged);
        }
        if verdict == Truth::True {
            let start = entry::open(out, Kind::Ready, continues, target, key);
            wire::put_uint(out, field::lcr::SCN, scn);
            let row = wire::open_wide(out, field::lcr::ROW);
            if !format.write(&self.change, out, wait_for_commit)? {
                out.truncate(start);
                return Ok(Written::NoValueChanged);
            } else if out.len() - start > MAX_ROW_BYTES {
                return Err(left_to_builder());
            }
            wire::close_wide(out, row);
            entry::close(out, start);
            counters.formatted += 1;
            return Ok(Written::Ready);
        }
        self.row.clear();
        if !format.write(&self.change, self.row, wait_for_commit)? {
            return Ok(Written::NoValueChanged);
        }
        counters.formatted += 1;
        let mut written = Written::Filtered;
        let table = (&*format.table.definition, &format.plan);
        deliver_row((scn, self.row), &mut [], table, &Session::default(), counters, &mut |piece, body| {
            let start = entry::open(out, Kind::Ready, continues, target, key);
            out.extend_from_slice(body);
            entry::close(out, start);
            written = Written::Ready;
            // An entry has no room for the number of a piece.
            if piece == 0 { Ok(()) } else { Err(left_to_builder()) }
        })?;
        Ok(written)
    }
}

impl Written {
    /// Counts the row if its outcome is settled. Returns 1 if it waits for its transaction instead.
    #[inline(always)]
    fn count(self, found: &mut Found) -> u16 {
        match self {
            Self::Ready => return 1,
            Self::Filtered => found.filtered += 1,
            Self::NoValueChanged => found.no_value_changed += 1,
        }
        0
    }
}

fn wait_for_commit(_: Special<'_>, _: &mut Vec<u8>) -> Result<()> {
    Err(left_to_builder())
}

#[cold]
fn left_to_builder() -> Error {
    Error::internal("the row needs the builder")
}
