//! Follows pgoutput's messages, protocol version 1, and turns them into the items of a batch.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use prost_types::Timestamp;
use rustc_hash::FxHashMap;

use super::{
    Bookmark, Memory,
    batch::{Batch, Begin, Item, Key, Outcome, Step},
    effects::{Keyless, Placing},
    event::Event,
    feedback::EPOCH_SECONDS,
};
use crate::{
    error::{Class, Error, Reason, Result},
    lcr::{Operation, Scn, Session},
    pgclient::{
        connection::Mode,
        message::{Cursor, malformed},
    },
    pipeline::{RuleVersion, Run},
    postgres::{
        charset::Charset,
        dictionary::Dictionary,
        relation::Relation,
        row::{Datum, Form, Layout, Shape, ShapeColumn, read_tuple},
        script::{Script, has_tag},
        server::Server,
        stored::Change,
    },
    proto::NoticeKind,
    rules::{Rules, Truth},
};

/// As in Oracle. A longer tag is cut, since every LCR of its transaction repeats it.
const LONGEST_TAG: usize = 2000;

pub struct Decoder<'a> {
    server: &'a Server,
    pub(super) run: &'a Run,
    events_table: u32,
    charset: Arc<Charset>,
    pub(super) dictionary: Dictionary,
    pub(super) memory: Memory,
    /// Those in force at the transaction's commit.
    pub(super) rules: Arc<Rules>,
    shapes: FxHashMap<u32, Shape>,
    /// Valid until the dictionary or the rules change.
    pub(super) routes: FxHashMap<u32, Route>,
    pub(super) transaction: Transaction,
    untagged: Arc<Session>,
    reached: Scn,
}

/// What happens to the rows of a relation.
#[derive(Clone)]
pub(super) enum Route {
    Dropped,
    /// Left out by a parameter: the root's id, and why.
    Skipped(u32, &'static str),
    Kept(Arc<Layout>),
}

#[derive(Default)]
pub(super) struct Transaction {
    is_open: bool,
    /// Its `Begin` item has been sent, so its tag is settled.
    has_items: bool,
    xid: u32,
    pub commit_lsn: Scn,
    commit_time: Timestamp,
    pub session: Arc<Session>,
    /// The LSN and the number of the latest row.
    last_row: (Scn, u32),
    /// The relation whose rows a trigger is logging.
    rows_of: Option<u32>,
    /// The dictionary or the memory is no longer as it was before.
    pub has_outcome: bool,
    pub change: Change,
    /// The reasons for which the running statement rewrites relations.
    pub rewrites: HashMap<u32, u32>,
    /// Relations that have come to lack a key in this transaction.
    pub keyless: BTreeMap<u32, Keyless>,
    pub long_script: Option<(String, Arc<Script>)>,
    /// Tables whose skipped changes have had their notice.
    skipped: Vec<u32>,
}

impl<'a> Decoder<'a> {
    pub(super) fn new(
        server: &'a Server,
        run: &'a Run,
        events_table: u32,
        charset: Arc<Charset>,
        dictionary: Dictionary,
        bookmark: &Bookmark,
    ) -> Self {
        Self {
            server,
            run,
            events_table,
            charset,
            dictionary,
            memory: bookmark.memory.clone(),
            rules: Arc::clone(&run.rules.read_up_to(0)[0].rules),
            shapes: FxHashMap::default(),
            routes: FxHashMap::default(),
            transaction: Transaction::default(),
            untagged: Arc::default(),
            reached: bookmark.resume,
        }
    }

    pub fn session(&self) -> Arc<Session> {
        Arc::clone(&self.transaction.session)
    }

    /// Every commit below this LSN has been decoded.
    pub fn reached(&self) -> Scn {
        self.reached
    }

    /// The server has sent every commit below `lsn`.
    pub fn reach(&mut self, lsn: Scn, batch: &mut Batch) {
        if !self.transaction.is_open && lsn > self.reached {
            self.reached = lsn;
            batch.items.push(Item::Reached(lsn));
        }
    }

    pub fn end_batch(&self) {
        self.run.rules.read_up_to(self.reached.saturating_sub(1));
    }

    /// `message` is a cursor over `log`.
    pub fn decode(&mut self, lsn: Scn, mut message: Cursor<'_>, log: &[u8], batch: &mut Batch) -> Result<()> {
        let operation = match message.u8()? {
            b'B' if self.transaction.is_open => return Err(malformed("a transaction inside another")),
            b'B' => return self.begin(message),
            b'M' => return self.message(message, batch),
            b'R' => return self.relation(message),
            // Types are known from the dictionary, and a replication origin is not a tag.
            b'Y' | b'O' => return Ok(()),
            _ if !self.transaction.is_open => return Err(malformed("a change outside a transaction")),
            b'C' => return self.commit(message, batch),
            b'T' => {
                let count = message.u32().and_then(|count| message.skip(1).map(|_| count))?;
                let relations = (0..count).map(|_| message.u32()).collect::<Result<_>>()?;
                self.truncate(lsn, &relations, batch);
                return Ok(());
            }
            b'I' => Operation::Insert,
            b'U' => Operation::Update,
            b'D' => Operation::Delete,
            _ => return Err(malformed("a pgoutput message of an unknown kind")),
        };
        match message.u32()? {
            relation if relation != self.events_table => {
                self.row(lsn, relation, Form::Tuples(operation), &message, batch)
            }
            _ if operation == Operation::Insert => self.event(lsn, message, log, batch),
            _ => Ok(()),
        }
    }

    fn begin(&mut self, mut message: Cursor<'_>) -> Result<()> {
        let (commit_lsn, micros, xid) = (message.u64()?, message.u64()? as i64, message.u32()?);
        let versions = self.run.rules.read_up_to(commit_lsn);
        let rules = &versions[RuleVersion::index_at(&versions, commit_lsn)].rules;
        if !Arc::ptr_eq(rules, &self.rules) {
            self.rules = Arc::clone(rules);
            self.routes.clear();
        }
        let seconds = micros.div_euclid(1_000_000) + EPOCH_SECONDS;
        let commit_time = Timestamp { seconds, nanos: micros.rem_euclid(1_000_000) as i32 * 1000 };
        // Field by field, to spare each transaction the allocation of a default session.
        let open = &mut self.transaction;
        (open.is_open, open.has_items, open.xid, open.commit_lsn, open.commit_time) =
            (true, false, xid, commit_lsn, commit_time);
        (open.session, open.last_row, open.rows_of, open.long_script) =
            (Arc::clone(&self.untagged), (0, 0), None, None);
        open.rewrites.clear();
        open.skipped.clear();
        Ok(())
    }

    fn commit(&mut self, mut message: Cursor<'_>, batch: &mut Batch) -> Result<()> {
        let end_lsn = message.skip(9).and_then(|_| message.u64())?;
        self.settle_keyless(batch);
        let open = &mut self.transaction;
        let outcome = std::mem::take(&mut open.has_outcome).then(|| {
            let change = std::mem::take(&mut open.change);
            Box::new(Outcome { dictionary: self.dictionary.clone(), change, memory: self.memory.clone() })
        });
        batch.items.push(Item::Commit { commit_lsn: open.commit_lsn, commit_time: open.commit_time, outcome });
        open.is_open = false;
        self.reach(end_lsn, batch);
        Ok(())
    }

    /// To be called before any item of a transaction is added.
    #[inline]
    pub(super) fn open(&mut self, batch: &mut Batch) {
        let open = &mut self.transaction;
        if !std::mem::replace(&mut open.has_items, true) {
            let (xid, commit_lsn, commit_time) = (open.xid, open.commit_lsn, open.commit_time);
            batch.items.push(Item::Begin(Begin { xid, commit_lsn, commit_time, session: Arc::clone(&open.session) }));
        }
    }

    pub(super) fn fail(&mut self, error: Error, batch: &mut Batch) {
        self.open(batch);
        batch.items.push(Item::Fault(error));
    }

    fn message(&mut self, mut message: Cursor<'_>, batch: &mut Batch) -> Result<()> {
        let (is_transactional, end_lsn, prefix) = (message.u8()? & 1 != 0, message.u64()?, message.string()?);
        message.skip(4)?;
        match (prefix, self.transaction.rows_of) {
            _ if !is_transactional || !self.transaction.is_open => {}
            (b"tailrace.tag", _) if self.transaction.has_items => {
                tracing::warn!(transaction = self.transaction.xid, "a tag was ignored, because it came after a change");
            }
            (b"tailrace.tag", _) => {
                let tag = message.rest().iter().copied().take(LONGEST_TAG).collect();
                self.transaction.session = Arc::new(Session { tag, ..Default::default() });
            }
            // A message has the LSN of its end, where the next change may start.
            (b"tailrace.row", Some(of)) => self.row(end_lsn.saturating_sub(1), of, Form::Record, &message, batch)?,
            _ => {}
        }
        Ok(())
    }

    fn relation(&mut self, mut message: Cursor<'_>) -> Result<()> {
        let id = message.u32()?;
        let _schema_name_and_identity = (message.string()?, message.string()?, message.u8()?);
        let mut columns = Vec::new();
        for _ in 0..message.u16()? {
            let (is_key, name) = (message.u8()? & 1 != 0, self.charset.decode_lossy(message.string()?).into_owned());
            columns.push(ShapeColumn { name, declared_type: message.u32()?, is_key });
            message.skip(4)?;
        }
        self.shapes.insert(id, Shape { columns });
        self.routes.remove(&id);
        Ok(())
    }

    fn event(&mut self, lsn: Scn, mut message: Cursor<'_>, log: &[u8], batch: &mut Batch) -> Result<()> {
        let mut values = Vec::new();
        message.skip(1).and_then(|_| read_tuple(&mut message, &mut values))?;
        let event = match values.get(1) {
            Some(Datum::Text(json)) => serde_json::from_str(&self.charset.decode_lossy(&log[json.clone()])).ok(),
            _ => None,
        };
        let unreadable =
            || Event::Fault { capture: None, message: "a row of tailrace.events cannot be read".to_owned() };
        match event.unwrap_or_else(unreadable) {
            Event::Rows { of } => {
                self.transaction.rows_of = of;
                // pgoutput has not described a table that it has sent no row of.
                if let Some(relation) = of.and_then(|id| self.dictionary.get(id)) {
                    self.shapes.entry(relation.id).or_insert_with(|| Shape::of(relation));
                }
            }
            Event::Rewrite { of, reasons } => *self.transaction.rewrites.entry(of).or_default() |= reasons,
            Event::Ddl { statement, objects, dropped, mut tables, outdated, moved } => {
                batch.counters.found += 1;
                let before = self.dictionary.clone();
                if let Some(moved) = moved {
                    self.follow_moves(moved, &mut tables);
                }
                self.change_dictionary(&dropped, &tables);
                let text = self.send_ddl(lsn, &statement, &objects, &before, batch);
                let own_text = Some(text.as_str()).filter(|text| !statement.indirect && has_tag(text, &statement.tag));
                self.after_ddl(lsn, (&statement.tag, own_text), &before, (&dropped, &tables, &outdated), batch);
            }
            Event::Placed { capture, repair, settling, before: publications, tables } => {
                let before = self.change_dictionary(&[], &tables);
                let ours =
                    (capture == self.run.capture_id).then_some(Placing { repair, settling, found: &publications });
                self.after_placing(lsn, ours, &before, &tables, batch);
            }
            Event::Fault { capture, message } if capture.as_ref().is_none_or(|id| *id == self.run.capture_id) => {
                self.after_fault(lsn, &message, batch);
            }
            Event::Returned { capture, tables } if capture == self.run.capture_id => {
                self.after_return(lsn, &tables, batch);
            }
            Event::Settled { capture, tables } if capture == self.run.capture_id => {
                self.after_settling(lsn, &tables, batch);
            }
            Event::Fault { .. } | Event::Returned { .. } | Event::Settled { .. } => {}
        }
        Ok(())
    }

    #[inline]
    fn row(&mut self, lsn: Scn, relation: u32, form: Form, message: &Cursor<'_>, batch: &mut Batch) -> Result<()> {
        batch.counters.found += 1;
        // The rows of a COPY share an LSN.
        let (last_lsn, last_number) = self.transaction.last_row;
        let key = Key { lsn, subject: if lsn == last_lsn { last_number + 1 } else { 0 }, step: Step::Row };
        self.transaction.last_row = (lsn, key.subject);
        let route = match self.routes.get(&relation) {
            Some(route) => route.clone(),
            None => self.find_route(key, relation, batch)?,
        };
        let layout = match route {
            Route::Kept(layout) => layout,
            Route::Dropped => {
                batch.counters.prefiltered += 1;
                return Ok(());
            }
            Route::Skipped(root, why) => {
                self.open(batch);
                batch.items.push(Item::Skipped);
                if !self.transaction.skipped.contains(&root) {
                    self.transaction.skipped.push(root);
                    let message = format!("this transaction's changes to the table are left out, as {why} allows");
                    self.send_notice(
                        Key { step: Step::Skipped, ..key },
                        root,
                        NoticeKind::ChangesSkipped,
                        &message,
                        batch,
                    );
                }
                return Ok(());
            }
        };
        let verdict = layout.plan.prefilter(form.operation(), Some(&self.transaction.session));
        if verdict == Truth::False {
            batch.counters.prefiltered += 1;
            return Ok(());
        }
        self.open(batch);
        if !self.memory.undefined.is_empty() || !layout.has_key {
            self.before_row(key, relation, &layout, batch);
        }
        batch.items.push(Item::Row { key, form, bytes: message.remaining(), layout, verdict });
        Ok(())
    }

    #[cold]
    fn find_route(&mut self, key: Key, relation: u32, batch: &mut Batch) -> Result<Route> {
        let mut route = self.known_route(relation)?;
        if route.is_none() {
            // DDL has escaped the triggers. The present definition will do, if it fits the row.
            let condition = format!(
                "r.id = {relation} OR r.relid = (SELECT pg_partition_root(oid) FROM pg_class WHERE oid = {relation})"
            );
            let present = Relation::load(&mut self.server.connect(Mode::Sql)?, &condition)?;
            let before = self.dictionary.clone();
            present.iter().for_each(|relation| self.dictionary.insert(relation.clone()));
            route = self.known_route(relation)?;
            self.dictionary = before;
            if route.is_some() {
                self.adopt(key, relation, present, batch);
            }
        }
        let Some(route) = route
            .or_else(|| self.run.tolerance.skip_unsupported.then_some(Route::Skipped(relation, "skip_unsupported")))
        else {
            let name =
                self.dictionary.root_of(relation).map_or_else(|| format!("with OID {relation}"), ToString::to_string);
            let cause = format!("a row of table {name} has other columns than the event triggers recorded");
            let remedy = "Skip the table, or set skip_unsupported to leave such rows out; then copy the table again";
            self.fail(Error::new(Class::FailedPrecondition, Reason::DictionaryMismatch, cause).remedy(remedy), batch);
            // Not remembered, since the error does not count in a transaction that is passed over.
            return Ok(Route::Dropped);
        };
        self.routes.insert(relation, route.clone());
        Ok(route)
    }

    /// `None` if the dictionary does not describe the rows that the server is sending.
    fn known_route(&self, relation: u32) -> Result<Option<Route>> {
        let shape =
            self.shapes.get(&relation).ok_or_else(|| malformed("a row of a table that it has not described"))?;
        let Some((leaf, root)) = self.dictionary.get(relation).zip(self.dictionary.root_of(relation)) else {
            return Ok(None);
        };
        let definition = self.dictionary.definition(root);
        let plan = self.rules.plan(&definition);
        Ok(if !plan.captures() || self.memory.settling.contains_key(&relation) {
            Some(Route::Dropped)
        } else if self.run.tolerance.skips_table(&root.owner, &root.name) {
            Some(Route::Skipped(root.id, "skipped_tables"))
        } else {
            Layout::new((root, leaf), shape, definition, plan).map(|layout| Route::Kept(Arc::new(layout)))
        })
    }
}
