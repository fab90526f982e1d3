//! `tailrace apply`.

use std::{env, path::PathBuf};

use super::{
    connect::ClientArgs,
    serve::logging::{self, LogFormat, LogLevel},
    spec::values::{Interval, Scn},
    subscribe::{LONGEST_OUTAGE, until_signalled},
};
use crate::{
    apply::{self, Options, TableName},
    error::{Error, Result},
    grpc::access::Hidden,
    lcr::notice_name,
    proto::{Dialect, NoticeKind},
    rules::parse_name,
};

const EXISTING_ROWS: &str = "Existing rows";
const GOING_ON: &str = "Going on after a stop";

/// Replicate a capture into a PostgreSQL database, exactly once
#[derive(clap::Args)]
#[command(after_help = "Example:\n  tailrace apply orders --to postgres://replicator@replica/shop")]
#[command(mut_arg("json", |arg| arg.help("The same as --log-format json")))]
pub struct Args {
    /// The capture
    capture: String,
    /// The destination. Its password comes from --password-file or PGPASSWORD
    #[arg(long, value_name = "URL", env = "TAILRACE_APPLY_TO", hide_env_values = true)]
    to: String,
    /// A file that holds the destination's password
    #[arg(long, value_name = "FILE")]
    password_file: Option<PathBuf>,
    /// The subscriber, which is created if need be. Each destination of a capture needs its own
    #[arg(long, value_name = "WHO", default_value = "apply")]
    subscriber: String,
    /// Exit once the queue is drained and no LCR has come for this long, such as 2s or 500ms
    #[arg(long, value_name = "DURATION")]
    idle_exit: Option<Interval>,
    /// How the log on standard error is written
    #[arg(long, env = "TAILRACE_LOG_FORMAT", value_name = "FORMAT", ignore_case = true, default_value = "text")]
    log_format: LogFormat,
    /// The least that is logged
    #[arg(long, env = "TAILRACE_LOG_LEVEL", value_name = "LEVEL", ignore_case = true, default_value = "info")]
    log_level: LogLevel,

    /// On the first run, take the destination's tables as they are, and from then on copy no table unasked
    #[arg(long, help_heading = EXISTING_ROWS)]
    no_copy: bool,
    /// The destination has this table, or every table, as of an SCN: apply only later commits. Implies --no-copy
    #[arg(long, value_name = "[SCHEMA.TABLE=]SCN", value_parser = parse_instantiation, help_heading = EXISTING_ROWS)]
    instantiation_scn: Vec<(TableName, u64)>,
    /// Replace this table's rows with a fresh copy (PostgreSQL sources)
    #[arg(long, value_name = "SCHEMA.TABLE", value_parser = parse_table, help_heading = EXISTING_ROWS)]
    recopy: Vec<TableName>,
    /// Forget the stored position, and replace the rows of every table that can be copied
    #[arg(long, conflicts_with = "recopy", help_heading = EXISTING_ROWS)]
    start_over: bool,

    /// Pass over the LCR at this position
    #[arg(long, value_name = "POSITION", help_heading = GOING_ON)]
    skip: Vec<String>,
    /// Pass over the rows and notices of this transaction
    #[arg(long, value_name = "ID", help_heading = GOING_ON)]
    skip_transaction: Vec<String>,
    /// Only warn at notices of this kind, such as changes-skipped
    #[arg(long, value_name = "KIND", value_parser = parse_notice_kind, help_heading = GOING_ON)]
    ignore_notice: Vec<NoticeKind>,
    /// Store U+FFFD for each NUL character, which PostgreSQL's text cannot hold
    #[arg(long, help_heading = GOING_ON)]
    replace_nul: bool,
    /// Store NULL for a new value that the log does not hold
    #[arg(long, help_heading = GOING_ON)]
    unavailable_as_null: bool,

    #[command(flatten)]
    client: ClientArgs,
}

pub fn run(args: Args) -> Result<()> {
    logging::start(if args.client.json { LogFormat::Json } else { args.log_format }, args.log_level);
    let password = match &args.password_file {
        Some(path) => Some(Hidden::File(path.clone()).read()?),
        None => env::var("PGPASSWORD").ok(),
    };
    let options = Options {
        connection: args.client.connection()?,
        capture: args.capture,
        subscriber: args.subscriber,
        url: args.to,
        password,
        idle_exit: args.idle_exit.map(|idle| idle.0),
        longest_outage: args.idle_exit.map(|_| LONGEST_OUTAGE),
        copy: !args.no_copy && args.instantiation_scn.is_empty(),
        instantiations: args.instantiation_scn,
        recopy: args.recopy,
        start_over: args.start_over,
        skipped_positions: args.skip,
        skipped_transactions: args.skip_transaction,
        ignored_notices: args.ignore_notice,
        substitutes: apply::Substitutes { nul: args.replace_nul, unavailable: args.unavailable_as_null },
    };
    until_signalled(async |stop| apply::run(&options, &stop).await)
}

fn parse_table(text: &str) -> Result<TableName> {
    parse_name(Dialect::Postgresql, text).map(|[schema, table]| TableName { schema, table })
}

fn parse_instantiation(text: &str) -> Result<(TableName, u64)> {
    let (table, scn) = match text.rsplit_once('=') {
        Some((table, scn)) => (parse_table(table)?, scn),
        None => (TableName::default(), text),
    };
    Ok((table, scn.parse::<Scn>().map_err(Error::invalid)?.0))
}

pub(super) fn parse_notice_kind(text: &str) -> Result<NoticeKind> {
    let name = text.trim().to_ascii_uppercase().replace('-', "_");
    let kind = NoticeKind::from_str_name(&format!("NOTICE_KIND_{}", name.trim_start_matches("NOTICE_KIND_")));
    kind.filter(|kind| *kind != NoticeKind::Unspecified).ok_or_else(|| {
        let kinds = (1..).map_while(|number| NoticeKind::try_from(number).ok()).map(notice_name);
        Error::invalid(format!("the kinds are {}", kinds.collect::<Vec<_>>().join(", ")))
    })
}
