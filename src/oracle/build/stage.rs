//! Collects the LCRs of a transaction that is decoded at its commit, until it is certain that all of it decodes.

use std::{cmp::Reverse, collections::BinaryHeap, sync::Arc};

use crate::{
    error::{Class, Error, Reason, Result},
    lcr::{
        self, Scn, Session, field,
        position::{self, PIECE_WIDTH},
        wire,
    },
    oracle::{
        dictionary::Table,
        entry::{self, Entry, Kind, Walk},
        lob::Spools,
        outcome::{Outcome, outcomes},
        redo::{
            Flaw,
            key::{CHANGE_WIDTH, ChangeKey},
        },
        row::{Format, Formats, Stretch},
    },
    pipeline::{LargeValue, MAX_ROW_BYTES, Output, Scratch, Spool, Tolerance, deliver_row},
    proto::{Counters, NoticeKind},
    rules::Rules,
};

/// Notices sort after all that their change gives, by kind.
pub const FIRST_NOTICE_PIECE: u64 = (1 << (6 * PIECE_WIDTH)) - 64;

/// Where a change is in the log.
#[derive(Clone, Copy)]
pub struct At {
    pub scn: Scn,
    pub key: ChangeKey,
}

pub struct Stage<'a> {
    pub rules: &'a Arc<Rules>,
    pub session: &'a Session,
    pub tolerance: &'a Tolerance,
    pub counters: &'a mut Counters,
    /// The transaction ran a parallel statement.
    pub has_children: bool,
    formats: &'a mut Formats,
    staged: &'a mut Staged,
    /// One notice of a kind for a table is enough for a transaction.
    noticed: Vec<(u32, NoticeKind)>,
    /// How many places after all rows have been given out.
    last_places: u64,
}

/// The LCRs of the transaction in hand.
pub struct Staged {
    scratch: Scratch,
    /// In order of position. A `Ready` holds the number of its piece and its body, and a `Marker` the offset of a
    /// finished entry in the transaction's own spool.
    spool: Spool,
    /// The same for each of the other transactions of a parallel statement.
    earlier_spools: Vec<Spool>,
    /// The start of the body in hand.
    head: Vec<u8>,
    buffers: Option<Box<RowBuffers>>,
}

/// For formatting a row. They outlast a transaction, since fresh memory costs more than filling it.
#[derive(Default)]
pub struct RowBuffers {
    pub stretch: Stretch,
    pub row: Vec<u8>,
    /// The stored bytes of a LOB.
    pub value: Vec<u8>,
}

impl Staged {
    pub fn new(scratch: Scratch) -> Self {
        Self { scratch, spool: Spool::default(), earlier_spools: Vec::new(), head: Vec::new(), buffers: None }
    }

    fn add(&mut self, key: &ChangeKey, piece: u64, body: &[u8]) -> Result<()> {
        self.add_parts(Kind::Ready, key, piece, [&[], body])
    }

    fn add_parts(&mut self, kind: Kind, key: &ChangeKey, number: u64, parts: [&[u8]; 2]) -> Result<()> {
        entry::append(&mut self.scratch, &mut self.spool, kind, key, &[&number.to_ne_bytes(), parts[0], parts[1]])
    }

    /// `spools` are those of the transaction that committed.
    pub fn send(&self, spools: Spools<'_>, output: &mut Output) -> Result<()> {
        if !self.earlier_spools.is_empty() {
            return self.send_merged(output);
        }
        let mut walk = Walk::default();
        let mut own = Walk::default();
        while let Some((_, entry)) = walk.next(&self.scratch, &self.spool)? {
            let (number, body) = split_number(entry.payload)?;
            match entry.kind() {
                Kind::Ready => output.change(entry.key(), number, body)?,
                _ => output.change(entry.key(), 0, own.skip_to(spools.scratch, spools.own, number)?.payload)?,
            }
        }
        Ok(())
    }

    fn send_merged(&self, output: &mut Output) -> Result<()> {
        let spools: Vec<&Spool> = self.earlier_spools.iter().chain([&self.spool]).collect();
        let mut walks: Vec<Walk> = spools.iter().map(|_| Walk::default()).collect();
        let mut next_of = |index: usize| -> Result<_> {
            let Some((_, entry)) = walks[index].next(&self.scratch, spools[index])? else { return Ok(None) };
            let (piece, body) = split_number(entry.payload)?;
            Ok(Some(Reverse((*entry.key(), piece, index, body.to_vec()))))
        };
        let mut heads = BinaryHeap::new();
        for index in 0..spools.len() {
            heads.extend(next_of(index)?);
        }
        while let Some(Reverse((key, piece, index, body))) = heads.pop() {
            output.change(&key, piece, &body)?;
            heads.extend(next_of(index)?);
        }
        Ok(())
    }

    pub fn clear(&mut self) {
        self.scratch.release(std::mem::take(&mut self.spool));
        self.earlier_spools.drain(..).for_each(|spool| self.scratch.release(spool));
    }
}

fn split_number(payload: &[u8]) -> Result<(u64, &[u8])> {
    let (number, body) = payload.split_first_chunk().ok_or_else(|| Error::internal("a staged LCR has no number"))?;
    Ok((u64::from_ne_bytes(*number), body))
}

impl<'a> Stage<'a> {
    pub fn new(
        staged: &'a mut Staged,
        formats: &'a mut Formats,
        rules: &'a Arc<Rules>,
        session: &'a Session,
        tolerance: &'a Tolerance,
        counters: &'a mut Counters,
    ) -> Self {
        Self {
            rules,
            session,
            tolerance,
            counters,
            has_children: false,
            formats,
            staged,
            noticed: Vec::new(),
            last_places: 0,
        }
    }

    /// What is added from now on may sort before what was added so far.
    pub fn start_child(&mut self) -> Result<()> {
        let Staged { scratch, spool, earlier_spools, .. } = &mut *self.staged;
        if !spool.is_empty() {
            if scratch.is_over_budget() {
                scratch.spill(spool)?;
            }
            earlier_spools.push(std::mem::take(spool));
        }
        Ok(())
    }

    #[inline]
    pub fn count(&mut self, outcome: Outcome, changes: u64) {
        outcome.count(changes, outcomes(self.counters));
    }

    /// It grows with each LCR that is added.
    pub fn length(&self) -> u64 {
        self.staged.spool.len()
    }

    /// A place after every row, and before the commit.
    pub fn after_rows(&mut self) -> At {
        let mut key = [b'y'; CHANGE_WIDTH];
        position::write_digits(&mut key[CHANGE_WIDTH - 3..], self.last_places);
        self.last_places += 1;
        At { scn: 0, key }
    }

    /// `None` unless the transaction's rules capture the table's rows.
    pub fn format(&mut self, table: &Arc<Table>) -> Option<Arc<Format>> {
        Some(self.formats.get(table, self.rules)).filter(|format| format.plan.captures())
    }

    pub fn add(&mut self, key: &ChangeKey, piece: u64, body: &[u8]) -> Result<()> {
        self.staged.add(key, piece, body)
    }

    /// For a small row that the prefilter keeps.
    pub fn add_kept_row(&mut self, At { scn, key }: &At, row: &[u8]) -> Result<()> {
        self.counters.formatted += 1;
        let mut head = std::mem::take(&mut self.staged.head);
        head.clear();
        wire::put_uint(&mut head, field::lcr::SCN, *scn);
        head.push(wire::delimited_key(field::lcr::ROW));
        wire::put_varint(&mut head, row.len() as u64);
        let added = self.staged.add_parts(Kind::Ready, key, 0, [&head, row]);
        self.staged.head = head;
        added
    }

    /// For an entry that a preparer has finished, at this offset of its transaction's spool.
    pub fn add_ready(&mut self, entry: &Entry<'_>, offset: u64) -> Result<()> {
        if self.has_children {
            self.staged.add(entry.key(), 0, entry.payload)
        } else {
            self.staged.add_parts(Kind::Marker, entry.key(), offset, [&[], &[]])
        }
    }

    /// Lends the buffers to `work`.
    pub fn with_buffers<T>(&mut self, work: impl FnOnce(&mut Self, &mut RowBuffers) -> T) -> T {
        let mut buffers = self.staged.buffers.take().unwrap_or_default();
        let result = work(self, &mut buffers);
        if buffers.row.capacity().max(buffers.value.capacity()) <= MAX_ROW_BYTES {
            self.staged.buffers = Some(buffers);
        }
        result
    }

    pub fn add_row(
        &mut self,
        At { scn, key }: &At,
        row: &[u8],
        large: &mut [&mut dyn LargeValue],
        format: &Format,
    ) -> Result<()> {
        self.counters.formatted += 1;
        let table = (&*format.table.definition, &format.plan);
        deliver_row((*scn, row), large, table, self.session, self.counters, &mut |piece, body| {
            self.staged.add(key, piece, body)
        })
    }

    pub fn add_notice(&mut self, At { scn, key }: &At, format: &Format, kind: NoticeKind, message: &str) -> Result<()> {
        if self.noticed.contains(&(format.table.object_id, kind)) {
            return Ok(());
        }
        self.noticed.push((format.table.object_id, kind));
        self.add(key, FIRST_NOTICE_PIECE + kind as u64, &lcr::body(*scn, format.plan.notice(kind, message)))
    }

    /// Whether the table's changes are decoded, as opposed to left out or refused as a whole.
    pub fn decodes(&self, format: &Format) -> bool {
        let definition = &format.table.definition;
        definition.unsupported_reason.is_empty()
            && !self.tolerance.skips_table(&definition.object_owner, &definition.object_name)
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

    /// For rows that are stored in a way that is known not to be readable.
    pub fn skip_unreadable(&mut self, at: &At, format: &Format, flaw: Flaw, changes: u64) -> Result<()> {
        self.tolerate(format, Reason::UndecodableChange, flaw.0)?;
        self.count(Outcome::Skipped, changes);
        self.skip(at, format, flaw.0)
    }
}

fn unsupported(format: &Format, reason: Reason, why: &str) -> Error {
    Error::new(Class::FailedPrecondition, reason, format!("a change to {} cannot be captured: {why}", format.name()))
        .remedy("Leave the table out of the rules, or use --skip-unsupported (skip_unsupported) to go on with a notice")
}

pub fn at_change(error: Error, format: &Format, scn: Scn) -> Error {
    error.at(format_args!("a change to {} at SCN {scn} cannot be captured", format.name()))
}
