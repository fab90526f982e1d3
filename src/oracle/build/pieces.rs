//! Gathers a transaction's row pieces, once undone ones are gone, into whole changes.

use std::ops::Range;

use super::{long::LongPieces, stage::At};
use crate::{
    error::Result,
    lcr::{Scn, line::Window},
    oracle::{
        dictionary::Table,
        entry::{Entry, Kind},
        redo::{
            Flaw, Parsed,
            bytes::Layout,
            key, opcode,
            transaction::{self, Undo},
            vector::{Vector, Vectors},
        },
        row::{self, PackedRow, Piece, Role, RowChange},
    },
};

/// Apart from its LONG, no row is this large, so the pieces cannot be those of one change.
const MAX_CHANGE_BYTES: usize = 64 << 20;
const UNFINISHED: Flaw = Flaw("a change in several row pieces lacks its last one");

/// What one of the changes that were found comes to.
pub enum Assembled<'c, 'a> {
    /// It completes this row change.
    Change(&'c mut RowChange<'a>),
    /// It is a row that is stored in a way that is known not to be readable.
    Unsupported(Flaw),
    /// It changes no value, or a later piece completes its change.
    NoChange,
}

impl<'c, 'a> Assembled<'c, 'a> {
    pub fn of_packed(row: PackedRow, change: &'c mut RowChange<'a>) -> Self {
        match row {
            PackedRow::Decoded => Self::Change(change),
            PackedRow::NoChange => Self::NoChange,
            PackedRow::Unsupported(flaw) => Self::Unsupported(flaw),
        }
    }
}

/// A change whose last piece has not come yet.
struct Unfinished {
    object_id: u32,
    /// That of its first piece.
    scn: Scn,
    /// Otherwise it is only a lock so far, which may be all that there is.
    has_columns: bool,
    long: LongPieces,
}

#[derive(Default)]
pub struct Pieces {
    /// The vectors of the fragments that wait for their head.
    fragments: Vec<u8>,
    /// The undo and redo of each piece of the change in hand.
    bytes: Vec<u8>,
    gathered: Vec<(Range<usize>, Layout)>,
    unfinished: Option<Unfinished>,
    spare: RowChange<'static>,
}

type Receiver<'r> = &'r mut dyn FnMut(&At, Assembled<'_, '_>) -> Result<()>;

impl Pieces {
    /// Takes a `Piece` or `Fragment`, and calls `receive` once for each change that the entry stands for. A row change
    /// has the SCN of its first piece and the key of its last. `offset` is the entry's, in its spool.
    pub fn add(&mut self, entry: &Entry<'_>, offset: u64, table: &Table, receive: Receiver<'_>) -> Result<()> {
        let (undo, redo) = entry.vectors()?;
        let mut at = At { scn: entry.scn(), key: *entry.key() };
        if entry.kind() == Kind::Fragment {
            self.fragments.extend_from_slice(undo.encoded);
            return Ok(());
        } else if redo.is_some_and(|redo| opcode::row::is_upkeep(redo.opcode().1)) {
            self.fragments.clear();
            return receive(&at, Assembled::NoChange);
        }
        let start = self.bytes.len();
        self.append(&undo, redo.as_ref())?;

        let mut arena = Vec::new();
        let mut long_arena = Vec::new();
        let mut change = std::mem::take(&mut self.spare).recycle();
        let piece = match parse(&self.bytes[start..], undo.layout) {
            // It changed no block, whatever it holds.
            Err(_) if redo.is_none() => {
                self.bytes.truncate(start);
                return receive(&at, Assembled::NoChange);
            }
            piece => piece?,
        };
        if let Some(mut rows) = piece.array()? {
            self.check_finished()?;
            while let Some((number, row)) = rows.read(&mut change, table)? {
                receive(&At { key: key::with_row(at.key, number), ..at }, Assembled::of_packed(row, &mut change))?;
            }
            self.unfinished = None;
            self.gathered.clear();
        } else if let Some(is_last) =
            join_on(&mut self.unfinished, &mut self.gathered, &piece, &mut change, table, at.scn)?
        {
            let mut is_needed = true;
            if let Some(column) = table.long_column
                && let Some(unfinished) = &mut self.unfinished
            {
                // The copy in `bytes` ends with the redo, as the entry does.
                let end = entry.offset_of(entry.payload, offset) + entry.payload.len() as u64;
                let offset_of =
                    |part: &[u8]| end - (self.bytes.as_ptr_range().end.addr() - part.as_ptr().addr()) as u64;
                change.clear();
                piece.add_to(&mut change, table.cluster_columns)?;
                let is_spent = unfinished.long.add(column, &piece, &change, offset_of)?;
                is_needed = !is_spent || self.gathered.is_empty();
            }
            if is_needed {
                self.gathered.push((start..self.bytes.len(), undo.layout));
            }
            if let Some(finished) = self.unfinished.take_if(|_| is_last) {
                at.scn = finished.scn;
                change.clear();
                change.window = Window::new(&self.bytes);
                for (range, layout) in &self.gathered {
                    parse(&self.bytes[range.clone()], *layout)?.add_to(&mut change, table.cluster_columns)?;
                }
                if let Some(column) = table.long_column {
                    finished.long.finish(column, &mut change, &mut long_arena)?;
                }
                if self.gathered.len() > 1 {
                    change.join(&mut arena)?;
                }
                self.gathered.clear();
                receive(&at, Assembled::Change(&mut change))?;
            } else if self.bytes.len() - self.gathered[0].0.start > MAX_CHANGE_BYTES {
                return Err(UNFINISHED.into());
            } else {
                receive(&at, Assembled::NoChange)?;
            }
        } else {
            receive(&at, Assembled::NoChange)?;
        }
        self.spare = change.recycle();
        self.drop_unused_bytes();
        Ok(())
    }

    /// The same for an `IndexRow`, which is a whole change.
    pub fn add_index_row(&mut self, entry: &Entry<'_>, table: &Table, receive: Receiver<'_>) -> Result<()> {
        let (undo, redo) = entry.vectors()?;
        let at = At { scn: entry.scn(), key: *entry.key() };
        // An undo without redo changed no block.
        let Some(redo) = redo else {
            self.fragments.clear();
            return receive(&at, Assembled::NoChange);
        };
        self.check_finished()?;
        let start = self.bytes.len();
        self.append(&undo, None)?;
        let undo = Undo::parse(&Vector::parse(&self.bytes[start..], undo.layout)?)?;
        let mut change = std::mem::take(&mut self.spare).recycle();
        let row = row::read_index_row(&undo, &redo, table, &mut change);
        receive(&at, Assembled::of_packed(row, &mut change))?;
        self.spare = change.recycle();
        self.bytes.truncate(start);
        Ok(())
    }

    /// For a change that was joined elsewhere. As its first piece would, it ends a lock that was in hand.
    pub fn pass_joined(&mut self) {
        self.unfinished = None;
        self.gathered.clear();
    }

    /// Appends a piece's vectors, with a split undo joined.
    fn append(&mut self, undo: &Vector<'_>, redo: Option<&Vector<'_>>) -> Parsed<()> {
        if Undo::parse(undo)?.subject.is_split_head() {
            let mut fragments = Vectors::new(&self.fragments, undo.layout);
            let fragments: Parsed<Vec<Vector<'_>>> = std::iter::from_fn(|| fragments.take().transpose()).collect();
            transaction::join_undo(undo, &fragments?, &mut self.bytes)?;
            self.fragments.clear();
        } else {
            self.bytes.extend_from_slice(undo.encoded);
        }
        self.bytes.extend_from_slice(redo.map_or(&[], |redo| redo.encoded));
        Ok(())
    }

    fn drop_unused_bytes(&mut self) {
        self.bytes.truncate(self.gathered.last().map_or(0, |(range, _)| range.end));
        if let [(only, _)] = &mut self.gathered[..] {
            self.bytes.drain(..only.start);
            *only = 0..only.len();
        }
    }

    /// Fragments that are left over hide no change: the row vector comes with their head.
    pub fn check_finished(&self) -> Parsed<()> {
        if self.unfinished.as_ref().is_some_and(|it| it.has_columns) { Err(UNFINISHED) } else { Ok(()) }
    }
}

/// Makes a piece a part of the change in hand, or begins a change with it. Returns whether it is the last part; `None`
/// if it is a part of no change.
fn join_on<'a>(
    unfinished: &mut Option<Unfinished>,
    gathered: &mut Vec<(Range<usize>, Layout)>,
    piece: &Piece<'a>,
    spare: &mut RowChange<'a>,
    table: &Table,
    scn: Scn,
) -> Parsed<Option<bool>> {
    let Role::Part { first, mut last } = piece.role(spare)? else { return Ok(None) };
    let has_columns = !piece.has_no_columns();
    match unfinished {
        Some(change) if !first && change.object_id == table.object_id => {
            change.has_columns |= has_columns;
            return Ok(Some(last));
        }
        _ if !first && !has_columns => return Ok(None),
        Some(change) if change.has_columns => return Err(UNFINISHED),
        _ if first => {}
        // Oracle can leave out both flags then.
        _ if piece.deletes_whole_row(spare.operation) && !last => last = true,
        _ => return Err(Flaw("a change in several row pieces lacks its first one")),
    }
    gathered.clear();
    *unfinished = Some(Unfinished { object_id: table.object_id, scn, has_columns, long: LongPieces::default() });
    Ok(Some(last))
}

/// Whether an entry is a row vector that changes no column itself.
pub fn has_no_columns(entry: &Entry<'_>) -> bool {
    let is_so =
        |(_, redo): (_, Option<Vector<'_>>)| redo.is_none_or(|redo| opcode::row::has_no_columns(redo.opcode().1));
    entry.kind() == Kind::Piece && entry.vectors().is_ok_and(is_so)
}

fn parse(bytes: &[u8], layout: Layout) -> Parsed<Piece<'_>> {
    let undo = Vector::parse(bytes, layout)?;
    let redo = Vectors::new(&bytes[undo.encoded.len()..], layout).take()?;
    Piece::parse(&Undo::parse(&undo)?, redo.as_ref(), layout)
}
