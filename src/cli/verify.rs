//! `tailrace verify` and `tailrace cutover`.

use std::{env, path::PathBuf, time::Duration};

use super::{
    connect::{ClientArgs, block_on},
    print::{self, counted, printable},
    serve::logging::{self, LogFormat, LogLevel},
    spec::values::Interval,
};
use crate::{
    error::{Class, Error, Reason, Result},
    grpc::access::Hidden,
    replicate::postgres::verify::{
        self, Checks, Cutover, Differences, Options, Outcome, RowDifference, SchemaDifference, Verification,
    },
};

/// Compare a PostgreSQL destination with its source, while both are being written
#[derive(clap::Args)]
#[command(after_help = "Example:\n  tailrace verify orders --to postgres://replicator@replica/shop")]
#[command(mut_arg("json", |arg| arg.help("Print the result as JSON")))]
pub struct VerifyArgs {
    #[command(flatten)]
    sides: Sides,
    /// Make the rows that differ equal to the source's
    #[arg(long)]
    repair: bool,
    /// Do not compare the schemas
    #[arg(long)]
    rows_only: bool,
    /// How many of each table's differing rows to name
    #[arg(long, value_name = "COUNT", default_value = "20")]
    max_rows: u32,
    /// How long to wait for apply to catch up, and for the source to give a snapshot
    #[arg(long, value_name = "DURATION", default_value = "5m")]
    timeout: Interval,
}

/// Wait until a PostgreSQL destination has all that its source has committed, and set its sequences
#[derive(clap::Args)]
#[command(after_help = "Example:\n  tailrace cutover orders --to postgres://replicator@replica/shop --timeout 30s")]
#[command(mut_arg("json", |arg| arg.help("Print the result as JSON")))]
pub struct CutoverArgs {
    #[command(flatten)]
    sides: Sides,
    /// Fail if it has not finished after this long
    #[arg(long, value_name = "DURATION", default_value = "60s")]
    timeout: Interval,
}

#[derive(clap::Args)]
struct Sides {
    /// The capture
    capture: String,
    /// The destination, as given to `tailrace apply`. Its password comes from --password-file or PGPASSWORD
    #[arg(long, value_name = "URL", env = "TAILRACE_APPLY_TO", hide_env_values = true)]
    to: String,
    /// A file that holds the destination's password
    #[arg(long, value_name = "FILE")]
    password_file: Option<PathBuf>,
    /// The subscriber, as given to `tailrace apply`
    #[arg(long, value_name = "WHO", default_value = "apply")]
    subscriber: String,
    /// The least that is logged
    #[arg(long, env = "TAILRACE_LOG_LEVEL", value_name = "LEVEL", ignore_case = true, default_value = "info")]
    log_level: LogLevel,
    #[command(flatten)]
    client: ClientArgs,
}

impl Sides {
    /// Starts the log, and gives the options.
    fn start(self, timeout: Duration) -> Result<Options> {
        logging::start(LogFormat::Text, self.log_level);
        let password = match self.password_file {
            Some(path) => Some(Hidden::File(path).read()?),
            None => env::var("PGPASSWORD").ok(),
        };
        let connection = self.client.connection()?;
        Ok(Options { connection, capture: self.capture, subscriber: self.subscriber, url: self.to, password, timeout })
    }
}

pub fn verify(args: VerifyArgs) -> Result<()> {
    let is_json = args.sides.client.json;
    let options = args.sides.start(args.timeout.0)?;
    let checks = Checks { repairs: args.repair, compares_schema: !args.rows_only, most_rows_named: args.max_rows };
    let verification = block_on(verify::verify(&options, &checks))?;
    let printed = show(is_json, &verification, verification_lines(&verification));
    // A reader that has gone away must not turn a difference into a success.
    verdict(&verification).and(printed)
}

pub fn cutover(args: CutoverArgs) -> Result<()> {
    let is_json = args.sides.client.json;
    let options = args.sides.start(args.timeout.0)?;
    let cutover = block_on(verify::cut_over(&options))?;
    show(is_json, &cutover, cutover_lines(&cutover))
}

fn show(is_json: bool, result: &impl serde::Serialize, lines: Vec<String>) -> Result<()> {
    if is_json {
        let json = serde_json::to_string_pretty(result);
        return print::line(json.map_err(|error| Error::internal(format!("cannot write JSON: {error}")))?);
    }
    lines.iter().try_for_each(|line| print::line(printable(line)))
}

fn verification_lines(verification: &Verification) -> Vec<String> {
    let mut lines = Vec::new();
    let mut equal_tables = 0;
    let mut equal_rows = 0;
    let mut repaired_tables = 0;
    for result in &verification.tables {
        let table = &result.table;
        match &result.outcome {
            Outcome::Equal { rows } => {
                equal_tables += 1;
                equal_rows += rows;
            }
            Outcome::Different(differences) => lines.extend(difference_lines(&format!("{table} differs"), differences)),
            Outcome::Repaired(differences) => {
                repaired_tables += 1;
                lines.extend(difference_lines(&format!("{table} is repaired"), differences));
            }
            Outcome::Behind { cause } | Outcome::NotCompared { cause } => {
                lines.push(format!("{table} is not verified: {cause}"));
            }
        }
    }
    lines.extend(verification.schema.iter().map(schema_line));
    let tables = counted(verification.tables.len(), "table");
    lines.push(format!("Equal: {equal_tables} of {tables}, with {}.", counted(equal_rows, "row")));
    if repaired_tables > 0 {
        lines.push(format!("Repaired: {}.", counted(repaired_tables, "table")));
    }
    lines
}

fn difference_lines(subject: &str, differences: &Differences) -> Vec<String> {
    let Differences { rows, changed, missing, extra, named } = differences;
    let line = |RowDifference { kind, key, columns }: &RowDifference| match columns.is_empty() {
        true => format!("  {kind} ({key})"),
        false => format!("  {kind} ({key}): {}", columns.join(", ")),
    };
    let rows = counted(*rows, "row");
    let mut lines = vec![format!("{subject}: {changed} changed, {missing} missing and {extra} extra, of {rows}")];
    lines.extend(named.iter().map(line));
    let unnamed = (changed + missing + extra).saturating_sub(named.len() as u64);
    if unnamed > 0 {
        lines.push(format!("  and {unnamed} more"));
    }
    lines
}

fn schema_line(difference: &SchemaDifference) -> String {
    format!("{}: {}", if difference.is_note { "note" } else { "schema" }, difference.message)
}

fn verdict(verification: &Verification) -> Result<()> {
    let count = |is_such: fn(&Outcome) -> bool| verification.tables.iter().filter(|it| is_such(&it.outcome)).count();
    let faults = [
        (count(|it| matches!(it, Outcome::Different(_))), "table", "with other rows", "give --repair"),
        (count(|it| matches!(it, Outcome::Behind { .. })), "table", "that apply is behind with", "start apply"),
        (count(|it| matches!(it, Outcome::NotCompared { .. })), "table", "not verified", "fix what is listed"),
        (verification.schema.iter().filter(|it| !it.is_note).count(), "difference", "in the schema", "fix the schema"),
    ];
    let mut causes = Vec::new();
    let mut remedies = Vec::new();
    for (count, noun, what, remedy) in faults.into_iter().filter(|(count, ..)| *count > 0) {
        causes.push(format!("{} {what}", counted(count, noun)));
        remedies.push(remedy);
    }
    if causes.is_empty() {
        return Ok(());
    }
    Err(Error::new(Class::FailedPrecondition, Reason::DestinationDiffers, format!("found {}", causes.join(", ")))
        .remedy(format!("To go on, {}", remedies.join("; "))))
}

fn cutover_lines(cutover: &Cutover) -> Vec<String> {
    let mut lines = vec![format!("Applied all that the source had committed, up to SCN {}.", cutover.scn)];
    if cutover.scn_is_from_logs {
        lines.push(
            "warning: the source cannot be asked. That SCN is the end of the logs that the capture has".to_owned(),
        );
        lines.push("warning: for the same reason, set the sequences yourself".to_owned());
    }
    let sequences = &cutover.sequences;
    lines.push(format!("Set {}.", counted(sequences.set, "sequence")));
    lines.extend(sequences.ahead.iter().map(|name| format!("note: sequence {name} is past the source's, and stays")));
    lines.extend(sequences.missing.iter().map(|name| format!("warning: there is no sequence {name} to set")));
    lines.extend(cutover.schema.iter().map(schema_line));
    if cutover.schema.is_empty() && !cutover.scn_is_from_logs {
        lines.push("The schemas are equal.".to_owned());
    }

    let mut writes = Vec::new();
    if cutover.has_later_commits {
        writes.push("it has committed changes since that SCN".to_owned());
    }
    if cutover.open_writers > 0 {
        writes.push(format!("it has {} with changes open", counted(cutover.open_writers, "transaction")));
    }
    lines.push(match writes.is_empty() {
        true => "The source is quiet: nothing was committed to its captured tables during the cutover.".to_owned(),
        false => format!(
            "warning: the source is still being written: {}. Stop its writers, and run cutover again",
            writes.join(", and ")
        ),
    });
    lines
}
