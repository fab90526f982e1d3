//! Changes that have undo, and their reversals.

use super::{RecordWalk, count_unwanted, file_raw};
use crate::oracle::{
    context::ObjectKey,
    entry::{self, Kind, Raw, Reversal, Target},
    fault::FaultKind,
    prepare::{
        event::{Event, Scope},
        interest::{Part, Unwanted},
        row::RowVectors,
    },
    redo::{
        Parsed,
        opcode::{self, Opcode, layer},
        transaction::{Subject, Undo},
        vector::{Vector, Vectors},
    },
    row,
};

impl<'a> RecordWalk<'_, 'a> {
    #[inline(always)]
    pub(super) fn undo(&mut self, vector: &Vector<'a>, rest: &mut Vectors<'a>) -> Parsed<()> {
        // A row vector that follows an unreadable undo is then one without undo.
        let Ok(undo) = Undo::parse(vector) else { return Ok(()) };
        let subject = undo.subject;
        self.latest = Some(undo.xid);
        if !matches!(subject.opcode, Subject::ROW | Subject::INDEX | Subject::SECUREFILE) {
            return Ok(());
        }
        let is_partner = |opcode: Opcode| {
            opcode.0 == subject.opcode.0 && opcode != opcode::LOB_MARKER && opcode != opcode::SECUREFILE_BLOCK
        };
        let redo = if subject.is_fragment() { None } else { rest.take_if(is_partner)? };
        match &redo {
            Some(redo) if subject.opcode == Subject::ROW => self.row_change(vector, &undo, redo),
            None if subject.opcode == Subject::ROW => self.row_undo_alone(vector, &undo),
            // Most index changes end here, without a call.
            _ if self.interests.get(object_of(subject)).is_err() => {}
            _ => self.index_or_lob_change(vector, &undo, redo.as_ref()),
        }
        Ok(())
    }

    #[inline(always)]
    fn row_change(&mut self, vector: &Vector<'a>, undo: &Undo<'a>, redo: &Vector<'a>) {
        let Undo { xid, subject, .. } = *undo;
        let code = redo.opcode().1;
        let changes = match code {
            opcode::row::ARRAY_INSERT | opcode::row::ARRAY_DELETE if !redo.is_encrypted() => {
                row::array_rows(redo.fields()).map_or(1, u16::from)
            }
            _ => 1,
        };
        let interest = match self.interests.get(ObjectKey::Object(subject.object)) {
            Ok(interest) if !subject.is_temporary() && matches!(interest.part, Part::Rows | Part::Unknown) => interest,
            other => {
                self.prepared.counters.prefiltered += u64::from(changes);
                return count_unwanted(&mut self.prepared.found, other.err().unwrap_or(Unwanted::NotOurs), changes);
            }
        };
        let scope = interest.scope;
        let mut raw = Raw::new(Kind::Piece, Target::object(subject.object), changes);
        let start = self.prepared.bytes.len();
        let key = &self.key.change_key(self.number);
        let vectors = |target| RowVectors { undo, redo, target, scn: self.key.scn, key };
        let direct = interest.direct.as_ref().filter(|_| !subject.is_split_head());
        let ready = match code {
            opcode::row::SUPPLEMENT if !redo.is_encrypted() => {
                raw.is_bare = true;
                if let Some(direct) = direct {
                    self.rows.gather(self.prepared, direct, &vectors(raw.target));
                }
                None
            }
            // The builder has to drop the fragments of a split one.
            _ if opcode::row::is_upkeep(code) && subject.is_split_head() => None,
            _ if opcode::row::is_upkeep(code) || (redo.is_encrypted() && opcode::row::has_no_columns(code)) => {
                entry::open(&mut self.prepared.bytes, Kind::Marker, false, raw.target, key);
                entry::close(&mut self.prepared.bytes, start);
                self.prepared.found.no_value_changed += 1;
                Some(0)
            }
            _ if redo.is_encrypted() => {
                raw.kind = Kind::Encrypted;
                None
            }
            _ => {
                raw.target.address = row::address(redo.fields()).unwrap_or_default();
                match direct {
                    Some(direct) => self.rows.write(self.prepared, direct, &vectors(raw.target)),
                    None => None,
                }
            }
        };
        let Some(ready) = ready else {
            file_raw(self.prepared, (self.key.scn, key), xid, raw, scope, vector, Some(redo));
            if let Some(direct) = direct {
                self.rows.finish_joined(self.prepared, direct, &vectors(raw.target));
            }
            return;
        };
        self.prepared.found.changes += u32::from(changes);
        self.prepared.file_ready(xid, start, ready, scope);
    }

    /// A fragment, the undo of redo that stood earlier in the record, or an undo that has none.
    #[cold]
    fn row_undo_alone(&mut self, vector: &Vector<'a>, undo: &Undo<'a>) {
        let subject = undo.subject;
        let target = Target::object(subject.object);
        let raw = if subject.is_fragment() {
            Raw::new(Kind::Fragment, target, 0)
        } else if self.is_undo_of_unpaired(subject) {
            Raw::new(Kind::Unpaired, target, 1)
        } else {
            Raw { is_bare: true, ..Raw::new(Kind::Piece, target, 1) }
        };
        match self.interests.get(ObjectKey::Object(subject.object)).map(|interest| (interest.part, interest.scope)) {
            Ok((Part::Rows | Part::Unknown, scope)) if !subject.is_temporary() => {
                self.file_raw(undo.xid, raw, scope, vector, None);
            }
            other => count_unwanted(&mut self.prepared.found, other.err().unwrap_or(Unwanted::NotOurs), raw.changes),
        }
    }

    fn index_or_lob_change(&mut self, vector: &Vector<'a>, undo: &Undo<'a>, redo: Option<&Vector<'a>>) {
        let subject = undo.subject;
        let Ok(interest) = self.interests.get(object_of(subject)) else { return };
        let scope = interest.scope;
        let (kind, changes) = match (interest.part, redo) {
            _ if subject.is_temporary() => return,
            (Part::Rows, _) if interest.is_index_organized => return self.index_row(vector, undo, redo, scope),
            (Part::Unknown, Some(_)) if subject.opcode == Subject::INDEX && row::is_table_row(undo) => {
                return self.index_row(vector, undo, redo, scope);
            }
            (Part::Rows | Part::Unknown, _) => return,
            (_, Some(redo)) if redo.is_encrypted() => (Kind::Encrypted, 1),
            (_, Some(redo)) if redo.opcode() == opcode::NEW_INDEX_LEAF => {
                return self.new_index_leaf(redo, subject.data_object);
            }
            (Part::LobData | Part::LobIndex, _) => (Kind::LobChange, 0),
        };
        let raw = Raw { is_bare: redo.is_none(), ..Raw::new(kind, Target::object(subject.object), changes) };
        self.file_raw(undo.xid, raw, scope, vector, redo);
    }

    /// A change to the index of an index-organized table.
    fn index_row(&mut self, vector: &Vector<'a>, undo: &Undo<'a>, redo: Option<&Vector<'a>>, scope: Scope) {
        let subject = undo.subject;
        let target = Target::object(subject.object);
        let raw = match redo {
            None if subject.is_fragment() => Raw::new(Kind::Fragment, target, 0),
            None if self.is_undo_of_unpaired(subject) => Raw::new(Kind::Unpaired, target, 1),
            None => Raw { is_bare: true, ..Raw::new(Kind::IndexRow, target, 1) },
            Some(redo) if redo.is_encrypted() => Raw::new(Kind::Encrypted, target, 1),
            Some(redo) if opcode::index::changes_entry(redo.opcode().1) || row::is_table_row(undo) => {
                Raw::new(Kind::IndexRow, target, 1)
            }
            // A split or the like. It keeps its place for its reversal, and takes its fragments with it.
            Some(_) => return self.file_raw(undo.xid, Raw::new(Kind::IndexRow, target, 1), scope, vector, None),
        };
        self.file_raw(undo.xid, raw, scope, vector, redo);
    }

    /// Whether redo of the same segment stood earlier in the record without its undo. If so, it has one now.
    fn is_undo_of_unpaired(&mut self, subject: Subject) -> bool {
        let mut segments = self.apart.iter_mut().flat_map(|apart| &mut apart.segments);
        let unpaired = segments.find(|(segment, _)| *segment == subject.data_object);
        unpaired.map(|(_, has_transaction)| *has_transaction = true).is_some()
    }

    /// Passes through the same filter as the change that it reverses. `redo` is what it does to the block.
    pub(super) fn reversal(&mut self, vector: &Vector<'a>, redo: Option<&Vector<'a>>) {
        let parsed = Subject::of_reversal(vector).ok().filter(|_| !vector.is_encrypted());
        let Some((subject, slot)) = parsed else {
            // The block has changed, and nothing says whose change that takes back.
            if let Some(redo) = redo.filter(|redo| changes_data(redo))
                && (redo.opcode().0 != layer::INDEX || self.is_index_organized(redo))
            {
                let kind = if vector.is_encrypted() { FaultKind::Encrypted } else { FaultKind::Malformed };
                self.fault(kind, redo.data_object());
            }
            return;
        };
        if subject.is_fragment()
            || subject.is_temporary()
            || (redo.is_none() && !subject.is_applied())
            || !matches!(subject.opcode, Subject::ROW | Subject::INDEX | Subject::SECUREFILE)
        {
            return;
        }
        let Ok(interest) = self.interests.get(object_of(subject)) else { return };
        let (is_row, address) = match (interest.part, subject.opcode == Subject::ROW) {
            (Part::Rows | Part::Unknown, true) => {
                (true, redo.filter(|redo| !redo.is_encrypted()).and_then(|redo| row::address(redo.fields())))
            }
            // It has no key, and splits move entries, so only order and object say which change it undoes.
            (Part::Rows, false) if interest.is_index_organized => (true, None),
            (Part::Unknown, false) if subject.opcode == Subject::INDEX => (true, None),
            (Part::LobData | Part::LobIndex, false) => (false, None),
            _ => return,
        };
        let reversal = Reversal {
            target: Target { object: subject.object, address: address.unwrap_or_default() },
            is_row,
            is_index_row: is_row && subject.opcode == Subject::INDEX,
            is_bare: redo.is_none_or(|redo| redo.opcode() == (layer::ROW, opcode::row::SUPPLEMENT)),
        };
        self.prepared.events.push(Event::Reverse { slot, reversal, scope: interest.scope });
    }

    /// A row vector without its undo beside it.
    pub(super) fn unpaired(&mut self, vector: &Vector<'a>) {
        let segment = vector.data_object();
        if changes_data(vector) && self.interests.get(ObjectKey::Segment(segment)).is_ok() {
            let segments = &mut self.apart.get_or_insert_default().segments;
            if segments.iter().all(|(known, _)| *known != segment) {
                segments.push((segment, false));
            }
        }
    }

    /// The same for an index vector, which matters only to an index-organized table.
    pub(super) fn unpaired_index_entry(&mut self, vector: &Vector<'a>) {
        if self.is_index_organized(vector) {
            self.unpaired(vector);
        }
    }

    fn is_index_organized(&mut self, redo: &Vector<'a>) -> bool {
        let interest = self.interests.get(ObjectKey::Segment(redo.data_object()));
        interest.is_ok_and(|interest| interest.part == Part::Rows && interest.is_index_organized)
    }

    /// Only the header of an encrypted vector can be read.
    #[inline(always)]
    pub(super) fn encrypted(&mut self, vector: &Vector<'a>, rest: &mut Vectors<'a>) -> Parsed<()> {
        std::hint::cold_path();
        if !matches!(vector.opcode().0, layer::INDEX | layer::ROW | layer::DIRECT_PATH | layer::SECUREFILE) {
            return Ok(());
        }
        match rest.take_if(opcode::is_reversal)? {
            Some(reversal) if !reversal.is_encrypted() => self.reversal(&reversal, Some(vector)),
            _ if changes_data(vector) => self.fault(FaultKind::Encrypted, vector.data_object()),
            _ => {}
        }
        Ok(())
    }
}

fn changes_data(redo: &Vector<'_>) -> bool {
    !matches!(redo.opcode(), (layer::ROW, code) if opcode::row::has_no_columns(code))
}

/// Rows go by object id, since clustered tables share a segment. LOB data goes by segment.
#[inline]
fn object_of(subject: Subject) -> ObjectKey {
    if subject.opcode == Subject::SECUREFILE {
        ObjectKey::Segment(subject.data_object)
    } else {
        ObjectKey::Object(subject.object)
    }
}
