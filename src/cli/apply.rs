//! `tailrace apply`.

use std::{env, path::PathBuf, time::Duration};

use super::{
    replicate::{EXISTING_ROWS, GOING_ON, ReplicateArgs},
    spec::values::Interval,
    subscribe::until_signalled,
};
use crate::{
    error::{Error, Result},
    grpc::access::Hidden,
    replicate::postgres::{self, OnConflict, Options, Substitutes},
};

/// Replicate a capture into a PostgreSQL database, exactly once
#[derive(clap::Args)]
#[command(after_help = "Example:\n  tailrace apply orders --to postgres://replicator@replica/shop")]
#[command(mut_arg("json", |arg| arg.help("The same as --log-format json")))]
pub struct Args {
    /// The destination. Its password comes from --password-file or PGPASSWORD
    #[arg(long, value_name = "URL", env = "TAILRACE_APPLY_TO", hide_env_values = true)]
    to: String,
    /// A file that holds the destination's password
    #[arg(long, value_name = "FILE")]
    password_file: Option<PathBuf>,
    /// The subscriber, which is created if need be. Each destination of a capture needs its own
    #[arg(long, value_name = "WHO", default_value = "apply")]
    subscriber: String,

    /// Reconnect when the destination has been silent for this long. Its own work and waits for locks do not count
    #[arg(long, value_name = "DURATION", default_value = "60s")]
    destination_timeout: Interval,
    /// Also replicate defaults, sequences, types, partitions, indexes and constraints, and copy a table again when a
    /// migration has changed its rows
    #[arg(long)]
    follow_schema: bool,

    #[command(flatten)]
    replicate: ReplicateArgs,

    /// How many tables, or ranges of a large one, are copied at once. Each takes a connection to both databases
    #[arg(long, value_name = "N", default_value = "4", help_heading = EXISTING_ROWS)]
    #[arg(value_parser = clap::value_parser!(u8).range(1..=16))]
    jobs: u8,

    /// What to do with a change that does not fit the destination's row. Unless it stops, apply records each such
    /// change in tailrace_apply.conflicts
    #[arg(long, value_name = "ACTION", ignore_case = true, default_value = "stop", help_heading = GOING_ON)]
    on_conflict: OnConflict,
    /// Store U+FFFD for each NUL character, which PostgreSQL's text cannot hold
    #[arg(long, help_heading = GOING_ON)]
    replace_nul: bool,
    /// Store NULL for a new value that the log does not hold
    #[arg(long, help_heading = GOING_ON)]
    unavailable_as_null: bool,
}

pub fn run(args: Args) -> Result<()> {
    let mut stream = args.replicate.start(args.subscriber)?;
    stream.jobs = args.jobs.into();
    if args.destination_timeout.0 < Duration::from_secs(1) {
        return Err(Error::invalid("--destination-timeout must be at least 1s"));
    }
    let password = match &args.password_file {
        Some(path) => Some(Hidden::File(path.clone()).read()?),
        None => env::var("PGPASSWORD").ok(),
    };
    let substitutes = Substitutes { nul: args.replace_nul, unavailable: args.unavailable_as_null };
    let options = Options {
        follow_schema: args.follow_schema,
        copy_descriptions: Default::default(),
        avoids_binary_copy: Default::default(),
        stream,
        url: args.to,
        password,
        substitutes,
        on_conflict: args.on_conflict,
        silence_limit: args.destination_timeout.0,
    };
    until_signalled(async |stop| postgres::run(&options, &stop).await)
}
