//! `tailrace serve` on a loopback port, with a directory of its own.

use std::{
    io::{Read, Write},
    net::TcpStream,
    path::{Path, PathBuf},
    process::Command,
    sync::Arc,
};

use tailrace::proto::{capture_service_client::CaptureServiceClient, lcr_service_client::LcrServiceClient};
use tempfile::TempDir;
use tonic::transport::{Channel, Endpoint};

use super::{Outcome, PROGRAM, Process, run, tailrace_at, tool};

pub struct Server {
    // Before `dir`, so that the process is gone when its files are removed.
    pub process: Process,
    /// The build that client commands and the next start use.
    pub program: &'static str,
    endpoint: String,
    flags: Vec<String>,
    variables: Vec<(String, String)>,
    dir: Arc<TempDir>,
}

impl Server {
    #[track_caller]
    pub fn start() -> Self {
        Self::start_with(&[])
    }

    #[track_caller]
    pub fn start_with(flags: &[&str]) -> Self {
        Self::start_in(TempDir::new().unwrap(), flags, &[])
    }

    /// `dir` is the server's working directory, and its data goes in `dir/data`.
    #[track_caller]
    pub fn start_in(dir: impl Into<Arc<TempDir>>, flags: &[&str], variables: &[(&str, &str)]) -> Self {
        Self::start_program(PROGRAM, dir.into(), flags, variables)
    }

    #[track_caller]
    pub fn start_program(program: &'static str, dir: Arc<TempDir>, flags: &[&str], variables: &[(&str, &str)]) -> Self {
        let flags: Vec<String> = flags.iter().map(|&flag| flag.to_owned()).collect();
        let variables: Vec<_> = variables.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())).collect();
        let (process, endpoint) = launch(program, dir.path(), "127.0.0.1:0", &flags, &variables);
        Self { process, program, endpoint, flags, variables, dir }
    }

    /// A second server that waits for this one's data directory.
    #[track_caller]
    pub fn standby(&self) -> Self {
        Self::start_in(self.dir.clone(), &["--standby"], &[])
    }

    /// Such as `http://127.0.0.1:40123`.
    pub fn endpoint(&self) -> &str {
        &self.endpoint
    }

    /// Such as `127.0.0.1:40123`.
    pub fn address(&self) -> &str {
        self.endpoint.split_once("://").unwrap().1
    }

    /// A place for the test's own files, which lasts as long as the server value.
    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    pub fn data_dir(&self) -> PathBuf {
        self.dir().join("data")
    }

    /// What the present process has logged.
    pub fn log(&self) -> String {
        self.process.stderr()
    }

    /// `kill -9`.
    #[track_caller]
    pub fn kill(&mut self) {
        self.process.kill();
    }

    /// SIGTERM, and waits for the end.
    #[track_caller]
    pub fn terminate(&mut self) -> Outcome {
        self.process.terminate()
    }

    /// Starts again with the same port, data and flags, after `kill -9` if it is still running.
    #[track_caller]
    pub fn restart(&mut self) {
        self.kill();
        (self.process, self.endpoint) = launch(self.program, self.dir(), self.address(), &self.flags, &self.variables);
    }

    /// As [`Self::restart`], with these flags in place of the earlier ones.
    #[track_caller]
    pub fn restart_with(&mut self, flags: &[&str]) {
        self.flags = flags.iter().map(|&flag| flag.to_owned()).collect();
        self.restart();
    }

    /// A client command aimed at this server and run in [`Self::dir`], for [`Process::spawn`] or more arguments.
    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = tailrace_at(self.program);
        command.args(args).env("TAILRACE_ENDPOINT", &self.endpoint).current_dir(self.dir());
        command
    }

    /// Runs a client command to its end, whether or not it succeeds.
    #[track_caller]
    pub fn try_cli(&self, args: &[&str]) -> Outcome {
        run(&mut self.command(args))
    }

    /// Runs a client command that has to succeed.
    #[track_caller]
    pub fn cli(&self, args: &[&str]) -> Outcome {
        self.try_cli(args).succeeded()
    }

    /// `grpcurl -plaintext FLAGS ADDRESS ARGS`, for [`run`] or [`Process::spawn`].
    pub fn grpcurl_command(&self, flags: &[&str], args: &[&str]) -> Command {
        let mut command = tool("grpcurl");
        command.arg("-plaintext").args(flags).arg(self.address()).args(args);
        command
    }

    /// Calls a method such as `tailrace.v1.CaptureService/ListCaptures` by reflection, whether or not it succeeds.
    #[track_caller]
    pub fn grpcurl(&self, method: &str, request: &str) -> Outcome {
        run(&mut self.grpcurl_command(&["-d", request], &[method]))
    }

    /// The whole response from the address of `--metrics-listen`.
    pub fn http_get(&mut self, path: &str) -> String {
        let address = self.process.wait_for_line("metrics on http://").replace("/metrics", "");
        let mut stream = TcpStream::connect(address).unwrap();
        write!(stream, "GET {path} HTTP/1.1\r\nHost: test\r\n\r\n").unwrap();
        let mut response = String::new();
        stream.read_to_string(&mut response).unwrap();
        response
    }

    /// For a generated client. Needs a tokio runtime; connects on first use, and again after a restart.
    pub fn channel(&self) -> Channel {
        Endpoint::from_shared(self.endpoint.clone()).unwrap().connect_lazy()
    }

    pub fn captures(&self) -> CaptureServiceClient<Channel> {
        CaptureServiceClient::new(self.channel())
    }

    pub fn lcrs(&self) -> LcrServiceClient<Channel> {
        LcrServiceClient::new(self.channel())
    }
}

#[track_caller]
fn launch(
    program: &str,
    dir: &Path,
    address: &str,
    flags: &[String],
    variables: &[(String, String)],
) -> (Process, String) {
    let mut command = tailrace_at(program);
    command.args(["serve", "--listen", address, "--data"]).arg(dir.join("data")).args(flags);
    let mut process = Process::spawn(command.envs(variables.iter().cloned()).current_dir(dir));
    let endpoint = process.wait_for_line("listening on ");
    (process, endpoint)
}
