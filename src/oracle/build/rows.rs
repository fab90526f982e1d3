//! The second walk over a committed transaction that has raw entries: each entry is staged, or dropped for a reason.

use std::sync::Arc;

use super::{
    loads::Loads,
    lob_rows::LobRows,
    pieces::{self, Assembled, Pieces},
    route::{Effects, Route},
    stage::{At, Stage, at_change},
    transaction::Transaction,
    unknown::UnknownObjects,
};
use crate::{
    error::Result,
    oracle::{
        entry::{Entry, Kind, Walk},
        fault::FaultKind,
        lob::{LobIndex, Spools},
        outcome::Outcome,
        redo::Flaw,
        row::{self, Format},
    },
};

pub fn stage_rows(
    stage: &mut Stage<'_>,
    transaction: &Transaction,
    spools: Spools<'_>,
    lobs: &mut LobIndex,
    effects: &Effects<'_>,
    unknown: &mut UnknownObjects,
) -> Result<()> {
    let mut walk = Walk::default();
    let mut pieces = Pieces::default();
    let mut loads = Loads::new(spools);
    let mut rows = LobRows::new(spools, lobs);
    // Consecutive entries are nearly always of one table, so its format, or why it has none, is kept.
    let mut latest_key = None;
    let mut latest_format = Err(Outcome::NotOurs);
    // DDL decides anew with which definition a row is decoded.
    let uses_joined = transaction.has_joined_whole() && effects.changes.is_empty();
    let mut joined_pieces = 0;
    while let Some((offset, entry)) = walk.next(spools.scratch, spools.own)? {
        let context = match entry.kind() {
            // After an unfinished change it is decoded, so that the error names its table.
            Kind::Piece if entry.is_joined() && uses_joined && pieces.check_finished().is_ok() => {
                joined_pieces += entry.changes();
                continue;
            }
            Kind::Ready | Kind::Marker if entry.is_joined() => {
                if uses_joined {
                    pieces.pass_joined();
                    rows.flush(stage)?;
                    stage_joined(stage, &entry, offset, std::mem::take(&mut joined_pieces))?;
                }
                continue;
            }
            Kind::Ready => {
                let outcome = effects.outcome_of_ready(entry.target().object);
                if outcome == Outcome::Delivered {
                    rows.flush(stage)?;
                    stage.add_ready(&entry, offset)?;
                }
                stage.count(outcome, entry.changes());
                continue;
            }
            // The first was counted by its preparer, LOB data counts with its row, and statements are staged apart.
            Kind::Marker | Kind::LobChange | Kind::LobData | Kind::Ddl => continue,
            Kind::Piece | Kind::Fragment | Kind::Encrypted | Kind::Unpaired | Kind::IndexRow | Kind::Image => {
                transaction.context_at(offset).ok_or(Flaw("a change was kept without its dictionary"))?
            }
        };
        let object = entry.object_key();
        let wanted = Some((object, Arc::as_ptr(context)));
        if std::mem::replace(&mut latest_key, wanted) != wanted {
            latest_format = match effects.route(object, &context.dictionary) {
                Route::Decode(table) => stage.format(table).ok_or(Outcome::Filtered),
                Route::Drop(outcome) => Err(outcome),
            };
        }
        match &latest_format {
            Ok(format) => {
                stage_entry(stage, &entry, offset, format, &mut pieces, &mut loads, &mut rows).map_err(|error| {
                    if error.cause().contains(&format.name()) { error } else { at_change(error, format, entry.scn()) }
                })?
            }
            Err(Outcome::UnknownObject) if pieces::has_no_columns(&entry) => {
                stage.count(Outcome::NoValueChanged, entry.changes());
            }
            Err(outcome) => {
                if *outcome == Outcome::UnknownObject && entry.changes() > 0 {
                    unknown.add(object, entry.changes(), effects.commit_scn);
                }
                stage.count(*outcome, entry.changes());
            }
        }
    }
    pieces.check_finished()?;
    rows.flush(stage)?;
    loads.check_finished(stage)?;
    rows.check_claims(stage, transaction, effects.after)
}

/// For the row that a preparer has made of so many pieces.
fn stage_joined(stage: &mut Stage<'_>, entry: &Entry<'_>, offset: u64, pieces: u64) -> Result<()> {
    let is_kept = entry.kind() == Kind::Ready;
    stage.count(if is_kept { Outcome::Delivered } else { Outcome::Filtered }, 1);
    stage.count(Outcome::NoValueChanged, pieces.saturating_sub(1));
    if is_kept { stage.add_ready(entry, offset) } else { Ok(()) }
}

/// Counts each change of the entry, or has `rows` count it.
fn stage_entry(
    stage: &mut Stage<'_>,
    entry: &Entry<'_>,
    offset: u64,
    format: &Arc<Format>,
    pieces: &mut Pieces,
    loads: &mut Loads<'_>,
    rows: &mut LobRows<'_>,
) -> Result<()> {
    let at = At { scn: entry.scn(), key: *entry.key() };
    let is_decoded = stage.decodes(format);
    let is_index_organized = format.table.definition.index_organized;
    if is_decoded && is_index_organized && entry.kind() == Kind::Piece {
        if pieces::has_no_columns(entry) {
            return rows.add(stage, &at, format, Assembled::NoChange);
        }
        rows.flush(stage)?;
        return stage.skip_unreadable(&at, format, row::PIECE_IN_INDEX, entry.changes());
    } else if is_decoded && entry.kind() == Kind::IndexRow {
        return pieces.add_index_row(entry, &format.table, &mut |at, assembled| rows.add(stage, at, format, assembled));
    } else if is_decoded && matches!(entry.kind(), Kind::Piece | Kind::Fragment) {
        return pieces.add(entry, offset, &format.table, &mut |at, assembled| rows.add(stage, at, format, assembled));
    } else if is_decoded && entry.kind() == Kind::Image {
        return loads.add(stage, entry, at, format, rows);
    } else if entry.kind() == Kind::Fragment || pieces::has_no_columns(entry) {
        stage.count(Outcome::NoValueChanged, entry.changes());
        return Ok(());
    }
    rows.flush(stage)?;
    if !stage.leaves_out(&at, format)? {
        let kind = if entry.kind() == Kind::Encrypted { FaultKind::Encrypted } else { FaultKind::UnpairedRedo };
        if !stage.tolerance.skip_unsupported {
            return Err(kind.error(&format.name()));
        }
        stage.skip(&at, format, kind.cause())?;
    }
    stage.count(Outcome::Skipped, entry.changes());
    Ok(())
}
