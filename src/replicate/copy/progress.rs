//! How far a copy is: a bar on a terminal, lines in a log, and counts for whoever reports them.

use std::{
    cell::Cell,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::{Duration, Instant},
};

use indicatif::{HumanCount, HumanDuration, ProgressBar, ProgressStyle};
use parking_lot::Mutex;

const LOG_INTERVAL: Duration = Duration::from_secs(10);
/// Before this, the rate says little.
const LEAST_SAMPLE: Duration = Duration::from_secs(1);

/// Shared between a copy and those who watch it.
#[derive(Clone, Default)]
pub struct CopyProgress {
    /// Draw a bar, if standard error is a terminal.
    has_bar: bool,
    counts: Arc<Mutex<Option<CopyCounts>>>,
    committed_tables: Arc<AtomicU64>,
}

/// The totals are 0 if the server gives no plan.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CopyCounts {
    pub tables: u64,
    pub tables_done: u64,
    /// Each table's own count replaces its estimate, once it is higher or final.
    pub rows_estimate: u64,
    pub rows_done: u64,
    /// Until the last row, at the rate so far.
    pub remaining: Option<Duration>,
}

impl CopyProgress {
    pub fn new(has_bar: bool) -> Self {
        Self { has_bar, ..Self::default() }
    }

    /// `None` outside a copy.
    pub fn read(&self) -> Option<CopyCounts> {
        *self.counts.lock()
    }

    /// How many planned tables this process has made whole.
    pub fn committed_tables(&self) -> u64 {
        self.committed_tables.load(Ordering::Relaxed)
    }

    pub(super) fn count_committed(&self) {
        self.committed_tables.fetch_add(1, Ordering::Relaxed);
    }

    pub(super) fn start(&self, tables: u64, rows_estimate: u64) -> Meter {
        *self.counts.lock() = Some(CopyCounts { tables, rows_estimate, ..Default::default() });
        let bar = if self.has_bar && tables > 0 { ProgressBar::new(rows_estimate) } else { ProgressBar::hidden() };
        bar.set_style(
            ProgressStyle::with_template("{wide_bar} {msg}").unwrap_or_else(|_| ProgressStyle::default_bar()),
        );
        Meter { progress: self.clone(), bar, began: Instant::now(), last_logged: Cell::new(Instant::now()) }
    }
}

/// Lasts as long as one copy.
pub struct Meter {
    progress: CopyProgress,
    bar: ProgressBar,
    began: Instant,
    last_logged: Cell<Instant>,
}

impl Meter {
    pub fn tally(&self, estimate: u64) -> Tally<'_> {
        Tally { meter: self, estimate, rows: Cell::new(0) }
    }

    fn update(&self, change: impl FnOnce(&mut CopyCounts)) {
        let mut counts = self.progress.read().unwrap_or_default();
        change(&mut counts);
        counts.remaining = counts.remaining_after(self.began.elapsed());
        *self.progress.counts.lock() = Some(counts);
        if !self.bar.is_hidden() {
            self.bar.set_length(counts.rows_estimate);
            self.bar.set_position(counts.rows_done);
            self.bar.set_message(counts.to_string());
        } else if self.last_logged.get().elapsed() >= LOG_INTERVAL {
            self.last_logged.set(Instant::now());
            tracing::info!("copying: {counts}");
        }
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
        *self.progress.counts.lock() = None;
    }
}

/// The rows of one table, over all its ranges.
pub struct Tally<'a> {
    meter: &'a Meter,
    estimate: u64,
    rows: Cell<u64>,
}

impl Tally<'_> {
    pub fn add(&self, rows: u64) {
        let earlier = self.expected();
        self.rows.set(self.rows.get() + rows);
        self.meter.update(|counts| {
            counts.rows_done += rows;
            counts.rows_estimate += self.expected() - earlier;
        });
    }

    pub fn finish(&self, label: &str) {
        let rows = self.rows.get();
        self.meter.update(|counts| {
            counts.tables_done += 1;
            counts.rows_estimate -= self.expected() - rows;
        });
        let noun = if rows == 1 { "row" } else { "rows" };
        self.meter.bar.suspend(|| tracing::info!("copied {rows} {noun} of {label}"));
    }

    fn expected(&self) -> u64 {
        self.estimate.max(self.rows.get())
    }
}

impl CopyCounts {
    fn remaining_after(&self, elapsed: Duration) -> Option<Duration> {
        let rows_left = self.rows_estimate.saturating_sub(self.rows_done);
        let seconds = elapsed.as_secs_f64() * rows_left as f64 / self.rows_done as f64;
        Duration::try_from_secs_f64(seconds).ok().filter(|_| rows_left > 0 && elapsed >= LEAST_SAMPLE)
    }
}

impl std::fmt::Display for CopyCounts {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { tables, tables_done, .. } = self;
        let rows = HumanCount(self.rows_done);
        let estimate = HumanCount(self.rows_estimate);
        if *tables == 0 {
            return write!(formatter, "{tables_done} tables, {rows} rows");
        }
        write!(formatter, "{tables_done} of {tables} tables, {rows} of about {estimate} rows")?;
        self.remaining.map_or(Ok(()), |remaining| write!(formatter, ", about {} left", HumanDuration(remaining)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wrong_estimate_gives_way_to_the_count() {
        let progress = CopyProgress::default();
        let meter = progress.start(3, 1200);
        let low = meter.tally(100);
        let high = meter.tally(1000);
        low.add(150);
        high.add(150);
        assert_eq!(progress.read().unwrap().rows_estimate, 1250);
        high.finish("high");
        let counts = progress.read().unwrap();
        let counts = CopyCounts { remaining: counts.remaining_after(Duration::from_secs(90)), ..counts };
        assert_eq!(counts.to_string(), "1 of 3 tables, 300 of about 400 rows, about 30 seconds left");
        drop(meter);
        assert_eq!(progress.read(), None);
    }
}
