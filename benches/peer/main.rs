//! Measures Tailrace beside OpenLogReplicator on simulated redo: `cargo bench --bench peer -- --peer PATH`.

mod page_cache;
mod peer;
mod process;
mod program;
mod stages;
mod stream;
mod undecoded;

use std::{
    collections::{BTreeMap, btree_map::Entry},
    fs,
    path::{Path, PathBuf},
    process::{Command, ExitCode},
};

use clap::{Parser, ValueEnum};

use crate::{
    peer::Peer,
    process::{Sample, measure},
    program::Tailrace,
    stream::Subscriber,
};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// The owner of the simulator's tables.
const OWNER: &str = "APP";
/// A table that every simulated dictionary could hold and no workload changes.
const IDLE_TABLE: &str = "NOTHING";

/// One of the ten modules of the `erp` workload.
const ERP_TABLES: &[&str] = &["ORDERS_01", "INVOICES_01", "SHIPMENTS_01", "LEDGER_01", "CONTRACTS_01"];

/// Run Tailrace and OpenLogReplicator in turn on the same simulated redo, and print medians and ratios
#[derive(Parser)]
#[command(name = "peer")]
struct Args {
    /// The OpenLogReplicator binary. Without it, only Tailrace is measured
    #[arg(long, value_name = "PATH", env = "TAILRACE_PEER")]
    peer: Option<PathBuf>,
    /// The Tailrace binary
    #[arg(long, value_name = "PATH", default_value = env!("CARGO_BIN_EXE_tailrace"))]
    tailrace: PathBuf,
    /// Measure only these
    #[arg(long, value_enum, value_delimiter = ',', value_name = "MEASURE")]
    only: Vec<Measure>,
    /// Order rows. The other workloads get as many as make about as much redo
    #[arg(long, default_value_t = 1_000_000, value_parser = clap::value_parser!(u64).range(100..))]
    rows: u64,
    /// Timed runs of each program
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
    /// Rows a second while the delay is measured
    #[arg(long, default_value_t = 10_000, value_parser = clap::value_parser!(u64).range(1..))]
    rate: u64,
    /// Where to put the redo, the output files and the queue. It should be on a real disk
    #[arg(long, value_name = "DIR", default_value = env!("CARGO_TARGET_TMPDIR"))]
    scratch: PathBuf,
    /// Passed by cargo
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Measure {
    /// Protobuf to /dev/null, against the peer discarding
    Proto,
    /// JSON to a file, against the peer's JSON file
    Json,
    /// Through the synced queue and gRPC to the crate's client, which decodes each LCR, against the peer's unsynced file
    Grpc,
    /// The same, where the subscriber owns each LCR instead of borrowing it
    GrpcOwned,
    /// The same, to a subscriber that only counts
    GrpcUndecoded,
    /// A filter that matches nothing, against the peer's
    NoMatch,
    /// The same, against `cat`
    Cat,
    /// As proto, with the redo on disk only, against `cat` from disk
    Cold,
    /// Two cores against one
    Cores,
    /// The shares of the reader, the preparer and the builder
    Stages,
    /// As proto, on rows of 300 columns
    Wide,
    /// As proto, on transactions of one row
    OneRow,
    /// As proto, on LOBs
    Lobs,
    /// As proto, with five indexes
    Indexes,
    /// As proto, with DDL every thousand transactions
    Ddl,
    /// As proto, on a tenth of fifty tables with five indexes, key-only logging, and wide, chained and migrated rows
    Erp,
    /// From a commit in the online log to the subscriber, and the cost of an idle capture
    Delay,
}

impl Measure {
    /// The simulator's flags, and how many order rows make as much redo as one of its rows.
    fn workload(self) -> (&'static [&'static str], u64) {
        match self {
            Self::Wide => (&["--workload", "wide"], 10),
            Self::OneRow => (&["--rows-per-transaction", "1"], 2),
            Self::Lobs => (&["--workload", "lobs"], 40),
            Self::Indexes => (&["--workload", "indexes"], 4),
            Self::Ddl => (&["--workload", "ddl"], 1),
            Self::Erp => (&["--workload", "erp"], 8),
            _ => (&[], 1),
        }
    }
}

/// Simulated redo that every program under test has been seen to read completely.
#[derive(Clone)]
struct Workload {
    dir: PathBuf,
    /// Those that are captured; empty for all.
    tables: &'static [&'static str],
    /// Of those tables.
    rows: u64,
    /// In sequence.
    logs: Vec<PathBuf>,
    bytes: u64,
}

type Run<'a> = Box<dyn Fn() -> Result<Sample> + 'a>;

struct Bench {
    tailrace: Tailrace,
    peer: Option<Peer>,
    runs: u32,
}

fn main() -> ExitCode {
    match run(&Args::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run(args: &Args) -> Result<()> {
    // `cargo test --all-targets` runs benchmarks too, with no arguments.
    if std::env::args_os().len() == 1 {
        return Ok(());
    }
    let find = |path: &Path| fs::canonicalize(path).map_err(|error| format!("cannot find {}: {error}", path.display()));
    fs::create_dir_all(&args.scratch)?;
    let scratch = tempfile::tempdir_in(find(&args.scratch)?)?;
    let peer = args.peer.as_deref().map(find).transpose()?;
    let bench = Bench {
        tailrace: Tailrace { binary: find(&args.tailrace)?, scratch: scratch.path().to_owned() },
        peer: peer.map(|binary| Peer { binary, scratch: scratch.path().to_owned() }),
        runs: args.runs,
    };
    let wanted = |measure: &Measure| args.only.is_empty() || args.only.contains(measure);

    println!(
        "Medians of {} runs on {} cores. Each pair is Tailrace / the other.\n",
        args.runs,
        process::cores()?.len()
    );
    println!("| Measure | Rows | Redo MB | Against | Wall s | CPU s | Peak RSS MiB | MB/s | Speed | RSS |");
    println!("|---|---|---|---|---|---|---|---|---|---|");
    let (mut workloads, mut notes) = (BTreeMap::new(), Vec::new());
    for &measure in Measure::value_variants().iter().filter(|measure| wanted(measure) && **measure != Measure::Delay) {
        let (flags, weight) = measure.workload();
        // One workload at a time keeps it in the page cache, and the disk from filling.
        workloads.retain(|kept, workload: &mut Workload| *kept == flags || fs::remove_dir_all(&workload.dir).is_err());
        let workload = match workloads.entry(flags) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(bench.prepare(measure, flags, args.rows / weight)?),
        };
        match measure {
            Measure::Stages => notes.push(stages::shares(&bench.tailrace, workload)?),
            _ => bench.compare(measure, workload)?,
        }
    }
    if wanted(&Measure::Delay) {
        notes.push(stream::delay(&bench.tailrace, args.rate, args.rows.min(10 * args.rate))?);
    }
    notes.iter().for_each(|note| println!("\n{note}"));
    Ok(())
}

impl Bench {
    fn prepare(&self, measure: Measure, flags: &[&str], rows: u64) -> Result<Workload> {
        let mut workload = self.tailrace.simulate(flags, rows)?;
        let mut ours = self.tailrace.count_rows(&workload)?;
        check_rows("Tailrace", ours.iter().sum(), rows)?;
        if measure == Measure::Erp {
            workload.tables = ERP_TABLES;
            ours = self.tailrace.count_rows(&workload)?;
            workload.rows = ours.iter().sum();
        }
        if let Some(peer) = &self.peer {
            let [mut inserts, mut updates, deletes] = peer.count_rows(&workload)?;
            match measure {
                // The peer reports the filling of a new row's LOBs as an update of its own.
                Measure::Lobs => updates = updates.min(ours[1]),
                // It leaves out the few rows of CREATE TABLE AS.
                Measure::Ddl if (inserts..=inserts + rows / 1000).contains(&ours[0]) => inserts = ours[0],
                _ => {}
            }
            if [inserts, updates, deletes] != ours {
                let found = format!("{inserts} inserts, {updates} updates and {deletes} deletes");
                return Err(format!("the peer gave {found} instead of {ours:?}").into());
            }
        }
        Ok(workload)
    }

    fn compare(&self, measure: Measure, workload: &Workload) -> Result<()> {
        let tailrace = &self.tailrace;
        let idle = &Workload { tables: &[IDLE_TABLE], rows: 0, ..workload.clone() };
        let peer = |output, workload| -> Option<Run> {
            self.peer.as_ref().map(|peer| Box::new(move || peer.run(workload, output)) as Run)
        };
        let grpc = |subscriber| Box::new(move || stream::deliver(tailrace, workload, subscriber)) as Run;
        let proto: Run = Box::new(|| tailrace.mine_proto(workload));
        let no_match: Run = Box::new(|| tailrace.mine_nothing(idle));
        let cat: Run = Box::new(|| cat(workload));
        let (ours, against, theirs): (Run, _, _) = match measure {
            Measure::Json => {
                (Box::new(|| tailrace.mine_json(workload)), "peer, file", peer(peer::Output::File, workload))
            }
            Measure::Grpc | Measure::GrpcOwned => (
                grpc(Subscriber::Decoding { owns: measure == Measure::GrpcOwned }),
                "peer, file",
                peer(peer::Output::File, workload),
            ),
            Measure::GrpcUndecoded => (grpc(Subscriber::Counting), "peer, file", peer(peer::Output::File, workload)),
            Measure::NoMatch => (no_match, "peer, no match", peer(peer::Output::Discard, idle)),
            Measure::Cat => (no_match, "cat", Some(cat)),
            Measure::Cold => (proto, "cat, from disk", Some(cat)),
            Measure::Cores => {
                let one: Run = Box::new(|| tailrace.mine_on_cores(workload, 1));
                (Box::new(|| tailrace.mine_on_cores(workload, 2)), "one core", Some(one))
            }
            _ => (proto, "peer, discarding", peer(peer::Output::Discard, workload)),
        };
        let (mut our_samples, mut their_samples) = (Vec::new(), Vec::new());
        let set_cache = || match measure {
            Measure::Json | Measure::Grpc | Measure::GrpcOwned | Measure::GrpcUndecoded => {
                page_cache::warm(&workload.dir.join("redo"), &tailrace.scratch)
            }
            Measure::Cold => page_cache::evict(&workload.logs),
            _ => Ok(()),
        };
        for _ in 0..self.runs {
            set_cache()?;
            our_samples.push(ours()?);
            set_cache()?;
            their_samples.extend(theirs.as_ref().map(|run| run()).transpose()?);
        }
        let ours = Sample::median(&our_samples).ok_or("no run was made")?;
        let theirs = Sample::median(&their_samples);

        let megabytes = workload.bytes as f64 / 1e6;
        let pair = |digits: usize, value: &dyn Fn(&Sample) -> f64| {
            let other = theirs.as_ref().map_or("-".to_owned(), |theirs| format!("{:.digits$}", value(theirs)));
            format!("{:.digits$} / {other}", value(&ours))
        };
        let ratio = |value: &dyn Fn(&Sample) -> f64| {
            let ratio = theirs.as_ref().map(value).filter(|ratio| ratio.is_finite());
            ratio.map_or("-".to_owned(), |ratio| format!("{ratio:.2}x"))
        };
        println!(
            "| {} | {} | {megabytes:.0} | {against} | {} | {} | {} | {} | {} | {} |",
            measure.to_possible_value().ok_or("a measure has no name")?.get_name(),
            workload.rows,
            pair(3, &|sample| sample.wall),
            pair(2, &|sample| sample.cpu),
            pair(0, &|sample| sample.peak_mib),
            pair(0, &|sample| megabytes / sample.wall),
            ratio(&|theirs| theirs.wall / ours.wall),
            ratio(&|theirs| ours.peak_mib / theirs.peak_mib),
        );
        Ok(())
    }
}

fn cat(workload: &Workload) -> Result<Sample> {
    measure(Command::new("cat").args(&workload.logs).stdout(std::process::Stdio::null()))
}

fn check_rows(who: &str, found: u64, expected: u64) -> Result<()> {
    if found == expected { Ok(()) } else { Err(format!("{who} gave {found} rows instead of {expected}").into()) }
}
