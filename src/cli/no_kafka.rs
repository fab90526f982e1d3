//! `tailrace kafka` in a build without it.

use crate::error::{Error, Result};

/// Publish a capture to Kafka, exactly once. Needs a build with `--features kafka`, which this is not
#[derive(clap::Args)]
#[command(after_help = "Example:\n  cargo install --locked --features kafka --path .\n  \
                        tailrace kafka orders --brokers kafka:9092")]
pub struct Args {
    /// Taken so that any command line gets the same advice
    #[arg(hide = true, trailing_var_arg = true, allow_hyphen_values = true)]
    ignored: Vec<String>,
}

pub fn run(_: Args) -> Result<()> {
    Err(Error::invalid("this build has no Kafka support").remedy(
        "Use the container image, or build with `cargo install --locked --features kafka --path .`, which needs a C \
         and C++ compiler, make, pkg-config and OpenSSL's headers",
    ))
}
