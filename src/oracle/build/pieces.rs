//! Gathers a transaction's row pieces, once undone ones are gone, into whole changes.

use std::{ops::Range, sync::Arc};

use super::stage::At;
use crate::{
    error::Result,
    oracle::{
        dictionary::Table,
        entry::{Entry, Kind},
        redo::{
            Flaw, Parsed,
            bytes::Layout,
            key,
            transaction::{self, Undo},
            vector::{Vector, Vectors},
        },
        row::{Piece, Role, RowChange},
    },
};

/// No row is this large, so the pieces cannot be those of one change.
const MAX_CHANGE_BYTES: usize = 64 << 20;
const UNFINISHED: Flaw = Flaw("a change in several row pieces lacks its last one");

#[derive(Default)]
pub struct Pieces {
    /// The vectors of the fragments that wait for their head.
    fragments: Vec<u8>,
    /// The undo and redo of each piece of the change in hand.
    bytes: Vec<u8>,
    gathered: Vec<(Range<usize>, Layout)>,
    first: Option<(Arc<Table>, u64)>,
    spare: RowChange<'static>,
}

impl Pieces {
    /// Takes a `Piece` or `Fragment`, and calls `whole` for each change that it completes. A change has the SCN of
    /// its first piece and the key of its last.
    pub fn add(
        &mut self,
        entry: &Entry<'_>,
        table: &Arc<Table>,
        whole: &mut dyn FnMut(&At, &mut RowChange<'_>) -> Result<()>,
    ) -> Result<()> {
        let (undo, redo) = entry.vectors()?;
        if entry.kind() == Kind::Fragment {
            self.fragments.extend_from_slice(undo.encoded);
            return Ok(());
        }
        let (start, layout) = (self.bytes.len(), undo.layout);
        if Undo::parse(&undo)?.subject.is_split_head() {
            let mut fragments = Vectors::new(&self.fragments, layout);
            let fragments: Parsed<Vec<Vector<'_>>> = std::iter::from_fn(|| fragments.take().transpose()).collect();
            transaction::join_undo(&undo, &fragments?, &mut self.bytes)?;
            self.fragments.clear();
        } else {
            self.bytes.extend_from_slice(undo.encoded);
        }
        self.bytes.extend_from_slice(redo.map_or(&[], |redo| redo.encoded));
        self.gathered.push((start..self.bytes.len(), layout));

        let mut arena = Vec::new();
        let mut change = std::mem::take(&mut self.spare).recycle();
        let piece = parse(&self.bytes[start..], layout)?;
        let mut keep = 0;
        if let Some(mut rows) = piece.array()? {
            self.check_finished()?;
            while let Some(row) = rows.read(&mut change)? {
                whole(&(entry.scn(), key::with_row(*entry.key(), row)), &mut change)?;
            }
        } else {
            match (piece.role(&mut change)?, &self.first) {
                (Role::None, _) => keep = self.gathered.len() - 1,
                (Role::Part { first: false, .. }, None) if piece.is_lock() => {}
                (Role::Part { first: true, .. }, Some(_)) => return Err(UNFINISHED.into()),
                (Role::Part { first: false, .. }, None) => {
                    return Err(Flaw("a change in several row pieces lacks its first one").into());
                }
                (_, Some((first, _))) if first.object_id != table.object_id => return Err(UNFINISHED.into()),
                (Role::Part { last: false, .. }, _) if self.bytes.len() > MAX_CHANGE_BYTES => {
                    return Err(UNFINISHED.into());
                }
                (Role::Part { last: false, .. }, _) => {
                    keep = self.gathered.len();
                    self.first.get_or_insert_with(|| (Arc::clone(table), entry.scn()));
                }
                (Role::Part { last: true, .. }, _) => {
                    let scn = self.first.take().map_or(entry.scn(), |(_, scn)| scn);
                    change.clear();
                    for (range, layout) in &self.gathered {
                        parse(&self.bytes[range.clone()], *layout)?.add_to(&mut change, table.cluster_columns)?;
                    }
                    if self.gathered.len() > 1 {
                        change.join(&mut arena)?;
                    }
                    whole(&(scn, *entry.key()), &mut change)?;
                }
            }
        }
        self.spare = change.recycle();
        self.gathered.truncate(keep);
        self.bytes.truncate(self.gathered.last().map_or(0, |(range, _)| range.end));
        Ok(())
    }

    pub fn check_finished(&self) -> Parsed<()> {
        if self.first.is_none() && self.fragments.is_empty() { Ok(()) } else { Err(UNFINISHED) }
    }
}

fn parse(bytes: &[u8], layout: Layout) -> Parsed<Piece<'_>> {
    let undo = Vector::parse(bytes, layout)?;
    let redo = Vectors::new(&bytes[undo.encoded.len()..], layout).take()?;
    Piece::parse(&Undo::parse(&undo)?, redo.as_ref(), layout)
}
