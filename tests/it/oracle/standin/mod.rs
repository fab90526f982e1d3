//! A server that speaks Oracle's wire protocol, and serves what the simulator has written. See `core.py`.

use std::{fs, path::Path};

use serde_json::Value;
use tempfile::TempDir;

use crate::support::{Process, Proxy, arg, tool};

const PASSWORD: &str = "tiger";

pub struct StandIn {
    // Before `work`, so that the process is gone when its files are removed.
    _process: Process,
    /// Every connection to [`Self::url`] passes it.
    pub proxy: Proxy,
    work: TempDir,
}

impl StandIn {
    /// `simulated` is the `--out` of `tailrace simulate`, once that has its dictionary.
    /// `identity` is a certificate and its key in PEM, for TLS.
    pub fn start_with(simulated: &Path, mut control: Value, identity: Option<&str>) -> Self {
        let work = TempDir::new().unwrap();
        control["password"] = PASSWORD.into();
        fs::write(work.path().join("control.json"), control.to_string()).unwrap();
        fs::write(work.path().join("password"), PASSWORD).unwrap();
        if let Some(identity) = identity {
            fs::write(work.path().join("server.pem"), identity).unwrap();
        }
        let program = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/it/oracle/standin");
        let mut process = Process::spawn(tool("python3").arg("-B").args([&program, simulated, work.path()]));
        let proxy = Proxy::to(&format!("127.0.0.1:{}", process.wait_for_line("listening on port ")));
        Self { _process: process, proxy, work }
    }

    /// For `--oracle`.
    pub fn url(&self) -> String {
        format!("tailrace@//127.0.0.1:{}/sim", self.proxy.port())
    }

    /// For `--asm`.
    pub fn asm_url(&self) -> String {
        format!("asm@//127.0.0.1:{}/+ASM", self.proxy.port())
    }

    /// The part of a server's config file that declares the secret `oracle`.
    pub fn secret_config(&self) -> String {
        let file = arg(self.work.path().join("password"));
        format!("[secrets.oracle]\nhost = [\"127.0.0.1\", \"localhost\"]\nfile = {file:?}\n")
    }

    /// Changes the password that the server sends.
    pub fn set_secret(&self, password: &str) {
        fs::write(self.work.path().join("password"), password).unwrap();
    }

    /// Changes the control file, which is read for each statement.
    pub fn set(&self, key: &str, value: Value) {
        let path = self.work.path().join("control.json");
        let mut control: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
        control[key] = value;
        let next = path.with_extension("next");
        fs::write(&next, control.to_string()).unwrap();
        fs::rename(next, path).unwrap();
    }

    /// Each statement so far, and `LOGIN USER` for each attempt to log in.
    pub fn statements(&self) -> Vec<String> {
        let log = fs::read_to_string(self.work.path().join("statements.txt")).unwrap_or_default();
        log.lines().map(str::to_owned).collect()
    }
}
