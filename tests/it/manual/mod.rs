//! Holds the manual to the program: its commands run, and its links lead somewhere.

mod guides;
mod links;

use std::{env, ffi::OsString, path::Path, process::Command};

use crate::support::Outcome;

/// A page's fenced blocks, each with its language.
pub fn blocks(page: &str) -> Vec<(&str, &str)> {
    page.split("```").skip(1).step_by(2).filter_map(|block| block.split_once('\n')).collect()
}

fn texts<'a>(page: &'a str, language: &str) -> impl Iterator<Item = &'a str> {
    blocks(page).into_iter().filter(move |block| block.0 == language).map(|(_, text)| text)
}

/// A PATH that starts with `tailrace` and the directories of these tools.
pub fn path_with(tools: &[Command]) -> OsString {
    let programs = tools.iter().map(|tool| Path::new(tool.get_program()));
    let programs = programs.chain([Path::new(env!("CARGO_BIN_EXE_tailrace"))]);
    let dirs = programs.map(|program| program.parent().unwrap().to_owned());
    let inherited = env::var_os("PATH").unwrap();
    env::join_paths(dirs.chain(env::split_paths(&inherited))).unwrap()
}

/// The page's `sh` blocks, in order, as one script that ends at the first command that fails.
pub fn script(page: &str, tools: &[Command]) -> Command {
    // A script that fails must not leave its background jobs behind.
    let script = format!("trap 'kill $(jobs -p) 2>/dev/null || true' EXIT\n{}", texts(page, "sh").collect::<String>());
    let mut bash = Command::new("bash");
    bash.args(["-e", "-o", "pipefail", "-c", &script]).env("PATH", path_with(tools));
    for (name, _) in env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("TAILRACE_")) {
        bash.env_remove(name);
    }
    bash
}

/// Asserts that the script printed each line of the page's `text` blocks.
#[track_caller]
pub fn assert_prints_what_is_shown(outcome: &Outcome, page: &str) {
    for line in texts(page, "text").flat_map(str::lines) {
        assert!(outcome.stdout.contains(line), "no {line:?} in\n{}{}", outcome.stdout, outcome.stderr);
    }
}
