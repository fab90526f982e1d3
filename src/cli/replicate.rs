//! The flags that `tailrace apply` and `tailrace kafka` share.

use super::{
    connect::ClientArgs,
    serve::logging::{self, LogFormat, LogLevel},
    spec::values::{Interval, Scn},
    subscribe::LONGEST_OUTAGE,
};
use crate::{
    error::{Error, Result},
    lcr::notice_name,
    proto::NoticeKind,
    replicate::{CopyProgress, NamedTable, Options, Reporter},
};

pub const EXISTING_ROWS: &str = "Existing rows";
pub const GOING_ON: &str = "Going on after a stop";

#[derive(clap::Args)]
pub struct ReplicateArgs {
    /// The capture
    capture: String,
    /// Exit once the queue is drained and no LCR has come for this long, such as 2s or 500ms
    #[arg(long, value_name = "DURATION")]
    idle_exit: Option<Interval>,
    /// How the log on standard error is written
    #[arg(long, env = "TAILRACE_LOG_FORMAT", value_name = "FORMAT", ignore_case = true, default_value = "text")]
    log_format: LogFormat,
    /// The least that is logged
    #[arg(long, env = "TAILRACE_LOG_LEVEL", value_name = "LEVEL", ignore_case = true, default_value = "info")]
    log_level: LogLevel,

    /// On the first run, copy no rows, and from then on copy no table unasked
    #[arg(long, help_heading = EXISTING_ROWS)]
    no_copy: bool,
    /// The destination has this table, or every table, as of an SCN: write only later commits. Implies --no-copy
    #[arg(long, value_name = "[SCHEMA.TABLE=]SCN", value_parser = parse_instantiation, help_heading = EXISTING_ROWS)]
    instantiation_scn: Vec<(Option<NamedTable>, u64)>,
    /// Truncate this table in the destination and copy it again, if the source can be copied
    #[arg(long, value_name = "SCHEMA.TABLE", value_parser = NamedTable::parse, help_heading = EXISTING_ROWS)]
    recopy: Vec<NamedTable>,
    /// Forget the stored position, and do as --recopy for every table that can be copied
    #[arg(long, conflicts_with = "recopy", help_heading = EXISTING_ROWS)]
    start_over: bool,

    /// Skip the LCR at this position
    #[arg(long, value_name = "POSITION", help_heading = GOING_ON)]
    skip: Vec<String>,
    /// Skip the rows and notices of this transaction
    #[arg(long, value_name = "ID", help_heading = GOING_ON)]
    skip_transaction: Vec<String>,
    /// Only warn at notices of this kind, such as changes-skipped or table-truncated
    #[arg(long, value_name = "KIND", value_parser = parse_notice_kind, help_heading = GOING_ON)]
    ignore_notice: Vec<NoticeKind>,

    #[command(flatten)]
    client: ClientArgs,
}

impl ReplicateArgs {
    /// Starts the log, and gives the engine's options.
    pub fn start(self, subscriber: String) -> Result<Options> {
        let log_format = if self.client.json { LogFormat::Json } else { self.log_format };
        logging::start(log_format, self.log_level);
        Ok(Options {
            connection: self.client.connection()?,
            capture: self.capture,
            subscriber,
            idle_exit: self.idle_exit.map(|idle| idle.0),
            longest_outage: self.idle_exit.map(|_| LONGEST_OUTAGE),
            copy: !self.no_copy && self.instantiation_scn.is_empty(),
            jobs: 1,
            copy_progress: CopyProgress::new(matches!(log_format, LogFormat::Text)),
            instantiations: self.instantiation_scn,
            recopy: self.recopy,
            start_over: self.start_over,
            skipped_positions: self.skip,
            skipped_transactions: self.skip_transaction,
            ignored_notices: self.ignore_notice,
            reporter: Reporter::default(),
        })
    }
}

fn parse_instantiation(text: &str) -> Result<(Option<NamedTable>, u64)> {
    let (table, scn) = text.rsplit_once('=').map_or((None, text), |(table, scn)| (Some(table), scn));
    Ok((table.map(NamedTable::parse).transpose()?, scn.parse::<Scn>().map_err(Error::invalid)?.0))
}

fn parse_notice_kind(text: &str) -> Result<NoticeKind> {
    let name = text.trim().to_ascii_uppercase().replace('-', "_");
    let kind = NoticeKind::from_str_name(&format!("NOTICE_KIND_{}", name.trim_start_matches("NOTICE_KIND_")));
    kind.filter(|kind| *kind != NoticeKind::Unspecified).ok_or_else(|| {
        let kinds = (1..).map_while(|number| NoticeKind::try_from(number).ok()).map(notice_name);
        Error::invalid(format!("the kinds are {}", kinds.collect::<Vec<_>>().join(", ")))
    })
}
