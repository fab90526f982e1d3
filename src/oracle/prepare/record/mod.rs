//! Goes through the vectors of each record, pairs undo with redo, and gives the events that they amount to.
//!
//! A vector that is short or odd stops nothing here. Either what depends on it fails later, if it commits, or it is a
//! fault of the segment that it changes.

mod blocks;
mod changes;

use super::{
    container::{ContainerFilter, Owner},
    event::{Begin, EndEvent, Event, Filing, Prepared, Scope, SessionEvent},
    interest::{Interests, Unwanted},
    row::RowWriter,
};
use crate::lcr::Scn;
use crate::oracle::{
    context::ObjectKey,
    entry::{self, Kind, Raw, Target},
    fault::{Fault, FaultKind},
    lob,
    outcome::Found,
    redo::{
        Parsed,
        bytes::Order,
        ddl,
        group::Record,
        key::{ChangeKey, RecordKey},
        opcode::{self, layer},
        transaction::{self, Attributes, End, ParallelStep, Xid},
        vector::{Vector, Vectors},
    },
};

pub struct RecordWalk<'w, 'a> {
    prepared: &'w mut Prepared,
    interests: &'w mut Interests,
    rows: RowWriter<'a>,
    containers: ContainerFilter,
    key: RecordKey,
    /// The number of the vector in hand, within its record.
    number: u16,
    /// Session attributes belong to the transaction named last.
    latest: Option<Xid>,
    /// Set if the record in hand has redo that stands apart from its undo.
    apart: Option<Box<Apart>>,
}

/// In-memory undo puts a small transaction into one record: all its redo, its end, and only then its undo.
#[derive(Default)]
struct Apart {
    /// The segments of row vectors without undo, and whether an undo has since named their transaction.
    segments: Vec<(u32, bool)>,
    /// They wait for the undo that follows them, which would otherwise open their transactions again.
    ends: Vec<EndEvent>,
}

impl<'w, 'a> RecordWalk<'w, 'a> {
    pub fn new(prepared: &'w mut Prepared, interests: &'w mut Interests, rows: RowWriter<'a>) -> Self {
        Self {
            containers: ContainerFilter::new(prepared.context.container),
            prepared,
            interests,
            rows,
            key: RecordKey::default(),
            number: 0,
            latest: None,
            apart: None,
        }
    }

    pub fn finish(self) -> RowWriter<'a> {
        self.rows
    }

    /// An error means that the record's own structure is broken.
    #[inline(always)]
    pub fn record(&mut self, record: &Record, vectors: Vectors<'a>) -> Parsed<()> {
        // Each byte order gets code of its own, in which no read has to ask.
        match record.layout.order {
            Order::Little => self.walk(record, vectors.known_as(Order::Little)),
            Order::Big => self.walk(record, vectors.known_as(Order::Big)),
        }
    }

    #[inline(always)]
    fn walk(&mut self, record: &Record, mut vectors: Vectors<'a>) -> Parsed<()> {
        self.key = record.key;
        self.number = 0;
        let whole = vectors;
        while let Some(vector) = vectors.take()? {
            self.number = self.number.wrapping_add(1);
            if !self.containers.is_plainly_source(&vector, record.container_uid)
                && !self.is_source(&vector, record.container_uid, whole, vectors)?
            {
                continue;
            }
            match vector.opcode() {
                _ if vector.is_encrypted() => self.encrypted(&vector, &mut vectors)?,
                opcode::UNDO => self.undo(&vector, &mut vectors)?,
                opcode::BEGIN => self.begin(&vector),
                opcode::END => self.end(&vector, vectors, false)?,
                opcode::SESSION | opcode::SHORT_SESSION => self.session(&vector),
                opcode::STATE => self.prepared.events.extend(ParallelStep::parse(&vector).map(Event::Parallel)),
                opcode::REVERSAL | opcode::LAST_REVERSAL_IN_BLOCK => self.reversal(&vector, None),
                opcode::LOB_MARKER => self.lob_marker(&vector),
                (layer::INDEX | layer::ROW | layer::SECUREFILE, _)
                    if let Some(reversal) = vectors.take_if(opcode::is_reversal)? =>
                {
                    self.reversal(&reversal, Some(&vector));
                }
                (layer::ROW, _) => self.unpaired(&vector),
                (layer::INDEX, code) if opcode::index::changes_entry(code) => self.unpaired_index_entry(&vector),
                opcode::NEW_INDEX_LEAF => self.new_index_leaf(&vector, vector.data_object()),
                opcode::SECUREFILE_BLOCK | opcode::SECUREFILE_CHANGE => self.securefile_block(&vector),
                opcode::BLOCK_IMAGE => self.image(&vector, whole)?,
                opcode::NOLOGGING_BLOCKS | opcode::NOLOGGING_SECUREFILE_BLOCKS => {
                    self.fault(FaultKind::Nologging, vector.data_object());
                }
                opcode::DDL => self.ddl(&vector),
                // Indexes, block cleanouts, space management and the like.
                _ => {}
            }
        }
        if self.number > 0 {
            self.prepared.high_scn = self.prepared.high_scn.max(record.key.scn);
        }
        if let Some(apart) = self.apart.take() {
            self.finish_apart(*apart);
        }
        Ok(())
    }

    /// For a vector that does not plainly name the source's container. `rest` is what follows it in its `record`.
    fn is_source(&mut self, vector: &Vector<'a>, uid: u32, record: Vectors<'a>, rest: Vectors<'a>) -> Parsed<bool> {
        let sighting = Event::Container { id: vector.container(), uid, key: self.key };
        match self.containers.owner(vector, uid, self.key, &record) {
            Owner::Source => return Ok(true),
            Owner::SourceById => {
                self.prepared.events.push(sighting);
                return Ok(true);
            }
            Owner::Impostor => self.prepared.events.push(sighting),
            Owner::UnknownEnd if !vector.is_encrypted() && End::parse(vector).is_ok() => {
                self.end(vector, rest, true)?;
            }
            Owner::UnknownEnd | Owner::Other => {}
        }
        if vector.opcode().0 == layer::ROW {
            self.prepared.counters.out_of_scope += 1;
            count_unwanted(&mut self.prepared.found, Unwanted::NotOurs, 1);
        }
        Ok(false)
    }

    /// The commit of a transaction whose begin is unreadable fails, as one whose begin was not read.
    fn begin(&mut self, vector: &Vector<'a>) {
        if let Ok(xid) = Xid::of(vector)
            && xid.sequence != 0
        {
            self.latest = Some(xid);
            let source_id = self.prepared.context.container.id;
            self.prepared.events.push(Event::Begin(Begin {
                xid,
                scn: self.key.scn,
                parent: Xid::parent_of(vector).filter(|parent| *parent != xid),
                has_shared_undo: source_id != 0 && vector.container() != source_id,
            }));
        }
    }

    /// An end that does not name its transaction could be any one's, so it is an error.
    fn end(&mut self, vector: &Vector<'a>, mut rest: Vectors<'a>, may_be_foreign: bool) -> Parsed<()> {
        let mut event =
            EndEvent { end: End::parse(vector)?, key: self.key, begin_scn: 0, may_be_foreign, found: Found::default() };
        while let Some(later) = rest.take()? {
            match later.opcode() {
                opcode::END_MARKER if event.begin_scn == 0 => {
                    event.begin_scn = transaction::begin_scn(&later).unwrap_or(0)
                }
                opcode::UNDO => {
                    self.apart.get_or_insert_default().ends.push(event);
                    return Ok(());
                }
                _ => {}
            }
        }
        match &mut self.apart {
            Some(apart) => apart.ends.push(event),
            None => self.push_end(event),
        }
        Ok(())
    }

    #[inline(always)]
    fn push_end(&mut self, event: EndEvent) {
        self.latest = self.latest.filter(|xid| *xid != event.end.xid);
        let found = std::mem::take(&mut self.prepared.found);
        self.prepared.events.push(Event::End(EndEvent { found, ..event }));
    }

    #[cold]
    fn finish_apart(&mut self, apart: Apart) {
        for (segment, _) in apart.segments.into_iter().filter(|(_, has_transaction)| !has_transaction) {
            self.fault(FaultKind::UnpairedRedo, segment);
        }
        apart.ends.into_iter().for_each(|event| self.push_end(event));
    }

    fn session(&mut self, vector: &Vector<'a>) {
        let (Some(xid), Ok(attributes)) = (self.latest, Attributes::parse(vector)) else { return };
        let [user, transaction_name] = [attributes.user, attributes.transaction_name].map(|text| {
            let start = self.prepared.bytes.len();
            self.prepared.bytes.extend_from_slice(text);
            self.prepared.since(start)
        });
        self.prepared.events.push(Event::Session(SessionEvent {
            xid,
            session: (self.key.thread, attributes.session),
            serial: attributes.serial,
            user,
            transaction_name,
            is_ddl: attributes.is_ddl,
        }));
    }

    fn ddl(&mut self, vector: &Vector<'a>) {
        if let Some(xid) = ddl::transaction(vector) {
            let raw = Raw::new(Kind::Ddl, Target::default(), (!ddl::continues(vector)).into());
            self.file_raw(xid, raw, Scope::System, vector, None);
        }
    }

    fn fault(&mut self, kind: FaultKind, data_object: u32) {
        if self.interests.get(ObjectKey::Segment(data_object)).is_ok() {
            self.prepared.events.push(Event::Fault(Box::new(Fault { kind, data_object, key: self.key })));
        }
    }

    fn file_raw(&mut self, xid: Xid, raw: Raw, scope: Scope, first: &Vector<'a>, second: Option<&Vector<'a>>) {
        let key = self.key.change_key(self.number);
        file_raw(self.prepared, (self.key.scn, &key), xid, raw, scope, first, second);
    }
}

/// Keeps vectors as they are, to be decoded if their transaction commits.
#[inline(never)]
fn file_raw(
    prepared: &mut Prepared,
    (scn, key): (Scn, &ChangeKey),
    xid: Xid,
    raw: Raw,
    scope: Scope,
    first: &Vector<'_>,
    second: Option<&Vector<'_>>,
) {
    prepared.found.changes += u32::from(raw.changes);
    let filing = |entries| Filing { xid, entries, kind: raw.kind, changes: raw.changes, scope, is_joined: false };
    let event = if matches!(raw.kind, Kind::LobData | Kind::LobChange) {
        Event::FileLob {
            filing: filing(0..0),
            entry: lob::parcel(entry::raw_apart(raw, scn, key, first, second)).into(),
        }
    } else {
        let start = prepared.bytes.len();
        entry::write_raw(&mut prepared.bytes, raw, scn, key, first, second);
        Event::File(filing(prepared.since(start)))
    };
    prepared.events.push(event);
}

#[inline]
fn count_unwanted(found: &mut Found, unwanted: Unwanted, changes: u16) {
    found.changes += u32::from(changes);
    *match unwanted {
        Unwanted::Filtered => &mut found.filtered,
        Unwanted::NotOurs => &mut found.not_ours,
    } += u32::from(changes);
}
