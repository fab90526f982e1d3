//! What is logged without undo: the blocks of direct-path loads, LOB data, and the markers of LOB operations.

use super::{RecordWalk, count_unwanted};
use crate::oracle::{
    context::ObjectKey,
    entry::{self, Kind, Raw, Target},
    fault::FaultKind,
    lob,
    prepare::{event::Event, interest::Part},
    redo::{
        Parsed,
        image::{self, Content},
        opcode, transaction,
        vector::{Vector, Vectors},
    },
    row::PackedRows,
};

impl<'a> RecordWalk<'_, 'a> {
    /// A block of a direct-path load, whose transaction a marker in the same record names; or a BasicFile's page.
    pub(super) fn image(&mut self, vector: &Vector<'a>, mut record: Vectors<'a>) -> Parsed<()> {
        let (segment, rows) = match image::content(vector) {
            Ok(Content::Table(segment)) => (segment, Some(PackedRows::count_in_image(vector).unwrap_or(1))),
            Ok(Content::Index(segment)) => (segment, None),
            Ok(Content::LobPage(segment)) => {
                self.loose_lob(vector, segment, Part::LobData);
                return Ok(());
            }
            Err(_) => {
                self.fault(FaultKind::Malformed, vector.data_object());
                return Ok(());
            }
        };
        let scope = match self.interests.get(ObjectKey::Segment(segment)) {
            Ok(interest) if matches!(interest.part, Part::LobData | Part::LobIndex) => return Ok(()),
            // An index holds rows only for an index-organized table.
            Ok(interest) if rows.is_none() => {
                if interest.is_index_organized {
                    self.fault(FaultKind::IndexLoad, segment);
                }
                return Ok(());
            }
            Ok(interest) => interest.scope,
            Err(unwanted) => {
                count_unwanted(&mut self.prepared.found, unwanted, rows.unwrap_or(0));
                return Ok(());
            }
        };
        match record.find(opcode::LOAD_MARKER)?.and_then(|marker| transaction::loader(&marker).ok()) {
            Some(xid) => {
                let raw = Raw::new(Kind::Image, Target::object(segment), rows.unwrap_or(1));
                self.file_raw(xid, raw, scope, vector, None);
            }
            None => self.fault(FaultKind::UnownedImage, segment),
        }
        Ok(())
    }

    /// It can be made by a recursive transaction, so it goes by its LOB's id.
    pub(super) fn new_index_leaf(&mut self, vector: &Vector<'a>, segment: u32) {
        self.loose_lob(vector, segment, Part::LobIndex);
    }

    fn loose_lob(&mut self, vector: &Vector<'a>, segment: u32, part: Part) {
        let Ok(interest) = self.interests.get(ObjectKey::Segment(segment)) else { return };
        let is_new = interest.part == Part::Unknown && self.prepared.context.dictionary.may_be_new(segment);
        if (interest.part == part || is_new)
            && let Some(id) = lob::id_of_loose(vector)
        {
            let raw = Raw::new(Kind::LobData, Target::default(), 0);
            let bytes = entry::raw_apart(raw, self.key.scn, &self.key.change_key(self.number), vector, None);
            let entry = lob::parcel(bytes).into();
            self.prepared.events.push(Event::LooseLob { id, entry });
        }
    }

    /// SecureFile data that has no undo names its transaction itself.
    pub(super) fn securefile_block(&mut self, vector: &Vector<'a>) {
        match lob::owner_of_block(vector) {
            Ok(Some((xid, segment))) => {
                if let Ok(scope) = self.interests.get(ObjectKey::Segment(segment)).map(|interest| interest.scope) {
                    self.file_raw(xid, Raw::new(Kind::LobData, Target::object(segment), 0), scope, vector, None);
                }
            }
            Ok(None) => {}
            Err(_) => self.fault(FaultKind::Malformed, vector.data_object()),
        }
    }

    /// Without its marker, a partial change to a LOB is reported as a value that the redo does not hold whole.
    pub(super) fn lob_marker(&mut self, vector: &Vector<'a>) {
        if let Some((xid, object)) = lob::owner_of_marker(vector)
            && let Ok(scope) = self.interests.get(ObjectKey::Object(object)).map(|interest| interest.scope)
        {
            self.file_raw(xid, Raw::new(Kind::LobData, Target::object(object), 0), scope, vector, None);
        }
    }
}
