//! The commands of the `tailrace` program.

mod admin;
mod apply;
mod connect;
mod demo;
mod health;
mod inspect;
#[cfg_attr(not(feature = "kafka"), path = "no_kafka.rs")]
mod kafka;
mod mine;
mod oracle_script;
mod print;
mod replicate;
mod schema;
mod serve;
mod simulate;
mod spec;
mod subscribe;
mod verify;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};

use crate::error::{Reason, Result};

#[derive(Parser)]
#[command(name = "tailrace", version, about)]
#[command(after_help = "Example:\n  tailrace demo\n\nEach command has its own --help, with examples.")]
#[allow(clippy::large_enum_variant, reason = "there is only ever one")]
enum Command {
    Demo(demo::Args),
    Serve(serve::Args),
    #[command(flatten)]
    Admin(admin::Command),
    Subscribe(subscribe::Args),
    Apply(apply::Args),
    Verify(verify::VerifyArgs),
    Cutover(verify::CutoverArgs),
    Schema(schema::Args),
    Kafka(kafka::Args),
    Health(health::Args),
    Mine(mine::Args),
    Inspect(inspect::Args),
    Simulate(simulate::Args),
    OracleScript(oracle_script::Args),
    /// Print the SQL with which a PostgreSQL superuser lets a role capture a database
    #[command(after_help = "Example:\n  tailrace postgres-setup --user tailrace | psql -U postgres shop")]
    PostgresSetup {
        /// The role that the source's URL names, exactly as there
        #[arg(long, value_name = "ROLE")]
        user: String,
    },
    /// Print a script that completes these commands in a shell
    #[command(after_help = "Example:\n  tailrace completions bash > tailrace.bash && source tailrace.bash")]
    Completions {
        /// The shell
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
}

/// Runs the program with the process's arguments.
pub fn main() -> ExitCode {
    let result = match Command::parse() {
        Command::Demo(args) => demo::run(args),
        Command::Serve(args) => serve::run(args),
        Command::Admin(command) => admin::run(command),
        Command::Subscribe(args) => subscribe::run(args),
        Command::Apply(args) => apply::run(args),
        Command::Verify(args) => verify::verify(args),
        Command::Cutover(args) => verify::cutover(args),
        Command::Schema(args) => schema::run(args),
        Command::Kafka(args) => kafka::run(args),
        Command::Health(args) => health::run(args),
        Command::Mine(args) => mine::run(args),
        Command::Inspect(args) => inspect::run(args),
        Command::Simulate(args) => simulate::run(args),
        Command::OracleScript(args) => oracle_script::run(args),
        Command::PostgresSetup { user } => print::line(crate::postgres::setup_script(&user).trim_end()),
        Command::Completions { shell } => completions(shell),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        // The reader has all that it wanted, as `head` does. A socket that broke is a failure.
        Err(error) if error.reason() == Reason::OutputClosed => ExitCode::SUCCESS,
        Err(error) => {
            print::aside(format_args!("error: {error}"));
            ExitCode::FAILURE
        }
    }
}

fn completions(shell: clap_complete::Shell) -> Result<()> {
    // Into memory, because the generator panics if it cannot write.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Command::command(), "tailrace", &mut script);
    print::line(String::from_utf8_lossy(&script).trim_end())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_command_is_described_and_has_an_example_of_itself() {
        Command::command().debug_assert();
        let mut commands = vec![("tailrace".to_owned(), Command::command())];
        while let Some((path, command)) = commands.pop() {
            assert!(command.get_about().is_some(), "`{path}` is not described");
            for argument in command.get_arguments() {
                assert!(argument.get_help().is_some(), "{} of `{path}` is not described", argument.get_id());
            }
            let help = command.get_after_help().map(ToString::to_string).unwrap_or_default().replace("\\\n", " ");
            let examples: Vec<_> = help.lines().map(str::trim).filter(|line| line.starts_with("tailrace ")).collect();
            assert!(examples.iter().any(|example| example.starts_with(&path)), "`{path}` has no example");
            examples.into_iter().for_each(assert_parses);
            commands.extend(command.get_subcommands().map(|sub| (format!("{path} {}", sub.get_name()), sub.clone())));
        }
    }

    fn assert_parses(line: &str) {
        let parsed = Command::try_parse_from(words(line));
        assert!(parsed.is_ok(), "{line}: {}", parsed.err().unwrap());
    }

    /// As a shell would split a line, up to a pipe, a redirection or a comment.
    fn words(line: &str) -> Vec<String> {
        let mut words = vec![String::new()];
        let mut quote = None;
        for letter in line.chars() {
            match (letter, quote) {
                ('|' | '>' | '#' | '&', None) => break,
                (' ', None) => words.push(String::new()),
                ('"' | '\'', None) => quote = Some(letter),
                _ if quote == Some(letter) => quote = None,
                _ => words.last_mut().unwrap().push(letter),
            }
        }
        words.retain(|word| !word.is_empty());
        words
    }
}
