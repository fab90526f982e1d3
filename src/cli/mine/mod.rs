//! `tailrace mine`: from redo files to LCRs on standard output, with no server.

mod printer;

use std::{num::NonZero, path::PathBuf, sync::Arc};

use indicatif::{ProgressBar, ProgressStyle};

use self::printer::{Format, Printer};
use super::{
    print,
    spec::values::{Scn, Size},
};
use crate::{
    error::{Class, Error, Reason, Result},
    oracle::{
        dictionary::Snapshot,
        mining::{LeftOut, Mining, Outcome},
    },
    pipeline::{Budget, MAX_PARALLELISM, Output, Progress, RuleHistory, Run, Supervisor, Tolerance, Window},
    proto::{Dialect, RuleKind},
    rules::{self, Rules},
};

/// Print the LCRs of Oracle redo logs, with no server
#[derive(clap::Args)]
#[command(after_help = "Examples:
  tailrace mine --dictionary dictionary.json /u01/archive
  tailrace mine --dictionary dictionary.json --table app.orders --format proto 1_15.arc 1_16.arc")]
pub struct Args {
    /// A dictionary snapshot: Tailrace's own, or an OpenLogReplicator checkpoint
    #[arg(long, value_name = "FILE")]
    dictionary: PathBuf,
    /// Redo logs, and directories to search for them
    #[arg(required = true, value_name = "LOG_OR_DIR")]
    logs: Vec<PathBuf>,
    /// How LCRs are printed
    #[arg(long, value_enum, default_value = "json", ignore_case = true)]
    format: Format,
    /// Only this table; may be repeated [default: every user's table]
    #[arg(long = "table", value_name = "OWNER.TABLE")]
    tables: Vec<String>,
    /// Only this schema; may be repeated
    #[arg(long = "schema", value_name = "OWNER")]
    schemas: Vec<String>,
    /// Only transactions that commit at or after this SCN [default: the snapshot's]
    #[arg(long, value_name = "SCN")]
    start_scn: Option<Scn>,
    /// Stop before the first transaction that commits at or after this SCN
    #[arg(long, value_name = "SCN")]
    maximum_scn: Option<Scn>,
    /// Accept logs that do not reach back to the snapshot or to every transaction's begin, or whose threads end apart
    #[arg(long)]
    partial: bool,
    /// Go on, with a notice, past changes that cannot be captured
    #[arg(long)]
    skip_unsupported: bool,
    /// Replace these tables' changes with a notice
    #[arg(long, value_name = "OWNER.TABLE", value_delimiter = ',')]
    skipped_tables: Vec<String>,
    /// Replace these transactions with a notice
    #[arg(long, value_name = "ID", value_delimiter = ',')]
    skipped_transactions: Vec<String>,
    /// Decode text in this character set, whatever the database declares
    #[arg(long, value_name = "NAME")]
    character_set: Option<String>,
    /// The database runs with DB_BLOCK_CHECKSUM=OFF
    #[arg(long)]
    no_checksums: bool,
    /// Threads to decode with; the output does not depend on it [default: the number of cores, at most 16]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=MAX_PARALLELISM as i64))]
    parallelism: Option<u16>,
    /// The memory budget; open transactions spill to disk beyond it
    #[arg(long, value_name = "SIZE", default_value = "256MiB")]
    memory: Size,
    /// Where they spill to [default: the temporary directory]
    #[arg(long, value_name = "DIR")]
    spill_dir: Option<PathBuf>,
}

pub fn run(args: Args) -> Result<()> {
    let snapshot = Snapshot::open(&args.dictionary, args.character_set.as_deref().unwrap_or_default())?;
    let start_scn = args.start_scn.map_or(snapshot.facts.scn, |scn| scn.0);
    if start_scn < snapshot.facts.scn && !args.partial {
        let cause = format!("SCN {start_scn} is before the dictionary snapshot, at SCN {}", snapshot.facts.scn);
        return Err(Error::invalid(cause).remedy("Give --partial as well, if no table's definition changed in between"));
    }
    let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
    let table_name = |text: &String| rules::parse_name(Dialect::Oracle, text).map(|[owner, name]| (owner, name));
    let skipped_tables = args.skipped_tables.iter().map(table_name).collect::<Result<_>>()?;
    let run = Run {
        capture_id: String::new(),
        parallelism: args.parallelism.map_or(cores.min(16), usize::from),
        start_scn,
        checkpoint: None,
        rules: Arc::new(RuleHistory::fixed(args.rules(&snapshot)?)),
        tolerance: Tolerance { skip_unsupported: args.skip_unsupported, skipped_tables, ..Tolerance::default() },
        budget: Arc::new(Budget::new(
            args.memory.0 as usize,
            args.spill_dir.clone().unwrap_or_else(std::env::temp_dir),
        )),
        stop: Arc::default(),
    };
    let skipped_transactions = args.skipped_transactions.iter().map(|id| id.trim().to_owned()).collect();
    let window =
        Window { start_scn, maximum_scn: args.maximum_scn.map(|scn| scn.0), skipped_transactions, ..Window::default() };

    let mining = Mining::new(snapshot, args.logs, !args.no_checksums)?;
    let mut bar = Bar::new(mining.log_bytes());
    let (printer, sink) = Printer::start(args.format, run.parallelism)?;
    let mined = mining.run(&run, args.partial, (sink, window), &mut bar);
    let printed = printer.finish();
    bar.0.finish_and_clear();
    match printed.and(mined) {
        Err(error) if error.class() == Class::Halted => Ok(()),
        result => report(&result?, args.partial),
    }
}

impl Args {
    fn rules(&self, snapshot: &Snapshot) -> Result<Rules> {
        if self.tables.is_empty() && self.schemas.is_empty() {
            return Ok(Rules::everything());
        }
        let tables = self.tables.iter().map(|text| rules::parse_name(Dialect::Oracle, text));
        let schemas = self
            .schemas
            .iter()
            .map(|text| rules::parse_name(Dialect::Oracle, text).map(|[owner]| [owner, String::new()]));
        let (catalog, mut list) = (snapshot.dictionary.catalog(), Vec::new());
        for name in tables.chain(schemas) {
            let [owner, name] = name?;
            let rule = rules::simple_rule(RuleKind::Dml, &owner, &name);
            print::warnings(&rules::validate(&rule, &*catalog, Dialect::Oracle)?);
            list.extend([rule, rules::simple_rule(RuleKind::Ddl, &owner, &name)]);
        }
        Rules::compile(&list, Dialect::Oracle)
    }
}

/// Says on standard error whatever the output lacks.
fn report(outcome: &Outcome, partial: bool) -> Result<()> {
    let Outcome {
        open_transactions: open,
        left_out: LeftOut { before_start, without_begin, held_back },
        awaited_log,
        counters,
        warnings,
    } = outcome;
    print::warnings(warnings);
    if *held_back > 0 && !partial {
        let awaited_log = if awaited_log.is_empty() { "the next log" } else { awaited_log };
        let cause = format!(
            "{} held back, because {awaited_log} is missing",
            print::counted(*held_back, "committed transaction")
        );
        return Err(Error::new(Class::FailedPrecondition, Reason::MissingLog, cause)
            .remedy("Add the next logs of every thread, or give --partial"));
    }
    let ids =
        open.iter().take(20).map(String::as_str).chain((open.len() > 20).then_some("…")).collect::<Vec<_>>().join(", ");
    let notes = [
        (open.len() as u64, format!("transactions still open when the logs end ({ids})")),
        (*before_start, "transactions that commit before the start SCN".to_owned()),
        (*without_begin, "transactions that began before the first log".to_owned()),
        (
            *held_back,
            "transactions that commit after the logs of another thread end, or before a parallel statement does"
                .to_owned(),
        ),
        (counters.skipped_changes, "changes that were skipped".to_owned()),
        (counters.skipped_transactions, "transactions that were skipped".to_owned()),
    ];
    notes
        .iter()
        .filter(|(count, _)| *count > 0)
        .for_each(|(count, what)| print::aside(format_args!("note: not printed: {what}: {count}")));
    Ok(())
}

struct Bar(ProgressBar);

impl Bar {
    /// Shown on a terminal, unless the LCRs go there too.
    fn new(log_bytes: u64) -> Self {
        if std::io::IsTerminal::is_terminal(&std::io::stdout()) {
            return Self(ProgressBar::hidden());
        }
        let style = ProgressStyle::with_template("{wide_bar} {bytes}/{total_bytes} {bytes_per_sec} {eta}");
        Self(ProgressBar::new(log_bytes).with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar())))
    }
}

impl Supervisor for Bar {
    fn between_batches(&mut self, _: &mut dyn Progress, output: &mut Output) -> Result<()> {
        self.0.set_position(output.counters.log_bytes);
        Ok(())
    }
}
