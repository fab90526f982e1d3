//! Measures a server's memory and CPU under loads that could exhaust them: `cargo bench --bench load`.

mod cases;
#[allow(dead_code, reason = "shared with the other benchmark")]
#[path = "../peer/page_cache.rs"]
mod page_cache;
#[allow(dead_code, reason = "shared with the other benchmark")]
#[path = "../peer/process.rs"]
mod process;
mod server;
mod subscriber;
#[path = "../peer/undecoded.rs"]
mod undecoded;

use std::{fs, path::PathBuf, process::ExitCode};

use clap::{Parser, ValueEnum};

use crate::cases::Bench;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// Run a server with a 128 MiB budget on simulated redo, count its rows, and print its time and peak memory
#[derive(Parser)]
#[command(name = "load")]
struct Args {
    /// The Tailrace binary
    #[arg(long, value_name = "PATH", default_value = env!("CARGO_BIN_EXE_tailrace"))]
    tailrace: PathBuf,
    /// Run only these
    #[arg(long, value_enum, value_delimiter = ',', value_name = "CASE")]
    only: Vec<Case>,
    /// The usual input. The other inputs, except the LOBs, are in proportion
    #[arg(long, default_value_t = 1_000_000, value_parser = clap::value_parser!(u64).range(10_000..=1 << 32))]
    rows: u64,
    /// Runs of the usual input, of which the median counts
    #[arg(long, default_value_t = 9, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
    /// Where to put the redo, the spill and the queue
    #[arg(long, value_name = "DIR", default_value = env!("CARGO_TARGET_TMPDIR"))]
    scratch: PathBuf,
    /// Passed by cargo
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Case {
    /// 10,000 table rules against one
    Rules,
    /// A subscriber that reads nothing until all is captured
    Stalled,
    /// 200 subscribers of which 40 are stalled, against the 160 alone
    Subscribers,
    /// 99 captures at once, each with a subscriber
    Captures,
    /// 20,000 open transactions
    OpenTransactions,
    /// Two LOBs of 1 GiB
    Lob,
    /// Ten times the usual rows in one transaction, with a rollback to a savepoint far back
    LargeTransaction,
    /// Ten times the usual input
    Tenfold,
}

fn main() -> ExitCode {
    // `cargo test --all-targets` runs benchmarks too, with no arguments.
    if std::env::args_os().len() == 1 {
        return ExitCode::SUCCESS;
    }
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    match runtime.map_err(Into::into).and_then(|runtime| runtime.block_on(run(Args::parse()))) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

async fn run(args: Args) -> Result<()> {
    let binary = fs::canonicalize(&args.tailrace)
        .map_err(|error| format!("cannot find {}: {error}", args.tailrace.display()))?;
    fs::create_dir_all(&args.scratch)?;
    let scratch = tempfile::tempdir_in(fs::canonicalize(&args.scratch)?)?;
    let mut bench = Bench::new(server::Tailrace { binary, scratch }, args.rows, args.runs);

    println!("A budget of {} on {} cores. CPU and memory are the server's.\n", server::BUDGET, process::cores()?.len());
    println!("| Case | Rows | Wall s | CPU s | Peak RSS MiB | Seen | Missed |");
    println!("|---|---|---|---|---|---|---|");
    for case in Case::value_variants().iter().filter(|case| args.only.is_empty() || args.only.contains(case)) {
        match case {
            Case::Rules => bench.rules().await?,
            Case::Stalled => bench.stalled().await?,
            Case::Subscribers => bench.subscribers().await?,
            Case::Captures => bench.captures().await?,
            Case::OpenTransactions => bench.open_transactions().await?,
            Case::Lob => bench.lob().await?,
            Case::LargeTransaction => bench.large_transaction().await?,
            Case::Tenfold => bench.tenfold().await?,
        }
    }
    if bench.has_missed { Err("a target was missed".into()) } else { Ok(()) }
}
