//! Within a transaction a row can take a key before its holder has left it. A topic has one row for each key, so the
//! holder's delete would remove the newcomer.

use std::{collections::BTreeMap, io};

use super::{
    ledger::{Digest, Ledger},
    waiting::{Released, Waiting},
};
use crate::{
    error::{Class, Error, Reason, Result},
    replicate::{
        StreamName,
        failure::stop,
        kafka::{Format, producer::Message},
    },
};

/// Enough for a million keys.
const LEDGER_BYTES: usize = 48 << 20;
/// Beside a row's digest: another row is known to have the key too.
const SHARED: u64 = 1;

/// A message, and what its row does to its key.
pub struct Step {
    pub message: Message,
    pub movement: Move,
    /// The holder may stand for another row of the key too, and it matters which.
    pub is_vague: bool,
}

pub enum Move {
    Arrives(Holder),
    Stays { before: Holder, after: Holder },
    Leaves(Holder),
}

/// How long a row may share its key, and what tells it from the others meanwhile.
pub enum Holder {
    Sole,
    /// Oracle checks even an ordinary key only then, as in `SET id = id + 1`.
    UntilStatementEnds(String),
    UntilCommit(String),
}

/// For one source transaction.
pub struct Overlaps {
    /// For each ordinary key that a row has taken, the row that its latest message is about.
    shown: Ledger,
    waiting: BTreeMap<StreamName, Waiting>,
    tombstones_have_headers: bool,
}

impl Overlaps {
    pub fn new(format: Format) -> Self {
        let tombstones_have_headers = format == Format::Debezium3;
        Self { shown: Ledger::new(LEDGER_BYTES), waiting: BTreeMap::new(), tombstones_have_headers }
    }

    /// What is to be sent now.
    pub fn pass(&mut self, table: &StreamName, position: &str, step: Step) -> Result<Vec<Message>> {
        let Step { message, movement, is_vague } = step;
        let Some(key) = &message.key else { return Ok(vec![message]) };
        let (Move::Arrives(holder) | Move::Stays { before: holder, .. } | Move::Leaves(holder)) = &movement;
        let is_due = match holder {
            Holder::Sole => true,
            Holder::UntilStatementEnds(row) => self.follow(key, row, &movement)?,
            Holder::UntilCommit(_) => {
                let waiting = self.waiting.entry(table.clone()).or_default();
                let is_newcomers = waiting.take(position, &message, &movement).map_err(no_room)?;
                if is_newcomers && is_vague {
                    let cause = "two rows may have this deferrable key, and the old values do not say which is meant";
                    return Err(stop(Reason::KeyShared, cause).remedy(
                        "For later changes, keep every column in old values: REPLICA IDENTITY FULL, and no rule that \
                         deletes one from them alone",
                    ));
                }
                !is_newcomers
            }
        };
        let tombstone = matches!(movement, Move::Leaves(_)).then(|| Message {
            key: Some(key.clone()),
            value: None,
            header: message.header.clone().filter(|_| self.tombstones_have_headers),
        });
        Ok([message].into_iter().chain(tombstone).filter(|_| is_due).collect())
    }

    /// False for a row that leaves a key which another has taken.
    fn follow(&mut self, key: &[u8], row: &str, movement: &Move) -> Result<bool> {
        let key = Digest::of(&[key]);
        let row = Digest::of(&[row.as_bytes()]).short() & !SHARED;
        let shown = self.shown.get(key).map_err(no_room)?;
        let is_other = shown != 0 && shown & !SHARED != row;
        let next = match movement {
            Move::Leaves(_) if is_other => shown & !SHARED,
            Move::Leaves(_) if shown & SHARED != 0 => {
                let cause = "two rows have had one key, and the topic lacks the values of the one that keeps it";
                return Err(stop(Reason::KeyShared, cause).remedy(
                    "If the key is deferrable, the dictionary does not say so: take one with snapshot.sql for later changes",
                ));
            }
            Move::Leaves(_) => 0,
            _ if is_other => row | SHARED,
            Move::Arrives(_) => row,
            Move::Stays { .. } => shown,
        };
        if next != shown {
            self.shown.set(key, next).map_err(no_room)?;
        }
        Ok(!(is_other && matches!(movement, Move::Leaves(_))))
    }

    pub fn has_newcomers(&self, table: &StreamName) -> bool {
        self.waiting.get(table).is_some_and(Waiting::has_newcomers)
    }

    pub fn waiting_table(&self) -> Option<StreamName> {
        self.waiting.keys().next().cloned()
    }

    pub fn release(&mut self, table: &StreamName) -> Result<Option<Released>> {
        self.waiting.remove(table).map(Waiting::release).transpose().map_err(no_room)
    }
}

pub fn no_room(error: io::Error) -> Error {
    let cause = format!("cannot keep a large transaction's keys in {}: {error}", std::env::temp_dir().display());
    Error::new(Class::Internal, Reason::TemporaryFile, cause).remedy("Set TMPDIR to a directory with room")
}
