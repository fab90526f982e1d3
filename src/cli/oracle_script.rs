//! `tailrace oracle-script`, for those who have the program and not its source.

use super::print;
use crate::error::Result;

/// Print a script for Oracle's SQL*Plus
#[derive(clap::Args)]
#[command(after_help = "Examples:
  tailrace oracle-script grants > grants.sql && sqlplus sys@//host/service AS SYSDBA @grants.sql TAILRACE
  tailrace oracle-script snapshot > snapshot.sql && sqlplus tailrace@//host/service @snapshot.sql")]
pub struct Args {
    /// The script
    #[arg(ignore_case = true)]
    script: Script,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Script {
    /// Gives an existing user the privileges for a snapshot and for `capture create --oracle`
    #[value(alias = "grants.sql")]
    Grants,
    /// Writes a dictionary snapshot to tailrace-dictionary.txt
    #[value(alias = "snapshot.sql")]
    Snapshot,
}

pub fn run(args: Args) -> Result<()> {
    let script = match args.script {
        Script::Grants => include_str!("../../scripts/oracle/grants.sql"),
        Script::Snapshot => include_str!("../../scripts/oracle/snapshot.sql"),
    };
    print::line(script.trim_end())
}
