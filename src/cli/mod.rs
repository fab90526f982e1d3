//! The commands of the `tailrace` program.

mod apply;
mod connect;
mod inspect;
mod mine;
mod simulate;
mod subscribe;

use std::process::ExitCode;

use clap::Parser;

#[derive(Parser)]
#[command(name = "tailrace", version, about)]
enum Command {
    Mine(mine::Args),
    Inspect(inspect::Args),
    Simulate(simulate::Args),
    Subscribe(subscribe::Args),
    Apply(apply::Args),
}

/// Runs the program with the process's arguments.
pub fn main() -> ExitCode {
    let result = match Command::parse() {
        Command::Mine(args) => mine::run(args),
        Command::Inspect(args) => inspect::run(args),
        Command::Simulate(args) => simulate::run(args),
        Command::Subscribe(args) => subscribe::run(args),
        Command::Apply(args) => apply::run(args),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}
