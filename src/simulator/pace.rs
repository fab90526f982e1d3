//! Holds a run to its rate, reports its progress and lets it be stopped.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    thread,
    time::{Duration, Instant},
};

use super::database::Database;
use crate::error::Result;

/// How often an idle instance writes. Oracle takes three seconds, which would only slow down demos and tests.
const HEARTBEAT: Duration = Duration::from_millis(250);
const LONGEST_SLEEP: Duration = Duration::from_millis(50);

/// Shared between a run and whoever watches it.
#[derive(Default)]
pub struct Control {
    /// Row changes committed so far.
    pub rows: AtomicU64,
    pub stop: AtomicBool,
}

pub struct Pace {
    control: Arc<Control>,
    rows_per_second: Option<u32>,
    start: Instant,
    rows: u64,
    flushed_transactions: u64,
    last_heartbeat: Instant,
}

impl Pace {
    pub fn new(control: Arc<Control>, rows_per_second: Option<u32>) -> Self {
        let start = Instant::now();
        Self { control, rows_per_second, start, rows: 0, flushed_transactions: 0, last_heartbeat: start }
    }

    pub fn is_stopped(&self) -> bool {
        self.control.stop.load(Relaxed)
    }

    /// Waits until it is time for what follows `rows` more row changes.
    pub fn after(&mut self, database: &mut Database, rows: u64) -> Result<()> {
        self.control.rows.store(database.summary.rows, Relaxed);
        let Some(rate) = self.rows_per_second else { return Ok(()) };
        self.rows += rows;
        let due = self.start + Duration::from_secs_f64(self.rows as f64 / f64::from(rate));
        loop {
            // As in Oracle, a commit is written at once, and other redo can wait.
            let heartbeat = self.last_heartbeat.elapsed() >= HEARTBEAT;
            if heartbeat || self.flushed_transactions != database.summary.transactions {
                database.flush_all(heartbeat)?;
                self.flushed_transactions = database.summary.transactions;
                self.last_heartbeat = if heartbeat { Instant::now() } else { self.last_heartbeat };
            }
            let wait = due.saturating_duration_since(Instant::now());
            if wait.is_zero() || self.is_stopped() {
                return Ok(());
            }
            thread::sleep(wait.min(LONGEST_SLEEP));
        }
    }
}
