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
        redo::{
            bytes::Layout,
            key::{self, ChangeKey},
            transaction::Undo,
            vector::Vector,
        },
        row::{Piece, Role, RowChange, Special},
    },
    pipeline::{MAX_ROW_BYTES, deliver_row},
    rules::Truth,
};

pub struct RowWriter<'w, 'a> {
    pub change: RowChange<'a>,
    /// For a row that the rules have to see.
    pub row: &'w mut Vec<u8>,
}

impl<'a> RowWriter<'_, 'a> {
    /// Appends the change's entries. Returns false, having appended nothing, if it has to wait for the commit: it is
    /// one piece of several, there is no room for it, or something is wrong with it, which counts only if it commits.
    #[inline]
    pub fn write(
        &mut self,
        prepared: &mut Prepared,
        direct: &Direct,
        (undo, redo, layout): (&Undo<'a>, Option<&Vector<'a>>, Layout),
        target: Target,
        (scn, key): (Scn, &ChangeKey),
    ) -> bool {
        let (start, counted) = (prepared.bytes.len(), prepared.counters.formatted);
        let mut attempt = || -> Result<bool> {
            let piece = Piece::parse(undo, redo, layout)?;
            if let Some(mut rows) = piece.array()? {
                while let Some(row) = rows.read(&mut self.change)? {
                    let continues = prepared.bytes.len() > start;
                    self.write_row(prepared, direct, (target, continues), (scn, &key::with_row(*key, row)))?;
                }
                return Ok(true);
            }
            self.change.clear();
            match piece.add_to(&mut self.change, direct.format.table.cluster_columns)? {
                Role::None => Ok(true),
                Role::Part { first: true, last: true } => {
                    self.write_row(prepared, direct, (target, false), (scn, key)).map(|()| true)
                }
                Role::Part { .. } => Ok(false),
            }
        };
        let is_finished = attempt().unwrap_or(false);
        let out = &mut prepared.bytes;
        if !is_finished {
            out.truncate(start);
            prepared.counters.formatted = counted;
        } else if out.len() == start {
            entry::open(out, Kind::Marker, false, target, key);
            entry::close(out, start);
        }
        is_finished
    }

    #[inline(always)]
    fn write_row(
        &mut self,
        prepared: &mut Prepared,
        direct: &Direct,
        (target, continues): (Target, bool),
        (scn, key): (Scn, &ChangeKey),
    ) -> Result<()> {
        let (out, counters, format) = (&mut prepared.bytes, &mut prepared.counters, &*direct.format);
        let verdict = direct.verdict(self.change.operation);
        if verdict == Truth::False {
            counters.prefiltered += 1;
            return Ok(());
        } else if out.len() > MAX_FORMATTED_BYTES {
            return Err(left_to_builder());
        } else if !self.change.resolve(&format.table, format.has_defaults)? {
            return Ok(());
        }
        if verdict == Truth::True {
            let start = entry::open(out, Kind::Ready, continues, target, key);
            wire::put_uint(out, field::lcr::SCN, scn);
            let row = wire::open_wide(out, field::lcr::ROW);
            if !format.write(&self.change, out, wait_for_commit)? {
                out.truncate(start);
            } else if out.len() - start > MAX_ROW_BYTES {
                return Err(left_to_builder());
            } else {
                wire::close_wide(out, row);
                entry::close(out, start);
                counters.formatted += 1;
            }
            return Ok(());
        }
        self.row.clear();
        if !format.write(&self.change, self.row, wait_for_commit)? {
            return Ok(());
        }
        counters.formatted += 1;
        let judged = (&*format.table.definition, &format.plan);
        deliver_row((scn, self.row), &mut [], judged, &Session::default(), counters, &mut |piece, body| {
            let start = entry::open(out, Kind::Ready, continues, target, key);
            out.extend_from_slice(body);
            entry::close(out, start);
            // An entry has no room for the number of a piece.
            if piece == 0 { Ok(()) } else { Err(left_to_builder()) }
        })
    }
}

fn wait_for_commit(_: Special<'_>, _: &mut Vec<u8>) -> Result<()> {
    Err(left_to_builder())
}

#[cold]
fn left_to_builder() -> Error {
    Error::internal("the row needs the builder")
}
