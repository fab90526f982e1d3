//! Goes through the vectors of each record, pairs undo with redo, and gives the events that they amount to.

use super::{
    event::{Event, Filing, Prepared, Scope, SessionEvent},
    interest::{Interests, Part},
    row::RowWriter,
};
use crate::oracle::{
    context::ObjectKey,
    entry::{self, Kind, Target},
    fault::{Fault, FaultKind},
    lob,
    redo::{
        Parsed, ddl,
        image::{self, Content},
        key::RecordKey,
        opcode::{self, Opcode, layer},
        transaction::{self, Attributes, End, Subject, Undo, Xid},
        vector::{Vector, Vectors},
    },
    row::{self, RowChange},
};

pub struct RecordWalk<'w, 'a> {
    prepared: &'w mut Prepared,
    interests: &'w mut Interests,
    rows: RowWriter<'w, 'a>,
    container_id: u16,
    key: RecordKey,
    /// The number of the vector in hand, within its record.
    number: u16,
    /// Session attributes belong to the transaction named last.
    latest: Option<Xid>,
}

impl<'w, 'a> RecordWalk<'w, 'a> {
    pub fn new(
        prepared: &'w mut Prepared,
        interests: &'w mut Interests,
        change: RowChange<'a>,
        row: &'w mut Vec<u8>,
    ) -> Self {
        let (container_id, rows) = (prepared.context.container_id, RowWriter { change, row });
        Self { prepared, interests, rows, container_id, key: RecordKey::default(), number: 0, latest: None }
    }

    pub fn finish(self) -> RowChange<'a> {
        self.rows.change
    }

    /// An error means that the record's own structure is broken. What is wrong with one change is left for the
    /// commit of its transaction to report.
    #[inline]
    pub fn record(&mut self, key: RecordKey, mut vectors: Vectors<'a>) -> Parsed<()> {
        (self.key, self.number) = (key, 0);
        let whole = vectors.clone();
        while let Some(vector) = vectors.take()? {
            self.prepared.high_scn = self.prepared.high_scn.max(key.scn);
            self.number = self.number.wrapping_add(1);
            if self.container_id != 0 && vector.container() != self.container_id {
                self.prepared.counters.out_of_scope += u64::from(vector.opcode().0 == layer::ROW);
                continue;
            }
            match vector.opcode() {
                (layer::INDEX | layer::ROW | layer::DIRECT_PATH | layer::SECUREFILE, _) if vector.is_encrypted() => {
                    self.fault(FaultKind::Encrypted, vector.data_object())
                }
                _ if vector.is_encrypted() => {}
                opcode::UNDO => self.undo(&vector, &mut vectors)?,
                opcode::BEGIN => self.begin(&vector)?,
                opcode::END => self.end(&vector, &mut vectors)?,
                opcode::SESSION | opcode::SHORT_SESSION => self.session(&vector)?,
                opcode::REVERSAL | opcode::LAST_REVERSAL_IN_BLOCK => self.reversal(&vector, None)?,
                opcode::LOB_MARKER => self.lob_marker(&vector)?,
                (layer::INDEX | layer::ROW | layer::SECUREFILE, _)
                    if let Some(reversal) = vectors.take_if(opcode::is_reversal)? =>
                {
                    self.reversal(&reversal, Some(&vector))?;
                }
                (layer::ROW, _) => self.unpaired(&vector),
                opcode::NEW_INDEX_LEAF => self.loose_lob(&vector, vector.data_object(), Part::LobIndex),
                opcode::SECUREFILE_BLOCK | opcode::SECUREFILE_CHANGE => self.securefile_block(&vector)?,
                opcode::BLOCK_IMAGE => self.image(&vector, whole.clone())?,
                opcode::NOLOGGING_BLOCKS | opcode::NOLOGGING_SECUREFILE_BLOCKS => {
                    self.fault(FaultKind::Nologging, vector.data_object())
                }
                opcode::DDL => {
                    if let Some(xid) = ddl::transaction(&vector)? {
                        self.file_raw(xid, Kind::Ddl, Scope::System, Target::default(), (&vector, None));
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn begin(&mut self, vector: &Vector<'a>) -> Parsed<()> {
        let xid = Xid::of(vector)?;
        if xid.sequence != 0 {
            self.latest = Some(xid);
            self.prepared.events.push(Event::Begin { xid, scn: self.key.scn });
        }
        Ok(())
    }

    fn end(&mut self, vector: &Vector<'a>, rest: &mut Vectors<'a>) -> Parsed<()> {
        let marker = rest.clone().find(opcode::END_MARKER)?;
        let begin_scn = marker.and_then(|marker| transaction::begin_scn(&marker)).unwrap_or(0);
        self.prepared.events.push(Event::End { end: End::parse(vector)?, key: self.key, begin_scn });
        Ok(())
    }

    fn session(&mut self, vector: &Vector<'a>) -> Parsed<()> {
        let (Some(xid), Attributes { session, serial, user, transaction_name, is_ddl }) =
            (self.latest, Attributes::parse(vector)?)
        else {
            return Ok(());
        };
        let [user, transaction_name] = [user, transaction_name].map(|text| {
            let start = self.prepared.bytes.len();
            self.prepared.bytes.extend_from_slice(text);
            self.prepared.since(start)
        });
        let session = (self.key.thread, session);
        self.prepared.events.push(Event::Session(SessionEvent {
            xid,
            session,
            serial,
            user,
            transaction_name,
            is_ddl,
        }));
        Ok(())
    }

    #[inline]
    fn undo(&mut self, vector: &Vector<'a>, rest: &mut Vectors<'a>) -> Parsed<()> {
        let undo = Undo::parse(vector)?;
        let Undo { xid, subject, .. } = undo;
        self.latest = Some(xid);
        if !matches!(subject.opcode, Subject::ROW | Subject::INDEX | Subject::SECUREFILE) {
            return Ok(());
        }
        let is_partner = |opcode: Opcode| {
            opcode.0 == subject.opcode.0 && opcode != opcode::LOB_MARKER && opcode != opcode::SECUREFILE_BLOCK
        };
        let redo = if subject.is_fragment() { None } else { rest.take_if(is_partner)? };
        let is_row = subject.opcode == Subject::ROW;
        let counters = &mut self.prepared.counters;
        counters.found += u64::from(is_row && redo.is_some());
        let Some(interest) = self.interests.get(object_of(subject)).filter(|_| !subject.is_temporary()) else {
            counters.prefiltered += u64::from(is_row && redo.is_some());
            return Ok(());
        };
        let (scope, is_encrypted) = (interest.scope, redo.is_some_and(|redo| redo.is_encrypted()));
        let mut target = Target { object: subject.object, address: (0, 0) };
        let kind = match (interest.part, is_row) {
            (Part::Rows | Part::Unknown, true) if subject.is_fragment() => Kind::Fragment,
            (Part::Rows | Part::Unknown, true) => {
                target.address =
                    redo.filter(|_| !is_encrypted).and_then(|redo| row::address(redo.fields())).unwrap_or_default();
                if let Some(direct) = interest.direct.as_ref().filter(|_| !is_encrypted && !subject.is_split_head()) {
                    let (start, key) = (self.prepared.bytes.len(), self.key.change_key(self.number));
                    if self.rows.write(
                        self.prepared,
                        direct,
                        (&undo, redo.as_ref(), vector.layout),
                        target,
                        (self.key.scn, &key),
                    ) {
                        let entries = self.prepared.since(start);
                        self.prepared.events.push(Event::File(Filing { xid, entries, kind: Kind::Ready, scope }));
                        return Ok(());
                    }
                }
                if is_encrypted { Kind::Encrypted } else { Kind::Piece }
            }
            (Part::Rows, false) if interest.is_unsupported && !subject.is_fragment() => Kind::Refused,
            (Part::LobData | Part::LobIndex, false) => match redo {
                Some(_) if is_encrypted => Kind::Encrypted,
                Some(redo) if redo.opcode() == opcode::NEW_INDEX_LEAF => {
                    self.loose_lob(&redo, subject.data_object, Part::LobIndex);
                    return Ok(());
                }
                _ => Kind::LobChange,
            },
            _ => return Ok(()),
        };
        self.file_raw(xid, kind, scope, target, (vector, redo.as_ref()));
        Ok(())
    }

    /// Passes through the same filter as the change that it reverses.
    fn reversal(&mut self, vector: &Vector<'a>, redo: Option<&Vector<'a>>) -> Parsed<()> {
        let (subject, slot) = Subject::of_reversal(vector)?;
        if subject.is_fragment()
            || subject.is_temporary()
            || !matches!(subject.opcode, Subject::ROW | Subject::INDEX | Subject::SECUREFILE)
        {
            return Ok(());
        }
        let Some(interest) = self.interests.get(object_of(subject)) else { return Ok(()) };
        let (is_row, address) = match (interest.part, subject.opcode == Subject::ROW) {
            (Part::Rows | Part::Unknown, true) => (true, redo.and_then(|redo| row::address(redo.fields()))),
            (Part::Rows, false) if interest.is_unsupported => (true, None),
            (Part::LobData | Part::LobIndex, false) => (false, None),
            _ => return Ok(()),
        };
        let target = Target { object: subject.object, address: address.unwrap_or_default() };
        self.prepared.events.push(Event::Reverse { slot, target, is_row, scope: interest.scope });
        Ok(())
    }

    /// Redo without its undo beside it, as in-memory undo writes it. Only a lock is sure to change nothing.
    fn unpaired(&mut self, vector: &Vector<'a>) {
        if !matches!(
            vector.opcode().1,
            opcode::row::LOCK | opcode::row::CLUSTER_KEY_INDEX | opcode::row::CLUSTER_KEY_LINK
        ) {
            self.fault(FaultKind::UnpairedRedo, vector.data_object());
        }
    }

    fn fault(&mut self, kind: FaultKind, data_object: u32) {
        if self.interests.get(ObjectKey::Segment(data_object)).is_some() {
            self.prepared.events.push(Event::Fault(Box::new(Fault { kind, data_object, key: self.key })));
        }
    }

    /// A block of a direct-path load, whose transaction a 24.6 in the same record names; or a BasicFile's page.
    fn image(&mut self, vector: &Vector<'a>, mut record: Vectors<'a>) -> Parsed<()> {
        let (segment, is_index) = match image::content(vector)? {
            Content::Table(segment) => (segment, false),
            Content::Index(segment) => (segment, true),
            Content::LobPage(segment) => {
                self.loose_lob(vector, segment, Part::LobData);
                return Ok(());
            }
        };
        let Some(interest) = self.interests.get(ObjectKey::Segment(segment)) else { return Ok(()) };
        if !matches!(interest.part, Part::Rows | Part::Unknown) || (is_index && !interest.is_unsupported) {
            return Ok(());
        }
        match (record.find(opcode::LOAD_MARKER)?, interest.scope) {
            (Some(marker), scope) => {
                let target = Target { object: segment, address: (0, 0) };
                self.file_raw(transaction::loader(&marker)?, Kind::Image, scope, target, (vector, None));
            }
            (None, _) => self.fault(FaultKind::UnownedImage, segment),
        }
        Ok(())
    }

    fn loose_lob(&mut self, vector: &Vector<'a>, segment: u32, part: Part) {
        let Some(interest) = self.interests.get(ObjectKey::Segment(segment)) else { return };
        let is_new = interest.part == Part::Unknown && self.prepared.context.dictionary.may_be_new(segment);
        if let Some(id) = lob::id_of_loose(vector).filter(|_| interest.part == part || is_new) {
            let (start, at) = (self.prepared.bytes.len(), (self.key.scn, &self.key.change_key(self.number)));
            entry::write_raw(&mut self.prepared.bytes, Kind::LobData, Target::default(), at, (vector, None));
            self.prepared.events.push(Event::LooseLob { id, entry: self.prepared.since(start) });
        }
    }

    /// SecureFile data that has no undo names its transaction itself.
    fn securefile_block(&mut self, vector: &Vector<'a>) -> Parsed<()> {
        let Some((xid, segment)) = lob::owner_of_block(vector)? else { return Ok(()) };
        if let Some(scope) = self.interests.get(ObjectKey::Segment(segment)).map(|interest| interest.scope) {
            self.file_raw(xid, Kind::LobData, scope, Target::default(), (vector, None));
        }
        Ok(())
    }

    fn lob_marker(&mut self, vector: &Vector<'a>) -> Parsed<()> {
        let Some((xid, object)) = lob::owner_of_marker(vector)? else { return Ok(()) };
        if let Some(scope) = self.interests.get(ObjectKey::Object(object)).map(|interest| interest.scope) {
            self.file_raw(xid, Kind::LobData, scope, Target { object, address: (0, 0) }, (vector, None));
        }
        Ok(())
    }

    fn file_raw(
        &mut self,
        xid: Xid,
        kind: Kind,
        scope: Scope,
        target: Target,
        vectors: (&Vector<'a>, Option<&Vector<'a>>),
    ) {
        let (start, key) = (self.prepared.bytes.len(), self.key.change_key(self.number));
        entry::write_raw(&mut self.prepared.bytes, kind, target, (self.key.scn, &key), vectors);
        self.prepared.events.push(Event::File(Filing { xid, entries: self.prepared.since(start), kind, scope }));
    }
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
