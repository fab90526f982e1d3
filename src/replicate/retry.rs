//! What follows a failed session: waiting out an outage, narrowing a failed batch down to one change, or stopping.

use std::time::{Duration, Instant};

use super::{Options, destination::Care};
use crate::{
    client::Backoff,
    error::{Class, Error, Reason, Result},
};

/// An outage can use up a Kafka transaction's time, but not this often in a row.
const MOST_TIMEOUTS: u32 = 3;
/// A failed batch is tried again in about this many parts.
const PARTS: usize = 32;
/// Narrowing down takes several sessions. So after a transaction that could be written only row by row, its successors
/// are written that way for a time.
const CAUTION: Duration = Duration::from_secs(5);

/// What one session leaves for the next.
#[derive(Default)]
pub struct Retry {
    /// Both sides have answered at least once, so a failure to connect is an outage and not a mistake.
    pub reached: bool,
    /// The options that change the stored state have been carried out.
    pub initialized: bool,
    /// What the destination has been given and has not committed.
    pub batch: Option<Batch>,
    replay: Option<Replay>,
    cautious_until: Option<Instant>,
    /// When the present outage began.
    outage: Option<Instant>,
    backoff: Backoff,
    /// Transactions that timed out since the last commit.
    timeouts: u32,
}

/// Whole source transactions, and perhaps a part of one more.
pub struct Batch {
    pub began: Instant,
    pub lcr_count: usize,
    pub care: Care,
    /// Where it ends, unless that is inside a transaction.
    pub end: Option<String>,
    /// Where the transaction before its last one ends, if it has more than one.
    pub last_boundary: Option<String>,
}

/// How the LCRs of a failed batch are written again.
enum Replay {
    /// In batches of about `lcr_count` up to `last_boundary`, and then the last transaction by itself.
    InParts { last_boundary: String, lcr_count: usize },
    /// The next transaction has failed by itself.
    Alone(Care),
}

impl Retry {
    /// Returns when it is time for another session, or fails with `error` if that would be in vain.
    pub async fn after(&mut self, error: Error, options: &Options, most_care: Care) -> Result<()> {
        let batch = self.batch.take();
        if error.class() == Class::Unavailable {
            return self.wait_out(error, options).await;
        }
        // Trying again commits all that precedes the fault, and says exactly what it is.
        self.replay = match batch {
            // Another session would in turn fence our successor.
            _ if error.reason() == Reason::Fenced => return Err(error),
            Some(Batch { last_boundary: Some(last_boundary), lcr_count, .. }) => {
                Some(Replay::InParts { last_boundary, lcr_count: lcr_count / PARTS })
            }
            // Rows that move past each other can be written only together.
            Some(Batch { care: Care::RowByRow, .. }) if !matches!(self.replay, Some(Replay::Alone(_))) => {
                Some(Replay::Alone(Care::Normal))
            }
            Some(batch) if batch.care < most_care => Some(Replay::Alone(batch.care.more())),
            Some(_) | None => return Err(error),
        };
        tracing::debug!("trying a failed batch again: {error}");
        Ok(())
    }

    async fn wait_out(&mut self, error: Error, options: &Options) -> Result<()> {
        if self.outage.is_none() {
            self.backoff = Backoff::default();
        }
        self.timeouts += u32::from(error.reason() == Reason::KafkaTransactionTimedOut);
        let outage = self.outage.get_or_insert_with(Instant::now).elapsed();
        let is_too_long = options.longest_outage.is_some_and(|longest| outage > longest);
        if !self.reached || is_too_long || self.timeouts >= MOST_TIMEOUTS {
            return Err(error);
        }
        tracing::warn!("trying again: {error}");
        options.reporter.retrying(&error);
        self.backoff.wait().await;
        Ok(())
    }

    pub fn care(&self) -> Care {
        match self.replay {
            Some(Replay::Alone(care)) => care,
            _ if self.cautious_until.is_some_and(|end| Instant::now() < end) => Care::RowByRow,
            _ => Care::Normal,
        }
    }

    /// Whether a batch has to end here to narrow down a failure.
    pub fn cuts(&self, batch: &Batch) -> bool {
        match &self.replay {
            None => false,
            Some(Replay::InParts { last_boundary, lcr_count }) => {
                batch.lcr_count >= *lcr_count || batch.end.as_ref() >= Some(last_boundary)
            }
            Some(Replay::Alone(_)) => true,
        }
    }

    pub fn end_outage(&mut self) {
        self.outage = None;
    }

    pub fn committed(&mut self, position: &str) {
        if let Some(Replay::Alone(care)) = self.replay {
            self.cautious_until = (care > Care::Normal).then(|| Instant::now() + CAUTION);
        }
        self.replay.take_if(|replay| match replay {
            Replay::InParts { last_boundary, .. } => position > last_boundary.as_str(),
            Replay::Alone(_) => true,
        });
        self.batch = None;
        self.outage = None;
        self.timeouts = 0;
    }
}
