//! `tailrace mine`: from redo files to LCRs on standard output, with no server.

mod printer;
mod sql;
mod time;

use std::{num::NonZero, ops::Range, path::PathBuf, sync::Arc};

use indicatif::{ProgressBar, ProgressStyle};
use parking_lot::Mutex;

use self::{
    printer::{Format, Printer},
    sql::{Direction, SqlWriter},
    time::Time,
};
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
    proto::{Dialect, Rule, RuleKind},
    rules::{self, Rules},
};

/// Print the LCRs of Oracle redo logs, with no server
#[derive(clap::Args)]
#[command(after_help = "Examples:
  tailrace mine --dictionary dictionary.json /u01/archive
  tailrace mine --dictionary dictionary.json --table app.orders --format proto 1_15.arc 1_16.arc
  tailrace mine --dictionary dictionary.json --table app.orders --since 2h --format undo-sql \\
      --where \":user_name = 'BATCH' AND old.status = 'PAID'\" /u01/archive")]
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
    /// Only changes that meet this condition, written as in a rule
    #[arg(long = "where", value_name = "CONDITION", allow_hyphen_values = true)]
    condition: Option<String>,
    /// Only transactions that commit at or after this time: local unless it has an offset, or an age such as 2h
    #[arg(long, value_name = "TIME")]
    since: Option<Time>,
    /// Only transactions that commit before this time
    #[arg(long, value_name = "TIME")]
    until: Option<Time>,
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
    /// Where they spill to, and where an undo waits to be reversed [default: the temporary directory]
    #[arg(long, value_name = "DIR")]
    spill_dir: Option<PathBuf>,
}

pub fn run(args: Args) -> Result<()> {
    let period = args.period()?;
    let snapshot = Snapshot::open(&args.dictionary, args.character_set.as_deref().unwrap_or_default())?;
    let start_scn = args.start_scn.map_or(snapshot.facts.scn, |scn| scn.0);
    if start_scn < snapshot.facts.scn && !args.partial {
        let cause = format!("SCN {start_scn} is before the dictionary snapshot, at SCN {}", snapshot.facts.scn);
        return Err(Error::invalid(cause).remedy("Give --partial as well, if no table's definition changed in between"));
    }
    let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
    let table_name = |text: &String| rules::parse_name(Dialect::Oracle, text).map(|[owner, name]| (owner, name));
    let skipped_tables = args.skipped_tables.iter().map(table_name).collect::<Result<_>>()?;
    let spill_dir = args.spill_dir.clone().unwrap_or_else(std::env::temp_dir);
    let run = Run {
        capture_id: String::new(),
        parallelism: args.parallelism.map_or(cores.min(16), usize::from),
        start_scn,
        checkpoint: None,
        rules: Arc::new(RuleHistory::fixed(args.rules(&snapshot)?)),
        tolerance: Tolerance { skip_unsupported: args.skip_unsupported, skipped_tables, ..Tolerance::default() },
        budget: Arc::new(Budget::new(args.memory.0 as usize, spill_dir.clone())),
        stop: Arc::default(),
    };
    let skipped_transactions = args.skipped_transactions.iter().map(|id| id.trim().to_owned()).collect();
    let window =
        Window { start_scn, maximum_scn: args.maximum_scn.map(|scn| scn.0), skipped_transactions, ..Window::default() };

    let catalog = snapshot.dictionary.catalog();
    let mut mining = Mining::new(snapshot, args.logs.clone(), !args.no_checksums)?;
    mining.selection.period = period;
    mining.selection.announces_definitions = matches!(args.format, Format::Sql | Format::UndoSql);
    let mut bar = Bar::new(mining.log_bytes());
    let mine = |sink| {
        let mined = mining.run(&run, args.partial, (sink, window), &mut bar);
        bar.0.finish_and_clear();
        mined
    };
    let direction = match args.format {
        Format::Sql => Direction::Redo,
        Format::UndoSql => Direction::Undo,
        Format::Json | Format::Proto => {
            let (printer, sink) = Printer::start(args.format, run.parallelism)?;
            let mined = mine(sink);
            return conclude(printer.finish().and(mined), args.partial);
        }
    };
    let writer = Arc::new(Mutex::new(SqlWriter::new(Box::new(std::io::stdout()), direction, catalog, &spill_dir)?));
    let mined = conclude(mine(Box::new(Arc::clone(&writer))), args.partial);
    // An undo that lacked the latest changes would be wrong from its first statement.
    if mined.is_ok() || direction == Direction::Redo {
        let refused = writer.lock().finish()?;
        if refused > 0 {
            print::aside(format_args!("warning: changes with a comment (NO STATEMENT) in place of SQL: {refused}"));
        }
    }
    mined
}

fn conclude(mined: Result<Outcome>, partial: bool) -> Result<()> {
    match mined {
        Err(error) if error.class() == Class::Halted => Ok(()),
        // The remedies for a capture are of no use for logs that are already written.
        Err(error) if matches!(error.reason(), Reason::ColumnNotLogged | Reason::ValueNotTestable) => Err(error
            .remedy(
                "Test only columns that every change logs, such as the key, or variables such as :user_name; or leave \
             the transaction out with --since, --until or --skipped-transactions",
            )),
        mined => report(&mined?, partial),
    }
}

impl Args {
    fn rules(&self, snapshot: &Snapshot) -> Result<Rules> {
        let tables = self.tables.iter().map(|text| rules::parse_name(Dialect::Oracle, text));
        let schemas = self
            .schemas
            .iter()
            .map(|text| rules::parse_name(Dialect::Oracle, text).map(|[owner]| [owner, String::new()]));
        let mut names: Vec<[String; 2]> = tables.chain(schemas).collect::<Result<_>>()?;
        match &self.condition {
            None if names.is_empty() => return Ok(Rules::everything()),
            // As from a shell variable that is not set. It would select every change, also for an undo.
            Some(blank) if blank.trim().is_empty() => return Err(Error::invalid("--where has no condition")),
            _ if names.is_empty() => names.push(Default::default()),
            _ => {}
        }
        let catalog = snapshot.dictionary.catalog();
        let condition = self.condition.clone().unwrap_or_default();
        let mut list = Vec::new();
        for [owner, name] in names {
            let rule = |kind| Rule { condition: condition.clone(), ..rules::simple_rule(kind, &owner, &name) };
            match rules::validate(&rule(RuleKind::Dml), &*catalog, Dialect::Oracle) {
                Err(error) if error.reason() == Reason::UnknownColumn && name.is_empty() => {
                    return Err(error.remedy("Name the table that has the column with --table"));
                }
                warnings => print::warnings(&warnings?),
            }
            list.push(rule(RuleKind::Dml));
            // No DDL meets a condition on columns.
            list.extend(Rules::compile(&[rule(RuleKind::Ddl)], Dialect::Oracle).map(|_| rule(RuleKind::Ddl)));
        }
        Rules::compile(&list, Dialect::Oracle)
    }

    /// In Unix seconds.
    fn period(&self) -> Result<Option<Range<i64>>> {
        let period = self.since.map_or(i64::MIN, Time::unix_seconds)..self.until.map_or(i64::MAX, Time::unix_seconds);
        if period.is_empty() {
            return Err(Error::invalid("--since is not before --until").remedy("Give --until at least a second later"));
        }
        Ok(self.since.or(self.until).map(|_| period))
    }
}

/// Says on standard error whatever the output lacks.
fn report(outcome: &Outcome, partial: bool) -> Result<()> {
    let Outcome {
        open_transactions: open,
        left_out: LeftOut { before_start, without_begin, held_back, outside_period, untimed },
        awaited_log,
        counters,
        warnings,
    } = outcome;
    print::warnings(warnings);
    if *untimed > 0 {
        print::aside(format_args!(
            "warning: transactions that have no time, and went by that of the commit before: {untimed}"
        ));
    }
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
        (*outside_period, "transactions that commit outside --since and --until".to_owned()),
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
