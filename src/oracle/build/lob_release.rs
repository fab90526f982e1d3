//! Drops the loose LOB pages that a committed transaction's rows name, whether or not those rows were decoded.
//!
//! Otherwise a later change to such a row would take the pages for its own. The row's lock keeps other writers from
//! having any yet.

use super::{
    pending::Pending,
    pieces::{Assembled, Pieces},
    transaction::Transaction,
};
use crate::{
    error::Result,
    oracle::{
        dictionary::{Dictionary, Object},
        entry::{Kind, Walk},
        lob::{Locator, possible_ids},
        row,
    },
};

#[inline]
pub fn release_lobs(transaction: &Transaction, pending: &mut Pending, now: &Dictionary) -> Result<()> {
    // Rows with LOBs are always kept raw.
    if transaction.needs_decoding { release_named(transaction, pending, now) } else { Ok(()) }
}

fn release_named(transaction: &Transaction, pending: &mut Pending, now: &Dictionary) -> Result<()> {
    let Pending { loose_lobs: loose, scratch, .. } = pending;
    let mut walk = Walk::default();
    let mut has_split_values = false;
    while !loose.0.is_empty()
        && let Some((_, entry)) = walk.next(scratch, &transaction.spool)?
    {
        // The bare bytes serve for rows that cannot be decoded, too.
        if matches!(entry.kind(), Kind::Piece | Kind::Image) {
            possible_ids(entry.payload).for_each(|id| loose.release(scratch, id));
        }
        if entry.kind() == Kind::Piece
            && let Ok((_, Some(redo))) = entry.vectors()
        {
            has_split_values |= row::splits_value(redo.fields());
        }
    }
    if has_split_values { release_split(transaction, pending, now) } else { Ok(()) }
}

/// An id that is cut between two pieces shows only once they are joined.
fn release_split(transaction: &Transaction, pending: &mut Pending, now: &Dictionary) -> Result<()> {
    let Pending { loose_lobs: loose, scratch, .. } = pending;
    let mut walk = Walk::default();
    let mut pieces = Pieces::default();
    while !loose.0.is_empty()
        && let Some((offset, entry)) = walk.next(scratch, &transaction.spool)?
    {
        if !matches!(entry.kind(), Kind::Piece | Kind::Fragment) {
            continue;
        }
        let object = entry.target().object;
        let then = transaction.context_at(offset).map(|context| context.dictionary.object(object));
        let table = match then.filter(|then| !matches!(then, Object::Unknown)) {
            Some(then) => then,
            None => now.object(object),
        };
        let Object::Table(table) = table else { continue };
        if !table.columns.iter().any(|column| column.value_type.has_locator()) {
            continue;
        }
        let joined = pieces.add(&entry, offset, table, &mut |_, assembled| {
            let Assembled::Change(change) = assembled else { return Ok(()) };
            let ids = change.new.cells.iter().filter_map(|cell| Locator::id_of(cell.value));
            ids.for_each(|id| loose.release(scratch, &id));
            Ok(())
        });
        // A change that cannot be decoded has failed the commit already, unless nobody wants it.
        if joined.is_err() {
            pieces = Pieces::default();
        }
    }
    Ok(())
}
