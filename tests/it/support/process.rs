//! Child processes that end with their test, and what they printed.

use std::{
    fs::{self, File},
    io,
    path::Path,
    process::{Child, Command, ExitStatus, Stdio},
    sync::{LazyLock, mpsc},
    thread,
};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

use super::wait_for;

/// Runs a command to its end, with nothing on its standard input.
#[track_caller]
pub fn run(command: &mut Command) -> Outcome {
    Process::spawn(command).wait()
}

#[derive(Debug)]
pub struct Outcome {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    #[track_caller]
    pub fn succeeded(self) -> Self {
        assert!(self.status.success(), "{}\n{}\n{}", self.status, self.stdout, self.stderr);
        self
    }

    /// Asserts a failure that is not a crash, and whose message holds `words`.
    #[track_caller]
    pub fn failed_with(self, words: &str) -> Self {
        let refused = self.status.code().is_some_and(|code| code != 0) && !self.stderr.contains("panicked");
        assert!(refused && self.stderr.contains(words), "wanted a failure with {words:?}, got {self:#?}");
        self
    }

    /// Standard output, as one JSON value.
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error} in {self:#?}"))
    }

    /// Standard output, as JSON values one after another.
    #[track_caller]
    pub fn json_values(&self) -> Vec<Value> {
        serde_json::Deserializer::from_str(&self.stdout).into_iter().map(Result::unwrap).collect()
    }
}

/// A running child whose output goes to files. It is killed when dropped.
pub struct Process {
    child: Child,
    output: TempDir,
    name: String,
}

impl Process {
    /// Uses the command's program, arguments, environment and directory.
    #[track_caller]
    pub fn spawn(command: &mut Command) -> Self {
        let output = TempDir::new().unwrap();
        let mut tied = tied_to_parent(command);
        tied.stdin(Stdio::null());
        tied.stdout(File::create(output.path().join("stdout")).unwrap());
        tied.stderr(File::create(output.path().join("stderr")).unwrap());
        let name = format!("{:?} {:?}", command.get_program(), command.get_args().collect::<Vec<_>>());
        let child = spawn_from_lasting_thread(tied).unwrap_or_else(|error| panic!("cannot run {name}: {error}"));
        Self { child, output, name }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// What it has printed so far.
    pub fn stdout(&self) -> String {
        self.printed("stdout")
    }

    pub fn stderr(&self) -> String {
        self.printed("stderr")
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    /// Waits for a whole line of standard output that holds `words`, and returns what follows them.
    #[track_caller]
    pub fn wait_for_line(&mut self, words: &str) -> String {
        wait_for(&format!("{words:?} from {}", self.name), || {
            let running = self.is_running();
            let stdout = self.stdout();
            let mut lines = stdout.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n'));
            let found = lines.find_map(|line| Some(line.split_once(words)?.1.to_owned()));
            assert!(found.is_some() || running, "{} ended without printing {words:?}: {}", self.name, self.stderr());
            found
        })
    }

    #[track_caller]
    pub fn wait(&mut self) -> Outcome {
        let status = wait_for(&format!("the end of {}", self.name), || self.child.try_wait().unwrap());
        Outcome { status, stdout: self.stdout(), stderr: self.stderr() }
    }

    pub fn signal(&mut self, signal: Signal) {
        if self.is_running() {
            kill_process(Pid::from_child(&self.child), signal).unwrap();
        }
    }

    /// `kill -9`.
    #[track_caller]
    pub fn kill(&mut self) -> Outcome {
        self.signal(Signal::KILL);
        self.wait()
    }

    /// SIGTERM.
    #[track_caller]
    pub fn terminate(&mut self) -> Outcome {
        self.signal(Signal::TERM);
        self.wait()
    }

    fn printed(&self, stream: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.output.path().join(stream)).unwrap_or_default()).into_owned()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if thread::panicking() {
            let stderr = self.stderr();
            let lines: Vec<_> = stderr.lines().collect();
            eprintln!("--- {} said:\n{}", self.name, lines[lines.len().saturating_sub(40)..].join("\n"));
        }
    }
}

/// Where util-linux is installed, the kernel kills the child even if the tests are killed and nothing is dropped.
fn tied_to_parent(command: &Command) -> Command {
    const SETPRIV: &str = "/usr/bin/setpriv";
    let mut tied = Command::new(command.get_program());
    if Path::new(SETPRIV).exists() {
        tied = Command::new(SETPRIV);
        tied.args(["--pdeathsig", "KILL", "--"]).arg(command.get_program());
    }
    tied.args(command.get_args());
    for (name, value) in command.get_envs() {
        match value {
            Some(value) => tied.env(name, value),
            None => tied.env_remove(name),
        };
    }
    if let Some(dir) = command.get_current_dir() {
        tied.current_dir(dir);
    }
    tied
}

/// The parent-death signal follows the thread that forked, which must therefore last as long as the process.
fn spawn_from_lasting_thread(command: Command) -> io::Result<Child> {
    type Job = (Command, mpsc::Sender<io::Result<Child>>);
    static JOBS: LazyLock<mpsc::Sender<Job>> = LazyLock::new(|| {
        let (sender, jobs) = mpsc::channel::<Job>();
        thread::spawn(move || jobs.into_iter().for_each(|(mut command, reply)| drop(reply.send(command.spawn()))));
        sender
    });
    let (reply, child) = mpsc::channel();
    JOBS.send((command, reply)).unwrap();
    child.recv().unwrap()
}
