//! `tailrace simulate`.

use std::{path::PathBuf, time::Duration};

use bytesize::ByteSize;
use indicatif::{ProgressBar, ProgressStyle};
use tokio::signal::unix::{SignalKind, signal};

use super::print::counted;
use crate::{
    error::{Error, IoContext, Result},
    simulator::{DEFAULT_ROWS, Live, Options},
};

/// Write simulated Oracle redo, with its dictionary and the rows that it holds
#[derive(clap::Args)]
#[command(after_help = "Example:\n  tailrace simulate --out case --rows 100000 --workload mixed --seed 7")]
pub struct Args {
    /// A new or empty directory
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// Write online logs at this many rows a second and archive them, until interrupted or --rows is reached
    #[arg(long, value_name = "ROWS_PER_S", value_parser = clap::value_parser!(u32).range(1..))]
    rate: Option<u32>,
    #[command(flatten)]
    options: Options,
}

pub fn run(args: Args) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().doing(|| "start a runtime")?;
    runtime.block_on(simulate(args))
}

async fn simulate(Args { out, rate, options }: Args) -> Result<()> {
    let mut interrupt = signal(SignalKind::interrupt()).doing(|| "watch for signals")?;
    let mut terminate = signal(SignalKind::terminate()).doing(|| "watch for signals")?;
    let (live, total) = match rate {
        Some(rate) => (Live::start(&out, &options, rate)?, options.rows),
        None => (Live::start_unpaced(&out, &options)?, options.rows.or(Some(DEFAULT_ROWS))),
    };
    let progress = progress_bar(total);
    let mut interrupted = false;
    while !interrupted && !live.is_finished() {
        progress.set_position(live.rows());
        interrupted = tokio::select! {
            _ = interrupt.recv() => true,
            _ = terminate.recv() => true,
            () = tokio::time::sleep(Duration::from_millis(10)) => false,
        };
    }
    let summary = live.stop();
    progress.finish_and_clear();
    let summary = summary?;
    eprintln!(
        "Wrote {} and {} in {} to {} ({} in {})",
        counted(summary.rows, "row change"),
        counted(summary.ddl, "DDL statement"),
        counted(summary.transactions, "transaction"),
        out.display(),
        ByteSize::b(summary.bytes).display().si(),
        counted(summary.logs, "log file"),
    );
    // Interrupting is how an endless run ends, but it cuts any other short.
    if interrupted && total.is_some() { Err(Error::stopped()) } else { Ok(()) }
}

/// Draws only on a terminal.
fn progress_bar(total: Option<u64>) -> ProgressBar {
    let (bar, template) = match total {
        Some(total) => (ProgressBar::new(total), "{wide_bar} {human_pos}/{human_len} rows, {eta} left"),
        None => (ProgressBar::no_length(), "{human_pos} rows in {elapsed}; Ctrl-C ends the run"),
    };
    bar.with_style(ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar()))
}
