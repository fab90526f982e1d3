//! `tailrace kafka`.

use std::path::PathBuf;

use clap::value_parser;

use super::{
    replicate::{GOING_ON, ReplicateArgs},
    subscribe::until_signalled,
};
use crate::{
    error::Result,
    replicate::kafka::{self, Format, Options, Prefix, Properties},
};

const TOPICS: &str = "Topics";

/// Publish a capture to Kafka, a topic for each table, exactly once
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  tailrace kafka orders --brokers kafka:9092 --format debezium3\n  \
    tailrace kafka orders --brokers kafka:9093 --format lcr --properties-file sasl.properties\n\n\
    Consumers need isolation.level=read_committed.")]
#[command(mut_arg("json", |arg| arg.help("The same as --log-format json")))]
pub struct Args {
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

    #[command(flatten)]
    replicate: ReplicateArgs,

    /// Publish Debezium's placeholder for a new value that the log does not hold
    #[arg(long, help_heading = GOING_ON)]
    unavailable_as_placeholder: bool,
    /// With debezium3, publish null for a value that its type cannot hold, such as a numeric NaN, as Debezium does
    #[arg(long, help_heading = GOING_ON)]
    unrepresentable_as_null: bool,
}

pub fn run(args: Args) -> Result<()> {
    let stream = args.replicate.start(args.subscriber)?;
    let options = Options {
        prefix: args.topic_prefix.map_or_else(|| Prefix::parse(&stream.capture), Ok)?,
        stream,
        properties: Properties::new(&args.brokers, args.properties_file.as_deref(), &args.property)?,
        format: args.format,
        partitions: args.partitions,
        use_added_partitions: args.use_added_partitions,
        replication_factor: args.replication_factor,
        omit_unlogged: args.omit_unlogged,
        unavailable_as_placeholder: args.unavailable_as_placeholder,
        unrepresentable_as_null: args.unrepresentable_as_null,
    };
    until_signalled(async |stop| kafka::run(&options, &stop).await)
}
