//! The flags of every command that calls a server.

use std::{
    fs,
    path::{Path, PathBuf},
};

use crate::{
    client::Connection,
    error::{IoContext, Result},
    grpc::access::Hidden,
};

pub const DEFAULT_ENDPOINT: &str = "127.0.0.1:7521";
const HEADING: &str = "Connection";

#[derive(clap::Args, Clone)]
pub struct ClientArgs {
    /// The server; repeat it, or use commas, to name standbys too
    #[arg(long, global = true, env = "TAILRACE_ENDPOINT", value_name = "URL", default_value = DEFAULT_ENDPOINT)]
    #[arg(help_heading = HEADING)]
    endpoint: Vec<String>,
    /// A file that holds the bearer token [or the token itself in TAILRACE_TOKEN]
    #[arg(long, global = true, env = "TAILRACE_TOKEN_FILE", value_name = "FILE")]
    #[arg(help_heading = HEADING)]
    token_file: Option<PathBuf>,
    /// The authority that signed the server's certificate, as PEM [default: the system's]
    #[arg(long, global = true, env = "TAILRACE_CA_CERT", value_name = "FILE")]
    #[arg(help_heading = HEADING)]
    ca_cert: Option<PathBuf>,
    /// This client's certificate chain for mutual TLS, as PEM
    #[arg(long, global = true, env = "TAILRACE_CLIENT_CERT", value_name = "FILE", requires = "client_key")]
    #[arg(help_heading = HEADING)]
    client_cert: Option<PathBuf>,
    /// The private key of --client-cert, as PEM
    #[arg(long, global = true, env = "TAILRACE_CLIENT_KEY", value_name = "FILE", requires = "client_cert")]
    #[arg(help_heading = HEADING)]
    client_key: Option<PathBuf>,
    /// Print protobuf's standard JSON
    #[arg(long, global = true)]
    pub json: bool,
}

impl ClientArgs {
    pub fn connection(&self) -> Result<Connection> {
        let mut connection = Connection::new(&self.endpoint)?;
        if let Some(path) = &self.ca_cert {
            connection = connection.ca_certificate(read(path)?)?;
        }
        if let (Some(chain), Some(key)) = (&self.client_cert, &self.client_key) {
            connection = connection.client_certificate(read(chain)?, read(key)?)?;
        }
        // There is no flag for the token itself, because any user can read a process's arguments.
        let token = match &self.token_file {
            Some(path) => Some(Hidden::File(path.clone()).read()?),
            None => std::env::var("TAILRACE_TOKEN").ok().filter(|token| !token.is_empty()),
        };
        Ok(match token {
            Some(token) => connection.token(&token)?,
            None => connection,
        })
    }
}

/// Runs a client's work to its end.
pub fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::runtime::Builder::new_current_thread().enable_all().build().doing(|| "start the runtime")?.block_on(work)
}

fn read(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).doing(|| format!("read {}", path.display()))
}
