//! Follows pgoutput's messages, protocol version 1, and turns them into the items of a batch.

use std::sync::Arc;

use prost_types::Timestamp;

use super::{
    batch::{Begin, Item, Key, Outcome, Step, StreamBatch},
    coverage::LEFT_OUT,
    ddl::{self, Statements},
    definitions::Wording,
    effects::Effects,
    event::{Ddl, Event},
    feedback::EPOCH_SECONDS,
    overtaking::Overtaking,
    routes::{Route, Routes},
    state::{CheckpointState, DecoderState},
    tables::Tables,
    transaction::{EventLcrs, Transaction},
};
use crate::{
    error::{Class, Error, Reason, Result},
    lcr::{self, Operation, Scn, Session},
    pgclient::{
        connection::Mode,
        message::{Cursor, malformed},
    },
    pipeline::RuleVersion,
    postgres::{
        charset::Charset,
        check::disturbance,
        relation::Relation,
        row::{Datum, Form, Shape, ShapeColumn, read_tuple},
        server::Server,
    },
    proto::NoticeKind,
    rules::Truth,
};

/// The first byte of each of pgoutput's messages.
pub mod message_type {
    pub const BEGIN: u8 = b'B';
    pub const COMMIT: u8 = b'C';
    pub const DELETE: u8 = b'D';
    pub const INSERT: u8 = b'I';
    pub const MESSAGE: u8 = b'M';
    pub const ORIGIN: u8 = b'O';
    pub const RELATION: u8 = b'R';
    pub const TRUNCATE: u8 = b'T';
    pub const TYPE: u8 = b'Y';
    pub const UPDATE: u8 = b'U';
}

pub struct Decoder<'a> {
    server: &'a Server,
    events_table: u32,
    charset: Arc<Charset>,
    tables: Tables<'a>,
    routes: Routes,
    statements: Statements,
    overtaking: Overtaking,
    effects: Effects,
    transaction: Transaction,
    /// The relation whose rows a trigger is logging.
    rows_of: Option<u32>,
    /// Tables whose skipped changes have had their notice in the open transaction.
    skipped: Vec<u32>,
    /// Shared, to spare each transaction the allocation of a default session.
    untagged: Arc<Session>,
    reached: Scn,
}

impl<'a> Decoder<'a> {
    pub fn new(
        server: &'a Server,
        tables: Tables<'a>,
        events_table: u32,
        charset: Arc<Charset>,
        checkpoint: &CheckpointState,
    ) -> Self {
        Self {
            server,
            events_table,
            charset,
            tables,
            routes: Routes::default(),
            statements: Statements::new(checkpoint.decoder.scripts.clone()),
            overtaking: Overtaking { schema_names: checkpoint.decoder.schema_names.clone() },
            effects: Effects::new(&checkpoint.decoder),
            transaction: Transaction::default(),
            rows_of: None,
            skipped: Vec::new(),
            untagged: Arc::default(),
            reached: checkpoint.resume,
        }
    }

    /// Every commit below this LSN has been decoded.
    pub fn reached(&self) -> Scn {
        self.reached
    }

    /// The server has sent every commit below `lsn`.
    pub fn reach(&mut self, lsn: Scn) {
        if !self.transaction.is_open && lsn > self.reached {
            self.reached = lsn;
            self.transaction.batch.items.push(Item::Reached(lsn));
        }
    }

    /// `log` holds the messages that were decoded since the last batch.
    pub fn end_batch(&mut self, log: Vec<u8>) -> StreamBatch {
        self.tables.run.rules.read_up_to(self.reached.saturating_sub(1));
        let next = StreamBatch { session: Arc::clone(&self.transaction.header.session), ..Default::default() };
        let mut batch = std::mem::replace(&mut self.transaction.batch, next);
        batch.counters.log_bytes = log.len() as u64;
        batch.log = log;
        batch
    }

    /// `message` is a cursor over `log`.
    pub fn decode(&mut self, lsn: Scn, mut message: Cursor<'_>, log: &[u8]) -> Result<()> {
        let operation = match message.u8()? {
            message_type::BEGIN if self.transaction.is_open => return Err(malformed("a transaction inside another")),
            message_type::BEGIN => return self.begin(message),
            message_type::MESSAGE => return self.message(message),
            message_type::RELATION => return self.relation(message),
            // Types are known from the dictionary, and a replication origin is not a tag.
            message_type::TYPE | message_type::ORIGIN => return Ok(()),
            _ if !self.transaction.is_open => return Err(malformed("a change outside a transaction")),
            message_type::COMMIT => return self.commit(message),
            message_type::TRUNCATE => return self.truncate(lsn, message),
            message_type::INSERT => Operation::Insert,
            message_type::UPDATE => Operation::Update,
            message_type::DELETE => Operation::Delete,
            _ => return Err(malformed("a pgoutput message of an unknown kind")),
        };
        let relation = message.u32()?;
        if relation != self.events_table {
            return self.row(lsn, relation, Form::Tuples(operation), &message);
        }
        if operation == Operation::Insert {
            let event = self.read_event(message, log)?;
            self.event(lsn, event);
        }
        Ok(())
    }

    fn begin(&mut self, mut message: Cursor<'_>) -> Result<()> {
        let commit_lsn = message.u64()?;
        let micros = message.u64()? as i64;
        let xid = message.u32()?;
        let commit_time = Timestamp {
            seconds: micros.div_euclid(1_000_000) + EPOCH_SECONDS,
            nanos: micros.rem_euclid(1_000_000) as i32 * 1000,
        };
        let versions = self.tables.run.rules.read_up_to(commit_lsn);
        self.tables.use_rules(&versions[RuleVersion::index_at(&versions, commit_lsn)].rules);
        self.transaction.begin(Begin { xid, commit_lsn, commit_time, session: Arc::clone(&self.untagged) });
        self.statements.begin_transaction();
        self.effects.definitions.rewrites.clear();
        self.rows_of = None;
        self.skipped.clear();
        Ok(())
    }

    fn commit(&mut self, mut message: Cursor<'_>) -> Result<()> {
        let _flags = message.u8()?;
        let _commit_lsn = message.u64()?;
        let end_lsn = message.u64()?;
        self.effects.coverage.before_commit(&self.tables, &mut self.transaction);
        let outcome = self.transaction.changes_state.then(|| Box::new(self.outcome()));
        let Begin { commit_lsn, commit_time, .. } = self.transaction.header;
        self.transaction.batch.items.push(Item::Commit { commit_lsn, commit_time, outcome });
        self.transaction.is_open = false;
        self.reach(end_lsn);
        Ok(())
    }

    fn outcome(&mut self) -> Outcome {
        let state = DecoderState {
            undefined: self.effects.definitions.undefined.clone(),
            known_keyless: self.effects.coverage.known_keyless.clone(),
            scripts: self.statements.scripts.clone(),
            settling: self.effects.coverage.settling.clone(),
            schema_names: self.overtaking.schema_names.clone(),
        };
        Outcome { dictionary: self.tables.dictionary().clone(), change: self.tables.take_change(), state }
    }

    fn truncate(&mut self, lsn: Scn, mut message: Cursor<'_>) -> Result<()> {
        let count = message.u32()?;
        let _options = message.u8()?;
        let relations = (0..count).map(|_| message.u32()).collect::<Result<_>>()?;
        ddl::send_truncate(lsn, &relations, &self.tables, &mut self.transaction);
        Ok(())
    }

    fn message(&mut self, mut message: Cursor<'_>) -> Result<()> {
        let is_transactional = message.u8()? & 1 != 0;
        let end_lsn = message.u64()?;
        let prefix = message.string()?;
        let _length = message.u32()?;
        match (prefix, self.rows_of) {
            _ if !is_transactional || !self.transaction.is_open => {}
            (b"tailrace.tag", _) => self.transaction.set_tag(message.rest()),
            // A message has the LSN of its end, where the next change may start.
            (b"tailrace.row", Some(of)) => self.row(end_lsn.saturating_sub(1), of, Form::Record, &message)?,
            _ => {}
        }
        Ok(())
    }

    fn relation(&mut self, mut message: Cursor<'_>) -> Result<()> {
        let id = message.u32()?;
        let _schema = message.string()?;
        let _name = message.string()?;
        let _replica_identity = message.u8()?;
        let mut columns = Vec::new();
        for _ in 0..message.u16()? {
            let is_key = message.u8()? & 1 != 0;
            let name = self.charset.decode_lossy(message.string()?).into_owned();
            let declared_type = message.u32()?;
            let _modifier = message.u32()?;
            columns.push(ShapeColumn { name, declared_type, is_key });
        }
        self.routes.set_shape(id, Shape { columns });
        Ok(())
    }

    fn read_event(&self, mut message: Cursor<'_>, log: &[u8]) -> Result<Event> {
        let _new_tuple = message.u8()?;
        let mut values = Vec::new();
        read_tuple(&mut message, &mut values)?;
        if let Some(Datum::Text(json)) = values.get(1)
            && let Ok(event) = serde_json::from_str(&self.charset.decode_lossy(&log[json.clone()]))
        {
            return Ok(event);
        }
        Ok(Event::Fault { capture: None, message: "a row of tailrace.events cannot be read".to_owned() })
    }

    fn event(&mut self, lsn: Scn, event: Event) {
        let run = self.tables.run;
        let mut lcrs = EventLcrs::default();
        match event {
            Event::Rows { of } => {
                self.rows_of = of;
                if let Some(relation) = of.and_then(|id| self.tables.dictionary().get(id)) {
                    self.routes.assume_shape(relation);
                }
            }
            Event::Rewrite { of, reasons } => *self.effects.definitions.rewrites.entry(of).or_default() |= reasons,
            Event::Ddl(ddl) | Event::Plain { ddl } => lcrs = self.ddl(lsn, ddl),
            Event::Placed(mut placed) => {
                self.overtaking.name_schemas(&mut placed.tables);
                let before = self.tables.dictionary().clone();
                self.tables.apply(&[], &placed.tables);
                lcrs = self.effects.of_placing(&placed, &before, &self.tables, &mut self.transaction);
            }
            Event::Settled { capture, tables } if capture == run.capture_id => {
                for relation in tables {
                    self.effects.coverage.end_settling(relation, &self.tables, &mut lcrs, &self.transaction);
                }
            }
            Event::Returned { capture, tables } if capture == run.capture_id => {
                for table in tables.into_iter().filter(|id| self.tables.dictionary().get(*id).is_some()) {
                    lcrs.add(table, Step::Skipped, self.tables.notice(table, NoticeKind::ChangesSkipped, LEFT_OUT));
                }
            }
            Event::Fault { capture, message } if capture.as_ref().is_none_or(|id| *id == run.capture_id) => {
                self.transaction.lose_changes(run.tolerance.skip_unsupported, disturbance(&message));
                let message = format!("{message}, so changes to any table may be missing. Copy the tables again");
                lcrs.add(0, Step::Skipped, lcr::notice(NoticeKind::ChangesSkipped, "", "", message));
            }
            // Another capture's.
            Event::Settled { .. } | Event::Returned { .. } | Event::Fault { .. } => {}
        }
        self.transaction.send_all(lsn, lcrs);
        self.transaction.changes_state = true;
    }

    fn ddl(&mut self, lsn: Scn, mut ddl: Ddl) -> EventLcrs {
        self.transaction.batch.counters.found += 1;
        let before = self.tables.dictionary().clone();
        if let Some(moved) = ddl.moved.take() {
            self.tables.follow_moves(moved, &mut ddl.tables);
        }
        self.overtaking.correct(&mut ddl, &before);
        self.tables.apply(&ddl.dropped, &ddl.tables);
        let text = self.statements.send(lsn, &ddl, &before, &self.tables, &mut self.transaction);
        let wording = Wording::of(&ddl.statement.tag, (!ddl.statement.indirect).then_some(text.as_str()));
        self.effects.of_ddl(&ddl, &wording, &before, &self.tables, &mut self.transaction)
    }

    #[inline]
    fn row(&mut self, lsn: Scn, relation: u32, form: Form, message: &Cursor<'_>) -> Result<()> {
        self.transaction.batch.counters.found += 1;
        let key = self.transaction.next_row(lsn);
        let route = match self.routes.known(relation, &self.tables) {
            _ if self.effects.coverage.settling.contains_key(&relation) => Route::Dropped,
            Some(route) => route,
            None => self.find_route(key, relation)?,
        };
        let layout = match route {
            Route::Kept(layout) => layout,
            Route::Dropped => {
                self.transaction.batch.counters.prefiltered += 1;
                return Ok(());
            }
            Route::Skipped { table, parameter } => {
                self.skip_row(key, table, parameter);
                return Ok(());
            }
        };
        let verdict = layout.plan.prefilter(form.operation(), Some(self.transaction.session()));
        if verdict == Truth::False {
            self.transaction.batch.counters.prefiltered += 1;
            return Ok(());
        }
        self.effects.definitions.before_row(key, &layout, &mut self.transaction);
        if !layout.has_key {
            self.effects.coverage.before_keyless_row(key, relation, &layout, &self.tables, &mut self.transaction);
        }
        self.transaction.push(Item::Row { key, form, bytes: message.remaining(), layout, verdict });
        Ok(())
    }

    fn skip_row(&mut self, key: Key, table: u32, parameter: &str) {
        self.transaction.push(Item::Skipped);
        if !self.skipped.contains(&table) {
            self.skipped.push(table);
            let message = format!("this transaction's changes to the table are left out, as {parameter} allows");
            let notice = self.tables.notice(table, NoticeKind::ChangesSkipped, &message);
            self.transaction.send(key.at(Step::Skipped), notice);
        }
    }

    #[cold]
    fn find_route(&mut self, key: Key, relation: u32) -> Result<Route> {
        let found = match self.routes.find(relation, self.tables.dictionary(), &self.tables)? {
            None => self.adopt_present_definition(key, relation)?,
            found => found,
        };
        let route = match found {
            Some(route) => route,
            None if self.tables.run.tolerance.skip_unsupported => {
                Route::Skipped { table: relation, parameter: "skip_unsupported" }
            }
            None => {
                let table = self.tables.dictionary().root_of(relation);
                let name = table.map_or_else(|| format!("with OID {relation}"), ToString::to_string);
                let cause = format!("a row of table {name} has other columns than the event triggers recorded");
                let error = Error::new(Class::FailedPrecondition, Reason::DictionaryMismatch, cause).remedy(
                    "Skip the table, or set skip_unsupported to leave such rows out; then copy the table again",
                );
                self.transaction.push(Item::Fault(error));
                // Not remembered, since the error does not count in a transaction that is skipped.
                return Ok(Route::Dropped);
            }
        };
        self.routes.remember(relation, route.clone());
        Ok(route)
    }

    /// DDL has escaped the triggers. The table's present definition will do, if it fits the row.
    fn adopt_present_definition(&mut self, key: Key, relation: u32) -> Result<Option<Route>> {
        let condition = format!(
            "r.id = {relation} OR r.relid = (SELECT pg_partition_root(oid) FROM pg_class WHERE oid = {relation})"
        );
        let present = Relation::load(&mut self.server.connect(Mode::Sql)?, &condition)?;
        let mut dictionary = self.tables.dictionary().clone();
        for relation in &present {
            dictionary.insert(relation.clone());
        }
        let route = self.routes.find(relation, &dictionary, &self.tables)?;
        if route.is_some() {
            self.tables.adopt(present);
            self.transaction.changes_state = true;
            if let Some(table) = self.tables.captured_root(relation, self.transaction.session()) {
                self.effects.definitions.after_adopting(key, &table, &mut self.transaction);
            }
        }
        Ok(route)
    }
}
