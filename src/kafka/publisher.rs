//! What each LCR of the stream or of a copy means for the topics.

use std::collections::{HashMap, HashSet, hash_map::Entry};

use prost::Message as _;

use super::{
    Format, Name, Options,
    debezium::{Envelope, Overlaps, Redefinition},
    failure::{broken_stream, quoted, stop},
    key,
    pieces::Gathering,
    producer::{Message, Producer},
    state::{Load, State, Table},
    topics::Topics,
};
use crate::{
    error::{Class, Error, Reason, Result},
    lcr::{chunks::is_chunk, json, notice_name},
    proto::{CommandType, Dialect, Lcr, Notice, NoticeKind, RowLcr, SubscribeResponse, TableDefinition, lcr::Kind},
};

pub struct Publisher<'a> {
    pub options: &'a Options,
    pub producer: Producer<'a>,
    pub topics: Topics<'a>,
    pub state: State,
    /// A table has come to need a copy.
    pub wants_copy: bool,
    envelopes: HashMap<Name, Envelope<'a>>,
    overlaps: Overlaps,
    /// The topics whose stored number of partitions this session has compared with Kafka's.
    compared: HashSet<String>,
    pieces: Pieces,
    /// The tables that the open copy has truncated. Rules can give several of the source's one name.
    replaced: HashSet<Name>,
    /// Something of the open source transaction has been sent.
    has_part: bool,
    /// The latest LCR was a rename's notice, which the definition under the new name follows.
    follows_rename: bool,
}

/// What becomes of the pieces that follow the latest row.
#[derive(Default)]
enum Pieces {
    #[default]
    Unexpected,
    Dropped,
    /// Also the rest of a piecewise write.
    DroppedWithWrite,
    Sent {
        key: Option<Vec<u8>>,
    },
    Gathered(Box<Gathering>),
}

impl<'a> Publisher<'a> {
    pub fn new(options: &'a Options, producer: Producer<'a>, topics: Topics<'a>, state: State) -> Self {
        let (envelopes, overlaps, compared, pieces, replaced) = Default::default();
        Self {
            options,
            producer,
            topics,
            state,
            wants_copy: false,
            envelopes,
            overlaps,
            compared,
            pieces,
            replaced,
            has_part: false,
            follows_rename: false,
        }
    }

    pub async fn commit(&mut self) -> Result<()> {
        self.end_row()?;
        self.has_part = false;
        self.replaced.clear();
        self.state.commit(self.options, &mut self.producer).await
    }

    pub async fn publish(&mut self, mut lcr: Lcr) -> Result<()> {
        let follows_rename = std::mem::take(&mut self.follows_rename);
        if let Some(Kind::Row(row)) = lcr.kind.take_if(|kind| matches!(kind, Kind::Row(_))) {
            return self.row(lcr, row).await;
        }
        self.end_row()?;
        match &lcr.kind {
            Some(Kind::Table(definition)) => {
                self.release_at_definition(&lcr, definition).await?;
                self.define(&lcr, definition, follows_rename).await
            }
            Some(Kind::Notice(notice)) => {
                let name = (notice.object_owner.clone(), notice.object_name.clone());
                self.release_at_notice(&lcr, notice.kind(), &name).await?;
                let noticed = self.notice(&lcr, notice, &name).await;
                noticed
                    .map_err(|error| self.blame(error, &format!("{} notice", notice_name(notice.kind())), &name, &lcr))
            }
            Some(Kind::Ddl(ddl)) => {
                match self.is_covered(&(ddl.base_table_owner.clone(), ddl.base_table_name.clone()), &lcr) {
                    true => Ok(()),
                    false => self.send_event(&lcr).await,
                }
            }
            Some(Kind::Commit(_)) => {
                if self.options.skipped_transactions.contains(&lcr.transaction_id) {
                    tracing::warn!("passed over transaction {}, as --skip-transaction asks", lcr.transaction_id);
                }
                while let Some(name) = self.overlaps.waiting_table() {
                    self.release(&name, &lcr).await?;
                }
                if self.has_part && self.options.format == Format::Lcr {
                    self.send_event(&lcr).await?;
                }
                (self.has_part, self.overlaps) = Default::default();
                Ok(())
            }
            Some(Kind::Row(_)) | None => Err(broken_stream("an LCR has no kind")),
        }
    }

    fn end_row(&mut self) -> Result<()> {
        match std::mem::take(&mut self.pieces) {
            Pieces::Gathered(_) => Err(broken_stream("a chunked value lacks a piece")),
            _ => Ok(()),
        }
    }

    async fn row(&mut self, lcr: Lcr, row: RowLcr) -> Result<()> {
        let name = (row.object_owner.clone(), row.object_name.clone());
        // The change to blame is the one that a piece belongs to.
        let owner = if let Pieces::Gathered(gathering) = &self.pieces { &gathering.lcr } else { &lcr };
        let (position, transaction_id) = (owner.position.clone(), owner.transaction_id.clone());
        let place = Lcr { position, transaction_id, initial_copy: lcr.initial_copy, ..Default::default() };
        let sent = if is_chunk(&row) { self.piece(&name, lcr, row).await } else { self.change(&name, lcr, row).await };
        sent.map_err(|error| self.blame(error, "change", &name, &place))
    }

    async fn change(&mut self, name: &Name, lcr: Lcr, row: RowLcr) -> Result<()> {
        let is_write = row.command_type() == CommandType::LobWrite;
        let is_skipped = (is_write && matches!(self.pieces, Pieces::DroppedWithWrite)) || self.is_skipped(&lcr);
        self.end_row()?;
        self.await_copy_if_undefined(name, &lcr);
        let table = self.state.tables().get(name);
        let dialect = if row.row_id.is_empty() { Dialect::Postgresql } else { Dialect::Oracle };
        if is_skipped || table.is_some_and(|table| table.awaits.is_some()) || self.covers(name, dialect, &lcr) {
            self.pieces = if is_write && !row.last_chunk { Pieces::DroppedWithWrite } else { Pieces::Dropped };
            return Ok(());
        }
        let table = table.ok_or_else(|| self.undefined(name))?;
        if self.options.format == Format::Debezium {
            return self.gathered(name, Gathering::new(lcr, row)).await;
        }
        let key = key::plain(key::of(&table.definition).columns, &row);
        let (_, partitions) = self.topic(name).await?;
        // An LCR says what it lacks, and one partition keeps the order without a key.
        let key = key.or_else(|error| if partitions == 1 { Ok(None) } else { Err(error) })?;
        self.pieces = Pieces::Sent { key };
        self.piece(name, lcr, row).await
    }

    /// A new rule's first changes can come before the definition that its prepare sends. A copy has both.
    fn await_copy_if_undefined(&mut self, name: &Name, lcr: &Lcr) {
        let copies = self.state.copies() && !lcr.initial_copy;
        if copies && !self.state.tables().contains_key(name) && !self.covers(name, Dialect::Postgresql, lcr) {
            let definition = TableDefinition { dialect: Dialect::Postgresql.into(), ..Default::default() };
            self.state.put(name.clone(), Table::new(definition, Some(Load::First)));
            self.wants_copy = true;
        }
    }

    async fn piece(&mut self, name: &Name, mut lcr: Lcr, row: RowLcr) -> Result<()> {
        match &self.pieces {
            Pieces::Dropped | Pieces::DroppedWithWrite => Ok(()),
            Pieces::Sent { key } => {
                lcr.kind = Some(Kind::Row(row));
                let message = Message { key: key.clone(), value: Some(lcr.encode_to_vec()), header: None };
                self.send_by_key(name, &lcr, &message).await
            }
            _ => {
                let Pieces::Gathered(mut gathering) = std::mem::take(&mut self.pieces) else {
                    return Err(broken_stream("a piece has no row"));
                };
                gathering.add(row, self.options.properties.message_bytes())?;
                self.gathered(name, *gathering).await
            }
        }
    }

    async fn gathered(&mut self, name: &Name, gathering: Gathering) -> Result<()> {
        if !gathering.is_whole() {
            self.pieces = Pieces::Gathered(Box::new(gathering));
            return Ok(());
        }
        let Gathering { lcr, row, .. } = gathering;
        for step in self.envelope(name)?.change(&lcr, &row)? {
            for message in self.overlaps.pass(name, &lcr.position, step)? {
                self.send_by_key(name, &lcr, &message).await?;
            }
        }
        Ok(())
    }

    async fn release_at_definition(&mut self, lcr: &Lcr, new: &TableDefinition) -> Result<()> {
        let name = (new.object_owner.clone(), new.object_name.clone());
        if !self.overlaps.has_newcomers(&name) {
            return Ok(());
        }
        let new = Envelope::new(self.options, new)?;
        match self.envelope(&name)?.redefinition(&new) {
            Redefinition::KeepsRows => Ok(()),
            Redefinition::LosesTrack if !self.is_skipped(lcr) => Err(self.lost_track("definition", &name, lcr)),
            _ => self.release(&name, lcr).await,
        }
    }

    async fn release_at_notice(&mut self, lcr: &Lcr, kind: NoticeKind, name: &Name) -> Result<()> {
        match kind {
            _ if !self.overlaps.has_newcomers(name) => Ok(()),
            // A table can be renamed while two rows have one key. Only a copy then shows which of them keeps it.
            NoticeKind::TableRenamed if !self.state.copies() && !self.is_skipped(lcr) => {
                Err(self.lost_track("rename", name, lcr))
            }
            NoticeKind::TableRenamed
            | NoticeKind::TableTruncated
            | NoticeKind::TableDropped
            | NoticeKind::TableRewritten => self.release(name, lcr).await,
            _ => Ok(()),
        }
    }

    fn lost_track(&self, what: &str, name: &Name, lcr: &Lcr) -> Error {
        let cause = "rows have taken a deferrable key in this transaction, and cannot be followed past its DDL. \
                     Passing over this loses nothing unless two rows had one key then";
        self.blame(stop(Reason::KeyShared, cause), what, name, lcr)
    }

    /// Sends the table's messages that have waited for its keys to be unique, as they are at `lcr`.
    async fn release(&mut self, name: &Name, lcr: &Lcr) -> Result<()> {
        let Some(mut waiting) = self.overlaps.release(name)? else { return Ok(()) };
        while let Some((position, message)) = waiting.next()? {
            let sent = match message {
                Ok(message) => self.send_by_key(name, lcr, &message).await,
                Err(error) => Err(error),
            };
            let place = || Lcr { position, transaction_id: lcr.transaction_id.clone(), ..Default::default() };
            sent.map_err(|error| self.blame(error, "change", name, &place()))?;
        }
        Ok(())
    }

    /// The table's topic, and how many of its partitions are used. With more, a key's changes would lose their order.
    async fn topic(&mut self, name: &Name) -> Result<(String, i32)> {
        let topic = self.topics.table(name).await?;
        let (present, stored) = (self.topics.partitions(&topic), self.state.partitions(&topic));
        if !self.compared.contains(&topic) {
            match stored {
                Some(used) if used > present || !self.topics.is_written(&topic).await? => {
                    tracing::warn!("{topic} was deleted, and lacks what has been published to it so far");
                    self.state.set_partitions(&topic, present);
                }
                Some(used) if used < present && !self.options.use_added_partitions => tracing::warn!(
                    "only {used} of the {present} partitions of {topic} are used, so that each key stays where it \
                     is. Once consumers have caught up, --use-added-partitions uses all"
                ),
                _ if stored != Some(present) => self.state.set_partitions(&topic, present),
                _ => {}
            }
            self.compared.insert(topic.clone());
        }
        let used = self.state.partitions(&topic).unwrap_or(present);
        Ok((topic, used))
    }

    fn envelope(&mut self, name: &Name) -> Result<&Envelope<'a>> {
        let Some(table) = self.state.tables().get(name) else { return Err(self.undefined(name)) };
        Ok(match self.envelopes.entry(name.clone()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => place.insert(Envelope::new(self.options, &table.definition)?),
        })
    }

    /// A definition is kept even where a copy covers it: the last of those is the one that later changes have.
    async fn define(&mut self, lcr: &Lcr, new: &TableDefinition, follows_rename: bool) -> Result<()> {
        let name = (new.object_owner.clone(), new.object_name.clone());
        // A rule can rename a table too, without a notice. A copy is ahead of the stream, which will tell.
        let former_names = if lcr.initial_copy { Vec::new() } else { self.other_names(&name, new.object_id) };
        former_names.iter().for_each(|former| self.state.vacate(former));
        let (known, is_covered) = (self.state.tables().get(&name), self.covers(&name, new.dialect(), lcr));
        let mut awaits = known.and_then(|table| table.awaits);
        let is_replacing = awaits.or(self.state.progress.as_ref().and_then(|it| it.awaits)) == Some(Load::Replace);
        // A copy that was made ahead of the stream may have put another table under the former name.
        let is_renamed = follows_rename || !former_names.is_empty();
        let comes_with_rows = match known {
            _ if is_covered || lcr.initial_copy => false,
            Some(table) => table.has_left || table.definition.object_id != new.object_id,
            None => new.prepared_scn > 0 || is_renamed,
        };
        let mut is_stale = false;
        match known {
            _ if !comes_with_rows => {}
            Some(_) if self.state.copies() => awaits = awaits.or(Some(Load::Replace)),
            None if self.state.copies() => awaits = Some(Load::First),
            Some(table) if table.has_left || is_renamed => is_stale = true,
            // As when rules give several tables one name.
            Some(_) => tracing::warn!("the topic of {} also has the rows of another table", quoted(&name)),
            None => tracing::info!("rows that {} has had until now are not published under that name", quoted(&name)),
        }
        let followed = known.filter(|table| !is_covered && table.awaits.is_none());
        if followed.is_some_and(|table| key::of(&table.definition).columns != key::of(new).columns) {
            tracing::warn!("{} has another key from here on, which its earlier messages lack", quoted(&name));
        }
        let awaits = awaits.filter(|_| !lcr.initial_copy);
        self.wants_copy |= awaits.is_some();
        self.envelopes.remove(&name);
        self.state.put(name.clone(), Table::new(new.clone(), awaits));
        if lcr.initial_copy && is_replacing && self.replaced.insert(name.clone()) {
            self.empty(lcr, &name, "a fresh copy of the table follows").await?;
        } else if is_stale {
            self.reuse_name(lcr, &name).await?;
        }
        let is_copied = self.state.copied_scn(&name).is_some_and(|scn| is_up_to(lcr, scn)) && !lcr.initial_copy;
        if is_copied || awaits.is_some() {
            return Ok(());
        }
        if self.options.format == Format::Lcr && new.unsupported_reason.is_empty() {
            self.send_to_every_partition(&name, lcr).await?;
        }
        self.send_event(lcr).await
    }

    fn other_names(&self, name: &Name, object_id: u64) -> Vec<Name> {
        let tables = self.state.tables().iter();
        let same = tables.filter(|(other, table)| *other != name && table.definition.object_id == object_id);
        same.map(|(other, _)| other.clone()).collect()
    }

    /// The topic has the rows of a table that left the name, and no copy is going to replace them.
    async fn reuse_name(&mut self, lcr: &Lcr, name: &Name) -> Result<()> {
        // A reader of LCRs has had the notice.
        if self.options.format == Format::Lcr || self.is_skipped(lcr) {
            return Ok(());
        }
        let cause = "a table has taken this name, and the topic has the rows from before a rename";
        if !self.options.ignored_notices.contains(&NoticeKind::TableRenamed) {
            let accept = "To publish a truncate and then only later changes, give --ignore-notice table-renamed";
            return Err(self.blame(stop(Reason::ChangesLost, cause).remedy(accept), "definition", name, lcr));
        }
        tracing::warn!("{}: {cause}. Rows that it has had until now are not published", quoted(name));
        self.empty(lcr, name, cause).await
    }

    /// Publishes a truncate that the source has not made.
    async fn empty(&mut self, definition: &Lcr, name: &Name, message: &str) -> Result<()> {
        let kind = NoticeKind::TableTruncated;
        let notice = Notice {
            kind: kind.into(),
            object_owner: name.0.clone(),
            object_name: name.1.clone(),
            message: message.into(),
        };
        let lcr = Lcr { kind: Some(Kind::Notice(notice)), ..definition.clone() };
        self.truncate(&lcr, kind, name).await.map_err(|error| self.blame(error, "truncate", name, &lcr))
    }

    async fn notice(&mut self, lcr: &Lcr, notice: &Notice, name: &Name) -> Result<()> {
        if notice.kind() == NoticeKind::TableTruncated {
            self.await_copy_if_undefined(name, lcr);
        } else if notice.kind() == NoticeKind::TableRenamed {
            self.state.vacate(name);
            self.follows_rename = true;
        }
        let (kind, awaits) = (notice.kind(), self.state.tables().get(name).and_then(|table| table.awaits));
        let is_about_table = !name.1.is_empty();
        let subject = if is_about_table { format!(" for {}", quoted(name)) } else { String::new() };
        let warn = || tracing::warn!("{} notice{subject}: {}", notice_name(kind), notice.message);
        let is_covered = is_about_table && self.is_covered(name, lcr);
        if is_covered || (awaits.is_some() && kind != NoticeKind::TableDropped) {
            // A copy makes up for the past, but a table without a key or a log goes on losing changes.
            if matches!(kind, NoticeKind::ChangesSkipped | NoticeKind::UnloggedChanges) {
                warn();
            }
            return Ok(());
        }
        match kind {
            _ if lcr.initial_copy || self.is_skipped(lcr) => warn(),
            NoticeKind::TableTruncated | NoticeKind::TableDropped => self.truncate(lcr, kind, name).await?,
            _ if self.options.format == Format::Lcr => {
                warn();
                if is_about_table {
                    self.send_to_every_partition(name, lcr).await?;
                }
            }
            // What stops the publisher is the name's next table, or the row that has the unavailable value.
            NoticeKind::TableRenamed | NoticeKind::ValueUnavailable => warn(),
            _ if self.options.ignored_notices.contains(&kind) => warn(),
            // The envelope has no way to tell a sink.
            _ => {
                let error = stop(
                    Reason::ChangesLost,
                    format!("the stream lacks changes: {}", notice.message.trim_end_matches('.')),
                );
                let accept =
                    format!("To accept that for every such notice, give --ignore-notice {}", notice_name(kind));
                return Err(if kind == NoticeKind::Unspecified { error } else { error.remedy(accept) });
            }
        }
        if kind == NoticeKind::TableDropped {
            self.state.remove(name);
        }
        self.send_event(lcr).await
    }

    async fn truncate(&mut self, lcr: &Lcr, kind: NoticeKind, name: &Name) -> Result<()> {
        if self.options.format == Format::Lcr {
            return self.send_to_every_partition(name, lcr).await;
        }
        // A sink still has the rows of a topic that was deleted.
        let has_had_topic = self.topics.find(name).is_some()
            || self.topics.candidates(name).iter().any(|topic| self.state.partitions(topic).is_some());
        let is_needless = !has_had_topic && (kind == NoticeKind::TableDropped || lcr.initial_copy);
        if is_needless || self.options.ignored_notices.contains(&kind) {
            return Ok(());
        }
        let message = self.envelope(name)?.truncate(lcr);
        let (topic, partitions) = self.topic(name).await?;
        if partitions > 1 {
            let cause = format!("{topic} has several partitions, so a sink could apply a truncate out of order");
            let remedy = format!("To publish no truncate for such notices, give --ignore-notice {}", notice_name(kind));
            return Err(stop(Reason::TruncateUnordered, cause).remedy(remedy));
        }
        self.send(&topic, 0, lcr, &message).await
    }

    /// Messages without a key stay in one partition, and so in order.
    async fn send_by_key(&mut self, name: &Name, lcr: &Lcr, message: &Message) -> Result<()> {
        let (topic, partitions) = self.topic(name).await?;
        self.send(&topic, key::partition(message.key.as_deref().unwrap_or_default(), partitions), lcr, message).await
    }

    async fn send_to_every_partition(&mut self, name: &Name, lcr: &Lcr) -> Result<()> {
        let (topic, partitions) = self.topic(name).await?;
        let message = Message { value: Some(lcr.encode_to_vec()), ..Default::default() };
        for partition in 0..partitions {
            self.send(&topic, partition, lcr, &message).await?;
        }
        Ok(())
    }

    async fn send_event(&mut self, lcr: &Lcr) -> Result<()> {
        let value = match self.options.format {
            Format::Lcr => lcr.encode_to_vec(),
            Format::Debezium => {
                let (run, mut line) = (SubscribeResponse { lcrs: vec![lcr.clone()], heartbeat: None }, Vec::new());
                json::write_lines(&run.encode_to_vec(), &mut line)?;
                line.trim_ascii_end().to_vec()
            }
        };
        let topic = self.topics.events().await?;
        self.send(&topic, 0, lcr, &Message { value: Some(value), ..Default::default() }).await
    }

    async fn send(&mut self, topic: &str, partition: i32, lcr: &Lcr, message: &Message) -> Result<()> {
        self.has_part |= !lcr.transaction_id.is_empty();
        self.producer.send(topic, partition, &lcr.position, message).await
    }

    fn is_skipped(&self, lcr: &Lcr) -> bool {
        let is_named = !lcr.initial_copy && self.options.skipped_positions.contains(&lcr.position);
        if is_named {
            tracing::warn!("passed over the LCR at position {}, as --skip asks", lcr.position);
        }
        is_named || (!lcr.transaction_id.is_empty() && self.options.skipped_transactions.contains(&lcr.transaction_id))
    }

    /// Any table's definition tells the kind of source.
    fn dialect(&self) -> Option<Dialect> {
        self.state.tables().values().next().map(|table| table.definition.dialect())
    }

    fn is_covered(&self, name: &Name, lcr: &Lcr) -> bool {
        match self.dialect() {
            Some(dialect) => self.covers(name, dialect, lcr),
            None => self.covers(name, Dialect::Oracle, lcr) || self.covers(name, Dialect::Postgresql, lcr),
        }
    }

    /// Whether a copy, or what `--instantiation-scn` stands for, already holds the LCR.
    fn covers(&self, name: &Name, dialect: Dialect, lcr: &Lcr) -> bool {
        let scn = self.state.instantiation_scn(dialect, name).max(self.state.copied_scn(name));
        !lcr.initial_copy && scn.is_some_and(|scn| is_up_to(lcr, scn))
    }

    fn undefined(&self, name: &Name) -> Error {
        stop(Reason::TableUndefined, "the stream has not given the table's definition, so its key is not known").remedy(format!(
            "Run `tailrace prepare {}`, which sends it, and leave out the commits up to the SCN that it prints with \
             --instantiation-scn '{}=SCN', or for all tables --instantiation-scn SCN",
            self.options.capture,
            quoted(name)
        ))
    }

    /// Adds the place and the ways on to an error that an LCR has caused.
    fn blame(&self, error: Error, what: &str, name: &Name, lcr: &Lcr) -> Error {
        let is_kafkas = error.reason() == Reason::NotDelivered || error.reason() == Reason::KafkaRefused;
        if error.class() != Class::FailedPrecondition || is_kafkas {
            return error;
        } else if lcr.initial_copy {
            return error.at(format!("cannot copy {}", quoted(name)));
        }
        let (Lcr { position, transaction_id, .. }, table) = (lcr, quoted(name));
        let mut ways = format!("pass over it with --skip {position}");
        if !transaction_id.is_empty() {
            ways += &format!(", or its transaction with --skip-transaction {transaction_id}");
        }
        if !name.1.is_empty() && self.dialect() == Some(Dialect::Postgresql) {
            ways += &format!("; or copy the table again with --recopy '{table}'");
        }
        let remedy = error.advice().map_or_else(|| format!("To go on, {ways}"), |own| format!("{own}; or {ways}"));
        let subject = if name.1.is_empty() { String::new() } else { format!(" for {table}") };
        error.at(format!("{what}{subject} at position {position}")).remedy(remedy)
    }
}

/// What stands between transactions at the very SCN comes after the commits of that SCN.
fn is_up_to(lcr: &Lcr, scn: u64) -> bool {
    if lcr.transaction_id.is_empty() { lcr.scn < scn } else { lcr.commit_scn <= scn }
}
