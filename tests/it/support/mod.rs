//! What the tests share: the program, the corpus and a running server.

mod process;
mod proxy;
mod server;

use std::{
    env,
    ffi::OsStr,
    path::{Path, PathBuf},
    process::Command,
    thread,
    time::{Duration, Instant},
};

pub use self::{
    process::{Outcome, Process, run},
    proxy::Proxy,
    server::Server,
};

/// How long any wait lasts before its test fails. Generous, because the machine may be busy.
pub const PATIENCE: Duration = Duration::from_secs(120);
const POLL: Duration = Duration::from_millis(25);

pub const PROGRAM: &str = env!("CARGO_BIN_EXE_tailrace");

pub fn tailrace() -> Command {
    tailrace_at(PROGRAM)
}

/// A build of the program, without the `TAILRACE_*` variables of whoever runs the tests.
pub fn tailrace_at(program: &str) -> Command {
    let mut command = Command::new(program);
    for (name, _) in env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("TAILRACE_")) {
        command.env_remove(name);
    }
    command
}

/// The corpus of real Oracle bytes, which is kept beside the repository.
pub fn corpus() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../shared/corpus")
}

/// A program on PATH, or one that `scripts/test` has installed.
pub fn tool(name: &str) -> Command {
    let installed = Path::new(env!("CARGO_MANIFEST_DIR")).join(".tools/bin");
    let path = env::var_os("PATH").unwrap_or_default();
    let found = env::split_paths(&path).chain([installed]).map(|dir| dir.join(name)).find(|file| file.is_file());
    Command::new(found.unwrap_or_else(|| panic!("{name} is not on PATH; scripts/test installs it")))
}

/// Runs `tailrace simulate --out OUT ARGS`, which leaves `redo/`, `dictionary.json` and the expected rows there.
pub fn simulate(out: &Path, args: &[&str]) -> Outcome {
    run(tailrace().arg("simulate").arg("--out").arg(out).args(args)).succeeded()
}

/// A path as a command-line argument.
pub fn arg(path: impl AsRef<OsStr>) -> String {
    path.as_ref().to_str().unwrap().to_owned()
}

/// Polls until `probe` gives something. `what` completes "gave up waiting for …".
#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(start.elapsed() < PATIENCE, "gave up waiting for {what}");
        thread::sleep(POLL);
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

/// [`wait_for`] in an async test.
pub async fn eventually<T>(what: &str, mut probe: impl AsyncFnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = probe().await {
            return found;
        }
        assert!(start.elapsed() < PATIENCE, "gave up waiting for {what}");
        tokio::time::sleep(POLL).await;
    }
}
