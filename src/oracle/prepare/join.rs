//! Changes in several pieces, gathered while their group is at hand.
//!
//! Each piece is still filed as it is, since Oracle undoes pieces one by one. The finished row is filed after the last,
//! and spares the builder their decoding. Whatever is out of the ordinary is dropped here, and left to the builder.

use super::event::{Event, Prepared};
use crate::{
    lcr::Scn,
    oracle::{
        entry,
        redo::transaction::Xid,
        row::{Piece, Role, RowChange},
    },
};

/// Of as many transactions, whose pieces can stand between each other's.
const MAX_OPEN: usize = 16;
/// No row without a LONG has more.
const MAX_PIECES: usize = 4096;

pub struct Join<'a> {
    xid: Xid,
    object: u32,
    /// That of its first piece.
    pub scn: Scn,
    /// Where its first piece is among the batch's events.
    first_event: usize,
    pieces: usize,
    pub change: RowChange<'a>,
}

#[derive(Default)]
pub struct Joins<'a> {
    /// The oldest first.
    open: Vec<Join<'a>>,
    /// It has its last piece.
    pub whole: Option<Box<Join<'a>>>,
    /// For its buffers.
    spare: Option<Box<RowChange<'static>>>,
}

impl<'a> Joins<'a> {
    pub fn recycle<'b>(self) -> Joins<'b> {
        Joins { spare: self.spare, ..Joins::default() }
    }

    /// Takes `change`, which has the first piece. That is the next event to be filed.
    pub fn start(&mut self, prepared: &Prepared, xid: Xid, object: u32, scn: Scn, change: &mut RowChange<'a>) {
        if self.open.len() == MAX_OPEN {
            self.open.remove(0);
        }
        let mut spare: RowChange<'a> = self.spare.as_deref_mut().map(std::mem::take).unwrap_or_default();
        spare.window = change.window;
        let change = std::mem::replace(change, spare);
        self.open.push(Join { xid, object, scn, first_event: prepared.events.len(), pieces: 1, change });
    }

    /// Whether the transaction has no change that is being joined.
    #[inline(always)]
    pub fn is_idle(&self, xid: Xid) -> bool {
        self.open.iter().all(|join| join.xid != xid)
    }

    /// Returns whether the piece goes on a change of its transaction. Any other piece ends that change's joining.
    pub fn add(&mut self, xid: Xid, object: u32, piece: &Piece<'a>, cluster_columns: u16) -> bool {
        let Some(place) = self.open.iter().position(|join| join.xid == xid) else { return false };
        let join = &mut self.open[place];
        join.pieces += 1;
        let can_go_on = join.object == object && join.pieces <= MAX_PIECES;
        match can_go_on.then(|| piece.add_to(&mut join.change, cluster_columns)) {
            Some(Ok(Role::Part { first: false, last: false })) => true,
            Some(Ok(Role::Part { first: false, last: true })) => {
                self.whole = Some(Box::new(self.open.remove(place)));
                true
            }
            _ => {
                let dropped = self.open.remove(place);
                self.keep_buffers(dropped.change);
                false
            }
        }
    }

    pub fn keep_buffers(&mut self, change: RowChange<'_>) {
        **self.spare.get_or_insert_default() = change.recycle();
    }
}

impl Join<'_> {
    /// Whether its pieces are all that its transaction has filed or undone since the first. No end may come between
    /// them either, because the rest of a batch can be prepared again from there.
    pub fn is_undisturbed(&self, prepared: &Prepared) -> bool {
        let mut filed = 0;
        for event in &prepared.events[self.first_event..] {
            match event {
                Event::File(filing) => filed += usize::from(filing.xid == self.xid),
                Event::FileLob { filing, .. } if filing.xid != self.xid => {}
                Event::Reverse { slot, .. } if *slot != self.xid.slot => {}
                Event::Begin(_) | Event::Session(_) | Event::LooseLob { .. } => {}
                _ => return false,
            }
        }
        filed == self.pieces
    }

    /// Marks the pieces, and files the entry at `row_start`, which follows the last of them, with that one.
    pub fn file(&self, prepared: &mut Prepared, row_start: usize) {
        let Prepared { events, bytes, .. } = prepared;
        entry::mark_joined(bytes, row_start);
        for event in &mut events[self.first_event..] {
            if let Event::File(filing) = event
                && filing.xid == self.xid
            {
                entry::mark_joined(bytes, filing.entries.start as usize);
                filing.is_joined = true;
                if filing.entries.end as usize == row_start {
                    filing.entries.end = bytes.len() as u32;
                }
            }
        }
    }
}
