//! The rows of a transaction's direct-path loads. The pieces of one row can lie in any of its blocks.

use std::{collections::BTreeMap, sync::Arc};

use super::{
    lob_rows::LobRows,
    pieces::Assembled,
    stage::{At, Stage},
};
use crate::{
    error::Result,
    oracle::{
        entry::{Entry, Kind, Walk},
        lob::Spools,
        redo::{Flaw, Parsed, key},
        row::{self, Chain, Format, PackedRow, PackedRows, RowChange, StoredPiece},
        value::RowId,
    },
};

const MISSING_PIECE: Flaw = Flaw("a chained row of a direct-path load lacks one of its pieces");
const LEFT_OVER: Flaw = Flaw("a direct-path load has pieces of a chained row that belong to no row, or to several");
const LOGGED_TWICE: Flaw = Flaw("a direct-path load logs a block with pieces of a chained row twice");
const WITH_ROW_SCN: Flaw =
    Flaw("a direct-path load has a chained row of a table with ROWDEPENDENCIES, whose layout is not known");

/// A data object id and a block's address.
type Block = (u32, u32);

pub struct Loads<'a> {
    spools: Spools<'a>,
    /// Each block with the offset of its entry, sorted. Empty until a row is chained.
    blocks: Vec<(Block, u64)>,
    walk: Walk,
    chain: Chain,
    /// Pieces other than heads: how much more often each was found in its block than reached from a head.
    unmatched: BTreeMap<(Block, u16), (i32, Arc<Format>)>,
}

impl<'a> Loads<'a> {
    pub fn new(spools: Spools<'a>) -> Self {
        Self { spools, blocks: Vec::new(), walk: Walk::default(), chain: Chain::default(), unmatched: BTreeMap::new() }
    }

    /// Counts each slot of the entry's block, or has `rows` count it. A chained row has the place of its head.
    pub fn add(
        &mut self,
        stage: &mut Stage<'_>,
        entry: &Entry<'_>,
        at: At,
        format: &Arc<Format>,
        rows: &mut LobRows<'_>,
    ) -> Result<()> {
        let (vector, _) = entry.vectors()?;
        let image = if format.table.definition.index_organized {
            Err(row::PIECE_IN_INDEX)
        } else {
            PackedRows::image(&vector, format.table.has_row_scn)
        };
        let mut image = match image {
            Err(flaw @ (row::COMPRESSED_BLOCK | row::PIECE_IN_INDEX)) => {
                rows.flush(stage)?;
                return stage.skip_unreadable(&at, format, flaw, entry.changes());
            }
            image => image?,
        };
        let mut change = RowChange::default();
        while let Some((slot, row)) = image.read(&mut change, &format.table)? {
            let at = At { key: key::with_row(at.key, slot), ..at };
            let piece = if row == PackedRow::Decoded { None } else { image.chained_piece(slot)? };
            match piece {
                None => rows.add(stage, &at, format, Assembled::of_packed(row, &mut change))?,
                Some(_) if format.table.has_row_scn => {
                    rows.add(stage, &at, format, Assembled::Unsupported(WITH_ROW_SCN))?
                }
                Some(head) if head.is_head() => match self.follow(&head, format)? {
                    Ok(()) => rows.add(stage, &at, format, Assembled::Change(&mut self.chain.change()))?,
                    Err(flaw) => rows.add(stage, &at, format, Assembled::Unsupported(flaw))?,
                },
                Some(piece) => {
                    self.tally(piece.address, 1, format);
                    rows.add(stage, &at, format, Assembled::NoChange)?;
                }
            }
        }
        Ok(())
    }

    /// Puts a row together in `self.chain`. The outer error is the spill file's.
    fn follow(&mut self, head: &StoredPiece<'_>, format: &Arc<Format>) -> Result<Parsed<()>> {
        if self.blocks.is_empty() {
            self.list_blocks()?;
        }
        let mut next = self.chain.start(head);
        while let Ok(Some(address)) = next {
            let block = (address.data_object, address.block);
            let offset = match self.blocks[self.blocks.partition_point(|(own, _)| *own < block)..] {
                [_, (second, _), ..] if second == block => return Ok(Err(LOGGED_TWICE)),
                [(first, offset), ..] if first == block => offset,
                _ => return Ok(Err(MISSING_PIECE)),
            };
            // This also ends a chain that runs in a circle.
            if self.tally(address, -1, format) < -1 {
                return Ok(Err(LEFT_OVER));
            }
            let (vector, _) = self.walk.entry_at(self.spools.scratch, self.spools.own, offset)?.vectors()?;
            let piece = PackedRows::image(&vector, false).and_then(|image| image.chained_piece(address.slot));
            next = piece.and_then(|piece| self.chain.add(&piece.filter(|it| !it.is_head()).ok_or(MISSING_PIECE)?));
        }
        Ok(next.map(drop))
    }

    fn list_blocks(&mut self) -> Result<()> {
        let mut walk = Walk::default();
        while let Some((offset, entry)) = walk.next(self.spools.scratch, self.spools.own)? {
            if entry.kind() == Kind::Image {
                self.blocks.push(((entry.target().object, entry.vectors()?.0.block()), offset));
            }
        }
        self.blocks.sort_unstable();
        Ok(())
    }

    /// Returns the piece's new balance.
    fn tally(&mut self, piece: RowId, amount: i32, format: &Arc<Format>) -> i32 {
        let key = ((piece.data_object, piece.block), piece.slot);
        let balance = amount + self.unmatched.remove(&key).map_or(0, |(balance, _)| balance);
        if balance != 0 {
            self.unmatched.insert(key, (balance, Arc::clone(format)));
        }
        balance
    }

    /// A piece that no head has led to is a part of a row that would be missing.
    pub fn check_finished(&self, stage: &mut Stage<'_>) -> Result<()> {
        let mut formats: Vec<&Arc<Format>> = self.unmatched.values().map(|(_, format)| format).collect();
        formats.dedup_by_key(|format| format.table.object_id);
        for format in formats {
            let at = stage.after_rows();
            stage.skip_unreadable(&at, format, LEFT_OVER, 0)?;
        }
        Ok(())
    }
}
