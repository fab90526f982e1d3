//! The builder's last step: puts the commit's fields in front of finished bodies and hands them on in chunks.

use std::collections::BTreeSet;

use prost::Message;
use prost_types::Timestamp;

use crate::{
    error::{Class, Error, Reason, Result},
    lcr::{
        self, Position, Scn, Session,
        field::{RUN_LCR, lcr as field, timestamp},
        position::{self, HIGHEST_DIGIT, PIECE_WIDTH},
        wire,
    },
    proto::{self, Counters, NoticeKind, lcr::Kind},
};

/// A chunk is handed on once it has this much. With the largest LCR after it, it still fits a gRPC message.
const CHUNK_BYTES: usize = 512 << 10;

/// Consecutive LCRs of a stream.
#[derive(Default)]
pub struct Chunk {
    /// A run of whole LCRs, under 3 MiB. The sink may take it, and leave an empty buffer for reuse.
    pub run: Vec<u8>,
    pub last_position: Position,
    /// The commit SCN of the latest transaction in or before this chunk.
    pub commit_scn: Scn,
    /// It ends between transactions. An unsealed chunk holds a part of one transaction and nothing else.
    pub sealed: bool,
    /// It is known to hold only rows and commits, so a search for definitions can skip it.
    pub only_rows: bool,
}

pub trait Sink: Send {
    fn write(&mut self, chunk: &mut Chunk) -> Result<()>;

    /// Forgets the chunks since the last sealed one: their transaction will not be finished.
    fn discard_unsealed(&mut self) -> Result<()>;
}

/// Which transactions of the log belong in the stream.
#[derive(Clone, Debug, Default)]
pub struct Window {
    /// The end of what the sink already has; a restart reads some of it again.
    pub after: Position,
    /// The commit SCN at `after`.
    pub after_scn: Scn,
    /// The highest SCN at which a table was prepared up to `after`.
    pub prepared_scn: Scn,
    pub start_scn: Scn,
    /// Halt with the reason `MAXIMUM_SCN` before the first transaction that commits at or above this.
    pub maximum_scn: Option<Scn>,
    /// Halt with the reason `MESSAGE_LIMIT` before the first transaction after this many LCRs.
    pub message_limit: Option<u64>,
    /// Ids of transactions to replace with a notice.
    pub skipped_transactions: BTreeSet<String>,
}

/// What every LCR of a transaction has in common.
pub struct Header<'a> {
    /// The first part of its positions.
    pub commit_key: &'a [u8],
    pub transaction_id: &'a str,
    pub commit_scn: Scn,
    pub commit_time: Option<Timestamp>,
    pub session: &'a Session,
}

pub struct Output {
    /// Sources add to the steps that are theirs.
    pub counters: Counters,
    sink: Box<dyn Sink>,
    database: String,
    window: Window,
    /// Whole transactions up to `sealed_length`, then a part of the open one.
    run: Vec<u8>,
    sealed_length: usize,
    /// From here on, `run` holds only rows and commits.
    rows_from: usize,
    /// The end of the latest whole transaction or announcement.
    sealed_position: Vec<u8>,
    sealed_scn: Scn,
    open: Option<Open>,
    /// The start of the open transaction's latest LCR: its position, then the fields of its header.
    prefix: Vec<u8>,
    /// The part of `prefix` that every transaction has: room for the position, and the database's name.
    fixed_length: usize,
    position_width: usize,
    spare: Chunk,
}

struct Open {
    commit_scn: Scn,
    key_width: usize,
    count: u64,
    partly_written: bool,
}

/// The position's key and length come first in `Output::prefix`.
const POSITION_AT: usize = 2;

impl Output {
    pub fn new(sink: Box<dyn Sink>, database: &str, position_width: usize, window: Window) -> Self {
        let mut prefix = vec![wire::delimited_key(field::POSITION), position_width as u8];
        prefix.resize(POSITION_AT + position_width, position::LOWEST_DIGIT);
        wire::put_bytes(&mut prefix, field::SOURCE_DATABASE, database.as_bytes());
        Self {
            counters: Counters::default(),
            sink,
            database: database.to_owned(),
            run: Vec::new(),
            sealed_length: 0,
            rows_from: 0,
            sealed_position: window.after.as_bytes().to_vec(),
            sealed_scn: window.after_scn,
            window,
            open: None,
            fixed_length: prefix.len(),
            prefix,
            position_width,
            spare: Chunk::default(),
        }
    }

    /// Whether a commit lies above the start SCN and after all that is in the stream.
    #[inline]
    pub fn is_due(&self, commit_key: &[u8], commit_scn: Scn) -> bool {
        commit_scn >= self.window.start_scn && commit_key > self.sealed_position.as_slice()
    }

    /// Opens a transaction, unless it does not belong in the stream: then the result is false, and the source
    /// skips its changes, and any error in them. Sources call this in commit order.
    pub fn begin(&mut self, header: &Header<'_>) -> Result<bool> {
        if !self.is_due(header.commit_key, header.commit_scn) {
            return Ok(false);
        }
        self.check_limits(header.commit_scn)?;
        self.write_prefix(header);
        let key_width = header.commit_key.len();
        self.open = Some(Open { commit_scn: header.commit_scn, key_width, count: 0, partly_written: false });
        if !self.skips(header.transaction_id) {
            return Ok(true);
        }
        self.counters.skipped_transactions += 1;
        let message = format!("transaction {} was left out, as skipped_transactions asks", header.transaction_id);
        let notice = lcr::notice(NoticeKind::TransactionSkipped, "", "", message);
        let first_key = vec![position::LOWEST_DIGIT; self.position_width - key_width - PIECE_WIDTH];
        self.change(&first_key, 0, &lcr::body(header.commit_scn, notice))?;
        self.commit().map(|()| false)
    }

    /// Halts if nothing that commits at `commit_scn` or later may be captured in this run.
    pub fn check_limits(&self, commit_scn: Scn) -> Result<()> {
        match (self.window.maximum_scn, self.window.message_limit) {
            (Some(maximum), _) if commit_scn >= maximum => {
                Err(Error::new(Class::Halted, Reason::MaximumScn, format!("reached maximum_scn {maximum}")))
            }
            (_, Some(limit)) if self.counters.enqueued >= limit => {
                Err(Error::new(Class::Halted, Reason::MessageLimit, format!("reached message_limit {limit}")))
            }
            _ => Ok(()),
        }
    }

    fn write_prefix(&mut self, header: &Header<'_>) {
        let prefix = &mut self.prefix;
        prefix.truncate(self.fixed_length);
        let (commit_key, rest) = prefix[POSITION_AT..][..self.position_width].split_at_mut(header.commit_key.len());
        commit_key.copy_from_slice(header.commit_key);
        rest.fill(position::LOWEST_DIGIT);
        wire::put_bytes(prefix, field::TRANSACTION_ID, header.transaction_id.as_bytes());
        wire::put_large_uint(prefix, field::COMMIT_SCN, header.commit_scn);
        if let Some(time) = header.commit_time {
            let start = wire::open(prefix, field::COMMIT_TIME);
            if time.seconds != 0 {
                wire::put_large_uint(prefix, timestamp::SECONDS, time.seconds as u64);
            }
            if time.nanos != 0 {
                wire::put_uint(prefix, timestamp::NANOS, time.nanos as u64);
            }
            wire::close(prefix, start);
        }
        let Session { user_name, transaction_name, tag } = header.session;
        if !tag.is_empty() {
            wire::put_bytes(prefix, field::TAG, tag);
        }
        if !user_name.is_empty() {
            wire::put_bytes(prefix, field::USER_NAME, user_name.as_bytes());
        }
        if !transaction_name.is_empty() {
            wire::put_bytes(prefix, field::TRANSACTION_NAME, transaction_name.as_bytes());
        }
    }

    /// Adds an LCR to the open transaction. `change_key` and `piece` must sort after those of the one before.
    #[inline(always)]
    pub fn change(&mut self, change_key: &[u8], piece: u64, body: &[u8]) -> Result<()> {
        if self.run.len() >= CHUNK_BYTES {
            self.overflow()?;
        }
        let Some(open) = &mut self.open else { return Err(Error::internal("a change outside any transaction")) };
        let rest = &self.prefix[POSITION_AT + open.key_width..POSITION_AT + self.position_width];
        let (key, digits) = rest.split_at(change_key.len());
        let mut piece_digits = [position::LOWEST_DIGIT; PIECE_WIDTH];
        if piece != 0 {
            position::write_digits(&mut piece_digits, piece);
        }
        // The first 16 digits of two change keys nearly always differ, and compare faster than the whole keys.
        let lead = |key: &[u8]| key.first_chunk().map(|digits| u128::from_be_bytes(*digits));
        if lead(change_key) <= lead(key) && open.count > 0 && (change_key, &piece_digits[..]) <= (key, digits) {
            return Err(out_of_order(open.commit_scn));
        }
        open.count += 1;
        let key_at = POSITION_AT + open.key_width;
        self.run.push(wire::delimited_key(RUN_LCR));
        wire::put_varint(&mut self.run, (self.prefix.len() + body.len()) as u64);
        let start = self.run.len();
        self.run.extend_from_slice(&self.prefix);
        self.run.extend_from_slice(body);
        // After the copy, which would otherwise have to wait for these stores.
        for prefix in [&mut self.run[start..], &mut self.prefix[..]] {
            let (key, digits) = prefix[key_at..][..change_key.len() + PIECE_WIDTH].split_at_mut(change_key.len());
            key.copy_from_slice(change_key);
            digits.copy_from_slice(&piece_digits);
        }
        if !lcr::is_row(body) {
            self.rows_from = self.run.len();
        }
        Ok(())
    }

    /// Closes the open transaction. One without LCRs leaves no trace.
    pub fn commit(&mut self) -> Result<()> {
        let Some(open) = self.open.take().filter(|open| open.count > 0) else { return Ok(()) };
        let position = &mut self.prefix[POSITION_AT..POSITION_AT + self.position_width];
        let (key, piece) = position[open.key_width..].split_at_mut(self.position_width - open.key_width - PIECE_WIDTH);
        key.fill(HIGHEST_DIGIT);
        piece.fill(position::LOWEST_DIGIT);
        self.sealed_position.clear();
        self.sealed_position.extend_from_slice(position);
        wire::put_large_uint(&mut self.prefix, field::SCN, open.commit_scn);
        wire::put_bytes(&mut self.prefix, field::COMMIT, &[]);
        wire::put_bytes(&mut self.run, RUN_LCR, &self.prefix);
        self.sealed_length = self.run.len();
        self.sealed_scn = open.commit_scn;
        self.counters.enqueued += open.count + 1;
        self.counters.transactions += 1;
        if open.partly_written { self.flush() } else { Ok(()) }
    }

    /// Drops the open transaction, if there is one.
    pub fn abandon(&mut self) -> Result<()> {
        self.run.truncate(self.sealed_length);
        self.rows_from = self.rows_from.min(self.sealed_length);
        match self.open.take() {
            Some(open) if open.partly_written => self.sink.discard_unsealed(),
            _ => Ok(()),
        }
    }

    /// The commit SCN of the latest transaction that the stream has.
    pub fn delivered_scn(&self) -> Scn {
        self.sealed_scn
    }

    /// The end of the stream, which starts with the commit key of that transaction.
    pub fn delivered_position(&self) -> &[u8] {
        &self.sealed_position
    }

    /// See [`Window::prepared_scn`].
    pub fn prepared_scn(&self) -> Scn {
        self.window.prepared_scn
    }

    /// Whether an earlier run has written to the stream.
    pub fn continues_stream(&self) -> bool {
        !self.window.after.is_empty()
    }

    pub fn skips(&self, transaction_id: &str) -> bool {
        self.window.skipped_transactions.contains(transaction_id)
    }

    pub fn in_transaction(&self) -> bool {
        self.open.is_some()
    }

    /// Adds a notice or a table definition of the service's own, between transactions.
    pub fn announce(&mut self, scn: Scn, kind: Kind) -> Result<()> {
        if self.in_transaction() {
            return Err(Error::internal("an announcement inside a transaction"));
        }
        let position = Position::parse(&self.sealed_position).unwrap_or_default().successor(self.position_width);
        self.sealed_position = position.as_bytes().to_vec();
        let position = position.to_string();
        let source_database = self.database.clone();
        let lcr = proto::Lcr { position, source_database, scn, kind: Some(kind), ..Default::default() };
        wire::put_bytes(&mut self.run, RUN_LCR, &lcr.encode_to_vec());
        self.sealed_length = self.run.len();
        self.rows_from = self.run.len();
        self.counters.enqueued += 1;
        if self.run.len() >= CHUNK_BYTES { self.flush() } else { Ok(()) }
    }

    /// Hands every whole transaction to the sink.
    pub fn flush(&mut self) -> Result<()> {
        if self.sealed_length == 0 {
            return Ok(());
        }
        self.spare.last_position = Position::parse(&self.sealed_position).unwrap_or_default();
        (self.spare.commit_scn, self.spare.sealed) = (self.sealed_scn, true);
        let length = std::mem::take(&mut self.sealed_length);
        self.hand_on(length)
    }

    #[cold]
    fn overflow(&mut self) -> Result<()> {
        self.flush()?;
        let Some(open) = self.open.as_mut().filter(|_| self.run.len() >= CHUNK_BYTES) else { return Ok(()) };
        open.partly_written = true;
        let position = &self.prefix[POSITION_AT..POSITION_AT + self.position_width];
        self.spare.last_position = Position::parse(position).unwrap_or_default();
        (self.spare.commit_scn, self.spare.sealed) = (open.commit_scn, false);
        self.hand_on(self.run.len())
    }

    fn hand_on(&mut self, length: usize) -> Result<()> {
        self.spare.only_rows = self.rows_from == 0;
        self.rows_from = self.rows_from.saturating_sub(length);
        self.spare.run.clear();
        self.spare.run.extend_from_slice(&self.run[length..]);
        self.run.truncate(length);
        std::mem::swap(&mut self.run, &mut self.spare.run);
        let written = self.sink.write(&mut self.spare);
        if self.run.is_empty() {
            std::mem::swap(&mut self.run, &mut self.spare.run);
            self.run.clear();
        }
        written
    }

    /// Lets a thread write to an empty buffer of its own, which is in its core's cache, and take it back afterwards.
    pub(super) fn exchange_buffer(&mut self, empty: &mut Vec<u8>) {
        if self.run.is_empty() {
            std::mem::swap(&mut self.run, empty);
        }
    }
}

#[cold]
fn out_of_order(commit_scn: Scn) -> Error {
    let cause = format!("the changes of the transaction that commits at SCN {commit_scn} are not in the log's order");
    Error::new(Class::DataLoss, Reason::LogOutOfOrder, cause)
        .remedy("Restore the log from another copy. If that is the same, please report it")
}
