//! What each LCR of the stream or of a copy means for the topics.

use std::collections::{HashMap, HashSet, hash_map::Entry};

use prost::Message as _;

use super::{
    Format, Options,
    debezium::{Envelope, Order, Overlaps, Redefinition, Snapshot},
    failure::{quoted, unavailable},
    key,
    pieces::Gathering,
    producer::{Message, Producer},
    snapshot::SnapshotMarks,
    state::{Load, START_AGAIN, State, Table},
    topics::Topics,
};
use crate::{
    error::{Class, Error, Reason, Result},
    lcr::{Scn, chunks::is_chunk, json, notice_name},
    proto::{Lcr, Notice, NoticeKind, RowLcr, SubscribeResponse, TableDefinition, lcr::Kind},
    replicate::{
        StreamName,
        destination::{Destination, Opening, Verdict},
        dispatch::is_covered,
        failure::{broken_stream, or_else, stop, ways_past},
        source::Source,
        stream_name,
    },
};

pub struct Publisher<'a> {
    pub options: &'a Options,
    producer: Producer<'a>,
    topics: Topics<'a>,
    pub state: State,
    pub source: Source,
    envelopes: HashMap<StreamName, Envelope<'a>>,
    overlaps: Overlaps,
    order: Order,
    pub snapshot_marks: SnapshotMarks,
    /// The topics whose stored number of partitions this session has compared with Kafka's.
    compared: HashSet<String>,
    pieces: Pieces,
    /// The tables that the open copy has truncated. Rules can give several of the source's one name.
    replaced: HashSet<StreamName>,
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
    Sent {
        key: Option<Vec<u8>>,
    },
    Gathered(Box<Gathering>),
}

impl<'a> Publisher<'a> {
    pub async fn open(options: &'a Options, opening: Opening) -> Result<Self> {
        let (mut producer, metadata) = Producer::connect(options, options.properties.batch_bytes())?;
        let mut topics = Topics::new(options, &metadata)?;
        topics.open_state().await?;
        let batch_bytes = topics.batch_bytes().await?;
        if batch_bytes < producer.batch_bytes {
            (producer, _) = Producer::connect(options, batch_bytes)?;
        }
        let mut state = State::take_over(options, &producer, &mut topics, !opening.starts_over).await?;
        if opening.starts_over {
            state.clear();
        } else if state.progress.is_none()
            && let Some(topic) = topics.any_written().await?
        {
            let cause = format!("{topic} has been written to, but {} holds no position", options.prefix.state());
            return Err(stop(Reason::PositionLost, cause).remedy(START_AGAIN));
        }
        let mut source = Source::default();
        state.tables().values().for_each(|table| source.learn_from_definition(&table.definition));
        Ok(Self {
            options,
            producer,
            topics,
            state,
            source,
            envelopes: HashMap::new(),
            overlaps: Overlaps::new(options.format),
            order: Order::default(),
            snapshot_marks: SnapshotMarks::default(),
            compared: HashSet::new(),
            pieces: Pieces::Unexpected,
            replaced: HashSet::new(),
            has_part: false,
            follows_rename: false,
        })
    }

    pub async fn end_transaction(&mut self) -> Result<()> {
        self.end_row()?;
        self.has_part = false;
        self.replaced.clear();
        let committed = self.state.commit(self.options, &mut self.producer).await;
        self.check_batch_size(committed).await
    }

    /// A topic that is new or altered may take less than this session's batches. The next session's then fit.
    async fn check_batch_size(&self, sent: Result<()>) -> Result<()> {
        if sent.is_err() && self.producer.sent_too_much() {
            let batch_bytes = self.topics.batch_bytes().await?;
            if batch_bytes < self.producer.batch_bytes {
                return Err(unavailable(format!("a topic now takes batches of only {batch_bytes} bytes")));
            }
        }
        sent
    }

    /// Takes a DDL statement or a commit.
    pub async fn publish_event(&mut self, lcr: &Lcr) -> Result<()> {
        self.follows_rename = false;
        self.end_row()?;
        if let Some(Kind::Ddl(ddl)) = &lcr.kind {
            let table = (ddl.base_table_owner.clone(), ddl.base_table_name.clone());
            return if is_covered(lcr, self.loaded_scn(&table)) { Ok(()) } else { self.send_event(lcr).await };
        }
        while let Some(name) = self.overlaps.waiting_table() {
            self.release(&name, lcr).await?;
        }
        if self.has_part && self.options.format == Format::Lcr {
            self.send_event(lcr).await?;
        }
        self.has_part = false;
        self.overlaps = Overlaps::new(self.options.format);
        self.order = Order::default();
        Ok(())
    }

    fn end_row(&mut self) -> Result<()> {
        match std::mem::take(&mut self.pieces) {
            Pieces::Gathered(_) => Err(broken_stream("a chunked value lacks a piece")),
            _ => Ok(()),
        }
    }

    pub async fn publish_row(&mut self, lcr: Lcr, row: RowLcr) -> Result<()> {
        self.follows_rename = false;
        let name = (row.object_owner.clone(), row.object_name.clone());
        // The change to blame is the one that a piece belongs to.
        let owner = if let Pieces::Gathered(gathering) = &self.pieces { &gathering.lcr } else { &lcr };
        let position = owner.position.clone();
        let transaction_id = owner.transaction_id.clone();
        let place = Lcr { position, transaction_id, initial_copy: lcr.initial_copy, ..Default::default() };
        let sent =
            if is_chunk(&row) { self.piece(&name, lcr, row).await } else { self.begin_row(&name, lcr, row).await };
        sent.map_err(|error| self.blame(error, "change", &name, &place))
    }

    async fn begin_row(&mut self, name: &StreamName, lcr: Lcr, row: RowLcr) -> Result<()> {
        self.end_row()?;
        let table = self.state.tables().get(name).ok_or_else(|| self.undefined(name))?;
        if self.options.format != Format::Lcr {
            return self.gathered(name, Gathering::new(lcr, row)).await;
        }
        let key = key::plain(key::of(&table.definition).columns, &row);
        let (_, partitions) = self.topic(name).await?;
        // An LCR says what it lacks, and one partition keeps the order without a key.
        let key = key.or_else(|error| if partitions == 1 { Ok(None) } else { Err(error) })?;
        self.pieces = Pieces::Sent { key };
        self.piece(name, lcr, row).await
    }

    async fn piece(&mut self, name: &StreamName, mut lcr: Lcr, row: RowLcr) -> Result<()> {
        match &self.pieces {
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

    async fn gathered(&mut self, name: &StreamName, gathering: Gathering) -> Result<()> {
        if !gathering.is_whole() {
            self.pieces = Pieces::Gathered(Box::new(gathering));
            return Ok(());
        }
        if !gathering.lcr.initial_copy || self.options.format != Format::Debezium3 {
            return self.send_change(name, gathering, Snapshot::True).await;
        }
        let Some((earlier, mark)) = self.snapshot_marks.advance(gathering) else { return Ok(()) };
        self.send_change(name, earlier, mark).await
    }

    /// Sends the row of a copy that has been held back, if there is one.
    pub async fn end_copied_table(&mut self, ends_call: bool) -> Result<()> {
        let Some((last, mark)) = self.snapshot_marks.end_table(ends_call) else { return Ok(()) };
        let name = (last.row.object_owner.clone(), last.row.object_name.clone());
        let place = last.lcr.clone();
        let sent = self.send_change(&name, last, mark).await;
        sent.map_err(|error| self.blame(error, "change", &name, &place))
    }

    async fn send_change(&mut self, name: &StreamName, change: Gathering, mark: Snapshot) -> Result<()> {
        let Gathering { lcr, row, .. } = change;
        self.order.snapshot = mark;
        let (envelope, order) = self.envelope(name)?;
        for step in envelope.change(&lcr, &row, order)? {
            for message in self.overlaps.pass(name, &lcr.position, step)? {
                self.send_by_key(name, &lcr, &message).await?;
            }
        }
        Ok(())
    }

    async fn release_at_definition(&mut self, lcr: &Lcr, new: &TableDefinition) -> Result<()> {
        let name = stream_name(new);
        if !self.overlaps.has_newcomers(&name) {
            return Ok(());
        }
        let new = Envelope::new(self.options, new)?;
        match self.envelope(&name)?.0.redefinition(&new) {
            Redefinition::KeepsRows => Ok(()),
            Redefinition::LosesTrack if !self.is_skipped(lcr) => Err(self.lost_track("definition", &name, lcr)),
            _ => self.release(&name, lcr).await,
        }
    }

    pub async fn release_at_notice(&mut self, lcr: &Lcr) -> Result<()> {
        self.end_row()?;
        let Some(Kind::Notice(notice)) = &lcr.kind else { return Ok(()) };
        let name = &(notice.object_owner.clone(), notice.object_name.clone());
        match notice.kind() {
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

    fn lost_track(&self, what: &str, name: &StreamName, lcr: &Lcr) -> Error {
        let cause = "rows have taken a deferrable key in this transaction, and cannot be followed past its DDL. \
                     Passing over this loses nothing unless two rows had one key then";
        self.blame(stop(Reason::KeyShared, cause), what, name, lcr)
    }

    /// Sends the table's messages that have waited for its keys to be unique, as they are at `lcr`.
    async fn release(&mut self, name: &StreamName, lcr: &Lcr) -> Result<()> {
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
    async fn topic(&mut self, name: &StreamName) -> Result<(String, i32)> {
        let topic = self.topics.table(name).await?;
        let present = self.topics.partitions(&topic);
        let stored = self.state.partitions(&topic);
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

    fn envelope(&mut self, name: &StreamName) -> Result<(&Envelope<'a>, &mut Order)> {
        let Some(table) = self.state.tables().get(name) else { return Err(self.undefined(name)) };
        let envelope = match self.envelopes.entry(name.clone()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => place.insert(Envelope::new(self.options, &table.definition)?),
        };
        Ok((envelope, &mut self.order))
    }

    /// A definition is kept even where a copy covers it: the last of those is the one that later changes have.
    pub async fn publish_definition(&mut self, lcr: &Lcr, new: &TableDefinition) -> Result<()> {
        let follows_rename = std::mem::take(&mut self.follows_rename);
        self.end_row()?;
        self.source.learn_from_definition(new);
        self.release_at_definition(lcr, new).await?;
        let name = stream_name(new);
        // A rule can rename a table too, without a notice. A copy is ahead of the stream, which will tell.
        let former_names = if lcr.initial_copy { Vec::new() } else { self.other_names(&name, new.object_id) };
        former_names.iter().for_each(|former| self.state.vacate(former));
        let known = self.state.tables().get(&name);
        let is_loaded = !lcr.initial_copy && is_covered(lcr, self.loaded_scn(&name));
        let mut awaits = known.and_then(|table| table.awaits);
        let is_replacing = awaits.or(self.state.progress.as_ref().and_then(|it| it.awaits)) == Some(Load::Replace);
        // A copy that was made ahead of the stream may have put another table under the former name.
        let is_renamed = follows_rename || !former_names.is_empty();
        let comes_with_rows = match known {
            _ if is_loaded || lcr.initial_copy => false,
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
        let followed = known.filter(|table| !is_loaded && table.awaits.is_none());
        if followed.is_some_and(|table| key::of(&table.definition).columns != key::of(new).columns) {
            tracing::warn!("{} has another key from here on, which its earlier messages lack", quoted(&name));
        }
        let awaits = awaits.filter(|_| !lcr.initial_copy);

        self.envelopes.remove(&name);
        self.state.put(name.clone(), Table::new(new.clone(), awaits));
        if lcr.initial_copy && is_replacing && self.replaced.insert(name.clone()) {
            self.empty(lcr, &name, "a fresh copy of the table follows").await?;
        } else if is_stale {
            self.reuse_name(lcr, &name).await?;
        }
        let is_copied = is_covered(lcr, self.state.copied_scn(&name)) && !lcr.initial_copy;
        if is_copied || awaits.is_some() {
            return Ok(());
        }
        if self.options.format == Format::Lcr && new.unsupported_reason.is_empty() {
            self.send_to_every_partition(&name, lcr).await?;
        }
        self.send_event(lcr).await
    }

    fn other_names(&self, name: &StreamName, object_id: u64) -> Vec<StreamName> {
        let tables = self.state.tables().iter();
        let same = tables.filter(|(other, table)| *other != name && table.definition.object_id == object_id);
        same.map(|(other, _)| other.clone()).collect()
    }

    /// The topic has the rows of a table that left the name, and no copy is going to replace them.
    async fn reuse_name(&mut self, lcr: &Lcr, name: &StreamName) -> Result<()> {
        // A reader of LCRs has had the notice.
        if self.options.format == Format::Lcr || self.is_skipped(lcr) {
            return Ok(());
        }
        let cause = "a table has taken this name, and the topic has the rows from before a rename";
        if !self.options.stream.ignored_notices.contains(&NoticeKind::TableRenamed) {
            let accept = "To publish a truncate and then only later changes, give --ignore-notice table-renamed";
            return Err(self.blame(stop(Reason::ChangesLost, cause).remedy(accept), "definition", name, lcr));
        }
        tracing::warn!("{}: {cause}. Rows that it has had until now are not published", quoted(name));
        self.empty(lcr, name, cause).await
    }

    /// Publishes a truncate that the source has not made.
    async fn empty(&mut self, definition: &Lcr, name: &StreamName, message: &str) -> Result<()> {
        let kind = NoticeKind::TableTruncated;
        let notice = Notice {
            kind: kind.into(),
            object_owner: name.0.clone(),
            object_name: name.1.clone(),
            message: message.into(),
            ..Default::default()
        };
        let lcr = Lcr { kind: Some(Kind::Notice(notice)), ..definition.clone() };
        self.truncate(&lcr, kind, name).await.map_err(|error| self.blame(error, "truncate", name, &lcr))
    }

    pub async fn publish_notice(&mut self, lcr: &Lcr, notice: &Notice, verdict: Verdict) -> Result<()> {
        let name = &(notice.object_owner.clone(), notice.object_name.clone());
        let kind = notice.kind();
        self.follows_rename = kind == NoticeKind::TableRenamed;
        if self.follows_rename {
            self.state.vacate(name);
        }
        match (verdict, kind) {
            (Verdict::Covered | Verdict::AwaitsCopy, _) => return Ok(()),
            (Verdict::Skipped, _) => {}
            (_, NoticeKind::TableTruncated | NoticeKind::TableDropped) => self.truncate(lcr, kind, name).await?,
            _ if self.options.format == Format::Lcr && !name.1.is_empty() => {
                self.send_to_every_partition(name, lcr).await?
            }
            _ => {}
        }
        if kind == NoticeKind::TableDropped {
            self.state.remove(name);
        }
        self.send_event(lcr).await
    }

    async fn truncate(&mut self, lcr: &Lcr, kind: NoticeKind, name: &StreamName) -> Result<()> {
        if self.options.format == Format::Lcr {
            return self.send_to_every_partition(name, lcr).await;
        }
        // A sink still has the rows of a topic that was deleted.
        let has_had_topic = self.topics.find(name).is_some()
            || self.topics.candidates(name).iter().any(|topic| self.state.partitions(topic).is_some());
        let is_needless = !has_had_topic && (kind == NoticeKind::TableDropped || lcr.initial_copy);
        if is_needless || self.options.stream.ignored_notices.contains(&kind) {
            return Ok(());
        }
        let (envelope, order) = self.envelope(name)?;
        order.snapshot = Snapshot::True;
        let message = envelope.truncate(lcr, order)?;
        let (topic, partitions) = self.topic(name).await?;
        if partitions > 1 {
            let cause = format!("{topic} has several partitions, so a sink could apply a truncate out of order");
            let remedy = format!("To publish no truncate for such notices, give --ignore-notice {}", notice_name(kind));
            return Err(stop(Reason::TruncateUnordered, cause).remedy(remedy));
        }
        self.send(&topic, 0, lcr, &message).await
    }

    /// Messages without a key stay in one partition, and so in order.
    async fn send_by_key(&mut self, name: &StreamName, lcr: &Lcr, message: &Message) -> Result<()> {
        let (topic, partitions) = self.topic(name).await?;
        self.send(&topic, key::partition(message.key.as_deref().unwrap_or_default(), partitions), lcr, message).await
    }

    async fn send_to_every_partition(&mut self, name: &StreamName, lcr: &Lcr) -> Result<()> {
        let (topic, partitions) = self.topic(name).await?;
        let message = Message { value: Some(lcr.encode_to_vec()), ..Default::default() };
        for partition in 0..partitions {
            self.send(&topic, partition, lcr, &message).await?;
        }
        Ok(())
    }

    pub async fn send_event(&mut self, lcr: &Lcr) -> Result<()> {
        let value = match self.options.format {
            Format::Lcr => lcr.encode_to_vec(),
            Format::Debezium | Format::Debezium3 => {
                let run = SubscribeResponse { lcrs: vec![lcr.clone()], heartbeat: None };
                let mut line = Vec::new();
                json::write_lines(&run.encode_to_vec(), &mut line)?;
                line.trim_ascii_end().to_vec()
            }
        };
        let topic = self.topics.events().await?;
        self.send(&topic, 0, lcr, &Message { value: Some(value), ..Default::default() }).await
    }

    async fn send(&mut self, topic: &str, partition: i32, lcr: &Lcr, message: &Message) -> Result<()> {
        self.has_part |= !lcr.transaction_id.is_empty();
        let sent = self.producer.send(topic, partition, &lcr.position, message).await;
        self.check_batch_size(sent).await
    }

    fn is_skipped(&self, lcr: &Lcr) -> bool {
        self.options.stream.skips_position(&lcr.position) || self.options.stream.skips_transaction(&lcr.transaction_id)
    }

    /// Up to where a copy, or what `--instantiation-scn` stands for, holds a table's commits.
    pub fn loaded_scn(&self, name: &StreamName) -> Option<Scn> {
        let instantiations = self.source.dialects().iter().map(|dialect| self.state.instantiation_scn(*dialect, name));
        instantiations.max().flatten().max(self.state.copied_scn(name))
    }

    fn undefined(&self, name: &StreamName) -> Error {
        stop(Reason::TableUndefined, "the stream has not given the table's definition, so its key is not known").remedy(format!(
            "Run `tailrace prepare {}`, which sends it, and leave out the commits up to the SCN that it prints with \
             --instantiation-scn '{}=SCN', or for all tables --instantiation-scn SCN",
            self.options.stream.capture,
            quoted(name)
        ))
    }

    /// Adds the place and the ways on to an error that an LCR has caused.
    fn blame(&self, error: Error, what: &str, name: &StreamName, lcr: &Lcr) -> Error {
        let is_kafkas = error.reason() == Reason::NotDelivered || error.reason() == Reason::KafkaRefused;
        if error.class() != Class::FailedPrecondition || is_kafkas {
            return error;
        } else if lcr.initial_copy {
            return error.at(format!("cannot copy {}", quoted(name)));
        }
        let error = error.at(format!("{what} for {} at position {}", quoted(name), lcr.position));
        or_else(error, &ways_past(&lcr.position, &lcr.transaction_id, self.reload_advice(name)))
    }
}
