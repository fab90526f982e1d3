//! The short way for most changes: from a pair of vectors straight to the body of an LCR.

use std::ops::ControlFlow;

use super::{
    event::{MAX_FORMATTED_BYTES, Prepared},
    interest::Direct,
    join::Joins,
};
use crate::{
    error::{Error, Result},
    lcr::{Scn, Session, field, line::Window, wire},
    oracle::{
        dictionary::Table,
        entry::{self, Kind, Target},
        outcome::Found,
        redo::{
            Parsed,
            key::{self, ChangeKey},
            transaction::Undo,
            vector::Vector,
        },
        row::{self, Format, PackedRow, PackedRows, Piece, Role, RowChange, Special, Stretch},
    },
    pipeline::{MAX_ROW_BYTES, deliver_row},
    rules::Truth,
};

#[derive(Default)]
pub struct RowWriter<'a> {
    change: RowChange<'a>,
    joins: Joins<'a>,
    buffers: Box<Buffers>,
}

#[derive(Default)]
struct Buffers {
    stretch: Stretch,
    /// For a row that the rules have to see.
    row: Vec<u8>,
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

impl<'a> RowWriter<'a> {
    /// A writer with this one's buffers, for the vectors in `window`.
    pub fn recycle(self, window: Window<'_>) -> RowWriter<'_> {
        let mut change = self.change.recycle();
        change.window = window;
        RowWriter { change, joins: self.joins.recycle(), buffers: self.buffers }
    }

    /// Appends the change's entries, and returns how many of its rows are ready. `None`, having appended and counted
    /// nothing, if it has to wait for the commit: it is one piece of several, there is no room for it, or something is
    /// wrong with it, which counts only if it commits.
    #[inline(never)]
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
        let is_plain = direct.format.table.cluster_columns == 0
            && self.joins.is_idle(vectors.undo.xid)
            && row::read_plain(vectors.undo, vectors.redo, &mut self.change).is_some();
        if !is_plain && let ControlFlow::Break(ready) = self.read_any(prepared, direct, vectors)? {
            return Ok(ready);
        }
        let written = self.buffers.write_row(prepared, direct, &mut self.change, vectors, false)?;
        Ok(Some(written.count(&mut prepared.found)))
    }

    /// Goes on if the vectors are one whole change, which is then in `change`.
    #[inline(never)]
    fn read_any(
        &mut self,
        prepared: &mut Prepared,
        direct: &Direct,
        vectors: &RowVectors<'_, 'a>,
    ) -> Result<ControlFlow<Option<u16>>> {
        let piece = Piece::parse(vectors.undo, Some(vectors.redo), vectors.redo.layout)?;
        if let Some(rows) = piece.array()? {
            return self.write_array(prepared, direct, vectors, rows).map(ControlFlow::Break);
        }
        Ok(match self.add_piece(prepared, &direct.format.table, &piece, vectors)? {
            Role::None => ControlFlow::Break(Some(Written::NoValueChanged.count(&mut prepared.found))),
            Role::Part { first: true, last: true } => ControlFlow::Continue(()),
            Role::Part { .. } => ControlFlow::Break(None),
        })
    }

    fn write_array(
        &mut self,
        prepared: &mut Prepared,
        direct: &Direct,
        vectors: &RowVectors<'_, 'a>,
        mut rows: PackedRows<'a>,
    ) -> Result<Option<u16>> {
        let mut found = prepared.found;
        let mut ready = 0;
        while let Some((number, row)) = rows.read(&mut self.change, &direct.format.table)? {
            if row != PackedRow::Decoded {
                return Ok(None);
            }
            let vectors = RowVectors { key: &key::with_row(*vectors.key, number), ..*vectors };
            ready += self.buffers.write_row(prepared, direct, &mut self.change, &vectors, ready > 0)?.count(&mut found);
        }
        prepared.found = found;
        Ok(Some(ready))
    }

    /// A piece that is a change by itself is left in `change`.
    fn add_piece(
        &mut self,
        prepared: &Prepared,
        table: &Table,
        piece: &Piece<'a>,
        vectors: &RowVectors<'_, 'a>,
    ) -> Parsed<Role> {
        let xid = vectors.undo.xid;
        let object = vectors.target.object;
        if self.joins.add(xid, object, piece, table.cluster_columns) {
            return Ok(Role::Part { first: false, last: self.joins.whole.is_some() });
        }
        self.change.clear();
        let role = piece.add_to(&mut self.change, table.cluster_columns)?;
        if role == (Role::Part { first: true, last: false }) && table.long_column.is_none() {
            self.joins.start(prepared, xid, object, vectors.scn, &mut self.change);
        }
        Ok(role)
    }

    /// For a vector that only carries supplemental columns. It is filed as it is, and may be a part of a change.
    #[inline(never)]
    pub fn gather(&mut self, prepared: &Prepared, direct: &Direct, vectors: &RowVectors<'_, 'a>) {
        // The builder reports what is wrong with it, if it commits.
        let _ = Piece::parse(vectors.undo, Some(vectors.redo), vectors.redo.layout)
            .and_then(|piece| self.add_piece(prepared, &direct.format.table, &piece, vectors));
    }

    /// Follows the filing of a piece. If that was the last of its change, files the finished row too.
    #[inline(never)]
    pub fn finish_joined(&mut self, prepared: &mut Prepared, direct: &Direct, last: &RowVectors<'_, 'a>) {
        let Some(mut join) = self.joins.whole.take() else { return };
        let mut arena = Vec::new();
        let mut change = std::mem::take(&mut join.change);
        let is_wanted = direct.verdict(change.operation) != Truth::False;
        if is_wanted && join.is_undisturbed(prepared) && change.join(&mut arena).is_ok() {
            let start = prepared.bytes.len();
            let counters = prepared.counters;
            match self.buffers.write_row(prepared, direct, &mut change, &RowVectors { scn: join.scn, ..*last }, true) {
                Ok(Written::Ready) => join.file(prepared, start),
                Ok(Written::Filtered) => {
                    entry::open(&mut prepared.bytes, Kind::Marker, true, last.target, last.key);
                    entry::close(&mut prepared.bytes, start);
                    join.file(prepared, start);
                }
                Ok(Written::NoValueChanged) | Err(_) => {
                    prepared.bytes.truncate(start);
                    prepared.counters = counters;
                }
            }
        }
        self.joins.keep_buffers(change);
    }
}

impl Buffers {
    /// `continues` makes it one change with the entry before it.
    #[inline(always)]
    fn write_row(
        &mut self,
        prepared: &mut Prepared,
        direct: &Direct,
        change: &mut RowChange<'_>,
        vectors: &RowVectors<'_, '_>,
        continues: bool,
    ) -> Result<Written> {
        let RowVectors { target, scn, key, .. } = *vectors;
        let Prepared { bytes: out, counters, .. } = prepared;
        let format = &*direct.format;
        let verdict = direct.verdict(change.operation);
        if verdict == Truth::False {
            counters.prefiltered += 1;
            return Ok(Written::Filtered);
        } else if out.len() > MAX_FORMATTED_BYTES {
            return Err(left_to_builder());
        } else if !change.resolve(&format.table, format.has_defaults)? {
            return Ok(Written::NoValueChanged);
        }
        if verdict == Truth::True {
            let start = entry::open(out, Kind::Ready, continues, target, key);
            wire::put_large_uint(out, field::lcr::SCN, scn);
            let row = wire::open_wide(out, field::lcr::ROW);
            if !format.write(change, &mut self.stretch, out, wait_for_commit)? {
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
        self.write_evaluated(prepared, format, change, vectors, continues)
    }

    #[inline(never)]
    fn write_evaluated(
        &mut self,
        prepared: &mut Prepared,
        format: &Format,
        change: &RowChange<'_>,
        &RowVectors { target, scn, key, .. }: &RowVectors<'_, '_>,
        continues: bool,
    ) -> Result<Written> {
        let Prepared { bytes: out, counters, .. } = prepared;
        self.row.clear();
        if !format.write(change, &mut self.stretch, &mut self.row, wait_for_commit)? {
            return Ok(Written::NoValueChanged);
        }
        counters.formatted += 1;
        let mut written = Written::Filtered;
        let table = (&*format.table.definition, &format.plan);
        deliver_row((scn, &self.row), &mut [], table, &Session::default(), counters, &mut |piece, body| {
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
