//! `tailrace kafka`.

use std::path::PathBuf;

use clap::value_parser;

use super::{
    apply::parse_notice_kind,
    connect::ClientArgs,
    serve::logging::{self, LogFormat, LogLevel},
    spec::values::{Interval, Scn},
    subscribe::{LONGEST_OUTAGE, until_signalled},
};
use crate::{
    error::{Error, Result},
    kafka::{self, Format, NamedTable, Options, Prefix, Properties},
    proto::NoticeKind,
};

const TOPICS: &str = "Topics";
const EXISTING_ROWS: &str = "Existing rows";
const GOING_ON: &str = "Going on after a stop";

/// Publish a capture to Kafka, a topic for each table, exactly once
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  tailrace kafka orders --brokers kafka:9092\n  \
    tailrace kafka orders --brokers kafka:9093 --format lcr --properties-file sasl.properties\n\n\
    Consumers need isolation.level=read_committed.")]
#[command(mut_arg("json", |arg| arg.help("The same as --log-format json")))]
pub struct Args {
    /// The capture
    capture: String,
    /// Kafka's bootstrap servers; repeat it, or use commas
    #[arg(long, value_name = "HOST:PORT", env = "TAILRACE_KAFKA_BROKERS", required = true)]
    brokers: Vec<String>,
    /// A file of librdkafka properties, NAME=VALUE on each line. The place for passwords
    #[arg(long, value_name = "FILE", env = "TAILRACE_KAFKA_PROPERTIES_FILE")]
    properties_file: Option<PathBuf>,
    /// A librdkafka property, which overrides the file's
    #[arg(short = 'X', long, value_name = "NAME=VALUE")]
    property: Vec<String>,
    /// The subscriber, which is created if need be. Each publisher of a capture needs its own
    #[arg(long, value_name = "WHO", default_value = "kafka")]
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

    /// How messages are written
    #[arg(long, ignore_case = true, default_value = "debezium", help_heading = TOPICS)]
    format: Format,
    /// A table's topic is PREFIX.SCHEMA.TABLE [default: the capture's name]
    #[arg(long, value_name = "PREFIX", value_parser = Prefix::parse, help_heading = TOPICS)]
    topic_prefix: Option<Prefix>,
    /// The partitions of a table's new topic
    #[arg(long, value_name = "N", default_value = "1", value_parser = value_parser!(i32).range(1..=100_000))]
    #[arg(help_heading = TOPICS)]
    partitions: i32,
    /// Also write to partitions that were added to a topic later. Keys move, so let consumers catch up first
    #[arg(long, help_heading = TOPICS)]
    use_added_partitions: bool,
    /// The replicas of a new topic [default: the broker's]
    #[arg(long, value_name = "N", value_parser = value_parser!(i32).range(1..=10_000), help_heading = TOPICS)]
    replication_factor: Option<i32>,
    /// Leave unchanged text and bytes that the log lacks out of an update, for a sink that would store the placeholder
    #[arg(long, help_heading = TOPICS)]
    omit_unlogged: bool,

    /// On the first run, publish only changes, and from then on copy no table unasked
    #[arg(long, help_heading = EXISTING_ROWS)]
    no_copy: bool,
    /// Publish only commits after this SCN, for one table or for all. It is stored, and implies --no-copy
    #[arg(long, value_name = "[SCHEMA.TABLE=]SCN", value_parser = parse_instantiation, help_heading = EXISTING_ROWS)]
    instantiation_scn: Vec<(Option<NamedTable>, u64)>,
    /// Publish a truncate and a fresh copy of this table (PostgreSQL sources)
    #[arg(long, value_name = "SCHEMA.TABLE", value_parser = NamedTable::parse, help_heading = EXISTING_ROWS)]
    recopy: Vec<NamedTable>,
    /// Forget the stored position, and publish a truncate and a fresh copy of every table that can be copied
    #[arg(long, conflicts_with = "recopy", help_heading = EXISTING_ROWS)]
    start_over: bool,

    /// Pass over the LCR at this position
    #[arg(long, value_name = "POSITION", help_heading = GOING_ON)]
    skip: Vec<String>,
    /// Pass over the rows and notices of this transaction
    #[arg(long, value_name = "ID", help_heading = GOING_ON)]
    skip_transaction: Vec<String>,
    /// Neither stop nor publish a truncate at notices of this kind, such as changes-skipped (Debezium's format)
    #[arg(long, value_name = "KIND", value_parser = parse_notice_kind, help_heading = GOING_ON)]
    ignore_notice: Vec<NoticeKind>,
    /// Publish Debezium's placeholder for a new value that the log does not hold
    #[arg(long, help_heading = GOING_ON)]
    unavailable_as_placeholder: bool,

    #[command(flatten)]
    client: ClientArgs,
}

pub fn run(args: Args) -> Result<()> {
    logging::start(if args.client.json { LogFormat::Json } else { args.log_format }, args.log_level);
    let options = Options {
        connection: args.client.connection()?,
        prefix: args.topic_prefix.map_or_else(|| Prefix::parse(&args.capture), Ok)?,
        capture: args.capture,
        subscriber: args.subscriber,
        properties: Properties::new(&args.brokers, args.properties_file.as_deref(), &args.property)?,
        format: args.format,
        partitions: args.partitions,
        use_added_partitions: args.use_added_partitions,
        replication_factor: args.replication_factor,
        idle_exit: args.idle_exit.map(|idle| idle.0),
        longest_outage: args.idle_exit.map(|_| LONGEST_OUTAGE),
        copy: !args.no_copy,
        instantiations: args.instantiation_scn,
        recopy: args.recopy,
        start_over: args.start_over,
        skipped_positions: args.skip,
        skipped_transactions: args.skip_transaction,
        ignored_notices: args.ignore_notice,
        omit_unlogged: args.omit_unlogged,
        unavailable_as_placeholder: args.unavailable_as_placeholder,
    };
    until_signalled(async |stop| kafka::run(&options, &stop).await)
}

fn parse_instantiation(text: &str) -> Result<(Option<NamedTable>, u64)> {
    let (table, scn) = text.rsplit_once('=').map_or((None, text), |(table, scn)| (Some(table), scn));
    Ok((table.map(NamedTable::parse).transpose()?, scn.parse::<Scn>().map_err(Error::invalid)?.0))
}
