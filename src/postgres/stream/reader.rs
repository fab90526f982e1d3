//! Cuts the replication stream into batches.

use std::{
    thread,
    time::{Duration, Instant},
};

use super::{
    batch::StreamBatch,
    decoder::{Decoder, message_type},
    feedback::Feedback,
    watch::Watch,
};
use crate::{
    error::{Error, Result},
    pgclient::{
        connection::{Connection, server_error},
        failure::unavailable,
        message::{
            Cursor,
            backend::{COMMAND_COMPLETE, COPY_DATA, COPY_DONE, ERROR_RESPONSE},
            frame, malformed,
        },
    },
    pipeline::{Cut, Reader},
};

const BATCH_BYTES: usize = 1 << 20;
const IDLE_WAIT: Duration = Duration::from_millis(100);
/// The longest that a change waits for others to share its batch.
const GATHER: Duration = Duration::from_millis(10);
/// The server writes each message by itself. A reader that slept in `read` would have to be woken for every one, at
/// the server's expense, so after a small read it lets this much time pass.
const NAP: Duration = Duration::from_millis(1);
const SMALL_READ: usize = 64 << 10;
/// In a backlog the nap is long enough for the TCP window to fill. The server's kernel then joins the messages into
/// large packets, which saves a third of the WAL sender's CPU.
const BACKLOG_NAP: Duration = Duration::from_millis(20);
/// A batch of this size shows a backlog.
const BACKLOG_BYTES: usize = 64 << 10;
/// An XLogData message's type, two LSNs and a time come before pgoutput's message.
const PAYLOAD_AT: usize = 25;

// The types of the messages that the server sends inside CopyData.
const KEEPALIVE: u8 = b'k';
const XLOG_DATA: u8 = b'w';

pub struct StreamReader<'a> {
    connection: Connection,
    decoder: Decoder<'a>,
    feedback: &'a Feedback,
    watch: &'a Watch<'a>,
    /// Raised after what came before it has been handed on.
    failure: Option<Error>,
    nap: Duration,
}

impl<'a> StreamReader<'a> {
    pub fn new(connection: Connection, decoder: Decoder<'a>, feedback: &'a Feedback, watch: &'a Watch<'a>) -> Self {
        Self { connection, decoder, feedback, watch, failure: None, nap: NAP }
    }

    fn gather(&mut self) -> Result<()> {
        let mut count = self.connection.receive(IDLE_WAIT)?;
        let began = Instant::now();
        while count > 0 && began.elapsed() < GATHER && self.connection.inbox().len() < BATCH_BYTES {
            if count < SMALL_READ {
                thread::sleep(self.nap);
            }
            count = self.connection.receive(NAP)?;
        }
        self.nap = if self.connection.inbox().len() >= BACKLOG_BYTES { BACKLOG_NAP } else { NAP };
        Ok(())
    }

    /// Whole messages, up to the last commit if there is one, since checkpoints are taken only between transactions.
    fn take(&mut self) -> Result<Vec<u8>> {
        let inbox = self.connection.inbox();
        let mut end = 0;
        let mut boundary = 0;
        let mut is_between = false;
        while let Some((kind, content)) = frame(inbox, end)? {
            end = content.end;
            if let (COPY_DATA, Some(&XLOG_DATA)) = (kind, inbox[content.clone()].first()) {
                is_between = inbox[content].get(PAYLOAD_AT) == Some(&message_type::COMMIT);
            }
            if is_between || kind != COPY_DATA {
                boundary = end;
            }
        }
        if end == 0 {
            return Ok(Vec::new());
        }
        let rest = inbox.split_off(if boundary > 0 { boundary } else { end });
        Ok(std::mem::replace(inbox, rest))
    }

    fn decode(&mut self, log: &[u8]) -> Result<()> {
        let mut at = 0;
        let mut is_pinged = false;
        while let Some((kind, content)) = frame(log, at)? {
            at = content.end;
            let mut content = Cursor::new(log, content);
            match kind {
                COPY_DATA => match (content.u8()?, content.u64()?) {
                    (XLOG_DATA, lsn) => content.skip(16).and_then(|_| self.decoder.decode(lsn, content, log))?,
                    (KEEPALIVE, lsn) => {
                        self.decoder.reach(lsn);
                        is_pinged |= content.skip(8).and_then(|_| content.u8())? != 0;
                    }
                    _ => return Err(malformed("a replication message of an unknown kind")),
                },
                ERROR_RESPONSE => return Err(server_error(content)),
                COPY_DONE | COMMAND_COMPLETE => return Err(unavailable("the server ended the stream")),
                _ => {}
            }
        }
        self.feedback.note_received(self.decoder.reached());
        if is_pinged {
            self.feedback.answer();
        }
        Ok(())
    }
}

impl Reader for StreamReader<'_> {
    type Batch = StreamBatch;

    fn cut(&mut self) -> Result<Cut<StreamBatch>> {
        let verdict = self.watch.findings.lock().verdict.clone().filter(|(lsn, _)| *lsn <= self.decoder.reached());
        if let Some(error) = self.failure.take().or(verdict.map(|(_, error)| error)) {
            return Err(error);
        }
        let gathered = self.gather();
        let log = self.take()?;
        self.failure = self.decode(&log).and(gathered).err();
        Ok(Cut::Batch(self.decoder.end_batch(log)))
    }
}
