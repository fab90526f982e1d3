//! Keeps the list of logs up to date while a capture runs, and measures its lag against the current SCN.

use std::{
    collections::VecDeque,
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use crossbeam_channel::{RecvTimeoutError, Sender};

use super::storage::{Answer, ListedLogs};
use crate::{
    error::Result,
    lcr::Scn,
    pipeline::{Checkpoint, Output, Progress, Supervisor},
    proto::ReadProgress,
    rules::Catalog,
    threads,
};

/// A log switch delays changes by up to this long.
const ASK_EVERY: Duration = Duration::from_secs(1);
const MAX_READINGS: usize = 4096;

/// A run's supervisor, with what the database says added to each report.
pub struct Watched<'a> {
    supervisor: &'a mut dyn Supervisor,
    logs: Arc<ListedLogs>,
    readings: Readings,
    /// Where the database was when the run began.
    first_scn: Scn,
    /// Dropping it ends the thread that asks.
    _alive: Sender<()>,
}

impl<'a> Watched<'a> {
    pub fn start(logs: Arc<ListedLogs>, supervisor: &'a mut dyn Supervisor) -> Result<Self> {
        let (alive, ended) = crossbeam_channel::bounded(0);
        let asked = Arc::clone(&logs);
        threads::spawn("oracle-views", move || {
            while ended.recv_timeout(ASK_EVERY) == Err(RecvTimeoutError::Timeout) && asked.fatal.get().is_none() {
                asked.ask_again();
            }
        })?;
        let first_scn = logs.latest().current_scn;
        Ok(Self { supervisor, logs, first_scn, readings: Readings::default(), _alive: alive })
    }
}

impl Supervisor for Watched<'_> {
    fn between_batches(&mut self, progress: &mut dyn Progress, output: &mut Output) -> Result<()> {
        if let Some(error) = self.logs.fatal.get() {
            return Err(error.clone());
        }
        let answer = self.logs.latest();
        self.readings.add(answer.at, answer.current_scn);
        let behind_since = self.readings.first_above(progress.scanned_scn());
        let is_in_backlog = progress.scanned_scn() < self.first_scn;
        self.supervisor.between_batches(&mut Compared { progress, answer, behind_since, is_in_backlog }, output)
    }
}

/// When the database was first seen at each SCN that the capture has not reached.
#[derive(Default)]
struct Readings(VecDeque<(Instant, Scn)>);

impl Readings {
    fn add(&mut self, at: Instant, scn: Scn) {
        if self.0.len() == MAX_READINGS {
            self.0 = self.0.iter().copied().step_by(2).collect();
        }
        if self.0.back().is_none_or(|(_, last)| *last < scn) {
            self.0.push_back((at, scn));
        }
    }

    fn first_above(&mut self, scanned_scn: Scn) -> Option<Instant> {
        while self.0.pop_front_if(|(_, scn)| *scn <= scanned_scn).is_some() {}
        self.0.front().map(|(at, _)| *at)
    }
}

struct Compared<'a> {
    progress: &'a mut dyn Progress,
    answer: Answer,
    behind_since: Option<Instant>,
    is_in_backlog: bool,
}

impl Progress for Compared<'_> {
    fn report(&self) -> ReadProgress {
        let mut report = self.progress.report();
        report.current_scn = self.answer.current_scn;
        report.warnings.extend(self.answer.trouble().map(|error| error.to_string()));
        // The SCN also moves without redo, so the end of the online logs is as far as a capture can get.
        let is_at_end = report.caught_up && report.threads.iter().any(|thread| thread.online);
        // In what was written before the first reading, the commits' own times tell more.
        let has_better_time = self.is_in_backlog && !report.caught_up && report.scanned_time.is_some();
        if !is_at_end && !has_better_time {
            report.behind_since = self.behind_since.map(|at| (SystemTime::now() - at.elapsed()).into());
        }
        report
    }

    fn scanned_scn(&self) -> Scn {
        self.progress.scanned_scn()
    }

    fn catalog(&self) -> Result<Arc<dyn Catalog>> {
        self.progress.catalog()
    }

    fn checkpoint(&mut self) -> Option<Checkpoint> {
        self.progress.checkpoint()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lag_begins_at_the_first_reading_that_was_not_reached_and_memory_is_bounded() {
        let start = Instant::now();
        let at = |second: u64| start + Duration::from_secs(second);
        let mut readings = Readings::default();
        for second in 0..100_000 {
            readings.add(at(second), 10 * second + 10);
        }
        assert!(readings.0.len() <= MAX_READINGS);
        assert_eq!(readings.first_above(9), Some(at(0)));
        assert_eq!(readings.first_above(999_985), Some(at(99_998)));
        assert_eq!(readings.first_above(1_000_000), None);
    }
}
