//! Collects the LCRs of a transaction that is decoded at its commit, until it is certain that all of it decodes.

use std::sync::Arc;

use crate::{
    error::{Class, Error, Reason, Result},
    lcr::{self, Scn, Session, field, position::PIECE_WIDTH, wire},
    oracle::{
        dictionary::Table,
        entry::{self, Kind, Target, Walk},
        redo::key::ChangeKey,
        row::{Format, Formats},
    },
    pipeline::{LargeValue, Output, Scratch, Spool, Tolerance, deliver_row},
    proto::{Counters, NoticeKind},
    rules::Rules,
};

/// Notices sort after all that their change gives, by kind.
const FIRST_NOTICE_PIECE: u64 = (1 << (6 * PIECE_WIDTH)) - 64;

/// The SCN and key of a change.
pub type At = (Scn, ChangeKey);

pub struct Stage<'a> {
    pub rules: &'a Arc<Rules>,
    pub session: &'a Session,
    pub tolerance: &'a Tolerance,
    pub counters: &'a mut Counters,
    formats: &'a mut Formats,
    spool: Staged<'a>,
    /// One notice of a kind for a table is enough for a transaction.
    noticed: Vec<(u32, NoticeKind)>,
}

struct Staged<'a> {
    scratch: &'a mut Scratch,
    spool: Spool,
    buffer: Vec<u8>,
}

impl Staged<'_> {
    fn add(&mut self, key: &ChangeKey, piece: u64, body: &[u8]) -> Result<()> {
        self.add_with(key, piece, |out| out.extend_from_slice(body))
    }

    fn add_with(&mut self, key: &ChangeKey, piece: u64, write_body: impl FnOnce(&mut Vec<u8>)) -> Result<()> {
        self.buffer.clear();
        let start = entry::open(&mut self.buffer, Kind::Ready, false, Target::default(), key);
        self.buffer.extend_from_slice(&piece.to_ne_bytes());
        write_body(&mut self.buffer);
        entry::close(&mut self.buffer, start);
        self.scratch.append(&mut self.spool, &self.buffer)
    }
}

impl<'a> Stage<'a> {
    pub fn new(
        scratch: &'a mut Scratch,
        formats: &'a mut Formats,
        rules: &'a Arc<Rules>,
        session: &'a Session,
        tolerance: &'a Tolerance,
        counters: &'a mut Counters,
    ) -> Self {
        let spool = Staged { scratch, spool: Spool::default(), buffer: Vec::new() };
        Self { rules, session, tolerance, counters, formats, spool, noticed: Vec::new() }
    }

    /// `None` unless the transaction's rules capture the table's rows.
    pub fn format(&mut self, table: &Arc<Table>) -> Option<Arc<Format>> {
        Some(self.formats.get(table, self.rules)).filter(|format| format.plan.captures())
    }

    pub fn add(&mut self, key: &ChangeKey, piece: u64, body: &[u8]) -> Result<()> {
        self.spool.add(key, piece, body)
    }

    /// For a small row that the prefilter keeps.
    pub fn add_kept_row(&mut self, (scn, key): &At, row: &[u8]) -> Result<()> {
        self.counters.formatted += 1;
        self.spool.add_with(key, 0, |out| {
            wire::put_uint(out, field::lcr::SCN, *scn);
            wire::put_bytes(out, field::lcr::ROW, row);
        })
    }

    pub fn add_row(
        &mut self,
        (scn, key): &At,
        row: &[u8],
        large: &mut [&mut dyn LargeValue],
        format: &Format,
    ) -> Result<()> {
        self.counters.formatted += 1;
        let (table, spool) = ((&*format.table.definition, &format.plan), &mut self.spool);
        deliver_row((*scn, row), large, table, self.session, self.counters, &mut |piece, body| {
            spool.add(key, piece, body)
        })
    }

    pub fn add_notice(&mut self, (scn, key): &At, format: &Format, kind: NoticeKind, message: &str) -> Result<()> {
        if self.noticed.contains(&(format.table.object_id, kind)) {
            return Ok(());
        }
        self.noticed.push((format.table.object_id, kind));
        self.add(key, FIRST_NOTICE_PIECE + kind as u64, &lcr::body(*scn, format.plan.notice(kind, message)))
    }

    /// Returns true, with a notice, if the table's changes are to be left out. Fails if they cannot be captured.
    pub fn leaves_out(&mut self, at: &At, format: &Format) -> Result<bool> {
        let definition = &format.table.definition;
        let why = if self.tolerance.skips_table(&definition.object_owner, &definition.object_name) {
            "skipped_tables names it"
        } else if definition.unsupported_reason.is_empty() {
            return Ok(false);
        } else {
            self.tolerate(format, Reason::UnsupportedTable, &definition.unsupported_reason)?;
            &definition.unsupported_reason
        };
        self.skip(at, format, why).map(|()| true)
    }

    /// Fails unless the capture may go on without what it cannot capture.
    pub fn tolerate(&self, format: &Format, reason: Reason, why: &str) -> Result<()> {
        if self.tolerance.skip_unsupported { Ok(()) } else { Err(unsupported(format, reason, why)) }
    }

    pub fn skip(&mut self, at: &At, format: &Format, why: &str) -> Result<()> {
        self.counters.skipped_changes += 1;
        self.add_notice(
            at,
            format,
            NoticeKind::ChangesSkipped,
            &format!("changes to {} were left out: {why}", format.name()),
        )
    }

    pub fn into_spool(self) -> Spool {
        self.spool.spool
    }

    pub fn send(scratch: &Scratch, spool: &Spool, output: &mut Output) -> Result<()> {
        let mut walk = Walk::default();
        while let Some((_, entry)) = walk.next(scratch, spool)? {
            let (piece, body) =
                entry.payload.split_first_chunk().ok_or_else(|| Error::internal("a staged LCR has no piece"))?;
            output.change(entry.key(), u64::from_ne_bytes(*piece), body)?;
        }
        Ok(())
    }
}

pub fn unsupported(format: &Format, reason: Reason, why: &str) -> Error {
    Error::new(Class::FailedPrecondition, reason, format!("a change to {} cannot be captured: {why}", format.name()))
        .remedy("Leave the table out of the rules, or use --skip-unsupported (skip_unsupported) to go on with a notice")
}

pub fn at_change(error: Error, format: &Format, scn: Scn) -> Error {
    error.at(format_args!("a change to {} at SCN {scn} cannot be captured", format.name()))
}
