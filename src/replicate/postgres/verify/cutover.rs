//! Makes a destination ready for the application.

use std::time::{Duration, Instant};

use serde::Serialize;

use super::{
    Options, SchemaDifference, Sides,
    progress::{Until, capture_cause, timed_out},
    schema,
    sequences::{self, Sequences},
};
use crate::{
    error::Result,
    lcr::Scn,
    proto::{InspectSourceRequest, SourceActivity},
};

/// The source is watched for at least this long before it is called quiet.
const SHORTEST_WATCH: Duration = Duration::from_secs(1);
const POLL_INTERVAL: Duration = Duration::from_millis(25);
/// A wait that runs out explains itself. This is for a call that hangs.
const TIME_TO_EXPLAIN: Duration = Duration::from_secs(5);

#[derive(Serialize)]
pub struct Cutover {
    /// Every commit up to here is applied.
    pub scn: Scn,
    /// The source could not be asked, so `scn` is the end of the logs that the capture has.
    pub scn_is_from_logs: bool,
    pub sequences: Sequences,
    pub schema: Vec<SchemaDifference>,
    /// The source has committed changes to captured tables since `scn`.
    pub has_later_commits: bool,
    /// Transactions of the source that have written to captured tables and have not ended.
    pub open_writers: u32,
}

pub async fn cut_over(options: &Options) -> Result<Cutover> {
    let mut step = "connecting";
    let limit = options.timeout.saturating_add(TIME_TO_EXPLAIN);
    let outcome = tokio::time::timeout(limit, run(options, &mut step)).await;
    outcome.unwrap_or_else(|_| Err(timed_out(options.timeout, &format!("there was no answer while {step}"))))
}

async fn run(options: &Options, step: &mut &'static str) -> Result<Cutover> {
    let began = Instant::now();
    let mut sides = Sides::open(options).await?;
    *step = "asking the source for its SCN";
    let start = commit_point(&mut sides, began).await?;
    let watched = Instant::now();
    *step = "waiting for apply";
    sides.wait_for_apply(start.scn, Until::Timeout).await?;

    *step = "setting the sequences";
    let request = InspectSourceRequest { schema: true, sequences: true, ..Default::default() };
    let source = sides.service.inspect(request).await?;
    let sequences = sequences::set(&mut sides.database, start.dialect(), &source.sequences).await?;
    *step = "comparing the schemas";
    let schema = schema::compare(&mut sides, &source).await?;

    *step = "watching the source for writes";
    tokio::time::sleep(SHORTEST_WATCH.saturating_sub(watched.elapsed())).await;
    let end = commit_point(&mut sides, began).await?;
    Ok(Cutover {
        scn: start.scn,
        scn_is_from_logs: start.from_logs,
        sequences,
        schema,
        has_later_commits: has_commits_between(&mut sides, start.scn, end.scn).await?,
        open_writers: end.open_writers,
    })
}

async fn commit_point(sides: &mut Sides<'_>, began: Instant) -> Result<SourceActivity> {
    loop {
        let activity = sides.service.inspect(InspectSourceRequest::default()).await?.activity;
        if activity.scn > 0 {
            return Ok(activity);
        }
        let checkpoint = sides.checkpoint().await?.ok_or_else(|| sides.never_applied())?;
        let backlog = sides.service.backlog(&checkpoint, 0, false).await?;
        let cause = capture_cause(&backlog, "to the end of its logs")?;
        if began.elapsed() > sides.options.timeout {
            return Err(timed_out(sides.options.timeout, &cause));
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

async fn has_commits_between(sides: &mut Sides<'_>, start: Scn, end: Scn) -> Result<bool> {
    loop {
        let checkpoint = sides.checkpoint().await?.ok_or_else(|| sides.never_applied())?;
        let backlog = sides.service.backlog(&checkpoint, end, false).await?;
        if backlog.captured_scn > start || backlog.scanned {
            return Ok(backlog.captured_scn > start);
        }
        capture_cause(&backlog, &format!("up to SCN {end}"))?;
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}
